//! Turns copies of stacks into named stacks, and the addresses of locks into variables.
//!
//! Names come from symbols and line tables. Where those are missing, [`inference`] works out what it can.
//! The answers travel on as Records, so a recording needs none of the binaries. A traced program's
//! files are hostile, and may be rewritten or deleted at any moment. So nothing here maps a file or
//! keeps one open: what is needed of each is read into memory.
//!
//! It may not know which backend copied a stack, or run any of the code that it reads.

pub mod arch;
mod async_names;
mod binary;
mod catalog;
mod cfi;
mod code_map;
mod debug_file;
mod elf;
mod frames;
mod inference;
mod library;
mod lines;
mod locate;
mod perf_map;
mod rename;
mod scan;
mod symbol_table;
mod unwind;

use std::path::Path;

use anyhow::Result;
pub use binary::Binary;
use catalog::Catalog;
use code_map::CodeMaps;
pub use debug_file::DebugFiles;
pub use elf::Elf;
pub use frames::LiveFrame;
pub use inference::{Instructions, Landmarks, Outlines, Study};
use library::BinaryCache;
pub use library::ProgramFile;
use perf_map::PerfMap;
pub use rename::Renamer;
use rustc_hash::FxHashMap;
pub use symbol_table::{SymbolTable, demangle};
use tracer_procfs as procfs;
use tracer_record::{
    Area, Disposition, Fact, ModuleId, Nanos, Pid, Record, Registers, Sample, Sink, Snippets,
    StackCopy, StackId, Stamped, Sysno, Tid,
};
use tracer_syscall::futex::Operation;
use tracer_syscall::nr;
use unwind::{Effort, Interrupted, Unwound};

use crate::arch::Saved;

#[derive(Default)]
pub struct Symbolizer {
    /// Whether every call's stack is to have its lines, as for `-k`.
    all_lines: bool,
    code_maps: CodeMaps,
    library: BinaryCache,
    catalog: Catalog,
    /// Each stack waits here for the call or signal that it belongs to, which is a few Records away.
    unwound: Vec<(Tid, Unwound)>,
    spare: Unwound,
    interrupted: FxHashMap<Tid, Interrupted>,
    perf_maps: FxHashMap<Pid, PerfMap>,
}

impl Symbolizer {
    pub fn new(all_lines: bool, debug_files: DebugFiles) -> Self {
        let mut symbolizer = Self { all_lines, ..Self::default() };
        symbolizer.library.debug_files = debug_files;
        symbolizer
    }

    /// After this many distinct stacks it starts over, and so may whoever reads its Records.
    pub fn limit_stacks(&mut self, most: Option<usize>) {
        self.catalog.max_stacks = most;
    }

    /// `wall_clock` is when the Records' times begin, since the Unix epoch. Files are dated by it.
    pub fn count_time_from(&mut self, wall_clock: Nanos) {
        self.library.trace_started = wall_clock;
    }

    /// Keeps a stack for the thread's next event, which [`Self::pass`] then gives an `AtStack`.
    pub fn expect_event_at(&mut self, at: &Stamped<StackCopy<'_>>) {
        let stack = self.unwind(at, Effort::Sure);
        self.unwound.retain(|&(tid, _)| tid != at.tid);
        self.unwound.push((at.tid, stack));
    }

    pub fn code_touched(&mut self, area: &Stamped<&Area<'_>>) {
        self.code_maps.touch(area);
    }

