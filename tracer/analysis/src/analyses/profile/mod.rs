//! Where the time goes, by stack.
//!
//! A sample of the timer is one period of CPU time. Any other sample only gives a stack and a weight
//! to a stretch of a thread's life: a call, or a time away from the CPU outside one. How much of that
//! stretch was sleep, and how much run queue, is read off the scheduler's clocks at its two ends.
//!
//! In a light trace a stack is copied as its thread leaves the CPU, which delays the thread's return.
//! Times its weight, that delay would be most of the run-queue time. But each thread's true total is
//! known, so its samples share out no more than that.

#[cfg(test)]
mod accounting_tests;
mod call_sites;
mod functions;
mod hooks;
mod hot;
pub mod on_cpu;
mod output;
pub mod page_faults;
#[cfg(test)]
mod tests;

use call_sites::CallSites;
use call_sites::EndedCall;
use functions::{Functions, add};
use hot::Hot;
pub use output::*;

use crate::analyses::prelude::*;
use crate::model::activity::{Activity, Cause, Spent};
use crate::model::events::Events;
use crate::model::sched::OffCpuTime;

const SECOND: Nanos = 1_000_000_000;

#[derive(Default)]
pub struct Profile {
    /// Zero unless the trace has a profile, and it is wanted.
    rate: u32,
    sees_cpu_time: bool,
    sees_sleeps: bool,
    /// That takes wake-ups, and a stack at a preemption.
    sees_run_queue: bool,
    sees_every_switch: bool,
    threads: SecondaryMap<ThreadKey, Track>,
    hot: SecondaryMap<ProcessKey, Hot>,
    totals: Totals,
}

/// The totals of the threads that `--thread` selects.
#[derive(Default)]
struct Totals {
    functions: Functions,
    calls: CallSites,
    samples: u64,
    cut: u64,
    lost: u64,
    without_lines: u64,
    without_names: u64,
    inferred: u64,
    cpu: Nanos,
    blocked: Nanos,
    idle: Nanos,
    undecided: Nanos,
    queued: Nanos,
}

#[derive(Default)]
struct Track {
    /// The scheduler's clocks when the present stretch began, or was last counted.
    counted: OffCpuTime,
    stretch: Option<Stretch>,
    /// What to add, wrapping, to its run-queue time in [`OffCpuTime`] to get the kernel's count, which has folds too.
    queued_correction: Nanos,
    /// What the kernel's count had reached before ours began.
    queued_base: Option<Nanos>,
    /// How much of all its run-queue time has been given to stacks.
    spent_queued: Nanos,
}

struct Stretch {
    stack: Rc<Backtrace>,
    kind: SampleKind,
    weight: u64,
    /// What the time that it sleeps counts as.
    asleep: Activity,
}

/// A thread at one moment, with the scheduler's clocks for it.
#[derive(Clone, Copy)]
struct Moment<'a> {
    ts: Nanos,
    thread: &'a Rc<Thread>,
    away: OffCpuTime,
}

impl<'a> Moment<'a> {
    #[inline]
    fn of(cx: &Context<'_>, thread: &'a Rc<Thread>) -> Self {
        Self { ts: cx.ts, thread, away: cx.core.sched.off_cpu(thread, cx.ts) }
    }
}

impl Profile {
    /// Without a profile, the hooks that would keep one do nothing.
    #[inline]
    fn is_on(&self) -> bool {
        self.rate > 0
    }

    /// `asleep` is what it would be for the thread to sleep now.
    fn sample(
        &mut self,
        at: Moment<'_>,
        stack: Rc<Backtrace>,
        sample: Sample,
        asleep: Activity,
        events: &mut Events,
    ) {
        if at.thread.is_counted() {
            self.totals.count_sample(&stack);
        }
        let (kind, weight) = (sample.kind, sample.weight.into());
        let activity = match kind {
            SampleKind::User => Activity::User,
            SampleKind::Kernel => Activity::Kernel(sample.call.map_or(Cause::Fault, Cause::Call)),
            SampleKind::Interrupt => Activity::Interrupt,
            SampleKind::Touch(_) => return,
            // A later sample of the same stretch replaces an earlier one: a long sleep is sure to be
            // sampled, whatever its odds were when it began.
            SampleKind::Call | SampleKind::OffCpu | SampleKind::Asleep => {
                if kind == SampleKind::OffCpu {
                    self.end_stretch(at, events);
                }
                self.threads[at.thread.key].stretch = Some(Stretch { stack, kind, weight, asleep });
                return;
            }
        };
        let spent = Spent { activity, amount: weight * (SECOND / u64::from(self.rate)) };
        self.hot[at.thread.process.key].add(&stack, spent);
        self.totals.spend(at, &stack, spent, events);
    }

    /// `growth` is how much memory the call has added.
    #[inline]
    fn count_call(
        &mut self,
        at: Moment<'_>,
        call: EndedCall<'_>,
        growth: u64,
        events: &mut Events,
    ) {
        self.revise_sleep(at.thread, call.asleep);
        let stretch = self.threads[at.thread.key].stretch.as_ref();
        let call =
            EndedCall { stack: stretch.map(|stretch| &stretch.stack).or(call.stack), ..call };
        if at.thread.is_counted() {
            self.totals.calls.rank(at.thread, &call);
        }
        let Some(Stretch { stack, weight, .. }) = stretch else { return };
        if at.thread.is_counted() {
            self.totals.calls.add_sample(&call, *weight);
        }
        self.totals.spend(
            at,
            stack,
            Spent { activity: Activity::Growth, amount: growth.saturating_mul(*weight) },
            events,
        );
        self.end_stretch(at, events);
    }

