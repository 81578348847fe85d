//! Runs of calls that get little or nothing done: tiny reads and writes, and polls that find nothing.
//!
//! One such call is no fault. A reply of a few bytes has to be sent, and a socket has to be read
//! until it is empty. What counts is a call that follows its like at once, with no sleep between.

use std::hash::BuildHasher;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use slotmap::SecondaryMap;
use smallvec::SmallVec;
use tracer_record::{FoldedCalls, Nanos, Snippets, Sysno};
use tracer_syscall::descriptors::{Direction, Transfer};
use tracer_syscall::nr;

use super::{Endpoint, WastedCalls};
use crate::model::backtrace::Backtrace;
use crate::model::blame::Blame;
use crate::model::recent_share::{RecentShare, calls_in};
use crate::model::sched::OffCpuTime;
use crate::model::thread::{ProcessKey, Thread, ThreadKey};

const MAX_SMALL_BYTES: u64 = 256;
/// Bytes that come further apart than this may have to be passed on as they come.
const SMALL_IO_GAP: Nanos = 1_000_000;
/// More of the program's own work than this between two polls is no spinning. ptrace's stops take longer.
const SPIN_GAP: Nanos = 10_000;
const SPIN_GAP_UNDER_PTRACE: Nanos = 200_000;
/// Many locks and queues try a few times before they sleep.
const MIN_SPIN_CALLS: u64 = 8;
const MAX_ROWS: usize = 256;
const MAX_DESCRIPTORS_IN_TURN: usize = 64;

#[derive(Default)]
pub struct CallRuns {
    pub is_under_ptrace: bool,
    pub threads: SecondaryMap<ThreadKey, Runs>,
    pub processes: SecondaryMap<ProcessKey, ProcessRuns>,
}

#[derive(Default)]
pub struct Runs {
    /// The small reads and writes since the thread last slept, one for each descriptor. The latest is last.
    small: SmallVec<[(i32, Direction, Nanos); 2]>,
    /// A hash of the last call, if that failed.
    failure: Option<u64>,
    spin: Option<Spin>,
}

struct Spin {
    calls: u64,
    ended: Nanos,
    queued: Nanos,
    /// What its first calls have taken, which counts only if it goes on.
    uncounted: (u64, Nanos),
}

#[derive(Default)]
pub struct ProcessRuns {
    small_io: FxHashMap<Sysno, Row>,
    spins: FxHashMap<Sysno, Row>,
}

#[derive(Default)]
struct Row {
    calls: u64,
    bytes: u64,
    time: Nanos,
    last_result: i64,
    endpoints: FxHashMap<Endpoint, u64>,
    blame: Blame,
    share: RecentShare,
}

/// A call that has returned.
#[derive(Clone, Copy)]
pub struct Returned<'a> {
    pub nr: Sysno,
    pub args: [u64; 6],
    pub entry: Snippets<'a>,
    pub result: i64,
    pub entered: Nanos,
    pub ts: Nanos,
    pub sample: Option<(&'a Rc<Backtrace>, u64)>,
}

impl Row {
    fn add(
        &mut self,
        call: &Returned<'_>,
        (calls, time): (u64, Nanos),
        endpoint: Option<Endpoint>,
    ) {
        self.share.count(calls);
        self.calls = self.calls.saturating_add(calls);
        self.last_result = call.result;
        self.time = self.time.saturating_add(time);
        if let Some(endpoint) = endpoint
            && (self.endpoints.len() < MAX_ROWS || self.endpoints.contains_key(&endpoint))
        {
            *self.endpoints.entry(endpoint).or_default() += calls;
        }
        if let Some((stack, weight)) = call.sample {
            self.blame.add(stack, weight);
        }
    }

    /// Adds calls that were not seen, as if they were like those that were.
    fn extrapolate(&mut self, calls: u64, time: Nanos) {
        let bytes = calls.saturating_mul(self.bytes / self.calls.max(1));
        for (sum, more) in
            [(&mut self.calls, calls), (&mut self.time, time), (&mut self.bytes, bytes)]
        {
            *sum = sum.saturating_add(more);
        }
    }

