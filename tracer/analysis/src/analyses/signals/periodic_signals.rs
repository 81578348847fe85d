//! One thread signals the others on a timer, as a runtime does to preempt its fibers.

use crate::findings::prelude::*;

pub const RULE: Rule = Rule {
    name: "periodic-signals",
    severity: Severity::Note,
    impact: Impact::None,
    one_for_each: Culprits::Process,
    needs: &[],
    explains: &[],
    describe: || "One thread signals the others at a steady rate. Not under ptrace".into(),
    find,
};

fn find(case: &Case<'_>) -> Vec<Finding> {
    let remedy = "if this is the runtime preempting long-running tasks, let them yield sooner; each signal can also make a call fail with EINTR";
    let streams = case.process.periodic_signals.iter().map(|stream| Finding {
        tids: vec![stream.tid],
        evidence: vec![format!("{} signals, all to threads of its own process", stream.count)],
        ..case.finding(
            Kind::PeriodicSignals,
            format!("{} sends {} every {}", stream.name, stream.signal, Span(stream.period_ns)),
            remedy,
        )
    });
    streams
        .map(|finding| finding.blaming(case.process.analyses.spawns.signaller.as_ref()))
        .collect()
}
