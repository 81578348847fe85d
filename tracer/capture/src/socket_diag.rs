//! What only the kernel's `sock_diag` tells of sockets, and only within our own network namespace.

use std::os::fd::{AsRawFd, OwnedFd};

use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType};
use rustc_hash::FxHashMap;
use tracer_record::Nanos;
use zerocopy::{FromBytes, IntoBytes};

const SOCK_DIAG_BY_FAMILY: u32 = 20;
const ANY: u32 = u32::MAX;

/// Which way a connection's latest data has gone, and how long ago.
pub struct Activity {
    pub has_sent_last: bool,
    pub quiet_for: Nanos,
}

/// Sends `request` after a `nlmsghdr`.
fn ask(flags: i32, request: &[u32]) -> Option<OwnedFd> {
    let (family, protocol) = (AddressFamily::Netlink, SockProtocol::NetlinkSockDiag);
    let diag = socket::socket(family, SockType::Datagram, SockFlag::SOCK_CLOEXEC, protocol).ok()?;
    let kind = SOCK_DIAG_BY_FAMILY | ((libc::NLM_F_REQUEST | flags) as u32) << 16;
    let message = [&[16 + size_of_val(request) as u32, kind, 0, 0], request].concat();
    socket::send(diag.as_raw_fd(), message.as_bytes(), MsgFlags::empty()).ok()?;
    Some(diag)
}

/// The inode of the other end.
pub fn unix_peer(inode: u32) -> Option<u32> {
    const SHOW_PEER: u32 = 4;
    const PEER_ATTRIBUTE: u32 = 8 | 2 << 16;
    // A `unix_diag_req`: its family, states, inode, wishes and cookie.
    let diag = ask(0, &[libc::AF_UNIX as u32, ANY, inode, SHOW_PEER, ANY, ANY])?;
    let mut answer = [0; 256];
    socket::recv(diag.as_raw_fd(), &mut answer, MsgFlags::MSG_DONTWAIT).ok()?;
    // The attributes follow a `nlmsghdr` and a `unix_diag_msg`.
    let ([_, kind, .., attribute, peer], _) = <[u32; 10]>::read_from_prefix(&answer).ok()?;
    (kind & 0xffff == SOCK_DIAG_BY_FAMILY && attribute == PEER_ATTRIBUTE).then_some(peer)
}

/// The established TCP connections that have carried data, by inode.
pub fn tcp_activity() -> FxHashMap<u32, Activity> {
    const WANTS_INFO: u32 = 2;
    const ESTABLISHED: u32 = 1 << 1;
    let (mut all, mut words) = (FxHashMap::default(), vec![0u32; 8 << 10]);
    for family in [libc::AF_INET, libc::AF_INET6] {
        // An `inet_diag_req_v2`, whose socket id stays empty.
        let mut request = [0; 14];
        request[..2].copy_from_slice(&[
            family as u32 | (libc::IPPROTO_TCP as u32) << 8 | WANTS_INFO << 16,
            ESTABLISHED,
        ]);
        let Some(diag) = ask(libc::NLM_F_DUMP, &request) else { break };
        while let Ok(len @ 1..) =
            socket::recv(diag.as_raw_fd(), words.as_mut_bytes(), MsgFlags::MSG_DONTWAIT)
        {
            all.extend(items(&words[..len / 4], |header| header).filter_map(connection));
        }
    }
    all
}

/// Splits messages or attributes, each of which begins with its length in bytes.
fn items(mut rest: &[u32], length: fn(u32) -> u32) -> impl Iterator<Item = &[u32]> {
    std::iter::from_fn(move || rest.split_off(..length(*rest.first()?).div_ceil(4).max(1) as usize))
}

/// `message` is a `nlmsghdr`, an `inet_diag_msg` and attributes, one of which is a `tcp_info`.
fn connection(message: &[u32]) -> Option<(u32, Activity)> {
    const INFO: u32 = 2;
    const NANOS_PER_MILLI: u64 = 1_000_000;
    let (&[_, kind, .., inode], attributes) = message.split_first_chunk::<22>()?;
    let info = &items(attributes, |header| header & 0xffff).find(|it| it[0] >> 16 == INFO)?[1..];
    let [sent_ago, received_ago, segments_in, segments_out] =
        [11, 13, 38, 39].map(|at| info.get(at).copied());
    let (sent_ago, received_ago) = sent_ago.zip(received_ago)?;
    let has_sent_last = match (segments_out? > 0, segments_in? > 0) {
        (false, false) => return None,
        // The kernel's clock is coarse, and an answer may come within one of its ticks.
        (true, true) if sent_ago == received_ago => return None,
        (true, true) => sent_ago < received_ago,
        (has_sent, _) => has_sent,
    };
    let quiet_for =
        u64::from(if has_sent_last { sent_ago } else { received_ago }) * NANOS_PER_MILLI;
    (kind & 0xffff == SOCK_DIAG_BY_FAMILY).then_some((inode, Activity { has_sent_last, quiet_for }))
}
