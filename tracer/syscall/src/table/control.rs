//! The control messages that travel beside a socket's data.

use linux_raw_sys::net::*;

use super::endpoint::{IPV4, ipv6};
use super::interface::INDEX;
use super::prelude::*;
use super::sockaddr::address_in;
use super::sockopt::{CREDENTIALS, IP, IPV6, LEVELS};
use super::time::{microseconds, nanoseconds};

/// The size of a `cmsghdr`.
const HEAD: usize = 16;

const SOCKET_TYPES: Names = names!("SCM_???": SCM_RIGHTS SCM_CREDENTIALS SCM_SECURITY SO_TIMESTAMP_OLD
    SO_TIMESTAMPNS_OLD SO_TIMESTAMPING_OLD SO_TIMESTAMP_NEW SO_TIMESTAMPNS_NEW SO_TIMESTAMPING_NEW);

const PACKET_INFO: Fields =
    fields! { ipi_ifindex: u32 = INDEX, ipi_spec_dst: u32 = IPV4, ipi_addr: u32 = IPV4 };
const PACKET_INFO6: Fields = fields! {
    ipi6_addr: [u8; 16] = merged(|p, s| ipv6(p, s, "ipi6_addr")), ipi6_ifindex: u32 = INDEX,
};
const ERROR: Fields = fields! {
    ee_errno: u32, ee_origin: u8, ee_type: u8, ee_code: u8, _: u8, ee_info: u32, ee_data: u32,
    offender: [u8; 16] = inline(address_in),
};

pub fn control_messages(p: &mut Printer, addr: u64, len: u64) {
    let captured = Bytes(p.peek_rest(addr).unwrap_or_default()).take(len as usize);
    if (captured.0.len() as u64) < len.max(HEAD as u64) {
        return p.address(addr).end();
    }
    let (mut offset, mut shown) = (0, 0);
    p.text("[");
    while offset + HEAD <= captured.0.len() && shown < p.element_limit().max(1) {
        let rest = captured.skip(offset);
        // A message may claim to be longer than all the messages together.
        let own_len = rest.u64(0).min(len - offset as u64) as usize;
        message(p.text_if(shown > 0, ", "), rest, own_len.saturating_sub(HEAD));
        shown += 1;
        // A length that is shorter than the header does not say where the next message begins.
        offset = offset.saturating_add(own_len.max(HEAD).next_multiple_of(8));
        if own_len < HEAD {
            break;
        }
    }
    if (offset as u64) < len {
        p.text(", ").unreadable_rest(addr.wrapping_add(offset as u64));
    }
    p.text("]");
}

fn message(p: &mut Printer, s: Bytes, data_len: usize) {
    let (level, kind, data) = (s.u32(8), s.u32(12), s.skip(HEAD).take(data_len));
    p.text("{cmsg_len=").number(s.u64(0)).text(", cmsg_level=");
    p.choice(&Names { unknown: "SOL_???", ..LEVELS }, level).text(", cmsg_type=");
    match level {
        SOL_SOCKET => p.choice(&SOCKET_TYPES, kind),
        SOL_IP => p.choice(&IP, kind),
        SOL_IPV6 => p.choice(&IPV6, kind),
        _ => p.hex(kind),
    };
    if let Some((_, write)) = contents(level, kind).filter(|&(least, _)| data_len >= least) {
        write(p.text(", cmsg_data="), data);
    }
    p.text("}");
}

/// How much data it takes to show a message of this type, and how to show it.
fn contents(level: u32, kind: u32) -> Option<(usize, WriteStruct)> {
    Some(match (level, kind) {
        (SOL_SOCKET, SCM_RIGHTS) => (4, |p, s| {
            p.elements(s, (s.0.len() as u64 / 4, 4), show!(|p, fd| p.descriptor(fd.i32(0))));
        }),
        (SOL_SOCKET, SCM_CREDENTIALS) => (12, show!(|p, s| p.record(CREDENTIALS, s))),
        (SOL_SOCKET, SCM_SECURITY) => (1, show!(|p, s| p.quoted(s.0))),
        (SOL_SOCKET, SO_TIMESTAMP_OLD | SO_TIMESTAMP_NEW) => (16, microseconds),
        (SOL_SOCKET, SO_TIMESTAMPNS_OLD | SO_TIMESTAMPNS_NEW) => (16, nanoseconds),
        (SOL_SOCKET, SO_TIMESTAMPING_OLD | SO_TIMESTAMPING_NEW) => {
            (48, show!(|p, s| p.elements(s, (3, 16), nanoseconds)))
        }
        (SOL_IP, IP_PKTINFO) => (12, show!(|p, s| p.record(PACKET_INFO, s))),
        (SOL_IP, IP_TTL | IP_CHECKSUM) | (SOL_IPV6, IPV6_HOPLIMIT | IPV6_TCLASS) => {
            (4, show!(|p, s| p.text("[").number(s.u32(0)).text("]")))
        }
        (SOL_IP, IP_TOS) => (1, show!(|p, s| p.text("[").hex(s.at::<u8>(0)).text("]"))),
        (SOL_IP, IP_RECVOPTS | IP_RETOPTS) => (1, |p, s| {
            p.elements(s, (s.0.len() as u64, 1), show!(|p, it| p.hex(it.uint())));
        }),
        (SOL_IP, IP_RECVERR) => (32, show!(|p, s| p.record(ERROR, s))),
        (SOL_IP, IP_ORIGDSTADDR) => (16, address_in),
        (SOL_IPV6, IPV6_PKTINFO) => (20, show!(|p, s| p.record(PACKET_INFO6, s))),
        _ => return None,
    })
}
