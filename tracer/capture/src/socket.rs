//! The client of a daemon: a backend whose probes are in another process.
//!
//! The daemon sends only what its probes saw. All that takes `/proc`, a binary or a process's memory
//! is done here, with this user's own rights.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, UnixAddr, getsockopt, sockopt};
use tracer_procfs as procfs;
use tracer_record::{
    Backend, Ending, Fact, Flow, Nanos, Pid, Raw, RawRecord, RawSink, Record, RecordBuf, Sink,
    Source,
};
use tracer_recording::Reader;
use tracer_syscall::CaptureSpec;
use zerocopy::IntoBytes;

use super::survey::{ListedThread, survey};
use super::{Collector, Order, Orders, Request, Stop, TICK, Tracees, Visibility};
use crate::protocol::{self, Answer, Ask, TaskLayout};

/// A daemon ticks twenty times a second, so one that is silent this long after a stop is stuck.
const SILENCE_AFTER_STOP: Duration = Duration::from_millis(500);
/// After this much silence, we look whether the daemon has been stopped by a signal or a debugger.
const SUSPICIOUS_SILENCE: Duration = Duration::from_secs(3);
/// The longest silence that is put up with, which is longer than a daemon waits for probes to be free.
const LONGEST_SILENCE: Duration = Duration::from_secs(40);
const READ_TIMEOUT: Duration = Duration::from_nanos(TICK);

pub fn default_path() -> PathBuf {
    let named = std::env::var_os("TRACER_SOCKET").filter(|path| !path.is_empty());
    named.map_or("/run/tracer/tracer.sock".into(), PathBuf::from)
}

pub struct Connection {
    socket: UnixStream,
    name: String,
}

impl Connection {
    pub fn open(path: &Path) -> Result<Self> {
        let name = format!("the daemon at {}", path.display());
        match connect(path) {
            Ok(socket) => Ok(Self { socket, name }),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                bail!("{name} is closed to you; join the group that owns its socket")
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                bail!("{name} takes no connections; continue it if it is stopped, or restart it")
            }
            Err(error) => {
                bail!("cannot reach {name}: {error}; start one with `sudo tracer daemon`")
            }
        }
    }

    /// `buffer_bytes` is the least that will do, if the user has said.
    pub fn trace(self, request: &Request, buffer_bytes: Option<u32>) -> Result<Client> {
        let Request { tracees, capture, clock, stop, orders, awaits_more } = request;
        // A request has little room, so adoptions follow it.
        let (adoptions, first_orders): (Vec<_>, Vec<_>) =
            orders.take().into_iter().partition(|order| matches!(order, Order::Adopt(_)));
        adoptions.into_iter().for_each(|order| orders.give(order));
        let trace = protocol::Trace {
            pids: tracees.pids().to_vec(),
            launched: matches!(tracees, Tracees::Launched(_)),
            capture: capture.clone(),
            buffer_bytes,
            clock_zero: clock.zero(),
            task_layouts: first_orders.iter().cloned().filter_map(TaskLayout::of).collect(),
            awaits_more: *awaits_more,
        };
        let name = self.name.clone();
        let socket = self.socket.try_clone()?;
        let reader = self.ask(&Ask::Trace(trace.into()), stop.clone()).inspect_err(|_| {
            // Another backend may be tried next.
            first_orders.into_iter().for_each(|order| orders.give(order));
        })?;
        let surveyor = Surveyor { capture: capture.clone(), listed: None };
        let samples = capture.sample_rate > 0;
        let visibility = Visibility {
            backend: Backend::Ebpf,
            switches: true,
            wakes: true,
            faults: capture.faults,
            samples,
            cpu_samples: samples,
            kernel_samples: samples,
            uprobes: false,
            tasks: true,
        };
        Ok(Client { reader, surveyor, name, visibility, socket, orders: orders.clone() })
    }

    /// What the flight recorder of the daemon at `path` holds.
    pub fn dump(path: &Path) -> Result<impl Source + use<>> {
        Self::open(path)?.ask(&Ask::Dump, Stop::default())
    }

    fn ask(self, ask: &Ask, stop: Stop) -> Result<Reader<Incoming>> {
        let Self { mut socket, name } = self;
        // A daemon may refuse without reading, and its answer is then still to be had.
        let _ = socket.write_all(&protocol::encode(ask)?);
        socket.set_read_timeout(Some(READ_TIMEOUT))?;
        let mut incoming = Incoming { socket, stop, gave_up: None };
        let answer = protocol::read(&mut incoming);
        if let Some(why) = &incoming.gave_up {
            bail!("cannot use {name}: {why}");
        }
        if let Answer::Refused(why) = answer.with_context(|| format!("cannot use {name}"))? {
            bail!("{name} refuses: {}", why.replace(char::is_control, " "));
        }
        Reader::new(incoming, format!("the trace from {name}"))
    }
}

