//! Perfetto's protobuf format: scheduling as ftrace events, and all else as track events.
//!
//! Packets are written as spans end. Perfetto sorts them by time as it loads the file.
//!
//! So the exporter's memory follows the number of live threads alone. Beside threads' states and
//! calls, the file has a track for each task and fiber, flows from a spawn, a wake-up or an exit to
//! its effect, instants for signals, faults, execs and renames, and counters of each process's threads
//! and address space. One more track has the critical path.
//!
//! - Every priority is 0. A thread that is asleep when the window opens has no state until it wakes,
//!   and one that was not running at a loss keeps its state until it is next seen.
//! - A thread that execs goes on in a new track, under its leader's tid.

mod counters;
mod packets;
mod proto;
mod samples;
mod sched;

use std::collections::hash_map::Entry;
use std::io::{self, Write};
use std::ops::Range;

use anyhow::Result;
use counters::Counters;
use packets::{Packets, Track};
use proto::{FtraceEventBundle, TrackDescriptor, TrackEvent};
use rustc_hash::FxHashMap;
use samples::Samples;
use sched::Scheduler;
use tracer_analysis::analyses::time::Leg;
use tracer_analysis::model::{
    About, Call, Event, FutexLabel, Site, Snapshot, Summary, Thread, What, Who,
};
use tracer_record::units::Count;
use tracer_record::units::Span;
use tracer_record::{Nanos, Pid};
use tracer_syscall::{self as syscall, Decoded, Outcome, nr};

use super::CallStyle;
use super::text::{incomplete, ring_operation_name, write_other};
use super::timeline::{Job, LaneId, Link, Painter, Piece};

pub struct Perfetto<W> {
    packets: Packets<W>,
    style: CallStyle,
    stacks: bool,
    decoded: Decoded,
    scheduler: Scheduler,
    samples: Samples,
    processes: FxHashMap<Pid, (Track, Counters)>,
    /// The track of warnings, which exists only if there is something to warn of.
    warnings: Option<Track>,
    links: u64,
}

impl<W: Write> Perfetto<W> {
    pub fn new(out: W, style: CallStyle, stacks: bool) -> Self {
        let (decoded, scheduler, samples, processes) = Default::default();
        let packets = Packets::new(out);
        Self {
            packets,
            style,
            stacks,
            decoded,
            scheduler,
            samples,
            processes,
            warnings: None,
            links: 0,
        }
    }

    /// Adds tracks with the critical path and the slowest requests, which are known only once the trace has ended.
    pub fn add_paths(&mut self, snapshot: &Snapshot) -> io::Result<()> {
        const MAX_ENDPOINTS: usize = 10;
        let time = &snapshot.analyses.time;
        self.path("critical path".into(), "critical-path", &time.legs)?;
        for endpoint in time.requests.endpoints.iter().take(MAX_ENDPOINTS) {
            for request in &endpoint.slowest {
                let name = format!("request {}, {}", endpoint.name, Span(request.latency_ns));
                self.path(name, "request", &request.legs)?;
            }
        }
        Ok(())
    }

    fn path(&mut self, name: String, category: &'static str, legs: &[Leg]) -> io::Result<()> {
        let Some(first) = legs.first() else { return Ok(()) };
        let track = self.packets.new_track();
        self.packets.describe(
            track,
            first.from_ns,
            TrackDescriptor { name, ..TrackDescriptor::default() },
        )?;
        legs.iter().try_for_each(|leg| {
            let slice =
                TrackEvent::new(category, leg.step.to_string()).with("on", leg.by.to_string());
            self.packets.slice(track, leg.from_ns..leg.to_ns, slice)
        })
    }

    fn thread(&mut self, who: &Who, ts: Nanos) -> io::Result<()> {
        let pid = who.thread.pid;
        match self.processes.entry(pid) {
            Entry::Vacant(new) => {
                let (track, _) = new.insert((self.packets.new_track(), Counters::default()));
                self.packets.name_process(*track, ts, pid, name_of(who))?;
            }
            Entry::Occupied(_) if who.tid == pid => {
                self.packets.rename_process(ts, pid, name_of(who))?
            }
            Entry::Occupied(_) => {}
        }
        self.packets.name_thread(Track::of(who), ts, (pid, who.tid), name_of(who))
    }

