//! Lets go of the program in such a way that it does not notice.
//!
//! The kernel wakes a stopped thread that it detaches as a signal would. One that is stopped at the
//! entry of a call then makes that call with a signal seemingly pending, and gets `EINTR` from it.
//! So before we leave, each thread must be inside a call, or have been resumed never to stop again.

use std::time::Duration;

use rustc_hash::FxHashSet;
use tracer_record::{Nanos, Tid};

use super::event_loop::EventLoop;
use super::restart;
use super::stop::{self, Boundary, Report, Stop, Until, Waited, wait};

/// A thread that makes calls comes to one within this time. Interrupting it might cut a long write short.
const GRACE: Nanos = 2_000_000;
/// How long to wait for interrupted threads, each of which stops as soon as it has a CPU.
const MAX_WAIT_FOR_STOPS: Nanos = 500_000_000;
const POLL_INTERVAL: Duration = Duration::from_micros(100);

impl EventLoop {
    pub fn let_go(&mut self) {
        let between_calls = self.threads.iter().filter(|(_, it)| it.call.is_none() && !it.ended);
        let mut may_enter: FxHashSet<Tid> = between_calls.map(|(&tid, _)| tid).collect();
        // A call that we have interrupted for its deadline must not return that as an error.
        may_enter
            .extend(self.threads.iter().filter(|(_, it)| it.is_overdue()).map(|(&tid, _)| tid));
        for thread in self.tamperer.release_all() {
            may_enter.remove(&thread.tid());
            thread.resume_with(Until::Event, 0);
        }
        for (tid, report) in std::mem::take(&mut self.ready) {
            self.resume_for_good(tid, report, false, &mut may_enter);
        }
        for (is_interrupted, patience) in [(false, GRACE), (true, MAX_WAIT_FOR_STOPS)] {
            if is_interrupted {
                may_enter.iter().copied().for_each(stop::interrupt);
            }
            let deadline = self.request.clock.now() + patience;
            while !may_enter.is_empty() && self.request.clock.now() < deadline {
                match wait(false) {
                    Waited::Report(tid, report) => {
                        let is_interrupted = is_interrupted && may_enter.contains(&tid);
                        self.resume_for_good(tid, report, is_interrupted, &mut may_enter);
                    }
                    Waited::Nothing => std::thread::sleep(POLL_INTERVAL),
                    Waited::NoTracees => return,
                }
            }
        }
    }

    fn resume_for_good(
        &mut self,
        tid: Tid,
        report: Report,
        is_interrupted: bool,
        may_enter: &mut FxHashSet<Tid>,
    ) {
        self.now = self.request.clock.now();
        match report {
            Report::Dead(status) => self.dead(tid, status),
            Report::Stopped(Stop::Syscall(thread)) => {
                match thread.boundary() {
                    // Our interruption has come too late to keep it out of the call, and will end that.
                    Some(Boundary::Entry { nr, args, sp }) if is_interrupted => {
                        self.note_call(tid, nr, args, sp);
                        return thread.resume_with(Until::Syscall, 0);
                    }
                    Some(Boundary::Exit { ret }) => {
                        let call = self.threads.get(&tid).and_then(|thread| thread.call);
                        if call.is_some_and(|call| restart::is_interruption(call.nr, ret)) {
                            self.hide_interruption(&thread);
                        }
                    }
                    _ => {}
                }
                thread.resume_with(Until::Event, 0);
            }
            // The kernel drops a signal that we were told of and did not pass on.
            Report::Stopped(Stop::Signal(signal)) => signal.deliver(Until::Event),
            // It stays stopped when we have gone, and goes on from outside any call.
            Report::Stopped(Stop::Group(_)) => {}
            Report::Stopped(
                Stop::Seccomp(thread)
                | Stop::Birth(thread)
                | Stop::Exec(thread)
                | Stop::Exit(thread)
                | Stop::Trap(thread),
            ) => thread.resume_with(Until::Event, 0),
        }
        may_enter.remove(&tid);
    }
}
