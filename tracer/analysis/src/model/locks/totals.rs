//! Time waited, by lock.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use tracer_record::escape::Escaped;
use tracer_record::{Nanos, Pid, Tid};

use super::label::{Evidence, FutexLabel, LockId};
use super::owner;
use super::ranking::Ranking;
use crate::model::backtrace::Backtrace;
use crate::model::causes::{Hold, Holders};
use crate::model::recent_stalls::RecentStalls;
use crate::model::role::Role;
use crate::model::snapshot::{Addr, LockOwner, LockRole, LockSnapshot, SiteRow, Snapshot};
use crate::model::thread::{ImageKey, Thread};

/// At this many locks, the half that was waited for least is forgotten.
const MAX_LOCKS: usize = 8192;
/// At this many sites, a new one takes the place of the one that has waited least.
const MAX_SITES: usize = 32;
/// The program cannot take a library's private lock, so it is the library's if that does this part of the
/// waiting. The rest may be the library's too, inlined into the program's functions.
const LIBRARYS_PART: Nanos = 4;

/// A wait, or the part of it that one call took.
pub struct Finished<'a> {
    pub waiter: &'a Rc<Thread>,
    pub label: &'a FutexLabel,
    /// The length of this part, and of the whole wait so far.
    pub time: Nanos,
    pub age: Nanos,
    /// The span of the whole wait, with any part from before the totals began.
    pub whole: Range<Nanos>,
    /// How many waits it adds: none if an earlier part has been counted, and more if it stands for others.
    pub waits: u64,
    /// Who ended it. `Some(None)` is a timer or an untraced task.
    pub waker: Option<Option<&'a Rc<Thread>>>,
}

/// A freed lock's address may become another's unseen, so the role is part of the key.
type Key = (Pid, ImageKey, Role, LockId);

fn key(thread: &Thread, label: &FutexLabel) -> Key {
    (thread.pid, thread.image(), label.role, label.lock.canonical())
}

#[derive(Default)]
pub struct LockTotals {
    by_lock: FxHashMap<Key, Lock>,
    /// Waits and time, with those of the forgotten locks.
    by_role: FxHashMap<Role, (u64, Nanos)>,
}

#[derive(Clone)]
struct Lock {
    /// That of its first wait.
    label: FutexLabel,
    waits: u64,
    time: Nanos,
    longest: Nanos,
    longest_wait: (Tid, Nanos),
    sites: Vec<Site>,
    waiters: Ranking,
    wakers: Ranking,
    holders: Holders,
    recent: RecentStalls,
}

#[derive(Clone)]
struct Site {
    /// The program's function may reach the lock through several of a library's.
    key: (u64, Option<u64>),
    backtrace: Rc<Backtrace>,
    waits: u64,
    time: Nanos,
}

impl LockTotals {
    pub fn count(&mut self, wait: &Finished<'_>) {
        count_role(&mut self.by_role, wait);
        self.lock(wait.waiter, wait.label).count(wait);
    }

    pub fn count_hold(&mut self, holder: &Thread, label: &FutexLabel, hold: Hold) {
        self.lock(holder, label).holders.add(hold);
    }

    fn lock(&mut self, thread: &Thread, label: &FutexLabel) -> &mut Lock {
        if self.by_lock.len() >= MAX_LOCKS {
            let mut times: Vec<_> = self.by_lock.values().map(|lock| lock.time).collect();
            let median = *times.select_nth_unstable(MAX_LOCKS / 2).1;
            self.by_lock.retain(|_, lock| lock.time > median);
        }
        self.by_lock.entry(key(thread, label)).or_insert_with(|| Lock::new(label))
    }

    pub fn describe(&self, under_way: &[Finished<'_>], out: &mut Snapshot) {
        let mut by_role = self.by_role.clone();
        let mut locks: FxHashMap<Key, Cow<'_, Lock>> =
            self.by_lock.iter().map(|(&key, lock)| (key, Cow::Borrowed(lock))).collect();
        for wait in under_way {
            count_role(&mut by_role, wait);
            let lock = locks
                .entry(key(wait.waiter, wait.label))
                .or_insert_with(|| Cow::Owned(Lock::new(wait.label)));
            lock.to_mut().count(wait);
        }
        // `--thread` may have left out all the waiters of a lock whose holds were counted.
        locks.retain(|_, lock| lock.waits > 0 || lock.time > 0);
        out.locks = locks.iter().map(|(&(pid, ..), lock)| lock.describe(pid)).collect();
        out.locks.sort_by_key(|lock| (Reverse(lock.wait_ns), lock.addr));
        let rows =
            by_role.into_iter().map(|(role, (waits, wait_ns))| LockRole { role, waits, wait_ns });
        out.lock_roles = rows.collect();
        out.lock_roles.sort_by_key(|row| (Reverse(row.wait_ns), row.role));
    }
}

fn count_role(by_role: &mut FxHashMap<Role, (u64, Nanos)>, wait: &Finished<'_>) {
    let (waits, time) = by_role.entry(wait.label.role).or_default();
    *waits += wait.waits;
    *time = time.saturating_add(wait.time);
}

impl Lock {
    fn new(label: &FutexLabel) -> Self {
        Self {
            label: label.clone(),
            waits: 0,
            time: 0,
            longest: 0,
            longest_wait: (0, 0),
            sites: Vec::new(),
            waiters: Ranking::default(),
            wakers: Ranking::default(),
            holders: Holders::default(),
            recent: RecentStalls::default(),
        }
    }

