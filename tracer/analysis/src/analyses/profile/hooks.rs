//! What the profile does with each thing that the core announces.

use tracer_record::{Clocks, FoldedSwitches};
use tracer_syscall::Outcome;

use super::{EndedCall, Hot, Moment, Profile, Stretch, Totals, Track, add};
use crate::analyses::prelude::*;
use crate::model::activity::{Activity, Cause};

/// A pool's workers may queue at a lock while its holder waits for their next job. They are as idle as it is.
#[inline]
fn sleep_in(cx: &Context<'_>, thread: &Thread, call: &OpenCall) -> Activity {
    match Activity::asleep_in(Some(call.nr), &call.about) {
        Activity::Blocked(cause @ Cause::Wait(_))
            if cx.core.is_queued_for_work(cx.ts, thread, call) =>
        {
            Activity::Idle(cause)
        }
        asleep => asleep,
    }
}

impl Observer for Profile {
    fn process_began(&mut self, _: &mut Context<'_>, process: &Process, _: Option<&Process>) {
        self.hot.insert(process.key, Hot::default());
    }

    fn thread_began(&mut self, _: &mut Context<'_>, thread: &Rc<Thread>) {
        self.threads.insert(thread.key, Track::default());
    }

    fn thread_gone(&mut self, _: &mut Context<'_>, thread: &Rc<Thread>) {
        self.threads.remove(thread.key);
    }

    fn process_gone(&mut self, _: &mut Context<'_>, process: &Process) {
        self.hot.remove(process.key);
    }

    fn trace_began(&mut self, cx: &mut Context<'_>, session: &Session) {
        self.rate = if cx.core.wants.profile { session.sample_rate } else { 0 };
        self.sees_cpu_time = session.sees_cpu_samples;
        self.sees_sleeps = session.sees_switches;
        self.sees_run_queue = session.sees_switches && session.sees_wakes;
        self.sees_every_switch = cx.core.visibility.every_switch;
    }

    fn totals_restarted(&mut self, cx: &mut Context<'_>) {
        self.totals = Totals::default();
        self.hot.values_mut().for_each(|hot| *hot = Hot::default());
        // The time that each thread has been away so far is not to be counted.
        for thread in cx.core.threads.iter() {
            let track = &mut self.threads[thread.key];
            track.counted = Moment::of(cx, thread).away;
            track.spent_queued = track.counted.queued.wrapping_add(track.queued_correction);
        }
    }

    fn thread_in_doubt(&mut self, cx: &mut Context<'_>, thread: &Rc<Thread>, _: bool) {
        let track = &mut self.threads[thread.key];
        track.stretch = None;
        track.counted = Moment::of(cx, thread).away;
    }

    fn recorded(&mut self, _: &mut Context<'_>, record: &Record<'_>) {
        if let Fact::SamplesLost { count } = record.fact {
            add(&mut self.totals.lost, count);
        }
    }

    fn sampled(
        &mut self,
        cx: &mut Context<'_>,
        thread: &Rc<Thread>,
        stack: &Rc<Backtrace>,
        sample: Sample,
    ) {
        if !self.is_on() || matches!(sample.kind, SampleKind::Touch(_)) {
            return;
        }
        let asleep = match cx.core.calls.current(thread) {
            Some(call) => Activity::asleep_in(Some(call.nr), &call.about),
            None => Activity::asleep_in(sample.call, &About::Nothing),
        };
        self.sample(Moment::of(cx, thread), stack.clone(), sample, asleep, cx.events);
    }

    #[inline]
    fn call_entered(&mut self, cx: &mut Context<'_>, thread: &Rc<Thread>, _: &Entry<'_>) {
        if self.is_on() {
            self.end_stretch(Moment::of(cx, thread), cx.events);
        }
    }

    #[inline]
    fn call_ended(
        &mut self,
        cx: &mut Context<'_>,
        thread: &Rc<Thread>,
        call: Option<&OpenCall>,
        end: CallEnd<'_>,
    ) {
        if !self.is_on() {
            return;
        }
        let (at, core, outcome) = (Moment::of(cx, thread), cx.core, end.outcome());
        let Some(call) = call else { return self.end_stretch(at, cx.events) };
        let ended = EndedCall {
            nr: call.nr,
            cause: Cause::of(Some(call.nr), &call.about),
            asleep: sleep_in(cx, thread, call),
            entered: call.entered,
            time: at.ts.saturating_sub(call.entered.max(core.wants.since)),
            is_whole: outcome.is_some() && !call.was_found && call.entered >= core.wants.since,
            stack: call.backtrace.as_ref(),
        };
        let is_told_by_faults = matches!(&call.about, About::Memory(_, place) if core.visibility.growth_by_faults(place.role()));
        let has_grown = matches!(outcome, Some(Outcome::Value(_))) && !is_told_by_faults;
        self.count_call(at, ended, if has_grown { call.bytes_mapped() } else { 0 }, cx.events);
    }

    #[inline]
    fn switched_out(
        &mut self,
        cx: &mut Context<'_>,
        thread: &Rc<Thread>,
        _: SwitchReason,
        clocks: Option<Clocks>,
    ) {
        if !self.is_on() {
            return;
        }
        let at = Moment::of(cx, thread);
        if let Some(clocks) = clocks {
            self.correct_queued(at, clocks.runnable);
        }
        // Outside a call this begins a stretch, for which a sample may yet come.
        let track = &mut self.threads[thread.key];
        if cx.core.calls.current(thread).is_none() && track.stretch.is_none() {
            track.counted = at.away;
        }
    }

    #[inline]
    fn switched_in(&mut self, cx: &mut Context<'_>, thread: &Rc<Thread>, _: u16) {
        let is_over = |stretch: &Stretch| {
            stretch.kind == SampleKind::OffCpu || cx.core.calls.current(thread).is_none()
        };
        if self.is_on() && self.threads[thread.key].stretch.as_ref().is_some_and(is_over) {
            self.end_stretch(Moment::of(cx, thread), cx.events);
        }
    }

    fn switches_folded(
        &mut self,
        _: &mut Context<'_>,
        thread: &Rc<Thread>,
        switches: &FoldedSwitches,
    ) {
        let track = &mut self.threads[thread.key];
        track.queued_correction = track.queued_correction.wrapping_add(switches.queued);
    }

    fn ticked(&mut self, cx: &mut Context<'_>) {
        if !self.is_on() {
            return;
        }
        for thread in cx.core.threads.iter() {
            let at = Moment::of(cx, thread);
            if self.has_long_sleep_to_count(at) {
                if let Some(call) = cx.core.calls.current(thread) {
                    self.revise_sleep(thread, sleep_in(cx, thread, call));
                }
                self.count_stretch(at, cx.events);
            }
        }
    }

    /// A long sleep is sampled only once, so a dump needs its stack again.
    fn summarize_thread(&self, core: &Core, thread: &Thread, out: &mut SummaryWriter<'_>) {
        let sleep =
            self.threads[thread.key].stretch.as_ref().filter(|it| it.kind == SampleKind::Asleep);
        if let Some(stack) = out.id_of(sleep.map(|stretch| &stretch.stack)) {
            let call = core.calls.current(thread).map(|call| call.nr);
            let sample = Sample { kind: SampleKind::Asleep, call, weight: 1 };
            out.write(thread, Fact::Sample { stack, sample, sp: 0 });
        }
    }
}
