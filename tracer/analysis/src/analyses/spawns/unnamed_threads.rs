//! So many threads have only their spawner's name that no trace, `top` or core dump can tell them
//! apart. One pool with a thread for each CPU is common, and needs no names.

use crate::findings::prelude::*;

pub const RULE: Rule = Rule {
    name: "unnamed-threads",
    severity: Severity::Note,
    impact: Impact::None,
    one_for_each: Culprits::Process,
    needs: &[Need::NO_LOSS],
    explains: &[],
    describe: || {
        format!("Over {MAX_UNNAMED} threads at once, and {MAX_PER_CPU} a CPU, have no name")
    },
    find,
};

const MAX_UNNAMED: usize = 16;
const MAX_PER_CPU: usize = 2;

fn find(case: &Case<'_>) -> Vec<Finding> {
    let tids: Vec<_> =
        case.threads.iter().filter(|thread| thread.unnamed).map(|thread| thread.tid).collect();
    // Threads that come one after another are told apart by their times.
    if tids.len().min(case.process.peak_threads as usize)
        <= MAX_UNNAMED.max(MAX_PER_CPU * case.process.cpu_count.unwrap_or(0) as usize)
    {
        return Vec::new();
    }
    let message = format!("{} threads have no name of their own", tids.len());
    let remedy = "name them with thread::Builder::name; the kernel keeps the first 15 bytes";
    let evidence = vec!["each goes by the name of the thread that spawned it".into()];
    vec![
        Finding { tids, evidence, ..case.finding(Kind::UnnamedThreads, message, remedy) }
            .blaming(case.process.analyses.spawns.spawner.as_ref()),
    ]
}
