//! One client's trace, on a thread of its own. Whatever blocks here blocks only that client.

use std::io::Write;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;

use anyhow::{Result, anyhow, ensure};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{MsgFlags, recv};
use tracer_capture::ebpf::{Ebpf, Probes};
use tracer_capture::process::PidFd;
use tracer_capture::protocol::{self, Answer, TaskLayout, Trace};
use tracer_capture::{Clock, Collector, Order, Orders, Request, Stop, Tracees};
use tracer_record::units::{Bytes, Count};
use tracer_record::{Ending, Fact, Flow, RawRecord, RawSink, Record, Sink};
use tracer_recording::Writer;
use tracer_syscall::{CaptureSpec, MAX_SAMPLE_RATE, MAX_STRING_LIMIT};
use zerocopy::IntoBytes;

use super::Shared;
use super::access::Peer;
use super::seats::{Full, Seat};

const MAX_PIDS: usize = 64;

pub fn serve(shared: &Shared, socket: UnixStream, trace: &Trace, handshake: Seat) {
    let admitted = Session::admit(shared, &socket, trace);
    drop(handshake);
    match admitted.and_then(|session| Ok((session, shared.pool.take()?))) {
        Ok((session, probes)) => shared.pool.give_back(session.run(probes, socket)),
        Err(why) => refuse(&socket, &why),
    }
}

/// Tells the client why it is refused. This never blocks: nothing has been written before, and the
/// answer is short.
pub fn refuse(mut socket: &UnixStream, why: &anyhow::Error) {
    log::debug!("refused a client: {why:#}");
    // An error may quote the request, and the answer has to fit a message.
    let why = format!("{why:#}").chars().take(1000).collect();
    // A client that has gone needs no reason.
    let _ = protocol::encode(&Answer::Refused(why)).and_then(|answer| socket.write_all(&answer));
}

struct Session<'a> {
    shared: &'a Shared,
    peer: Peer,
    targets: Vec<PidFd>,
    request: Request,
    seat: Seat,
}

impl<'a> Session<'a> {
    fn admit(shared: &'a Shared, socket: &UnixStream, trace: &Trace) -> Result<Self> {
        let request = request(trace, shared.pool.ring_bytes)?;
        let peer = Peer::of(socket)?;
        let open = |&pid| {
            let target = PidFd::open(pid).map_err(|_| anyhow!("there is no process {pid}"))?;
            peer.may_trace(&target).map(|()| target)
        };
        let targets = trace.pids.iter().map(open).collect::<Result<_>>()?;
        let seat = shared.clients.take(peer.uid).map_err(|full| {
            let (limit, whose, option) = match full {
                Full::InAll(limit) => (limit, "", "--max-clients"),
                Full::ForUser(limit) => (limit, " for each user", "--max-clients-per-user"),
            };
            let limit = Count(limit as u64, "client");
            anyhow!("it is at its limit of {limit}{whose}; try later, or raise its {option}")
        })?;
        Ok(Self { shared, peer, targets, request, seat })
    }

    fn run(self, probes: Probes, socket: UnixStream) -> Option<Probes> {
        let started = Ebpf::start_for_client(probes, self.request.clone(), self.peer.confinement());
        // From here on the probes release a process that gains privileges. This covers the time before.
        let allowed = self.targets.iter().try_for_each(|target| self.peer.may_trace(target));
        let (mut collector, why) = match (started, allowed) {
            (Err(failure), allowed) => {
                refuse(&socket, &allowed.err().unwrap_or(failure.error));
                return failure.probes;
            }
            (Ok(collector), allowed) => (collector, allowed.err()),
        };
        let (uid, pids) = (self.peer.uid, self.request.tracees.pids().to_vec());
        if let Some(why) = why {
            refuse(&socket, &why);
        } else {
            log::info!("uid {uid} traces {pids:?}");
            let outcome = self.stream(&mut collector, &socket);
            outcome.unwrap_or_else(|error| log::info!("uid {uid}'s trace broke off: {error:#}"));
        }
        drop(socket);
        collector.retire()
    }

    fn stream(self, collector: &mut Ebpf, mut socket: &UnixStream) -> Result<()> {
        socket.write_all(&protocol::encode(&Answer::Accepted)?)?;
        let mut out =
            Outbound { writer: Writer::new(socket)?, is_confined: !self.peer.is_privileged };
        let ending = loop {
            if self.shared.stopping.is_requested() || !self.listen(socket) {
                self.request.stop.request();
            }
            match collector.pump(&mut out)? {
                Flow::More => out.writer.end_chunk()?,
                Flow::Ended(Ending::Stopped) if self.shared.stopping.is_requested() => {
                    break Ending::Cut;
                }
                Flow::Ended(ending) => break ending,
            }
        };
        out.writer.end_chunk()?;
        // The seat is freed before the client can know of the end, so that its next trace finds it
        // free. The last write must then not block, or the client would hold probes without a seat.
        wait_for_room(socket)?;
        drop(self.seat);
        out.record(&Record::global(self.request.clock.now(), Fact::Finish(ending)))
    }

