//! What the time of a hot function really goes on: allocation, copying, or waiting for memory.

mod cache_lines;
pub mod false_sharing;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;

use cache_lines::CacheLines;
pub use cache_lines::SharedLine;
use rustc_hash::{FxHashMap, FxHashSet};
use tracer_record::{MemoryAccess, SMALLEST_PAGE};

use crate::analyses::prelude::*;
use crate::model::Frame;
use crate::model::snapshot::Culprit;

const MAX_FUNCTIONS: usize = 4096;
const LISTED_FUNCTIONS: usize = 3;
/// Loads are scattered if the first so many that are sampled are mostly on different pages, which lie
/// further apart than a core's own caches reach.
const PAGES_LOOKED_AT: usize = 64;
const MIN_SPREAD: u64 = 4 << 20;

#[derive(Default)]
pub struct HotCode {
    period: Nanos,
    processes: SecondaryMap<ProcessKey, Samples>,
}

#[derive(Default)]
struct Samples {
    cpu: Nanos,
    functions: FxHashMap<u64, Function>,
    lines: CacheLines,
}

struct Function {
    stack: Rc<Backtrace>,
    time: Nanos,
    in_kernel: Nanos,
    /// By [`Expense`].
    expenses: [Nanos; Expense::ALL.len()],
    /// The pages of its first loads that follow no fixed step.
    pages: Vec<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Expense {
    Cloning,
    Allocation,
    Copying,
    ScatteredLoads,
}

#[derive(Clone, Debug, Default)]
pub struct HotFunctions {
    pub cpu_ns: Nanos,
    /// Most time first, each with its largest expense. The culprit's amount is its own CPU time.
    pub functions: Vec<(Culprit, Expense, Nanos)>,
    /// The function of the program's own that has most CPU time, with the part of it in the kernel.
    pub hottest_own: Option<(Culprit, Nanos)>,
    pub shared_lines: Vec<SharedLine>,
}

impl Expense {
    const ALL: [Self; 4] = [Self::Cloning, Self::Allocation, Self::Copying, Self::ScatteredLoads];

    /// Of the frames that a function has called. A clone allocates and copies too, and says most.
    fn of(callees: &[Rc<Frame>]) -> Option<Self> {
        const ALLOCATORS: [&str; 12] = [
            "malloc",
            "calloc",
            "realloc",
            "free",
            "cfree",
            "posix_memalign",
            "int_",
            "libc_",
            "rjem_",
            "mi_",
            "rust_alloc",
            "rust_dealloc",
        ];
        let has = |is_it: fn(&str) -> bool| {
            callees.iter().any(|frame| is_it(frame.path().trim_start_matches('_')))
        };
        if has(|path| path.split('<').next() == Some("clone") || path.ends_with("::clone")) {
            Some(Self::Cloning)
        } else if has(|path| {
            let is_c =
                |start: &&str| path == *start || (start.ends_with('_') && path.starts_with(start));
            ALLOCATORS.iter().any(is_c) && !path.starts_with("libc_start") && !path.contains("::")
        }) {
            Some(Self::Allocation)
        } else {
            has(|path| path.starts_with("memcpy") || path.starts_with("memmove"))
                .then_some(Self::Copying)
        }
    }

    /// What follows "goes on".
    pub fn describe(self) -> &'static str {
        match self {
            Self::Cloning => "cloning",
            Self::Allocation => "allocating and freeing",
            Self::Copying => "copying memory",
            Self::ScatteredLoads => "loads from scattered addresses, which miss the caches",
        }
    }
}

impl Function {
    fn largest_expense(&self) -> Option<(Expense, Nanos)> {
        let spread = self
            .pages
            .iter()
            .max()
            .zip(self.pages.iter().min())
            .map_or(0, |(high, low)| high - low);
        let is_scattered = self.pages.iter().collect::<FxHashSet<_>>().len()
            > PAGES_LOOKED_AT * 3 / 4
            && spread * SMALLEST_PAGE >= MIN_SPREAD;
        let all = Expense::ALL.into_iter().zip(self.expenses);
        all.filter(|&(expense, _)| expense != Expense::ScatteredLoads || is_scattered)
            .max_by_key(|&(_, time)| time)
    }
}

