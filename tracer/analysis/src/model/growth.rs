//! How each process's memory grows, and which code makes it.
//!
//! We see no call of malloc, so this is no heap profile. Memory is put down to the code that first
//! touched each page, or where faults are not sampled, to the code whose call mapped it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use slotmap::SecondaryMap;
use tracer_record::{Footprint, Nanos};

use super::backtrace::Backtrace;
use super::part::Part;
use super::snapshot::{MemoryGrowth, ProcessSnapshot};
use super::stock::{Charge, Stock};
use super::thread::{Process, ProcessKey};

/// Past this many, an earlier sample is taken to stay for good.
const MAX_SAMPLES: usize = 1 << 16;

#[derive(Default)]
pub struct Growth(SecondaryMap<ProcessKey, Ledger>);

#[derive(Default)]
struct Ledger {
    stock: Stock,
    /// The samples whose memory has not been given back, by address.
    samples: BTreeMap<u64, Charge>,
    anonymous: Option<u64>,
    peak: Peak,
}

/// The most that a process has had resident during the trace.
#[derive(Clone, Copy, Default)]
struct Peak {
    bytes: Option<u64>,
    /// The kernel's high-water mark covers all of an image's life. It counts only where it rises above this.
    earlier: Earlier,
    latest_mark: Option<u64>,
    /// Until its first exec, a child has its parent's memory.
    has_own_image: bool,
}

#[derive(Clone, Copy, Default)]
enum Earlier {
    #[default]
    Nothing,
    /// The next mark will tell.
    Unknown,
    Mark(u64),
}

impl Peak {
    fn note(&mut self, mark: u64, resident: Option<u64>) {
        if let Earlier::Unknown = self.earlier {
            self.earlier = Earlier::Mark(mark);
        }
        let is_from_before = matches!(self.earlier, Earlier::Mark(earlier) if mark <= earlier);
        self.bytes = self.bytes.max(if is_from_before { resident } else { Some(mark) });
        self.latest_mark = Some(mark);
    }
}

impl Growth {
    pub fn measured(&mut self, ts: Nanos, process: &Process, footprint: Footprint) {
        let ledger = &mut self.0[process.key];
        ledger.stock.level.set(ts, footprint.anonymous_bytes);
        let Footprint { anonymous_bytes, peak_resident_bytes, resident_bytes } = footprint;
        let resident = if resident_bytes > 0 { resident_bytes } else { anonymous_bytes };
        ledger.peak.note(peak_resident_bytes, Some(resident));
        ledger.anonymous = Some(footprint.anonymous_bytes);
    }

    pub fn peaked(&mut self, process: &Process, bytes: u64) {
        self.0[process.key].peak.note(bytes, None);
    }

    /// The process was running before the trace began.
    pub fn found(&mut self, process: &Process) {
        self.0[process.key].peak =
            Peak { earlier: Earlier::Unknown, has_own_image: true, ..Peak::default() };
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
        let Peak { bytes, has_own_image, .. } = self.0[process.key].peak;
        let peak =
            Peak { bytes: bytes.filter(|_| has_own_image), has_own_image: true, ..Peak::default() };
        self.0[process.key] = Ledger { peak, ..Ledger::default() };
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
            let earlier = ledger.peak.latest_mark.map_or(Earlier::Unknown, Earlier::Mark);
            *ledger =
                Ledger { peak: Peak { bytes: None, earlier, ..ledger.peak }, ..Ledger::default() };
        }
    }

    fn describe_process(&self, process: &Process, now: Nanos, out: &mut ProcessSnapshot) {
        let ledger = &self.0[process.key];
        out.peak_resident_bytes = ledger.peak.bytes;
        out.conduct.memory = MemoryGrowth { leak: ledger.stock.describe(now) };
    }
}
