//! The entries and exits of system calls, and the signals that come between them.

use std::sync::Once;

use tracer_ebpf::capture::{WHOLE_STACK, is_crash_signal};
use tracer_ebpf::plan::{PLANNED_CALLS, Plan};
use tracer_procfs as procfs;
use tracer_record::{
    Disposition, Fact, Nanos, Pid, Raw, SnippetBuf, Snippets, StackCopy, Sysno, Tid,
};
use tracer_syscall::abi::host_page;
use tracer_syscall::{CaptureSpec, nr};

use super::event_loop::EventLoop;
use super::stop::{Boundary, SignalStop, StoppedThread};
use super::{Stops, restart, seccomp};
use crate::ptrace::arch::Cpu;
use crate::remote::{self, Remote};

#[derive(Clone, Copy)]
pub struct CallInProgress {
    pub nr: Sysno,
    pub args: [u64; 6],
    pub sp: u64,
    pub recorded: bool,
    /// We took `CLONE_UNTRACED` out of its `clone_args`.
    pub was_untraced: bool,
    /// Whether tracing has interrupted the call, and the kernel has made it again.
    pub was_restarted: bool,
    pub began: Nanos,
}

impl CallInProgress {
    pub fn new(nr: Sysno, mut args: [u64; 6], sp: u64, plan: &Plan) -> Self {
        let recorded = !plan.has(Plan::SKIP);
        // The registers past the call's arguments hold whatever the program left in them.
        for leftover in args.iter_mut().skip(plan.arg_count.into()) {
            *leftover = 0;
        }
        Self { nr, args, sp, recorded, was_untraced: false, was_restarted: false, began: 0 }
    }
}

/// An entry that is yet to be recorded, after its stack.
pub struct Entry {
    pid: Pid,
    tid: Tid,
    call: CallInProgress,
    memory: SnippetBuf,
    stack: Option<(Cpu, u32)>,
}

pub struct Plans {
    native: Vec<Plan>,
    capture: CaptureSpec,
    other: Plan,
}

impl Plans {
    pub fn new(capture: &CaptureSpec) -> Self {
        let native = (0..PLANNED_CALLS).map(|number| capture.plan(Sysno::Native(number))).collect();
        Self { native, capture: capture.clone(), other: Plan::default() }
    }

    pub fn of(&mut self, nr: Sysno) -> &Plan {
        match nr {
            Sysno::Native(number @ ..PLANNED_CALLS) => &self.native[number as usize],
            _ => {
                self.other = self.capture.plan(nr);
                &self.other
            }
        }
    }
}

impl EventLoop {
    pub fn syscall(&mut self, stopped: &StoppedThread) {
        let tid = stopped.tid();
        let Some(thread) = self.threads.get(&tid) else { return };
        let pid = thread.pid;
        match (stopped.boundary(), thread.call) {
            (Some(Boundary::Entry { nr, args, sp }), _) => {
                let call = CallInProgress::new(nr, args, sp, self.plans.of(nr));
                self.enter(stopped, pid, CallInProgress { began: self.now, ..call });
            }
            (Some(Boundary::Exit { ret }), Some(call)) => {
                if let Some(ret) = self.untraced_result(stopped, &call, ret) {
                    self.leave(pid, tid, call, ret);
                }
            }
            _ => {}
        }
    }

    /// Gives a call the result that it would have had without us. `None` if it goes on.
    fn untraced_result(
        &mut self,
        stopped: &StoppedThread,
        call: &CallInProgress,
        ret: i64,
    ) -> Option<i64> {
        let may_be_injected = || self.injections.rule_for(call.nr).is_some();
        if restart::is_interruption(call.nr, ret) && !may_be_injected() {
            return self.hide_interruption(stopped);
        }
        let result =
            if call.was_restarted { restart::uninterrupted_result(call.nr, ret) } else { ret };
        if result != ret {
            stopped.set_result(result);
        }
        Some(result)
    }

    /// Notes the call that a thread has entered, and records nothing.
    pub fn note_call(&mut self, tid: Tid, nr: Sysno, args: [u64; 6], sp: u64) {
        let call = CallInProgress::new(nr, args, sp, self.plans.of(nr));
        self.threads.entry(tid).and_modify(|thread| thread.call = Some(call));
    }

    pub fn seccomp(&mut self, stopped: &StoppedThread) {
        match self.threads.get(&stopped.tid()).and_then(|thread| thread.call) {
            // It made a syscall stop at this same entry, which has been recorded.
            Some(_) => stopped.wait_until_off_cpu(),
            None => self.syscall(stopped),
        }
    }

    fn enter(&mut self, stopped: &StoppedThread, pid: Pid, mut call: CallInProgress) {
        let tid = stopped.tid();
        self.note_entry(stopped, call.nr, call.args);
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        let is_resumed = |old: &CallInProgress| restart::continues(old.nr, call.nr);
        if let Some(old) = thread.interrupted.take().filter(is_resumed) {
            thread.call = Some(CallInProgress { was_restarted: true, ..old });
            return self.watch_deadline(tid);
        }
        (thread.call, thread.restart) = (None, None);
        if matches!(call.nr, nr::EXECVE | nr::EXECVEAT) {
            self.tell_peak(pid, tid);
        }
        if call.recorded {
            self.enter_task(stopped, pid);
            let plan = self.plans.of(call.nr);
            let Remote { memory, stack_wanted, .. } =
                Remote::capture(tid, call.args, 0, call.sp, &plan.entry[..plan.entry_steps.into()]);
            let cpu = (stack_wanted > 0).then(|| stopped.cpu()).flatten();
            let entry = Entry { pid, tid, call, memory, stack: cpu.zip(Some(stack_wanted)) };
            // These leave the stack as it is, and stop at their exit. So it can be read while they run.
            if matches!(call.nr, nr::FUTEX | nr::MMAP) {
                self.postponed = Some(entry);
            } else {
                self.record_entry(entry);
            }
        }
        if self.may_assume_success(&call) {
            let memory = Snippets::default();
            self.emit(pid, tid, Fact::Exit { nr: call.nr, ret: 0, memory });
            return self.leave_task(pid, tid);
        }
        if self.is_filtered() {
            seccomp::keep_child_traced(stopped, &mut call);
        }
        self.threads.entry(tid).and_modify(|thread| thread.call = Some(call));
    }

