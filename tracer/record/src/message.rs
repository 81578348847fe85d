//! What is known of the data that goes through a socket. None of the data itself is here.

use serde::{Deserialize, Serialize};

use super::Nanos;

/// Of the TCP socket that the thread's call has read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Arrival {
    /// How long the data had been there when the call began. Zero if it came later.
    pub ago: Nanos,
    /// How many segments the socket has ever sent again.
    pub retransmissions: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Protocol {
    Http1,
    Http2,
    Postgres,
    Redis,
    Tls,
}

/// What the bytes of the thread's call amount to. A name is a route or a command, with no value in it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Message<N> {
    /// On a connection that takes turns, there is one stream, which is zero.
    Request { stream: u32, name: N },
    /// `status` is that of HTTP or gRPC, or zero.
    Answer { stream: u32, status: u16, is_error: bool },
    /// They are part of a turn, of which nothing more can be told.
    Opaque,
    /// They are no part of any turn, as in a handshake.
    Aside,
    /// From here on, either side speaks when it likes.
    Upgrade,
    /// Some frames could not be seen, and may have had requests or answers.
    Gap,
}

impl<N> Message<N> {
    pub fn map<M>(self, change: impl FnOnce(N) -> M) -> Message<M> {
        match self {
            Self::Request { stream, name } => Message::Request { stream, name: change(name) },
            Self::Answer { stream, status, is_error } => {
                Message::Answer { stream, status, is_error }
            }
            Self::Opaque => Message::Opaque,
            Self::Aside => Message::Aside,
            Self::Upgrade => Message::Upgrade,
            Self::Gap => Message::Gap,
        }
    }
}

impl Protocol {
    pub fn name(self) -> &'static str {
        match self {
            Self::Http1 => "http/1.1",
            Self::Http2 => "http/2",
            Self::Postgres => "postgresql",
            Self::Redis => "redis",
            Self::Tls => "tls",
        }
    }
}
