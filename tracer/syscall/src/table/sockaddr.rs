//! Socket addresses, and the lengths that go in and come out with them.

use linux_raw_sys::net::*;

use super::endpoint;
use super::prelude::*;

pub const FAMILIES: Names = names!("AF_???": AF_UNSPEC AF_UNIX AF_INET AF_INET6 AF_NETLINK AF_PACKET
    AF_AX25 AF_IPX AF_APPLETALK AF_NETROM AF_BRIDGE AF_ATMPVC AF_X25 AF_ROSE AF_DECnet AF_NETBEUI
    AF_SECURITY AF_KEY AF_ASH AF_ECONET AF_ATMSVC AF_RDS AF_SNA AF_IRDA AF_PPPOX AF_WANPIPE AF_LLC
    AF_IB=27 AF_MPLS=28 AF_CAN AF_TIPC AF_BLUETOOTH AF_IUCV AF_RXRPC AF_ISDN AF_PHONET AF_IEEE802154
    AF_CAIF=37 AF_ALG=38 AF_NFC=39 AF_VSOCK=40 AF_KCM=41 AF_QIPCRTR=42 AF_SMC=43 AF_XDP=44 AF_MCTP=45);

/// The size of a `sockaddr_storage`.
const LARGEST: u16 = 128;

/// An address whose length is argument `LEN`.
pub const fn address<const LEN: u8>() -> Arg {
    value(|p, addr| socket_address(p, addr, p.arg(LEN.into()) as i32))
        .needs(const { &[Need::sized(LEN, LARGEST)] })
        .public(Public::SocketAddress { length_arg: LEN })
}

/// An address that the kernel fills in, and whose length argument `LEN` points to.
pub const fn address_out<const LEN: u8>() -> Arg {
    out(value(|p, addr| match lengths(p, p.arg(LEN.into())) {
        Some((room, len)) => socket_address(p, addr, room.min(len)),
        None => p.address(addr).end(),
    }))
    .needs(const { &[Need::socklen(LEN, Amount::Exactly(LARGEST))] })
    .public(Public::SocketAddress { length_arg: LEN })
}

/// The length of the buffer before the call, and of what there was to put in it.
pub fn lengths(p: &Printer, addr: u64) -> Option<(i32, i32)> {
    let room = p.peek_entry(addr, 4)?.i32(0);
    Some((room, if p.succeeded() { p.peek(addr, 4)?.i32(0) } else { room }))
}

/// `[128 => 16]`
pub const LENGTH: Arg = out_always(value(|p, addr| {
    match lengths(p, addr) {
        Some((room, len)) => change(p.text("["), room, len).text("]"),
        None => p.address(addr),
    };
}))
.needs(&[Need::fixed(4).at_entry(), Need::fixed(4)])
.public(Public::Numbers);

pub fn change<T: Text>(p: &mut T, before: i32, after: i32) -> &mut T {
    if before != after {
        p.number(before).text(" => ");
    }
    p.number(after)
}

pub fn socket_address(p: &mut Printer, addr: u64, len: i32) {
    match p.peek(addr, len.clamp(0, LARGEST.into()) as usize).filter(|_| len >= 2) {
        Some(s) => address_in(p, s),
        None => p.address(addr).end(),
    }
}

/// Writes a socket address that lies within a struct.
pub fn address_in(p: &mut Printer, s: Bytes) {
    p.text("{sa_family=").choice(&FAMILIES, s.u16(0));
    match endpoint::fields_of(s.u16(0), s.0.len()) {
        _ if s.0.len() == 2 => &mut *p,
        Some(fields) => p.members(fields, s),
        None => p.text(", sa_data=").quoted(s.skip(2).0),
    };
    p.text("}");
}
