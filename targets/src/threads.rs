//! Spawning and joining, for programs that have no use in going on after a failure.

use std::thread::{Builder, JoinHandle};
use std::time::Duration;
use std::{panic, process, thread};

/// Spawns a named thread on a stack of the default size.
pub fn spawn<T: Send + 'static>(
    name: impl Into<String>,
    body: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    spawn_with(Builder::new().name(name.into()), body)
}

/// Spawns a thread, or ends the program with the limits to look at.
pub fn spawn_with<T: Send + 'static>(
    builder: Builder,
    body: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    builder.spawn(body).unwrap_or_else(|error| {
        eprintln!("cannot spawn a thread: {error}");
        eprintln!("ask for fewer, or see ulimit -u and -v, kernel.threads-max, kernel.pid_max and vm.max_map_count");
        process::exit(1)
    })
}

/// Joins a thread and passes on its panic.
pub fn join<T>(thread: JoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
}

pub fn join_all<T>(threads: Vec<JoinHandle<T>>) -> Vec<T> {
    threads.into_iter().map(join).collect()
}

pub fn sleep_ms(millis: usize) {
    thread::sleep(Duration::from_millis(millis as u64));
}