    /// Passes `record` on, after any answers that it calls for.
    #[inline]
    pub fn pass(&mut self, record: &Record<'_>, sink: &mut dyn Sink) -> Result<()> {
        match &record.fact {
            Fact::End { .. } | Fact::Exec { .. } => {
                self.interrupted.remove(&record.tid);
                // Perf maps are kept by pid, so this removes one only if the thread is a leader.
                self.perf_maps.remove(&record.tid);
            }
            Fact::Lost { .. } => self.unwound.clear(),
            Fact::Tick => self.catalog.retire(&self.library.expire(record.ts)),
            _ if self.unwound.is_empty() => {}
            &Fact::Enter { nr, args, memory, .. } => {
                self.answer(record, Some((nr, args, memory)), sink)?;
            }
            Fact::Found(thread) => {
                let call = thread.call.map(|(nr, args)| (nr, args, Snippets(&thread.memory)));
                self.answer(record, call, sink)?;
            }
            Fact::Signal { .. } | Fact::TaskStep { .. } | Fact::Panicked { .. } => {
                self.answer(record, None, sink)?
            }
            _ => {}
        }
        self.code_maps.follow(record);
        sink.record(record)
    }

    /// Whether the process is still there, by the Records so far.
    pub fn follows(&self, pid: Pid) -> bool {
        self.code_maps.of(pid).is_some()
    }

    /// Whether a binary is still in memory. Once it is not, callers can drop what they have read of it
    /// too.
    pub fn keeps(&self, id: ModuleId) -> bool {
        self.library.has(id)
    }

    /// Each mapping of Rust code that a stack has passed through: its process, its binary and its start.
    pub fn rust_code(&self) -> impl Iterator<Item = (Pid, ModuleId, u64)> {
        self.code_maps.rust_code()
    }

    pub fn knows_code_at(&self, pid: Pid, addr: u64) -> bool {
        self.code_maps.of(pid).is_some_and(|code| code.at(addr).is_some())
    }

    /// An executable that no traced process need have mapped yet. `path` is as `tid` sees it.
    pub fn program_at_path(&mut self, tid: Tid, path: &Path) -> Option<ProgramFile> {
        self.library.program_at_path(tid, path)
    }

    /// The file that has the code at `addr`, and what is added to its addresses in this process.
    pub fn program_at(&mut self, record: &Record<'_>, addr: u64) -> Option<(ProgramFile, u64)> {
        let code = self.code_maps.of(record.pid)?.at(addr)?;
        self.library.locate(record.tid, code, addr)?;
        let (binary, bias) = code.binary.get()?;
        let file = code.file().clone();
        Some((ProgramFile { binary: binary.clone(), file, tid: record.tid }, *bias))
    }

    /// The frames of the record's thread, which is blocked. `stack` is its memory from the stack pointer up.
    pub fn live_frames(
        &mut self,
        record: &Record<'_>,
        registers: Registers,
        saved: Saved,
        stack: &[u8],
    ) -> Vec<LiveFrame> {
        let code = self.code_maps.of(record.pid);
        frames::live_frames(registers, saved, stack, |pc| {
            let (code, address) = self.library.locate(record.tid, code?.at(pc)?, pc)?;
            Some((&**code, address))
        })
    }

    /// Defines a stack of these instructions of the record's process, innermost first.
    pub fn define_stack(
        &mut self,
        record: &Record<'_>,
        instructions: &[u64],
        sink: &mut dyn Sink,
    ) -> Result<StackId> {
        let (mut stack, code) = (Unwound::default(), self.code_maps.of(record.pid));
        for &pc in instructions {
            let mapping = code.and_then(|code| code.at(pc));
            let found = mapping.and_then(|code| self.library.locate(record.tid, code, pc));
            if let Some((code, address)) = found {
                stack.push(address, Some(code));
            }
        }
        let mut emit = |fact: Fact<'_>| sink.record(&Record { fact, ..*record });
        self.catalog.define(&stack, record.tid, true, None, &mut emit)
    }

    fn unwind(&mut self, record: &Stamped<StackCopy<'_>>, effort: Effort) -> Unwound {
        let mut stack = std::mem::take(&mut self.spare);
        let code = self.code_maps.of(record.pid);
        let locate = |pc| self.library.locate(record.tid, code?.at(pc)?, pc);
        unwind::unwind(
            &record.fact,
            record.tid,
            effort,
            locate,
            self.interrupted.get(&record.tid),
            &mut stack,
        );
        stack
    }

