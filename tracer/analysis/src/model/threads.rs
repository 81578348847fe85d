//! The threads that Records may still be about: who has which tid, and when each began and ended.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use slotmap::{SecondaryMap, SlotMap};
use tracer_record::{Name, Nanos, Tid};

use super::backtrace::Backtrace;
use super::part::Part;
use super::snapshot::{ThreadSnapshot, ThreadState};
use super::thread::{Process, Thread, ThreadKey, Who};
use super::thread_filter::ThreadFilter;

pub struct Threads {
    by_tid: FxHashMap<Tid, Entry>,
    lives: SlotMap<ThreadKey, Life>,
    latest_samples: SecondaryMap<ThreadKey, Rc<Backtrace>>,
    born: u64,
    filter: ThreadFilter,
}

struct Entry {
    thread: Rc<Thread>,
    last_seen: Nanos,
}

#[derive(Clone, Copy, Default)]
pub struct Life {
    pub began: Nanos,
    pub ended: Option<Nanos>,
    /// Its wait status, if its end was seen.
    pub status: Option<i32>,
    /// It is older than the trace or the window, so `began` is only when we began to count.
    pub was_found: bool,
}

impl Threads {
    pub fn new(filter: ThreadFilter) -> Self {
        Self {
            by_tid: FxHashMap::default(),
            lives: SlotMap::default(),
            latest_samples: SecondaryMap::new(),
            born: 0,
            filter,
        }
    }

    pub fn has_had_any(&self) -> bool {
        self.born > 0
    }

    /// No other thread may have `tid`.
    pub fn add(
        &mut self,
        ts: Nanos,
        process: Rc<Process>,
        tid: Tid,
        name: Option<Name>,
        is_inherited: bool,
    ) -> Rc<Thread> {
        self.born += 1;
        let key = self.lives.insert(Life { began: ts, ..Life::default() });
        let thread = Rc::new(Thread::new(key, self.born, process, tid, name, is_inherited));
        self.select(&thread);
        self.by_tid.insert(tid, Entry { thread: thread.clone(), last_seen: ts });
        thread
    }

    pub fn get(&self, tid: Tid) -> Option<&Rc<Thread>> {
        self.by_tid.get(&tid).map(|entry| &entry.thread)
    }

    pub fn who(&self, tid: Option<Tid>) -> Option<Who> {
        self.get(tid?).map(Who::now)
    }

    /// Notes that a Record of this time is about the thread.
    #[inline]
    pub fn see(&mut self, tid: Tid, ts: Nanos) -> Option<Rc<Thread>> {
        let entry = self.by_tid.get_mut(&tid)?;
        entry.last_seen = ts;
        Some(entry.thread.clone())
    }

    pub fn last_seen(&self, thread: &Thread) -> Nanos {
        self.by_tid.get(&thread.tid()).map_or(0, |entry| entry.last_seen)
    }

    /// Every thread, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = &Rc<Thread>> {
        self.by_tid.values().map(|entry| &entry.thread)
    }

    /// The threads that pass, in order of birth, so that one recording always gives the same output.
    pub fn matching(&self, is_wanted: impl Fn(&Thread) -> bool) -> Vec<Rc<Thread>> {
        let mut threads: Vec<_> = self.iter().filter(|thread| is_wanted(thread)).cloned().collect();
        threads.sort_unstable_by_key(|thread| thread.serial);
        threads
    }

    pub fn life(&self, thread: &Thread) -> Life {
        self.lives[thread.key]
    }

    pub fn latest_sample(&self, thread: &Thread) -> Option<&Rc<Backtrace>> {
        self.latest_samples.get(thread.key)
    }

    pub fn sampled(&mut self, thread: &Thread, stack: &Rc<Backtrace>) {
        self.latest_samples.insert(thread.key, stack.clone());
    }

    pub fn mark_found(&mut self, thread: &Thread) {
        self.lives[thread.key].was_found = true;
    }

    pub fn rename(&self, thread: &Thread, name: Name) {
        thread.set_name(name);
        self.select(thread);
    }

    /// No other thread may have `tid`.
    pub fn change_tid(&mut self, thread: &Thread, tid: Tid) {
        if let Some(entry) = self.by_tid.remove(&thread.tid()) {
            thread.set_tid(tid);
            self.select(thread);
            self.by_tid.insert(tid, entry);
        }
    }

    /// `status` is `None` for a thread whose end we have missed.
    pub fn end(&mut self, thread: &Thread, ts: Nanos, status: Option<i32>) {
        let life = &mut self.lives[thread.key];
        life.ended.get_or_insert(ts);
        life.status = status.or(life.status);
        thread.set_ended();
    }

    fn select(&self, thread: &Thread) {
        thread.set_selected(self.filter.matches(thread.name(), thread.tid()));
    }
}

impl Part for Threads {
    fn thread_gone(&mut self, thread: &Thread) {
        self.by_tid.remove(&thread.tid());
        self.lives.remove(thread.key);
        self.latest_samples.remove(thread.key);
    }

    fn restart_totals(&mut self, since: Nanos) {
        for life in self.lives.values_mut() {
            life.began = since;
            life.was_found = true;
        }
    }

    fn describe_thread(&self, thread: &Thread, _: Nanos, out: &mut ThreadSnapshot) {
        let life = self.life(thread);
        out.serial = thread.serial;
        out.pid = thread.pid;
        out.tid = thread.tid();
        out.name = thread.name().map(|name| name.to_string());
        out.unnamed = thread.is_unnamed();
        out.is_selected = thread.is_selected();
        out.began_ns = life.began;
        out.ended_ns = life.ended;
        out.ended_with_process = life.ended.is_some() && !thread.is_exiting();
        if life.ended.is_some() {
            out.state = ThreadState::Ended;
        } else if let Some(stack) = self.latest_sample(thread) {
            out.latest_stack = stack.describe_own();
        }
    }
}
