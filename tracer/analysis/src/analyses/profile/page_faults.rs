//! Much of the CPU time goes to the kernel's handling of page faults.
//!
//! Faults are too many to time one by one. But the kernel counts them, and says how much CPU time it
//! has had. What it had outside the calls that we saw is theirs, if there were enough to explain it.

use tracer_record::SMALLEST_PAGE;

use crate::findings::prelude::*;

pub const RULE: Rule = Rule {
    name: "page-faults",
    severity: Severity::Fault,
    impact: Impact::Slows,
    one_for_each: Culprits::Process,
    needs: &[Need::NO_LOSS, Need::NO_CALL_FILTER],
    explains: &[(Link::SameFunction, &[Kind::LongPoll, Kind::OnCpu])],
    describe: || {
        format!(
            "{MIN_FAULTS} page faults take {} and {MIN_PERCENT}% of the CPU time. Only a note for memory that is kept, in under half of the run",
            Span(MIN_TIME)
        )
    },
    find,
};

const MIN_TIME: Nanos = 50 * MILLISECOND;
/// Any program spends its first moments on faults, and a large runtime takes thousands to start.
const MIN_FAULTS: u64 = 25_000;
const MIN_PERCENT: u64 = 40;
/// Kernel time that would make each fault dearer than this went to something else, such as interrupts.
const MAX_FAULT_COST: Nanos = 50_000;

fn find(case: &Case<'_>) -> Vec<Finding> {
    finding(case).into_iter().collect()
}

fn finding(case: &Case<'_>) -> Option<Finding> {
    let process = case.process;
    let (minor, major) = process.minor_faults.zip(process.major_faults)?;
    let faults = minor.saturating_add(major);
    let (user, system) = process.user_ns.zip(process.system_ns)?;
    let in_calls = case.time_awake_in_calls();
    let in_faults = system.saturating_sub(in_calls);
    let share = percent(in_faults, user.saturating_add(system));
    // Entering and leaving a call, and our probes there, also count as kernel time outside it.
    let outnumber_calls = faults > case.sum(|thread| thread.calls);
    let can_explain_it = outnumber_calls && faults.saturating_mul(MAX_FAULT_COST) >= in_faults;
    let matters = faults >= MIN_FAULTS
        && share >= MIN_PERCENT
        && in_faults >= MIN_TIME.max(process.duration_ns / 20);
    if !case.knows_time_in_calls() || !matters || !can_explain_it {
        return None;
    }
    let message = format!(
        "{} took about {}, {share}% of the CPU time",
        Count(faults, "page fault"),
        Span(in_faults)
    );
    let evidence = vec![
        format!(
            "{} in the program and {} in the kernel, of which {} in calls",
            Span(user),
            Span(system),
            Span(in_calls.min(system))
        ),
        format!("{minor} minor faults, and {major} major ones that read from disk"),
    ];
    let remedy = "touch less fresh memory, by reusing buffers or making them smaller, or ask for huge pages; `tracer --faults` shows which memory it is";
    // Memory that is kept has to be touched once, so its size is the thing to look at.
    let is_first_touch = process
        .peak_resident_bytes
        .is_some_and(|peak| faults.saturating_mul(SMALLEST_PAGE) / 2 < peak);
    let is_minor = is_first_touch && in_faults < process.duration_ns / 2;
    Some(
        Finding {
            severity: if is_minor { Severity::Note } else { Severity::Fault },
            tids: case.busy_threads(),
            evidence,
            cost_ns: Some(in_faults),
            ..case.finding(Kind::PageFaults, message, remedy)
        }
        .blaming(process.analyses.profile.faulting.as_ref()),
    )
}
