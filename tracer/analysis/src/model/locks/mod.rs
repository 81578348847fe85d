//! Futexes: which lock each wait is for, how long it took, and who ended it.

mod callers;
mod classify;
mod futexes;
pub(super) mod label;
mod owner;
mod pauses;
mod ranking;
mod totals;

use std::rc::Rc;

pub use classify::NewWait;
pub use futexes::Futexes;
pub use label::FutexLabel;
use pauses::Pauses;
use slotmap::SecondaryMap;
use totals::{Finished, LockTotals};
use tracer_record::Nanos;
use tracer_syscall::Outcome;
use tracer_syscall::futex::{Command, Wait};

use super::causes::Hold;
use super::histogram::Histogram;
use super::memory::Image;
use super::namespace::Namespace;
use super::part::Part;
use super::role::Role;
use super::snapshot::{Addr, FutexWait, ProcessSnapshot, Snapshot, ThreadSnapshot, WaitSnapshot};
use super::thread::{ImageKey, Process, ProcessKey, Thread, ThreadKey};

pub struct Locks {
    images: SecondaryMap<ImageKey, Futexes>,
    threads: SecondaryMap<ThreadKey, ThreadLocks>,
    pauses: SecondaryMap<ProcessKey, Pauses>,
    totals: LockTotals,
    /// The totals of the selected threads that have gone.
    gone: Histograms,
    counts: bool,
    since: Nanos,
}

struct ThreadLocks {
    thread: Rc<Thread>,
    wait: Option<Waiting>,
    /// A wait that may go on in the thread's next call, and the number of that call.
    suspended: Option<Box<(Waiting, u64)>>,
    /// The number of its latest call that wakes a futex.
    waking_in_call: Option<u64>,
    /// When it last woke all the waiters of a word, and which.
    last_broadcast: Option<(Nanos, u64)>,
    /// When a thread of its own process last ended a wait of its, and which.
    last_woken: Option<(Nanos, ThreadKey)>,
    /// The word that is woken when it ends.
    exit_word: Option<u64>,
    histograms: Histograms,
}

impl ThreadLocks {
    /// A light trace infers one call anew for each thread that it wakes.
    fn begins_broadcast(&mut self, ts: Nanos, addr: u64) -> bool {
        const BETWEEN_WAKES: Nanos = 50_000;
        let last = self.last_broadcast.replace((ts, addr));
        last.is_none_or(|(then, word)| word != addr || ts.saturating_sub(then) > BETWEEN_WAKES)
    }
}

#[derive(Clone, Default)]
struct Histograms {
    mutex: Histogram,
    condvar: Histogram,
}

impl Histograms {
    fn merge(&mut self, other: &Self) {
        self.mutex.merge(&other.mutex);
        self.condvar.merge(&other.condvar);
    }
}

/// One wait, which may take more than one call.
struct Waiting {
    wait: Wait,
    other_words: Vec<u64>,
    label: FutexLabel,
    began: Nanos,
    /// It began before the trace did.
    was_found: bool,
    /// When its present call began, if an earlier one has been counted.
    resumed: Option<Nanos>,
    /// The thread that released the lock, or `Some(None)` for a timer or an untraced task.
    woken_by: Option<Option<Rc<Thread>>>,
}

impl Waiting {
    fn words(&self) -> impl Iterator<Item = u64> {
        std::iter::once(self.wait.addr).chain(self.other_words.iter().copied())
    }

    /// When the kernel finds that a priority-inheritance lock would deadlock, it refuses it. libc then
    /// does what an ordinary mutex would: it sleeps for ever, on a dummy word in its own frame.
    fn goes_on_at_dummy(&self, next: &NewWait) -> bool {
        const LARGEST_FRAME: u64 = 4096;
        let is_on_dummy = next.wait.value == 0 && next.wait.addr.abs_diff(next.sp) < LARGEST_FRAME;
        self.wait.command == Command::LockPi && is_on_dummy
    }

    fn finished<'a>(&'a self, thread: &'a Rc<Thread>, now: Nanos, since: Nanos) -> Finished<'a> {
        let is_new = self.resumed.is_none() || self.resumed < Some(since);
        Finished {
            waiter: thread,
            label: &self.label,
            time: now.saturating_sub(self.resumed.unwrap_or(self.began).max(since)),
            age: now.saturating_sub(self.began.max(since)),
            whole: self.began..now,
            waits: is_new.into(),
            waker: None,
        }
    }
}

