//! What an idle task waits for, and which locks it holds.
//!
//! A future may be polled when nothing has happened. It then goes straight to what it awaits, checks
//! that its waker is still stored there, and returns. So we poll it in the emulator. Wherever it
//! touches a stored copy of its own waker is a wait, and the calls under way are the chain of awaits.
//!
//! In the same way, the locks that it holds are those that it would release if it were dropped.

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tracer_ebpf::tokio::{COMPLETE, NOTIFIED, ONE_REFERENCE, RUNNING, task_at};
use tracer_emulator::{Access, Loaded, Memory, Run, Step, Stop, is_scratch};
use tracer_record::code_names::plain_path;
use tracer_record::{FutureId, WaitKind};

use super::deadlines::Deadline;
use super::futures::{FIRST_AWAIT, RETURNED, run_to_panic};
use super::shortcuts::{Footprint, Shortcuts};
use super::{Cell, Peeker};

/// The most instructions that are run for one task. hyper's connection takes a fifth of this in a debug
/// build.
const BUDGET: u64 = 300_000;
const MAX_WAITS: usize = 16;

/// The kind of a wait, by how the path of a function that is under way begins.
const FUNCTIONS: [(&str, WaitKind); 16] = [
    ("tokio::runtime::time::", WaitKind::Timer),
    ("tokio::time::sleep::", WaitKind::Timer),
    ("tokio::runtime::io::", WaitKind::Socket),
    ("tokio::io::poll_evented::", WaitKind::Socket),
    ("tokio::net::", WaitKind::Socket),
    ("tokio::sync::mpsc::", WaitKind::Channel),
    ("tokio::sync::oneshot::", WaitKind::Channel),
    ("tokio::sync::broadcast::", WaitKind::Channel),
    ("tokio::sync::watch::", WaitKind::Channel),
    ("futures_channel::", WaitKind::Channel),
    ("async_channel::", WaitKind::Channel),
    ("flume::", WaitKind::Channel),
    ("tokio::runtime::task::harness::can_read_output", WaitKind::Task),
    ("tokio::util::idle_notified_set::", WaitKind::Task),
    ("tokio::sync::batch_semaphore::", WaitKind::Semaphore),
    ("tokio::sync::notify::", WaitKind::Notify),
];

/// Locks and channels are built on semaphores and notifications, by async functions that are often
/// inlined. These are the files of those.
const FILES: [(&str, WaitKind); 7] = [
    ("/src/sync/mutex.rs", WaitKind::Mutex),
    ("/src/sync/rwlock.rs", WaitKind::RwLock),
    ("/src/sync/semaphore.rs", WaitKind::Semaphore),
    ("/src/sync/mpsc/", WaitKind::Channel),
    ("/src/sync/watch.rs", WaitKind::Channel),
    ("/src/sync/broadcast.rs", WaitKind::Channel),
    ("/src/net/", WaitKind::Socket),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    pub kind: WaitKind,
    /// The address of a lock or a semaphore, or the id of a task.
    pub target: Option<u64>,
    /// Instructions of the process, innermost first.
    pub chain: Vec<u64>,
    /// Only a timer has one.
    pub deadline: Option<Deadline>,
}

/// Examines the idle tasks of one process.
pub struct Examiner {
    code: Loaded,
    shortcuts: Shortcuts,
    /// By the instruction that reads an async function's state, what that function's file stands for.
    async_functions: FxHashMap<u64, Option<WaitKind>>,
    kinds: FxHashMap<Rc<str>, Option<WaitKind>>,
}

/// A wait, with the states of the async functions that led to it: which instruction read each, and where.
struct WakerAccess {
    wait: Wait,
    waker: u64,
    states: Vec<(u64, u64)>,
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

    pub fn has_shortcut(&self, future: FutureId) -> bool {
        self.shortcuts.has_any_for(future)
    }

    /// What the task waits for, or `None` if its poll would do more than wait. The caller must check
    /// that the task has not run meanwhile.
    pub fn waits(&mut self, memory: &impl Memory, cell: &Cell) -> Option<Arc<[Wait]>> {
        let (touches, footprint) = self.poll(memory, cell).ok()?;
        let waits: Arc<[_]> = touches.into_iter().map(|it| self.refine(memory, cell, it)).collect();
        self.shortcuts.add(cell, footprint, &waits);
        Some(waits)
    }

