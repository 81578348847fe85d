//! One process whose tasks are visible, and the Records that tell of them.

use std::sync::Arc;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};
use tracer_ebpf::tokio::{Tracker, current_context, distinct_id};
use tracer_procfs as procfs;
use tracer_record::{
    Fact, FoundTask, FoundThread, FutureId, FutureKind, ModuleId, Nanos, Record, Runtime, Sink,
    TaskId, TaskWait, Tid, WaitKind,
};
use tracer_symbols::Symbolizer;

use super::census::{Change, Status};
use super::timeouts;
use super::watched::{Seen, Sighting, Watched};
use crate::remote::{self, ThreadMemory};
use crate::runtimes::tokio::{Hidden, Holds, Peeker, Program, RuntimeThread};

/// The futures of each tokio of a process are numbered from a multiple of this.
const FUTURES_OF_EACH_TOKIO: FutureId = 1 << 20;

pub struct AsyncProcess {
    /// That of the executable comes first.
    pub tokios: Vec<Tokio>,
    /// Some thread has entered a runtime. Many programs have tokio in them and never do.
    pub has_runtime: bool,
    is_announced: bool,
    no_census_because: Option<String>,
    /// The futures that a Record has defined.
    futures: FxHashSet<FutureId>,
    /// The task that each thread is in, until a stack has named it.
    pub unnamed: FxHashMap<Tid, TaskId>,
}

/// One binary of a process, with a tokio of its own.
#[derive(Clone)]
pub struct Tokio {
    pub module: ModuleId,
    pub program: Arc<Program>,
    /// What is added to the binary's addresses.
    pub bias: u64,
    pub watched: Option<Arc<Watched>>,
}

pub fn hidden(Hidden { why }: Hidden) -> Fact<'static> {
    let runtime =
        Runtime { name: "tokio".into(), hidden_because: Some(why), no_census_because: None };
    Fact::Runtime(Box::new(runtime))
}

impl AsyncProcess {
    pub fn new(tokio: Tokio) -> Self {
        Self {
            tokios: vec![tokio],
            has_runtime: false,
            is_announced: false,
            no_census_because: None,
            futures: FxHashSet::default(),
            unnamed: FxHashMap::default(),
        }
    }

    /// A program may fork to become a daemon before it starts a runtime. After that, a child has only
    /// a dead copy of one. A child's libraries are found anew.
    pub fn forked(&self) -> Option<Self> {
        let first =
            self.tokios.first().filter(|it| !self.has_runtime && !it.program.is_library())?;
        Some(Self::new(first.clone()))
    }

    pub fn watched(&self) -> impl Iterator<Item = &Arc<Watched>> {
        self.tokios.iter().filter_map(|tokio| tokio.watched.as_ref())
    }

    pub fn thread_ended(&mut self, tid: Tid) {
        self.unnamed.remove(&tid);
        for watched in self.watched() {
            watched.threads().remove(&tid);
        }
    }

    /// A thread that a survey has found in a runtime. If it sleeps it has no event for the backend to
    /// give a task, so that is read here.
    pub fn found(
        &mut self,
        tid: Tid,
        found: &FoundThread,
    ) -> Option<(RuntimeThread, Option<Fact<'static>>)> {
        let (thread_pointer, sp) = found.tls.zip(found.sp)?;
        let thread = RuntimeThread { thread_pointer, sp };
        let (id, is_async) = self.task_of(tid, thread);
        let is_still_there = id != 0 && found.call.is_some() && remote::is_asleep_at(tid, sp);
        let task = is_still_there.then_some(Fact::InTask { id, is_async });
        (is_async || task.is_some()).then_some((thread, task))
    }

    /// The task that a thread is in now, or zero, and whether it is in a runtime.
    pub fn task_of(&self, tid: Tid, thread: RuntimeThread) -> (TaskId, bool) {
        let memory = Peeker(&ThreadMemory(tid));
        let layout =
            |index| self.tokios.get(index).map(|it: &Tokio| it.program.layout).unwrap_or_default();
        let (index, context) =
            current_context(&std::array::from_fn(layout), &memory, thread.thread_pointer);
        let id = Tracker::default().task(&memory, context, thread.sp);
        (distinct_id(id, index), context.is_entered)
    }