    fn describe(&self, nr: Sysno) -> WastedCalls {
        let endpoints =
            self.endpoints.iter().map(|(endpoint, &calls)| (calls, endpoint.to_string()));
        WastedCalls {
            call: nr,
            calls: self.calls,
            bytes: self.bytes,
            time_ns: self.time,
            endpoint: endpoints.max().map(|(_, name)| name),
            // One whose name came late is among them twice.
            other_endpoints: self
                .endpoints
                .keys()
                .filter(|it| matches!(it, Endpoint::Known(_)))
                .count()
                .saturating_sub(1) as u64,
            last_result: self.last_result,
            culprit: self.blame.first(),
        }
    }
}

impl CallRuns {
    /// The thread has slept, or what it did is not known.
    #[inline]
    pub fn interrupt(&mut self, thread: &Thread) {
        self.threads[thread.key] = Runs::default();
    }

    #[inline]
    pub fn transferred(
        &mut self,
        thread: &Thread,
        call: &Returned<'_>,
        transfer: Transfer,
        endpoint: impl FnOnce() -> Endpoint,
    ) {
        let small = &mut self.threads[thread.key].small;
        let is_same_way =
            |&(_, direction, _): &(i32, Direction, Nanos)| direction == transfer.direction;
        let is_next = small
            .iter()
            .rfind(|earlier| is_same_way(earlier))
            .is_some_and(|&(fd, ..)| fd == transfer.fd);
        let previous =
            small.iter().position(|&(fd, ..)| fd == transfer.fd).map(|index| small.remove(index));
        if call.result <= 0 || transfer.stream_bytes.is_none_or(|bytes| bytes >= MAX_SMALL_BYTES) {
            return;
        }
        if small.len() == MAX_DESCRIPTORS_IN_TURN {
            small.remove(0);
        }
        small.push((transfer.fd, transfer.direction, call.ts));

        // An answer is to what came the other way before it, and cannot wait for more.
        let follows = previous
            .filter(is_same_way)
            .is_some_and(|(.., ended)| call.entered.saturating_sub(ended) <= SMALL_IO_GAP);
        // Files may be written in turn. A server that does so with its clients has each one waiting.
        let could_merge =
            |endpoint: &Endpoint| endpoint.is_file() || (is_next && endpoint.is_stream());
        if let Some(endpoint) = follows.then(endpoint).filter(could_merge) {
            let row = self.processes[thread.process.key].small_io.entry(call.nr).or_default();
            row.bytes = row.bytes.saturating_add(call.result as u64);
            row.add(call, (1, call.ts.saturating_sub(call.entered)), Some(endpoint));
        }
    }

    /// Whether the call has asked if there is anything to do, and there was not.
    #[inline]
    pub fn is_fruitless(&mut self, thread: &Thread, call: &Returned<'_>) -> bool {
        use nr::*;
        let last_failure = self.threads[thread.key].failure.take();
        match call.nr {
            SCHED_YIELD => true,
            FUTEX => false,
            _ if call.result == -i64::from(libc::EAGAIN) => true,
            EPOLL_WAIT | EPOLL_PWAIT | EPOLL_PWAIT2 | POLL | PPOLL | SELECT | PSELECT6 | WAIT4
            | READ | RECVFROM
                if call.result >= 0 =>
            {
                call.result == 0
            }
            // A search fails as often, but each time for another path.
            _ if call.result < 0 => {
                let failure = rustc_hash::FxBuildHasher.hash_one((
                    call.nr,
                    call.result,
                    call.args[0],
                    call.entry.0,
                ));
                self.threads[thread.key].failure = Some(failure);
                last_failure == Some(failure)
            }
            _ => false,
        }
    }

    /// Takes note of any call that is not [fruitless](Self::is_fruitless).
    #[inline]
    pub fn made_progress(&mut self, thread: &Thread, nr: Sysno) {
        let runs = &mut self.threads[thread.key];
        // A loop that polls may also look at the clock, or wake a peer to come and look for work.
        if !matches!(nr, nr::CLOCK_GETTIME | nr::FUTEX) {
            runs.spin = None;
        }
        // These go to another place or another file, where a buffer would not have helped.
        if matches!(nr, nr::LSEEK | nr::CLOSE) {
            runs.small.clear();
        }
    }

