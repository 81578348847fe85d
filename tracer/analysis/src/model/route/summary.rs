//! All that the model knows of the present, as Records from which another model can carry on.

use std::rc::Rc;

use anyhow::Result;
use rustc_hash::FxHashMap;
use tracer_record::{
    ActivitySummary, CallSummary, Description, Fact, Nanos, Record, RegionSummary, Sink, Snippets,
    StackId, ThreadSummary, Trigger,
};

use super::lifecycle::{self, process_of, thread_of};
use super::{Router, survey};
use crate::analyses::{Observer, each_analysis};
use crate::model::backtrace::Backtrace;
use crate::model::calls::Entry;
use crate::model::event::What;
use crate::model::thread::Thread;

pub fn summarize(router: &Router, sink: &mut dyn Sink) -> Result<()> {
    let start = router.trace.now.max(1);
    if let Some(session) = &router.trace.session {
        sink.record(&Record::global(0, Fact::Begin(Box::new((**session).clone()))))?;
    }
    sink.record(&Record::global(0, Fact::Window { start }))?;
    let stack_ids = router.core.stacks.summarize(|fact| sink.record(&Record::global(0, fact)))?;
    let mut out = SummaryWriter { sink, latest: start - 1, stack_ids, result: Ok(()) };

    let mut threads = router.core.threads.matching(|_| true);
    threads.sort_by_key(|thread| thread.pid);
    for threads in threads.chunk_by(|a, b| a.pid == b.pid) {
        for thread in threads {
            out.write(thread, Fact::ThreadSummary(Box::new(thread_summary(router, thread))));
        }
        write_process(router, &threads[0], &mut out);
        each_analysis!(router.analyses, summarize_process(threads, &mut out));
        for thread in threads {
            write_activity(router, thread, &mut out);
        }
    }
    // The window may open within a survey, or between a stack and its event.
    for found in &router.trace.survey.found {
        if let Some(thread) = router.core.threads.get(found.tid) {
            out.write_stack(thread, found.backtrace.as_ref());
            out.write_at(found.ts, thread, Fact::Found(Box::new(found.thread.clone())));
        }
    }
    out.result?;
    if let Some((tid, id)) = router.core.stacks.pending() {
        out.sink.record(&Record { ts: out.latest, pid: 0, tid, fact: Fact::AtStack { id } })?;
    }
    Ok(())
}

fn thread_summary(router: &Router, thread: &Thread) -> ThreadSummary {
    let exit_word = router.core.locks.exit_word(thread);
    ThreadSummary {
        name: thread.name(),
        unnamed: thread.is_unnamed(),
        calls: thread.calls(),
        exit_word: exit_word.map(|(word, _)| word),
        shares_exit_word: exit_word.is_some_and(|(_, is_its_own)| !is_its_own),
        arena: router.core.memory.arena_of(thread),
        is_exiting: thread.is_exiting(),
    }
}

/// `any` is one of the process's threads.
fn write_process(router: &Router, any: &Thread, out: &mut SummaryWriter<'_>) {
    if let Some((limits, _)) = router.core.processes.limits(&any.process) {
        out.write(any, Fact::Limits(Box::new(limits.clone())));
    }
    let (descriptors, sockets) = router.core.descriptors.summarize(&any.process, out.latest);
    let description = router.core.process_tree.summarize(&any.process);
    out.write(
        any,
        Fact::Described(Description { descriptors: Some(descriptors), ..description }.into()),
    );
    out.write(any, Fact::Sockets(sockets));
    out.write(
        any,
        Fact::MemorySummary(Box::new(router.core.memory.image(any.image()).summarize())),
    );
    for region in router.core.memory.summarize_regions(&any.process) {
        out.write(any, Fact::RegionSummary(Box::new(region)));
    }
    for (tid, own) in router.core.processes.namespace(&any.process).known_ids(any.tid()) {
        out.write(any, Fact::OwnId { tid, own });
    }
    for (addr, name) in router.core.locks.futexes(any.image()).variables() {
        out.write(any, Fact::Variable { addr, name });
    }
}

fn write_activity(router: &Router, thread: &Thread, out: &mut SummaryWriter<'_>) {
    let open = router.core.calls.current(thread);
    let call = open.map(|call| CallSummary {
        nr: call.nr,
        args: call.args,
        sp: call.sp,
        memory: call.entry.view().0.to_vec(),
        was_found: call.was_found,
    });
    let activity = ActivitySummary { call, state: router.core.sched.summarize(thread) };
    out.write_stack(thread, open.and_then(|call| call.backtrace.as_ref()));
    out.write_at(
        open.map_or(out.latest, |call| call.entered),
        thread,
        Fact::ActivitySummary(Box::new(activity)),
    );
    if let Some(kept) = open.and_then(|call| call.inspection.as_ref()) {
        let inspection = kept.summarize(|stack| out.id_of(stack));
        out.write(thread, Fact::Inspected(Box::new(inspection)));
    }
    each_analysis!(router.analyses, summarize_thread(&router.core, thread, out));
    if let Some(status) = router.core.threads.life(thread).status {
        out.write(thread, Fact::End { status });
    }
}

