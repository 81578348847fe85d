//! The end of the pipeline, where all that is raw becomes Records or is dropped.

use anyhow::Result;
use tracer_record::{Fact, Raw, RawRecord, RawSink, Record, Sink};
use tracer_symbols::Symbolizer;

use super::Next;
use super::accesses::Accesses;
use crate::runtimes::tokio::RuntimeThread;
use crate::tasks::TaskSource;

/// Names code and async tasks. Each needs the other: a task is known by its stacks, and has stacks of its own.
pub struct Resolver<'a> {
    pub tasks: &'a mut TaskSource,
    pub symbolizer: &'a mut Symbolizer,
    pub accesses: &'a mut Accesses,
    pub sink: &'a mut dyn Sink,
}

impl Sink for Resolver<'_> {
    #[inline]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        let Self { tasks, symbolizer, sink, .. } = self;
        tasks.pass(record, symbolizer, *sink)?;
        // Other Records come in groups that must stay together.
        if matches!(
            record.fact,
            Fact::Tick
                | Fact::Exit { .. }
                | Fact::WholeCall { .. }
                | Fact::QuickTurn { .. }
                | Fact::CallOver { .. }
        ) {
            tasks.release(record.ts, record.ts, symbolizer, *sink)?;
        }
        Ok(())
    }
}

impl RawSink for Resolver<'_> {
    fn raw(&mut self, raw: &RawRecord<'_>) -> Result<()> {
        let Self { tasks, symbolizer, accesses, sink } = self;
        tasks.note_registers(raw);
        match raw.fact {
            Raw::Stack { copy, .. } => symbolizer.expect_event_at(&raw.with(copy)),
            Raw::Sample { copy, sample } => {
                symbolizer.sample(&raw.with(copy), sample, &mut tasks.naming(*sink))?;
                tasks.release(raw.ts, raw.ts, symbolizer, *sink)?;
            }
            Raw::Interrupted { registers, ref general } => {
                if let Some(access) =
                    accesses.at(&raw.with(Fact::Tick), registers, general, symbolizer)
                {
                    if access.is_write && access.is_regular {
                        symbolizer.name_variable(&raw.with(access.addr), *sink)?;
                    }
                    sink.record(&raw.with(Fact::Accessed(access)))?;
                }
            }
            Raw::CodeTouched(ref area) => symbolizer.code_touched(&raw.with(area)),
            Raw::RuntimeThread { thread_pointer, sp } => {
                tasks.entered(
                    &raw.with(Fact::Tick),
                    RuntimeThread { thread_pointer, sp },
                    *sink,
                )?;
            }
            // The stages, and a daemon's client, have done all that these call for.
            Raw::Asleep(_)
            | Raw::AsleepIn { .. }
            | Raw::WholeCall { .. }
            | Raw::Exchange(_)
            | Raw::Panic { .. }
            | Raw::Listed { .. } => {}
        }
        Ok(())
    }
}

impl Next for Resolver<'_> {
    fn resolver(&mut self) -> Resolver<'_> {
        Resolver {
            tasks: self.tasks,
            symbolizer: self.symbolizer,
            accesses: self.accesses,
            sink: self.sink,
        }
    }
}