    /// Prepares the next of its tokios that is not yet watched.
    pub fn watch(
        &mut self,
        serial: u64,
        &Record { pid, tid, .. }: &Record<'_>,
    ) -> Option<Arc<Watched>> {
        let index = self.tokios.iter().position(|tokio| tokio.watched.is_none())?;
        match procfs::memory(pid, tid) {
            Ok(memory) => {
                let threads =
                    self.watched().next().map(|it| it.threads().clone()).unwrap_or_default().into();
                let Tokio { program, bias, watched, .. } = &mut self.tokios[index];
                let (program, bias) = (program.clone(), *bias);
                *watched = Some(Arc::new(Watched {
                    serial,
                    pid,
                    index,
                    program,
                    bias,
                    memory,
                    threads,
                    sleepers: Default::default(),
                }));
            }
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
                let why =
                    "its memory is closed to this user; run as root, or launch it under the tracer";
                self.no_census_because = Some(why.into());
            }
            // It has ended already.
            Err(_) => {}
        }
        self.tokios[index].watched.clone()
    }

    pub fn entered(
        &mut self,
        record: &Record<'_>,
        thread: RuntimeThread,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        self.has_runtime = true;
        for watched in self.watched() {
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
        let (name, no_census_because) =
            (self.tokios[0].program.name.clone(), self.no_census_because.clone());
        let runtime = Runtime { name, hidden_because: None, no_census_because };
        sink.record(&Record { fact: Fact::Runtime(Box::new(runtime)), ..*record })
    }

    /// Returns the id by which Records know this `future` of the tokio of this `index`.
    pub fn define(
        &mut self,
        (index, future): (usize, FutureId),
        record: &Record<'_>,
        sink: &mut dyn Sink,
    ) -> Result<FutureId> {
        let id = future + index as FutureId * FUTURES_OF_EACH_TOKIO;
        if self.futures.insert(id)
            && let Some(kind) = self.tokios[index].program.future(future)
        {
            let fact = Fact::Future(Box::new(FutureKind { id, ..kind }));
            sink.record(&Record { fact, ..*record })?;
        }
        Ok(id)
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
        if self.watched().all(|own| own.serial != process.serial) {
            return Ok(());
        }
        let at = Record { ts, pid: process.pid, tid: process.pid, fact: Fact::Tick };
        let changes = match what {
            Seen::Census(changes) => changes,
            Seen::StillPolling { tid, id, length } => {
                let id = distinct_id(id, process.index);
                return sink.record(&Record { tid, fact: Fact::StillPolling { id, length }, ..at });
            }
        };
        for change in changes {
            let fact = match change {
                Change::Found(id, status) => {
                    let future = self.define((process.index, status.future), &at, sink)?;
                    found_task(
                        (id, process.index),
                        Status { future, ..status },
                        &at,
                        symbolizer,
                        sink,
                    )?
                }
                Change::Gone(id) => Fact::TaskGone { id: distinct_id(id, process.index) },
                Change::End(census) => Fact::Census(census),
            };
            sink.record(&Record { fact, ..at })?;
        }
        Ok(())
    }
}

fn found_task(
    (id, index): (TaskId, usize),
    status: Status,
    at: &Record<'_>,
    symbolizer: &mut Symbolizer,
    sink: &mut dyn Sink,
) -> Result<Fact<'static>> {
    let Status { future, state, waits, holds, shares, deadline, thread } = status;
    let mut defined = Vec::new();
    for wait in waits.iter().flat_map(|waits| waits.iter()) {
        let stack = Some(symbolizer.define_stack(at, &wait.chain, sink)?);
        let index = if wait.kind == WaitKind::Task { index } else { 0 };
        let target = wait.target.map(|target| distinct_id(target, index));
        defined.push(TaskWait { kind: wait.kind, target, stack });
    }
    let (waits, Holds { held, unpolled }) = (waits.and(Some(defined)), *holds.unwrap_or_default());
    let timeout = deadline.and_then(timeouts::time_left);
    Ok(Fact::TaskFound(Box::new(FoundTask {
        id: distinct_id(id, index),
        future,
        state,
        waits,
        holds: held,
        timeout,
        thread,
        unpolled,
        shares: shares.into(),
    })))
}
