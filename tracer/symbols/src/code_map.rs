//! Which file is executable at which address, in each process.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use tracer_record::{
    Area, Backing, Fact, ModuleId, Nanos, Pid, Prot, Record, SnippetBuf, Stamped, Tid,
};
use tracer_syscall::abi::Platform;
use tracer_syscall::mapping::{Change, MappedFile};
use tracer_syscall::{Outcome, nr, outcome};

use super::binary::Binary;
use super::locate::FileRef;

/// The most addresses in statics that are named in one process.
const MAX_VARIABLES: usize = 1 << 14;

/// Stands for the path of the vDSO, which is no file.
pub const VDSO: &[u8] = b"[vdso]";

/// The most that a light trace is taken to run behind its program.
const MAX_LAG: Nanos = 1_000_000_000;

/// An executable mapping of a file.
#[derive(Clone)]
pub struct Code {
    file: FileRef,
    /// The offset in the file at which the mapping begins.
    pub offset: u64,
    pub mapped_at: Nanos,
    /// The binary is read when a stack first passes through it. The number is what to take from an
    /// address in the process to get the same one in the binary's own terms.
    pub binary: OnceCell<(Rc<Binary>, u64)>,
}

impl Code {
    pub fn file(&self) -> &FileRef {
        &self.file
    }

    pub fn with_binary(&self) -> Option<(&Self, &Binary)> {
        self.binary.get().map(|(binary, _)| (self, &**binary))
    }
}

/// The executable mappings of one process. Unmapping a part of one also takes away all of it that lies
/// above.
#[derive(Clone, Default)]
pub struct CodeMap(BTreeMap<u64, Rc<Code>>);

impl CodeMap {
    pub fn at(&self, addr: u64) -> Option<&Rc<Code>> {
        self.at_or_below(addr).filter(|code| code.file.range.contains(&addr))
    }

    pub fn at_or_below(&self, addr: u64) -> Option<&Rc<Code>> {
        self.0.range(..=addr).next_back().map(|(_, code)| code)
    }

    /// The start of the last mapping that overlaps `range`.
    fn overlapping(&self, range: &Range<u64>) -> Option<u64> {
        let (&start, code) = self.0.range(..range.end).next_back()?;
        (!range.is_empty() && code.file.range.end > range.start).then_some(start)
    }
}

#[derive(Default)]
struct ProcessCode {
    /// A forked child shares its parent's map until either changes it.
    code: Rc<CodeMap>,
    threads: u32,
    named_variables: BTreeSet<u64>,
    /// Mappings that `/proc` no longer lists, by their start, with when that was first so.
    missing_since: BTreeMap<u64, Nanos>,
}

impl ProcessCode {
    fn unmap(&mut self, range: Range<u64>) {
        while let Some(start) = self.code.overlapping(&range) {
            let mappings = &mut Rc::make_mut(&mut self.code).0;
            // Where code is a library's first segment, the loader maps all as code, and the data over its end.
            if let Some(code) = mappings.remove(&start).filter(|_| start < range.start) {
                let mut rest = Code::clone(&code);
                rest.file.range.end = range.start;
                mappings.insert(start, Rc::new(rest));
            }
        }
        if !range.is_empty() {
            self.named_variables.extract_if(range, |_| true).for_each(drop);
        }
    }

    fn map(&mut self, ts: Nanos, range: Range<u64>, file: MappedFile<'_>) {
        self.unmap(range.clone());
        let MappedFile { path, inode, offset } = file;
        let start = range.start;
        let file = FileRef { path: path.into(), inode, range };
        let code = Code { file, offset, mapped_at: ts, binary: OnceCell::new() };
        Rc::make_mut(&mut self.code).0.insert(start, Rc::new(code));
    }

    fn has(&self, area: &Area<'_>, file: &MappedFile<'_>) -> bool {
        let known = self.code.0.get(&area.range.start);
        known.is_some_and(|code| (code.file.inode, code.offset) == (file.inode, file.offset))
    }

