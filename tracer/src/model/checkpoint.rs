//! All that the model knows of the present, as Records from which another model can carry on.

use std::rc::Rc;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::sched::State;
use super::state::Task;
use super::{About, Backtrace, Model, Role, Thread, View, What};
use crate::record::{Fact, FoundState, Memory, Nanos, Recalled, RecalledCall, Record, Sink};

impl<V: View> Model<V> {
    /// Yields the beginning of a trace whose window opens now. The Records that this model has not
    /// had yet may follow.
    pub fn checkpoint(&self, sink: &mut dyn Sink) -> Result<()> {
        let world = &self.world;
        let start = world.now.max(1);
        if let Some(session) = &world.session {
            sink.record(&Record::global(0, Fact::Begin(Box::new((**session).clone()))))?;
        }
        sink.record(&Record::global(0, recalled(Recalled::Window { start })))?;
        let mut ids = FxHashMap::default();
        for (&id, backtrace) in &world.backtraces {
            ids.insert(Rc::as_ptr(backtrace), id);
            sink.record(&Record::global(0, Fact::Frames { id, frames: backtrace.frames.clone() }))?;
        }
        let mut tasks: Vec<&Task> = self.tasks.values().map(|task| &**task).collect();
        tasks.sort_by_key(|task| (task.thread.pid, task.thread.serial));
        let mut out = Out { sink, edge: start - 1, ids };
        for tasks in tasks.chunk_by(|a, b| a.thread.pid == b.thread.pid) {
            tasks.iter().try_for_each(|task| out.tell(task, recalled(task.identity())))?;
            self.checkpoint_process(tasks[0], &mut out)?;
            tasks.iter().try_for_each(|task| self.checkpoint_activity(task, &mut out))?;
        }
        // The window opens within a survey, whose threads' calls have not been taken up yet.
        for (ts, tid, found) in &self.sighted {
            if let Some(task) = self.tasks.get(tid) {
                out.tell_at(*ts, task, Fact::Found(Box::new(found.clone())))?;
            }
        }
        Ok(())
    }

    fn checkpoint_process(&self, any: &Task, out: &mut Out<'_>) -> Result<()> {
        let process = any.process.borrow();
        if let Some((limits, _)) = &process.limits {
            out.tell(any, Fact::Limits(Box::new(limits.clone())))?;
        }
        let image = process.image.borrow();
        out.tell(any, recalled(image.memory.checkpoint(image.is_new)))?;
        let memory_of = |thread: &Rc<Thread>| {
            let task = self.tasks.get(&thread.tid())?;
            (Rc::ptr_eq(&task.thread, thread) && thread.pid == process.pid).then_some(&task.memory)
        };
        for region in image.memory.regions(memory_of) {
            out.tell(any, recalled(Recalled::Region(region)))?;
        }
        for (tid, own) in image.futexes.namespace.lessons(any.thread.tid()) {
            out.tell(any, Fact::OwnId { tid, own })?;
        }
        let mut variables = image.futexes.variables();
        variables.try_for_each(|(addr, name)| out.tell(any, Fact::Variable { addr, name }))
    }

    fn checkpoint_activity(&self, task: &Task, out: &mut Out<'_>) -> Result<()> {
        let epoch = self.world.epoch;
        let open = task.call.as_ref().filter(|call| !call.is_in_doubt(epoch));
        let state = match task.sched.state {
            _ if task.sched.epoch != epoch => None,
            State::Running => task.sched.cpu.map(|cpu| FoundState::Running { cpu }),
            State::Runnable => Some(FoundState::Runnable),
            State::Blocked(_) => Some(FoundState::Blocked),
            State::Unknown | State::Observed | State::Ended => None,
        };
        let call = open.map(|call| RecalledCall {
            nr: call.nr,
            args: call.args,
            sp: call.wait.map_or(0, |wait| wait.sp),
            memory: call.entry.view().0.to_vec(),
            was_found: call.was_found,
        });
        out.backtrace(task, open.and_then(|call| call.backtrace.as_ref()))?;
        let entered = open.map_or(out.edge, |call| call.entered);
        out.tell_at(entered, task, recalled(Recalled::Doing { call, state }))?;
        let next = task.backtrace.as_ref().filter(|(_, taken)| *taken == epoch);
        out.backtrace(task, next.map(|(backtrace, _)| backtrace))?;
        task.status.map_or(Ok(()), |status| out.tell(task, Fact::End { status }))
    }

