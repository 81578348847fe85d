//! Threads and processes coming and going.

use std::rc::Rc;

use tracer_record::{Name, Nanos, Pid, Record, Tid};
use tracer_syscall::nr;

use super::{Router, calls, sched, snapshot};
use crate::model::about::About;
use crate::model::descriptors::CLOSED_BY_EXEC;
use crate::model::event::What;
use crate::model::locks::Futexes;
use crate::model::memory::Image;
use crate::model::memory::region::Region;
use crate::model::part::Part;
use crate::model::process_tree;
use crate::model::spawn::{CloneArgs, Spawn};
use crate::model::thread::{ImageKey, Process, Thread, Who};

/// A thread's last switch comes this soon after its end, unless it was lost or its backend has none.
const LAST_SWITCH_WITHIN: Nanos = 5_000_000_000;

/// The thread that a Record is about. One whose birth we have not seen is added, with no name.
#[inline]
pub fn thread_of(router: &mut Router, record: &Record<'_>) -> Rc<Thread> {
    match router.core.threads.see(record.tid, record.ts) {
        Some(thread) => thread,
        None => add_unknown_thread(router, record),
    }
}

#[cold]
fn add_unknown_thread(
    router: &mut Router,
    &Record { ts, pid, tid, .. }: &Record<'_>,
) -> Rc<Thread> {
    // A thread that execs takes over its dead leader's tid some time before the exec is reported.
    if tid == pid
        && let Some(thread) = thread_in_exec(router, pid, &[])
    {
        router.core.threads.change_tid(&thread, tid);
        router.core.threads.see(tid, ts);
        return thread;
    }
    // The command has the tracer's name until its exec, and its first event is to have its own.
    let is_command = is_command_next(router);
    let process = process_of(router, ts, pid);
    add_thread(router, ts, process, tid, None, is_command)
}

/// Whether the trace has launched a command, and has yet to hear of it.
fn is_command_next(router: &Router) -> bool {
    let has_launched =
        router.trace.session.as_ref().is_some_and(|session| session.attached.is_empty());
    has_launched && !router.trace.is_dump && !router.core.threads.has_had_any()
}

/// The process with this pid. One whose birth we have not seen is added, with nothing mapped.
pub fn process_of(router: &mut Router, ts: Nanos, pid: Pid) -> Rc<Process> {
    if let Some(process) = router.core.processes.get(pid) {
        return process.clone();
    }
    let image = add_image(router, Image::new(router.core.platform), Futexes::default());
    let process = add_process(router, ts, pid, image, None);
    let is_attached =
        router.trace.session.as_ref().is_some_and(|session| session.attached.contains(&pid));
    if is_attached || is_command_next(router) {
        router.core.processes.mark_root(&process, !is_attached);
    }
    process
}

fn add_image(router: &mut Router, image: Image, futexes: Futexes) -> ImageKey {
    let key = router.core.processes.new_image();
    router.core.memory.add_image(key, image);
    router.core.locks.add_image(key, futexes);
    key
}

fn release_image(router: &mut Router, image: ImageKey) {
    if router.core.processes.release_image(image) {
        for part in router.core.parts_mut() {
            part.image_gone(image);
        }
    }
}

fn add_process(
    router: &mut Router,
    ts: Nanos,
    pid: Pid,
    image: ImageKey,
    parent: Option<&Process>,
) -> Rc<Process> {
    let process = router.core.processes.add(ts, pid, image, parent);
    for part in router.core.parts_mut() {
        part.process_began(&process, ts);
    }
    announce!(router, ts, process_began(&process, parent));
    process
}

/// No other thread may have `tid`.
pub fn add_thread(
    router: &mut Router,
    ts: Nanos,
    process: Rc<Process>,
    tid: Tid,
    name: Option<Name>,
    is_name_inherited: bool,
) -> Rc<Thread> {
    let thread = router.core.threads.add(ts, process, tid, name, is_name_inherited);
    for part in router.core.parts_mut() {
        part.thread_began(&thread, ts);
    }
    announce!(router, ts, thread_began(&thread));
    thread
}

