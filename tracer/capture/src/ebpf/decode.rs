//! From the probes' messages to Records.

use std::sync::mpsc::Sender;

use anyhow::{Context, Result};
use tracer_ebpf::plan::{PLANNED_CALLS, Plan};
use tracer_ebpf::wire::{
    self, Header, Ids, Kind, Number, TASK_DEAD, TASK_NOLOAD, TASK_UNINTERRUPTIBLE,
};
use tracer_record::{
    Access, Area, Arrival, Backing, Clocks, Disposition, Exchange, Fact, FoldedCalls, Name, Nanos,
    NextThread, Pid, Prot, Raw, RawSink, Record, Registers, RingOperation, Sample, SampleKind,
    SigInfo, SnippetBuf, Snippets, StackCopy, Stamped, SwitchReason, Sysno, TaskStep, WholeCall,
};
use tracer_syscall::CaptureSpec;
use tracer_syscall::abi::HOST;
use zerocopy::{FromBytes, TryFromBytes};

use super::peaks::Peaks;
use super::pieces::Pieces;
use super::probes::Losses;
use super::sleepers::Sleepers;
use crate::Clock;

pub struct Decoder {
    clock: Clock,
    capture: CaptureSpec,
    arg_counts: Vec<u8>,
    reported: Losses,
    /// Takes the processes that need a new survey.
    gaps: Sender<Pid>,
    /// Long sleeps are watched only where there is a profile.
    sleepers: Option<Sleepers>,
    pieces: Pieces,
    peaks: Peaks,
}

pub fn sysno(number: Number) -> Sysno {
    if number.compat == 0 { (HOST.call)(number.nr) } else { (HOST.compat_call)(number.nr) }
}

pub fn header(message: &[u8]) -> Result<(Header, &[u8])> {
    Header::try_read_from_prefix(message).ok().context("the probes sent an unknown message")
}

pub fn split<B: FromBytes>(bytes: &[u8]) -> Result<(B, &[u8])> {
    B::read_from_prefix(bytes).ok().context("a message from the probes is too short")
}

impl Decoder {
    pub fn new(clock: Clock, capture: &CaptureSpec, so_far: Losses, gaps: Sender<Pid>) -> Self {
        let arg_counts =
            (0..PLANNED_CALLS).map(|nr| capture.plan((HOST.call)(nr)).arg_count).collect();
        let sleepers = (capture.sample_rate > 0).then(Sleepers::default);
        Self {
            clock,
            capture: capture.clone(),
            arg_counts,
            reported: so_far,
            gaps,
            sleepers,
            pieces: Pieces::default(),
            peaks: Peaks::default(),
        }
    }

    pub fn caught_up(&mut self, ts: Nanos, losses: Losses, sink: &mut dyn RawSink) -> Result<()> {
        self.report_drops(ts, losses.dropped as u32, losses.vital_dropped as u16, sink)?;
        if losses.missed > self.reported.missed {
            // Which probe was missed, and for which task, is not known.
            let count = losses.missed - std::mem::replace(&mut self.reported.missed, losses.missed);
            sink.record(&Record::global(ts, Fact::Lost { count, vital: true }))?;
        }
        for asleep in self.sleepers.iter_mut().flat_map(|sleepers| sleepers.take_long(ts)) {
            sink.raw(&asleep)?;
        }
        sink.record(&Record::global(ts, Fact::Tick))
    }

    /// The counters are truncated, and one message's may be a little behind the previous one's.
    #[inline]
    fn report_drops(
        &mut self,
        ts: Nanos,
        dropped: u32,
        vital_dropped: u16,
        sink: &mut dyn RawSink,
    ) -> Result<()> {
        let count = dropped.wrapping_sub(self.reported.dropped as u32) as i32;
        if count <= 0 {
            return Ok(());
        }
        // So many drops can take the short counter all the way round.
        let vital = vital_dropped != self.reported.vital_dropped as u16
            || (vital_dropped != 0 && count > 0xffff);
        self.pieces.clear();
        self.reported.dropped = dropped.into();
        self.reported.vital_dropped = vital_dropped.into();
        sink.record(&Record::global(ts, Fact::Lost { count: count as u64, vital }))
    }

