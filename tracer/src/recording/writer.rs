//! Writes a recording as it goes, so that whatever ends the tracer, all but its last moment is on disk.

use std::io::Write;

use anyhow::Result;
use zerocopy::IntoBytes;

use super::{CHUNK_MARK, ChunkHeader, MAGIC, MAX_CHUNK, VERSION};
use crate::record::{Fact, Nanos, Record, RecordBuf, Sink};

/// Fits the cache, and compresses nearly as well as any larger size.
pub(super) const CHUNK_BYTES: usize = 256 * 1024;
pub(super) const ZSTD_LEVEL: i32 = 1;
/// How long a Record may wait for its chunk to fill, in trace time.
const PATIENCE: Nanos = 100_000_000;

pub struct Writer<W> {
    out: W,
    compressor: zstd::bulk::Compressor<'static>,
    records: RecordBuf,
    stored: Vec<u8>,
    /// Records written, and those with the ones that wait.
    written: u64,
    taken: u64,
    due: Option<Nanos>,
    pub bytes_written: u64,
}

impl<W: Write> Writer<W> {
    pub fn new(mut out: W) -> Result<Self> {
        let header = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
        out.write_all(&header)?;
        let (compressor, bytes_written) =
            (zstd::bulk::Compressor::new(ZSTD_LEVEL)?, header.len() as u64);
        Ok(Self {
            out,
            compressor,
            records: RecordBuf::default(),
            stored: Vec::new(),
            written: 0,
            taken: 0,
            due: None,
            bytes_written,
        })
    }

    /// Writes the Records that wait, however few.
    pub fn end_chunk(&mut self) -> Result<()> {
        if self.records.is_empty() {
            return Ok(());
        }
        let expanded = self.records.as_bytes();
        anyhow::ensure!(expanded.len() <= MAX_CHUNK, "a Record is larger than a chunk may be");
        self.stored.clear();
        self.stored.reserve(zstd::zstd_safe::compress_bound(expanded.len()));
        self.compressor.compress_to_buffer(expanded, &mut self.stored)?;
        let (stored, expanded_len) = (std::mem::take(&mut self.stored), expanded.len());
        self.write_chunk(&stored, expanded_len)?;
        self.stored = stored;
        self.records.clear();
        Ok(())
    }

    /// Writes `count` Records that are compressed already.
    pub(super) fn copy_chunk(
        &mut self,
        stored: &[u8],
        expanded_len: usize,
        count: u64,
    ) -> Result<()> {
        self.end_chunk()?;
        self.taken += count;
        self.write_chunk(stored, expanded_len)
    }

    fn write_chunk(&mut self, stored: &[u8], expanded_len: usize) -> Result<()> {
        let mut header = ChunkHeader {
            mark: CHUNK_MARK,
            first_record: self.written.into(),
            expanded_len: (expanded_len as u32).into(),
            stored_len: (stored.len() as u32).into(),
            stored_crc: crc32fast::hash(stored).into(),
            header_crc: 0.into(),
        };
        header.header_crc = header.checksum().into();
        self.out.write_all(header.as_bytes())?;
        self.out.write_all(stored)?;
        self.out.flush()?;
        self.bytes_written += (size_of_val(&header) + stored.len()) as u64;
        (self.written, self.due) = (self.taken, None);
        Ok(())
    }
}

impl<W: Write> Sink for Writer<W> {
    #[inline]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        self.records.push(record);
        self.taken += 1;
        let is_due = match record.fact {
            // The first has a chunk to itself, so that damage to the next does not take it too.
            Fact::Begin(_) | Fact::Finish(_) => true,
            // An idle program's ticks alone are worth a chunk only now and then.
            Fact::Tick => {
                record.ts >= *self.due.get_or_insert(record.ts.saturating_add(10 * PATIENCE))
            }
            _ => {
                self.due =
                    Some(self.due.unwrap_or(Nanos::MAX).min(record.ts.saturating_add(PATIENCE)));
                false
            }
        };
        if is_due || self.records.as_bytes().len() >= CHUNK_BYTES {
            self.end_chunk()
        } else {
            Ok(())
        }
    }
}
