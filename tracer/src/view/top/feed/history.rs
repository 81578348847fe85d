//! What a snapshot does not have: each thread's and CPU's past, and each thread's last events.

use std::collections::{BTreeMap, VecDeque};

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::ENDED_THREADS;
use super::lane::{Lane, Mode, Shares};
use crate::model::snapshot::ThreadSnapshot;
use crate::model::{About, Event, Phase, View, What, Who};
use crate::record::{FoundState, Nanos, SwitchReason};
use crate::view::{CallStyle, Clock, Palette, Text, TextOptions};

/// Shared out among the threads, within the limits beside each.
const MARKS: (usize, usize, usize) = (1 << 18, 128, 1 << 14);
const EVENTS: (usize, usize, usize) = (1 << 14, 8, 100);
/// A recording may claim any CPU number.
const MAX_CPUS: u16 = 4096;

#[derive(Default)]
pub struct Timeline {
    pub start: Nanos,
    /// How far the lanes reach. Events wait for their meaning, so this is a little behind the snapshot.
    pub edge: Nanos,
    /// For each of the snapshot's threads.
    pub threads: Vec<Lane>,
    /// Those that a traced thread has been on.
    pub cpus: Vec<(u16, Lane)>,
    /// All threads together.
    pub crowd: Lane,
}

/// The last events of each thread, by serial.
pub type Journal = FxHashMap<u64, VecDeque<Event>>;

#[derive(Default)]
struct Track {
    lane: Lane,
    mode: Option<Mode>,
    events: VecDeque<Event>,
}

pub struct History {
    style: CallStyle,
    sees_switches: bool,
    start: Nanos,
    edge: Nanos,
    pub events: u64,
    tracks: FxHashMap<u64, Track>,
    ended: VecDeque<u64>,
    cpus: BTreeMap<u16, Lane>,
    crowd: Lane,
}

fn portion((total, least, most): (usize, usize, usize), among: usize) -> usize {
    (total >> among.next_power_of_two().ilog2()).clamp(least, most)
}

impl Track {
    #[inline]
    fn shift(&mut self, ts: Nanos, mode: Option<Mode>, cpu: u16, crowd: &mut Lane, room: usize) {
        self.lane.enter(ts, mode, cpu.into(), room);
        self.count_as(ts, mode, crowd);
    }

    #[inline]
    fn count_as(&mut self, ts: Nanos, mode: Option<Mode>, crowd: &mut Lane) {
        let mut level = crowd.level;
        std::mem::replace(&mut self.mode, mode).inspect(|&mode| level[mode as usize] -= 1);
        mode.inspect(|&mode| level[mode as usize] += 1);
        if level != crowd.level {
            crowd.set_level(ts, level, 0, MARKS.2);
        }
    }
}

impl History {
    pub fn new(start: Nanos, style: CallStyle) -> Self {
        let (events, tracks, ended, cpus, crowd) = Default::default();
        Self { style, sees_switches: true, start, edge: start, events, tracks, ended, cpus, crowd }
    }

    pub fn start_at(&mut self, start: Nanos) {
        (self.start, self.edge) = (start, self.edge.max(start));
    }

    /// Also forgets the threads that are not among `threads`, whose end may have been lost.
    pub fn timeline(&mut self, threads: &[ThreadSnapshot]) -> Timeline {
        self.tracks.retain(|serial, track| {
            let is_listed = threads.binary_search_by_key(serial, |thread| thread.serial).is_ok();
            if !is_listed {
                track.count_as(self.edge, None, &mut self.crowd);
            }
            is_listed
        });
        let (unseen, tracks) = (Lane::default(), &self.tracks);
        let lane = |thread: &ThreadSnapshot| {
            tracks.get(&thread.serial).map_or(&unseen, |track| &track.lane).clone()
        };
        Timeline {
            start: self.start,
            edge: self.edge,
            threads: threads.iter().map(lane).collect(),
            cpus: self.cpus.iter().map(|(&cpu, lane)| (cpu, lane.clone())).collect(),
            crowd: self.crowd.clone(),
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
            style: self.style,
            palette: Palette { enabled: false },
            clock: Clock::SinceStart,
            durations: false,
            stacks: false,
        };
        let mut bytes = Vec::new();
        let mut text = Text::new(&mut bytes, options);
        for event in events.into_iter().flatten().rev() {
            // Writing to a Vec cannot fail.
            let _ = text.event(&Event { who: None, ..event.clone() });
        }
        String::from_utf8_lossy(&bytes).lines().map(str::to_owned).collect()
    }

