//! Socket options.

use linux_raw_sys::net::*;

use super::prctl::FILTER_PROGRAM;
use super::prelude::*;
use super::sockaddr::{LENGTH, ipv4, ipv6, lengths};
use crate::syscall::errno::known_errno_name;

calls! {
    setsockopt(FD, choice(&LEVELS), OPTION, SETTING, INT) [NETWORK];
    getsockopt(FD, choice(&LEVELS), OPTION, SETTING_OUT, LENGTH) [NETWORK];
}

pub const LEVELS: Names = names!("SOL_??": SOL_IP SOL_SOCKET SOL_TCP SOL_UDP SOL_IPV6 SOL_ICMPV6
    SOL_SCTP SOL_UDPLITE SOL_RAW SOL_PACKET SOL_NETLINK SOL_TIPC SOL_BLUETOOTH SOL_ALG SOL_TLS SOL_XDP);
const SOCKET: Names = names!("SO_???": SO_DEBUG SO_REUSEADDR SO_TYPE SO_ERROR SO_DONTROUTE
    SO_BROADCAST SO_SNDBUF SO_RCVBUF SO_KEEPALIVE SO_OOBINLINE SO_NO_CHECK SO_PRIORITY SO_LINGER
    SO_BSDCOMPAT SO_REUSEPORT SO_PASSCRED SO_PEERCRED SO_RCVLOWAT SO_SNDLOWAT SO_RCVTIMEO_OLD
    SO_SNDTIMEO_OLD SO_SECURITY_AUTHENTICATION SO_SECURITY_ENCRYPTION_TRANSPORT
    SO_SECURITY_ENCRYPTION_NETWORK SO_BINDTODEVICE SO_ATTACH_FILTER SO_DETACH_FILTER SO_PEERNAME
    SO_TIMESTAMP_OLD SO_ACCEPTCONN SO_PEERSEC SO_SNDBUFFORCE SO_RCVBUFFORCE SO_PASSSEC
    SO_TIMESTAMPNS_OLD SO_MARK SO_TIMESTAMPING_OLD SO_PROTOCOL SO_DOMAIN SO_RXQ_OVFL SO_WIFI_STATUS
    SO_PEEK_OFF SO_NOFCS SO_LOCK_FILTER SO_SELECT_ERR_QUEUE SO_BUSY_POLL SO_MAX_PACING_RATE
    SO_BPF_EXTENSIONS SO_INCOMING_CPU SO_ATTACH_BPF SO_ATTACH_REUSEPORT_CBPF
    SO_ATTACH_REUSEPORT_EBPF SO_CNX_ADVICE SO_MEMINFO SO_INCOMING_NAPI_ID SO_COOKIE SO_PEERGROUPS
    SO_ZEROCOPY SO_TXTIME SO_BINDTOIFINDEX SO_TIMESTAMP_NEW SO_TIMESTAMPNS_NEW SO_TIMESTAMPING_NEW
    SO_RCVTIMEO_NEW SO_SNDTIMEO_NEW SO_DETACH_REUSEPORT_BPF SO_PREFER_BUSY_POLL SO_BUSY_POLL_BUDGET
    SO_NETNS_COOKIE SO_BUF_LOCK SO_RESERVE_MEM SO_TXREHASH SO_RCVMARK SO_PASSPIDFD SO_PEERPIDFD);
pub const IP: Names = names!("IP_???": IP_TOS IP_TTL IP_HDRINCL IP_OPTIONS IP_ROUTER_ALERT IP_RECVOPTS
    IP_RETOPTS IP_PKTINFO IP_PKTOPTIONS IP_MTU_DISCOVER IP_RECVERR IP_RECVTTL IP_RECVTOS IP_MTU
    IP_FREEBIND IP_IPSEC_POLICY IP_XFRM_POLICY IP_PASSSEC IP_TRANSPARENT IP_ORIGDSTADDR IP_MINTTL
    IP_NODEFRAG IP_CHECKSUM IP_BIND_ADDRESS_NO_PORT IP_RECVFRAGSIZE IP_RECVERR_RFC4884
    IP_MULTICAST_IF IP_MULTICAST_TTL IP_MULTICAST_LOOP IP_ADD_MEMBERSHIP IP_DROP_MEMBERSHIP
    IP_UNBLOCK_SOURCE IP_BLOCK_SOURCE IP_ADD_SOURCE_MEMBERSHIP IP_DROP_SOURCE_MEMBERSHIP IP_MSFILTER
    IP_MULTICAST_ALL IP_UNICAST_IF);
