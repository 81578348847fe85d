//! Socket addresses, and the lengths that go in and come out with them.

use std::fmt::Write;
use std::net::{Ipv4Addr, Ipv6Addr};

use linux_raw_sys::net::*;

use super::prelude::*;

pub const FAMILIES: Names = names!("AF_???": AF_UNSPEC AF_UNIX AF_INET AF_INET6 AF_NETLINK AF_PACKET
    AF_AX25 AF_IPX AF_APPLETALK AF_NETROM AF_BRIDGE AF_ATMPVC AF_X25 AF_ROSE AF_DECnet AF_NETBEUI
    AF_SECURITY AF_KEY AF_ASH AF_ECONET AF_ATMSVC AF_RDS AF_SNA AF_IRDA AF_PPPOX AF_WANPIPE AF_LLC
    AF_IB=27 AF_MPLS=28 AF_CAN AF_TIPC AF_BLUETOOTH AF_IUCV AF_RXRPC AF_ISDN AF_PHONET AF_IEEE802154
    AF_CAIF=37 AF_ALG=38 AF_NFC=39 AF_VSOCK=40 AF_KCM=41 AF_QIPCRTR=42 AF_SMC=43 AF_XDP=44 AF_MCTP=45);

/// The size of a `sockaddr_storage`.
const LARGEST: u16 = 128;
const UNIX_PATH: usize = 108;

/// An address whose length is argument `LEN`.
pub const fn address<const LEN: u8>() -> Arg {
    value(|p, addr| socket_address(p, addr, p.arg(LEN.into()) as i32))
        .needs(const { &[Need::sized(LEN, LARGEST)] })
}

/// An address that the kernel fills in, and whose length argument `LEN` points to.
pub const fn address_out<const LEN: u8>() -> Arg {
    out(value(|p, addr| match lengths(p, p.arg(LEN.into())) {
        Some((room, len)) => socket_address(p, addr, room.min(len)),
        None => p.address(addr).end(),
    }))
    .needs(const { &[Need::socklen(LEN, Amount::Exactly(LARGEST))] })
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
.needs(&[Need::fixed(4).early(), Need::fixed(4)]);

pub fn change<T: Text>(p: &mut T, before: i32, after: i32) -> &mut T {
    if before != after {
        p.number(before).text(" => ");
    }
    p.number(after)
}

pub fn socket_address(p: &mut Printer, addr: u64, len: i32) {
    let Some(s) = p.peek(addr, len.clamp(0, LARGEST.into()) as usize).filter(|_| len >= 2) else {
        return p.address(addr).end();
    };
    let port = u16::from_be(s.u16(2));
    p.text("{sa_family=").choice(&FAMILIES, s.u16(0));
    match (u32::from(s.u16(0)), len) {
        (_, 2) => {}
        (AF_UNIX, _) => {
            let path = s.skip(2).take(UNIX_PATH);
            match path.0 {
                [0, name @ ..] => p.text(", sun_path=@").quoted(name),
                _ => p.text(", sun_path=").quoted(path.until_nul()),
            };
        }
        (AF_INET, 16..) => {
            ipv4(p.text(", sin_port=htons(").number(port).text("), sin_addr="), s.skip(4))
        }
        (AF_INET6, 24..) => {
            p.text(", sin6_port=htons(").number(port);
            p.text("), sin6_flowinfo=htonl(").number(u32::from_be(s.u32(4)));
            ipv6(p.text("), "), s.skip(8), "sin6_addr");
            if len > 24 {
                p.text(", sin6_scope_id=").number(s.u32(24));
            }
        }
        (AF_NETLINK, 12..) => {
            let groups = s.u32(8);
            if s.u16(2) != 0 {
                p.text(", nl_pad=").hex(s.u16(2));
            }
            p.text(", nl_pid=").number(s.i32(4)).text(", nl_groups=");
            if groups == 0 {
                p.text("00000000")
            } else {
                p.text("0x").digits(groups.into(), 4, 6)
            };
        }
        _ => p.text(", sa_data=").quoted(s.skip(2).0).end(),
    }
    p.text("}");
}

pub fn ipv4(p: &mut Printer, s: Bytes) {
    let _ = write!(p.buffer(), "inet_addr(\"{}\")", Ipv4Addr::from(s.at::<[u8; 4]>(0)));
}

pub fn ipv6(p: &mut Printer, s: Bytes, field: &str) {
    let ip = Ipv6Addr::from(s.at::<[u8; 16]>(0));
    let _ = write!(p.buffer(), "inet_pton(AF_INET6, \"{ip}\", &{field})");
}
