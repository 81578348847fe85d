//! Lists each process's live tasks from time to time, and reports what has changed.
//!
//! Every task is listed each time. Finding out what one waits for is dearer, so that has a budget.
//! Those that might be deadlocked come first, and then those that were examined longest ago.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::time::{clock_getcpuclockid, clock_gettime};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use tracer_emulator::{Loaded, Memory};
use tracer_record::{Census, FutureId, Shared, TaskId, TaskState, Tid, WaitKind};

use super::block_on::BlockOn;
use super::timeouts::Timeout;
use super::watched::{Post, Seen, Watched};
use crate::clock::thread_cpu_time;
use crate::pace::Pace;
use crate::runtimes::tokio::{Cell, Examiner, Holds, Lists, Suspended, Wait};

/// The first censuses fill the emulator's caches, and are all that a short trace has. Until they have had
/// this much CPU time, they come sooner than the rest.
const EARLY_COST: Duration = Duration::from_millis(60);
const EARLY_CENSUSES: u64 = 4;
const EARLY_PAUSE_PER_CENSUS_COST: u32 = 4;
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// CPU time for examining tasks: in any census, and in the last.
const BUDGET: Duration = Duration::from_millis(20);
const LAST_BUDGET: Duration = Duration::from_millis(400);
/// A cycle is found only if one census gets to all its tasks, so those that might be in one may overrun it.
const STUCK_BUDGET_FACTOR: u32 = 5;
const MAX_TASKS: usize = 1 << 20;
const PILE: usize = 100;
pub(super) const LIKELY_SIZE: usize = 512;

pub enum Change {
    Found(TaskId, Status),
    Gone(TaskId),
    End(Census),
}

/// What is reported of a task.
#[derive(Clone, Default, PartialEq)]
pub struct Status {
    pub future: FutureId,
    pub state: TaskState,
    pub waits: Option<Arc<[Wait]>>,
    /// `None` until that has been asked.
    pub holds: Option<Box<Holds>>,
    pub shares: Box<[Shared]>,
    /// As [`Timeout::see`] has it.
    pub deadline: Option<Duration>,
    /// The thread that blocks on it, if it was not spawned.
    pub thread: Option<Tid>,
}

pub(super) struct KnownTask {
    /// Zero for a future in `block_on`.
    pub addr: u64,
    pub status: Status,
    /// A hash of the future's memory.
    hash: u64,
    /// The numbers of the censuses that last listed it, and last examined it.
    pub listed: u64,
    examined: u64,
    pub has_changed: bool,
    timeout: Timeout,
}

/// The tasks of one process, from one census to the next.
pub(super) struct TaskTable {
    pub process: Arc<Watched>,
    lists: Lists,
    pub examiner: Examiner,
    pub tasks: FxHashMap<TaskId, KnownTask>,
    pub block_on: FxHashMap<Tid, BlockOn>,
    /// The locks and semaphores that the census before has found awaited.
    pub awaited: Vec<u64>,
    pub number: u64,
    /// The fewest tasks that a census has listed.
    fewest: usize,
    /// The places at which some task has set a timer again and again.
    loops: FxHashSet<u64>,
    /// The process's CPU time as the last census began, and its result, if that has left nothing to do.
    settled: Option<(Duration, Census)>,
}

pub fn run(post: &Post) {
    let (mut tables, mut rest) = (Vec::<TaskTable>::new(), post.pace.shortest_rest(0));
    rest = rest.max(Duration::from_nanos(post.pace.head_start()));
    // A pause that followed the cost of one census would favour the waits that are dear to examine.
    let (mut usual_cost, mut is_follow_up) = (Duration::ZERO, false);
    for number in 1.. {
        let is_last = !post.rest(rest);
        let (began, processes) = (thread_cpu_time(), post.processes());
        tables.retain(|table| processes.iter().any(|it| it.serial == table.process.serial));
        for process in processes {
            if tables.iter().all(|table| table.process.serial != process.serial) {
                tables.push(TaskTable::new(process));
            }
        }
        let is_early = number < EARLY_CENSUSES || (began < EARLY_COST && post.pace == Pace::Usual);
        // The pause follows the cost. So a smaller budget examines as many tasks, and lists them more often.
        // But whether tasks that pile up have leaked is told from those that one census gets to.
        let is_piling_up = tables.iter().any(|it| it.fewest.saturating_add(PILE) <= it.tasks.len());
        let usual_budget = if is_early || is_piling_up { BUDGET } else { BUDGET / 5 };
        let budget = if is_last { LAST_BUDGET } else { usual_budget } / tables.len().max(1) as u32;
        for table in &mut tables {
            if let Some(changes) = table.take(budget) {
                post.report(&table.process, Seen::Census(changes));
            }
        }
        if is_last {
            return;
        }
        let cost = thread_cpu_time().saturating_sub(began);
        usual_cost =
            if cost > BUDGET / 4 { cost } else { (usual_cost.min(BUDGET / 4) * 7 + cost) / 8 };
        // A thread that is to be unwound takes a second census, without which this one has seen nothing.
        is_follow_up = !is_follow_up && tables.iter().any(|it| it.process.has_news());
        rest = if is_early || is_follow_up {
            cost * EARLY_PAUSE_PER_CENSUS_COST
        } else {
            usual_cost * post.pace.rest_factor(post.clock.now())
        };
        rest = rest.clamp(post.pace.shortest_rest(post.clock.now()), MAX_PAUSE);
    }
}

