//! The ptrace thread's loop: wait for stops, record what they mean, resume, and send batches.

use std::collections::{BTreeSet, VecDeque};
use std::sync::mpsc::{SyncSender, TrySendError};
use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::{Signal, kill};
use rustc_hash::FxHashMap;
use tracer_record::{Backend, Ending, Fact, Nanos, Payload, Pid, Record, RecordBuf, Stamped, Tid};

use super::Stops;
use super::alarm::{self, Alarm};
use super::calls::{CallInProgress, Entry, Plans};
use super::merger::Merger;
use super::rename::Renaming;
use super::restart::{BeforeAttach, Restart};
use super::samples::{Budgets, SampledEntry};
use super::stop::{Report, Stop, StoppedThread, Until, Waited, wait};
use super::tampering::Tamperer;
use super::waiter::Waiter;
use crate::injection::Injections;
use crate::{Order, Request, Tracees, Visibility};

/// How long a program that cannot run without us has to end of its own accord.
const KILL_AFTER: Nanos = 300_000_000;

/// One round in this many takes every stop that is ready, so that no thread starves.
const FAIR_EVERY: u64 = 8;

pub struct TracedThread {
    pub pid: Pid,
    pub call: Option<CallInProgress>,
    /// A call that tracing has interrupted, and that the kernel is about to make again.
    pub interrupted: Option<CallInProgress>,
    pub restart: Option<Restart>,
    pub renaming: Option<Renaming>,
    pub sampled: Option<SampledEntry>,
    /// Its `End` is recorded, although it has not been reaped.
    pub ended: bool,
}

impl TracedThread {
    pub fn of(pid: Pid) -> Self {
        Self {
            pid,
            call: None,
            interrupted: None,
            restart: None,
            renaming: None,
            sampled: None,
            ended: false,
        }
    }
}

pub struct EventLoop {
    pub request: Request,
    pub stops: Stops,
    /// An entry that is to be recorded once its thread has been resumed.
    pub postponed: Option<Entry>,
    pub plans: Plans,
    pub budgets: Budgets,
    pub threads: FxHashMap<Tid, TracedThread>,
    /// Threads that were seized, and have not stopped since.
    pub yet_to_stop: FxHashMap<Tid, BeforeAttach>,
    /// When calls that were made again are due to time out, by the monotonic clock.
    pub deadlines: BTreeSet<(Nanos, Tid)>,
    /// How many signals have been passed on to any thread.
    pub signals_seen: u64,
    /// Reports that are yet to be handled, oldest first.
    pub ready: VecDeque<(Tid, Report)>,
    /// Children that stopped before their parent told of them.
    pub unannounced: FxHashMap<Tid, Report>,
    pub merger: Merger,
    /// The time of this round. At a flush, every stop that began earlier has been waited for.
    pub now: Nanos,
    pub reaped: Option<i32>,
    pub alarm: Alarm,
    pub injections: Injections,
    pub tamperer: Tamperer,
    waiter: Waiter,
    rounds: u64,
    batches: SyncSender<RecordBuf>,
    unsent: Vec<RecordBuf>,
}

pub struct LoopEnd {
    pub unsent: Vec<RecordBuf>,
    pub ending: Result<Ending>,
    pub reaped: Option<i32>,
}

impl EventLoop {
    pub fn begin(
        request: Request,
        stops: Stops,
        injections: Injections,
        batches: SyncSender<RecordBuf>,
    ) -> Result<Self> {
        let mut event_loop = Self {
            plans: Plans::new(&request.capture),
            alarm: Alarm::start(matches!(request.tracees, Tracees::Launched(_)))?,
            request,
            stops,
            injections,
            postponed: None,
            budgets: Budgets::default(),
            threads: FxHashMap::default(),
            yet_to_stop: FxHashMap::default(),
            deadlines: BTreeSet::new(),
            signals_seen: 0,
            ready: VecDeque::new(),
            unannounced: FxHashMap::default(),
            merger: Merger::default(),
            now: 0,
            reaped: None,
            tamperer: Tamperer::default(),
            waiter: Waiter::default(),
            rounds: 0,
            batches,
            unsent: Vec::new(),
        };
        event_loop.tamperer.has_begun = matches!(event_loop.request.tracees, Tracees::Attached(_));
        let others = event_loop.take_orders();
        event_loop.attach(others)?;
        Ok(event_loop)
    }

