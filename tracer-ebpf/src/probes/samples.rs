//! Whole user stacks for the profile: on a timer, at the end of a call, on leaving a CPU, and at a page fault.

use core::ffi::c_void;

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated::{
    bpf_get_prandom_u32, bpf_get_smp_processor_id, bpf_probe_read_user,
};
use aya_ebpf::macros::{map, perf_event};
use aya_ebpf::maps::{Array, PerCpuArray};
use aya_ebpf::programs::PerfEventContext;
use tracer_ebpf::budget::{Budget, CALL_BUDGETS, SAMPLE_STACK, budget_of, importance};
use tracer_ebpf::config::{Control, MAX_SAMPLE_SLOTS, SAMPLE_SLOTS};
use tracer_ebpf::plan::Plan;
use tracer_ebpf::wire::{Kind, Sample};

use crate::arch::{self, Regs};
use crate::kernel::{add_atomically, control, load, offset, opaque, read, repeat, store, volatile};
use crate::ring::{self, Message, QUIETLY, Worth};
use crate::task::Task;
use crate::{async_tasks, call_folds, code, confinement, notes, timers};

/// A read of user memory is all or nothing. An aligned piece of this size lies within one page.
const PIECE: u64 = 1024;
const PIECES: u32 = SAMPLE_STACK / PIECE as u32;
/// A stack pointer that is further than this below the top of its thread's stack is on another stack.
const LARGEST_STACK: u64 = 1 << 30;

/// Those of calls come first.
#[map]
static BUDGETS: PerCpuArray<Budget> = PerCpuArray::with_max_entries(FOR_PLACES + PLACES, 0);
const FOR_SWITCHES: u32 = CALL_BUDGETS;
const FOR_FAULTS: u32 = CALL_BUDGETS + 1;
/// The clock of the faults' budget runs this much slower, so it allows that many times fewer.
const FAULT_SLOWDOWN: u64 = 4;
const FOR_PLACES: u32 = CALL_BUDGETS + 2;
const PLACES: u32 = 128;
/// About 30 stacks a second, for each place and CPU.
const PLACE_SLOWDOWN: u64 = 16;

/// The tracer makes this [`SAMPLE_SLOTS`] for each CPU, up to a limit. A per-CPU map cannot hold
/// values so large.
#[map]
static SAMPLE_SPACE: Array<Space> = Array::with_max_entries(1, 0);

#[repr(C)]
struct Space {
    claims: u64,
    /// The part of the stack to copy, and how much of it has been.
    start: u64,
    end: u64,
    copied: u64,
    /// The stack is known to reach `end`, so an unreadable piece is only one that was never touched.
    is_end_known: u64,
    message: Message<Sample>,
    stack: [u8; SAMPLE_STACK as usize],
}

#[perf_event]
fn sample_timer(context: PerfEventContext) -> u32 {
    let task = Task::current();
    timers::fired(task.cpu(), task.is_traced());
    if confinement::is_known_to_be_allowed(task) {
        let interrupted = Regs(context.as_ptr() as u64);
        let kind = if interrupted.is_in_user_mode() {
            Sample::USER
        } else if arch::is_on_own_kernel_stack(task, interrupted.sp()) {
            Sample::KERNEL
        } else {
            Sample::INTERRUPT
        };
        let now = ring::now();
        call_folds::interrupt(task.global_ids().tid, now);
        if kind == Sample::USER
            && let Some(fold) = call_folds::of(task.global_ids().tid)
        {
            call_folds::send_rows(fold, now);
        }
        async_tasks::tell(now);
        send_sample(now, kind, 1, 0);
    }
    0
}

/// An allocator may reserve a gigabyte in one call. The process grows where it first touches a page.
#[perf_event]
fn sample_fault(context: PerfEventContext) -> u32 {
    if confinement::is_known_to_be_allowed(Task::current()) {
        let addr = load(context.as_ptr() as u64, arch::PERF_EVENT_ADDR);
        if control().flags & Control::LIGHT != 0 {
            code::faulted(addr);
        }
        let now = ring::now();
        if let Some(weight) = draw(FOR_FAULTS, now / FAULT_SLOWDOWN, 0) {
            async_tasks::tell(now);
            send_sample(now, Sample::TOUCH, weight, addr);
        }
    }
    0
}

/// At the end of a call. The stack has not changed since it began, and by now we know how long it took.
#[inline(always)]
pub fn draw_for_call(plan: &Plan, entered: u64, now: u64, second_argument: u64) -> Option<u32> {
    draw(budget_of(plan), now, importance(plan, now.saturating_sub(entered), second_argument))
}

/// For a preemption, a page fault, or a call that is not traced. `task` is still the current one.
#[inline(always)]
pub fn leaving_cpu(task: Task, now: u64) {
    let tid = task.global_ids().tid;
    let is_in_traced_call = notes::of(tid).is_some_and(|note| note.in_call == tid);
    if control().flags & Control::SAMPLES != 0
        && !is_in_traced_call
        && let Some(weight) = draw(FOR_SWITCHES, now, 0)
    {
        send_sample(now, Sample::OFF_CPU, weight, 0);
    }
}

