use anyhow::Result;
use proptest::prelude::*;
use zerocopy::{FromBytes, IntoBytes};

use super::{ChunkHeader, MAGIC, Reader, VERSION, Writer};
use crate::record::{Ending, Fact, Record, Sink, Source};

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
    let newer = [&MAGIC[..], &(VERSION + 1).to_le_bytes()].concat();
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

proptest! {
    #![proptest_config(crate::seeded(256))]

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
