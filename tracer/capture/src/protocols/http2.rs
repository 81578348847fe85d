//! The frames of HTTP/2, and so of gRPC. A stream's answer is its first headers.
//!
//! HPACK counts its table from the newest entry. So a decoder that begins in the middle of a connection,
//! or again after a gap, lacks the older entries and is never wrong about them.

use loona_hpack::Decoder;
use tracer_record::Message;

use super::{Chunk, Say, names};

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const FRAME_HEADER: usize = 9;
const HEADERS: u8 = 1;
const RESET: u8 = 3;
const SETTINGS: u8 = 4;
const LAST_KIND: u8 = 9;
const PADDED: u8 = 8;
const PRIORITY: u8 = 0x20;
const MAX_TABLE_BYTES: usize = 64 << 10;
const MAX_FRAME_BYTES: usize = 1 << 20;
const MAX_KEPT_BYTES: usize = 2048;

/// What is written, and what is read.
#[derive(Default)]
pub struct Http2([Way; 2]);

#[derive(Default)]
struct Way {
    /// How much of the latest frame is still to come.
    rest: usize,
    /// The start of a frame that has to be seen whole. A read ends wherever its buffer does.
    kept: Vec<u8>,
    decoder: Option<Decoder<'static>>,
}

struct Frame {
    len: usize,
    kind: u8,
    flags: u8,
    stream: u32,
}

impl Frame {
    fn at(bytes: &[u8]) -> Option<Self> {
        let &[a, b, c, kind, flags, ref stream @ ..] = bytes.first_chunk::<FRAME_HEADER>()?;
        let (len, stream) =
            (u32::from_be_bytes([0, a, b, c]) as usize, u32::from_be_bytes(*stream));
        (kind <= LAST_KIND && len <= MAX_FRAME_BYTES && stream >> 31 == 0).then_some(Self {
            len,
            kind,
            flags,
            stream,
        })
    }
}

impl Http2 {
    /// In the middle of a connection, the sign is headers in frames that fill the chunk exactly.
    pub fn begins(Chunk { head, len, .. }: Chunk<'_>) -> bool {
        let (mut at, mut has_sign) = (0, false);
        while let Some(frame) = head.get(at..).and_then(Frame::at) {
            has_sign |= (frame.kind == HEADERS && frame.stream % 2 == 1 && frame.len > 0)
                || (frame.kind == SETTINGS
                    && frame.stream == 0
                    && frame.len % 6 == 0
                    && frame.len > 0);
            at += FRAME_HEADER + frame.len;
        }
        head.starts_with(PREFACE) || (has_sign && at == len)
    }

    pub fn hear(
        &mut self,
        Chunk { head, len, is_read }: Chunk<'_>,
        name: &mut String,
        say: Say<'_>,
    ) {
        say(Message::Aside);
        let way = &mut self.0[usize::from(is_read)];
        let mut kept = std::mem::take(&mut way.kept);
        let (len, is_joined) = (kept.len() + len, !kept.is_empty());
        if is_joined {
            kept.extend(head);
        }
        let head = if is_joined { &kept } else { head };
        let mut at = if head.starts_with(PREFACE) { PREFACE.len() } else { way.rest };
        while at < len {
            let (seen, frame) =
                (head.get(at..).unwrap_or_default(), head.get(at..).and_then(Frame::at));
            let needed = frame.as_ref().filter(|it| it.kind == HEADERS).map_or(0, |it| it.len);
            if head.len() == len
                && (seen.len() + 1..=MAX_KEPT_BYTES).contains(&(FRAME_HEADER + needed))
            {
                (way.kept, way.rest) = (seen.into(), 0);
                return;
            }
            let Some(frame) = frame else {
                *way = Way::default();
                return say(Message::Gap);
            };
            let body = &seen[FRAME_HEADER..];
            match frame.kind {
                HEADERS => way.headers(&frame, &body[..frame.len.min(body.len())], name, say),
                RESET => say(Message::Answer { stream: frame.stream, status: 0, is_error: true }),
                _ => {}
            }
            at += FRAME_HEADER + frame.len;
        }
        way.rest = at - len;
    }
}

impl Way {
    fn headers(&mut self, frame: &Frame, body: &[u8], name: &mut String, say: Say<'_>) {
        let has = |flag| usize::from(frame.flags & flag != 0);
        let padding = has(PADDED) * usize::from(body.first().copied().unwrap_or(0));
        let block = body.get(has(PADDED) + 5 * has(PRIORITY)..body.len().saturating_sub(padding));
        let decoder = self.decoder.get_or_insert_with(new_decoder);
        let (mut method, mut route, mut status, mut has_failed) =
            (String::new(), String::new(), None, false);
        let decoded = decoder.decode_with_cb(block.unwrap_or_default(), |header, value| {
            let text = str::from_utf8(&value).unwrap_or_default();
            match &*header {
                b":method" => {
                    _ = names::command(
                        &value,
                        "GET POST PUT DELETE HEAD OPTIONS PATCH CONNECT",
                        &mut method,
                    )
                }
                b":path" if route.is_empty() => names::route(text, &mut route),
                b":status" => status = text.parse().ok(),
                b"grpc-status" => has_failed = text != "0",
                _ => {}
            }
        });
        if decoded.is_err() || body.len() < frame.len {
            self.decoder = None;
        }
        if let Some(status) = status {
            if status >= 200 {
                say(Message::Answer {
                    stream: frame.stream,
                    status,
                    is_error: has_failed || status >= 500,
                });
            }
        } else if !method.is_empty() {
            name.clear();
            name.extend([method.as_str(), " ", if route.is_empty() { "*" } else { &route }]);
            say(Message::Request { stream: frame.stream, name });
        } else {
            // These are trailers, or headers that could not be decoded. Either way the stream has its answer.
            say(Message::Answer { stream: frame.stream, status: 0, is_error: has_failed });
        }
    }
}

/// Its table is full of blank entries, so that a block which refers to an unknown one is still read to its end.
fn new_decoder() -> Decoder<'static> {
    const BLANK_ENTRY: [u8; 3] = [0x40, 0, 0];
    const DEFAULT_ENTRIES: usize = 4096 / 32;
    let mut decoder = Decoder::new();
    decoder.set_max_allowed_table_size(MAX_TABLE_BYTES);
    // A table that this has failed to fill only knows less.
    let _ = decoder.decode_with_cb(&BLANK_ENTRY.repeat(DEFAULT_ENTRIES), |_, _| ());
    decoder
}
