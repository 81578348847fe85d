//! Futexes: what each wait is for, and which wakes belong to it.
//!
//! A wait is labelled from its own evidence. A wake has none, so it borrows the label of the wait
//! at its address, but only while that wait is fresh: a freed lock's address is reused unseen.

mod callers;
mod label;
mod namespace;
mod operation;

use std::rc::Rc;

use rustc_hash::FxHashMap;

pub use label::{Evidence, FutexLabel};
use namespace::Namespace;
pub(super) use operation::{Operation, Wait};

use super::memory::roles::arena;
use super::memory::{Memory, Purpose};
use super::{Backtrace, Role, Thread};
use crate::record::{Nanos, Tid};

/// A wake may come just after its waiter has found that it need not sleep.
const FRESH: Nanos = 10_000_000;
const SMALLEST_SWEEP: usize = 1024;
/// From a musl thread's pointer to its `detach_state`, on which a joiner waits.
const MUSL_JOIN_WORD: u64 = 0x38;

#[derive(Default)]
pub(super) struct Futexes {
    words: FxHashMap<u64, Word>,
    sweep_at: usize,
    /// `None` where threads share the word, as all of musl's do.
    exit_words: FxHashMap<u64, Option<Rc<Thread>>>,
    variables: FxHashMap<u64, Rc<str>>,
    pub namespace: Namespace,
}

struct Word {
    label: FutexLabel,
    /// Who held it at the latest wait, until a wake says that it has been released.
    holder: Option<Tid>,
    waiters: u32,
    last_change: Nanos,
    last_waiter: u64,
}

impl Futexes {
    pub fn name_variable(&mut self, addr: u64, name: &str) {
        self.variables.insert(addr, name.into());
    }

    /// A word in the thread's own stack block is its alone, whoever had the block before.
    pub fn thread_exits_at(&mut self, addr: u64, thread: &Rc<Thread>, is_in_own_block: bool) {
        let is_taken = self.exit_words.contains_key(&addr)
            && !is_in_own_block
            && !self.is_exit_word_of(addr, thread);
        self.exit_words.insert(addr, (!is_taken).then(|| thread.clone()));
    }

    /// musl gives all threads one exit word, and each a word of its own for its joiner. Returns that.
    pub fn musl_thread(&mut self, exit_word: Option<u64>, tls: u64, thread: &Rc<Thread>) -> u64 {
        exit_word.into_iter().for_each(|addr| self.share_exit_word(addr));
        let join_word = tls.wrapping_add(MUSL_JOIN_WORD);
        self.thread_exits_at(join_word, thread, true);
        join_word
    }

    pub fn share_exit_word(&mut self, addr: u64) {
        self.exit_words.insert(addr, None);
    }

    pub fn thread_gone(&mut self, addr: u64, thread: &Rc<Thread>) {
        if self.is_exit_word_of(addr, thread) {
            self.exit_words.remove(&addr);
        }
    }

    pub fn is_exit_word_of(&self, addr: u64, thread: &Rc<Thread>) -> bool {
        let owner = self.exit_words.get(&addr).and_then(Option::as_ref);
        owner.is_some_and(|owner| Rc::ptr_eq(owner, thread))
    }

    pub fn variables(&self) -> impl Iterator<Item = (u64, &str)> {
        self.variables.iter().map(|(&addr, name)| (addr, &**name))
    }

    pub fn forget_waits(&mut self) {
        self.words.clear();
    }

    pub fn forget_threads(&mut self) {
        self.exit_words.clear();
        self.namespace = Namespace::Unknown;
    }

    pub fn forked(&self) -> Self {
        Self { variables: self.variables.clone(), ..Self::default() }
    }

    pub fn wait(
        &mut self,
        ts: Nanos,
        wait: &Wait,
        backtrace: Option<Rc<Backtrace>>,
        memory: &Memory,
    ) -> FutexLabel {
        let mut label = self.classify(wait, backtrace.as_deref(), memory);
        label.variable = self.variables.get(&wait.addr).cloned();
        label.backtrace = backtrace;
        if self.words.len() >= self.sweep_at {
            self.words
                .retain(|_, word| word.waiters > 0 || ts.saturating_sub(word.last_change) < FRESH);
            self.sweep_at = (2 * self.words.len()).max(SMALLEST_SWEEP);
        }
        let waiters = self.waiters(wait.addr) + 1;
        self.words.insert(
            wait.addr,
            Word {
                label: label.clone(),
                holder: label.holder,
                waiters,
                last_change: ts,
                last_waiter: u64::MAX,
            },
        );
        label
    }

