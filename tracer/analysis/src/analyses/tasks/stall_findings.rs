//! What the rules about tasks that keep a worker to themselves have in common.

use tracer_record::units::Share;
use tracer_record::{Trigger, TriggerCause};

use super::{RuntimeRow, Stall};
use crate::findings::prelude::*;
use crate::findings::trigger::{LEAST_PART, overlap};

impl<'a> Case<'a> {
    /// Most time first.
    pub(super) fn stalls(&self) -> impl Iterator<Item = &'a Stall> {
        let pid = self.process.pid;
        self.snapshot.analyses.tasks.stalls.iter().filter(move |stall| stall.pid == pid)
    }

    /// The stall of a worker that has triggered the dump, if it is one of those in `stall`.
    pub(super) fn trigger_on_worker(&self, stall: &Stall) -> Option<&'a Trigger> {
        self.triggers().find(|trigger| {
            let TriggerCause::WorkerStall { tid, site } = &trigger.cause else { return false };
            // A poll's site comes from samples, so it need not be the one that its row has.
            let likeness = |stall: &&Stall| {
                let is_at_site = stall.site.as_ref().map(|site| &site.short) == site.as_ref();
                let overlap = overlap(trigger, stall.worst.ts, stall.worst.length_ns);
                (is_at_site, overlap, stall.worst.length_ns)
            };
            let can_be_it = |stall: &&Stall| {
                stall.tids.contains(tid) && stall.total_ns >= trigger.length / LEAST_PART
            };
            let likeliest = self.stalls().filter(can_be_it).max_by_key(likeness);
            likeliest.is_some_and(|likeliest| std::ptr::eq(likeliest, stall))
        })
    }

    fn runtime(&self) -> Option<&'a RuntimeRow> {
        self.snapshot.analyses.tasks.runtimes.iter().find(|runtime| runtime.pid == self.process.pid)
    }
}

/// Names the code that has stalled a worker, or failing that its task.
pub fn culprit(stall: &Stall) -> String {
    let site = stall.site.as_ref().map(ToString::to_string);
    site.or_else(|| stall.worst.future.clone())
        .unwrap_or_else(|| format!("task {}", stall.worst.task))
}

/// Fills in who is to blame, and what it has cost the others.
pub fn complete(case: &Case<'_>, stall: &Stall, mut finding: Finding) -> Finding {
    let worst = &stall.worst;
    let future = worst.future.as_ref().map_or(String::new(), |name| format!(" ({name})"));
    let others = match stall.tasks.len() {
        ..=1 => String::new(),
        all => format!(", and {} did the same", Count(all as u64 - 1, "other task")),
    };
    finding.evidence.push(format!(
        "the worst was task {}{future} at {}{others}",
        worst.task,
        Span(worst.ts)
    ));

    let workers = case.runtime().map_or(1, |runtime| runtime.workers.max(1));
    let share = Share(stall.total_ns, case.process.duration_ns.saturating_mul(workers));
    let ready = stall.most_ready.filter(|&ready| ready > 0);
    let ready = ready.map_or(String::new(), |ready| {
        format!("; up to {} stood ready meanwhile", Count(ready, "task"))
    });
    finding.evidence.push(format!(
        "a task that was behind it waited up to {}; it took {share} of the time of {}{ready}",
        Span(worst.length_ns),
        Count(workers, "worker")
    ));
    if let Some(waits) = case.runtime().and_then(|runtime| runtime.wake_to_poll.as_ref()) {
        finding.evidence.push(format!(
            "from wake to poll, tasks waited p99 {}, and at most {}",
            Span(waits.p99_ns),
            Span(waits.max_ns)
        ));
    }
    Finding {
        tids: stall.tids.clone(),
        tasks: stall.tasks.clone(),
        stack: stall.stack.clone(),
        ts: Some(worst.ts),
        cost_ns: Some(stall.total_ns),
        ..finding
    }
    .triggered_by(case.trigger_on_worker(stall))
}
