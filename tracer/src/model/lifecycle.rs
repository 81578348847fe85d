//! Threads and processes coming and going.

use std::cell::RefCell;
use std::rc::Rc;

use super::event::{About, What};
use super::futex::Futexes;
use super::memory::roles::{alt_stack, stack};
use super::memory::{Memory, Region, ThreadMemory};
use super::spawn::{CloneArgs, Spawn};
use super::state::{Process, Task, World};
use super::{Model, View, Who};
use crate::record::{Clocks, Name, Nanos, Pid, Record, Tid};

/// A thread's last switch comes this soon after its end, unless it was lost or its backend has none.
const LINGER: Nanos = 5_000_000_000;

impl<V: View> Model<V> {
    /// A thread that execs takes over its dead leader's tid some time before the exec is reported.
    pub(super) fn heir(&mut self, pid: Pid, tid: Tid) -> Option<Box<Task>> {
        if tid != pid {
            return None;
        }
        let (&old_tid, _) = self.tasks.iter().find(|(_, task)| task.is_in_exec(pid))?;
        self.tasks.remove(&old_tid).inspect(|task| task.thread.tid.set(tid))
    }

    pub(super) fn fork(&mut self, record: &Record<'_>, child_pid: Pid, child_tid: Tid) {
        // Whoever had this tid before must have gone unseen.
        self.remove(record.ts, child_tid);
        let child = self.with_task(record, |parent, world| {
            parent.spawn(world, record.ts, child_pid, child_tid)
        });
        if let Some(twin) = self.tasks.insert(child_tid, child) {
            self.world.bury(record.ts, twin);
        }
    }

    pub(super) fn exec(&mut self, record: &Record<'_>, old_tid: Tid, path: &[u8], brk: u64) {
        let &Record { ts, pid, tid, .. } = record;
        let mut candidates = [old_tid, tid]
            .into_iter()
            .filter_map(|tid| self.tasks.get(&tid))
            .chain(self.tasks.values());
        let old_tid =
            candidates.find(|task| task.is_in_exec(pid)).map_or(tid, |task| task.thread.tid());
        if old_tid != tid
            && let Some(task) = self.tasks.remove(&old_tid)
        {
            // It has had the leader's tid for a while already, and was renamed under it.
            task.thread.tid.set(tid);
            if let Some(leader) = self.tasks.remove(&tid) {
                leader.thread.name().inspect(|&name| task.thread.rename(name));
                self.world.bury(ts, leader);
            }
            self.tasks.insert(tid, task);
        }
        self.with_task(record, |task, world| {
            let stack_limit = task.image.borrow().memory.stack_limit;
            task.image = world.image(Memory::fresh(Some(brk), stack_limit), Futexes::default());
            task.image.borrow_mut().is_new = true;
            task.process.borrow_mut().image = task.image.clone();
            (task.memory, task.exit_word) = (ThreadMemory::default(), None);
            world.show(ts, &task.thread, || (What::Exec { path: path.into() }, About::Nothing));
        });
    }

    pub(super) fn end(&mut self, record: &Record<'_>, status: i32) {
        self.with_task(record, |task, world| task.end(world, record.ts, status));
        if !self.world.sees_switches() {
            self.remove(record.ts, record.tid);
        }
    }

    pub(super) fn release(&mut self, record: &Record<'_>) {
        self.with_task(record, |task, world| {
            world.show(record.ts, &task.thread, || (What::Released, About::Nothing))
        });
        self.remove_all(record.ts, |task| task.thread.pid == record.pid);
    }

    /// Drops the threads whose end we missed.
    pub(super) fn drop_the_missing(&mut self, ts: Nanos) {
        let surveyed = self.world.surveyed.take().unwrap_or(0);
        self.remove_all(ts, |task| {
            task.last_seen < surveyed
                || (task.status.is_some() && ts.saturating_sub(task.last_seen) > LINGER)
        });
    }

    fn remove_all(&mut self, ts: Nanos, is_gone: impl Fn(&Task) -> bool) {
        let mut gone: Vec<Tid> =
            self.tasks.iter().filter(|(_, task)| is_gone(task)).map(|(&tid, _)| tid).collect();
        gone.sort_unstable();
        gone.into_iter().for_each(|tid| self.remove(ts, tid));
    }

    pub(super) fn remove(&mut self, ts: Nanos, tid: Tid) {
        if let Some(task) = self.tasks.remove(&tid) {
            self.world.bury(ts, task);
        }
    }
}

impl World {
    fn bury(&mut self, ts: Nanos, mut task: Box<Task>) {
        task.abandon_call(self, ts);
        task.cease(ts);
        task.leave_the_scheduler(self, ts);
        if let Some(word) = task.exit_word {
            task.image.borrow_mut().futexes.thread_gone(word, &task.thread);
        }
        task.image.borrow_mut().futexes.namespace.forget(task.thread.tid());
        if self.wants.statistics {
            self.keep_thread(&task);
        }
        task.process.borrow_mut().tasks -= 1;
        let process = task.process.borrow();
        if process.tasks == 0 {
            if self
                .processes
                .get(&process.pid)
                .is_some_and(|known| Rc::ptr_eq(known, &task.process))
            {
                self.processes.remove(&process.pid);
            }
            if self.wants.statistics {
                self.keep_process(&process, ts);
            }
        }
    }
}

