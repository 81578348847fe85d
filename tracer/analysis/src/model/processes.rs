//! The processes that have threads: their address spaces' keys, limits, spawns and ends.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use slotmap::SlotMap;
use tracer_record::escape::Escaped;
use tracer_record::{Limits, Nanos, Pid, Throttling, Usage};

use super::histogram::Histogram;
use super::namespace::Namespace;
use super::part::Part;
use super::snapshot::{ExitStatus, ProcessSnapshot, Throttled};
use super::thread::{ImageKey, Process, ProcessKey, Thread};

#[derive(Default)]
pub struct Processes {
    by_pid: FxHashMap<Pid, Rc<Process>>,
    lives: SlotMap<ProcessKey, Life>,
    /// How many processes have each address space.
    images: SlotMap<ImageKey, u32>,
}

#[derive(Default)]
struct Life {
    /// It was launched or attached to, and is not merely a descendant.
    is_root: bool,
    /// Its threads in the model, and those of them that have not ended.
    threads: u32,
    live_threads: u32,
    /// The wait status of the first thread that did not end by itself, and that of the latest thread.
    group_status: Option<i32>,
    latest_status: Option<i32>,
    /// The process's limits, with the number of threads that it had when they were read.
    limits: Option<(Limits, u32)>,
    namespace: Namespace,
    /// The kernel's totals when we began to count, and now.
    usage_base: Option<Usage>,
    usage: Option<Usage>,
    /// The first and the latest totals of each cgroup over it.
    throttling: Vec<(Throttling, Throttling)>,
    totals: Totals,
}

#[derive(Default)]
struct Totals {
    began: Nanos,
    peak_threads: u32,
    spawns: u64,
    reused_stacks: u64,
    first_spawn: Option<Nanos>,
    last_spawn: Nanos,
    /// How long the threads lived that have ended by themselves.
    lifetimes: Histogram,
    /// Spawns that the kernel refused, and the last errno.
    refusals: Option<(u64, i32)>,
}

impl Processes {
    pub fn get(&self, pid: Pid) -> Option<&Rc<Process>> {
        self.by_pid.get(&pid)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Rc<Process>> {
        self.by_pid.values()
    }

    pub fn new_image(&mut self) -> ImageKey {
        self.images.insert(0)
    }

    /// `parent` is the process that was seen to fork it.
    pub fn add(
        &mut self,
        ts: Nanos,
        pid: Pid,
        image: ImageKey,
        parent: Option<&Process>,
    ) -> Rc<Process> {
        let life = Life {
            limits: parent.and_then(|parent| self.lives[parent.key].limits.clone()),
            usage_base: parent.map(|_| Usage::default()),
            totals: Totals { began: ts, ..Totals::default() },
            ..Life::default()
        };
        self.images[image] += 1;
        let process = Rc::new(Process { key: self.lives.insert(life), pid, image: image.into() });
        self.by_pid.insert(pid, process.clone());
        process
    }

    /// A launched command has used next to nothing before the trace began.
    pub fn mark_root(&mut self, process: &Process, was_launched: bool) {
        let life = &mut self.lives[process.key];
        life.is_root = true;
        if was_launched {
            life.usage_base = Some(Usage::default());
        }
    }

    /// At an exec. The threads that it has killed say nothing of how the process will end.
    pub fn take_image(&mut self, process: &Process, image: ImageKey) {
        self.images[image] += 1;
        process.image.set(image);
        self.lives[process.key].group_status = None;
    }

    /// One process fewer has this address space. Says whether it was the last.
    pub fn release_image(&mut self, image: ImageKey) -> bool {
        self.images[image] -= 1;
        let is_unused = self.images[image] == 0;
        if is_unused {
            self.images.remove(image);
        }
        is_unused
    }

    pub fn is_root(&self, process: &Process) -> bool {
        self.lives[process.key].is_root
    }

    pub fn has_threads(&self, process: &Process) -> bool {
        self.lives[process.key].threads > 0
    }

    pub fn live_threads(&self, process: &Process) -> u32 {
        self.lives[process.key].live_threads
    }

    /// `lifetime` is given if all of its life was seen.
    pub fn thread_ended(&mut self, thread: &Thread, status: Option<i32>, lifetime: Option<Nanos>) {
        let life = &mut self.lives[thread.process.key];
        life.live_threads -= 1;
        life.latest_status = status;
        if !thread.is_exiting() {
            life.group_status = life.group_status.or(status);
        } else if let Some(lifetime) = lifetime {
            life.totals.lifetimes.add(lifetime);
        }
    }

    pub fn count_spawn(&mut self, process: &Process, ts: Nanos, has_reused_stack: bool) {
        let totals = &mut self.lives[process.key].totals;
        totals.spawns += 1;
        totals.reused_stacks += u64::from(has_reused_stack);
        totals.first_spawn.get_or_insert(ts);
        totals.last_spawn = ts;
    }

    /// A thread could not be made, for want of resources.
    pub fn count_refusal(&mut self, process: &Process, errno: i32) {
        let refusals = &mut self.lives[process.key].totals.refusals;
        *refusals = Some((refusals.map_or(0, |(count, _)| count) + 1, errno));
    }

    pub fn limits(&self, process: &Process) -> Option<&(Limits, u32)> {
        self.lives[process.key].limits.as_ref()
    }

    pub fn set_limits(&mut self, process: &Process, limits: &Limits) {
        let life = &mut self.lives[process.key];
        life.limits = Some((limits.clone(), life.live_threads));
    }

    pub fn set_usage(&mut self, process: &Process, usage: Usage) {
        let life = &mut self.lives[process.key];
        life.usage_base.get_or_insert(usage);
        life.usage = Some(usage);
    }

    pub fn set_throttling(&mut self, process: &Process, now: &Throttling) {
        const MAX_GROUPS: usize = 32;
        let groups = &mut self.lives[process.key].throttling;
        let is_same =
            |first: &Throttling| first.group == now.group && (first.quota == 0) == (now.quota == 0);
        match groups.iter().position(|(first, _)| is_same(first)) {
            Some(index) => groups[index].1.clone_from(now),
            None if groups.len() < MAX_GROUPS => groups.push((now.clone(), now.clone())),
            None => {}
        }
    }

    pub fn set_descriptor_limit(&mut self, process: &Process, limit: u64) {
        if let Some((limits, _)) = &mut self.lives[process.key].limits {
            limits.open_files = Some(limit);
        }
    }

    pub fn namespace(&self, process: &Process) -> &Namespace {
        &self.lives[process.key].namespace
    }

    pub fn namespace_mut(&mut self, process: &Process) -> &mut Namespace {
        &mut self.lives[process.key].namespace
    }
}

impl Part for Processes {
    fn thread_began(&mut self, thread: &Rc<Thread>, _: Nanos) {
        let life = &mut self.lives[thread.process.key];
        life.threads += 1;
        life.live_threads += 1;
        life.totals.peak_threads = life.totals.peak_threads.max(life.live_threads);
    }