const IPV6: Names = names!("IPV6_???": IPV6_ADDRFORM IPV6_2292PKTINFO IPV6_2292HOPOPTS
    IPV6_2292DSTOPTS IPV6_2292RTHDR IPV6_2292PKTOPTIONS IPV6_2292HOPLIMIT IPV6_CHECKSUM
    IPV6_NEXTHOP IPV6_FLOWINFO
    IPV6_UNICAST_HOPS IPV6_MULTICAST_IF IPV6_MULTICAST_HOPS IPV6_MULTICAST_LOOP IPV6_ADD_MEMBERSHIP
    IPV6_DROP_MEMBERSHIP IPV6_ROUTER_ALERT IPV6_MTU_DISCOVER IPV6_MTU IPV6_RECVERR IPV6_V6ONLY
    IPV6_JOIN_ANYCAST IPV6_LEAVE_ANYCAST IPV6_MULTICAST_ALL IPV6_HDRINCL IPV6_RECVPKTINFO
    IPV6_PKTINFO IPV6_RECVHOPLIMIT IPV6_HOPLIMIT IPV6_RECVPATHMTU IPV6_PATHMTU IPV6_DONTFRAG
    IPV6_RECVTCLASS IPV6_TCLASS IPV6_AUTOFLOWLABEL IPV6_ADDR_PREFERENCES IPV6_MINHOPCOUNT
    IPV6_ORIGDSTADDR IPV6_TRANSPARENT IPV6_UNICAST_IF IPV6_RECVFRAGSIZE IPV6_FREEBIND);
const TCP: Names = names!("TCP_???": TCP_NODELAY TCP_MAXSEG TCP_CORK TCP_KEEPIDLE TCP_KEEPINTVL
    TCP_KEEPCNT TCP_SYNCNT TCP_LINGER2 TCP_DEFER_ACCEPT TCP_WINDOW_CLAMP TCP_INFO TCP_QUICKACK
    TCP_CONGESTION TCP_MD5SIG TCP_THIN_LINEAR_TIMEOUTS TCP_THIN_DUPACK TCP_USER_TIMEOUT TCP_REPAIR
    TCP_REPAIR_QUEUE TCP_QUEUE_SEQ TCP_REPAIR_OPTIONS TCP_FASTOPEN TCP_TIMESTAMP TCP_NOTSENT_LOWAT
    TCP_CC_INFO TCP_SAVE_SYN TCP_SAVED_SYN TCP_REPAIR_WINDOW TCP_FASTOPEN_CONNECT TCP_ULP
    TCP_MD5SIG_EXT TCP_FASTOPEN_KEY TCP_FASTOPEN_NO_COOKIE TCP_ZEROCOPY_RECEIVE TCP_INQ TCP_TX_DELAY);
const UDP: Names = names!("UDP_???": UDP_CORK=1 UDP_ENCAP=100 UDP_NO_CHECK6_TX=101
    UDP_NO_CHECK6_RX=102 UDP_SEGMENT=103 UDP_GRO=104);

const OPTION: Arg = value(|p, option| {
    let names = match p.arg(1) as u32 {
        SOL_SOCKET => &SOCKET,
        SOL_IP => &IP,
        SOL_IPV6 => &IPV6,
        SOL_TCP => &TCP,
        SOL_UDP => &UDP,
        _ => return p.number(option as u32).end(),
    };
    p.choice(names, option as u32);
});

