//! Finds tokio in shared libraries, as in a Python module that is written in Rust.
//!
//! A library is studied once some stack has passed through it, so one that is merely loaded costs nothing.
//! By then its runtime may have started and gone to sleep, and so its threads are looked for.

use nix::errno::Errno;
use rustc_hash::{FxHashMap, FxHashSet};
use tracer_ebpf::tokio::library_thread_locals;
use tracer_procfs as procfs;
use tracer_record::{ModuleId, Pid, Tid};
use tracer_symbols::Symbolizer;

use crate::remote::{self, ThreadMemory};
use crate::runtimes::tokio::{Peeker, RuntimeThread};

/// By process, the binaries that need no further look.
#[derive(Default)]
pub struct Libraries(FxHashMap<Pid, FxHashSet<ModuleId>>);

impl Libraries {
    /// The mappings of Rust code that are yet to be looked at: each one's process, binary and start.
    pub fn unseen(&mut self, symbolizer: &Symbolizer) -> Vec<(Pid, ModuleId, u64)> {
        self.0.retain(|&pid, _| symbolizer.follows(pid));
        let is_seen = |pid, module| self.0.get(&pid).is_some_and(|seen| seen.contains(&module));
        symbolizer.rust_code().filter(|&(pid, module, _)| !is_seen(pid, module)).collect()
    }

    pub fn mark_seen(&mut self, pid: Pid, module: ModuleId) {
        self.0.entry(pid).or_default().insert(module);
    }

    pub fn forget(&mut self, pid: Pid) {
        self.0.remove(&pid);
    }
}

/// The threads of a process that are asleep, each as it would be known in a runtime.
pub fn sleeping_threads(pid: Pid) -> Vec<(Tid, RuntimeThread)> {
    let asleep = |tid| {
        let [sp, _] = remote::sleeping_at(tid)?;
        Some(RuntimeThread { thread_pointer: thread_pointer(tid)?, sp })
    };
    procfs::ids_in(&format!("/proc/{pid}/task"))
        .into_iter()
        .filter_map(|tid| Some((tid, asleep(tid)?)))
        .collect()
}

/// Only ptrace can read the register. But glibc registers a list of robust mutexes that lies close to
/// where it points, and only there is a pointer to a table that leads back to the thread's own variables.
fn thread_pointer(tid: Tid) -> Option<u64> {
    const ALIGNMENT: u64 = 16;
    const MAX_DISTANCE: u64 = 2048;
    const MAX_THREAD_LOCAL_BYTES: u64 = 1 << 20;
    let (mut list, mut len) = (0u64, 0usize);
    // SAFETY: the kernel writes one pointer and one length, each to a variable of that size.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_get_robust_list, tid, &raw mut list, &raw mut len)
    })
    .ok()?;
    let memory = Peeker(&ThreadMemory(tid));
    let first = list.checked_sub(MAX_DISTANCE)?.next_multiple_of(ALIGNMENT);
    (first..first.saturating_add(2 * MAX_DISTANCE)).step_by(ALIGNMENT as usize).find(|&pointer| {
        // The first library that has any is loaded with the program, and so has them beside the descriptor.
        library_thread_locals(&memory, pointer, 1)
            .is_some_and(|it| it.abs_diff(pointer) < MAX_THREAD_LOCAL_BYTES)
            && (cfg!(target_arch = "aarch64")
                || remote::read(tid, pointer, 8) == pointer.to_ne_bytes())
    })
}
