//! A new image and its mappings. A short-lived program is gone before `/proc` could be read.

use tracer_ebpf::wire::{Area, Exec, Kind};

use crate::arch::Regs;
use crate::areas::{self, Visitor};
use crate::kernel::{offset, read, repeat, volatile};
use crate::ring::{self, Worth};
use crate::scratch::{Claim, Scratch};
use crate::task::Task;
use crate::{confinement, path, peak};

/// More adjacent areas than the kernel makes for an executable and its interpreter.
const MAX_RUN: u32 = 64;
/// Areas, and pages of the gaps that alignment leaves between an executable's segments.
const MAX_STEPS: u32 = 4096;
const SMALLEST_PAGE: u64 = 4096;
/// The dynamic linker ends within this much of its entry point.
const INTERPRETER_BYTES: u64 = 512 << 10;

/// The loader fills it in.
#[unsafe(no_mangle)]
static PAGE_SHIFT: u32 = 0;
const LANDMARKS: u32 = 5;

#[inline(always)]
pub fn executed() {
    let task = Task::current();
    if !task.is_traced() || !confinement::judge_exec() {
        return;
    }
    peak::send(true);
    let Some(mut claim) = Claim::new(Worth::Vital) else { return };
    let scratch = &mut *claim;
    let mm: u64 = read(task.0 + offset!(task_mm));
    scratch.begin(Exec { brk: read(mm + offset!(mm_brk)) });
    send_with_path(scratch, Kind::Exec, read(mm + offset!(mm_exe_file)), Worth::Vital);

    // No helper lists the areas, but each lies next to one of a few known addresses.
    let regs = Regs::of(task);
    let (code, data) = (read(mm + offset!(mm_start_code)), read(mm + offset!(mm_start_data)));
    scratch.args = [code, data, regs.ip(), read(mm + offset!(mm_vdso)), regs.sp(), 0, 0, 0];
    scratch.run = 0..0;
    repeat(LANDMARKS, |index| {
        send_run(scratch, scratch.args[index as usize % 8]);
        true
    });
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
        visit(volatile(&scratch.run.end), send_next_area, scratch) || cross_gap(scratch)
    });
}

#[inline(always)]
fn cross_gap(scratch: &mut Scratch) -> bool {
    let (code, data) = (volatile(&scratch.args[0]), volatile(&scratch.args[1]));
    let at = volatile(&scratch.run.end);
    // A file whose segments are aligned for larger pages than this machine's has holes between them.
    let is_in_file = (code..data).contains(&at)
        || at.wrapping_sub(volatile(&scratch.args[2])) < INTERPRETER_BYTES;
    if is_in_file {
        scratch.run.end = at + SMALLEST_PAGE;
    }
    is_in_file
}

/// Calls `visitor` for the area at `addr`, and says whether there is one.
#[inline(always)]
fn visit(addr: u64, visitor: Visitor, scratch: &mut Scratch) -> bool {
    let outcome = areas::visit(addr, visitor, scratch);
    if outcome != areas::FOUND && outcome != areas::NO_AREA {
        ring::count_drop(Worth::Vital);
    }
    outcome == areas::FOUND
}

extern "C" fn lower_start(_task: u64, vma: u64, scratch: &mut &mut Scratch) -> u64 {
    scratch.run.start = read(vma + offset!(vma_start));
    0
}

extern "C" fn send_next_area(_task: u64, vma: u64, scratch: &mut &mut Scratch) -> u64 {
    scratch.run.end = read(vma + offset!(vma_end));
    send_area(scratch, vma, Kind::Area, Worth::Vital);
    0
}

#[inline(always)]
pub fn send_area(scratch: &mut Scratch, vma: u64, kind: Kind, worth: Worth) {
    let file: u64 = read(vma + offset!(vma_file));
    let area = Area {
        start: read(vma + offset!(vma_start)),
        end: read(vma + offset!(vma_end)),
        flags: read(vma + offset!(vma_flags)),
        offset: read::<u64>(vma + offset!(vma_pgoff)) << volatile(&PAGE_SHIFT),
        inode: path::file_id(file),
        special: (file == 0 && read::<u64>(vma + offset!(vma_ops)) != 0).into(),
    };
    scratch.begin(area);
    send_with_path(scratch, kind, file, worth);
}

#[inline(always)]
fn send_with_path(scratch: &mut Scratch, kind: Kind, file: u64, worth: Worth) {
    if let Some(out) = scratch.end().filter(|_| file != 0) {
        let len = scratch.walk.name(file, path::FilePlace::of(file), out);
        scratch.grow(len);
    }
    scratch.send(ring::header(kind, Task::current().ids(), ring::now()), worth);
}
