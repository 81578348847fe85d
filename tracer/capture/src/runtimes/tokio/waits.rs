//! What an idle task waits for.
//!
//! A future may be polled when nothing has happened. It then goes straight to what it awaits, checks
//! that its waker is still stored there, and returns. So we poll it in the emulator. Wherever it
//! [touches](super::trail) a stored copy of its own waker is a wait, and the calls under way are the chain
//! of awaits.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tracer_ebpf::tokio::{COMPLETE, NOTIFIED, ONE_REFERENCE, RUNNING};
use tracer_emulator::{Access, Loaded, Memory, Run, Step, Stop, is_scratch};
use tracer_record::{FutureId, WaitKind};

use super::deadlines::Deadline;
use super::futures::{RETURNED, run_to_panic};
use super::holds::{self, Holds};
use super::lists::is_pointer;
use super::shortcuts::{Footprint, Shortcuts};
use super::trail::{Kinds, Pointer, Touch, Trail};
use super::unordered::Children;
use super::{Cell, Parked};

/// The most instructions that are run for one task. hyper's connection takes a fifth of this in a debug
/// build.
pub(super) const BUDGET: u64 = 300_000;
const MAX_WAITS: usize = 16;
/// What tokio keeps of a socket has this size and alignment. Its address is the socket's epoll token.
const REGISTRATION_BYTES: u64 = 128;

/// Locks and channels are built on semaphores and notifications, by async functions that are often
/// inlined. These are the files of those.
const FILES: [(&str, WaitKind); 7] = [
    ("/src/sync/mutex.rs", WaitKind::Mutex),
    ("/src/sync/rwlock.rs", WaitKind::RwLock),
    ("/src/sync/semaphore.rs", WaitKind::Semaphore),
    ("/src/sync/mpsc/", WaitKind::Send),
    ("/src/sync/watch.rs", WaitKind::Channel),
    ("/src/sync/broadcast.rs", WaitKind::Channel),
    ("/src/net/", WaitKind::Socket),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    pub kind: WaitKind,
    /// As in a [`TaskWait`](tracer_record::TaskWait).
    pub target: Option<u64>,
    /// The `Arc` that the target lies in.
    pub shared: Option<Pointer>,
    /// Instructions of the process, innermost first.
    pub chain: Arc<[u64]>,
    /// Only a timer has one.
    pub deadline: Option<Deadline>,
}

/// A future that is not being polled.
#[derive(Clone, Copy)]
pub enum Suspended<'a> {
    Task(&'a Cell),
    BlockOn(&'a Parked),
}

/// Examines the idle tasks of one process.
pub struct Examiner {
    code: Loaded,
    shortcuts: Shortcuts,
    /// By the instruction that reads an async function's state, what that function's file stands for.
    async_functions: FxHashMap<u64, Option<WaitKind>>,
    kinds: Kinds,
}

impl Suspended<'_> {
    /// A run that is about to poll it, with these children of its own made ready.
    fn begin_poll<'a>(
        self,
        code: &'a mut Loaded,
        memory: &'a dyn Memory,
        children: &Children,
    ) -> Result<Run<'a>, Stop> {
        let mut run = match self {
            Self::Task(cell) => {
                let function = cell.vtable.poll.wrapping_add(code.bias);
                let mut run = Run::on_new_thread(code, memory, BUDGET)?;
                // As a wake-up would leave it.
                run.memory.store_word(cell.addr, (cell.state_word() | NOTIFIED) + ONE_REFERENCE)?;
                run.call(function, cell.addr)?;
                run
            }
            Self::BlockOn(parked) => parked.wake(code, memory)?,
        };
        children.wake(&mut run)?;
        Ok(run)
    }
}

impl Examiner {
    pub fn new(code: Loaded) -> Self {
        let (shortcuts, async_functions, kinds) = Default::default();
        Self { code, shortcuts, async_functions, kinds }
    }

