//! Samples and calls that say which code grows a process, starts its threads, or panics.

use std::rc::Rc;

use tracer_record::{Backend, Nanos, Sample, SampleKind, Snippets};
use tracer_syscall::{futex, nr};

use super::{Parts, io, profile};
use crate::model::about::About;
use crate::model::backtrace::Backtrace;
use crate::model::calls::{Entry, OpenCall};
use crate::model::memory::region::Operation;
use crate::model::origins::Deed;
use crate::model::panics::{self, Announcement};
use crate::model::profile::{Activity, Spent};
use crate::model::role::Role;
use crate::model::thread::Thread;

impl Parts {
    /// A plain stream of events has no use for any of this.
    #[inline]
    fn wants_conduct(&self) -> bool {
        self.wants.statistics || self.wants.profile
    }

    /// The probes sample page faults whenever they sample the kernel.
    pub(super) fn sees_touches(&self) -> bool {
        self.trace
            .session
            .as_ref()
            .is_some_and(|session| session.sees_kernel_samples && session.backend == Backend::Ebpf)
    }

    /// Whether growth in memory of this role is told by page faults, rather than by the calls that map it.
    pub(super) fn grows_by_touch(&self, role: Role) -> bool {
        self.sees_touches() && (self.trace.is_light || matches!(role, Role::Allocator | Role::Anon))
    }
}

#[inline]
pub fn call_entered(
    parts: &mut Parts,
    ts: Nanos,
    thread: &Thread,
    entry: &Entry<'_>,
    stack: Option<&Rc<Backtrace>>,
) {
    if !parts.wants_conduct() || parts.trace.is_light {
        return;
    }
    io::call_entered(parts, ts, thread, entry);
    if entry.nr == nr::WRITE && entry.args[0] as i32 == libc::STDERR_FILENO {
        wrote_to_stderr(parts, ts, thread, entry, stack);
    }
}

fn wrote_to_stderr(
    parts: &mut Parts,
    ts: Nanos,
    thread: &Thread,
    entry: &Entry<'_>,
    stack: Option<&Rc<Backtrace>>,
) {
    let bytes = entry.memory.from(entry.args[1]).unwrap_or_default();
    let text = String::from_utf8_lossy(bytes);
    let is_in_hook = stack.is_some_and(|stack| panics::is_in_hook(stack));
    // Without symbols, the proof is that the message has the id of the thread that writes it.
    let is_its_own = |said: &Announcement<'_>| {
        said.tid.is_some_and(|tid| {
            parts.processes.namespace(&thread.process).translate(tid) == Some(thread.tid())
        })
    };
    match (Announcement::parse(&text), stack) {
        (Some(said), _) if is_in_hook || is_its_own(&said) => {
            parts.panics.began(ts, thread, stack, bytes)
        }
        (_, Some(stack)) if is_in_hook && bytes.is_empty() => {
            parts.panics.seen_in_hook(ts, thread, stack)
        }
        (Some(said), _) if said.tid.is_none() && stack.is_none_or(|stack| stack.lacks_names()) => {
            parts.panics.may_have_begun(thread)
        }
        _ => parts.panics.wrote(thread, bytes, entry.args[2]),
    }
}

pub fn sampled(
    parts: &mut Parts,
    ts: Nanos,
    thread: &Thread,
    stack: &Rc<Backtrace>,
    sample: Sample,
) {
    if !parts.wants_conduct() {
        return;
    }
    if sample.kind == SampleKind::Call
        && let Some(call) = parts.calls.open_mut(thread)
    {
        call.sample = Some((stack.clone(), sample.weight.into()));
    }
    if panics::is_in_hook(stack) {
        parts.panics.seen_in_hook(ts, thread, stack);
    }
}

#[inline]
pub fn call_returned(
    parts: &mut Parts,
    ts: Nanos,
    thread: &Rc<Thread>,
    result: i64,
    exit: Snippets<'_>,
) {
    if !parts.wants_conduct() {
        return;
    }
    io::call_returned(parts, ts, thread, result, exit);
    let sees_touches = parts.sees_touches();
    let Some(call) = parts.calls.current(thread).filter(|_| result >= 0) else { return };
    let process = &thread.process;
    if let About::Memory(operation, place) = &call.about
        && matches!(
            operation,
            Operation::Unmap
                | Operation::Discard
                | Operation::MapOver
                | Operation::Break { change: ..0 }
        )
    {
        parts.growth.released(ts, process, place.range.clone());
    }
    // Such a call is rare, and so seldom sampled. But any sample shows what its thread did while the others waited.
    if matches!(call.about, About::Wake(_)) && result >= 2 {
        if let Some(stack) = parts.profile.latest(thread) {
            parts.origins.sampled(ts, process, Deed::Broadcast, stack, 1);
        }
        return;
    }
    match (&call.sample, &call.about) {
        (Some((stack, weight)), About::Memory(_, place))
            if !sees_touches && is_heap(place.role()) =>
        {
            let piece = (place.range.start, profile::growth(call).saturating_mul(*weight));
            parts.growth.sampled(ts, process, stack, piece);
        }
        _ => count_deed(parts, ts, thread),
    }
}

/// In a light trace, a call is glimpsed only if it does something to a thread, so it has not failed.
pub fn call_glimpsed(parts: &mut Parts, ts: Nanos, thread: &Thread) {
    if parts.wants_conduct() {
        count_deed(parts, ts, thread);
    }
}

#[inline]
fn count_deed(parts: &mut Parts, ts: Nanos, thread: &Thread) {
    let Some(call) = parts.calls.current(thread) else { return };
    let Some((stack, weight)) = &call.sample else { return };
    let deed = match &call.about {
        About::Wake(_) if parts.trace.is_light && wakes_all(call) => Deed::Broadcast,
        About::Spawn(spawn) if spawn.is_thread() => Deed::Spawn(&spawn.child.thread),
        About::Wake(_) => Deed::Wake,
        _ if matches!(call.nr, nr::TGKILL | nr::TKILL) => Deed::Signal,
        _ => return,
    };
    parts.origins.sampled(ts, &thread.process, deed, stack, *weight);
}

fn wakes_all(call: &OpenCall) -> bool {
    let operation = futex::Operation::of(call.nr, call.args, call.entry.view());
    matches!(operation, Some(futex::Operation::Wake { all: true, .. }))
}

/// A sampled page fault, which stands for `weight` of them.
pub fn touched(
    parts: &mut Parts,
    ts: Nanos,
    thread: &Rc<Thread>,
    stack: &Rc<Backtrace>,
    addr: u64,
    weight: u32,
) {
    let place = parts.memory.image(thread.image()).place_of_fault(addr);
    // In a light trace, memory that is newer than the last map is most likely an allocator's.
    let role = place.map(|place| place.role()).or(parts.trace.is_light.then_some(Role::Anon));
    let Some(role) = role.filter(|&role| is_heap(role)) else { return };
    let page = parts.trace.platform.page;
    let bytes = u64::from(weight) * page;
    // Nor does it see memory being given back. If a sample replaces any other in the block that it
    // stands for, then a buffer that is mapped again and again counts once.
    let addr = if parts.trace.is_light { addr - addr % bytes.max(page) } else { addr };
    parts.growth.sampled(ts, &thread.process, stack, (addr, bytes));
    if parts.grows_by_touch(role) {
        parts.events.spent(ts, thread, stack, Spent { activity: Activity::Growth, amount: bytes });
    }
}

fn is_heap(role: Role) -> bool {
    matches!(role, Role::Heap | Role::Arena | Role::MallocBlock | Role::Allocator | Role::Anon)
}