impl Locks {
    pub fn new(counts: bool) -> Self {
        Self {
            images: SecondaryMap::new(),
            threads: SecondaryMap::new(),
            pauses: SecondaryMap::new(),
            totals: LockTotals::default(),
            gone: Histograms::default(),
            counts,
            since: 0,
        }
    }

    pub fn add_image(&mut self, key: ImageKey, futexes: Futexes) {
        self.images.insert(key, futexes);
    }

    pub fn futexes(&self, image: ImageKey) -> &Futexes {
        &self.images[image]
    }

    #[inline]
    pub fn futexes_mut(&mut self, image: ImageKey) -> &mut Futexes {
        &mut self.images[image]
    }

    /// `is_its_own` says that the word lies in the thread's own stack block.
    pub fn set_exit_word(&mut self, thread: &Rc<Thread>, word: u64, is_its_own: bool) {
        self.threads[thread.key].exit_word = Some(word);
        self.images[thread.image()].thread_exits_at(word, thread, is_its_own);
    }

    /// musl gives all threads one exit word, and each a word in its descriptor for its joiner.
    pub fn set_musl_thread(&mut self, thread: &Rc<Thread>, shared_word: Option<u64>, tls: u64) {
        /// The offset from the thread pointer to the descriptor's `detach_state`.
        const JOIN_WORD: u64 = 0x38;
        if let Some(word) = shared_word {
            self.images[thread.image()].share_exit_word(word);
        }
        self.set_exit_word(thread, tls.wrapping_add(JOIN_WORD), true);
    }

    /// The word that is woken when the thread ends, and whether it is the thread's alone.
    pub fn exit_word(&self, thread: &Thread) -> Option<(u64, bool)> {
        let word = self.threads[thread.key].exit_word?;
        Some((word, self.images[thread.image()].is_exit_word_of(word, thread)))
    }

    pub fn begin_wait(
        &mut self,
        ts: Nanos,
        thread: &Thread,
        new: NewWait,
        image: &Image,
        namespace: &Namespace,
    ) -> FutexLabel {
        let label = classify::label(&new, &self.images[thread.image()], image, namespace);
        let waiting = match self.take_suspended(thread) {
            // The holder may have changed, if this is a new try for the same word.
            Some(earlier) if earlier.wait.addr == new.wait.addr => {
                Waiting { resumed: Some(ts), label, ..earlier }
            }
            Some(earlier) if earlier.goes_on_at_dummy(&new) => {
                Waiting { resumed: Some(ts), ..earlier }
            }
            _ => {
                let NewWait { wait, other_words, was_found, .. } = new;
                Waiting {
                    wait,
                    other_words,
                    label,
                    began: ts,
                    was_found,
                    resumed: None,
                    woken_by: None,
                }
            }
        };
        self.sleep(ts, thread, waiting)
    }

    /// A timed wait that was interrupted goes on as `restart_syscall`, which has no arguments.
    pub fn restart_wait(&mut self, ts: Nanos, thread: &Thread) -> Option<FutexLabel> {
        let waiting = Waiting { resumed: Some(ts), ..self.take_suspended(thread)? };
        Some(self.sleep(ts, thread, waiting))
    }

    fn take_suspended(&mut self, thread: &Thread) -> Option<Waiting> {
        let (waiting, next_call) = *self.threads[thread.key].suspended.take()?;
        (next_call == thread.calls()).then_some(waiting)
    }

    fn sleep(&mut self, ts: Nanos, thread: &Thread, waiting: Waiting) -> FutexLabel {
        let futexes = &mut self.images[thread.image()];
        for word in waiting.words() {
            futexes.add_waiter(ts, word, &waiting.label);
        }
        if self.counts && futexes.waiters(waiting.wait.addr) == 1 {
            self.pauses[thread.process.key].first_stop(ts, waiting.wait.addr);
        }
        let label = waiting.label.clone();
        self.threads[thread.key].wait = Some(waiting);
        label
    }

    /// Whether a wake of its futex or a timer has been seen to end the thread's wait.
    pub fn was_released(&self, thread: &Thread) -> bool {
        self.threads[thread.key].wait.as_ref().is_some_and(|waiting| waiting.woken_by.is_some())
    }