impl Status {
    pub fn unexamined(future: FutureId, state: TaskState) -> Self {
        Self { future, state, ..Self::default() }
    }

    fn waits_for_a_lock(&self) -> bool {
        self.all_waits().any(|wait| matches!(wait.kind, WaitKind::Mutex | WaitKind::RwLock))
    }

    /// Whether only another task can wake this one.
    fn may_be_stuck(&self) -> bool {
        use WaitKind::*;
        self.all_waits().next().is_some()
            && self.all_waits().all(|wait| matches!(wait.kind, Mutex | RwLock | Task))
    }

    pub fn all_waits(&self) -> impl Iterator<Item = &Wait> {
        self.waits.as_deref().unwrap_or_default().iter()
    }
}

impl KnownTask {
    pub fn new(addr: u64, status: Status) -> Self {
        let (hash, listed, examined, timeout) = Default::default();
        Self { addr, status, hash, listed, examined, has_changed: true, timeout }
    }

    /// What it holds and shares stays for as long as it waits for the same.
    pub fn see(&mut self, mut status: Status) {
        if status.waits.is_some() && status.waits == self.status.waits {
            status.holds = status.holds.or(self.status.holds.clone());
            status.shares = self.status.shares.clone();
        }
        self.has_changed |= status != self.status;
        self.status = status;
    }

    /// The task is idle, in `cell` if it has one.
    pub fn waiting(
        &mut self,
        memory: &impl Memory,
        cell: Option<&Cell>,
        waits: Arc<[Wait]>,
    ) -> Status {
        let deadline = self.timeout.see(memory, cell, &waits);
        Status {
            waits: Some(waits),
            deadline,
            thread: self.status.thread,
            ..Status::unexamined(self.status.future, TaskState::Idle)
        }
    }

    fn forget_waits(&mut self) {
        self.see(Status::unexamined(self.status.future, self.status.state));
    }
}

impl TaskTable {
    fn new(process: Arc<Watched>) -> Self {
        let code = Loaded::new(process.program.executable.clone(), process.bias, &process.memory);
        let (lists, tasks, block_on, awaited, number, settled) = Default::default();
        Self {
            process,
            lists,
            examiner: Examiner::new(code),
            tasks,
            block_on,
            awaited,
            number,
            fewest: usize::MAX,
            loops: FxHashSet::default(),
            settled,
        }
    }

    /// Takes a census, or returns `None` if the process has gone meanwhile. Its tasks are then to stay
    /// as they were last seen.
    fn take(&mut self, budget: Duration) -> Option<Vec<Change>> {
        let began = Instant::now();
        let clock = clock_getcpuclockid(nix::unistd::Pid::from_raw(self.process.pid as i32));
        let ran = clock.and_then(clock_gettime).ok().map(Duration::from);
        if let Some((_, census)) =
            self.settled.filter(|&(then, _)| ran == Some(then) && !self.process.has_news())
        {
            return Some(vec![Change::End(Census { took: 0, ..census })]);
        }
        self.number += 1;
        let is_whole = self.list();
        self.look_at_block_on();
        let is_done = self.examine(budget) & self.find_holders(budget);
        self.find_sharers();
        let Watched { memory, program, bias, .. } = &*self.process;
        memory.word(program.executable.code_start.wrapping_add(*bias))?;

        let mut changes = Vec::new();
        self.tasks.retain(|&id, known| {
            let is_gone = is_whole && known.listed != self.number;
            if known.timeout.share(&mut self.loops) {
                known.has_changed |= known.status.deadline.take().is_some();
            }
            if is_gone {
                changes.push(Change::Gone(id));
            } else if std::mem::take(&mut known.has_changed) {
                changes.push(Change::Found(id, known.status.clone()));
            }
            !is_gone
        });
        self.fewest = self.fewest.min(self.tasks.len());
        let threads = self.process.threads().clone();
        let workers =
            threads.values().filter(|thread| thread.is_worker(memory, program)).count() as u32;
        let census = Census { took: began.elapsed().as_nanos() as u64, is_whole, workers };
        self.settled =
            ran.filter(|_| is_whole && is_done && changes.is_empty()).map(|ran| (ran, census));
        changes.push(Change::End(census));
        Some(changes)
    }

