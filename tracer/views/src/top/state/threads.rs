//! The rows of the table, which are also the timeline's lanes: filtered, grouped and sorted.

use std::collections::HashMap;

use clap::ValueEnum;
use tracer_analysis::model::ThreadFilter;
use tracer_analysis::model::snapshot::{Distribution, ThreadSnapshot, ThreadState};
use tracer_record::Nanos;
use wildmatch::WildMatch;

use super::Scroll;
use crate::top::SECOND;
use crate::top::feed::{Activity, Frame, Mode};
use crate::top::keys::Key;

/// A thread that has not wanted a CPU for this long sinks below those that have.
const IDLE_AFTER: Nanos = 5 * SECOND;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Order {
    /// Active, then waiting for a lock, then idle, then ended; each in order of birth
    #[default]
    Activity,
    Running,
    Runnable,
    Blocked,
    Voluntary,
    Involuntary,
    /// The 99th percentile of run-queue wait
    P99,
    Migrations,
    Name,
    Tid,
    /// The longest wait first
    Wait,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Grouping {
    #[default]
    None,
    Name,
    Process,
}

#[derive(Clone, Debug, Default)]
pub struct Arrangement {
    pub order: Order,
    pub grouping: Grouping,
    /// The threads that `--thread` has chosen.
    pub threads: ThreadFilter,
    /// What has been typed after `/`.
    pub filter: String,
}

impl Arrangement {
    /// Whether one of these threads is to be shown.
    fn matcher(&self, all: &[ThreadSnapshot]) -> impl Fn(&ThreadSnapshot) -> bool {
        let is_named = |glob: &ThreadFilter, thread: &ThreadSnapshot| {
            glob.matches(thread.name.as_ref(), thread.tid)
        };
        // A `--thread` that names no thread is taken as a search, as if it had been typed.
        let mut unmatched = self.threads.each();
        unmatched.retain(|glob| !all.iter().any(|thread| is_named(glob, thread)));
        let searches: Vec<_> =
            unmatched.iter().map(|glob| Search::new(&glob.to_string())).collect();
        let typed = Search::new(&self.filter);
        move |thread| {
            let is_asked_for = is_named(&self.threads, thread)
                || searches.iter().any(|search| search.finds(thread));
            is_asked_for && (self.filter.is_empty() || typed.finds(thread))
        }
    }
}

/// Looks in a thread's name, tid and wait, for a glob or else for a piece of text, in either case.
struct Search(WildMatch);

impl Search {
    fn new(text: &str) -> Self {
        let glob = if text.contains(['*', '?']) { text.into() } else { format!("*{text}*") };
        Self(WildMatch::new_case_insensitive(&glob))
    }

    fn finds(&self, thread: &ThreadSnapshot) -> bool {
        thread.name.as_ref().is_some_and(|name| self.0.matches(name))
            || self.0.matches(&thread.tid.to_string())
            || thread.wait.as_ref().is_some_and(|wait| self.0.matches(&wait.on))
    }
}

/// How idle a thread is, in the order of [`Order::Activity`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Idleness {
    Active,
    WaitingForLock,
    Idle,
    Ended,
}

/// A thread, or a group of them.
pub struct Row {
    pub name: String,
    /// Indices into the frame's threads, in order of birth. Never empty.
    pub members: Vec<usize>,
    pub is_group: bool,
    pub activity: Activity,
}

impl Row {
    pub fn threads<'a>(&'a self, frame: &'a Frame) -> impl Iterator<Item = &'a ThreadSnapshot> {
        self.members.iter().map(|&index| &frame.snapshot.threads[index])
    }

