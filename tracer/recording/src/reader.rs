//! Reads a recording from a file, a pipe or a socket, and yields all of it that is intact.

use std::io::Read;

use anyhow::Result;
use tracer_record::escape::Escaped;
use tracer_record::units::{Count, Span};
use tracer_record::{
    Control, Decoder, Ending, Entry, Fact, Flow, Machine, Nanos, OnlyStored, RawSink, Record,
    RecordBuf, Sink, Source, Unreadable,
};
use tracer_syscall::abi::Platform;

use super::call_names::Renumbering;
use super::chunk::{Chunks, Next};
use super::{FORMAT, MAGIC, v1};

/// A file that does not open as a recording.
#[derive(Debug, thiserror::Error)]
#[error("{name} {why}")]
pub struct Unopened {
    name: String,
    pub why: BadHeader,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadHeader {
    #[error("is empty; make a recording with `tracer record -o FILE CMD`")]
    Empty,
    #[error("is cut short within its header, so it holds no events")]
    CutShort,
    #[error("is not a recording; make one with `tracer record -o FILE CMD`")]
    NotARecording,
    #[error(
        "is a recording of format version {0}, and this tracer reads up to {FORMAT}; use a newer tracer"
    )]
    NewerFormat(u32),
}

pub struct Reader<R> {
    chunks: Chunks<R>,
    /// The converter, for a recording in format 1.
    upgrade: Option<v1::Upgrade>,
    renumbering: Renumbering,
    expanded: Vec<u8>,
    next_record: u64,
    latest: Nanos,
    is_damaged: bool,
    /// What a later build has written: whole Records, and Records with more fields.
    unknown_records: u64,
    with_unknown_fields: u64,
    /// Records from after this time are not wanted.
    pub until: Nanos,
}

impl<R: Read> Reader<R> {
    /// If the header is at fault, the error downcasts to [`Unopened`].
    pub fn new(input: R, name: String) -> Result<Self> {
        let mut chunks = Chunks::new(input, name)?;
        let header = chunks.take_file_header()?;
        let format =
            format_of(&header).map_err(|why| Unopened { name: chunks.name.clone(), why })?;
        Ok(Self {
            chunks,
            upgrade: (format == 1).then(v1::Upgrade::default),
            renumbering: Renumbering::default(),
            expanded: Vec::new(),
            next_record: 0,
            latest: 0,
            is_damaged: false,
            unknown_records: 0,
            with_unknown_fields: 0,
            until: Nanos::MAX,
        })
    }

    pub fn bytes_read(&self) -> u64 {
        self.chunks.bytes_read
    }

    /// Tells of `count` Records that damage has taken.
    fn lose(&mut self, count: u64, sink: &mut dyn Sink) -> Result<()> {
        let (name, count_text, time) =
            (&self.chunks.name, Count(count, "record"), Span(self.latest));
        log::warn!("{name} is incomplete: damage has cost it {count_text} after {time}");
        self.is_damaged = true;
        sink.record(&Record::global(self.latest, Fact::Lost { count, vital: true }))
    }

    /// Passes on a chunk's Records. Returns when and how the recording ends, if it ends here.
    fn read_chunk(
        &mut self,
        bytes: &[u8],
        sink: &mut impl RawSink,
    ) -> Result<Option<(Nanos, Ending)>> {
        let mut upgraded = RecordBuf::default();
        let mut records = Decoder::new(bytes);
        let mut count = 0;
        let mut count_in_file = None;
        if let Some(upgrade) = &mut self.upgrade {
            count_in_file = Some(upgrade.convert(bytes, &mut upgraded));
            records = upgraded.records();
        }
        let (mut end, mut bad) = (None, 0);
        while end.is_none()
            && let Some(entry) = records.next_entry()
        {
            match entry {
                Ok(Entry::Record(record)) => end = self.pass_on(record, sink)?,
                Ok(Entry::Raw(raw)) => sink.raw(raw)?,
                Ok(Entry::Control(message)) => match message.fact {
                    Control::CallName { nr, name } => self.renumbering.learn(nr, name),
                    Control::Candidate => {}
                },
                Err(Unreadable::UnknownTag) => self.unknown_records += 1,
                Err(Unreadable::BadFields) => bad += 1,
                // The next chunk's number tells how many Records the rest of this one had.
                Err(Unreadable::BadFraming) => break,
            }
            count += 1;
        }
        self.next_record = self.next_record.saturating_add(count_in_file.unwrap_or(count));
        self.with_unknown_fields += records.with_unknown_fields;
        if bad > 0 {
            self.lose(bad, sink)?;
        }
        Ok(end)
    }