/// A plain `connect` waits for ever once a stopped daemon's queue of connections is full.
fn connect(path: &Path) -> io::Result<UnixStream> {
    let fd = socket::socket(AddressFamily::Unix, SockType::Stream, SockFlag::SOCK_CLOEXEC, None)?;
    let stream = UnixStream::from(fd);
    stream.set_write_timeout(Some(SUSPICIOUS_SILENCE))?;
    socket::connect(stream.as_raw_fd(), &UnixAddr::new(path)?)?;
    Ok(stream)
}

/// The socket, as something that ends when the daemon dies or falls silent.
struct Incoming {
    socket: UnixStream,
    stop: Stop,
    /// Why we have stopped waiting for it.
    gave_up: Option<String>,
}

impl Incoming {
    /// Why not to wait any longer after this much silence, if there is a reason.
    fn reason_to_give_up(&self, silence: Duration, has_asked_to_stop: bool) -> Option<String> {
        if silence >= SUSPICIOUS_SILENCE
            && let Some(pid) = self.stopped_daemon()
        {
            return Some(format!("it is stopped; continue it with `kill -CONT {pid}`"));
        }
        if has_asked_to_stop && silence >= SILENCE_AFTER_STOP {
            return Some("it does not answer".into());
        }
        let seconds = LONGEST_SILENCE.as_secs();
        (silence >= LONGEST_SILENCE)
            .then(|| format!("it has been silent for {seconds} s; restart it"))
    }

    /// The daemon's pid, if it is stopped.
    fn stopped_daemon(&self) -> Option<Pid> {
        let pid = getsockopt(&self.socket, sockopt::PeerCredentials).ok()?.pid() as Pid;
        matches!(procfs::status(pid, "State:"), Some('T' | 't')).then_some(pid)
    }
}

impl Read for Incoming {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        // Timeouts are counted, not the clock: time that we spend stopped is not the daemon's silence.
        let mut silence = Duration::ZERO;
        let mut has_asked_to_stop = false;
        while self.gave_up.is_none() {
            if self.stop.is_requested() && !has_asked_to_stop {
                // This fails only if the daemon has closed the socket already.
                let _ = self.socket.shutdown(Shutdown::Write);
                has_asked_to_stop = true;
                silence = Duration::ZERO;
            }
            match self.socket.read(buf) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => silence += READ_TIMEOUT,
                Err(error) if error.kind() == ErrorKind::ConnectionReset => break,
                outcome => return outcome,
            }
            self.gave_up = self.reason_to_give_up(silence, has_asked_to_stop);
        }
        Ok(0)
    }
}

pub struct Client {
    reader: Reader<Incoming>,
    surveyor: Surveyor,
    name: String,
    visibility: Visibility,
    socket: UnixStream,
    orders: Orders,
}

impl Collector for Client {
    fn pump(&mut self, sink: &mut dyn RawSink) -> Result<Flow> {
        for layout in self.orders.take().into_iter().filter_map(TaskLayout::of) {
            // This fails only once the trace is ending.
            let _ = self.socket.write_all(layout.as_bytes());
        }
        let flow =
            self.reader.pump_raw(&mut SurveyingSink { surveyor: &mut self.surveyor, sink })?;
        if flow == Flow::Ended(Ending::Cut) {
            log::error!("{} has stopped or died; the trace is kept as far as it came", self.name);
        }
        Ok(flow)
    }

    fn visibility(&self) -> Visibility {
        self.visibility
    }
}

/// Turns the threads that the daemon has listed into surveys.
struct Surveyor {
    capture: CaptureSpec,
    /// The listed threads of one process, until a Record of another kind or process shows that they are
    /// all.
    listed: Option<(Nanos, Pid, Vec<ListedThread>)>,
}

struct SurveyingSink<'a> {
    surveyor: &'a mut Surveyor,
    sink: &'a mut dyn RawSink,
}

impl SurveyingSink<'_> {
    /// Surveys the process whose threads have been listed, unless it is `still_listing`.
    #[inline]
    fn end_listing(&mut self, still_listing: Option<Pid>) -> Result<()> {
        let Surveyor { capture, listed } = self.surveyor;
        let Some((ts, pid, threads)) = listed.take_if(|(_, pid, _)| Some(*pid) != still_listing)
        else {
            return Ok(());
        };
        let mut records = RecordBuf::default();
        survey(ts, pid, threads, capture, &mut records);
        records.replay_raw(self.sink)
    }
}

impl Sink for SurveyingSink<'_> {
    #[inline]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        self.end_listing(None)?;
        // A live trace writes its own `Finish`.
        if matches!(record.fact, Fact::Finish(_)) { Ok(()) } else { self.sink.record(record) }
    }
}

impl RawSink for SurveyingSink<'_> {
    fn raw(&mut self, raw: &RawRecord<'_>) -> Result<()> {
        let Raw::Listed { ref thread, registers } = raw.fact else {
            self.end_listing(None)?;
            return self.sink.raw(raw);
        };
        self.end_listing(Some(raw.pid))?;
        let (.., threads) = self.surveyor.listed.get_or_insert((raw.ts, raw.pid, Vec::new()));
        threads.push(ListedThread { tid: raw.tid, thread: (**thread).clone(), registers });
        Ok(())
    }
}
