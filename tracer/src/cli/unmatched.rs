//! Says when a filter or an injection has matched nothing. An empty trace would otherwise
//! look like a program that did nothing.

use anyhow::Result;
use tracer_analysis::model::{Event, Role, ThreadFilter, View, What};
use tracer_record::{Nanos, TaskId};
use tracer_views::{Filter, Statuses};

use super::select::Select;

/// A view that sees every event, before the filter does.
pub struct Unmatched {
    filter: Filter,
    since: Nanos,
    /// The filter's globs, roles and tasks that have yet to match.
    threads: Vec<ThreadFilter>,
    roles: Vec<Role>,
    tasks: Vec<TaskId>,
    awaits_request: bool,
    awaits_injection: bool,
    has_seen_any: bool,
    has_admitted_any: bool,
}

impl Unmatched {
    pub fn new(filter: &Filter, select: &Select, since: Nanos) -> Self {
        Self {
            filter: filter.clone(),
            since,
            threads: filter.threads.each(),
            roles: filter.roles.clone(),
            tasks: filter.threads.tasks().to_vec(),
            awaits_request: filter.threads.chooses_endpoints(),
            awaits_injection: !select.injections().is_empty(),
            has_seen_any: false,
            has_admitted_any: false,
        }
    }

    fn has_matched_each(&self) -> bool {
        self.threads.is_empty()
            && self.roles.is_empty()
            && self.tasks.is_empty()
            && !self.awaits_request
    }

    /// Warns of whatever has not matched. Call this once the trace has ended.
    pub fn report(&self) {
        // With no event at all, the filter is not to blame.
        if !self.has_seen_any {
            return;
        }
        if self.awaits_injection {
            log::warn!("-e inject: no call was tampered with; check its name and when=");
        }
        for glob in &self.threads {
            warn_of_thread(glob);
        }
        self.tasks.iter().copied().for_each(warn_of_task);
        if self.awaits_request {
            warn_of_endpoints();
        }
        for role in &self.roles {
            log::warn!("--role {}: no event has that role", role.name());
        }
        if self.has_admitted_any || !self.has_matched_each() {
            return;
        }
        let is_narrowed = !self.filter.threads.is_empty() || !self.filter.roles.is_empty();
        match self.filter.statuses {
            _ if !self.filter.paths.is_empty() => {
                log::warn!("-P: no selected call was given that path")
            }
            Statuses::SUCCESSFUL => log::warn!("-z: no selected call succeeded"),
            Statuses::FAILED => log::warn!("-Z: no selected call failed"),
            _ if self.filter.slower_than.is_some() => {
                log::warn!("--slower-than: no selected call took that long")
            }
            _ if is_narrowed => log::warn!("no event matches -e, --thread and --role together"),
            _ => {}
        }
    }
}

pub fn warn_of_thread(glob: &ThreadFilter) {
    log::warn!("--thread '{glob}' matches no thread; a plain `tracer report` lists their names");
}

pub fn warn_of_endpoints() {
    log::warn!("--endpoint matches no request; `tracer report --only requests` lists their names");
}

pub fn warn_of_task(id: TaskId) {
    log::warn!("--task {id}: no such task was seen; `tracer report --only tasks` lists them");
}

impl View for Unmatched {
    #[inline]
    fn event(&mut self, event: &Event) -> Result<()> {
        let is_tampered = matches!(&event.what, What::Call(call) if call.tampering.is_any());
        self.awaits_injection &= !is_tampered;
        let is_settled = self.has_admitted_any && self.has_matched_each();
        if is_settled || event.ts < self.since {
            return Ok(());
        }
        let Some(who) = &event.who else { return Ok(()) };
        self.awaits_request &=
            !who.is_in_chosen_request || !matches!(event.what, What::Call(_) | What::Spent(_));
        self.tasks.retain(|&id| who.task_id() != Some(id));
        if matches!(
            event.what,
            What::Gauges(_) | What::Transition(_) | What::Spent(_) | What::Released
        ) {
            return Ok(());
        }
        self.has_seen_any = true;
        self.threads.retain(|glob| !glob.matches(who.name(), who.tid));
        // A call that was tampered with was chosen for its role, though it may never have got one.
        self.roles.retain(|&role| event.role() != Some(role) && !is_tampered);
        // Exits and signals pass -z, -Z and --slower-than, but are not what those are given for.
        let seeks_calls = self.filter.judges_by_the_end() || !self.filter.paths.is_empty();
        let is_sought = !seeks_calls || matches!(event.what, What::Call(_));
        self.has_admitted_any |= is_sought && self.filter.admits(event);
        Ok(())
    }
}
