//! Where Records go, and a buffer that keeps them for later.

use anyhow::{Context, Result};

use super::{Nanos, Record};

pub trait Sink {
    fn record(&mut self, record: &Record<'_>) -> Result<()>;

    /// The source has nothing more for the moment, so what is buffered should be written.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

impl<S: Sink + ?Sized> Sink for &mut S {
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        (**self).record(record)
    }

    fn flush(&mut self) -> Result<()> {
        (**self).flush()
    }
}

impl Sink for () {
    fn record(&mut self, _: &Record<'_>) -> Result<()> {
        Ok(())
    }
}

impl<A: Sink, B: Sink> Sink for (A, B) {
    #[inline]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        self.0.record(record).and_then(|()| self.1.record(record))
    }

    fn flush(&mut self) -> Result<()> {
        self.0.flush().and_then(|()| self.1.flush())
    }
}

/// Encoded Records: postcard, with each time as a zigzag difference from the one before.
#[derive(Clone, Debug, Default)]
pub struct RecordBuf {
    bytes: Vec<u8>,
    last: Nanos,
}

impl RecordBuf {
    pub fn push(&mut self, record: &Record<'_>) {
        let step = record.ts.wrapping_sub(self.last) as i64;
        self.last = record.ts;
        let fields = (step, record.pid, record.tid, &record.fact);
        let encoded = postcard::serialize_with_flavor(&fields, Append(&mut self.bytes));
        debug_assert!(encoded.is_ok(), "every Record can be encoded");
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
        Self::decode(&self.bytes)
            .try_for_each(|record| sink.record(&record.context("a Record does not decode")?))
    }

    /// The Records in bytes from [`Self::as_bytes`]. An error is the last item.
    pub fn decode(mut bytes: &[u8]) -> impl Iterator<Item = postcard::Result<Record<'_>>> {
        let mut ts: Nanos = 0;
        std::iter::from_fn(move || {
            let rest = Some(std::mem::take(&mut bytes)).filter(|rest| !rest.is_empty())?;
            Some(postcard::take_from_bytes(rest).map(|((step, pid, tid, fact), tail)| {
                (bytes, ts) = (tail, ts.wrapping_add_signed(step));
                Record { ts, pid, tid, fact }
            }))
        })
    }
}

impl Sink for RecordBuf {
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        self.push(record);
        Ok(())
    }
}

struct Append<'a>(&'a mut Vec<u8>);

impl postcard::ser_flavors::Flavor for Append<'_> {
    type Output = ();

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        // Nearly all are varints, for which a call to memcpy would be most of the cost.
        if bytes.len() <= 10 {
            bytes.iter().for_each(|&byte| self.0.push(byte));
        } else {
            self.0.extend_from_slice(bytes);
        }
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}
