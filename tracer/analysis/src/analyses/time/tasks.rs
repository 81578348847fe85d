//! What each suspended task awaits, by the census.
//!
//! A census is a sample. What it finds a task awaiting is taken to hold from half-way since the census
//! before, or from when the task was last seen on a thread, until another is found.

use std::cell::Cell;

use rustc_hash::FxHashMap;
use tracer_record::{FoundTask, FutureId, TaskId, TaskState, TaskWait, WaitKind};

use super::actor::{Actor, ActorKey};
use super::path::{Party, Spent};
use super::step::{On, Step, Wait};
use super::{Doing, Time, Timeout};
use crate::analyses::prelude::*;
use crate::model::descriptors::Descriptor;

const MAX_TASKS: usize = 1 << 20;
/// A task that has ended, or that no census lists, is kept this long for whoever joins it.
const KEPT_FOR: Nanos = 1_000_000_000;
/// Attaching may itself wake a thread, which then parks again within this time.
const SETTLING: Nanos = 50_000_000;
/// A shorter wait is not followed to whoever ends it.
const MIN_FOLLOWED: Nanos = 1_000_000;

/// The tasks of one process.
#[derive(Default)]
pub struct TaskTable {
    actors: FxHashMap<TaskId, ActorKey>,
    futures: FxHashMap<FutureId, Rc<str>>,
    /// The tasks that have an end of each channel, or are in each set, that some task awaits.
    sharers: FxHashMap<u64, Vec<ActorKey>>,
    /// The tasks that hold each lock or semaphore that some task awaits.
    holders: FxHashMap<u64, Vec<ActorKey>>,
    pub last_census: Option<Nanos>,
    pub workers: Option<u32>,
    last_sweep: Nanos,
}

pub struct Status {
    pub found: FoundTask,
    pub future: Option<Rc<str>>,
    /// Of all that could wake the task, what it is most likely to be waiting for.
    pub wait: Rc<Wait>,
    pub kind: Option<WaitKind>,
    pub target: Option<u64>,
    /// Since when it is not known to have run.
    pub since: Nanos,
    pub is_older_than_trace: bool,
    pub deadline: Option<Nanos>,
    /// The index of its row among the awaits.
    pub row: Cell<Option<usize>>,
}

impl TaskTable {
    pub fn get(&self, id: TaskId) -> Option<ActorKey> {
        self.actors.get(&id).copied()
    }

    pub fn all(&self) -> impl Iterator<Item = ActorKey> {
        self.actors.values().copied()
    }

    pub fn sharers(&self, of: Option<u64>) -> impl Iterator<Item = ActorKey> {
        of.and_then(|it| self.sharers.get(&it)).into_iter().flatten().copied()
    }

    pub fn holders(&self, of: Option<u64>) -> impl Iterator<Item = ActorKey> {
        of.and_then(|it| self.holders.get(&it)).into_iter().flatten().copied()
    }

    pub fn define_future(&mut self, id: FutureId, title: String) {
        if self.futures.len() < MAX_TASKS {
            self.futures.insert(id, title.into());
        }
    }
}

impl Status {
    pub fn timeout(&self, now: Nanos) -> Timeout {
        /// A timer of more than a day is how programs write "never".
        const NEVER: Nanos = 24 * 3600 * 1_000_000_000;
        let left = self.deadline.map(|deadline| deadline.saturating_sub(now));
        match self.found.waits.iter().flatten().any(|wait| wait.kind == WaitKind::Timer) {
            true if left.is_none_or(|left| left < NEVER) => Timeout::Some(left),
            _ => Timeout::None,
        }
    }

    pub fn socket<'a>(&self, core: &'a Core, process: ProcessKey) -> Option<(i32, &'a Descriptor)> {
        socket_of(core, process, self.kind?, self.target)
    }

    /// Whether it also watches a connection whose client waits for an answer.
    pub fn has_waiting_client(&self, core: &Core, process: ProcessKey) -> bool {
        let waits = self.found.waits.iter().flatten();
        let mut sockets = waits.filter_map(|wait| socket_of(core, process, wait.kind, wait.target));
        sockets.any(|(_, socket)| socket.owes_answer())
    }
}

