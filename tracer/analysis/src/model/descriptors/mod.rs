//! Each process's open descriptors, and the bytes, calls and time of each file and peer.
//!
//! Names come from the calls that make descriptors. Those that were open already are named a moment
//! later, from `/proc`, so totals stay with a descriptor until it is closed.

mod table;
mod traffic;

use std::ops::RangeInclusive;
use std::rc::Rc;

use slotmap::SecondaryMap;
pub use table::Table;
use tracer_record::{FoundDescriptor, Nanos, Socket, Target};
use tracer_syscall::descriptors::{Address, Change, Direction};
pub use traffic::Endpoint;
use traffic::Traffic;

use super::backtrace::Backtrace;
use super::part::Part;
use super::snapshot::{ProcessSnapshot, Snapshot};
use super::thread::{Process, ProcessKey};

#[derive(Default)]
pub struct Descriptors {
    tables: SecondaryMap<ProcessKey, Table>,
    /// Of the descriptors that are closed, and of what had none.
    past: Traffic,
    /// Some calls are left out of the trace, so a descriptor may be closed and made again unseen.
    pub is_blind: bool,
    /// How often a ring was given work, and how many of its operations we have heard of.
    pub ring_submissions: u64,
    pub ring_operations: u64,
}

/// One call or operation that has moved bytes, or failed to.
#[derive(Clone, Copy)]
pub struct Moved {
    pub direction: Direction,
    pub result: i64,
    pub time: Nanos,
    pub is_from_ring: bool,
}

impl Descriptors {
    #[inline]
    pub fn table(&self, process: &Process) -> &Table {
        &self.tables[process.key]
    }

    #[inline]
    pub fn table_mut(&mut self, process: &Process) -> &mut Table {
        &mut self.tables[process.key]
    }

    /// `peer` is the other end of this one datagram.
    #[inline]
    pub fn count(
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

    pub fn count_registered(&mut self, index: i32, moved: Moved) {
        self.past.of(Endpoint::Registered(index)).add(moved);
    }

    pub fn change(
        &mut self,
        ts: Nanos,
        process: &Process,
        change: Change<'_>,
        sample: Option<(&Rc<Backtrace>, u64)>,
    ) {
        if !self.is_blind {
            self.tables[process.key].apply(ts, change, sample, &mut self.past);
        }
    }

    pub fn close(&mut self, ts: Nanos, process: &Process, range: RangeInclusive<i32>) {
        self.tables[process.key].close(ts, range, &mut self.past);
    }

    pub fn found(&mut self, ts: Nanos, process: &Process, found: &[FoundDescriptor]) {
        if !self.is_blind {
            self.tables[process.key].found(ts, found);
        }
    }

    pub fn forked(&mut self, ts: Nanos, parent: &Process, child: &Process) {
        self.tables[child.key] = self.tables[parent.key].inherited(ts);
    }

    /// Nearly all but the standard three are closed by an exec. Any that are not lose their names.
    pub fn exec(&mut self, ts: Nanos, process: &Process) {
        self.close(ts, process, 3..=i32::MAX);
        self.tables[process.key].restart(ts);
    }

    /// After a loss, any number may have been given to another file.
    pub fn forget(&mut self, ts: Nanos, process: &Process) {
        self.close(ts, process, 0..=i32::MAX);
        self.tables[process.key] = Table::default();
    }
}

impl Part for Descriptors {
    fn process_began(&mut self, process: &Process, _: Nanos) {
        self.tables.insert(process.key, Table::default());
    }

    fn process_gone(&mut self, process: &Process) {
        if let Some(table) = self.tables.remove(process.key) {
            table.add_totals_to(&mut self.past);
        }
    }

    fn restart_totals(&mut self, since: Nanos) {
        self.past = Traffic::default();
        for table in self.tables.values_mut() {
            table.clear_totals();
            table.restart(since);
        }
    }

    fn describe_process(&self, process: &Process, now: Nanos, out: &mut ProcessSnapshot) {
        out.conduct.descriptors = self.tables[process.key].describe(now);
    }

    fn describe_trace(&self, _: Nanos, out: &mut Snapshot) {
        let mut all = self.past.clone();
        for table in self.tables.values() {
            table.add_totals_to(&mut all);
        }
        out.io = all.rows();
    }
}