    /// The waits of an earlier task that was just like this one. That takes no emulation, and so is far
    /// quicker than [`Self::waits`].
    pub fn waits_like_another(&self, cell: &Cell) -> Option<Arc<[Wait]>> {
        self.shortcuts.find(cell)
    }

    pub fn code(&mut self) -> &mut Loaded {
        &mut self.code
    }

    pub fn has_shortcut(&self, future: FutureId) -> bool {
        self.shortcuts.has_any_for(future)
    }

    /// What it waits for, or `None` if its poll would do more than wait. The caller must check that it
    /// has not run meanwhile.
    pub fn waits(&mut self, memory: &impl Memory, future: Suspended<'_>) -> Option<Arc<[Wait]>> {
        let mut children = Children::default();
        let (mut touches, mut footprint) = self.poll(memory, future, &children).ok()?;
        // A set of futures polls only those that have been woken.
        while children.find_more(memory, &touches)
            && let Ok(deeper) = self.poll(memory, future, &children)
        {
            (touches, footprint) = deeper;
        }
        if touches.iter().any(|touch| !children.is_in_a_set(touch)) {
            touches.retain(|touch| !children.is_in_a_set(touch));
        }
        touches.truncate(MAX_WAITS);
        let refined =
            touches.iter().filter_map(|touch| self.refine(memory, (future, &children), touch));
        let waits: Arc<[_]> = refined.collect();
        if let Suspended::Task(cell) = future {
            self.shortcuts.add(cell, footprint, &waits);
        }
        Some(waits)
    }

    pub fn holds(&mut self, memory: &impl Memory, future: Suspended<'_>) -> Holds {
        holds::of(&mut self.code, memory, future)
    }

    fn poll(
        &mut self,
        memory: &impl Memory,
        future: Suspended<'_>,
        children: &Children,
    ) -> Result<(Vec<Touch>, Footprint), Stop> {
        let mut run = future.begin_poll(&mut self.code, memory, children)?;
        let (mut trail, mut footprint) = (Trail::default(), Footprint::default());
        while trail.touches.len() <= 4 * MAX_WAITS {
            let step = run.step()?;
            children.after_step(&mut run)?;
            let is_waker = |access: &Access| {
                let words =
                    access.value.map_or([0; 2], |value| [value as u64, (value >> 64) as u64]);
                let is_temporary =
                    matches!(future, Suspended::BlockOn(it) if it.has_on_stack(access.addr));
                (children.is_waker(access, words) && !is_temporary)
                    || match future {
                        Suspended::Task(cell) => words.contains(&cell.addr),
                        Suspended::BlockOn(parked) => parked.is_waker(access, words),
                    }
            };
            trail.follow((&run, &step), (memory, &mut self.kinds), is_waker);
            match future {
                Suspended::BlockOn(parked) if parked.parks_again(&run, &step) => {
                    return Ok((parked.without_own_copy(trail.touches), footprint));
                }
                _ if matches!(step, Step::Skipped(..)) => return Err(Stop::Unknown),
                Suspended::BlockOn(_) => {}
                Suspended::Task(cell) => {
                    for access in run.memory.accesses.iter().filter(|it| !is_scratch(it.addr)) {
                        let state = access.value.unwrap_or(0) as u64;
                        if access.is_write && access.addr == cell.addr && state & RUNNING == 0 {
                            let is_pending = state & (COMPLETE | NOTIFIED) == 0;
                            return is_pending
                                .then_some((trail.touches, footprint))
                                .ok_or(Stop::Unknown);
                        }
                        if !trail.is_in_leaf() && !access.is_write {
                            footprint.add(run.code, cell, access);
                        }
                    }
                }
            }
        }
        Err(Stop::OutOfBudget)
    }

