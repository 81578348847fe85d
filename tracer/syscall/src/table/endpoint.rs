//! What a socket address of each family holds.

use std::fmt::Write;
use std::net::{Ipv4Addr, Ipv6Addr};

use linux_raw_sys::net::*;

use super::interface::{HARDWARE, INDEX};
use super::prelude::*;
use super::sockaddr::FAMILIES;
use super::socket::{FRAME_TYPES, TYPES};
use crate::Constants;

/// `None` for a family that is shown as bytes, or an address that is too short for its family.
pub fn fields_of(family: u16, len: usize) -> Option<Fields> {
    let (least, fields) = match FAMILIES.get(family.into())? {
        "AF_UNIX" => (2, UNIX),
        "AF_INET" => (16, INET),
        "AF_INET6" => (24, INET6),
        "AF_NETLINK" => (12, NETLINK),
        "AF_PACKET" => (12, PACKET),
        "AF_VSOCK" => (16, VSOCK),
        "AF_XDP" => (16, XDP),
        "AF_ALG" => (25, ALGORITHM),
        "AF_RXRPC" => (36, RXRPC),
        _ => return None,
    };
    (len >= least).then_some(fields)
}

/// A number that is stored with its most significant byte first.
fn network_order(p: &mut Printer, s: Bytes) {
    let number = s.0.iter().fold(0, |number, &byte| number << 8 | u64::from(byte));
    let function = if s.0.len() == 2 { "htons(" } else { "htonl(" };
    p.either(|p| p.quoted_hex(s.0), |p| p.text(function).number(number).text(")"));
}

pub fn ipv4(p: &mut Printer, s: Bytes) {
    let octets = s.at::<[u8; 4]>(0);
    p.either(
        |p| p.quoted_hex(&octets),
        |p| {
            // Writing to a String cannot fail.
            let _ = write!(p.buffer(), "inet_addr(\"{}\")", Ipv4Addr::from(octets));
            p
        },
    );
}

/// Writes an IPv6 address, with the name of its field as the place that `inet_pton` stores to.
pub fn ipv6(p: &mut Printer, s: Bytes, field: &str) {
    let octets = s.at::<[u8; 16]>(0);
    let is_call = p.notation().constants == Constants::Names;
    if !is_call && !field.is_empty() {
        p.text(field).text("=");
    }
    p.either(
        |p| p.quoted_hex(&octets),
        |p| {
            // Writing to a String cannot fail.
            let _ = write!(p.buffer(), "inet_pton(AF_INET6, \"{}\"", Ipv6Addr::from(octets));
            if is_call && !field.is_empty() {
                p.text(", &").text(field);
            }
            p.text(")")
        },
    );
}

pub const IPV4: Arg = inline(ipv4);

const UNIX: Fields = fields! {
    _: u16,
    sun_path: [u8; 108] = inline(|p, path| {
        match path.0 {
            [0, name @ ..] => p.text("@").quoted(name),
            _ => p.quoted(path.until_nul()),
        };
    }),
};
const INET: Fields =
    fields! { _: u16, sin_port: u16 = inline(network_order), sin_addr: u32 = IPV4 };
const INET6: Fields = fields! {
    _: u16, sin6_port: u16 = inline(network_order), sin6_flowinfo: u32 = inline(network_order),
    sin6_addr: [u8; 16] = merged(|p, s| ipv6(p.comma(), s, "sin6_addr")),
    sin6_scope_id: u32 = value(|p, scope| {
        // The scope is an interface's index only for a link-local address.
        let is_on_a_link = matches!(p.field("sin6_addr") as u16, 0x80fe | 0x02ff);
        p.format(if is_on_a_link { &INDEX } else { &UINT }, scope);
    }),
};
const NETLINK: Fields = fields! {
    _: u16, nl_pad: u16 = HEX => UnlessZero, nl_pid: i32,
    nl_groups: u32 = value(show!(|p, groups| p.padded_hex(groups as u32))),
};

const PACKET_TYPES: Names = names!("PACKET_???" in linux_raw_sys::if_packet: PACKET_HOST PACKET_BROADCAST
    PACKET_MULTICAST PACKET_OTHERHOST PACKET_OUTGOING PACKET_LOOPBACK PACKET_USER PACKET_KERNEL);
