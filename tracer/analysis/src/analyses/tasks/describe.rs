//! One process's tasks as plain data.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tracer_record::escape::Escaped;
use tracer_record::{FutureId, Nanos, Pid, TaskId, TaskState, WaitKind};

use super::Settings;
use super::executor::{Entry, Executor, FutureTotals, Totals, Wait};
use super::{AsyncSnapshot, FutureRow, RuntimeRow, TaskFigures, TaskRow, TaskWaitRow, WaitGroup};
use crate::model::backtrace::Backtrace;
use crate::model::frame::Site;
use crate::model::histogram::Histogram;
use crate::model::snapshot::{Addr, FrameSnapshot};

const MAX_IDS: usize = 1000;
/// A timer of more than a day is how programs write "never".
const LONGEST_TIMEOUT: Nanos = 24 * 3600 * super::SECOND;

/// Many tasks have the same names and stacks, so their rows share those.
pub struct Describer {
    pid: Pid,
    now: Nanos,
    settings: Settings,
    names: FxHashMap<FutureId, (Arc<str>, Option<Arc<str>>)>,
    awaits: FxHashMap<Option<*const Backtrace>, Arc<[FrameSnapshot]>>,
}

impl Describer {
    pub fn new(pid: Pid, now: Nanos, settings: Settings) -> Self {
        Self { pid, now, settings, names: FxHashMap::default(), awaits: FxHashMap::default() }
    }

    pub fn task(&mut self, entry: &Entry) -> TaskRow {
        let names = entry.task.future().map(|future| {
            let shared = || (future.name.as_str().into(), future.place.as_deref().map(Arc::from));
            self.names.entry(future.id).or_insert_with(shared).clone()
        });
        let (future, place) = names.unzip();
        let status = entry.status.as_ref();
        let waits = status.and_then(|status| status.waits.as_ref());
        TaskRow {
            pid: self.pid,
            id: entry.task.id,
            block_on: status.and_then(|status| status.thread),
            future,
            place: place.flatten(),
            state: status.map_or(TaskState::Running, |status| status.state),
            age_ns: self.now.saturating_sub(entry.first_seen),
            at_least: entry.is_older_than_trace,
            waits: waits.map(|waits| waits.iter().map(|wait| self.wait(wait)).collect()),
            holds: status
                .iter()
                .flat_map(|it| it.holds.iter().chain(&it.unpolled))
                .copied()
                .map(Addr)
                .collect(),
            figures: self.figures(&entry.totals),
        }
    }

    fn wait(&mut self, Wait { kind, target, stack }: &Wait) -> TaskWaitRow {
        let describe =
            || stack.as_ref().map(|stack| stack.describe_own()).unwrap_or_default().into();
        let awaits =
            self.awaits.entry(stack.as_ref().map(Rc::as_ptr)).or_insert_with(describe).clone();
        let is_lock = matches!(kind, WaitKind::Mutex | WaitKind::RwLock | WaitKind::Semaphore);
        let (addr, task) =
            (target.filter(|_| is_lock).map(Addr), target.filter(|_| *kind == WaitKind::Task));
        TaskWaitRow { on: *kind, addr, task, awaits }
    }

    fn figures(&self, totals: &Totals) -> TaskFigures {
        let if_polled = |figure| self.settings.sees_polls.then_some(figure);
        TaskFigures {
            cpu_ns: self.settings.period.and(Some(totals.cpu)),
            calls: Some(totals.calls),
            blocked_ns: self.settings.sees_sleeps.then_some(totals.blocked),
            polls: if_polled(totals.polls),
            wakes: if_polled(totals.wakes),
            busy_ns: if_polled(totals.busy),
            scheduled_ns: if_polled(totals.scheduled),
        }
    }

    /// `entries` are its tasks that are not known to have ended.
    fn future(&mut self, future: &FutureTotals, entries: &[&Entry], has_census: bool) -> FutureRow {
        let kind = future.kind.as_ref().map(|(_, kind)| kind);
        let mut totals = future.totals;
        for entry in entries {
            totals.merge(&entry.totals);
        }
        let mut live: Vec<_> =
            entries.iter().copied().filter(|entry| entry.status.is_some()).collect();
        live.sort_unstable_by_key(|entry| (entry.first_seen, entry.task.id));
        // A blocking task is on no list.
        let is_counted = has_census && kind.is_some_and(|kind| !kind.is_blocking);
        FutureRow {
            pid: self.pid,
            name: kind.map(|kind| kind.name.clone()),
            place: kind.and_then(|kind| kind.place.clone()),
            blocking: kind.is_some_and(|kind| kind.is_blocking),
            spawned_at: future
                .spawned_at
                .as_ref()
                .and_then(|stack| stack.site())
                .map(Site::describe),
            seen: future.ended + entries.len() as u64,
            live: is_counted.then_some(live.len() as u64),
            oldest_ns: live.first().map(|entry| self.now.saturating_sub(entry.first_seen)),
            waiting: self.wait_groups(&live),
            figures: self.figures(&totals),
            poll_time: future.poll_time.distribution(),
            wake_to_poll: future.wake_to_poll.distribution(),
            growth: future.growth,
            ids: live.iter().take(MAX_IDS).map(|entry| entry.task.id).collect(),
        }
    }

