//! Signals: who sent each, and what a fault hit.

use super::event::{About, What};
use super::memory::roles::main_stack;
use super::memory::{Operation, Place};
use super::state::{Task, World};
use super::{Model, Role, View, Who};
use crate::record::{Disposition, Nanos, Record, SigInfo, Tid};

/// Signals that stay blocked are never delivered, so the oldest are forgotten.
const MAX_UNDELIVERED: usize = 64;

pub struct Sent {
    info: SigInfo,
    by: Option<Who>,
    at: Nanos,
}

impl Sent {
    /// One that `signalfd` or `sigwait` has taken is never seen to arrive.
    pub fn may_yet_kill(&self, now: Nanos) -> bool {
        now.saturating_sub(self.at) < 1_000_000_000
    }
}

impl<V: View> Model<V> {
    pub(super) fn signal_sent(
        &mut self,
        record: &Record<'_>,
        info: SigInfo,
        by: Option<Tid>,
        ignored: bool,
    ) {
        let by = self.who(by).filter(|_| info.sender().is_some());
        // A leader that has ended still receives its process's signals, and is no new thread.
        if !self.tasks.contains_key(&record.tid) {
            return;
        }
        self.with_task(record, |task, world| {
            let mut process = task.process.borrow_mut();
            if let Some(by) =
                by.as_ref().filter(|by| by.thread.pid == record.pid && world.wants.statistics)
            {
                process.stats.count_signal(record.ts, info.signo(), &by.thread);
            }
            if ignored {
                world.show(record.ts, &task.thread, || {
                    (What::Signal { info, by, ignored }, About::Nothing)
                });
                return;
            }
            if process.sent.len() == MAX_UNDELIVERED {
                process.sent.remove(0);
            }
            process.sent.push(Sent { info, by, at: record.ts });
        });
    }
}

impl Task {
    pub fn signal(
        &mut self,
        world: &mut World,
        ts: Nanos,
        info: SigInfo,
        sp: u64,
        disposition: Disposition,
    ) {
        self.stack_pointer_seen(ts, sp);
        let by = self.take_sent(|sent| sent.0[..3] == info.0[..3]).and_then(|sent| sent.by);
        let backtrace = self.take_backtrace(world);
        let place = info.fault_addr().and_then(|addr| self.place_of_fault(addr));
        if let (Some(place), Some(addr)) = (&place, info.fault_addr())
            && place.role() == Role::Guard
        {
            self.stats.hit_guard(
                ts,
                addr,
                sp,
                place,
                backtrace.as_deref(),
                &self.image.borrow().memory,
            );
        }
        let about = place.map_or(About::Nothing, |place| About::Memory(Operation::Mention, place));
        let what = What::Signal { info, by, ignored: disposition == Disposition::Ignored };
        world.show_with(ts, &self.thread, backtrace.as_ref(), || (what, about));
    }

    pub fn place_of_fault(&self, addr: u64) -> Option<Place> {
        let memory = &self.image.borrow().memory;
        memory.space.place_of(addr).or_else(|| main_stack::beyond_limit(memory, addr))
    }

    /// The kernel does not deliver a signal that simply kills. It ends every thread with that status.
    pub fn show_fatal_signal(&mut self, world: &mut World, ts: Nanos, status: i32) {
        let is_fatal =
            |sent: &SigInfo| libc::WIFSIGNALED(status) && sent.signo() == libc::WTERMSIG(status);
        if let Some(Sent { info, by, .. }) = self.take_sent(is_fatal) {
            world.show(ts, &self.thread, || {
                (What::Signal { info, by, ignored: false }, About::Nothing)
            });
        }
    }

    fn take_sent(&self, is_it: impl Fn(&SigInfo) -> bool) -> Option<Sent> {
        let sent = &mut self.process.borrow_mut().sent;
        sent.iter().position(|sent| is_it(&sent.info)).map(|index| sent.remove(index))
    }
}
