//! What each memory call does to the address space.
//!
//! An unmap counts from its entry and a map from its exit. In between, another CPU may already
//! have been given the same addresses, and this is the order in which that is safe.

use std::ops::Range;
use std::rc::Rc;

use super::region::{Origin, Place, Purpose, Region, covers};
use super::roles::{allocator, alt_stack, arena, image, malloc_block, tls};
use super::space::Span;
use super::{Memory, ThreadMemory, page_up, pages};
use crate::model::{Backtrace, Thread};
use crate::record::{self, Nanos, PAGE, Prot, Sysno};
use crate::syscall::nr;

const MADV_GUARD_INSTALL: i32 = 102;
const MADV_GUARD_REMOVE: i32 = 103;
const ARCH_SET_FS: u64 = 0x1002;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Map,
    /// A fixed mapping over part of a region that goes on being what it was.
    MapOver,
    Unmap,
    Open,
    Close,
    Protect,
    Discard,
    Advise,
    Remap {
        from_bytes: u64,
    },
    Break {
        change: i64,
    },
    Enable,
    Disable,
    /// The call only points into the place.
    Mention,
}

/// A call that is being made.
pub struct Request<'a> {
    pub ts: Nanos,
    pub nr: Sysno,
    pub args: [u64; 6],
    pub entry: record::Memory<'a>,
    pub backtrace: Option<&'a Backtrace>,
    pub thread: &'a Rc<Thread>,
}

pub type Effect = Option<(Operation, Place)>;

/// Whether a call is one that [`Memory::enter`] or [`Memory::exit`] has any use for.
#[inline]
pub fn touched(nr: Sysno) -> bool {
    matches!(
        nr,
        nr::MMAP
            | nr::MUNMAP
            | nr::MPROTECT
            | nr::PKEY_MPROTECT
            | nr::MREMAP
            | nr::MADVISE
            | nr::BRK
            | nr::SIGALTSTACK
            | nr::PRCTL
            | nr::ARCH_PRCTL
            | nr::SET_TID_ADDRESS
            | nr::SET_ROBUST_LIST
            | nr::RSEQ
    )
}

impl Memory {
    pub fn enter(&mut self, call: &Request<'_>) -> Effect {
        let [addr, len, ..] = call.args;
        match call.nr {
            // The kernel refuses any other munmap, short of a sealed mapping or a full table.
            nr::MUNMAP
                if addr % PAGE == 0 && addr.checked_add(len).is_some_and(|end| end <= 1 << 47) =>
            {
                let place = self.space.place(pages(addr, len));
                self.space.unmap(pages(addr, len));
                Some((Operation::Unmap, place?))
            }
            nr::MREMAP => Some((Operation::Mention, self.space.place(pages(addr, len))?)),
            _ => None,
        }
    }

    /// `ret` is `None` for a failure. `entered` is what [`Self::enter`] returned.
    pub fn exit(
        &mut self,
        call: &Request<'_>,
        ret: Option<u64>,
        entered: Effect,
        own: &mut ThreadMemory,
    ) -> Effect {
        let [addr, len, third, ..] = call.args;
        let range = pages(addr, len);
        let operation = match call.nr {
            // A kernel without names for areas refuses this, but the program has told us all the same.
            nr::PRCTL => return allocator::named(self, call),
            nr::MUNMAP => return entered.filter(|_| ret.is_some()),
            nr::MMAP => return self.map(call, ret?),
            nr::MREMAP => return self.remap(call, ret?, entered.map(|(_, place)| place)),
            nr::BRK => return self.move_break(call.ts, ret?),
            _ if ret.is_none() => return None,
            nr::MPROTECT | nr::PKEY_MPROTECT => {
                self.protect(call, range.clone(), Prot::from_bits(third), own)
            }
            nr::MADVISE => self.advise(range.clone(), third as i32),
            nr::SIGALTSTACK => return alt_stack::set(self, call, own),
            nr::ARCH_PRCTL if addr == ARCH_SET_FS => return tls::set(self, len, call.thread),
            nr::SET_TID_ADDRESS | nr::SET_ROBUST_LIST | nr::RSEQ => {
                return tls::mentioned(self, addr);
            }
            _ => return None,
        };
        Some((operation, self.space.place(range)?))
    }

    fn map(&mut self, call: &Request<'_>, addr: u64) -> Effect {
        let [_, len, prot, flags, fd, _] = call.args;
        let has = |flag: i32| flags & flag as u64 != 0;
        let (range, prot) = (pages(addr, len), Prot::from_bits(prot));
        let file = (!has(libc::MAP_ANONYMOUS)).then(|| {
            (
                call.entry.descriptor(fd as i32).unwrap_or_default(),
                call.entry.inode(fd as i32).unwrap_or(0),
            )
        });
        let host = has(libc::MAP_FIXED).then(|| self.space.place(range.clone())).flatten();
        let host = host
            .map(|place| place.region)
            .filter(|host| covers(&host.block, &range) && stays(host, file));
        let operation = if host.is_some() { Operation::MapOver } else { Operation::Map };
        let region = host.unwrap_or_else(|| {
            let purpose = match file {
                Some((path, inode)) => Purpose::File { path: path.into(), inode, is_code: false },
                None => anonymous(call, prot, has(libc::MAP_STACK)),
            };
            let region = Region::new(purpose, range.clone(), None);
            self.space.note(&region);
            region
        });
        self.space.map(call.ts, range.clone(), prot, region);
        if prot.executable() {
            image::executable(self, addr);
        }
        Some((operation, self.space.place(range)?))
    }