    /// After its request a client sends only orders, each in one write. It asks for a stop by closing its
    /// half, and then this returns false, as it does for anything else.
    fn listen(&self, socket: &UnixStream) -> bool {
        for _ in 0..MAX_PIDS {
            let mut message = TaskLayout::default();
            match recv(socket.as_raw_fd(), message.as_mut_bytes(), MsgFlags::MSG_DONTWAIT) {
                Ok(len) if len == size_of::<TaskLayout>() => self.take_order(message.into_order()),
                outcome => return matches!(outcome, Err(Errno::EAGAIN | Errno::EINTR)),
            }
        }
        true
    }

    /// The probes check a process's credentials once more as they adopt it.
    fn take_order(&self, order: Order) {
        if let Order::Adopt(pid) = order
            && let Err(why) = PidFd::to_attach(pid).and_then(|target| self.peer.may_trace(&target))
        {
            return log::debug!("refused a client's process: {why:#}");
        }
        self.request.orders.give(order);
    }
}

pub fn request(trace: &Trace, ring_bytes: u32) -> Result<Request> {
    let &Trace { ref pids, capture: CaptureSpec { string_limit, sample_rate, .. }, .. } = trace;
    ensure!((1..=MAX_PIDS).contains(&pids.len()), "a trace takes from 1 to {MAX_PIDS} processes");
    ensure!(string_limit <= MAX_STRING_LIMIT, "-s is at most {MAX_STRING_LIMIT}");
    // A CPU's timer interrupts whoever is running there.
    ensure!(
        sample_rate <= MAX_SAMPLE_RATE / 5,
        "--sample-rate is at most {} here",
        MAX_SAMPLE_RATE / 5
    );
    ensure!(
        trace.buffer_bytes.is_none_or(|wanted| wanted <= ring_bytes),
        "its buffer for each client is {}; ask for no more, or raise its own --buffer-size",
        Bytes(ring_bytes.into())
    );
    let orders = Orders::default();
    for layout in &trace.task_layouts {
        let order = layout.into_order();
        ensure!(
            matches!(order, Order::Layout(..)),
            "a request may name processes only in its pids"
        );
        orders.give(order);
    }
    let clock = Clock::started_at(trace.clock_zero);
    Ok(Request {
        tracees: match pids[..] {
            [pid] if trace.launched => Tracees::Launched(pid),
            _ => Tracees::Attached(pids.clone()),
        },
        capture: trace.capture.clone(),
        clock: clock.ok_or_else(|| anyhow!("the trace's time zero is in the future"))?,
        stop: Stop::default(),
        orders,
        awaits_more: trace.awaits_more,
    })
}

fn wait_for_room(socket: &UnixStream) -> nix::Result<()> {
    loop {
        match poll(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLOUT)], PollTimeout::NONE) {
            Err(Errno::EINTR) => {}
            outcome => return outcome.map(drop),
        }
    }
}

/// Passes Records on to a client, less what a confined one must not learn.
struct Outbound<S> {
    writer: S,
    is_confined: bool,
}

impl<S: Sink> Sink for Outbound<S> {
    #[inline]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        match record.fact {
            // Whether a kernel address is mapped would give away where the kernel lies.
            Fact::Fault { addr, access, major, .. } if self.is_confined && (addr as i64) < 0 => {
                let fact = Fact::Fault { addr, access, present: None, major };
                self.writer.record(&Record { fact, ..*record })
            }
            _ => self.writer.record(record),
        }
    }
}

impl<S: RawSink> RawSink for Outbound<S> {
    fn raw(&mut self, raw: &RawRecord<'_>) -> Result<()> {
        self.writer.raw(raw)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Keeps `present` of each fault.
    struct Presence(Vec<Option<bool>>);

    impl Sink for Presence {
        fn record(&mut self, record: &Record<'_>) -> Result<()> {
            if let Fact::Fault { present, .. } = record.fact {
                self.0.push(present);
            }
            Ok(())
        }
    }

    #[test]
    fn only_root_learns_whether_a_kernel_address_is_mapped() {
        const USER: u64 = 0x7fff_ffff_e000;
        const DIRECT_MAP: u64 = 0xffff_8880_0000_0000;
        const KERNEL_TEXT: u64 = 0xffff_ffff_8100_0000;
        let sent = |is_confined, present| {
            let mut out = Outbound { writer: Presence(Vec::new()), is_confined };
            for addr in [USER, DIRECT_MAP, KERNEL_TEXT] {
                let fact = Fact::Fault { addr, access: None, present, major: None };
                out.record(&Record { ts: 0, pid: 1, tid: 1, fact }).unwrap();
            }
            out.writer.0
        };
        for present in [Some(true), Some(false)] {
            assert_eq!(sent(true, present), [present, None, None]);
            assert_eq!(sent(false, present), [present; 3]);
        }
    }
}
