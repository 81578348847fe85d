//! What a snapshot does not have: each thread's and CPU's past, and each thread's last events.

use std::collections::{BTreeMap, VecDeque};

use anyhow::Result;
use rustc_hash::FxHashMap;
use tracer_analysis::model::snapshot::ThreadSnapshot;
use tracer_analysis::model::{Event, State, View, What, Who};
use tracer_record::Nanos;

use super::ENDED_THREADS;
use super::lane::{Lane, Mode};
use crate::{CallStyle, Text, TextOptions, Times};

/// How many marks the lanes keep, and how many events the threads.
const MARKS: Budget = Budget { total: 1 << 18, least: 128, most: 1 << 14 };
const EVENTS: Budget = Budget { total: 1 << 14, least: 8, most: 100 };
/// Stands for a CPU that is not known.
const SOME_CPU: u16 = u16::MAX;
/// A recording may claim any CPU number.
const MAX_CPUS: u16 = 4096;

#[derive(Default)]
pub struct Lanes {
    pub start: Nanos,
    /// How far the lanes reach. Events wait for their meaning, so this is a little behind the snapshot.
    pub edge: Nanos,
    /// A lane for each of the snapshot's threads.
    pub threads: Vec<Lane>,
    /// A lane for each CPU that a traced thread has been on.
    pub cpus: Vec<(u16, Lane)>,
    /// One lane for all threads together.
    pub all_threads: Lane,
}

/// The last events of each thread, by serial.
pub type Journal = FxHashMap<u64, VecDeque<Event>>;

#[derive(Default)]
struct Track {
    lane: Lane,
    mode: Option<Mode>,
    /// The CPU on which the thread last ran.
    cpu: u16,
    events: VecDeque<Event>,
}

pub struct History {
    style: CallStyle,
    start: Nanos,
    edge: Nanos,
    pub events: u64,
    tracks: FxHashMap<u64, Track>,
    ended: VecDeque<u64>,
    cpus: BTreeMap<u16, Lane>,
    all_threads: Lane,
}

struct Budget {
    total: usize,
    least: usize,
    most: usize,
}

impl Budget {
    /// The room for each of `among` lanes. It changes only when `among` doubles, so that lanes are
    /// seldom thinned anew.
    fn share(&self, among: usize) -> usize {
        (self.total / among.next_power_of_two()).clamp(self.least, self.most)
    }
}

impl Track {
    /// Moves the thread from one mode's count to another's, in the lane of all threads.
    #[inline]
    fn count_as(&mut self, ts: Nanos, mode: Option<Mode>, all_threads: &mut Lane) {
        if mode == self.mode {
            return;
        }
        let mut level = all_threads.level;
        if let Some(before) = self.mode {
            level[before as usize] -= 1;
        }
        if let Some(now) = mode {
            level[now as usize] += 1;
        }
        self.mode = mode;
        all_threads.set_level(ts, level, 0, MARKS.most);
    }
}

impl History {
    pub fn new(start: Nanos, style: CallStyle) -> Self {
        let (events, tracks, ended, cpus, all_threads) = Default::default();
        Self { style, start, edge: start, events, tracks, ended, cpus, all_threads }
    }

    pub fn start_at(&mut self, start: Nanos) {
        self.start = start;
        self.edge = self.edge.max(start);
    }

    /// The lanes of `threads`. This also forgets any other thread, whose end may have been lost.
    pub fn timeline(&mut self, threads: &[ThreadSnapshot]) -> Lanes {
        self.tracks.retain(|serial, track| {
            let is_listed = threads.binary_search_by_key(serial, |thread| thread.serial).is_ok();
            if !is_listed {
                track.count_as(self.edge, None, &mut self.all_threads);
            }
            is_listed
        });
        let (unseen, tracks) = (Lane::default(), &self.tracks);
        let lane = |thread: &ThreadSnapshot| {
            tracks.get(&thread.serial).map_or(&unseen, |track| &track.lane).clone()
        };
        Lanes {
            start: self.start,
            edge: self.edge,
            threads: threads.iter().map(lane).collect(),
            cpus: self.cpus.iter().map(|(&cpu, lane)| (cpu, lane.clone())).collect(),
            all_threads: self.all_threads.clone(),
        }
    }

