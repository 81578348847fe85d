//! Netlink's framing: a list of messages, each with a header, a fixed part and a list of attributes.

use linux_raw_sys::netlink::*;
use tracer_ebpf::capture::AF_NETLINK;

use super::prelude::*;
use super::ptrace::negated_error;
use super::routing;

/// A dump fills buffers of this size.
pub const NETLINK: Need = Need::new(Shape::Netlink, Amount::Exactly(0), Amount::Exactly(32 * 1024));

/// The sizes of a `nlmsghdr` and of a `nlattr`.
const HEAD: usize = 16;
const ATTRIBUTE_HEAD: usize = 4;

const TYPES: Names = names!("NLMSG_???": NLMSG_NOOP NLMSG_ERROR NLMSG_DONE NLMSG_OVERRUN);
const COMMON: Names = names!("NLM_F_???": NLM_F_REQUEST NLM_F_MULTI NLM_F_ACK NLM_F_ECHO NLM_F_DUMP_INTR
    NLM_F_DUMP_FILTERED);
const OF_GET: Names = names!("": NLM_F_DUMP NLM_F_ROOT NLM_F_MATCH NLM_F_ATOMIC);
const OF_NEW: Names = names!("": NLM_F_REPLACE NLM_F_EXCL NLM_F_CREATE NLM_F_APPEND);
const OF_DELETE: Names = names!("": NLM_F_NONREC NLM_F_BULK);
const OF_ERROR: Names = names!("": NLM_F_CAPPED NLM_F_ACK_TLVS);

/// What follows the header, in the messages about one kind of object.
pub struct Body {
    pub fields: Fields,
    pub attributes: Names,
    /// The kind of the attribute with this name.
    pub kind_of: fn(&str) -> Option<Arg>,
}

/// What is sent or received on the socket in argument 0.
pub fn payload(p: &mut Printer, addr: u64, len: u64) {
    let socket = p.details(p.arg(0) as i32).filter(|socket| socket.family == AF_NETLINK);
    let bytes = socket.and_then(|_| p.peek_rest(addr)).map(|all| Bytes(all).take(len as usize));
    match socket.zip(bytes).filter(|(_, bytes)| bytes.0.len() >= HEAD) {
        Some((socket, bytes)) => {
            let is_routing = u32::from(socket.protocol) == NETLINK_ROUTE;
            list(p, bytes, (HEAD, 4), |p, own| message(p, own, is_routing));
        }
        None => p.data(addr, len).end(),
    }
}

/// Items that each begin with their length, in a header of this size and a field of this width.
/// Brackets are written only around several.
fn list(
    p: &mut Printer,
    all: Bytes,
    (head, width): (usize, usize),
    write: impl Fn(&mut Printer, Bytes),
) {
    let mut items = Vec::new();
    let mut rest = all;
    while rest.0.len() >= head {
        let len = rest.take(width).uint() as usize;
        items.push(rest.take(len.max(head)));
        rest = if len < head { Bytes(&[]) } else { rest.skip(len.next_multiple_of(4)) };
    }
    let (count, limit) = (items.len(), p.element_limit());
    p.text_if(count > 1, "[").join(", ", items.into_iter().take(limit), write);
    p.text_if(count > limit, if limit > 0 { ", ..." } else { "..." }).text_if(count > 1, "]");
}

fn message(p: &mut Printer, s: Bytes, is_routing: bool) {
    let (kind, body) = (u32::from(s.u16(4)), s.skip(HEAD));
    let routing_name = routing::TYPES.get(kind.into()).filter(|_| is_routing);
    p.text_if(!body.0.is_empty(), "[");
    header(p, s, routing_name);
    if body.0.is_empty() {
        return;
    }
    p.text(", ");
    match (kind, routing_name.and_then(routing::body_of)) {
        (NLMSG_DONE, _) if body.0.len() == 4 => p.number(body.i32(0)).end(),
        (NLMSG_ERROR, _) if body.0.len() >= 4 + HEAD => {
            negated_error(p.text("{error="), body.i32(0).into());
            // An error quotes its request, whose header is enough to tell it by.
            let request = body.skip(4);
            let name = routing::TYPES.get(request.u16(4).into()).filter(|_| is_routing);
            header(p.text(", msg="), request, name);
            p.text("}");
        }
        (_, Some(layout)) => contents(p, layout, body),
        _ => bytes(p, body),
    }
    p.text("]");
}

fn header(p: &mut Printer, s: Bytes, routing_name: Option<&str>) {
    let (kind, flags) = (s.u16(4), u64::from(s.u16(6)));
    p.text("{nlmsg_len=").number(s.u32(0)).text(", nlmsg_type=");
    p.choice(if routing_name.is_some() { &routing::TYPES } else { &TYPES }, kind);
    // The high byte means something else for each kind of request.
    let own = match routing_name.and_then(|name| name.get(4..7)) {
        Some("GET") => &OF_GET,
        Some("NEW") => &OF_NEW,
        Some("DEL") => &OF_DELETE,
        _ if u32::from(kind) == NLMSG_ERROR => &OF_ERROR,
        _ => &COMMON,
    };
    p.text(", nlmsg_flags=");
    match flags & 0xff {
        0 => p.flags(own, flags),
        common => p.symbolic(flags, |p| p.flags(&COMMON, common).more_flags(own, flags & !0xff)),
    };
    p.text(", nlmsg_seq=").number(s.u32(8)).text(", nlmsg_pid=").number(s.i32(12)).text("}");
}

fn contents(p: &mut Printer, layout: &Body, body: Bytes) {
    let fixed = crate::fields::size(layout.fields);
    if body.0.len() < fixed {
        return p.text("{").members(layout.fields, body.take(1)).text(", ...}").end();
    }
    p.record(layout.fields, body);
    let attributes = body.skip(fixed.next_multiple_of(4));
    if attributes.0.len() >= ATTRIBUTE_HEAD {
        list(p.text(", "), attributes, (ATTRIBUTE_HEAD, 2), |p, s| attribute(p, layout, s));
    }
}

fn attribute(p: &mut Printer, layout: &Body, s: Bytes) {
    const MARKS: Names = names!("": NLA_F_NESTED NLA_F_NET_BYTEORDER);
    let (marks, number, data) = (s.u16(2) & 0xc000, s.u16(2) & 0x3fff, s.skip(ATTRIBUTE_HEAD));
    p.text_if(!data.0.is_empty(), "[").text("{nla_len=").number(s.u16(0)).text(", nla_type=");
    if marks != 0 {
        p.flags(&MARKS, marks).text("|");
    }
    p.choice(&layout.attributes, number).text("}");
    if data.0.is_empty() {
        return;
    }
    p.text(", ");
    let name = layout.attributes.get(number.into());
    match name.and_then(|name| (layout.kind_of)(name)) {
        Some(Arg { format: Format::Inline(write), .. }) => write(p, data),
        Some(Arg { format: Format::Nested(fields), .. }) => p.record(fields, data).end(),
        Some(kind) if data.0.len() <= 8 => p.format(&kind, data.uint()).end(),
        _ => bytes(p, data),
    }
    p.text("]");
}

pub fn bytes(p: &mut Printer, data: Bytes) {
    let shown = data.take(p.limit());
    p.quoted_hex(shown.0).text_if(shown.0.len() < data.0.len(), "...");
}
