//! How each process's memory grows, and which code makes it.
//!
//! Memory is put down to the code that first touched each page, or where faults are not sampled, to the code
//! whose call mapped it. That need not be who keeps it, so the rules go by a census of the heap where there is one.

pub mod memory_growth;
pub mod memory_retained;
#[cfg(test)]
mod tests;
pub mod unused_capacity;

use std::collections::BTreeMap;
use std::ops::RangeBounds;

use crate::analyses::prelude::*;
use crate::findings::{Need, Unmet};
use crate::model::memory::region::Operation;
use crate::model::resource_usage::{Charge, ResourceUsage};
use crate::model::snapshot::Leak;
use crate::model::{Activity, Role, Spent};

const KNOWN_HEAP: Need = Need {
    if_unmet: Unmet::Weakens,
    why_unmet: |run| run.analyses.heap.rows.iter().find_map(|it| it.unknown_because),
};

/// Past this many, an earlier sample is taken to stay for good.
const MAX_SAMPLES: usize = 1 << 16;

#[derive(Default)]
pub struct Growth(SecondaryMap<ProcessKey, Ledger>);

#[derive(Default)]
struct Ledger {
    usage: ResourceUsage,
    /// The samples whose memory has not been given back, by address.
    samples: BTreeMap<u64, Charge>,
}

impl Ledger {
    /// The sample at `addr` stands for `bytes`.
    fn add(&mut self, ts: Nanos, stack: &Rc<Backtrace>, addr: u64, bytes: u64) {
        let Some(charge) = self.usage.bill(stack, bytes) else { return };
        self.usage.take(ts, charge);
        if let Some(replaced) = self.samples.insert(addr, charge) {
            self.usage.give_back(ts, replaced);
        }
        if self.samples.len() > MAX_SAMPLES {
            self.samples.pop_first();
        }
    }

    fn release(&mut self, ts: Nanos, range: impl RangeBounds<u64>, is_gone: impl Fn(u64) -> bool) {
        for (_, charge) in self.samples.extract_if(range, |&addr, _| is_gone(addr)) {
            self.usage.give_back(ts, charge);
        }
    }
}

fn is_heap(role: Role) -> bool {
    matches!(role, Role::Heap | Role::Arena | Role::MallocBlock | Role::Allocator | Role::Anon)
}

impl Observer for Growth {
    fn process_began(&mut self, _: &mut Context<'_>, process: &Process, _: Option<&Process>) {
        self.0.insert(process.key, Ledger::default());
    }

    fn process_gone(&mut self, _: &mut Context<'_>, process: &Process) {
        self.0.remove(process.key);
    }

    fn exec_done(&mut self, _: &mut Context<'_>, thread: &Rc<Thread>) {
        self.0[thread.process.key] = Ledger::default();
    }

    fn totals_restarted(&mut self, _: &mut Context<'_>) {
        self.0.values_mut().for_each(|ledger| *ledger = Ledger::default());
    }

    fn recorded(&mut self, cx: &mut Context<'_>, record: &Record<'_>) {
        let Some(process) = cx.core.processes.get(record.pid) else { return };
        let ledger = &mut self.0[process.key];
        match record.fact {
            Fact::Footprint(footprint) => ledger.usage.level.set(cx.ts, footprint.anonymous_bytes),
            Fact::Remapped(_) => {
                let space = &cx.core.memory.image(process.image.get()).space;
                ledger.release(cx.ts, .., |addr| space.at(addr).is_none());
            }
            _ => {}
        }
    }

    #[inline]
    fn call_returned(
        &mut self,
        cx: &mut Context<'_>,
        thread: &Rc<Thread>,
        call: &OpenCall,
        result: i64,
        _: Snippets<'_>,
    ) {
        let About::Memory(operation, place) = &call.about else { return };
        if result < 0 {
            return;
        }
        let ledger = &mut self.0[thread.process.key];
        let releases = matches!(
            operation,
            Operation::Unmap
                | Operation::Discard
                | Operation::MapOver
                | Operation::Break { change: ..0 }
        );
        if releases && !place.range.is_empty() {
            ledger.release(cx.ts, place.range.clone(), |_| true);
        }
        if let Some((stack, weight)) = &call.sample
            && !cx.core.visibility.fault_samples
            && is_heap(place.role())
        {
            ledger.add(
                cx.ts,
                stack,
                place.range.start,
                call.bytes_mapped().saturating_mul(*weight),
            );
        }
    }

    /// A sampled page fault stands for as many as its weight.
    fn sampled(
        &mut self,
        cx: &mut Context<'_>,
        thread: &Rc<Thread>,
        stack: &Rc<Backtrace>,
        sample: Sample,
    ) {
        let SampleKind::Touch(addr) = sample.kind else { return };
        let (sees, page) = (cx.core.visibility, cx.core.platform.page);
        let place = cx.core.memory.image(thread.image()).place_of_fault(addr);
        // Where mappings are not seen, memory that is newer than the last map is most likely an allocator's.
        let role = place.map(|place| place.role()).or((!sees.mappings).then_some(Role::Anon));
        let Some(role) = role.filter(|&role| is_heap(role)) else { return };
        let bytes = u64::from(sample.weight) * page;
        // Nor is memory then seen being given back. If a sample replaces any other in the block that it
        // stands for, then a buffer that is mapped again and again counts once.
        let addr = if sees.mappings { addr } else { addr - addr % bytes.max(page) };
        self.0[thread.process.key].add(cx.ts, stack, addr, bytes);
        if sees.growth_by_faults(role) {
            cx.events.spent(
                cx.ts,
                thread,
                stack,
                Spent { activity: Activity::Growth, amount: bytes },
            );
        }
    }
}

impl Analysis for Growth {
    type Process = Leak;
    type Report = ();

    fn describe_process(&self, _: &Core, process: &Process, now: Nanos) -> Leak {
        self.0[process.key].usage.describe(now)
    }
}
