//! One live thread: the state and the call that it is in, neither of which has an end yet.

use std::cell::Cell;

use anyhow::Result;

use super::{Link, Painter, Piece, Stage, State};
use crate::model::{About, Call, Event, Phase, What, Who};
use crate::record::{FoundState, Nanos, SwitchReason};

pub struct Lane {
    pub who: Who,
    /// `None` before the window opens, and while the filter rejects its name.
    shown_from: Option<Nanos>,
    state: State,
    since: Nanos,
    /// The last moment at which `state` is sure to have held.
    sure_until: Nanos,
    /// The thread that will have caused its next run, and when.
    pub cause: Option<(Link, Who, Nanos)>,
    /// The waker, if a wake-up came while it was still on its way to sleep.
    early_wake: Option<Option<Who>>,
    call: Option<OpenCall>,
    /// Where its last call ended. A survey and the probes may disagree by a moment, but calls cannot overlap.
    calls_until: Cell<Nanos>,
    saw_its_end: bool,
    /// The model has dropped it, and the next sweep will.
    pub is_doomed: bool,
}

struct OpenCall {
    event: Event,
    /// An exec may change the tid before it returns.
    who: Who,
    /// From here on it may have returned unseen.
    doubted: Option<Nanos>,
}

impl Lane {
    pub fn new(who: &Who, ts: Nanos) -> Self {
        Self {
            who: who.clone(),
            shown_from: None,
            state: State::Unknown,
            since: ts,
            sure_until: ts,
            cause: None,
            early_wake: None,
            call: None,
            calls_until: Cell::new(0),
            saw_its_end: false,
            is_doomed: false,
        }
    }

    pub fn is_shown(&self) -> bool {
        self.shown_from.is_some()
    }

    pub fn is_on(&self, cpu: u16) -> bool {
        matches!(self.state, State::Running(Some(on)) if on == cpu)
    }

    pub fn has_ended(&self) -> bool {
        self.saw_its_end
    }

    pub fn is_over(&self, sees_switches: bool) -> bool {
        matches!(self.state, State::Ended) || (self.saw_its_end && !sees_switches)
    }

    pub fn introduce(&mut self, stage: &mut Stage<impl Painter>, ts: Nanos) -> Result<()> {
        if !self.is_shown() {
            if !stage.is_open || !stage.filter.admits_thread(&self.who) {
                return Ok(());
            }
            self.shown_from = Some(ts);
            self.call.iter_mut().for_each(|open| open.who = self.who.clone());
        }
        stage.painter.paint(Piece::Thread { who: &self.who, ts })
    }

    pub fn follow_name(
        &mut self,
        stage: &mut Stage<impl Painter>,
        who: &Who,
        ts: Nanos,
    ) -> Result<()> {
        if who.name() == self.who.name() {
            return Ok(());
        }
        self.who = who.clone();
        self.introduce(stage, ts)
    }

    pub fn under_new_tid(
        mut self,
        stage: &mut Stage<impl Painter>,
        who: &Who,
        ts: Nanos,
    ) -> Result<Self> {
        let state = self.state.clone();
        self.shift(stage, ts, State::Ended)?;
        self.give_up_tid(stage)?;
        Ok(Self { who: who.clone(), state, ..self })
    }

    /// Returns when it was last seen.
    pub fn give_up_tid(&self, stage: &mut Stage<impl Painter>) -> Result<Nanos> {
        if self.is_shown() {
            stage.painter.paint(Piece::ThreadGone { who: &self.who, ts: self.since })?;
        }
        Ok(self.since)
    }

    pub fn take(
        &mut self,
        stage: &mut Stage<impl Painter>,
        event: &Event,
        waker: Option<Who>,
    ) -> Result<()> {
        let ts = event.ts;
        match &event.what {
            What::Call(call) => self.take_call(stage, event, call),
            What::Wake { .. } => self.wake(stage, ts, waker),
            &What::SwitchIn { cpu, .. } => {
                if let (Some(waker), State::Blocked(_)) = (self.early_wake.take(), &self.state) {
                    self.shift(stage, self.just_after(0), State::Woken(waker))?;
                }
                self.shift(stage, self.just_after(ts), State::Running(Some(cpu)))?;
                self.link(stage, ts)
            }
            What::SwitchOut { cpu, reason, next } => {
                if let State::Running(on) = &mut self.state {
                    on.get_or_insert(*cpu);
                }
                let state = match reason {
                    SwitchReason::Preempted => State::Queued(next.clone()),
                    SwitchReason::Blocked => State::Blocked(event.about.clone()),
                    SwitchReason::Observed => State::Held,
                    SwitchReason::Exited => State::Ended,
                };
                self.shift(stage, ts, state)
            }
            What::Found(found) => {
                self.end_unreturned(stage, ts)?;
                let state = match *found {
                    _ if !stage.sees_switches => State::Unknown,
                    FoundState::Running { cpu } => State::Running(Some(cpu)),
                    FoundState::Runnable => State::Queued(None),
                    FoundState::Blocked => State::Blocked(About::Nothing),
                };
                self.shift(stage, ts, state)
            }
            What::Spawn => Ok(()),
            what => {
                if let What::End { .. } = what {
                    (self.saw_its_end, self.sure_until) = (true, ts);
                    self.end_unreturned(stage, ts)?;
                }
                if self.is_shown() && stage.filter.admits_kind(event) {
                    stage.painter.paint(Piece::Mark { who: &self.who, event })?;
                }
                Ok(())
            }
        }
    }