    pub fn first<'a>(&self, frame: &'a Frame) -> &'a ThreadSnapshot {
        &frame.snapshot.threads[self.members[0]]
    }

    /// A percentile of run-queue wait. A group has that of its worst member.
    pub fn queue_wait(&self, frame: &Frame, at: fn(&Distribution) -> Nanos) -> Option<Nanos> {
        self.threads(frame)
            .filter_map(|thread| thread.histograms.run_queue_wait.as_ref().map(at))
            .max()
    }

    pub fn migrations(&self, frame: &Frame) -> Option<u64> {
        self.threads(frame).map(|thread| thread.migrations).sum()
    }

    /// A group is as idle as its most active member.
    fn idleness(&self, frame: &Frame) -> Idleness {
        // Once the trace is over every thread has ended, and the order of birth says more.
        if frame.is_final {
            return Idleness::Active;
        }
        let edge = frame.timeline.edge;
        let of = |&index: &usize| {
            let thread = &frame.snapshot.threads[index];
            let lately =
                frame.timeline.threads[index].shares(&(edge.saturating_sub(IDLE_AFTER)..edge));
            match thread.state {
                ThreadState::Ended => Idleness::Ended,
                ThreadState::Running | ThreadState::Runnable => Idleness::Active,
                _ if lately[Mode::Running as usize] > 0 => Idleness::Active,
                _ if thread.wait.as_ref().is_some_and(|wait| wait.is_for_a_lock()) => {
                    Idleness::WaitingForLock
                }
                _ => Idleness::Idle,
            }
        };
        self.members.iter().map(of).min().unwrap_or(Idleness::Active)
    }

    /// The row's sort key, of which the smallest comes first.
    fn rank(&self, order: Order, frame: &Frame) -> i64 {
        // To put the largest first, negate it. What is not known gets 1, and so comes last.
        let largest = |value: Option<f64>| value.map_or(1, |value| -(value * 1000.0) as i64);
        let count = |value: Option<u64>| largest(value.map(|value| value as f64));
        match order {
            Order::Activity => self.idleness(frame) as i64,
            Order::Running => largest(self.activity.percent(Activity::RUNNING)),
            Order::Runnable => largest(self.activity.percent(Activity::RUNNABLE)),
            Order::Blocked => largest(self.activity.percent(Activity::BLOCKED)),
            Order::Voluntary => largest(self.activity.per_second(Activity::VOLUNTARY)),
            Order::Involuntary => largest(self.activity.per_second(Activity::INVOLUNTARY)),
            Order::P99 => count(self.queue_wait(frame, |waits| waits.p99_ns)),
            Order::Migrations => count(self.migrations(frame)),
            Order::Name => 0,
            Order::Tid => self.first(frame).tid.into(),
            Order::Wait => count(
                self.threads(frame).filter_map(|thread| Some(thread.wait.as_ref()?.age_ns)).max(),
            ),
        }
    }
}

#[derive(Default)]
pub struct Threads {
    pub arrangement: Arrangement,
    pub is_reversed: bool,
    /// Figures cover the last second while a trace runs, and each thread's whole life once it is over.
    /// This is set if the user has asked for the other one.
    is_span_swapped: bool,
    pub is_typing: bool,
    /// The group that has been opened.
    pub within: Option<String>,
    pub rows: Vec<Row>,
    pub scroll: Scroll,
    /// The serial of a thread in the selected row, which the selection follows once it has been moved.
    anchor: Option<u64>,
}

fn next<T: ValueEnum + PartialEq + Copy>(value: T, forwards: bool) -> T {
    let all = T::value_variants();
    let index = all.iter().position(|&each| each == value).unwrap_or(0);
    all[(index + if forwards { 1 } else { all.len() - 1 }) % all.len()]
}

impl Threads {
    pub fn new(arrangement: Arrangement) -> Self {
        Self { arrangement, ..Self::default() }
    }

    pub fn shows_totals(&self, frame: &Frame) -> bool {
        self.is_span_swapped != frame.is_final
    }

    pub fn selected(&self) -> Option<&Row> {
        self.rows.get(self.scroll.index)
    }

    pub fn arrange(&mut self, frame: &Frame) {
        self.rows = self.gather(frame);
        match self.arrangement.order {
            // Names with one stem go by length, so that worker-10 follows worker-9.
            Order::Name => self.rows.sort_by_cached_key(|row| {
                let stem = row.name.trim_end_matches(|c: char| c.is_ascii_digit());
                (stem.to_lowercase(), row.name.len(), row.name.clone())
            }),
            order => self.rows.sort_by_cached_key(|row| row.rank(order, frame)),
        }
        if self.is_reversed {
            self.rows.reverse();
        }
        let has_anchor =
            |row: &Row| row.threads(frame).any(|thread| Some(thread.serial) == self.anchor);
        self.scroll.index = self.rows.iter().position(has_anchor).unwrap_or(self.scroll.index);
        self.scroll.limit(self.rows.len().saturating_sub(1));
    }

