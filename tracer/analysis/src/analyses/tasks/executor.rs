//! The tasks of one process, whichever of its runtimes they are on.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use tracer_record::{
    Census, Fact, FoundTask, FutureId, FutureKind, Nanos, Pid, Runtime, Shared, StackId, TaskId,
    TaskState, TaskWait, Tid, WaitKind,
};

use super::stalls::Stalls;
use super::{Growth, TaskCycle};
use super::{SECOND, Settings};
use crate::model::backtrace::Backtrace;
use crate::model::histogram::Histogram;
use crate::model::recent_stalls::RecentStalls;
use crate::model::task::{Future, Task};

/// Twice what a census lists.
const MAX_TASKS: usize = 1 << 21;
const MAX_FUTURES: usize = 1 << 14;
/// Nothing says that a task has ended unless a census has listed it. Others are taken to have, after this long.
const UNSEEN_FOR: Nanos = SECOND;
const MIN_ROUND: Nanos = SECOND / 8;

pub struct Executor {
    pub(super) runtime: Runtime,
    pub(super) settings: Settings,
    /// As the census has counted them, and the threads that have been seen to run async tasks.
    pub(super) workers: u32,
    pub(super) busy_workers: u32,
    pub(super) tasks: FxHashMap<TaskId, Entry>,
    /// Under `None` are the tasks that nothing has named.
    pub(super) futures: BTreeMap<Option<FutureId>, FutureTotals>,
    pub(super) stalls: Stalls,
    /// The latest long stalls of each worker.
    pub(super) recent_stalls: BTreeMap<Tid, RecentStalls>,
    pub(super) cycles: Vec<TaskCycle>,
    /// The listed tasks that only another task can wake.
    pub(super) dependent: FxHashSet<TaskId>,
    pub(super) censuses: u64,
    /// Cycles and growth are judged at one census in a round. How many have ended, and when the last did.
    pub(super) rounds: u64,
    last_round: Option<Nanos>,
    pub(super) longest_census: Nanos,
    /// How many tasks are in the runtime's queues, as the census of this time has it.
    pub(super) ready: u64,
    pub(super) last_census: Option<Nanos>,
    last_sweep: Nanos,
}

pub(super) struct Entry {
    pub task: Rc<Task>,
    pub first_seen: Nanos,
    last_seen: Nanos,
    pub is_older_than_trace: bool,
    pub status: Option<Status>,
    pub totals: Totals,
    /// Under `--polls`, when it was put in the queue.
    pub woken: Option<Nanos>,
}

/// What the census says of a task.
pub(super) struct Status {
    pub state: TaskState,
    pub waits: Option<Box<[Wait]>>,
    pub holds: Box<[u64]>,
    pub unpolled: Box<[u64]>,
    pub shares: Box<[Shared]>,
    pub thread: Option<Tid>,
    /// When its [timeout](FoundTask::timeout) runs out.
    pub deadline: Option<Nanos>,
    /// When this was first found to be so.
    pub since: Nanos,
    /// How many rounds had ended then, and when the task was first listed.
    pub census: u64,
    first_census: u64,
}

pub(super) struct Wait {
    pub kind: WaitKind,
    pub target: Option<u64>,
    pub stack: Option<Rc<Backtrace>>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Totals {
    pub cpu: Nanos,
    pub calls: u64,
    pub blocked: Nanos,
    pub polls: u64,
    pub wakes: u64,
    pub busy: Nanos,
    pub scheduled: Nanos,
}

#[derive(Default)]
pub(super) struct FutureTotals {
    pub kind: Option<(FutureKind, Rc<Future>)>,
    /// How many of its tasks have ended, and their totals.
    pub ended: u64,
    pub totals: Totals,
    pub listed: u64,
    pub growth: Growth,
    /// Those for `growth.ended` that this census has found gone, and the last. A runtime that shuts down ends
    /// all its tasks, so they count only once another census follows.
    just_ended: u64,
    last_ended: u64,
    pub spawned_at: Option<Rc<Backtrace>>,
    pub poll_time: Histogram,
    pub wake_to_poll: Histogram,
}

impl Totals {
    pub fn merge(&mut self, more: &Self) {
        for (sum, more) in [
            (&mut self.cpu, more.cpu),
            (&mut self.calls, more.calls),
            (&mut self.blocked, more.blocked),
            (&mut self.polls, more.polls),
            (&mut self.wakes, more.wakes),
            (&mut self.busy, more.busy),
            (&mut self.scheduled, more.scheduled),
        ] {
            *sum = sum.saturating_add(more);
        }
    }
}

impl Entry {
    pub fn future_id(&self) -> Option<FutureId> {
        self.task.future().map(|future| future.id)
    }
}

impl Status {
    pub fn all_waits(&self) -> &[Wait] {
        self.waits.as_deref().unwrap_or_default()
    }

