//! The parts of Records that are safe as they stand.
//!
//! Each struct is taken apart field by field. So one that gains a field stops compiling here, until
//! somebody has decided that the new field may be shown to anyone.

use std::ops::Range;

use tracer_record::*;

pub trait Harmless {
    fn rebuilt(&self) -> Self;
}

macro_rules! copied {
    ($($type:ty),* $(,)?) => {$(
        impl Harmless for $type {
            fn rebuilt(&self) -> Self {
                *self
            }
        }
    )*};
}

macro_rules! field_by_field {
    ($($type:ident { $($field:ident),* })*) => {$(
        impl Harmless for $type {
            fn rebuilt(&self) -> Self {
                let Self { $($field),* } = self;
                Self { $($field: $field.rebuilt()),* }
            }
        }
    )*};
}

copied!(bool, u8, u16, u32, u64, i32, i64, [u64; 6], Prot, Sysno);
// These enums hold no more than a number.
copied!(
    Allocator,
    CollectionKind,
    FoundState,
    Gap,
    Protocol,
    ReleaseKind,
    SampleKind,
    TaskState,
    WaitKind
);

field_by_field! {
    Arrival { ago, retransmissions }
    Census { took, is_whole, workers }
    Clocks { running, runnable }
    FoldedCalls { nr, fd, calls, errors, bytes, time, shortest, longest }
    FoldedSwitches { running, queued, blocked, sleeps, preemptions, migrations }
    Footprint { anonymous_bytes, peak_resident_bytes, resident_bytes }
    FoundDescriptor { fd, target }
    FoundSocket { fd, socket, token, has_sent_last, quiet_for, backlog }
    FoundStack { block, guard_bytes }
    FoundTask { id, future, state, waits, holds, timeout, thread, unpolled, shares }
    FutureKind { id, name, place, is_blocking }
    Collection { kind, len, capacity, bytes, resident_bytes }
    HeapArena { allocator, number, resident_bytes, live_bytes, free_bytes }
    HeapCensus { arenas, outside_bytes, sizes, owners, lacks_owners, areas }
    HeapOwner { id, root, path, is_shared, collection, blocks, bytes, usual_block, has_let_go }
    Hold { release, stack }
    Inferred { function_start, inlined, holder, closure_of }
    InferredFrame { name, lines }
    Limits {
        stack_bytes, address_space_bytes, user_tasks, cgroup_tasks, threads_max, pid_max,
        max_map_count, commit_bytes, system_tasks, cpus, open_files
    }
    Machine { arch, page_size, clock }
    MemoryAccess { addr, width, is_write, is_regular }
    MemorySummary { brk, arenas, arena_heaps, stack_limit, main_stack, is_complete, is_from_exec }
    MmapSummary { tid, at_call, bytes, map_stack, inaccessible, foreign }
    OpenFiles { all, held, newest }
    RegionSummary {
        kind, block, guard, spans, owner, is_in_use, name, inode, tls, reused, is_nested, arena, mmap
    }
    QuickCall { nr, bytes, took }
    QuickTurn { fd, task, protocol, status, is_error, unread, handling, read, write }
    Release { kind, addr }
    Resident { areas }
    Runtime { name, hidden_because, no_census_because }
    Sample { kind, call, weight }
    Shared { target, is_all_known }
    Socket { protocol, is_datagram, local, peer }
    SourceFrame { function, file, line }
    SpanSummary { range, prot, flags }
    Tampering { is_injected, is_delayed, signal }
    TaskHold { release, task, workers }
    TaskWait { kind, target, stack }
    Throttling { group, quota, period, periods, throttled, throttled_time }
    Usage { user, system, minor_faults, major_faults }
    WholeCall { nr, args, ret, took, has_slept }
}

impl Harmless for HeapRoot {
    fn rebuilt(&self) -> Self {
        match *self {
            Self::Static { addr, ref name } => Self::Static { addr, name: name.rebuilt() },
            Self::ThreadLocal { tid, offset, ref name } => {
                Self::ThreadLocal { tid, offset, name: name.rebuilt() }
            }
            Self::Stack { tid, addr } => Self::Stack { tid, addr },
            Self::Tasks { ref future } => Self::Tasks { future: future.rebuilt() },
            Self::Elsewhere => Self::Elsewhere,
            Self::Several => Self::Several,
            Self::Nothing => Self::Nothing,
        }
    }
}

impl Harmless for Target {
    fn rebuilt(&self) -> Self {
        match self {
            Self::File(path) => Self::File(path.rebuilt()),
            Self::Pipe => Self::Pipe,
            Self::Socket(socket) => Self::Socket(socket.rebuilt()),
            Self::Other(kind) => Self::Other(kind.rebuilt()),
        }
    }
}

impl Harmless for Area<'_> {
    fn rebuilt(&self) -> Self {
        let Self { range, prot, backing } = self;
        let backing = match *backing {
            Backing::Named(name) => Backing::Named(name),
            Backing::File { path, inode, offset } => Backing::File { path, inode, offset },
            Backing::Anon | Backing::Heap | Backing::Stack | Backing::Vdso => *backing,
        };
        Self { range: range.rebuilt(), prot: *prot, backing }
    }
}

impl Harmless for MemoryMap<'_> {
    fn rebuilt(&self) -> Self {
        let Self { brk, areas, heaps } = self;
        Self { brk: *brk, areas: areas.rebuilt(), heaps: heaps.rebuilt() }
    }
}

impl Harmless for CodeAddress {
    /// A walk that has gone astray takes the program's data for return addresses.
    fn rebuilt(&self) -> Self {
        const ADDRESS_BITS: u32 = 52;
        let &Self { module, offset } = self;
        Self { module, offset: if offset >> ADDRESS_BITS == 0 { offset } else { 0 } }
    }
}

impl Harmless for SigInfo {
    /// A signal that was queued, or came from a timer, carries a value of the program's own.
    fn rebuilt(&self) -> Self {
        let [head, code, sender, ..] = self.0;
        match self.code() {
            0.. => *self,
            libc::SI_QUEUE | libc::SI_TKILL | libc::SI_MESGQ | libc::SI_TIMER => {
                Self([head, u64::from(code as u32), sender, 0, 0, 0])
            }
            _ => Self([head, u64::from(code as u32), 0, 0, 0, 0]),
        }
    }
}

impl Harmless for String {
    fn rebuilt(&self) -> Self {
        self.clone()
    }
}

impl<T: Harmless> Harmless for Option<T> {
    fn rebuilt(&self) -> Self {
        self.as_ref().map(T::rebuilt)
    }
}

impl<T: Harmless> Harmless for Box<T> {
    fn rebuilt(&self) -> Self {
        Self::new(T::rebuilt(self))
    }
}

impl<T: Harmless> Harmless for Vec<T> {
    fn rebuilt(&self) -> Self {
        self.iter().map(T::rebuilt).collect()
    }
}

impl<T: Harmless> Harmless for Range<T> {
    fn rebuilt(&self) -> Self {
        self.start.rebuilt()..self.end.rebuilt()
    }
}

impl<A: Harmless, B: Harmless> Harmless for (A, B) {
    fn rebuilt(&self) -> Self {
        (self.0.rebuilt(), self.1.rebuilt())
    }
}

impl<A: Harmless, B: Harmless, C: Harmless> Harmless for (A, B, C) {
    fn rebuilt(&self) -> Self {
        (self.0.rebuilt(), self.1.rebuilt(), self.2.rebuilt())
    }
}
