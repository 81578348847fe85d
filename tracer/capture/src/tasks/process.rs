//! One process whose tasks are visible, and the Records that tell of them.

use std::sync::Arc;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};
use tracer_ebpf::tokio::Tracker;
use tracer_procfs as procfs;
use tracer_record::{
    Fact, FoundTask, FoundThread, FutureId, Nanos, Record, Runtime, Sink, TaskId, TaskWait, Tid,
};
use tracer_symbols::Symbolizer;

use super::census::{Change, Status};
use super::timeouts;
use super::watched::{Seen, Sighting, Watched};
use crate::remote::{self, ThreadMemory};
use crate::runtimes::tokio::{Hidden, Peeker, Program, RuntimeThread};

pub struct AsyncProcess {
    pub program: Arc<Program>,
    /// What is added to the executable's addresses.
    pub bias: u64,
    pub live_threads: u32,
    /// Some thread has entered a runtime. Many programs have tokio in them and never do.
    pub has_runtime: bool,
    is_announced: bool,
    pub watched: Option<Arc<Watched>>,
    no_census_because: Option<String>,
    /// The futures that a Record has defined.
    futures: FxHashSet<FutureId>,
    /// The task that each thread is in, until a stack has named it.
    pub unnamed: FxHashMap<Tid, TaskId>,
}

pub fn hidden(Hidden { why }: Hidden) -> Fact<'static> {
    let runtime =
        Runtime { name: "tokio".into(), hidden_because: Some(why), no_census_because: None };
    Fact::Runtime(Box::new(runtime))
}

impl AsyncProcess {
    pub fn new(program: Arc<Program>, bias: u64, live_threads: u32) -> Self {
        Self {
            program,
            bias,
            live_threads,
            has_runtime: false,
            is_announced: false,
            watched: None,
            no_census_because: None,
            futures: FxHashSet::default(),
            unnamed: FxHashMap::default(),
        }
    }

    /// A program may fork to become a daemon before it starts a runtime. After that, a child has only
    /// a dead copy of one.
    pub fn forked(&self) -> Option<Self> {
        (!self.has_runtime).then(|| Self::new(self.program.clone(), self.bias, 1))
    }

    /// Notes a thread's end, and says whether that was the process's last.
    pub fn thread_ended(&mut self, tid: Tid) -> bool {
        self.unnamed.remove(&tid);
        if let Some(watched) = &self.watched {
            watched.threads().remove(&tid);
        }
        self.live_threads = self.live_threads.saturating_sub(1);
        self.live_threads == 0
    }

    /// A thread that a survey has found in a runtime. If it sleeps it has no event for the backend to
    /// give a task, so that is read here.
    pub fn found(
        &mut self,
        tid: Tid,
        found: &FoundThread,
    ) -> Option<(RuntimeThread, Option<Fact<'static>>)> {
        self.live_threads += 1;
        let (thread_pointer, sp) = found.tls.zip(found.sp)?;
        let memory = Peeker(&ThreadMemory(tid));
        let context = self.program.layout.read(&memory, thread_pointer)?;
        let id = Tracker::default().task(&memory, context, sp);
        let is_still_there = id != 0 && found.call.is_some() && remote::is_asleep_at(tid, sp);
        let task = is_still_there.then_some(Fact::InTask { id, is_async: context.is_entered });
        (context.is_entered || task.is_some())
            .then_some((RuntimeThread { thread_pointer, sp }, task))
    }

    pub fn watch(
        &mut self,
        serial: u64,
        &Record { pid, tid, .. }: &Record<'_>,
    ) -> Option<Arc<Watched>> {
        match procfs::memory(pid, tid) {
            Ok(memory) => {
                let (program, bias, threads) =
                    (self.program.clone(), self.bias, Default::default());
                self.watched =
                    Some(Arc::new(Watched { serial, pid, program, bias, memory, threads }));
            }
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
                let why =
                    "its memory is closed to this user; run as root, or launch it under the tracer";
                self.no_census_because = Some(why.into());
            }
            // It has ended already.
            Err(_) => {}
        }
        self.watched.clone()
    }

    pub fn entered(
        &mut self,
        record: &Record<'_>,
        thread: RuntimeThread,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        self.has_runtime = true;
        if let Some(watched) = &self.watched {
            watched.threads().insert(record.tid, thread);
        }
        self.announce(record, sink)
    }

    /// Tells of the process's runtime, once. Call this before any Record about its tasks.
    #[inline]
    pub fn announce(&mut self, record: &Record<'_>, sink: &mut dyn Sink) -> Result<()> {
        if self.is_announced || matches!(record.fact, Fact::InTask { id: 0, .. }) {
            return Ok(());
        }
        self.is_announced = true;
        let (name, no_census_because) = (self.program.name.clone(), self.no_census_because.clone());
        let runtime = Runtime { name, hidden_because: None, no_census_because };
        sink.record(&Record { fact: Fact::Runtime(Box::new(runtime)), ..*record })
    }

    pub fn define(
        &mut self,
        future: FutureId,
        record: &Record<'_>,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        match self.program.futures.get(future as usize) {
            Some(kind) if self.futures.insert(future) => {
                sink.record(&Record { fact: Fact::Future(Box::new(kind.clone())), ..*record })
            }
            _ => Ok(()),
        }
    }

    pub fn tell(
        &mut self,
        sighting: Sighting,
        ts: Nanos,
        symbolizer: &mut Symbolizer,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let Sighting { process, what, .. } = sighting;
        // It may be of what the process was before an exec.
        if self.watched.as_ref().is_none_or(|own| own.serial != process.serial) {
            return Ok(());
        }
        let at = Record { ts, pid: process.pid, tid: process.pid, fact: Fact::Tick };
        let changes = match what {
            Seen::Census(changes) => changes,
            Seen::StillPolling { tid, id, length } => {
                return sink.record(&Record { tid, fact: Fact::StillPolling { id, length }, ..at });
            }
        };
        for change in changes {
            let fact = match change {
                Change::Found(id, status) => {
                    self.define(status.future, &at, sink)?;
                    found_task(id, status, &at, symbolizer, sink)?
                }
                Change::Gone(id) => Fact::TaskGone { id },
                Change::End(census) => Fact::Census(census),
            };
            sink.record(&Record { fact, ..at })?;
        }
        Ok(())
    }
}

fn found_task(
    id: TaskId,
    status: Status,
    at: &Record<'_>,
    symbolizer: &mut Symbolizer,
    sink: &mut dyn Sink,
) -> Result<Fact<'static>> {
    let Status { future, state, waits, holds, deadline } = status;
    let mut defined = Vec::new();
    for wait in waits.iter().flat_map(|waits| waits.iter()) {
        let stack = Some(symbolizer.define_stack(at, &wait.chain, sink)?);
        defined.push(TaskWait { kind: wait.kind, target: wait.target, stack });
    }
    let (waits, holds) = (waits.and(Some(defined)), holds.into());
    let timeout = deadline.and_then(timeouts::time_left);
    Ok(Fact::TaskFound(Box::new(FoundTask { id, future, state, waits, holds, timeout })))
}
