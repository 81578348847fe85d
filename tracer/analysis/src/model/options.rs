//! What a model is to produce. It spends nothing on the rest.

use tracer_record::Nanos;

use super::thread_filter::ThreadFilter;

#[derive(Clone, Debug, Default)]
pub struct ModelOptions {
    pub events: bool,
    /// [`What::Transition`](super::What::Transition) among the events.
    pub transitions: bool,
    /// [`What::Gauges`](super::What::Gauges) among the events.
    pub gauges: bool,
    /// [`Call::named_threads`](super::Call::named_threads).
    pub thread_names: bool,
    pub statistics: bool,
    /// The profile in a snapshot.
    pub profile: bool,
    /// [`What::Spent`](super::What::Spent) among the events. It takes `profile` too.
    pub samples: bool,
    /// The threads that the totals of a snapshot are of.
    pub threads: ThreadFilter,
    /// How many ended threads a snapshot lists, the latest first to stay. The rest count in their groups.
    pub ended_threads: usize,
    /// How many live async tasks a snapshot lists for each process. The rest count under their futures.
    pub listed_tasks: usize,
    /// What came earlier gives roles and names, but is neither shown nor counted.
    pub since: Nanos,
    /// The view gets the events from before `since` too, to learn how things stand then.
    pub prelude: bool,
}

impl ModelOptions {
    /// What it takes to make one snapshot of a whole trace.
    pub fn report(since: Nanos) -> Self {
        Self {
            statistics: true,
            profile: true,
            ended_threads: 20_000,
            listed_tasks: 200_000,
            since,
            ..Self::default()
        }
    }

    /// Whether anything is added up. A plain stream of events has no use for most analyses.
    #[inline]
    pub(crate) fn totals(&self) -> bool {
        self.statistics || self.profile
    }

    /// For a view that filters its events itself. Only the model can tell which are for some request.
    pub fn following_requests_of(self, filter: &ThreadFilter) -> Self {
        match filter.chooses_endpoints() {
            true => Self { statistics: true, threads: filter.clone(), ..self },
            false => self,
        }
    }

    /// Adds what it takes to draw each thread's past.
    pub fn with_timeline(self) -> Self {
        Self { events: true, transitions: true, prelude: true, ..self }
    }
}