fn socket_of(
    core: &Core,
    process: ProcessKey,
    kind: WaitKind,
    token: Option<u64>,
) -> Option<(i32, &Descriptor)> {
    core.descriptors.by_token(process, token.filter(|_| kind == WaitKind::Socket)?)
}

fn step_of(
    core: &Core,
    process: ProcessKey,
    &TaskWait { kind, target, .. }: &TaskWait,
    since: Nanos,
) -> Step {
    let (doing, on) = match kind {
        WaitKind::Timer => return Step::new(Doing::Timer, On::Nothing),
        WaitKind::Socket => {
            let socket =
                socket_of(core, process, kind, target).filter(|(_, it)| it.is_known_at(since));
            let doing = socket.and_then(|(_, socket)| Doing::through(socket));
            let on = socket.map_or(On::Nothing, |(fd, socket)| On::Endpoint(socket.endpoint(fd)));
            return Step::new(doing.unwrap_or(Doing::Socket), on);
        }
        WaitKind::Channel => (Doing::Channel, "a message"),
        WaitKind::Send => (Doing::Channel, "room in a channel"),
        WaitKind::Notify => (Doing::Channel, "a notification"),
        WaitKind::Mutex => (Doing::Lock, "an async mutex"),
        WaitKind::RwLock => (Doing::Lock, "an async rwlock"),
        WaitKind::Semaphore => (Doing::Semaphore, "a semaphore"),
        WaitKind::Task | WaitKind::AnyTask => (Doing::Child, "another task"),
        WaitKind::Other => (Doing::Unknown, "a future of unknown kind"),
    };
    Step::new(doing, On::Words(on))
}

/// Of the branches of a `select!` or a connection, the least is the work. The rest are its timeout, its
/// shutdown signal, and its client, who may hang up.
fn rank(core: &Core, process: ProcessKey, wait: &TaskWait) -> u8 {
    let is_own = wait.stack.and_then(|id| core.stacks.get(id)).is_some_and(|it| it.has_own_code());
    let socket = socket_of(core, process, wait.kind, wait.target).map(|(_, socket)| socket);
    match wait.kind {
        WaitKind::Socket if socket.is_some_and(Descriptor::awaits_answer) => 0,
        WaitKind::Mutex | WaitKind::RwLock | WaitKind::Semaphore | WaitKind::Send => 1,
        WaitKind::Task | WaitKind::AnyTask => 2,
        WaitKind::Socket if socket.is_some_and(Descriptor::owes_answer) => 8,
        WaitKind::Socket if socket.is_some_and(Descriptor::is_serving) => 4,
        WaitKind::Socket | WaitKind::Channel if is_own => 3,
        WaitKind::Socket | WaitKind::Channel => 5,
        WaitKind::Timer if is_own => 6,
        WaitKind::Notify | WaitKind::Other if is_own => 7,
        WaitKind::Timer | WaitKind::Notify | WaitKind::Other => 9,
    }
}

impl Time {
    /// The actor of a task, which is added if it is new and there is room.
    pub(super) fn task(
        &mut self,
        process: ProcessKey,
        id: TaskId,
        began: Nanos,
    ) -> Option<ActorKey> {
        let member = &mut self.processes[process];
        if id == 0 || member.tasks.actors.len() >= MAX_TASKS {
            return member.tasks.get(id);
        }
        let new = || self.actors.insert(Actor::new(Party::Task(member.pid, id), process, began));
        Some(*member.tasks.actors.entry(id).or_insert_with(new))
    }

    /// Gives a suspended actor's time until `ts` to what it awaits. `waker` is the task that has ended that.
    pub(super) fn end_suspension(
        &mut self,
        core: &Core,
        key: ActorKey,
        ts: Nanos,
        waker: Option<ActorKey>,
    ) {
        self.count_suspension(core, key, ts, waker);
        if let Some(status) = &mut self.actors[key].status {
            (status.since, status.is_older_than_trace) = (ts, false);
        }
    }

