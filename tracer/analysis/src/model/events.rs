//! The events on their way to the view, held back until their meaning has arrived.
//!
//! An mmap is a stack only once a clone points into it, and the thread's name comes later still.
//! Events leave in order, each when it awaits nothing or its hold time is up. That time is the
//! trace's, so a replay decides exactly as the live run did.

use std::collections::VecDeque;
use std::rc::Rc;

use anyhow::Result;
use slotmap::SecondaryMap;
use tracer_record::Nanos;

use super::about::About;
use super::activity::Spent;
use super::backtrace::Backtrace;
use super::event::{Event, Gauges, What};
use super::options::ModelOptions;
use super::part::Part;
use super::snapshot::Snapshot;
use super::state::State;
use super::thread::{Process, ProcessKey, Thread, Who};

const CAPACITY: usize = 1 << 17;

/// An event's place in the stream, by which it can be completed while it is held.
#[derive(Clone, Copy, Debug)]
pub struct Ticket(u64);

pub struct Events {
    is_wanted: bool,
    wants_transitions: bool,
    wants_samples: bool,
    held: VecDeque<Event>,
    released: u64,
    /// The events of threads, whether or not a view wants them.
    count: u64,
    /// The gauges that were last sent of each process.
    gauges: SecondaryMap<ProcessKey, Gauges>,
}

impl Events {
    pub fn new(wants: &ModelOptions) -> Self {
        Self {
            is_wanted: wants.events,
            wants_transitions: wants.transitions,
            wants_samples: wants.samples,
            held: VecDeque::new(),
            released: 0,
            count: 0,
            gauges: SecondaryMap::new(),
        }
    }

    pub fn is_wanted(&self) -> bool {
        self.is_wanted
    }

    /// An event of a thread. `describe` runs only if a view will look.
    #[inline]
    pub fn push(
        &mut self,
        ts: Nanos,
        thread: &Rc<Thread>,
        backtrace: Option<&Rc<Backtrace>>,
        describe: impl FnOnce() -> (What, About),
    ) -> Option<Ticket> {
        self.count_unseen(1);
        if !self.is_wanted {
            return None;
        }
        let (what, about) = describe();
        let who = Some(Who::now(thread));
        self.held.push_back(Event { ts, who, what, about, backtrace: backtrace.cloned() });
        Some(Ticket(self.released + self.held.len() as u64 - 1))
    }

    /// An event of a thread that has no role and no stack.
    pub fn push_plain(&mut self, ts: Nanos, thread: &Rc<Thread>, what: What) {
        self.push(ts, thread, None, || (what, About::Nothing));
    }

    /// The same for what is done to a thread. It may be running, and then its task is not known.
    pub fn push_from_outside(&mut self, ts: Nanos, thread: &Rc<Thread>, what: What) {
        let ticket = self.push(ts, thread, None, || (what, About::Nothing));
        if let Some(who) = self.held(ticket).and_then(|event| event.who.as_mut()) {
            who.task = None;
        }
    }

    /// What concerns the whole trace.
    pub fn announce(&mut self, ts: Nanos, what: What) {
        if self.is_wanted {
            self.push_uncounted(ts, None, what);
        }
    }

    #[inline]
    pub fn transition(&mut self, ts: Nanos, thread: &Rc<Thread>, state: &State) {
        if self.wants_transitions {
            self.push_uncounted(ts, Some(Who::now(thread)), What::Transition(state.clone()));
        }
    }

    pub fn spent(&mut self, ts: Nanos, thread: &Rc<Thread>, stack: &Rc<Backtrace>, spent: Spent) {
        if self.wants_samples {
            let (who, backtrace) = (Some(Who::now(thread)), Some(stack.clone()));
            self.held.push_back(Event {
                ts,
                who,
                what: What::Spent(spent),
                about: About::Nothing,
                backtrace,
            });
        }
    }

    /// Sends the gauges of the thread's process, if they have changed.
    pub fn update_gauges(&mut self, ts: Nanos, thread: &Rc<Thread>, gauges: Gauges) {
        if self.gauges.insert(thread.process.key, gauges).unwrap_or_default() != gauges {
            self.push_uncounted(ts, Some(Who::now(thread)), What::Gauges(Box::new(gauges)));
        }
    }

    /// For events that the kernel has only counted.
    pub fn count_unseen(&mut self, count: u64) {
        self.count = self.count.saturating_add(count);
    }

    fn push_uncounted(&mut self, ts: Nanos, who: Option<Who>, what: What) {
        self.held.push_back(Event { ts, who, what, about: About::Nothing, backtrace: None });
    }

    /// The event, if it is still held.
    #[inline]
    pub fn held(&mut self, ticket: Option<Ticket>) -> Option<&mut Event> {
        self.held.get_mut(ticket?.0.checked_sub(self.released)? as usize)
    }

    #[inline]
    pub fn release(
        &mut self,
        now: Nanos,
        mut emit: impl FnMut(&Event) -> Result<()>,
    ) -> Result<()> {
        while let Some(event) = self.held.front() {
            if now.saturating_sub(event.ts) < event.hold_time() && self.held.len() < CAPACITY {
                break;
            }
            emit(event)?;
            self.held.pop_front();
            self.released += 1;
        }
        Ok(())
    }
}

impl Part for Events {
    fn process_gone(&mut self, process: &Process) {
        self.gauges.remove(process.key);
    }

    fn restart_totals(&mut self, _: Nanos) {
        self.count = 0;
    }

    fn describe_trace(&self, _: Nanos, out: &mut Snapshot) {
        out.events = self.count;
    }
}
