//! The functions that one process spends its CPU time in, for findings.

use std::cmp::Reverse;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::activity::{Activity, Spent};
use super::functions::add;
use crate::model::backtrace::Backtrace;
use crate::model::snapshot::{CpuProfile, HotFunction};
use crate::record::Nanos;

/// A function that matters to a finding is hot enough to be among the first that are seen.
const MAX_FUNCTIONS: usize = 4096;
const ROWS: usize = 3;

#[derive(Default)]
pub struct Hot {
    cpu: Nanos,
    /// By the function of the site: its time in user space, and its latest stack.
    functions: FxHashMap<u64, (Nanos, Rc<Backtrace>)>,
}

impl Hot {
    pub fn add(&mut self, stack: &Rc<Backtrace>, spent: Spent) {
        add(&mut self.cpu, spent.amount);
        if spent.activity != Activity::User {
            return;
        }
        let Some(site) = stack.site_or_innermost() else { return };
        if self.functions.len() < MAX_FUNCTIONS || self.functions.contains_key(&site.function_key) {
            let (time, latest) =
                self.functions.entry(site.function_key).or_insert_with(|| (0, stack.clone()));
            add(time, spent.amount);
            *latest = stack.clone();
        }
    }

    pub fn describe(&self) -> CpuProfile {
        let mut functions: Vec<_> = self.functions.iter().collect();
        functions.sort_by_key(|&(key, (time, _))| (Reverse(time), key));
        let hottest = functions.iter().take(ROWS).filter_map(|(_, (time, stack))| {
            let site = stack.site_or_innermost()?;
            Some(HotFunction {
                name: site.title(),
                is_named: site.function.is_some(),
                user_ns: *time,
                stack: stack.describe_own(),
            })
        });
        CpuProfile { cpu_ns: self.cpu, hottest: hottest.collect() }
    }
}
