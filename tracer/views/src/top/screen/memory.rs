//! Each process's heap by owner, and its address space and resident memory by role.

use std::cmp::Reverse;

use tracer_analysis::analyses::heap::HeapRow;
use tracer_analysis::model::snapshot::MemorySnapshot;
use tracer_analysis::model::{Role, Snapshot};
use tracer_record::units::{Bytes, Count};

use super::text::*;
use crate::heap::{OWNER_HEADERS, owner_cells, summary};

const FIGURES_WIDTH: usize = 48;

pub fn page(snapshot: &Snapshot, room: usize) -> Vec<Line> {
    let heaps = snapshot.analyses.heap.rows.iter().flat_map(|it| heap(it, room));
    heaps.chain(snapshot.memory.iter().flat_map(|memory| process(memory, snapshot, room))).collect()
}

fn heap(heap: &HeapRow, room: usize) -> Vec<Line> {
    const OWNERS: usize = 6;
    let mut lines = vec![rule(&format!("the heap of process {}", heap.pid), room)];
    lines.extend(wrap("", &summary(heap), room, PLAIN));
    lines.extend(table(OWNER_HEADERS, heap.owners.iter().take(OWNERS).map(owner_cells), room));
    lines
}

fn process(memory: &MemorySnapshot, snapshot: &Snapshot, room: usize) -> Vec<Line> {
    let leader = snapshot.threads.iter().find(|thread| thread.tid == memory.pid);
    let name = leader.map_or_else(|| format!("process {}", memory.pid), |leader| leader.label());
    let doubt = if memory.complete { "" } else { ": too low, after a loss" };
    let row = |label: &str, [now, peak, resident]: [String; 3]| {
        format!("{label:<13} {now:>10} {peak:>10} {resident:>10}  ")
    };
    let sizes = |sizes: [Option<u64>; 3]| sizes.map(|size| or_unknown(size.map(Bytes)));
    let resident = memory.end_resident.as_ref();
    let mut lines = vec![
        rule(&format!("{name}{doubt}"), room),
        Line::styled(
            pad(
                &(row("ROLE", ["MAPPED", "AT PEAK", "RESIDENT"].map(Into::into))
                    + "█ resident ░ only mapped"),
                room,
            ),
            BOLD.underlined(),
        ),
    ];

    let of = |role| {
        let bytes = |by_role: &std::collections::BTreeMap<Role, u64>| {
            by_role.get(role).copied().unwrap_or(0)
        };
        (
            bytes(&memory.end_by_role),
            bytes(&memory.by_role),
            resident.map(|sample| bytes(&sample.by_role)),
        )
    };
    let mut roles: Vec<_> = Role::ALL.iter().map(|role| (role, of(role))).collect();
    roles.retain(|(_, (now, peak, _))| *now > 0 || *peak > 0);
    roles.sort_by_key(|&(_, (now, peak, _))| Reverse((now, peak)));
    let largest = roles.first().map_or(1, |(_, (now, ..))| *now).max(1);
    let columns = |bytes: u64| {
        (bytes as f64 / largest as f64 * room.saturating_sub(FIGURES_WIDTH + 1) as f64).round()
            as usize
    };
    for (role, (now, peak, resident)) in roles {
        let solid = columns(resident.unwrap_or(0).min(now));
        let bar = "█".repeat(solid) + &"░".repeat(columns(now) - solid);
        lines.push((row(role.name(), sizes([Some(now), Some(peak), resident])) + &bar).into());
    }
    let totals =
        [Some(memory.end_bytes), Some(memory.peak_bytes), resident.map(|sample| sample.bytes)];
    lines.push(Line::styled(row("total", sizes(totals)), BOLD));

    if let Some(cost) = memory.per_thread {
        let resident = match cost.resident_bytes {
            Some(bytes) => format!(", {} of it resident", Bytes(bytes)),
            None => String::new(),
        };
        let mappings = Count(cost.mappings, "mapping");
        lines.push(format!("A thread takes {} in {mappings}{resident}.", Bytes(cost.bytes)).into());
    }
    if memory.end_cached_stack_bytes > 0 {
        let cached = Bytes(memory.end_cached_stack_bytes);
        lines.push(format!("libc keeps {cached} of stacks for threads to come.").into());
    }
    if memory.arenas > 0 {
        lines.push(format!("malloc has made {}.", Count(memory.arenas.into(), "arena")).into());
    }
    lines.push(Line::default());
    lines
}
