//! Pairs each call's entry with its exit, and hands the call to whichever part has a use for it.

use std::rc::Rc;

use super::event::{About, Call, Phase, Return, What};
use super::futex::{Operation, Wait};
use super::lookahead::Ticket;
use super::memory::roles::fiber;
use super::memory::{self, Request};
use super::state::{Epoch, Task, World};
use super::{Backtrace, FutexLabel, Model, Thread, View, Who};
use crate::record::{Memory, MemoryBuf, Nanos, Record, Sysno, Tid};
use crate::syscall::{self, Outcome, nr};

pub struct OpenCall {
    pub nr: Sysno,
    pub args: [u64; 6],
    pub entry: MemoryBuf,
    pub entered: Nanos,
    pub was_found: bool,
    pub about: About,
    pub wait: Option<Wait>,
    pub backtrace: Option<Rc<Backtrace>>,
    pub tasks: Vec<(Tid, Who)>,
    pub ticket: Option<Ticket>,
    epoch: Epoch,
}

impl OpenCall {
    pub fn futex_wait(&self) -> Option<(&Wait, &FutexLabel)> {
        match (&self.wait, &self.about) {
            (Some(wait), About::Wait(label)) => Some((wait, label)),
            _ => None,
        }
    }

    pub fn is_exec(&self) -> bool {
        matches!(self.nr, nr::EXECVE | nr::EXECVEAT)
    }

    /// Whether it may have ended unseen, so that an exit now could be a later call's.
    pub fn is_in_doubt(&self, now: Epoch) -> bool {
        if syscall::is_vital(self.nr) { self.epoch.vital != now.vital } else { self.epoch != now }
    }

    fn request<'a>(&'a self, ts: Nanos, thread: &'a Rc<Thread>) -> Request<'a> {
        let backtrace = self.backtrace.as_deref();
        Request { ts, nr: self.nr, args: self.args, entry: self.entry.view(), backtrace, thread }
    }

    fn event(&self, exit: Option<Return>, phase: Phase) -> (What, About) {
        let Self { nr, args, entered, was_found, .. } = *self;
        (
            What::Call(Call {
                nr,
                args,
                entry: self.entry.clone(),
                tasks: self.tasks.clone(),
                entered,
                was_found,
                exit,
                phase,
            }),
            self.about.clone(),
        )
    }
}

impl<V: View> Model<V> {
    #[inline]
    pub(super) fn enter(
        &mut self,
        record: &Record<'_>,
        nr: Sysno,
        args: [u64; 6],
        sp: u64,
        memory: Memory<'_>,
    ) {
        if nr == nr::FUTEX
            && self.world.wants.statistics
            && let Operation::Wake { addr, all: true } = Operation::of(args, sp, memory)
        {
            self.note_broadcast(record, addr);
        }
        self.with_task(record, |task, world| {
            task.is_running(world, record.ts);
            task.enter(world, record.ts, nr, args, sp, memory, false);
        });
    }
}

impl Task {
    #[inline]
    #[expect(clippy::too_many_arguments, reason = "the fields of one Record")]
    pub fn enter(
        &mut self,
        world: &mut World,
        ts: Nanos,
        nr: Sysno,
        args: [u64; 6],
        sp: u64,
        memory: Memory<'_>,
        was_found: bool,
    ) {
        self.abandon_call(world, ts);
        let args =
            if nr == nr::RESTART_SYSCALL { syscall::restart_args(self.interrupted) } else { args };
        self.thread.calls.set(self.thread.calls.get() + 1);
        self.stats.carries_on(nr, sp, &self.memory);
        self.stack_pointer_seen(ts, sp);
        let backtrace = self.take_backtrace(world);
        let (entry, epoch) = (memory.into(), world.epoch);
        let call = OpenCall {
            nr,
            args,
            entry,
            entered: ts,
            was_found,
            about: About::Nothing,
            wait: None,
            backtrace,
            tasks: Vec::new(),
            ticket: None,
            epoch,
        };
        let call = self.call.insert(call);
        if nr == nr::FUTEX {
            let image = &mut *self.image.borrow_mut();
            match Operation::of(args, sp, memory) {
                Operation::Wait(wait) => {
                    call.about = About::Wait(image.futexes.wait(
                        ts,
                        &wait,
                        call.backtrace.clone(),
                        &image.memory,
                    ));
                    call.wait = Some(wait);
                }
                Operation::Wake { addr, .. } => {
                    call.about = About::Wake(image.futexes.wake(ts, addr, &self.thread))
                }
                Operation::Other => {}
            }
        } else if memory::touched(nr) {
            call.about =
                about(self.image.borrow_mut().memory.enter(&call.request(ts, &self.thread)));
        }
        call.ticket = world.show_with(ts, &self.thread, call.backtrace.as_ref(), || {
            call.event(None, Phase::Unfinished)
        });
        if matches!(nr, nr::EXIT | nr::EXIT_GROUP) {
            self.abandon_call(world, ts);
        }
    }

    #[inline]
    pub fn stack_pointer_seen(&mut self, ts: Nanos, sp: u64) {
        if !self.memory.is_familiar(sp) {
            fiber::stack_pointer_seen(
                &mut self.image.borrow_mut().memory,
                ts,
                sp,
                &self.thread,
                &mut self.memory,
            );
        }
    }

