//! A call's entry and exit go to the part that pairs them, and to whichever part the call concerns.

use std::rc::Rc;

use tracer_record::{Nanos, Snippets, Sysno, Tid};
use tracer_syscall::futex::{self, Operation};
use tracer_syscall::mapping::Change;
use tracer_syscall::{self as syscall, Outcome, nr};

use super::{Parts, causes, conduct, profile, tasks};
use crate::model::about::About;
use crate::model::backtrace::Backtrace;
use crate::model::calls::{CallEnd, Entry, LastWait, OpenCall};
use crate::model::event::{Event, Phase};
use crate::model::fibers::Glimpse;
use crate::model::locks::{Locks, NewWait};
use crate::model::memory::{Effect, MemoryCall, expected_role, is_memory_call};
use crate::model::role::Role;
use crate::model::thread::{Thread, Who};

#[inline]
pub fn enter(
    parts: &mut Parts,
    ts: Nanos,
    thread: &Rc<Thread>,
    entry: &Entry<'_>,
    backtrace: Option<Rc<Backtrace>>,
) {
    abandon(parts, ts, thread);
    profile::call_entered(parts, ts, thread);
    thread.set_calls(thread.calls() + 1, entry.nr == nr::EXIT);
    parts.memory.call_entered(ts, thread, entry.nr, entry.sp);
    tasks::enter_fiber(parts, thread, entry.sp, Glimpse::Call);
    tasks::call_entered(parts, ts, thread);
    let about = if futex::is_futex_call(entry.nr) {
        enter_futex(parts, ts, thread, entry, backtrace.as_ref())
    } else if is_memory_call(entry.nr) {
        let change = Change::at_entry(parts.trace.platform, entry.nr, entry.args);
        forget_replaced_variables(&mut parts.locks, thread, change.as_ref());
        about_memory(parts.memory.image_mut(thread.image()).enter(entry.nr, entry.args, change))
    } else if entry.nr == nr::RESTART_SYSCALL {
        parts.locks.restart_wait(ts, thread).map_or(About::Nothing, About::Wait)
    } else {
        About::Nothing
    };
    causes::call_entered(parts, ts, thread, &about);
    conduct::call_entered(parts, ts, thread, entry, backtrace.as_ref());
    parts.calls.enter(ts, thread, entry, about, backtrace, &mut parts.events);
    if parts.wants.thread_names {
        name_threads(parts, thread, None);
    }
    if matches!(entry.nr, nr::EXIT | nr::EXIT_GROUP) {
        parts.calls.close(ts, thread, CallEnd::Unseen, &mut parts.events);
    }
}

fn enter_futex(
    parts: &mut Parts,
    ts: Nanos,
    thread: &Rc<Thread>,
    entry: &Entry<'_>,
    backtrace: Option<&Rc<Backtrace>>,
) -> About {
    let &Entry { nr, args, sp, memory, was_found } = entry;
    match Operation::of(nr, args, memory) {
        Some(Operation::Wait(wait)) => {
            let other_words = futex::other_words(nr, args, memory);
            let new = NewWait { wait, other_words, sp, was_found, backtrace: backtrace.cloned() };
            let image = parts.memory.image(thread.image());
            let namespace = parts.processes.namespace(&thread.process);
            About::Wait(parts.locks.begin_wait(ts, thread, new, image, namespace))
        }
        Some(Operation::Wake { addr, all }) => {
            let demand = parts.sched.demand(&thread.process);
            About::Wake(parts.locks.begin_wake(ts, thread, addr, all, demand))
        }
        None => About::Nothing,
    }
}

