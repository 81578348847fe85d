//! The futex words of one address space.
//!
//! A wait is labelled from its own evidence. A wake has none, so it borrows the label of the wait
//! at its address, but only while that wait is fresh: a freed lock's address is reused unseen.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet, FxHasher};
use tracer_record::{Nanos, Tid};

use super::label::{Evidence, FutexLabel};
use crate::model::backtrace::Backtrace;
use crate::model::role::Role;
use crate::model::thread::{Thread, ThreadKey};

/// A wake may come just after its waiter has found that it need not sleep.
const FRESH: Nanos = 10_000_000;
const SMALLEST_SWEEP: usize = 1024;
const MAX_WAITING_CODE: usize = 4096;

#[derive(Default)]
pub struct Futexes {
    words: FxHashMap<u64, Word>,
    /// The size of `words` at which those that are stale are swept out.
    sweep_at: usize,
    /// `None` where threads share the word, as all of musl's do.
    exit_words: FxHashMap<u64, Option<Rc<Thread>>>,
    variables: BTreeMap<u64, Rc<str>>,
    /// By [`waiting_code`], the code of unknown purpose that has waited on a value that no mutex has.
    no_mutexes: FxHashSet<u64>,
}

/// Tells apart the functions that wait, which may have no names. They may share `syscall` and a
/// wrapper of it, so the third frame counts too.
fn waiting_code(stack: &Backtrace) -> u64 {
    let mut hasher = FxHasher::default();
    for frame in stack.frames.iter().filter(|frame| !frame.inlined).take(3) {
        (frame.function_key, frame.offset).hash(&mut hasher);
    }
    hasher.finish()
}

struct Word {
    label: FutexLabel,
    /// Who held it at the latest wait, until a wake says that it has been released.
    holder: Option<Tid>,
    waiters: u32,
    /// When a thread last began or ended a wait here.
    last_change: Nanos,
    last_waiter: Option<ThreadKey>,
}

/// Several threads that wait on one word, for something other than a lock.
#[derive(Clone, Copy)]
pub struct Crowd {
    pub threads: u32,
    pub last_arrival: Nanos,
    pub role: Role,
}

impl Futexes {
    /// A child has its parent's statics, and none of its threads.
    pub fn forked(&self) -> Self {
        Self { variables: self.variables.clone(), ..Self::default() }
    }

    pub fn name_variable(&mut self, addr: u64, name: &str) {
        self.variables.insert(addr, name.into());
    }

    pub fn variable(&self, addr: u64) -> Option<&Rc<str>> {
        self.variables.get(&addr)
    }

    pub fn variables(&self) -> impl Iterator<Item = (u64, &str)> {
        self.variables.iter().map(|(&addr, name)| (addr, &**name))
    }

    /// Another library may be loaded where one has been unloaded.
    #[inline]
    pub fn unmapped(&mut self, range: Range<u64>) {
        if range.is_empty() || self.variables.is_empty() {
            return;
        }
        if self.variables.extract_if(range.clone(), |_, _| true).count() > 0 {
            self.words.retain(|addr, _| !range.contains(addr));
        }
    }

    /// A word in the thread's own stack block is its alone, whoever had the block before.
    pub(super) fn thread_exits_at(
        &mut self,
        addr: u64,
        thread: &Rc<Thread>,
        is_in_own_block: bool,
    ) {
        let is_taken = self.exit_words.contains_key(&addr)
            && !is_in_own_block
            && !self.is_exit_word_of(addr, thread);
        self.exit_words.insert(addr, (!is_taken).then(|| thread.clone()));
    }

    pub fn share_exit_word(&mut self, addr: u64) {
        self.exit_words.insert(addr, None);
    }

    pub(super) fn thread_gone(&mut self, addr: u64, thread: &Thread) {
        if self.is_exit_word_of(addr, thread) {
            self.exit_words.remove(&addr);
        }
    }

    pub(super) fn is_exit_word_of(&self, addr: u64, thread: &Thread) -> bool {
        self.exit_word(addr).flatten().is_some_and(|owner| owner.key == thread.key)
    }

    /// `None` if it is no exit word, and `Some(None)` if it is that of several threads.
    pub(super) fn exit_word(&self, addr: u64) -> Option<Option<&Rc<Thread>>> {
        self.exit_words.get(&addr).map(Option::as_ref)
    }

    pub(super) fn waits_for_no_mutex(&self, stack: &Backtrace) -> bool {
        self.no_mutexes.contains(&waiting_code(stack))
    }

    pub fn forget_waits(&mut self) {
        self.words.clear();
    }

    /// After a vital loss, or at the survey that follows it, any thread or library may have gone.
    pub fn forget_threads_and_variables(&mut self) {
        self.exit_words.clear();
        self.variables.clear();
    }

    pub(super) fn add_waiter(&mut self, ts: Nanos, addr: u64, label: &FutexLabel) {
        if self.words.len() >= self.sweep_at {
            self.words
                .retain(|_, word| word.waiters > 0 || ts.saturating_sub(word.last_change) < FRESH);
            self.sweep_at = (2 * self.words.len()).max(SMALLEST_SWEEP);
        }
        if let Some(stack) = label.backtrace.as_ref().filter(|_| label.is_undecided())
            && self.no_mutexes.len() < MAX_WAITING_CODE
        {
            self.no_mutexes.insert(waiting_code(stack));
        }
        let word = Word {
            label: label.clone(),
            holder: label.holder,
            waiters: self.waiters(addr) + 1,
            last_change: ts,
            last_waiter: None,
        };
        self.words.insert(addr, word);
    }

    pub(super) fn remove_waiter(&mut self, ts: Nanos, addr: u64, waiter: &Thread) {
        if let Some(word) = self.words.get_mut(&addr) {
            word.waiters = word.waiters.saturating_sub(1);
            word.last_change = ts;
            word.last_waiter = Some(waiter.key);
        }
    }

    pub(super) fn waiters(&self, addr: u64) -> u32 {
        self.words.get(&addr).map_or(0, |word| word.waiters)
    }

    pub(super) fn holder(&self, addr: u64) -> Option<Tid> {
        self.words.get(&addr)?.holder
    }

    pub(super) fn crowd_at(&self, addr: u64) -> Option<Crowd> {
        let word = self.words.get(&addr)?;
        let role = word.label.role;
        let is_crowd = word.waiters >= 2 && matches!(role, Role::Condvar | Role::Futex);
        is_crowd.then_some(Crowd { threads: word.waiters, last_arrival: word.last_change, role })
    }

    pub(super) fn wake(&mut self, ts: Nanos, addr: u64, waker: &Thread) -> FutexLabel {
        match self.words.get_mut(&addr) {
            Some(word) if word.is_meant_by_wake(ts, waker) => {
                word.holder = None;
                word.last_waiter = None;
                word.label.clone()
            }
            _ => FutexLabel::new(addr, Role::Futex, Evidence::None),
        }
    }
}

impl Word {
    fn is_meant_by_wake(&self, ts: Nanos, waker: &Thread) -> bool {
        // A thread that slept on a lock always wakes when it unlocks, however much later.
        let is_unlock = self.last_waiter == Some(waker.key) && self.label.role.is_contention();
        self.waiters > 0
            || is_unlock
            || self.label.variable.is_some()
            || ts.saturating_sub(self.last_change) < FRESH
    }
}
