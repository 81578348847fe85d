//! Turns Records into annotated [`Event`]s, and on request into a [`Snapshot`] of totals.
//!
//! The model does no I/O and reads no clock, so a recording gives the same answers anywhere. It has
//! three layers, and each knows only those below it:
//!
//! 1. `route` takes each Record to the parts that it concerns.
//! 2. The [parts](part) each own one kind of state: threads, calls, memory, locks, scheduling.
//! 3. Plain data passes between them and out to the views: events, roles, labels and snapshots.

mod about;
mod annotation;
mod backtrace;
mod blame;
mod blockers;
mod call_totals;
mod calls;
mod causes;
mod descriptors;
mod event;
mod events;
mod family;
mod faults;
mod fibers;
mod frame;
mod growth;
mod histogram;
mod history;
mod hold;
mod inspection;
mod locks;
mod memory;
mod namespace;
mod neighbours;
mod origins;
mod panics;
mod part;
mod processes;
mod profile;
mod recent_stalls;
mod role;
mod route;
mod sched;
mod signals;
pub mod snapshot;
mod spawn;
mod stacks;
mod state;
mod stock;
#[cfg(any(test, feature = "story"))]
pub mod story;
mod tally;
mod task;
mod tasks;
mod thread;
mod thread_filter;
mod threads;
mod trailing;
mod trend;
mod visibility;
mod wait_graph;
mod wants;
mod waste;

pub use about::About;
use anyhow::Result;
pub use backtrace::Backtrace;
pub use call_totals::CallTotals;
pub(crate) use calls::is_epoll_wait;
pub use event::{Call, Event, Gauges, Phase, Summary, View, What};
pub use frame::{Frame, Site};
pub use locks::FutexLabel;
pub use profile::{Activity, Spent};
pub use role::Role;
use route::Parts;
pub use snapshot::Snapshot;
pub use state::{Queued, Rival, State};
pub use task::Task;
pub use thread::{Thread, Who};
pub use thread_filter::ThreadFilter;
use tracer_record::{Fact, Nanos, Record, Sink, Tid};
pub use trailing::Trailing;
pub use visibility::Visibility;
pub use wants::Wants;

pub struct Model<V> {
    pub view: V,
    parts: Parts,
}

impl<V: View> Model<V> {
    pub fn new(wants: Wants, view: V) -> Self {
        Self { view, parts: Parts::new(wants) }
    }

    /// The latest time that a Record has had.
    pub fn now(&self) -> Nanos {
        self.parts.now()
    }

    /// Complete only for a model that [wants statistics](Wants::statistics).
    pub fn snapshot(&self) -> Snapshot {
        route::snapshot(&self.parts)
    }

    /// The call that a thread has just entered, and the role that it is expected to have.
    pub fn preview(&self, tid: Tid) -> Option<(Event, Option<Role>)> {
        route::preview(&self.parts, tid)
    }

    /// All totals start again just after [`Self::now`], as they do for `--since`. Returns that time.
    pub fn open_window(&mut self) -> Nanos {
        let (now, start) = (self.now(), self.now().saturating_add(1));
        route::apply(&mut self.parts, &Record::global(now, Fact::Window { start }));
        start
    }

    /// Yields the beginning of a trace whose window opens now: all that is known of the present. The
    /// Records that this model has not had yet may follow.
    pub fn summarize(&self, sink: &mut dyn Sink) -> Result<()> {
        route::summarize(&self.parts, sink)
    }
}

impl<V: View> Sink for Model<V> {
    #[inline]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        route::apply(&mut self.parts, record);
        self.parts.release_events(&mut self.view)
    }

    fn flush(&mut self) -> Result<()> {
        self.view.flush()
    }
}
