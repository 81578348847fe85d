//! The long waits that go on now, and who could end them.
//!
//! A long wait is no fault by itself: an idle server has nothing else. It is one where the main thread or
//! a client is waiting for it, and it is for something that somebody owes, such as the answer to a request.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use tracer_record::{TaskState, WaitKind};
use tracer_syscall::{descriptors, nr};

use super::actor::{Actor, ActorKey, Blocker};
use super::step::{On, Step, Wait};
use super::threads::{Sleep, Track};
use super::{
    DeadRuntime, Doing, FullPool, Origin, Owed, Party, Present, StepRow, StuckWait, Time, Timeout,
};
use crate::analyses::prelude::*;
use crate::model::descriptors::Descriptor;

/// A wait is long from a quarter of the trace, within these bounds. One that began before the trace is long sooner.
pub const MIN_WAIT: Nanos = 750_000_000;
pub const SURE_WAIT: Nanos = 5_000_000_000;
const MIN_WAIT_IF_FOUND: Nanos = 400_000_000;
pub const MAX_FOUND: usize = 64;
const MAX_LOCKS_FOLLOWED: usize = 8;

/// One process at one moment.
struct Scene<'a> {
    time: &'a Time,
    core: &'a Core,
    process: &'a Process,
    now: Nanos,
    /// The thread that holds each lock, as far as blocked threads have been inspected.
    lock_holders: FxHashMap<u64, ActorKey>,
}

/// The wait that an actor is in.
struct OpenWait<'a> {
    wait: &'a Rc<Wait>,
    since: Nanos,
    at_least: bool,
}

impl Time {
    pub(super) fn present(&self, core: &Core, process: &Process, now: Nanos) -> Present {
        if now.saturating_sub(self.since) < MIN_WAIT_IF_FOUND
            || now.saturating_sub(self.processes[process.key].began) < MIN_WAIT_IF_FOUND
        {
            return Present::default();
        }
        let mut scene =
            Scene { time: self, core, process, now, lock_holders: FxHashMap::default() };
        let holds = scene.tracks().flat_map(|track| {
            let inspection =
                core.calls.current(&track.thread).and_then(|call| call.inspection.as_ref());
            inspection
                .into_iter()
                .flat_map(|it| &it.described.holds)
                .map(|(it, _)| (it.addr, track.current))
        });
        scene.lock_holders = holds.collect();
        Present {
            stuck: scene.stuck(),
            full_pools: scene.full_pool().into_iter().collect(),
            dead_runtimes: scene.dead_runtime().into_iter().collect(),
            outages: self.outage(core, process, now).into_iter().collect(),
            silent_connections: self.silent_connections(core, process, now).into_iter().collect(),
        }
    }

    /// The descriptors of an attached process are named only after its threads have been found.
    pub(super) fn name_found_sleeps(&mut self, core: &Core, process: &Process) {
        for track in self.threads.values().filter(|track| track.thread.pid == process.pid) {
            if let Some((sleep, call)) = track
                .sleep
                .as_ref()
                .filter(|it| !it.is_parked)
                .zip(core.calls.current(&track.thread))
            {
                sleep.wait.step.replace(Step::asleep_in(core, &track.thread, Some(call)));
            }
        }
    }
}

impl<'a> Scene<'a> {
    fn tracks(&self) -> impl Iterator<Item = &'a Track> + use<'a> {
        let pid = self.process.pid;
        self.time.threads.values().filter(move |track| track.thread.pid == pid)
    }

