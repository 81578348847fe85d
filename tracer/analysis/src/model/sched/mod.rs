//! Each thread's [`State`] in the scheduler, from its switches and wake-ups.
//!
//! Every change goes through [`Scheduler::enter`], which both counts the time and tells the views.
//! A preempted thread is runnable, so its time until it is back is run-queue wait, just as after a
//! wake-up.

mod totals;

use std::rc::Rc;

use rustc_hash::FxHashMap;
use slotmap::SecondaryMap;
use totals::{Demand, ThreadTotals, TraceTotals};
use tracer_record::{Clocks, FoldedSwitches, FoundState, Nanos, SwitchReason};

use super::about::About;
use super::backtrace::Backtrace;
use super::event::What;
use super::events::Events;
use super::part::Part;
use super::snapshot::{ProcessSnapshot, Snapshot, ThreadSnapshot, ThreadState};
use super::state::{Queued, Rival, State};
use super::thread::{Process, ProcessKey, Thread, ThreadKey, Who};

pub struct Scheduler {
    threads: SecondaryMap<ThreadKey, Track>,
    demand: SecondaryMap<ProcessKey, Demand>,
    /// The thread that was last seen to take each CPU.
    cpus: FxHashMap<u16, ThreadKey>,
    /// The totals of the selected threads that have gone.
    gone: TraceTotals,
    sees_switches: bool,
    counts: bool,
    since: Nanos,
    /// The changes of state that are yet to be announced, in order.
    pub changes: Vec<(Nanos, Rc<Thread>, State)>,
}

struct Track {
    thread: Rc<Thread>,
    state: State,
    since: Nanos,
    /// The last moment at which `state` is sure to have held.
    confirmed: Nanos,
    cpu: Option<u16>,
    /// A wake-up can overtake the switch that puts its thread to sleep.
    early_wake: Option<Queued>,
    /// The kernel's count of its running time, when it last left a CPU.
    ran: Option<Nanos>,
    /// Its switches are being added up in the kernel, so its state is unknown.
    is_folding: bool,
    /// When its latest fold ended. The Records of that moment end with one that says what state it is in.
    unfolded: Option<Nanos>,
    totals: ThreadTotals,
    /// Up to `since`.
    away: OffCpuTime,
}

/// How long a thread has been asleep, and in the run queue, since the window opened.
#[derive(Clone, Copy, Default)]
pub struct OffCpuTime {
    pub blocked: Nanos,
    pub queued: Nanos,
}

impl Track {
    #[inline]
    fn off_cpu_at(&self, ts: Nanos, window: Nanos) -> OffCpuTime {
        let (time, mut away) = (ts.saturating_sub(self.since.max(window)), self.away);
        match self.state {
            State::Sleeping(_) | State::Uninterruptible(_) => {
                away.blocked = away.blocked.saturating_add(time)
            }
            State::Runnable(_) => away.queued = away.queued.saturating_add(time),
            _ => {}
        }
        away
    }
}

/// A thread leaves a CPU.
pub struct SwitchOut {
    pub cpu: u16,
    pub reason: SwitchReason,
    pub next: Option<Rival>,
    pub clocks: Option<Clocks>,
    /// What it sleeps in, if it sleeps.
    pub blocker: About,
    pub backtrace: Option<Rc<Backtrace>>,
}

impl Scheduler {
    pub fn new(counts: bool, since: Nanos) -> Self {
        Self {
            threads: SecondaryMap::new(),
            demand: SecondaryMap::new(),
            cpus: FxHashMap::default(),
            gone: TraceTotals::default(),
            sees_switches: true,
            counts,
            since,
            changes: Vec::new(),
        }
    }

    pub fn set_sees_switches(&mut self, sees_switches: bool) {
        self.sees_switches = sees_switches;
    }

    pub fn sees_switches(&self) -> bool {
        self.sees_switches
    }

    /// How many threads of the process are running or runnable now.
    pub fn demand(&self, process: &Process) -> u32 {
        self.demand[process.key].threads
    }

    #[inline]
    pub fn off_cpu(&self, thread: &Thread, ts: Nanos) -> OffCpuTime {
        self.threads[thread.key].off_cpu_at(ts, self.since)
    }

    /// The kernel's clocks for a thread whose birth we have seen start from zero. `asked` is when its
    /// parent entered the clone.
    pub fn spawned(&mut self, thread: &Thread, asked: Option<Nanos>) {
        let track = &mut self.threads[thread.key];
        track.ran = Some(0);
        track.totals.spawned(asked);
    }

    pub fn count_spawn_call(&mut self, parent: &Thread, time: Nanos) {
        if self.counts {
            self.threads[parent.key].totals.count_spawn_call(time);
        }
    }