/// The options of `SOL_SOCKET` that hold an int, whatever length comes with them.
fn is_int(option: u32) -> bool {
    matches!(option, SO_DEBUG | SO_REUSEADDR | SO_DONTROUTE..=SO_PRIORITY | SO_BSDCOMPAT..=SO_PASSCRED)
        || matches!(
            option,
            SO_RCVLOWAT | SO_SNDLOWAT | SO_DETACH_FILTER | SO_TIMESTAMP_OLD | SO_ACCEPTCONN
        )
        || matches!(option, SO_SNDBUFFORCE..=SO_TIMESTAMPING_OLD | SO_RXQ_OVFL..=SO_BUSY_POLL)
        || matches!(option, SO_INCOMING_CPU | SO_ZEROCOPY)
}

/// Enough for any struct that is decoded here, whatever the string limit.
const STRUCTS: u16 = 20;

const SETTING: Arg = value(|p, addr| {
    let len = p.arg(4) as i32;
    let (size, kind) = match (p.arg(1) as u32, p.arg(2) as u32) {
        (SOL_SOCKET, SO_LINGER) => (8, pointer_to(8, linger)),
        (SOL_SOCKET, SO_ATTACH_FILTER | SO_ATTACH_REUSEPORT_CBPF) => {
            return p.format_if(len == 16, &FILTER_PROGRAM, addr).end();
        }
        (SOL_SOCKET, option) if is_int(option) => (4, INT_PTR),
        (SOL_IP, IP_ADD_MEMBERSHIP | IP_DROP_MEMBERSHIP) => (8, pointer_to(8, membership)),
        (SOL_IPV6, IPV6_ADD_MEMBERSHIP | IPV6_DROP_MEMBERSHIP) => (20, pointer_to(20, membership6)),
        _ => return untyped(p, addr, len),
    };
    p.format_if(len >= size, &kind, addr);
})
.needs(&[Need::array(4, 1), Need::sized(4, STRUCTS)]);

const SETTING_OUT: Arg = out(value(|p, addr| {
    let Some((room, len)) = lengths(p, p.arg(4)) else { return p.address(addr).end() };
    let len = room.min(len);
    let kind = match (p.arg(1) as u32, p.arg(2) as u32, len) {
        (.., ..=0) => PTR,
        (SOL_SOCKET, SO_LINGER, 8..) => pointer_to(8, linger),
        (SOL_SOCKET, SO_PEERCRED, 12..) => pointer_to(12, credentials),
        (SOL_SOCKET, SO_ERROR, 4..) => pointer_to(4, error),
        (SOL_SOCKET, option, 4..) if is_int(option) => INT_PTR,
        (SOL_SOCKET, option, 1..) if is_int(option) => {
            return p.data_as(addr, len as u64, Text::quoted_hex).end();
        }
        _ => return untyped(p, addr, len),
    };
    p.format(&kind, addr);
}))
.needs(&[Need::socklen(4, Amount::PerLimit(1)), Need::socklen(4, Amount::Exactly(STRUCTS))]);

fn untyped(p: &mut Printer, addr: u64, len: i32) {
    if len == 4 {
        p.format(&INT_PTR, addr)
    } else {
        p.data(addr, (len as u32).into())
    };
}

fn linger(p: &mut Printer, s: Bytes) {
    p.text("{l_onoff=").number(s.i32(0)).text(", l_linger=").number(s.i32(4)).text("}");
}

fn membership(p: &mut Printer, s: Bytes) {
    ipv4(p.text("{imr_multiaddr="), s);
    ipv4(p.text(", imr_interface="), s.skip(4));
    p.text("}");
}

fn membership6(p: &mut Printer, s: Bytes) {
    ipv6(p.text("{"), s, "ipv6mr_multiaddr");
    p.text(", ipv6mr_interface=").number(s.u32(16)).text("}");
}

fn error(p: &mut Printer, s: Bytes) {
    match known_errno_name(s.i32(0)) {
        Some(name) => p.text("[").text(name).text("]"),
        None => p.text("[").number(s.u32(0)).text("]"),
    };
}

pub fn credentials(p: &mut Printer, s: Bytes) {
    p.text("{pid=")
        .number(s.i32(0))
        .text(", uid=")
        .id(s.u32(4))
        .text(", gid=")
        .id(s.u32(8))
        .text("}");
}
