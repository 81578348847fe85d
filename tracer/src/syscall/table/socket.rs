//! Making and connecting sockets.

use libc::{SOCK_CLOEXEC, SOCK_NONBLOCK};
use linux_raw_sys::net::*;

use super::descriptor::FD_PAIR;
use super::prelude::*;
use super::sockaddr::{FAMILIES, LENGTH, address, address_out};

calls! {
    socket(choice(&FAMILIES), TYPE, PROTOCOL) -> FD [NETWORK];
    socketpair(choice(&FAMILIES), TYPE, ULONG, FD_PAIR) [NETWORK];
    bind(FD, address::<2>(), INT) [NETWORK];
    connect(FD, address::<2>(), INT) [NETWORK];
    listen(FD, INT) [NETWORK];
    accept(FD, address_out::<2>(), PEER_LENGTH) -> FD [NETWORK];
    accept4(FD, address_out::<2>(), PEER_LENGTH, flags(&TYPE_FLAGS)) -> FD [NETWORK];
    getsockname(FD, address_out::<2>(), PEER_LENGTH) [NETWORK];
    getpeername(FD, address_out::<2>(), PEER_LENGTH) [NETWORK];
    shutdown(FD, choice(&DIRECTIONS)) [NETWORK];
}

const TYPES: Names = names!("": SOCK_STREAM SOCK_DGRAM SOCK_RAW SOCK_RDM SOCK_SEQPACKET SOCK_DCCP=6
    SOCK_PACKET=10);
const TYPE_FLAGS: Names = names!("SOCK_???": SOCK_CLOEXEC SOCK_NONBLOCK);
const DIRECTIONS: Names = names!("SHUT_???": SHUT_RD SHUT_WR SHUT_RDWR);
const IP_PROTOCOLS: Names = names!("IPPROTO_???": IPPROTO_IP IPPROTO_ICMP IPPROTO_IGMP IPPROTO_IPIP
    IPPROTO_TCP IPPROTO_EGP IPPROTO_PUP IPPROTO_UDP IPPROTO_IDP IPPROTO_TP IPPROTO_DCCP IPPROTO_IPV6
    IPPROTO_ROUTING IPPROTO_FRAGMENT IPPROTO_RSVP IPPROTO_GRE IPPROTO_ESP IPPROTO_AH IPPROTO_ICMPV6
    IPPROTO_NONE IPPROTO_DSTOPTS IPPROTO_MTP IPPROTO_BEETPH IPPROTO_ENCAP IPPROTO_PIM IPPROTO_COMP
    IPPROTO_L2TP IPPROTO_SCTP IPPROTO_MH IPPROTO_UDPLITE IPPROTO_MPLS IPPROTO_ETHERNET IPPROTO_RAW
    IPPROTO_MPTCP);
const NETLINK_PROTOCOLS: Names = names!("NETLINK_???": NETLINK_ROUTE=0 NETLINK_UNUSED=1
    NETLINK_USERSOCK=2 NETLINK_FIREWALL=3 NETLINK_SOCK_DIAG=4 NETLINK_NFLOG=5 NETLINK_XFRM=6
    NETLINK_SELINUX=7 NETLINK_ISCSI=8 NETLINK_AUDIT=9 NETLINK_FIB_LOOKUP=10 NETLINK_CONNECTOR=11
    NETLINK_NETFILTER=12 NETLINK_IP6_FW=13 NETLINK_DNRTMSG=14 NETLINK_KOBJECT_UEVENT=15
    NETLINK_GENERIC=16 NETLINK_SCSITRANSPORT=18 NETLINK_ECRYPTFS=19 NETLINK_RDMA=20
    NETLINK_CRYPTO=21 NETLINK_SMC=22);
const FRAME_TYPES: Names = names!("ETH_P_???": ETH_P_ALL=3 ETH_P_IP=0x800 ETH_P_ARP=0x806
    ETH_P_IPV6=0x86dd);

const TYPE: Arg = value(|p, value| {
    let bits = value as u32;
    match (TYPES.get((bits & 0xf).into()), bits & !0xf) {
        (Some(name), 0) => p.text(name),
        (Some(name), flags) => p.text(name).text("|").flags(&TYPE_FLAGS, flags),
        (None, _) => p.flags(&TYPE_FLAGS, bits),
    };
});

const PROTOCOL: Arg = value(|p, protocol| {
    match p.arg(0) as u32 {
        AF_INET | AF_INET6 => p.choice(&IP_PROTOCOLS, protocol as u32),
        AF_NETLINK => p.choice(&NETLINK_PROTOCOLS, protocol as u32),
        AF_PACKET => p.text("htons(").choice(&FRAME_TYPES, u16::from_be(protocol as u16)).text(")"),
        _ => p.number(protocol),
    };
});

const PEER_LENGTH: Arg =
    out_always(value(show!(|p, addr| p.format_if(p.arg(1) != 0, &LENGTH, addr))))
        .needs(LENGTH.needs);
