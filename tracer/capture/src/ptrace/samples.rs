//! Stacks for the profile's calls, by the same budget as the probes have.

use tracer_ebpf::budget::{Budget, CALL_BUDGETS, LONG_SLEEP, SAMPLE_STACK, budget_of, importance};
use tracer_ebpf::plan::Plan;
use tracer_record::{
    Nanos, Pid, Raw, Registers, Sample, SampleKind, StackCopy, Stamped, Sysno, Tid,
};

use super::event_loop::EventLoop;
use super::stop::StoppedThread;
use crate::remote;

pub type Budgets = [Budget; CALL_BUDGETS as usize];

/// The entry of a call that may be sampled.
#[derive(Clone, Copy)]
pub struct SampledEntry {
    ts: Nanos,
    registers: Registers,
    second_argument: u64,
    /// Whether an `Asleep` has told of the call.
    is_long: bool,
}

impl EventLoop {
    pub fn note_entry(&mut self, stopped: &StoppedThread, nr: Sysno, args: [u64; 6]) {
        let plan = self.plans.of(nr);
        let (ts, second_argument) = (self.now, args[1]);
        let registers =
            if plan.has(Plan::SAMPLED) { stopped.cpu().map(|cpu| cpu.registers()) } else { None };
        if let Some(thread) = self.threads.get_mut(&stopped.tid()) {
            thread.sampled = registers.map(|registers| SampledEntry {
                ts,
                registers,
                second_argument,
                is_long: false,
            });
        }
    }

    /// Samples the call, if its budget allows. The thread must be stopped at the exit.
    pub fn sample_call(&mut self, pid: Pid, tid: Tid, nr: Sysno) {
        let Some(entry) = self.threads.get_mut(&tid).and_then(|thread| thread.sampled.take())
        else {
            return;
        };
        let plan = self.plans.of(nr);
        let importance = importance(plan, self.now.saturating_sub(entry.ts), entry.second_argument);
        let budget = &mut self.budgets[budget_of(plan) as usize];
        let Some(weight) = budget.draw(self.now, importance, || fastrand::u32(..)) else {
            return;
        };
        let registers = entry.registers;
        let bytes = remote::read(tid, registers.sp, SAMPLE_STACK as usize);
        let sample = Sample { kind: SampleKind::Call, call: Some(nr), weight };
        let copy = StackCopy { registers, bytes: &bytes };
        self.emit_other(pid, tid, Raw::Sample { copy, sample });
    }

    pub fn tell_of_long_calls(&mut self) {
        for (&tid, thread) in &mut self.threads {
            if let Some(entry) = &mut thread.sampled
                && !entry.is_long
                && self.now.saturating_sub(entry.ts) >= LONG_SLEEP
            {
                entry.is_long = true;
                let fact = Raw::Asleep(entry.registers);
                self.merger.own.push(&Stamped { ts: self.now, pid: thread.pid, tid, fact });
            }
        }
    }
}