    fn count_suspension(&mut self, core: &Core, key: ActorKey, ts: Nanos, waker: Option<ActorKey>) {
        let time = ts.saturating_sub(self.actors[key].path.end);
        if time == 0 {
            return;
        }
        self.count_await(core, key, time);
        let actor = &mut self.actors[key];
        actor.last_suspension = (actor.path.end, ts);
        // A task that serves requests does something else for each, so only a census of this very await counts.
        if actor.open_requests > 0
            && self.processes[actor.process].tasks.last_census < Some(actor.path.end)
        {
            return actor.spend(ts, Spent::Waiting(self.usual.unexamined.clone()));
        }
        let chain = if time >= MIN_FOLLOWED { self.chain(core, key, waker) } else { Vec::new() };
        if chain.len() > 1 {
            self.actors[key].path = self.path_through(chain, ts);
        }
        let actor = &mut self.actors[key];
        let wait = actor.awaited().unwrap_or(&self.usual.unexamined).clone();
        actor.spend(ts, Spent::Waiting(wait));
    }

    /// When a change that this census has found is taken to have happened.
    fn moment_of_change(&self, process: ProcessKey, ts: Nanos) -> Nanos {
        let last = self.processes[process].tasks.last_census;
        last.map_or(if self.is_attached { self.since } else { ts }, |last| {
            last.midpoint(ts).max(self.since)
        })
    }

    pub(super) fn task_found(&mut self, cx: &Context<'_>, process: ProcessKey, found: &FoundTask) {
        let (core, changed) = (cx.core, self.moment_of_change(process, cx.ts));
        let thread = found
            .thread
            .and_then(|tid| core.threads.get(tid))
            .filter(|it| it.process.key == process);
        if let Some(thread) = thread {
            self.processes[process].tasks.actors.insert(found.id, self.threads[thread.key].own);
            self.found_parked(thread.key);
        }
        let Some(key) = self.task(process, found.id, changed) else { return };
        if found.state == TaskState::Running && self.actors[key].status.is_some() {
            return;
        }
        let actor = &self.actors[key];
        let tasks = &self.processes[process].tasks;
        let has_run = tasks.last_census.is_none_or(|last| actor.path.end > last);
        let is_first_look = match thread {
            Some(_) => self.is_attached && actor.path.end <= self.since + SETTLING,
            None => self.is_attached && tasks.last_census.is_none(),
        };
        if actor.thread.is_none() && actor.status.is_some() && !has_run {
            self.count_suspension(core, key, changed, None);
        }

        let main = found.waits.iter().flatten().min_by_key(|wait| rank(core, process, wait));
        let wait = match (found.state, main) {
            (TaskState::Scheduled, _) => self.usual.for_worker.clone(),
            (_, Some(it)) => Wait::at(
                step_of(core, process, it, changed),
                it.stack.and_then(|id| core.stacks.get(id)),
            ),
            (_, None) => self.usual.unexamined.clone(),
        };
        let before = self.take_status(key);
        let same = before.filter(|before| before.found.waits == found.waits && main.is_some());
        let (actor, tasks) = (&mut self.actors[key], &mut self.processes[process].tasks);
        for shared in &found.shares {
            tasks.sharers.entry(shared.target).or_default().push(key);
        }
        for &lock in found.holds.iter().chain(&found.unpolled) {
            tasks.holders.entry(lock).or_default().push(key);
        }
        actor.status = Some(Box::new(Status {
            found: found.clone(),
            future: tasks.futures.get(&found.future).cloned(),
            wait,
            kind: main.map(|wait| wait.kind),
            target: main.and_then(|wait| wait.target),
            since: same.as_ref().map_or(actor.path.end, |same| same.since),
            is_older_than_trace: same.map_or(is_first_look, |same| same.is_older_than_trace),
            deadline: found.timeout.map(|left| cx.ts.saturating_add(left)),
            row: None.into(),
        }));
    }

