//! A run of encoded Records.

use anyhow::Result;

use super::{Decoder, Nanos, Record, Sink, codec};

#[derive(Clone, Debug, Default)]
pub struct RecordBuf {
    bytes: Vec<u8>,
    last: Nanos,
}

impl RecordBuf {
    #[inline]
    pub fn push(&mut self, record: &Record<'_>) {
        codec::encode(record, self.last, &mut self.bytes);
        self.last = record.ts;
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

    pub fn records(&self) -> Decoder<'_> {
        Decoder::new(&self.bytes)
    }

    pub fn replay(&self, sink: &mut dyn Sink) -> Result<()> {
        Self::replay_bytes(&self.bytes, sink)
    }

    /// For bytes that this very process has encoded, so that any that do not decode are an error.
    pub fn replay_bytes(bytes: &[u8], sink: &mut dyn Sink) -> Result<()> {
        let mut records = Decoder::new(bytes);
        while let Some(record) = records.advance() {
            sink.record(record?)?;
        }
        Ok(())
    }
}

impl Sink for RecordBuf {
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        self.push(record);
        Ok(())
    }
}
