//! The uprobe of `--polls`, and of a light trace's panics. It only reads, and the kernel takes it out when the tracer ends or dies.

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated::bpf_get_attach_cookie;
use aya_ebpf::macros::uprobe;
use aya_ebpf::programs::ProbeContext;
use tracer_ebpf::capture::WHOLE_STACK;
use tracer_ebpf::tokio::task_at;
use tracer_ebpf::wire::{Panic, TaskStep};

use crate::arch::Regs;
use crate::async_tasks::{self, UserMemory};
use crate::ring::{self, Worth};
use crate::task::Task;
use crate::{confinement, stack};

#[uprobe]
fn task_step(context: ProbeContext) -> u32 {
    let task = Task::current();
    if !confinement::is_known_to_be_allowed(task) {
        return 0;
    }
    // SAFETY: the helper takes the program's own context.
    let step = unsafe { bpf_get_attach_cookie(context.as_ptr()) };
    let regs = Regs::of(task);
    let [first, second, third] = regs.function_args();
    if step == Panic::COOKIE {
        let (now, [ip, ..]) = (ring::now(), regs.for_unwinding());
        stack::send(now, task.ids(), regs, WHOLE_STACK);
        ring::send_at(now, task.ids(), Worth::Plain, Panic { ip, location: third });
        return 0;
    }
    let found = match step {
        TaskStep::POLL_END => Some((0, 0)),
        // An optimiser may drop the argument before it.
        TaskStep::SPAWN => task_at(&UserMemory, second).or_else(|| task_at(&UserMemory, first)),
        TaskStep::SPAWNED => task_at(&UserMemory, regs.result() as u64),
        _ => task_at(&UserMemory, first),
    };
    let Some((id, vtable)) = found else { return 0 };
    if step >= TaskStep::SPAWN {
        stack::send(ring::now(), task.ids(), regs, WHOLE_STACK);
    } else if step != TaskStep::WAKE {
        async_tasks::mark_unsent(task.global_ids().tid);
    }
    ring::send(task.ids(), Worth::Plain, TaskStep { step, id, vtable });
    0
}
