//! Accounts for all of the run's time: its critical path, what async code awaits, its phases, and its [requests].
//!
//! Each thread and each task is an [actor](actor), which carries the [path] that has led to its present.
//! A thread's time is [exact](threads), and it takes over the path of whoever wakes it. A task's time off
//! its thread is [sampled by the census](tasks). The critical path is that of the actor which ends the
//! program, or else that of the main thread, followed through whoever it waits for now.

mod actor;
mod awaits;
pub mod forked_runtime;
mod hooks;
mod output;
mod path;
mod phases;
pub mod pool_exhausted;
mod present;
mod requests;
mod scopes;
mod step;
pub mod stuck;
mod sum;
mod tasks;
#[cfg(test)]
mod tests;
mod threads;

use actor::{Actor, ActorKey};
use awaits::Awaits;
pub use output::*;
use path::Path;
use phases::Phases;
pub use requests::{
    CommandRow, EndpointRow, PeerRow, RequestReport, SlowRequest, connection_leak, delayed_ack,
    outage, slow_peer,
};
use rustc_hash::FxHashMap;
use slotmap::SlotMap;
use step::{On, Wait};
use tasks::TaskTable;
use threads::{Baton, Handoff, Track};
use tracer_record::Pid;

use crate::analyses::prelude::*;
use crate::model::descriptors::Endpoint;

#[derive(Default)]
pub struct Time {
    is_on: bool,
    /// The time that one of the timer's samples stands for.
    period: Nanos,
    sees_switches: bool,
    sees_wakes: bool,
    is_attached: bool,
    /// When the totals began.
    since: Nanos,
    usual: UsualWaits,
    actors: SlotMap<ActorKey, Actor>,
    threads: SecondaryMap<ThreadKey, Track>,
    processes: SecondaryMap<ProcessKey, Member>,
    /// Where wake-ups are not seen, the paths of those who have just ended somebody's wait.
    handoffs: FxHashMap<Handoff, Baton>,
    awaits: Awaits,
    phases: Phases,
    requests: requests::Totals,
    /// The latest process to end that nothing waits for, with its path.
    ending: Option<(Pid, Path)>,
    /// What the processes that have been ended were waiting for.
    last_waits: Present,
}

/// Waits that are too frequent to be made anew each time.
struct UsualWaits {
    queued: Rc<Wait>,
    for_worker: Rc<Wait>,
    unexamined: Rc<Wait>,
}

impl Default for UsualWaits {
    fn default() -> Self {
        Self {
            queued: Wait::plain(Doing::Queued, On::Nothing),
            for_worker: Wait::plain(Doing::Queued, On::Words("an async worker")),
            unexamined: Wait::plain(Doing::Unknown, On::Words(step::UNEXAMINED)),
        }
    }
}

/// One process.
#[derive(Default)]
struct Member {
    pid: Pid,
    began: Nanos,
    parent: Option<ProcessKey>,
    /// The first thread that is alive.
    main: Option<ThreadKey>,
    /// What steps call it, unless it is the command itself.
    title: Option<Rc<str>>,
    tasks: TaskTable,
    connections: requests::Connections,
    /// Its CPU time by the timer's samples, and the thread of the latest.
    cpu: Nanos,
    last_sampled: Option<ThreadKey>,
    /// The longest that each peer has taken to answer, where that was long.
    slowest_answers: FxHashMap<Endpoint, Nanos>,
    origin: Origin,
    /// Its path, from the moment that it has begun to exit.
    last_path: Option<Path>,
}

#[derive(Default)]
enum Origin {
    #[default]
    Exec,
    /// It was found to have made no exec since its fork.
    Fork,
    /// It was forked, in this call, from a process whose runtime had workers.
    ForkOfRuntime(Rc<Wait>),
}

impl Time {
    /// The process is exiting, by the hand of `exiter` if that is known. Its threads are about to be torn
    /// from their waits, so this is the last moment at which those can be seen.
    fn process_ends(&mut self, cx: &Context<'_>, process: &Process, exiter: Option<&Thread>) {
        if self.processes[process.key].last_path.is_some() {
            return;
        }
        // A watchdog has only slept, and it is the main thread that has taken too long.
        let exiter =
            exiter.map(|thread| &self.threads[thread.key]).filter(|it| !it.has_only_slept());
        let Some(actor) = exiter.map(|track| track.current).or(self.main_actor(process.key)) else {
            return;
        };
        let path = self.path_now(cx.core, actor, cx.ts);
        let parent = self.processes[process.key].parent.and_then(|it| self.processes.get(it));
        if parent.is_none_or(|parent| parent.last_path.is_some()) {
            self.ending = Some((process.pid, path.clone()));
        }
        if self.last_waits.stuck.len() < present::MAX_FOUND {
            let present = self.present(cx.core, process, cx.ts);
            self.last_waits.append(present);
        }
        self.keep_open_requests(cx.core, process.key, cx.ts);
        self.processes[process.key].last_path = Some(path);
    }

    fn main_actor(&self, process: ProcessKey) -> Option<ActorKey> {
        Some(self.threads.get(self.processes.get(process)?.main?)?.own)
    }

    fn critical_path(&self, core: &Core, now: Nanos) -> Option<(Pid, Path)> {
        let live = core.processes.iter().filter(|it| self.processes[it.key].last_path.is_none());
        let first_born = |process: &&Rc<Process>| {
            let main = self.processes[process.key].main.and_then(|main| self.threads.get(main));
            (!core.processes.is_root(process), main.map_or(u64::MAX, |it| it.thread.serial))
        };
        let of_live = live.min_by_key(first_born).and_then(|process| {
            Some((process.pid, self.path_now(core, self.main_actor(process.key)?, now)))
        });
        // What outlives the command for a moment has not kept anyone waiting.
        let is_over = |(_, path): &(Pid, Path)| now - path.end.min(now) <= (now - self.since) / 20;
        self.ending.clone().filter(|it| of_live.is_none() || is_over(it)).or(of_live)
    }
}

impl Analysis for Time {
    type Process = ();
    type Report = TimeReport;

    fn describe_process(&self, _: &Core, _: &Process, _: Nanos) {}

    fn report(&self, core: &Core, now: Nanos, _: Vec<&mut ()>, _: &mut Vec<String>) -> TimeReport {
        let now = now.max(self.since);
        let Some((pid, mut path)) = self.critical_path(core, now).filter(|_| self.is_on) else {
            return TimeReport::default();
        };
        let has_ended = self.ending.as_ref().is_some_and(|(ended, _)| *ended == pid);
        let rest =
            if has_ended { path::Spent::Waiting(Wait::exit()) } else { path::Spent::Unseen(None) };
        path.extend(now, None, rest);
        let sum = path.sum(self.since);
        let (legs, mut present) = (sum.legs(), self.last_waits.clone());
        for process in core.processes.iter().filter(|it| self.processes[it.key].last_path.is_none())
        {
            present.append(self.present(core, process, now));
        }
        TimeReport {
            critical_path: sum.steps(),
            awaits: self.describe_awaits(core, now),
            phases: if self.period > 0 { self.phases.describe(now, &legs) } else { Vec::new() },
            requests: self.describe_requests(core, now),
            pid,
            legs,
            present,
        }
    }
}
