//! A task iterator that can mark one process as traced, and describes every traced thread.
//!
//! The tracer cannot mark a process itself: inside a pid namespace it does not know the global pid.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::{bpf_get_current_pid_tgid, bpf_seq_write};
use aya_ebpf::programs::BtfTracePointContext;
use aya_log_ebpf::{debug, error};
use tracer_ebpf::wire::Found;

use crate::arch::Regs;
use crate::kernel::{STATE, control, load, offset, read};
use crate::task::{self, Task};
use crate::{async_tasks, confinement, notes, timers, traced};

/// `context` is a `bpf_iter__task`: the iterator's state, then the task, which is null at the end.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
extern "C" fn adopt(context: *mut c_void) -> u32 {
    let context = BtfTracePointContext::new(context);
    let task = Task(context.arg(1));
    if task.0 == 0 {
        return 0;
    }
    let tracer = Task::current();
    let own = tracer.global_ids();
    // SAFETY: the helper has no preconditions.
    if unsafe { bpf_get_current_pid_tgid() } != u64::from(own.pid) << 32 | u64::from(own.tid) {
        error!(&context, "task_struct is not laid out as BTF says");
        return 0;
    }
    learn_namespace(tracer);
    let ids = task.ids();
    // It may have gained privileges since the daemon judged it, and must not be watched even briefly.
    if ids.pid != 0 && ids.pid == control().adopt && confinement::is_allowed(task) {
        traced::set(task.global_ids().pid, task.exec_mark());
        debug!(&context, "tracing thread {} of process {}", ids.tid, ids.pid);
    }
    if !task.is_traced() {
        return 0;
    }
    // It may have entered a call while it was not traced.
    if let Some(note) = notes::of(task.global_ids().tid) {
        note.between_calls = 0;
    }
    async_tasks::forget(task.global_ids().tid);
    let found = describe(task);
    if found.cpu != u32::MAX {
        timers::set_occupied(found.cpu, true);
    }
    // SAFETY: `found` is plain bytes, and the state's first member is the iterator's `seq_file`.
    unsafe {
        bpf_seq_write(
            load::<u64>(context.arg(0), 0) as *mut _,
            (&raw const found).cast(),
            size_of::<Found>() as u32,
        )
    };
    0
}

#[inline(always)]
fn learn_namespace(tracer: Task) {
    let pid: u64 = read(tracer.0 + offset!(task_thread_pid));
    let level = read::<u32>(pid + offset!(pid_level)).into();
    let namespace = read(task::upid(pid, level) + offset!(upid_ns));
    // SAFETY: whole words are stored, and always the same values.
    unsafe {
        (&raw mut STATE.namespace).write_volatile(namespace);
        (&raw mut STATE.level).write_volatile(level);
    }
}

#[inline(always)]
fn describe(task: Task) -> Found {
    let regs = Regs::of(task);
    let number = regs.number(task);
    Found {
        ids: task.ids(),
        name: task.name(),
        state: read(task.0 + offset!(task_state)),
        exiting: task.is_exiting().into(),
        cpu: if read::<u8>(task.0 + offset!(task_on_cpu)) != 0 { task.cpu() } else { u32::MAX },
        number,
        args: regs.args(number),
        registers: regs.for_unwinding(),
        tls: read(task.0 + offset!(task_tls)),
        exit_word: read(task.0 + offset!(task_exit_word)),
        alt_stack: read(task.0 + offset!(task_alt_stack)),
        alt_stack_size: read(task.0 + offset!(task_alt_stack_size)),
    }
}
