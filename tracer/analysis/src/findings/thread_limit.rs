//! The process has run out of threads, or nearly.

use tracer_record::units::Count;
use tracer_syscall::errno_name;

use super::{Case, Finding, Rule, When};
use crate::model::snapshot::Limit;

pub const RULE: Rule = Rule { find, when: When::NothingWasLost };

const FEWEST_THREADS: u32 = 8;

fn find(case: &Case<'_>) -> Vec<Finding> {
    let threads = case.process.peak_threads;
    let nearest = case.process.limits.as_ref().and_then(|limits| limits.limits.first());
    let near = nearest
        .filter(|limit| threads >= FEWEST_THREADS && limit.more_threads < u64::from(threads) / 3);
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
    let remedy = near.map_or("see which of the limits in the report applies", remedy);
    vec![
        Finding {
            evidence,
            ..case.finding("thread-limit", message, format!("use fewer threads, or {remedy}"))
        }
        .blaming(case.process.conduct.origins.spawns.as_ref()),
    ]
}

fn remedy(limit: &Limit) -> &'static str {
    match limit.name {
        "threads-max" => "raise the sysctl kernel.threads-max",
        "pid_max" => "raise the sysctl kernel.pid_max",
        "RLIMIT_NPROC" => "raise `ulimit -u`",
        "pids.max" => "raise the cgroup's pids.max (TasksMax under systemd)",
        "max_map_count" => "raise the sysctl vm.max_map_count",
        "RLIMIT_AS" => "raise `ulimit -v`, or use smaller stacks",
        "overcommit" => "use smaller stacks, or raise the sysctl vm.overcommit_ratio",
        _ => "raise that limit",
    }
}