    /// Unwinds a sample's stack, and passes the sample on after whatever it needs defined.
    pub fn sample(
        &mut self,
        record: &Stamped<StackCopy<'_>>,
        sample: Sample,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let stack = self.define_sampled(record, sink)?;
        sink.record(&record.with(Fact::Sample { stack, sample, sp: record.fact.registers.sp }))
    }

    /// Unwinds the stack of a thread that was caught anywhere, and defines it.
    pub fn define_sampled(
        &mut self,
        record: &Stamped<StackCopy<'_>>,
        sink: &mut dyn Sink,
    ) -> Result<StackId> {
        let mut stack = self.unwind(record, Effort::Best);
        self.name_compiled_code(record, &mut stack);
        let mut emit = |fact: Fact<'_>| sink.record(&record.with(fact));
        let id = self.catalog.define(
            &stack,
            record.tid,
            true,
            self.perf_maps.get(&record.pid),
            &mut emit,
        )?;
        self.spare = stack;
        Ok(id)
    }

    /// The name of the static that an address of the record's process lies in.
    pub fn variable_at(&mut self, record: &Record<'_>, addr: u64) -> Option<String> {
        let code = self.code_maps.of(record.pid)?.at_or_below(addr)?;
        self.library.locate(record.tid, code, code.file().range.start)?;
        let (binary, bias) = code.binary.get()?;
        binary.variable(addr.wrapping_sub(*bias))
    }

    /// Names the static that an address of the process lies in, if it does and has not been named yet.
    pub fn name_variable(&mut self, at: &Stamped<u64>, sink: &mut dyn Sink) -> Result<()> {
        match self.code_maps.new_variable(at.pid, at.fact) {
            Some(name) => sink.record(&at.with(Fact::Variable { addr: at.fact, name: &name })),
            None => Ok(()),
        }
    }

    /// Moves the addresses that lie in no file into the process's perf map, if that has them.
    fn name_compiled_code(
        &mut self,
        &Stamped { ts, pid, tid, .. }: &Stamped<StackCopy<'_>>,
        stack: &mut Unwound,
    ) {
        for address in stack.addresses.iter_mut().filter(|address| address.module == 0) {
            let new = || PerfMap::new(self.library.new_id(), procfs::own_id(pid).unwrap_or(pid));
            let map = self.perf_maps.entry(pid).or_insert_with(new);
            if map.function(address.offset).is_none() {
                map.catch_up(ts, tid);
            }
            if map.function(address.offset).is_some() {
                address.module = map.id;
            }
        }
    }

    fn answer(
        &mut self,
        record: &Record<'_>,
        call: Option<(Sysno, [u64; 6], Snippets<'_>)>,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let Some(index) = self.unwound.iter().position(|&(tid, _)| tid == record.tid) else {
            return Ok(());
        };
        let (_, stack) = self.unwound.swap_remove(index);
        if let Some((nr, args, memory)) = call
            && let Some(Operation::Wait(wait)) = Operation::of(nr, args, memory)
        {
            for addr in [Some(wait.addr), wait.parking_key()].into_iter().flatten() {
                self.name_variable(&record.with(addr), sink)?;
            }
        }
        let mut emit = |fact: Fact<'_>| sink.record(&Record { fact, ..*record });
        if let Fact::Signal { disposition: Disposition::Handled | Disposition::Unknown, .. } =
            record.fact
        {
            self.interrupted.entry(record.tid).or_default().remember(&stack);
        }
        // Reading line tables is slow, and an mmap's role needs only names.
        let with_lines = self.all_lines || !matches!(call, Some((nr::MMAP, ..)));
        let id = self.catalog.define(&stack, record.tid, with_lines, None, &mut emit)?;
        self.spare = stack;
        emit(Fact::AtStack { id })
    }
}
