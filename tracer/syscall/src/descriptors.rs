//! What a call, or an operation of an io_uring, does with descriptors.

use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;

use tracer_ebpf::plan::Shape;
use tracer_record::{RingOperation, Snippets, Socket, Sysno, Target};

use super::signature::class;
use super::{name, nr, table};
use crate::abi::Abi;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
    /// The call moves no bytes, and waits for earlier ones to reach the disk.
    Sync,
}

/// A descriptor that a call moves bytes through.
#[derive(Clone, Copy)]
pub struct Transfer {
    pub fd: i32,
    pub direction: Direction,
    /// The length of the buffer, where the call has only one and names no offset. Only then could a
    /// buffer in the program have merged it with its neighbours.
    pub stream_bytes: Option<u64>,
}

/// What a call has changed in the table of descriptors.
pub enum Change<'a> {
    /// `path` is relative to the descriptor `folder`, unless it is absolute.
    Open {
        fd: i32,
        folder: i32,
        path: &'a [u8],
    },
    Create {
        fd: i32,
        target: Option<Target>,
    },
    Pair {
        fds: [i32; 2],
        target: Target,
    },
    Accept {
        fd: i32,
        listener: i32,
        peer: Option<Address>,
    },
    Copy {
        fd: i32,
        from: i32,
    },
    Bind {
        fd: i32,
        address: Address,
    },
    Connect {
        fd: i32,
        address: Address,
        is_under_way: bool,
    },
    /// The program has asked how a connect has ended, and so that is no longer under way.
    Connected {
        fd: i32,
    },
    Set {
        fd: i32,
        option: SocketOption,
    },
    /// The descriptor is in an epoll set, whose events for it come with `token`. With no token it has
    /// left the set.
    Watch {
        fd: i32,
        token: Option<u64>,
    },
}

#[derive(Clone, Copy)]
pub enum SocketOption {
    /// Of reads or of writes.
    Timeout,
    KeepAlive,
    NoDelay,
}

pub enum Address {
    Internet(SocketAddr),
    Unix(String),
}

/// The descriptors that a call moves bytes through. A call that copies has two.
#[inline]
pub fn transfers(nr: Sysno, args: [u64; 6]) -> [Option<Transfer>; 2] {
    use Direction::{Read, Sync, Write};
    use nr::*;
    let through = |index: usize, direction| {
        Some(Transfer { fd: args[index] as i32, direction, stream_bytes: None })
    };
    let stream =
        |direction| Some(Transfer { fd: args[0] as i32, direction, stream_bytes: Some(args[2]) });
    match nr {
        READ | RECVFROM => [stream(Read), None],
        WRITE | SENDTO => [stream(Write), None],
        READV | PREAD64 | PREADV | PREADV2 | RECVMSG => [through(0, Read), None],
        WRITEV | PWRITE64 | PWRITEV | PWRITEV2 | SENDMSG => [through(0, Write), None],
        FSYNC | FDATASYNC => [through(0, Sync), None],
        SENDFILE => [through(1, Read), through(0, Write)],
        SPLICE | COPY_FILE_RANGE => [through(0, Read), through(2, Write)],
        _ => [None, None],
    }
}

/// Where the bytes lie that a read or a write has moved first.
pub fn first_buffer(nr: Sysno, args: [u64; 6], memory: Snippets<'_>) -> Option<u64> {
    match nr {
        nr::READ | nr::WRITE | nr::RECVFROM | nr::SENDTO => Some(args[1]),
        nr::READV | nr::WRITEV => memory.read(args[1]),
        _ => None,
    }
}

pub fn is_poll(nr: Sysno) -> bool {
    use nr::*;
    matches!(nr, EPOLL_WAIT | EPOLL_PWAIT | EPOLL_PWAIT2 | POLL | PPOLL | SELECT | PSELECT6)
}

/// Whether the call waits until it has a lock on a file.
pub fn is_file_lock(nr: Sysno, [_, command, ..]: [u64; 6]) -> bool {
    match nr {
        nr::FLOCK => command as i32 & (libc::LOCK_NB | libc::LOCK_UN) == 0,
        nr::FCNTL => [libc::F_SETLKW, libc::F_OFD_SETLKW].contains(&(command as i32)),
        _ => false,
    }
}

/// The descriptor that a call waits for, should it sleep. Of a few that are polled, this is the first.
pub fn awaited(nr: Sysno, args: [u64; 6], entry: Snippets<'_>) -> Option<i32> {
    use nr::*;
    match nr {
        POLL | PPOLL if matches!(args[1], 1 | 2) => entry.read(args[0]),
        ACCEPT | ACCEPT4 | CONNECT | FLOCK | FCNTL | GETDENTS64 => Some(args[0] as i32),
        _ => transfers(nr, args)[0].map(|transfer| transfer.fd),
    }
}

/// What a call asks about, if it only asks, and so would mostly get the same answer again.
pub enum Question<'a> {
    Process,
    Descriptor(i32),
    /// Relative to that folder, unless it is absolute.
    Path(i32, &'a [u8]),
}

