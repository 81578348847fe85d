//! What each call does to the table of descriptors, and to the runs of wasted calls.

use tracer_record::{FoldedCalls, RingOperation, Target};
use tracer_syscall::descriptors::{self, Direction, RingEffect, Transfer};
use tracer_syscall::nr;

use super::wasted_calls::Returned;
use super::{Endpoint, Io, Moved};
use crate::analyses::prelude::*;

/// A set for poll or select that is this large is not merely a timeout on one socket.
const LARGE_POLL_SET: u32 = 16;

impl Io {
    #[inline]
    pub(super) fn entered(
        &mut self,
        cx: &Context<'_>,
        process: &Process,
        &Entry { nr, args, .. }: &Entry<'_>,
    ) {
        if let [Some(transfer), _] = descriptors::transfers(nr, args) {
            if transfer.direction == Direction::Read {
                self.tables[process.key].read_began(cx.ts, transfer.fd);
            }
        } else if matches!(nr, nr::POLL | nr::PPOLL | nr::SELECT | nr::PSELECT6) {
            let count = if matches!(nr, nr::POLL | nr::PPOLL) { args[1] } else { args[0] };
            self.tables[process.key].polls_many |= count as u32 >= LARGE_POLL_SET;
        }
    }

    #[inline]
    pub(super) fn returned(
        &mut self,
        &mut Context { ts, core, .. }: &mut Context<'_>,
        thread: &Thread,
        call: &OpenCall,
        result: i64,
        exit: Snippets<'_>,
    ) {
        let (process, nr, args, entry) = (&thread.process, call.nr, call.args, call.entry.view());
        let sample = call.sample.as_ref().map(|(stack, weight)| (stack, *weight));
        let returned = Returned { nr, args, entry, result, entered: call.entered, ts, sample };

        self.waste.processes[process.key].see(&returned, core.calls.has_folded);
        // The totals of a burst would pass for those of the whole trace.
        let counts = core.visibility.call_boundaries;
        let transfers = descriptors::transfers(nr, args);
        let is_open = result != -i64::from(libc::EBADF);
        for &transfer in transfers.iter().flatten().filter(|_| is_open) {
            if counts && thread.is_counted() {
                let time = ts.saturating_sub(call.entered.max(core.wants.since));
                let is_data = transfer.direction == Direction::Read && result > 0;
                let socket = is_data.then(|| core.descriptors.get(process, transfer.fd)).flatten();
                let awaited = socket.and_then(|it| it.unanswered_for(ts)).unwrap_or(0);
                let moved = Moved { awaited, ..Moved::one(transfer.direction, result, time) };
                self.count(
                    (ts, core),
                    process,
                    transfer.fd,
                    descriptors::peer(nr, args, entry, exit),
                    moved,
                );
            }
            let table = &mut self.tables[process.key];
            if counts && transfer.direction == Direction::Read {
                table.read_ended(ts, transfer.fd, result);
            }
            self.waste.transferred(thread, &returned, transfer, || {
                core.descriptors.endpoint(process, transfer.fd)
            });
        }

        if self.waste.is_fruitless(thread, &returned) {
            let endpoint =
                transfers[0].map(|transfer| core.descriptors.endpoint(process, transfer.fd));
            return self.waste.found_nothing(
                thread,
                &returned,
                core.sched.off_cpu(thread, ts),
                endpoint,
            );
        }
        // Like a futex, an eventfd only wakes a peer to come and look for work.
        let target = || core.descriptors.get(process, args[0] as i32)?.target.as_deref();
        if !(nr == nr::WRITE
            && result == 8
            && matches!(target(), Some(Target::Other(it)) if it == "eventfd"))
        {
            self.waste.made_progress(thread, nr);
        }

        let abi = core.platform.abi;
        match nr {
            _ if transfers[0].is_some() => {}
            _ if result == -i64::from(libc::EMFILE) => self.tables[process.key].refusals += 1,
            nr::EPOLL_WAIT | nr::EPOLL_PWAIT | nr::EPOLL_PWAIT2 => {
                let table = &mut self.tables[process.key];
                if table.has_watched_clients() {
                    for token in descriptors::hangups(abi, args, exit) {
                        table.hung_up(ts, token);
                    }
                }
            }
            nr::IO_URING_ENTER => self.ring_submissions += u64::from(result > 0),
            _ => {}
        }
    }

    pub(super) fn folded(&mut self, cx: &Context<'_>, thread: &Thread, folded: &FoldedCalls) {
        self.waste.interrupt(thread);
        self.waste.processes[thread.process.key].add_folded(folded);
        let &FoldedCalls { nr, fd, calls, errors, bytes, time, .. } = folded;
        let (Some(fd), [Some(Transfer { direction, .. }), _]) =
            (fd, descriptors::transfers(nr, [0; 6]))
        else {
            return;
        };
        if thread.is_counted() {
            let moved = Moved { direction, calls, bytes, time, awaited: 0, is_from_ring: false };
            self.count((cx.ts, cx.core), &thread.process, fd, None, moved);
        }
        if direction == Direction::Read && errors > 0 {
            self.tables[thread.process.key].read_began(cx.ts, fd);
        }
    }

    pub(super) fn ring_completed(
        &mut self,
        cx: &Context<'_>,
        process: &Process,
        operation: &RingOperation,
        is_counted: bool,
    ) {
        self.ring_operations += 1;
        match descriptors::ring_effect(operation) {
            Some(RingEffect::Transfer(direction)) if is_counted => {
                let moved = Moved {
                    is_from_ring: true,
                    ..Moved::one(direction, operation.result.into(), operation.took)
                };
                if operation.is_registered {
                    self.past.of(Endpoint::Registered(operation.fd)).add(moved);
                } else {
                    self.count((cx.ts, cx.core), process, operation.fd, None, moved);
                }
            }
            // We do not see a ring close a descriptor, so one that it makes is not counted. But any old name has to go.
            Some(RingEffect::Create) if operation.result > 2 => {
                self.close(cx, process, operation.result..=operation.result)
            }
            _ => {}
        }
    }
}
