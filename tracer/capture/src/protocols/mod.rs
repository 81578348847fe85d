//! Names requests by the first bytes that go through a socket, and then drops those bytes.
//!
//! The bytes are hostile, and only the head of each call's buffer is seen. Whether a descriptor is a socket,
//! and which end serves, is for the analysis to say.

mod databases;
mod http1;
mod http2;
mod names;
mod quick_turns;
#[cfg(test)]
mod tests;

use anyhow::Result;
use http2::Http2;
use rustc_hash::FxHashMap;
use tracer_record::{
    Fact, Message, Pid, Protocol, Raw, RawRecord, Record, SnippetBuf, Snippets, Sysno, Tid,
    WholeCall,
};
use tracer_syscall::descriptors::{self, Direction};
use tracer_syscall::{CaptureSpec, nr};

use crate::pipeline::{Next, Stage};

const MAX_CONNECTIONS: usize = 1 << 20;

/// What one call has moved.
#[derive(Clone, Copy)]
struct Chunk<'a> {
    head: &'a [u8],
    len: usize,
    is_read: bool,
}

impl<'a> Chunk<'a> {
    /// With its descriptor. `None` if the call has moved nothing.
    #[inline]
    fn of(call: WholeCall, head: &'a [u8]) -> Option<(i32, Self)> {
        let [Some(transfer), _] = descriptors::transfers(call.nr, call.args) else { return None };
        let len = usize::try_from(call.ret).ok().filter(|&len| len > 0)?;
        let is_read = transfer.direction == Direction::Read;
        Some((transfer.fd, Self { head: &head[..len.min(head.len())], len, is_read }))
    }
}

type Say<'a> = &'a mut dyn FnMut(Message<&str>);

enum Speech {
    Http1,
    Http2(Box<Http2>),
    /// With whether it is the client's bytes that are read.
    Postgres(bool),
    Redis(bool),
    Tls,
}

impl Speech {
    fn of(chunk: Chunk<'_>) -> Option<Self> {
        match chunk.head {
            [20..=23, 3, 1..=3, ..] => Some(Self::Tls),
            head if http1::begins(head) => Some(Self::Http1),
            _ if databases::is_postgres_request(chunk) => Some(Self::Postgres(chunk.is_read)),
            head if databases::is_redis_request(head) => Some(Self::Redis(chunk.is_read)),
            _ => Http2::begins(chunk).then(|| Self::Http2(Box::default())),
        }
    }

    fn protocol(&self) -> Protocol {
        match self {
            Self::Http1 => Protocol::Http1,
            Self::Http2(_) => Protocol::Http2,
            Self::Postgres(_) => Protocol::Postgres,
            Self::Redis(_) => Protocol::Redis,
            Self::Tls => Protocol::Tls,
        }
    }

    /// `name` is room to spell one in. Only a request changes it.
    fn hear(&mut self, chunk: Chunk<'_>, name: &mut String, say: Say<'_>) {
        match self {
            Self::Http1 => http1::hear(chunk.head, name, say),
            Self::Http2(connection) => connection.hear(chunk, name, say),
            Self::Postgres(way) if *way == chunk.is_read => {
                databases::postgres_request(chunk.head, name, say)
            }
            Self::Postgres(_) => databases::postgres_answer(chunk.head, say),
            Self::Redis(way) if *way == chunk.is_read => {
                databases::redis_request(chunk.head, name, say)
            }
            Self::Redis(_) => databases::redis_answer(chunk.head, say),
            Self::Tls => say(tls(chunk)),
        }
    }
}

