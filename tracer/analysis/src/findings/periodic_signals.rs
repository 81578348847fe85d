//! One thread signals the others on a timer, as a runtime does to preempt its fibers.

use tracer_record::units::Span;

use super::{Case, Finding, Rule, When};

pub const RULE: Rule = Rule { find, when: When::Always };

fn find(case: &Case<'_>) -> Vec<Finding> {
    let remedy = "if this is the runtime preempting long-running tasks, let them yield sooner; each signal can also make a call fail with EINTR";
    let streams = case.process.periodic_signals.iter().map(|stream| Finding {
        tids: vec![stream.tid],
        evidence: vec![format!("{} signals, all to threads of its own process", stream.count)],
        ..case.finding(
            "periodic-signals",
            format!("{} sends {} every {}", stream.name, stream.signal, Span(stream.period_ns)),
            remedy,
        )
    });
    streams.map(|finding| finding.blaming(case.process.conduct.origins.signals.as_ref())).collect()
}
