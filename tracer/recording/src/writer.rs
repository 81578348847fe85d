//! Writes a recording as it goes, so that whatever ends the tracer, all but its last moment is on disk.

use std::io::Write;

use anyhow::{Result, ensure};
use tracer_record::{Fact, Nanos, Record, RecordBuf, Sink, Sysno};
use tracer_syscall as syscall;
use zerocopy::IntoBytes;

use super::call_names::UsedCalls;
use super::{FILE_HEADER, Format, MAGIC, chunk, v1};

/// How long a Record may wait for its chunk to fill, in trace time.
const LONGEST_WAIT: Nanos = 100_000_000;

pub struct Writer<W> {
    out: W,
    compressor: zstd::bulk::Compressor<'static>,
    pending: Pending,
    used_calls: UsedCalls,
    stored: Vec<u8>,
    /// Records in the chunks that have been written, and in the one that is being filled.
    records_written: u64,
    records_pending: u64,
    /// When the pending chunk is to be written, full or not.
    due: Option<Nanos>,
    pub bytes_written: u64,
}

/// The chunk that is being filled.
enum Pending {
    V1(v1::Downgrade),
    V2(RecordBuf),
}

impl Pending {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::V1(downgrade) => downgrade.as_bytes(),
            Self::V2(records) => records.as_bytes(),
        }
    }

    fn clear(&mut self) {
        match self {
            Self::V1(downgrade) => downgrade.clear(),
            Self::V2(records) => records.clear(),
        }
    }
}

impl<W: Write> Writer<W> {
    pub fn new(out: W) -> Result<Self> {
        Self::with_format(out, Format::NEWEST)
    }

    pub fn with_format(mut out: W, format: Format) -> Result<Self> {
        out.write_all(&[&MAGIC[..], &(format as u32).to_le_bytes()].concat())?;
        Ok(Self {
            out,
            compressor: zstd::bulk::Compressor::new(chunk::ZSTD_LEVEL)?,
            pending: match format {
                Format::V1 => Pending::V1(v1::Downgrade::default()),
                Format::V2 => Pending::V2(RecordBuf::default()),
            },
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
        let expanded = self.pending.bytes();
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

    /// Writes `count` Records in the newest format that are compressed already. The calls in them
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
        self.push(&Record::global(ts, Fact::CallName { nr, name: &syscall::name(nr) }));
    }

    #[inline]
    fn push(&mut self, record: &Record<'_>) {
        match &mut self.pending {
            Pending::V1(downgrade) => self.records_pending += u64::from(downgrade.push(record)),
            Pending::V2(records) => {
                records.push(record);
                self.records_pending += 1;
            }
        }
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
            // The first has a chunk to itself, so that damage to the next does not take it too.
            Fact::Begin(_) | Fact::Finish(_) => true,
            // An idle program's ticks alone are worth a chunk only now and then.
            Fact::Tick => record.ts >= self.write_within(record.ts, 10 * LONGEST_WAIT),
            _ => {
                self.write_within(record.ts, LONGEST_WAIT);
                false
            }
        };
        if is_due || self.pending.bytes().len() >= chunk::USUAL_BYTES {
            self.end_chunk()?;
        }
        Ok(())
    }
}