    fn sleep_of(&self, actor: &Actor) -> Option<&'a Sleep> {
        self.time.threads[actor.thread?].open_sleep()
    }

    fn is_long(&self, since: Nanos, at_least: bool) -> bool {
        let least = (self.now.saturating_sub(self.time.since) / 4).clamp(MIN_WAIT, SURE_WAIT);
        self.now.saturating_sub(since) >= if at_least { MIN_WAIT_IF_FOUND } else { least }
    }

    fn long_wait(&self, key: ActorKey) -> Option<OpenWait<'a>> {
        let actor = &self.time.actors[key];
        let open = match (self.sleep_of(actor), actor.status.as_ref()) {
            (Some(sleep), _) => {
                OpenWait { wait: &sleep.wait, since: sleep.began, at_least: sleep.was_found }
            }
            (_, Some(status)) if actor.thread.is_none() => OpenWait {
                wait: &status.wait,
                since: status.since,
                at_least: status.is_older_than_trace,
            },
            _ => return None,
        };
        self.is_long(open.since, open.at_least).then_some(open)
    }

    /// The last of those whom the actor waits for, through joins, channels and locks.
    fn end_of_chain(&self, mut key: ActorKey) -> ActorKey {
        for _ in 0..MAX_LOCKS_FOLLOWED {
            let chain = self.time.chain(self.core, key, None).into_iter();
            key = chain
                .take_while(|it| !matches!(it, Blocker::Guess(_)))
                .last()
                .map_or(key, Blocker::actor);
            match self
                .holder(key)
                .filter(|_| self.long_wait(key).is_some() && self.withheld(key).is_none())
            {
                Some(holder) if holder != key => key = holder,
                _ => break,
            }
        }
        key
    }

    fn holders(&self, actor: &Actor) -> impl Iterator<Item = ActorKey> + use<'a> {
        let lock =
            actor.status.as_ref().filter(|_| actor.thread.is_none()).and_then(|it| it.target);
        self.time.processes[actor.process].tasks.holders(lock)
    }

    fn holder(&self, key: ActorKey) -> Option<ActorKey> {
        let actor = &self.time.actors[key];
        let of_thread = || {
            let call = self.core.calls.current(&self.time.threads[actor.thread?].thread)?;
            let About::Wait(label) = &call.about else { return None };
            self.lock_holders.get(&label.lock.addr).copied()
        };
        self.holders(actor).next().or_else(of_thread)
    }

    /// The task that has what the actor waits for, if it does not take it, or all holders wait for more.
    fn withheld(&self, key: ActorKey) -> Option<Owed> {
        let actor = &self.time.actors[key];
        let target = actor.status.as_ref()?.target?;
        let statuses = || {
            self.holders(actor).filter_map(|it| {
                Some((self.time.actors.get(it)?.status.as_ref()?, self.long_wait(it)))
            })
        };
        let unpolled = statuses()
            .find(|(status, wait)| wait.is_some() && status.found.unpolled.contains(&target));
        let all_want_more =
            statuses().all(|(status, wait)| wait.is_some() && status.target == Some(target));
        let is_unpolled = unpolled.is_some();
        let (status, _) = unpolled.or_else(|| statuses().next().filter(|_| all_want_more))?;
        Some(Owed::Permit {
            task: status.found.id,
            future: status.future.as_deref().map(String::from),
            stack: status.wait.row(0).stack,
            is_unpolled,
        })
    }

    /// Async code blocks its thread on a channel, while a task that has been woken gets no thread to run on, or
    /// no thread is left to wake any.
    fn starved_task(&self, actor: &Actor, open: &OpenWait<'_>) -> Option<Owed> {
        let (track, tasks) =
            (&self.time.threads[actor.thread?], &self.time.processes[actor.process].tasks);
        // Beside workers, the thread in `block_on` runs no task.
        let runs_tasks = actor.is_task()
            || (tasks.workers == Some(1) && self.tracks().all(|it| it.current == it.own));
        if !(track.is_in_runtime && runs_tasks && open.wait.doing() == Doing::Channel)
            || track.open_sleep()?.is_parked
        {
            return None;
        }
        let ready = tasks.all().filter(|&it| self.long_wait(it).is_some());
        let ready = ready.filter_map(|it| self.time.actors[it].status.as_ref());
        let scheduled = ready.filter(|it| it.found.state == TaskState::Scheduled);
        let Some(status) = scheduled.min_by_key(|it| it.found.id) else {
            return (actor.is_task() && tasks.workers == Some(1)).then_some(Owed::Driver);
        };
        Some(Owed::Thread {
            task: status.found.id,
            future: status.future.as_deref().map(String::from),
        })
    }

    /// The main thread waits for a lock whose holder is not known, and nobody is at work who might release it.
    /// Any other thread may be an idle worker, which queues for the lock on its pool's channel.
    fn is_locked_out(&self, key: ActorKey, sleep: &Sleep) -> bool {
        let worked = self.time.processes[self.process.key].cpu - sleep.cpu_before;
        sleep.wait.doing() == Doing::Lock
            && self.time.main_actor(self.process.key) == Some(key)
            && self.holder(key).is_none()
            && self.core.visibility.cpu_samples
            && worked < self.now.saturating_sub(sleep.began) / 10
    }

    /// What is owed to an actor in a long wait, and since when.
    fn owed(&self, key: ActorKey, open: &OpenWait<'_>) -> Option<(Owed, Timeout)> {
        let actor = &self.time.actors[key];
        let reply = |fd, socket: &Descriptor| {
            let waited = socket.unanswered_for(self.now)?;
            let slowest =
                self.time.processes[actor.process].slowest_answers.get(&socket.endpoint(fd));
            let is_unusual = waited / 2 > slowest.copied().unwrap_or(0);
            let owed = if socket.is_connecting() { Owed::Connection } else { Owed::Reply };
            (is_unusual && self.is_long(self.now.saturating_sub(waited), open.at_least))
                .then_some(owed)
        };
        let Some(sleep) = self.sleep_of(actor) else {
            let status = actor.status.as_ref()?;
            let owed = match status.kind? {
                WaitKind::Socket => {
                    status.socket(self.core, actor.process).and_then(|(fd, it)| reply(fd, it))
                }
                WaitKind::Mutex | WaitKind::RwLock => {
                    self.withheld(key).or(self.holder(key).is_none().then_some(Owed::Unlock))
                }
                _ => self.withheld(key),
            };
            return Some((owed?, status.timeout(self.now)));
        };
        if let Some(owed) = self.starved_task(actor, open) {
            return Some((owed, Timeout::Unknown));
        }
        if self.is_locked_out(key, sleep) {
            return Some((Owed::Release, Timeout::Unknown));
        }
        let (call, socket) =
            (sleep.call?, sleep.fd.and_then(|fd| self.core.descriptors.of(actor.process, fd)));
        let is_write = descriptors::transfers(call, sleep.args)[0]
            .is_some_and(|it| it.direction == descriptors::Direction::Write);
        let owed = match open.wait.doing() {
            Doing::FileLock => return Some((Owed::FileLock, Timeout::None)),
            Doing::Socket if call == nr::CONNECT => Owed::Connection,
            Doing::Socket if is_write => Owed::Room,
            Doing::Socket => reply(sleep.fd?, socket?)?,
            _ => return None,
        };
        let has_timeout = match call {
            nr::POLL => Some(sleep.args[2] as i32 >= 0),
            nr::PPOLL => Some(sleep.args[2] != 0),
            _ => socket.and_then(|socket| socket.has_timeout),
        };
        Some((
            owed,
            has_timeout.map_or(Timeout::Unknown, |it| {
                if it { Timeout::Some(None) } else { Timeout::None }
            }),
        ))
    }

    fn stuck(&self) -> Vec<StuckWait> {
        let member = &self.time.processes[self.process.key];
        let is_task = |key: &ActorKey| matches!(self.time.actors[*key].party, Party::Task(..));
        let all: Vec<_> =
            self.tracks().map(|it| it.own).chain(member.tasks.all().filter(is_task)).collect();
        let of_main = self.time.main_actor(self.process.key).map(|main| self.end_of_chain(main));
        // Nothing shows who is to send on a thread's channel. In a program that serves nobody, it is taken
        // to be whoever is stuck.
        let main_waits_for_any = of_main
            .and_then(|it| self.long_wait(it))
            .is_some_and(|it| it.wait.doing() == Doing::Channel)
            && !self.core.descriptors.all(self.process.key).any(|(_, it)| it.is_serving());

        let mut places = FxHashMap::<u64, StuckWait>::default();
        for &waiter in all.iter().filter(|&&it| self.long_wait(it).is_some()).chain(&of_main) {
            let has_client = self.time.has_waiting_client(self.core, &self.time.actors[waiter]);
            // A lock that is never passed on stops all who come, whoever waits for them.
            let key = if has_client { self.end_of_chain(waiter) } else { waiter };
            let actor = &self.time.actors[key];
            let Some(open) = self.long_wait(key).filter(|_| actor.process == self.process.key)
            else {
                continue;
            };
            let Some((owed, timeout)) = self.owed(key, &open) else { continue };
            // A thread of its own that waits for a file lock is how a standby is written.
            let stops_main =
                of_main == Some(waiter) || (main_waits_for_any && !matches!(owed, Owed::FileLock));
            if !(stops_main
                || has_client
                || matches!(owed, Owed::Permit { .. } | Owed::Thread { .. }))
            {
                continue;
            }
            let place = if let Owed::Permit { task, .. } = owed { task } else { open.wait.place() };
            let stuck = places.entry(place).or_insert_with(|| StuckWait {
                pid: self.process.pid,
                parties: Vec::new(),
                step: open.wait.row(0),
                since: open.since,
                at_least: false,
                timeout,
                owed,
                stops_main: false,
                clients: 0,
            });
            stuck.parties.push(
                actor
                    .status
                    .as_ref()
                    .map_or(actor.party, |it| Party::Task(member.pid, it.found.id)),
            );
            stuck.since = stuck.since.min(open.since);
            stuck.at_least |= open.at_least;
            stuck.stops_main |= stops_main;
            stuck.clients += u64::from(has_client);
        }
        let mut all: Vec<_> = places.into_values().collect();
        for stuck in &mut all {
            stuck.step.time_ns = self.now - stuck.since;
            stuck.parties.sort_unstable();
            stuck.parties.dedup();
        }
        all.sort_by_key(|stuck| (Reverse(stuck.parties.len()), stuck.since, stuck.parties[0]));
        all.truncate(MAX_FOUND);
        all
    }

    fn full_pool(&self) -> Option<FullPool> {
        let sockets = || self.core.descriptors.all(self.process.key);
        let unserved = sockets().filter_map(|(fd, socket)| Some((fd, socket, socket.unserved()?)));
        let unserved: Vec<_> = unserved
            .filter(|&(.., (_, since))| self.now.saturating_sub(since) >= MIN_WAIT_IF_FOUND)
            .collect();
        let &(fd, listener, (_, since)) = unserved.iter().min_by_key(|(.., (_, since))| *since)?;

        let is_at_client = |sleep: &Sleep| {
            let socket = sleep.fd.and_then(|fd| self.core.descriptors.of(self.process.key, fd));
            socket.is_some_and(Descriptor::is_serving)
                && !matches!(sleep.call, Some(nr::ACCEPT | nr::ACCEPT4))
        };
        let servers = self
            .tracks()
            .filter(|it| it.serves_clients || it.open_sleep().is_some_and(is_at_client));
        let mut places = FxHashMap::<u64, (Vec<Party>, StepRow)>::default();
        for track in servers {
            // A thread stays with its client from one request to the next, however brief each silence is.
            let sleep = track.open_sleep()?;
            let wait = track.last_wait_for_client.as_ref().unwrap_or(&sleep.wait);
            let brief = OpenWait { wait, since: sleep.began, at_least: false };
            let open = self.long_wait(track.own).or(is_at_client(sleep).then_some(brief))?;
            let is_free = matches!(sleep.call, Some(nr::ACCEPT | nr::ACCEPT4))
                || matches!(open.wait.step.borrow().on, On::Call(call) if descriptors::is_poll(call))
                || (open.wait.doing() == Doing::Channel
                    && !self.time.has_waiting_client(self.core, &self.time.actors[track.own]));
            if is_free || track.is_in_runtime {
                return None;
            }
            let new = || (Vec::new(), open.wait.row(self.now - open.since));
            places
                .entry(open.wait.place())
                .or_insert_with(new)
                .0
                .push(Party::Thread(track.thread.tid()));
        }
        let mut occupants: Vec<_> = places.into_values().collect();
        occupants.sort_by_key(|(threads, _)| (Reverse(threads.len()), threads[0]));
        (!occupants.is_empty()).then(|| FullPool {
            pid: self.process.pid,
            listener: listener.listener(fd).to_string(),
            waiting: unserved.iter().map(|&(.., (clients, _))| u64::from(clients)).sum(),
            since,
            occupants,
        })
    }

    fn dead_runtime(&self) -> Option<DeadRuntime> {
        let member = &self.time.processes[self.process.key];
        let fork = match &member.origin {
            Origin::ForkOfRuntime(fork) => Some(fork),
            Origin::Fork if member.tasks.workers == Some(0) => None,
            Origin::Fork | Origin::Exec => return None,
        };
        let is_parked = |track: &&Track| {
            let stack = track.open_sleep().and_then(|sleep| sleep.wait.backtrace());
            stack.is_some_and(|it| {
                it.frames.iter().any(|frame| frame.path().starts_with("tokio::runtime::"))
            })
        };
        // A child that has started a runtime of its own has workers that are parked too.
        let mut parked = self.tracks().filter(is_parked);
        let track = parked
            .next()
            .filter(|it| parked.next().is_none() && it.thread.tid() == it.thread.pid)?;
        let sleep = track
            .open_sleep()
            .filter(|it| self.is_long(it.began, it.was_found) && it.call == Some(nr::FUTEX))?;
        Some(DeadRuntime {
            pid: self.process.pid,
            wait: sleep.wait.row(self.now - sleep.began),
            fork: fork.filter(|fork| fork.backtrace().is_some()).map(|fork| fork.row(0)),
        })
    }
}