    /// What it has shared stays on record if it has ended, since its joiner has yet to follow it.
    fn take_status(&mut self, key: ActorKey) -> Option<Box<Status>> {
        let actor = &mut self.actors[key];
        let (status, tasks) = (actor.status.take()?, &mut self.processes[actor.process].tasks);
        let shared = status.found.shares.iter().map(|it| it.target);
        shared.for_each(|target| forget(&mut tasks.sharers, target, key));
        let held = status.found.holds.iter().chain(&status.found.unpolled);
        held.for_each(|&lock| forget(&mut tasks.holders, lock, key));
        Some(status)
    }

    pub(super) fn task_gone(&mut self, cx: &Context<'_>, process: ProcessKey, id: TaskId) {
        let Some(key) = self.processes[process].tasks.get(id) else { return };
        let has_run = self.processes[process].tasks.last_census < Some(self.actors[key].path.end);
        if self.actors[key].thread.is_none() && !has_run {
            self.count_suspension(cx.core, key, self.moment_of_change(process, cx.ts), None);
        }
        let (status, tasks) = (self.take_status(key), &mut self.processes[process].tasks);
        if matches!(self.actors[key].party, Party::Thread(_)) {
            tasks.actors.remove(&id);
            return;
        }
        for shared in status.iter().flat_map(|status| &status.found.shares) {
            tasks.sharers.entry(shared.target).or_default().push(key);
        }
    }

    /// The sockets of the process have been listed, so some awaits can now be named.
    pub(super) fn name_sockets(&mut self, core: &Core, process: ProcessKey) {
        let statuses =
            self.processes[process].tasks.all().filter_map(|key| self.actors[key].status.as_ref());
        for status in statuses.filter(|status| status.wait.step.borrow().on == On::Nothing) {
            if let Some((fd, socket)) = status.socket(core, process) {
                status.wait.step.borrow_mut().on = On::Endpoint(socket.endpoint(fd));
                status.row.set(None);
            }
        }
    }

    pub(super) fn sweep_tasks(&mut self, now: Nanos) {
        for (_, member) in &mut self.processes {
            let TaskTable { actors, sharers, last_sweep, .. } = &mut member.tasks;
            if actors.is_empty() || now.saturating_sub(*last_sweep) < KEPT_FOR / 2 {
                continue;
            }
            *last_sweep = now;
            actors.retain(|_, &mut key| {
                let Actor { party, thread, status, path, .. } = &self.actors[key];
                let is_kept =
                    thread.is_some() || status.is_some() || now.saturating_sub(path.end) < KEPT_FOR;
                is_kept || matches!(party, Party::Thread(_)) || self.actors.remove(key).is_none()
            });
            sharers.values_mut().for_each(|keys| keys.retain(|&key| self.actors.contains_key(key)));
            sharers.retain(|_, keys| !keys.is_empty());
        }
    }

    /// For an exec, or the end of the process.
    pub(super) fn forget_tasks(&mut self, core: &Core, process: ProcessKey, ts: Nanos) {
        for key in self.processes[process].tasks.all().collect::<Vec<_>>() {
            self.count_last_await(core, key, ts);
            let actor = &mut self.actors[key];
            actor.status = None;
            if let Party::Task(..) = actor.party {
                if let Some(track) = actor.thread.map(|thread| &mut self.threads[thread]) {
                    track.current = track.own;
                }
                self.actors.remove(key);
            }
        }
        self.processes[process].tasks = TaskTable::default();
    }

    pub(super) fn forget_thread_actor(&mut self, core: &Core, key: ActorKey, ts: Nanos) {
        self.count_last_await(core, key, ts);
        if let Some(status) = self.take_status(key) {
            self.processes[self.actors[key].process].tasks.actors.remove(&status.found.id);
        }
        self.actors.remove(key);
    }

    fn count_last_await(&mut self, core: &Core, key: ActorKey, ts: Nanos) {
        if self.actors[key].thread.is_none() {
            self.count_await(core, key, ts.saturating_sub(self.actors[key].path.end));
        }
    }
}

fn forget(lists: &mut FxHashMap<u64, Vec<ActorKey>>, target: u64, key: ActorKey) {
    let Some(list) = lists.get_mut(&target) else { return };
    if let Some(at) = list.iter().position(|&other| other == key) {
        list.swap_remove(at);
    }
    if list.is_empty() {
        lists.remove(&target);
    }
}