    /// `outcome` is `None` if the call never returned. The wait stands for `weight` like it.
    pub fn end_wait(
        &mut self,
        ts: Nanos,
        thread: &Rc<Thread>,
        outcome: Option<Outcome>,
        weight: u32,
    ) {
        let own = &mut self.threads[thread.key];
        let Some(mut waiting) = own.wait.take() else { return };
        for word in waiting.words() {
            self.images[thread.image()].remove_waiter(ts, word, thread);
        }
        let woken_by = waiting.woken_by.take();
        let may_go_on =
            matches!(outcome, Some(Outcome::Restart(_) | Outcome::Error(libc::EDEADLK)));
        if self.counts {
            let mut finished = waiting.finished(thread, ts, self.since);
            finished.waits *= u64::from(weight);
            finished.time = finished.time.saturating_mul(weight.into());
            // A signal wakes a waiter too, as does the end of its process, but neither releases anything.
            if matches!(outcome, Some(Outcome::Value(_) | Outcome::Error(libc::ETIMEDOUT))) {
                finished.waker = woken_by.as_ref().map(Option::as_ref);
            }
            match waiting.label.role {
                Role::Mutex if !may_go_on => own.histograms.mutex.add_many(finished.age, weight),
                Role::Condvar if !may_go_on => {
                    own.histograms.condvar.add_many(finished.age, weight)
                }
                _ => {}
            }
            if thread.is_counted() {
                self.totals.count(&finished);
            }
        }
        if may_go_on {
            own.suspended = Some(Box::new((waiting, thread.calls() + 1)));
        }
    }

    /// After a loss the thread's wait may have ended unseen, so it is neither counted nor shown.
    pub fn doubt(&mut self, thread: &Thread) {
        let own = &mut self.threads[thread.key];
        own.wait = None;
        own.suspended = None;
    }

    /// `demand` is how many threads of the process want a CPU.
    pub fn begin_wake(
        &mut self,
        ts: Nanos,
        thread: &Rc<Thread>,
        addr: u64,
        wakes_all: bool,
        demand: u32,
    ) -> FutexLabel {
        self.threads[thread.key].waking_in_call = Some(thread.calls());
        if self.counts
            && wakes_all
            && self.threads[thread.key].begins_broadcast(ts, addr)
            && let Some(crowd) = self.images[thread.image()].crowd_at(addr)
        {
            let waits_here = |key: ThreadKey| {
                let waiting = self.threads.get(key).and_then(|peer| peer.wait.as_ref());
                waiting.is_some_and(|waiting| waiting.wait.addr == addr)
            };
            let told = self.threads[thread.key].last_woken.filter(|&(_, by)| waits_here(by));
            let told_at = told.map(|(ts, _)| ts);
            self.pauses[thread.process.key].broadcast(ts, thread, addr, crowd, told_at, demand);
        }
        self.images[thread.image()].wake(ts, addr, thread)
    }

    /// In a light trace, the thread's next calls will not be seen.
    pub fn end_wake(&mut self, thread: &Thread) {
        self.threads[thread.key].waking_in_call = None;
    }

    pub fn count_hold(&mut self, holder: &Thread, label: &FutexLabel, hold: Hold) {
        if self.counts {
            self.totals.count_hold(holder, label, hold);
        }
    }

    /// `waker` has made `thread` runnable. With no `waker`, a timer or an untraced task has.
    pub fn woken(&mut self, ts: Nanos, thread: &Thread, waker: Option<&Rc<Thread>>) {
        if !self.counts {
            return;
        }
        let is_in_wake_call =
            |waker: &Thread| self.threads[waker.key].waking_in_call == Some(waker.calls());
        let by_futex = waker.filter(|waker| is_in_wake_call(waker));
        let own = &mut self.threads[thread.key];
        let Some(waiting) = &mut own.wait else { return };
        let is_joined = |waker: &Thread| {
            waiting.label.target.as_ref().is_some_and(|target| target.key == waker.key)
        };
        if waker.is_none_or(|waker| by_futex.is_some() || (is_joined(waker) && waker.is_exiting()))
        {
            waiting.woken_by = Some(waker.cloned());
        }
        if let Some(peer) = by_futex.filter(|waker| waker.pid == thread.pid) {
            own.last_woken = Some((ts, peer.key));
            self.pauses[thread.process.key].woken_by_peer(ts, thread, waiting.wait.addr);
        }
    }

