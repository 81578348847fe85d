//! Finds and walks the lists on which each runtime and each `LocalSet` keeps all its tasks.
//!
//! Where they are in tokio's structs differs from build to build. But they are easy to know by their
//! shape, and by leading to cells whose vtables are in the executable.
//!
//! The program runs on meanwhile. Every step checks that the next task points back at the last, and a
//! walk that meets a change begins again.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;
use tracer_emulator::{Memory, readable_words};

use super::{Cell, Peeker, Program, RuntimeThread};

/// Each shard of a runtime's list is a mutex, a head and a tail.
const SHARD_WORDS: u64 = 3;
const MAX_SHARDS: u64 = 1 << 16;
/// The thread-local has the runtime's handle among this many words before the id.
const WORDS_BEFORE_ID: u64 = 6;
/// How much of a runtime's handle is searched.
pub(super) const HANDLE_WORDS: u64 = 256;
const STACK_WORDS: u64 = 8192;
/// How many words there are in a `LocalSet`'s context, and in the state that this points at.
const CONTEXT_WORDS: usize = 4;
const SHARED_WORDS: usize = 24;
/// Looking for a `LocalSet` is slow. Once one is known, that is done at one census in this many.
const LOCAL_SETS_EVERY: u64 = 8;
const TRIES: usize = 4;

#[derive(Default)]
pub struct Lists {
    /// The known lists, each as the address of its first head and its number of shards.
    known: BTreeSet<(u64, u64)>,
    walks: u64,
}

/// One process's memory, with its executable and what is added to that one's addresses.
struct Reader<'a, M> {
    memory: &'a M,
    program: (&'a Program, u64),
}

impl RuntimeThread {
    /// The address of the handle of the runtime that it has entered.
    pub fn runtime(self, memory: &impl Memory, program: &Program) -> Option<u64> {
        let id = program.layout.id_address(&Peeker(memory), self.thread_pointer)?;
        let first = id.wrapping_sub(8 * WORDS_BEFORE_ID);
        let words = memory.words::<{ WORDS_BEFORE_ID as usize - 1 }>(first)?;
        words.into_iter().rfind(|&word| is_pointer(word))
    }
}

impl Lists {
    /// Gives `visit` each task, some of them twice, until it returns false. Says whether they were all.
    pub fn walk(
        &mut self,
        memory: &impl Memory,
        program: (&Program, u64),
        threads: &[RuntimeThread],
        mut visit: impl FnMut(&Cell) -> bool,
    ) -> bool {
        let reader = Reader { memory, program };
        let (in_use, mut is_whole) = self.discover(&reader, threads);
        self.known.extend(&in_use);
        // A runtime that no thread is in may have been dropped, and its list is kept only while it has tasks.
        self.known.retain(|list @ &(first, shards)| {
            let (mut has_tasks, mut has_all) = (false, true);
            for shard in 0..shards {
                let head = first.wrapping_add(8 * SHARD_WORDS * shard);
                let mut visit = |cell: &Cell| {
                    has_tasks = true;
                    visit(cell)
                };
                has_all &= (0..TRIES).any(|_| reader.follow(head, &mut visit).is_some());
            }
            let is_alive = has_tasks || in_use.contains(list);
            is_whole &= has_all || !is_alive;
            is_alive
        });
        is_whole
    }

    /// Looks for new lists, and says whether every runtime that a thread is in has shown its own.
    fn discover(
        &mut self,
        reader: &Reader<'_, impl Memory>,
        threads: &[RuntimeThread],
    ) -> (BTreeSet<(u64, u64)>, bool) {
        let (program, _) = reader.program;
        let knows_a_local_set = self.known.iter().any(|&(_, shards)| shards == 1);
        let seeks_local_sets = program.has_local_sets
            && (!knows_a_local_set || self.walks.is_multiple_of(LOCAL_SETS_EVERY));
        self.walks += 1;

        let (mut lists, mut handles, mut has_all) = (BTreeSet::new(), FxHashSet::default(), true);
        for thread in threads {
            let context = program.layout.read(&Peeker(reader.memory), thread.thread_pointer);
            let Some(context) = context.filter(|context| context.is_entered) else { continue };
            let handle = thread.runtime(reader.memory, program);
            if let Some(handle) = handle.filter(|&handle| handles.insert(handle)) {
                let list = reader.list_of_runtime(handle);
                has_all &= list.is_some();
                lists.extend(list);
            }
            let may_be_worker = context.scheduler != 0 && context.id != 0;
            if seeks_local_sets && !may_be_worker {
                lists.extend(reader.local_sets(thread.sp).map(|head| (head, 1)));
            }
        }
        (lists, has_all)
    }
}

