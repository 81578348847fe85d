//! Matches what threads would release with what threads wait for.
//!
//! A release is only a *claim* to hold a lock. It is believed unless its thread may be in a condvar, which
//! unlocks a mutex and leaves the guard where it is, or unless another claim contradicts it.

use rustc_hash::FxHashMap;
use tracer_record::{Release, ReleaseKind};
use tracer_syscall::futex::RWLOCK_READERS_WAITING;

use super::Waiter;
use crate::model::role::Role;
use crate::model::snapshot::{Blocker, FrameSnapshot, FutexWait, Party, Relation};

/// The value at which std parks a thread.
const PARKED: u32 = u32::MAX;

/// Where threads wait.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Queue {
    Word(u64),
    /// The queue with this key in parking_lot's table.
    Key(u64),
}

impl Queue {
    pub fn of(wait: &FutexWait) -> Self {
        wait.parking_key.map_or(Self::Word(wait.word), Self::Key)
    }
}

#[derive(Clone, Copy)]
pub struct Claim<'a> {
    party: Party,
    pub release: Release,
    stack: &'a [FrameSnapshot],
}

impl Claim<'_> {
    /// The queues of the threads that it keeps out.
    fn queues(&self) -> Vec<Queue> {
        let Release { kind, addr } = self.release;
        // std's writers wait on a word of their own. parking_lot's have a second key while readers leave.
        let (writers, second_key) = (addr.wrapping_add(4), addr.wrapping_add(1));
        match kind {
            ReleaseKind::Mutex | ReleaseKind::Once | ReleaseKind::Unpark => vec![Queue::Word(addr)],
            ReleaseKind::Write => vec![Queue::Word(addr), Queue::Word(writers)],
            ReleaseKind::Read => vec![Queue::Word(writers)],
            ReleaseKind::ParkingMutex
            | ReleaseKind::ParkingUpgradable
            | ReleaseKind::ParkingOnce
            | ReleaseKind::DashmapRead => vec![Queue::Key(addr)],
            ReleaseKind::ParkingWrite => vec![Queue::Key(addr), Queue::Key(second_key)],
            ReleaseKind::ParkingRead => vec![Queue::Key(second_key)],
            ReleaseKind::Descriptor => Vec::new(),
        }
    }

    /// Where readers queue behind a writer that waits for this claim.
    pub fn readers_queue(&self) -> Option<Queue> {
        match self.release.kind {
            ReleaseKind::Read => Some(Queue::Word(self.release.addr)),
            ReleaseKind::ParkingRead => Some(Queue::Key(self.release.addr)),
            _ => None,
        }
    }

    /// `waiter` is in one of its queues. Says whether it waits as one would for such a lock.
    fn keeps_out(&self, waiter: &Waiter<'_>, wait: &FutexWait) -> bool {
        let role = waiter.wait.role.unwrap_or(Role::Futex);
        let may_be = |wanted| role == wanted || role == Role::Futex;
        match self.release.kind {
            ReleaseKind::Mutex => may_be(Role::Mutex) && wait.value == 2,
            ReleaseKind::Once => may_be(Role::Once) && (3..=7).contains(&wait.value),
            ReleaseKind::Write => {
                may_be(Role::RwLock)
                    && (wait.word != self.release.addr || wait.value >= RWLOCK_READERS_WAITING)
            }
            // Any counter is released like this, and a condvar may lie after it.
            ReleaseKind::Read => {
                role == Role::RwLock || waiter.inspected().is_some_and(|it| it.is_rwlock_writer)
            }
            ReleaseKind::ParkingMutex => may_be(Role::Mutex),
            ReleaseKind::ParkingOnce => may_be(Role::Once),
            ReleaseKind::ParkingRead
            | ReleaseKind::ParkingWrite
            | ReleaseKind::ParkingUpgradable
            | ReleaseKind::DashmapRead => may_be(Role::RwLock),
            ReleaseKind::Unpark => wait.value == PARKED,
            ReleaseKind::Descriptor => false,
        }
    }

    pub fn blocker(&self) -> Blocker {
        let relation = match self.release.kind {
            ReleaseKind::Unpark => Relation::Sender,
            kind if kind.is_shared() => Relation::Reader,
            _ => Relation::Holder,
        };
        Blocker { party: self.party, relation, stack: self.stack.into() }
    }
}

