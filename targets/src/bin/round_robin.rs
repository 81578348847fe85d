//! Three threads spin on one CPU, under SCHED_RR where that is allowed.
//!
//! Look for turns in a fixed order, each one quantum long, with a wait of two quanta between them. Without the
//! privilege the default policy takes shorter and less regular turns.

use std::mem;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use targets::measure::p50_p99;
use targets::os::{self, check, monotonic_ns};
use targets::{args::Args, threads, truth};

const SPINNERS: usize = 3;

/// Pins the calling thread to the last CPU that it may use, and returns that CPU.
fn pin() -> usize {
    // SAFETY: all zeros is an empty set, the size is the set's own, and every index is below CPU_SETSIZE.
    unsafe {
        let mut set: libc::cpu_set_t = mem::zeroed();
        check(libc::sched_getaffinity(0, size_of_val(&set), &mut set) == 0, "sched_getaffinity");
        let cpu = (0..libc::CPU_SETSIZE as usize)
            .rfind(|&cpu| libc::CPU_ISSET(cpu, &set))
            .expect("we run on one");
        libc::CPU_ZERO(&mut set);
        libc::CPU_SET(cpu, &mut set);
        check(libc::sched_setaffinity(0, size_of_val(&set), &set) == 0, "sched_setaffinity");
        cpu
    }
}

/// Asks for SCHED_RR at the lowest priority. Returns the quantum if it is granted.
fn try_round_robin() -> Option<Duration> {
    let mut quantum = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: both pointers are valid for their calls.
    let granted = unsafe {
        libc::sched_setscheduler(0, libc::SCHED_RR, &libc::sched_param { sched_priority: 1 }) == 0
            && libc::sched_rr_get_interval(0, &mut quantum) == 0
    };
    granted.then(|| Duration::new(quantum.tv_sec as u64, quantum.tv_nsec as u32))
}

/// Spins until `deadline`. A turn begins whenever another spinner turns out to have run.
fn spin(me: usize, deadline: u64) -> Vec<Range<u64>> {
    static LAST_TO_RUN: AtomicUsize = AtomicUsize::new(usize::MAX);
    let mut turns: Vec<Range<u64>> = Vec::new();
    loop {
        // One reading on each side of the test, so that neither can date from the wrong side of a switch.
        let before = monotonic_ns();
        let uninterrupted = LAST_TO_RUN.swap(me, Relaxed) == me;
        let after = monotonic_ns();
        if after >= deadline {
            return turns;
        }
        match turns.last_mut() {
            Some(turn) if uninterrupted => turn.end = before,
            _ => turns.push(after..after),
        }
    }
}

fn main() {
    let mut args = Args::new("round_robin [MILLIS]");
    let millis = args.number("MILLIS", 1200, 1..=60_000) as u64;
    args.finish();

    // The spinners inherit both settings.
    let cpu = pin();
    let quantum = try_round_robin();
    let policy = if quantum.is_some() { "SCHED_RR" } else { "SCHED_OTHER" };
    truth!("policy", { "policy": policy, "cpu": cpu, "quantum_ns": quantum.map(|quantum| quantum.as_nanos()) });

    let deadline = monotonic_ns() + millis * 1_000_000;
    let spawn = |index| {
        threads::spawn(format!("spinner-{index}"), move || {
            let result = (os::tid(), spin(index, deadline));
            truth::sched();
            result
        })
    };
    let spinners = threads::join_all((0..SPINNERS).map(spawn).collect());

    println!("{SPINNERS} spinners on CPU {cpu} under {policy}");
    for (index, (tid, turns)) in
        spinners.iter().enumerate().filter(|(_, (_, turns))| !turns.is_empty())
    {
        for turn in turns {
            truth!("turn", { "tid": tid, "start_ns": turn.start, "end_ns": turn.end });
        }
        let (median, _) =
            p50_p99(turns.iter().map(|turn| Duration::from_nanos(turn.end - turn.start)).collect());
        println!("spinner-{index}: {} turns, median {median:.1?}", turns.len());
    }
}
