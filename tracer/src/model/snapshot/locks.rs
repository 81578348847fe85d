//! Locks in a snapshot.

use std::cmp::Reverse;

use serde::Serialize;

use super::{Addr, Peer};
use crate::escape::Escaped;
use crate::model::stats::LockStats;
use crate::model::{Evidence, Model, Role, View};
use crate::record::{Nanos, Pid};

#[derive(Clone, Debug, Serialize)]
pub struct LockSnapshot {
    pub pid: Pid,
    /// The futex word. For a join, a park, a channel or parking_lot, that of the first wait at this site.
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
    /// The first of `sites`.
    pub site: Option<String>,
    /// Most wait time first.
    pub sites: Vec<SiteRow>,
    pub waiters: Vec<Peer>,
    pub wakers: Vec<Peer>,
}

#[derive(Clone, Debug, Serialize)]
pub struct SiteRow {
    pub site: String,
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
    fn of(pid: Pid, lock: &LockStats) -> Self {
        let label = &lock.label;
        let sites = lock.sites.iter().filter_map(|(backtrace, waits, time)| {
            Some(SiteRow { site: backtrace.site()?.to_string(), waits: *waits, wait_ns: *time })
        });
        let mut sites: Vec<_> = sites.collect();
        sites.sort_by_key(|row| Reverse(row.wait_ns));
        Self {
            pid,
            addr: Addr(label.addr),
            role: label.role,
            contention: label.role.is_contention(),
            evidence: label.evidence.name(),
            guess: if let Evidence::Arguments(guess) = label.evidence { Some(guess) } else { None },
            variable: label.variable.as_ref().map(|name| Escaped(name.as_bytes()).to_string()),
            waits: lock.waits,
            wait_ns: lock.time,
            longest_ns: lock.longest,
            site: sites.first().map(|row| row.site.clone()),
            sites,
            waiters: lock.waiters.peers(),
            wakers: lock.wakers.peers(),
        }
    }

    /// `mutex pool::CACHE`, `futex 0x7f00 (mutex or condvar)`.
    pub fn title(&self) -> String {
        let name = self.variable.clone().unwrap_or_else(|| self.addr.to_string());
        format!(
            "{} {name}{}",
            self.role,
            self.guess.map_or(String::new(), |guess| format!(" ({guess})"))
        )
    }
}

/// The waits that are under way count too, or a deadlock's locks would have none.
pub(super) fn ranked<V: View>(model: &Model<V>) -> (Vec<LockSnapshot>, Vec<LockRole>) {
    let world = &model.world;
    let mut locks = world.stats.locks.clone();
    let mut tasks: Vec<_> = model.tasks.values().collect();
    tasks.sort_by_key(|task| task.thread.serial);
    for task in tasks {
        if let Some(call) = task.call.as_ref().filter(|call| !call.is_in_doubt(world.epoch))
            && let Some((_, label)) = call.futex_wait()
        {
            locks.count_wait(
                &task.thread,
                label,
                world.now.saturating_sub(call.entered.max(world.wants.since)),
            );
        }
    }
    let waited_for = locks.by_key.iter().filter(|(_, lock)| lock.waits > 0);
    let mut ranked: Vec<_> =
        waited_for.map(|(&(pid, ..), lock)| LockSnapshot::of(pid, lock)).collect();
    ranked.sort_by_key(|lock| (Reverse(lock.wait_ns), lock.addr));
    let mut roles: Vec<_> = locks
        .by_role
        .iter()
        .map(|(&role, &(waits, wait_ns))| LockRole { role, waits, wait_ns })
        .collect();
    roles.sort_by_key(|row| (Reverse(row.wait_ns), row.role));
    (ranked, roles)
}
