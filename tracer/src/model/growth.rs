//! How each process's memory grows, and which code makes it.
//!
//! We see no call of malloc, so this is no heap profile. Memory is put down to the code that first
//! touched each page, or where faults are not sampled, to the code whose call mapped it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use slotmap::SecondaryMap;

use super::backtrace::Backtrace;
use super::part::Part;
use super::snapshot::{MemoryGrowth, ProcessSnapshot};
use super::stock::{Charge, Stock};
use super::thread::{Process, ProcessKey};
use crate::record::{Footprint, Nanos};

/// Past this many, an earlier sample is taken to stay for good.
const MAX_SAMPLES: usize = 1 << 16;

#[derive(Default)]
pub struct Growth(SecondaryMap<ProcessKey, Ledger>);

#[derive(Default)]
struct Ledger {
    stock: Stock,
    /// The samples whose memory has not been given back, by address.
    samples: BTreeMap<u64, Charge>,
    /// Of the bytes that were sampled: all, and those that lay in a block with a mapping of its own.
    sampled: u64,
    in_large_blocks: u64,
    anonymous: Option<u64>,
    peak_resident: Option<u64>,
}

impl Growth {
    pub fn measured(&mut self, ts: Nanos, process: &Process, footprint: Footprint) {
        let ledger = &mut self.0[process.key];
        ledger.stock.level.set(ts, footprint.anonymous_bytes);
        ledger.peak_resident = ledger.peak_resident.max(Some(footprint.peak_resident_bytes));
        ledger.anonymous = Some(footprint.anonymous_bytes);
    }

    /// As last measured.
    pub fn anonymous_bytes(&self, process: &Process) -> Option<u64> {
        self.0.get(process.key)?.anonymous
    }

    /// The sample at `addr` stands for `bytes`.
    pub fn sampled(
        &mut self,
        ts: Nanos,
        process: &Process,
        stack: &Rc<Backtrace>,
        (addr, bytes): (u64, u64),
        is_in_large_block: bool,
    ) {
        let ledger = &mut self.0[process.key];
        let Some(charge) = ledger.stock.bill(stack, bytes) else { return };
        ledger.stock.take(ts, charge);
        if let Some(replaced) = ledger.samples.insert(addr, charge) {
            ledger.stock.give_back(ts, replaced);
        }
        if ledger.samples.len() > MAX_SAMPLES {
            ledger.samples.pop_first();
        }
        ledger.sampled = ledger.sampled.saturating_add(bytes);
        if is_in_large_block {
            ledger.in_large_blocks = ledger.in_large_blocks.saturating_add(bytes);
        }
    }

    pub fn released(&mut self, ts: Nanos, process: &Process, range: Range<u64>) {
        let Ledger { stock, samples, .. } = &mut self.0[process.key];
        if !range.is_empty() {
            for (_, charge) in samples.extract_if(range, |_, _| true) {
                stock.give_back(ts, charge);
            }
        }
    }

    /// Gives back the samples at all other addresses.
    pub fn keep_only(&mut self, ts: Nanos, process: &Process, is_mapped: impl Fn(u64) -> bool) {
        let Ledger { stock, samples, .. } = &mut self.0[process.key];
        for (_, charge) in samples.extract_if(.., |&addr, _| !is_mapped(addr)) {
            stock.give_back(ts, charge);
        }
    }

    pub fn exec(&mut self, process: &Process) {
        self.0[process.key] = Ledger::default();
    }
}

impl Part for Growth {
    fn process_began(&mut self, process: &Process, _: Nanos) {
        self.0.insert(process.key, Ledger::default());
    }

    fn process_gone(&mut self, process: &Process) {
        self.0.remove(process.key);
    }

    fn restart_totals(&mut self, _: Nanos) {
        for ledger in self.0.values_mut() {
            *ledger = Ledger::default();
        }
    }

    fn describe_process(&self, process: &Process, now: Nanos, out: &mut ProcessSnapshot) {
        let ledger = &self.0[process.key];
        out.peak_resident_bytes = ledger.peak_resident;
        out.conduct.memory = MemoryGrowth {
            leak: ledger.stock.describe(now),
            is_in_large_blocks: ledger.in_large_blocks > ledger.sampled / 2,
        };
    }
}
