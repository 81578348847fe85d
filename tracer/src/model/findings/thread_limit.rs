//! The process has run out of threads, or nearly.

use super::{Case, Finding};
use crate::syscall::errno_name;
use crate::units::Count;

const FEWEST_THREADS: u32 = 8;

pub fn find(case: &Case<'_>) -> Vec<Finding> {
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
    let remedy = near.map_or("see which of the limits in the report applies", |limit| limit.remedy);
    vec![Finding {
        evidence,
        ..case.finding("thread-limit", message, format!("use fewer threads, or {remedy}"))
    }]
}