    fn wait_groups(&mut self, live: &[&Entry]) -> Vec<WaitGroup> {
        let (mut groups, mut places) = (Vec::<WaitGroup>::new(), FxHashMap::default());
        for (entry, status) in live.iter().filter_map(|entry| Some((entry, entry.status.as_ref()?)))
        {
            let kinds = status
                .waits
                .as_ref()
                .map(|waits| waits.iter().fold(0u32, |set, wait| set | 1 << wait.kind as u8));
            let site = status.all_waits().first().and_then(|wait| wait.stack.as_ref()?.site_hash());
            let at = *places.entry((status.state as u8, kinds, site)).or_insert(groups.len());
            if at == groups.len() {
                let task = self.task(entry);
                let waits = task.waits.as_deref().unwrap_or_default();
                groups.push(WaitGroup {
                    on: task.doing(),
                    tasks: 0,
                    with_timeout: 0,
                    is_examined: task.waits.is_some(),
                    has_socket: waits.iter().any(|wait| wait.on == WaitKind::Socket),
                    awaits: waits.first().map(|wait| wait.awaits.clone()).unwrap_or_default(),
                });
            }
            groups[at].tasks += 1;
            let is_near = |deadline: Nanos| deadline.saturating_sub(self.now) <= LONGEST_TIMEOUT;
            groups[at].with_timeout += u64::from(status.deadline.is_some_and(is_near));
        }
        groups.sort_by_key(|group| Reverse(group.tasks));
        groups
    }
}

impl Executor {
    /// If any tasks are `chosen`, the lists are of those.
    pub(super) fn describe(&self, pid: Pid, now: Nanos, chosen: &[TaskId]) -> AsyncSnapshot {
        let mut describer = Describer::new(pid, now, self.settings);
        let is_chosen = |id: &TaskId| chosen.is_empty() || chosen.contains(id);
        let mut by_future: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for entry in self.tasks.values() {
            by_future.entry(entry.future_id()).or_default().push(entry);
        }
        for &id in self.futures.keys() {
            by_future.entry(id).or_default();
        }
        let none = FutureTotals::default();
        let mut futures = Vec::new();
        for (id, entries) in &by_future {
            let row =
                describer.future(self.futures.get(id).unwrap_or(&none), entries, self.censuses > 0);
            if row.seen > 0
                && (chosen.is_empty() || entries.iter().any(|entry| is_chosen(&entry.task.id)))
            {
                futures.push(row);
            }
        }
        futures.sort_by_key(|row| Reverse((row.live, row.seen)));

        let mut live: Vec<_> = self.tasks.values().filter(|entry| entry.status.is_some()).collect();
        let is_spawned =
            |entry: &&&Entry| entry.status.as_ref().is_some_and(|it| it.thread.is_none());
        let runtime = self.describe_runtime(pid, live.iter().filter(is_spawned).count());
        live.retain(|entry| is_chosen(&entry.task.id));
        let unlisted_tasks = live.len().saturating_sub(self.settings.max_listed) as u64;
        if unlisted_tasks > 0 {
            let rank =
                |entry: &&Entry| (Reverse((entry.totals.cpu, entry.totals.calls)), entry.task.id);
            live.select_nth_unstable_by_key(self.settings.max_listed, rank);
            live.truncate(self.settings.max_listed);
        }
        live.sort_unstable_by_key(|entry| entry.task.id);

        let mut stalls = self.stalls.describe(pid);
        stalls.retain(|stall| stall.tasks.iter().any(is_chosen));
        let recent_stalls =
            self.recent_stalls.iter().map(|(&tid, recent)| (pid, tid, recent.describe()));
        AsyncSnapshot {
            recent_stalls: recent_stalls.collect(),
            runtimes: vec![RuntimeRow { unlisted_tasks, ..runtime }],
            futures,
            tasks: live.into_iter().map(|entry| describer.task(entry)).collect(),
            stalls,
            cycles: self.cycles.clone(),
            fibers: Vec::new(),
        }
    }

    fn describe_runtime(&self, pid: Pid, live: usize) -> RuntimeRow {
        let escaped = |text: &String| Escaped(text.as_bytes()).to_string();
        let (mut poll_time, mut wake_to_poll) = (Histogram::default(), Histogram::default());
        for future in self.futures.values() {
            poll_time.merge(&future.poll_time);
            wake_to_poll.merge(&future.wake_to_poll);
        }
        RuntimeRow {
            pid,
            name: escaped(&self.runtime.name),
            hidden_because: self.runtime.hidden_because.as_ref().map(escaped),
            no_census_because: self.runtime.no_census_because.as_ref().map(escaped),
            workers: if self.workers > 0 { self.workers } else { self.busy_workers }.into(),
            censuses: self.censuses,
            longest_census_ns: (self.censuses > 0).then_some(self.longest_census),
            live: (self.censuses > 0).then_some(live as u64),
            unlisted_tasks: 0,
            poll_time: poll_time.distribution(),
            wake_to_poll: wake_to_poll.distribution(),
        }
    }
}
