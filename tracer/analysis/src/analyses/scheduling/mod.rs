//! Why threads that want a CPU have none: a quota, other processes, or too many of their own.

pub mod cpu_starved;
pub mod cpu_throttled;
pub mod oversubscription;
#[cfg(test)]
mod tests;

use crate::findings::{Need, Unmet};

const RUN_QUEUE: Need = Need {
    if_unmet: Unmet::Weakens,
    why_unmet: |run| {
        (!run.visibility.run_queue)
            .then_some("ptrace does not see waits for a CPU as they would be")
    },
};
