//! Threads and processes coming and going.

use std::rc::Rc;

use tracer_record::{Name, Nanos, Pid, Record, Tid};
use tracer_syscall::nr;

use super::{Parts, calls, snapshot};
use crate::model::about::About;
use crate::model::event::What;
use crate::model::family;
use crate::model::locks::Futexes;
use crate::model::memory::Image;
use crate::model::memory::region::Region;
use crate::model::spawn::{CloneArgs, Spawn};
use crate::model::thread::{ImageKey, Process, Thread, Who};

/// A thread's last switch comes this soon after its end, unless it was lost or its backend has none.
const LAST_SWITCH_WITHIN: Nanos = 5_000_000_000;

/// The thread that a Record is about. One whose birth we have not seen is added, with no name.
#[inline]
pub fn thread_of(parts: &mut Parts, record: &Record<'_>) -> Rc<Thread> {
    match parts.threads.see(record.tid, record.ts) {
        Some(thread) => thread,
        None => add_unknown_thread(parts, record),
    }
}

#[cold]
fn add_unknown_thread(parts: &mut Parts, &Record { ts, pid, tid, .. }: &Record<'_>) -> Rc<Thread> {
    // A thread that execs takes over its dead leader's tid some time before the exec is reported.
    if tid == pid
        && let Some(thread) = thread_in_exec(parts, pid, &[])
    {
        parts.threads.change_tid(&thread, tid);
        parts.threads.see(tid, ts);
        return thread;
    }
    // The command has the tracer's name until its exec, and its first event is to have its own.
    let is_command = is_command_next(parts);
    let process = process_of(parts, ts, pid);
    add_thread(parts, ts, process, tid, None, is_command)
}

/// Whether the trace has launched a command, and has yet to hear of it.
fn is_command_next(parts: &Parts) -> bool {
    let has_launched =
        parts.trace.session.as_ref().is_some_and(|session| session.attached.is_empty());
    has_launched && !parts.trace.is_dump && !parts.threads.has_had_any()
}

/// The process with this pid. One whose birth we have not seen is added, with nothing mapped.
pub fn process_of(parts: &mut Parts, ts: Nanos, pid: Pid) -> Rc<Process> {
    if let Some(process) = parts.processes.get(pid) {
        return process.clone();
    }
    let image = add_image(parts, Image::new(parts.trace.platform), Futexes::default());
    let process = add_process(parts, ts, pid, image, None);
    let is_attached =
        parts.trace.session.as_ref().is_some_and(|session| session.attached.contains(&pid));
    if is_attached || is_command_next(parts) {
        parts.processes.mark_root(&process, !is_attached);
    }
    process
}

fn add_image(parts: &mut Parts, image: Image, futexes: Futexes) -> ImageKey {
    let key = parts.processes.new_image();
    parts.memory.add_image(key, image);
    parts.locks.add_image(key, futexes);
    key
}

fn release_image(parts: &mut Parts, image: ImageKey) {
    if parts.processes.release_image(image) {
        for part in parts.all_mut() {
            part.image_gone(image);
        }
    }
}

fn add_process(
    parts: &mut Parts,
    ts: Nanos,
    pid: Pid,
    image: ImageKey,
    parent: Option<&Process>,
) -> Rc<Process> {
    let process = parts.processes.add(ts, pid, image, parent);
    for part in parts.all_mut() {
        part.process_began(&process, ts);
    }
    process
}

/// No other thread may have `tid`.
pub fn add_thread(
    parts: &mut Parts,
    ts: Nanos,
    process: Rc<Process>,
    tid: Tid,
    name: Option<Name>,
    is_name_inherited: bool,
) -> Rc<Thread> {
    let thread = parts.threads.add(ts, process, tid, name, is_name_inherited);
    for part in parts.all_mut() {
        part.thread_began(&thread, ts);
    }
    thread
}

