//! The daemon's own trace. It feeds the flight recorder and the metrics, and nothing else does.

use std::path::PathBuf;
use std::thread::JoinHandle;

use anyhow::{Context, Result};
use tokio::sync::{mpsc, oneshot};
use tracer_capture::Stop;
use tracer_capture::ebpf::Ebpf;
use tracer_capture::live::{Live, Options, Target, TracerExit};
use tracer_record::{Flow, Source};
use tracer_syscall as syscall;

use super::dump_dir::DumpDir;
use super::metrics::Metrics;
use super::monitor::{Monitor, Watch};

pub struct Plan {
    pub target: Target,
    pub options: Options,
    pub flight_bytes: usize,
    pub dump_dir: PathBuf,
    pub watch: Watch,
}

type Reply = oneshot::Sender<Result<Vec<u8>>>;

enum Order {
    Dump(Reply),
    /// Ends a thread whose trace is over, and which so would not notice a stop.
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
    pub fn start(plan: Plan, buffer_bytes: u32, metrics: Metrics) -> Result<(Self, WorkloadGuard)> {
        let Plan { target, options, flight_bytes, dump_dir, watch } = plan;
        let dump_dir = DumpDir::open(dump_dir)?;
        let (orders, inbox) = mpsc::channel(1);
        let (started, outcome) = oneshot::channel();
        let trace = move || {
            let live = Live::start(target, options, |request| {
                Ok(Box::new(Ebpf::start(request, buffer_bytes)?))
            });
            match live {
                Ok(live) => {
                    let _ = started.send(Ok(live.interrupt().stop));
                    run(Monitor::new(watch, flight_bytes, dump_dir, metrics), live, inbox);
                }
                Err(error) => drop(started.send(Err(error))),
            }
        };
        let thread = std::thread::Builder::new().name("workload".into()).spawn(trace)?;
        let stop = outcome.blocking_recv()??;
        Ok((Self(orders.clone()), WorkloadGuard { orders, stop, thread: Some(thread) }))
    }

    pub async fn dump(&self) -> Result<Vec<u8>> {
        const GONE: &str = "its flight recorder has stopped";
        let (reply, recording) = oneshot::channel();
        self.0.send(Order::Dump(reply)).await.ok().context(GONE)?;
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

/// Feeds the monitor until the trace ends, and answers orders until told to quit.
fn run(mut monitor: Monitor, mut live: Live, mut inbox: mpsc::Receiver<Order>) {
    loop {
        match live.pump(&mut monitor) {
            Ok(Flow::More) => {}
            Ok(Flow::Ended(_)) => break,
            Err(error) => {
                log::error!("{error:#}");
                break;
            }
        }
        if let Ok(Order::Dump(reply)) = inbox.try_recv() {
            // The client may have gone.
            let _ = reply.send(monitor.dump());
        }
    }
    monitor.finish();
    let is_stopping = live.interrupt().stop.is_requested();
    match live.conclude() {
        _ if is_stopping => return,
        TracerExit::Signal(signo) => {
            log::info!("the workload has ended by {}", syscall::signal_name(signo))
        }
        TracerExit::Status(0) => log::info!("the workload has ended"),
        TracerExit::Status(status) => log::info!("the workload has ended with status {status}"),
    }
    // Keep answering, since how the workload ended is what a dump is most often wanted for.
    while let Some(Order::Dump(reply)) = inbox.blocking_recv() {
        let _ = reply.send(monitor.dump());
    }
}
