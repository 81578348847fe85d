//! Says when an option asks a recording for something that it does not hold.
//!
//! A recording does not list the options that it was made with, so this goes by what is in it.

use anyhow::Result;
use rustc_hash::FxHashSet;
use tracer_ebpf::plan::Shape;
use tracer_record::units::Span;
use tracer_record::{Fact, Nanos, Record, Session, Sink, Snippets, Sysno};
use tracer_syscall::{CaptureSpec, Selection};
use tracer_views::Filter;

/// The options that were given. One that was not is `None` or false.
pub struct Asked {
    pub since: Option<Nanos>,
    /// The end of the window, from `--until` or `--duration`.
    pub until: Option<Nanos>,
    pub calls: Option<Selection>,
    /// The signals that were asked for, with bit N - 1 for signal N.
    pub signals: Option<u64>,
    pub string_limit: Option<u32>,
    /// What a live trace would have captured of each call.
    pub capture: CaptureSpec,
    pub polls: bool,
    pub sample_rate: Option<u32>,
}

/// Watches the Records of a replay go by.
pub struct Coverage {
    asked: Asked,
    session: Option<Box<Session>>,
    /// When the recording begins, which is later than zero in a flight recorder's dump.
    start: Nanos,
    end: Nanos,
    has_event_in_window: bool,
    has_selected_event: bool,
    has_selected_signal: bool,
    calls_with_paths: FxHashSet<Sysno>,
    calls_with_stacks: FxHashSet<Sysno>,
    /// A backtrace comes just before the call or signal that it belongs to.
    follows_backtrace: bool,
}

impl Coverage {
    pub fn new(asked: Asked) -> Self {
        Self {
            asked,
            session: None,
            start: 0,
            end: 0,
            has_event_in_window: false,
            has_selected_event: false,
            has_selected_signal: false,
            calls_with_paths: FxHashSet::default(),
            calls_with_stacks: FxHashSet::default(),
            follows_backtrace: false,
        }
    }

    /// Warns of whatever was asked for and is missing. Call this once the whole recording has been
    /// read.
    pub fn report(&self) {
        let Some(session) = &self.session else { return };
        if let Some(why) = self.why_the_window_is_empty() {
            return log::warn!("{why}");
        }
        let asked = &self.asked;
        if asked.capture.faults && !session.sees_faults {
            log::warn!("the recording holds no page faults; record with --faults");
        }
        if asked.polls && !session.sees_polls {
            log::warn!("the recording holds no polls; record with --polls");
        }
        if asked.capture.is_light && !session.is_light {
            log::warn!("--light has no effect on a recording, and this one has every call");
        }
        if let Some(wanted) = asked.string_limit.filter(|&wanted| wanted > session.string_limit) {
            let held = session.string_limit;
            log::warn!(
                "-s {wanted}: the recording holds only {held} bytes of each string; record with -s {wanted}"
            );
        }
        for (is_missing, option) in [
            (asked.capture.details && !session.has_details, "-yy"),
            (asked.capture.callers && !session.has_callers, "-i"),
            (asked.capture.unabridged && !session.is_unabridged, "--no-abbrev or -e abbrev="),
            (!asked.capture.dumps.is_empty() && !session.has_dumps, "-e read= or -e write="),
        ] {
            if is_missing {
                log::warn!("the recording holds too little for {option}; record with it too");
            }
        }
        if let Some(wanted) = asked.sample_rate.filter(|&wanted| wanted != session.sample_rate) {
            log::warn!(
                "--sample-rate {wanted}: the recording was made at {}, which cannot be changed",
                session.sample_rate
            );
        }
        if asked.capture.descriptors
            && are_captured_unasked(&self.calls_with_paths, Shape::Descriptor)
        {
            log::warn!(
                "-y and -P: the recording names no descriptors but mapped files; record with -y"
            );
        }
        if asked.capture.stacks && are_captured_unasked(&self.calls_with_stacks, Shape::Stack) {
            log::warn!(
                "-k: the recording holds no stacks but those of lock waits, mappings and crashes; record with -k"
            );
        }
        if asked.calls.as_ref().is_some_and(Selection::has_any_call) && !self.has_selected_event {
            let remedy = if session.sees_all_calls {
                ""
            } else if session.is_light {
                "; it has only those in which a thread slept or woke another, so record without --light"
            } else {
                "; it was made with an -e of its own, so record with a wider one"
            };
            log::warn!("-e: no call in the recording matches{remedy}");
        }
        if asked.calls.as_ref().is_some_and(Filter::names_switches) && !session.sees_switches {
            log::warn!("-e %sched: the recording holds no context switches");
        }
        if asked.signals.is_some_and(names_signals) && !self.has_selected_signal {
            log::warn!("-e signal: no signal in the recording matches");
        }
    }

