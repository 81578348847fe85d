//! Picks out the requests that `--dump-on-slow` has not dumped yet.

use tracer_analysis::model::Snapshot;
use tracer_record::units::Span;
use tracer_record::{Nanos, Trigger, TriggerCause};

pub struct SlowRequests {
    shortest: Nanos,
    /// Whatever had become slow by this time has been returned.
    checked: Nanos,
}

impl SlowRequests {
    pub fn new(shortest: Nanos) -> Self {
        Self { shortest, checked: 0 }
    }

    /// The longest that has become slow since the last call, and the words for it.
    pub fn newest(&mut self, snapshot: &Snapshot, now: Nanos) -> Option<(Trigger, String)> {
        let checked = std::mem::replace(&mut self.checked, now);
        let requests = snapshot.analyses.time.requests.endpoints.iter().flat_map(|endpoint| {
            let answered = endpoint.slowest.iter().map(|it| (it.from_ns, it.latency_ns, "taken"));
            let open =
                endpoint.oldest_open_ns.map(|age| (now.saturating_sub(age), age, "been open for"));
            answered.chain(open).map(move |request| (endpoint, request))
        });
        let is_new = |began: Nanos| began.saturating_add(self.shortest) > checked;
        let slow =
            requests.filter(|&(_, (began, length, _))| length >= self.shortest && is_new(began));
        let (endpoint, (began, length, verb)) = slow.max_by_key(|&(_, (_, length, _))| length)?;
        let trigger =
            Trigger { pid: endpoint.pid, began, length, cause: TriggerCause::SlowRequest };
        Some((trigger, format!("{} has {verb} {}", endpoint.name, Span(length))))
    }
}
