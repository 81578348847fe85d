//! glibc's arenas have come to take much address space. A few are normal: every runtime with a
//! dozen threads has as many.

use crate::findings::prelude::*;
use crate::model::Role;

pub const RULE: Rule = Rule {
    name: "arena-growth",
    severity: Severity::Note,
    impact: Impact::None,
    one_for_each: Culprits::Process,
    needs: &[Need::NO_LOSS],
    explains: &[],
    describe: || {
        format!(
            "malloc has {MIN_ARENAS} arenas for {THREADS_PER_ARENA} threads each, or {MIN_FURTHER_HEAPS} further heaps"
        )
    },
    find,
};

const MIN_ARENAS: u32 = 8;
const THREADS_PER_ARENA: u32 = 4;
const MIN_FURTHER_HEAPS: u32 = 4;

fn find(case: &Case<'_>) -> Vec<Finding> {
    let (memory, threads) = (&case.process.memory, case.process.peak_threads);
    let further = memory.arena_heaps.saturating_sub(memory.arenas);
    let is_from_threads =
        memory.arenas >= MIN_ARENAS && threads / THREADS_PER_ARENA >= memory.arenas;
    if !is_from_threads && further < MIN_FURTHER_HEAPS {
        return Vec::new();
    }
    let bytes = memory.by_role.get(&Role::Arena).copied().unwrap_or(0);
    let message = format!(
        "{} reserved {} of address space",
        Count(memory.arenas.into(), "malloc arena"),
        Bytes(bytes)
    );
    let mut evidence = vec![format!(
        "glibc gives each new thread an arena, up to 8 a CPU; there were {threads} threads"
    )];
    if further > 0 {
        evidence
            .push(format!("arenas filled up and took {}", Count(further.into(), "further heap")));
    }
    let remedy = "it costs memory only where it is touched; if the address space matters, set MALLOC_ARENA_MAX=2";
    vec![
        Finding { evidence, ..case.finding(Kind::ArenaGrowth, message, remedy) }
            .blaming(case.process.analyses.spawns.spawner.as_ref().filter(|_| is_from_threads)),
    ]
}
