//! Sending and receiving on sockets.

use linux_raw_sys::net::*;

use super::control::control_messages;
use super::io::buffers_as;
use super::netlink::{NETLINK, payload};
use super::prelude::*;
use super::sockaddr::{LENGTH, address, address_out, change, socket_address};
use super::time::TIMESPEC;

calls! {
    sendto(FD, SENT, ULONG, flags(&MESSAGE), address::<5>(), INT) [NETWORK];
    recvfrom(FD, RECEIVED, ULONG, flags(&MESSAGE), address_out::<5>(), SOURCE_LENGTH) [NETWORK];
    sendmsg(FD, HEADER, flags(&MESSAGE)) [NETWORK];
    recvmsg(FD, HEADER_OUT, flags(&MESSAGE)) -> MESSAGE_RECEIVED [NETWORK];
    sendmmsg(FD, HEADERS, UINT, flags(&MESSAGE)) [NETWORK];
    recvmmsg(FD, HEADERS_OUT, UINT, flags(&MESSAGE), TIMESPEC) -> MESSAGES_RECEIVED [NETWORK];
}

const MESSAGE: Names = names!("MSG_???": MSG_OOB MSG_PEEK MSG_DONTROUTE MSG_CTRUNC MSG_PROBE MSG_TRUNC
    MSG_DONTWAIT MSG_EOR MSG_WAITALL MSG_FIN MSG_SYN MSG_CONFIRM MSG_RST MSG_ERRQUEUE MSG_NOSIGNAL
    MSG_MORE MSG_WAITFORONE=0x1_0000 MSG_SENDPAGE_NOTLAST=0x2_0000 MSG_BATCH=0x4_0000
    MSG_NO_SHARED_FRAGS=0x8_0000 MSG_ZEROCOPY=0x400_0000 MSG_FASTOPEN=0x2000_0000 MSG_CMSG_CLOEXEC
    MSG_CMSG_COMPAT=0x8000_0000);

const SENT: Arg =
    value(|p, addr| payload(p, addr, p.arg(2))).needs(&[Need::data(2), NETLINK.counted_by(2)]);
/// With `MSG_TRUNC` the result can exceed the buffer.
const RECEIVED: Arg = out(value(|p, addr| payload(p, addr, p.returned().min(p.arg(2)))))
    .needs(&[Need::data(RETURN_VALUE), NETLINK.counted_by(RETURN_VALUE)]);
const SOURCE_LENGTH: Arg =
    out_always(value(show!(|p, addr| p.format_if(p.arg(4) != 0, &LENGTH, addr))))
        .needs(LENGTH.needs)
        .public(Public::Numbers);

const HEADER_SIZE: usize = 56;
const WHOLE_MESSAGE: Need = Need::new(Shape::Messages, Amount::PerElement(1), Amount::Limit(1));
const PASSED: Need =
    Need { shape: Shape::Rights, ..Need::descriptors(UNCOUNTED, 0, 0).behind_field(32) };
const FIRST_BUFFER: Need = Need { size: Amount::Exactly(1), ..NETLINK.behind_field(16) };

const HEADER: Arg = value(|p, addr| {
    if let Some(s) = p.fetch(addr, HEADER_SIZE) {
        header(p, s, s.i32(8), u64::MAX);
    }
})
.needs(&[WHOLE_MESSAGE, PASSED, FIRST_BUFFER]);

const HEADER_OUT: Arg = out_always(value(|p, addr| {
    let room = p.peek_entry(addr, HEADER_SIZE).map(|s| s.i32(8));
    match (p.peek(addr, HEADER_SIZE).filter(|_| p.succeeded()), room) {
        (Some(s), _) => header(p, s, room.unwrap_or(s.i32(8)), p.returned()),
        (None, Some(room)) => p.text("{msg_namelen=").number(room).text("}").end(),
        (None, None) => p.address(addr).end(),
    }
}))
.needs(&[Need::fixed(HEADER_SIZE as u16).at_entry()]);
const MESSAGE_RECEIVED: Arg = ULONG.needs(&[
    WHOLE_MESSAGE.of_arg(1),
    PASSED.of_arg(1),
    FIRST_BUFFER.of_arg(1).counted_by(RETURN_VALUE),
]);

/// A `msghdr`, and then the length that was sent or received with it.
const MMSGHDR: u16 = 64;

const HEADERS: Arg = value(|p, addr| {
    let sent = if p.succeeded() { p.returned() } else { 0 };
    let mut indexes = 0..;
    p.array((addr, p.count(2), MMSGHDR.into()), |p, s| {
        header(p.text("{msg_hdr="), s, s.i32(8), u64::MAX);
        let own = indexes.next().filter(|&index| index < sent).map(|index| addr + index * 64);
        if let Some(at_exit) = own.and_then(|own| p.peek_exit(own, MMSGHDR.into())) {
            p.text(", msg_len=").number(at_exit.u32(HEADER_SIZE));
        }
        p.text("}");
    });
})
.needs(&[
    Need::array(2, MMSGHDR),
    WHOLE_MESSAGE.counted_by(2),
    Need::array(RETURN_VALUE, MMSGHDR).at_exit(),
]);

const HEADERS_OUT: Arg = out(value(|p, addr| {
    let mut addresses = (0..).map(|index: u64| addr.wrapping_add(index * u64::from(MMSGHDR)));
    p.array((addr, p.returned(), MMSGHDR.into()), |p, s| {
        let at_entry = addresses.next().and_then(|own| p.peek_entry(own, HEADER_SIZE));
        let len = s.u32(HEADER_SIZE);
        header(p.text("{msg_hdr="), s, at_entry.unwrap_or(s).i32(8), len.into());
        p.text(", msg_len=").number(len).text("}");
    });
}))
.needs(&[
    Need::array(2, MMSGHDR).at_entry(),
    Need::array(RETURN_VALUE, MMSGHDR),
    WHOLE_MESSAGE.counted_by(RETURN_VALUE),
]);
const MESSAGES_RECEIVED: Arg = value(|p, count| match (count, p.arg(4)) {
    (0, _) => p.text("0 (Timeout)").end(),
    (_, 0) => p.number(count).end(),
    (_, timeout) => p.number(count).aside(|p| p.text("left ").format(&TIMESPEC, timeout)).end(),
})
.needs(&[Need::fixed(16).of_arg(4)]);

fn header(p: &mut Printer, s: Bytes, name_room: i32, filled: u64) {
    let [name, _, iovecs, count, control, control_len] = s.words();
    socket_address(p.text("{msg_name="), name, name_room.min(s.i32(8)));
    change(p.text(", msg_namelen="), name_room, s.i32(8));
    buffers_as(p.text(", msg_iov="), (iovecs, count), filled, payload);
    p.text(", msg_iovlen=").number(count);
    if control_len != 0 {
        control_messages(p.text(", msg_control="), control, control_len);
    }
    p.text(", msg_controllen=").number(control_len);
    p.text(", msg_flags=").flags(&MESSAGE, s.u32(48)).text("}");
}