pub struct SummaryWriter<'a> {
    sink: &'a mut dyn Sink,
    /// The last moment before the window.
    latest: Nanos,
    stack_ids: FxHashMap<*const Backtrace, StackId>,
    /// After the sink's first failure, nothing more is written.
    result: Result<()>,
}

impl SummaryWriter<'_> {
    pub fn write(&mut self, thread: &Thread, fact: Fact<'_>) {
        self.write_at(self.latest, thread, fact);
    }

    pub fn write_at(&mut self, ts: Nanos, thread: &Thread, fact: Fact<'_>) {
        if self.result.is_ok() {
            let (ts, pid, tid) = (ts.min(self.latest), thread.pid, thread.tid());
            self.result = self.sink.record(&Record { ts, pid, tid, fact });
        }
    }

    /// A stack has no id if it was put together from another.
    pub fn id_of(&self, backtrace: Option<&Rc<Backtrace>>) -> Option<StackId> {
        self.stack_ids.get(&Rc::as_ptr(backtrace?)).copied()
    }

    fn write_stack(&mut self, thread: &Thread, backtrace: Option<&Rc<Backtrace>>) {
        if let Some(id) = self.id_of(backtrace) {
            self.write(thread, Fact::AtStack { id });
        }
    }
}

pub fn open_window(router: &mut Router, ts: Nanos, start: Nanos) {
    router.trace.is_dump = true;
    router.core.wants.since = router.core.wants.since.max(start);
    router.core.calls.hide_before(router.core.wants.since);
    router.events.announce(ts, What::Window { start });
}

pub fn keep_trigger(router: &mut Router, trigger: &Trigger) {
    /// A daemon writes fewer, but a file may hold anything.
    const MAX_TRIGGERS: usize = 256;
    if router.trace.triggers.len() < MAX_TRIGGERS {
        router.trace.triggers.push(trigger.clone());
    }
}

pub fn restore_thread(
    router: &mut Router,
    &Record { ts, pid, tid, .. }: &Record<'_>,
    summary: &ThreadSummary,
) {
    lifecycle::remove_tid(router, ts, tid);
    let process = process_of(router, ts, pid);
    let thread = lifecycle::add_thread(router, ts, process, tid, summary.name, summary.unnamed);
    // The count comes from a file, and must have room to grow.
    thread.set_calls(summary.calls.min(u64::MAX / 2), summary.is_exiting);
    router.core.memory.restore_arena(&thread, summary.arena);
    match summary.exit_word {
        Some(word) if summary.shares_exit_word => {
            router.core.locks.futexes_mut(thread.image()).share_exit_word(word)
        }
        Some(word) => router.core.locks.set_exit_word(&thread, word, true),
        None => {}
    }
}

pub fn restore_region(router: &mut Router, record: &Record<'_>, summary: &RegionSummary) {
    let image = process_of(router, record.ts, record.pid).image.get();
    router
        .core
        .memory
        .restore_region(record.ts, image, summary, |tid| router.core.threads.get(tid).cloned());
}

pub fn restore_activity(router: &mut Router, record: &Record<'_>, summary: &ActivitySummary) {
    let thread = thread_of(router, record);
    let backtrace = router.core.stacks.take(record.tid);
    let entry = summary.call.as_ref().map(|call| Entry {
        nr: call.nr,
        args: call.args,
        sp: call.sp,
        memory: Snippets(&call.memory),
        stack: backtrace.as_ref(),
        was_found: call.was_found,
    });
    survey::resume(router, record.ts, &thread, summary.state, entry);
}

#[cfg(test)]
mod tests {
    use tracer_record::{Ending, FoundState, FoundThread, MALLOC_HEAP, Name, SMALLEST_PAGE};
    use tracer_syscall::nr;

    use super::*;
    use crate::model::story::{Lines, MAIN, READ_WRITE, Story};
    use crate::model::{Model, ModelOptions};

    const STACK: u64 = 0x7000_0000;
    const SIZE: u64 = 64 * SMALLEST_PAGE;

