//! All that the model knows of the present, as Records from which another model can carry on.

use std::rc::Rc;

use anyhow::Result;
use rustc_hash::FxHashMap;
use tracer_record::{
    ActivitySummary, CallSummary, Description, Fact, Nanos, Record, RegionSummary, Sample,
    SampleKind, Sink, Snippets, StackId, ThreadSummary, Trigger,
};

use super::lifecycle::{self, process_of, thread_of};
use super::{Parts, survey};
use crate::model::backtrace::Backtrace;
use crate::model::calls::Entry;
use crate::model::event::What;
use crate::model::thread::Thread;

pub fn summarize(parts: &Parts, sink: &mut dyn Sink) -> Result<()> {
    let start = parts.trace.now.max(1);
    if let Some(session) = &parts.trace.session {
        sink.record(&Record::global(0, Fact::Begin(Box::new((**session).clone()))))?;
    }
    sink.record(&Record::global(0, Fact::Window { start }))?;
    let stack_ids = parts.stacks.summarize(|fact| sink.record(&Record::global(0, fact)))?;
    let mut out = Output { sink, latest: start - 1, stack_ids };

    let mut threads = parts.threads.matching(|_| true);
    threads.sort_by_key(|thread| thread.pid);
    for threads in threads.chunk_by(|a, b| a.pid == b.pid) {
        for thread in threads {
            out.write(thread, Fact::ThreadSummary(Box::new(thread_summary(parts, thread))))?;
        }
        write_process(parts, &threads[0], &mut out)?;
        for thread in threads {
            write_activity(parts, thread, &mut out)?;
        }
    }
    // The window may open within a survey, or between a stack and its event.
    for found in &parts.trace.survey.found {
        if let Some(thread) = parts.threads.get(found.tid) {
            out.write_stack(thread, found.backtrace.as_ref())?;
            out.write_at(found.ts, thread, Fact::Found(Box::new(found.thread.clone())))?;
        }
    }
    if let Some((tid, id)) = parts.stacks.pending() {
        out.sink.record(&Record { ts: out.latest, pid: 0, tid, fact: Fact::AtStack { id } })?;
    }
    Ok(())
}

fn thread_summary(parts: &Parts, thread: &Thread) -> ThreadSummary {
    let exit_word = parts.locks.exit_word(thread);
    ThreadSummary {
        name: thread.name(),
        unnamed: thread.is_unnamed(),
        calls: thread.calls(),
        exit_word: exit_word.map(|(word, _)| word),
        shares_exit_word: exit_word.is_some_and(|(_, is_its_own)| !is_its_own),
        arena: parts.memory.arena_of(thread),
        is_exiting: thread.is_exiting(),
    }
}

/// `any` is one of the process's threads.
fn write_process(parts: &Parts, any: &Thread, out: &mut Output<'_>) -> Result<()> {
    if let Some((limits, _)) = parts.processes.limits(&any.process) {
        out.write(any, Fact::Limits(Box::new(limits.clone())))?;
    }
    let descriptors = Some(parts.descriptors.table(&any.process).summarize());
    out.write(
        any,
        Fact::Described(Box::new(Description {
            descriptors,
            ..parts.family.summarize(&any.process)
        })),
    )?;
    out.write(any, Fact::MemorySummary(Box::new(parts.memory.image(any.image()).summarize())))?;
    for region in parts.memory.summarize_regions(&any.process) {
        out.write(any, Fact::RegionSummary(Box::new(region)))?;
    }
    for (tid, own) in parts.processes.namespace(&any.process).known_ids(any.tid()) {
        out.write(any, Fact::OwnId { tid, own })?;
    }
    for (addr, name) in parts.locks.futexes(any.image()).variables() {
        out.write(any, Fact::Variable { addr, name })?;
    }
    let tasks =
        parts.tasks.executor(&any.process).map(|tasks| tasks.summarize(|stack| out.id_of(stack)));
    for (ts, fact) in tasks.into_iter().flatten() {
        out.write_at(ts, any, fact)?;
    }
    Ok(())
}

fn write_activity(parts: &Parts, thread: &Thread, out: &mut Output<'_>) -> Result<()> {
    if let Some(id) = thread.task_id() {
        out.write(thread, Fact::InTask { id, is_async: parts.tasks.is_async(thread) })?;
    }
    let open = parts.calls.current(thread);
    let call = open.map(|call| CallSummary {
        nr: call.nr,
        args: call.args,
        sp: call.sp,
        memory: call.entry.view().0.to_vec(),
        was_found: call.was_found,
    });
    let activity = ActivitySummary { call, state: parts.sched.summarize(thread) };
    out.write_stack(thread, open.and_then(|call| call.backtrace.as_ref()))?;
    out.write_at(
        open.map_or(out.latest, |call| call.entered),
        thread,
        Fact::ActivitySummary(Box::new(activity)),
    )?;
    if let Some(kept) = open.and_then(|call| call.inspection.as_ref()) {
        let inspection = kept.summarize(|stack| out.id_of(stack));
        out.write(thread, Fact::Inspected(Box::new(inspection)))?;
    }
    if let Some(stack) = out.id_of(parts.profile.sleeping_at(thread)) {
        let sample = Sample { kind: SampleKind::Asleep, call: open.map(|call| call.nr), weight: 1 };
        out.write(thread, Fact::Sample { stack, sample, sp: 0 })?;
    }
    match parts.threads.life(thread).status {
        Some(status) => out.write(thread, Fact::End { status }),
        None => Ok(()),
    }
}

