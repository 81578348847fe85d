//! Describes a process that is already running: on attaching, and again after a loss.
//!
//! It rebuilds what a launch would have seen from `/proc`, each thread's registers and libc's thread
//! descriptors: names, stacks, guards, glibc's arenas, the heap, mapped files, each thread's call with
//! a lower bound on its age, and under eBPF alt-stacks. It cannot find malloc blocks, other
//! allocators' memory, who created an arena, whether a stack came from libc's cache, or the stacks of
//! ended threads. eBPF stops nothing, so a thread that ends at that very moment may show only its
//! exit.

use tracer_procfs::{self as procfs, Maps};
use tracer_record::{
    Backing, Fact, FoundStack, FoundThread, HUGE_PAGE_MALLOC_HEAP, MALLOC_HEAP, MemoryMap, Nanos,
    Pid, Prot, Raw, RecordBuf, Registers, SMALLEST_PAGE, StackCopy, Stamped, Tid,
};
use tracer_syscall::CaptureSpec;
use tracer_syscall::abi::{HOST, host_page};

use super::remote::{self, Remote};

/// A thread as a backend found it. The survey fills in `thread.stack` and `thread.memory`.
pub struct ListedThread {
    pub tid: Tid,
    pub thread: FoundThread,
    pub registers: Registers,
}

pub fn survey(
    ts: Nanos,
    pid: Pid,
    threads: Vec<ListedThread>,
    capture: &CaptureSpec,
    out: &mut RecordBuf,
) {
    let Some(reader) = threads.first().map(|listed| listed.tid) else { return };
    let maps = Maps::read(reader);
    let at = |tid| Stamped { ts, pid, tid, fact: () };
    let MemoryMap { brk, areas, heaps } = memory_map(reader, &maps);
    out.push(&at(pid).with(Fact::Survey { brk }));
    for area in areas {
        out.push(&at(pid).with(Fact::Mapped(area)));
    }
    for (addr, word) in heaps {
        out.push(&at(pid).with(Fact::Peeked { addr, word }));
    }
    for &ListedThread { tid, .. } in &threads {
        if let Some(own) = procfs::own_id(tid) {
            out.push(&at(pid).with(Fact::OwnId { tid, own }));
        }
    }
    let mut asleep = Vec::new();
    for ListedThread { tid, mut thread, registers } in threads {
        // The threads that the kernel makes for io_uring never run in user space. Their stack pointer
        // is zero, and their other registers are a copy of their creator's.
        if thread.sp.is_none_or(|sp| sp == 0) {
            thread = FoundThread { sp: None, tls: None, call: None, ..thread };
        }
        thread.stack = thread.tls.and_then(|tls| stack_in_descriptor(tid, tls));
        if let (Some((nr, args)), Some(sp)) = (&mut thread.call, thread.sp) {
            if capture.sample_rate > 0 {
                asleep.push((tid, Raw::Asleep(registers)));
            }
            let plan = capture.plan(*nr);
            args[usize::from(plan.arg_count)..].fill(0);
            let captured =
                Remote::capture(tid, *args, 0, sp, &plan.entry[..plan.entry_steps.into()]);
            thread.memory = captured.memory.view().0.to_vec();
            if captured.stack_wanted > 0 {
                let bytes = remote::read(tid, sp, captured.stack_wanted as usize);
                let copy = StackCopy { registers, bytes: &bytes };
                out.push(&at(tid).with(Raw::Stack { copy, saved: None }));
            }
        }
        out.push(&at(tid).with(Fact::Found(Box::new(thread))));
    }
    for (tid, fact) in asleep {
        out.push(&at(tid).with(fact));
    }
}

/// `maps` are those of the thread `tid`.
pub fn memory_map(tid: Tid, maps: &Maps) -> MemoryMap<'_> {
    let areas: Vec<_> = maps.areas().collect();
    let heap_end =
        areas.iter().filter(|area| area.backing == Backing::Heap).map(|area| area.range.end).max();
    let mut heaps = Vec::new();
    for area in &areas {
        if area.backing == Backing::Anon && area.prot == Prot::READ_WRITE {
            let first = area.range.start.next_multiple_of(HUGE_PAGE_MALLOC_HEAP);
            let starts = (first..area.range.end).step_by(HUGE_PAGE_MALLOC_HEAP as usize);
            heaps.extend(starts.filter_map(|addr| Some((addr, arena_of(tid, addr)?))));
        }
    }
    MemoryMap { brk: heap_end.or_else(|| procfs::heap_start(tid)), areas, heaps }
}

/// A heap begins with its arena, the heap before it, and its sizes in use and opened. Any other
/// words are the program's own business.
fn arena_of(tid: Tid, heap: u64) -> Option<u64> {
    let [arena, previous, used, opened] = words(tid, heap, 32).try_into().ok()?;
    let is_header = (1..SMALLEST_PAGE).contains(&(arena % HUGE_PAGE_MALLOC_HEAP))
        && previous % HUGE_PAGE_MALLOC_HEAP == 0
        && (used | opened) % SMALLEST_PAGE == 0
        && (1..=opened).contains(&used)
        && opened <= MALLOC_HEAP;
    is_header.then_some(arena)
}

fn words(tid: Tid, addr: u64, bytes: u64) -> Vec<u64> {
    remote::read(tid, addr, bytes as usize)
        .as_chunks()
        .0
        .iter()
        .copied()
        .map(u64::from_ne_bytes)
        .collect()
}

/// `maps` cannot tell one stack from the next once guards are made by madvise. But glibc and musl
/// both put the descriptor at the end of the block, and in it the block's address and then its size.
fn stack_in_descriptor(tid: Tid, tls: u64) -> Option<FoundStack> {
    let (descriptor, page) = (tls.checked_sub(HOST.descriptor_below)?, host_page());
    let room = HOST.block_above.max(page);
    words(tid, descriptor, SMALLEST_PAGE).array_windows().find_map(|&[start, size, next]| {
        let end = start.checked_add(size)?;
        let is_block =
            start != 0 && start % page == 0 && (start..end).contains(&tls) && end - tls <= room;
        // glibc's next word is the size of the guard. musl's is an address.
        let guard_bytes = (next < size && next % page == 0).then_some(next);
        is_block.then_some(FoundStack { block: start..end, guard_bytes })
    })
}