    /// Completes the description of the call that the thread is in, if that is a futex wait.
    pub fn describe_wait(&self, thread: &Thread, now: Nanos, out: &mut WaitSnapshot) {
        let Some(Waiting { wait, label, began, was_found, .. }) = &self.threads[thread.key].wait
        else {
            return;
        };
        let label = label.held_by(self.images[thread.image()].holder(wait.addr));
        let site = label.site();
        *out = WaitSnapshot {
            on: label.to_string(),
            subject: label.held_by(None).to_string(),
            call: out.call,
            age_ns: now.saturating_sub(*began),
            began_ns: *began,
            at_least: *was_found,
            blocked_by: Vec::new(),
            inspected: out.inspected.take(),
            role: Some(label.role),
            addr: Some(Addr(label.lock.addr)),
            site: site.map(|site| site.describe()),
            waits_for: label.target.as_ref().map(|thread| thread.tid()).or(label.holder),
            futex: Some(FutexWait {
                word: wait.addr,
                value: wait.value,
                parking_key: wait.parking_key(),
                is_within_condvar: label
                    .backtrace
                    .as_deref()
                    .is_some_and(callers::is_within_condvar),
                is_timed: wait.is_timed,
                // Only the joined thread's end wakes a joiner, although the kernel's wake is not private.
                is_private: wait.is_private || label.role == Role::Join,
                has_lock_address: label.lock.site.is_none(),
                function: label
                    .backtrace
                    .as_ref()
                    .and_then(|backtrace| backtrace.calling_function()),
            }),
        };
    }
}

impl Part for Locks {
    fn process_began(&mut self, process: &Process, _: Nanos) {
        self.pauses.insert(process.key, Pauses::default());
    }

    fn thread_began(&mut self, thread: &Rc<Thread>, _: Nanos) {
        let own = ThreadLocks {
            thread: thread.clone(),
            wait: None,
            suspended: None,
            waking_in_call: None,
            last_broadcast: None,
            last_woken: None,
            exit_word: None,
            histograms: Histograms::default(),
        };
        self.threads.insert(thread.key, own);
    }

    fn thread_gone(&mut self, thread: &Thread) {
        let Some(own) = self.threads.remove(thread.key) else { return };
        if let Some(word) = own.exit_word {
            self.images[thread.image()].thread_gone(word, thread);
        }
        if thread.is_selected() {
            self.gone.merge(&own.histograms);
        }
    }

    fn process_gone(&mut self, process: &Process) {
        self.pauses.remove(process.key);
    }

    fn image_gone(&mut self, image: ImageKey) {
        self.images.remove(image);
    }

    fn restart_totals(&mut self, since: Nanos) {
        self.since = since;
        self.totals = LockTotals::default();
        self.gone = Histograms::default();
        for own in self.threads.values_mut() {
            own.histograms = Histograms::default();
        }
        for pauses in self.pauses.values_mut() {
            *pauses = Pauses::default();
        }
    }

    fn describe_thread(&self, thread: &Thread, _: Nanos, out: &mut ThreadSnapshot) {
        let histograms = &self.threads[thread.key].histograms;
        out.histograms.mutex_wait = histograms.mutex.distribution();
        out.histograms.condvar_wait = histograms.condvar.distribution();
    }

    fn describe_process(&self, process: &Process, _: Nanos, out: &mut ProcessSnapshot) {
        out.pauses = self.pauses[process.key].found();
    }

    fn describe_trace(&self, now: Nanos, out: &mut Snapshot) {
        let mut selected: Vec<_> =
            self.threads.values().filter(|own| own.thread.is_selected()).collect();
        selected.sort_unstable_by_key(|own| own.thread.serial);
        let mut histograms = self.gone.clone();
        // The waits that are under way count too, or a deadlock's locks would have none.
        let mut under_way = Vec::new();
        for own in selected {
            histograms.merge(&own.histograms);
            if let Some(waiting) = &own.wait {
                under_way.push(waiting.finished(&own.thread, now, self.since));
            }
        }
        out.scheduler.histograms.mutex_wait = histograms.mutex.distribution();
        out.scheduler.histograms.condvar_wait = histograms.condvar.distribution();
        self.totals.describe(&under_way, out);
    }
}
