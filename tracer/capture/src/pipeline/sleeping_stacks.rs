//! Reads the stacks of sleeping threads from outside, where the backend has only sent their registers.

use anyhow::Result;
use tracer_record::{Fact, Raw, RawRecord, Sample, SampleKind, StackCopy};
use tracer_syscall::CaptureSpec;

use super::{Next, Stage};
use crate::remote::{self, Remote};

pub struct SleepingStacks(pub CaptureSpec);

impl Stage for SleepingStacks {
    fn raw(&mut self, raw: &RawRecord<'_>, next: &mut impl Next) -> Result<()> {
        match raw.fact {
            Raw::Asleep(registers) => {
                next.raw(raw)?;
                let Some(bytes) = remote::stack_of_sleeper(raw.tid, registers.sp) else {
                    return Ok(());
                };
                let sample = Sample { kind: SampleKind::Asleep, call: None, weight: 1 };
                let copy = StackCopy { registers, bytes: &bytes };
                next.raw(&raw.with(Raw::Sample { copy, sample }))
            }
            // This does what the probes of a full trace would have done when the thread went to sleep.
            Raw::AsleepIn { nr, args, registers, saved } => {
                let (plan, sp) = (self.0.plan(nr), registers.sp);
                let steps = &plan.entry[..plan.entry_steps.into()];
                let captured = Remote::capture(raw.tid, args, 0, sp, steps);
                let stack = remote::read(raw.tid, sp, captured.stack_wanted as usize);
                let is_still_there = remote::is_asleep_at(raw.tid, sp);
                if is_still_there && !stack.is_empty() {
                    let copy = StackCopy { registers, bytes: &stack };
                    next.raw(&raw.with(Raw::Stack { copy, saved: Some(saved) }))?;
                }
                let memory =
                    if is_still_there { captured.memory.view() } else { Default::default() };
                next.record(&raw.with(Fact::Enter { nr, args, sp, memory }))
            }
            Raw::Stack { .. }
            | Raw::Sample { .. }
            | Raw::CodeTouched(_)
            | Raw::RuntimeThread { .. }
            | Raw::Interrupted { .. }
            | Raw::WholeCall { .. }
            | Raw::Exchange(_)
            | Raw::Panic { .. }
            | Raw::Listed { .. } => next.raw(raw),
        }
    }
}