struct Output<'a> {
    sink: &'a mut dyn Sink,
    /// The last moment before the window.
    latest: Nanos,
    stack_ids: FxHashMap<*const Backtrace, StackId>,
}

impl Output<'_> {
    fn write(&mut self, thread: &Thread, fact: Fact<'_>) -> Result<()> {
        self.write_at(self.latest, thread, fact)
    }

    fn write_at(&mut self, ts: Nanos, thread: &Thread, fact: Fact<'_>) -> Result<()> {
        self.sink.record(&Record {
            ts: ts.min(self.latest),
            pid: thread.pid,
            tid: thread.tid(),
            fact,
        })
    }

    /// It has none if its definition has since been forgotten.
    fn id_of(&self, backtrace: Option<&Rc<Backtrace>>) -> Option<StackId> {
        self.stack_ids.get(&Rc::as_ptr(backtrace?)).copied()
    }

    fn write_stack(&mut self, thread: &Thread, backtrace: Option<&Rc<Backtrace>>) -> Result<()> {
        match self.id_of(backtrace) {
            Some(id) => self.write(thread, Fact::AtStack { id }),
            None => Ok(()),
        }
    }
}

pub fn open_window(parts: &mut Parts, ts: Nanos, start: Nanos) {
    parts.trace.is_dump = true;
    parts.wants.since = parts.wants.since.max(start);
    parts.calls.hide_before(parts.wants.since);
    parts.events.announce(ts, What::Window { start });
}

pub fn keep_trigger(parts: &mut Parts, trigger: &Trigger) {
    /// A daemon writes fewer, but a file may hold anything.
    const MAX_TRIGGERS: usize = 256;
    if parts.trace.triggers.len() < MAX_TRIGGERS {
        parts.trace.triggers.push(trigger.clone());
    }
}

pub fn restore_thread(
    parts: &mut Parts,
    &Record { ts, pid, tid, .. }: &Record<'_>,
    summary: &ThreadSummary,
) {
    lifecycle::remove_tid(parts, ts, tid);
    let process = process_of(parts, ts, pid);
    let thread = lifecycle::add_thread(parts, ts, process, tid, summary.name, summary.unnamed);
    // The count comes from a file, and must have room to grow.
    thread.set_calls(summary.calls.min(u64::MAX / 2), summary.is_exiting);
    parts.memory.restore_arena(&thread, summary.arena);
    match summary.exit_word {
        Some(word) if summary.shares_exit_word => {
            parts.locks.futexes_mut(thread.image()).share_exit_word(word)
        }
        Some(word) => parts.locks.set_exit_word(&thread, word, true),
        None => {}
    }
}

pub fn restore_region(parts: &mut Parts, record: &Record<'_>, summary: &RegionSummary) {
    let image = process_of(parts, record.ts, record.pid).image.get();
    parts.memory.restore_region(record.ts, image, summary, |tid| parts.threads.get(tid).cloned());
}

pub fn restore_activity(parts: &mut Parts, record: &Record<'_>, summary: &ActivitySummary) {
    let thread = thread_of(parts, record);
    let backtrace = parts.stacks.take(record.tid);
    let entry = summary.call.as_ref().map(|call| Entry {
        nr: call.nr,
        args: call.args,
        sp: call.sp,
        memory: Snippets(&call.memory),
        was_found: call.was_found,
    });
    survey::resume(parts, record.ts, &thread, summary.state, entry, backtrace);
}

#[cfg(test)]
mod tests {
    use tracer_record::{Ending, FoundState, FoundThread, MALLOC_HEAP, Name, SMALLEST_PAGE};
    use tracer_syscall::nr;

    use super::*;
    use crate::model::story::{Lines, MAIN, READ_WRITE, Story};
    use crate::model::{Model, Wants};

    const STACK: u64 = 0x7000_0000;
    const SIZE: u64 = 64 * SMALLEST_PAGE;

    /// Gives `story` to a model that trails up to `cut`, and then to one that carries on from its summary.
    fn resumed(story: &Story, cut: usize) -> Model<Lines> {
        let mut trailing = Model::new(Wants::default(), ());
        let mut model = Model::new(Wants { events: true, ..Wants::report(0) }, Lines::default());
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
