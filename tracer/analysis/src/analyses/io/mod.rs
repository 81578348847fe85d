//! Each process's open descriptors, and the bytes, calls and time of each file and peer.
//!
//! Names come from the calls that make descriptors. Those that were open already are named a moment
//! later, from `/proc`, so totals stay with a descriptor until it is closed.

mod calls;
pub mod descriptor_leak;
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
use tracer_record::{Backend, Clocks, Description, Socket, Target};
use tracer_syscall::descriptors::{Address, Direction};
use traffic::Endpoint;
use traffic::Traffic;
use wasted_calls::CallRuns;

use crate::analyses::prelude::*;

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

/// One call or operation that has moved bytes, or failed to.
#[derive(Clone, Copy)]
struct Moved {
    direction: Direction,
    result: i64,
    time: Nanos,
    is_from_ring: bool,
}

impl Io {
    /// `peer` is the other end of this one datagram.
    #[inline]
    fn count(
        &mut self,
        ts: Nanos,
        process: &Process,
        fd: i32,
        peer: Option<Address>,
        moved: Moved,
    ) {
        let table = &mut self.tables[process.key];
        if let Some(peer) = peer
            && let Some(Target::Socket(socket)) = table.target(fd).map(|target| &**target)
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

    fn close(&mut self, ts: Nanos, process: &Process, range: RangeInclusive<i32>) {
        self.tables[process.key].close(ts, range, &mut self.past);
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

    fn process_gone(&mut self, _: &mut Context<'_>, process: &Process) {
        self.waste.processes.remove(process.key);
        if let Some(table) = self.tables.remove(process.key) {
            table.add_totals_to(&mut self.past);
        }
    }

    /// After a loss, any number may have been given to another file.
    fn process_in_doubt(&mut self, cx: &mut Context<'_>, process: &Process) {
        self.close(cx.ts, process, 0..=i32::MAX);
        self.tables[process.key] = Table::default();
    }

    /// Nearly all but the standard three are closed by an exec. Any that are not lose their names.
    fn exec_done(&mut self, cx: &mut Context<'_>, thread: &Rc<Thread>) {
        self.close(cx.ts, &thread.process, 3..=i32::MAX);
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

    #[inline]
    fn call_entered(&mut self, cx: &mut Context<'_>, thread: &Rc<Thread>, entry: &Entry<'_>) {
        if cx.core.visibility.call_boundaries {
            self.entered(cx.ts, &thread.process, entry);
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
                self.ring_completed(cx.ts, process, operation, is_counted);
            }
            _ => {}
        }
    }

    fn summarize_process(&self, threads: &[Rc<Thread>], out: &mut SummaryWriter<'_>) {
        let descriptors = Some(self.tables[threads[0].process.key].summarize());
        let description = Description { descriptors, ..Description::default() };
        out.write(&threads[0], Fact::Described(Box::new(description)));
    }
}

impl Analysis for Io {
    type Process = ProcessIo;
    type Report = IoReport;

    fn describe_process(&self, process: &Process, now: Nanos) -> ProcessIo {
        let (small_io, spins) = self.waste.processes[process.key].describe();
        ProcessIo { descriptors: self.tables[process.key].describe(now), small_io, spins }
    }

    fn report(&self, _: &Core, _: Vec<&mut ProcessIo>, _: &mut Vec<String>) -> IoReport {
        let mut all = self.past.clone();
        for table in self.tables.values() {
            table.add_totals_to(&mut all);
        }
        let has_unseen_ring_io = self.ring_submissions > 0 && self.ring_operations == 0;
        IoReport { rows: all.rows(), has_unseen_ring_io }
    }
}
