//! A light trace sees no write of a panic's message, so it puts a uprobe where each panic begins its hook.
//! That costs nothing until a thread panics.

use std::path::Path;

use anyhow::Result;
use rustc_hash::FxHashMap;
use tracer_procfs as procfs;
use tracer_record::{Fact, ModuleId, Nanos, Pid, Raw, RawRecord, Record};
use tracer_symbols::Symbolizer;

use super::{Next, Stage};
use crate::{Order, Orders};

/// Taking a uprobe out again is slow, so a child gets one only once it has lived this long.
const MIN_AGE_OF_CHILD: Nanos = 500_000_000;

pub struct PanicProbes {
    orders: Orders,
    /// When each process that is yet to be looked at is due.
    due: FxHashMap<Pid, Nanos>,
    probed: FxHashMap<Pid, ModuleId>,
    /// The offset of the hook in each binary, if it has one.
    hooks: FxHashMap<ModuleId, Option<u64>>,
}

impl PanicProbes {
    pub fn new(orders: Orders) -> Self {
        let (due, probed, hooks) = Default::default();
        Self { orders, due, probed, hooks }
    }

    /// Process `pid` runs the executable at `path`, or is about to.
    pub fn probe(&mut self, pid: Pid, path: &Path, symbolizer: &mut Symbolizer) {
        let Some(file) = symbolizer.program_at_path(pid, path) else { return };
        let module = file.binary.id;
        if let Some(offset) = *self.hooks.entry(module).or_insert_with(|| file.panic_hook())
            && self.probed.insert(pid, module) != Some(module)
        {
            self.orders.give(Order::Panics { pid, path: path.into(), offset });
        }
    }
}

impl Stage for PanicProbes {
    #[inline]
    fn record(&mut self, record: &Record<'_>, next: &mut impl Next) -> Result<()> {
        let (&Record { ts, pid, .. }, symbolizer) = (record, next.resolver().symbolizer);
        match record.fact {
            Fact::Survey { .. } => _ = self.due.insert(pid, ts),
            Fact::Exec { .. } => _ = self.due.insert(pid, ts + MIN_AGE_OF_CHILD),
            Fact::Fork { child_pid, .. } if child_pid != pid => {
                self.due.insert(child_pid, ts + MIN_AGE_OF_CHILD);
            }
            Fact::Tick => {
                self.hooks.retain(|&module, _| symbolizer.keeps(module));
                self.probed.retain(|&pid, _| symbolizer.follows(pid));
                for (pid, _) in Vec::from_iter(self.due.extract_if(|_, due| *due <= ts)) {
                    if symbolizer.follows(pid) {
                        self.probe(pid, &procfs::executable(pid), symbolizer);
                    }
                }
            }
            _ => {}
        }
        next.record(record)
    }

    #[inline]
    fn raw(&mut self, raw: &RawRecord<'_>, next: &mut impl Next) -> Result<()> {
        let Raw::Panic { ip, location } = raw.fact else { return next.raw(raw) };
        let place = place(&raw.with(Fact::Tick), ip, location, next.resolver().symbolizer);
        next.record(&raw.with(Fact::Panicked { place: &place.unwrap_or_default() }))
    }
}

/// The file and line of the panic whose hook begins at `ip`. `location` is believed only if the binary
/// has a `Location` there.
fn place(at: &Record<'_>, ip: u64, location: u64, symbolizer: &mut Symbolizer) -> Option<String> {
    let (file, bias) = symbolizer.program_at(at, ip)?;
    file.binary.landmarks.as_ref()?.place_at(location.wrapping_sub(bias))
}