#[derive(Default)]
pub struct Claims<'a>(FxHashMap<Queue, Vec<Claim<'a>>>);

impl<'a> Claims<'a> {
    /// The claims of one process that are believed.
    pub fn of(waiters: &[Waiter<'a>]) -> Self {
        let mut all = Self::default();
        for claim in waiters.iter().flat_map(Waiter::claims) {
            all.add(claim);
        }
        let mut believed = Self::default();
        for waiter in waiters.iter().filter(|waiter| !all.may_be_in_condvar(waiter)) {
            for claim in waiter.claims().filter(|claim| !may_be_relocking(waiter, claim)) {
                believed.add(claim);
            }
        }
        for claim in task_claims(waiters) {
            believed.add(claim);
        }
        believed
    }

    fn add(&mut self, claim: Claim<'a>) {
        for queue in claim.queues() {
            self.0.entry(queue).or_default().push(claim);
        }
    }

    fn matching(&self, waiter: &Waiter<'_>) -> Vec<Claim<'a>> {
        let Some(wait) = &waiter.wait.futex else { return Vec::new() };
        let in_queue = self.0.get(&Queue::of(wait)).into_iter().flatten();
        in_queue.filter(|claim| claim.keeps_out(waiter, wait)).copied().collect()
    }

    /// One claim, or several of readers.
    pub fn against(&self, waiter: &Waiter<'_>) -> Vec<Claim<'a>> {
        let claims = self.matching(waiter);
        let agree = claims.len() == 1 || claims.iter().all(|claim| claim.release.kind.is_shared());
        if agree { claims } else { Vec::new() }
    }

    fn may_be_in_condvar(&self, waiter: &Waiter<'_>) -> bool {
        match (waiter.wait.role, &waiter.wait.futex) {
            (Some(Role::Condvar | Role::Barrier), _) => true,
            // Nobody would release a condvar's word.
            (Some(Role::Futex), Some(wait)) => {
                let is_reader = wait.parking_key.is_none() && wait.value >= RWLOCK_READERS_WAITING;
                let is_writer = waiter.inspected().is_some_and(|it| it.is_rwlock_writer);
                let is_behind_writer = || {
                    let second = wait.parking_key.map(|key| Queue::Key(key.wrapping_add(1)));
                    let claims = second.and_then(|queue| self.0.get(&queue));
                    claims.is_some_and(|claims| {
                        claims.iter().any(|it| it.readers_queue() == Some(Queue::of(wait)))
                    })
                };
                !is_reader && !is_writer && self.matching(waiter).is_empty() && !is_behind_writer()
            }
            _ => false,
        }
    }
}

/// A thread that a condvar has woken waits for the mutex whose guard it still has.
fn may_be_relocking(waiter: &Waiter<'_>, claim: &Claim<'_>) -> bool {
    let Some(wait) = &waiter.wait.futex else { return false };
    let is_awaited = claim.queues().contains(&Queue::of(wait));
    // Without symbols, the source has ruled this out for std's condvar, and cannot for parking_lot's.
    let cannot_tell =
        claim.release.kind == ReleaseKind::ParkingMutex && waiter.wait.role == Some(Role::Futex);
    is_awaited && (wait.is_within_condvar || cannot_tell)
}

/// A task's claim stands while all its workers are in the waits in which it was made.
fn task_claims<'a>(waiters: &[Waiter<'a>]) -> Vec<Claim<'a>> {
    let mut witnesses = Vec::new();
    for hold in waiters.iter().filter_map(Waiter::inspected).flat_map(|it| &it.task_holds) {
        match witnesses.iter_mut().find(|(known, _)| *known == hold) {
            Some((_, count)) => *count += 1,
            None => witnesses.push((hold, 1)),
        }
    }
    let standing = witnesses.into_iter().filter(|(hold, count)| hold.workers == *count);
    standing
        .map(|(hold, _)| Claim { party: Party::Task(hold.task), release: hold.release, stack: &[] })
        .collect()
}

impl<'a> Waiter<'a> {
    fn claims(&self) -> impl Iterator<Item = Claim<'a>> + use<'a> {
        let party = Party::Thread(self.tid);
        let holds = self.inspected().into_iter().flat_map(|inspected| &inspected.holds);
        holds.map(move |(release, stack)| Claim { party, release: *release, stack })
    }
}