    pub fn journal(&self) -> Journal {
        self.tracks.iter().map(|(&serial, track)| (serial, track.events.clone())).collect()
    }

    /// A thread's last events as text, the newest first.
    pub fn describe(&self, serial: u64, frozen: Option<&Journal>) -> Vec<String> {
        let events = match frozen {
            Some(journal) => journal.get(&serial),
            None => self.tracks.get(&serial).map(|track| &track.events),
        };
        let options = TextOptions {
            style: self.style.clone(),
            times: Times::SINCE_START,
            ..TextOptions::default()
        };
        let mut bytes = Vec::new();
        let mut text = Text::new(&mut bytes, options);
        for event in events.into_iter().flatten().rev() {
            // Writing to a Vec cannot fail.
            let _ = text.event(&Event { who: None, ..event.clone() });
        }
        String::from_utf8_lossy(&bytes).lines().map(str::to_owned).collect()
    }

    /// After a loss, who is on a CPU is not known until its next switch.
    fn forget_cpus(&mut self, ts: Nanos) {
        let room = MARKS.share(self.cpus.len());
        for lane in self.cpus.values_mut() {
            lane.enter(ts, None, 0, room);
        }
    }

    #[inline]
    fn occupy(&mut self, ts: Nanos, cpu: u16, by: Option<&Who>) {
        if cpu < MAX_CPUS {
            let room = MARKS.share(self.cpus.len());
            let mode = if by.is_some() { Mode::Running } else { Mode::Blocked };
            let tid = by.map_or(0, |who| who.tid);
            self.cpus.entry(cpu).or_default().enter(ts, Some(mode), tid, room);
        }
    }

    #[inline]
    fn keep_event(&mut self, event: &Event, who: &Who) {
        let room = EVENTS.share(self.tracks.len());
        let track = self.tracks.entry(who.thread.serial).or_default();
        while track.events.len() >= room {
            track.events.pop_front();
        }
        track.events.push_back(event.clone());
        self.events += 1;
        if let What::SwitchOut { cpu, .. } = event.what {
            track.cpu = cpu;
            self.occupy(event.ts, cpu, None);
        }
    }

    #[inline]
    fn draw(&mut self, ts: Nanos, who: &Who, state: &State) {
        let mode = match state {
            State::Running { .. } => Some(Mode::Running),
            State::Runnable(_) => Some(Mode::Runnable),
            _ if state.is_contending() => Some(Mode::Contending),
            State::Sleeping(_) | State::Uninterruptible(_) => Some(Mode::Blocked),
            State::Unknown | State::Stopped | State::Ended => None,
        };
        let room = MARKS.share(self.tracks.len());
        let track = self.tracks.entry(who.thread.serial).or_default();
        if let &State::Running { cpu } = state {
            track.cpu = cpu.unwrap_or(SOME_CPU);
        }
        track.lane.enter(ts, mode, track.cpu.into(), room);
        track.count_as(ts, mode, &mut self.all_threads);
        match *state {
            State::Running { cpu: Some(cpu) } => self.occupy(ts, cpu, Some(who)),
            State::Ended => self.retire(ts, who.thread.serial),
            _ => {}
        }
    }

    fn retire(&mut self, ts: Nanos, serial: u64) {
        self.ended.push_back(serial);
        // This keeps twice as many as the model, which does not list them in quite this order.
        if self.ended.len() > 2 * ENDED_THREADS
            && let Some(mut oldest) =
                self.ended.pop_front().and_then(|old| self.tracks.remove(&old))
        {
            oldest.count_as(ts, None, &mut self.all_threads);
        }
    }
}

impl View for History {
    #[inline]
    fn event(&mut self, event: &Event) -> Result<()> {
        self.edge = self.edge.max(event.ts);
        self.style.follow(event);
        match (&event.what, &event.who) {
            (What::Lost { .. }, _) => self.forget_cpus(event.ts),
            (What::Transition(state), Some(who)) => self.draw(event.ts, who, state),
            (_, Some(who)) => self.keep_event(event, who),
            _ => {}
        }
        Ok(())
    }
}
