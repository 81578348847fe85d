//! Threads in a snapshot, alone and by name.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use tracer_record::{Nanos, Pid, Sysno, Tid};

use super::{Addr, Blocker, Extent, FrameSnapshot, Histograms, Inspected, Peer, SiteName};
use crate::model::role::Role;

/// Past this many names, threads that are no longer listed are grouped as [`Group::OTHER`].
const MAX_GROUPS: usize = 256;

#[derive(Clone, Debug, Default, Serialize)]
pub struct ThreadSnapshot {
    /// Unlike a tid, never reused.
    #[serde(skip)]
    pub serial: u64,
    pub pid: Pid,
    pub tid: Tid,
    pub name: Option<String>,
    /// The name is only its spawner's.
    pub unnamed: bool,
    pub began_ns: Nanos,
    pub ended_ns: Option<Nanos>,
    pub state: ThreadState,
    pub cpu: Option<u16>,
    /// The call that it is in now, or was in when its process ended around it.
    pub wait: Option<WaitSnapshot>,
    /// It ended with its process, and not by its own exit.
    #[serde(skip)]
    pub ended_with_process: bool,
    /// `--thread` matches it.
    #[serde(skip)]
    pub is_selected: bool,

    pub voluntary: Option<u64>,
    pub involuntary: Option<u64>,
    /// These two times are by the scheduler's own clocks, where the backend has them.
    pub running_ns: Option<Nanos>,
    pub runnable_ns: Option<Nanos>,
    /// The time from each switch in to the next switch out.
    pub on_cpu_ns: Option<Nanos>,
    pub blocked_ns: Option<Nanos>,
    /// The part of `blocked_ns` in which no signal could have woken it.
    pub uninterruptible_ns: Option<Nanos>,
    /// The time for which ptrace has held it.
    #[serde(skip)]
    pub stopped_ns: Option<Nanos>,
    /// Most time first.
    pub blocked_on: Vec<Blocked>,
    pub migrations: Option<u64>,
    pub cpus: Vec<u16>,
    pub woken_by: Vec<Peer>,
    pub preempted_by: Vec<Peer>,
    #[serde(flatten)]
    pub histograms: Histograms,
    pub spawn_latency_ns: Option<Nanos>,
    /// These two are `None` in a light trace.
    pub calls: Option<u64>,
    pub call_ns: Option<Nanos>,

    pub stack: Option<Extent>,
    pub guard: Option<Extent>,
    pub overflow: Option<Overflow>,
    /// The program's own frames in its latest sample.
    #[serde(skip)]
    pub latest_stack: Vec<FrameSnapshot>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ThreadState {
    Running,
    Runnable,
    Blocked,
    /// Held by the ptrace backend.
    Stopped,
    Ended,
    #[default]
    Unknown,
}

#[derive(Clone, Debug, Serialize)]
pub struct Blocked {
    /// A futex role, a call's name, or `other`.
    pub on: String,
    /// The call, unless it is a futex wait.
    #[serde(skip)]
    pub call: Option<Sysno>,
    pub sleeps: u64,
    pub time_ns: Nanos,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct WaitSnapshot {
    /// `mutex at cache.rs:41`, `join worker-2`, `epoll_wait`.
    pub on: String,
    /// What `on` says, without the holder that it may name.
    #[serde(skip)]
    pub subject: String,
    #[serde(skip)]
    pub call: Option<Sysno>,
    #[serde(skip)]
    pub began_ns: Nanos,
    pub age_ns: Nanos,
    /// It began before the trace, so it is older than `age_ns`.
    pub at_least: bool,
    /// The rest is for futex waits only.
    pub role: Option<Role>,
    pub addr: Option<Addr>,
    pub site: Option<SiteName>,
    /// The thread that must act first, where that can be proved.
    pub waits_for: Option<Tid>,
    /// All who must, as far as they are known.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub blocked_by: Vec<Blocker>,
    #[serde(skip)]
    pub futex: Option<FutexWait>,
    /// Any call may have this.
    #[serde(skip)]
    pub inspected: Option<Arc<Inspected>>,
}

impl WaitSnapshot {
    pub fn is_for_a_lock(&self) -> bool {
        self.role.is_some_and(Role::is_contention)
    }

    /// Whether it is for a lock, or a binary without symbols has made it as a mutex does.
    pub fn may_be_for_a_lock(&self) -> bool {
        let is_like_a_mutex = self.futex.as_ref().is_some_and(|futex| futex.value == 2);
        self.is_for_a_lock() || (self.role == Some(Role::Futex) && is_like_a_mutex)
    }

