//! A run of encoded Records.

use anyhow::Result;

use super::{Control, Decoder, Nanos, Payload, RawRecord, RawSink, Record, Sink, Stamped, codec};

#[derive(Clone, Debug, Default)]
pub struct RecordBuf {
    bytes: Vec<u8>,
    last: Nanos,
}

impl RecordBuf {
    #[inline]
    pub fn push(&mut self, record: &Stamped<impl Payload>) {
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

    /// As [`Self::replay`], with the entries that are no Records too.
    pub fn replay_raw(&self, sink: &mut dyn RawSink) -> Result<()> {
        let mut entries = self.records();
        while let Some(entry) = entries.next_entry() {
            entry?.send_to(sink)?;
        }
        Ok(())
    }

    /// Replays bytes that this very process has encoded, so any that do not decode are an error.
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

impl RawSink for RecordBuf {
    fn raw(&mut self, raw: &RawRecord<'_>) -> Result<()> {
        self.push(raw);
        Ok(())
    }

    fn control(&mut self, message: &Stamped<Control<'_>>) -> Result<()> {
        self.push(message);
        Ok(())
    }
}
