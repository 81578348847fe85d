//! Address space by role, and the limits on threads and descriptors.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use tracer_analysis::model::Role;
use tracer_analysis::model::snapshot::{DescriptorLimit, MemorySnapshot};
use tracer_record::units::{Bytes, Count, Span};

use super::{Page, known};

const PROCESSES: usize = 3;

impl Page<'_> {
    pub(super) fn memory(&mut self) {
        let (all, room) = (&self.snapshot().memory, self.room(PROCESSES));
        all.iter().take(room).for_each(|memory| self.address_space(memory));
        self.say_more(all.len(), room);
    }

    fn address_space(&mut self, memory: &MemorySnapshot) {
        let floor = if memory.complete { "" } else { "at least " };
        self.heading(format!(
            "Memory of process {}: {floor}{} of address space at its peak, at {}",
            memory.pid,
            Bytes(memory.peak_bytes),
            Span(memory.peak_ns)
        ));
        let resident = memory.resident.as_ref();
        let mut roles: Vec<_> = memory
            .by_role
            .keys()
            .chain(memory.end_by_role.keys())
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect();
        roles.sort_by_key(|role| Reverse(memory.by_role.get(role)));
        let rows = roles.into_iter().map(|role| {
            let [peak, end] = [&memory.by_role, &memory.end_by_role]
                .map(|bytes| bytes.get(role).copied().unwrap_or(0));
            (
                role.name(),
                peak,
                end,
                resident.map(|sample| sample.by_role.get(role).copied().unwrap_or(0)),
            )
        });
        let total =
            ("total", memory.peak_bytes, memory.end_bytes, resident.map(|sample| sample.bytes));
        let row = |(name, peak, end, resident): (&str, u64, u64, Option<u64>)| {
            let share = format!("{:.1}%", peak as f64 * 100.0 / memory.peak_bytes.max(1) as f64);
            [
                name.into(),
                Bytes(peak).to_string(),
                share,
                Bytes(end).to_string(),
                known(resident.map(Bytes)),
            ]
        };
        self.whole_table(
            ["<role", "at the peak", "share", "at the end", "resident"],
            rows.chain([total]).map(row),
        );
        self.item(resident.map_or(
            "Resident memory was not sampled: the process was too brief, or this is a daemon's dump.".into(),
            |sample| {
                format!("Resident memory is the largest sample, taken at {}.", Span(sample.at_ns))
            },
        ));
        if let Some(cost) = memory.per_thread {
            let resident = cost
                .resident_bytes
                .map_or(String::new(), |bytes| format!(", {} of it resident", Bytes(bytes)));
            self.item(format!(
                "A thread costs {} kB of stack, alt-stack and guards{resident}, in {}.",
                cost.bytes / 1024,
                Count(cost.mappings, "mapping")
            ));
        }
        if memory.cached_stack_bytes.max(memory.end_cached_stack_bytes) > 0 {
            let (peak, end) =
                (Bytes(memory.cached_stack_bytes), Bytes(memory.end_cached_stack_bytes));
            self.item(format!(
                "Stacks of ended threads, which libc keeps: {peak} at the peak, {end} at the end."
            ));
        }
        if memory.arenas > 0 {
            self.item(format!(
                "{} beside the main one, of 64 MiB a heap.",
                Count(memory.arenas.into(), "malloc arena")
            ));
        }
        self.fibers(memory);
    }

    fn fibers(&mut self, memory: &MemorySnapshot) {
        let snapshot = self.snapshot();
        let mut fibers = snapshot
            .regions
            .iter()
            .filter(|region| region.pid == memory.pid && region.role == Role::FiberStack)
            .peekable();
        if fibers.peek().is_some() {
            let label = |&tid: &u32| {
                snapshot
                    .threads
                    .iter()
                    .find(|thread| thread.tid == tid)
                    .map_or(tid.to_string(), |thread| thread.label())
            };
            let rows = fibers.map(|fiber| {
                [
                    fiber.start.to_string(),
                    Bytes(fiber.end.0 - fiber.start.0).to_string(),
                    fiber.seen_on.iter().map(label).collect::<Vec<_>>().join(", "),
                ]
            });
            self.line("");
            self.table(["<fiber stack", "size", "<seen on"], rows);
        }
    }

    pub(super) fn limits(&mut self) {
        for limits in self.snapshot().limits.iter().take(self.room(1)) {
            self.heading(format!(
                "Limits for process {}, at its peak of {}",
                limits.pid,
                Count(limits.peak_threads.into(), "thread")
            ));
            let rows = limits.limits.iter().map(|limit| {
                [limit.name.into(), limit.value.to_string(), limit.more_threads.to_string()]
            });
            self.whole_table(["<limit", "value", "more threads"], rows);
            if let Some(DescriptorLimit { value, peak, time_left_ns }) = limits.descriptors {
                let left = time_left_ns.map_or(String::new(), |time| {
                    format!(" As they are rising, they run out in {}.", Span(time))
                });
                self.item(format!(
                    "RLIMIT_NOFILE allows {value} descriptors, of which it had up to {peak}.{left}"
                ));
            }
        }
    }
}
