//! Describes a process that is already running: on attaching, and again after a loss.

use super::procfs::{self, Maps};
use super::remote::{self, Remote};
use crate::record::{
    Backing, Fact, FoundStack, FoundThread, MALLOC_HEAP, Nanos, PAGE, Pid, Prot, Record, RecordBuf,
    StackSample, Tid,
};
use crate::syscall::Capture;

/// A thread as a backend found it. The survey fills in `thread.stack` and `thread.memory`.
pub struct Sighting {
    pub tid: Tid,
    pub thread: FoundThread,
    pub ip: u64,
    pub fp: u64,
}

pub fn survey(
    ts: Nanos,
    pid: Pid,
    sightings: Vec<Sighting>,
    capture: &Capture,
    out: &mut RecordBuf,
) {
    let Some(reader) = sightings.first().map(|sighting| sighting.tid) else { return };
    let maps = Maps::read(reader);
    let mut push = |tid, fact: Fact<'_>| out.push(&Record { ts, pid, tid, fact });
    let heap_end =
        maps.areas().filter(|area| area.backing == Backing::Heap).map(|area| area.range.end).max();
    push(pid, Fact::Survey { brk: heap_end.or_else(|| procfs::heap_start(pid)) });
    maps.areas().for_each(|area| push(pid, Fact::Mapped(area)));
    for area in
        maps.areas().filter(|area| area.backing == Backing::Anon && area.prot == Prot::READ_WRITE)
    {
        for addr in (area.range.start.next_multiple_of(MALLOC_HEAP)..area.range.end)
            .step_by(MALLOC_HEAP as usize)
        {
            arena_of(reader, addr)
                .into_iter()
                .for_each(|word| push(pid, Fact::Peeked { addr, word }));
        }
    }
    for &Sighting { tid, .. } in &sightings {
        procfs::own_id(tid).into_iter().for_each(|own| push(pid, Fact::OwnId { tid, own }));
    }
    for Sighting { tid, mut thread, ip, fp } in sightings {
        thread.stack = thread.tls.and_then(|tls| stack_in_descriptor(tid, tls));
        if let (Some((nr, args)), Some(sp)) = (&mut thread.call, thread.sp) {
            let plan = capture.plan(*nr);
            args.iter_mut().skip(plan.arg_count.into()).for_each(|leftover| *leftover = 0);
            let captured =
                Remote::capture(tid, *args, 0, sp, &plan.entry[..plan.entry_steps.into()]);
            thread.memory = captured.memory.view().0.to_vec();
            if captured.stack_wanted > 0 {
                let bytes = remote::read(tid, sp, captured.stack_wanted as usize);
                push(tid, Fact::Stack(StackSample { ip, sp, fp, bytes: &bytes }));
            }
        }
        push(tid, Fact::Found(Box::new(thread)));
    }
}

/// A heap begins with its arena, the heap before it, and its sizes in use and opened. Any other
/// words are the program's own business.
fn arena_of(tid: Tid, heap: u64) -> Option<u64> {
    let [arena, previous, used, opened] = words(tid, heap, 32).try_into().ok()?;
    let is_header = (1..PAGE).contains(&(arena % MALLOC_HEAP))
        && previous % MALLOC_HEAP == 0
        && (used | opened) % PAGE == 0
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
    words(tid, tls, PAGE).array_windows().find_map(|&[start, size, next]| {
        let end = start.checked_add(size)?;
        let is_block =
            start != 0 && start % PAGE == 0 && (start..end).contains(&tls) && end - tls <= PAGE;
        // glibc's next word is the size of the guard. musl's is an address.
        let guard_bytes = (next < size && next % PAGE == 0).then_some(next);
        is_block.then_some(FoundStack { block: start..end, guard_bytes })
    })
}
