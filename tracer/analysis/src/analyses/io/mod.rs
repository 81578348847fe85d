//! Each process's open descriptors, and the bytes, calls and time of each file and peer.
//!
//! A descriptor that was open already is named only a moment later, so totals stay with it until it is closed.

mod calls;
pub mod descriptor_leak;
mod openers;
mod output;
pub mod small_io;
pub mod spinning;
mod table;
#[cfg(test)]
mod tests;
mod traffic;
mod wasted_calls;

use std::ops::RangeInclusive;

pub use output::*;
use table::Table;
use tracer_record::{Backend, Clocks, FoldedCalls, Socket, Target};
use tracer_syscall::descriptors::{Address, Change, Direction};
use traffic::Traffic;
use wasted_calls::CallRuns;

use crate::analyses::prelude::*;
use crate::model::descriptors::{CLOSED_BY_EXEC, Endpoint};

#[derive(Default)]
pub struct Io {
    tables: SecondaryMap<ProcessKey, Table>,
    /// The totals of descriptors that are closed, and of transfers that had none.
    past: Traffic,
    waste: CallRuns,
    /// Some calls are left out of the trace, so a descriptor may be closed and made again unseen.
    is_blind: bool,
    /// How often a ring was given work, and how many of its operations we have heard of.
    ring_submissions: u64,
    ring_operations: u64,
}

/// Calls or operations that have moved bytes, or failed to.
#[derive(Clone, Copy)]
struct Moved {
    direction: Direction,
    calls: u64,
    bytes: u64,
    time: Nanos,
    /// How long the peer has taken to send these bytes, if they are an answer.
    awaited: Nanos,
    is_from_ring: bool,
}

impl Moved {
    #[inline]
    fn one(direction: Direction, result: i64, time: Nanos) -> Self {
        Self {
            direction,
            calls: 1,
            bytes: result.try_into().unwrap_or(0),
            time,
            awaited: 0,
            is_from_ring: false,
        }
    }
}

impl Io {
    /// `peer` is the other end of this one datagram.
    #[inline]
    fn count(
        &mut self,
        (ts, core): (Nanos, &Core),
        process: &Process,
        fd: i32,
        peer: Option<Address>,
        moved: Moved,
    ) {
        let table = &mut self.tables[process.key];
        if let Some(peer) = peer
            && let Some(Target::Socket(socket)) =
                core.descriptors.get(process, fd).and_then(|it| it.target.as_deref())
            && socket.is_datagram
        {
            let is_reply = socket.local.is_some();
            let peer = if is_reply { peer.without_port() } else { peer.in_full() };
            let target = Target::Socket(Socket { peer: Some(peer), ..socket.clone() });
            return self.past.of(Endpoint::Known(target.into())).add(moved);
        }
        match table.used(ts, fd) {
            Some(totals) => totals.add(moved),
            None => self.past.of(Endpoint::Unknown(fd)).add(moved),
        }
    }

    fn close(&mut self, cx: &Context<'_>, process: &Process, range: RangeInclusive<i32>) {
        let name = |fd| cx.core.descriptors.endpoint(process, fd);
        self.tables[process.key].close(cx.ts, range, (&name, &mut self.past));
    }
}

impl Observer for Io {
    fn trace_began(&mut self, cx: &mut Context<'_>, session: &Session) {
        self.is_blind = !cx.core.visibility.every_call;
        self.waste.is_under_ptrace = session.backend == Backend::Ptrace;
    }

    fn process_began(&mut self, cx: &mut Context<'_>, process: &Process, parent: Option<&Process>) {
        let inherited = parent.map(|parent| self.tables[parent.key].inherited(cx.ts));
        self.tables.insert(process.key, inherited.unwrap_or_default());
        self.waste.processes.insert(process.key, Default::default());
    }

    fn process_gone(&mut self, cx: &mut Context<'_>, process: &Process) {
        self.waste.processes.remove(process.key);
        if let Some(table) = self.tables.remove(process.key) {
            table.add_totals_to(&|fd| cx.core.descriptors.endpoint(process, fd), &mut self.past);
        }
    }

    /// After a loss, any number may have been given to another file.
    fn process_in_doubt(&mut self, cx: &mut Context<'_>, process: &Process) {
        self.close(cx, process, 0..=i32::MAX);
        self.tables[process.key] = Table::default();
    }

    fn exec_done(&mut self, cx: &mut Context<'_>, thread: &Rc<Thread>) {
        self.close(cx, &thread.process, CLOSED_BY_EXEC);
        self.tables[thread.process.key].restart(cx.ts);
    }

    fn totals_restarted(&mut self, cx: &mut Context<'_>) {
        self.past = Traffic::default();
        self.waste.processes.values_mut().for_each(|waste| *waste = Default::default());
        for table in self.tables.values_mut() {
            table.clear_totals();
            table.restart(cx.ts);
        }
    }

