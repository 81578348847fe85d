//! Writes a recording as it goes, so that whatever ends the tracer, all but its last moment is on disk.

use std::io::Write;

use anyhow::{Result, ensure};
use tracer_record::{
    Control, Fact, Nanos, Payload, RawRecord, RawSink, Record, RecordBuf, Sink, Stamped, Sysno,
};
use tracer_syscall as syscall;
use zerocopy::IntoBytes;

use super::call_names::UsedCalls;
use super::{FILE_HEADER, FORMAT, MAGIC, chunk};

/// How long a Record may wait for its chunk to fill, in trace time.
const MAX_WRITE_DELAY: Nanos = 100_000_000;

pub struct Writer<W> {
    out: W,
    compressor: zstd::bulk::Compressor<'static>,
    /// The chunk that is being filled.
    pending: RecordBuf,
    used_calls: UsedCalls,
    stored: Vec<u8>,
    /// Records in the chunks that have been written, and in the one that is being filled.
    records_written: u64,
    records_pending: u64,
    /// When the pending chunk is to be written, full or not.
    due: Option<Nanos>,
    pub bytes_written: u64,
}

impl<W: Write> Writer<W> {
    pub fn new(mut out: W) -> Result<Self> {
        out.write_all(&[&MAGIC[..], &FORMAT.to_le_bytes()].concat())?;
        Ok(Self {
            out,
            compressor: zstd::bulk::Compressor::new(chunk::ZSTD_LEVEL)?,
            pending: RecordBuf::default(),
            used_calls: UsedCalls::default(),
            stored: Vec::new(),
            records_written: 0,
            records_pending: 0,
            due: None,
            bytes_written: FILE_HEADER as u64,
        })
    }

    /// Writes the Records that are pending, however few.
    pub fn end_chunk(&mut self) -> Result<()> {
        let expanded = self.pending.as_bytes();
        let expanded_len = expanded.len();
        if expanded_len == 0 {
            return Ok(());
        }
        ensure!(expanded_len <= chunk::MAX_BYTES, "a Record is larger than a chunk may be");
        let mut stored = std::mem::take(&mut self.stored);
        stored.clear();
        stored.reserve(zstd::zstd_safe::compress_bound(expanded_len));
        self.compressor.compress_to_buffer(expanded, &mut stored)?;
        self.write_chunk(&stored, expanded_len, self.records_pending)?;
        self.stored = stored;
        self.pending.clear();
        self.records_pending = 0;
        Ok(())
    }

    /// Writes `count` Records that are compressed already. The calls in them
    /// must have been [named](Self::name_call).
    pub(super) fn copy_chunk(
        &mut self,
        stored: &[u8],
        expanded_len: usize,
        count: u64,
    ) -> Result<()> {
        self.end_chunk()?;
        self.write_chunk(stored, expanded_len, count)
    }

    pub(super) fn name_call(&mut self, ts: Nanos, nr: Sysno) {
        self.used_calls.insert(nr);
        self.push(&Stamped::global(ts, Control::CallName { nr, name: &syscall::name(nr) }));
    }

    #[inline]
    fn push(&mut self, record: &Stamped<impl Payload>) {
        self.pending.push(record);
        self.records_pending += 1;
    }

    #[inline]
    fn end_chunk_if(&mut self, is_due: bool) -> Result<()> {
        let is_full = self.pending.as_bytes().len() >= chunk::USUAL_BYTES;
        if is_due || is_full { self.end_chunk() } else { Ok(()) }
    }

    fn write_chunk(&mut self, stored: &[u8], expanded_len: usize, count: u64) -> Result<()> {
        let header = chunk::Header::new(self.records_written, stored, expanded_len);
        self.out.write_all(header.as_bytes())?;
        self.out.write_all(stored)?;
        self.out.flush()?;
        self.bytes_written += (size_of_val(&header) + stored.len()) as u64;
        self.records_written += count;
        self.due = None;
        Ok(())
    }

    /// Brings forward the time by which the pending chunk is to be written, and returns that time.
    #[inline]
    fn write_within(&mut self, now: Nanos, wait: Nanos) -> Nanos {
        let due = self.due.unwrap_or(Nanos::MAX).min(now.saturating_add(wait));
        self.due = Some(due);
        due
    }
}

impl<W: Write> Sink for Writer<W> {
    #[inline]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        if let Some(nr) = self.used_calls.first_use(&record.fact) {
            self.name_call(record.ts, nr);
        }
        self.push(record);
        let is_due = match record.fact {
            // `Begin` has a chunk to itself, so that damage to the next does not take it too.
            Fact::Begin(_) | Fact::Finish(_) => true,
            // An idle program's ticks alone are worth a chunk only now and then.
            Fact::Tick => record.ts >= self.write_within(record.ts, 10 * MAX_WRITE_DELAY),
            _ => {
                self.write_within(record.ts, MAX_WRITE_DELAY);
                false
            }
        };
        self.end_chunk_if(is_due)
    }
}

/// A daemon sends its client what is raw too, since the client does all that needs the program's memory.
impl<W: Write> RawSink for Writer<W> {
    fn raw(&mut self, raw: &RawRecord<'_>) -> Result<()> {
        self.push(raw);
        self.end_chunk_if(false)
    }
}
