//! The time that tasks have been suspended, by their futures and their chains of awaits.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use tracer_record::{Pid, WaitKind};

use super::actor::{Actor, ActorKey};
use super::step::{On, Wait};
use super::tasks::Status;
use super::{AwaitRow, Doing, StepRow, Time};
use crate::analyses::prelude::*;
use crate::model::WeighedStack;

/// Past this many rows, a new one loses its stack and its object.
const MAX_ROWS: usize = 4096;
/// The most rows that one task is remembered in, and the most holders of a lock that are looked at.
const MAX_PER_TASK: usize = 32;
const MAX_HOLDERS: usize = 8;

#[derive(Clone, Default)]
pub struct Awaits {
    rows: Vec<Row>,
    indices: FxHashMap<(Pid, Option<Rc<str>>, u64), usize>,
}

#[derive(Clone)]
struct Row {
    pid: Pid,
    future: Option<Rc<str>>,
    wait: Rc<Wait>,
    delays_work: bool,
    time: Nanos,
    for_clients: Nanos,
    tasks: u64,
    /// What the holders of the lock have been waiting for, by its place.
    holders: FxHashMap<u64, (Rc<Wait>, Nanos)>,
}

/// What there is to count of one suspended actor.
struct Suspension<'a> {
    pid: Pid,
    status: &'a Status,
    is_for_client: bool,
    is_for_peer: bool,
    holders: Vec<&'a Rc<Wait>>,
}

impl Awaits {
    fn index_of(&mut self, &Suspension { pid, status, .. }: &Suspension<'_>) -> usize {
        let (pid, future, wait) = match self.rows.len() {
            ..MAX_ROWS => (pid, status.future.clone(), status.wait.clone()),
            _ if let Some(&known) =
                self.indices.get(&(pid, status.future.clone(), status.wait.place())) =>
            {
                return known;
            }
            _ => (0, None, Wait::plain(status.wait.doing(), On::Words("others"))),
        };
        *self.indices.entry((pid, future.clone(), wait.place())).or_insert_with(|| {
            let (delays_work, time, for_clients, tasks, holders) = Default::default();
            self.rows.push(Row {
                pid,
                future,
                wait,
                delays_work,
                time,
                for_clients,
                tasks,
                holders,
            });
            self.rows.len() - 1
        })
    }

    fn add(&mut self, index: usize, suspension: &Suspension<'_>, time: Nanos, is_new_task: bool) {
        use WaitKind::*;
        let row = &mut self.rows[index];
        row.time = row.time.saturating_add(time);
        row.for_clients =
            row.for_clients.saturating_add(if suspension.is_for_client { time } else { 0 });
        row.tasks += u64::from(is_new_task);
        row.delays_work |= suspension.is_for_client
            || suspension.is_for_peer
            || matches!(suspension.status.kind, Some(Mutex | RwLock | Semaphore | Send));
        for &wait in &suspension.holders {
            if row.holders.len() < MAX_PER_TASK || row.holders.contains_key(&wait.place()) {
                let (_, sum) = row.holders.entry(wait.place()).or_insert_with(|| (wait.clone(), 0));
                *sum = sum.saturating_add(time);
            }
        }
    }
}

impl Time {
    /// Whether a client waits for the actor's answer.
    pub(super) fn has_waiting_client(&self, core: &Core, actor: &Actor) -> bool {
        let client = actor.client.and_then(|fd| core.descriptors.of(actor.process, fd));
        actor.open_requests > 0
            || client.is_some_and(|client| client.owes_answer())
            || actor.status.as_ref().is_some_and(|it| it.has_waiting_client(core, actor.process))
    }

