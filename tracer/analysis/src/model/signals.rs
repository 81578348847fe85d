//! Signals: who sent each, which are sent on a timer, and the one that a process dies of.

use std::rc::Rc;

use slotmap::SecondaryMap;
use tracer_ebpf::capture::is_crash_signal;
use tracer_record::{Disposition, Nanos, SigInfo};
use tracer_syscall as syscall;

use super::backtrace::Backtrace;
use super::memory::region::Place;
use super::part::Part;
use super::snapshot::{Addr, Death, ProcessSnapshot, SignalStream};
use super::thread::{Process, ProcessKey, Thread, Who};

/// Signals that stay blocked are never delivered, so the oldest are forgotten.
const MAX_UNDELIVERED: usize = 64;
/// One that `signalfd` or `sigwait` has taken is never seen to arrive. After this long it will not kill.
const KILLS_WITHIN: Nanos = 1_000_000_000;
const MAX_SENDERS: usize = 16;
const MAX_GAPS: usize = 1024;
/// Signals closer together than this are one round, sent to several threads.
const ROUND: Nanos = 500_000;

#[derive(Default)]
pub struct Signals(SecondaryMap<ProcessKey, ProcessSignals>);

#[derive(Default)]
struct ProcessSignals {
    undelivered: Vec<Sent>,
    /// The latest delivered signal that may turn out to be the end of the process.
    suspect: Option<Delivered>,
    death: Option<Death>,
    senders: Vec<Sender>,
}

pub struct Sent {
    pub info: SigInfo,
    pub by: Option<Who>,
    pub at: Nanos,
}

pub struct Delivered {
    pub thread: Rc<Thread>,
    pub signal: Sent,
    pub disposition: Disposition,
    /// What a fault has hit.
    pub place: Option<Place>,
    pub backtrace: Option<Rc<Backtrace>>,
}

/// One of the process's own threads, sending it one signal.
struct Sender {
    signo: i32,
    thread: Rc<Thread>,
    count: u64,
    last_round: Nanos,
    gaps: Vec<Nanos>,
}

impl Signals {
    pub fn sent(&mut self, to: &Process, signal: Sent) {
        let undelivered = &mut self.0[to.key].undelivered;
        if undelivered.len() == MAX_UNDELIVERED {
            undelivered.remove(0);
        }
        undelivered.push(signal);
    }

    /// Who has sent the signal that is being delivered, if a traced thread has.
    pub fn take_sender(&mut self, to: &Process, info: &SigInfo) -> Option<Who> {
        // The number, the code, and the sender or the address.
        self.0[to.key].take_sent(|sent| sent.0[..3] == info.0[..3])?.by
    }

    pub fn delivered(&mut self, signal: Delivered) {
        let suspect = &mut self.0[signal.thread.process.key].suspect;
        if !suspect.as_ref().is_some_and(|earlier| earlier.tells_more_than(&signal)) {
            *suspect = Some(signal);
        }
    }

    /// A signal may be about to end every thread of it.
    pub fn may_be_dying(&self, process: &Process, now: Nanos) -> bool {
        let signals = &self.0[process.key];
        let is_recent = |sent: &Sent| now.saturating_sub(sent.at) < KILLS_WITHIN;
        signals.death.is_some() || signals.undelivered.last().is_some_and(is_recent)
    }

    /// `thread` is ending by this signal. The kernel does not deliver a signal that simply kills, so
    /// if it has not been seen to arrive, it is returned to be shown now.
    pub fn killed(&mut self, ts: Nanos, thread: &Rc<Thread>, signo: i32) -> Option<Sent> {
        let signals = &mut self.0[thread.process.key];
        let undelivered = signals.take_sent(|sent| sent.signo() == signo);
        if signals.death.is_none() {
            let delivered = signals.suspect.take_if(|suspect| suspect.signal.info.signo() == signo);
            let mut death = Death {
                signo,
                is_fault: is_crash_signal(signo as u32),
                at_ns: ts,
                ..Death::default()
            };
            if let Some(signal) =
                delivered.as_ref().map(|delivered| &delivered.signal).or(undelivered.as_ref())
            {
                signal.describe(&mut death);
            }
            if let Some(delivered) = delivered {
                delivered.describe(&mut death);
            }
            signals.death = Some(death);
        }
        undelivered
    }

