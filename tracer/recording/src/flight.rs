//! Keeps the latest Records in bounded memory, and saves them as a recording that stands alone.
//!
//! What falls out of the window goes to a [`Summarizer`] that trails behind. Its summary opens each saved
//! recording, so a thread born long ago still has its name, its stack and its wait.

use std::collections::VecDeque;
use std::io::Write;

use anyhow::Result;
use tracer_record::{Ending, Fact, Nanos, Record, RecordBuf, Sink, Summarizer, Trigger};

use super::call_names::UsedCalls;
use super::{Writer, chunk};

/// The window moves by whole chunks, so even a small one is divided into this many.
const MIN_CHUNKS: usize = 4;

pub struct FlightRecorder<S> {
    max_bytes: usize,
    /// Oldest first.
    chunks: VecDeque<Chunk>,
    stored_bytes: usize,
    newest: RecordBuf,
    newest_count: u64,
    used_calls: UsedCalls,
    trailing: Option<S>,
    latest: Nanos,
    ending: Ending,
}

struct Chunk {
    stored: Box<[u8]>,
    expanded_len: usize,
    count: u64,
    /// The time of its last Record.
    latest: Nanos,
}

impl<S: Summarizer> FlightRecorder<S> {
    /// `max_bytes` bounds the compressed window.
    pub fn new(max_bytes: usize) -> Self {
        Self {
            max_bytes,
            chunks: VecDeque::new(),
            stored_bytes: 0,
            newest: RecordBuf::default(),
            newest_count: 0,
            used_calls: UsedCalls::default(),
            trailing: None,
            latest: 0,
            ending: Ending::Stopped,
        }
    }

    /// Writes the window as an ordinary recording. The recorder keeps it, and carries on.
    pub fn save(&self, out: impl Write) -> Result<()> {
        self.save_since(out, 0, &[])
    }

    /// As [`Self::save`], but a reader shows and counts nothing from before `since`. That must be zero, or a
    /// time just after a call of [`Self::end_chunk`]. `triggers` say why it is saved.
    pub fn save_since(&self, out: impl Write, since: Nanos, triggers: &[Trigger]) -> Result<()> {
        let mut writer = Writer::new(out)?;
        if let Some(trailing) = &self.trailing {
            trailing.summarize(&mut writer)?;
        }
        let mut chunks = self.chunks.iter();
        // `Begin` must come first, and is still in the oldest chunk unless that has been dropped.
        if self.trailing.is_none()
            && let Some(oldest) = chunks.next()
        {
            replay(oldest, &mut writer)?;
        }
        if since > 0 && self.holds(since) {
            writer.record(&Record::global(0, Fact::Window { start: since }))?;
        }
        if chunks.len() > 0 {
            for nr in self.used_calls.sorted() {
                writer.name_call(0, nr);
            }
        }
        for Chunk { stored, expanded_len, count, .. } in chunks {
            writer.copy_chunk(stored, *expanded_len, *count)?;
        }
        self.newest.replay(&mut writer)?;
        for trigger in triggers {
            writer.record(&Record::global(self.latest, Fact::Trigger(trigger.clone().into())))?;
        }
        writer.record(&Record::global(self.latest, Fact::Finish(self.ending)))
    }

    /// Whether all Records from `ts` on are still in the window.
    pub fn holds(&self, ts: Nanos) -> bool {
        self.trailing.as_ref().is_none_or(|trailing| trailing.now() < ts)
    }

    /// Whether what has come since `ts` fills most of the window.
    pub fn will_soon_drop(&self, ts: Nanos) -> bool {
        let since = self.chunks.iter().rev().take_while(|chunk| chunk.latest >= ts);
        let bytes: usize = since.map(|chunk| chunk.stored.len()).sum();
        !self.holds(ts) || bytes >= self.max_bytes / 4 * 3
    }

    pub fn end_chunk(&mut self) -> Result<()> {
        if self.newest_count == 0 {
            return Ok(());
        }
        let expanded = self.newest.as_bytes();
        let stored = zstd::bulk::compress(expanded, chunk::ZSTD_LEVEL)?;
        self.stored_bytes += stored.len();
        let count = std::mem::take(&mut self.newest_count);
        self.chunks.push_back(Chunk {
            stored: stored[..].into(),
            expanded_len: expanded.len(),
            count,
            latest: self.latest,
        });
        self.newest.clear();
        while self.stored_bytes > self.max_bytes
            && let Some(oldest) = self.chunks.pop_front()
        {
            self.stored_bytes -= oldest.stored.len();
            replay(&oldest, self.trailing.get_or_insert_default())?;
        }
        Ok(())
    }
}

impl<S: Summarizer> Sink for FlightRecorder<S> {
    #[inline]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        self.latest = self.latest.max(record.ts);
        if let Fact::Finish(ending) = record.fact {
            self.ending = ending;
            return Ok(());
        }
        self.used_calls.first_use(&record.fact);
        self.newest.push(record);
        self.newest_count += 1;
        if self.newest.as_bytes().len() >= chunk::USUAL_BYTES.min(self.max_bytes / MIN_CHUNKS) {
            self.end_chunk()?;
        }
        Ok(())
    }
}

fn replay(chunk: &Chunk, sink: &mut dyn Sink) -> Result<()> {
    let expanded = zstd::bulk::decompress(&chunk.stored, chunk.expanded_len)?;
    RecordBuf::replay_bytes(&expanded, sink)
}

#[cfg(test)]
mod tests {
    use tracer_analysis::model::{Model, ModelOptions, Snapshot, Trailing};
    use tracer_record::Source;

    use super::*;
    use crate::Reader;

    fn saved(recorder: &FlightRecorder<Trailing>, since: Nanos) -> (usize, Snapshot) {
        let (mut bytes, mut model) = (Vec::new(), Model::new(ModelOptions::report(0), ()));
        recorder.save_since(&mut bytes, since, &[]).unwrap();
        Reader::new(&bytes[..], String::new()).unwrap().run(&mut model).unwrap();
        (bytes.len(), model.snapshot())
    }

    #[test]
    fn the_window_is_bounded_and_only_a_loss_inside_it_counts() {
        let mut recorder = FlightRecorder::new(4096);
        recorder.record(&Record::global(0, Fact::Lost { count: 7, vital: true })).unwrap();
        assert_eq!(saved(&recorder, 0).1.lost, 7);
        for ts in 1..=100_000 {
            let fact = Fact::SwitchIn { cpu: (ts * ts % 251) as u16 };
            recorder.record(&Record { ts, pid: 1, tid: 1, fact }).unwrap();
        }
        let (len, snapshot) = saved(&recorder, 0);
        assert!(len < 2 * 4096 && snapshot.complete, "{len}");
        assert!((100..10_000).contains(&snapshot.events));
        assert_eq!(snapshot.duration_ns, snapshot.events);
        assert!(!recorder.holds(1) && recorder.will_soon_drop(1));
        assert!(recorder.holds(99_990) && !recorder.will_soon_drop(99_990));
    }

    #[test]
    fn a_dump_can_count_from_within_the_window() {
        for before in [10, 100_000] {
            let mut recorder = FlightRecorder::new(4096);
            for ts in 1..=before + 20 {
                let fact = Fact::SwitchIn { cpu: (ts * ts % 251) as u16 };
                recorder.record(&Record { ts, pid: 1, tid: 1, fact }).unwrap();
                if ts == before {
                    recorder.end_chunk().unwrap();
                }
            }
            assert_eq!(saved(&recorder, before + 1).1.events, 20);
        }
    }
}
