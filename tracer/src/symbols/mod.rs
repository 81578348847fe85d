//! Turns stack samples into named backtraces, and futex addresses into variables.
//!
//! The answers travel on as Records, so a recording needs none of the binaries.

mod binary;
mod library;
mod modules;
mod unwindable;

use anyhow::Result;
use rustc_hash::FxHashMap;

use library::{Address, Library};
use modules::Processes;

use crate::record::{Fact, Record, Sink, Sysno, Tid};
use crate::syscall::nr;

/// Ids are used again from here, which bounds what the model keeps.
const MAX_BACKTRACES: usize = 1 << 16;

#[derive(Default)]
pub struct Symbolizer {
    /// Every call is to have its lines, as for `-k`.
    all_lines: bool,
    processes: Processes,
    library: Library,
    /// Unwound stacks, each until the call or signal that it belongs to.
    unwound: Vec<(Tid, Vec<Address>)>,
    spare: Vec<Address>,
    /// Those without lines, and those with.
    ids: [FxHashMap<Vec<Address>, u32>; 2],
}

impl Symbolizer {
    pub fn new(all_lines: bool) -> Self {
        Self { all_lines, ..Self::default() }
    }

    /// Passes `record` on, after any answers that it calls for. A stack sample goes no further.
    #[inline]
    pub fn pass(&mut self, record: &Record<'_>, sink: &mut dyn Sink) -> Result<()> {
        match &record.fact {
            Fact::Stack(sample) => {
                let mut addresses = std::mem::take(&mut self.spare);
                self.library.unwind(
                    record.pid,
                    self.processes.modules(record.pid),
                    sample,
                    &mut addresses,
                );
                self.unwound.retain(|&(tid, _)| tid != record.tid);
                self.unwound.push((record.tid, addresses));
                return Ok(());
            }
            _ if self.unwound.is_empty() => {}
            &Fact::Enter { nr, args, .. } => self.answer(record, Some((nr, args)), sink)?,
            Fact::Found(thread) => self.answer(record, thread.call, sink)?,
            Fact::Signal { .. } => self.answer(record, None, sink)?,
            Fact::Lost { .. } => self.unwound.clear(),
            _ => {}
        }
        self.processes.follow(record);
        sink.record(record)
    }

    fn answer(
        &mut self,
        record: &Record<'_>,
        call: Option<(Sysno, [u64; 6])>,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let Some(index) = self.unwound.iter().position(|&(tid, _)| tid == record.tid) else {
            return Ok(());
        };
        self.spare = self.unwound.swap_remove(index).1;
        let mut tell = |fact: Fact<'_>| sink.record(&Record { fact, ..*record });
        if let Some((nr::FUTEX, [addr, ..])) = call
            && let Some(name) = self.processes.new_variable(record.pid, addr)
        {
            tell(Fact::Variable { addr, name: &name })?;
        }
        // Reading line tables is slow, and an mmap's role needs only names.
        let with_lines = self.all_lines || !matches!(call, Some((nr::MMAP, _)));
        let id = match self.ids[usize::from(with_lines)].get(&self.spare) {
            Some(&id) => id,
            None => {
                if self.ids.iter().map(FxHashMap::len).sum::<usize>() == MAX_BACKTRACES {
                    self.ids = Default::default();
                }
                let id = self.ids.iter().map(FxHashMap::len).sum::<usize>() as u32;
                self.ids[usize::from(with_lines)].insert(self.spare.clone(), id);
                tell(Fact::Frames { id, frames: self.library.frames(&self.spare, with_lines) })?;
                id
            }
        };
        tell(Fact::Backtrace { id })
    }
}