    #[inline]
    fn pass_on(
        &mut self,
        record: &mut Record<'_>,
        sink: &mut impl Sink,
    ) -> Result<Option<(Nanos, Ending)>> {
        if record.ts > self.until {
            return Ok(Some((self.until, Ending::Stopped)));
        }
        match &record.fact {
            &Fact::Finish(ending) => return Ok(Some((record.ts, ending))),
            Fact::Begin(session) => self.check_machine(&session.machine),
            _ => {}
        }
        self.renumbering.apply(&mut record.fact);
        self.latest = self.latest.max(record.ts);
        sink.record(record)?;
        Ok(None)
    }

    fn check_machine(&self, machine: &Machine) {
        if Platform::of(machine).is_none() {
            log::warn!(
                "{} was made on {} with pages of {} bytes, which this build does not know; \
                 arguments and roles may be wrong",
                self.chunks.name,
                Escaped(machine.arch.as_bytes()),
                machine.page_size
            );
        }
    }

    /// Nothing may follow a recording's last Record.
    fn check_for_more(&mut self) -> Result<()> {
        // Bytes that are no chunk take nothing from what came before them.
        let has_skipped = self.chunks.has_skipped;
        if let Next::AnotherRecording { at } = self.chunks.next(&mut self.expanded)? {
            self.refuse_another(at);
        }
        self.chunks.has_skipped = has_skipped;
        Ok(())
    }

    fn refuse_another(&mut self, at: u64) {
        self.is_damaged = true;
        log::warn!(
            "{} is more than one recording, and only the first is shown; \
             `tail -c +{} FILE | tracer --from -` reads the next",
            self.chunks.name,
            at + 1
        );
    }

    fn finish(&self, ts: Nanos, ending: Ending, sink: &mut dyn Sink) -> Result<Flow> {
        if self.unknown_records > 0 || self.with_unknown_fields > 0 {
            log::warn!(
                "{} was made by a newer tracer: {} and the last fields of {} were skipped; \
                 use that tracer to see it all",
                self.chunks.name,
                Count(self.unknown_records, "record"),
                Count(self.with_unknown_fields, "record"),
            );
        }
        let ending = if self.is_damaged || self.chunks.has_skipped { Ending::Cut } else { ending };
        sink.record(&Record::global(ts, Fact::Finish(ending)))?;
        Ok(Flow::Ended(ending))
    }
}

fn format_of(header: &[u8]) -> Result<u32, BadHeader> {
    let version = header.strip_prefix(&MAGIC).and_then(|rest| rest.first_chunk().copied());
    match version.map(u32::from_le_bytes) {
        Some(version @ 1..=FORMAT) => Ok(version),
        Some(newer @ 1..) => Err(BadHeader::NewerFormat(newer)),
        _ if header.is_empty() => Err(BadHeader::Empty),
        None if MAGIC.starts_with(&header[..header.len().min(MAGIC.len())]) => {
            Err(BadHeader::CutShort)
        }
        _ => Err(BadHeader::NotARecording),
    }
}

impl<R: Read> Source for Reader<R> {
    fn pump(&mut self, sink: &mut dyn Sink) -> Result<Flow> {
        self.pump_raw(&mut OnlyStored(sink))
    }
}

impl<R: Read> Reader<R> {
    /// As [`Source::pump`], for the stream from a daemon, which has raw entries too.
    pub fn pump_raw(&mut self, sink: &mut impl RawSink) -> Result<Flow> {
        let first_record = match self.chunks.next(&mut self.expanded)? {
            Next::Chunk { first_record } => first_record,
            end => {
                let (name, time) = (&self.chunks.name, Span(self.latest));
                log::warn!(
                    "{name} is incomplete: it is cut short, and all after {time} is missing"
                );
                if let Next::AnotherRecording { at } = end {
                    self.refuse_another(at);
                }
                return self.finish(self.latest, Ending::Cut, sink);
            }
        };
        // A chunk that comes twice has nothing new.
        let Some(missing) = first_record.checked_sub(self.next_record) else {
            return Ok(Flow::More);
        };
        if missing > 0 {
            self.lose(missing, sink)?;
            self.next_record = first_record;
        }
        let expanded = std::mem::take(&mut self.expanded);
        let end = self.read_chunk(&expanded, sink);
        self.expanded = expanded;
        let Some((ts, ending)) = end? else { return Ok(Flow::More) };
        if ts < self.until {
            self.check_for_more()?;
        }
        self.finish(ts, ending, sink)
    }
}
