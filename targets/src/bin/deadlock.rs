//! Two threads take two locks in opposite order. A third is merely parked, and main joins the first.
//!
//! All four sleep in `futex` until SIGALRM ends the process. Look for the two as a proven deadlock, main as
//! waiting on them, and `idle` as idle.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use targets::truth::{self, range_of};
use targets::{args::Args, blocked, threads};

static LEFT: Mutex<()> = Mutex::new(());
static RIGHT: Mutex<()> = Mutex::new(());

fn until_both_hold_one() {
    static HOLDERS: AtomicUsize = AtomicUsize::new(0);
    HOLDERS.fetch_add(1, SeqCst);
    while HOLDERS.load(SeqCst) < 2 {
        threads::sleep_ms(1);
    }
}

#[inline(never)]
fn left_then_right() {
    let _left = LEFT.lock();
    until_both_hold_one();
    truth::lock("RIGHT", "mutex", Some(range_of(&RIGHT)));
    let _right = RIGHT.lock();
}

#[inline(never)]
fn right_then_left() {
    let _right = RIGHT.lock();
    until_both_hold_one();
    truth::lock("LEFT", "mutex", Some(range_of(&LEFT)));
    let _left = LEFT.lock();
}

#[inline(never)]
fn idle() {
    loop {
        truth::lock("park", "park", None);
        thread::park();
    }
}

fn main() {
    let mut args = Args::new("deadlock [SECONDS]  (0 hangs for ever)");
    let seconds = args.number("SECONDS", 5, 0..=86_400);
    args.finish();

    let stuck = [
        blocked::spawn("left-first", left_then_right),
        blocked::spawn("right-first", right_then_left),
        blocked::spawn("idle", idle),
    ];
    let [left_first, _right_first, _idle] = stuck.map(blocked::Watched::until_blocked);
    println!("left-first and right-first are deadlocked");

    // SAFETY: alarm has no precondition. With 0 it sets no timer.
    unsafe { libc::alarm(seconds as u32) };
    truth::lock("left-first", "join", None);
    left_first.join().expect("it never ends, so it never panics");
}
