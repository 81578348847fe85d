//! Sending and receiving on sockets.

use linux_raw_sys::net::*;

use super::io::buffers;
use super::prelude::*;
use super::sockaddr::{LENGTH, address, address_out, change, socket_address};
use super::sockopt::{IP, LEVELS, credentials};

calls! {
    sendto(FD, DATA, ULONG, flags(&MESSAGE), address::<5>(), INT) [NETWORK];
    recvfrom(FD, RECEIVED, ULONG, flags(&MESSAGE), address_out::<5>(), SOURCE_LENGTH) [NETWORK];
    sendmsg(FD, HEADER, flags(&MESSAGE)) [NETWORK];
    recvmsg(FD, HEADER_OUT, flags(&MESSAGE)) -> MESSAGE_RECEIVED [NETWORK];
}

const MESSAGE: Names = names!("MSG_???": MSG_OOB MSG_PEEK MSG_DONTROUTE MSG_CTRUNC MSG_PROBE MSG_TRUNC
    MSG_DONTWAIT MSG_EOR MSG_WAITALL MSG_FIN MSG_SYN MSG_CONFIRM MSG_RST MSG_ERRQUEUE MSG_NOSIGNAL
    MSG_MORE MSG_WAITFORONE=0x1_0000 MSG_SENDPAGE_NOTLAST=0x2_0000 MSG_BATCH=0x4_0000
    MSG_NO_SHARED_FRAGS=0x8_0000 MSG_ZEROCOPY=0x400_0000 MSG_FASTOPEN=0x2000_0000 MSG_CMSG_CLOEXEC
    MSG_CMSG_COMPAT=0x8000_0000);
const CONTROL_TYPES: Names = names!("SCM_???": SCM_RIGHTS SCM_CREDENTIALS SCM_SECURITY
    SO_TIMESTAMP_OLD SO_TIMESTAMPNS_OLD SO_TIMESTAMPING_OLD);

/// With `MSG_TRUNC` the result can exceed the buffer.
const RECEIVED: Arg =
    out(value(show!(|p, addr| p.data(addr, p.returned().min(p.arg(2)))))).needs(DATA_OUT.needs);
const SOURCE_LENGTH: Arg =
    out_always(value(show!(|p, addr| p.format_if(p.arg(4) != 0, &LENGTH, addr))))
        .needs(LENGTH.needs);

const HEADER_SIZE: usize = 56;
const WHOLE_MESSAGE: Need = Need::new(Shape::Message, Amount::PerLimit(1), Amount::PerLimit(1));

const HEADER: Arg = value(|p, addr| {
    if let Some(s) = p.fetch(addr, HEADER_SIZE) {
        header(p, s, s.i32(8), u64::MAX);
    }
})
.needs(&[WHOLE_MESSAGE]);

const HEADER_OUT: Arg = out_always(value(|p, addr| {
    let room = p.peek_entry(addr, HEADER_SIZE).map(|s| s.i32(8));
    match (p.peek(addr, HEADER_SIZE).filter(|_| p.succeeded()), room) {
        (Some(s), _) => header(p, s, room.unwrap_or(s.i32(8)), p.returned()),
        (None, Some(room)) => p.text("{msg_namelen=").number(room).text("}").end(),
        (None, None) => p.address(addr).end(),
    }
}))
.needs(&[Need::fixed(HEADER_SIZE as u16).early()]);
const MESSAGE_RECEIVED: Arg = ULONG.needs(&[WHOLE_MESSAGE.of_arg(1)]);

fn header(p: &mut Printer, s: Bytes, name_room: i32, filled: u64) {
    let [name, _, iovecs, count, control, control_len] = s.words();
    socket_address(p.text("{msg_name="), name, name_room.min(s.i32(8)));
    change(p.text(", msg_namelen="), name_room, s.i32(8));
    buffers(p.text(", msg_iov="), iovecs, count, filled);
    p.text(", msg_iovlen=").number(count);
    if control_len != 0 {
        control_messages(p.text(", msg_control="), control, control_len);
    }
    p.text(", msg_controllen=").number(control_len);
    p.text(", msg_flags=").flags(&MESSAGE, s.u32(48)).text("}");
}

fn control_messages(p: &mut Printer, addr: u64, len: u64) {
    /// The size of a `cmsghdr`.
    const HEAD: usize = 16;
    let Some(mut rest) = p.peek(addr, len as usize).filter(|all| all.0.len() >= HEAD) else {
        return p.address(addr).end();
    };

    let messages = std::iter::from_fn(|| {
        if rest.0.len() < HEAD {
            return None;
        }
        let message = rest;
        let len = message.u64(0).min(message.0.len() as u64) as usize;
        // A length that is shorter than the header does not say where the next message begins.
        rest = if len < HEAD { Bytes(&[]) } else { rest.skip(len.next_multiple_of(8)) };
        Some((message, message.take(len).skip(HEAD)))
    });
    p.text("[").join(", ", messages, |p, (head, data)| {
        p.text("{cmsg_len=").number(head.u64(0)).text(", cmsg_level=");
        p.choice(&Names { unknown: "SOL_???", ..LEVELS }, head.u32(8)).text(", cmsg_type=");
        match head.u32(8) {
            SOL_SOCKET => socket_control(p, head.u32(12), data),
            SOL_IP => p.choice(&IP, head.u32(12)).end(),
            _ => p.hex(head.u32(12)).end(),
        }
        p.text("}");
    });
    p.text("]");
}

fn socket_control(p: &mut Printer, kind: u32, data: Bytes) {
    p.choice(&CONTROL_TYPES, kind);
    match (kind, data.0.len()) {
        (SCM_RIGHTS, 4..) => {
            let fds = (data.0.len() as u64 / 4, 4);
            p.text(", cmsg_data=").elements(data, fds, show!(|p, fd| p.descriptor(fd.i32(0))));
        }
        (SCM_CREDENTIALS, 12..) => credentials(p.text(", cmsg_data="), data),
        (SCM_SECURITY, 1..) => p.text(", cmsg_data=").quoted(data.0).end(),
        _ => {}
    }
}