    fn count(&mut self, wait: &Finished<'_>) {
        let waits = wait.waits;
        self.waits += waits;
        self.time = self.time.saturating_add(wait.time);
        let Range { start, end } = wait.whole;
        if wait.age >= self.longest {
            (self.longest, self.longest_wait) = (wait.age, (wait.waiter.tid(), start));
        }
        self.recent.add(start, end.saturating_sub(start), wait.label.backtrace.as_ref());
        self.waiters.add(Some(wait.waiter), waits, wait.time);
        if let Some(waker) = wait.waker {
            let wakes = waits.max(1);
            self.wakers.add(waker, wakes, wait.age.saturating_mul(wakes));
        }
        let Some(backtrace) = &wait.label.backtrace else { return };
        let Some(hash) = backtrace.site_hash() else { return };
        let key = (hash, backtrace.caller().map(|caller| caller.function_key));
        if let Some(site) = self.sites.iter_mut().find(|site| site.key == key) {
            site.waits += waits;
            site.time = site.time.saturating_add(wait.time);
            return;
        }
        if self.sites.len() == MAX_SITES {
            self.sites.sort_by_key(|site| Reverse(site.time));
            self.sites.pop();
        }
        self.sites.push(Site { key, backtrace: backtrace.clone(), waits, time: wait.time });
    }

    /// Most wait time first.
    fn describe_sites(&self) -> Vec<SiteRow> {
        let mut rows = Vec::<SiteRow>::new();
        for Site { backtrace, waits, time, .. } in &self.sites {
            let Some(site) = backtrace.site().map(|site| site.describe()) else { continue };
            match rows.iter_mut().find(|row| row.site == site) {
                Some(row) => {
                    row.waits += waits;
                    row.wait_ns = row.wait_ns.saturating_add(*time);
                }
                None => rows.push(SiteRow { site, waits: *waits, wait_ns: *time }),
            }
        }
        rows.sort_by_key(|row| Reverse(row.wait_ns));
        rows
    }

    fn owner(&self) -> Option<LockOwner> {
        if !matches!(self.label.role, Role::Mutex | Role::RwLock) {
            return None;
        }
        let by_library = self
            .sites
            .iter()
            .filter_map(|site| Some((owner::taken_by(&site.backtrace)?, site.time)));
        let time = by_library.clone().map(|(_, time)| time).fold(0, Nanos::saturating_add);
        let taker =
            by_library.max_by_key(|&(_, time)| time).filter(|_| time >= self.time / LIBRARYS_PART);
        owner::describe(self.label.variable.as_deref(), taker.map(|(frame, _)| frame))
    }

    fn describe(&self, pid: Pid) -> LockSnapshot {
        let label = &self.label;
        let sites = self.describe_sites();
        let (waiters, waiters_omitted) = self.waiters.top();
        let (wakers, wakers_omitted) = self.wakers.top();
        let unnamed_site = label.backtrace.as_ref().is_some_and(|stack| stack.lacks_names());
        LockSnapshot {
            pid,
            addr: Addr(label.lock.addr),
            role: label.role,
            contention: label.role.is_contention(),
            evidence: label.evidence.name(),
            guess: if let Evidence::Arguments(guess) = label.evidence { Some(guess) } else { None },
            variable: label.variable.as_ref().map(|name| Escaped(name.as_bytes()).to_string()),
            waits: self.waits,
            wait_ns: self.time,
            longest_ns: self.longest,
            longest_wait: self.longest_wait,
            site: sites.first().map(|row| row.site.clone()),
            sites,
            owner: self.owner(),
            lacks_symbols: unnamed_site,
            waiters,
            waiters_omitted,
            wakers,
            wakers_omitted,
            holders: self.holders.describe(),
            recent_waits: self.recent.describe(),
        }
    }
}