    pub(super) fn recall(&mut self, record: &Record<'_>, recalled: &Recalled) {
        let &Record { ts, pid, tid, .. } = record;
        match *recalled {
            Recalled::Window { start } => {
                self.world.wants.since = self.world.wants.since.max(start);
                self.world.announce(ts, What::Window { start });
            }
            Recalled::Thread { name, unnamed, calls, exit_word, arena, is_leaving } => {
                self.remove(ts, tid);
                let process = self.world.process(ts, pid);
                let mut task = self.world.new_task(ts, tid, process, name, unnamed);
                task.thread.calls.set(calls.min(u64::MAX / 2));
                (task.exit_word, task.memory.arena) = (exit_word.map(|(word, _)| word), arena);
                task.stats.left_by_itself = is_leaving;
                if let Some((word, is_its_own)) = exit_word {
                    let futexes = &mut task.image.borrow_mut().futexes;
                    if is_its_own {
                        futexes.thread_exits_at(word, &task.thread, true)
                    } else {
                        futexes.share_exit_word(word)
                    }
                }
                self.tasks.insert(tid, task);
            }
            Recalled::Image { is_new, .. } => self.world.with_process(pid, |process| {
                let mut image = process.image.borrow_mut();
                image.memory.recall(recalled);
                image.is_new = is_new;
            }),
            Recalled::Region(ref recalled) => {
                let image = self.world.process(ts, pid).borrow().image.clone();
                let thread = |tid| self.tasks.get(&tid).map(|task| task.thread.clone());
                let region = image.borrow_mut().memory.recall_region(ts, recalled, thread);
                let user = recalled.owner.filter(|_| recalled.is_in_use);
                if let Some(Task { memory, .. }) =
                    user.and_then(|tid| self.tasks.get_mut(&tid)).map(|task| &mut **task)
                {
                    let is_alt = region.role() == Role::AltStack;
                    *(if is_alt { &mut memory.alt_stack } else { &mut memory.stack }) =
                        Some(region);
                }
            }
            Recalled::Doing { ref call, state } => self.with_task(record, |task, world| {
                if let Some(state) = state {
                    world.show(ts, &task.thread, || (What::Found(state), About::Nothing));
                }
                if let Some(RecalledCall { nr, args, sp, memory, was_found }) = call {
                    task.enter(world, ts, *nr, *args, *sp, Memory(memory), *was_found);
                }
                state.into_iter().for_each(|state| task.found_in(world, ts, state));
            }),
        }
    }
}

impl Task {
    fn identity(&self) -> Recalled {
        let futexes = &self.image.borrow().futexes;
        Recalled::Thread {
            name: self.thread.name(),
            unnamed: self.thread.is_unnamed(),
            calls: self.thread.calls.get(),
            exit_word: self
                .exit_word
                .map(|word| (word, futexes.is_exit_word_of(word, &self.thread))),
            arena: self.memory.arena,
            is_leaving: self.stats.left_by_itself,
        }
    }
}

fn recalled(recalled: Recalled) -> Fact<'static> {
    Fact::Recalled(Box::new(recalled))
}

struct Out<'a> {
    sink: &'a mut dyn Sink,
    /// The last moment before the window.
    edge: Nanos,
    ids: FxHashMap<*const Backtrace, u32>,
}

impl Out<'_> {
    fn tell(&mut self, task: &Task, fact: Fact<'_>) -> Result<()> {
        self.tell_at(self.edge, task, fact)
    }

    fn tell_at(&mut self, ts: Nanos, task: &Task, fact: Fact<'_>) -> Result<()> {
        let (ts, pid, tid) = (ts.min(self.edge), task.thread.pid, task.thread.tid());
        self.sink.record(&Record { ts, pid, tid, fact })
    }

    /// One whose id has since been given to another is left out.
    fn backtrace(&mut self, task: &Task, backtrace: Option<&Rc<Backtrace>>) -> Result<()> {
        let id = backtrace.and_then(|backtrace| self.ids.get(&Rc::as_ptr(backtrace))).copied();
        id.map_or(Ok(()), |id| self.tell(task, Fact::Backtrace { id }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Wants;
    use crate::model::story::{Lines, MAIN, READ_WRITE, Story};
    use crate::record::{Ending, FoundThread, MALLOC_HEAP, Name, PAGE, RecordBuf};
    use crate::syscall::nr;

    const STACK: u64 = 0x7000_0000;
    const SIZE: u64 = 64 * PAGE;

    /// Gives `story` to a model that trails up to `cut`, and then to one that carries on from its checkpoint.
    fn resumed(story: &Story, cut: usize) -> Model<Lines> {
        let mut records = RecordBuf::decode(story.records.as_bytes()).map(Result::unwrap);
        let mut trailing = Model::new(Wants::default(), ());
        records.by_ref().take(cut).for_each(|record| trailing.record(&record).unwrap());
        let mut model = Model::new(Wants { events: true, ..Wants::report(0) }, Lines::default());
        trailing.checkpoint(&mut model).unwrap();
        records.for_each(|record| model.record(&record).unwrap());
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
        for cut in 1..RecordBuf::decode(story.records.as_bytes()).count() - 1 {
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
            base + PAGE,
            SIZE - PAGE,
            READ_WRITE,
        );
        story.clone3(tid, base, SIZE).by(tid).name(&format!("worker-{tid}"));
    }

    #[test]
    fn wherever_the_window_opens_the_present_is_the_same() {
        let mut story = Story::new();
        spawn(&mut story, 101, STACK);
        story.mmap(MALLOC_HEAP * 4, MALLOC_HEAP, 0, libc::MAP_NORESERVE);
        story.mprotect(MALLOC_HEAP * 4, 33 * PAGE, READ_WRITE);
        story.called_from(&[("/libc.so.6", "mmap"), ("/libc.so.6", "sysmalloc")]);
        story.mmap(0x6000_0000, SIZE, READ_WRITE, 0);
        story.mmap(0x5000_0000, SIZE, READ_WRITE, 0).mprotect(0x5000_0000, PAGE, 0).sp =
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
        assert_eq!(story.snapshot().findings[0].kind, "deadlock");
        assert_every_cut_agrees(&mut story);
    }
}
