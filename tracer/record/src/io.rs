//! Descriptors, and what is done to them without a call.

use serde::{Deserialize, Serialize};

use super::Nanos;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FoundDescriptor {
    pub fd: i32,
    pub target: Target,
}

/// How many descriptors a process has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpenFiles {
    pub all: u64,
    /// Without the connections that it has accepted, and whose clients are still there.
    pub held: u64,
    /// The one of those with the highest number.
    pub newest: Option<Target>,
}

/// What a descriptor refers to.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Target {
    File(Vec<u8>),
    Pipe,
    Socket(Socket),
    /// Such as `eventfd`.
    Other(String),
}

/// Addresses are as people write them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Socket {
    /// `tcp`, `udp`, `unix` or `socket`.
    pub protocol: String,
    /// It keeps messages apart, so two writes are not the same as one.
    pub is_datagram: bool,
    /// Where it is bound, or its listener is.
    pub local: Option<String>,
    /// A client's port is left out, so that all its connections add up.
    pub peer: Option<String>,
}

/// One operation of an io_uring, which has just been submitted or completed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RingOperation {
    pub opcode: u8,
    /// It means nothing for an operation that takes no file.
    pub fd: i32,
    /// `fd` is an index into the files that are registered with the ring.
    pub is_registered: bool,
    pub result: i32,
    /// Since its submission.
    pub took: Nanos,
    /// What the program tells its operations apart by.
    pub user_data: u64,
    /// It has no `result` yet.
    pub is_submission: bool,
}