    pub fn found_nothing(
        &mut self,
        thread: &Thread,
        call: &Returned<'_>,
        away: OffCpuTime,
        endpoint: Option<Endpoint>,
    ) {
        let longest_gap = if self.is_under_ptrace { SPIN_GAP_UNDER_PTRACE } else { SPIN_GAP };
        let run = &mut self.threads[thread.key].spin;
        // Where switches are not seen, only its length shows that a call has slept.
        let goes_on = |spin: &Spin| {
            let queued = away.queued.saturating_sub(spin.queued);
            let on_cpu = call.ts.saturating_sub(spin.ended).saturating_sub(queued);
            call.entered.saturating_sub(spin.ended).min(on_cpu) <= longest_gap
                && on_cpu < 4 * longest_gap
        };
        let new = Spin { calls: 0, ended: call.entered, queued: away.queued, uncounted: (0, 0) };
        let spin = run.take().filter(goes_on).unwrap_or(new);
        let spin = run.insert(spin);
        let on_cpu = call
            .ts
            .saturating_sub(spin.ended)
            .saturating_sub(away.queued.saturating_sub(spin.queued));
        spin.calls += 1;
        spin.ended = call.ts;
        spin.queued = away.queued;
        spin.uncounted =
            (spin.uncounted.0 + 1, spin.uncounted.1.saturating_add(on_cpu.min(4 * longest_gap)));
        let spins = &mut self.processes[thread.process.key].spins;
        if spin.calls >= MIN_SPIN_CALLS && (spins.len() < MAX_ROWS || spins.contains_key(&call.nr))
        {
            spins.entry(call.nr).or_default().add(
                call,
                std::mem::take(&mut spin.uncounted),
                endpoint,
            );
        }
    }
}

impl ProcessRuns {
    #[inline]
    fn rows_of(&mut self, nr: Sysno) -> impl Iterator<Item = &mut Row> {
        self.small_io.get_mut(&nr).into_iter().chain(self.spins.get_mut(&nr))
    }

    /// Among folded calls, one that has been sent for its sample is no part of a run, and stands for the rest.
    #[inline]
    pub fn see(&mut self, call: &Returned<'_>, are_some_folded: bool) {
        // A poll that has found something is never folded, so it says nothing of those that are.
        if are_some_folded && call.result != 0 && tracer_syscall::descriptors::is_poll(call.nr) {
            return;
        }
        for row in self.rows_of(call.nr) {
            match call.sample.filter(|_| are_some_folded) {
                Some((stack, weight)) if row.share.is_most() => row.blame.add(stack, weight),
                _ => row.share.see(),
            }
        }
    }

    pub fn add_folded(&mut self, folded: &FoldedCalls) {
        let is_small = folded.bytes / folded.calls.max(1) < MAX_SMALL_BYTES;
        if let Some(row) = self.small_io.get_mut(&folded.nr).filter(|_| is_small) {
            let calls = folded.calls.saturating_sub(folded.errors);
            row.extrapolate(row.share.of(calls), row.share.of(folded.time));
        }
        if let Some(row) = self.spins.get_mut(&folded.nr) {
            let calls = row.share.of(if folded.bytes == 0 { folded.calls } else { folded.errors });
            row.extrapolate(calls, calls.saturating_mul(row.time / row.calls.max(1)));
        }
    }

    /// In a light trace, the timer has found a thread in such a call.
    pub fn add_sample(&mut self, nr: Sysno, stack: &Rc<Backtrace>, time: Nanos) {
        for row in self.rows_of(nr) {
            let time = row.share.of(time);
            let calls = calls_in(time, row.calls, row.time);
            row.extrapolate(calls, time);
            row.blame.add(stack, calls);
        }
    }

    /// The small reads and writes, and the spins.
    pub fn describe(&self) -> (Vec<WastedCalls>, Vec<WastedCalls>) {
        let ranked = |rows: &FxHashMap<Sysno, Row>| {
            let mut rows: Vec<_> = rows.iter().map(|(&nr, row)| row.describe(nr)).collect();
            rows.sort_by_key(|row| std::cmp::Reverse((row.time_ns, row.calls)));
            rows
        };
        (ranked(&self.small_io), ranked(&self.spins))
    }
}