    pub fn visibility(&self) -> Visibility {
        Visibility {
            backend: Backend::Ptrace,
            switches: self.merger.sees_switches(),
            wakes: false,
            faults: self.merger.sees_faults(),
            samples: self.request.capture.sample_rate > 0,
            cpu_samples: self.merger.sees_samples(),
            kernel_samples: false,
            uprobes: false,
            tasks: true,
        }
    }

    pub fn run(mut self) -> LoopEnd {
        let ending = self.follow();
        self.let_go();
        self.now = self.request.clock.now();
        let ending = ending.and_then(|ending| self.flush().map(|()| ending));
        LoopEnd { unsent: self.unsent, ending, reaped: self.reaped }
    }

    fn follow(&mut self) -> Result<Ending> {
        while !self.request.stop.is_requested() {
            if !self.round()? {
                return Ok(Ending::Exited);
            }
        }
        if self.is_filtered() {
            // The filter outlives us, and would fail its calls with ENOSYS. The kernel kills
            // whatever is left when this thread ends.
            self.signal_all(Signal::SIGTERM);
            let (deadline, reaped) = (self.now + KILL_AFTER, self.reaped);
            while self.now < deadline && self.round()? {}
            self.signal_all(Signal::SIGKILL);
            while self.now < deadline + KILL_AFTER && self.round()? {}
            self.reaped = reaped;
        }
        Ok(Ending::Stopped)
    }

    fn signal_all(&self, signal: Signal) {
        // A tracee's id is not reused until we have reaped it.
        for (&pid, _) in self.threads.iter().filter(|&(&tid, thread)| tid == thread.pid) {
            let _ = kill(nix::unistd::Pid::from_raw(pid as i32), signal);
        }
    }

    /// Handles the next stop. The kernel always reports the same threads first, so now and then
    /// this takes all that have stopped. Returns whether any thread is left.
    fn round(&mut self) -> Result<bool> {
        let may_sleep = self.ready.is_empty() && !self.tamperer.is_holding();
        let mut waited = if may_sleep { self.waiter.next() } else { wait(false) };
        if self.tamperer.is_holding() && matches!(waited, Waited::Nothing) {
            self.tamperer.nap();
        }
        // A verdict can be given only once the call has been sent.
        let is_due = alarm::has_rung() || self.tamperer.awaits_verdict();
        self.rounds += 1;
        let takes_all = is_due || self.rounds.is_multiple_of(FAIR_EVERY);
        self.now = self.request.clock.now();
        if is_due && matches!(waited, Waited::Nothing) {
            waited = wait(false);
        }
        while let Waited::Report(tid, report) = waited {
            self.enqueue(tid, report);
            if !takes_all {
                waited = Waited::Nothing;
                break;
            }
            self.now = self.request.clock.now();
            waited = wait(false);
        }
        let any_left = !matches!(waited, Waited::NoTracees);
        while let Some((tid, report)) = self.ready.pop_front() {
            self.handle(tid, report);
        }
        self.end_delays();
        self.time_out_calls();
        if is_due {
            // perf's events are set up only at the start, so no process is adopted later.
            self.take_orders();
            self.adopt_orphans();
            self.tell_of_long_calls();
            self.flush()?;
            self.alarm.follow_job_control(self.now);
        }
        Ok(any_left)
    }

