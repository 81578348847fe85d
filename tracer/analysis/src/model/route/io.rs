//! Calls that use descriptors go to the part that names them, and to the one that looks for waste.

use std::rc::Rc;

use tracer_record::{Nanos, Record, RingOperation, Snippets};
use tracer_syscall::descriptors::{self, Change, Direction, RingEffect};
use tracer_syscall::nr;

use super::Parts;
use crate::model::calls::Entry;
use crate::model::descriptors::Moved;
use crate::model::event::What;
use crate::model::thread::Thread;
use crate::model::waste::Returned;

/// A set for poll or select that is this large is not merely a timeout on one socket.
const MANY: u32 = 16;

#[inline]
pub fn call_entered(
    parts: &mut Parts,
    ts: Nanos,
    thread: &Thread,
    &Entry { nr, args, .. }: &Entry<'_>,
) {
    let process = &thread.process;
    if let [Some(transfer), _] = descriptors::transfers(nr, args) {
        if transfer.direction == Direction::Read {
            parts.descriptors.table_mut(process).read_began(ts, transfer.fd);
        }
    } else if let Some(range) = descriptors::closed_at_entry(nr, args) {
        parts.descriptors.close(ts, process, range);
    } else if matches!(nr, nr::POLL | nr::PPOLL | nr::SELECT | nr::PSELECT6) {
        let count = if matches!(nr, nr::POLL | nr::PPOLL) { args[1] } else { args[0] };
        parts.descriptors.table_mut(process).polls_many |= count as u32 >= MANY;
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
    let Parts { calls, descriptors: files, waste, .. } = parts;
    let Some(call) = calls.current(thread) else { return };
    let (process, nr, args, entry) = (&thread.process, call.nr, call.args, call.entry.view());
    let sample = call.sample.as_ref().map(|(stack, weight)| (stack, *weight));
    let returned = Returned { nr, args, entry, result, entered: call.entered, ts, sample };

    let transfers = descriptors::transfers(nr, args);
    let is_open = result != -i64::from(libc::EBADF);
    for &transfer in transfers.iter().flatten().filter(|_| is_open) {
        if thread.is_counted() {
            let time = ts.saturating_sub(call.entered.max(parts.wants.since));
            let moved = Moved { direction: transfer.direction, result, time, is_from_ring: false };
            files.count(ts, process, transfer.fd, descriptors::peer(nr, args, entry, exit), moved);
        }
        let table = files.table_mut(process);
        if transfer.direction == Direction::Read {
            table.read_ended(ts, transfer.fd, result);
        }
        waste.transferred(thread, &returned, transfer, || table.endpoint(transfer.fd));
    }

    if waste.is_fruitless(thread, &returned) {
        let endpoint = transfers[0].map(|transfer| files.table(process).endpoint(transfer.fd));
        return waste.found_nothing(thread, &returned, parts.sched.away(thread, ts), endpoint);
    }
    waste.got_on(thread, nr);

    let abi = parts.trace.platform.abi;
    match nr {
        _ if transfers[0].is_some() => {}
        _ if result == -i64::from(libc::EMFILE) => files.table_mut(process).refusals += 1,
        nr::EPOLL_WAIT | nr::EPOLL_PWAIT | nr::EPOLL_PWAIT2 => {
            let table = files.table_mut(process);
            if table.has_watched_clients() {
                for token in descriptors::hangups(abi, args, exit) {
                    table.hung_up(ts, token);
                }
            }
        }
        nr::IO_URING_ENTER => files.ring_submissions += u64::from(result > 0),
        _ => {
            if let Some(change) = Change::of(abi, nr, args, result, entry, exit) {
                files.change(ts, process, change, sample);
            }
        }
    }
}

/// It may be completed after its thread has ended, so it introduces none.
pub fn ring_operation(
    parts: &mut Parts,
    &Record { ts, pid, tid, .. }: &Record<'_>,
    operation: &RingOperation,
) {
    let Some(process) = parts.processes.get(pid) else { return };
    if let Some(thread) = parts.threads.get(tid) {
        // Whatever task the thread is in by the time of a completion is not the one that asked.
        match operation.is_submission {
            true => parts.events.push_plain(ts, thread, What::Ring(*operation)),
            false => parts.events.push_from_outside(ts, thread, What::Ring(*operation)),
        }
    }
    if operation.is_submission {
        return;
    }
    let files = &mut parts.descriptors;
    files.ring_operations += 1;
    let is_counted = parts.threads.get(tid).is_none_or(|thread| thread.is_selected());
    match descriptors::ring_effect(operation) {
        Some(RingEffect::Transfer(direction)) if is_counted => {
            let moved = Moved {
                direction,
                result: operation.result.into(),
                time: operation.took,
                is_from_ring: true,
            };
            if operation.is_registered {
                files.count_registered(operation.fd, moved);
            } else {
                files.count(ts, process, operation.fd, None, moved);
            }
        }
        // We do not see a ring close a descriptor, so one that it makes is not counted. But any old name has to go.
        Some(RingEffect::Create) if operation.result > 2 => {
            files.close(ts, process, operation.result..=operation.result)
        }
        _ => {}
    }
}