    fn protect(
        &mut self,
        call: &Request<'_>,
        range: Range<u64>,
        prot: Prot,
        own: &mut ThreadMemory,
    ) -> Operation {
        let was_closed =
            self.space.at(range.start).is_some_and(|(_, span)| span.prot == Prot::NONE);
        self.space.edit(range.clone(), |span| span.prot = prot);
        if prot == Prot::NONE {
            return Operation::Close;
        }
        if prot.executable() {
            image::executable(self, range.start);
        }
        if was_closed && prot == Prot::READ_WRITE {
            arena::opened(self, range.start, call.thread, own);
        }
        if was_closed { Operation::Open } else { Operation::Protect }
    }

    fn advise(&mut self, range: Range<u64>, advice: i32) -> Operation {
        match advice {
            libc::MADV_DONTNEED | libc::MADV_FREE => Operation::Discard,
            MADV_GUARD_INSTALL | MADV_GUARD_REMOVE => {
                let fenced = advice == MADV_GUARD_INSTALL;
                self.space.edit(range, |span| span.fenced = fenced);
                if fenced { Operation::Close } else { Operation::Open }
            }
            libc::MADV_HUGEPAGE => {
                allocator::advised_huge(self, range);
                Operation::Advise
            }
            _ => Operation::Advise,
        }
    }

    /// `before` is the old range as it was at the entry. By now it may be someone else's.
    fn remap(&mut self, call: &Request<'_>, to: u64, before: Option<Place>) -> Effect {
        let [from, old_len, new_len, flags, ..] = call.args;
        let (old, new) = (pages(from, old_len), pages(to, new_len));
        let is_ours = |span: &Span| {
            before.as_ref().is_none_or(|before| Rc::ptr_eq(&span.region, &before.region))
        };
        let ours: Vec<_> = self
            .space
            .within(old.clone())
            .filter(|(_, span)| is_ours(span))
            .map(|(range, span)| (range, span.prot))
            .collect();
        let prot = ours.first().map_or(Prot::READ_WRITE, |&(_, prot)| prot);
        if flags & libc::MREMAP_DONTUNMAP as u64 == 0 {
            ours.into_iter().for_each(|(range, _)| self.space.unmap(range));
        }
        let purpose = match before.as_ref().map(|place| &place.region().purpose) {
            Some(Purpose::MallocBlock) => Purpose::MallocBlock,
            Some(Purpose::Allocator { name }) => Purpose::Allocator { name: name.clone() },
            Some(Purpose::File { path, inode, is_code }) => {
                Purpose::File { path: path.clone(), inode: *inode, is_code: *is_code }
            }
            // We missed its mmap, so we cannot even say that it is anonymous.
            None if !self.is_whole => return None,
            _ => Purpose::Anon(None),
        };
        self.space.map(call.ts, new.clone(), prot, Region::new(purpose, new.clone(), None));
        Some((Operation::Remap { from_bytes: super::len(&old) }, self.space.place(new)?))
    }

    /// brk always returns the break, whether or not it moved.
    fn move_break(&mut self, ts: Nanos, brk: u64) -> Effect {
        let (old, new) = (page_up(self.brk.replace(brk)?), page_up(brk));
        let top = self
            .space
            .at(old.wrapping_sub(1))
            .filter(|(_, span)| matches!(span.region.purpose, Purpose::Heap));
        let start = top.and_then(|_| {
            self.space.run(old - 1, |span| matches!(span.region.purpose, Purpose::Heap))
        });
        let heap =
            Region::new(Purpose::Heap, start.map_or(old, |run| run.start).min(new)..new, None);
        match top.map(|(_, span)| span.clone()) {
            _ if new <= old => self.space.unmap(new..old),
            Some(top) => self.space.grow(ts, old..new, top),
            None => self.space.map(ts, old..new, Prot::READ_WRITE, heap.clone()),
        }
        let place =
            Place { region: heap, range: old.min(new)..old.max(new), closed: false, cached: false };
        Some((Operation::Break { change: new.wrapping_sub(old) as i64 }, place))
    }
}

fn anonymous(call: &Request<'_>, prot: Prot, map_stack: bool) -> Purpose {
    let from_callers = call.backtrace.and_then(|backtrace| {
        allocator::by_caller(backtrace).or_else(|| malloc_block::by_caller(call, backtrace))
    });
    from_callers.unwrap_or_else(|| {
        let module = |index| {
            call.backtrace
                .and_then(|backtrace: &Backtrace| backtrace.frames.get(index))
                .map(|frame: &record::Frame| &frame.module)
        };
        Purpose::Anon(Some(Origin {
            creator: call.thread.clone(),
            at_call: call.thread.calls.get(),
            bytes: call.args[1],
            map_stack,
            inaccessible: prot == Prot::NONE,
            foreign: module(0).zip(module(1)).is_some_and(|(wrapper, caller)| wrapper != caller),
        }))
    })
}

/// Whether a region keeps its purpose under a fixed mapping: a library's segments and bss, the JVM's
/// guard in a stack, or an allocator's way of dropping pages.
fn stays(host: &Region, file: Option<(&[u8], u64)>) -> bool {
    match (&host.purpose, file) {
        (Purpose::File { inode, .. }, Some((_, mapped))) => *inode == mapped,
        (Purpose::File { is_code, .. }, None) => *is_code,
        (
            Purpose::Stack { .. }
            | Purpose::Arena { .. }
            | Purpose::Allocator { .. }
            | Purpose::Heap,
            None,
        ) => true,
        _ => false,
    }
}