    /// A thread that makes a call is running, even if we never saw it start to.
    #[inline]
    pub fn confirm_running(&mut self, ts: Nanos, thread: &Thread, events: &mut Events) {
        let track = &mut self.threads[thread.key];
        track.early_wake = None;
        track.confirmed = track.confirmed.max(ts);
        let is_in_fold = track.is_folding || track.unfolded == Some(ts);
        if matches!(track.state, State::Unknown) && self.sees_switches && !is_in_fold {
            self.enter(ts, thread.key, State::Running { cpu: None }, events);
        }
    }

    pub fn wake(
        &mut self,
        ts: Nanos,
        thread: &Rc<Thread>,
        (by, cpu): (Option<Who>, u16),
        blocker: impl FnOnce() -> About,
        events: &mut Events,
    ) {
        let track = &mut self.threads[thread.key];
        if self.counts {
            track.totals.count_wake(by.as_ref());
        }
        events.push(ts, thread, None, || (What::Wake { by: by.clone() }, blocker()));
        let woken = Queued::Woken { by, cpu };
        match track.state {
            State::Running { .. } => track.early_wake = Some(woken),
            State::Runnable(_) => {}
            _ => {
                track.early_wake = None;
                self.enter(ts, thread.key, State::Runnable(woken), events);
            }
        }
    }

    pub fn switch_in(&mut self, ts: Nanos, thread: &Rc<Thread>, cpu: u16, events: &mut Events) {
        let track = &mut self.threads[thread.key];
        if let Some(woken) = track.early_wake.take()
            && track.state.blocked_on().is_some()
        {
            let fell_asleep = track.since;
            self.enter(fell_asleep, thread.key, State::Runnable(woken), events);
        }
        self.take_cpu(thread, cpu, events);

        let track = &mut self.threads[thread.key];
        let is_queued = matches!(track.state, State::Runnable(_));
        let waited = is_queued.then(|| ts.saturating_sub(track.since));
        if self.counts {
            track.totals.count_arrival(ts, track.cpu, cpu);
        }
        track.cpu = Some(cpu);
        events.push_plain(ts, thread, What::SwitchIn { cpu, waited });
        self.enter(ts, thread.key, State::Running { cpu: Some(cpu) }, events);
    }

    /// Whoever we believed to be on this CPU has left it unseen.
    fn take_cpu(&mut self, thread: &Thread, cpu: u16, events: &mut Events) {
        if let Some(before) = self.cpus.insert(cpu, thread.key)
            && let Some(track) = self.threads.get(before)
            && matches!(track.state, State::Running { cpu: Some(on) } if on == cpu)
        {
            self.lose_track(track.confirmed, before, State::Unknown, events);
        }
    }

    pub fn switch_out(
        &mut self,
        ts: Nanos,
        thread: &Rc<Thread>,
        switch: SwitchOut,
        events: &mut Events,
    ) {
        let SwitchOut { cpu, reason, next, clocks, blocker, backtrace } = switch;
        self.make_up_for_unseen_arrival(ts, thread, cpu, clocks, events);
        let state = match reason {
            SwitchReason::Preempted => State::Runnable(Queued::Preempted { by: next.clone() }),
            SwitchReason::Blocked => State::Sleeping(blocker),
            SwitchReason::Uninterruptible => State::Uninterruptible(blocker),
            SwitchReason::Observed => State::Stopped,
            SwitchReason::Exited => State::Ended,
        };
        events.push(ts, thread, backtrace.as_ref(), || {
            let about = state.blocked_on().cloned().unwrap_or_default();
            (What::SwitchOut { cpu, reason, next: next.clone() }, about)
        });
        self.threads[thread.key].cpu = Some(cpu);
        self.enter(ts, thread.key, state, events);
        if self.counts {
            self.threads[thread.key].totals.count_switch(reason, next.as_ref(), clocks);
        }
    }

    /// One vendor's kernel runs no probe on behalf of certain tasks, and so reports no switch from
    /// one of them. The kernel's own clock for this thread says when that switch was.
    fn make_up_for_unseen_arrival(
        &mut self,
        ts: Nanos,
        thread: &Rc<Thread>,
        cpu: u16,
        clocks: Option<Clocks>,
        events: &mut Events,
    ) {
        let track = &mut self.threads[thread.key];
        let before = track.ran;
        track.ran = clocks.map(|clocks| clocks.running);
        let was_away =
            matches!(track.state, State::Runnable(_)) || track.state.blocked_on().is_some();
        if was_away && let (Some(before), Some(now)) = (before, track.ran) {
            let arrived = ts.saturating_sub(now.saturating_sub(before)).max(track.since);
            self.switch_in(arrived, thread, cpu, events);
        }
    }

