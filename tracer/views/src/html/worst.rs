//! What the button of each finding is to pin. `web/worst.js` looks for that on the timeline.

use serde::Serialize;
use tracer_analysis::findings::{Finding, Kind};
use tracer_analysis::model::Snapshot;
use tracer_analysis::model::snapshot::{Doing, LockSnapshot};
use tracer_record::code_names::short_name;
use tracer_record::{Nanos, TaskId, Tid};

#[derive(Serialize)]
pub struct Worst {
    what: Evidence,
    /// Where it is known, the thread or the task that it happened to, and its start and end.
    tid: Option<Tid>,
    task: Option<TaskId>,
    span: Option<(Nanos, Nanos)>,
    /// The function to blame, as the frames of a sample name it.
    function: Option<String>,
}

/// The kind of event that shows a fault.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Evidence {
    /// The call that is under way as the span begins.
    Call,
    /// A sample in the function, outside any call if there is such a one.
    Computing,
    /// A sample in the function, inside a call if there is such a one.
    Calling,
    /// The next write. A panic may be first seen in a sample, before its hook has written anything.
    Message,
    /// The longest wait for a CPU.
    Queued,
    Signal,
    Spawn,
    StuckTask,
    /// A leak, or a habit, has no one moment.
    Nothing,
}

impl Worst {
    pub fn of(finding: &Finding, snapshot: &Snapshot) -> Self {
        let function = finding.stack.first().and_then(|frame| frame.identity.as_deref());
        let any = |what| Self {
            what,
            tid: None,
            task: None,
            span: finding.ts.map(|ts| (ts, ts)),
            function: function.map(short_name),
        };
        let span = |start: Nanos, length| Some((start, start.saturating_add(length)));
        let on_thread = |what, tid, start, length| Self {
            tid: Some(tid),
            span: span(start, length),
            ..any(what)
        };
        let is_its_lock =
            |lock: &&LockSnapshot| lock.pid == finding.pid && Some(lock.addr) == finding.lock;
        let mut locks = snapshot.locks.iter().filter(is_its_lock);

        let found = match finding.kind {
            Kind::Contention => locks.next().map(|lock| {
                let (tid, start) = lock.longest_wait;
                on_thread(Evidence::Call, tid, start, lock.longest_ns)
            }),
            Kind::LongHold => {
                let mut holders = locks.flat_map(|lock| &lock.holders);
                holders.find(|holder| Some(holder.ts) == finding.ts).map(|holder| {
                    let is_computing = matches!(holder.doing, Doing::Computing);
                    let what = if is_computing { Evidence::Computing } else { Evidence::Call };
                    on_thread(what, holder.tid, holder.ts, holder.longest_ns)
                })
            }
            kind @ (Kind::BlockingInAsync | Kind::LongPoll) => {
                let stalls =
                    snapshot.analyses.tasks.stalls.iter().filter(|it| it.pid == finding.pid);
                stalls.map(|stall| &stall.worst).find(|it| Some(it.ts) == finding.ts).map(|worst| {
                    let what =
                        if kind == Kind::LongPoll { Evidence::Computing } else { Evidence::Call };
                    Self {
                        task: Some(worst.task),
                        span: span(worst.ts, worst.length_ns),
                        ..any(what)
                    }
                })
            }
            Kind::StopTheWorld => {
                let processes = snapshot.processes.iter().filter(|it| it.pid == finding.pid);
                let mut pauses = processes.flat_map(|process| &process.pauses);
                pauses.find(|pause| Some(pause.start_ns) == finding.ts).map(|pause| {
                    on_thread(Evidence::Computing, pause.tid, pause.start_ns, pause.duration_ns)
                })
            }
            // The wait that began last is the one that left nobody to go on.
            Kind::Deadlock
            | Kind::Hang
            | Kind::Stuck
            | Kind::ForkedRuntime
            | Kind::PoolExhausted => {
                let threads = snapshot.threads.iter().filter(|it| finding.tids.contains(&it.tid));
                let waits = threads.filter_map(|thread| Some((thread.tid, thread.wait.as_ref()?)));
                let last = waits.max_by_key(|(_, wait)| wait.began_ns);
                last.map(|(tid, wait)| on_thread(Evidence::Call, tid, wait.began_ns, wait.age_ns))
            }
            Kind::TaskDeadlock => Some(any(Evidence::StuckTask)),
            Kind::Panic => Some(any(Evidence::Message)),
            Kind::Crash | Kind::StackOverflow | Kind::PeriodicSignals => {
                Some(any(Evidence::Signal))
            }
            Kind::OnCpu | Kind::PageFaults | Kind::FalseSharing => Some(any(Evidence::Computing)),
            Kind::SmallIo | Kind::Spinning | Kind::CallFlood => Some(any(Evidence::Calling)),
            Kind::ThreadChurn | Kind::ThreadLimit => Some(any(Evidence::Spawn)),
            Kind::Oversubscription | Kind::CpuStarved | Kind::CpuThrottled => {
                Some(any(Evidence::Queued))
            }
            _ => None,
        };
        found.unwrap_or_else(|| any(Evidence::Nothing))
    }
}
