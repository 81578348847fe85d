//! Chooses the events to show. It comes after the model, so it can never change a role.

use anyhow::Result;

use crate::model::{Call, Event, Phase, Role, ThreadFilter, View, What, Who};
use crate::record::{Nanos, Sysno};
use crate::syscall::{Outcome, Selection};

#[derive(Clone, Debug)]
pub struct Filter {
    pub calls: Selection,
    pub faults: bool,
    /// Bit N - 1 for signal N.
    pub signals: u64,
    /// Spawns, execs, renames and exits.
    pub lifecycle: bool,
    /// Show only the calls that succeeded, or only those that failed.
    pub success: Option<bool>,
    /// Show only the calls that are known to have taken longer.
    pub slower_than: Option<Nanos>,
    pub threads: ThreadFilter,
    /// Empty for all.
    pub roles: Vec<Role>,
}

impl Filter {
    #[inline]
    pub fn admits(&self, event: &Event) -> bool {
        let is_for_all = matches!(event.what, What::Gauges(_) | What::Released);
        self.admits_kind(event)
            && (is_for_all || event.who.as_ref().is_none_or(|who| self.admits_thread(who)))
    }

    /// Whichever thread it is of.
    #[inline]
    pub(super) fn admits_kind(&self, event: &Event) -> bool {
        let is_wanted = match &event.what {
            // Loss is shown whatever else is.
            What::Begin(_)
            | What::Window { .. }
            | What::Tick
            | What::Lost { .. }
            | What::Finish(_)
            | What::Gauges(_)
            | What::Transition(_)
            | What::Released => return true,
            _ if !self.threads.matches_task(event.who.as_ref().and_then(Who::task_id))
                && !self.is_step_of_chosen_task(event) =>
            {
                return false;
            }
            What::Spent(_) => return true,
            What::TaskStep { .. } => !self.judges_by_the_end(),
            What::Call(call) => {
                self.calls.has(call.nr)
                    && self.success.is_none_or(|wanted| succeeded(call) == Some(wanted))
                    && self
                        .slower_than
                        .is_none_or(|limit| ended_after(call, event.ts) > Some(limit))
            }
            What::SwitchOut { .. } | What::SwitchIn { .. } | What::Wake { .. } => {
                // Switches would bury the calls that are asked for.
                if self.judges_by_the_end() {
                    Self::names_switches(&self.calls)
                } else {
                    self.calls.switches()
                }
            }
            What::Fault { .. } => self.faults,
            What::Signal { info, .. } => self
                .signals
                .checked_shr(info.signo().wrapping_sub(1) as u32)
                .is_none_or(|bits| bits & 1 == 1),
            What::Spawn
            | What::Found(_)
            | What::Rename { .. }
            | What::Exec { .. }
            | What::End { .. } => self.lifecycle,
        };
        is_wanted
            && (self.roles.is_empty()
                || event.role().is_some_and(|role| self.roles.contains(&role)))
    }

    fn is_step_of_chosen_task(&self, event: &Event) -> bool {
        matches!(&event.what, What::TaskStep { task, .. } if self.threads.matches_task(Some(task.id)))
    }

    /// Whether it takes a call's end to tell if the call is shown.
    pub fn judges_by_the_end(&self) -> bool {
        self.success.is_some() || self.slower_than.is_some()
    }

    #[inline]
    pub(super) fn admits_thread(&self, who: &Who) -> bool {
        self.threads.matches(who.name(), who.tid)
    }

    /// Whether `%sched` was asked for by name. `all` and `!SET` have switches too, but unlike a list
    /// of names they also have the numbers that no call has.
    pub fn names_switches(calls: &Selection) -> bool {
        calls.switches() && !calls.has(Sysno::Native(u32::MAX))
    }
}

fn succeeded(call: &Call) -> Option<bool> {
    match call.outcome()? {
        Outcome::Value(_) => Some(true),
        Outcome::Error(_) => Some(false),
        Outcome::Restart(_) => None,
    }
}

/// How long it was seen to last, once it is over. `ts` is the time of its event.
fn ended_after(call: &Call, ts: Nanos) -> Option<Nanos> {
    let end =
        call.exit.as_ref().map(|exit| exit.ts).or((call.phase == Phase::Resumed).then_some(ts))?;
    Some(end.saturating_sub(call.entered))
}

pub struct Filtered<V> {
    pub filter: Filter,
    pub view: V,
}

impl<V: View> View for Filtered<V> {
    #[inline]
    fn event(&mut self, event: &Event) -> Result<()> {
        match &event.what {
            _ if !self.filter.admits(event) => Ok(()),
            // Its first half was held back, because how it would end was not known.
            What::Call(call @ Call { phase: Phase::Resumed, .. })
                if self.filter.judges_by_the_end() =>
            {
                let what = What::Call(Call { phase: Phase::Whole, ..call.clone() });
                self.view.event(&Event { ts: call.entered, what, ..event.clone() })
            }
            _ => self.view.event(event),
        }
    }

    fn flush(&mut self) -> Result<()> {
        self.view.flush()
    }
}
