//! Async tasks.

pub mod blocking_in_async;
pub mod long_poll;
mod stall_findings;
pub mod task_deadlock;
pub mod task_leak;
#[cfg(test)]
mod tests;

use crate::findings::{Need, Unmet};

const VISIBLE_TASKS: Need = Need {
    if_unmet: Unmet::Hides,
    why_unmet: |run| run.asynchronous.runtimes.iter().find_map(|it| it.hidden_because.as_deref()),
};

const CENSUS: Need = Need {
    if_unmet: Unmet::Hides,
    why_unmet: |run| {
        let mut runtimes = run.asynchronous.runtimes.iter();
        runtimes.find_map(|it| it.hidden_because.as_deref().or(it.no_census_because.as_deref()))
    },
};
