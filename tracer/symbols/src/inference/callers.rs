//! Which functions lead to a library's generic code.
//!
//! The compiler makes a copy of such code for each closure that it is given, and often inlines the
//! closure into it. A thread or a job of rayon's then has no frame of the program's own. But only the
//! function that has written the closure leads to that copy.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};
use tracer_record::code_names::{crates_of, plain_path};

use super::Study;

/// The code is read in pieces of this size. A reference that lies across two is missed.
const PIECE_BYTES: u64 = 1 << 20;
/// Code that is reached from more of a library's functions than this is made for no one closure.
const MAX_BETWEEN: usize = 256;

/// Generic functions that run a closure on another thread.
struct Runner {
    /// How their paths begin.
    paths: &'static [&'static str],
    /// Parts of the mangled names of the functions that lie between them and the program's own.
    between: &'static [&'static str],
}

const RUNNERS: [Runner; 2] = [
    Runner {
        paths: &[
            "std::sys::backtrace::__rust_begin_short",
            "core::ops::function::FnOnce::call_once",
        ],
        between: &["3std6thread", "__rust_begin_short_backtrace", "6FnOnce"],
    },
    Runner {
        paths: &["rayon::iter::plumbing::bridge", "rayon::slice::sort::", "rayon_core::job::"],
        between: &["5rayon", "rayon..", "10rayon_core", "rayon_core.."],
    },
];

impl Runner {
    fn is(&self, function: &str) -> bool {
        let path = plain_path(function);
        self.paths.iter().any(|start| path.starts_with(start))
    }
}

impl Study<'_> {
    /// For each of `targets`, the paths of the functions that lead to it through none but those that are
    /// `between`. A target is a function or a constant. This reads all the code once.
    pub fn callers(
        &self,
        targets: &[u64],
        between: &FxHashSet<u64>,
    ) -> FxHashMap<u64, BTreeSet<String>> {
        let referrers = self.referrers(&between.iter().chain(targets).copied().collect());
        let callers = |target: u64| {
            let (mut paths, mut seen, mut open) =
                (BTreeSet::new(), FxHashSet::default(), vec![target]);
            while let Some(callee) = open.pop() {
                let callers = referrers.get(&callee).into_iter().flatten();
                for &caller in callers.filter(|&&caller| seen.insert(caller)) {
                    if between.contains(&caller) {
                        open.push(caller);
                    } else {
                        paths.extend(self.symbols.function(caller).map(|it| plain_path(&it)));
                    }
                }
                if seen.len() > MAX_BETWEEN {
                    return BTreeSet::new();
                }
            }
            paths
        };
        targets.iter().map(|&target| (target, callers(target))).collect()
    }

    /// The functions that call each of `targets`, or take its address.
    pub(super) fn referrers(&self, targets: &FxHashSet<u64>) -> FxHashMap<u64, Vec<u64>> {
        let indirect = self.landmarks.indirect_references().filter(|(_, to)| targets.contains(to));
        let leads_to: FxHashMap<_, _> =
            indirect.chain(targets.iter().map(|&it| (it, it))).collect();
        let last = leads_to.keys().copied().max().unwrap_or(0);
        let (text, mut referrers) = (&self.landmarks.text, FxHashMap::<_, Vec<_>>::default());
        for start in text.clone().step_by(PIECE_BYTES as usize) {
            let end = text.end.min(start.saturating_add(PIECE_BYTES));
            let Some(code) = self.code.read(start..end) else { break };
            self.landmarks.machine.references(&code, start, |at, address| {
                if address <= last
                    && let Some(&target) = leads_to.get(&address)
                    && let Some(function) = self.symbols.function_extent(at)
                {
                    referrers.entry(target).or_default().push(function.start);
                }
            });
        }
        referrers
    }

    /// The one function that has written the closure which the function `symbol` at `start` runs.
    pub(super) fn closure_owner(&self, start: u64, symbol: &str) -> Option<String> {
        RUNNERS.iter().find(|runner| runner.is(symbol))?;
        let find_all = || RUNNERS.iter().flat_map(|runner| self.closure_owners(runner)).collect();
        self.outlines.closure_owners.get_or_init(find_all).get(&start).cloned()
    }

    fn closure_owners(&self, runner: &Runner) -> Vec<(u64, String)> {
        let is_of_library = |name: &str| {
            crates_of(name)
                .next()
                .is_some_and(|it| ["std", "core", "rayon", "rayon_core"].contains(&it))
        };
        let functions = runner.between.iter().flat_map(|part| self.symbols.functions_with(part));
        let functions: Vec<_> = functions.filter(|(_, name)| is_of_library(name)).collect();
        let runners = functions.iter().filter(|(_, name)| runner.is(name));
        let runners: Vec<_> = runners.map(|&(start, _)| start).collect();
        if runners.is_empty() {
            return Vec::new();
        }
        let callers = self.callers(&runners, &functions.iter().map(|&(start, _)| start).collect());
        let only = |(start, mut paths): (u64, BTreeSet<String>)| {
            Some((start, paths.pop_first().filter(|_| paths.is_empty())?))
        };
        callers.into_iter().filter_map(only).collect()
    }
}
