//! Adds what only `/proc` can tell: each process's limits, arguments and open files, and now and
//! then its CPU time, its memory and its cgroup's totals.
//!
//! A sample means something only next to the Records of its own time, so it is held until the
//! stream, which may lag, has caught up with it.

use std::collections::VecDeque;

use anyhow::Result;
use rustc_hash::FxHashMap;
use tracer_procfs as procfs;
use tracer_procfs::cgroup;
use tracer_record::{Description, Fact, Nanos, Pid, Record, Sink};
use tracer_syscall::CaptureSpec;

use super::{Next, Stage};
use crate::clock::thread_cpu_time;
use crate::pace::Pace;
use crate::{Clock, open_files, resident};

const MIN_PAUSE: Nanos = 100_000_000;
const MAX_HELD: usize = 256;
/// The most bytes of a command line that are kept. A linker's can take megabytes.
const MAX_ARGUMENT_BYTES: usize = 16 * 1024;

pub struct Sampler {
    clock: Clock,
    pace: Pace,
    began: Nanos,
    samples_memory: bool,
    lists_sockets: bool,
    /// In a light trace no call tells of descriptors, so they are counted.
    is_light: bool,
    processes: FxHashMap<Pid, SampledProcess>,
    held: VecDeque<Record<'static>>,
    next_sample: Nanos,
    next_footprint: Nanos,
    next_count: Nanos,
    next_sockets: Nanos,
    socket_lists: u32,
    launched: Option<Pid>,
}

#[derive(Default)]
struct SampledProcess {
    is_described: bool,
    /// Whether the process has descriptors that we have not seen it get.
    has_unknown_files: bool,
    /// Its threads that have not ended, by the Records. The leader need not be the last.
    live_threads: u32,
    /// Its threads at the last look in `/proc`, and the most that it has been sampled with.
    threads: u32,
    most_sampled: u32,
    /// Whether the process has spawned no thread since two looks agreed. A look walks every thread, so
    /// then it is skipped.
    is_settled: bool,
    descriptors: usize,
    /// Whether the latest list of its sockets was empty, once there has been one.
    had_no_sockets: Option<bool>,
    cpu_groups: cgroup::CpuGroups,
}

impl SampledProcess {
    /// Looks at its number of threads. A new height at which that has settled is worth a sample out of turn.
    fn check_for_peak(&mut self, pid: Pid) -> bool {
        if self.is_settled {
            return false;
        }
        let threads = procfs::stat(pid, procfs::THREADS).unwrap_or(0);
        self.is_settled = threads == self.threads;
        self.threads = threads;
        self.is_settled && threads > self.most_sampled + self.most_sampled / 8
    }
}

impl Stage for Sampler {
    #[inline]
    fn record(&mut self, record: &Record<'_>, next: &mut impl Next) -> Result<()> {
        next.record(record)?;
        let &Record { ts, pid, .. } = record;
        match record.fact {
            Fact::Exec { .. } => self.watch(pid, 1, self.launched == Some(pid)),
            Fact::Survey { .. } => {
                self.watch(pid, 0, true);
                // Whatever peak the process has had so far was before the trace.
                let footprint = procfs::footprint(pid).map(Fact::Footprint);
                self.held.extend(footprint.map(|fact| about(pid, self.clock.now(), fact)));
            }
            Fact::Fork { child_pid, .. } if child_pid != pid => self.watch(child_pid, 1, false),
            Fact::Fork { .. } | Fact::Found(_) => {
                if let Some(watched) = self.processes.get_mut(&pid) {
                    watched.live_threads += 1;
                    watched.is_settled = false;
                }
            }
            Fact::End { .. } => self.thread_ended(pid, ts, next)?,
            Fact::Released => {
                self.processes.remove(&pid);
            }
            Fact::Burst { is_on: true } => {
                for &pid in self.processes.keys() {
                    next.record(&about(pid, ts, Fact::Files(open_files::list_files(pid))))?;
                }
            }
            Fact::Tick if self.held.len() < MAX_HELD => {
                self.sample();
                self.sample_footprints();
                self.count_descriptors();
                self.list_sockets();
            }
            _ => {}
        }
        while let Some(sample) = self.held.pop_front_if(|sample| sample.ts <= ts) {
            next.record(&Record { ts, ..sample })?;
        }
        Ok(())
    }
}

impl Sampler {
    pub fn new(
        clock: Clock,
        samples_memory: bool,
        capture: &CaptureSpec,
        launched: Option<Pid>,
    ) -> Self {
        // A launched command's limits are read before it runs, since it may not run for long.
        let limits = launched
            .and_then(|pid| Some(about(pid, 0, Fact::Limits(Box::new(procfs::limits(pid)?)))));
        let head_start = launched.map_or(0, |_| clock.now() + Pace::of(capture).head_start());
        Self {
            clock,
            pace: Pace::of(capture),
            began: clock.now(),
            samples_memory,
            lists_sockets: capture.follows_requests || capture.is_light,
            is_light: capture.is_light,
            processes: FxHashMap::default(),
            held: limits.into_iter().collect(),
            next_sample: 0,
            next_footprint: 0,
            next_count: head_start,
            next_sockets: head_start,
            socket_lists: 0,
            launched,
        }
    }

    fn pause_after(&self, cost: Nanos) -> Nanos {
        self.pace.pause_after_sample(cost, self.clock.now().saturating_sub(self.began))
    }

    fn watch(&mut self, pid: Pid, live_threads: u32, has_unknown_files: bool) {
        self.processes.insert(
            pid,
            SampledProcess { live_threads, has_unknown_files, ..SampledProcess::default() },
        );
    }

