//! Waiting for descriptors: poll, select and epoll.

use linux_raw_sys::general::*;

use super::prelude::*;
use super::signal::{SIGSET, sigset};
use super::time::{TIMESPEC, TIMEVAL};
use crate::abi::HOST;

calls! {
    poll(POLL_FDS, UINT, INT) -> POLLED [DESC];
    ppoll(POLL_FDS, UINT, TIMESPEC, sigset::<4>(), ULONG) -> PPOLLED [DESC];
    select(INT, FD_SET, FD_SET, FD_SET, TIMEVAL) -> SELECTED [DESC];
    pselect6(INT, FD_SET, FD_SET, FD_SET, TIMESPEC, SIZED_SIGSET) -> PSELECTED [DESC];
    epoll_create(INT) -> FD [DESC];
    epoll_create1(flags(&CREATE)) -> FD [DESC];
    epoll_ctl(FD, choice(&CHANGES), FD, INTEREST) [DESC];
    epoll_wait(FD, READY, INT, INT) [DESC];
    epoll_pwait(FD, READY, INT, INT, sigset::<5>(), ULONG) [DESC];
    epoll_pwait2(FD, READY, INT, out(TIMESPEC), out(sigset::<5>()), ULONG) [DESC];
}

pub const POLL: Names = names!("POLL???": POLLIN POLLPRI POLLOUT POLLERR POLLHUP POLLNVAL POLLRDNORM
    POLLRDBAND POLLWRNORM POLLWRBAND POLLMSG POLLREMOVE POLLRDHUP POLL_BUSY_LOOP=0x8000);
const EPOLL: Names = names!("EPOLL???": EPOLLIN EPOLLPRI EPOLLOUT EPOLLERR EPOLLHUP EPOLLNVAL
    EPOLLRDNORM EPOLLRDBAND EPOLLWRNORM EPOLLWRBAND EPOLLMSG EPOLLRDHUP EPOLLEXCLUSIVE EPOLLWAKEUP
    EPOLLONESHOT EPOLLET);
const CREATE: Names = names!("EPOLL_???": EPOLL_CLOEXEC);
const CHANGES: Names = names!("EPOLL_CTL_???": EPOLL_CTL_ADD EPOLL_CTL_DEL EPOLL_CTL_MOD);

const POLL_FDS: Arg = value(|p, addr| {
    p.array((addr, (p.arg(1) as u32).into(), 8), |p, entry| {
        p.text("{fd=").descriptor(entry.i32(0));
        if entry.i32(0) >= 0 {
            p.text(", events=").flags(&POLL, entry.u16(4));
        }
        p.text("}");
    });
})
.needs(&[Need::array(1, 8), Need::descriptors(1, 8, 0)])
.public(Public::PollEntries);

/// The ready entries may be anywhere in the array.
const ALL_POLL_FDS: Need =
    Need::new(Shape::Array, Amount::Exactly(8), Amount::Exactly(8192)).counted_by(1).of_arg(0);
const POLLED: Arg = value(|p, ready| polled(p, ready, 0)).needs(&[ALL_POLL_FDS]);
const PPOLLED: Arg =
    value(|p, ready| polled(p, ready, p.arg(2))).needs(&[ALL_POLL_FDS, Need::fixed(16).of_arg(2)]);

fn polled(p: &mut Printer, ready: u64, timeout: u64) {
    p.number(ready);
    if ready == 0 {
        p.text(" (Timeout)");
        return;
    }
    let Some(captured) = p.peek_rest(p.arg(0)) else { return };
    let entries = captured.chunks_exact(8).take(p.arg(1) as u32 as usize).map(Bytes);
    let limit = p.element_limit();
    let mut shown = 0;
    p.text(" ([").join(", ", entries.filter(|entry| entry.u16(6) != 0).take(limit), |p, entry| {
        p.text("{fd=").number(entry.i32(0)).text(", revents=").flags(&POLL, entry.u16(6)).text("}");
        shown += 1;
    });
    p.text_if(shown < ready && shown > 0, ", ").text_if(shown < ready, "...").text("]");
    time_left(p, &TIMESPEC, timeout);
}

