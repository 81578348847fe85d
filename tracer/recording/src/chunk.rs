//! The container: compressed runs of Records, each of which stands alone.
//!
//! A chunk's header has a checksum of its own and the number of its first Record. So after damage a
//! reader can find the next chunk, and count the Records in between.

use std::io::Read;

use anyhow::{Context, Result};
use tracer_record::units::Bytes;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::{FILE_HEADER, MAGIC};

const MARK: [u8; 4] = *b"\xffCHK";
/// The most bytes in a chunk, stored or expanded.
pub const MAX_BYTES: usize = 16 << 20;
/// The size at which a chunk is ended. It fits the cache, and compresses nearly as well as any larger
/// one.
pub const USUAL_BYTES: usize = 256 * 1024;
pub const ZSTD_LEVEL: i32 = 1;
const HEADER: usize = size_of::<Header>();

#[repr(C)]
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes, KnownLayout)]
pub struct Header {
    mark: [u8; 4],
    /// How many Records came before this chunk.
    first_record: U64,
    pub expanded_len: U32,
    pub stored_len: U32,
    stored_crc: U32,
    /// The CRC-32 of all the fields above.
    pub header_crc: U32,
}

impl Header {
    pub fn new(first_record: u64, stored: &[u8], expanded_len: usize) -> Self {
        let mut header = Self {
            mark: MARK,
            first_record: first_record.into(),
            expanded_len: (expanded_len as u32).into(),
            stored_len: (stored.len() as u32).into(),
            stored_crc: crc32fast::hash(stored).into(),
            header_crc: 0.into(),
        };
        header.header_crc = header.checksum().into();
        header
    }

    pub fn checksum(&self) -> u32 {
        crc32fast::hash(&self.as_bytes()[..std::mem::offset_of!(Self, header_crc)])
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let (header, _) = Self::read_from_prefix(bytes).ok()?;
        (header.mark == MARK && header.header_crc == header.checksum()).then_some(header)
    }
}

pub enum Next {
    /// An intact chunk has been expanded. This many Records came before it.
    Chunk {
        first_record: u64,
    },
    /// A second file has been appended to this one, at this offset.
    AnotherRecording {
        at: u64,
    },
    End,
}

/// Finds the intact chunks in a file, a pipe or a socket.
pub struct Chunks<R> {
    input: R,
    /// What messages call the input.
    pub name: String,
    /// Bytes that have been read. Those before `start` have been used.
    window: Vec<u8>,
    start: usize,
    decompressor: zstd::bulk::Decompressor<'static>,
    pub bytes_read: u64,
    /// Some bytes were no intact chunk.
    pub has_skipped: bool,
}

impl<R: Read> Chunks<R> {
    pub fn new(input: R, name: String) -> Result<Self> {
        let decompressor = zstd::bulk::Decompressor::new()?;
        let window = Vec::new();
        Ok(Self { input, name, window, start: 0, decompressor, bytes_read: 0, has_skipped: false })
    }

    /// As much of the file's header as there is.
    pub fn take_file_header(&mut self) -> Result<Vec<u8>> {
        self.fill(FILE_HEADER)?;
        Ok(std::mem::take(&mut self.window))
    }

    pub fn next(&mut self, expanded: &mut Vec<u8>) -> Result<Next> {
        while self.fill(HEADER)? {
            if let Some(header) = Header::parse(self.unused()) {
                if self.expand(&header, expanded)? {
                    return Ok(Next::Chunk { first_record: header.first_record.get() });
                }
            } else if self.is_at_another_recording()? {
                return Ok(Next::AnotherRecording { at: self.offset() });
            }
            // Bytes may be missing from a damaged chunk, so the next one may begin anywhere.
            self.start += 1;
            self.has_skipped = true;
        }
        Ok(Next::End)
    }

    /// How many bytes have been used.
    fn offset(&self) -> u64 {
        self.bytes_read - self.unused().len() as u64
    }

    fn unused(&self) -> &[u8] {
        &self.window[self.start..]
    }

    /// Makes the window hold `len` unused bytes, and says whether there were that many. It reads no
    /// further, since on a socket more may be long in coming.
    fn fill(&mut self, len: usize) -> Result<bool> {
        let missing = len.saturating_sub(self.unused().len());
        if missing > 0 {
            self.window.drain(..self.start);
            self.start = 0;
            let got = self.input.by_ref().take(missing as u64).read_to_end(&mut self.window);
            self.bytes_read += got.with_context(|| format!("cannot read {}", self.name))? as u64;
        }
        Ok(self.unused().len() >= len)
    }

    fn is_at_another_recording(&mut self) -> Result<bool> {
        Ok(self.unused().starts_with(&MAGIC)
            && self.fill(FILE_HEADER + HEADER)?
            && Header::parse(&self.unused()[FILE_HEADER..]).is_some())
    }

    /// Expands a chunk, and says whether it was intact. If so, this moves past it.
    fn expand(&mut self, header: &Header, expanded: &mut Vec<u8>) -> Result<bool> {
        let stored_len = header.stored_len.get() as usize;
        let expanded_len = header.expanded_len.get() as usize;
        let claimed = stored_len.max(expanded_len);
        if claimed > MAX_BYTES {
            let (name, claimed, limit) =
                (&self.name, Bytes(claimed as u64), Bytes(MAX_BYTES as u64));
            log::warn!(
                "{name}: a chunk claims {claimed}, past the limit of {limit}, and is refused"
            );
            return Ok(false);
        }
        if !self.fill(HEADER + stored_len)? {
            return Ok(false);
        }
        let stored = &self.window[self.start + HEADER..][..stored_len];
        expanded.clear();
        expanded.reserve_exact(expanded_len);
        let is_intact = header.stored_crc == crc32fast::hash(stored)
            && self.decompressor.decompress_to_buffer(stored, expanded).ok() == Some(expanded_len);
        if is_intact {
            self.start += HEADER + stored_len;
        }
        Ok(is_intact)
    }
}