/// Under `--light`, each place where threads stop has a budget, so that a frequent one hides no rare one.
#[inline(always)]
pub fn draw_for_place(place: u64, now: u64) -> Option<u32> {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let index = place.wrapping_mul(GOLDEN_RATIO) >> (64 - PLACES.ilog2());
    draw(FOR_PLACES + index as u32, now / PLACE_SLOWDOWN, 0)
}

/// The running task's stack, for the call or the switch that has been drawn.
#[inline(always)]
pub fn send_drawn(ts: u64, kind: u32, weight: u32) {
    if control().flags & Control::SAMPLES != 0 {
        send_sample(ts, kind, weight, 0);
    }
}

#[inline(always)]
fn draw(budget: u32, now: u64, duration: u64) -> Option<u32> {
    // SAFETY: a map's value lives as long as the program, and any bytes are a `Budget`.
    let budget = unsafe { &mut *BUDGETS.get_ptr_mut(budget)? };
    // SAFETY: the helper has no preconditions.
    budget.draw(now, duration, || unsafe { bpf_get_prandom_u32() })
}

/// The timer may interrupt another sample, so each claims its space as a `scratch::Claim` does.
/// It is exported, so that the verifier walks it once.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn send_sample(ts: u64, kind: u32, weight: u32, addr: u64) -> u32 {
    // SAFETY: the helper has no preconditions.
    let first = unsafe { bpf_get_smp_processor_id() } * SAMPLE_SLOTS;
    // The slots of the next CPU serve where this one's are shared, and taken.
    for slot in 0..2 * SAMPLE_SLOTS {
        let Some(space) = SAMPLE_SPACE.get_ptr_mut((first + slot) % MAX_SAMPLE_SLOTS) else {
            break;
        };
        // SAFETY: the pointer is to a map's value, and any bytes are a `Space`. Only `claims` is
        // touched unless the count shows that nobody else has it.
        let space = unsafe { &mut *space };
        add_atomically(&raw mut space.claims, 1);
        let is_ours = volatile(&space.claims) == 1;
        if is_ours {
            space.message.body.addr = addr;
            fill_and_send(space, ts, kind, weight);
        }
        add_atomically(&raw mut space.claims, -1);
        if is_ours {
            return 0;
        }
    }
    ring::count_drop(Worth::Plain);
    0
}

#[inline(never)]
fn fill_and_send(space: &mut Space, ts: u64, kind: u32, weight: u32) -> u32 {
    let task = Task::current();
    let regs = Regs::of(task);
    let sp = regs.sp();
    let top = top_of_stack(task, sp);
    space.start = sp & !(PIECE - 1);
    space.end = if top == 0 { sp + u64::from(SAMPLE_STACK / 2) } else { top };
    space.is_end_known = top;
    space.copied = 0;
    // A profile must never cost the trace its events, so a ring that is filling up gets no stacks.
    if ring::is_half_empty() {
        repeat(PIECES, |index| copy_piece(space, index));
    }
    let body = &mut space.message.body;
    body.registers = regs.for_unwinding();
    if kind == Sample::USER {
        regs.copy_general(&mut body.general);
    }
    body.start = volatile(&space.start);
    body.number = regs.number(task);
    body.kind = kind;
    body.weight = weight;
    space.message.header = ring::header(Kind::Sample, task.ids(), ts);

    let copied = opaque(volatile(&space.copied));
    if copied <= SAMPLE_STACK.into() {
        let len = size_of::<Message<Sample>>() + copied as usize;
        // SAFETY: `stack` follows `message` with no padding, and `copied` is within it.
        let bytes =
            unsafe { core::slice::from_raw_parts((&raw const space.message).cast::<u8>(), len) };
        ring::find_room(Worth::Plain, |ring| ring.output::<[u8]>(bytes, QUIETLY).ok());
    }
    0
}

#[inline(always)]
fn copy_piece(space: &mut Space, index: u32) -> bool {
    let offset = opaque(index.into()) % u64::from(PIECES) * PIECE;
    let from = volatile(&space.start) + offset;
    if from >= volatile(&space.end) {
        return false;
    }
    // SAFETY: the piece lies within `stack`. The helper fills it with zeros if it cannot read.
    let failed = unsafe {
        let to = space.stack.as_mut_ptr().add(offset as usize);
        bpf_probe_read_user(to.cast(), PIECE as u32, from as *const c_void) != 0
    };
    if !failed {
        store(&mut space.copied, offset + PIECE);
    }
    !failed || volatile(&space.is_end_known) != 0
}

/// libc puts a thread's descriptor just above its stack, and the kernel notes where the main stack
/// begins. Zero for any other stack, such as a fiber's.
#[inline(always)]
fn top_of_stack(task: Task, sp: u64) -> u64 {
    let descriptor: u64 = load(task.0, offset!(task_tls));
    let main: u64 = read(read::<u64>(task.0 + offset!(task_mm)) + offset!(mm_start_stack));
    if descriptor.wrapping_sub(sp) < LARGEST_STACK {
        descriptor
    } else if main.wrapping_sub(sp) < LARGEST_STACK {
        main + 8
    } else {
        0
    }
}
