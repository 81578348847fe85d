//! The file format of recordings, and the [redaction](redact) that makes one fit to share.
//!
//! A file is a header with the format's version, and then chunks of Records. `docs/recordings.md`
//! describes it for readers who write their own tools.
//!
//! It may not know where Records come from, or what the analysis makes of them.

mod call_names;
mod chunk;
mod flight;
mod reader;
pub mod redact;
#[cfg(test)]
mod tests;
mod v1;
mod writer;

pub use flight::FlightRecorder;
pub use reader::Reader;
pub use writer::Writer;

pub const MAGIC: [u8; 8] = *b"\x89TREC\r\n\x1a";
/// The magic bytes and the version.
const FILE_HEADER: usize = MAGIC.len() + 4;

/// How the Records inside the chunks are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Still read, and written for the clients of a daemon that know no other.
    V1 = 1,
    V2 = 2,
}

impl Format {
    pub const NEWEST: Self = Self::V2;

    /// The best for a reader that knows every version up to this one.
    pub fn up_to(version: u32) -> Self {
        if version >= Self::V2 as u32 { Self::V2 } else { Self::V1 }
    }
}