impl<'a> Question<'a> {
    #[inline]
    pub fn of(nr: Sysno, args: [u64; 6], entry: Snippets<'a>) -> Option<Self> {
        let only_reads =
            |flags: u64| flags as i32 & (libc::O_ACCMODE | libc::O_CREAT) == libc::O_RDONLY;
        let path = || match entry.string(args[0]) {
            Some(path) => Some(Self::Path(libc::AT_FDCWD, path)),
            None => Some(Self::Path(args[0] as i32, entry.string(args[1]).unwrap_or_default())),
        };
        match nr {
            nr::OPEN if only_reads(args[1]) => path(),
            nr::OPENAT if only_reads(args[2]) => path(),
            nr::ACCESS | nr::FACCESSAT | nr::FACCESSAT2 | nr::READLINK | nr::READLINKAT => path(),
            nr::GETDENTS64 => Some(Self::Descriptor(args[0] as i32)),
            nr::GETCWD | nr::SCHED_GETAFFINITY | nr::UNAME => Some(Self::Process),
            _ if table::find(nr)?.classes & (class::ANY_STAT | class::ANY_STATFS) != 0 => path(),
            _ => None,
        }
    }
}

pub fn takes_path(nr: Sysno) -> bool {
    table::find(nr).is_some_and(|row| row.classes & class::FILE != 0)
}

/// The other end of one datagram, or of a connect.
pub fn peer(nr: Sysno, args: [u64; 6], entry: Snippets<'_>, exit: Snippets<'_>) -> Option<Address> {
    match nr {
        nr::SENDTO => Address::at(entry, args[4]),
        nr::CONNECT => Address::at(entry, args[1]),
        nr::RECVFROM => Address::at(exit, args[4]),
        _ => None,
    }
}

/// The descriptors that a call closes. That counts from its entry, since another thread may be given
/// the number before it returns.
#[inline]
pub fn closed_at_entry(
    nr: Sysno,
    [first, last, flags, ..]: [u64; 6],
) -> Option<RangeInclusive<i32>> {
    let clamped = |fd: u64| i32::try_from(fd as u32).unwrap_or(i32::MAX);
    match nr {
        nr::CLOSE => Some(first as i32..=first as i32),
        nr::CLOSE_RANGE
            if flags as u32 & libc::CLOSE_RANGE_CLOEXEC == 0 && first as u32 <= last as u32 =>
        {
            Some(clamped(first)..=clamped(last))
        }
        _ => None,
    }
}

/// Whether the call gives a new descriptor as its result.
#[inline]
pub fn returns_descriptor(nr: Sysno, args: [u64; 6]) -> bool {
    let row = table::find(nr).filter(|row| row.classes & (class::DESC | class::NETWORK) != 0);
    row.is_some_and(|row| {
        row.form_for(&args)
            .result
            .needs
            .iter()
            .any(|need| need.shape == Shape::Descriptor && need.arg.is_none())
    })
}

impl<'a> Change<'a> {
    /// What a call that has returned `ret` has changed.
    #[inline]
    pub fn of(
        abi: &Abi,
        nr: Sysno,
        args: [u64; 6],
        ret: i64,
        entry: Snippets<'a>,
        exit: Snippets<'a>,
    ) -> Option<Self> {
        use nr::*;
        let [first, second, third, ..] = args.map(|arg| arg as i32);
        if ret < 0 && (nr, ret) != (CONNECT, -i64::from(libc::EINPROGRESS)) {
            return None;
        }
        let fd = ret as i32;
        let open = |folder, addr| match entry.string(addr).or_else(|| exit.string(addr)) {
            Some(path) => Self::Open { fd, folder, path },
            None => Self::Create { fd, target: None },
        };
        Some(match nr {
            OPEN | CREAT => open(libc::AT_FDCWD, args[0]),
            OPENAT | OPENAT2 => open(first, args[1]),
            SOCKET => Self::Create { fd, target: Some(socket(first, second)) },
            SOCKETPAIR => Self::Pair { fds: exit.read(args[3])?, target: socket(first, second) },
            PIPE | PIPE2 => Self::Pair { fds: exit.read(args[0])?, target: Target::Pipe },
            ACCEPT | ACCEPT4 => {
                Self::Accept { fd, listener: first, peer: Address::at(exit, args[1]) }
            }
            BIND => Self::Bind { fd: first, address: Address::at(entry, args[1])? },
            GETSOCKNAME => Self::Bind { fd: first, address: Address::at(exit, args[1])? },
            CONNECT => Self::Connect {
                fd: first,
                address: Address::at(entry, args[1])?,
                is_under_way: ret < 0,
            },
            GETSOCKOPT if (second, third) == (libc::SOL_SOCKET, libc::SO_ERROR) => {
                Self::Connected { fd: first }
            }
            SETSOCKOPT => {
                let option = match (second, third) {
                    (libc::SOL_SOCKET, libc::SO_RCVTIMEO | libc::SO_SNDTIMEO) => {
                        SocketOption::Timeout
                    }
                    _ if entry.read(args[3]) == Some(0i32) => return None,
                    (libc::SOL_SOCKET, libc::SO_KEEPALIVE) => SocketOption::KeepAlive,
                    (libc::IPPROTO_TCP, libc::TCP_NODELAY) => SocketOption::NoDelay,
                    _ => return None,
                };
                Self::Set { fd: first, option }
            }
            EPOLL_CTL if second == libc::EPOLL_CTL_DEL => Self::Watch { fd: third, token: None },
            EPOLL_CTL => {
                Self::Watch { fd: third, token: Some(epoll_event(abi, entry.from(args[3])?)?.1) }
            }
            _ if !returns_descriptor(nr, args) => return None,
            DUP | DUP2 | DUP3 | FCNTL => Self::Copy { fd, from: first },
            EVENTFD | EVENTFD2 => {
                Self::Create { fd, target: Some(Target::Other("eventfd".into())) }
            }
            _ => Self::Create { fd, target: Some(Target::Other(format!("from {}", name(nr)))) },
        })
    }
}