    fn call(
        &mut self,
        who: &Who,
        span: Range<Nanos>,
        event: &Event,
        call: &Call,
    ) -> io::Result<()> {
        self.decoded.fill(&call.raw(), self.style.for_call(call.nr));
        let began_earlier = call.was_found || call.entered < span.start;
        let mut slice = TrackEvent::new("syscall", syscall::name(call.nr))
            .with("args", self.decoded.arg_text())
            .with("result", self.decoded.result())
            .with("because", call.cause().unwrap_or_default())
            .with("began", if began_earlier { "before this slice" } else { "" });
        slice.flow_ids = (call.nr == nr::EXIT).then(|| exit_flow(&who.thread));
        let (track, end) = (Track::of(who), span.end);
        self.packets.slice(track, span, self.annotate(slice, event))?;

        // EAGAIN: the thread ended just before the wait could begin.
        let is_done =
            matches!(call.outcome(), Some(Outcome::Value(_) | Outcome::Error(libc::EAGAIN)));
        match &event.about {
            About::Wait(FutexLabel { target: Some(thread), .. }) if is_done => {
                let mut joined = TrackEvent::new("join", format!("joined {thread}"));
                joined.terminating_flow_ids = Some(exit_flow(thread));
                self.packets.instant(track, end, joined)
            }
            _ => Ok(()),
        }
    }

    fn mark(&mut self, who: &Who, event: &Event) -> io::Result<()> {
        let (category, name) = match &event.what {
            What::Signal { info, .. } => ("signal", syscall::signal_name(info.signo())),
            What::Fault { .. } => ("fault", "page fault".into()),
            What::Ring(operation) => ("io_uring", ring_operation_name(operation)),
            What::Exec { .. } => ("thread", "exec".into()),
            What::Rename { .. } => ("thread", format!("named {}", name_of(who)).into()),
            What::Released => ("thread", "no longer traced".into()),
            _ => ("thread", "ended".into()),
        };
        let mut detail = String::new();
        write_other(&mut detail, event);
        let instant = self.annotate(TrackEvent::new(category, name).with("event", detail), event);
        self.packets.instant(Track::of(who), event.ts, instant)
    }

    fn annotate(&self, slice: TrackEvent, event: &Event) -> TrackEvent {
        let mut note = String::new();
        event.write_note(&mut note);
        let frames = event.backtrace.iter().filter(|_| self.stacks).flat_map(|stack| &stack.frames);
        let frames: Vec<_> = frames.map(|frame| Site(frame).to_string()).collect();
        slice
            .with("role", event.role().map_or("", |role| role.name()))
            .with(
                "task",
                event
                    .who
                    .as_ref()
                    .and_then(|who| who.task.as_ref())
                    .map_or(String::new(), |task| task.to_string()),
            )
            .with("note", note)
            .with("backtrace", frames.join("\n"))
    }

    /// A flow joins two slices, so each end gets an instant.
    fn link(&mut self, link: Link, from: (&Who, Nanos), to: (&Who, Nanos)) -> io::Result<()> {
        let (category, cause, effect) = match link {
            Link::Spawn => ("spawn", format!("spawns {}", to.0), "first run".into()),
            Link::Wake => ("wake", format!("wakes {}", to.0), format!("woken by {}", from.0)),
        };
        self.links += 2;
        let id = Some(self.links);
        let cause = TrackEvent { flow_ids: id, ..TrackEvent::new(category, cause) };
        let effect = TrackEvent { terminating_flow_ids: id, ..TrackEvent::new(category, effect) };
        self.packets.instant(Track::of(from.0), from.1, cause)?;
        self.packets.instant(Track::of(to.0), to.1, effect)
    }

    fn queued(
        &mut self,
        lane: LaneId,
        job: &Job,
        span: Range<Nanos>,
        link: Link,
        (by, ts): (&Who, Nanos),
    ) -> io::Result<()> {
        let verb = if link == Link::Spawn { "spawns" } else { "wakes" };
        self.links += 2;
        let id = Some(self.links);
        let cause = TrackEvent {
            flow_ids: id,
            ..TrackEvent::new("task-wake", format!("{verb} {}", job.label()))
        };
        self.packets.instant(Track::of(by), ts, cause)?;
        self.packets.slice(
            Track::of_job(lane),
            span,
            TrackEvent { terminating_flow_ids: id, ..TrackEvent::new("task-wake", "queued") },
        )
    }