    /// Gives `story` to a model that trails up to `cut`, and then to one that carries on from its summary.
    fn resumed(story: &Story, cut: usize) -> Model<Lines> {
        let mut trailing = Model::new(ModelOptions::default(), ());
        let mut model =
            Model::new(ModelOptions { events: true, ..ModelOptions::report(0) }, Lines::default());
        let mut records = story.records.records();
        for index in 0..story.len {
            if index == cut {
                trailing.summarize(&mut model).unwrap();
            }
            let record = records.advance().unwrap().unwrap();
            if index < cut {
                trailing.record(record).unwrap()
            } else {
                model.record(record).unwrap()
            }
        }
        model
    }

    fn present(model: &Model<Lines>) -> String {
        let snapshot = model.snapshot();
        let regions = snapshot.regions.iter().filter(|region| region.current);
        let threads = snapshot.threads.iter().filter(|thread| thread.ended_ns.is_none());
        let regions = regions.map(|region| (region.start, region.end, region.role));
        let threads = threads.map(|thread| {
            // A cut's own Records are a nanosecond early.
            let wait = thread.wait.as_ref().map(|wait| (&wait.on, wait.at_least, wait.age_ns / 10));
            (thread.label(), thread.stack, wait)
        });
        let cached = snapshot.memory[0].end_cached_stack_bytes;
        format!("{:?} {:?} {cached}", regions.collect::<Vec<_>>(), threads.collect::<Vec<_>>())
    }

    fn assert_every_cut_agrees(story: &mut Story) {
        story.tell(Fact::Finish(Ending::Stopped));
        let whole = &story.model.view.0;
        for cut in 1..story.len - 1 {
            let model = resumed(story, cut);
            assert_eq!(present(&model), present(&story.model), "cut at {cut}");
            // A clone that the cut parts from its fork has no role, which is not a wrong one.
            for (name, role, _) in model.view.0.iter().filter(|line| line.1.is_some()) {
                let is_same = |line: &(_, _, _)| (&line.0, &line.1) == (name, role);
                assert!(whole.iter().any(is_same), "cut at {cut}: {name} {role:?}");
            }
        }
    }

    fn spawn(story: &mut Story, tid: u32, base: u64) {
        story.by(MAIN).mmap(base, SIZE, 0, libc::MAP_STACK).mprotect(
            base + SMALLEST_PAGE,
            SIZE - SMALLEST_PAGE,
            READ_WRITE,
        );
        story.clone3(tid, base, SIZE).by(tid).name(&format!("worker-{tid}"));
    }

    #[test]
    fn wherever_the_window_opens_the_present_is_the_same() {
        let mut story = Story::new();
        spawn(&mut story, 101, STACK);
        story.mmap(MALLOC_HEAP * 4, MALLOC_HEAP, 0, libc::MAP_NORESERVE);
        story.mprotect(MALLOC_HEAP * 4, 33 * SMALLEST_PAGE, READ_WRITE);
        story.called_from(&[("/libc.so.6", "mmap"), ("/libc.so.6", "sysmalloc")]);
        story.mmap(0x6000_0000, SIZE, READ_WRITE, 0);
        story.mmap(0x5000_0000, SIZE, READ_WRITE, 0).mprotect(0x5000_0000, SMALLEST_PAGE, 0).sp =
            0x5000_8000;
        story.call(nr::GETPID, &[], 0).sp = 0;
        spawn(&mut story, 102, STACK + 2 * SIZE);
        story.ends().by(MAIN);
        story.enter(nr::FUTEX, &[Story::exit_word(STACK + SIZE), 265, 101], &[]).after(1000);
        let present = present(&story.model);
        for fact in ["Guard", "Arena", "MallocBlock", "FiberStack", "join worker-101"] {
            assert!(present.contains(fact), "{fact}: {present}");
        }
        assert_every_cut_agrees(&mut story);
    }

    #[test]
    fn a_window_that_opens_within_a_survey_keeps_its_waits() {
        let found = |exit_word, awaited| {
            Fact::Found(Box::new(FoundThread {
                name: Name::new(b"old"),
                state: FoundState::Blocked,
                sp: None,
                tls: None,
                exit_word: Some(exit_word),
                stack: None,
                alt_stack: None,
                call: Some((nr::FUTEX, [awaited, 265, 0, 0, 0, 0])),
                memory: Vec::new(),
            }))
        };
        let mut story = Story::new();
        story.tell(Fact::Survey { brk: None }).tell(found(8, 16)).by(101).tell(found(16, 8));
        story.after(1000).after(1000);
        assert_eq!(story.snapshot().threads[0].wait.as_ref().unwrap().waits_for, Some(101));
        assert_every_cut_agrees(&mut story);
    }
}
