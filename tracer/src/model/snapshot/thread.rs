//! Threads in a snapshot, alone and by name.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use serde::Serialize;

use super::{Addr, Extent, Histograms, Peer};
use crate::model::Role;
use crate::model::calls::OpenCall;
use crate::model::futex::Futexes;
use crate::model::memory::Purpose;
use crate::model::memory::roles::main_stack;
use crate::model::sched::{Cause, State};
use crate::model::state::{Task, World};
use crate::record::{Nanos, Pid, Tid};
use crate::syscall;

/// Past this many names, threads that are no longer listed are grouped as [`Group::OTHER`].
const MAX_GROUPS: usize = 256;

#[derive(Clone, Debug, Serialize)]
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
    pub was_cut_down: bool,

    pub voluntary: Option<u64>,
    pub involuntary: Option<u64>,
    /// By the scheduler's own clocks, where the backend has them.
    pub running_ns: Option<Nanos>,
    pub runnable_ns: Option<Nanos>,
    /// From each switch in to the next switch out.
    pub on_cpu_ns: Option<Nanos>,
    pub blocked_ns: Option<Nanos>,
    /// Most time first.
    pub blocked_on: Vec<Blocked>,
    pub migrations: Option<u64>,
    pub cpus: Vec<u16>,
    pub woken_by: Vec<Peer>,
    pub preempted_by: Vec<Peer>,
    #[serde(flatten)]
    pub histograms: Histograms,
    pub spawn_latency_ns: Option<Nanos>,
    pub calls: u64,
    pub call_ns: Nanos,

    pub stack: Option<Extent>,
    pub guard: Option<Extent>,
    pub overflow: Option<Overflow>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ThreadState {
    Running,
    Runnable,
    Blocked,
    /// Held by the ptrace backend.
    Stopped,
    Ended,
    Unknown,
}

#[derive(Clone, Debug, Serialize)]
pub struct Blocked {
    /// A futex role, a call's name, or `other`.
    pub on: String,
    pub sleeps: u64,
    pub time_ns: Nanos,
}

#[derive(Clone, Debug, Serialize)]
pub struct WaitSnapshot {
    /// `mutex at cache.rs:41`, `join worker-2`, `epoll_wait`.
    pub on: String,
    pub age_ns: Nanos,
    /// It began before the trace, so it is older than `age_ns`.
    pub at_least: bool,
    /// The rest is for futex waits only.
    pub role: Option<Role>,
    pub addr: Option<Addr>,
    pub site: Option<String>,
    /// The thread that must act first, where that can be proved.
    pub waits_for: Option<Tid>,
    /// Only a thread of the same process can end it: it has no timeout, and the word is not shared.
    #[serde(skip)]
    pub is_endless: bool,
    /// A lock by its role, or failing a role by its arguments.
    #[serde(skip)]
    pub is_for_a_lock: bool,
}

