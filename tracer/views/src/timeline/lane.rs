//! One live thread: the state and the call that it is in, neither of which has an end yet.

use anyhow::Result;
use tracer_analysis::model::{Call, Event, Phase, Queued, State, What, Who};
use tracer_record::Nanos;

use super::{Canvas, Link, Painter, Piece};

pub struct Lane {
    pub who: Who,
    /// When the lane began to be shown. It is `None` before the window opens, and while the filter
    /// rejects the thread's name.
    shown_from: Option<Nanos>,
    state: State,
    since: Nanos,
    /// The thread that will have caused its next run, and when.
    pub cause: Option<(Link, Who, Nanos)>,
    call: Option<OpenCall>,
    /// Where its last call ended. A survey and the probes may disagree by a moment, but calls cannot overlap.
    calls_until: Nanos,
    /// The CPU that it is leaving, though it was not known to be on one.
    leaves_unseen: Option<u16>,
    /// When the thread began to end. Its last switch may still follow.
    ended: Option<Nanos>,
}

/// A call whose end has not come yet.
struct OpenCall {
    event: Event,
    /// The caller as it was at the entry, since an exec may change the tid before it returns.
    who: Who,
    /// The time of a loss, from which on the call may have returned unseen.
    lost_at: Option<Nanos>,
}

impl Lane {
    pub fn new(who: &Who, ts: Nanos) -> Self {
        Self {
            who: who.clone(),
            shown_from: None,
            state: State::Unknown,
            since: ts,
            cause: None,
            call: None,
            calls_until: 0,
            leaves_unseen: None,
            ended: None,
        }
    }

    pub fn is_shown(&self) -> bool {
        self.shown_from.is_some()
    }

    pub fn has_ended(&self) -> bool {
        self.ended.is_some()
    }

    /// Tells the painter of the thread, or of its new name, if it is to be shown.
    pub fn introduce(&mut self, canvas: &mut Canvas<impl Painter>, ts: Nanos) -> Result<()> {
        if !self.is_shown() {
            if !canvas.is_open || !canvas.filter.admits_thread(&self.who) {
                return Ok(());
            }
            self.shown_from = Some(ts);
            if let Some(call) = &mut self.call {
                call.who = self.who.clone();
            }
        }
        canvas.painter.paint(Piece::Thread { who: &self.who, ts })
    }

    /// A thread may be renamed at any time, and one that execs takes its leader's tid.
    pub fn follow_identity(
        &mut self,
        canvas: &mut Canvas<impl Painter>,
        who: &Who,
        ts: Nanos,
    ) -> Result<()> {
        if who.tid != self.who.tid {
            let state = self.state.clone();
            self.enter(canvas, ts, State::Ended)?;
            self.give_up_tid(canvas)?;
            self.state = state;
        } else if who.name() == self.who.name() {
            return Ok(());
        }
        self.who = who.clone();
        self.introduce(canvas, ts)
    }

    /// Tells the painter that the thread is gone, and returns when it was last seen.
    pub fn give_up_tid(&self, canvas: &mut Canvas<impl Painter>) -> Result<Nanos> {
        if self.is_shown() {
            canvas.painter.paint(Piece::ThreadGone { who: &self.who, ts: self.since })?;
        }
        Ok(self.since)
    }

    pub fn transition(
        &mut self,
        canvas: &mut Canvas<impl Painter>,
        ts: Nanos,
        state: State,
    ) -> Result<()> {
        // At the end of a fold it is known only that the thread ran just before it left. Perfetto learns
        // of a sleep from the end of a run, so that last nanosecond is drawn.
        if let Some(cpu) = self.leaves_unseen.take().filter(|_| ts > self.since) {
            self.enter(canvas, ts - 1, State::Running { cpu: Some(cpu) })?;
        }
        // A reader sorts by time, and might put these before the change that they follow.
        let is_arrival = matches!(
            state,
            State::Running { cpu: Some(_) } | State::Runnable(Queued::Woken { .. })
        );
        let needs_gap = is_arrival && !matches!(self.state, State::Unknown);
        self.enter(canvas, ts.max(self.since.saturating_add(needs_gap.into())), state)
    }

    /// `by` is making the thread runnable, unless it wants a CPU already.
    pub fn woken_by(&mut self, by: Who, ts: Nanos) {
        if !self.state.wants_cpu() {
            self.cause.get_or_insert((Link::Wake, by, ts));
        }
    }

