//! Spawns one thread that prints, and joins it.
//!
//! Look for the whole life of a thread: the stack's mmap and its guard page, clone3, the malloc arena, the
//! alt-stack, and the join, a futex wait that the kernel ends when the thread exits. `RUST_MIN_STACK` sets the
//! stack's size.

use targets::{args::Args, threads, truth};

fn main() {
    Args::new("hello_thread").finish();
    let worker = threads::spawn("worker-0", || {
        truth::thread();
        println!("hello from worker-0");
        // Joining a thread that has already ended makes no syscall.
        threads::sleep_ms(10);
    });
    threads::join(worker);
}