    /// After a loss nobody's state is known until it is next seen.
    fn forget_states(&mut self, ts: Nanos) {
        let room = portion(MARKS, self.tracks.len());
        for track in self.tracks.values_mut().filter(|track| track.mode.is_some()) {
            track.mode = None;
            track.lane.enter(ts, None, 0, room);
        }
        let room = portion(MARKS, self.cpus.len());
        self.cpus.values_mut().for_each(|lane| lane.enter(ts, None, 0, room));
        self.crowd.set_level(ts, Shares::default(), 0, MARKS.2);
    }

    #[inline]
    fn occupy(&mut self, ts: Nanos, cpu: u16, by: Option<&Who>) {
        if cpu < MAX_CPUS {
            let room = portion(MARKS, self.cpus.len());
            let mode = if by.is_some() { Mode::Running } else { Mode::Blocked };
            let tid = by.map_or(0, |who| who.tid);
            self.cpus.entry(cpu).or_default().enter(ts, Some(mode), tid, room);
        }
    }

    #[inline]
    fn follow(&mut self, event: &Event, who: &Who) {
        let (ts, threads) = (event.ts, self.tracks.len());
        let track = self.tracks.entry(who.thread.serial).or_default();
        while track.events.len() >= portion(EVENTS, threads) {
            track.events.pop_front();
        }
        track.events.push_back(event.clone());
        if !self.sees_switches {
            return;
        }

        let before = track.mode;
        let wants_cpu = matches!(before, Some(Mode::Running | Mode::Runnable));
        let asleep = match &event.about {
            About::Wait(label) if label.role.is_contention() => Mode::Contending,
            _ => Mode::Blocked,
        };
        let room = portion(MARKS, threads);
        let mut shift = |ts, mode, cpu| track.shift(ts, mode, cpu, &mut self.crowd, room);
        match event.what {
            What::SwitchIn { cpu, waited } => {
                // Its wake-up overtook the switch that put it to sleep.
                if let Some(waited) = waited.filter(|_| !wants_cpu) {
                    shift(ts.saturating_sub(waited), Some(Mode::Runnable), cpu);
                }
                shift(ts, Some(Mode::Running), cpu);
                self.occupy(ts, cpu, Some(who));
            }
            What::SwitchOut { cpu, reason, .. } => {
                let mode = match reason {
                    SwitchReason::Preempted => Some(Mode::Runnable),
                    SwitchReason::Blocked => Some(asleep),
                    SwitchReason::Observed => Some(Mode::Blocked),
                    SwitchReason::Exited => None,
                };
                shift(ts, mode, cpu);
                self.occupy(ts, cpu, None);
            }
            What::Wake { cpu, .. } if !wants_cpu => shift(ts, Some(Mode::Runnable), cpu),
            What::Found(FoundState::Running { cpu }) => {
                shift(ts, Some(Mode::Running), cpu);
                self.occupy(ts, cpu, Some(who));
            }
            What::Found(FoundState::Runnable) => shift(ts, Some(Mode::Runnable), 0),
            What::Found(FoundState::Blocked) => shift(ts, Some(asleep), 0),
            What::Released => shift(ts, None, 0),
            What::Call(ref call) if call.phase == Phase::Resumed => {}
            // The call that it was found in.
            What::Call(_) if before == Some(Mode::Blocked) => shift(ts, Some(asleep), 0),
            // It makes a call, so it runs, on a CPU that we do not know.
            What::Call(_) if before.is_none() => shift(ts, Some(Mode::Running), u16::MAX),
            _ => {}
        }
    }

    fn retire(&mut self, ts: Nanos, serial: u64) {
        self.ended.push_back(serial);
        // Twice the model's number, since it does not list them in quite this order.
        if self.ended.len() > 2 * ENDED_THREADS
            && let Some(mut oldest) =
                self.ended.pop_front().and_then(|old| self.tracks.remove(&old))
        {
            oldest.count_as(ts, None, &mut self.crowd);
        }
    }
}

impl View for History {
    #[inline]
    fn event(&mut self, event: &Event) -> Result<()> {
        self.edge = self.edge.max(event.ts);
        self.style.follow(event);
        match (&event.what, &event.who) {
            (What::Begin(session), _) => self.sees_switches = session.sees_switches,
            (What::Lost { .. }, _) => self.forget_states(event.ts),
            (what, Some(who)) => {
                self.events += 1;
                self.follow(event, who);
                if matches!(what, What::End { .. }) {
                    self.retire(event.ts, who.thread.serial);
                }
            }
            _ => {}
        }
        Ok(())
    }
}
