//! The timeouts that start over when a call is made again.
//!
//! The kernel keeps no account of the time that these calls have already waited. Their arguments
//! cannot be shortened either, since the program would keep the changed ones if we died. So we note
//! when such a call is due to time out, interrupt it then, and give it the result of a timeout.
//!
//! A timeout that was running at the attach, and still is at the detach, counts from the attach.

use std::fs;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity, sched_yield};
use nix::sys::socket::{getsockopt, sockopt};
use nix::sys::time::TimeValLike;
use tracer_procfs as procfs;
use tracer_record::{Nanos, Pid, Sysno, Tid};
use tracer_syscall::nr;
use zerocopy::FromBytes;

use crate::process::PidFd;
use crate::{Clock, remote};

/// A thread may leave one call and enter the next just as we look at it. The shorter its sleeps,
/// the likelier that is, and the less is lost by starting a timeout over.
const MIN_TRUSTED_SLEEP: Nanos = 10_000_000;

#[derive(Clone, Copy)]
pub struct Deadline {
    pub at: Nanos,
    /// What the call returns when it times out.
    pub result: i64,
}

impl Deadline {
    /// The deadline of a call that began at `began`, or `None` if it has no relative timeout that we
    /// know of.
    pub fn of(pid: Pid, tid: Tid, (nr, args): (Sysno, [u64; 6]), began: Nanos) -> Option<Self> {
        const EXTENDED_ARGUMENT: u64 = 1 << 3;
        const ABSOLUTE_OR_REGISTERED: u64 = 1 << 5 | 1 << 6;
        let timespec = |addr| {
            let [seconds, nanos] = words(tid, addr)?;
            seconds.checked_mul(1_000_000_000)?.checked_add(nanos)
        };
        let socket = |is_sending| socket_timeout(pid, args[0] as i32, is_sending);
        let (length, errno) = match nr {
            nr::EPOLL_WAIT | nr::EPOLL_PWAIT => {
                (u64::try_from(args[3] as i32).ok()? * 1_000_000, 0)
            }
            nr::EPOLL_PWAIT2 => (timespec(args[3])?, 0),
            nr::IO_GETEVENTS => (timespec(args[4])?, 0),
            nr::RT_SIGTIMEDWAIT => (timespec(args[2])?, libc::EAGAIN),
            nr::SEMTIMEDOP => (timespec(args[3])?, libc::EAGAIN),
            nr::IO_URING_ENTER
                if args[3] & (EXTENDED_ARGUMENT | ABSOLUTE_OR_REGISTERED) == EXTENDED_ARGUMENT =>
            {
                let [_mask, _sizes, timeout] = words(tid, args[4])?;
                (timespec(timeout)?, libc::ETIME)
            }
            nr::READ | nr::READV | nr::RECVFROM | nr::RECVMSG | nr::RECVMMSG => {
                (socket(false)?, libc::EAGAIN)
            }
            nr::ACCEPT | nr::ACCEPT4 => (socket(false)?, libc::EAGAIN),
            nr::WRITE | nr::WRITEV | nr::SENDTO | nr::SENDMSG | nr::SENDMMSG | nr::SENDFILE => {
                (socket(true)?, libc::EAGAIN)
            }
            nr::CONNECT => {
                let [family] = words(tid, args[1])?;
                let is_local = family as u16 == libc::AF_UNIX as u16;
                (socket(true)?, if is_local { libc::EAGAIN } else { libc::EINPROGRESS })
            }
            _ => return None,
        };
        Some(Self { at: began.checked_add(length)?, result: -i64::from(errno) })
    }
}

fn words<const N: usize>(tid: Tid, addr: u64) -> Option<[u64; N]> {
    FromBytes::read_from_bytes(&remote::read(tid, addr, 8 * N)).ok()
}

fn socket_timeout(pid: Pid, fd: i32, is_sending: bool) -> Option<Nanos> {
    let socket = PidFd::open(pid).ok()?.copy_descriptor(fd).ok()?;
    let timeout = if is_sending {
        getsockopt(&socket, sockopt::SendTimeout)
    } else {
        getsockopt(&socket, sockopt::ReceiveTimeout)
    };
    let micros = u64::try_from(timeout.ok()?.num_microseconds()).ok()?;
    micros.checked_mul(1000).filter(|&length| length > 0)
}

/// When a thread last ran, by the scheduler's clock of the CPU that it ran on.
#[derive(Clone, Copy)]
pub struct LastRun {
    cpu: usize,
    clock: Nanos,
    sleeps: u64,
}

impl LastRun {
    pub fn of(tid: Tid) -> Option<Self> {
        let text = fs::read(format!("/proc/{tid}/sched")).ok()?;
        let text = String::from_utf8_lossy(&text);
        // The thread's name comes first, and may hold anything.
        let field = |name| text.lines().rev().find_map(|line| line.strip_prefix(name));
        let number = |name| field(name)?.rsplit(' ').next()?.replace('.', "").parse().ok();
        Some(Self {
            cpu: procfs::stat(tid, procfs::CPU)?,
            clock: number("se.exec_start")?,
            sleeps: number("nr_voluntary_switches")?,
        })
    }

    /// When the sleep began from which we have since woken the thread, or a little later than that.
    /// Call at its first stop.
    pub fn sleep_began(self, tid: Tid, clock: &Clock) -> Option<Nanos> {
        // The stop counts as one sleep. With any other, this was about an earlier call.
        Self::of(tid).filter(|now| now.sleeps == self.sleeps + 1)?;
        let asleep_for = scheduler_clock(self.cpu)?.checked_sub(self.clock)?;
        // The trace's clock began only just now, so the result may lie before its zero.
        (asleep_for >= MIN_TRUSTED_SLEEP)
            .then(|| (clock.zero() + clock.now()).saturating_sub(asleep_for))
    }
}

/// The scheduler's clock of one CPU. Each leaves out the time that was stolen from its CPU, so it can
/// be read only by running there.
fn scheduler_clock(cpu: usize) -> Option<Nanos> {
    let this = nix::unistd::Pid::from_raw(0);
    let (allowed, mut only) = (sched_getaffinity(this).ok()?, CpuSet::new());
    only.set(cpu).ok()?;
    sched_setaffinity(this, &only).ok()?;
    // Yielding brings the time of our own last run up to date.
    let own = sched_yield().ok().and_then(|()| LastRun::of(nix::unistd::gettid().as_raw() as Tid));
    sched_setaffinity(this, &allowed).ok()?;
    own.map(|own| own.clock)
}
