//! Locks in a snapshot.

use serde::Serialize;
use tracer_record::{Nanos, Pid, Tid};

use super::{Addr, Doing, HolderRow, Peer, SiteName};
use crate::model::role::Role;

#[derive(Clone, Debug, Serialize)]
pub struct LockSnapshot {
    pub pid: Pid,
    /// The lock's address. For a join, a park or a channel, the futex word of the first wait at this site.
    pub addr: Addr,
    pub role: Role,
    /// Another thread was in the way. Otherwise the waiter had nothing to do, or the role is unknown.
    pub contention: bool,
    pub evidence: Option<&'static str>,
    /// What the arguments allow, where there is no role.
    pub guess: Option<&'static str>,
    pub variable: Option<String>,
    pub waits: u64,
    pub wait_ns: Nanos,
    pub longest_ns: Nanos,
    /// Whose that wait was, and when it began.
    #[serde(skip)]
    pub longest_wait: (Tid, Nanos),
    /// The first of `sites`.
    pub site: Option<SiteName>,
    /// Most wait time first.
    pub sites: Vec<SiteRow>,
    /// Given if the lock is not the program's own.
    pub owner: Option<LockOwner>,
    /// The waits have a stack, but its binary has no names for it.
    #[serde(skip)]
    pub lacks_symbols: bool,
    /// Most wait time first. Each list is followed by the number of threads that it leaves out.
    pub waiters: Vec<Peer>,
    pub waiters_omitted: u64,
    pub wakers: Vec<Peer>,
    pub wakers_omitted: u64,
    /// Most waiting caused first.
    pub holders: Vec<HolderRow>,
    #[serde(skip)]
    pub recent_waits: Vec<RecentStall>,
}

/// The library that keeps a lock to itself.
#[derive(Clone, Debug, Serialize)]
pub struct LockOwner {
    /// A crate, or the file of a shared library.
    pub library: String,
    /// Where that waits for it most.
    pub site: Option<SiteName>,
}

#[derive(Clone, Debug, Serialize)]
pub struct SiteRow {
    pub site: SiteName,
    pub waits: u64,
    pub wait_ns: Nanos,
}

#[derive(Clone, Debug, Serialize)]
pub struct LockRole {
    pub role: Role,
    pub waits: u64,
    pub wait_ns: Nanos,
}

impl LockSnapshot {
    /// `mutex pool::CACHE`, `futex 0x7f00 (mutex or condvar)`.
    pub fn title(&self) -> String {
        let name = self.variable.clone().unwrap_or_else(|| self.addr.to_string());
        match (self.guess, &self.owner) {
            (Some(guess), _) => format!("{} {name} ({guess})", self.role),
            (_, Some(owner)) if self.variable.is_none() => {
                format!("{} {name} of {}", self.role, owner.library)
            }
            _ => format!("{} {name}", self.role),
        }
    }

    /// `, mostly in SITE`, or with the site's share where that is no majority. Empty if no site is known.
    pub fn where_waited(&self) -> String {
        let Some(SiteRow { site, wait_ns, .. }) = self.sites.first() else { return String::new() };
        match u128::from(*wait_ns) * 100 / u128::from(self.wait_ns.max(1)) {
            50.. => format!(", mostly in {site}"),
            percent => format!(", {percent}% of the time in {site}"),
        }
    }

    /// Whether threads that wait for it are kept from their work. In a common kind of pool they are not:
    /// one worker waits for a job with the queue's lock held, and the rest wait for their turn to do that.
    pub fn keeps_from_work(&self) -> bool {
        let caused = |is_idle| {
            let holders = self.holders.iter().filter(|holder| holder.doing.is_idle() == is_idle);
            // A holder that waits for a CPU says nothing of what the lock is for.
            let holders = holders.filter(|holder| holder.doing != Doing::Queued);
            holders.map(|holder| holder.caused_ns).fold(0, Nanos::saturating_add)
        };
        self.contention && caused(true) <= caused(false)
    }

    /// It would take symbols to tell whether it is a lock.
    pub fn is_hidden_by_stripping(&self) -> bool {
        self.role == Role::Futex && self.lacks_symbols
    }
}

/// One stall of a worker, or one wait on a futex, as far as it has got. In a list of them, each is
/// later and shorter than the one before.
#[derive(Clone, Debug)]
pub struct RecentStall {
    pub began_ns: Nanos,
    pub length_ns: Nanos,
    pub site: Option<SiteName>,
    /// As in [`FutexWait::function`](super::FutexWait::function).
    pub function: Option<String>,
}

impl RecentStall {
    /// A poll is looked at every 5 ms, so a shorter one cannot be measured.
    pub const MIN_LENGTH: Nanos = 10_000_000;
}
