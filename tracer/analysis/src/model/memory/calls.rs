//! Applies each call's [`Change`] to an image, and asks the rules what the memory is for.

use std::ops::Range;
use std::rc::Rc;

use tracer_record::{Nanos, Prot, Snippets, Sysno};
use tracer_syscall::mapping::{Change, MappedFile, Mapping};
use tracer_syscall::nr;

use super::image::{Image, ThreadMemory};
use super::region::{Operation, Origin, Place, Purpose, Region, SYSTEM_V_PATH, covers, len};
use super::roles::{self, Mmap, allocator, alt_stack, arena, code, tls};
use super::space::{Marks, Span};
use crate::model::backtrace::Backtrace;
use crate::model::role::Role;
use crate::model::thread::Thread;

const MADV_GUARD_INSTALL: i32 = 102;
const MADV_GUARD_REMOVE: i32 = 103;
const ARCH_SET_FS: u64 = 0x1002;

/// A call that is returning.
pub struct MemoryCall<'a> {
    pub ts: Nanos,
    pub thread: &'a Rc<Thread>,
    pub nr: Sysno,
    pub args: [u64; 6],
    /// What was captured at its entry.
    pub entry: Snippets<'a>,
    pub backtrace: Option<&'a Backtrace>,
    pub change: Option<Change<'a>>,
}

/// What a call did, and to what.
pub type Effect = Option<(Operation, Place)>;

/// Whether a call changes the address space, or says what some of it is for.
#[inline]
pub fn is_memory_call(nr: Sysno) -> bool {
    matches!(
        nr,
        nr::MMAP
            | nr::MUNMAP
            | nr::MPROTECT
            | nr::PKEY_MPROTECT
            | nr::MREMAP
            | nr::MADVISE
            | nr::PROCESS_MADVISE
            | nr::BRK
            | nr::SHMAT
            | nr::SHMDT
            | nr::SIGALTSTACK
            | nr::PRCTL
            | nr::ARCH_PRCTL
            | nr::SET_TID_ADDRESS
            | nr::SET_ROBUST_LIST
            | nr::RSEQ
    )
}

impl Image {
    pub fn enter(&mut self, nr: Sysno, args: [u64; 6], change: Option<Change<'_>>) -> Effect {
        match change {
            Some(Change::Unmap(range)) => self.unmap(range),
            Some(Change::Detach(start)) => {
                let is_segment = self.space.region_at(start)?.is_system_v();
                let segment = self
                    .space
                    .remains(start)
                    .filter(|segment| is_segment && segment.start == start)?;
                self.unmap(segment)
            }
            _ if nr == nr::MREMAP => Some((
                Operation::Mention,
                self.space.place(self.space.platform.pages(args[0], args[1]))?,
            )),
            _ => None,
        }
    }

    pub(super) fn exit(
        &mut self,
        mut call: MemoryCall<'_>,
        result: Option<u64>,
        entered: Effect,
        own: &mut ThreadMemory,
    ) -> Effect {
        if let Some(change) = call.change.take() {
            return self.apply(&call, change, entered, own);
        }
        let [first, second, ..] = call.args;
        match call.nr {
            // A kernel without names for areas refuses this, but the program has told us all the same.
            nr::PRCTL => allocator::named(self, &call),
            _ if result.is_none() => None,
            nr::MUNMAP | nr::SHMDT => entered,
            nr::SIGALTSTACK => alt_stack::set(self, &call, own),
            nr::ARCH_PRCTL if first == ARCH_SET_FS => tls::set(self, second, call.thread),
            // The tid is in the descriptor, beside the thread pointer that has just been set.
            nr::SET_TID_ADDRESS if !self.space.platform.abi.sets_tls_by_call => {
                tls::set(self, first, call.thread)
            }
            nr::SET_TID_ADDRESS | nr::SET_ROBUST_LIST | nr::RSEQ => tls::mentioned(self, first),
            _ => None,
        }
    }

