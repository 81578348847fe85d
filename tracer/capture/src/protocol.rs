//! The handshake between the daemon and a client: one message each way, after which the daemon sends a recording.
//!
//! A message is [`MAGIC`], a version, a length, and that many bytes of JSON.

use std::io::{self, Read};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tracer_ebpf::tokio::ContextLayout;
use tracer_record::Pid;
use tracer_record::units::Bytes;
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Order;

const MAGIC: [u8; 8] = *b"\x89TRCD\r\n\x1a";
const VERSION: u32 = 1;
const MAX_MESSAGE: usize = 16 << 10;
/// Every release says this of a request that it does not know.
pub const MALFORMED: &str = "the message is malformed";

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ask {
    Trace(Trace),
    /// In format 1, which is all that a client that asks like this can read.
    Dump,
    /// In a format of recording up to this one.
    DumpIn(u32),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Trace {
    pub pids: Vec<Pid>,
    /// The one process is held before its `execve`, so its threads need no describing.
    pub launched: bool,
    /// As for `-e trace=`.
    pub calls: String,
    pub string_limit: u32,
    pub descriptors: bool,
    pub stacks: bool,
    pub faults: bool,
    /// The least that will do.
    pub buffer_bytes: Option<u32>,
    /// The `CLOCK_MONOTONIC` from which times are to count.
    pub clock_zero: u64,
    /// The newest format of recording that the client reads. One that does not say reads format 1.
    #[serde(default)]
    pub format: u32,
    #[serde(default)]
    pub sample_rate: u32,
    /// For the executables that are known at the start. The client sends later ones as they are, in bytes.
    #[serde(default)]
    pub task_layouts: Vec<TaskLayout>,
    #[serde(default)]
    pub light: bool,
    /// The trace goes on when no process is left, since the client may add others.
    #[serde(default)]
    pub awaits_more: bool,
    /// `-yy`, `-i` and `--no-abbrev`.
    #[serde(default)]
    pub details: bool,
    #[serde(default)]
    pub callers: bool,
    #[serde(default)]
    pub unabridged: bool,
    /// As for `-e read=` and `-e write=`.
    #[serde(default)]
    pub dump_reads: Option<String>,
    #[serde(default)]
    pub dump_writes: Option<String>,
}

/// Where the threads of one executable keep the id of their async task.
///
/// These bytes are all that a client may send after its request. So with an `executable` of zero, which
/// none has, they ask for the process `id_below` to be adopted.
#[repr(C)]
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, FromBytes, Immutable, IntoBytes,
)]
pub struct TaskLayout {
    executable: u64,
    id_below: i32,
    entered_after: u16,
    has_tag: u16,
}

impl TaskLayout {
    pub fn of(order: Order) -> Option<Self> {
        match order {
            Order::Layout(executable, ContextLayout { id_below, entered_after, has_tag }) => {
                Some(Self { executable, id_below, entered_after, has_tag })
            }
            Order::Adopt(pid) => Some(Self { id_below: pid as i32, ..Self::default() }),
            Order::Polls { .. } | Order::Verdict { .. } => None,
        }
    }

    pub fn into_order(self) -> Order {
        let Self { executable, id_below, entered_after, has_tag } = self;
        match executable {
            0 => Order::Adopt(id_below as Pid),
            _ => Order::Layout(executable, ContextLayout { id_below, entered_after, has_tag }),
        }
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Accepted,
    Refused(String),
}

#[repr(C)]
#[derive(Default, FromBytes, Immutable, IntoBytes)]
pub struct Header {
    magic: [u8; 8],
    version: U32,
    len: U32,
}

impl Header {
    /// The length of what follows, if it is worth reading.
    pub fn body_len(&self) -> Result<usize> {
        let (version, len) = (self.version.get(), self.len.get() as usize);
        ensure!(self.magic == MAGIC, "the message is not in the tracer's protocol");
        ensure!(
            version == VERSION,
            "protocol version {version} meets version {VERSION}; use the same release of tracer as client and daemon"
        );
        let limit = Bytes(MAX_MESSAGE as u64);
        ensure!(len <= MAX_MESSAGE, "a message of {len} bytes is past the limit of {limit}");
        Ok(len)
    }
}

pub fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let body = serde_json::to_vec(message)?;
    let header = Header { magic: MAGIC, version: VERSION.into(), len: (body.len() as u32).into() };
    Ok([header.as_bytes(), &body].concat())
}

pub fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(body).context(MALFORMED)
}

pub fn read<T: DeserializeOwned>(mut input: impl Read) -> Result<T> {
    let mut header = Header::default();
    input.read_exact(header.as_mut_bytes()).ok().context("it gave no answer")?;
    let mut body = vec![0; header.body_len()?];
    input.read_exact(&mut body).ok().context("its answer is cut short")?;
    decode(&body)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_comes_back_and_a_bad_header_says_what_is_wrong() {
        let answer = Answer::Refused("no".into());
        let bytes = encode(&answer).unwrap();
        assert_eq!(read::<Answer>(&bytes[..]).unwrap(), answer);
        for (index, why) in
            [(0, "not in"), (8, "version"), (15, "past the limit"), (16, "malformed")]
        {
            let mut bytes = bytes.clone();
            bytes[index] ^= 0x40;
            assert!(read::<Answer>(&bytes[..]).unwrap_err().to_string().contains(why), "{why}");
        }
    }
}