    /// Functions may be inlined or nameless, so where the waker lies counts for more than they do.
    fn refine(
        &mut self,
        memory: &impl Memory,
        (future, children): (Suspended<'_>, &Children),
        touch: &Touch,
    ) -> Option<Wait> {
        use WaitKind::*;
        /// tokio's own async functions are nested at most this deep.
        const MAX_TOKIO_DEPTH: usize = 3;
        let wait = |kind, target, shared| {
            Some(Wait {
                kind,
                target,
                shared,
                chain: touch.chain.as_slice().into(),
                deadline: None,
            })
        };
        if touch.joined.is_some() {
            return wait(Task, touch.joined, None);
        }
        // A waiter in a queue keeps its waker itself, and the queue is known by its mutex.
        let around_waker = touch.arc_around(memory, touch.waker);
        let around_mutex = touch.mutex.and_then(|mutex| touch.arc_around(memory, mutex));
        if let Some(token) = touch.mutex.and_then(|mutex| registration_around(memory, mutex)) {
            return wait(
                Socket,
                Some(token),
                around_mutex.filter(|arc| arc.to + REGISTRATION_BYTES == token),
            );
        }
        let deadline = matches!(touch.kind, Timer | Other)
            .then(|| Deadline::find(memory, future, touch.waker));
        if let deadline @ Some(_) = deadline.flatten() {
            return Some(Wait { deadline, ..wait(Timer, None, None)? });
        }
        let is_queued =
            touch.mutex.is_some() && (around_waker.is_none() || around_waker != around_mutex);
        let asks_files = is_queued || matches!(touch.kind, Semaphore | Notify | Other);
        let mut states =
            touch.states.iter().rev().take(if asks_files { MAX_TOKIO_DEPTH } else { 0 });
        let by_file = states.find_map(|&(instruction, addr)| {
            let ask = || {
                kind_of_async_function(
                    future.begin_poll(&mut self.code, memory, children).ok()?,
                    memory,
                    addr,
                )
            };
            *self.async_functions.entry(instruction).or_insert_with(ask)
        });
        match by_file.unwrap_or(touch.kind) {
            Send if !is_queued => wait(Channel, around_waker.map(|arc| arc.to), around_waker),
            kind @ (Mutex | RwLock | Semaphore | Send) => wait(kind, touch.mutex, around_mutex),
            Other
                if !is_queued
                    && matches!(future, Suspended::BlockOn(it) if it.has_on_stack(touch.waker)) =>
            {
                None
            }
            kind @ (Channel | AnyTask | Other) if !is_queued => {
                wait(kind, around_waker.map(|arc| arc.to), around_waker)
            }
            kind => wait(kind, None, None),
        }
    }
}

/// The address of a socket's registration, if `mutex` is in one. That begins with its links in a list, and
/// its `Arc` is held by that list and by the socket.
fn registration_around(memory: &impl Memory, mutex: u64) -> Option<u64> {
    let start = mutex & !(REGISTRATION_BYTES - 1);
    let is_shared = memory.words(start.checked_sub(REGISTRATION_BYTES)?) == Some([2, 1]);
    let words = memory.words::<3>(start)?;
    let is_link = |word: &&u64| {
        word.is_multiple_of(REGISTRATION_BYTES) && (**word == 0 || is_pointer(**word))
    };
    (is_shared && (16..=32).contains(&(mutex - start)) && words.iter().filter(is_link).count() >= 2)
        .then_some(start)
}

/// `state` is the address of what may be an async function's state, which `run` is about to read.
fn kind_of_async_function(mut run: Run<'_>, memory: &dyn Memory, state: u64) -> Option<WaitKind> {
    run.memory.store(state, 1, Some(RETURNED.into())).ok()?;
    let (file, _) = run_to_panic(&mut run, memory, |_| ())?;
    let (package, _) = file.rsplit_once("/src/")?;
    let is_tokios = tracer_record::code_names::file_name(package).starts_with("tokio");
    FILES.iter().find(|(part, _)| is_tokios && file.contains(part)).map(|&(_, kind)| kind)
}
