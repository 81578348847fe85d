//! `-e read=` and `-e write=`: all the data of a call, in hexadecimal and as text.

use std::fmt::Write;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use tracer_record::Sysno;

use super::descriptors::{self, Direction};
use super::printer::{Bytes, Layout, Printer, Text};
use super::steps::When;
use super::{Call, MAX_STRING_LIMIT, Outcome, Style, nr, outcome};

/// A plan has room to tell this many descriptors from the rest.
const MOST_CONDITIONS: usize = 3;
const BYTES_IN_A_LINE: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dumps {
    pub reads: DescriptorSet,
    pub writes: DescriptorSet,
}

/// A set of descriptors, which is written `3,5`, `!0`, `all` or `none`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DescriptorSet {
    listed: Vec<i32>,
    is_inverted: bool,
}

impl DescriptorSet {
    fn has(&self, fd: i32) -> bool {
        fd >= 0 && self.listed.contains(&fd) != self.is_inverted
    }

    /// Conditions for a plan's steps, one of which holds for each call on a descriptor in the set.
    pub(super) fn conditions(&self) -> Vec<When> {
        if self.is_inverted || self.listed.len() > MOST_CONDITIONS {
            return vec![When::ALWAYS];
        }
        self.listed.iter().map(|&fd| When { arg: 0, mask: u32::MAX, value: fd as u32 }).collect()
    }
}

impl FromStr for DescriptorSet {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let list = text.trim_start_matches('!');
        let is_inverted = (text.len() - list.len()) % 2 == 1;
        let words = list.split(',').filter(|&word| word != "none");
        if words.clone().any(|word| word == "all") {
            return Ok(Self { listed: Vec::new(), is_inverted: !is_inverted });
        }
        let listed = words.map(|word| word.parse().ok().filter(|&fd: &i32| fd >= 0));
        let listed =
            listed.collect::<Option<_>>().ok_or("write descriptors such as 3,5, or all")?;
        Ok(Self { listed, is_inverted })
    }
}

/// Which way a call moves data between memory and the descriptor in its first argument.
pub fn direction(nr: Sysno) -> Option<Direction> {
    match (nr, descriptors::transfers(nr, [0; 6])) {
        (nr::RECVMMSG | nr::MQ_TIMEDRECEIVE, _) => Some(Direction::Read),
        (nr::SENDMMSG | nr::MQ_TIMEDSEND | nr::VMSPLICE, _) => Some(Direction::Write),
        (_, [Some(only), None]) if only.direction != Direction::Sync => Some(only.direction),
        _ => None,
    }
}

impl Dumps {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn of(&self, direction: Direction) -> &DescriptorSet {
        if direction == Direction::Read { &self.reads } else { &self.writes }
    }

    /// Appends the lines that follow the call's own, if it has any.
    pub fn write(&self, out: &mut String, call: &Call) {
        let [fd, addr, count, ..] = call.args;
        let is_wanted = |&direction: &Direction| self.of(direction).has(fd as i32);
        let Some(direction) = direction(call.nr).filter(is_wanted) else {
            return;
        };
        // All that was offered is dumped, even if the call took less.
        let filled = match (direction, call.exit.map(|(ret, _)| outcome(ret))) {
            (Direction::Write, _) => u64::MAX,
            (_, Some(Outcome::Value(bytes))) => bytes as u64,
            _ => return,
        };
        let mut layout = Layout::default();
        let p = &mut Printer::new(out, &mut layout, call, Style::default(), &[]);
        if direction == Direction::Read {
            p.turn_to_exit();
        }
        match call.nr {
            nr::SENDMMSG | nr::RECVMMSG if p.succeeded() => messages(p, addr),
            nr::SENDMMSG | nr::RECVMMSG => {}
            nr::SENDMSG | nr::RECVMSG => message(p, addr, filled),
            nr::READV | nr::PREADV | nr::PREADV2 | nr::VMSPLICE => iovecs(p, addr, count, filled),
            nr::WRITEV | nr::PWRITEV | nr::PWRITEV2 => iovecs(p, addr, count, filled),
            _ => buffer(p, addr, count.min(filled)),
        }
    }
}

fn messages(p: &mut Printer, addr: u64) {
    const MMSGHDR: usize = 64;
    let count = p.returned() as usize;
    let headers = p.turn_to_exit().peek_rest(addr).unwrap_or_default().chunks_exact(MMSGHDR);
    for (index, header) in headers.take(count).map(Bytes).enumerate() {
        p.text(" = ").number(header.u64(24)).text(" buffers in vector ").number(index).text("\n");
        iovecs(p.turn_to_entry(), header.u64(16), header.u64(24), header.u32(56).into());
    }
}

fn message(p: &mut Printer, addr: u64, filled: u64) {
    if let Some(header) = p.peek(addr, 32) {
        iovecs(p, header.u64(16), header.u64(24), filled);
    }
}

fn iovecs(p: &mut Printer, addr: u64, count: u64, mut filled: u64) {
    let all = p.peek_rest(addr).unwrap_or_default().chunks_exact(16).take(count as usize);
    for (index, [base, room]) in all.map(|iovec| Bytes(iovec).words()).enumerate() {
        let len = room.min(filled);
        if len == 0 {
            break;
        }
        filled -= len;
        p.text(" * ").number(len).text(" bytes in buffer ").number(index).text("\n");
        buffer(p, base, len);
    }
}

fn buffer(p: &mut Printer, addr: u64, len: u64) {
    let bytes = p.gather(addr, len.min(MAX_STRING_LIMIT.into()) as usize);
    let out = p.buffer();
    for (index, line) in bytes.chunks(BYTES_IN_A_LINE).enumerate() {
        let mut digits = String::new();
        for (column, &byte) in line.iter().enumerate() {
            digits.text_if(column == BYTES_IN_A_LINE / 2, " ").digits(byte.into(), 4, 2).text(" ");
        }
        let shown = |&byte: &u8| if (b' '..=b'~').contains(&byte) { char::from(byte) } else { '.' };
        let text: String = line.iter().map(shown).collect();
        // Writing to a String cannot fail.
        let _ = writeln!(out, " | {:05x}  {digits:49} {text:16} |", index * BYTES_IN_A_LINE);
    }
    if !bytes.is_empty() && (bytes.len() as u64) < len {
        out.text(" | <").number(len - bytes.len() as u64).text(" more bytes were not captured>\n");
    }
}
