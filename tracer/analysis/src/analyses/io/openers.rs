//! In a light trace, who has opened the descriptors that were still open at the end of each burst.

use std::ops::RangeInclusive;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use tracer_syscall::descriptors::Change;

use crate::model::backtrace::Backtrace;
use crate::model::blame::Blame;
use crate::model::snapshot::Culprit;

const MAX_IN_BURST: usize = 4096;

#[derive(Default)]
pub struct Openers {
    in_burst: FxHashMap<i32, (Rc<Backtrace>, u64)>,
    blame: Blame,
}

impl Openers {
    pub fn apply(&mut self, change: &Change<'_>, sample: Option<(&Rc<Backtrace>, u64)>) {
        if let (&Change::Open { fd, .. } | &Change::Create { fd, .. }, Some((stack, weight))) =
            (change, sample)
            && self.in_burst.len() < MAX_IN_BURST
        {
            self.in_burst.insert(fd, (stack.clone(), weight));
        }
    }

    pub fn closed(&mut self, range: &RangeInclusive<i32>) {
        self.in_burst.remove(range.start());
    }

    pub fn end_burst(&mut self) {
        self.in_burst.drain().for_each(|(_, (stack, weight))| self.blame.add(&stack, weight));
    }

    /// Whoever has left most open, if that is more than any busy program has open by chance.
    pub fn culprit(&self) -> Option<Culprit> {
        const MIN_LEFT_OPEN: u64 = 8;
        let mut blame = self.blame.clone();
        self.in_burst.values().for_each(|(stack, weight)| blame.add(stack, *weight));
        blame.first().filter(|culprit| culprit.amount >= MIN_LEFT_OPEN)
    }
}
