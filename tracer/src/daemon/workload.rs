//! The daemon's own trace. It feeds the flight recorder and the metrics, and nothing else does.

use std::collections::HashSet;
use std::path::PathBuf;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::{mpsc, oneshot};
use tracer_ebpf::capture::is_crash_signal;

use super::dumps::Dumps;
use super::metrics::Metrics;
use crate::findings::Diagnosis;
use crate::model::{Model, Wants};
use crate::record::{Fact, Flow, Pid, Record, Sink, Source, TaskId, Tid};
use crate::recording::{FlightRecorder, Format};
use crate::source::Stop;
use crate::source::ebpf::Ebpf;
use crate::source::live::{Live, Options, Target, TracerExit};
use crate::syscall;

/// How often the metrics are brought up to date, and a deadlock is looked for.
const REVIEW: Duration = Duration::from_millis(500);
/// With very many threads, reviews come less often, so as to take one part in this many of the time.
const REST_FACTOR: u32 = 20;

pub struct Plan {
    pub target: Target,
    pub options: Options,
    pub flight_bytes: usize,
    pub dump_dir: PathBuf,
}

type Reply = oneshot::Sender<Result<Vec<u8>>>;

enum Order {
    Dump(Format, Reply),
    /// For a thread whose trace has ended, and so would not notice a stop.
    Quit,
}

pub struct Workload(mpsc::Sender<Order>);

/// Dropping it ends the trace, and with it a launched command.
pub struct WorkloadGuard {
    orders: mpsc::Sender<Order>,
    stop: Stop,
    thread: Option<JoinHandle<()>>,
}

impl Workload {
    pub fn start(plan: Plan, metrics: Metrics) -> Result<(Self, WorkloadGuard)> {
        let Plan { target, options, flight_bytes, dump_dir } = plan;
        let dumps = Dumps::new(dump_dir)?;
        let (orders, inbox) = mpsc::channel(1);
        let (started, outcome) = oneshot::channel();
        let watch = move || {
            let live = Live::start(target, options, |request| Ok(Box::new(Ebpf::start(request)?)));
            match live {
                Ok(live) => {
                    let _ = started.send(Ok(live.interrupt().stop));
                    Monitor::new(flight_bytes, dumps, metrics).run(live, inbox);
                }
                Err(error) => drop(started.send(Err(error))),
            }
        };
        let thread = std::thread::Builder::new().name("workload".into()).spawn(watch)?;
        let stop = outcome.blocking_recv()??;
        Ok((Self(orders.clone()), WorkloadGuard { orders, stop, thread: Some(thread) }))
    }

    pub async fn dump(&self, format: Format) -> Result<Vec<u8>> {
        const GONE: &str = "its flight recorder has stopped";
        let (reply, recording) = oneshot::channel();
        self.0.send(Order::Dump(format, reply)).await.ok().context(GONE)?;
        recording.await.context(GONE)?
    }
}

impl Drop for WorkloadGuard {
    fn drop(&mut self) {
        self.stop.request();
        // Either fails only if the thread has gone already.
        let _ = self.orders.blocking_send(Order::Quit);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// Takes the workload's Records, on its thread: records them, and looks for what deserves a dump.
struct Monitor {
    model: Model<()>,
    recorder: FlightRecorder,
    dumps: Dumps,
    metrics: Metrics,
    next_review: Instant,
    /// Those of the last review, each of which has had its dump.
    deadlocks: HashSet<(Pid, Vec<Tid>, Vec<TaskId>)>,
    /// Every thread of a process ends by the same signal, and one dump does for all.
    last_killed: Option<Pid>,
}

impl Monitor {
    fn new(flight_bytes: usize, dumps: Dumps, metrics: Metrics) -> Self {
        Self {
            model: Model::new(Wants { statistics: true, ..Wants::default() }, ()),
            recorder: FlightRecorder::new(flight_bytes),
            dumps,
            metrics,
            next_review: Instant::now(),
            deadlocks: HashSet::new(),
            last_killed: None,
        }
    }

    fn run(mut self, mut live: Live, mut inbox: mpsc::Receiver<Order>) {
        loop {
            match live.pump(&mut self) {
                Ok(Flow::More) => {}
                Ok(Flow::Ended(_)) => break,
                Err(error) => {
                    log::error!("{error:#}");
                    break;
                }
            }
            if Instant::now() >= self.next_review {
                self.review(true);
            }
            self.dumps.save_if_due(&self.recorder);
            if let Ok(Order::Dump(format, reply)) = inbox.try_recv() {
                self.answer(format, reply);
            }
        }
        self.review(false);
        self.dumps.save(&self.recorder);
        let is_stopping = live.interrupt().stop.is_requested();
        match live.conclude() {
            _ if is_stopping => return,
            TracerExit::Signal(signo) => {
                log::info!("the workload has ended by {}", syscall::signal_name(signo))
            }
            TracerExit::Status(0) => log::info!("the workload has ended"),
            TracerExit::Status(status) => log::info!("the workload has ended with status {status}"),
        }
        // How it ended is what a dump is most often wanted for.
        while let Some(Order::Dump(format, reply)) = inbox.blocking_recv() {
            self.answer(format, reply);
        }
    }

    fn answer(&self, format: Format, reply: Reply) {
        let mut recording = Vec::new();
        // The client may have gone.
        let _ = reply.send(self.recorder.save_as(&mut recording, format).map(|()| recording));
    }

    fn review(&mut self, is_up: bool) {
        let began = Instant::now();
        let Diagnosis { snapshot, findings } = Diagnosis::of(self.model.snapshot());
        let mut deadlocks = HashSet::new();
        for finding in findings.iter().filter(|finding| finding.kind.ends_with("deadlock")) {
            let deadlock = (finding.pid, finding.tids.clone(), finding.tasks.clone());
            if !self.deadlocks.contains(&deadlock) {
                self.dumps.request(finding.pid, finding.kind, &finding.message);
            }
            deadlocks.insert(deadlock);
        }
        self.deadlocks = deadlocks;
        self.metrics.update(snapshot, is_up);
        self.next_review = Instant::now() + REVIEW.max(began.elapsed() * REST_FACTOR);
    }
}

impl Sink for Monitor {
    #[inline]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        if let Fact::End { status } = record.fact
            && let Some(signo) = fatal_signal(status)
            && self.last_killed.replace(record.pid) != Some(record.pid)
        {
            let name = syscall::signal_name(signo);
            self.dumps.request(record.pid, &name, &format!("killed by {name}"));
        }
        self.model.record(record)?;
        self.recorder.record(record)
    }
}

/// A crash, or the signal of the out-of-memory killer. The rest are ways to ask a program to end.
fn fatal_signal(status: i32) -> Option<i32> {
    let signo = libc::WIFSIGNALED(status).then(|| libc::WTERMSIG(status))?;
    (is_crash_signal(signo as u32) || signo == libc::SIGKILL).then_some(signo)
}