    fn list(&mut self) -> bool {
        let Self { process, lists, examiner, tasks, number, .. } = self;
        let threads: Vec<_> = process.threads().values().copied().collect();
        let mut visits = 0;
        lists.walk(&process.memory, (&process.program, process.bias), &threads, |cell| {
            visits += 1;
            let Some(state) = cell.state() else { return visits < MAX_TASKS };
            let (future, hash) = (cell.vtable.future, FxBuildHasher.hash_one(cell.core()));
            let status = Status::unexamined(future, state);
            let known =
                tasks.entry(cell.id()).or_insert_with(|| KnownTask::new(cell.addr, status.clone()));
            known.listed = *number;
            if hash != known.hash {
                known.status.holds = None;
            }
            let alike =
                if state == TaskState::Idle { examiner.waits_like_another(cell) } else { None };
            if let Some(waits) = alike {
                known.examined = *number;
                let status = known.waiting(&process.memory, Some(cell), waits);
                known.see(status);
            } else if hash != known.hash || state != known.status.state {
                known.see(status);
            }
            known.hash = hash;
            visits < MAX_TASKS
        }) && visits < MAX_TASKS
    }

    /// Says whether there was time for all.
    fn examine(&mut self, budget: Duration) -> bool {
        let (began, stuck_budget) = (thread_cpu_time(), budget.max(BUDGET * STUCK_BUDGET_FACTOR));
        let is_due = |known: &KnownTask| {
            known.status.state == TaskState::Idle
                && known.examined != self.number
                && known.addr != 0
        };
        let due = self.tasks.iter().filter(|(_, known)| is_due(known));
        let rank = |(&id, known): (&TaskId, &KnownTask)| {
            (!known.status.may_be_stuck(), known.examined, id)
        };
        let mut queue: Vec<_> = due.map(rank).collect();
        queue.sort_unstable();

        let asks_holds = self.tasks.values().any(|known| known.status.waits_for_a_lock());
        let mut has_time = true;
        for (.., id) in queue {
            let Some(known) = self.tasks.get_mut(&id) else { continue };
            let Watched { memory, program, bias, .. } = &*self.process;
            let is_idle = |cell: &Cell| cell.id() == id && cell.state() == Some(TaskState::Idle);
            let addr = known.addr;
            let read = || Cell::read(memory, (program, *bias), addr, LIKELY_SIZE).filter(is_idle);
            // Without time for more, a new task may still be like one that was examined just now.
            if !has_time {
                let is_new = known.examined == 0 && self.examiner.has_shortcut(known.status.future);
                if is_new
                    && let Some(cell) = read()
                    && let Some(waits) = self.examiner.waits_like_another(&cell)
                {
                    let status = known.waiting(memory, Some(&cell), waits);
                    known.see(status);
                } else if known.status.may_be_stuck() {
                    known.forget_waits();
                }
                continue;
            }
            let mut look = || {
                let cell = read()?;
                if let Some(waits) = self.examiner.waits_like_another(&cell) {
                    return Some(known.waiting(memory, Some(&cell), waits));
                }
                let allowed = if known.status.may_be_stuck() { stuck_budget } else { budget };
                has_time = thread_cpu_time() < began + allowed;
                let waits = self.examiner.waits(memory, Suspended::Task(&cell))?;
                let mut status = known.waiting(memory, Some(&cell), waits);
                if status.may_be_stuck() && (asks_holds || status.waits_for_a_lock()) {
                    status.holds = Some(self.examiner.holds(memory, Suspended::Task(&cell)).into());
                }
                // If it has run meanwhile, the emulator has seen a mixture of two moments.
                (read()?.core() == cell.core()).then_some(status)
            };
            match look() {
                Some(status) => known.see(status),
                None => known.forget_waits(),
            }
            known.examined = self.number;
        }
        has_time
    }
}
