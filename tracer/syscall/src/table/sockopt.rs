//! Socket options.

use linux_raw_sys::net::*;

use super::endpoint::{IPV4, ipv6};
use super::filter::{INSTRUCTIONS, SOCKET_PROGRAM, instructions, socket_operand};
use super::interface::{INDEX, hardware_address};
use super::prelude::*;
use super::sockaddr::{LENGTH, address_in, lengths};
use crate::nr;
use crate::siginfo::error_number;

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
    IP_MULTICAST_ALL IP_UNICAST_IF MCAST_JOIN_GROUP MCAST_LEAVE_GROUP);
pub const IPV6: Names = names!("IPV6_???": IPV6_ADDRFORM IPV6_2292PKTINFO IPV6_2292HOPOPTS
    IPV6_2292DSTOPTS IPV6_2292RTHDR IPV6_2292PKTOPTIONS IPV6_2292HOPLIMIT IPV6_CHECKSUM
    IPV6_NEXTHOP IPV6_FLOWINFO
    IPV6_UNICAST_HOPS IPV6_MULTICAST_IF IPV6_MULTICAST_HOPS IPV6_MULTICAST_LOOP IPV6_ADD_MEMBERSHIP
    IPV6_DROP_MEMBERSHIP IPV6_ROUTER_ALERT IPV6_MTU_DISCOVER IPV6_MTU IPV6_RECVERR IPV6_V6ONLY
    IPV6_JOIN_ANYCAST IPV6_LEAVE_ANYCAST IPV6_MULTICAST_ALL IPV6_HDRINCL IPV6_RECVPKTINFO
    IPV6_PKTINFO IPV6_RECVHOPLIMIT IPV6_HOPLIMIT IPV6_RECVPATHMTU IPV6_PATHMTU IPV6_DONTFRAG
    IPV6_RECVTCLASS IPV6_TCLASS IPV6_AUTOFLOWLABEL IPV6_ADDR_PREFERENCES IPV6_MINHOPCOUNT
    IPV6_ORIGDSTADDR IPV6_TRANSPARENT IPV6_UNICAST_IF IPV6_RECVFRAGSIZE IPV6_FREEBIND
    MCAST_JOIN_GROUP MCAST_LEAVE_GROUP);
const TCP: Names = names!("TCP_???": TCP_NODELAY TCP_MAXSEG TCP_CORK TCP_KEEPIDLE TCP_KEEPINTVL
    TCP_KEEPCNT TCP_SYNCNT TCP_LINGER2 TCP_DEFER_ACCEPT TCP_WINDOW_CLAMP TCP_INFO TCP_QUICKACK
    TCP_CONGESTION TCP_MD5SIG TCP_THIN_LINEAR_TIMEOUTS TCP_THIN_DUPACK TCP_USER_TIMEOUT TCP_REPAIR
    TCP_REPAIR_QUEUE TCP_QUEUE_SEQ TCP_REPAIR_OPTIONS TCP_FASTOPEN TCP_TIMESTAMP TCP_NOTSENT_LOWAT
    TCP_CC_INFO TCP_SAVE_SYN TCP_SAVED_SYN TCP_REPAIR_WINDOW TCP_FASTOPEN_CONNECT TCP_ULP
    TCP_MD5SIG_EXT TCP_FASTOPEN_KEY TCP_FASTOPEN_NO_COOKIE TCP_ZEROCOPY_RECEIVE TCP_INQ TCP_TX_DELAY);
const UDP: Names = names!("UDP_???": UDP_CORK=1 UDP_ENCAP=100 UDP_NO_CHECK6_TX=101
    UDP_NO_CHECK6_RX=102 UDP_SEGMENT=103 UDP_GRO=104);
const RAW: Names = names!("RAW_???": ICMP_FILTER=1);
const PACKET: Names = names!("PACKET_???" in linux_raw_sys::if_packet: PACKET_ADD_MEMBERSHIP
    PACKET_DROP_MEMBERSHIP PACKET_RECV_OUTPUT PACKET_RX_RING PACKET_STATISTICS PACKET_COPY_THRESH
    PACKET_AUXDATA PACKET_ORIGDEV PACKET_VERSION PACKET_HDRLEN PACKET_RESERVE PACKET_TX_RING PACKET_LOSS
    PACKET_VNET_HDR PACKET_TX_TIMESTAMP PACKET_TIMESTAMP PACKET_FANOUT PACKET_TX_HAS_OFF PACKET_QDISC_BYPASS
    PACKET_ROLLOVER_STATS PACKET_FANOUT_DATA PACKET_IGNORE_OUTGOING);
