//! So many threads have only their spawner's name that no trace, `top` or core dump can tell them
//! apart. One pool with a thread for each CPU is common, and needs no names.

use super::{Case, Finding, Rule, When};

pub const RULE: Rule = Rule { find, when: When::NothingWasLost };

const FEWEST: usize = 16;

fn find(case: &Case<'_>) -> Vec<Finding> {
    let tids: Vec<_> =
        case.threads.iter().filter(|thread| thread.unnamed).map(|thread| thread.tid).collect();
    // Threads that come one after another are told apart by their times.
    if tids.len().min(case.process.peak_threads as usize)
        <= FEWEST.max(2 * case.process.cpu_count.unwrap_or(0) as usize)
    {
        return Vec::new();
    }
    let message = format!("{} threads have no name of their own", tids.len());
    let remedy = "name them with thread::Builder::name; the kernel keeps the first 15 bytes";
    let evidence = vec!["each goes by the name of the thread that spawned it".into()];
    vec![
        Finding { tids, evidence, ..case.finding("unnamed-threads", message, remedy) }
            .blaming(case.process.conduct.origins.spawns.as_ref()),
    ]
}