impl Task {
    fn is_in_exec(&self, pid: Pid) -> bool {
        self.thread.pid == pid
            && self.status.is_none()
            && self.call.as_ref().is_some_and(|call| call.is_exec())
    }

    fn spawn(&mut self, world: &mut World, ts: Nanos, pid: Pid, tid: Tid) -> Box<Task> {
        let call = self.call.as_ref().filter(|call| !call.is_in_doubt(world.epoch));
        let clone = call.and_then(|call| CloneArgs::of(call.nr, call.args, call.entry.view()));
        let is_thread = pid == self.thread.pid;
        let process =
            if is_thread { self.process.clone() } else { self.new_process(world, ts, pid, clone) };
        let mut child = world.new_task(ts, tid, process, self.thread.name(), is_thread);
        (child.stats.spawned_at, child.stats.clock_base) =
            (call.map(|call| call.entered), Some(Clocks::default()));
        child.sched.ran = Some(0);
        let stack = clone.and_then(|clone| child.take_up_stack(&clone, &self.memory));
        if is_thread {
            self.process.borrow_mut().stats.count_spawn(ts, stack.as_deref());
            child.count_footprint(stack.as_deref());
        }
        let spawn = Rc::new(Spawn { child: Who::now(&child.thread), stack, clone });
        if let Some(call) = self.call.as_mut().filter(|_| clone.is_some()) {
            call.about = About::Spawn(spawn.clone());
        }
        world.show(ts, &self.thread, || (What::Spawn, About::Spawn(spawn)));
        child
    }

    fn new_process(
        &self,
        world: &mut World,
        ts: Nanos,
        pid: Pid,
        clone: Option<CloneArgs>,
    ) -> Rc<RefCell<Process>> {
        let image = match clone {
            Some(clone) if clone.shares_memory() => self.image.clone(),
            Some(_) => world
                .image(self.image.borrow().memory.forked(ts), self.image.borrow().futexes.forked()),
            None => world.image(Memory::default(), Futexes::default()),
        };
        let process = world.new_process(ts, pid, image);
        process.borrow_mut().limits = self.process.borrow().limits.clone();
        process
    }

    /// Returns the stack if the clone gave it a new one.
    fn take_up_stack(&mut self, clone: &CloneArgs, parent: &ThreadMemory) -> Option<Rc<Region>> {
        let image = &mut *self.image.borrow_mut();
        let given = stack::cloned(&mut image.memory, clone, &self.thread);
        let is_copy = clone.stack_top.is_none() && !clone.shares_memory();
        self.memory.stack = if is_copy {
            stack::inherited(&mut image.memory, parent, &self.thread)
        } else {
            given.clone()
        };
        self.exit_word = clone.exit_word;
        if let Some(word) = clone.exit_word {
            let is_in_block =
                |addr: &u64| given.as_ref().is_some_and(|stack| stack.block.contains(addr));
            let is_its_own = is_copy || is_in_block(&word);
            match clone.tls.filter(|tls| !is_its_own && is_in_block(tls)) {
                Some(tls) => {
                    self.exit_word = Some(image.futexes.musl_thread(Some(word), tls, &self.thread))
                }
                None => image.futexes.thread_exits_at(word, &self.thread, is_its_own),
            }
        }
        given
    }

    pub(super) fn rename(&mut self, world: &mut World, ts: Nanos, name: Name) {
        let from = self.thread.name().filter(|_| !self.thread.is_unnamed());
        self.thread.rename(name);
        // An exec says as much itself.
        if !self.call.as_ref().is_some_and(|call| call.is_exec()) {
            world.show(ts, &self.thread, || (What::Rename { from }, About::Nothing));
        }
    }

    fn end(&mut self, world: &mut World, ts: Nanos, status: i32) {
        self.abandon_call(world, ts);
        self.show_fatal_signal(world, ts, status);
        self.status = Some(status);
        self.process.borrow_mut().was_killed |= libc::WIFSIGNALED(status);
        self.cease(ts);
        world.show(ts, &self.thread, || (What::End { status }, About::Nothing));
    }

    /// Gives up what a live thread holds.
    fn cease(&mut self, ts: Nanos) {
        if self.thread.ended.replace(true) {
            return;
        }
        self.stats.ended = Some(ts);
        self.process.borrow_mut().live -= 1;
        // When the whole process goes, its memory is left as it was, to be reported.
        if self.stats.left_by_itself {
            let memory = &mut self.image.borrow_mut().memory;
            alt_stack::released(memory, &mut self.memory);
            stack::vacated(memory, &self.memory);
        }
    }
}
