//! A thread's own code, or a task: something that runs, waits, and is waited for.

use tracer_record::WaitKind;

use super::path::{Party, Path, Spent};
use super::step::{On, Step, Wait};
use super::tasks::Status;
use super::threads::Sleep;
use super::{Doing, Time, scopes};
use crate::analyses::prelude::*;

slotmap::new_key_type! { pub struct ActorKey; }

/// How many of the newest pieces of a path stay apart. There may be a great many tasks.
const PIECES_OF_A_THREAD: usize = 256;
const PIECES_OF_A_TASK: usize = 32;
const LONGEST_CHAIN: usize = 32;

pub struct Actor {
    pub party: Party,
    pub process: ProcessKey,
    pub path: Path,
    /// The thread whose time is now this actor's. Without one it is suspended.
    pub thread: Option<ThreadKey>,
    /// What the census has last found it awaiting.
    pub status: Option<Box<Status>>,
    /// For a thread that is parked in a runtime, what stands for that until a census has looked.
    pub parked: Option<Rc<Wait>>,
    /// The connection from which it has last read a request.
    pub client: Option<i32>,
    /// The rows of the awaits that count it among their tasks.
    pub counted_in: Vec<usize>,
    /// From when and until when it was last suspended.
    pub last_suspension: (Nanos, Nanos),
    /// The requests that it has read and that are not answered yet, and those of them that `--endpoint` means.
    pub open_requests: u32,
    pub chosen_requests: u32,
}

/// Whom an actor waits for.
#[derive(Clone, Copy)]
pub enum Blocker {
    /// It waits for the other's end, and so for all that has led to that.
    Joined(ActorKey),
    /// Only what the other does during the wait matters.
    Sender(ActorKey),
    /// Nothing shows who will end the wait, but this one keeps the process busy meanwhile.
    Guess(ActorKey),
}

impl Blocker {
    pub fn actor(self) -> ActorKey {
        let (Self::Joined(key) | Self::Sender(key) | Self::Guess(key)) = self;
        key
    }
}

impl Actor {
    pub fn new(party: Party, process: ProcessKey, began: Nanos) -> Self {
        let (thread, status, parked, client, counted_in) = Default::default();
        Self {
            party,
            process,
            path: Path::beginning_at(began),
            thread,
            status,
            parked,
            client,
            counted_in,
            last_suspension: (0, 0),
            open_requests: 0,
            chosen_requests: 0,
        }
    }

    pub fn is_task(&self) -> bool {
        matches!(self.party, Party::Task(..))
    }

    pub fn take_up(&mut self, is_chosen: bool) {
        self.open_requests += 1;
        self.chosen_requests += u32::from(is_chosen);
    }

    pub fn put_down(&mut self, is_chosen: bool) {
        self.open_requests = self.open_requests.saturating_sub(1);
        self.chosen_requests = self.chosen_requests.saturating_sub(is_chosen.into());
    }

    pub fn park(&mut self, wait: &Rc<Wait>) {
        wait.step.replace(Step::new(Doing::Unknown, On::Words("async code")));
        (self.thread, self.parked) = (None, Some(wait.clone()));
    }

    /// What it waits for while it is suspended.
    pub fn awaited(&self) -> Option<&Rc<Wait>> {
        let status =
            self.status.as_ref().filter(|status| status.kind.is_some() || self.parked.is_none());
        status.map(|status| &status.wait).or(self.parked.as_ref())
    }

    #[inline]
    pub fn spend(&mut self, until: Nanos, spent: Spent) {
        self.path.extend(until, Some(self.party), spent);
        self.bound();
    }

    #[inline]
    pub fn bound(&mut self) {
        self.path.bound(match self.party {
            Party::Thread(_) => PIECES_OF_A_THREAD,
            Party::Task(..) => PIECES_OF_A_TASK,
        });
    }
}

impl Time {
    /// The actor's path with its present wait, and with the paths of those whom that waits for.
    pub(super) fn path_now(&self, core: &Core, key: ActorKey, now: Nanos) -> Path {
        self.path_through(self.chain(core, key, None), now)
    }

    /// What the actor waits for now, if it is there and waits.
    pub(super) fn present_wait(&self, key: ActorKey) -> Option<&Rc<Wait>> {
        let actor = self.actors.get(key)?;
        match actor.thread {
            Some(thread) => self.threads[thread].open_sleep().map(|sleep| &sleep.wait),
            None => actor.awaited(),
        }
    }

    /// An actor, whoever it waits for, and so on. `waker` has just ended the first one's wait.
    pub(super) fn chain(
        &self,
        core: &Core,
        key: ActorKey,
        waker: Option<ActorKey>,
    ) -> Vec<Blocker> {
        let mut chain = vec![Blocker::Joined(key)];
        let mut next = self.blocker(core, key, waker);
        while let Some(blocker) = next.filter(|_| chain.len() < LONGEST_CHAIN)
            && chain.iter().all(|known| known.actor() != blocker.actor())
        {
            chain.push(blocker);
            next = self.blocker(core, blocker.actor(), None);
        }
        chain
    }