    /// `/proc` is read later than the Records that come next were made. So what it lists is added at
    /// once only where nothing is known, and what it lacks goes only once it has long been missing.
    fn remap(&mut self, ts: Nanos, areas: &[Area<'_>]) {
        let listed = || areas.iter().filter_map(|area| Some((area, code_in(area)?)));
        let confirmed: BTreeSet<_> = listed()
            .filter(|(area, file)| self.has(area, file))
            .map(|(area, _)| area.range.start)
            .collect();
        let missing = self.code.0.keys().filter(|start| !confirmed.contains(start));
        self.missing_since = missing
            .map(|&start| (start, self.missing_since.get(&start).copied().unwrap_or(ts)))
            .collect();
        let is_gone = |_: &u64, since: &mut Nanos| ts.saturating_sub(*since) >= MAX_LAG;
        for (start, _) in self.missing_since.extract_if(.., is_gone).collect::<Vec<_>>() {
            self.unmap(start..start + 1);
        }
        for (area, file) in listed() {
            let is_resized = confirmed.contains(&area.range.start)
                && self.code.at(area.range.start).is_some_and(|code| code.file.range != area.range);
            if is_resized || self.code.overlapping(&area.range).is_none() {
                self.map(ts, area.range.clone(), file);
            }
        }
    }

    /// Notes an area in which a page has just faulted. Unlike a listing from `/proc`, that is true of
    /// its very moment.
    fn touch(&mut self, ts: Nanos, area: &Area<'_>) {
        self.missing_since.remove(&area.range.start);
        if let Some(file) = code_in(area).filter(|file| !self.has(area, file)) {
            self.map(ts, area.range.clone(), file);
        }
    }
}

fn code_in<'a>(area: &Area<'a>) -> Option<MappedFile<'a>> {
    match area.backing {
        _ if !area.prot.executable() => None,
        Backing::File { path, inode, offset } => Some(MappedFile { path, inode, offset }),
        Backing::Vdso => Some(MappedFile { path: VDSO, inode: 0, offset: 0 }),
        _ => None,
    }
}

#[derive(Default)]
pub struct CodeMaps {
    by_pid: FxHashMap<Pid, ProcessCode>,
    /// The arguments of the calls under way that may add or replace code.
    open_calls: FxHashMap<Tid, ([u64; 6], SnippetBuf)>,
}

impl CodeMaps {
    pub fn of(&self, pid: Pid) -> Option<&CodeMap> {
        self.by_pid.get(&pid).map(|process| &*process.code)
    }

    /// Each mapping of Rust code that a stack has passed through: its process, its binary and its start.
    pub fn rust_code(&self) -> impl Iterator<Item = (Pid, ModuleId, u64)> {
        self.by_pid.iter().flat_map(|(&pid, process)| {
            process.code.0.iter().filter_map(move |(&start, code)| {
                let (binary, _) = code.binary.get()?;
                binary.landmarks.as_ref().map(|_| (pid, binary.id, start))
            })
        })
    }

    pub fn touch(&mut self, &Stamped { ts, pid, fact: area, .. }: &Stamped<&Area<'_>>) {
        if let Some(process) = self.by_pid.get_mut(&pid) {
            process.touch(ts, area);
        }
    }