impl Observer for HotCode {
    fn trace_began(&mut self, cx: &mut Context<'_>, session: &Session) {
        let period = 1_000_000_000u64.checked_div(session.sample_rate.into());
        self.period = period.filter(|_| cx.core.wants.statistics).unwrap_or(0);
    }

    fn process_began(&mut self, _: &mut Context<'_>, process: &Process, _: Option<&Process>) {
        self.processes.insert(process.key, Samples::default());
    }

    fn process_gone(&mut self, _: &mut Context<'_>, process: &Process) {
        self.processes.remove(process.key);
    }

    fn totals_restarted(&mut self, _: &mut Context<'_>) {
        self.processes.values_mut().for_each(|samples| *samples = Samples::default());
    }

    fn sampled(
        &mut self,
        _: &mut Context<'_>,
        thread: &Rc<Thread>,
        stack: &Rc<Backtrace>,
        sample: Sample,
    ) {
        if self.period == 0
            || stack.is_bare()
            || !matches!(sample.kind, SampleKind::User | SampleKind::Kernel)
        {
            return;
        }
        let (samples, time) = (
            &mut self.processes[thread.process.key],
            self.period.saturating_mul(sample.weight.into()),
        );
        samples.cpu = samples.cpu.saturating_add(time);
        let has_room = |key: &u64| {
            samples.functions.len() < MAX_FUNCTIONS || samples.functions.contains_key(key)
        };
        let Some(key) = stack.function_key().filter(has_room) else { return };
        let new = || Function {
            stack: stack.clone(),
            time: 0,
            in_kernel: 0,
            expenses: Default::default(),
            pages: Vec::new(),
        };
        let function = samples.functions.entry(key).or_insert_with(new);
        function.time = function.time.saturating_add(time);
        if sample.kind == SampleKind::Kernel {
            function.in_kernel = function.in_kernel.saturating_add(time);
        }
        if let Some(expense) = Expense::of(stack.callees_of_site()) {
            function.expenses[expense as usize] =
                function.expenses[expense as usize].saturating_add(time);
        }
    }

    fn recorded(&mut self, cx: &mut Context<'_>, record: &Record<'_>) {
        let (&Fact::Accessed(access), Some(thread)) =
            (&record.fact, cx.core.threads.get(record.tid))
        else {
            return;
        };
        let Some(stack) = cx.core.threads.latest_sample(thread).filter(|_| self.period > 0) else {
            return;
        };
        let samples = &mut self.processes[thread.process.key];
        samples.lines.add(cx, thread, stack, access, self.period);
        if let MemoryAccess { addr, is_regular: false, is_write: false, .. } = access
            && let Some(function) =
                stack.function_key().and_then(|key| samples.functions.get_mut(&key))
        {
            let time = &mut function.expenses[Expense::ScatteredLoads as usize];
            *time = time.saturating_add(self.period);
            function
                .pages
                .extend((function.pages.len() < PAGES_LOOKED_AT).then_some(addr / SMALLEST_PAGE));
        }
    }
}

impl Analysis for HotCode {
    type Process = HotFunctions;
    type Report = ();

    fn describe_process(&self, _: &Core, process: &Process, _: Nanos) -> HotFunctions {
        let samples = &self.processes[process.key];
        let mut functions: Vec<_> = samples.functions.iter().collect();
        functions.sort_by_key(|&(key, function)| (Reverse(function.time), key));
        let describe = |(_, function): (_, &Function)| {
            let (expense, time) = function.largest_expense()?;
            Some((function.stack.culprit(function.time, samples.cpu)?, expense, time))
        };
        let own = functions.iter().map(|(_, it)| it).find(|it| it.stack.has_own_code());
        HotFunctions {
            cpu_ns: samples.cpu,
            hottest_own: own
                .and_then(|it| Some((it.stack.culprit(it.time, samples.cpu)?, it.in_kernel))),
            functions: functions.into_iter().take(LISTED_FUNCTIONS).filter_map(describe).collect(),
            shared_lines: samples.lines.describe(),
        }
    }
}