impl<M: Memory> Reader<'_, M> {
    /// The handle has a slice of shards whose length is a power of two, and close by a mask for it.
    fn list_of_runtime(&self, handle: u64) -> Option<(u64, u64)> {
        let words = readable_words(self.memory, handle, HANDLE_WORDS);
        words.array_windows().enumerate().find_map(|(index, &[addr, shards])| {
            let mut nearby = words.iter().skip(index.saturating_sub(4)).take(10);
            let is_slice = is_pointer(addr)
                && shards.is_power_of_two()
                && (4..=MAX_SHARDS).contains(&shards)
                && nearby.any(|&mask| mask == shards - 1);
            let is_shard = |&[_, head, tail]: &[u64; 3]| {
                (head | tail).is_multiple_of(tracer_ebpf::tokio::TASK_ALIGNMENT)
            };
            let all = if is_slice {
                readable_words(self.memory, addr, SHARD_WORDS * shards)
            } else {
                Vec::new()
            };
            let has_shards = all.len() as u64 == SHARD_WORDS * shards.min(MAX_SHARDS)
                && all.as_chunks().0.iter().all(is_shard);
            (is_slice && has_shards).then(|| (addr + 8, shards))
        })
    }

    /// A `LocalSet` on the stack points at its context, and that at the state with the list's head.
    fn local_sets(&self, sp: u64) -> impl Iterator<Item = u64> {
        let is_elsewhere = |&word: &u64| is_pointer(word) && word.abs_diff(sp) > 8 * STACK_WORDS;
        let contexts: BTreeSet<_> =
            readable_words(self.memory, sp, STACK_WORDS).into_iter().filter(is_elsewhere).collect();
        let shared = contexts.into_iter().filter_map(|rc| self.memory.words::<CONTEXT_WORDS>(rc));
        let is_counted =
            |&[strong, weak, ..]: &[u64; CONTEXT_WORDS]| (1..64).contains(&strong) && weak == 1;
        let shared = shared.filter(is_counted).flatten().filter(|&word| is_pointer(word));
        shared.filter_map(|shared| {
            let is_head = |addr: &u64| {
                let cell = Cell::read(self.memory, self.program, *addr, 0);
                cell.is_some_and(|cell| cell.scheduler() == shared && cell.links()[0] == 0)
            };
            let index = self.memory.words::<SHARED_WORDS>(shared)?.iter().position(is_head)?;
            Some(shared + 8 * index as u64)
        })
    }

    /// Walks one list. Returns `None` if it has changed under us, or `visit` has had enough.
    fn follow(&self, head: u64, visit: &mut impl FnMut(&Cell) -> bool) -> Option<()> {
        let (mut next, mut previous, mut size) = (self.memory.word(head)?, None, 0);
        while next != 0 {
            let cell = Cell::read(self.memory, self.program, next, size)?;
            let [before, after] = cell.links();
            // New tasks go in at the head. A task that has just left the list has no neighbours.
            let is_in_place = match previous {
                Some(previous) => previous == before,
                None => after != 0 || self.memory.word(head + 8)? == next,
            };
            (is_in_place && visit(&cell)).then_some(())?;
            previous = Some(next);
            next = after;
            size = cell.bytes.len();
        }
        Some(())
    }
}

pub(super) fn is_pointer(word: u64) -> bool {
    (1 << 16..tracer_syscall::abi::HOST.user_address_end).contains(&word) && word.is_multiple_of(8)
}
