//! The file format of recordings, and the [redaction](redact) that makes one fit to share.
//!
//! A file is a header with the format's version, and then chunks of Records. `docs/formats.md`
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
pub use reader::{BadHeader, Reader, Unopened};
pub use writer::Writer;

pub const MAGIC: [u8; 8] = *b"\x89TREC\r\n\x1a";
/// The magic bytes and the version.
const FILE_HEADER: usize = MAGIC.len() + 4;
/// The version of the format that is written. Version 1 is only read.
pub const FORMAT: u32 = 2;