#[inline]
pub fn exit(
    parts: &mut Parts,
    ts: Nanos,
    thread: &Rc<Thread>,
    nr: Sysno,
    ret: i64,
    memory: Snippets<'_>,
) {
    // An exit with no entry is a new thread's return from its parent's clone, or follows a counted loss.
    let Some(call) = parts.calls.open(thread) else { return };
    if !call.is_ended_by(nr) {
        return abandon(parts, ts, thread);
    }
    // A call that was not made has done nothing, whatever result it was given.
    if call.tampering.is_injected {
        return close(parts, ts, thread, CallEnd::Returned(ret, memory));
    }
    let outcome = syscall::outcome(ret);
    match (&call.about, outcome) {
        (About::Spawn(spawn), Outcome::Value(own_id)) if spawn.is_thread() => {
            parts.sched.count_spawn_call(thread, ts.saturating_sub(call.entered));
            if !spawn.child.thread.has_ended() {
                parts
                    .processes
                    .namespace_mut(&thread.process)
                    .learn(spawn.child.tid, own_id as Tid);
            }
        }
        (_, Outcome::Error(errno @ (libc::EAGAIN | libc::ENOMEM))) if is_for_a_thread(call) => {
            parts.processes.count_refusal(&thread.process, errno);
        }
        (_, Outcome::Value(own_id)) if nr == nr::SET_TID_ADDRESS => {
            parts.processes.namespace_mut(&thread.process).learn(thread.tid(), own_id as Tid);
            parts.locks.set_exit_word(thread, call.args[0], false);
        }
        (_, Outcome::Value(_)) => {
            if let Some(limit) = own_limit(call, memory, libc::RLIMIT_NOFILE.into()) {
                parts.processes.set_descriptor_limit(&thread.process, limit);
            }
            if let Some(limit) = own_limit(call, memory, libc::RLIMIT_STACK.into()) {
                parts.memory.image_mut(thread.image()).stack_limit =
                    (limit != libc::RLIM_INFINITY).then_some(limit);
            }
        }
        _ => {}
    }
    if is_memory_call(nr) {
        exit_memory_call(parts, ts, thread, outcome, memory);
    }
    if parts.wants.thread_names {
        name_threads(parts, thread, Some((ret, memory)));
    }
    conduct::call_returned(parts, ts, thread, ret, memory);
    close(parts, ts, thread, CallEnd::Returned(ret, memory));
}

fn exit_memory_call(
    parts: &mut Parts,
    ts: Nanos,
    thread: &Rc<Thread>,
    outcome: Outcome,
    exit: Snippets<'_>,
) {
    let Some(call) = parts.calls.open_mut(thread) else { return };
    let entered = match std::mem::take(&mut call.about) {
        About::Memory(operation, place) => Some((operation, place)),
        _ => None,
    };
    let result = if let Outcome::Value(value) = outcome { Some(value as u64) } else { None };
    // What was paged out at the entry is captured at the exit.
    let entry = if call.entry.view().0.is_empty() { exit } else { call.entry.view() };
    let change = result.and_then(|result| {
        Change::at_exit(parts.trace.platform, call.nr, call.args, result, entry, exit)
    });
    forget_replaced_variables(&mut parts.locks, thread, change.as_ref());
    let backtrace = call.backtrace.as_deref();
    let returning =
        MemoryCall { ts, thread, nr: call.nr, args: call.args, entry, backtrace, change };
    call.about = about_memory(parts.memory.exit(returning, result, entered));
}

fn forget_replaced_variables(locks: &mut Locks, thread: &Thread, change: Option<&Change<'_>>) {
    for range in change.into_iter().flat_map(Change::replaced) {
        locks.futexes_mut(thread.image()).unmapped(range);
    }
}

/// The thread's call, if it has one, will not return, or we will not see it do so.
#[inline]
pub fn abandon(parts: &mut Parts, ts: Nanos, thread: &Rc<Thread>) {
    if parts.calls.open(thread).is_some() {
        close(parts, ts, thread, CallEnd::Unseen);
    }
}

