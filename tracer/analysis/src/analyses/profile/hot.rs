//! The functions that one process spends its CPU time in, for findings.

use std::rc::Rc;

use tracer_record::Nanos;

use super::CpuProfile;
use super::functions::add;
use crate::model::activity::{Activity, Cause, Spent};
use crate::model::backtrace::Backtrace;
use crate::model::blame::Blame;

const ROWS: usize = 3;

#[derive(Default)]
pub struct Hot {
    cpu: Nanos,
    in_calls: Nanos,
    in_user_space: Blame,
    in_faults: Blame,
}

impl Hot {
    pub fn add(&mut self, stack: &Rc<Backtrace>, spent: Spent) {
        add(&mut self.cpu, spent.amount);
        match spent.activity {
            Activity::User => self.in_user_space.add(stack, spent.amount),
            Activity::Kernel(Cause::Fault) => self.in_faults.add(stack, spent.amount),
            Activity::Kernel(_) => add(&mut self.in_calls, spent.amount),
            _ => {}
        }
    }

    pub fn describe(&self) -> CpuProfile {
        CpuProfile {
            cpu_ns: self.cpu,
            in_calls_ns: self.in_calls,
            hottest: self.in_user_space.ranked(ROWS),
            faulting: self.in_faults.first(),
        }
    }
}
