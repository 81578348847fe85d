//! The handshake between the daemon and a client: one message each way, after which the daemon sends a
//! recording that has raw entries too.
//!
//! A message is [`MAGIC`], the [`RELEASE`], a length, and that many bytes of JSON. Both ends must be of one
//! release, so all but the first two may change freely.

use std::io::{self, Read};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tracer_ebpf::tokio::ContextLayout;
use tracer_record::Pid;
use tracer_record::units::Bytes;
use tracer_syscall::CaptureSpec;
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Order;

const MAGIC: [u8; 8] = *b"\x89TRCD\r\n\x1a";
/// The package's version, as one number.
pub const RELEASE: u32 = number(env!("CARGO_PKG_VERSION_MAJOR")) << 20
    | number(env!("CARGO_PKG_VERSION_MINOR")) << 10
    | number(env!("CARGO_PKG_VERSION_PATCH"));
const MAX_MESSAGE: usize = 16 << 10;

const fn number(digits: &str) -> u32 {
    match u32::from_str_radix(digits, 10) {
        Ok(number) => number,
        Err(_) => panic!("cargo has checked the version"),
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ask {
    Trace(Box<Trace>),
    /// What the flight recorder holds.
    Dump,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Trace {
    pub pids: Vec<Pid>,
    /// The one process is held before its `execve`, so its threads need no describing.
    pub launched: bool,
    pub capture: CaptureSpec,
    /// The smallest buffer that will do, if the user has said.
    pub buffer_bytes: Option<u32>,
    /// The `CLOCK_MONOTONIC` from which times are to count.
    pub clock_zero: u64,
    /// The layouts for the executables that are known at the start. The client sends later ones as they
    /// are, in bytes.
    pub task_layouts: Vec<TaskLayout>,
    /// The trace goes on when no process is left, since the client may add others.
    pub awaits_more: bool,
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
    entered_after: u8,
    has_tag: u8,
    tls_module: u16,
}

impl TaskLayout {
    pub fn of(order: Order) -> Option<Self> {
        match order {
            Order::Layout(
                executable,
                ContextLayout { id_below, entered_after, has_tag, tls_module },
            ) => Some(Self { executable, id_below, entered_after, has_tag, tls_module }),
            Order::Adopt(pid) => Some(Self { id_below: pid as i32, ..Self::default() }),
            Order::Polls { .. } | Order::Panics { .. } | Order::Verdict { .. } => None,
        }
    }

    pub fn into_order(self) -> Order {
        let Self { executable, id_below, entered_after, has_tag, tls_module } = self;
        match executable {
            0 => Order::Adopt(id_below as Pid),
            _ => Order::Layout(
                executable,
                ContextLayout { id_below, entered_after, has_tag, tls_module },
            ),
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
    release: U32,
    len: U32,
}

impl Header {
    /// The length of what follows, if it is worth reading.
    pub fn body_len(&self) -> Result<usize> {
        let len = self.len.get() as usize;
        ensure!(self.magic == MAGIC, "the message is not in the tracer's protocol");
        ensure!(
            self.release == RELEASE,
            "the client and the daemon are of different releases of tracer; \
             restart the daemon, so that both are the one that is installed"
        );
        let limit = Bytes(MAX_MESSAGE as u64);
        ensure!(len <= MAX_MESSAGE, "a message of {len} bytes is past the limit of {limit}");
        Ok(len)
    }
}

pub fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let body = serde_json::to_vec(message)?;
    let header = Header { magic: MAGIC, release: RELEASE.into(), len: (body.len() as u32).into() };
    Ok([header.as_bytes(), &body].concat())
}

pub fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(body).context("the message is malformed")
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
            [(0, "not in"), (8, "restart the daemon"), (15, "past the limit"), (16, "malformed")]
        {
            let mut bytes = bytes.clone();
            bytes[index] ^= 0x40;
            assert!(read::<Answer>(&bytes[..]).unwrap_err().to_string().contains(why), "{why}");
        }
    }
}