pub fn fork(router: &mut Router, record: &Record<'_>, child_pid: Pid, child_tid: Tid) {
    let ts = record.ts;
    if child_tid == record.tid {
        return;
    }
    // Whoever had this tid before must have gone unseen.
    remove_tid(router, ts, child_tid);
    let parent = thread_of(router, record);
    let call = router.core.calls.current(&parent);
    let asked = call.map(|call| call.entered);
    // There are no arguments for a worker that io_uring starts, or where the call was not seen.
    let clone = call.and_then(|call| {
        CloneArgs::of(router.core.platform.abi, call.nr, call.args, call.entry.view())
    });

    let is_thread = child_pid == parent.pid;
    let process = if is_thread {
        parent.process.clone()
    } else {
        fork_process(router, ts, &parent, child_pid, clone)
    };
    let child = add_thread(router, ts, process, child_tid, parent.name(), is_thread);
    router.core.sched.spawned(
        &child,
        asked.filter(|_| clone.is_some() && router.core.visibility.call_boundaries),
    );
    let stack = clone.and_then(|clone| {
        if !router.core.visibility.mappings {
            router.core.memory.map_given_stack(ts, &child, &clone);
        }
        let stack = router.core.memory.cloned(&parent, &child, &clone);
        learn_exit_word(router, &child, &clone, stack.as_deref());
        stack
    });

    let spawn = Rc::new(Spawn { child: Who::now(&child), stack, clone });
    if is_thread {
        router.core.processes.count_spawn(&parent.process, ts, spawn.reused() == Some(true));
        announce!(router, ts, thread_spawned(&parent));
    }
    announce!(router, ts, child_started(&parent, &child));
    if clone.is_some()
        && let Some(call) = router.core.calls.open_mut(&parent)
    {
        call.about = About::Spawn(spawn.clone());
    }
    router.show(ts, &parent, What::Spawn, About::Spawn(spawn));
}

fn fork_process(
    router: &mut Router,
    ts: Nanos,
    parent: &Thread,
    pid: Pid,
    clone: Option<CloneArgs>,
) -> Rc<Process> {
    let image = match clone {
        Some(clone) if clone.shares_memory() => parent.image(),
        Some(_) => {
            let image = router.core.memory.image(parent.image()).forked(ts);
            let futexes = router.core.locks.futexes(parent.image()).forked();
            add_image(router, image, futexes)
        }
        None => add_image(router, Image::new(router.core.platform), Futexes::default()),
    };
    let child = add_process(router, ts, pid, image, Some(&parent.process));
    router.core.process_tree.forked(ts, &parent.process, &child);
    router.core.descriptors.inherit(&parent.process, &child);
    child
}

fn learn_exit_word(
    router: &mut Router,
    child: &Rc<Thread>,
    clone: &CloneArgs,
    stack: Option<&Region>,
) {
    let Some(word) = clone.exit_word else { return };
    let is_in_stack = |addr: u64| stack.is_some_and(|stack| stack.block.contains(&addr));
    let is_its_own = clone.copies_stack() || is_in_stack(word);
    match clone.tls {
        Some(tls) if !is_its_own && is_in_stack(tls) => {
            router.core.locks.set_musl_thread(child, Some(word), tls)
        }
        _ => router.core.locks.set_exit_word(child, word, is_its_own),
    }
}

/// The thread of this process that is in an exec. It is looked for first among `likely`.
fn thread_in_exec(router: &Router, pid: Pid, likely: &[Tid]) -> Option<Rc<Thread>> {
    let is_in_exec = |thread: &&Rc<Thread>| {
        thread.pid == pid
            && !thread.has_ended()
            && router.core.calls.open(thread).is_some_and(|call| call.is_exec())
    };
    let found = likely.iter().filter_map(|&tid| router.core.threads.get(tid)).find(is_in_exec);
    found
        .or_else(|| {
            router.core.threads.iter().filter(is_in_exec).min_by_key(|thread| thread.serial)
        })
        .cloned()
}

/// A light trace has no call to say which thread has made an exec. But that has ended all the others.
fn survivor_of_exec(router: &Router, pid: Pid) -> Option<Rc<Thread>> {
    if router.core.visibility.call_boundaries {
        return None;
    }
    let is_other =
        |thread: &Thread| thread.pid == pid && thread.tid() != pid && !thread.has_ended();
    router.core.threads.matching(is_other).pop()
}

pub fn exec(router: &mut Router, record: &Record<'_>, old_tid: Tid, path: &[u8], brk: u64) {
    let &Record { ts, pid, tid, .. } = record;
    let likely = thread_in_exec(router, pid, &[old_tid, tid]);
    if let Some(thread) = likely.or_else(|| survivor_of_exec(router, pid))
        && thread.tid() != tid
    {
        // It has had the leader's tid for a while already, and was renamed under it.
        if let Some(name) = router.core.threads.get(tid).and_then(|leader| leader.name()) {
            router.core.threads.rename(&thread, name);
        }
        router.trace.vacated_by_exec = Some((pid, thread.tid()));
        remove_tid(router, ts, tid);
        router.core.threads.change_tid(&thread, tid);
    }
    let thread = thread_of(router, record);
    let old = thread.image();
    let image = router.core.memory.image(old).after_exec(brk);
    let new = add_image(router, image, Futexes::default());
    router.core.processes.take_image(&thread.process, new);
    release_image(router, old);
    router.core.memory.forget_thread_regions(&thread);
    router.core.resident.exec(&thread.process);
    let call = router.core.calls.current(&thread).filter(|call| call.is_exec());
    let argv = call.and_then(|call| {
        process_tree::arguments(
            call.entry.view(),
            call.args[if call.nr == nr::EXECVE { 1 } else { 2 }],
        )
    });
    router.core.process_tree.exec(&thread, argv);
    announce!(router, ts, exec_done(&thread));
    router.core.descriptors.close(&thread.process, CLOSED_BY_EXEC);
    router.show(ts, &thread, What::Exec { path: path.into() }, About::Nothing);
}