    fn apply(
        &mut self,
        call: &MemoryCall<'_>,
        change: Change<'_>,
        entered: Effect,
        own: &mut ThreadMemory,
    ) -> Effect {
        match change {
            Change::Map(mapping) => self.map(call, &mapping),
            Change::Remap { from, to, keeps_source } => {
                self.remap(call.ts, from, to, keeps_source, entered.map(|(_, place)| place))
            }
            Change::Protect { range, prot } => {
                let operation = self.protect(range.clone(), prot, call.thread, own);
                Some((operation, self.space.place(range)?))
            }
            Change::Advise { ranges, advice } => {
                let mut operation = Operation::Advise;
                for range in &ranges {
                    operation = self.advise(range.clone(), advice);
                }
                let [only] = &ranges[..] else { return None };
                Some((operation, self.space.place(only.clone())?))
            }
            Change::Break(brk) => self.move_break(call.ts, brk),
            Change::Attach { start, end: Some(end), prot } => {
                let purpose =
                    Purpose::File { path: SYSTEM_V_PATH.into(), inode: 0, is_code: false };
                self.space.map(call.ts, start..end, prot, Region::new(purpose, start..end, None));
                Some((Operation::Map, self.space.place(start..end)?))
            }
            Change::Attach { end: None, .. } => {
                self.has_had_gaps = true;
                None
            }
            // These count from the entry.
            Change::Unmap(_) | Change::Detach(_) => entered,
        }
    }

    fn unmap(&mut self, range: Range<u64>) -> Effect {
        let place = self.space.place(range.clone());
        self.space.unmap(range);
        Some((Operation::Unmap, place?))
    }

    fn map(&mut self, call: &MemoryCall<'_>, mapping: &Mapping<'_>) -> Effect {
        let range = mapping.range.clone();
        let (operation, region) = match self.host_of(mapping) {
            Some(host) => (Operation::MapOver, host),
            None => {
                let region = Region::new(purpose_of(call, mapping), range.clone(), None);
                self.space.note(&region);
                (Operation::Map, region)
            }
        };
        self.space.map(call.ts, range.clone(), mapping.prot, region);
        if mapping.has(libc::MAP_GROWSDOWN) {
            self.space.edit(range.clone(), |span| span.marks.grows_down = true);
        }
        if mapping.prot.executable() {
            code::executable(self, range.start);
        }
        Some((operation, self.space.place(range)?))
    }

    /// The region that keeps its purpose under a fixed mapping: a library under its segments and
    /// bss, a stack under the JVM's guard, or an allocator's memory when it drops pages.
    fn host_of(&self, mapping: &Mapping<'_>) -> Option<Rc<Region>> {
        if !mapping.has(libc::MAP_FIXED) {
            return None;
        }
        let host = self.space.place(mapping.range.clone())?.region;
        let keeps_purpose = match (&host.purpose, mapping.file) {
            (Purpose::File { inode, .. }, Some(file)) => *inode == file.inode,
            (Purpose::File { is_code, .. }, None) => *is_code,
            (Purpose::Stack { .. } | Purpose::Arena { .. } | Purpose::Heap, None) => true,
            (Purpose::Recognised { role: Role::Allocator, .. }, None) => true,
            _ => false,
        };
        (keeps_purpose && covers(&host.block, &mapping.range)).then_some(host)
    }

    fn protect(
        &mut self,
        range: Range<u64>,
        prot: Prot,
        thread: &Rc<Thread>,
        own: &mut ThreadMemory,
    ) -> Operation {
        let was_closed =
            self.space.at(range.start).is_some_and(|(_, span)| span.prot == Prot::NONE);
        self.space.edit(range.clone(), |span| span.prot = prot);
        if prot == Prot::NONE {
            return Operation::Close;
        }
        if prot.executable() {
            code::executable(self, range.start);
        }
        if was_closed && prot == Prot::READ_WRITE {
            arena::opened(self, range.start, thread, own);
        }
        if was_closed { Operation::Open } else { Operation::Protect }
    }

    fn advise(&mut self, range: Range<u64>, advice: i32) -> Operation {
        match advice {
            libc::MADV_DONTNEED | libc::MADV_FREE => Operation::Discard,
            MADV_GUARD_INSTALL => {
                self.space.edit(range, |span| span.marks.guard = true);
                Operation::Close
            }
            MADV_GUARD_REMOVE => {
                self.space.edit(range, |span| span.marks.guard = false);
                Operation::Open
            }
            libc::MADV_DONTFORK | libc::MADV_DOFORK => {
                self.space.edit(range, |span| span.marks.dont_fork = advice == libc::MADV_DONTFORK);
                Operation::Advise
            }
            _ => Operation::Advise,
        }
    }

