//! Encoded Records: postcard, with each time as a zigzag difference from the one before.

use anyhow::{Context, Result};

use super::{Fact, Nanos, Record, Sink, shortcut};

#[derive(Clone, Debug, Default)]
pub struct RecordBuf {
    bytes: Vec<u8>,
    last: Nanos,
}

impl RecordBuf {
    #[inline]
    pub fn push(&mut self, record: &Record<'_>) {
        let step = record.ts.wrapping_sub(self.last) as i64;
        self.last = record.ts;
        if !shortcut::encode(step, record, &mut self.bytes) {
            let fields = (step, record.pid, record.tid, &record.fact);
            let encoded = postcard::to_io(&fields, &mut self.bytes);
            debug_assert!(encoded.is_ok(), "every Record can be encoded");
        }
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.last = 0;
    }

    pub fn replay(&self, sink: &mut dyn Sink) -> Result<()> {
        Self::decode(&self.bytes).replay(sink)
    }

    /// The Records in bytes from [`Self::as_bytes`].
    pub fn decode(bytes: &[u8]) -> Records<'_> {
        Records { bytes, current: Record::global(0, Fact::Tick) }
    }
}

impl Sink for RecordBuf {
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        self.push(record);
        Ok(())
    }
}

/// An error is the last item.
pub struct Records<'a> {
    bytes: &'a [u8],
    current: Record<'a>,
}

impl<'a> Records<'a> {
    /// Lends the next Record. Moving each one out would cost as much as decoding it.
    #[inline]
    pub fn advance(&mut self) -> Option<postcard::Result<&Record<'a>>> {
        let rest = Some(std::mem::take(&mut self.bytes)).filter(|rest| !rest.is_empty())?;
        let tail = shortcut::decode(rest, &mut self.current).map_or_else(|| self.decode(rest), Ok);
        Some(tail.map(|tail| {
            self.bytes = tail;
            &self.current
        }))
    }

    #[inline(never)]
    fn decode(&mut self, bytes: &'a [u8]) -> postcard::Result<&'a [u8]> {
        let ((step, pid, tid, fact), tail) = postcard::take_from_bytes(bytes)?;
        self.current = Record { ts: self.current.ts.wrapping_add_signed(step), pid, tid, fact };
        Ok(tail)
    }

    pub fn replay(mut self, sink: &mut dyn Sink) -> Result<()> {
        while let Some(record) = self.advance() {
            sink.record(record.context("a Record does not decode")?)?;
        }
        Ok(())
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = postcard::Result<Record<'a>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance().map(|record| record.cloned())
    }
}
