//! Which async task a stopped thread is in.
//!
//! A thread can change its task whenever it runs, and we cannot look then. So a task is given for the
//! length of a call, and for a signal. It is also given for a CPU sample whose copy of the stack
//! reaches the thread-locals, which lie above the stack of every thread but the main one. Those of
//! a library that was loaded late never do.

use std::os::unix::fs::MetadataExt;

use rustc_hash::FxHashMap;
use tracer_ebpf::tokio::{
    ContextLayout, MAX_TOKIOS, Tracker, current_context, distinct_id, executable_key, library_key,
};
use tracer_emulator::Memory;
use tracer_record::{Fact, Pid, Raw, Tid};

use super::event_loop::EventLoop;
use super::stop::StoppedThread;
use crate::Order;
use crate::remote::ThreadMemory;
use crate::runtimes::tokio::Peeker;

pub const NO_TASK: Fact<'static> = Fact::InTask { id: 0, is_async: false };

#[derive(Default)]
pub struct TaskReaders {
    layouts: FxHashMap<u64, ContextLayout>,
    threads: FxHashMap<Tid, TaskReader>,
}

#[derive(Default)]
struct TaskReader {
    /// `None` until they are looked up, and again once any has changed.
    layouts: Option<[ContextLayout; MAX_TOKIOS]>,
    thread_pointer: u64,
    tracker: Tracker,
    is_entered: bool,
    /// Whether the last Record has put the thread in a task.
    is_in_task: bool,
}

impl TaskReaders {
    pub fn obey(&mut self, order: Order) {
        if let Order::Layout(key, layout) = order {
            match layout.id_below {
                0 => self.layouts.remove(&key),
                _ => self.layouts.insert(key, layout),
            };
            self.threads.values_mut().for_each(|reader| reader.layouts = None);
        }
    }

    /// Forgets a thread, at its end or an exec.
    pub fn forget(&mut self, tid: Tid) {
        self.threads.remove(&tid);
    }

    fn of(&mut self, pid: Pid, tid: Tid) -> Option<(&mut TaskReader, [ContextLayout; MAX_TOKIOS])> {
        if self.layouts.is_empty() {
            return None;
        }
        let reader = self.threads.entry(tid).or_default();
        let layouts = *reader.layouts.get_or_insert_with(|| {
            let file = std::fs::metadata(tracer_procfs::executable(tid)).ok();
            let key = file.map(|file| executable_key(file.ino(), file.len()));
            let [first, second] = [0, 1].map(|index| self.layouts.get(&library_key(pid, index)));
            let first = key.and_then(|key| self.layouts.get(&key)).or(first);
            [first, second].map(|layout| layout.copied().unwrap_or_default())
        });
        (layouts[0].id_below != 0).then_some((reader, layouts))
    }

    /// `stack` was copied from `sp` up.
    pub fn task_of_sample(&mut self, tid: Tid, sp: u64, stack: &[u8]) -> Option<Fact<'static>> {
        let reader = self.threads.get(&tid)?;
        let layouts = reader.layouts.filter(|layouts| layouts[0].id_below != 0)?;
        let copy = Peeker(&StackCopy { sp, stack });
        let (index, context) = current_context(&layouts, &copy, reader.thread_pointer);
        let mut tracker = reader.tracker;
        let id = distinct_id(tracker.task(&Peeker(&ThreadMemory(tid)), context, sp), index);
        (id != 0).then_some(Fact::InTask { id, is_async: context.is_entered })
    }
}

struct StackCopy<'a> {
    sp: u64,
    stack: &'a [u8],
}

impl Memory for StackCopy<'_> {
    fn read(&self, addr: u64, bytes: &mut [u8]) -> bool {
        let rest = self.stack.get(addr.wrapping_sub(self.sp) as usize..);
        let found = rest.and_then(|rest| rest.get(..bytes.len()));
        found.map(|found| bytes.copy_from_slice(found)).is_some()
    }
}

impl EventLoop {
    pub fn enter_task(&mut self, stopped: &StoppedThread, pid: Pid) {
        let tid = stopped.tid();
        let Some((reader, layouts)) = self.merger.tasks.of(pid, tid) else { return };
        let Some(cpu) = stopped.cpu() else { return };
        let (memory, thread_pointer, sp) =
            (Peeker(&ThreadMemory(tid)), cpu.thread_pointer(), cpu.registers().sp);
        let (index, context) = current_context(&layouts, &memory, thread_pointer);
        let id = distinct_id(reader.tracker.task(&memory, context, sp), index);
        let (has_just_entered, was_in_task) =
            (context.is_entered && !reader.is_entered, reader.is_in_task);
        reader.thread_pointer = thread_pointer;
        reader.is_entered = context.is_entered;
        reader.is_in_task = id != 0;
        if has_just_entered {
            self.emit_other(pid, tid, Raw::RuntimeThread { thread_pointer, sp });
        }
        if id != 0 || was_in_task {
            self.emit(pid, tid, Fact::InTask { id, is_async: context.is_entered });
        }
    }

    pub fn leave_task(&mut self, pid: Pid, tid: Tid) {
        let reader = self.merger.tasks.threads.get_mut(&tid);
        if reader.is_some_and(|reader| std::mem::take(&mut reader.is_in_task)) {
            self.emit(pid, tid, NO_TASK);
        }
    }
}
