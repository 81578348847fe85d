//! Lanes for async tasks and fibers, which together we call jobs.
//!
//! Under `--polls` a task's spans are its polls. Otherwise a job shows only at its events, and a span
//! reaches from the first to the last of those that one thread has had for it in a row.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use anyhow::Result;
use rustc_hash::FxHashMap;
use tracer_analysis::model::{Event, Task, What, Who};
use tracer_record::{Nanos, Pid, TaskId, TaskStep};

use super::{Canvas, LaneId, Link, Painter, Piece};

/// Past this many jobs the tables start again, and a job that comes back gets a second lane.
const MAX_JOBS: usize = 1 << 17;
/// The id of the first job's lane. No trace has this many threads, so the ids cannot clash.
const FIRST_LANE: u64 = 1 << 48;

#[derive(Clone)]
pub enum Job {
    Task(Rc<Task>),
    /// A fiber, by the start of its stack.
    Fiber(u64),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct JobId(Pid, Option<TaskId>, Option<u64>);

impl Job {
    fn of(who: &Who) -> Option<Self> {
        who.task.clone().map(Self::Task).or(who.fiber.map(Self::Fiber))
    }

    fn id(&self, pid: Pid) -> JobId {
        match *self {
            Self::Task(ref task) => JobId(pid, Some(task.id), None),
            Self::Fiber(stack) => JobId(pid, None, Some(stack)),
        }
    }

    pub fn label(&self) -> String {
        match self {
            Self::Task(task) => task.to_string(),
            Self::Fiber(stack) => format!("fiber {stack:#x}"),
        }
    }
}

#[derive(Default)]
pub struct Jobs {
    lanes: FxHashMap<JobId, JobLane>,
    count: u64,
    /// What each thread is running. Ordered, so that one recording always gives the same file.
    open_spans: BTreeMap<LaneId, OpenSpan>,
    /// Who has put each task in the runtime's queue, and when.
    causes: FxHashMap<JobId, (Link, Who, Nanos)>,
}

struct JobLane {
    id: LaneId,
    /// A job is on one thread at a time, but the ends of its spans are known only roughly.
    busy_until: Nanos,
}

struct OpenSpan {
    job: Job,
    who: Who,
    span: Range<Nanos>,
}

impl Jobs {
    /// Takes any event of a thread that is shown.
    pub fn take(
        &mut self,
        canvas: &mut Canvas<impl Painter>,
        who: &Who,
        event: &Event,
    ) -> Result<()> {
        let (pid, ts) = (who.thread.pid, event.ts);
        let end = match &event.what {
            What::Call(call) => call.exit.as_ref().map_or(ts, |exit| exit.ts),
            What::TaskStep { step: step @ (TaskStep::Spawn | TaskStep::Wake), task, .. } => {
                if self.causes.len() >= MAX_JOBS {
                    self.causes.clear();
                }
                let link = if *step == TaskStep::Spawn { Link::Spawn } else { Link::Wake };
                self.causes.entry(Job::Task(task.clone()).id(pid)).or_insert((
                    link,
                    who.clone(),
                    ts,
                ));
                return Ok(());
            }
            What::Spent(spent) if spent.activity.is_on_cpu() => ts,
            What::TaskStep { .. } | What::Fault { .. } => ts,
            // ptrace cannot tell the job of these, and so they do not end one.
            What::SwitchOut { .. } | What::SwitchIn { .. } | What::Signal { .. }
                if Job::of(who).is_some() =>
            {
                ts
            }
            _ => return Ok(()),
        };
        let (thread, job) = (LaneId::of(who), Job::of(who));
        match self.open_spans.get_mut(&thread) {
            Some(open) if Some(open.job.id(pid)) == job.as_ref().map(|job| job.id(pid)) => {
                open.span.end = open.span.end.max(end)
            }
            _ => {
                self.end_span(canvas, thread)?;
                self.open_spans.extend(
                    job.map(|job| (thread, OpenSpan { job, who: who.clone(), span: ts..end })),
                );
            }
        }
        match event.what {
            What::TaskStep { step: TaskStep::Poll, ref task, .. } => {
                self.link(canvas, &Job::Task(task.clone()), pid, ts)
            }
            What::TaskStep { .. } => self.end_span(canvas, thread),
            _ => Ok(()),
        }
    }

    fn link(
        &mut self,
        canvas: &mut Canvas<impl Painter>,
        job: &Job,
        pid: Pid,
        ts: Nanos,
    ) -> Result<()> {
        let Some((link, by, woken)) = self.causes.remove(&job.id(pid)) else { return Ok(()) };
        let Some((lane, span)) = self.place(canvas, job, pid, woken..ts)? else { return Ok(()) };
        canvas.painter.paint(Piece::JobQueued { lane, job, span, link, by: (&by, woken) })
    }

    pub fn end_span(&mut self, canvas: &mut Canvas<impl Painter>, thread: LaneId) -> Result<()> {
        let Some(OpenSpan { job, who, span }) = self.open_spans.remove(&thread) else {
            return Ok(());
        };
        let Some((lane, span)) = self.place(canvas, &job, who.thread.pid, span)? else {
            return Ok(());
        };
        canvas.painter.paint(Piece::JobRunning { lane, span, on: &who })
    }

    /// Ends every job's span, as is due at a loss and at the end of the trace.
    pub fn end_all(&mut self, canvas: &mut Canvas<impl Painter>) -> Result<()> {
        self.causes.clear();
        let threads: Vec<_> = self.open_spans.keys().copied().collect();
        threads.into_iter().try_for_each(|thread| self.end_span(canvas, thread))
    }

    /// The job's lane, if it is shown, and the part of `span` that is free there.
    fn place(
        &mut self,
        canvas: &mut Canvas<impl Painter>,
        job: &Job,
        pid: Pid,
        span: Range<Nanos>,
    ) -> Result<Option<(LaneId, Range<Nanos>)>> {
        let JobId(_, task, _) = job.id(pid);
        if !canvas.filter.threads.matches_task(task) {
            return Ok(None);
        }
        if self.lanes.len() >= MAX_JOBS {
            self.lanes.clear();
        }
        let next = LaneId(FIRST_LANE + self.count);
        let lane =
            self.lanes.entry(job.id(pid)).or_insert(JobLane { id: next, busy_until: canvas.since });
        let start = span.start.max(lane.busy_until);
        lane.busy_until = span.end.max(start);
        if lane.id == next {
            self.count += 1;
            canvas.painter.paint(Piece::Job { lane: next, pid, job, ts: start })?;
        }
        Ok(Some((lane.id, start..lane.busy_until)))
    }
}
