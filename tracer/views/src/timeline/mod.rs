//! Turns events into the finished spans that a picture of a trace is made of.
//!
//! A span is passed on once its end is known, so spans are in order on each thread but not across
//! threads. Only live threads take memory. The model must be one
//! [with a timeline](tracer_analysis::model::ModelOptions::with_timeline): it decides each thread's state, and this only draws it.

mod jobs;
mod lane;

use std::collections::btree_map::{BTreeMap, Entry};
use std::ops::Range;
use std::rc::Rc;

use anyhow::Result;
pub use jobs::Job;
use jobs::Jobs;
use lane::Lane;
use rustc_hash::FxHashMap;
use tracer_analysis::model::{
    About, Backtrace, Call, Event, Gauges, Queued, Spent, State, Summary, View, What, Who,
};
use tracer_record::{Nanos, Pid};

use super::Filter;

/// Tells one lane from all others of a trace, and orders them by birth. It is no tid: tids are reused,
/// and change at an exec.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LaneId(pub u64);

impl LaneId {
    pub fn of(who: &Who) -> Self {
        Self(who.thread.serial)
    }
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
    /// The waker in a state is given only if it is shown too.
    State {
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
    /// A part of the profile. If it is of time, that time ends at `ts`.
    Sample {
        who: &'a Who,
        ts: Nanos,
        stack: &'a Rc<Backtrace>,
        spent: Spent,
    },
    /// From a spawn or a wake-up to the moment when the other thread runs.
    Link {
        link: Link,
        from: (&'a Who, Nanos),
        to: (&'a Who, Nanos),
    },
    /// Comes before anything else of an async task or a fiber.
    Job {
        lane: LaneId,
        pid: Pid,
        job: &'a Job,
        ts: Nanos,
    },
    JobRunning {
        lane: LaneId,
        span: Range<Nanos>,
        on: &'a Who,
    },
    /// From a task's spawn or wake to its poll.
    JobQueued {
        lane: LaneId,
        job: &'a Job,
        span: Range<Nanos>,
        link: Link,
        by: (&'a Who, Nanos),
    },
    Gauges {
        pid: Pid,
        ts: Nanos,
        gauges: &'a Gauges,
    },
    /// The thread was last seen at `ts`, and whoever has its tid later is another.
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
    canvas: Canvas<P>,
    /// The lanes are ordered, so that one recording always gives the same file.
    lanes: BTreeMap<LaneId, Lane>,
    processes: FxHashMap<Pid, LaneGroup>,
    jobs: Jobs,
}

/// What every lane needs.
struct Canvas<P> {
    painter: P,
    /// Thread states are shown whatever the filter says of calls, since half of them would mislead.
    filter: Filter,
    /// Nothing is painted until the window has opened, at `since`.
    since: Nanos,
    is_open: bool,
}

/// The lanes of one process.
#[derive(Default)]
struct LaneGroup {
    lanes: u32,
    last_seen: Nanos,
    gauges: Gauges,
}

impl<P: Painter> Timeline<P> {
    pub fn new(painter: P, filter: Filter, since: Nanos) -> Self {
        let canvas = Canvas { painter, filter, since, is_open: false };
        Self {
            canvas,
            lanes: BTreeMap::new(),
            processes: FxHashMap::default(),
            jobs: Jobs::default(),
        }
    }

    pub fn painter_mut(&mut self) -> &mut P {
        &mut self.canvas.painter
    }

    pub fn painter(&self) -> &P {
        &self.canvas.painter
    }

    fn open_window(&mut self) -> Result<()> {
        let (ts, canvas) = (self.canvas.since, &mut self.canvas);
        canvas.is_open = true;
        for lane in self.lanes.values_mut().filter(|lane| !lane.has_ended()) {
            lane.introduce(canvas, ts)?;
            let pid = lane.who.thread.pid;
            if let Some(LaneGroup { gauges, .. }) = self.processes.get(&pid) {
                canvas.painter.paint(Piece::Gauges { pid, ts, gauges })?;
            }
        }
        Ok(())
    }

    /// The thread's lane, under its present name and tid. It is added if there is none.
    fn lane_of(&mut self, who: &Who, ts: Nanos) -> Result<(&mut Lane, &mut Canvas<P>)> {
        let lane = match self.lanes.entry(LaneId::of(who)) {
            Entry::Occupied(known) => {
                let lane = known.into_mut();
                lane.follow_identity(&mut self.canvas, who, ts)?;
                lane
            }
            Entry::Vacant(new) => {
                self.processes.entry(who.thread.pid).or_default().lanes += 1;
                let lane = new.insert(Lane::new(who, ts));
                lane.introduce(&mut self.canvas, ts)?;
                lane
            }
        };
        Ok((lane, &mut self.canvas))
    }

    fn remove(&mut self, who: &Who, ts: Nanos) -> Result<()> {
        let Some(mut lane) = self.lanes.remove(&LaneId::of(who)) else { return Ok(()) };
        lane.end_unreturned(&mut self.canvas, ts)?;
        self.jobs.end_span(&mut self.canvas, LaneId::of(who))?;
        let pid = who.thread.pid;
        let group = self.processes.entry(pid).or_default();
        group.last_seen = group.last_seen.max(lane.give_up_tid(&mut self.canvas)?);
        group.lanes = group.lanes.saturating_sub(1);
        if group.lanes == 0 {
            self.canvas.painter.paint(Piece::ProcessGone { pid, ts: group.last_seen })?;
            self.processes.remove(&pid);
        }
        Ok(())
    }

    /// The thread as its lane has it, if that is shown.
    fn shown(&self, who: Option<&Who>) -> Option<Who> {
        let lane = self.lanes.get(&LaneId::of(who?))?;
        lane.is_shown().then(|| lane.who.clone())
    }

    fn transition(&mut self, who: &Who, ts: Nanos, state: &State) -> Result<()> {
        let shown = match state {
            State::Runnable(Queued::Woken { by, cpu }) => {
                State::Runnable(Queued::Woken { by: self.shown(by.as_ref()), cpu: *cpu })
            }
            _ => state.clone(),
        };
        let (lane, canvas) = self.lane_of(who, ts)?;
        lane.transition(canvas, ts, shown)?;
        if matches!(state, State::Ended) { self.remove(who, ts) } else { Ok(()) }
    }

    fn of_thread(&mut self, who: &Who, event: &Event) -> Result<()> {
        let ts = event.ts;
        let waker =
            if let What::Wake { by } = &event.what { self.shown(by.as_ref()) } else { None };
        let (lane, canvas) = self.lane_of(who, ts)?;
        if let Some(waker) = waker {
            lane.woken_by(waker, ts);
        }
        lane.take(canvas, event)?;
        if let (What::Spawn, About::Spawn(spawn)) = (&event.what, &event.about) {
            let parent = self.shown(Some(who));
            let (child, _) = self.lane_of(&spawn.child, ts)?;
            child.cause = parent.map(|parent| (Link::Spawn, parent, ts));
        }
        Ok(())
    }
}

impl<P: Painter> View for Timeline<P> {
    fn event(&mut self, event: &Event) -> Result<()> {
        let ts = event.ts;
        match event.what {
            What::Begin(_) => return self.canvas.painter.paint(Piece::Begin(event)),
            What::Window { start } => self.canvas.since = self.canvas.since.max(start),
            _ => {}
        }
        if !self.canvas.is_open && ts >= self.canvas.since {
            self.open_window()?;
        }
        let canvas = &mut self.canvas;
        match &event.who {
            Some(who) if canvas.is_open && canvas.filter.admits_thread(who) => {
                self.jobs.take(canvas, who, event)?
            }
            None if matches!(event.what, What::Lost { .. } | What::Finish(_)) => {
                self.jobs.end_all(canvas)?
            }
            _ => {}
        }
        match (&event.what, &event.who) {
            (&What::Lost { count }, _) => {
                for lane in self.lanes.values_mut() {
                    lane.lost(ts);
                }
                if canvas.is_open {
                    canvas.painter.paint(Piece::Lost { ts, count })
                } else {
                    Ok(())
                }
            }
            (&What::Finish(summary), _) => {
                for lane in self.lanes.values_mut() {
                    lane.finish(canvas, ts)?;
                }
                canvas.painter.paint(Piece::Finish { span: canvas.since.min(ts)..ts, summary })
            }
            (What::Gauges(gauges), Some(who)) => {
                let pid = who.thread.pid;
                if let Some(group) = self.processes.get_mut(&pid) {
                    group.gauges = **gauges;
                }
                canvas.painter.paint(Piece::Gauges { pid, ts, gauges })
            }
            (What::Transition(state), Some(who)) => self.transition(who, ts, state),
            (&What::Spent(spent), Some(who)) => match &event.backtrace {
                Some(stack) if canvas.is_open && canvas.filter.admits(event) => {
                    canvas.painter.paint(Piece::Sample { who, ts, stack, spent })
                }
                _ => Ok(()),
            },
            (_, Some(who)) => self.of_thread(who, event),
            (_, None) => Ok(()),
        }
    }
}
