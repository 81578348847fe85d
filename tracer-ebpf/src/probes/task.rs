//! A `task_struct`, and its ids as the tracer sees them.

use aya_ebpf::helpers::generated::bpf_get_current_task_btf;
use aya_ebpf::macros::map;
use aya_ebpf::maps::LruHashMap;
use tracer_ebpf::config::ABSENT;
use tracer_ebpf::wire::{FaultTotals, Ids};

use crate::kernel::{load, offset, read, state};
use crate::traced;

/// An exiting task gives up its `struct pid` before its last switch. Only a nested namespace needs this.
#[map]
static LAST_IDS: LruHashMap<u32, Ids> = LruHashMap::with_max_entries(4096, 0);

/// A pointer whose type the verifier knows.
#[derive(Clone, Copy)]
pub struct Task(pub u64);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper has no preconditions.
        Self(unsafe { bpf_get_current_task_btf() } as u64)
    }

    #[inline(always)]
    pub fn global_ids(self) -> Ids {
        Ids { tid: load(self.0, offset!(task_pid)), pid: load(self.0, offset!(task_tgid)) }
    }

    #[inline(always)]
    pub fn is_traced(self) -> bool {
        traced::mark(load(self.0, offset!(task_tgid))) != traced::UNTRACED
    }

    /// Changes at every exec, and is never [`traced::UNTRACED`].
    #[inline(always)]
    pub fn exec_mark(self) -> u8 {
        load::<u64>(self.0, offset!(task_exec_id)) as u8 | 0x80
    }

    /// The open file behind `fd`, or zero.
    #[inline(always)]
    pub fn file(self, fd: i32) -> u64 {
        let table: u64 = load(load(self.0, offset!(task_files)), offset!(files_table));
        if fd as u32 >= load::<u32>(table, offset!(table_len)) {
            return 0;
        }
        read(load::<u64>(table, offset!(table_files)) + u64::from(fd as u32) * 8)
    }

    #[inline(always)]
    pub fn is_exiting(self) -> bool {
        const PF_EXITING: u32 = 4;
        load::<u32>(self.0, offset!(task_flags)) & PF_EXITING != 0
    }

    #[inline(always)]
    pub fn name(self) -> [u8; 16] {
        read(self.0 + offset!(task_comm))
    }

    #[inline(always)]
    pub fn cpu(self) -> u32 {
        load(self.0, offset!(task_cpu))
    }

    /// The scheduler's own count of its time on a CPU.
    #[inline(always)]
    pub fn running_time(self) -> u64 {
        load(self.0, offset!(task_running))
    }

    /// The same for run queues, or `u64::MAX` where the kernel does not count it.
    #[inline(always)]
    pub fn runnable_time(self) -> u64 {
        let is_counted = offset!(task_runnable) != ABSENT.into();
        if is_counted { load(self.0, offset!(task_runnable)) } else { u64::MAX }
    }

    #[inline(always)]
    pub fn fault_totals(self) -> FaultTotals {
        FaultTotals {
            minor: load(self.0, offset!(task_minor_faults)),
            major: load(self.0, offset!(task_major_faults)),
        }
    }

    #[inline(always)]
    pub fn ids(self) -> Ids {
        if state!(level) == 0 {
            return self.global_ids();
        }
        let packed = nested_ids(self.0, self.global_ids().tid);
        Ids { tid: packed as u32, pid: (packed >> 32) as u32 }
    }

    #[inline(always)]
    pub fn remember_ids(self) {
        if state!(level) != 0 {
            // An LRU map always finds room.
            let _ = LAST_IDS.insert(self.global_ids().tid, self.ids(), 0);
        }
    }
}

/// Two numbers in one, because a BPF function returns one register.
#[inline(never)]
fn nested_ids(task: u64, global_tid: u32) -> u64 {
    let thread: u64 = read(task + offset!(task_thread_pid));
    let ids = if thread == 0 {
        // SAFETY: the value is copied at once, and any bytes are `Ids`.
        unsafe { LAST_IDS.get(global_tid) }.copied().unwrap_or_default()
    } else {
        let leader: u64 = read(task + offset!(task_leader));
        Ids { tid: number_of(thread), pid: number_of(read(leader + offset!(task_thread_pid))) }
    };
    u64::from(ids.pid) << 32 | u64::from(ids.tid)
}

#[inline(always)]
pub fn number_of(pid: u64) -> u32 {
    let level = state!(level);
    let entry = upid(pid, level);
    let visible = u64::from(read::<u32>(pid + offset!(pid_level))) >= level
        && read::<u64>(entry + offset!(upid_ns)) == state!(namespace);
    if visible { read(entry + offset!(upid_nr)) } else { 0 }
}

#[inline(always)]
pub fn upid(pid: u64, level: u64) -> u64 {
    pid + offset!(pid_numbers) + level * offset!(upid_size)
}