    fn thread_gone(&mut self, thread: &Thread) {
        let life = &mut self.lives[thread.process.key];
        life.threads -= 1;
        life.namespace.forget(thread.tid());
    }

    fn process_gone(&mut self, process: &Process) {
        self.lives.remove(process.key);
        // Its pid may be another's already.
        if self.get(process.pid).is_some_and(|known| known.key == process.key) {
            self.by_pid.remove(&process.pid);
        }
    }

    fn restart_totals(&mut self, since: Nanos) {
        for life in self.lives.values_mut() {
            life.totals =
                Totals { began: since, peak_threads: life.live_threads, ..Totals::default() };
            life.usage_base = life.usage.take();
            life.throttling.clear();
        }
    }

    fn describe_process(&self, process: &Process, now: Nanos, out: &mut ProcessSnapshot) {
        let life = &self.lives[process.key];
        let totals = &life.totals;
        out.pid = process.pid;
        out.is_root = life.is_root;
        out.began_ns = totals.began;
        out.duration_ns = now.saturating_sub(totals.began);
        out.live_threads = life.live_threads;
        out.peak_threads = totals.peak_threads;
        if life.live_threads == 0 {
            out.exit =
                life.group_status.or(life.latest_status).map(ExitStatus::of).unwrap_or_default();
        }
        out.cpu_count = life.limits.as_ref().and_then(|(limits, _)| limits.cpus);
        out.spawns = totals.spawns;
        out.spawns_per_second = totals.first_spawn.and_then(|first| {
            let time = totals.last_spawn.saturating_sub(first);
            (totals.spawns - 1).saturating_mul(1_000_000_000).checked_div(time)
        });
        out.reused_stacks = totals.reused_stacks;
        out.thread_lifetime = totals.lifetimes.distribution();
        out.refusals = totals.refusals;
        let throttled = life.throttling.iter().map(|(first, latest)| Throttled {
            group: Escaped(&latest.group).to_string(),
            quota_ns: latest.quota,
            period_ns: latest.period,
            periods: latest.periods.saturating_sub(first.periods),
            throttled: latest.throttled.saturating_sub(first.throttled),
            throttled_ns: latest.throttled_time.saturating_sub(first.throttled_time),
        });
        out.throttled = throttled.collect();
        if let (Some(base), Some(usage)) = (life.usage_base, life.usage) {
            out.user_ns = Some(usage.user.saturating_sub(base.user));
            out.system_ns = Some(usage.system.saturating_sub(base.system));
            out.minor_faults = Some(usage.minor_faults.saturating_sub(base.minor_faults));
            out.major_faults = Some(usage.major_faults.saturating_sub(base.major_faults));
        }
    }
}
