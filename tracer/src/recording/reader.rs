//! Reads a recording from a file, a pipe or a socket, and yields all of it that is intact.

use std::io::Read;

use anyhow::{Context, Result, bail};
use zerocopy::FromBytes;

use super::{CHUNK_MARK, ChunkHeader, MAGIC, MAX_CHUNK, VERSION};
use crate::record::{Ending, Fact, Flow, Nanos, Record, RecordBuf, Sink, Source};
use crate::units::{Bytes, Count, Span};

const HEADER: usize = size_of::<ChunkHeader>();

pub struct Reader<R> {
    input: R,
    /// For messages.
    name: String,
    /// Bytes that have been read and not yet used, from `start`.
    window: Vec<u8>,
    start: usize,
    decompressor: zstd::bulk::Decompressor<'static>,
    expanded: Vec<u8>,
    pub bytes_read: u64,
    next_record: u64,
    latest: Nanos,
    is_damaged: bool,
    /// Records from after this time are not wanted.
    pub until: Nanos,
}

impl<R: Read> Reader<R> {
    pub fn new(input: R, name: String) -> Result<Self> {
        let mut reader = Self {
            input,
            name,
            window: Vec::new(),
            start: 0,
            decompressor: zstd::bulk::Decompressor::new()?,
            expanded: Vec::new(),
            bytes_read: 0,
            next_record: 0,
            latest: 0,
            is_damaged: false,
            until: Nanos::MAX,
        };
        reader.fill(MAGIC.len() + 4)?;
        let (name, head) = (&reader.name, &reader.window);
        match head
            .strip_prefix(&MAGIC)
            .and_then(|rest| rest.first_chunk().copied())
            .map(u32::from_le_bytes)
        {
            Some(VERSION) => reader.start = head.len(),
            Some(newer) if newer > VERSION => {
                bail!(
                    "{name} is a recording of format version {newer}, and this tracer reads up to {VERSION}; use a newer tracer"
                )
            }
            _ if head.is_empty() => {
                bail!("{name} is empty; make a recording with `tracer record -o FILE CMD`")
            }
            None if MAGIC.starts_with(&head[..head.len().min(MAGIC.len())]) => {
                bail!("{name} is cut short within its header, so it holds no events")
            }
            _ => bail!("{name} is not a recording; make one with `tracer record -o FILE CMD`"),
        }
        Ok(reader)
    }

    /// Makes the window hold `len` unused bytes, and says whether there were that many. It reads no
    /// further, since on a socket more may be long in coming.
    fn fill(&mut self, len: usize) -> Result<bool> {
        let missing = len.saturating_sub(self.window.len() - self.start);
        if missing > 0 {
            self.window.drain(..std::mem::take(&mut self.start));
            let got = self.input.by_ref().take(missing as u64).read_to_end(&mut self.window);
            self.bytes_read += got.with_context(|| format!("cannot read {}", self.name))? as u64;
        }
        Ok(self.window.len() - self.start >= len)
    }

    /// Expands the next chunk that is intact, and returns the number of its first Record.
    fn next_chunk(&mut self) -> Result<Option<u64>> {
        while self.fill(HEADER)? {
            let header = ChunkHeader::read_from_prefix(&self.window[self.start..])
                .ok()
                .map(|(header, _)| header);
            let Some(header) = header.filter(|header| {
                header.mark == CHUNK_MARK && header.header_crc == header.checksum()
            }) else {
                (self.start, self.is_damaged) = (self.start + 1, true);
                continue;
            };
            let (stored_len, expanded_len) =
                (header.stored_len.get() as usize, header.expanded_len.get() as usize);
            if stored_len.max(expanded_len) > MAX_CHUNK {
                let (claimed, limit) =
                    (Bytes(stored_len.max(expanded_len) as u64), Bytes(MAX_CHUNK as u64));
                log::warn!(
                    "{}: a chunk claims {claimed}, past the limit of {limit}, and is refused",
                    self.name
                );
            } else if self.fill(HEADER + stored_len)? && self.expand(&header) {
                self.start += HEADER + stored_len;
                return Ok(Some(header.first_record.get()));
            }
            // Bytes may be missing from it, so the next chunk may begin anywhere.
            (self.start, self.is_damaged) = (self.start + 1, true);
        }
        Ok(None)
    }

    fn expand(&mut self, header: &ChunkHeader) -> bool {
        let stored = &self.window[self.start + HEADER..][..header.stored_len.get() as usize];
        self.expanded.clear();
        self.expanded.reserve_exact(header.expanded_len.get() as usize);
        header.stored_crc == crc32fast::hash(stored)
            && self
                .decompressor
                .decompress_to_buffer(stored, &mut self.expanded)
                .is_ok_and(|len| len == header.expanded_len.get() as usize)
    }

    fn finish(&self, ts: Nanos, ending: Ending, sink: &mut dyn Sink) -> Result<Flow> {
        let ending = if self.is_damaged { Ending::Cut } else { ending };
        sink.record(&Record::global(ts, Fact::Finish(ending)))?;
        Ok(Flow::Ended(ending))
    }
}

impl<R: Read> Source for Reader<R> {
    fn pump(&mut self, sink: &mut dyn Sink) -> Result<Flow> {
        let Some(first) = self.next_chunk()? else {
            log::warn!(
                "{} is incomplete: it is cut short, and all after {} is missing",
                self.name,
                Span(self.latest)
            );
            return self.finish(self.latest, Ending::Cut, sink);
        };
        // A chunk that comes twice has nothing new.
        let Some(count) = first.checked_sub(self.next_record) else { return Ok(Flow::More) };
        if count > 0 {
            log::warn!(
                "{} is incomplete: damage has cost it {} after {}",
                self.name,
                Count(count, "record"),
                Span(self.latest)
            );
            sink.record(&Record::global(self.latest, Fact::Lost { count, vital: true }))?;
            (self.next_record, self.is_damaged) = (first, true);
        }
        let mut records = RecordBuf::decode(&self.expanded);
        while let Some(record) = records.advance() {
            match record {
                Ok(&Record { ts, .. }) if ts > self.until => {
                    return self.finish(self.until, Ending::Stopped, sink);
                }
                Ok(&Record { ts, fact: Fact::Finish(ending), .. }) => {
                    return self.finish(ts, ending, sink);
                }
                Ok(record) => {
                    (self.latest, self.next_record) =
                        (self.latest.max(record.ts), self.next_record.saturating_add(1));
                    sink.record(record)?;
                }
                Err(_) => self.is_damaged = true,
            }
        }
        Ok(Flow::More)
    }
}