    pub fn record_entry(&mut self, Entry { pid, tid, call, memory, stack }: Entry) {
        if let Some((cpu, len)) = stack {
            self.sample_stack(pid, tid, cpu, len);
        }
        let CallInProgress { nr, args, sp, .. } = call;
        self.emit(pid, tid, Fact::Enter { nr, args, sp, memory: memory.view() });
    }

    /// Whether to spare the program a stop for a result that nobody will see. Such a call fails only
    /// for want of memory or on a range that the program did not map, and so cannot make a role.
    fn may_assume_success(&self, call: &CallInProgress) -> bool {
        self.stops == Stops::Fewest
            && matches!(call.nr, nr::MUNMAP | nr::MPROTECT)
            && call.args[0].is_multiple_of(host_page())
            && !self.request.capture.calls.has(call.nr)
    }

    fn leave(&mut self, pid: Pid, tid: Tid, call: CallInProgress, ret: i64) {
        if let Some(thread) = self.threads.get_mut(&tid) {
            (thread.call, thread.interrupted, thread.restart) = (None, None, None);
        }
        self.notice_rename(pid, tid, &call, ret);
        if call.nr == nr::IO_URING_ENTER && self.request.capture.calls.has(call.nr) {
            static SAID: Once = Once::new();
            SAID.call_once(|| {
                log::info!("ptrace cannot see the operations of an io_uring; eBPF can")
            });
        }
        if call.recorded {
            self.sample_call(pid, tid, call.nr);
            let plan = self.plans.of(call.nr);
            let captured =
                Remote::capture(tid, call.args, ret, call.sp, &plan.exit[..plan.exit_steps.into()]);
            self.emit(pid, tid, Fact::Exit { nr: call.nr, ret, memory: captured.memory.view() });
        }
        self.leave_task(pid, tid);
    }

    pub fn signal(&mut self, stop: &SignalStop) {
        let tid = stop.thread.tid();
        self.signals_seen += 1;
        let Some(thread) = self.threads.get(&tid) else { return };
        let (pid, interrupted, is_restarting) =
            (thread.pid, thread.interrupted, thread.restart.is_some());
        let Some((info, cpu)) = stop.info().zip(stop.thread.cpu()) else { return };
        let result = || stop.thread.last_call().map(|(.., ret)| ret);
        match interrupted {
            Some(_) if is_restarting && goes_unnoticed(tid, info.signo()) => {}
            Some(call) if is_restarting => self.leave(pid, tid, call, restart::INTERRUPTED),
            Some(call) => result().into_iter().for_each(|ret| self.leave(pid, tid, call, ret)),
            None if self.is_filtered()
                && result() == Some(restart::INTERRUPTED)
                && goes_unnoticed(tid, info.signo()) =>
            {
                self.restart_unseen_call(&stop.thread)
            }
            None => {}
        }
        self.enter_task(&stop.thread, pid);
        let may_be_crash = is_crash_signal(info.signo() as u32);
        if may_be_crash || self.request.capture.stacks {
            self.sample_stack(pid, tid, cpu, WHOLE_STACK);
        }
        // Looking this up costs as much as the stop, so it is done only where a crash is likely.
        let disposition =
            if may_be_crash { disposition_of(tid, info.signo()) } else { Disposition::Unknown };
        self.emit(pid, tid, Fact::Signal { info, sp: cpu.registers().sp, disposition });
        self.leave_task(pid, tid);
    }

    fn sample_stack(&mut self, pid: Pid, tid: Tid, cpu: Cpu, len: u32) {
        let registers = cpu.registers();
        let bytes = remote::read(tid, registers.sp, len as usize);
        let copy = StackCopy { registers, bytes: &bytes };
        self.emit_other(pid, tid, Raw::Stack { copy, saved: Some(cpu.others()) });
    }
}

fn disposition_of(tid: Tid, signo: i32) -> Disposition {
    match procfs::signal_sets(tid).map(|sets| sets.map(|set| set >> (signo - 1) & 1 != 0)) {
        Some([_, true]) => Disposition::Handled,
        Some([true, false]) => Disposition::Ignored,
        Some([false, false]) => Disposition::Default,
        None => Disposition::Unknown,
    }
}

/// Whether the signal will neither run a handler nor end the process.
fn goes_unnoticed(tid: Tid, signo: i32) -> bool {
    use libc::{SIGCHLD, SIGCONT, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH};
    match disposition_of(tid, signo) {
        Disposition::Ignored => true,
        Disposition::Default => matches!(
            signo,
            SIGCHLD | SIGURG | SIGWINCH | SIGCONT | SIGSTOP | SIGTSTP | SIGTTIN | SIGTTOU
        ),
        Disposition::Handled | Disposition::Unknown => false,
    }
}