/// A handshake is no request. TLS 1.3 ends it with one encrypted record, which a request may follow at once.
fn tls(Chunk { mut head, len, .. }: Chunk<'_>) -> Message<&'static str> {
    const CHANGE_CIPHER: u8 = 20;
    const FINISHED_BYTES: usize = 6 + 5 + 69;
    match head.split_off_first() {
        Some(&CHANGE_CIPHER) if len > FINISHED_BYTES && head.get(5) == Some(&23) => Message::Opaque,
        Some(20..=22) if head.starts_with(&[3]) => Message::Aside,
        _ => Message::Opaque,
    }
}

pub struct Listener {
    capture: CaptureSpec,
    /// The read or the write that each thread is in.
    calls: FxHashMap<Tid, (Sysno, [u64; 6], SnippetBuf)>,
    connections: FxHashMap<(Pid, i32), Speech>,
    name: String,
}

impl Listener {
    pub fn new(capture: CaptureSpec) -> Self {
        let (calls, connections, name) = Default::default();
        Self { capture, calls, connections, name }
    }

    fn hear(
        &mut self,
        at: &Record<'_>,
        call: WholeCall,
        head: &[u8],
        next: &mut impl Next,
    ) -> Result<()> {
        let Some((fd, chunk)) = Chunk::of(call, head) else { return Ok(()) };
        let key = (at.pid, fd);
        let has_room = self.connections.len() < MAX_CONNECTIONS;
        let speech = match self.connections.get_mut(&key) {
            Some(speech) => speech,
            None => match Speech::of(chunk).filter(|_| has_room) {
                Some(speech) => self.connections.entry(key).or_insert(speech),
                None => return Ok(()),
            },
        };
        let (protocol, mut outcome) = (speech.protocol(), Ok(()));
        self.name.clear();
        speech.hear(chunk, &mut self.name, &mut |message| {
            if outcome.is_ok() {
                outcome = next.record(&at.with(Fact::Said { protocol, message }));
            }
        });
        outcome
    }

    fn whole_call(
        &mut self,
        at: &Record<'_>,
        (call, head): (WholeCall, &[u8]),
        next: &mut impl Next,
    ) -> Result<()> {
        let mut memory = SnippetBuf::default();
        if moves_bytes(call.nr) {
            self.hear(at, call, head, next)?;
        } else if !head.is_empty() {
            memory.push(call.args[usize::from(self.capture.plan(call.nr).head_arg)], head);
        }
        self.close(at.pid, call.nr, call.args);
        next.record(&at.with(Fact::WholeCall { call, memory: memory.view() }))
    }

    #[inline]
    fn close(&mut self, pid: Pid, call: Sysno, args: [u64; 6]) {
        match descriptors::closed_at_entry(call, args) {
            Some(fds) if call == nr::CLOSE => drop(self.connections.remove(&(pid, *fds.start()))),
            Some(fds) => self.connections.retain(|(of, fd), _| *of != pid || !fds.contains(fd)),
            None => {}
        }
    }

    /// `memory` with no more of the call's buffer than `-s` asks for, if it has more.
    #[inline]
    fn cut(&self, call: Sysno, buffer: Option<u64>, memory: Snippets<'_>) -> Option<SnippetBuf> {
        let limit = self.capture.string_limit.max(1) as usize;
        let is_long = |&(key, bytes): &(u64, &[u8])| Some(key) == buffer && bytes.len() > limit;
        if !self.capture.copies_head(call) || !memory.iter().any(|it| is_long(&it)) {
            return None;
        }
        let mut kept = SnippetBuf::default();
        for snippet @ (key, bytes) in memory.iter() {
            kept.push(key, if is_long(&snippet) { &bytes[..limit] } else { bytes });
        }
        Some(kept)
    }
}

fn moves_bytes(call: Sysno) -> bool {
    matches!(call, nr::READ | nr::WRITE | nr::RECVFROM | nr::SENDTO | nr::READV | nr::WRITEV)
}

impl Stage for Listener {
    #[inline]
    fn record(&mut self, record: &Record<'_>, next: &mut impl Next) -> Result<()> {
        let &Record { pid, tid, .. } = record;
        match record.fact {
            Fact::Enter { nr, args, sp, memory } if moves_bytes(nr) => {
                self.calls.insert(tid, (nr, args, memory.into()));
                if let Some(kept) =
                    self.cut(nr, descriptors::first_buffer(nr, args, memory), memory)
                {
                    return next.record(&record.with(Fact::Enter {
                        nr,
                        args,
                        sp,
                        memory: kept.view(),
                    }));
                }
            }
            Fact::Enter { nr, args, .. } => self.close(pid, nr, args),
            Fact::Found(ref thread)
                if let Some((nr, args)) = thread.call.filter(|it| moves_bytes(it.0)) =>
            {
                self.calls.insert(tid, (nr, args, SnippetBuf::default()));
            }
            Fact::Exit { nr, ret, memory } if moves_bytes(nr) => {
                let Some((_, args, entry)) = self.calls.remove(&tid).filter(|call| call.0 == nr)
                else {
                    // With no entry, it is not known which of this is the buffer.
                    return next.record(&record.with(Fact::Exit {
                        nr,
                        ret,
                        memory: Snippets::default(),
                    }));
                };
                let both = [memory, entry.view()];
                let buffer = both.iter().find_map(|&it| descriptors::first_buffer(nr, args, it));
                let head = both.iter().find_map(|it| it.from(buffer?)).unwrap_or_default();
                self.hear(
                    record,
                    WholeCall { nr, args, ret, took: 0, has_slept: false },
                    head,
                    next,
                )?;
                if let Some(kept) = self.cut(nr, buffer, memory) {
                    return next.record(&record.with(Fact::Exit { nr, ret, memory: kept.view() }));
                }
            }
            Fact::End { .. } | Fact::Exec { .. } => {
                self.calls.remove(&tid);
                if tid == pid {
                    self.connections.retain(|&(of, _), _| of != pid);
                }
            }
            // Meanwhile any number may have been given to another connection.
            Fact::Burst { .. } | Fact::Lost { .. } => self.connections.clear(),
            _ => {}
        }
        next.record(record)
    }

    #[inline]
    fn raw(&mut self, raw: &RawRecord<'_>, next: &mut impl Next) -> Result<()> {
        let at = raw.with(Fact::Tick);
        match raw.fact {
            Raw::WholeCall { call, head } => self.whole_call(&at, (call, head), next),
            Raw::Exchange(ref exchange) => self.exchange(&at, exchange, next),
            _ => next.raw(raw),
        }
    }
}
