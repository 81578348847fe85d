//! Turns Records into annotated [`Event`]s, and on request into a [`Snapshot`] of totals.
//!
//! This is the core: threads, calls, memory, the scheduler and locks. It has three layers:
//!
//! 1. `route` takes each Record to the parts that it concerns, and then announces what has happened to the
//!    [analyses](crate::analyses).
//! 2. The parts each own one kind of state, and are listed in `part.rs`.
//! 3. Plain data passes between them and out to the views: events, roles, labels and snapshots.
//!
//! # One mmap, from its Records to its line
//!
//! A program spawns a thread, and glibc maps its stack.
//!
//! 1. `route/calls.rs` hands the entry to the `Calls` part, which opens the call and queues its
//!    event. At the exit the `Memory` part adds a region. No rule recognises it, so it is `anon`.
//! 2. Some calls later a clone points into that region, and `memory/roles/stack.rs` makes it a
//!    stack. Later still the new thread names itself.
//! 3. All this while `events.rs` has held the event back. It points at the region and the thread
//!    rather than copying them, so it now knows both, and `annotation.rs` writes its note: `stack
//!    of worker-0, 2 MiB + guard page`.
//!
//! An event is held for 100 ms for what may never come, 2 s for what is sure to, and never behind
//! more than 131,072 others. That is trace time, and a live source sends a tick every 50 ms, so a
//! live run and its replay decide alike.

pub(crate) mod about;
pub(crate) mod activity;
mod annotation;
mod author;
pub(crate) mod backtrace;
pub(crate) mod blame;
mod blockers;
mod call_totals;
pub(crate) mod calls;
mod causes;
pub(crate) mod descriptors;
mod endpoint;
pub(crate) mod event;
pub(crate) mod events;
mod faults;
pub(crate) mod frame;
pub(crate) mod histogram;
mod history;
mod hold;
mod inspection;
mod locks;
pub(crate) mod memory;
mod namespace;
mod options;
pub(crate) mod part;
mod process_tree;
mod processes;
pub(crate) mod recent_share;
pub(crate) mod recent_stalls;
mod resident;
pub(crate) mod resource_usage;
pub(crate) mod role;
pub(crate) mod route;
pub(crate) mod sched;
mod signals;
pub mod snapshot;
mod spawn;
mod stacks;
mod state;
#[cfg(any(test, feature = "story"))]
pub mod story;
mod symbol;
pub(crate) mod task;
pub(crate) mod thread;
mod thread_filter;
mod threads;
mod top_threads;
mod trailing;
pub(crate) mod trend;
mod visibility;
pub(crate) mod wait_graph;

pub use about::About;
pub use activity::{Activity, Spent, WeighedStack};
use anyhow::Result;
pub use backtrace::Backtrace;
pub use call_totals::CallTotals;
pub(crate) use calls::is_epoll_wait;
pub use event::{Call, Event, Gauges, Phase, Summary, View, What};
pub use frame::{Frame, Site};
pub use locks::FutexLabel;
pub use options::ModelOptions;
pub use role::Role;
use route::Router;
pub use snapshot::Snapshot;
pub use state::{Queued, Rival, State};
pub use task::Task;
pub use thread::{FiberSighting, Thread, Who};
pub use thread_filter::ThreadFilter;
use tracer_record::{Fact, Nanos, Record, Sink, Tid};
pub use trailing::Trailing;
pub use visibility::Visibility;

pub struct Model<V> {
    pub view: V,
    router: Router,
}

impl<V: View> Model<V> {
    pub fn new(wants: ModelOptions, view: V) -> Self {
        Self { view, router: Router::new(wants) }
    }

    /// The latest time that a Record has had.
    pub fn now(&self) -> Nanos {
        self.router.now()
    }

    /// Complete only for a model that [wants statistics](ModelOptions::statistics).
    pub fn snapshot(&self) -> Snapshot {
        route::snapshot(&self.router)
    }

    /// The time that tasks have been suspended, by their chains of awaits. It takes statistics.
    pub fn awaited_stacks(&self) -> Vec<WeighedStack> {
        self.router.awaited_stacks()
    }

    /// The live bytes of each heap, by their owners.
    pub fn live_stacks(&self) -> Vec<WeighedStack> {
        self.router.live_stacks()
    }

    /// The call that a thread has just entered, and the role that it is expected to have.
    pub fn preview(&self, tid: Tid) -> Option<(Event, Option<Role>)> {
        route::preview(&self.router, tid)
    }

    /// All totals start again just after [`Self::now`], as they do for `--since`. Returns that time.
    pub fn open_window(&mut self) -> Nanos {
        let (now, start) = (self.now(), self.now().saturating_add(1));
        route::apply(&mut self.router, &Record::global(now, Fact::Window { start }));
        start
    }

    /// Yields the beginning of a trace whose window opens now: all that is known of the present. The
    /// Records that this model has not had yet may follow.
    pub fn summarize(&self, sink: &mut dyn Sink) -> Result<()> {
        route::summarize(&self.router, sink)
    }
}

impl<V: View> Sink for Model<V> {
    #[inline]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        route::apply(&mut self.router, record);
        self.router.release_events(&mut self.view)
    }

    fn flush(&mut self) -> Result<()> {
        self.view.flush()
    }
}
