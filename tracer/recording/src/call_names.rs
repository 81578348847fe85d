//! Keeps a recording independent of any build's table of calls.
//!
//! The writer names each call's number before its first use. The reader goes by those names, so a
//! call is the same call even where this build numbers it otherwise, or does not know it at all.

use rustc_hash::{FxHashMap, FxHashSet};
use tracer_record::{Fact, Sysno};
use tracer_syscall as syscall;

/// The most calls that are named, since a program can make up any number, and a recording any name.
const MAX_CALLS: usize = 4096;

/// The calls that a writer has met.
#[derive(Default)]
pub struct UsedCalls {
    all: FxHashSet<Sysno>,
    /// The last call that was met, which spares a look-up: an exit follows its entry, and many calls
    /// come in runs.
    latest: Option<Sysno>,
}

impl UsedCalls {
    /// The call that `fact` is about, the first time that it comes up.
    #[inline]
    pub fn first_use(&mut self, fact: &Fact<'_>) -> Option<Sysno> {
        let nr = fact.call()?;
        if self.latest == Some(nr) {
            return None;
        }
        self.latest = Some(nr);
        self.insert(nr).then_some(nr)
    }

    /// Adds a call, and says whether it is new.
    pub fn insert(&mut self, nr: Sysno) -> bool {
        self.all.len() < MAX_CALLS && self.all.insert(nr)
    }

    pub fn sorted(&self) -> Vec<Sysno> {
        let mut calls: Vec<_> = self.all.iter().copied().collect();
        calls.sort_unstable();
        calls
    }
}

/// This build's number for each of a recording's that differs from it. Usually none does.
#[derive(Default)]
pub struct Renumbering(FxHashMap<Sysno, Sysno>);

impl Renumbering {
    pub fn learn(&mut self, theirs: Sysno, name: &str) {
        // Where the writer had no name for a number, this build may have.
        let is_unnamed = name.starts_with("syscall_0x");
        if !is_unnamed && syscall::name(theirs) != name && self.0.len() < MAX_CALLS {
            self.0.insert(theirs, syscall::number(name));
        }
    }

    #[inline]
    pub fn apply(&self, fact: &mut Fact<'_>) {
        if !self.0.is_empty()
            && let Some(nr) = fact.call_mut()
            && let Some(&ours) = self.0.get(nr)
        {
            *nr = ours;
        }
    }
}
