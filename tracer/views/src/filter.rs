//! Chooses the events to show. It comes after the model, so it can never change a role.

use anyhow::Result;
use tracer_analysis::model::{Call, Event, Phase, Role, ThreadFilter, View, What, Who};
use tracer_record::escape::Escaped;
use tracer_record::units::{Count, Span};
use tracer_record::{Nanos, RingOperation, Sysno};
use tracer_syscall::{self as syscall, Outcome, Selection, nr};

use super::SIGNALS;

#[derive(Clone, Debug)]
pub struct Filter {
    pub calls: Selection,
    pub faults: bool,
    /// The signals to show, with bit N - 1 for signal N.
    pub signals: u64,
    /// Whether to show spawns, execs, renames and exits.
    pub lifecycle: bool,
    pub statuses: Statuses,
    /// Show only the calls that are given one of these paths, or a descriptor of one. Empty for all.
    pub paths: Vec<Vec<u8>>,
    /// Show only the launched command's first thread, as strace does without `-f`.
    pub first_thread_only: bool,
    /// Show only the calls that are known to have taken longer.
    pub slower_than: Option<Nanos>,
    pub threads: ThreadFilter,
    /// Show only the events with one of these roles. Empty for all.
    pub roles: Vec<Role>,
}

/// How a call must end to be shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Statuses {
    pub successful: bool,
    pub failed: bool,
    /// The call never returned, or was not seen to.
    pub unfinished: bool,
}

impl Statuses {
    pub const ALL: Self = Self { successful: true, failed: true, unfinished: true };
    pub const NONE: Self = Self { successful: false, failed: false, unfinished: false };
    pub const SUCCESSFUL: Self = Self { successful: true, ..Self::NONE };
    pub const FAILED: Self = Self { failed: true, ..Self::NONE };

    fn admit(self, call: &Call) -> bool {
        match call.outcome() {
            _ if self == Self::ALL => true,
            Some(outcome) => self.admit_outcome(outcome),
            // A call that is under way may yet end in any way.
            None => self.unfinished && call.phase != Phase::Unfinished,
        }
    }

    fn admit_outcome(self, outcome: Outcome) -> bool {
        match outcome {
            Outcome::Value(_) => self.successful,
            Outcome::Error(_) => self.failed,
            Outcome::Restart(_) => self.unfinished,
        }
    }
}

/// Every event but page faults.
impl Default for Filter {
    fn default() -> Self {
        Self {
            calls: Selection::all(),
            faults: false,
            signals: u64::MAX,
            lifecycle: true,
            statuses: Statuses::ALL,
            paths: Vec::new(),
            first_thread_only: false,
            slower_than: None,
            threads: ThreadFilter::default(),
            roles: Vec::new(),
        }
    }
}

impl Filter {
    /// Each way in which the filter narrows a trace, in words.
    pub fn describe(&self) -> Vec<String> {
        fn only(what: &str, items: impl Iterator<Item = impl ToString>) -> Option<String> {
            let items: Vec<_> = items.map(|item| item.to_string()).collect();
            (!items.is_empty()).then(|| format!("{what}: only {}", items.join(", ")))
        }
        let Statuses { successful, failed, unfinished } = self.statuses;
        let ends = [(successful, "successful"), (failed, "failed"), (unfinished, "unfinished")];
        let ends = ends.into_iter().filter(|&(is_in, _)| is_in && self.statuses != Statuses::ALL);
        let is_hidden = |signo: &i32| self.signals >> (signo - 1) & 1 == 0;
        let hidden = SIGNALS.filter(is_hidden).count();
        [
            only("threads", self.threads.each().iter()),
            only("tasks", self.threads.tasks().iter()),
            only("requests", self.threads.endpoints().iter()),
            (!self.calls.has_every_call()).then(|| format!("calls: {}", self.calls.describe())),
            only("calls", ends.map(|(_, name)| format!("{name} ones"))),
            self.slower_than.map(|limit| format!("calls: only those over {}", Span(limit))),
            only("paths", self.paths.iter().map(|path| Escaped(path))),
            only("roles", self.roles.iter()),
            (hidden > 0).then(|| format!("signals: all but {}", Count(hidden as u64, "kind"))),
        ]
        .into_iter()
        .flatten()
        .collect()
    }

