//! Chooses the calls to tamper with, where `--thread`, `--task`, `--role` or `-P` narrows them.

use anyhow::Result;
use tracer_analysis::model::{Model, ModelOptions};
use tracer_capture::injection::Arbiter;
use tracer_record::{Record, Sink, Tid};
use tracer_views::Filter;

/// Chooses by the verb's filter. The verb's own model may be behind a pager or on another thread, so
/// this has one to itself.
pub struct ByFilter {
    model: Model<()>,
    filter: Filter,
}

impl ByFilter {
    /// Returns `None` if the filter would choose every call.
    pub fn new(filter: Filter) -> Option<Self> {
        let is_narrowed =
            !filter.threads.is_empty() || !filter.roles.is_empty() || !filter.paths.is_empty();
        is_narrowed.then(|| Self { model: Model::new(ModelOptions::default(), ()), filter })
    }
}

impl Sink for ByFilter {
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        self.model.record(record)
    }
}

impl Arbiter for ByFilter {
    fn chooses_call_of(&self, tid: Tid) -> bool {
        self.model.preview(tid).is_some_and(|(event, role)| self.filter.admits_entry(&event, role))
    }
}
