//! Finds stalls in the snapshots of a running program, and tells a new one from one that goes on.
//!
//! A stall is a poll or a blocking call that holds up an async worker, or a wait for a lock. Waits
//! that overlap at one lock are one stall, however many threads run into it.

use std::collections::{HashMap, HashSet};

use tracer_analysis::findings::{Diagnosis, Finding, Kind};
use tracer_analysis::model::snapshot::{Addr, LockSnapshot, RecentStall};
use tracer_analysis::model::{Role, Snapshot};
use tracer_record::units::Span;
use tracer_record::{Nanos, Pid, Tid, Trigger, TriggerCause};

const MILLISECOND: Nanos = 1_000_000;
/// How old the model's knowledge of a stall may be, since it hears of one that goes on only at each
/// tick.
const STALENESS: Nanos = 200 * MILLISECOND;
/// A wait that goes on is judged once its process has been inspected, which shows whether the lock's
/// holder is idle. That takes at least the first time, and on a busy machine is awaited for the second.
const MIN_INSPECTION_TIME: Nanos = 1000 * MILLISECOND;
const MAX_INSPECTION_TIME: Nanos = 10_000 * MILLISECOND;
/// How long a stall is remembered. A new window has none of those that go on until it next hears of
/// them.
const REMEMBER_FOR: Nanos = 5000 * MILLISECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Worker(Tid),
    Lock(Addr),
}

#[derive(Clone, Copy, Debug)]
pub struct Stall {
    pub pid: Pid,
    pub place: Place,
    pub began: Nanos,
    /// The stall's end, or when it was last known to go on.
    pub until: Nanos,
}

impl Stall {
    pub fn may_go_on_at(&self, now: Nanos) -> bool {
        now.saturating_sub(self.until) < STALENESS
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        (self.pid, self.place) == (other.pid, other.place)
            && self.began < other.until
            && other.began < self.until
    }

    fn is_at_place_of(&self, finding: &Finding) -> bool {
        self.pid == finding.pid
            && match self.place {
                Place::Worker(tid) => finding.tids.contains(&tid),
                Place::Lock(addr) => finding.lock == Some(addr),
            }
    }

    /// Whether this stall is the worst case of `finding`.
    fn is_blamed_by(&self, finding: &Finding) -> bool {
        let time = self.began.saturating_sub(STALENESS)..self.until;
        self.is_at_place_of(finding) && finding.ts.is_some_and(|ts| time.contains(&ts))
    }
}

fn is_of_a_stall(finding: &Finding) -> bool {
    matches!(finding.kind, Kind::BlockingInAsync | Kind::LongPoll | Kind::LongHold)
}

/// A stall, with the rows of the snapshot that tell of it.
pub struct ObservedStall<'a> {
    pub stall: Stall,
    row: &'a RecentStall,
    lock: Option<&'a LockSnapshot>,
}