fn time_left(p: &mut Printer, kind: &Arg, timeout: u64) {
    if timeout != 0 {
        let is_first = p.buffer().ends_with('(');
        p.text_if(!is_first, ", ").text("left ").format(kind, timeout);
    }
    p.text(")");
}

/// The most bytes of a descriptor set. Three such sets and a timeout fit one capture.
const LARGEST_SET: u16 = 4096;
const SET: Need =
    Need::new(Shape::Bits, Amount::Exactly(0), Amount::Exactly(LARGEST_SET)).counted_by(0);
const MEMBERS: Need = Need { shape: Shape::DescriptorSet, ..Need::descriptors(0, 0, 0) };

/// The descriptors in a set that are below the call's first argument.
fn members<'a>(p: &Printer<'a>, addr: u64) -> Option<impl Iterator<Item = usize> + use<'a>> {
    let count = usize::try_from(p.arg(0) as i32).ok().filter(|&count| count > 0)?;
    let set = p.peek(addr, count.div_ceil(64) * 8)?;
    Some(set.ones().take_while(move |&fd| fd < count))
}

const FD_SET: Arg = value(|p, addr| {
    match members(p, addr) {
        Some(fds) => p.text("[").join(" ", fds, show!(|p, fd| p.descriptor(fd as i32))).text("]"),
        None => p.address(addr),
    };
})
.needs(&[SET, MEMBERS]);

const SELECTED: Arg = value(|p, ready| selected(p, ready, &TIMEVAL)).needs(&[
    SET.of_arg(1),
    SET.of_arg(2),
    SET.of_arg(3),
    Need::fixed(16).of_arg(4),
]);
const PSELECTED: Arg = value(|p, ready| selected(p, ready, &TIMESPEC)).needs(SELECTED.needs);

fn selected(p: &mut Printer, ready: u64, timeout: &Arg) {
    p.number(ready);
    if ready == 0 {
        p.text(" (Timeout)");
        return;
    }
    let sets = [("in [", 1), ("out [", 2), ("except [", 3)].map(|(label, index)| {
        let mut fds = members(p, p.arg(index))?.peekable();
        fds.peek().is_some().then_some((label, fds))
    });
    p.text(" (").join(", ", sets.into_iter().flatten(), |p, (label, fds)| {
        p.text(label).join(" ", fds, show!(|p, fd| p.number(fd))).text("]");
    });
    time_left(p, timeout, p.arg(4));
}

pub const SIZED_SIGSET: Arg = pointer_to(16, |p, s| {
    let [set, size] = s.words();
    p.text("{sigmask=")
        .format_if(size == 8, &SIGSET, set)
        .text(", sigsetsize=")
        .number(size)
        .text("}");
})
.needs(&[Need::fixed(8).behind_field(0)]);

fn event(p: &mut Printer, s: Bytes) {
    let data = s.u64(usize::from(p.abi().epoll_event_bytes) - 8);
    p.text("{events=").flags(&EPOLL, s.u32(0));
    p.text(", data={u32=").number(data as u32).text(", u64=").number(data).text("}}");
}

const INTEREST: Arg = value(|p, addr| {
    if p.arg(1) as u32 == EPOLL_CTL_DEL {
        p.address(addr);
    } else if let Some(s) = p.fetch(addr, p.abi().epoll_event_bytes.into()) {
        event(p, s);
    }
})
.needs(&[Need::fixed(HOST.epoll_event_bytes)])
.public(Public::EpollEvents);
const READY: Arg = out(value(|p, addr| {
    p.array((addr, p.returned(), p.abi().epoll_event_bytes.into()), event);
}))
.needs(&[Need::array(RETURN_VALUE, HOST.epoll_event_bytes)])
.public(Public::EpollEvents);
