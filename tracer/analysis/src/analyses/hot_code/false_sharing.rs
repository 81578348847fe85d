//! Threads write to different bytes of one cache line, which then goes back and forth between their CPUs.

use crate::findings::prelude::*;

pub const RULE: Rule = Rule {
    name: "false-sharing",
    severity: Severity::Fault,
    impact: Impact::Slows,
    one_for_each: Culprits::Process,
    needs: &[SAMPLED_ADDRESSES],
    explains: &[(Link::SameFunction, &[Kind::OnCpu])],
    describe: || {
        format!(
            "Threads stall at once on different bytes of one cache line, for {} and {MIN_PERCENT_OF_CPU_TIME}% of the CPU time",
            Span(MIN_TIME)
        )
    },
    find,
};

const SAMPLED_ADDRESSES: Need = Need {
    if_unmet: Unmet::Weakens,
    why_unmet: |run| {
        (!run.visibility.sampled_addresses).then_some("that takes samples by eBPF on x86-64")
    },
};

const MIN_TIME: Nanos = 50 * MILLISECOND;
const MIN_PERCENT_OF_CPU_TIME: u64 = 15;
const NAMED_USERS: usize = 4;

fn find(case: &Case<'_>) -> Vec<Finding> {
    let hot = &case.process.analyses.hot_code;
    let time = total(hot.shared_lines.iter().map(|line| line.time_ns));
    let share = percent(time, hot.cpu_ns);
    let worst =
        hot.shared_lines.first().filter(|_| time >= MIN_TIME && share >= MIN_PERCENT_OF_CPU_TIME);
    let finding = worst.map(|line| {
        let of = if line.variables.is_empty() { String::new() } else { format!(", of {}", line.variables.join(" and ")) };
        let message = format!("threads stall for {}, {share}% of the CPU time, on the cache line at {}{of}", Span(time), line.addr);
        let user = |&(offset, tid): &(u64, u32)| {
            format!("{} uses byte {offset} of it", case.thread(tid).map_or_else(|| format!("thread {tid}"), |it| it.label()))
        };
        let remedy = "give each thread's value a line of its own, with #[repr(align(128))] or CachePadded, or count in a local and add up at the end";
        let finding = Finding {
            tids: line.users.iter().map(|&(_, tid)| tid).collect(),
            evidence: line.users.iter().take(NAMED_USERS).map(user).collect(),
            cost_ns: Some(time),
            ..case.finding(Kind::FalseSharing, message, remedy)
        };
        finding.blaming(line.culprit.as_ref())
    });
    Vec::from_iter(finding)
}