    fn poll(
        &mut self,
        memory: &impl Memory,
        cell: &Cell,
    ) -> Result<(Vec<WakerAccess>, Footprint), Stop> {
        let mut run = begin_poll(&mut self.code, memory, cell)?;
        let (mut touches, mut footprint) = (Vec::<WakerAccess>::new(), Footprint::default());
        // The awaited future whose own code is running, and how deep that was called.
        let mut leaf: Option<(WaitKind, usize)> = None;
        let (mut last_entered, mut target, mut states) = (None, None, Vec::new());
        loop {
            match run.step()? {
                Step::Skipped(..) => return Err(Stop::Unknown),
                Step::Entering(name) => {
                    let joined = joined_task(&run, memory, cell);
                    let kind = *self.kinds.entry(name.clone()).or_insert_with(|| kind_of(&name));
                    let kind = joined.map(|_| WaitKind::Task).or(kind);
                    leaf = leaf.or(kind.map(|kind| (kind, run.depth())));
                    last_entered = kind;
                    target = joined.or(target);
                }
                Step::Atomic => target = mutex_taken(&run.memory.accesses).or(target),
                Step::Instruction => leaf = leaf.filter(|&(_, depth)| run.depth() >= depth),
            }
            for access in run.memory.accesses.iter().filter(|access| !is_scratch(access.addr)) {
                let value = access.value.unwrap_or(0);
                if access.is_write && access.addr == cell.addr && value as u64 & RUNNING == 0 {
                    let is_pending = value as u64 & (COMPLETE | NOTIFIED) == 0;
                    return if is_pending { Ok((touches, footprint)) } else { Err(Stop::Unknown) };
                }
                if leaf.is_none() && !access.is_write {
                    footprint.add(run.code, cell, access);
                }
                let may_be_state = access.width == 1 && value >= FIRST_AWAIT.into();
                if may_be_state && !access.is_write && !run.code.contains(access.addr) {
                    states.push((run.last, access.addr));
                }
                let is_own_waker = [value as u64, (value >> 64) as u64].contains(&cell.addr);
                let is_new = touches.iter().all(|touch| touch.waker.abs_diff(access.addr) > 8);
                if is_own_waker && is_new {
                    let kind = leaf.map(|(kind, _)| kind).or(last_entered.take());
                    let chain = std::iter::once(run.last).chain(run.callers()).collect();
                    let wait = Wait {
                        kind: kind.unwrap_or(WaitKind::Other),
                        target: target.take(),
                        chain,
                        deadline: None,
                    };
                    touches.push(WakerAccess {
                        wait,
                        waker: access.addr,
                        states: std::mem::take(&mut states),
                    });
                }
            }
            if touches.len() > MAX_WAITS {
                return Err(Stop::OutOfBudget);
            }
        }
    }

    fn refine(&mut self, memory: &impl Memory, cell: &Cell, touch: WakerAccess) -> Wait {
        use WaitKind::*;
        /// tokio's own async functions are nested at most this deep.
        const MAX_TOKIO_DEPTH: usize = 3;
        let WakerAccess { mut wait, states, waker } = touch;
        if wait.kind == Timer {
            wait.deadline = Deadline::find(memory, cell, waker);
        }
        if matches!(wait.kind, Semaphore | Notify | Other) {
            let kind =
                states.iter().rev().take(MAX_TOKIO_DEPTH).find_map(|&(instruction, addr)| {
                    let ask = || kind_of_async_function(&mut self.code, memory, cell, addr);
                    *self.async_functions.entry(instruction).or_insert_with(ask)
                });
            wait.kind = kind.unwrap_or(wait.kind);
        }
        if !matches!(wait.kind, Mutex | RwLock | Semaphore | Task) {
            wait.target = None;
        }
        wait
    }

    /// The locks that the task holds. A run that cannot go on to the end gives those that it has found
    /// so far.
    pub fn holds(&mut self, memory: &impl Memory, cell: &Cell) -> Vec<u64> {
        let mut held = Vec::new();
        let _ = self.drop(memory, cell, &mut held);
        held.sort_unstable();
        held.dedup();
        held
    }

