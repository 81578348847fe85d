//! What a program says of itself, for tests to compare with a trace.
//!
//! With `TRUTH=1` in the environment each function here prints one JSON object on a line of standard output.
//! Otherwise it does nothing and makes no syscall.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::Range;
use std::panic::Location;
use std::{env, hint, process, ptr};

pub use serde_json::{Value, json};

use crate::os::{self, Memory};

/// Prints a truth line of any kind: `truth!("count", { "calls": 3 })`. The fields are evaluated only under `TRUTH=1`.
#[macro_export]
macro_rules! truth {
    ($kind:expr, $fields:tt) => {
        if $crate::truth::enabled() {
            $crate::truth::emit($kind, $crate::truth::json!($fields));
        }
    };
}

pub fn enabled() -> bool {
    env::var_os("TRUTH").is_some_and(|value| value == "1")
}

/// Prints the object `fields` with its `truth` key added, whatever the environment says.
pub fn emit(kind: &str, mut fields: Value) {
    fields["truth"] = kind.into();
    let line = format!("{fields}\n");
    // One write keeps lines whole, and going round `Stdout` keeps its lock out of the trace.
    // SAFETY: the pointer and the length are those of `line`.
    let written = unsafe { libc::write(libc::STDOUT_FILENO, line.as_ptr().cast(), line.len()) };
    os::check(written == line.len() as isize, "write");
}

/// The addresses that `object` occupies.
pub fn range_of<T>(object: &T) -> Range<usize> {
    let start = ptr::from_ref(object).addr();
    start..start + size_of::<T>()
}

fn bounds(range: Option<Range<usize>>) -> (Option<usize>, Option<usize>) {
    range.map(|range| (range.start, range.end)).unzip()
}

/// Where the calling thread's stack, guard, alt-stack, allocations and thread locals are.
pub fn thread() {
    thread_local!(static LOCAL: u8 = const { 0 });
    if !enabled() {
        return;
    }
    let (stack, guard) = os::stack_and_guard();
    let (guard_start, guard_end) = bounds(guard);
    let (alt_stack_start, alt_stack_end) = bounds(os::alt_stack());
    // An unusual size: malloc's per-thread cache may hold small blocks that came from the spawner's arena.
    let allocation = hint::black_box(Box::new([0u8; 1500]));
    truth!("thread", {
        "pid": process::id(), "tid": os::tid(), "name": os::thread_name(),
        "stack_start": stack.start, "stack_end": stack.end,
        "guard_start": guard_start, "guard_end": guard_end,
        "alt_stack_start": alt_stack_start, "alt_stack_end": alt_stack_end,
        "heap": allocation.as_ptr().addr(), "tls": LOCAL.with(|local| range_of(local).start),
    });
}

/// The calling thread's scheduler counters. Call it last: a trace also sees whatever follows.
pub fn sched() {
    if !enabled() {
        return;
    }
    let (pid, tid, name) = (process::id(), os::tid(), os::thread_name());
    let (running_ns, runnable_ns) = os::schedstat().unzip();
    let usage = os::usage(libc::RUSAGE_THREAD);
    truth!("sched", {
        "pid": pid, "tid": tid, "name": name,
        "voluntary": usage.ru_nvcsw, "involuntary": usage.ru_nivcsw,
        "running_ns": running_ns, "runnable_ns": runnable_ns,
    });
}

pub fn memory(memory: &Memory) {
    truth!("memory", {
        "pid": process::id(), "vm_size": memory.vm_size, "vm_peak": memory.vm_peak, "vm_rss": memory.vm_rss,
        "mappings": memory.mappings, "threads": memory.threads,
    });
}

/// The process's page faults so far.
pub fn faults() {
    if enabled() {
        let usage = os::usage(libc::RUSAGE_SELF);
        truth!("faults", { "pid": process::id(), "minor": usage.ru_minflt, "major": usage.ru_majflt });
    }
}

/// Announces that the calling thread waits on the **next line** of the caller's source, once for each
/// thread and line.
///
/// `object` is the memory that holds the futex word, where the program can know it.
#[track_caller]
pub fn lock(name: &str, role: &str, object: Option<Range<usize>>) {
    thread_local!(static ANNOUNCED: RefCell<BTreeSet<&'static Location<'static>>> = RefCell::default());
    let caller = Location::caller();
    if !enabled() || !ANNOUNCED.with_borrow_mut(|announced| announced.insert(caller)) {
        return;
    }
    let (start, end) = bounds(object);
    truth!("lock", {
        "name": name, "role": role, "start": start, "end": end,
        "pid": process::id(), "tid": os::tid(), "waiter": os::thread_name(),
        "file": caller.file(), "line": caller.line() + 1,
    });
}