    fn gather(&self, frame: &Frame) -> Vec<Row> {
        let threads = &frame.snapshot.threads;
        let is_wanted = self.arrangement.matcher(threads);
        let name_of = |thread: &ThreadSnapshot| thread.name.clone().unwrap_or_else(|| "?".into());
        let mut processes = HashMap::new();
        let mut groups = HashMap::new();
        let mut rows: Vec<Row> = Vec::new();
        for (index, thread) in threads.iter().enumerate() {
            let group = match self.arrangement.grouping {
                Grouping::None => None,
                Grouping::Name => Some(thread.group()),
                Grouping::Process => {
                    Some(processes.entry(thread.pid).or_insert_with(|| thread.label()).clone())
                }
            };
            if !is_wanted(thread) || (self.within.is_some() && self.within != group) {
                continue;
            }
            let activity = if self.shows_totals(frame) {
                Activity::of(thread, frame.now)
            } else {
                frame.recent[index]
            };
            // Inside a group that has been opened, each of its threads has a row of its own.
            let group = if self.within.is_some() { None } else { group };
            let place = match &group {
                Some(name) => *groups.entry(name.clone()).or_insert(rows.len()),
                None => rows.len(),
            };
            if let Some(row) = rows.get_mut(place) {
                row.members.push(index);
                row.activity = row.activity.plus(activity);
            } else {
                let is_group = group.is_some();
                let name = group.unwrap_or_else(|| name_of(thread));
                rows.push(Row { name, members: vec![index], is_group, activity });
            }
        }
        rows
    }

    /// Opens the selected group, or returns the serial of the selected thread.
    pub fn open(&mut self, frame: &Frame) -> Option<u64> {
        let row = self.selected()?;
        let serial = row.first(frame).serial;
        if row.members.len() == 1 {
            self.anchor = Some(serial);
            return Some(serial);
        }
        self.within = Some(row.name.clone());
        self.anchor = Some(serial);
        self.arrange(frame);
        None
    }

    pub fn press(&mut self, key: Key, frame: &Frame) {
        let Arrangement { order, grouping, filter, .. } = &mut self.arrangement;
        match key {
            Key::Char(key @ ('s' | 'S')) => {
                *order = next(*order, key == 's');
                self.is_reversed = false;
            }
            Key::Char('r') => self.is_reversed = !self.is_reversed,
            Key::Char('g') => {
                *grouping = next(*grouping, true);
                self.within = None;
            }
            Key::Char('a') => self.is_span_swapped = !self.is_span_swapped,
            Key::Char('/') => self.is_typing = true,
            Key::Escape if self.within.is_some() => self.within = None,
            Key::Escape => filter.clear(),
            _ => {
                self.scroll.press(key);
                let row = self.selected().filter(|_| self.scroll.index > 0);
                self.anchor = row.map(|row| row.first(frame).serial);
                return;
            }
        }
        // Whoever sorts wants to see what comes first.
        if matches!(key, Key::Char('s' | 'S' | 'r')) {
            self.scroll = Scroll::default();
            self.anchor = None;
        }
        self.arrange(frame);
    }

    pub fn type_filter(&mut self, key: Key, frame: &Frame) {
        const MAX_FILTER_LENGTH: usize = 64;
        let filter = &mut self.arrangement.filter;
        match key {
            Key::Char(c) if filter.len() < MAX_FILTER_LENGTH => filter.push(c),
            Key::Backspace => {
                filter.pop();
            }
            Key::Escape | Key::Control('u') => filter.clear(),
            _ => self.scroll.press(key),
        }
        self.is_typing = !matches!(key, Key::Enter | Key::Escape);
        self.arrange(frame);
    }
}