    #[inline]
    pub fn admits(&self, event: &Event) -> bool {
        let is_for_all = matches!(event.what, What::Gauges(_) | What::Released);
        self.admits_kind(event)
            && (is_for_all || event.who.as_ref().is_none_or(|who| self.admits_thread(who)))
    }

    /// Whether this kind of event is shown, whichever thread it is of.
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
            _ if event.who.as_ref().is_some_and(|who| !who.is_in_chosen_request) => return false,
            What::Spent(_) => return true,
            What::TaskStep { .. } => !self.judges_by_the_end(),
            What::Call(call) => {
                self.calls.has(call.nr)
                    && self.statuses.admit(call)
                    && self.admits_paths(call)
                    && self
                        .slower_than
                        .is_none_or(|limit| ended_after(call, event.ts) > Some(limit))
            }
            What::Ring(operation) => self.admits_ring_operation(operation),
            What::SwitchOut { .. } | What::SwitchIn { .. } | What::Wake { .. } => {
                // Switches would bury the calls that are asked for.
                if self.judges_by_the_end() || !self.paths.is_empty() {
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
        // A call that was chosen for its role, and then not made, never gets one.
        let is_tampered = matches!(&event.what, What::Call(call) if call.tampering.is_any());
        is_wanted && (self.roles.is_empty() || is_tampered || self.admits_role(event.role()))
    }

    /// Whether a call would be shown that has yet to be made, and is expected to have `role`.
    pub fn admits_entry(&self, event: &Event, role: Option<Role>) -> bool {
        let (What::Call(call), Some(who)) = (&event.what, &event.who) else { return false };
        self.admits_thread(who)
            && self.threads.matches_task(who.task_id())
            && self.admits_paths(call)
            && self.admits_role(role)
    }

    fn admits_role(&self, role: Option<Role>) -> bool {
        self.roles.is_empty() || role.is_some_and(|role| self.roles.contains(&role))
    }

    fn admits_paths(&self, call: &Call) -> bool {
        self.paths.is_empty() || call.raw().touches(&self.paths)
    }

    /// The operations of an io_uring are selected with the call that submits them.
    fn admits_ring_operation(&self, operation: &RingOperation) -> bool {
        let has_ended_as_wanted = || {
            !operation.is_submission
                && self.statuses.admit_outcome(syscall::outcome(operation.result.into()))
                && self.slower_than.is_none_or(|limit| operation.took > limit)
        };
        self.calls.has(nr::IO_URING_ENTER)
            && self.paths.is_empty()
            && (!self.judges_by_the_end() || has_ended_as_wanted())
    }

    fn is_step_of_chosen_task(&self, event: &Event) -> bool {
        matches!(&event.what, What::TaskStep { task, .. } if self.threads.matches_task(Some(task.id)))
    }

    /// Whether it takes a call's end to tell if the call is shown.
    pub fn judges_by_the_end(&self) -> bool {
        self.statuses != Statuses::ALL || self.slower_than.is_some()
    }

    #[inline]
    pub(super) fn admits_thread(&self, who: &Who) -> bool {
        self.threads.matches(who.name(), who.tid)
            && (!self.first_thread_only || who.thread.is_first())
    }

    /// Whether `%sched` was asked for by name. `all` and `!SET` have switches too, but unlike a list
    /// of names they also have the numbers that no call has.
    pub fn names_switches(calls: &Selection) -> bool {
        calls.switches() && !calls.has(Sysno::Native(u32::MAX))
    }
}

/// How long a call was seen to last, once it is over. `ts` is the time of its event.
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
