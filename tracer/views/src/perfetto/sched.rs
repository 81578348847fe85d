//! Thread states, as the ftrace events from which Perfetto derives them.
//!
//! Perfetto wants every moment of a CPU given to some task, and reads tid 0 as idle. We do not know
//! what a CPU does between our threads, so each has a stand-in thread that takes that time.

use std::collections::btree_map::{BTreeMap, Entry};
use std::io::{Result, Write};
use std::ops::Range;

use tracer_analysis::model::{Queued, Rival, State, Who};
use tracer_record::{Nanos, Tid};

use super::name_of;
use super::packets::{Packets, Track};
use super::proto::{
    FtraceEvent, FtraceEventBundle, SchedProcessFree, SchedSwitch, SchedWaking, TrackEvent,
};

/// The stand-ins' process, and the waker that has no name. No real id is this high.
const OTHERS: Tid = 5_000_000;

// Task states, as Perfetto reads them when a trace names no kernel.
const RUNNABLE: u32 = 0;
const SLEEPING: u32 = 1;
const UNINTERRUPTIBLE: u32 = 2;
const TRACED: u32 = 8;
const DEAD: u32 = 16;
/// It has no state for "unknown", and no user thread is ever parked.
const PARKED: u32 = 512;

#[derive(Default)]
pub struct Scheduler {
    cpus: BTreeMap<u16, Cpu>,
    has_named_others: bool,
}

struct Cpu {
    number: u16,
    stand_in: Track,
    /// The end of the last run, which is written once we know whether one of ours comes next.
    leaving: Option<(FtraceThread, u32)>,
    busy_until: Nanos,
}

#[derive(Clone)]
struct FtraceThread {
    tid: Tid,
    name: String,
}

impl Scheduler {
    pub fn state(
        &mut self,
        packets: &mut Packets<impl Write>,
        who: &Who,
        span: Range<Nanos>,
        (state, next): (&State, &State),
    ) -> Result<()> {
        match state {
            &State::Running { cpu: Some(cpu) } => self.run(packets, who, span, cpu, next),
            State::Runnable(Queued::Woken { by, .. }) => {
                self.name_others(packets, span.start)?;
                let target_cpu = if let &State::Running { cpu } = next { cpu } else { None };
                let target_cpu = target_cpu.map(u32::from);
                let event = FtraceEvent {
                    timestamp: span.start,
                    pid: by.as_ref().map_or(OTHERS, |by| by.tid),
                    sched_waking: Some(SchedWaking {
                        comm: name_of(who),
                        pid: who.tid,
                        target_cpu,
                    }),
                    ..FtraceEvent::default()
                };
                write(packets, target_cpu.unwrap_or(0), event)
            }
            _ => Ok(()),
        }
    }

    fn run(
        &mut self,
        packets: &mut Packets<impl Write>,
        who: &Who,
        span: Range<Nanos>,
        number: u16,
        next: &State,
    ) -> Result<()> {
        self.name_others(packets, span.start)?;
        let cpu = match self.cpus.entry(number) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Cpu::new(packets, number, span.start)?),
        };
        if span.end < cpu.busy_until {
            return Ok(());
        }
        if span.start > cpu.busy_until {
            cpu.vacate(packets)?;
        }
        let task = FtraceThread { tid: who.tid, name: name_of(who) };
        cpu.switch(packets, span.start.max(cpu.busy_until), task.clone())?;
        cpu.leaving = Some((task, task_state(next)));
        cpu.busy_until = span.end;
        if let State::Runnable(Queued::Preempted { by: Some(Rival::Untraced(name)) }) = next {
            let event = TrackEvent::new("preempt", format!("{name} preempts {who}"));
            packets.instant(cpu.stand_in, span.end, event)?;
        }
        Ok(())
    }

    fn name_others(&mut self, packets: &mut Packets<impl Write>, ts: Nanos) -> Result<()> {
        if std::mem::replace(&mut self.has_named_others, true) {
            return Ok(());
        }
        let (process, waker) = (packets.new_track(), packets.new_track());
        packets.name_process(process, ts, OTHERS, "(not traced)".into())?;
        packets.name_thread(waker, ts, (OTHERS, OTHERS), "(interrupt or other task)".into())
    }

    pub fn finish(&mut self, packets: &mut Packets<impl Write>) -> Result<()> {
        self.cpus.values_mut().try_for_each(|cpu| cpu.vacate(packets))
    }
}

impl Cpu {
    fn new(packets: &mut Packets<impl Write>, number: u16, ts: Nanos) -> Result<Self> {
        let cpu = Self { number, stand_in: packets.new_track(), leaving: None, busy_until: 0 };
        let FtraceThread { tid, name } = cpu.others();
        packets.name_thread(cpu.stand_in, ts, (OTHERS, tid), name)?;
        Ok(cpu)
    }

    fn others(&self) -> FtraceThread {
        FtraceThread {
            tid: OTHERS + 1 + Tid::from(self.number),
            name: "(idle or other tasks)".into(),
        }
    }

    fn vacate(&mut self, packets: &mut Packets<impl Write>) -> Result<()> {
        match self.leaving {
            Some(_) => self.switch(packets, self.busy_until, self.others()),
            None => Ok(()),
        }
    }

    fn switch(
        &mut self,
        packets: &mut Packets<impl Write>,
        ts: Nanos,
        next: FtraceThread,
    ) -> Result<()> {
        let (prev, prev_state) = self.leaving.take().unwrap_or_else(|| (self.others(), SLEEPING));
        let sched_switch = Some(SchedSwitch {
            prev_comm: prev.name,
            prev_pid: prev.tid,
            prev_state,
            next_comm: next.name,
            next_pid: next.tid,
        });
        let event =
            FtraceEvent { timestamp: ts, pid: prev.tid, sched_switch, ..FtraceEvent::default() };
        write(packets, self.number.into(), event)
    }
}

/// Lets another thread have the tid, just after the last switch of this one.
pub fn free(packets: &mut Packets<impl Write>, tid: Tid, last_seen: Nanos) -> Result<()> {
    let (timestamp, sched_process_free) =
        (last_seen.saturating_add(1), Some(SchedProcessFree { pid: tid }));
    write(
        packets,
        0,
        FtraceEvent { timestamp, pid: OTHERS, sched_process_free, ..FtraceEvent::default() },
    )
}

fn write(packets: &mut Packets<impl Write>, cpu: u32, event: FtraceEvent) -> Result<()> {
    packets.ftrace(FtraceEventBundle { cpu, event: Some(event), lost_events: false })
}

fn task_state(state: &State) -> u32 {
    match state {
        State::Running { .. } | State::Runnable(_) => RUNNABLE,
        State::Sleeping(_) => SLEEPING,
        State::Uninterruptible(_) => UNINTERRUPTIBLE,
        State::Stopped => TRACED,
        State::Ended => DEAD,
        State::Unknown => PARKED,
    }
}
