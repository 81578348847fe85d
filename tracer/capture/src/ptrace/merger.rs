//! Merges perf's events with our own Records, and labels the switches that we caused.
//!
//! A thread that we hold is off its CPU, so the last switch before that moment is ours. Events
//! are given out only up to a time before which every stop is known, so no label comes too late.

use std::ops::RangeInclusive;

use anyhow::Result;
use rustc_hash::FxHashMap;
use tracer_procfs as procfs;
use tracer_record::{
    Entry, Fact, Nanos, Raw, Record, RecordBuf, Sample, SampleKind, StackCopy, Stamped,
    SwitchReason, Tid,
};

use super::perf::{Counters, Event, EventKind, Perf};
use super::tasks::{NO_TASK, TaskReaders};
use crate::{Clock, Request, TICK};

#[derive(Default)]
pub struct Merger {
    pub own: RecordBuf,
    pub tasks: TaskReaders,
    perf: Option<Perf>,
    pending: Vec<Pending>,
    /// When each thread was seen to be held, in order.
    holds: Vec<(Nanos, Tid)>,
    /// The threads between their `Fork` or `Found` and their `End`, with their last CPU.
    living: FxHashMap<Tid, u16>,
    /// The CPUs that have no rings, since they were not running when perf was set up.
    offline_cpus: Vec<RangeInclusive<u32>>,
    latest: Nanos,
    next_tick: Nanos,
}

struct Pending {
    ts: Nanos,
    event: Event,
    observed: bool,
}

impl Merger {
    pub fn watch(&mut self, request: &Request, tids: impl Iterator<Item = Tid>) {
        let tids: Vec<_> = tids.collect();
        let (switches, rate) = (request.capture.calls.switches(), request.capture.sample_rate);
        let mut perf = Counters::default();
        if (switches || request.capture.faults)
            && let Err(error) =
                perf.watch_switches_and_faults(&tids, switches, request.capture.faults)
        {
            warn_of_failure("context switches and page faults are not shown", &error);
        }
        if rate > 0
            && let Err(error) = perf.take_samples(&tids, rate)
        {
            warn_of_failure("there are no CPU samples", &error);
        }
        self.perf = perf.map().unwrap_or_else(|error| {
            log::warn!(
                "there are no context switches, page faults or CPU samples, since perf has no \
                 room for them: {error}; raise `ulimit -l`"
            );
            None
        });
        self.offline_cpus = procfs::offline_cpus();
        for tid in tids {
            self.know(tid);
        }
    }

    pub fn sees_switches(&self) -> bool {
        self.perf.as_ref().is_some_and(|perf| perf.switches)
    }

    pub fn sees_faults(&self) -> bool {
        self.perf.as_ref().is_some_and(|perf| perf.faults)
    }

    pub fn sees_samples(&self) -> bool {
        self.perf.as_ref().is_some_and(|perf| perf.samples)
    }

    pub fn know(&mut self, tid: Tid) {
        if self.perf.is_some() {
            self.living.entry(tid).or_default();
        }
    }

    /// Notes that we hold the thread. Call this after a ptrace request about it, and before it is
    /// resumed.
    pub fn held(&mut self, tid: Tid, clock: &Clock) {
        if self.sees_switches() {
            self.holds.push((clock.now(), tid));
        }
    }

    /// All that happened up to `horizon`, which none of our own Records is later than.
    pub fn take(&mut self, horizon: Nanos, clock: &Clock) -> Result<RecordBuf> {
        let mut batch = std::mem::take(&mut self.own);
        if let Some(perf) = &mut self.perf {
            perf.drain(|event| {
                self.pending.push(Pending {
                    ts: clock.since_start(event.time),
                    event,
                    observed: false,
                })
            });
            self.pending.sort_by_key(|pending| pending.ts);
            label(&mut self.pending, self.holds.drain(..));
            batch = self.merge(&batch, horizon)?;
        }
        if horizon >= self.next_tick {
            self.next_tick = horizon + TICK;
            if self.has_gained_a_cpu() {
                log::warn!("a CPU has come online, where ptrace sees no switches or samples");
                batch.push(&Record::global(horizon, Fact::Lost { count: 1, vital: false }));
            }
            batch.push(&Record::global(horizon, Fact::Tick));
        }
        self.latest = horizon;
        Ok(batch)
    }

    /// Events that threads inherit can be opened only at the start. This is true once, at most.
    fn has_gained_a_cpu(&mut self) -> bool {
        if self.perf.is_none() || self.offline_cpus.is_empty() {
            return false;
        }
        let now = procfs::offline_cpus();
        let is_still_offline = |old: &RangeInclusive<u32>| {
            now.iter().any(|range| range.contains(old.start()) && range.contains(old.end()))
        };
        let has_gained = !self.offline_cpus.iter().all(is_still_offline);
        if has_gained {
            self.offline_cpus.clear();
        }
        has_gained
    }

