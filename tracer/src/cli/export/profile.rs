//! What the formats for a profile share.

use anyhow::{Result, ensure};
use tracer_analysis::model::{Model, ModelOptions, View, WeighedStack};
use tracer_capture::live::TracerExit;
use tracer_record::Nanos;
use tracer_views::Filtered;
use tracer_views::profile::{Stacks, Weight};

use super::Job;

/// A view that has had the whole profile.
pub struct Profiled<V> {
    pub exit: TracerExit,
    pub view: V,
    pub command: String,
    /// The length of the part of the trace that the profile covers.
    pub duration: Nanos,
    /// The warnings that the file is to carry.
    pub warnings: Vec<String>,
    totals: Vec<WeighedStack>,
}

impl Job<'_> {
    pub(super) fn profile<V: View>(&self, view: V) -> Result<Profiled<V>> {
        let (exit, model) =
            self.run(self.samples(), Filtered { filter: self.filter.clone(), view })?;
        let snapshot = model.snapshot();
        ensure!(
            snapshot.analyses.profile.sampling.is_some(),
            "the trace has no stack samples; trace or record with a --sample-rate above 0"
        );
        for warning in &snapshot.warnings {
            log::warn!("{warning}");
        }
        let totals = self.totals(&model);
        let (filtered, _) = model.view;
        Ok(Profiled {
            totals,
            exit,
            view: filtered.view,
            command: snapshot.command.join(" "),
            duration: snapshot.duration_ns,
            warnings: snapshot.warnings,
        })
    }

    fn samples(&self) -> ModelOptions {
        let samples = ModelOptions { profile: true, samples: true, ..self.events() };
        match self.weight.is_of_totals() {
            true => {
                ModelOptions { statistics: true, threads: self.filter.threads.clone(), ..samples }
            }
            false => samples,
        }
    }

    fn totals(&self, model: &Model<impl View>) -> Vec<WeighedStack> {
        match self.weight {
            Weight::Await => model.awaited_stacks(),
            Weight::Live => model.live_stacks(),
            Weight::Cpu | Weight::Blocked | Weight::Wall | Weight::Memory => Vec::new(),
        }
    }

    /// Reads the baseline's stacks. Call this before the subject is traced, so that a bad baseline
    /// costs no run.
    pub(super) fn baseline_stacks(&self) -> Result<Option<Stacks>> {
        let Some(path) = self.baseline else { return Ok(None) };
        let view =
            Filtered { filter: self.filter.clone(), view: Stacks::new(self.weight, self.grouping) };
        let mut model = Model::new(self.samples(), view);
        self.subject.open_baseline(path)?.redacted(self.redaction).drain(&mut model, |_, _| {})?;
        let snapshot = model.snapshot();
        ensure!(
            snapshot.analyses.profile.sampling.is_some(),
            "the baseline has no stack samples; record it with a --sample-rate above 0"
        );
        for warning in &snapshot.warnings {
            log::warn!("in the baseline, {warning}");
        }
        let totals = self.totals(&model);
        model.view.view.add_totals(totals);
        Ok(Some(model.view.view))
    }

    pub(super) fn stacks(&self) -> Result<Profiled<Stacks>> {
        let mut run = self.profile(Stacks::new(self.weight, self.grouping))?;
        run.view.add_totals(std::mem::take(&mut run.totals));
        run.check(run.view.is_empty(), run.view.dropped > 0);
        Ok(run)
    }
}

impl<V> Profiled<V> {
    pub fn check(&mut self, is_empty: bool, has_dropped: bool) {
        if is_empty {
            log::warn!("no sample has any of this weight; try --weight wall");
        }
        if has_dropped {
            let warning = "there were more stacks than the format is given room for; narrow them with --thread, --since or --until";
            log::warn!("{warning}");
            self.warnings.push(warning.into());
        }
    }
}
