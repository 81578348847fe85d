//! The recording format. `docs/recordings.md` describes it for readers who write their own tools.
//!
//! A file is [`MAGIC`], a version, and chunks. Each chunk stands alone, and its header has a checksum
//! of its own, so a reader can find the next chunk after damage and count the Records in between.

mod flight;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

pub use flight::FlightRecorder;
pub use reader::Reader;
pub use writer::Writer;

const MAGIC: [u8; 8] = *b"\x89TREC\r\n\x1a";
pub const VERSION: u32 = 1;
const CHUNK_MARK: [u8; 4] = *b"\xffCHK";
/// The most bytes in a chunk, stored or expanded.
const MAX_CHUNK: usize = 16 << 20;

#[repr(C)]
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes, KnownLayout)]
struct ChunkHeader {
    mark: [u8; 4],
    /// How many Records came before this chunk.
    first_record: U64,
    expanded_len: U32,
    stored_len: U32,
    stored_crc: U32,
    /// Of all the fields above.
    header_crc: U32,
}

impl ChunkHeader {
    fn checksum(&self) -> u32 {
        crc32fast::hash(&self.as_bytes()[..std::mem::offset_of!(Self, header_crc)])
    }
}