    fn suspension(&self, core: &Core, key: ActorKey) -> Option<Suspension<'_>> {
        let actor = &self.actors[key];
        let (status, member) = (actor.status.as_deref()?, &self.processes[actor.process]);
        let is_chosen = core.wants.threads.tasks().is_empty()
            || core.wants.threads.tasks().contains(&status.found.id);
        let is_lock = matches!(status.wait.doing(), Doing::Lock | Doing::Semaphore);
        let holders = member.tasks.holders(status.target.filter(|_| is_lock)).take(MAX_HOLDERS);
        is_chosen.then(|| Suspension {
            pid: member.pid,
            status,
            is_for_client: self.has_waiting_client(core, actor),
            is_for_peer: status
                .socket(core, actor.process)
                .is_some_and(|(_, it)| it.awaits_answer()),
            holders: holders
                .filter_map(|it| Some(&self.actors.get(it)?.status.as_ref()?.wait))
                .collect(),
        })
    }

    pub(super) fn count_await(&mut self, core: &Core, key: ActorKey, time: Nanos) {
        let mut awaits = std::mem::take(&mut self.awaits);
        if let Some(suspension) = self.suspension(core, key).filter(|_| time > 0) {
            let index = suspension.status.row.get().unwrap_or_else(|| awaits.index_of(&suspension));
            suspension.status.row.set(Some(index));
            let counted_in = &self.actors[key].counted_in;
            let is_new = counted_in.len() < MAX_PER_TASK && !counted_in.contains(&index);
            awaits.add(index, &suspension, time, is_new);
            self.actors[key].counted_in.extend(is_new.then_some(index));
        }
        self.awaits = awaits;
    }

    /// With the suspensions that go on.
    fn awaits_until(&self, core: &Core, now: Nanos) -> Vec<Row> {
        let mut awaits = self.awaits.clone();
        for (key, actor) in
            self.actors.iter().filter(|(_, it)| it.thread.is_none() && it.path.end < now)
        {
            if let Some(suspension) = self.suspension(core, key) {
                let index =
                    suspension.status.row.get().unwrap_or_else(|| awaits.index_of(&suspension));
                awaits.add(
                    index,
                    &suspension,
                    now - actor.path.end,
                    !actor.counted_in.contains(&index),
                );
            }
        }
        // A socket that was named late has had a row under no name too.
        let mut merged = FxHashMap::<_, Row>::default();
        for row in awaits.rows {
            let add = |sum: &mut Row| {
                (sum.time, sum.tasks) =
                    (sum.time.saturating_add(row.time), sum.tasks.max(row.tasks));
                sum.for_clients = sum.for_clients.saturating_add(row.for_clients);
                sum.delays_work |= row.delays_work;
            };
            merged
                .entry((row.pid, row.future.clone(), row.wait.place()))
                .and_modify(add)
                .or_insert(row);
        }
        merged.into_values().collect()
    }

    pub(crate) fn awaited_stacks(&self, core: &Core, now: Nanos) -> Vec<WeighedStack> {
        let weighed = |Row { future, wait, time, .. }| WeighedStack {
            root: future
                .map_or("tasks that were not named".into(), |future| format!("tasks of {future}")),
            stack: wait
                .backtrace()
                .cloned()
                .unwrap_or_else(|| Backtrace::new(Vec::new(), false).into()),
            leaf: format!("[{}]", StepRow::new(&wait.step.borrow(), None, 0).what()),
            amount: time,
        };
        self.awaits_until(core, now).into_iter().map(weighed).collect()
    }

    pub(super) fn describe_awaits(&self, core: &Core, now: Nanos) -> Vec<AwaitRow> {
        let describe = |row: Row| {
            let mut holders: Vec<_> =
                row.holders.values().map(|(wait, time)| wait.row(*time)).collect();
            holders.sort_by_cached_key(|it| (Reverse(it.time_ns), it.to_string()));
            AwaitRow {
                pid: row.pid,
                future: row.future.as_deref().map(String::from),
                tasks: row.tasks.max(1),
                step: row.wait.row(row.time),
                delays_work: row.delays_work,
                for_clients_ns: row.for_clients,
                holders,
            }
        };
        let mut rows: Vec<_> = self.awaits_until(core, now).into_iter().map(describe).collect();
        rows.sort_by_cached_key(|row| {
            (Reverse(row.step.time_ns), row.step.to_string(), row.future.clone())
        });
        rows
    }
}