    pub fn decode(&mut self, message: &[u8], sink: &mut dyn RawSink) -> Result<()> {
        let (header, body) = header(message)?;
        let ts = self.clock.since_start(header.ts);
        self.report_drops(ts, header.dropped, header.vital_dropped, sink)?;
        let at = Stamped { ts, pid: header.ids.pid, tid: header.ids.tid, fact: () };
        let known = |tid: u32| (tid != 0).then_some(tid);
        let joined;
        let fact = match header.kind {
            Kind::Enter => {
                let (wire::Enter { number, args, sp }, memory) = split(body)?;
                joined = self.pieces.join(header.ids.tid, Snippets(memory));
                let memory = joined.as_ref().map_or(Snippets(memory), SnippetBuf::view);
                let Some(args) = self.own_args(number, args) else { return Ok(()) };
                Fact::Enter { nr: sysno(number), args, sp, memory }
            }
            Kind::LateEnter => {
                let (wire::LateEnter { ago, number, args, sp }, _) = split(body)?;
                let Some(args) = self.own_args(number, args) else { return Ok(()) };
                let entry =
                    Fact::Enter { nr: sysno(number), args, sp, memory: Snippets::default() };
                return sink.record(&Record { ts: ts.saturating_sub(ago), ..at.with(entry) });
            }
            Kind::FoldedCalls => Fact::FoldedCalls(folded_calls(split(body)?.0).into()),
            Kind::WholeCall => {
                let (whole, head) = split(body)?;
                let Some((call, head)) = self.whole_call(whole, head) else { return Ok(()) };
                if let Some(arrival) = arrival_of(whole) {
                    sink.record(&at.with(Fact::Arrived(arrival)))?;
                }
                return sink.raw(&at.with(Raw::WholeCall { call, head }));
            }
            Kind::Exchange => {
                let (wire::Exchange { task, ago, read, answer }, heads) = split(body)?;
                let (arrival, later) = (arrival_of(read), heads.get(read.len.into()..));
                let Some(read) = self.whole_call(read, heads) else { return Ok(()) };
                let answer =
                    later.filter(|_| answer.ret >= 0).and_then(|it| self.whole_call(answer, it));
                let exchange = Exchange { task, arrival, ago, read, answer };
                return sink.raw(&at.with(Raw::Exchange(exchange)));
            }
            Kind::Arrival => Fact::Arrived(arrival(split(body)?.0)),
            Kind::Exit => {
                let (wire::Exit { number, ret }, memory) = split(body)?;
                joined = self.pieces.join(header.ids.tid, Snippets(memory));
                let memory = joined.as_ref().map_or(Snippets(memory), SnippetBuf::view);
                Fact::Exit { nr: sysno(number), ret, memory }
            }
            Kind::Piece => {
                let (wire::Piece { addr, len }, bytes) = split(body)?;
                self.pieces.add(
                    header.ids.tid,
                    addr,
                    bytes.get(..len as usize).unwrap_or_default(),
                );
                return Ok(());
            }
            Kind::Getter => {
                let (wire::Getter { nr, duration, ret, sp }, _) = split(body)?;
                let (nr, memory) = ((HOST.call)(nr), Snippets::default());
                let entry = at.with(Fact::Enter { nr, args: [0; 6], sp, memory });
                sink.record(&Record { ts: ts.saturating_sub(duration.into()), ..entry })?;
                Fact::Exit { nr, ret, memory }
            }
            Kind::Stack => {
                let (wire::Stack { registers, saved, len }, bytes) = split(body)?;
                let bytes = bytes.get(..len as usize).unwrap_or_default();
                let copy = StackCopy { registers: registers.into(), bytes };
                return sink.raw(&at.with(Raw::Stack { copy, saved: Some(saved) }));
            }
            Kind::Switch => return self.switch(header.ts, header.ids, &split(body)?.0, sink),
            Kind::CallOver => Fact::CallOver { has_slept: false, weight: 1 },
            // The unfolder has had these.
            Kind::Drawn | Kind::Unfolded => return Ok(()),
            Kind::Wake => split(body)
                .map(|(wire::Wake { by, cpu }, _)| Fact::Wake { by: known(by), cpu: cpu as u16 })?,
            Kind::Fork => {
                let (wire::Fork { child }, _) = split(body)?;
                if child.pid != header.ids.pid {
                    self.peaks.born(child.pid);
                }
                Fact::Fork { child_pid: child.pid, child_tid: child.tid }
            }
            Kind::Exec => {
                let (wire::Exec { brk }, path) = split(body)?;
                Fact::Exec { old_tid: 0, path, brk }
            }
            Kind::Area => split(body).map(|(found, path)| Fact::Mapped(area(found, path)))?,
            Kind::Code => {
                let (found, path) = split(body)?;
                return sink.raw(&at.with(Raw::CodeTouched(area(found, path))));
            }
            Kind::Peak => match self.peaks.of(header.ids.pid, split(body)?.0) {
                Some(bytes) => Fact::PeakResident { bytes },
                None => return Ok(()),
            },
            Kind::Rename => {
                split(body).map(|(wire::Rename { name }, _)| Fact::Rename(Name::new(&name)))?
            }
            Kind::End => {
                split(body).map(|(wire::End { status }, _)| Fact::End { status: status as i32 })?
            }
            Kind::Released => Fact::Released,
            Kind::SignalSent => {
                let (wire::SignalSent { info, by, ignored }, _) = split(body)?;
                Fact::SignalSent { info: SigInfo(info), by: known(by), ignored: ignored != 0 }
            }
            Kind::Signal => {
                let (wire::Signal { info, sp, handler }, _) = split(body)?;
                Fact::Signal { info: SigInfo(info), sp, disposition: disposition(handler) }
            }
            Kind::Fault => {
                let (wire::Fault { addr, error_code, minor, major }, _) = split(body)?;
                sink.record(&at.with(Fact::FaultTotals { minor, major }))?;
                fault(addr, error_code)
            }
            Kind::FaultTotals => split(body).map(|(wire::FaultTotals { minor, major }, _)| {
                Fact::FaultTotals { minor, major }
            })?,
            Kind::Sample => {
                let (sample @ wire::Sample { registers, general, kind, .. }, stack) = split(body)?;
                sink.raw(&at.with(raw_sample(sample, stack)))?;
                if kind != wire::Sample::USER || general.is_empty() {
                    return Ok(());
                }
                return sink
                    .raw(&at.with(Raw::Interrupted { registers: registers.into(), general }));
            }
            Kind::InTask => {
                let (wire::InTask { id, thread_pointer, sp, is_async, has_just_entered }, _) =
                    split(body)?;
                if has_just_entered != 0 && is_async != 0 {
                    sink.raw(&at.with(Raw::RuntimeThread { thread_pointer, sp }))?;
                }
                Fact::InTask { id, is_async: is_async != 0 }
            }
            Kind::Panic => {
                let (wire::Panic { ip, location }, _) = split(body)?;
                return sink.raw(&at.with(Raw::Panic { ip, location }));
            }
            Kind::TaskStep => split(body).map(|(step, _)| task_step(step))?,
            Kind::RingOperation => {
                let (
                    wire::RingOperation {
                        took,
                        user_data,
                        fd,
                        result,
                        opcode,
                        is_registered,
                        is_submission,
                    },
                    _,
                ) = split(body)?;
                Fact::RingOperation(RingOperation {
                    opcode: opcode as u8,
                    fd,
                    is_registered: is_registered != 0,
                    result,
                    took,
                    user_data,
                    is_submission: is_submission != 0,
                })
            }
            Kind::Missed => {
                let (wire::Missed { count, vital }, _) = split(body)?;
                if vital != 0 {
                    // If the drain has stopped, there is nothing left to survey.
                    let _ = self.gaps.send(header.ids.pid);
                }
                Fact::Lost { count, vital: vital != 0 }
            }
        };
        sink.record(&at.with(fact))
    }

