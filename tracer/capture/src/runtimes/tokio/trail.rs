//! Follows one poll in the emulator, and notes where it touches a stored copy of its waker.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use tracer_ebpf::tokio::task_at;
use tracer_emulator::{Access, Memory, Run, Step, is_scratch};
use tracer_record::WaitKind;
use tracer_record::code_names::plain_path;

use super::Peeker;
use super::futures::FIRST_AWAIT;
use super::lists::is_pointer;

/// How far into an `Arc` a waker or a queue of waiters lies, at most.
const MAX_SHARED_BYTES: u64 = 1024;
/// How many of the pointers that were loaded last may be of that `Arc`.
const RECENT_POINTERS: usize = 256;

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
    ("tokio::util::idle_notified_set::", WaitKind::AnyTask),
    ("tokio::sync::batch_semaphore::", WaitKind::Semaphore),
    ("tokio::sync::notify::", WaitKind::Notify),
];

/// What each function says of a wait within it.
#[derive(Default)]
pub struct Kinds(FxHashMap<Rc<str>, Option<WaitKind>>);

#[derive(Default)]
pub struct Trail {
    pub touches: Vec<Touch>,
    /// The awaited future whose own code is running, and how deep that was called.
    leaf: Option<(WaitKind, usize)>,
    /// The kind of the function that was entered last, and its depth if that is only by its label.
    last_entered: Option<(WaitKind, Option<usize>)>,
    /// The task that is being joined, and the mutex that is held.
    joined: Option<u64>,
    mutex: Option<u64>,
    states: Vec<(u64, u64)>,
    pointers: Vec<Pointer>,
}

pub struct Touch {
    pub kind: WaitKind,
    pub joined: Option<u64>,
    pub mutex: Option<u64>,
    /// Instructions of the process, innermost first.
    pub chain: Vec<u64>,
    /// Where the waker is stored.
    pub waker: u64,
    /// How many instructions of the run's budget were left.
    pub budget: u64,
    /// The states of the async functions that led here: which instruction read each, and where.
    pub states: Vec<(u64, u64)>,
    /// The pointers that were loaded on the way, the latest last.
    pub pointers: Vec<Pointer>,
}

/// A pointer, and where it was loaded from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pointer {
    pub from: u64,
    pub to: u64,
}

impl Trail {
    pub fn is_in_leaf(&self) -> bool {
        self.leaf.is_some()
    }

    /// Takes in a step of the run. `is_waker` says whether an access is of a stored waker.
    pub fn follow(
        &mut self,
        (run, step): (&Run<'_>, &Step),
        (memory, kinds): (&dyn Memory, &mut Kinds),
        mut is_waker: impl FnMut(&Access) -> bool,
    ) {
        match step {
            Step::Entering(name) => {
                let joined = joined_task(run, memory);
                let kind = *kinds.0.entry(name.clone()).or_insert_with(|| kind_of(name));
                self.enter(run, joined.map(|_| WaitKind::Task).or(kind), name.ends_with("::_"));
                self.joined = joined.or(self.joined);
            }
            Step::Atomic | Step::Instruction => {
                self.leaf = self.leaf.filter(|&(_, depth)| run.depth() >= depth);
                let is_unlock = |mutex| {
                    run.memory
                        .accesses
                        .iter()
                        .any(|it| (it.addr, it.is_write, it.value) == (mutex, true, Some(0)))
                };
                let taken =
                    mutex_taken(&run.memory.accesses).filter(|_| matches!(step, Step::Atomic));
                self.mutex = taken.or(self.mutex.filter(|&mutex| !is_unlock(mutex)));
            }
            Step::Skipped(..) => {}
        }
        for access in run.memory.accesses.iter().filter(|access| !is_scratch(access.addr)) {
            let value = access.value.unwrap_or(0);
            if !access.is_write && !run.code.contains(access.addr) {
                if access.width == 1 && value >= FIRST_AWAIT.into() {
                    self.states.push((run.last, access.addr));
                } else if access.width >= 8 {
                    let words =
                        [(access.addr, value as u64), (access.addr + 8, (value >> 64) as u64)];
                    let pointers = words.into_iter().filter(|&(_, word)| is_pointer(word));
                    self.pointers.extend(pointers.map(|(from, to)| Pointer { from, to }));
                }
            }
            if is_waker(access) && self.touches.iter().all(|it| it.waker.abs_diff(access.addr) > 8)
            {
                let last =
                    self.last_entered.filter(|(_, depth)| depth.is_none_or(|it| it == run.depth()));
                let kind = self.leaf.map(|(kind, _)| kind).or(last.map(|(kind, _)| kind));
                self.pointers.drain(..self.pointers.len().saturating_sub(RECENT_POINTERS));
                self.touches.push(Touch {
                    kind: kind.unwrap_or(WaitKind::Other),
                    joined: self.joined.take(),
                    mutex: self.mutex,
                    chain: std::iter::once(run.last).chain(run.callers()).collect(),
                    waker: access.addr,
                    budget: run.budget(),
                    states: std::mem::take(&mut self.states),
                    pointers: self.pointers.clone(),
                });
            }
        }
    }

    /// A function that is known only by its label may be a large one, with a little of tokio inlined into
    /// it. So it speaks only for its own instructions.
    fn enter(&mut self, run: &Run<'_>, kind: Option<WaitKind>, is_label: bool) {
        if let (None, Some(kind)) =
            (self.leaf, kind.filter(|&kind| !is_label || kind == WaitKind::Task))
        {
            self.leaf = Some((kind, run.depth()));
        }
        self.last_entered = kind.map(|kind| (kind, is_label.then_some(run.depth())));
    }
}

impl Touch {
    /// The pointer to the `Arc` that `addr` lies in.
    pub fn arc_around(&self, memory: &impl Memory, addr: u64) -> Option<Pointer> {
        self.pointers.iter().rev().find(|it| is_arc_around(memory, it.to, addr)).copied()
    }
}

pub fn is_arc_around(memory: &impl Memory, pointer: u64, addr: u64) -> bool {
    (16..MAX_SHARED_BYTES).contains(&addr.wrapping_sub(pointer))
        && strong_count(memory, pointer).is_some()
}

/// The number of references to what may be an `Arc`.
pub fn strong_count(memory: &impl Memory, arc: u64) -> Option<u64> {
    let [strong, weak] = memory.words(arc)?;
    [strong, weak].iter().all(|count| (1..1 << 24).contains(count)).then_some(strong)
}

/// The id of the task whose output the function that is about to begin tries to read, if it does.
fn joined_task(run: &Run<'_>, memory: &dyn Memory) -> Option<u64> {
    /// That function is the fourth of a task's vtable.
    const TRY_READ_OUTPUT: u64 = 24;
    let [task, ..] = run.cpu.arguments();
    let (id, vtable) = task_at(&Peeker(memory), task.filter(|&it| !is_scratch(it))?)?;
    (memory.word(vtable.wrapping_add(TRY_READ_OUTPUT))? == run.cpu.ip).then_some(id)
}

fn kind_of(function: &str) -> Option<WaitKind> {
    let path = plain_path(function);
    FUNCTIONS.iter().find(|(start, _)| path.starts_with(start)).map(|&(_, kind)| kind)
}

/// A semaphore is known by the mutex of its queue, which waiting and releasing both take.
pub fn mutex_taken(accesses: &[Access]) -> Option<u64> {
    match accesses {
        [Access { value: Some(0), .. }, Access { addr, width: ..=4, value: Some(1), .. }] => {
            Some(*addr)
        }
        _ => None,
    }
}
