//! Descriptors, and what is done to them without a call.

use serde::{Deserialize, Serialize};

use super::Nanos;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FoundDescriptor {
    pub fd: i32,
    pub target: Target,
}

/// A socket as it is at one moment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FoundSocket {
    pub fd: i32,
    pub socket: Socket,
    /// The word that its events come with, if it is in an epoll set.
    pub token: Option<u64>,
    /// Whether its latest data went out rather than in, if it has had any, and how long ago that was.
    pub has_sent_last: Option<bool>,
    pub quiet_for: Nanos,
    /// How many clients wait to be accepted. Of a client's own connection, one if it has sent what is yet to be read.
    pub backlog: u32,
}

/// How many descriptors a process has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpenFiles {
    pub all: u64,
    /// The count without the connections that it has accepted, and whose clients are still there.
    pub held: u64,
    /// What the held descriptor with the highest number refers to.
    pub newest: Option<Target>,
}

/// What a descriptor refers to.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Target {
    File(Vec<u8>),
    Pipe,
    Socket(Socket),
    /// Any other kind, such as `eventfd`.
    Other(String),
}

/// A socket, with its addresses as people write them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Socket {
    /// `tcp`, `udp`, `unix` or `socket`.
    pub protocol: String,
    /// Whether the socket keeps messages apart, so that two writes are not the same as one.
    pub is_datagram: bool,
    /// The address that the socket is bound to, or its listener is.
    pub local: Option<String>,
    /// A client's port is left out, so that all its connections add up.
    pub peer: Option<String>,
}

/// One operation of an io_uring, which has just been submitted or completed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RingOperation {
    pub opcode: u8,
    /// The descriptor, which means nothing for an operation that takes no file.
    pub fd: i32,
    /// `fd` is an index into the files that are registered with the ring.
    pub is_registered: bool,
    pub result: i32,
    /// The time since the operation's submission.
    pub took: Nanos,
    /// What the program tells its operations apart by.
    pub user_data: u64,
    /// Whether the operation has only just been submitted, and so has no `result` yet.
    pub is_submission: bool,
}
