//! Time waited, by lock.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::Tally;
use crate::model::{Backtrace, FutexLabel, Role, Thread};
use crate::record::{Nanos, Pid};

/// At this many, the half that was waited for least is forgotten.
const MAX_LOCKS: usize = 8192;
const MAX_SITES: usize = 8;

#[derive(Clone, Default)]
pub struct Locks {
    pub by_key: FxHashMap<(Pid, Role, Identity), LockStats>,
    /// Waits and time, with those of the forgotten locks.
    pub by_role: FxHashMap<Role, (u64, Nanos)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Identity {
    Address(u64),
    /// Where the word belongs to the waiter or to the joined thread, the call site is all there is.
    Site(u64),
}

#[derive(Clone)]
pub struct LockStats {
    pub label: FutexLabel,
    pub waits: u64,
    pub time: Nanos,
    pub longest: Nanos,
    pub sites: Vec<(Rc<Backtrace>, u64, Nanos)>,
    pub waiters: Tally,
    pub wakers: Tally,
}

impl Locks {
    pub fn of(&mut self, pid: Pid, label: &FutexLabel) -> &mut LockStats {
        if self.by_key.len() >= MAX_LOCKS {
            let mut times: Vec<_> = self.by_key.values().map(|lock| lock.time).collect();
            let median = *times.select_nth_unstable(MAX_LOCKS / 2).1;
            self.by_key.retain(|_, lock| lock.time > median);
        }
        let by_site =
            label.site().filter(|_| label.word_is_the_waiters || label.role == Role::Join);
        let identity =
            by_site.map_or(Identity::Address(label.addr), |site| Identity::Site(site.0.offset));
        self.by_key.entry((pid, label.role, identity)).or_insert_with(|| LockStats {
            label: label.clone(),
            waits: 0,
            time: 0,
            longest: 0,
            sites: Vec::new(),
            waiters: Tally::default(),
            wakers: Tally::default(),
        })
    }

    pub fn count_wait(&mut self, waiter: &Rc<Thread>, label: &FutexLabel, time: Nanos) {
        let (waits, total) = self.by_role.entry(label.role).or_default();
        (*waits, *total) = (*waits + 1, total.saturating_add(time));
        let lock = self.of(waiter.pid, label);
        (lock.waits, lock.time, lock.longest) =
            (lock.waits + 1, lock.time.saturating_add(time), lock.longest.max(time));
        lock.waiters.add_thread(Some(waiter));
        let (Some(backtrace), Some(site)) = (&label.backtrace, label.site()) else { return };
        let is_here = |known: &Rc<Backtrace>| {
            known.site().is_some_and(|known| known.0.offset == site.0.offset)
        };
        if let Some((_, waits, total)) = lock.sites.iter_mut().find(|(known, ..)| is_here(known)) {
            (*waits, *total) = (*waits + 1, total.saturating_add(time));
        } else if lock.sites.len() < MAX_SITES {
            lock.sites.push((backtrace.clone(), 1, time));
        }
    }
}