pub fn fork(parts: &mut Parts, record: &Record<'_>, child_pid: Pid, child_tid: Tid) {
    let ts = record.ts;
    if child_tid == record.tid {
        return;
    }
    // Whoever had this tid before must have gone unseen.
    remove_tid(parts, ts, child_tid);
    let parent = thread_of(parts, record);
    let call = parts.calls.current(&parent);
    let asked = call.map(|call| call.entered);
    // There are no arguments for a worker that io_uring starts, or where the call was not seen.
    let clone = call.and_then(|call| {
        CloneArgs::of(parts.trace.platform.abi, call.nr, call.args, call.entry.view())
    });

    let is_thread = child_pid == parent.pid;
    let process = if is_thread {
        parent.process.clone()
    } else {
        fork_process(parts, ts, &parent, child_pid, clone)
    };
    let child = add_thread(parts, ts, process, child_tid, parent.name(), is_thread);
    parts.sched.spawned(&child, asked.filter(|_| clone.is_some() && !parts.trace.is_light));
    let stack = clone.and_then(|clone| {
        if parts.trace.is_light {
            parts.memory.map_given_stack(ts, &child, &clone);
        }
        let stack = parts.memory.cloned(&parent, &child, &clone);
        learn_exit_word(parts, &child, &clone, stack.as_deref());
        stack
    });

    let spawn = Rc::new(Spawn { child: Who::now(&child), stack, clone });
    if is_thread {
        parts.processes.count_spawn(&parent.process, ts, spawn.reused() == Some(true));
    }
    if clone.is_some()
        && let Some(call) = parts.calls.open_mut(&parent)
    {
        call.about = About::Spawn(spawn.clone());
    }
    parts.show(ts, &parent, What::Spawn, About::Spawn(spawn));
}

fn fork_process(
    parts: &mut Parts,
    ts: Nanos,
    parent: &Thread,
    pid: Pid,
    clone: Option<CloneArgs>,
) -> Rc<Process> {
    let image = match clone {
        Some(clone) if clone.shares_memory() => parent.image(),
        Some(_) => {
            let image = parts.memory.image(parent.image()).forked(ts);
            let futexes = parts.locks.futexes(parent.image()).forked();
            add_image(parts, image, futexes)
        }
        None => add_image(parts, Image::new(parts.trace.platform), Futexes::default()),
    };
    let child = add_process(parts, ts, pid, image, Some(&parent.process));
    parts.family.forked(ts, &parent.process, &child);
    parts.descriptors.forked(ts, &parent.process, &child);
    child
}

fn learn_exit_word(
    parts: &mut Parts,
    child: &Rc<Thread>,
    clone: &CloneArgs,
    stack: Option<&Region>,
) {
    let Some(word) = clone.exit_word else { return };
    let is_in_stack = |addr: u64| stack.is_some_and(|stack| stack.block.contains(&addr));
    let is_its_own = clone.copies_stack() || is_in_stack(word);
    match clone.tls {
        Some(tls) if !is_its_own && is_in_stack(tls) => {
            parts.locks.set_musl_thread(child, Some(word), tls)
        }
        _ => parts.locks.set_exit_word(child, word, is_its_own),
    }
}

/// The thread of this process that is in an exec. It is looked for first among `likely`.
fn thread_in_exec(parts: &Parts, pid: Pid, likely: &[Tid]) -> Option<Rc<Thread>> {
    let is_in_exec = |thread: &&Rc<Thread>| {
        thread.pid == pid
            && !thread.has_ended()
            && parts.calls.open(thread).is_some_and(|call| call.is_exec())
    };
    let found = likely.iter().filter_map(|&tid| parts.threads.get(tid)).find(is_in_exec);
    found
        .or_else(|| parts.threads.iter().filter(is_in_exec).min_by_key(|thread| thread.serial))
        .cloned()
}

/// A light trace has no call to say which thread has made an exec. But that has ended all the others.
fn survivor_of_exec(parts: &Parts, pid: Pid) -> Option<Rc<Thread>> {
    if !parts.trace.is_light {
        return None;
    }
    let is_other =
        |thread: &Thread| thread.pid == pid && thread.tid() != pid && !thread.has_ended();
    parts.threads.matching(is_other).pop()
}

pub fn exec(parts: &mut Parts, record: &Record<'_>, old_tid: Tid, path: &[u8], brk: u64) {
    let &Record { ts, pid, tid, .. } = record;
    let likely = thread_in_exec(parts, pid, &[old_tid, tid]);
    if let Some(thread) = likely.or_else(|| survivor_of_exec(parts, pid))
        && thread.tid() != tid
    {
        // It has had the leader's tid for a while already, and was renamed under it.
        if let Some(name) = parts.threads.get(tid).and_then(|leader| leader.name()) {
            parts.threads.rename(&thread, name);
        }
        parts.trace.vacated_by_exec = Some((pid, thread.tid()));
        remove_tid(parts, ts, tid);
        parts.threads.change_tid(&thread, tid);
    }
    let thread = thread_of(parts, record);
    let old = thread.image();
    let image = parts.memory.image(old).after_exec(brk);
    let new = add_image(parts, image, Futexes::default());
    parts.processes.take_image(&thread.process, new);
    release_image(parts, old);
    parts.memory.forget_thread_regions(&thread);
    parts.tasks.exec(&thread);
    parts.descriptors.exec(ts, &thread.process);
    parts.growth.exec(&thread.process);
    let call = parts.calls.current(&thread).filter(|call| call.is_exec());
    let argv = call.and_then(|call| {
        family::arguments(call.entry.view(), call.args[if call.nr == nr::EXECVE { 1 } else { 2 }])
    });
    parts.family.exec(&thread, argv);
    parts.show(ts, &thread, What::Exec { path: path.into() }, About::Nothing);
}