    pub fn is_untimed_futex(&self) -> bool {
        self.futex.as_ref().is_some_and(|futex| !futex.is_timed)
    }

    /// It has no timeout, and has lasted so long that no wake-up is on its way.
    pub fn is_settled(&self) -> bool {
        const STILL: Nanos = 100_000_000;
        self.is_untimed_futex() && (self.age_ns >= STILL || self.at_least)
    }
}

#[derive(Clone, Debug)]
pub struct FutexWait {
    pub word: u64,
    pub value: u32,
    /// The lock's address, should this be a wait of parking_lot's.
    pub parking_key: Option<u64>,
    /// A condvar's function is among its callers.
    pub is_within_condvar: bool,
    pub is_timed: bool,
    /// Only a thread of the same process can wake it.
    pub is_private: bool,
    /// [`WaitSnapshot::addr`] is the lock's, and not that of a word which belongs to the waiter.
    pub has_lock_address: bool,
    /// The function of the program's own that waits, with all inlining undone.
    pub function: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Overflow {
    pub at_ns: Nanos,
    pub addr: Addr,
    pub kind: StackKind,
    pub stack_bytes: u64,
    pub reused: Option<bool>,
    pub function: Option<SiteName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum StackKind {
    Thread,
    Main,
    Fiber,
    AltStack,
}

impl ThreadSnapshot {
    /// It is alive, or was when its process was ended.
    pub fn is_present(&self) -> bool {
        self.ended_ns.is_none() || self.ended_with_process
    }

    /// `name[tid]`, which stays distinct where names do not.
    pub fn label(&self) -> String {
        format!("{}[{}]", self.name.as_deref().unwrap_or("?"), self.tid)
    }

    /// Its name without the number that tells it from its siblings: `worker-*`.
    pub fn group(&self) -> String {
        let name = self.name.as_deref().unwrap_or("?");
        match name.trim_end_matches(|c: char| c.is_ascii_digit()) {
            stem if stem.len() < name.len() && !stem.contains('\\') => format!("{stem}*"),
            _ => name.into(),
        }
    }
}

/// Sums over the threads of one [group](ThreadSnapshot::group).
#[derive(Clone, Debug, Default, Serialize)]
pub struct Group {
    pub name: String,
    pub threads: u64,
    pub live: u64,
    pub voluntary: Option<u64>,
    pub involuntary: Option<u64>,
    pub running_ns: Option<Nanos>,
    pub runnable_ns: Option<Nanos>,
    pub blocked_ns: Option<Nanos>,
    pub migrations: Option<u64>,
    /// Most time first.
    pub blocked_on: Vec<Blocked>,
}

impl Group {
    pub const OTHER: &str = "(other)";
}

#[derive(Clone, Default)]
pub struct Groups(BTreeMap<String, Group>);

impl Groups {
    pub fn add(&mut self, thread: &ThreadSnapshot) {
        self.add_to(thread.group(), thread);
    }

    /// For sums that are kept for the whole trace, and so must be bounded.
    pub fn add_for_good(&mut self, thread: &ThreadSnapshot) {
        let name = thread.group();
        let has_room = self.0.len() < MAX_GROUPS || self.0.contains_key(&name);
        self.add_to(if has_room { name } else { Group::OTHER.into() }, thread);
    }

    fn add_to(&mut self, name: String, thread: &ThreadSnapshot) {
        let group = self.0.entry(name).or_default();
        group.threads += 1;
        group.live += u64::from(thread.ended_ns.is_none());
        for (sum, more) in [
            (&mut group.voluntary, thread.voluntary),
            (&mut group.involuntary, thread.involuntary),
            (&mut group.running_ns, thread.running_ns),
            (&mut group.runnable_ns, thread.runnable_ns),
            (&mut group.blocked_ns, thread.blocked_ns),
            (&mut group.migrations, thread.migrations),
        ] {
            *sum = more.map(|more| more.saturating_add(sum.unwrap_or(0)));
        }
        for more in &thread.blocked_on {
            match group.blocked_on.iter_mut().find(|sum| sum.on == more.on) {
                Some(sum) => {
                    sum.sleeps += more.sleeps;
                    sum.time_ns = sum.time_ns.saturating_add(more.time_ns);
                }
                None => group.blocked_on.push(more.clone()),
            }
        }
    }

    /// The busiest first.
    pub fn ranked(self) -> Vec<Group> {
        let mut groups: Vec<_> =
            self.0.into_iter().map(|(name, group)| Group { name, ..group }).collect();
        for group in &mut groups {
            group.blocked_on.sort_by_key(|blocked| Reverse(blocked.time_ns));
        }
        groups.sort_by_key(|group| Reverse(group.running_ns));
        groups
    }
}
