//! What was found of a process rather than seen to come about: at an exec, on attaching, or after a loss.

use super::event::{About, What};
use super::memory::Purpose;
use super::memory::roles::{alt_stack, arena, image, stack};
use super::state::{Task, World};
use super::{Model, View};
use crate::record::{Backing, Fact, FoundThread, Memory, Nanos, Record};

impl<V: View> Model<V> {
    pub(super) fn survey(&mut self, record: &Record<'_>) {
        let &Record { ts, pid, ref fact, .. } = record;
        let image = self.world.process(ts, pid).borrow().image.clone();
        let image = &mut *image.borrow_mut();
        match fact {
            &Fact::Survey { brk } => {
                image.memory.resurvey(brk);
                image.futexes.forget_threads();
                (image.is_new, self.world.surveyed) = (false, Some(ts));
            }
            Fact::Mapped(area) if area.backing == Backing::Stack => {
                self.with_task(record, |task, _| {
                    image::listed(&mut image.memory, ts, area, image.is_new, Some(&task.thread));
                    task.memory.stack = image::main_stack(&image.memory);
                })
            }
            Fact::Mapped(area) => image::listed(&mut image.memory, ts, area, image.is_new, None),
            &Fact::Peeked { addr, word } => arena::peeked(&mut image.memory, addr, word),
            _ => {}
        }
    }

    pub(super) fn found(&mut self, record: &Record<'_>, found: &FoundThread) {
        let is_another = |task: &Task| task.thread.pid != record.pid || task.status.is_some();
        if self.tasks.get(&record.tid).is_some_and(|task| is_another(task)) {
            self.remove(record.ts, record.tid);
        }
        self.with_task(record, |task, _| task.identify(found));
        self.sighted.push((record.ts, record.tid, found.clone()));
    }

    /// What each found thread is doing is taken up last, since it may be joining one that is listed later.
    #[inline]
    pub(super) fn end_survey_before(&mut self, fact: &Fact<'_>) {
        let is_part_of_it = || {
            matches!(
                fact,
                Fact::Found(_)
                    | Fact::Frames { .. }
                    | Fact::Backtrace { .. }
                    | Fact::Variable { .. }
            )
        };
        if !self.sighted.is_empty() && !is_part_of_it() {
            for (ts, tid, found) in std::mem::take(&mut self.sighted) {
                self.tasks
                    .get_mut(&tid)
                    .into_iter()
                    .for_each(|task| task.resume(&mut self.world, ts, &found));
            }
        }
    }
}

impl Task {
    fn identify(&mut self, found: &FoundThread) {
        self.stats.was_found = true;
        if self.thread.name() != Some(found.name) {
            self.thread.rename(found.name);
        }
        let mut guard = self.image.borrow_mut();
        let image = &mut *guard;
        let stack = found
            .stack
            .as_ref()
            .and_then(|stack| stack::found(&mut image.memory, stack, found.tls, &self.thread));
        self.exit_word = found.exit_word;
        let is_its_own = stack
            .as_ref()
            .zip(found.exit_word)
            .is_some_and(|(stack, word)| stack.block.contains(&word));
        // Only glibc's descriptor has the size of the guard.
        let is_musls =
            !is_its_own && found.stack.as_ref().is_some_and(|stack| stack.guard_bytes.is_none());
        if let Some(tls) = found.tls.filter(|_| is_musls) {
            self.exit_word = Some(image.futexes.musl_thread(found.exit_word, tls, &self.thread));
        } else if let Some(word) = found.exit_word {
            image.futexes.thread_exits_at(word, &self.thread, is_its_own);
        }
        let main =
            self.memory.stack.take().filter(|stack| matches!(stack.purpose, Purpose::MainStack));
        self.memory.stack = stack.or(main);
        self.memory.alt_stack = found
            .alt_stack
            .clone()
            .and_then(|range| alt_stack::claim(&mut image.memory, range, &self.thread));
        drop(guard);
        [&self.memory.stack, &self.memory.alt_stack]
            .iter()
            .for_each(|region| self.count_footprint(region.as_deref()));
    }

    fn resume(&mut self, world: &mut World, ts: Nanos, found: &FoundThread) {
        self.abandon_call(world, ts);
        world.show(ts, &self.thread, || (What::Found(found.state), About::Nothing));
        if let Some((nr, args)) = found.call {
            self.enter(world, ts, nr, args, found.sp.unwrap_or(0), Memory(&found.memory), true);
        }
        self.found_in(world, ts, found.state);
    }
}