    fn is_dependent(&self) -> bool {
        let is_for_a_task = |wait: &Wait| match wait.kind {
            WaitKind::Mutex | WaitKind::RwLock | WaitKind::Task => true,
            WaitKind::Channel | WaitKind::Send => {
                self.shares.iter().any(|it| it.is_all_known && Some(it.target) == wait.target)
            }
            _ => false,
        };
        !self.all_waits().is_empty() && self.all_waits().iter().all(is_for_a_task)
    }
}

impl Executor {
    pub(super) fn new(runtime: Runtime, settings: Settings) -> Self {
        let (tasks, futures, stalls, cycles, dependent) = Default::default();
        Self {
            runtime,
            settings,
            workers: 0,
            busy_workers: 0,
            tasks,
            futures,
            stalls,
            recent_stalls: BTreeMap::new(),
            cycles,
            dependent,
            censuses: 0,
            rounds: 0,
            last_round: None,
            longest_census: 0,
            ready: 0,
            last_census: None,
            last_sweep: 0,
        }
    }

    /// Adds the task if it is new, and there is room.
    pub(super) fn see(&mut self, ts: Nanos, id: TaskId) -> Option<&mut Entry> {
        if self.tasks.len() >= MAX_TASKS && !self.tasks.contains_key(&id) {
            return None;
        }
        let entry = self.tasks.entry(id).or_insert_with(|| Entry {
            task: Rc::new(Task {
                id,
                future: OnceCell::new(),
                is_name_awaited: self.settings.awaits_names,
            }),
            first_seen: ts,
            last_seen: ts,
            is_older_than_trace: self.settings.is_attached && self.censuses == 0,
            status: None,
            totals: Totals::default(),
            woken: None,
        });
        entry.last_seen = ts;
        Some(entry)
    }

    pub fn define_future(&mut self, kind: &FutureKind) {
        if self.futures.len() < MAX_FUTURES {
            self.futures.entry(Some(kind.id)).or_default().kind =
                Some((kind.clone(), Rc::new(Future::of(kind))));
        }
    }

    pub fn name(&mut self, ts: Nanos, id: TaskId, future: FutureId) {
        let kind = self.futures.get(&Some(future)).and_then(|totals| totals.kind.as_ref());
        if let Some(future) = kind.map(|(_, future)| future.clone())
            && let Some(entry) = self.see(ts, id)
        {
            entry.task.future.get_or_init(|| future);
        }
    }

    pub fn found(
        &mut self,
        ts: Nanos,
        found: &FoundTask,
        stack_of: impl Fn(StackId) -> Option<Rc<Backtrace>>,
    ) {
        self.name(ts, found.id, found.future);
        let wait = |wait: &TaskWait| Wait {
            kind: wait.kind,
            target: wait.target,
            stack: wait.stack.and_then(&stack_of),
        };
        let before = self.unlist(found.id);
        let status = Status {
            state: found.state,
            waits: found.waits.as_ref().map(|waits| waits.iter().map(wait).collect()),
            holds: found.holds.as_slice().into(),
            unpolled: found.unpolled.as_slice().into(),
            shares: found.shares.as_slice().into(),
            thread: found.thread,
            deadline: found.timeout.map(|timeout| ts.saturating_add(timeout)),
            since: ts,
            census: self.rounds,
            first_census: before.map_or(self.rounds, |before| before.first_census),
        };
        // Whatever it was thought to be stuck in, it has moved.
        self.cycles.retain(|cycle| cycle.members.iter().all(|member| member.id != found.id));
        let Some(entry) = self.tasks.get_mut(&found.id).filter(|entry| entry.future_id().is_some())
        else {
            return;
        };
        self.futures.entry(entry.future_id()).or_default().listed += 1;
        self.ready += u64::from(status.state == TaskState::Scheduled);
        if status.is_dependent() {
            self.dependent.insert(found.id);
        }
        entry.status = Some(status);
    }

    fn unlist(&mut self, id: TaskId) -> Option<Status> {
        let entry = self.tasks.get_mut(&id)?;
        let status = entry.status.take()?;
        self.futures.entry(entry.future_id()).or_default().listed -= 1;
        self.ready -= u64::from(status.state == TaskState::Scheduled);
        self.dependent.remove(&id);
        Some(status)
    }

