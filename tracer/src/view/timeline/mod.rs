//! Turns events into the finished spans that a picture of a trace is made of.
//!
//! A span is passed on once its end is known, so spans are in order on each thread but not across
//! threads. Only live threads take memory. The model must [pass on](crate::model::Wants::prelude)
//! what precedes `since`, which says how each thread stands when the window opens.

mod lane;

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::Filter;
use crate::model::{About, Call, Event, Gauges, Rival, Summary, View, What, Who};
use crate::record::{Nanos, Pid, Tid};
use lane::Lane;

/// Longer than the model holds events back, so that none is still to come for a thread this long gone.
const LINGER: Nanos = 10_000_000_000;

#[derive(Clone, Debug)]
pub enum State {
    Unknown,
    /// A thread that was already running shows its CPU only when it leaves it.
    Running(Option<u16>),
    /// Runnable, without having slept.
    Queued(Option<Rival>),
    /// Runnable. The waker is given if it is shown.
    Woken(Option<Who>),
    Blocked(About),
    /// Stopped by our own ptrace.
    Held,
    Ended,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    Spawn,
    Wake,
}

pub enum Piece<'a> {
    /// The first piece.
    Begin(&'a Event),
    /// Comes before anything else of a thread, and again when its name or tid changes.
    Thread {
        who: &'a Who,
        ts: Nanos,
    },
    Stint {
        who: &'a Who,
        span: Range<Nanos>,
        state: &'a State,
        next: &'a State,
    },
    /// `span` is the part of the call that is known and in the window.
    Call {
        who: &'a Who,
        span: Range<Nanos>,
        event: &'a Event,
        call: &'a Call,
    },
    /// A signal, a fault, an exec, a rename or an end.
    Mark {
        who: &'a Who,
        event: &'a Event,
    },
    /// From a spawn or a wake-up to the moment when the other thread runs.
    Link {
        link: Link,
        from: (&'a Who, Nanos),
        to: (&'a Who, Nanos),
    },
    Gauges {
        pid: Pid,
        ts: Nanos,
        gauges: &'a Gauges,
    },
    /// It was last seen at `ts`, and whoever has its tid later is another.
    ThreadGone {
        who: &'a Who,
        ts: Nanos,
    },
    ProcessGone {
        pid: Pid,
        ts: Nanos,
    },
    Lost {
        ts: Nanos,
        count: u64,
    },
    Finish {
        span: Range<Nanos>,
        summary: Summary,
    },
}

pub trait Painter {
    fn paint(&mut self, piece: Piece<'_>) -> Result<()>;
}

pub struct Timeline<P> {
    stage: Stage<P>,
    /// Ordered, so that one recording always gives the same file.
    lanes: BTreeMap<Tid, Lane>,
    processes: FxHashMap<Pid, Process>,
    on_cpu: FxHashMap<u16, Tid>,
    next_sweep: Nanos,
}

/// What every lane needs.
struct Stage<P> {
    painter: P,
    /// Thread states are shown whatever it says of calls: half of them would mislead.
    filter: Filter,
    since: Nanos,
    is_open: bool,
    sees_switches: bool,
}

#[derive(Default)]
struct Process {
    lanes: u32,
    last_seen: Nanos,
    gauges: Gauges,
}

impl<P: Painter> Timeline<P> {
    pub fn new(painter: P, filter: Filter, since: Nanos) -> Self {
        Self {
            stage: Stage { painter, filter, since, is_open: false, sees_switches: true },
            lanes: BTreeMap::new(),
            processes: FxHashMap::default(),
            on_cpu: FxHashMap::default(),
            next_sweep: 0,
        }
    }

    pub fn painter(&self) -> &P {
        &self.stage.painter
    }

    fn open_window(&mut self) -> Result<()> {
        let (ts, stage) = (self.stage.since, &mut self.stage);
        stage.is_open = true;
        for lane in self.lanes.values_mut().filter(|lane| !lane.has_ended()) {
            lane.introduce(stage, ts)?;
            let pid = lane.who.thread.pid;
            if let Some(Process { gauges, .. }) = self.processes.get(&pid) {
                stage.painter.paint(Piece::Gauges { pid, ts, gauges })?;
            }
        }
        Ok(())
    }

    /// Makes the lane at this tid the thread's own, under its present name.
    fn meet(&mut self, who: &Who, ts: Nanos) -> Result<()> {
        let is_its_own = |lane: &Lane| lane.who.thread.serial == who.thread.serial;
        if let Some(lane) = self.lanes.get_mut(&who.tid).filter(|lane| is_its_own(lane)) {
            return lane.follow_name(&mut self.stage, who, ts);
        }
        // A thread that execs takes its leader's tid.
        let old_tid = (who.tid == who.thread.pid)
            .then(|| self.lanes.values().find(|lane| is_its_own(lane)))
            .flatten();
        let moved = old_tid.map(|lane| lane.who.tid).and_then(|tid| self.lanes.remove(&tid));
        self.retire(who.tid, ts)?;
        let mut lane = match moved {
            Some(lane) => lane.under_new_tid(&mut self.stage, who, ts)?,
            None => {
                self.processes.entry(who.thread.pid).or_default().lanes += 1;
                Lane::new(who, ts)
            }
        };
        lane.introduce(&mut self.stage, ts)?;
        self.lanes.insert(who.tid, lane);
        Ok(())
    }

    fn retire(&mut self, tid: Tid, ts: Nanos) -> Result<()> {
        let Some(mut lane) = self.lanes.remove(&tid) else { return Ok(()) };
        lane.end_unreturned(&mut self.stage, ts)?;
        lane.lose_sight(&mut self.stage, State::Ended)?;
        let pid = lane.who.thread.pid;
        let process = self.processes.entry(pid).or_default();
        process.last_seen = process.last_seen.max(lane.give_up_tid(&mut self.stage)?);
        process.lanes = process.lanes.saturating_sub(1);
        if process.lanes == 0 {
            self.stage.painter.paint(Piece::ProcessGone { pid, ts: process.last_seen })?;
            self.processes.remove(&pid);
        }
        Ok(())
    }

    /// Retires the threads whose last switch never came.
    fn sweep(&mut self, ts: Nanos) -> Result<()> {
        let doomed = self.lanes.iter().filter(|(_, lane)| lane.is_doomed);
        let doomed: Vec<Tid> = doomed.map(|(&tid, _)| tid).collect();
        doomed.into_iter().try_for_each(|tid| self.retire(tid, ts))?;
        self.lanes.values_mut().for_each(|lane| lane.is_doomed = lane.who.thread.has_ended());
        self.next_sweep = ts.saturating_add(LINGER);
        Ok(())
    }

    /// The thread, if it is shown.
    fn shown(&self, who: &Who) -> Option<Who> {
        let lane = self.lanes.get(&who.tid).filter(|lane| lane.is_shown())?;
        (lane.who.thread.serial == who.thread.serial).then(|| lane.who.clone())
    }

    fn of_thread(&mut self, who: &Who, event: &Event) -> Result<()> {
        let ts = event.ts;
        self.meet(who, ts)?;
        let mut waker = None;
        match (&event.what, &event.about) {
            (What::Spawn, About::Spawn(spawn)) => {
                self.meet(&spawn.child, ts)?;
                let parent = self.shown(who);
                if let Some(child) = self.lanes.get_mut(&spawn.child.tid) {
                    child.cause = parent.map(|parent| (Link::Spawn, parent, ts));
                }
            }
            (What::Wake { by: Some(by), .. }, _) => waker = self.shown(by),
            (&What::SwitchIn { cpu, .. }, _) => {
                let before = self.on_cpu.insert(cpu, who.tid);
                let stale = before.and_then(|tid| self.lanes.get_mut(&tid));
                if let Some(lane) = stale.filter(|lane| lane.is_on(cpu)) {
                    lane.lose_sight(&mut self.stage, State::Unknown)?;
                }
            }
            (What::Released, _) => {
                for lane in self.lanes.values_mut() {
                    if lane.who.thread.pid == who.thread.pid {
                        lane.doubt(&mut self.stage, ts)?;
                    }
                }
            }
            _ => {}
        }
        let Some(lane) = self.lanes.get_mut(&who.tid) else { return Ok(()) };
        lane.take(&mut self.stage, event, waker)?;
        if lane.is_over(self.stage.sees_switches) { self.retire(who.tid, ts) } else { Ok(()) }
    }
}

impl<P: Painter> View for Timeline<P> {
    fn event(&mut self, event: &Event) -> Result<()> {
        let ts = event.ts;
        if let What::Begin(session) = &event.what {
            self.stage.sees_switches = session.sees_switches;
            return self.stage.painter.paint(Piece::Begin(event));
        }
        if let What::Window { start } = event.what {
            self.stage.since = self.stage.since.max(start);
        }
        if !self.stage.is_open && ts >= self.stage.since {
            self.open_window()?;
        }
        let stage = &mut self.stage;
        match (&event.what, &event.who) {
            (What::Tick, _) if ts >= self.next_sweep => self.sweep(ts),
            (&What::Lost { count }, _) => {
                self.lanes.values_mut().try_for_each(|lane| lane.doubt(stage, ts))?;
                if stage.is_open { stage.painter.paint(Piece::Lost { ts, count }) } else { Ok(()) }
            }
            (&What::Finish(summary), _) => {
                self.lanes.values_mut().try_for_each(|lane| lane.finish(stage, ts))?;
                stage.painter.paint(Piece::Finish { span: stage.since.min(ts)..ts, summary })
            }
            (What::Gauges(gauges), Some(who)) => {
                let pid = who.thread.pid;
                self.processes.entry(pid).and_modify(|process| process.gauges = **gauges);
                stage.painter.paint(Piece::Gauges { pid, ts, gauges })
            }
            (_, Some(who)) => self.of_thread(who, event),
            (_, None) => Ok(()),
        }
    }
}