    fn begin(&mut self, event: &Event) -> io::Result<()> {
        self.style.follow(event);
        let What::Begin(session) = &event.what else { return Ok(()) };
        let Some((kind, note)) = session.abridgement() else { return Ok(()) };
        let (track, name) = (self.packets.new_track(), format!("{} TRACE", kind.to_uppercase()));
        let descriptor = TrackDescriptor { name, ..TrackDescriptor::default() };
        self.packets.describe(track, event.ts, descriptor)?;
        self.packets.instant(track, event.ts, TrackEvent::new(kind, note))
    }

    /// The track of warnings. It is described anew each time, since the last warning is the earliest.
    fn warnings(&mut self, ts: Nanos) -> io::Result<Track> {
        let is_new = self.warnings.is_none();
        let track = *self.warnings.get_or_insert_with(|| self.packets.new_track());
        let name = "INCOMPLETE TRACE".into();
        self.packets.describe(track, ts, TrackDescriptor { name, ..TrackDescriptor::default() })?;
        // This lights the data loss warning of Perfetto's own.
        if is_new {
            self.packets.ftrace(FtraceEventBundle { cpu: 0, event: None, lost_events: true })?;
        }
        Ok(track)
    }

    fn finish(&mut self, span: Range<Nanos>, summary: Summary) -> io::Result<()> {
        self.scheduler.finish(&mut self.packets)?;
        if summary.is_complete() {
            return Ok(());
        }
        let track = self.warnings(span.start)?;
        self.packets.slice(track, span, TrackEvent::new("incomplete", incomplete(summary)))
    }
}

impl<W: Write> Painter for Perfetto<W> {
    fn paint(&mut self, piece: Piece<'_>) -> Result<()> {
        match piece {
            Piece::Begin(event) => self.begin(event)?,
            Piece::Thread { who, ts } => self.thread(who, ts)?,
            Piece::State { who, span, state, next } => {
                self.scheduler.state(&mut self.packets, who, span, (state, next))?
            }
            Piece::Call { who, span, event, call } => self.call(who, span, event, call)?,
            Piece::Mark { who, event } => self.mark(who, event)?,
            Piece::Sample { who, ts, stack, spent } if spent.activity.is_on_cpu() => {
                self.samples.write(&mut self.packets, ts, who, stack, spent.activity)?
            }
            Piece::Sample { .. } => {}
            Piece::Link { link, from, to } => self.link(link, from, to)?,
            Piece::Job { lane, pid, job, ts } => {
                let parent_uuid = self.processes.get(&pid).map_or(0, |(track, _)| track.0);
                let descriptor = TrackDescriptor {
                    name: job.label(),
                    parent_uuid,
                    ..TrackDescriptor::default()
                };
                self.packets.describe(Track::of_job(lane), ts, descriptor)?
            }
            Piece::JobRunning { lane, span, on } => self.packets.slice(
                Track::of_job(lane),
                span,
                TrackEvent::new("task", format!("on {on}")),
            )?,
            Piece::JobQueued { lane, job, span, link, by } => {
                self.queued(lane, job, span, link, by)?
            }
            Piece::Gauges { pid, ts, gauges } => {
                if let Some((track, counters)) = self.processes.get_mut(&pid) {
                    counters.update(&mut self.packets, *track, ts, gauges)?;
                }
            }
            // Perfetto ends a process when its leader is freed, so that waits for the other threads.
            Piece::ThreadGone { who, .. } if who.tid == who.thread.pid => {}
            Piece::ThreadGone { who, ts } => sched::free(&mut self.packets, who.tid, ts)?,
            Piece::ProcessGone { pid, ts } => {
                if self.processes.remove(&pid).is_some() {
                    sched::free(&mut self.packets, pid, ts)?;
                }
            }
            Piece::Lost { ts, count } => {
                let lost = TrackEvent::new("lost", format!("lost {}", Count(count, "event")));
                let track = self.warnings(ts)?;
                self.packets.instant(track, ts, lost)?;
            }
            Piece::Finish { span, summary } => self.finish(span, summary)?,
        }
        Ok(())
    }
}

/// The id of the flow from a thread's exit to its join. It is odd, unlike the id of a link.
fn exit_flow(thread: &Thread) -> u64 {
    thread.serial << 1 | 1
}

fn name_of(who: &Who) -> String {
    who.name().map_or_else(|| "?".into(), |name| name.to_string())
}
