//! The process has run out of threads, or nearly.

use tracer_syscall::errno_name;

use crate::findings::prelude::*;

pub const RULE: Rule = Rule {
    name: "thread-limit",
    severity: Severity::Fault,
    impact: Impact::Grows,
    one_for_each: Culprits::Process,
    needs: &[Need::NO_LOSS],
    explains: &[(Link::SameProcess, &[Kind::ArenaGrowth, Kind::UnnamedThreads])],
    describe: || {
        format!("A spawn has failed, or there is room for under 1/{ROOM_DIVISOR} more threads")
    },
    find,
};

const MIN_THREADS: u32 = 8;
/// A limit is near once the room that is left is less than the threads divided by this.
const ROOM_DIVISOR: u64 = 3;

fn find(case: &Case<'_>) -> Vec<Finding> {
    let threads = case.process.peak_threads;
    let nearest = case.process.limits.as_ref().and_then(|limits| limits.limits.first());
    let near = nearest.filter(|limit| {
        threads >= MIN_THREADS && limit.more_threads < u64::from(threads) / ROOM_DIVISOR
    });
    let message = match (case.process.refusals, near) {
        (Some((count, errno)), _) => format!(
            "{} failed with {}, with up to {threads} threads alive",
            Count(count, "spawn"),
            errno_name(errno)
        ),
        (None, Some(limit)) => format!(
            "with {threads} threads, only about {} more fit under {}",
            limit.more_threads, limit.name
        ),
        (None, None) => return Vec::new(),
    };
    let evidence = near.iter().map(|limit| format!("{} is {}", limit.name, limit.value)).collect();
    let remedy = near.map_or("see which of the limits in the report applies", |limit| limit.remedy);
    vec![
        Finding {
            evidence,
            ..case.finding(Kind::ThreadLimit, message, format!("use fewer threads, or {remedy}"))
        }
        .blaming(case.process.analyses.spawns.spawner.as_ref()),
    ]
}
