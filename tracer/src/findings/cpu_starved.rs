//! The process wants a CPU, and other processes have them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{Case, Finding, MILLISECOND, Rule, When, cpu_throttled, percent, total};
use crate::units::{Count, Span};

pub const RULE: Rule = Rule { find, when: When::NothingWasLost };

const SHORTEST: u64 = 300 * MILLISECOND;
/// To share a CPU with one other is ordinary.
const SMALLEST_PERCENT: u64 = 55;
const NAMED: usize = 3;

fn find(case: &Case<'_>) -> Vec<Finding> {
    let Some(cpus) =
        case.process.cpu_count.filter(|_| cpu_throttled::throttled(case.process).is_none())
    else {
        return Vec::new();
    };
    // What it would have had alone. Its threads also wait for each other, which is not counted here.
    let demands = (0..).zip(&case.process.time_at_demand);
    let wanted = total(
        demands.map(|(threads, time): (u64, _)| time.saturating_mul(threads.min(cpus.into()))),
    );
    let missed = wanted.saturating_sub(case.sum(|thread| thread.on_cpu_ns.max(thread.running_ns)));
    let share = percent(missed, wanted);

    let mut rivals = BTreeMap::<&str, u64>::new();
    let mut by_traced = 0;
    for peer in case.threads.iter().flat_map(|thread| &thread.preempted_by) {
        match (peer.tid, &peer.name) {
            (None, Some(name)) => *rivals.entry(name).or_default() += peer.count,
            (Some(tid), _) if case.thread(tid).is_none() => by_traced += peer.count,
            _ => {}
        }
    }
    // The jobs of a build wait for each other by design.
    let is_by_untraced = total(rivals.values().copied()) > by_traced;
    if missed < SHORTEST || share < SMALLEST_PERCENT || !is_by_untraced {
        return Vec::new();
    }

    let mut rivals: Vec<_> = rivals.into_iter().collect();
    rivals.sort_by_key(|&(_, count)| Reverse(count));
    let named: Vec<_> = rivals
        .iter()
        .take(NAMED)
        .map(|(name, count)| format!("{name} ({})", Count(*count, "time")))
        .collect();
    let message = format!(
        "threads queue behind other processes, above all {}, for {share}% of the time that they want a CPU",
        rivals[0].0
    );
    let mut evidence = vec![
        format!(
            "it wanted {} of {}, and went without {}",
            Span(wanted),
            Count(cpus.into(), "CPU"),
            Span(missed)
        ),
        format!("its CPU was taken by {}", named.join(", ")),
    ];
    evidence.extend(
        case.hottest()
            .map(|hottest| format!("most of the time that it got went to {}", hottest.name)),
    );
    let remedy = "move the other work away, or give this process more weight (nice, cpu.weight) or CPUs of its own";
    vec![Finding {
        tids: case.busy_threads(),
        evidence,
        stack: case.hottest().filter(|hottest| hottest.is_own).map(|hottest| hottest.stack.clone()).unwrap_or_default(),
        cost_ns: Some(missed),
        ..case.finding("cpu-starved", message, remedy)
    }]
}