    fn drop(&mut self, memory: &impl Memory, cell: &Cell, held: &mut Vec<u64>) -> Result<(), Stop> {
        /// A writer takes all the permits of a `RwLock`. While it waits it has those that readers have left.
        const SOME_OF_A_WRITERS: std::ops::Range<u64> = 1 << 28..(1 << 29) - 1;
        let mut run = begin_drop(&mut self.code, memory, cell)?;
        let (mut lock, mut giving_up) = (None, None);
        loop {
            match run.step()? {
                Step::Atomic => lock = mutex_taken(&run.memory.accesses).or(lock),
                Step::Entering(name) if name.contains("batch_semaphore::Acquire as ") => {
                    giving_up = Some(run.depth());
                }
                Step::Entering(name)
                    if name.ends_with("Semaphore>::add_permits_locked")
                        || name.ends_with("Semaphore::add_permits_locked") =>
                {
                    let [_, permits, _] = run.cpu.arguments();
                    if giving_up.is_none()
                        && permits.is_some_and(|it| !SOME_OF_A_WRITERS.contains(&it))
                    {
                        held.extend(lock);
                    }
                    // It would wake the next task. All that matters of it is that it unlocks.
                    run.memory.store(lock.ok_or(Stop::Unknown)?, 1, Some(0))?;
                    run.return_with(None)?;
                }
                _ => giving_up = giving_up.filter(|&depth| run.depth() >= depth),
            }
        }
    }
}

/// A run that drops the task, with all that its future owns.
pub fn begin_drop<'a>(
    code: &'a mut Loaded,
    memory: &'a dyn Memory,
    cell: &Cell,
) -> Result<Run<'a>, Stop> {
    let function = cell.vtable.dealloc.wrapping_add(code.bias);
    let mut run = Run::on_new_thread(code, memory, BUDGET)?;
    run.call(function, cell.addr)?;
    Ok(run)
}

fn begin_poll<'a>(
    code: &'a mut Loaded,
    memory: &'a dyn Memory,
    cell: &Cell,
) -> Result<Run<'a>, Stop> {
    let function = cell.vtable.poll.wrapping_add(code.bias);
    let mut run = Run::on_new_thread(code, memory, BUDGET)?;
    // As a wake-up would leave it.
    run.memory.store_word(cell.addr, (cell.state_word() | NOTIFIED) + ONE_REFERENCE)?;
    run.call(function, cell.addr)?;
    Ok(run)
}

/// The id of the task whose output the function that is about to begin tries to read, if it does.
fn joined_task(run: &Run<'_>, memory: &dyn Memory, own: &Cell) -> Option<u64> {
    /// That function is the fourth of a task's vtable.
    const TRY_READ_OUTPUT: u64 = 24;
    let [task, ..] = run.cpu.arguments();
    let (id, vtable) =
        task_at(&Peeker(memory), task.filter(|&it| it != own.addr && !is_scratch(it))?)?;
    (memory.word(vtable.wrapping_add(TRY_READ_OUTPUT))? == run.cpu.ip).then_some(id)
}

fn kind_of(function: &str) -> Option<WaitKind> {
    let path = plain_path(function);
    FUNCTIONS.iter().find(|(start, _)| path.starts_with(start)).map(|&(_, kind)| kind)
}

/// `state` is the address of what may be an async function's state.
fn kind_of_async_function(
    code: &mut Loaded,
    memory: &dyn Memory,
    cell: &Cell,
    state: u64,
) -> Option<WaitKind> {
    let mut run = begin_poll(code, memory, cell).ok()?;
    run.memory.store(state, 1, Some(RETURNED.into())).ok()?;
    let (file, _) = run_to_panic(&mut run, memory, |_| ())?;
    let (package, _) = file.rsplit_once("/src/")?;
    let is_tokios = tracer_record::code_names::file_name(package).starts_with("tokio");
    FILES.iter().find(|(part, _)| is_tokios && file.contains(part)).map(|&(_, kind)| kind)
}

/// A semaphore is known by the mutex of its queue, which waiting and releasing both take.
fn mutex_taken(accesses: &[Access]) -> Option<u64> {
    match accesses {
        [Access { value: Some(0), .. }, Access { addr, width: ..=4, value: Some(1), .. }] => {
            Some(*addr)
        }
        _ => None,
    }
}
