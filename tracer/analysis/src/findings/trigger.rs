//! Ties what a daemon has saved a dump for to the finding that tells of it.
//!
//! The user has asked to hear of that stall, so it is a finding even below the thresholds of its rule.

use tracer_record::units::Span;
use tracer_record::{Nanos, Trigger, TriggerCause};

use super::{Case, Finding, Kind};
use crate::model::snapshot::{Addr, HolderRow, LockSnapshot};

impl<'a> Case<'a> {
    pub fn triggers(&self) -> impl Iterator<Item = &'a Trigger> {
        let pid = self.process.pid;
        self.snapshot.triggers.iter().filter(move |trigger| trigger.pid == pid)
    }

    /// The wait for this lock that has triggered the dump, if `holder` is to blame for one. With no
    /// `holder`, one that no single hold explains.
    pub fn trigger_at_lock(
        &self,
        lock: &LockSnapshot,
        holder: Option<&HolderRow>,
    ) -> Option<&'a Trigger> {
        self.triggers().find(|trigger| {
            matches!(trigger.cause, TriggerCause::LockWait { addr } if Addr(addr) == lock.addr)
                && lock.contention
                && holder_behind(trigger, lock).map(std::ptr::from_ref)
                    == holder.map(std::ptr::from_ref)
        })
    }
}

/// What is to blame for a stall has taken at least one part in this many of it.
pub const LEAST_PART: Nanos = 4;

pub fn overlap(trigger: &Trigger, began: Nanos, length: Nanos) -> Nanos {
    let end = began.saturating_add(length).min(trigger.began.saturating_add(trigger.length));
    end.saturating_sub(began.max(trigger.began))
}

fn holder_behind<'a>(trigger: &Trigger, lock: &'a LockSnapshot) -> Option<&'a HolderRow> {
    let least = trigger.length / LEAST_PART;
    let holds = lock.holders.iter().filter(|holder| !holder.doing.is_idle()).flat_map(|holder| {
        let recent = holder.recent.iter().map(|hold| (hold.began_ns, hold.length_ns));
        recent.chain([(holder.ts, holder.longest_ns)]).map(move |hold| (holder, hold))
    });
    // A row forgets a hold once it has had a longer one, which then has to stand for it.
    let candidates = holds.filter(|&(_, (began, length))| {
        length >= least && began.saturating_add(length) > trigger.began
    });
    let likeliest = candidates.max_by_key(|&(_, (began, length))| overlap(trigger, began, length));
    likeliest.map(|(holder, _)| holder)
}

impl Finding {
    pub(crate) fn triggered_by(mut self, stall: Option<&Trigger>) -> Self {
        if let Some(Trigger { began, length, .. }) = stall {
            self.is_trigger = true;
            let line = format!(
                "this dump was saved for it: a stall at {}, which had lasted {} when it was noticed",
                Span(*began),
                Span(*length)
            );
            self.evidence.insert(0, line);
        }
        self
    }

    /// The trigger of a dump that is saved because this finding has appeared.
    pub fn as_trigger(&self, now: Nanos) -> Trigger {
        let cause = TriggerCause::Finding {
            kind: self.kind.name().into(),
            function: self.function().cloned(),
        };
        Trigger { pid: self.pid, began: self.ts.unwrap_or(now), length: 0, cause }
    }
}

/// Marks the findings that have themselves triggered the dump. The rules have marked those of stalls.
pub fn mark(triggers: &[Trigger], findings: &mut [Finding]) {
    for trigger in triggers {
        let function = match &trigger.cause {
            TriggerCause::Killed => None,
            TriggerCause::Finding { function, .. } => function.as_ref(),
            TriggerCause::LockWait { .. }
            | TriggerCause::WorkerStall { .. }
            | TriggerCause::SlowRequest => continue,
        };
        let is_its_kind = |found: Kind| match &trigger.cause {
            TriggerCause::Finding { kind, .. } => Kind::named(kind) == Some(found),
            _ => matches!(found, Kind::Crash | Kind::StackOverflow),
        };
        let alike = findings.iter_mut().filter(|it| it.pid == trigger.pid && is_its_kind(it.kind));
        let distance = |finding: &&mut Finding| {
            (finding.function() != function, finding.ts.map(|ts| ts.abs_diff(trigger.began)))
        };
        if let Some(finding) = alike.min_by_key(distance).filter(|finding| !finding.is_trigger) {
            finding.is_trigger = true;
            finding.evidence.insert(0, "this dump was saved for it".into());
        }
    }
}
