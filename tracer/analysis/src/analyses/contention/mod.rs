//! Threads that keep each other waiting: at a lock, or for a pause of the whole runtime.

pub mod hot_lock;
mod library_lock;
pub mod long_hold;
pub mod stop_the_world;
#[cfg(test)]
mod tests;

use crate::findings::{Need, STRIPPED, Unmet};

const LOCK_ROLES: Need =
    Need { if_unmet: Unmet::Hides, why_unmet: |run| run.has_hidden_locks().then_some(STRIPPED) };