pub fn rename(parts: &mut Parts, record: &Record<'_>, name: Name) {
    let thread = thread_of(parts, record);
    let from = if thread.is_unnamed() { None } else { thread.name() };
    parts.threads.rename(&thread, name);
    // An exec says as much itself.
    if !parts.calls.open(&thread).is_some_and(|call| call.is_exec()) {
        parts.events.push_from_outside(record.ts, &thread, What::Rename { from });
    }
}

pub fn end(parts: &mut Parts, record: &Record<'_>, status: i32) {
    let ts = record.ts;
    let thread = thread_of(parts, record);
    calls::abandon(parts, ts, &thread);
    if libc::WIFSIGNALED(status)
        && let Some(unseen) = parts.signals.killed(ts, &thread, libc::WTERMSIG(status))
    {
        parts.show(
            ts,
            &thread,
            What::Signal { info: unseen.info, by: unseen.by, ignored: false },
            About::Nothing,
        );
    }
    mark_ended(parts, ts, &thread, Some(status));
    parts.show(ts, &thread, What::End { status }, About::Nothing);
    // Otherwise it stays for its last switch.
    if !parts.sched.sees_switches() {
        remove(parts, ts, &thread);
    }
}

/// `status` is `None` for a thread whose end we have missed.
fn mark_ended(parts: &mut Parts, ts: Nanos, thread: &Thread, status: Option<i32>) {
    if thread.has_ended() {
        return;
    }
    parts.threads.end(thread, ts, status);
    let life = parts.threads.life(thread);
    let lifetime =
        (parts.wants.statistics && !life.was_found).then(|| ts.saturating_sub(life.began));
    parts.processes.thread_ended(thread, status, lifetime);
    parts.origins.thread_ended(ts, thread);
    if thread.is_exiting() {
        parts.memory.thread_exited(thread);
    }
}

pub fn release(parts: &mut Parts, record: &Record<'_>) {
    let thread = thread_of(parts, record);
    parts.show(record.ts, &thread, What::Released, About::Nothing);
    for thread in parts.threads.matching(|thread| thread.pid == record.pid) {
        remove(parts, record.ts, &thread);
    }
}

/// Drops the threads whose end, or last switch, we have missed.
pub fn drop_missing_threads(parts: &mut Parts, ts: Nanos) {
    let surveys = parts.trace.survey.take_starts();
    let missing = parts.threads.matching(|thread| {
        let last_seen = parts.threads.last_seen(thread);
        let was_not_found = surveys.get(&thread.pid).is_some_and(|&began| last_seen < began);
        was_not_found || (thread.has_ended() && ts.saturating_sub(last_seen) > LAST_SWITCH_WITHIN)
    });
    for thread in missing {
        remove(parts, ts, &thread);
    }
}

pub fn remove_tid(parts: &mut Parts, ts: Nanos, tid: Tid) {
    if let Some(thread) = parts.threads.get(tid).cloned() {
        remove(parts, ts, &thread);
    }
}

/// Moves a thread into the history, and its process with it if it was the last.
pub fn remove(parts: &mut Parts, ts: Nanos, thread: &Rc<Thread>) {
    calls::abandon(parts, ts, thread);
    parts.faults.give_up_waiting(thread, &mut parts.events);
    mark_ended(parts, ts, thread, None);
    let ended = parts.threads.life(thread).ended.unwrap_or(ts);
    parts.sched.leave(ended.min(parts.threads.last_seen(thread)), thread, &mut parts.events);
    if parts.wants.statistics {
        let described = snapshot::of_thread(parts, thread);
        parts.family.count_running(&thread.process, described.running_ns);
        parts.history.keep_thread(described);
    }
    for part in parts.all_mut() {
        part.thread_gone(thread);
    }

    let process = &thread.process;
    if parts.processes.has_threads(process) {
        return;
    }
    parts.family.ended(ts, process);
    if parts.wants.statistics {
        parts.history.keep_process(snapshot::of_process(parts, process, ts));
    }
    for part in parts.all_mut() {
        part.process_gone(process);
    }
    release_image(parts, process.image.get());
}
