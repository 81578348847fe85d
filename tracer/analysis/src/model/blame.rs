//! Shares an amount out among the functions that samples have caught causing it.

use std::cmp::Reverse;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::backtrace::Backtrace;
use super::snapshot::Culprit;

/// A function that matters to a finding is frequent enough to be among the first that are seen.
const MAX_FUNCTIONS: usize = 4096;

#[derive(Clone, Default)]
pub struct Blame {
    total: u64,
    /// The amount and the latest stack of each site's function.
    functions: FxHashMap<u64, (u64, Rc<Backtrace>)>,
}

impl Blame {
    pub fn add(&mut self, stack: &Rc<Backtrace>, amount: u64) {
        if stack.is_bare() {
            return;
        }
        self.total = self.total.saturating_add(amount);
        let Some(key) = stack.function_key() else { return };
        if self.functions.len() < MAX_FUNCTIONS || self.functions.contains_key(&key) {
            let (sum, latest) = self.functions.entry(key).or_insert_with(|| (0, stack.clone()));
            *sum = sum.saturating_add(amount);
            *latest = stack.clone();
        }
    }

    /// At most `count` functions, those with the largest amounts first.
    pub fn ranked(&self, count: usize) -> Vec<Culprit> {
        let mut functions: Vec<_> = self.functions.iter().collect();
        functions.sort_by_key(|&(key, (amount, _))| (Reverse(amount), key));
        let describe =
            |(_, (amount, stack)): (_, &(u64, Rc<Backtrace>))| stack.culprit(*amount, self.total);
        functions.into_iter().take(count).filter_map(describe).collect()
    }

    pub fn first_stack(&self) -> Option<&Rc<Backtrace>> {
        self.functions
            .iter()
            .min_by_key(|&(key, (amount, _))| (Reverse(amount), key))
            .map(|(_, (_, stack))| stack)
    }

    pub fn first(&self) -> Option<Culprit> {
        self.ranked(1).pop()
    }
}
