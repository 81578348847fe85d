//! The operations of an io_uring, which are no system calls.
//!
//! A request is completed by whichever task happens to run, or by an interrupt. So its submission
//! is noted under its address, where its completion finds the thread and the time.

use aya_ebpf::macros::{btf_tracepoint, map};
use aya_ebpf::maps::LruHashMap;
use aya_ebpf::programs::BtfTracePointContext;
use tracer_ebpf::config::Control;
use tracer_ebpf::wire::{Ids, RingOperation};

use crate::kernel::{control, offset, read, untyped};
use crate::ring::{self, Worth};
use crate::{confinement, traced};

#[map]
static SUBMITTED: LruHashMap<u64, Submission> = LruHashMap::with_max_entries(16 * 1024, 0);

/// `REQ_F_FIXED_FILE`.
const REGISTERED_FILE: u32 = 1;

#[repr(C)]
#[derive(Clone, Copy)]
struct Submission {
    ts: u64,
    /// Some requests have no completion, and the kernel uses their memory again. These tell a
    /// later request at the same address from the one that was noted.
    ring: u64,
    user_data: u64,
    ids: Ids,
    global_pid: u32,
    fd: i32,
}

#[btf_tracepoint(function = "io_uring_submit_req")]
fn io_uring_submit_req(context: BtfTracePointContext) -> u32 {
    submitted(context.arg(0));
    0
}

/// The same tracepoint, as older kernels call it.
#[btf_tracepoint(function = "io_uring_submit_sqe")]
fn io_uring_submit_sqe(context: BtfTracePointContext) -> u32 {
    submitted(context.arg(0));
    0
}

#[btf_tracepoint(function = "io_uring_complete")]
fn io_uring_complete(context: BtfTracePointContext) -> u32 {
    completed(untyped(context.arg(1)));
    0
}

#[inline(always)]
fn submitted(request: u64) -> Option<()> {
    let task = confinement::current_if_allowed()?;
    if control().flags & Control::IO_URING == 0 {
        return None;
    }
    let request = untyped(request);
    let submission = Submission {
        ts: ring::now(),
        ring: read(request + offset!(request_ring)),
        user_data: read(request + offset!(request_user_data)),
        ids: task.ids(),
        global_pid: task.global_ids().pid,
        fd: read(request + offset!(request_fd)),
    };
    send(request, &submission, None);
    SUBMITTED.insert(request, submission, 0).ok()
}

#[inline(always)]
fn completed(request: u64) -> Option<()> {
    // SAFETY: the value is copied at once, and any bytes are a `Submission`.
    let submission = *unsafe { SUBMITTED.get(request) }?;
    SUBMITTED.remove(request).ok()?;
    let is_the_same = submission.ring == read::<u64>(request + offset!(request_ring))
        && submission.user_data == read::<u64>(request + offset!(request_user_data));
    if !is_the_same || traced::mark(submission.global_pid) == traced::UNTRACED {
        return None;
    }
    send(request, &submission, Some(ring::now()));
    None
}

#[inline(always)]
fn send(request: u64, submission: &Submission, completed_at: Option<u64>) {
    let now = completed_at.unwrap_or(submission.ts);
    let operation = RingOperation {
        took: now.saturating_sub(submission.ts),
        user_data: submission.user_data,
        fd: submission.fd,
        result: completed_at.map_or(0, |_| read(request + offset!(request_result))),
        opcode: read::<u8>(request + offset!(request_opcode)).into(),
        is_registered: (read::<u32>(request + offset!(request_flags)) & REGISTERED_FILE) as u16,
        is_submission: completed_at.is_none().into(),
    };
    ring::send_at(now, submission.ids, Worth::Plain, operation);
}