const PACKET: Fields = fields! {
    _: u16,
    sll_protocol: u16 = inline(|p, s| {
        let protocol = u16::from_be(s.u16(0));
        p.either(|p| p.quoted_hex(s.0), |p| p.text("htons(").choice(&FRAME_TYPES, protocol).text(")"));
    }),
    sll_ifindex: u32 = INDEX, sll_hatype: u16 = choice(&HARDWARE),
    sll_pkttype: u8 = choice(&PACKET_TYPES), sll_halen: u8,
    sll_addr: [u8; 116] = inline(hardware_address) => If(|p| p.field("sll_halen") != 0),
};

fn hardware_address(p: &mut Printer, room: Bytes) {
    let len = p.field("sll_halen") as usize;
    p.text("[").join(", ", room.take(len).0, |p, &byte| {
        if byte == 0 {
            p.text("00")
        } else {
            p.hex(byte)
        };
    });
    p.text_if(len > room.0.len(), ", ...").text("]");
}

const VSOCK: Fields = {
    const CONTEXTS: Names = names!("" in linux_raw_sys::vm_sockets: VMADDR_CID_ANY=0xffff_ffff
        VMADDR_CID_HYPERVISOR VMADDR_CID_LOCAL VMADDR_CID_HOST);
    const PORTS: Names = names!("": VMADDR_PORT_ANY=0xffff_ffff);
    fields! {
        _: u16, svm_reserved1: u16 = HEX => UnlessZero,
        ends: [u32; 2] = merged(|p, s| {
            p.text(", svm_cid=").choice(&CONTEXTS, s.u32(4)).text(", svm_port=").choice(&PORTS, s.u32(0));
        }),
        svm_flags: u8 = flags(&names!("VMADDR_FLAG_???" in linux_raw_sys::vm_sockets:
            VMADDR_FLAG_TO_HOST)),
        svm_zero: [u8; 3] = inline(show!(|p, s| p.quoted_hex(s.0))) => UnlessZero,
    }
};

const XDP: Fields = fields! {
    _: u16,
    sxdp_flags: u16 = flags(&names!("XDP_???" in linux_raw_sys::xdp: XDP_SHARED_UMEM XDP_COPY
        XDP_ZEROCOPY XDP_USE_NEED_WAKEUP)),
    sxdp_ifindex: u32 = INDEX, sxdp_queue_id: u32,
    sxdp_shared_umem_fd: u32 = value(show!(|p, fd| p.format(if shares_memory(p) { &FD } else { &HEX }, fd)))
        => If(|p| shares_memory(p) || p.field("sxdp_shared_umem_fd") != 0),
};

fn shares_memory(p: &Printer) -> bool {
    p.field("sxdp_flags") & 1 != 0
}

const ALGORITHM: Fields = fields! {
    _: u16, salg_type: [u8; 14] = CHARS, salg_feat: u32 = HEX => UnlessZero,
    salg_mask: u32 = HEX => UnlessZero, salg_name: [u8; 104] = CHARS,
};

const RXRPC: Fields = {
    const SERVICES: Names = names!("???_SERVICE": CM_SERVICE=1 VL_SERVICE=52 YFS_FS_SERVICE=2500
        YFS_CM_SERVICE=2501 YFS_VL_SERVICE=2503);
    fields! {
        _: u16, srx_service: u16 = choice(&SERVICES),
        transport_type: u16 = choice(&Names { unknown: "SOCK_???", ..TYPES }), transport_len: u16,
        transport: [u8; 28] = inline(transport),
    }
};

/// An address within an address.
fn transport(p: &mut Printer, all: Bytes) {
    let (family, s) = (all.u16(0), all.take(p.field("transport_len") as usize));
    let (member, fields) = match u32::from(family) {
        AF_INET => ("sin", INET),
        AF_INET6 => ("sin6", INET6),
        _ => {
            p.text("{family=").choice(&FAMILIES, family);
            if s.0.len() > 2 {
                p.text(", ").quoted(s.skip(2).0);
            }
            return p.text("}").end();
        }
    };
    p.text("{").text(member).text("={").text(member).text("_family=").choice(&FAMILIES, family);
    match fields_of(family, s.0.len()) {
        _ if s.0.len() <= 2 => &mut *p,
        Some(_) => p.members(fields, s),
        None => p.text(", ").quoted(s.skip(2).0),
    };
    p.text("}}");
}
