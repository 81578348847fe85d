//! The profile's totals by function.

use std::cmp::Reverse;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use tracer_record::Nanos;

use super::{FunctionRow, Sampling};
use crate::model::activity::{Activity, Cause, Spent};
use crate::model::backtrace::Backtrace;
use crate::model::frame::Frame;

const MAX_FUNCTIONS: usize = 1 << 16;
const MAX_ROWS: usize = 5000;

#[derive(Default)]
pub struct Functions {
    by_key: FxHashMap<u64, Function>,
    in_kernel: FxHashMap<Activity, Nanos>,
    /// Counts calls of `add`, so that a function that recurses gets each amount once.
    turn: u64,
    /// The samples that had a function for which there was no room.
    dropped: u64,
    dropped_turn: u64,
}

struct Function {
    frame: Rc<Frame>,
    turn: u64,
    self_ns: Nanos,
    own_ns: Nanos,
    total_ns: Nanos,
    runnable_ns: Nanos,
    undecided_ns: Nanos,
    blocked: Sleeps,
    idle: Sleeps,
}

#[derive(Default)]
struct Sleeps(Vec<(Cause, Nanos)>);

impl Sleeps {
    fn add(&mut self, cause: Cause, amount: Nanos) {
        match self.0.iter_mut().find(|(known, _)| *known == cause) {
            Some((_, time)) => add(time, amount),
            None => self.0.push((cause, amount)),
        }
    }

    fn total(&self) -> Nanos {
        self.0.iter().map(|(_, time)| *time).fold(0, u64::saturating_add)
    }

    /// The cause that took most time, and that time.
    fn largest(&self) -> (Option<String>, Option<Nanos>) {
        let largest = self.0.iter().max_by_key(|(_, time)| time);
        largest.map(|(cause, time)| (cause.to_string(), *time)).unzip()
    }
}

impl Functions {
    pub fn add(&mut self, stack: &Backtrace, Spent { activity, amount }: Spent) {
        self.turn += 1;
        if activity.is_on_cpu() {
            self.add_cpu_time(stack, activity, amount);
        }
        let Some(site) = stack.site_or_innermost().and_then(|frame| self.function(frame)) else {
            return;
        };
        match activity {
            Activity::User | Activity::Kernel(_) | Activity::Interrupt => {
                add(&mut site.own_ns, amount)
            }
            Activity::Queued => add(&mut site.runnable_ns, amount),
            Activity::Blocked(cause) => site.blocked.add(cause, amount),
            Activity::Idle(cause) => site.idle.add(cause, amount),
            Activity::Undecided => add(&mut site.undecided_ns, amount),
            Activity::Growth => {}
        }
    }

    fn add_cpu_time(&mut self, stack: &Backtrace, activity: Activity, time: Nanos) {
        let turn = self.turn;
        for frame in &stack.frames {
            if let Some(function) = self.function(frame).filter(|function| function.turn != turn) {
                function.turn = turn;
                add(&mut function.total_ns, time);
            }
        }
        if activity != Activity::User {
            add(self.in_kernel.entry(activity).or_default(), time);
        } else if let Some(function) = stack.running().and_then(|frame| self.function(frame)) {
            add(&mut function.self_ns, time);
        }
    }

    fn function(&mut self, frame: &Rc<Frame>) -> Option<&mut Function> {
        if self.by_key.len() >= MAX_FUNCTIONS && !self.by_key.contains_key(&frame.function_key) {
            self.dropped += u64::from(self.dropped_turn != self.turn);
            self.dropped_turn = self.turn;
            return None;
        }
        let new = || Function {
            frame: frame.clone(),
            turn: 0,
            self_ns: 0,
            own_ns: 0,
            total_ns: 0,
            runnable_ns: 0,
            undecided_ns: 0,
            blocked: Sleeps::default(),
            idle: Sleeps::default(),
        };
        Some(self.by_key.entry(frame.function_key).or_insert_with(new))
    }

    /// Most self time first.
    pub fn rows(&self, sampling: &mut Sampling) -> Vec<FunctionRow> {
        let mut functions: Vec<_> = self.by_key.values().collect();
        functions.sort_by_cached_key(|function| {
            (Reverse(function.all_time()), function.frame.function_key)
        });
        sampling.unlisted_functions = functions.len().saturating_sub(MAX_ROWS) as u64;
        sampling.dropped += self.dropped;
        let mut rows: Vec<_> =
            functions.iter().take(MAX_ROWS).map(|function| function.row(sampling)).collect();
        rows.extend(self.in_kernel.iter().map(|(activity, &time)| {
            let name = activity.leaf().unwrap_or_default();
            FunctionRow {
                function: name.clone(),
                name,
                self_ns: Some(time),
                total_ns: Some(time),
                ..FunctionRow::default()
            }
        }));
        rows.sort_by(|a, b| {
            (b.self_ns, b.total_ns, &a.function).cmp(&(a.self_ns, a.total_ns, &b.function))
        });
        rows
    }
}

impl Function {
    fn all_time(&self) -> Nanos {
        let sleeps = [self.blocked.total(), self.idle.total(), self.undecided_ns];
        sleeps.into_iter().chain([self.total_ns, self.runnable_ns]).fold(0, u64::saturating_add)
    }

    /// A kind of time whose sum is unknown is unknown of each function too.
    fn row(&self, sums: &Sampling) -> FunctionRow {
        let frame = self.frame.describe();
        let name = self.frame.title();
        let (blocked_on, blocked_on_ns) = self.blocked.largest();
        let (idle_in, idle_in_ns) = self.idle.largest();
        FunctionRow {
            function: frame.function.unwrap_or_else(|| name.clone()),
            name,
            file: frame.file,
            module: frame.module,
            offset: frame.offset,
            inferred: frame.inferred,
            source: frame.source,
            self_ns: sums.cpu_ns.and(Some(self.self_ns)),
            own_ns: sums.cpu_ns.and(Some(self.own_ns)),
            total_ns: sums.cpu_ns.and(Some(self.total_ns)),
            blocked_ns: sums.blocked_ns.and(Some(self.blocked.total())),
            blocked_on,
            blocked_on_ns,
            idle_ns: sums.blocked_ns.and(Some(self.idle.total())),
            idle_in,
            idle_in_ns,
            undecided_ns: sums.blocked_ns.and(Some(self.undecided_ns)),
            runnable_ns: sums.runnable_ns.and(Some(self.runnable_ns)),
        }
    }
}

/// A damaged recording can have any weight.
pub fn add(total: &mut u64, amount: u64) {
    *total = total.saturating_add(amount);
}