    pub fn wait_ended(&mut self, ts: Nanos, addr: u64, waiter: &Thread) {
        if let Some(word) = self.words.get_mut(&addr) {
            (word.waiters, word.last_change, word.last_waiter) =
                (word.waiters.saturating_sub(1), ts, waiter.serial);
        }
    }

    pub fn waiters(&self, addr: u64) -> u32 {
        self.words.get(&addr).map_or(0, |word| word.waiters)
    }

    pub fn holder(&self, addr: u64) -> Option<Tid> {
        self.words.get(&addr)?.holder
    }

    pub fn role(&self, addr: u64) -> Option<Role> {
        self.words.get(&addr).map(|word| word.label.role)
    }

    /// When a thread last began or ended a wait here.
    pub fn last_change(&self, addr: u64) -> Option<Nanos> {
        self.words.get(&addr).map(|word| word.last_change)
    }

    pub fn wake(&mut self, ts: Nanos, addr: u64, waker: &Thread) -> FutexLabel {
        let word = self.words.get_mut(&addr).filter(|word| {
            // A thread that slept on a lock always wakes when it unlocks, however much later.
            let is_unlock = word.last_waiter == waker.serial && word.label.role.is_contention();
            word.waiters > 0
                || is_unlock
                || word.label.variable.is_some()
                || ts.saturating_sub(word.last_change) < FRESH
        });
        match word {
            Some(word) => {
                (word.holder, word.last_waiter) = (None, u64::MAX);
                word.label.clone()
            }
            None => FutexLabel::new(addr, Role::Futex, Evidence::None),
        }
    }

    /// The thread whose exit wakes this wait. ptrace cannot ask a running thread for its exit word,
    /// but nothing else in a glibc descriptor is waited for in this way.
    fn ends_at<'a>(&'a self, wait: &Wait, memory: &'a Memory) -> Option<&'a Rc<Thread>> {
        // The kernel's wake is never private. A thread of musl's wakes its joiner itself.
        let is_musls = wait.command == libc::FUTEX_WAIT && matches!(wait.value, 1 | 2);
        if wait.is_private && !is_musls {
            return None;
        }
        if let Some(known) = self.exit_words.get(&wait.addr) {
            return known.as_ref();
        }
        let stack = memory
            .space
            .region_at(wait.addr)
            .filter(|_| wait.command == libc::FUTEX_WAIT_BITSET)?;
        let is_in_descriptor = matches!(stack.purpose, Purpose::Stack { tls: Some(tls), reused: None } if wait.addr >= tls);
        stack.owner.as_ref().filter(|_| is_in_descriptor)
    }

    /// Strongest evidence first: a known address, then the caller, and last the bare arguments.
    fn classify(&self, wait: &Wait, backtrace: Option<&Backtrace>, memory: &Memory) -> FutexLabel {
        let label = |role, evidence| FutexLabel::new(wait.addr, role, evidence);
        if let Some(thread) = self.ends_at(wait, memory) {
            return FutexLabel {
                target: Some(thread.clone()),
                ..label(Role::Join, Evidence::Address)
            };
        }
        if arena::locked_by(memory, wait.addr).is_some() {
            return label(Role::ArenaLock, Evidence::Address);
        }
        match backtrace.and_then(|backtrace| callers::classify(backtrace, wait)) {
            Some(callers::Primitive { role: Role::Join, .. }) => {
                // musl's joiner waits in the other thread's descriptor.
                let stack = memory
                    .space
                    .region_at(wait.addr)
                    .filter(|region| matches!(region.purpose, Purpose::Stack { .. }));
                FutexLabel {
                    target: stack.and_then(|stack| stack.owner.clone()),
                    ..label(Role::Join, Evidence::Caller)
                }
            }
            Some(callers::Primitive { role, word_is_the_waiters, has_owner }) => FutexLabel {
                word_is_the_waiters,
                holder: wait
                    .owner
                    .filter(|_| has_owner)
                    .and_then(|own| self.namespace.translate(own)),
                ..label(role, Evidence::Caller)
            },
            None => label(Role::Futex, wait.guess().map_or(Evidence::None, Evidence::Arguments)),
        }
    }
}