    /// Takes any event of the thread's but a transition.
    pub fn take(&mut self, canvas: &mut Canvas<impl Painter>, event: &Event) -> Result<()> {
        let ts = event.ts;
        match &event.what {
            What::Call(call) => self.take_call(canvas, event, call),
            What::SwitchIn { .. } => self.link(canvas, ts),
            &What::SwitchOut { cpu, .. } => {
                match &mut self.state {
                    State::Running { cpu: unknown @ None } => *unknown = Some(cpu),
                    State::Unknown => self.leaves_unseen = Some(cpu),
                    _ => {}
                }
                Ok(())
            }
            What::Found(_) => self.end_unreturned(canvas, ts),
            What::Spawn | What::Wake { .. } | What::TaskStep { .. } => Ok(()),
            What::End { .. } => {
                self.ended = Some(ts);
                self.end_unreturned(canvas, ts)?;
                self.mark(canvas, event)
            }
            _ => self.mark(canvas, event),
        }
    }

    fn mark(&self, canvas: &mut Canvas<impl Painter>, event: &Event) -> Result<()> {
        if self.is_shown() && canvas.filter.admits_kind(event) {
            canvas.painter.paint(Piece::Mark { who: &self.who, event })?;
        }
        Ok(())
    }

    /// The thread runs, so whatever has caused that can be joined to it.
    fn link(&mut self, canvas: &mut Canvas<impl Painter>, ts: Nanos) -> Result<()> {
        match self.cause.take() {
            Some((link, from, at)) if self.is_shown() => {
                canvas.painter.paint(Piece::Link { link, from: (&from, at), to: (&self.who, ts) })
            }
            _ => Ok(()),
        }
    }

    fn take_call(
        &mut self,
        canvas: &mut Canvas<impl Painter>,
        event: &Event,
        call: &Call,
    ) -> Result<()> {
        let ts = event.ts;
        if call.phase == Phase::Resumed {
            let first_half = self.call.take();
            let end = match &first_half {
                Some(OpenCall { lost_at: Some(lost_at), .. }) if call.exit.is_none() => {
                    ts.min(*lost_at)
                }
                _ => ts,
            };
            return self.paint_call(canvas, first_half.as_ref().map(|half| &half.who), event, end);
        }
        self.end_unreturned(canvas, ts)?;
        if !call.was_found {
            self.link(canvas, ts)?;
        }
        match &call.exit {
            Some(exit) => self.paint_call(canvas, None, event, exit.ts),
            None => {
                self.call =
                    Some(OpenCall { event: event.clone(), who: self.who.clone(), lost_at: None });
                Ok(())
            }
        }
    }

    /// Ends a call that never returned, unless an event is still to come that does.
    pub fn end_unreturned(&mut self, canvas: &mut Canvas<impl Painter>, ts: Nanos) -> Result<()> {
        let is_whole = |call: &mut OpenCall| {
            matches!(call.event.what, What::Call(Call { phase: Phase::Whole, .. }))
        };
        let Some(OpenCall { event, who, lost_at }) = self.call.take_if(is_whole) else {
            return Ok(());
        };
        self.paint_call(canvas, Some(&who), &event, lost_at.unwrap_or(ts).min(ts))
    }

    /// `caller` is the thread as it was at the entry, if that may differ from how it is now.
    fn paint_call(
        &mut self,
        canvas: &mut Canvas<impl Painter>,
        caller: Option<&Who>,
        event: &Event,
        end: Nanos,
    ) -> Result<()> {
        let (What::Call(call), Some(from)) = (&event.what, self.shown_from) else { return Ok(()) };
        if !canvas.filter.admits_kind(event) {
            return Ok(());
        }
        let start = call.entered.max(from).max(self.calls_until);
        self.calls_until = end.max(start);
        let who = caller.unwrap_or(&self.who);
        canvas.painter.paint(Piece::Call { who, span: start..self.calls_until, event, call })
    }

    /// Notes that the thread's events may be missing from `ts` on.
    pub fn lost(&mut self, ts: Nanos) {
        if let Some(call) = &mut self.call {
            call.lost_at.get_or_insert(ts);
        }
        self.cause = None;
    }

    pub fn finish(&mut self, canvas: &mut Canvas<impl Painter>, ts: Nanos) -> Result<()> {
        self.end_unreturned(canvas, ts)?;
        match self.ended {
            Some(ended) => self.enter(canvas, ended, State::Ended),
            None => self.enter(canvas, ts, State::Unknown),
        }
    }

    fn enter(&mut self, canvas: &mut Canvas<impl Painter>, ts: Nanos, next: State) -> Result<()> {
        let (start, end) = (self.since, ts.max(self.since));
        let state = std::mem::replace(&mut self.state, next);
        self.since = end;
        match self.shown_from {
            Some(from) if from <= end && !matches!(state, State::Unknown | State::Ended) => {
                let (who, span, next) = (&self.who, start.max(from)..end, &self.state);
                canvas.painter.paint(Piece::State { who, span, state: &state, next })
            }
            _ => Ok(()),
        }
    }
}
