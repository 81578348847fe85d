//! What was found of a process rather than seen to come about: at an exec, on attaching, or after a loss.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use tracer_record::{
    Area, Backing, Fact, FoundState, FoundThread, Nanos, Pid, Record, Snippets, Tid,
};

use super::lifecycle::{self, process_of, thread_of};
use super::{Router, calls};
use crate::model::backtrace::Backtrace;
use crate::model::calls::Entry;
use crate::model::event::What;
use crate::model::memory::roles::arena;
use crate::model::thread::Thread;

#[derive(Default)]
pub struct Progress {
    /// When the latest survey of each process began. Its threads that have not been seen since are gone.
    starts: FxHashMap<Pid, Nanos>,
    /// The threads of a survey that has not ended.
    pub found: Vec<Found>,
}

pub struct Found {
    pub ts: Nanos,
    pub tid: Tid,
    pub thread: FoundThread,
    pub backtrace: Option<Rc<Backtrace>>,
}

impl Progress {
    pub fn take_starts(&mut self) -> FxHashMap<Pid, Nanos> {
        std::mem::take(&mut self.starts)
    }
}

pub fn begin(router: &mut Router, record: &Record<'_>, brk: Option<u64>) {
    let is_new = router.core.processes.get(record.pid).is_none();
    let process = process_of(router, record.ts, record.pid);
    if is_new {
        router.core.resident.found(&process);
    }
    let image = process.image.get();
    router.core.memory.image_mut(image).begin_survey(brk);
    router.core.locks.futexes_mut(image).forget_threads_and_variables();
    router.trace.survey.starts.insert(record.pid, record.ts);
}

pub fn mapped(router: &mut Router, record: &Record<'_>, area: &Area<'_>) {
    let image = process_of(router, record.ts, record.pid).image.get();
    let main = (area.backing == Backing::Stack).then(|| thread_of(router, record));
    router.core.memory.listed(record.ts, image, area, main.as_ref());
}

pub fn peeked(router: &mut Router, record: &Record<'_>, addr: u64, word: u64) {
    let image = process_of(router, record.ts, record.pid).image.get();
    arena::peeked(router.core.memory.image_mut(image), addr, word);
}

pub fn found(router: &mut Router, record: &Record<'_>, found: &FoundThread) {
    let &Record { ts, pid, tid, .. } = record;
    // Its tid may have been that of a thread whose end or last switch was lost.
    if router.core.threads.get(tid).is_some_and(|known| known.pid != pid || known.has_ended()) {
        lifecycle::remove_tid(router, ts, tid);
    }
    let thread = thread_of(router, record);
    router.core.threads.mark_found(&thread);
    announce!(router, ts, thread_found(&thread));
    if thread.name() != Some(found.name) {
        router.core.threads.rename(&thread, found.name);
    }

    let stack = router.core.memory.found(&thread, found);
    let is_own_word =
        stack.zip(found.exit_word).is_some_and(|(stack, word)| stack.block.contains(&word));
    // Only glibc's descriptor has the size of the guard.
    let is_musls =
        !is_own_word && found.stack.as_ref().is_some_and(|stack| stack.guard_bytes.is_none());
    match (found.tls, found.exit_word) {
        (Some(tls), word) if is_musls => router.core.locks.set_musl_thread(&thread, word, tls),
        (_, Some(word)) => router.core.locks.set_exit_word(&thread, word, is_own_word),
        (_, None) => {}
    }
    let backtrace = router.core.stacks.take(tid);
    router.trace.survey.found.push(Found { ts, tid, thread: found.clone(), backtrace });
}

/// What each found thread is doing is taken up last, since it may be joining one that is listed later.
#[inline]
pub fn end_unless_part_of_it(router: &mut Router, fact: &Fact<'_>) {
    use Fact::{AtStack, ForgetStacks, Module, Stack, Symbol, Variable};
    if router.trace.survey.found.is_empty()
        || matches!(
            fact,
            Fact::Found(_)
                | Module { .. }
                | Symbol { .. }
                | Stack { .. }
                | AtStack { .. }
                | Fact::Runtime(_)
                | Fact::InTask { .. }
                | ForgetStacks
                | Variable { .. }
        )
    {
        return;
    }
    for Found { ts, tid, thread: found, backtrace } in
        std::mem::take(&mut router.trace.survey.found)
    {
        let Some(thread) = router.core.threads.get(tid).cloned() else { continue };
        let (sp, memory) = (found.sp.unwrap_or(0), Snippets(&found.memory));
        let entry = found.call.map(|(nr, args)| Entry {
            nr,
            args,
            sp,
            memory,
            was_found: true,
            stack: backtrace.as_ref(),
        });
        resume(router, ts, &thread, Some(found.state), entry);
    }
}

/// Takes up a thread in the middle of what it is doing.
pub fn resume(
    router: &mut Router,
    ts: Nanos,
    thread: &Rc<Thread>,
    state: Option<FoundState>,
    entry: Option<Entry<'_>>,
) {
    calls::abandon(router, ts, thread);
    if let Some(state) = state {
        router.events.push_plain(ts, thread, What::Found(state));
    }
    if let Some(entry) = entry {
        calls::enter(router, ts, thread, &entry);
    }
    if let Some(state) = state {
        router.core.sched.found(
            ts,
            thread,
            state,
            router.core.calls.blocker(thread),
            &mut router.events,
        );
    }
}