    fn thread_began(&mut self, _: &mut Context<'_>, thread: &Rc<Thread>) {
        self.waste.threads.insert(thread.key, Default::default());
    }

    fn thread_gone(&mut self, _: &mut Context<'_>, thread: &Rc<Thread>) {
        self.waste.threads.remove(thread.key);
    }

    fn thread_in_doubt(&mut self, _: &mut Context<'_>, thread: &Rc<Thread>, _: bool) {
        self.waste.interrupt(thread);
    }

    #[inline]
    fn switched_out(
        &mut self,
        _: &mut Context<'_>,
        thread: &Rc<Thread>,
        reason: SwitchReason,
        _: Option<Clocks>,
    ) {
        if matches!(reason, SwitchReason::Blocked | SwitchReason::Uninterruptible) {
            self.waste.interrupt(thread);
        }
    }

    fn slept_unseen(&mut self, _: &mut Context<'_>, thread: &Rc<Thread>) {
        self.waste.interrupt(thread);
    }

    fn calls_folded(&mut self, cx: &mut Context<'_>, thread: &Rc<Thread>, calls: &FoldedCalls) {
        self.folded(cx, thread, calls);
    }

    fn sampled(
        &mut self,
        cx: &mut Context<'_>,
        thread: &Rc<Thread>,
        stack: &Rc<Backtrace>,
        sample: Sample,
    ) {
        if let Some((call, time)) = cx.core.visibility.time_in_unseen_call(sample) {
            self.waste.processes[thread.process.key].add_sample(call, stack, time);
        }
    }

    fn descriptors_close(
        &mut self,
        cx: &mut Context<'_>,
        process: &Process,
        range: &RangeInclusive<i32>,
    ) {
        match cx.core.visibility.call_boundaries {
            true => self.close(cx, process, range.clone()),
            false => self.tables[process.key].openers.closed(range),
        }
    }

    fn burst_changed(&mut self, _: &mut Context<'_>, _: bool) {
        self.waste.threads.values_mut().for_each(|runs| *runs = Default::default());
        self.tables.values_mut().for_each(|table| table.openers.end_burst());
    }

    #[inline]
    fn call_entered(&mut self, cx: &mut Context<'_>, thread: &Rc<Thread>, entry: &Entry<'_>) {
        if cx.core.visibility.call_boundaries {
            self.entered(cx, &thread.process, entry);
        }
    }

    #[inline]
    fn call_returned(
        &mut self,
        cx: &mut Context<'_>,
        thread: &Rc<Thread>,
        call: &OpenCall,
        result: i64,
        exit: Snippets<'_>,
    ) {
        self.returned(cx, thread, call, result, exit);
    }

    fn recorded(&mut self, cx: &mut Context<'_>, record: &Record<'_>) {
        let Some(process) = cx.core.processes.get(record.pid) else { return };
        match &record.fact {
            Fact::OpenFiles(files) => self.tables[process.key].counted(cx.ts, files),
            Fact::Described(it)
                if !self.is_blind
                    && let Some(found) = &it.descriptors =>
            {
                self.tables[process.key].found(cx.ts, found);
            }
            // An operation may complete after its thread has ended.
            Fact::RingOperation(operation) if !operation.is_submission => {
                let is_counted = cx.core.threads.get(record.tid).is_none_or(|it| it.is_selected());
                self.ring_completed(cx, process, operation, is_counted);
            }
            _ => {}
        }
    }

    fn descriptors_change(
        &mut self,
        cx: &mut Context<'_>,
        thread: &Rc<Thread>,
        call: &OpenCall,
        change: &Change<'_>,
    ) {
        let sample = call.sample.as_ref().map(|(stack, weight)| (stack, *weight));
        if !cx.core.visibility.call_boundaries {
            return self.tables[thread.process.key].openers.apply(change, sample);
        }
        let name = |fd| cx.core.descriptors.endpoint(&thread.process, fd);
        self.tables[thread.process.key].apply(cx.ts, change, sample, (&name, &mut self.past));
    }
}

impl Analysis for Io {
    type Process = ProcessIo;
    type Report = IoReport;

    fn describe_process(&self, core: &Core, process: &Process, now: Nanos) -> ProcessIo {
        let (small_io, spins) = self.waste.processes[process.key].describe();
        ProcessIo {
            descriptors: self.tables[process.key]
                .describe(&|fd| core.descriptors.endpoint(process, fd), now),
            small_io,
            spins,
        }
    }

    fn report(
        &self,
        core: &Core,
        _: Nanos,
        _: Vec<&mut ProcessIo>,
        _: &mut Vec<String>,
    ) -> IoReport {
        let mut all = self.past.clone();
        for process in core.processes.iter() {
            self.tables[process.key]
                .add_totals_to(&|fd| core.descriptors.endpoint(process, fd), &mut all);
        }
        let has_unseen_ring_io = self.ring_submissions > 0 && self.ring_operations == 0;
        IoReport { rows: all.rows(), has_unseen_ring_io }
    }
}
