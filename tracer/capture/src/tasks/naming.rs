//! Says which future a task is, for those that end before any census sees them.
//!
//! A stack that was taken in a poll passes through functions that belong to one kind of future. Under
//! `--polls` the task's vtable says the same.

use anyhow::Result;
use rustc_hash::FxHashMap;
use tracer_record::{
    CodeAddress, Fact, FutureId, ModuleId, Pid, Record, Sink, StackId, TaskId, TaskStep,
};

use super::process::AsyncProcess;
use super::programs::Programs;

/// The future that each stack is in a poll of, with the binary that it is of.
#[derive(Default)]
pub struct Naming(FxHashMap<StackId, (ModuleId, FutureId)>);

impl Naming {
    /// Takes what comes out of the symbolizer.
    pub fn before<'a>(
        &'a mut self,
        programs: &'a Programs,
        processes: &'a mut FxHashMap<Pid, AsyncProcess>,
        sink: &'a mut dyn Sink,
    ) -> impl Sink {
        Namer { futures: &mut self.0, programs, processes, sink }
    }
}

struct Namer<'a> {
    futures: &'a mut FxHashMap<StackId, (ModuleId, FutureId)>,
    programs: &'a Programs,
    processes: &'a mut FxHashMap<Pid, AsyncProcess>,
    sink: &'a mut dyn Sink,
}

impl Namer<'_> {
    fn future_in(&self, addresses: &[CodeAddress]) -> Option<(ModuleId, FutureId)> {
        let of_module = |it: &CodeAddress| Some((it.module, self.programs.of_module(it.module)?));
        let (module, program) = addresses.iter().find_map(of_module)?;
        let offsets = addresses.iter().filter(|it| it.module == module).map(|it| it.offset);
        Some((module, program.future_in(offsets)?))
    }

    fn name(
        &mut self,
        record: &Record<'_>,
        id: TaskId,
        (module, future): (ModuleId, FutureId),
    ) -> Result<()> {
        let Some(process) = self.processes.get_mut(&record.pid) else { return Ok(()) };
        let Some(index) = process.tokios.iter().position(|it| it.module == module) else {
            return Ok(());
        };
        let future = process.define((index, future), record, self.sink)?;
        self.sink.record(&Record { fact: Fact::TaskOf { id, future }, ..*record })
    }
}

impl Sink for Namer<'_> {
    #[inline]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        match record.fact {
            Fact::Stack { id, ref addresses, .. } => {
                if let Some(future) = self.future_in(addresses) {
                    self.futures.insert(id, future);
                }
            }
            Fact::ForgetStacks => self.futures.clear(),
            Fact::InTask { id, .. } => {
                if let Some(process) = self.processes.get_mut(&record.pid) {
                    process.unnamed.insert(record.tid, id);
                }
            }
            // The thread's task may have changed unseen.
            Fact::Lost { .. } => self.processes.values_mut().for_each(|it| it.unnamed.clear()),
            Fact::Sample { stack, .. } => {
                if let Some(&future) = self.futures.get(&stack)
                    && let Some(process) = self.processes.get_mut(&record.pid)
                    && let Some(id @ 1..) = process.unnamed.remove(&record.tid)
                {
                    self.name(record, id, future)?;
                }
            }
            Fact::TaskStep { step, id, vtable } => {
                let process = self.processes.get(&record.pid).filter(|_| step != TaskStep::Wake);
                if let Some(tokio) = process.and_then(|it| it.tokios.first())
                    && let Some(vtable) =
                        tokio.program.vtables.get(&vtable.wrapping_sub(tokio.bias))
                    && !vtable.may_be_boxed
                {
                    let future = (tokio.module, vtable.future);
                    self.name(record, id, future)?;
                }
                return self
                    .sink
                    .record(&Record { fact: Fact::TaskStep { step, id, vtable: 0 }, ..*record });
            }
            _ => {}
        }
        self.sink.record(record)
    }
}