    fn thread_ended(&mut self, pid: Pid, ts: Nanos, sink: &mut dyn Sink) -> Result<()> {
        let Some(watched) = self.processes.get_mut(&pid) else { return Ok(()) };
        watched.live_threads = watched.live_threads.saturating_sub(1);
        if watched.live_threads > 0 {
            return Ok(());
        }
        self.processes.remove(&pid);
        // Its totals are still there if it has not been reaped, as a launched command has not.
        match procfs::usage(pid) {
            Some(usage) => sink.record(&about(pid, ts, Fact::Usage(usage))),
            None => Ok(()),
        }
    }

    /// Samples each process's footprint. That is cheap, so it goes at a pace of its own.
    fn sample_footprints(&mut self) {
        let began = self.clock.now();
        if began < self.next_footprint {
            return;
        }
        for &pid in self.processes.keys() {
            if let Some(footprint) = procfs::footprint(pid) {
                self.held.push_back(about(pid, self.clock.now(), Fact::Footprint(footprint)));
            }
        }
        self.next_footprint = began + self.pause_after(self.clock.now() - began);
    }

    /// Counts each process's descriptors. Telling what they are is dear, so that is done only when
    /// their number has changed.
    fn count_descriptors(&mut self) {
        let began = self.clock.now();
        if !self.is_light || began < self.next_count {
            return;
        }
        for (&pid, watched) in &mut self.processes {
            let count = open_files::count(pid);
            if std::mem::replace(&mut watched.descriptors, count) != count
                && let Some(files) = open_files::sum_up(pid).filter(|files| files.all > 0)
            {
                self.held.push_back(about(pid, self.clock.now(), Fact::OpenFiles(files.into())));
            }
        }
        // A rise shows only if it is counted often for the length of the trace, which early on is worth a tenth of the time.
        let (cost, age) = (self.clock.now() - began, began.saturating_sub(self.began));
        self.next_count = began + (age / 20).clamp(cost * 10, self.pause_after(cost));
    }

    /// No call tells of a client that is not accepted, or of a socket that is older than the trace.
    fn list_sockets(&mut self) {
        let (began, cpu_before) = (self.clock.now(), thread_cpu_time());
        let is_due = began >= self.next_sockets;
        for (&pid, watched) in self.processes.iter_mut().filter(|_| self.lists_sockets) {
            let is_first = watched.had_no_sockets.is_none()
                && watched.has_unknown_files
                && watched.is_described
                && !(self.is_light && self.launched == Some(pid));
            if is_first || (is_due && watched.is_described) {
                let sockets = open_files::list_sockets(pid, is_first || self.is_light);
                if !(watched.had_no_sockets.replace(sockets.is_empty()).unwrap_or(true)
                    && sockets.is_empty())
                {
                    self.held.push_back(about(pid, self.clock.now(), Fact::Sockets(sockets)));
                }
            }
        }
        if is_due {
            // It takes a few lists to see that a wait lasts, so a short trace gets its first ones sooner.
            let factor = u64::from(2 * self.pace.rest_factor(0)).min(8 << self.socket_lists.min(8));
            let cost = (thread_cpu_time() - cpu_before).as_nanos() as Nanos;
            self.socket_lists = self.socket_lists.saturating_add(1);
            self.next_sockets = began + (cost * factor).max(2 * MIN_PAUSE);
        }
    }

    fn sample(&mut self) {
        let began = self.clock.now();
        let is_due = began >= self.next_sample;
        for (&pid, watched) in &mut self.processes {
            let mut hold = |fact| self.held.push_back(about(pid, self.clock.now(), fact));
            if !watched.is_described {
                watched.is_described = true;
                if let Some(description) =
                    describe(pid, watched.has_unknown_files && !self.is_light)
                {
                    hold(Fact::Described(Box::new(description)));
                }
                if let Some(limits) = procfs::limits(pid) {
                    hold(Fact::Limits(Box::new(limits)));
                }
            }
            if is_due && let Some(usage) = procfs::usage(pid) {
                hold(Fact::Usage(usage));
            }
            if is_due {
                for throttling in watched.cpu_groups.throttling(pid) {
                    hold(Fact::Throttling(Box::new(throttling)));
                }
            }
            if self.samples_memory && (watched.check_for_peak(pid) || is_due) {
                watched.most_sampled = watched.most_sampled.max(watched.threads);
                if let Some(sample) = resident::sample(pid) {
                    hold(Fact::Resident(Box::new(sample)));
                }
            }
        }
        if is_due {
            let ended = self.clock.now();
            self.next_sample = ended + self.pause_after(ended - began).max(MIN_PAUSE);
        }
    }
}

fn describe(pid: Pid, with_files: bool) -> Option<Description> {
    let mut argv = procfs::command_line(pid);
    // A process that has ended, or is in the middle of an exec, has none.
    if argv.iter().all(Vec::is_empty) {
        return None;
    }
    let mut bytes = 0;
    let fitting = argv.iter().take_while(|argument| {
        bytes += argument.len() + 1;
        bytes <= MAX_ARGUMENT_BYTES
    });
    let count = fitting.count();
    if count < argv.len() {
        argv.truncate(count);
        argv.push(b"...".into());
    }
    let descriptors = if with_files { open_files::list(pid) } else { None };
    Some(Description {
        argv,
        parent: procfs::parent(pid),
        descriptors,
        is_forked: procfs::is_forked(pid),
    })
}

fn about(pid: Pid, ts: Nanos, fact: Fact<'static>) -> Record<'static> {
    Record { ts, pid, tid: pid, fact }
}