    /// An exit with no entry is a new thread's return from its parent's clone, or follows a counted loss.
    #[inline]
    pub fn exit(&mut self, world: &mut World, ts: Nanos, nr: Sysno, ret: i64, memory: Memory<'_>) {
        let Some(call) = &mut self.call else { return };
        // These two leave another number in the register.
        let is_same = call.nr == nr
            || call.nr == nr::RT_SIGRETURN
            || call.is_exec()
            || matches!(call.nr, Sysno::Compat(_));
        if !is_same || call.is_in_doubt(world.epoch) {
            return self.abandon_call(world, ts);
        }
        let outcome = syscall::outcome(ret);
        if matches!(outcome, Outcome::Restart(_)) && nr != nr::RESTART_SYSCALL {
            self.interrupted = Some(nr);
        }
        let value = if let Outcome::Value(value) = outcome { Some(value as u64) } else { None };
        if memory::touched(nr) {
            let entered = match std::mem::take(&mut call.about) {
                About::Memory(operation, place) => Some((operation, place)),
                _ => None,
            };
            let mut request = call.request(ts, &self.thread);
            if request.entry.0.is_empty() {
                request.entry = memory;
            }
            let image = &mut *self.image.borrow_mut();
            call.about = about(image.memory.exit(&request, value, entered, &mut self.memory));
            if nr == nr::SET_TID_ADDRESS {
                image.futexes.namespace.learn(self.thread.tid(), ret as Tid);
                image.futexes.thread_exits_at(
                    *self.exit_word.insert(call.args[0]),
                    &self.thread,
                    false,
                );
            }
        } else if let (About::Spawn(spawn), Some(own)) = (&call.about, value) {
            if spawn.is_thread() && !spawn.child.thread.ended.get() {
                self.image.borrow_mut().futexes.namespace.learn(spawn.child.tid, own as Tid);
            }
        } else if value.is_some()
            && let Some(limit) = stack_limit(call, memory)
        {
            self.image.borrow_mut().memory.stack_limit =
                Some(limit).filter(|&limit| limit != libc::RLIM_INFINITY);
        }
        if matches!(call.about, About::Memory(memory::Operation::Enable, _)) {
            self.count_footprint(self.memory.alt_stack.as_deref());
        }
        self.close_call(world, ts, Some((ret, memory)));
    }

    /// It will not return, or we will not see it do so.
    #[inline]
    pub fn abandon_call(&mut self, world: &mut World, ts: Nanos) {
        if self.call.is_some() {
            self.close_call(world, ts, None);
        }
    }

    #[inline]
    fn close_call(&mut self, world: &mut World, ts: Nanos, exit: Option<(i64, Memory<'_>)>) {
        let Some(call) = &self.call else { return };
        if let Some(wait) = &call.wait {
            self.image.borrow_mut().futexes.wait_ended(ts, wait.addr, &self.thread);
        }
        if world.wants.statistics {
            self.stats.count_call(
                world,
                &self.thread,
                &self.process,
                call,
                ts,
                exit.map(|(ret, _)| syscall::outcome(ret)),
            );
        }
        if world.wants.events {
            show_end(
                world,
                ts,
                &self.thread,
                call,
                exit.map(|(ret, memory)| Return { ts, ret, memory: memory.into() }),
            );
        }
        self.call = None;
    }

    /// At the end of the trace. The call stays open, since a snapshot must show what the thread waits for.
    pub fn show_unreturned(&self, world: &mut World, ts: Nanos) {
        if let Some(call) = &self.call {
            show_end(world, ts, &self.thread, call, None);
        }
    }
}

#[inline]
fn show_end(
    world: &mut World,
    ts: Nanos,
    thread: &Rc<Thread>,
    call: &OpenCall,
    exit: Option<Return>,
) {
    // A call from before the window was never shown as begun.
    let is_shown = call.entered >= world.wants.since;
    match call.ticket.filter(|_| is_shown).and_then(|ticket| world.lookahead.held(ticket)) {
        Some(event) => {
            if let What::Call(held) = &mut event.what {
                (held.exit, held.phase) = (exit, Phase::Whole);
            }
            if call.wait.is_none() {
                event.about = call.about.clone();
            }
        }
        None => {
            _ = world
                .show_with(ts, thread, call.backtrace.as_ref(), || call.event(exit, Phase::Resumed))
        }
    }
}

fn about(effect: Option<(memory::Operation, memory::Place)>) -> About {
    effect.map_or(About::Nothing, |(operation, place)| About::Memory(operation, place))
}

/// The caller's own `RLIMIT_STACK`, if this call set or read it.
#[inline]
fn stack_limit(call: &OpenCall, exit: Memory<'_>) -> Option<u64> {
    const STACK: u64 = libc::RLIMIT_STACK as u64;
    match (call.nr, call.args) {
        (nr::PRLIMIT64, [0, STACK, 0, old, ..]) => exit.read(old),
        (nr::PRLIMIT64, [0, STACK, new, ..]) | (nr::SETRLIMIT, [STACK, new, ..]) => {
            call.entry.view().read(new)
        }
        _ => None,
    }
}