    /// Carries out the pending orders, and returns the processes that are to be adopted.
    fn take_orders(&mut self) -> Vec<Pid> {
        let mut others = Vec::new();
        for order in self.request.orders.take() {
            match order {
                Order::Adopt(pid) => others.push(pid),
                Order::Verdict { tid, is_chosen } => self.take_verdict(tid, is_chosen),
                order => self.merger.tasks.obey(order),
            }
        }
        others
    }

    fn handle(&mut self, tid: Tid, report: Report) {
        // A thread that execs takes its leader's tid, which need not be one that we still know.
        if !self.threads.contains_key(&tid) && !matches!(report, Report::Stopped(Stop::Exec(_))) {
            self.unannounced.insert(tid, report);
            return;
        }
        let stop = match report {
            Report::Stopped(stop) => stop,
            Report::Dead(status) => return self.dead(tid, status),
        };
        match &stop {
            Stop::Syscall(thread) => self.syscall(thread),
            Stop::Seccomp(thread) => self.seccomp(thread),
            Stop::Birth(thread) => self.birth(thread),
            Stop::Exec(thread) => self.exec(thread),
            Stop::Exit(thread) => self.exit(thread),
            Stop::Signal(signal) => self.signal(signal),
            Stop::Trap(thread) => thread.wait_until_off_cpu(),
            Stop::Group(_) => {}
        }
        match stop {
            Stop::Group(group) => {
                if self.is_launched(tid) {
                    self.alarm.command_stopped = true;
                }
                group.listen();
            }
            Stop::Signal(signal) => {
                let until = self.before_resuming(&signal.thread);
                signal.deliver(until);
            }
            Stop::Syscall(thread) if !self.injections.is_empty() => self.tamper_or_resume(thread),
            Stop::Syscall(thread)
            | Stop::Seccomp(thread)
            | Stop::Trap(thread)
            | Stop::Birth(thread)
            | Stop::Exec(thread)
            | Stop::Exit(thread) => self.resume(thread, 0),
        }
        self.record_postponed();
    }

    pub fn resume(&mut self, thread: StoppedThread, signal: u8) {
        let until = self.before_resuming(&thread);
        thread.resume_with(until, signal.into());
    }

    pub fn record_postponed(&mut self) {
        if let Some(entry) = self.postponed.take() {
            self.record_entry(entry);
        }
    }

    fn before_resuming(&mut self, thread: &StoppedThread) -> Until {
        self.merger.held(thread.tid(), &self.request.clock);
        let awaits_exit = |thread: &TracedThread| {
            thread.call.is_some() || thread.renaming.is_some() || thread.restart.is_some()
        };
        if !self.is_filtered() || self.threads.get(&thread.tid()).is_some_and(awaits_exit) {
            Until::Syscall
        } else {
            Until::Event
        }
    }

    pub fn is_filtered(&self) -> bool {
        self.stops != Stops::Every
    }

    pub fn is_launched(&self, tid: Tid) -> bool {
        matches!(self.request.tracees, Tracees::Launched(pid) if pid == tid)
    }

    pub fn emit(&mut self, pid: Pid, tid: Tid, fact: Fact<'_>) {
        if matches!(fact, Fact::Exec { .. } | Fact::End { .. }) {
            self.merger.tasks.forget(tid);
        }
        self.merger.own.push(&Record { ts: self.now, pid, tid, fact });
    }

    /// Emits a raw entry or a control message.
    pub fn emit_other(&mut self, pid: Pid, tid: Tid, fact: impl Payload) {
        self.merger.own.push(&Stamped { ts: self.now, pid, tid, fact });
    }

    /// Waits for room in the queue, but not once we are asked to let the program go.
    fn flush(&mut self) -> Result<()> {
        let mut batch = self.merger.take(self.now, &self.request.clock)?;
        while self.unsent.is_empty() && !batch.is_empty() {
            match self.batches.try_send(batch) {
                Err(TrySendError::Full(refused)) => batch = refused,
                _ => return Ok(()),
            }
            if self.request.stop.is_requested() {
                break;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        if !batch.is_empty() {
            self.unsent.push(batch);
        }
        Ok(())
    }
}
