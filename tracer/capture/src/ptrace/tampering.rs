//! Carries out [injections](crate::injection).
//!
//! A thread that is to be delayed, or that awaits a verdict, is simply not resumed yet. The loop goes
//! on serving the others meanwhile.

use std::time::Duration;

use rustc_hash::FxHashMap;
use tracer_record::{Control, Fact, Nanos, Sysno, Tid};

use super::event_loop::EventLoop;
use super::stop::StoppedThread;
use crate::injection::Action;

/// While a thread is held we poll, at these intervals, since a wait could not be ended on time.
const POLL_INTERVAL: Duration = Duration::from_micros(100);

#[derive(Default)]
pub struct Tamperer {
    /// A launched command makes calls of ours until its exec.
    pub has_begun: bool,
    threads: FxHashMap<Tid, Progress>,
    held: Vec<Held>,
}

#[derive(Default)]
struct Progress {
    counts: FxHashMap<Sysno, u64>,
    /// The delay at the exit of the call that the thread is in.
    exit_delay: Nanos,
}

struct Held {
    thread: StoppedThread,
    /// When the thread is to be resumed, or `None` until its verdict.
    until: Option<Nanos>,
    signal: u8,
}

impl Tamperer {
    pub fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    pub fn awaits_verdict(&self) -> bool {
        self.held.iter().any(|held| held.until.is_none())
    }

    pub fn nap(&self) {
        std::thread::sleep(POLL_INTERVAL);
    }

    /// The threads that are being held, which the caller is to resume.
    pub fn release_all(&mut self) -> Vec<StoppedThread> {
        self.held.drain(..).map(|held| held.thread).collect()
    }

    /// Forgets a thread that has ended. A signal can kill one even while it is held.
    pub fn forget(&mut self, tid: Tid) {
        self.threads.remove(&tid);
        self.held.retain(|held| held.thread.tid() != tid);
    }
}

impl EventLoop {
    /// Takes the place of resuming a thread at the entry or the exit of a call.
    pub fn tamper_or_resume(&mut self, stopped: StoppedThread) {
        self.record_postponed();
        let tid = stopped.tid();
        let Some((pid, call)) = self.threads.get(&tid).map(|thread| (thread.pid, thread.call))
        else {
            return self.resume(stopped, 0);
        };
        let injections = &self.injections;
        match call {
            None => {
                let progress = self.tamperer.threads.get_mut(&tid);
                let delay = progress.map_or(0, |progress| std::mem::take(&mut progress.exit_delay));
                self.resume_after(stopped, delay, 0);
            }
            Some(call)
                if !self.tamperer.has_begun
                    || call.was_restarted
                    || injections.rule_for(call.nr).is_none() =>
            {
                self.resume(stopped, 0)
            }
            Some(_) if injections.need_verdict => {
                self.emit_other(pid, tid, Control::Candidate);
                self.tamperer.held.push(Held { thread: stopped, until: None, signal: 0 });
            }
            Some(_) => self.tamper(stopped),
        }
    }

    pub fn take_verdict(&mut self, tid: Tid, is_chosen: bool) {
        let held = &mut self.tamperer.held;
        let Some(index) = held.iter().position(|held| held.thread.tid() == tid) else { return };
        let stopped = held.swap_remove(index).thread;
        if is_chosen { self.tamper(stopped) } else { self.resume(stopped, 0) }
    }

    pub fn end_delays(&mut self) {
        let is_due = |held: &mut Held| held.until.is_some_and(|until| until <= self.now);
        for held in self.tamperer.held.extract_if(.., is_due).collect::<Vec<_>>() {
            self.resume(held.thread, held.signal);
        }
    }

    fn tamper(&mut self, stopped: StoppedThread) {
        let tid = stopped.tid();
        let Some(action) = self.count_and_choose(tid) else { return self.resume(stopped, 0) };
        if let Some(result) = action.result {
            stopped.skip_call(result);
        }
        if let Some(pid) = self.threads.get(&tid).map(|thread| thread.pid) {
            self.emit(pid, tid, Fact::Tampered(action.tampering()));
        }
        self.resume_after(stopped, action.entry_delay, action.signal);
    }

    /// What to do to the call that the thread is entering, if this is one of its rule's occasions.
    fn count_and_choose(&mut self, tid: Tid) -> Option<Action> {
        let nr = self.threads.get(&tid)?.call?.nr;
        let rule = self.injections.rule_for(nr)?;
        let progress = self.tamperer.threads.entry(tid).or_default();
        let count = progress.counts.entry(nr).or_default();
        *count += 1;
        if !rule.when.includes(*count) {
            return None;
        }
        progress.exit_delay = rule.action.exit_delay;
        Some(rule.action)
    }

    fn resume_after(&mut self, thread: StoppedThread, delay: Nanos, signal: u8) {
        if delay == 0 {
            return self.resume(thread, signal);
        }
        let until = Some(self.request.clock.now().saturating_add(delay));
        self.tamperer.held.push(Held { thread, until, signal });
    }
}
