//! Page faults, and the kind of each.

use super::Role;
use super::event::{About, FaultKind, What};
use super::lookahead::Ticket;
use super::memory::Operation;
use super::memory::roles::main_stack;
use super::state::{Epoch, Task, World};
use crate::record::{Access, Nanos};

#[derive(Default)]
pub struct Faults {
    /// The kernel's minor and major counts for this thread, when we last heard.
    totals: Option<(u64, u64)>,
    /// A fault that will turn out minor or major.
    pending: Option<(Option<Ticket>, Option<Role>, Epoch)>,
}

impl Task {
    pub fn fault(
        &mut self,
        world: &mut World,
        ts: Nanos,
        addr: u64,
        access: Option<Access>,
        present: Option<bool>,
        major: Option<bool>,
    ) {
        main_stack::reached(&mut self.image.borrow_mut().memory, ts, addr);
        let place = self.place_of_fault(addr);
        let kind = match major {
            Some(major) => Some(if major { FaultKind::Major } else { FaultKind::Minor }),
            // A fault on a present page that is allowed is a copy on write, which reads nothing.
            None => {
                self.refusal(addr, access).or((present == Some(true)).then_some(FaultKind::Minor))
            }
        };
        let role = place.as_ref().map(|place| place.role());
        let about = place.map_or(About::Nothing, |place| About::Memory(Operation::Mention, place));
        let ticket = world.show(ts, &self.thread, || (What::Fault { addr, access, kind }, about));
        match kind {
            Some(_) => world.stats.count_fault(self.thread.pid, role, kind),
            None => self.faults.pending = Some((ticket, role, world.epoch)),
        }
    }

    /// Why the kernel will not let this access through, if it will not.
    fn refusal(&self, addr: u64, access: Option<Access>) -> Option<FaultKind> {
        let memory = &self.image.borrow().memory;
        let Some((_, span)) = memory.space.at(addr) else {
            return memory.is_whole.then_some(FaultKind::Invalid);
        };
        let is_allowed = match access {
            Some(Access::Write) => span.prot.writable(),
            Some(Access::Execute) => span.prot.executable(),
            _ => span.prot.readable(),
        };
        (span.fenced || !is_allowed).then_some(FaultKind::Protection)
    }

    pub fn fault_totals(&mut self, world: &mut World, minor: u64, major: u64) {
        let before = self.faults.totals.replace((minor, major));
        // An attached thread's counts begin before the trace does.
        let base = before.or((!self.stats.was_found).then_some((0, 0))).unwrap_or((minor, major));
        let (minor, major) = (minor.saturating_sub(base.0), major.saturating_sub(base.1));
        world.stats.add_kernel_faults(self.thread.pid, minor, major);
        let Some((ticket, role, epoch)) = self.faults.pending.take() else { return };
        let kind = if major > 0 {
            Some(FaultKind::Major)
        } else {
            (minor > 0).then_some(FaultKind::Minor)
        };
        let kind = kind.filter(|_| before.is_some() && epoch == world.epoch);
        world.stats.count_fault(self.thread.pid, role, kind);
        if let Some(What::Fault { kind: held, .. }) =
            ticket.and_then(|ticket| world.lookahead.held(ticket)).map(|event| &mut event.what)
        {
            *held = kind;
        }
    }
}
