use anyhow::Result;
use proptest::prelude::*;
use tracer_record::{
    Control, Ending, Fact, Record, RecordBuf, Sink, Snippets, Source, Stamped, Sysno,
};
use tracer_syscall::{self as syscall, nr};
use zerocopy::{FromBytes, IntoBytes};

use super::chunk::Header as ChunkHeader;
use super::{FORMAT, MAGIC, Reader, Writer};

const CHUNKS: u32 = 6;
const PER_CHUNK: u32 = 20;

/// The recording, and where each chunk of forks ends.
fn sample() -> (Vec<u8>, Vec<usize>) {
    let (mut bytes, mut ends) = (Vec::new(), Vec::new());
    let mut writer = Writer::new(&mut bytes).unwrap();
    for index in 0..CHUNKS * PER_CHUNK {
        // Time may step back a little between CPUs.
        let ts = u64::from(index * 100 + index % 3 * 150);
        writer
            .record(&Record {
                ts,
                pid: 1,
                tid: 1,
                fact: Fact::Fork { child_pid: ts as u32, child_tid: index },
            })
            .unwrap();
        if (index + 1) % PER_CHUNK == 0 {
            writer.end_chunk().unwrap();
            ends.push(writer.bytes_written as usize);
        }
    }
    writer.record(&Record::global(1 << 20, Fact::Finish(Ending::Exited))).unwrap();
    drop(writer);
    (bytes, ends)
}

#[derive(Debug, Default)]
struct Read {
    forks: Vec<u32>,
    lost: u64,
    ending: Option<Ending>,
}

impl Sink for Read {
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        match record.fact {
            Fact::Fork { child_pid, child_tid } => {
                assert_eq!(record.ts, u64::from(child_pid));
                self.forks.push(child_tid);
            }
            Fact::Lost { count, .. } => self.lost += count,
            Fact::Finish(ending) => self.ending = Some(ending),
            ref other => panic!("{other:?} was never written"),
        }
        Ok(())
    }
}

fn read(bytes: &[u8]) -> Result<Read> {
    let mut read = Read::default();
    Reader::new(bytes, "it".into())?.run(&mut read)?;
    Ok(read)
}

#[test]
fn cut_anywhere_it_yields_every_whole_chunk() {
    let (bytes, ends) = sample();
    for len in MAGIC.len() + 4..=bytes.len() {
        let whole = ends.iter().filter(|&&end| end <= len).count() as u32;
        let read = read(&bytes[..len]).unwrap();
        assert_eq!(read.forks, (0..whole * PER_CHUNK).collect::<Vec<_>>());
        assert_eq!(
            read.ending,
            Some(if len == bytes.len() { Ending::Exited } else { Ending::Cut })
        );
    }
}