    fn why_the_window_is_empty(&self) -> Option<String> {
        let Asked { since, until, .. } = self.asked;
        if let Some(since) = since.filter(|&since| since > self.end) {
            return Some(format!(
                "--since {} is past the end of the recording, at {}",
                Span(since),
                Span(self.end)
            ));
        }
        if let Some(until) = until.filter(|&until| until < self.start) {
            return Some(format!(
                "--until or --duration ends at {}, and the recording begins only at {}",
                Span(until),
                Span(self.start)
            ));
        }
        let is_narrowed = since.is_some() || until.is_some();
        (is_narrowed && !self.has_event_in_window).then(|| {
            format!(
                "the recording holds no event from {} to {}; widen --since, --until or --duration",
                Span(since.unwrap_or(0)),
                Span(self.end)
            )
        })
    }

    fn note_call(&mut self, nr: Sysno) {
        if !self.has_selected_event {
            self.has_selected_event = self.asked.calls.as_ref().is_some_and(|calls| calls.has(nr));
        }
    }

    fn note_paths(&mut self, nr: Sysno, memory: Snippets<'_>) {
        if self.asked.capture.descriptors && memory.descriptors().next().is_some() {
            self.calls_with_paths.insert(nr);
        }
    }
}

impl Sink for Coverage {
    #[inline]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        self.end = self.end.max(record.ts);
        if record.fact.is_event() && record.ts >= self.asked.since.unwrap_or(0) {
            self.has_event_in_window = true;
        }
        match &record.fact {
            Fact::Begin(session) => self.session = Some(session.clone()),
            &Fact::Window { start } => self.start = start,
            Fact::AtStack { .. } => self.follows_backtrace = self.asked.capture.stacks,
            &Fact::Enter { nr, memory, .. } => {
                if std::mem::take(&mut self.follows_backtrace) {
                    self.calls_with_stacks.insert(nr);
                }
                self.note_paths(nr, memory);
                self.note_call(nr);
            }
            &Fact::Exit { nr, memory, .. } => self.note_paths(nr, memory),
            Fact::Found(thread) => {
                if let Some((nr, _)) = thread.call {
                    self.note_call(nr);
                }
            }
            Fact::Signal { info, .. } | Fact::SignalSent { info, .. } => {
                if matches!(record.fact, Fact::Signal { .. }) {
                    self.follows_backtrace = false;
                }
                let bit = 1u64.checked_shl(info.signo().wrapping_sub(1) as u32).unwrap_or(0);
                self.has_selected_signal |= self.asked.signals.is_some_and(|set| set & bit != 0);
            }
            Fact::SwitchOut { .. } => {
                self.has_selected_event |=
                    self.asked.calls.as_ref().is_some_and(Selection::switches);
            }
            Fact::Fault { .. } => {
                self.has_selected_event |= self.asked.calls.as_ref().is_some_and(Selection::faults);
            }
            _ => {}
        }
        Ok(())
    }
}

/// Whether every recording has this for these calls, because the model needs it.
fn are_captured_unasked(calls: &FxHashSet<Sysno>, shape: Shape) -> bool {
    let plain = CaptureSpec::default();
    calls.iter().all(|&nr| {
        let plan = plain.plan(nr);
        plan.entry[..plan.entry_steps.into()].iter().any(|step| step.shape == shape)
    })
}

/// Whether a set names a few signals, as opposed to `none` or to a set that only leaves some out.
fn names_signals(set: u64) -> bool {
    (1..32).contains(&set.count_ones())
}