    pub fn gone(&mut self, id: TaskId) {
        let status = self.unlist(id);
        let Some(entry) = self.tasks.remove(&id) else { return };
        let future = self.futures.entry(entry.future_id()).or_default();
        future.ended += 1;
        future.totals.merge(&entry.totals);
        future.just_ended +=
            u64::from(status.is_some_and(|status| self.rounds > status.first_census + 1));
    }

    pub fn census_ended(&mut self, ts: Nanos, pid: Pid, census: Census) {
        if self.last_round.is_none_or(|last| ts.saturating_sub(last) >= MIN_ROUND) {
            for future in self.futures.values_mut() {
                future.count_growth(ts, self.last_round.is_none());
            }
            self.find_cycles(ts, pid);
            (self.rounds, self.last_round) = (self.rounds + 1, Some(ts));
        }
        self.censuses += 1;
        self.workers = self.workers.max(census.workers);
        self.longest_census = self.longest_census.max(census.took);
        self.last_census = Some(ts);
    }

    pub(super) fn forget_ended_tasks(&mut self, ts: Nanos) {
        if ts.saturating_sub(self.last_sweep) < UNSEEN_FOR {
            return;
        }
        self.last_sweep = ts;
        // A census of very many tasks is rare, and a live one is to last until the next.
        let horizon = self
            .last_census
            .unwrap_or(ts)
            .saturating_sub(UNSEEN_FOR)
            .max(ts.saturating_sub(60 * UNSEEN_FOR));
        let has_ended = |entry: &&Entry| entry.status.is_none() && entry.last_seen < horizon;
        let ended: Vec<_> =
            self.tasks.values().filter(has_ended).map(|entry| entry.task.id).collect();
        for id in ended {
            self.gone(id);
        }
    }

    pub(super) fn restart_totals(&mut self) {
        self.stalls = Stalls::default();
        self.recent_stalls.clear();
        (self.last_census, self.last_round) = (None, None);
        self.tasks.retain(|_, entry| entry.status.is_some());
        for entry in self.tasks.values_mut() {
            entry.totals = Totals::default();
        }
        for future in self.futures.values_mut() {
            *future = FutureTotals {
                kind: future.kind.take(),
                listed: future.listed,
                ..FutureTotals::default()
            };
        }
    }

    /// The Records from which another model would know the same live tasks, each with its time.
    pub fn summarize(
        &self,
        id_of: impl Fn(Option<&Rc<Backtrace>>) -> Option<StackId>,
    ) -> Vec<(Nanos, Fact<'static>)> {
        let mut facts = vec![(0, Fact::Runtime(Box::new(self.runtime.clone())))];
        let kinds = self.futures.values().filter_map(|future| future.kind.as_ref());
        facts.extend(kinds.map(|(kind, _)| (0, Fact::Future(Box::new(kind.clone())))));
        for (&id, entry) in &self.tasks {
            let (Some(status), Some(future)) = (&entry.status, entry.future_id()) else { continue };
            let wait = |wait: &Wait| TaskWait {
                kind: wait.kind,
                target: wait.target,
                stack: id_of(wait.stack.as_ref()),
            };
            let waits = status.waits.as_ref().map(|waits| waits.iter().map(wait).collect());
            let timeout = status.deadline.map(|at| at.saturating_sub(entry.first_seen));
            let holds = status.holds.to_vec();
            let (state, thread) = (status.state, status.thread);
            let (unpolled, shares) = (status.unpolled.to_vec(), status.shares.to_vec());
            let found =
                FoundTask { id, future, state, waits, holds, timeout, thread, unpolled, shares };
            facts.push((entry.first_seen, Fact::TaskFound(Box::new(found))));
        }
        if let Some(ts) = self.last_census {
            // It takes two to know of a cycle. One that was not known yet must not come of this.
            let census =
                Census { took: self.longest_census, is_whole: true, workers: self.workers };
            let earlier = (!self.cycles.is_empty()).then(|| ts.saturating_sub(MIN_ROUND));
            facts.extend(earlier.into_iter().chain([ts]).map(|ts| (ts, Fact::Census(census))));
        }
        facts
    }
}

impl FutureTotals {
    fn count_growth(&mut self, ts: Nanos, is_first_census: bool) {
        let growth = &mut self.growth;
        if is_first_census {
            growth.from = self.listed;
        } else if self.listed > growth.peak {
            if growth.rises == 0 {
                growth.first_rise = ts;
            }
            growth.rises += 1;
            growth.last_rise = ts;
        }
        growth.peak = growth.peak.max(self.listed);
        growth.ended +=
            std::mem::replace(&mut self.last_ended, std::mem::take(&mut self.just_ended));
    }
}