    pub fn begin_folding(&mut self, ts: Nanos, thread: &Thread, events: &mut Events) {
        let track = &mut self.threads[thread.key];
        track.early_wake = None;
        // A fold whose first state has lasted ends as it begins, and the switch itself follows.
        if track.unfolded != Some(ts) && !std::mem::replace(&mut track.is_folding, true) {
            self.enter(ts, thread.key, State::Unknown, events);
        }
    }

    pub fn end_folding(
        &mut self,
        ts: Nanos,
        thread: &Thread,
        switches: &FoldedSwitches,
        events: &mut Events,
    ) {
        // Its beginning may have been lost, or have come before the trace.
        if *switches != FoldedSwitches::default() {
            self.doubt(thread, events);
        }
        let track = &mut self.threads[thread.key];
        track.is_folding = false;
        track.unfolded = Some(ts);
        // The migration that has brought it to its present CPU is among those counted.
        track.cpu = None;
        if self.counts {
            track.totals.add_folded(switches);
            self.demand[thread.process.key].add_folded(switches);
        }
    }

    /// Takes up a thread in the state that a survey, or the start of a dump, has found it in.
    pub fn found(
        &mut self,
        ts: Nanos,
        thread: &Thread,
        found: FoundState,
        blocker: About,
        events: &mut Events,
    ) {
        let state = match found {
            FoundState::Running { cpu } => {
                self.threads[thread.key].cpu = Some(cpu);
                self.take_cpu(thread, cpu, events);
                State::Running { cpu: Some(cpu) }
            }
            FoundState::Runnable => State::Runnable(Queued::Preempted { by: None }),
            FoundState::Blocked => State::Sleeping(blocker),
        };
        if self.sees_switches {
            self.enter(ts, thread.key, state, events);
        }
    }

    /// The reverse of [`Self::found`].
    pub fn summarize(&self, thread: &Thread) -> Option<FoundState> {
        let track = &self.threads[thread.key];
        match track.state {
            State::Running { .. } => track.cpu.map(|cpu| FoundState::Running { cpu }),
            State::Runnable(_) => Some(FoundState::Runnable),
            State::Sleeping(_) | State::Uninterruptible(_) => Some(FoundState::Blocked),
            State::Unknown | State::Stopped | State::Ended => None,
        }
    }

    /// Records are missing, so its state is unknown from when it was last seen until it is seen again.
    pub fn doubt(&mut self, thread: &Thread, events: &mut Events) {
        let track = &mut self.threads[thread.key];
        track.early_wake = None;
        if !matches!(track.state, State::Unknown | State::Ended) {
            let sure_until = track.confirmed;
            self.lose_track(sure_until, thread.key, State::Unknown, events);
        }
    }

    /// The model is dropping the thread. If its last switch did not come, what it did after
    /// `last_seen` is not known.
    pub fn leave(&mut self, last_seen: Nanos, thread: &Thread, events: &mut Events) {
        if !matches!(self.threads[thread.key].state, State::Ended) {
            self.lose_track(last_seen, thread.key, State::Ended, events);
        }
    }

    #[inline]
    fn enter(&mut self, ts: Nanos, key: ThreadKey, state: State, events: &mut Events) {
        self.change_state(ts, key, state, true, events);
    }

    /// The time up to `ts` counts, but not as a whole slice or wait, since its end was not seen.
    fn lose_track(&mut self, ts: Nanos, key: ThreadKey, state: State, events: &mut Events) {
        self.change_state(ts, key, state, false, events);
    }

    fn change_state(
        &mut self,
        ts: Nanos,
        key: ThreadKey,
        state: State,
        is_whole: bool,
        events: &mut Events,
    ) {
        let track = &mut self.threads[key];
        let ts = ts.max(track.since);
        if self.counts {
            let time = ts.saturating_sub(track.since.max(self.since));
            track.totals.count_time(&track.state, time, is_whole);
            self.changes.push((ts, track.thread.clone(), state.clone()));
            if track.state.wants_cpu() != state.wants_cpu() {
                self.demand[track.thread.process.key].change(ts, state.wants_cpu());
            }
        }
        track.away = track.off_cpu_at(ts, self.since);
        track.is_folding &= matches!(state, State::Unknown);
        events.transition(ts, &track.thread, &state);
        track.state = state;
        track.since = ts;
        track.confirmed = ts;
    }
}

impl Part for Scheduler {
    fn process_began(&mut self, process: &Process, ts: Nanos) {
        self.demand.insert(process.key, Demand::new(ts, 0));
    }

    fn thread_began(&mut self, thread: &Rc<Thread>, ts: Nanos) {
        let track = Track {
            thread: thread.clone(),
            state: State::Unknown,
            since: 0,
            confirmed: ts,
            cpu: None,
            early_wake: None,
            ran: None,
            is_folding: false,
            unfolded: None,
            totals: ThreadTotals::default(),
            away: OffCpuTime::default(),
        };
        self.threads.insert(thread.key, track);
    }