#[test]
fn other_files_are_told_apart() {
    let newer = [&MAGIC[..], &(FORMAT + 1).to_le_bytes()].concat();
    for (bytes, expected) in [
        (&newer[..], "use a newer tracer"),
        (b"", "is empty"),
        (&MAGIC[..5], "cut short"),
        (b"PERFILE2 and more", "not a recording"),
        (b"hi", "not a recording"),
    ] {
        let message = read(bytes).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_length_past_the_limit_costs_only_its_chunk() {
    let (mut bytes, ends) = sample();
    let (header, _) = ChunkHeader::mut_from_prefix(&mut bytes[ends[0]..]).unwrap();
    (header.stored_len, header.expanded_len) = (u32::MAX.into(), u32::MAX.into());
    header.header_crc = header.checksum().into();
    assert_eq!(header.as_bytes().len(), 28);
    let read = read(&bytes).unwrap();
    assert_eq!(
        (read.forks.len() as u32, read.lost, read.ending),
        ((CHUNKS - 1) * PER_CHUNK, PER_CHUNK.into(), Some(Ending::Cut))
    );
}

/// A recording of one chunk with these bytes in it.
fn of_one_chunk(expanded: &[u8]) -> Vec<u8> {
    let stored = zstd::bulk::compress(expanded, 1).unwrap();
    let header = ChunkHeader::new(0, &stored, expanded.len());
    [&MAGIC, &2u32.to_le_bytes()[..], header.as_bytes(), &stored].concat()
}

#[test]
fn a_record_of_a_later_build_is_skipped_and_a_bad_one_is_counted() {
    let mut rest = RecordBuf::default();
    rest.push(&Record::global(0, Fact::Fork { child_pid: 0, child_tid: 7 }));
    rest.push(&Record::global(0, Fact::Finish(Ending::Exited)));
    let (unknown_tag, bad_boolean) = ([0, 120, 3, 0, 0, 9], [0, 4, 4, 0, 0, 1, 9]);
    let newer = read(&of_one_chunk(&[&unknown_tag, rest.as_bytes()].concat())).unwrap();
    assert_eq!((newer.forks, newer.lost, newer.ending), (vec![7], 0, Some(Ending::Exited)));
    let bad = read(&of_one_chunk(&[&bad_boolean, rest.as_bytes()].concat())).unwrap();
    assert_eq!((bad.forks, bad.lost, bad.ending), (vec![7], 1, Some(Ending::Cut)));
}

#[test]
fn calls_go_by_the_names_that_the_recording_gives_them() {
    let mut theirs = RecordBuf::default();
    for (number, name) in [(222, "mmap"), (9, "frobnicate\x1b"), (202, "syscall_0xca")] {
        let nr = Sysno::Native(number);
        theirs.push(&Stamped::global(0, Control::CallName { nr, name }));
        theirs.push(&Record::global(0, Fact::Exit { nr, ret: 0, memory: Snippets::default() }));
    }
    let mut ours = RecordBuf::default();
    Reader::new(&of_one_chunk(theirs.as_bytes())[..], "it".into()).unwrap().run(&mut ours).unwrap();
    let (mut records, mut calls) = (ours.records(), Vec::new());
    while let Some(record) = records.advance() {
        calls.extend(record.unwrap().fact.call());
    }
    assert_eq!((calls[0], calls[2]), (nr::MMAP, nr::FUTEX));
    assert_eq!(syscall::name(calls[1]), "frobnicate_");
}

#[test]
fn a_second_recording_is_never_taken_for_more_of_the_first() {
    let (bytes, ends) = sample();
    for (len, forks) in [(bytes.len(), CHUNKS * PER_CHUNK), (ends[1] + 30, 2 * PER_CHUNK)] {
        let read = read(&[&bytes[..len], &bytes].concat()).unwrap();
        assert_eq!((read.forks, read.ending), ((0..forks).collect(), Some(Ending::Cut)));
    }
}

#[test]
fn a_recording_in_format_1_loses_nothing_when_it_is_saved_anew() {
    let records_of = |bytes: &[u8]| {
        let mut records = RecordBuf::default();
        Reader::new(bytes, "it".into()).unwrap().run(&mut records).unwrap();
        records
    };
    for name in ["launch", "attach", "dump"] {
        let path = format!("{}/../tests/recordings/v1-{name}.trec", env!("CARGO_MANIFEST_DIR"));
        let records = records_of(&std::fs::read(path).unwrap());
        let mut bytes = Vec::new();
        records.replay(&mut Writer::new(&mut bytes).unwrap()).unwrap();
        assert!(records_of(&bytes).as_bytes() == records.as_bytes(), "{name}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(256))]

    #[test]
    fn damage_costs_one_chunk_and_is_counted(place: prop::sample::Index, flip in 1..=u8::MAX, remove: bool) {
        let (mut bytes, ends) = sample();
        let start = MAGIC.len() + 4;
        let at = start + place.index(ends[ends.len() - 1] - start);
        if remove { bytes.remove(at); } else { bytes[at] ^= flip; }
        let hit = ends.iter().filter(|&&end| end <= at).count() as u32;
        let read = read(&bytes).unwrap();
        prop_assert_eq!(read.forks, (0..CHUNKS * PER_CHUNK).filter(|index| index / PER_CHUNK != hit).collect::<Vec<_>>());
        prop_assert_eq!((read.lost, read.ending), (PER_CHUNK.into(), Some(Ending::Cut)));
    }
}
