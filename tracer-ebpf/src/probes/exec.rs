//! A new image and its mappings. A short-lived program is gone before `/proc` could be read.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::bpf_find_vma;
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use aya_log_ebpf::debug;
use tracer_ebpf::config::Control;
use tracer_ebpf::wire::{Area, Exec, Kind, Released};

use crate::kernel::{control, offset, read, repeat, state, volatile};
use crate::ring::{self, Worth};
use crate::scratch::{Owner, Scratch};
use crate::task::Task;
use crate::x86_64::Regs;
use crate::{path, traced};

/// More adjacent areas than the kernel makes for an executable and its interpreter.
const MAX_RUN: u32 = 64;
/// Areas, and pages of the gaps that alignment leaves between an executable's segments.
const MAX_STEPS: u32 = 4096;
const PAGE: u64 = 4096;
const LANDMARKS: u32 = 5;

#[btf_tracepoint(function = "sched_process_exec")]
fn sched_process_exec(context: BtfTracePointContext) -> u32 {
    let task = Task(context.arg(0));
    let Some(scratch) = Scratch::of(Owner::Exec).filter(|_| task.is_traced()) else { return 0 };
    let ids = task.ids();
    if is_out_of_bounds(task, context.arg(2)) {
        traced::set(task.global_ids().pid, false);
        ring::send(ids, Worth::Vital, Released {});
        debug!(&context, "process {} gained privileges and is released", ids.pid);
        return 0;
    }
    let mm: u64 = read(task.0 + offset!(task_mm));
    let old_tid = if state!(level) == 0 { context.arg::<u64>(1) as u32 } else { 0 };
    scratch.begin(Exec { brk: read(mm + offset!(mm_brk)), old_tid: old_tid.into() });
    send_with_path(scratch, Kind::Exec, read(mm + offset!(mm_exe_file)));

    // No helper lists the areas, but each lies next to one of a few known addresses.
    let regs = Regs::of(task);
    let (code, data) = (read(mm + offset!(mm_start_code)), read(mm + offset!(mm_start_data)));
    scratch.args = [code, data, regs.ip(), read(mm + offset!(mm_vdso)), regs.sp(), 0, 0, 0];
    scratch.run = 0..0;
    repeat(LANDMARKS, |index| {
        send_run(scratch, scratch.args[index as usize % 8]);
        true
    });
    0
}

/// Whether an unprivileged reader could no longer ptrace this process.
#[inline(always)]
fn is_out_of_bounds(task: Task, binprm: u64) -> bool {
    const ENFORCE_NONDUMP: u32 = 1;
    let unreadable = read::<u32>(binprm + offset!(binprm_interp_flags)) & ENFORCE_NONDUMP != 0;
    control().flags & Control::CONFINED != 0 && (unreadable || !task.is_the_readers())
}

/// Sends the areas that adjoin the one at `addr`, lowest first. From code to data it crosses gaps.
#[inline(always)]
fn send_run(scratch: &mut Scratch, addr: u64) {
    if scratch.run.contains(&addr) {
        return;
    }
    scratch.run.start = addr;
    repeat(MAX_RUN, |_| visit(volatile(&scratch.run.start).wrapping_sub(1), lower_start, scratch));
    scratch.run.end = volatile(&scratch.run.start);
    repeat(MAX_STEPS, |_| {
        visit(volatile(&scratch.run.end), send_area, scratch) || cross_gap(scratch)
    });
}

#[inline(always)]
fn cross_gap(scratch: &mut Scratch) -> bool {
    let (code, data) = (volatile(&scratch.args[0]), volatile(&scratch.args[1]));
    let at = volatile(&scratch.run.end);
    let is_in_executable = (code..data).contains(&at);
    if is_in_executable {
        scratch.run.end = at + PAGE;
    }
    is_in_executable
}

type Visitor = extern "C" fn(task: u64, vma: u64, scratch: &mut &mut Scratch) -> u64;

/// Calls `visitor` for the area at `addr`, and says whether there is one.
#[inline(always)]
fn visit(addr: u64, visitor: Visitor, mut scratch: &mut Scratch) -> bool {
    let task = Task::current().0 as *mut _;
    // SAFETY: the kernel calls `visitor` at most once, before it returns, with the pointer to `scratch`.
    let outcome =
        unsafe { bpf_find_vma(task, addr, visitor as *mut c_void, (&raw mut scratch).cast(), 0) };
    const NO_AREA: i64 = -2;
    if outcome != 0 && outcome != NO_AREA {
        ring::count_drop(Worth::Vital);
    }
    outcome == 0
}

extern "C" fn lower_start(_task: u64, vma: u64, scratch: &mut &mut Scratch) -> u64 {
    scratch.run.start = read(vma + offset!(vma_start));
    0
}

extern "C" fn send_area(_task: u64, vma: u64, scratch: &mut &mut Scratch) -> u64 {
    let file: u64 = read(vma + offset!(vma_file));
    let area = Area {
        start: read(vma + offset!(vma_start)),
        end: read(vma + offset!(vma_end)),
        flags: read(vma + offset!(vma_flags)),
        offset: read::<u64>(vma + offset!(vma_pgoff)) << 12,
        inode: path::file_id(file),
        special: (file == 0 && read::<u64>(vma + offset!(vma_ops)) != 0).into(),
    };
    scratch.run.end = area.end;
    scratch.begin(area);
    send_with_path(scratch, Kind::Area, file);
    0
}

#[inline(always)]
fn send_with_path(scratch: &mut Scratch, kind: Kind, file: u64) {
    if let Some(out) = scratch.end().filter(|_| file != 0) {
        let len = scratch.walk.name(file, out);
        scratch.grow(len);
    }
    scratch.send(ring::header(kind, Task::current().ids(), ring::now()), Worth::Vital);
}