    #[inline]
    pub fn follow(&mut self, record: &Record<'_>) {
        let &Record { ts, pid, tid, ref fact } = record;
        match *fact {
            Fact::Enter { nr: nr::MMAP, args: args @ [_, _, prot, flags, ..], memory, .. }
                if Prot::from_bits(prot).executable() || flags as i32 & libc::MAP_FIXED != 0 =>
            {
                self.open_calls.insert(tid, (args, memory.into()));
            }
            Fact::Enter { nr: nr::MREMAP, args, memory, .. } => {
                self.open_calls.insert(tid, (args, memory.into()));
            }
            Fact::Enter { nr, args, .. } => {
                self.apply(ts, pid, Change::at_entry(Platform::default(), nr, args))
            }
            Fact::Exit { nr: nr @ (nr::MMAP | nr::MREMAP), ret, memory } => {
                if let Some((args, entry)) = self.open_calls.remove(&tid)
                    && let Outcome::Value(result) = outcome(ret)
                {
                    let change = Change::at_exit(
                        Platform::default(),
                        nr,
                        args,
                        result as u64,
                        entry.view(),
                        memory,
                    );
                    self.apply(ts, pid, change);
                }
            }
            Fact::Mapped(ref area) => {
                if let Some(file) = code_in(area) {
                    self.by_pid.entry(pid).or_default().map(ts, area.range.clone(), file);
                }
            }
            Fact::Remapped(ref map) => {
                if let Some(process) = self.by_pid.get_mut(&pid) {
                    process.remap(ts, &map.areas);
                }
            }
            Fact::Exec { .. } => {
                self.by_pid.insert(pid, ProcessCode { threads: 1, ..ProcessCode::default() });
            }
            Fact::Survey { .. } => {
                self.by_pid.insert(pid, ProcessCode::default());
            }
            Fact::Fork { child_pid, .. } if child_pid != pid => {
                let code =
                    self.by_pid.get(&pid).map(|parent| parent.code.clone()).unwrap_or_default();
                self.by_pid
                    .insert(child_pid, ProcessCode { code, threads: 1, ..ProcessCode::default() });
            }
            Fact::Fork { .. } | Fact::Found(_) => self.by_pid.entry(pid).or_default().threads += 1,
            Fact::End { .. } => self.thread_ended(pid, tid),
            Fact::Released => {
                self.by_pid.remove(&pid);
            }
            Fact::Lost { vital: true, .. } => {
                // After a missed exec we would read one program's stack with another's symbols.
                self.by_pid.retain(|&other, _| pid != 0 && other != pid);
                self.open_calls.retain(|&other, _| pid != 0 && other != tid);
            }
            _ => {}
        }
    }

    #[inline]
    fn apply(&mut self, ts: Nanos, pid: Pid, change: Option<Change<'_>>) {
        let Some(change) = change else { return };
        let Some(process) = self.by_pid.get_mut(&pid) else { return };
        for range in change.replaced() {
            process.unmap(range);
        }
        if let Change::Map(mapping) = change
            && mapping.prot.executable()
            && let Some(file) = mapping.file
        {
            process.map(ts, mapping.range, file);
        }
    }

    fn thread_ended(&mut self, pid: Pid, tid: Tid) {
        self.open_calls.remove(&tid);
        let Some(process) = self.by_pid.get_mut(&pid) else { return };
        process.threads = process.threads.saturating_sub(1);
        if process.threads == 0 {
            self.by_pid.remove(&pid);
        }
    }

    /// The name of the static that `addr` lies in. Each address is answered only once.
    pub fn new_variable(&mut self, pid: Pid, addr: u64) -> Option<String> {
        let process = self.by_pid.get_mut(&pid)?;
        if process.named_variables.contains(&addr) || process.named_variables.len() >= MAX_VARIABLES
        {
            return None;
        }
        // A binary's data lies above its code.
        let (binary, bias) = process.code.at_or_below(addr)?.binary.get()?;
        let variable = binary.variable(addr.wrapping_sub(*bias))?;
        process.named_variables.insert(addr);
        Some(variable)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_library_keeps_its_place_until_its_successor_is_touched() {
        let library = |inode| Area {
            range: 0x1000..0x2000,
            prot: Prot::from_bits(5),
            backing: Backing::File { path: b"/lib.so", inode, offset: 0 },
        };
        let mut process = ProcessCode::default();
        let inode = |process: &ProcessCode| process.code.at(0x1000).map(|code| code.file.inode);
        process.remap(0, &[library(2)]);
        process.touch(1, &library(1));
        process.remap(2, &[library(2)]);
        assert_eq!(inode(&process), Some(1));
        process.touch(3, &library(2));
        assert_eq!(inode(&process), Some(2));
        process.remap(4, &[]);
        process.remap(4 + MAX_LAG, &[]);
        assert_eq!(inode(&process), None);
    }

    #[test]
    fn data_that_is_mapped_over_the_end_of_code_leaves_the_rest() {
        let mut process = ProcessCode::default();
        process.map(0, 0x1000..0x9000, MappedFile { path: b"/lib.so", inode: 1, offset: 0 });
        process.unmap(0x6000..0x8000);
        let is_code = |process: &ProcessCode, addr| process.code.at(addr).is_some();
        assert_eq!(
            [0x1000, 0x5fff, 0x6000].map(|addr| is_code(&process, addr)),
            [true, true, false]
        );
        process.unmap(0..0x2000);
        assert!(!is_code(&process, 0x3000));
    }
}