    #[inline]
    fn end_stretch(&mut self, at: Moment<'_>, events: &mut Events) {
        let track = &mut self.threads[at.thread.key];
        // Most calls have no sample.
        if track.stretch.is_none() {
            track.counted = at.away;
            return;
        }
        self.count_stretch(at, events);
        self.threads[at.thread.key].stretch = None;
    }

    /// What a wait for a lock counts as depends on its holder, who may be known only later.
    #[inline]
    fn revise_sleep(&mut self, thread: &Thread, asleep: Activity) {
        if let Some(stretch) = &mut self.threads[thread.key].stretch {
            stretch.asleep = asleep;
        }
    }

    /// A sleep that may never end is counted as it goes. This says whether it is time for that.
    fn has_long_sleep_to_count(&self, at: Moment<'_>) -> bool {
        let track = &self.threads[at.thread.key];
        let is_long =
            track.stretch.as_ref().is_some_and(|stretch| stretch.kind == SampleKind::Asleep);
        is_long && at.away.blocked.saturating_sub(track.counted.blocked) >= SECOND
    }

    /// `queued` is the kernel's count of the thread's time in run queues.
    #[inline]
    fn correct_queued(&mut self, at: Moment<'_>, queued: Nanos) {
        let track = &mut self.threads[at.thread.key];
        let ours = at.away.queued.wrapping_add(track.queued_correction);
        let base = *track.queued_base.get_or_insert(queued.wrapping_sub(ours));
        track.queued_correction = queued.wrapping_sub(base).wrapping_sub(at.away.queued);
    }

    fn count_stretch(&mut self, at: Moment<'_>, events: &mut Events) {
        let track = &mut self.threads[at.thread.key];
        let before = std::mem::replace(&mut track.counted, at.away);
        let Some(Stretch { stack, weight, asleep, .. }) = &track.stretch else { return };
        let blocked = at.away.blocked.saturating_sub(before.blocked).saturating_mul(*weight);
        let mut queued = at.away.queued.saturating_sub(before.queued).saturating_mul(*weight);
        if !self.sees_every_switch {
            let in_all = at.away.queued.wrapping_add(track.queued_correction);
            queued = queued.min(in_all.saturating_sub(track.spent_queued));
            add(&mut track.spent_queued, queued);
        }
        for (activity, amount) in [(*asleep, blocked), (Activity::Queued, queued)] {
            self.totals.spend(at, stack, Spent { activity, amount }, events);
        }
    }
}

impl Totals {
    fn count_sample(&mut self, stack: &Backtrace) {
        let site = stack.site_or_innermost();
        self.samples += 1;
        self.cut += u64::from(stack.is_cut);
        self.without_lines +=
            u64::from(site.is_some_and(|site| site.line.is_none() && site.is_rust()));
        let is_nameless = site.is_some_and(|site| site.function.is_none());
        let has_labels = stack.frames.iter().any(|frame| frame.is_inferred && !frame.inlined);
        self.without_names += u64::from(is_nameless && !has_labels);
        self.inferred += u64::from(has_labels);
    }

    fn spend(&mut self, at: Moment<'_>, stack: &Rc<Backtrace>, spent: Spent, events: &mut Events) {
        if spent.amount == 0 {
            return;
        }
        events.spent(at.ts, at.thread, stack, spent);
        if !at.thread.is_counted() {
            return;
        }
        let total = match spent.activity {
            Activity::User | Activity::Kernel(_) | Activity::Interrupt => &mut self.cpu,
            Activity::Blocked(_) => &mut self.blocked,
            Activity::Idle(_) => &mut self.idle,
            Activity::Undecided => &mut self.undecided,
            Activity::Queued => &mut self.queued,
            Activity::Growth => return,
        };
        add(total, spent.amount);
        self.functions.add(stack, spent);
    }
}

impl Analysis for Profile {
    type Process = CpuProfile;
    type Report = ProfileReport;

    fn describe_process(&self, _: &Core, process: &Process, _: Nanos) -> CpuProfile {
        self.hot[process.key].describe()
    }

    fn report(
        &self,
        core: &Core,
        _: Nanos,
        _: Vec<&mut CpuProfile>,
        warnings: &mut Vec<String>,
    ) -> ProfileReport {
        if !self.is_on() {
            return ProfileReport::default();
        }
        let totals = &self.totals;
        let mut sampling = Sampling {
            rate: self.rate,
            samples: totals.samples,
            cut: totals.cut,
            lost: totals.lost,
            dropped: totals.calls.dropped,
            unlisted_functions: 0,
            without_lines: totals.without_lines,
            without_names: totals.without_names,
            inferred: totals.inferred,
            cpu_ns: self.sees_cpu_time.then_some(totals.cpu),
            blocked_ns: self.sees_sleeps.then_some(totals.blocked),
            idle_ns: self.sees_sleeps.then_some(totals.idle),
            undecided_ns: self.sees_sleeps.then_some(totals.undecided),
            runnable_ns: self.sees_run_queue.then_some(totals.queued),
        };
        let functions = Some(totals.functions.rows(&mut sampling));
        warnings.extend(sampling.warning());
        ProfileReport {
            sampling: Some(sampling),
            source_files: functions.as_deref().map(FileRow::all_of),
            functions,
            call_sites: core.visibility.call_boundaries.then(|| totals.calls.rows()),
            slowest: Some(totals.calls.slowest()),
        }
    }
}
