//! The metrics that name the program's code: its futures, its stalls and its lock holders.
//!
//! They name functions, and not lines, ids or addresses, so that a series outlives a deployment.

use std::collections::HashSet;
use std::fmt;

use prometheus_client::encoding::DescriptorEncoder;
use tracer_analysis::analyses::tasks::{FutureRow, Stall, StallCause};
use tracer_analysis::model::Snapshot;
use tracer_analysis::model::snapshot::FrameSnapshot;

use super::family::{Family, Unit};

const UNKNOWN: &str = "(unknown)";

pub struct CodeMetrics {
    tasks: Family<1>,
    task_cpu: Family<1>,
    task_blocked: Family<1>,
    task_polls: Family<1>,
    stalls: Family<2>,
    stall_time: Family<2>,
    holds: Family<2>,
    hold_waits: Family<2>,
}

impl Default for CodeMetrics {
    fn default() -> Self {
        use Unit::{Count, Level, Nanoseconds};
        let (future, stall, hold) = (["future"], ["cause", "function"], ["lock", "holder"]);
        Self {
            tasks: Family::new("tracer_tasks", future, Level, "Live async tasks."),
            task_cpu: Family::new(
                "tracer_task_cpu_seconds",
                future,
                Nanoseconds,
                "CPU time of async tasks, from samples.",
            ),
            task_blocked: Family::new(
                "tracer_task_blocked_seconds",
                future,
                Nanoseconds,
                "Time that async tasks kept their threads asleep.",
            ),
            task_polls: Family::new("tracer_task_polls", future, Count, "Polls of async tasks."),
            stalls: Family::new(
                "tracer_worker_stalls",
                stall,
                Count,
                "Blocking calls and long polls on async workers.",
            ),
            stall_time: Family::new(
                "tracer_worker_stall_seconds",
                stall,
                Nanoseconds,
                "Time that async workers lost to blocking calls and long polls.",
            ),
            holds: Family::new(
                "tracer_lock_holds",
                hold,
                Count,
                "Holds of a lock during which another thread waited.",
            ),
            hold_waits: Family::new(
                "tracer_lock_caused_wait_seconds",
                hold,
                Nanoseconds,
                "Waiting that the holders of a lock caused, summed over the waiters.",
            ),
        }
    }
}

impl CodeMetrics {
    pub fn update(&mut self, snapshot: &Snapshot) {
        let processes = snapshot.processes.iter().filter(|process| process.live_threads > 0);
        let live: HashSet<_> = processes.map(|process| process.pid).collect();
        let by_future = |figure: fn(&FutureRow) -> Option<u64>| {
            let futures = snapshot.analyses.tasks.futures.iter();
            futures.filter_map(move |future| Some((future_labels(future), figure(future)?)))
        };
        let futures = snapshot.analyses.tasks.futures.iter().filter(|it| live.contains(&it.pid));
        self.tasks.update(futures.filter_map(|future| Some((future_labels(future), future.live?))));
        self.task_cpu.update(by_future(|future| future.figures.cpu_ns));
        self.task_blocked.update(by_future(|future| future.figures.blocked_ns));
        self.task_polls.update(by_future(|future| future.figures.polls));

        let stalls = || snapshot.analyses.tasks.stalls.iter();
        self.stalls.update(stalls().map(|stall| (stall_labels(stall), stall.count)));
        self.stall_time.update(stalls().map(|stall| (stall_labels(stall), stall.total_ns)));

        // A hold counts when it ends. One in which the holder waits for work keeps nobody from any.
        let mut holds = Vec::new();
        for lock in &snapshot.locks {
            let name = lock.variable.as_deref().unwrap_or(lock.role.name());
            let holders = lock.holders.iter().filter(|it| !it.still_held && !it.doing.is_idle());
            holds.extend(holders.map(|holder| ([name, function(&holder.stack)], holder)));
        }
        self.holds.update(holds.iter().map(|&(labels, holder)| (labels, holder.holds)));
        self.hold_waits.update(holds.iter().map(|&(labels, holder)| {
            (labels, holder.caused_ns.saturating_add(holder.caused_earlier_ns))
        }));
    }

    pub fn open_window(&mut self) {
        for family in [&mut self.task_cpu, &mut self.task_blocked, &mut self.task_polls] {
            family.open_window();
        }
        for family in
            [&mut self.stalls, &mut self.stall_time, &mut self.holds, &mut self.hold_waits]
        {
            family.open_window();
        }
    }

    #[cfg(test)]
    pub fn add_one_series_to_each(&mut self) {
        // Naming every field makes a new metric a compile error here, until the manual has it too.
        let Self {
            tasks,
            task_cpu,
            task_blocked,
            task_polls,
            stalls,
            stall_time,
            holds,
            hold_waits,
        } = self;
        for family in [tasks, task_cpu, task_blocked, task_polls] {
            family.update([(["any"], 1)].into_iter());
        }
        for family in [stalls, stall_time, holds, hold_waits] {
            family.update([(["any"; 2], 1)].into_iter());
        }
    }

    pub fn encode(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        for family in [&self.tasks, &self.task_cpu, &self.task_blocked, &self.task_polls] {
            family.encode(out)?;
        }
        for family in [&self.stalls, &self.stall_time, &self.holds, &self.hold_waits] {
            family.encode(out)?;
        }
        Ok(())
    }
}

fn future_labels(future: &FutureRow) -> [&str; 1] {
    [future.name.as_deref().unwrap_or(UNKNOWN)]
}

fn stall_labels(stall: &Stall) -> [&str; 2] {
    let cause = match stall.cause {
        StallCause::Sleep => "sleep",
        StallCause::Lock => "lock",
        StallCause::Wait => "wait",
        StallCause::Dns => "dns",
        StallCause::Io => "io",
        StallCause::Computing => "computing",
    };
    [cause, function(&stall.stack)]
}

fn function(stack: &[FrameSnapshot]) -> &str {
    stack.first().and_then(|frame| frame.identity.as_deref()).unwrap_or(UNKNOWN)
}
