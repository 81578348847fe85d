//! Locks in a snapshot.

use serde::Serialize;

use super::{Addr, HolderRow, Peer, RecentStall, SiteName};
use crate::model::role::Role;
use crate::record::{Nanos, Pid, Tid};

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
        match self.guess {
            Some(guess) => format!("{} {name} ({guess})", self.role),
            None => format!("{} {name}", self.role),
        }
    }
}