#[inline]
pub fn close(parts: &mut Parts, ts: Nanos, thread: &Rc<Thread>, end: CallEnd<'_>) {
    let outcome = end.outcome();
    let is_wait = parts.calls.open(thread).is_some_and(|call| matches!(call.about, About::Wait(_)));
    if parts.wants.statistics {
        let was_broken_off =
            matches!(outcome, None | Some(Outcome::Restart(_) | Outcome::Error(libc::EINTR)));
        // A join succeeds if the signal that kills both threads gets to the other one first.
        if was_broken_off || (is_wait && parts.signals.may_be_dying(&thread.process, ts)) {
            // In a light trace it may go on for long before it is next seen in a call.
            let may_go_on = !was_broken_off || matches!(end, CallEnd::Glimpsed { .. });
            remember_wait(parts, ts, thread, may_go_on);
        }
    }
    profile::call_ended(parts, ts, thread, outcome);
    tasks::count_call(parts, ts, thread, true);
    causes::call_ended(parts, ts, thread, outcome);
    if is_wait {
        parts.locks.end_wait(ts, thread, outcome, end.weight());
    }
    parts.calls.close(ts, thread, end, &mut parts.events);
    tasks::leave_fiber(parts, thread);
}

/// If the thread is about to be killed, a snapshot must still say what it was waiting for.
fn remember_wait(parts: &mut Parts, ts: Nanos, thread: &Thread, has_succeeded: bool) {
    if let Some(mut wait) = parts.calls.describe_wait(thread, ts) {
        parts.locks.describe_wait(thread, ts, &mut wait);
        parts.calls.set_last_wait(thread, LastWait { wait, has_succeeded });
    }
}

/// For `-Y`. A child that is being waited for has gone by the time that the call returns, so this
/// runs at the entry too.
fn name_threads(parts: &mut Parts, thread: &Thread, exit: Option<(i64, Snippets<'_>)>) {
    let Some(call) = parts.calls.open(thread) else { return };
    let namespace = parts.processes.namespace(&thread.process);
    let &OpenCall { nr, args, tampering, .. } = call;
    let ids = syscall::Call { nr, args, entry: call.entry.view(), exit, tampering }
        .task_ids()
        .into_iter();
    let named =
        ids.filter_map(|id| Some((id, parts.threads.who(namespace.translate(id))?))).collect();
    parts.calls.name_threads(thread, named, &mut parts.events);
}

/// The call that the thread is entering, with the role that it will have if all goes as usual.
pub fn preview(parts: &Parts, tid: Tid) -> Option<(Event, Option<Role>)> {
    let thread = parts.threads.get(tid)?;
    let call = parts.calls.current(thread)?;
    let (what, about) = call.event(None, Phase::Unfinished);
    let backtrace = call.backtrace.clone();
    let event = Event { ts: call.entered, who: Some(Who::now(thread)), what, about, backtrace };
    let role = event.role().or_else(|| {
        // Where a mapping will lie makes no difference to its role.
        let change = Change::at_exit(
            parts.trace.platform,
            call.nr,
            call.args,
            0,
            call.entry.view(),
            Snippets::default(),
        )?;
        expected_role(parts.memory.image(thread.image()), &change, call.backtrace.as_deref())
    });
    Some((event, role))
}

pub fn about_memory(effect: Effect) -> About {
    effect.map_or(About::Nothing, |(operation, place)| About::Memory(operation, place))
}

/// Whether the call asks for a new thread or process, or for a thread's stack.
fn is_for_a_thread(call: &OpenCall) -> bool {
    let is_for_a_stack = call.nr == nr::MMAP && call.args[3] & libc::MAP_STACK as u64 != 0;
    is_for_a_stack || matches!(call.nr, nr::CLONE | nr::CLONE3)
}

/// The caller's own limit on `resource`, if this call has set or read it.
#[inline]
fn own_limit(call: &OpenCall, exit: Snippets<'_>, resource: u64) -> Option<u64> {
    match (call.nr, call.args) {
        (nr::PRLIMIT64, [0, which, 0, old, ..]) if which == resource => exit.read(old),
        (nr::PRLIMIT64, [0, which, new, ..]) | (nr::SETRLIMIT, [which, new, ..])
            if which == resource =>
        {
            call.entry.view().read(new)
        }
        _ => None,
    }
}
