//! Waiting until another thread really sleeps on a futex, so that contention does not depend on luck.

use std::fs;
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use crate::{os, threads};

/// A thread that is expected to block.
pub struct Watched<T> {
    handle: JoinHandle<T>,
    tid: Arc<OnceLock<i32>>,
}

pub fn spawn<T: Send + 'static>(
    name: &str,
    body: impl FnOnce() -> T + Send + 'static,
) -> Watched<T> {
    let tid = Arc::new(OnceLock::new());
    let published = Arc::clone(&tid);
    let handle = threads::spawn(name, move || {
        published.get_or_init(os::tid);
        body()
    });
    Watched { handle, tid }
}

impl<T> Watched<T> {
    /// Returns once the thread is asleep in `futex`.
    ///
    /// # Panics
    /// If it ends first.
    pub fn until_blocked(self) -> JoinHandle<T> {
        loop {
            threads::sleep_ms(2);
            assert!(!self.handle.is_finished(), "the thread ended without blocking");
            if self.tid.get().is_some_and(|&tid| sleeps_on_futex(tid)) {
                return self.handle;
            }
        }
    }
}

fn sleeps_on_futex(tid: i32) -> bool {
    let read = |file| fs::read_to_string(format!("/proc/self/task/{tid}/{file}"));
    // Some sandboxes hide `syscall`; the state alone must then do.
    let in_futex =
        read("syscall").map_or(true, |call| call.starts_with(&format!("{} ", libc::SYS_futex)));
    // A thread that ptrace has stopped at the call's entry is in `futex` too, but in state `t`.
    let stat = read("stat").expect("/proc is mounted");
    in_futex && stat.rsplit_once(") ").is_some_and(|(_, fields)| fields.starts_with('S'))
}