    /// The call, and its head, with which `tail` begins.
    #[inline]
    fn whole_call<'a>(
        &self,
        call: wire::WholeCall,
        tail: &'a [u8],
    ) -> Option<(WholeCall, &'a [u8])> {
        let wire::WholeCall { nr, ret, took, len, has_slept, .. } = call;
        let number = Number { nr, compat: 0 };
        let args = self.own_args(number, call.args)?;
        let call = WholeCall { nr: sysno(number), args, ret, took, has_slept: has_slept != 0 };
        Some((call, tail.get(..len.into()).unwrap_or_default()))
    }

    /// Stamps `fact` with its thread and with `ts`, which is in the probes' time.
    pub fn record<T>(&self, ts: u64, Ids { pid, tid }: Ids, fact: T) -> Stamped<T> {
        Stamped { ts: self.clock.since_start(ts), pid, tid, fact }
    }

    /// Passes on a context switch at `ts`, which is in the probes' time.
    #[inline]
    pub fn switch(
        &mut self,
        ts: u64,
        prev: Ids,
        switch: &wire::Switch,
        sink: &mut dyn RawSink,
    ) -> Result<()> {
        let cpu = switch.cpu;
        if let Some(sleepers) = &mut self.sleepers {
            sleepers.left_cpu(self.clock.since_start(ts), prev, switch.registers);
            sleepers.woken(self.clock.since_start(ts), switch.next.tid);
        }
        match switch.prev_part {
            wire::Switch::SENT => sink.record(&self.record(ts, prev, switch_out(switch)))?,
            wire::Switch::FOLDED => sink.record(&self.record(ts, prev, Fact::Folding { cpu }))?,
            _ => {}
        }
        match switch.next_part {
            wire::Switch::SENT => {
                sink.record(&self.record(ts, switch.next, Fact::SwitchIn { cpu }))
            }
            _ => Ok(()),
        }
    }

    /// The call's own arguments, since the registers past those hold leftovers. `None` for a call that
    /// nobody asked for.
    #[inline]
    pub fn own_args(&self, number: Number, mut args: [u64; 6]) -> Option<[u64; 6]> {
        let planned =
            self.arg_counts.get(number.nr as usize).filter(|_| number.compat == 0).copied();
        let count = planned.or_else(|| {
            let plan = self.capture.plan(sysno(number));
            (!plan.has(Plan::SKIP)).then_some(plan.arg_count)
        })?;
        args[usize::from(count)..].fill(0);
        Some(args)
    }
}

