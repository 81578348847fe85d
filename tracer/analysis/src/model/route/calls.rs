//! A call's entry and exit go to the part that pairs them, and to whichever part the call concerns.

use std::rc::Rc;

use tracer_record::{Nanos, Snippets, Sysno, Tid};
use tracer_syscall::futex::{self, Operation};
use tracer_syscall::mapping::Change;
use tracer_syscall::{self as syscall, Outcome, nr};

use super::{Router, descriptors, samples};
use crate::model::about::About;
use crate::model::calls::{CallEnd, Entry, LastWait, OpenCall};
use crate::model::event::{Event, Phase};
use crate::model::locks::{Locks, NewWait};
use crate::model::memory::{Effect, MemoryCall, expected_role, is_memory_call};
use crate::model::role::Role;
use crate::model::thread::FiberSighting;
use crate::model::thread::{Thread, Who};

#[inline]
pub fn enter(router: &mut Router, ts: Nanos, thread: &Rc<Thread>, entry: &Entry<'_>) {
    abandon(router, ts, thread);
    if router.core.wants.totals() {
        announce!(router, ts, call_entered(thread, entry));
        descriptors::call_entered(router, ts, thread, entry);
    }
    thread.set_calls(thread.calls() + 1, entry.nr == nr::EXIT);
    router.core.memory.call_entered(ts, thread, entry.nr, entry.sp);
    samples::enter_fiber(router, ts, thread, entry.sp, FiberSighting::Call);
    let about = if futex::is_futex_call(entry.nr) {
        enter_futex(router, ts, thread, entry)
    } else if is_memory_call(entry.nr) {
        let change = Change::at_entry(router.core.platform, entry.nr, entry.args);
        forget_replaced_variables(&mut router.core.locks, thread, change.as_ref());
        about_memory(
            router.core.memory.image_mut(thread.image()).enter(entry.nr, entry.args, change),
        )
    } else if entry.nr == nr::RESTART_SYSCALL {
        router.core.locks.restart_wait(ts, thread).map_or(About::Nothing, About::Wait)
    } else {
        About::Nothing
    };
    router.core.begin_cause(ts, thread, &about);
    router.core.calls.enter(ts, thread, entry, about, &mut router.events);
    if router.core.wants.totals()
        && let Some(call) = router.core.calls.open(thread)
    {
        announce!(router, ts, call_opened(thread, call));
    }
    if router.core.wants.thread_names {
        name_threads(router, thread, None);
    }
    if matches!(entry.nr, nr::EXIT | nr::EXIT_GROUP) {
        router.core.calls.close(ts, thread, CallEnd::Unseen, &mut router.events);
    }
}

fn enter_futex(router: &mut Router, ts: Nanos, thread: &Rc<Thread>, entry: &Entry<'_>) -> About {
    let &Entry { nr, args, sp, memory, was_found, stack } = entry;
    match Operation::of(nr, args, memory) {
        Some(Operation::Wait(wait)) => {
            let other_words = futex::other_words(nr, args, memory);
            let new = NewWait { wait, other_words, sp, was_found, backtrace: stack.cloned() };
            let image = router.core.memory.image(thread.image());
            let namespace = router.core.processes.namespace(&thread.process);
            About::Wait(router.core.locks.begin_wait(ts, thread, new, image, namespace))
        }
        Some(Operation::Wake { addr, all }) => {
            let demand = router.core.sched.demand(&thread.process);
            About::Wake(router.core.locks.begin_wake(ts, thread, addr, all, demand))
        }
        None => About::Nothing,
    }
}

#[inline]
pub fn exit(
    router: &mut Router,
    ts: Nanos,
    thread: &Rc<Thread>,
    nr: Sysno,
    ret: i64,
    memory: Snippets<'_>,
) {
    // An exit with no entry is a new thread's return from its parent's clone, or follows a counted loss.
    let Some(call) = router.core.calls.open(thread) else { return };
    if !call.is_ended_by(nr) {
        return abandon(router, ts, thread);
    }
    // A call that was not made has done nothing, whatever result it was given.
    if call.tampering.is_injected {
        return close(router, ts, thread, CallEnd::Returned(ret, memory));
    }
    let outcome = syscall::outcome(ret);
    match (&call.about, outcome) {
        (About::Spawn(spawn), Outcome::Value(own_id)) if spawn.is_thread() => {
            router.core.sched.count_spawn_call(thread, ts.saturating_sub(call.entered));
            if !spawn.child.thread.has_ended() {
                router
                    .core
                    .processes
                    .namespace_mut(&thread.process)
                    .learn(spawn.child.tid, own_id as Tid);
            }
        }
        (_, Outcome::Error(errno @ (libc::EAGAIN | libc::ENOMEM))) if is_for_a_thread(call) => {
            router.core.processes.count_refusal(&thread.process, errno);
        }
        (_, Outcome::Value(own_id)) if nr == nr::SET_TID_ADDRESS => {
            router.core.processes.namespace_mut(&thread.process).learn(thread.tid(), own_id as Tid);
            router.core.locks.set_exit_word(thread, call.args[0], false);
        }
        (_, Outcome::Value(_)) => {
            if let Some(limit) = own_limit(call, memory, libc::RLIMIT_NOFILE.into()) {
                router.core.processes.set_descriptor_limit(&thread.process, limit);
            }
            if let Some(limit) = own_limit(call, memory, libc::RLIMIT_STACK.into()) {
                router.core.memory.image_mut(thread.image()).stack_limit =
                    (limit != libc::RLIM_INFINITY).then_some(limit);
            }
        }
        _ => {}
    }
    if is_memory_call(nr) {
        exit_memory_call(router, ts, thread, outcome, memory);
    }
    if router.core.wants.thread_names {
        name_threads(router, thread, Some((ret, memory)));
    }
    if router.core.wants.totals()
        && let Some(call) = router.core.calls.current(thread)
    {
        announce!(router, ts, call_returned(thread, call, ret, memory));
        descriptors::call_returned(router, ts, thread, None, ret, memory);
    }
    close(router, ts, thread, CallEnd::Returned(ret, memory));
}