impl WaitSnapshot {
    pub(in crate::model) fn of(call: &OpenCall, now: Nanos, futexes: &Futexes) -> Self {
        let futex = call.futex_wait();
        let label = futex.map(|(_, label)| label.held_by(futexes.holder(label.addr)));
        let label = label.as_ref();
        Self {
            on: label.map_or_else(|| syscall::name(call.nr).into(), ToString::to_string),
            age_ns: now.saturating_sub(call.entered),
            at_least: call.was_found,
            role: label.map(|label| label.role),
            addr: label.map(|label| Addr(label.addr)),
            site: label.and_then(|label| label.site()).map(|site| site.to_string()),
            waits_for: label.and_then(|label| {
                label.target.as_ref().map(|thread| thread.tid()).or(label.holder)
            }),
            is_endless: futex.is_some_and(|(wait, label)| {
                !wait.is_timed && (wait.is_private || label.role == Role::Join)
            }),
            is_for_a_lock: futex.is_some_and(|(wait, label)| {
                label.role.is_contention() || (label.role == Role::Futex && wait.is_like_a_mutex())
            }),
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Overflow {
    pub at_ns: Nanos,
    pub addr: Addr,
    pub kind: StackKind,
    pub stack_bytes: u64,
    pub reused: Option<bool>,
    pub function: Option<String>,
    /// From the stack pointer at the fault to the top of the stack.
    #[serde(skip)]
    pub frames: Range<u64>,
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
    pub(in crate::model) fn of(task: &Task, world: &World) -> Self {
        let Task { thread, stats, sched, .. } = task;
        let state = if sched.epoch == world.epoch || sched.state == State::Ended {
            sched.state
        } else {
            State::Unknown
        };
        let mut times = stats.times.clone();
        times.add(state, world.now.saturating_sub(sched.since));
        times.blocked.sort_by_key(|&(.., time)| Reverse(time));
        let seen = |count| world.sees_switches().then_some(count);
        let was_cut_down = stats.ended.is_some() && !stats.left_by_itself;
        let open = task.call.as_ref().filter(|call| !call.is_in_doubt(world.epoch));
        let stack = task.memory.stack.as_deref();
        Self {
            serial: thread.serial,
            pid: thread.pid,
            tid: thread.tid(),
            name: thread.name().map(|name| name.to_string()),
            unnamed: thread.is_unnamed(),
            began_ns: stats.began,
            ended_ns: stats.ended,
            state: match state {
                _ if stats.ended.is_some() => ThreadState::Ended,
                State::Running => ThreadState::Running,
                State::Runnable => ThreadState::Runnable,
                State::Blocked(_) => ThreadState::Blocked,
                State::Observed => ThreadState::Stopped,
                State::Unknown | State::Ended => ThreadState::Unknown,
            },
            cpu: sched.cpu,
            wait: open
                .map(|call| WaitSnapshot::of(call, world.now, &task.image.borrow().futexes))
                .or_else(|| {
                    stats.interrupted.clone().filter(|_| stats.ended.is_some() || !stats.was_let_go)
                }),
            was_cut_down,
            voluntary: seen(stats.voluntary),
            involuntary: seen(stats.involuntary),
            running_ns: seen(stats.clocks(&times).running),
            on_cpu_ns: seen(times.running),
            runnable_ns: seen(stats.clocks(&times).runnable),
            blocked_ns: seen(
                times.blocked.iter().fold(0, |sum, &(.., time)| time.saturating_add(sum)),
            ),
            blocked_on: times
                .blocked
                .iter()
                .map(|&(cause, sleeps, time_ns)| Blocked { on: name_of(cause), sleeps, time_ns })
                .collect(),
            migrations: seen(stats.migrations),
            cpus: stats.cpus.clone(),
            woken_by: stats.woken_by.peers(),
            preempted_by: stats.preempted_by.peers(),
            histograms: Histograms::of(&stats.waits),
            spawn_latency_ns: stats.spawn_latency,
            calls: stats.calls,
            call_ns: stats.call_time.saturating_add(
                open.map_or(0, |call| world.now.saturating_sub(call.entered.max(stats.began))),
            ),

            stack: stack.map(|stack| match stack.purpose {
                Purpose::MainStack => {
                    main_stack::reach(&task.image.borrow().memory).unwrap_or(stack.usable()).into()
                }
                _ => stack.usable().into(),
            }),
            guard: stack.and_then(|stack| stack.guard.clone()).map(Extent::from),
            overflow: stats.overflow.clone(),
        }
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

fn name_of(cause: Cause) -> String {
    match cause {
        Cause::Futex(role) => role.name().into(),
        Cause::Call(nr) => syscall::name(nr).into(),
        Cause::Other => "other".into(),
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
        let name = Some(thread.group())
            .filter(|name| self.0.len() < MAX_GROUPS || self.0.contains_key(name));
        self.add_to(name.unwrap_or_else(|| Group::OTHER.into()), thread);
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