pub fn rename(router: &mut Router, record: &Record<'_>, name: Name) {
    let thread = thread_of(router, record);
    let from = if thread.is_unnamed() { None } else { thread.name() };
    router.core.threads.rename(&thread, name);
    // An exec says as much itself.
    if !router.core.calls.open(&thread).is_some_and(|call| call.is_exec()) {
        router.events.push_from_outside(record.ts, &thread, What::Rename { from });
    }
}

pub fn end(router: &mut Router, record: &Record<'_>, status: i32) {
    let ts = record.ts;
    let thread = thread_of(router, record);
    calls::abandon(router, ts, &thread);
    if libc::WIFSIGNALED(status)
        && let Some(unseen) = router.core.signals.killed(ts, &thread, libc::WTERMSIG(status))
    {
        router.show(
            ts,
            &thread,
            What::Signal { info: unseen.info, by: unseen.by, ignored: false },
            About::Nothing,
        );
    }
    mark_ended(router, ts, &thread, Some(status));
    router.show(ts, &thread, What::End { status }, About::Nothing);
    // Otherwise it stays for its last switch.
    if !router.core.sched.sees_switches() {
        remove(router, ts, &thread);
    }
}

/// `status` is `None` for a thread whose end we have missed.
fn mark_ended(router: &mut Router, ts: Nanos, thread: &Rc<Thread>, status: Option<i32>) {
    if thread.has_ended() {
        return;
    }
    router.core.threads.end(thread, ts, status);
    let life = router.core.threads.life(thread);
    let lifetime =
        (router.core.wants.statistics && !life.was_found).then(|| ts.saturating_sub(life.began));
    router.core.processes.thread_ended(thread, status, lifetime);
    announce!(router, ts, thread_ended(thread));
    if thread.is_exiting() {
        router.core.memory.thread_exited(thread);
    }
}

pub fn release(router: &mut Router, record: &Record<'_>) {
    let thread = thread_of(router, record);
    router.show(record.ts, &thread, What::Released, About::Nothing);
    for thread in router.core.threads.matching(|thread| thread.pid == record.pid) {
        remove(router, record.ts, &thread);
    }
}

/// Drops the threads whose end, or last switch, we have missed.
pub fn drop_missing_threads(router: &mut Router, ts: Nanos) {
    let surveys = router.trace.survey.take_starts();
    let missing = router.core.threads.matching(|thread| {
        let last_seen = router.core.threads.last_seen(thread);
        let was_not_found = surveys.get(&thread.pid).is_some_and(|&began| last_seen < began);
        was_not_found || (thread.has_ended() && ts.saturating_sub(last_seen) > LAST_SWITCH_WITHIN)
    });
    for thread in missing {
        remove(router, ts, &thread);
    }
}

pub fn remove_tid(router: &mut Router, ts: Nanos, tid: Tid) {
    if let Some(thread) = router.core.threads.get(tid).cloned() {
        remove(router, ts, &thread);
    }
}

/// Moves a thread into the history, and its process with it if it was the last.
pub fn remove(router: &mut Router, ts: Nanos, thread: &Rc<Thread>) {
    calls::abandon(router, ts, thread);
    router.core.faults.give_up_waiting(thread, &mut router.events);
    mark_ended(router, ts, thread, None);
    let ended = router.core.threads.life(thread).ended.unwrap_or(ts);
    router.core.sched.leave(
        ended.min(router.core.threads.last_seen(thread)),
        thread,
        &mut router.events,
    );
    sched::announce_changes(router);
    if router.core.wants.statistics {
        let described = snapshot::of_thread(router, thread);
        router.core.process_tree.count_running(&thread.process, described.running_ns);
        router.history.keep_thread(described);
    }
    announce!(router, ts, thread_gone(thread));
    for part in router.core.parts_mut() {
        part.thread_gone(thread);
    }

    let process = &thread.process;
    if router.core.processes.has_threads(process) {
        return;
    }
    router.core.process_tree.ended(ts, process);
    if router.core.wants.statistics {
        router.history.keep_process(snapshot::of_process(router, process, ts));
    }
    announce!(router, ts, process_gone(process));
    router.events.process_gone(process);
    for part in router.core.parts_mut() {
        part.process_gone(process);
    }
    release_image(router, process.image.get());
}