    /// `before` is `from` as it was at the entry. By now another thread may have been given those
    /// addresses, and what it has mapped there stays.
    fn remap(
        &mut self,
        ts: Nanos,
        from: Range<u64>,
        to: Range<u64>,
        keeps_source: bool,
        before: Option<Place>,
    ) -> Effect {
        let is_ours = |span: &Span| {
            before.as_ref().is_none_or(|before| Rc::ptr_eq(&span.region, &before.region))
        };
        let ours = self.space.within(from.clone()).filter(|(_, span)| is_ours(span));
        let mut pieces: Vec<_> = ours.map(|(range, span)| (range, span.clone())).collect();
        if !keeps_source {
            for (range, _) in &pieces {
                self.space.unmap(range.clone());
            }
        }
        // What another thread has replaced is taken to have been one piece.
        if let Some(before) =
            before.filter(|_| len(&from) != pieces.iter().map(|(range, _)| len(range)).sum::<u64>())
        {
            let prot = pieces.first().map_or(Prot::READ_WRITE, |(_, span)| span.prot);
            pieces = vec![(from.clone(), Span::new(before.region, prot))];
        }
        if pieces.is_empty() {
            // We have missed its mmap. After a loss, we cannot even say that it is anonymous.
            if !self.is_complete {
                return None;
            }
            let unknown = Region::new(Purpose::Anon(None), from.clone(), None);
            pieces.push((from.clone(), Span::new(unknown, Prot::READ_WRITE)));
        }
        self.map_moved(ts, pieces, &from, &to);
        Some((Operation::Remap { from_bytes: len(&from) }, self.space.place(to)?))
    }

    /// Each piece keeps its offset, its protection and its marks. If `to` is longer, the last one grows.
    fn map_moved(
        &mut self,
        ts: Nanos,
        mut pieces: Vec<(Range<u64>, Span)>,
        from: &Range<u64>,
        to: &Range<u64>,
    ) {
        let moved =
            |addr: u64| to.start.saturating_add(addr.saturating_sub(from.start)).min(to.end);
        for (range, _) in &mut pieces {
            *range = moved(range.start)..moved(range.end);
        }
        if let Some((_, last)) = pieces.last() {
            let marks = Marks { guard: false, ..last.marks };
            pieces.push((moved(from.end)..to.end, last.clone().marked(marks)));
        }
        pieces.retain(|(range, _)| !range.is_empty());
        for run in pieces.chunk_by(|(_, a), (_, b)| Rc::ptr_eq(&a.region, &b.region)) {
            let (first, last) = (&run[0], &run[run.len() - 1]);
            let region = Region::new(
                first.1.region.settled().purpose.moved(),
                first.0.start..last.0.end,
                None,
            );
            for (range, span) in run {
                self.space.map(ts, range.clone(), span.prot, region.clone());
                self.space
                    .edit(range.clone(), |new| new.marks = Marks { cached: false, ..span.marks });
            }
        }
    }

    /// brk always returns the break, whether or not it moved.
    fn move_break(&mut self, ts: Nanos, brk: u64) -> Effect {
        let platform = self.space.platform;
        let (old, new) = (platform.page_up(self.brk.replace(brk)?), platform.page_up(brk));
        let is_heap = |span: &Span| matches!(span.region.purpose, Purpose::Heap);
        let last_byte = old.wrapping_sub(1);
        let start = self.space.run(last_byte, is_heap).map_or(old, |heap| heap.start);
        let heap = Region::new(Purpose::Heap, start.min(new)..new, None);
        let top = self.space.at(last_byte).map(|(_, span)| span.clone()).filter(is_heap);
        match top {
            _ if new <= old => self.space.unmap(new..old),
            Some(top) => self.space.grow(ts, old..new, &top),
            None => self.space.map(ts, old..new, Prot::READ_WRITE, heap.clone()),
        }
        let place =
            Place { region: heap, range: old.min(new)..old.max(new), closed: false, cached: false };
        Some((Operation::Break { change: new.wrapping_sub(old) as i64 }, place))
    }
}

fn purpose_of(call: &MemoryCall<'_>, mapping: &Mapping<'_>) -> Purpose {
    if let Some(MappedFile { path, inode, .. }) = mapping.file {
        return Purpose::File { path: path.into(), inode, is_code: false };
    }
    let frames = call.backtrace.map_or(&[][..], |backtrace| &backtrace.frames);
    roles::recognise(&Mmap { mapping, frames }).unwrap_or_else(|| {
        Purpose::Anon(Some(Origin {
            creator: call.thread.clone(),
            at_call: call.thread.calls(),
            bytes: mapping.bytes,
            map_stack: mapping.has(libc::MAP_STACK),
            inaccessible: mapping.prot == Prot::NONE,
            foreign: matches!(frames, [wrapper, caller, ..] if wrapper.module != caller.module),
        }))
    })
}
