//! Page faults, and the kind of each.
//!
//! The probe fires before the kernel has handled a fault, so its kind shows only afterwards: either
//! the thread's count of minor or of major faults rises, or it gets a signal for that address.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;

use slotmap::SecondaryMap;
use tracer_record::{Nanos, Pid, SigInfo};

use super::event::{FaultKind, What};
use super::events::{Events, Ticket};
use super::part::Part;
use super::role::Role;
use super::snapshot::{FaultRow, FaultSnapshot, Snapshot};
use super::thread::{Thread, ThreadKey};

/// Processes past this many are counted together.
const MAX_PROCESSES: usize = 4096;
/// The `si_code` of a SIGSEGV at an address where nothing is mapped.
const SEGV_MAPERR: i32 = 1;

#[derive(Default)]
pub struct Faults {
    threads: SecondaryMap<ThreadKey, ThreadFaults>,
    totals: BTreeMap<Option<Pid>, Totals>,
}

#[derive(Default)]
struct ThreadFaults {
    /// The kernel's minor and major counts for this thread, when we last heard.
    counts: Option<(u64, u64)>,
    pending: Option<Pending>,
}

/// A fault whose kind is yet to show.
pub struct Pending {
    pub addr: u64,
    pub role: Option<Role>,
    pub ticket: Option<Ticket>,
}

#[derive(Default)]
struct Totals {
    seen: BTreeMap<(Option<Role>, Option<FaultKind>), u64>,
    kernel_minor: Option<u64>,
    kernel_major: Option<u64>,
}

impl Faults {
    pub fn count(&mut self, thread: &Thread, role: Option<Role>, kind: Option<FaultKind>) {
        if thread.is_counted() {
            *self.totals_of(thread.pid).seen.entry((role, kind)).or_default() += 1;
        }
    }

    pub fn await_kind(&mut self, thread: &Thread, fault: Pending) {
        self.threads[thread.key].pending = Some(fault);
    }

    /// An attached thread's counts begin before the trace does, which `was_found` says.
    pub fn kernel_counts(
        &mut self,
        thread: &Thread,
        (minor, major): (u64, u64),
        was_found: bool,
        events: &mut Events,
    ) {
        let before = self.threads[thread.key].counts.replace((minor, major));
        let base = before.unwrap_or(if was_found { (minor, major) } else { (0, 0) });
        let (minor, major) = (minor.saturating_sub(base.0), major.saturating_sub(base.1));
        if thread.is_counted() {
            let totals = self.totals_of(thread.pid);
            totals.kernel_minor = Some(totals.kernel_minor.unwrap_or(0).saturating_add(minor));
            totals.kernel_major = Some(totals.kernel_major.unwrap_or(0).saturating_add(major));
        }
        let kind = match (before, minor, major) {
            (Some(_), _, 1..) => Some(FaultKind::Major),
            (Some(_), 1.., 0) => Some(FaultKind::Minor),
            // The kernel counts no fault that it refuses. The signal for it is still to come.
            (Some(_), 0, 0) => return,
            (None, ..) => None,
        };
        self.settle(thread, kind, events);
    }

    /// The kernel has raised this signal for the thread, which may be its answer to the last fault.
    pub fn signal_raised(&mut self, thread: &Thread, info: &SigInfo, events: &mut Events) {
        let Some(pending) = &self.threads[thread.key].pending else { return };
        if info.fault_addr() != Some(pending.addr) {
            return;
        }
        // The kernel reports a guard that was made by madvise as if nothing were mapped there.
        let is_unmapped = info.code() == SEGV_MAPERR && pending.role.is_none();
        let is_invalid = is_unmapped || info.signo() != libc::SIGSEGV;
        let kind = if is_invalid { FaultKind::Invalid } else { FaultKind::Protection };
        self.settle(thread, Some(kind), events);
    }

    /// No evidence will come of the thread's last fault, or after a loss it may be of a later one.
    pub fn give_up_waiting(&mut self, thread: &Thread, events: &mut Events) {
        self.settle(thread, None, events);
    }

    fn settle(&mut self, thread: &Thread, kind: Option<FaultKind>, events: &mut Events) {
        let Some(Pending { role, ticket, .. }) = self.threads[thread.key].pending.take() else {
            return;
        };
        self.count(thread, role, kind);
        if let Some(What::Fault { kind: held, .. }) =
            events.held(ticket).map(|event| &mut event.what)
        {
            *held = kind;
        }
    }

    fn totals_of(&mut self, pid: Pid) -> &mut Totals {
        let has_room = self.totals.len() < MAX_PROCESSES || self.totals.contains_key(&Some(pid));
        self.totals.entry(has_room.then_some(pid)).or_default()
    }
}

impl Part for Faults {
    fn thread_began(&mut self, thread: &Rc<Thread>, _: Nanos) {
        self.threads.insert(thread.key, ThreadFaults::default());
    }

    fn thread_gone(&mut self, thread: &Thread) {
        self.threads.remove(thread.key);
    }

    fn restart_totals(&mut self, _: Nanos) {
        self.totals.clear();
    }

    fn describe_trace(&self, _: Nanos, out: &mut Snapshot) {
        let Some(processes) = &mut out.faults else { return };
        for (&pid, totals) in &self.totals {
            let rows = totals.seen.iter().map(|(&(role, kind), &count)| FaultRow {
                role,
                kind: kind.map(FaultKind::name),
                count,
            });
            let mut seen: Vec<_> = rows.collect();
            seen.sort_by_key(|row| Reverse(row.count));
            processes.push(FaultSnapshot {
                pid,
                minor: totals.kernel_minor,
                major: totals.kernel_major,
                seen,
            });
        }
    }
}