fn folded_calls(row: wire::FoldedCalls) -> FoldedCalls {
    let fd = (row.fd >= 0).then_some(row.fd);
    FoldedCalls {
        nr: (HOST.call)(row.nr),
        fd,
        calls: row.calls.into(),
        errors: row.errors.into(),
        bytes: fd.map_or(0, |_| row.results),
        time: row.time,
        shortest: row.shortest.into(),
        longest: row.longest.into(),
    }
}

fn arrival(wire::Arrival { micros, retransmissions }: wire::Arrival) -> Arrival {
    Arrival { ago: u64::from(micros) * 1000, retransmissions }
}

fn arrival_of(call: wire::WholeCall) -> Option<Arrival> {
    (call.ret > 0 && call.arrival.matters()).then(|| arrival(call.arrival))
}

fn switch_out(switch: &wire::Switch) -> Fact<'static> {
    let reason = match switch.prev_state {
        0 => SwitchReason::Preempted,
        TASK_DEAD => SwitchReason::Exited,
        state if state & (TASK_UNINTERRUPTIBLE | TASK_NOLOAD) == TASK_UNINTERRUPTIBLE => {
            SwitchReason::Uninterruptible
        }
        _ => SwitchReason::Blocked,
    };
    // Only a preemption makes the next task of interest, and never the idle task, which is number 0.
    let next = (reason == SwitchReason::Preempted && switch.next.tid != 0).then(|| NextThread {
        tid: switch.next.tid,
        name: (switch.next_part == wire::Switch::UNTRACED).then(|| Name::new(&switch.next_name)),
    });
    let clocks = (switch.runnable != u64::MAX)
        .then_some(Clocks { running: switch.running, runnable: switch.runnable });
    Fact::SwitchOut { cpu: switch.cpu, reason, next, clocks }
}

pub fn raw_sample(
    wire::Sample { registers, start, number, kind, weight, addr, .. }: wire::Sample,
    stack: &[u8],
) -> Raw<'_> {
    let kind = match kind {
        wire::Sample::USER => SampleKind::User,
        wire::Sample::KERNEL => SampleKind::Kernel,
        wire::Sample::CALL => SampleKind::Call,
        wire::Sample::OFF_CPU => SampleKind::OffCpu,
        wire::Sample::TOUCH => SampleKind::Touch(addr),
        _ => SampleKind::Interrupt,
    };
    let is_in_call =
        number.nr != u32::MAX && !matches!(kind, SampleKind::User | SampleKind::Interrupt);
    let sample = Sample { kind, call: is_in_call.then(|| sysno(number)), weight };
    let registers = Registers::from(registers);
    let bytes = stack.get(registers.sp.wrapping_sub(start) as usize..).unwrap_or_default();
    Raw::Sample { copy: StackCopy { registers, bytes }, sample }
}

fn task_step(wire::TaskStep { step, id, vtable }: wire::TaskStep) -> Fact<'static> {
    let step = match step {
        wire::TaskStep::POLL => TaskStep::Poll,
        wire::TaskStep::POLL_END => TaskStep::PollEnd,
        wire::TaskStep::WAKE => TaskStep::Wake,
        _ => TaskStep::Spawn,
    };
    Fact::TaskStep { step, id, vtable }
}

fn area(area: wire::Area, path: &[u8]) -> Area<'_> {
    const VM_GROWSDOWN: u64 = 0x100;
    let backing = match area {
        wire::Area { inode, offset, .. } if inode != 0 => Backing::File { path, inode, offset },
        _ if area.flags & VM_GROWSDOWN != 0 => Backing::Stack,
        _ if area.special != 0 => Backing::Vdso,
        _ => Backing::Anon,
    };
    Area { range: area.start..area.end, prot: Prot::from_bits(area.flags), backing }
}

fn disposition(handler: u64) -> Disposition {
    match handler as usize {
        libc::SIG_DFL => Disposition::Default,
        libc::SIG_IGN => Disposition::Ignored,
        _ => Disposition::Handled,
    }
}

/// Decodes a page fault by x86-64's error code. No other machine tells a probe why a fault was taken.
fn fault(addr: u64, error_code: u64) -> Fact<'static> {
    let [present, write, execute] = [0, 1, 4].map(|bit| error_code >> bit & 1 == 1);
    let access = match (execute, write) {
        (true, _) => Access::Execute,
        (_, true) => Access::Write,
        _ => Access::Read,
    };
    let is_known = error_code != wire::Fault::UNKNOWN_CAUSE;
    let (access, present) = is_known.then_some((access, present)).unzip();
    Fact::Fault { addr, access, present, major: None }
}