    fn merge(&mut self, own: &RecordBuf, horizon: Nanos) -> Result<RecordBuf> {
        let later =
            self.pending.split_off(self.pending.partition_point(|pending| pending.ts <= horizon));
        let mut due = std::mem::replace(&mut self.pending, later).into_iter().peekable();
        let mut merged = RecordBuf::default();
        let mut own = own.records();
        while let Some(entry) = own.next_entry() {
            let entry = entry?;
            while let Some(pending) = due.next_if(|pending| pending.ts <= entry.ts()) {
                self.add_event(&pending, &mut merged);
            }
            entry.send_to(&mut merged)?;
            if let Entry::Record(record) = entry {
                self.follow_own(record, &mut merged);
            }
        }
        for pending in due {
            self.add_event(&pending, &mut merged);
        }
        Ok(merged)
    }

    fn follow_own(&mut self, record: &Record<'_>, out: &mut RecordBuf) {
        match record.fact {
            Fact::Fork { child_tid, .. } => self.know(child_tid),
            Fact::Exec { old_tid, .. } => {
                let cpu = self.living.remove(&old_tid).unwrap_or_default();
                self.living.insert(record.tid, cpu);
            }
            // perf lets go of a thread before its last switch.
            Fact::End { .. } => {
                if let Some(cpu) = self.living.remove(&record.tid)
                    && self.sees_switches()
                {
                    out.push(&Record { fact: switch_out(cpu, SwitchReason::Exited), ..*record });
                }
            }
            _ => {}
        }
    }

    fn add_event(&mut self, pending: &Pending, out: &mut RecordBuf) {
        // An event that was still being written at the last drain is a little late.
        let ts = pending.ts.max(self.latest);
        let Event { pid, tid, cpu, ref what, .. } = pending.event;
        let at = Stamped { ts, pid, tid, fact: () };
        // A child runs for a moment before its parent tells of it, but only to stop for us.
        let is_living = self.living.get_mut(&tid).map(|last_cpu| *last_cpu = cpu).is_some();
        let fact = match *what {
            EventKind::Lost { count } => {
                return out.push(&Record::global(ts, Fact::Lost { count, vital: false }));
            }
            EventKind::SamplesLost { count } => {
                return out.push(&Record::global(ts, Fact::SamplesLost { count }));
            }
            _ if !is_living => return,
            EventKind::Sample { registers, ref stack } => {
                let task = self.tasks.task_of_sample(tid, registers.sp, stack);
                if let Some(task) = &task {
                    out.push(&at.with(task.clone()));
                }
                let sample = Sample { kind: SampleKind::User, call: None, weight: 1 };
                let copy = StackCopy { registers, bytes: stack };
                out.push(&at.with(Raw::Sample { copy, sample }));
                if task.is_none() {
                    return;
                }
                NO_TASK
            }
            EventKind::In => Fact::SwitchIn { cpu },
            EventKind::Out { .. } if pending.observed => switch_out(cpu, SwitchReason::Observed),
            EventKind::Out { preempted: true } => switch_out(cpu, SwitchReason::Preempted),
            EventKind::Out { preempted: false } => switch_out(cpu, SwitchReason::Blocked),
            EventKind::Fault { addr, major } => {
                Fact::Fault { addr, access: None, present: None, major: Some(major) }
            }
        };
        out.push(&at.with(fact));
    }
}

fn warn_of_failure(what_is_missing: &str, error: &std::io::Error) {
    let remedy = if error.raw_os_error() == Some(libc::EMFILE) {
        "; it takes a descriptor for each thread and CPU, so raise `ulimit -n`"
    } else if procfs::sysctl::<i32>("kernel.perf_event_paranoid").is_some_and(|level| level > 2) {
        "; try `sysctl kernel.perf_event_paranoid=2`, or a daemon"
    } else {
        ""
    };
    log::warn!("{what_is_missing}, since perf failed: {error}{remedy}");
}

fn switch_out(cpu: u16, reason: SwitchReason) -> Fact<'static> {
    Fact::SwitchOut { cpu, reason, next: None, clocks: None }
}

/// Marks as ours each switch that was a thread's last event before we held it. Both lists are in
/// order of time.
fn label(events: &mut [Pending], holds: impl Iterator<Item = (Nanos, Tid)>) {
    let mut last_out: FxHashMap<Tid, usize> = FxHashMap::default();
    let mut next = 0;
    for (held, tid) in holds {
        while let Some(Pending { event, .. }) =
            events.get(next).filter(|pending| pending.ts <= held)
        {
            if matches!(event.what, EventKind::Out { .. }) {
                last_out.insert(event.tid, next);
            } else {
                last_out.remove(&event.tid);
            }
            next += 1;
        }
        if let Some(index) = last_out.remove(&tid) {
            events[index].observed = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_switch_before_a_hold_is_ours() {
        const OUT: EventKind = EventKind::Out { preempted: false };
        let history =
            [(1, OUT), (1, EventKind::In), (1, OUT), (2, OUT), (1, EventKind::In), (1, OUT)];
        let mut events: Vec<_> = (10..)
            .step_by(10)
            .zip(history)
            .map(|(ts, (tid, what))| Pending {
                ts,
                event: Event { time: ts, pid: 1, tid, cpu: 0, what },
                observed: false,
            })
            .collect();
        label(&mut events, [(45, 1), (55, 1)].into_iter());
        let observed: Vec<_> =
            events.iter().filter(|event| event.observed).map(|event| event.ts).collect();
        assert_eq!(observed, [30]);
    }
}