const NETLINK: Names = names!("NETLINK_???" in linux_raw_sys::netlink: NETLINK_ADD_MEMBERSHIP
    NETLINK_DROP_MEMBERSHIP NETLINK_PKTINFO NETLINK_BROADCAST_ERROR NETLINK_NO_ENOBUFS NETLINK_RX_RING
    NETLINK_TX_RING NETLINK_LISTEN_ALL_NSID NETLINK_LIST_MEMBERSHIPS NETLINK_CAP_ACK NETLINK_EXT_ACK
    NETLINK_GET_STRICT_CHK);
const TLS: Names = names!("TLS_???" in libc: TLS_TX TLS_RX);
const REHASHING: Names = names!("SOCK_TXREHASH_???": SOCK_TXREHASH_DISABLED SOCK_TXREHASH_ENABLED
    SOCK_TXREHASH_DEFAULT);

const OPTION: Arg = value(|p, option| {
    let names = match p.arg(1) as u32 {
        SOL_SOCKET if option as u32 == SO_GET_FILTER && p.is_call(nr::GETSOCKOPT) => {
            &names!("": SO_GET_FILTER)
        }
        SOL_SOCKET => &SOCKET,
        SOL_IP => &IP,
        SOL_IPV6 => &IPV6,
        SOL_TCP => &TCP,
        SOL_UDP => &UDP,
        SOL_RAW => &RAW,
        SOL_PACKET => &PACKET,
        SOL_NETLINK => &NETLINK,
        SOL_TLS => &TLS,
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
        || matches!(option, SO_INCOMING_CPU | SO_CNX_ADVICE | SO_INCOMING_NAPI_ID | SO_ZEROCOPY)
        || matches!(option, SO_TIMESTAMP_NEW..=SO_TIMESTAMPING_NEW | SO_DETACH_REUSEPORT_BPF..=SO_BUSY_POLL_BUDGET)
        || matches!(option, SO_RESERVE_MEM | SO_RCVMARK)
}

const LINGER: Fields = fields! { l_onoff: i32, l_linger: i32 };
pub const CREDENTIALS: Fields = fields! { pid: i32 = TASK, uid: u32 = UID, gid: u32 = UID };
const MEMBERSHIP: Fields = fields! { imr_multiaddr: u32 = IPV4, imr_interface: u32 = IPV4 };
const MEMBERSHIP6: Fields = fields! {
    ipv6mr_multiaddr: [u8; 16] = merged(|p, s| ipv6(p, s, "ipv6mr_multiaddr")),
    ipv6mr_interface: u32 = INDEX,
};
const GROUP: Fields =
    fields! { gr_interface: u32 = INDEX, gr_group: [u64; 16] = inline(address_in) };
const PACKET_MEMBERSHIP: Fields = fields! {
    mr_ifindex: u32 = INDEX,
    mr_type: u16 = choice(&names!("PACKET_MR_???" in linux_raw_sys::if_packet:
        PACKET_MR_MULTICAST PACKET_MR_PROMISC PACKET_MR_ALLMULTI PACKET_MR_UNICAST)),
    mr_alen: u16,
    mr_address: [u8; 8] = inline(|p, s| hardware_address(p, s.take(p.field("mr_alen") as usize))),
};
const RING: Fields =
    fields! { tp_block_size: u32, tp_block_nr: u32, tp_frame_size: u32, tp_frame_nr: u32 };
const PACKET_COUNTS: Fields = fields! { tp_packets: u32, tp_drops: u32, tp_freeze_q_cnt: u32 };

const REHASH: Arg = boxed(4, &numbered(&REHASHING));
const ERROR: Arg = boxed(4, &value(|p, errno| error_number(p, errno as u32)));

/// A set bit filters its type out, so those that are listed are the ones that pass.
const ICMP_TYPES: Arg = pointer_to(4, |p, s| {
    const TYPES: Names = names!("": ICMP_ECHOREPLY=0 ICMP_DEST_UNREACH=3 ICMP_SOURCE_QUENCH=4
        ICMP_REDIRECT=5 ICMP_ECHO=8 ICMP_TIME_EXCEEDED=11 ICMP_PARAMETERPROB=12 ICMP_TIMESTAMP=13
        ICMP_TIMESTAMPREPLY=14 ICMP_INFO_REQUEST=15 ICMP_INFO_REPLY=16 ICMP_ADDRESS=17
        ICMP_ADDRESSREPLY=18);
    let most_pass = s.u32(0).count_ones() <= 16;
    let listed = (0..32).filter(|kind| (s.u32(0) >> kind & 1 != 0) == most_pass);
    p.text_if(most_pass, "~").text("[");
    p.join(" ", listed, show!(|p, kind| p.numbered(&TYPES, kind))).text("]");
});

/// Enough for any struct that is decoded here, whatever the string limit.
const STRUCTS: u16 = 136;

const SETTING: Arg = value(|p, addr| {
    let len = p.arg(4) as i32;
    let (fits, kind) = match (p.arg(1) as u32, p.arg(2) as u32) {
        (SOL_SOCKET, SO_LINGER) => (len >= 8, record(LINGER)),
        (SOL_SOCKET, SO_ATTACH_FILTER | SO_ATTACH_REUSEPORT_CBPF) => (len == 16, SOCKET_PROGRAM),
        (SOL_SOCKET, SO_TXREHASH) => (len >= 4, REHASH),
        (SOL_SOCKET, option) if is_int(option) => (len >= 4, INT_PTR),
        (SOL_IP, IP_ADD_MEMBERSHIP | IP_DROP_MEMBERSHIP) => (len >= 8, record(MEMBERSHIP)),
        (SOL_IPV6, IPV6_ADD_MEMBERSHIP | IPV6_DROP_MEMBERSHIP) => (len >= 20, record(MEMBERSHIP6)),
        (SOL_IP | SOL_IPV6, MCAST_JOIN_GROUP | MCAST_LEAVE_GROUP) => (len >= 136, record(GROUP)),
        (SOL_RAW, 1) => (len >= 4, ICMP_TYPES),
        (SOL_NETLINK, _) => (len >= 4, INT_PTR),
        (SOL_PACKET, option) => match PACKET.get(option.into()).unwrap_or_default() {
            name if name.ends_with("_MEMBERSHIP") => (len == 16, record(PACKET_MEMBERSHIP)),
            name if name.ends_with("_RING") => (len == 16, record(RING)),
            _ => return untyped(p, addr, len),
        },
        _ => return untyped(p, addr, len),
    };
    p.format_if(fits, &kind, addr);
})
.needs(&[Need::data(4), Need::sized(4, STRUCTS), INSTRUCTIONS]);

const SETTING_OUT: Arg = out(value(|p, addr| {
    let Some((room, len)) = lengths(p, p.arg(4)) else { return p.address(addr).end() };
    let len = room.min(len);
    let kind = match (p.arg(1) as u32, p.arg(2) as u32) {
        // This option's length counts instructions.
        (SOL_SOCKET, SO_GET_FILTER) if len > 0 => {
            return instructions(p, addr, len as u64, socket_operand);
        }
        _ if len <= 0 => PTR,
        (SOL_SOCKET, SO_LINGER) => return cut_short(p, LINGER, addr, len),
        (SOL_SOCKET, SO_PEERCRED) => return cut_short(p, CREDENTIALS, addr, len),
        (SOL_PACKET, linux_raw_sys::if_packet::PACKET_STATISTICS) => {
            return cut_short(p, PACKET_COUNTS, addr, len);
        }
        (SOL_SOCKET, SO_ERROR) => ERROR,
        (SOL_SOCKET, SO_TXREHASH) => REHASH,
        (SOL_SOCKET, option) if is_int(option) => INT_PTR,
        (SOL_RAW, 1) => ICMP_TYPES,
        _ => return untyped(p, addr, len),
    };
    match len {
        1..4 => p.data_as(addr, len as u64, Text::quoted_hex),
        _ => p.format(&kind, addr),
    };
}))
.needs(&[
    Need::socklen(4, Amount::Limit(STRUCTS)),
    Need { size: Amount::PerElement(8), ..Need::loose(0).unabridged() },
]);

/// A struct of ints, of which the kernel has written `len` bytes. Part of an int is shown as its bytes.
fn cut_short(p: &mut Printer, fields: Fields, addr: u64, len: i32) {
    let Some(s) = p.fetch(addr, (len as usize).min(fields.len() * 4)) else { return };
    let whole = s.0.len() / 4;
    p.text("{").members(fields, s.take(whole * 4));
    if let Some(field) = fields.get(whole).filter(|_| s.0.len() % 4 != 0) {
        p.comma().text(field.name).text("=").quoted_hex(s.skip(whole * 4).0);
    }
    p.text("}");
}

fn untyped(p: &mut Printer, addr: u64, len: i32) {
    if len == 4 {
        p.format(&INT_PTR, addr)
    } else {
        p.data(addr, (len as u32).into())
    };
}