    /// `by` has signalled a thread of its own process.
    pub fn count_internal(&mut self, ts: Nanos, signo: i32, by: &Rc<Thread>) {
        let Some(ProcessSignals { senders, .. }) = self.0.get_mut(by.process.key) else { return };
        let is_it = |sender: &&mut Sender| sender.signo == signo && sender.thread.key == by.key;
        if let Some(sender) = senders.iter_mut().find(is_it) {
            sender.count_at(ts);
        } else if senders.len() < MAX_SENDERS {
            senders.push(Sender {
                signo,
                thread: by.clone(),
                count: 1,
                last_round: ts,
                gaps: Vec::new(),
            });
        }
    }
}

impl ProcessSignals {
    fn take_sent(&mut self, is_it: impl Fn(&SigInfo) -> bool) -> Option<Sent> {
        let index = self.undelivered.iter().position(|sent| is_it(&sent.info))?;
        Some(self.undelivered.remove(index))
    }
}

impl Sent {
    fn describe(&self, death: &mut Death) {
        death.at_ns = self.at;
        death.code = Some(syscall::signal_code_name(&self.info).to_string());
        death.addr = self.info.fault_addr().map(Addr);
        death.sender_pid = self.by.as_ref().map(|by| by.thread.pid).or(self.info.sender());
        death.sender = self.by.as_ref().map(Who::to_string);
        death.is_from_kernel = self.info.code() == libc::SI_KERNEL && self.by.is_none();
    }
}

impl Delivered {
    fn tells_more_than(&self, later: &Self) -> bool {
        let (info, later_info) = (&self.signal.info, &later.signal.info);
        // Other threads may take signals, even faults that they expect, until the kernel has stopped them.
        let is_fatal =
            self.disposition == Disposition::Default && is_crash_signal(info.signo() as u32);
        // A crash handler ends by raising its signal again, which has no address and another stack.
        let is_raised_again = self.thread.key == later.thread.key
            && info.signo() == later_info.signo()
            && info.fault_addr().is_some()
            && later_info.fault_addr().is_none();
        is_fatal || is_raised_again
    }

    fn describe(&self, death: &mut Death) {
        death.tid = Some(self.thread.tid());
        death.place = self.place.as_ref().map(Place::to_string);
        if let Some(backtrace) = &self.backtrace {
            death.site =
                backtrace.site().or_else(|| backtrace.innermost()).map(|site| site.describe());
            death.stack = backtrace.describe();
            death.is_stack_cut = backtrace.is_cut;
        }
    }
}

impl Sender {
    fn count_at(&mut self, ts: Nanos) {
        self.count += 1;
        let gap = ts.saturating_sub(self.last_round);
        if gap >= ROUND {
            self.last_round = ts;
            if self.gaps.len() < MAX_GAPS {
                self.gaps.push(gap);
            }
        }
    }

    /// The median gap, if enough gaps are near it. A sender skips the rounds in which it has no one to signal.
    fn period(&self) -> Option<Nanos> {
        const MIN_GAPS: usize = 10;
        if self.gaps.len() < MIN_GAPS {
            return None;
        }
        let mut gaps = self.gaps.clone();
        let median = *gaps.select_nth_unstable(self.gaps.len() / 2).1;
        let near = gaps.iter().filter(|gap| gap.abs_diff(median) <= median / 3).count();
        (near * 5 >= gaps.len() * 2).then_some(median)
    }
}

impl Part for Signals {
    fn process_began(&mut self, process: &Process, _: Nanos) {
        self.0.insert(process.key, ProcessSignals::default());
    }

    fn process_gone(&mut self, process: &Process) {
        self.0.remove(process.key);
    }

    fn restart_totals(&mut self, _: Nanos) {
        for signals in self.0.values_mut() {
            signals.senders.clear();
        }
    }

    fn describe_process(&self, process: &Process, _: Nanos, out: &mut ProcessSnapshot) {
        let signals = &self.0[process.key];
        out.death = signals.death.clone();
        for sender in &signals.senders {
            if let Some(period_ns) = sender.period() {
                out.periodic_signals.push(SignalStream {
                    signal: syscall::signal_name(sender.signo).into(),
                    tid: sender.thread.tid(),
                    name: sender.thread.to_string(),
                    count: sender.count,
                    period_ns,
                });
            }
        }
    }
}