    pub(super) fn path_through(&self, chain: Vec<Blocker>, now: Nanos) -> Path {
        let mut behind: Option<(Blocker, Path)> = None;
        for link in chain.into_iter().rev() {
            let actor = &self.actors[link.actor()];
            let mut path = actor.path.clone();
            let open = match actor.thread {
                Some(thread) => Some(self.threads[thread].open_state(&mut path)),
                None => actor.awaited().cloned().map(Spent::Waiting),
            };
            if let Some((blocker, other)) = behind.filter(|(_, other)| other.end > path.end) {
                let since = if matches!(blocker, Blocker::Joined(_)) { 0 } else { path.end };
                let own =
                    actor.awaited().and_then(|it| it.backtrace()).filter(|it| it.has_own_code());
                match own.filter(|_| matches!(blocker, Blocker::Sender(_))) {
                    Some(own) => path.follow_but(&other, since, |wait| wait.on_behalf_of(own)),
                    None => path.follow(&other, since),
                }
            }
            if let Some(spent) = open {
                path.extend(now, Some(actor.party), spent);
            }
            behind = Some((link, path));
        }
        behind.map_or_else(|| Path::beginning_at(now), |(_, path)| path)
    }

    fn blocker(&self, core: &Core, key: ActorKey, waker: Option<ActorKey>) -> Option<Blocker> {
        let actor = &self.actors[key];
        let blocker = match actor.thread {
            Some(thread) => {
                let track = &self.threads[thread];
                self.blocker_of_sleep(core, &track.thread, track.open_sleep()?)
            }
            None => self
                .task_in_the_way(actor, core)
                .or_else(|| self.blocker_of_await(key, actor, waker)),
        };
        blocker.filter(|blocker| self.actors.contains_key(blocker.actor()))
    }

    fn blocker_of_sleep(&self, core: &Core, thread: &Thread, sleep: &Sleep) -> Option<Blocker> {
        let member = &self.processes[thread.process.key];
        let at_work = |key: ThreadKey| self.threads.get(key).map(|track| track.current);
        let child = || {
            let children =
                self.processes.iter().filter(|(_, it)| it.parent == Some(thread.process.key));
            let named = core.processes.namespace(&thread.process).translate(sleep.args[0] as u32);
            let (child, _) =
                children.min_by_key(|(_, child)| (Some(child.pid) != named, child.began))?;
            self.main_actor(child)
        };
        let stack =
            || sleep.wait.backtrace().or_else(|| core.calls.current(thread)?.backtrace.as_ref());
        match sleep.wait.doing() {
            Doing::Child => match &sleep.joined {
                Some(joined) => Some(Blocker::Joined(self.threads.get(joined.key)?.own)),
                None => child().map(Blocker::Joined),
            },
            Doing::Pipe if sleep.fd != Some(0) => child().map(Blocker::Sender),
            Doing::Channel if stack().is_some_and(|it| scopes::is_end_of_scope(it)) => {
                self.last_active_in_scope(thread).map(Blocker::Joined)
            }
            Doing::Channel => {
                let waited =
                    core.threads.last_seen(&self.threads.get(member.last_sampled?)?.thread);
                let is_busy =
                    2 * (member.cpu - sleep.cpu_before) >= waited.saturating_sub(sleep.began);
                let has_run = member.cpu > sleep.cpu_before;
                at_work(member.last_sampled?).filter(|_| is_busy && has_run).map(Blocker::Guess)
            }
            _ => None,
        }
    }

    /// A task that sleeps on the thread of a `block_on` keeps that future from running.
    fn task_in_the_way(&self, actor: &Actor, core: &Core) -> Option<Blocker> {
        let Party::Thread(tid) = actor.party else { return None };
        let track = self.threads.get(core.threads.get(tid)?.key)?;
        (track.current != track.own && track.open_sleep().is_some())
            .then_some(Blocker::Sender(track.current))
    }

    fn blocker_of_await(
        &self,
        key: ActorKey,
        actor: &Actor,
        waker: Option<ActorKey>,
    ) -> Option<Blocker> {
        let (status, tasks) = (actor.status.as_ref()?, &self.processes[actor.process].tasks);
        let others = || {
            let sharers = tasks.sharers(status.target);
            sharers.filter(|&other| other != key && self.actors.contains_key(other))
        };
        match status.kind? {
            WaitKind::Task => status.target.and_then(|id| tasks.get(id)).map(Blocker::Joined),
            // Of a set's tasks, the one that has ended last has kept its joiner longest.
            WaitKind::AnyTask => {
                let rank = |&other: &ActorKey| {
                    let Actor { path, status, .. } = &self.actors[other];
                    let has_just_ended = status.is_none() && path.end > actor.path.end;
                    (
                        Some(other) == waker,
                        has_just_ended.then_some(path.end),
                        status.is_some(),
                        !path.start,
                    )
                };
                others().max_by_key(rank).map(Blocker::Joined)
            }
            WaitKind::Channel | WaitKind::Send | WaitKind::Notify | WaitKind::Other => {
                let mut live = others().filter(|&other| self.actors[other].status.is_some());
                let only = live.next().filter(|_| live.next().is_none());
                only.or(waker).map(Blocker::Sender)
            }
            _ => None,
        }
    }
}

impl Wait {
    /// What is left of a run once the program has begun to exit.
    pub fn exit() -> Rc<Self> {
        Self::plain(Doing::Kernel, On::Words("its exit"))
    }
}