    fn thread_gone(&mut self, thread: &Thread) {
        if let Some(track) = self.threads.remove(thread.key)
            && thread.is_selected()
        {
            self.gone.add(&track.totals);
        }
    }

    fn process_gone(&mut self, process: &Process) {
        self.demand.remove(process.key);
    }

    fn restart_totals(&mut self, since: Nanos) {
        let earlier = std::mem::replace(&mut self.since, since);
        self.gone = TraceTotals::default();
        for track in self.threads.values_mut() {
            // Others measure by differences of this clock, so it must not lose what lies before the window.
            track.away = track.off_cpu_at(since, earlier);
            track.totals = ThreadTotals::default();
        }
        for demand in self.demand.values_mut() {
            *demand = Demand::new(since, demand.threads);
        }
    }

    fn describe_thread(&self, thread: &Thread, now: Nanos, out: &mut ThreadSnapshot) {
        let track = &self.threads[thread.key];
        out.cpu = track.cpu;
        if !thread.has_ended() {
            out.state = match track.state {
                State::Running { .. } => ThreadState::Running,
                State::Runnable(_) => ThreadState::Runnable,
                State::Sleeping(_) | State::Uninterruptible(_) => ThreadState::Blocked,
                State::Stopped => ThreadState::Stopped,
                State::Unknown | State::Ended => ThreadState::Unknown,
            };
        }
        if self.sees_switches {
            let so_far = now.saturating_sub(track.since.max(self.since));
            track.totals.describe(&track.state, so_far, out);
        }
    }

    fn describe_process(&self, process: &Process, now: Nanos, out: &mut ProcessSnapshot) {
        let demand = &self.demand[process.key];
        out.time_at_demand = demand.times(now);
        out.folded = demand.folded;
    }

    fn describe_trace(&self, _: Nanos, out: &mut Snapshot) {
        let mut totals = self.gone.clone();
        for track in self.threads.values().filter(|track| track.thread.is_selected()) {
            totals.add(&track.totals);
        }
        totals.describe(&mut out.scheduler);
    }
}

#[cfg(test)]
mod tests {
    use tracer_record::{Clocks, Fact, FoldedSwitches, SwitchReason};
    use tracer_syscall::nr;

    use crate::model::story::Story;

    fn switch_out(reason: SwitchReason, clocks: Option<Clocks>) -> Fact<'static> {
        Fact::SwitchOut { cpu: 0, reason, next: None, clocks }
    }

    #[test]
    fn an_arrival_that_was_not_reported_is_dated_by_the_kernels_clock() {
        let mut story = Story::new();
        story.forks(101).by(101).tell(Fact::Wake { by: None, cpu: 0 }).after(8_000);
        story.tell(switch_out(
            SwitchReason::Blocked,
            Some(Clocks { running: 3_000, runnable: 7_000 }),
        ));
        let thread = story.snapshot().threads.remove(1);
        let waited = thread.histograms.run_queue_wait.map(|wait| wait.sum_ns);
        assert_eq!((thread.on_cpu_ns, waited), (Some(3_000), Some(7_000)));
    }

    #[test]
    fn the_end_of_a_fold_is_no_time_slice() {
        for sleeps in [0, 9] {
            let mut story = Story::light();
            story.tell(Fact::SwitchIn { cpu: 0 }).after(8_000);
            let folded =
                Fact::Folded(FoldedSwitches { sleeps, ..FoldedSwitches::default() }.into());
            // A fold with nothing in it ends at the moment when it begins, and its end is told first.
            if sleeps == 0 {
                story.tell(folded).ts -= 1000;
                story.tell(Fact::Folding { cpu: 0 }).ts -= 1000;
            } else {
                story.tell(Fact::Folding { cpu: 0 }).after(50_000).tell(folded).ts -= 1000;
            }
            story.enter(nr::NANOSLEEP, &[], &[]).ts -= 1000;
            story.tell(switch_out(SwitchReason::Blocked, None));
            let slices = story.snapshot().threads.remove(0).histograms.time_slice.unwrap();
            assert_eq!((slices.count, slices.sum_ns), (1, 10_000));
        }
    }

    #[test]
    fn uninterruptible_sleep_is_blocked_time_and_is_also_counted_apart() {
        let mut story = Story::new();
        for reason in [SwitchReason::Blocked, SwitchReason::Uninterruptible, SwitchReason::Observed]
        {
            story.tell(switch_out(reason, None)).after(8_000).tell(Fact::SwitchIn { cpu: 0 });
        }
        let thread = story.snapshot().threads.remove(0);
        assert_eq!((thread.blocked_ns, thread.uninterruptible_ns), (Some(20_000), Some(10_000)));
        assert_eq!(thread.voluntary, Some(2));
    }
}