impl<'a> ObservedStall<'a> {
    /// Every stall in the snapshot, of any length and with the waits of idle pools. Those at locks come
    /// first.
    pub fn all(snapshot: &'a Snapshot) -> Vec<Self> {
        let sighting = |pid, place, row: &'a RecentStall, lock| {
            let (began, until) = (row.began_ns, row.began_ns.saturating_add(row.length_ns));
            Self { stall: Stall { pid, place, began, until }, row, lock }
        };
        let mut all = Vec::new();
        // An initialiser runs once, and there is nothing for the others to do but wait.
        for lock in snapshot.locks.iter().filter(|it| it.contention && it.role != Role::Once) {
            let waits = lock.recent_waits.iter();
            all.extend(
                waits.map(|row| sighting(lock.pid, Place::Lock(lock.addr), row, Some(lock))),
            );
        }
        for (pid, tid, rows) in &snapshot.analyses.tasks.recent_stalls {
            all.extend(rows.iter().map(|row| sighting(*pid, Place::Worker(*tid), row, None)));
        }
        all
    }

    /// Whether `--allow` covers every finding that could tell of this stall, and there is one.
    fn is_allowed(&self, diagnosis: &Diagnosis) -> bool {
        let is_there = |it: &&Finding| is_of_a_stall(it) && self.stall.is_at_place_of(it);
        let mut findings = diagnosis.findings.iter().filter(is_there).peekable();
        findings.peek().is_some() && findings.all(|finding| finding.is_allowed)
    }

    /// The stall that a finding is about, if it is about one.
    pub fn of_finding(all: &[Self], finding: &Finding) -> Option<Stall> {
        if !is_of_a_stall(finding) {
            return None;
        }
        let blamed = all.iter().filter(|it| it.stall.is_blamed_by(finding));
        blamed.max_by_key(|it| it.row.length_ns).map(|it| it.stall)
    }

    pub fn trigger(&self) -> Trigger {
        let site = self.row.site.as_ref().map(ToString::to_string);
        let cause = match self.stall.place {
            Place::Worker(tid) => TriggerCause::WorkerStall { tid, site },
            Place::Lock(Addr(addr)) => TriggerCause::LockWait { addr },
        };
        Trigger { pid: self.stall.pid, began: self.stall.began, length: self.row.length_ns, cause }
    }

    pub fn describe(&self, now: Nanos) -> String {
        let what = match self.lock {
            Some(lock) => format!("a thread has waited for {}", lock.title()),
            None => "an async worker has been held up".into(),
        };
        let so_far = if self.stall.may_go_on_at(now) { " or more" } else { "" };
        let site = self.row.site.as_ref().map_or(String::new(), |site| format!(", in {site}"));
        format!("{what} for {}{so_far}{site}", Span(self.row.length_ns))
    }

    fn awaits_inspection(&self, snapshot: &Snapshot) -> bool {
        let Some(lock) = self.lock else { return false };
        let threads = snapshot.threads.iter().filter(|it| it.pid == lock.pid && it.is_present());
        let mut waits = threads.filter_map(|thread| thread.wait.as_ref()).filter(|wait| {
            wait.addr == Some(lock.addr)
                && wait.is_untimed_futex()
                && wait.age_ns >= MIN_INSPECTION_TIME
        });
        let length = self.row.length_ns;
        length < MIN_INSPECTION_TIME
            || (length < MAX_INSPECTION_TIME && waits.any(|wait| wait.inspected.is_none()))
    }

    /// Whether this is only a pool's wait for work. In a common kind of pool, one worker waits for a
    /// job with the queue's lock held, and the rest wait for that lock. Where the holder is not known,
    /// it shows in that they wait in one function.
    fn is_idle(&self, snapshot: &Snapshot) -> bool {
        let Some(lock) = self.lock else { return false };
        let (idle, busy): (Vec<_>, Vec<_>) = lock.holders.iter().partition(|it| it.doing.is_idle());
        if busy.iter().any(|holder| holder.longest_ns >= self.row.length_ns / 2) {
            return false;
        }
        let is_for_work = |other: &&LockSnapshot| {
            other.pid == lock.pid
                && matches!(other.role, Role::Channel | Role::Condvar | Role::Park)
        };
        let mut for_work =
            snapshot.locks.iter().filter(is_for_work).flat_map(|it| &it.recent_waits);
        let is_beside =
            |wait: &RecentStall| wait.function.is_some() && wait.function == self.row.function;
        !idle.is_empty() || for_work.any(is_beside)
    }
}

/// Picks out the stalls that `--dump-on-stall` has not dumped yet.
pub struct NewStalls {
    shortest: Nanos,
    /// Until when each place is known to have been stalled.
    known: HashMap<(Pid, Place), Nanos>,
}

impl NewStalls {
    pub fn new(shortest: Nanos) -> Self {
        Self { shortest, known: HashMap::new() }
    }

    /// Those of `all` that are long enough, and that no earlier call has returned.
    pub fn among<'a>(
        &mut self,
        all: &'a [ObservedStall<'a>],
        diagnosis: &Diagnosis,
        now: Nanos,
    ) -> Vec<&'a ObservedStall<'a>> {
        let deadlocks = diagnosis.findings.iter().filter(|finding| finding.kind == Kind::Deadlock);
        let deadlocked: HashSet<_> = deadlocks.map(|finding| finding.pid).collect();
        let mut new = Vec::new();
        for sighting in
            all.iter().filter(|it| it.row.length_ns >= self.shortest && !it.is_allowed(diagnosis))
        {
            let stall = sighting.stall;
            let is_undecided =
                stall.until >= now && sighting.awaits_inspection(&diagnosis.snapshot);
            // A deadlock has a dump of its own, which does for all who get stuck behind it.
            let is_stuck = stall.may_go_on_at(now) && deadlocked.contains(&stall.pid);
            if is_undecided || is_stuck || sighting.is_idle(&diagnosis.snapshot) {
                continue;
            }
            let is_behind_known = self.is_at_a_stalled_lock(stall, &diagnosis.snapshot);
            let known = self.known.entry((stall.pid, stall.place)).or_default();
            // A poll's beginning is only estimated, and moves a little from one snapshot to the next.
            if stall.began.saturating_add(self.shortest / 2) >= *known && !is_behind_known {
                new.push(sighting);
            }
            *known = stall.until.max(*known);
        }
        let listed: HashSet<_> = all.iter().map(|it| (it.stall.pid, it.stall.place)).collect();
        self.known
            .retain(|key, until| listed.contains(key) || now.saturating_sub(*until) < REMEMBER_FOR);
        new
    }

    /// Whether `stall` is only a worker running into a stall at a lock, which is known already.
    fn is_at_a_stalled_lock(&self, stall: Stall, snapshot: &Snapshot) -> bool {
        let Place::Worker(tid) = stall.place else { return false };
        let mut its_locks = snapshot.locks.iter().filter(|lock| {
            lock.pid == stall.pid && lock.waiters.iter().any(|peer| peer.tid == Some(tid))
        });
        its_locks.any(|lock| {
            let Some(&known) = self.known.get(&(lock.pid, Place::Lock(lock.addr))) else {
                return false;
            };
            // They end together, or both go on.
            known.abs_diff(stall.until) < STALENESS && known > stall.began
        })
    }
}