    fn wake(&mut self, stage: &mut Stage<impl Painter>, ts: Nanos, by: Option<Who>) -> Result<()> {
        self.early_wake = matches!(self.state, State::Running(_)).then(|| by.clone());
        if matches!(self.state, State::Running(_) | State::Queued(_) | State::Woken(_)) {
            return Ok(());
        }
        if self.cause.is_none() {
            self.cause = by.clone().map(|by| (Link::Wake, by, ts));
        }
        self.shift(stage, self.just_after(ts), State::Woken(by))
    }

    /// `ts`, but never the instant of the last change, or a reader might sort the two the wrong way.
    fn just_after(&self, ts: Nanos) -> Nanos {
        let is_known = !matches!(self.state, State::Unknown);
        ts.max(self.since.saturating_add(is_known.into()))
    }

    fn link(&mut self, stage: &mut Stage<impl Painter>, ts: Nanos) -> Result<()> {
        match self.cause.take().filter(|_| self.is_shown()) {
            Some((link, from, at)) => {
                stage.painter.paint(Piece::Link { link, from: (&from, at), to: (&self.who, ts) })
            }
            None => Ok(()),
        }
    }

    fn take_call(
        &mut self,
        stage: &mut Stage<impl Painter>,
        event: &Event,
        call: &Call,
    ) -> Result<()> {
        let ts = event.ts;
        if call.phase == Phase::Resumed {
            let open = self.call.take();
            let doubted = open.as_ref().and_then(|open| open.doubted);
            let end = doubted.filter(|_| call.exit.is_none()).unwrap_or(ts).min(ts);
            return self.paint_call(
                stage,
                open.as_ref().map_or(&self.who, |open| &open.who),
                event,
                end,
            );
        }
        self.end_unreturned(stage, ts)?;
        match (&mut self.state, &event.about) {
            (State::Blocked(on), About::Wait(_)) if call.was_found => *on = event.about.clone(),
            (State::Blocked(on), _) if call.was_found => *on = About::Call(call.nr),
            _ if call.was_found => {}
            (state, _) => {
                // A thread that makes a call is running, even if we never saw it start to.
                if matches!(state, State::Unknown) && stage.sees_switches {
                    self.shift(stage, ts, State::Running(None))?;
                }
                (self.early_wake, self.sure_until) = (None, ts);
                self.link(stage, ts)?;
            }
        }
        match &call.exit {
            Some(exit) => self.paint_call(stage, &self.who, event, exit.ts),
            None => {
                let (event, who) = (event.clone(), self.who.clone());
                self.call = Some(OpenCall { event, who, doubted: None });
                Ok(())
            }
        }
    }

    /// Ends a call that never returned, unless an event is still to come that does.
    pub fn end_unreturned(&mut self, stage: &mut Stage<impl Painter>, ts: Nanos) -> Result<()> {
        let is_whole = |open: &mut OpenCall| {
            matches!(open.event.what, What::Call(Call { phase: Phase::Whole, .. }))
        };
        self.call.take_if(is_whole).map_or(Ok(()), |open| {
            self.paint_call(stage, &open.who, &open.event, open.doubted.unwrap_or(ts).min(ts))
        })
    }

    fn paint_call(
        &self,
        stage: &mut Stage<impl Painter>,
        who: &Who,
        event: &Event,
        end: Nanos,
    ) -> Result<()> {
        let (What::Call(call), Some(from)) = (&event.what, self.shown_from) else { return Ok(()) };
        if !stage.filter.admits_kind(event) {
            return Ok(());
        }
        let start = call.entered.max(from).max(self.calls_until.get());
        self.calls_until.set(end.max(start));
        stage.painter.paint(Piece::Call { who, span: start..end.max(start), event, call })
    }

    /// Its events may be missing from here on.
    pub fn doubt(&mut self, stage: &mut Stage<impl Painter>, ts: Nanos) -> Result<()> {
        if let Some(open) = &mut self.call {
            open.doubted.get_or_insert(ts);
        }
        (self.cause, self.early_wake) = (None, None);
        self.lose_sight(stage, State::Unknown)
    }

    /// Its state has changed, and we do not know when.
    pub fn lose_sight(&mut self, stage: &mut Stage<impl Painter>, state: State) -> Result<()> {
        self.shift(stage, self.sure_until, state)
    }

    pub fn finish(&mut self, stage: &mut Stage<impl Painter>, ts: Nanos) -> Result<()> {
        self.end_unreturned(stage, ts)?;
        match self.saw_its_end {
            true => self.lose_sight(stage, State::Ended),
            false => self.shift(stage, ts, State::Unknown),
        }
    }

    fn shift(&mut self, stage: &mut Stage<impl Painter>, ts: Nanos, next: State) -> Result<()> {
        let (start, end) = (self.since, ts.max(self.since));
        let state = std::mem::replace(&mut self.state, next);
        (self.since, self.sure_until) = (end, end);
        match self.shown_from {
            Some(from) if from <= end && !matches!(state, State::Unknown | State::Ended) => {
                let (who, span, next) = (&self.who, start.max(from)..end, &self.state);
                stage.painter.paint(Piece::Stint { who, span, state: &state, next })
            }
            _ => Ok(()),
        }
    }
}