fn exit_memory_call(
    router: &mut Router,
    ts: Nanos,
    thread: &Rc<Thread>,
    outcome: Outcome,
    exit: Snippets<'_>,
) {
    let Some(call) = router.core.calls.open_mut(thread) else { return };
    let entered = match std::mem::take(&mut call.about) {
        About::Memory(operation, place) => Some((operation, place)),
        _ => None,
    };
    let result = if let Outcome::Value(value) = outcome { Some(value as u64) } else { None };
    // What was paged out at the entry is captured at the exit.
    let entry = if call.entry.view().0.is_empty() { exit } else { call.entry.view() };
    let change = result.and_then(|result| {
        Change::at_exit(router.core.platform, call.nr, call.args, result, entry, exit)
    });
    forget_replaced_variables(&mut router.core.locks, thread, change.as_ref());
    let backtrace = call.backtrace.as_deref();
    let returning =
        MemoryCall { ts, thread, nr: call.nr, args: call.args, entry, backtrace, change };
    call.about = about_memory(router.core.memory.exit(returning, result, entered));
}

fn forget_replaced_variables(locks: &mut Locks, thread: &Thread, change: Option<&Change<'_>>) {
    for range in change.into_iter().flat_map(Change::replaced) {
        locks.futexes_mut(thread.image()).unmapped(range);
    }
}

/// The thread's call, if it has one, will not return, or we will not see it do so.
#[inline]
pub fn abandon(router: &mut Router, ts: Nanos, thread: &Rc<Thread>) {
    if router.core.calls.open(thread).is_some() {
        close(router, ts, thread, CallEnd::Unseen);
    }
}

#[inline]
pub fn close(router: &mut Router, ts: Nanos, thread: &Rc<Thread>, end: CallEnd<'_>) {
    let outcome = end.outcome();
    let open = router.core.calls.open(thread);
    let is_wait = open.is_some_and(|call| matches!(call.about, About::Wait(_)));
    if router.core.wants.totals() {
        announce!(router, ts, call_ended(thread, open.filter(|call| !call.is_in_doubt()), end));
    }
    if router.core.wants.statistics {
        let was_broken_off =
            matches!(outcome, None | Some(Outcome::Restart(_) | Outcome::Error(libc::EINTR)));
        // A join succeeds if the signal that kills both threads gets to the other one first.
        if was_broken_off || (is_wait && router.core.signals.may_be_dying(&thread.process, ts)) {
            // In a light trace it may go on for long before it is next seen in a call.
            let may_go_on = !was_broken_off || matches!(end, CallEnd::Inferred { .. });
            remember_wait(router, ts, thread, may_go_on);
        }
    }
    router.core.end_cause(ts, thread, outcome);
    if is_wait {
        router.core.locks.end_wait(ts, thread, outcome, end.weight());
    }
    router.core.calls.close(ts, thread, end, &mut router.events);
    samples::leave_fiber(router, thread);
}

/// If the thread is about to be killed, a snapshot must still say what it was waiting for.
fn remember_wait(router: &mut Router, ts: Nanos, thread: &Thread, has_succeeded: bool) {
    if let Some(mut wait) = router.core.calls.describe_wait(thread, ts) {
        router.core.locks.describe_wait(thread, ts, &mut wait);
        router.core.calls.set_last_wait(thread, LastWait { wait, has_succeeded });
    }
}

/// For `-Y`. A child that is being waited for has gone by the time that the call returns, so this
/// runs at the entry too.
fn name_threads(router: &mut Router, thread: &Thread, exit: Option<(i64, Snippets<'_>)>) {
    let Some(call) = router.core.calls.open(thread) else { return };
    let namespace = router.core.processes.namespace(&thread.process);
    let &OpenCall { nr, args, tampering, .. } = call;
    let ids = syscall::Call { nr, args, entry: call.entry.view(), exit, tampering }
        .task_ids()
        .into_iter();
    let named = ids
        .filter_map(|id| Some((id, router.core.threads.who(namespace.translate(id))?)))
        .collect();
    router.core.calls.name_threads(thread, named, &mut router.events);
}

/// The call that the thread is entering, with the role that it will have if all goes as usual.
pub fn preview(router: &Router, tid: Tid) -> Option<(Event, Option<Role>)> {
    let thread = router.core.threads.get(tid)?;
    let call = router.core.calls.current(thread)?;
    let (what, about) = call.event(None, Phase::Unfinished);
    let backtrace = call.backtrace.clone();
    let event = Event { ts: call.entered, who: Some(Who::now(thread)), what, about, backtrace };
    let role = event.role().or_else(|| {
        // Where a mapping will lie makes no difference to its role.
        let change = Change::at_exit(
            router.core.platform,
            call.nr,
            call.args,
            0,
            call.entry.view(),
            Snippets::default(),
        )?;
        expected_role(router.core.memory.image(thread.image()), &change, call.backtrace.as_deref())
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