/// The bits and the token of a `struct epoll_event`.
fn epoll_event(abi: &Abi, bytes: &[u8]) -> Option<(i32, u64)> {
    let bytes = bytes.get(..abi.epoll_event_bytes.into())?;
    Some((i32::from_ne_bytes(*bytes.first_chunk()?), u64::from_ne_bytes(*bytes.last_chunk()?)))
}

/// The tokens of the descriptors that an `epoll_wait` has found closed at the other end.
pub fn hangups(abi: &Abi, args: [u64; 6], exit: Snippets<'_>) -> impl Iterator<Item = u64> {
    let events = exit.from(args[1]).unwrap_or_default().chunks(abi.epoll_event_bytes.into());
    events
        .filter_map(|event| epoll_event(abi, event))
        .filter(|(bits, _)| bits & (libc::EPOLLHUP | libc::EPOLLRDHUP) != 0)
        .map(|(_, token)| token)
}

fn socket(family: i32, kind: i32) -> Target {
    let kind = kind & !(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK);
    let protocol = match (family, kind) {
        (libc::AF_INET | libc::AF_INET6, libc::SOCK_STREAM) => "tcp",
        (libc::AF_INET | libc::AF_INET6, libc::SOCK_DGRAM) => "udp",
        (libc::AF_UNIX, _) => "unix",
        _ => "socket",
    };
    Target::Socket(Socket {
        protocol: protocol.into(),
        is_datagram: kind != libc::SOCK_STREAM,
        ..Socket::default()
    })
}

impl Address {
    fn at(memory: Snippets<'_>, addr: u64) -> Option<Self> {
        let (family, rest) = memory.from(addr)?.split_first_chunk()?;
        let internet = |ip| {
            Some(Self::Internet(SocketAddr::new(ip, u16::from_be_bytes(*rest.first_chunk()?))))
        };
        match u16::from_ne_bytes(*family).into() {
            libc::AF_INET => internet(IpAddr::from(*rest.get(2..)?.first_chunk::<4>()?)),
            libc::AF_INET6 => internet(IpAddr::from(*rest.get(6..)?.first_chunk::<16>()?)),
            libc::AF_UNIX => {
                let (mark, path) = match rest.split_first()? {
                    (0, abstract_name) => ("@", abstract_name),
                    _ => ("", rest),
                };
                let path = path.split(|&byte| byte == 0).next()?;
                Some(Self::Unix(format!("{mark}{}", String::from_utf8_lossy(path))))
            }
            _ => None,
        }
    }

    pub fn in_full(&self) -> String {
        match self {
            Self::Internet(address) => address.to_string(),
            Self::Unix(path) => path.clone(),
        }
    }

    pub fn without_port(&self) -> String {
        match self {
            Self::Internet(address) => address.ip().to_string(),
            Self::Unix(path) => path.clone(),
        }
    }
}

pub enum RingEffect {
    Transfer(Direction),
    /// Its result is a new descriptor.
    Create,
}

pub fn ring_effect(operation: &RingOperation) -> Option<RingEffect> {
    use linux_raw_sys::io_uring::io_uring_op::{self, *};
    let is_among = |opcodes: &[io_uring_op]| {
        opcodes.iter().any(|&opcode| opcode as u32 == u32::from(operation.opcode))
    };
    if is_among(&[
        IORING_OP_READ,
        IORING_OP_READV,
        IORING_OP_READ_FIXED,
        IORING_OP_RECV,
        IORING_OP_RECVMSG,
    ]) {
        Some(RingEffect::Transfer(Direction::Read))
    } else if is_among(&[
        IORING_OP_WRITE,
        IORING_OP_WRITEV,
        IORING_OP_WRITE_FIXED,
        IORING_OP_SEND,
        IORING_OP_SENDMSG,
    ]) {
        Some(RingEffect::Transfer(Direction::Write))
    } else if is_among(&[IORING_OP_FSYNC]) {
        Some(RingEffect::Transfer(Direction::Sync))
    } else {
        is_among(&[IORING_OP_OPENAT, IORING_OP_OPENAT2, IORING_OP_ACCEPT, IORING_OP_SOCKET])
            .then_some(RingEffect::Create)
    }
}
