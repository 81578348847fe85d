//! Making, copying, locking and closing descriptors.

use linux_raw_sys::general::*;

use super::file::{DESCRIPTOR_FLAGS, OPEN_FLAGS};
use super::io::WHENCE;
use super::prelude::*;
use super::signal::SIGNAL_RESULT;

calls! {
    close(FD) [DESC];
    close_range(UINT, UINT, flags(&CLOSE));
    dup(FD) -> FD [DESC];
    dup2(FD, FD) -> FD [DESC];
    dup3(FD, FD, DESCRIPTOR_FLAGS) -> FD [DESC];
    pipe(FD_PAIR) [DESC];
    pipe2(FD_PAIR, DESCRIPTOR_FLAGS) [DESC];
    eventfd(UINT) -> FD [DESC];
    eventfd2(UINT, flags(&EVENTFD)) -> FD [DESC];
    flock(FD, flags(&FLOCK)) [DESC];
    fcntl(FD, OP, HEX) [DESC] or OPERATIONS;
}

const OPERATIONS: Cases = cases! {
    arg 1 & u32::MAX;
    F_GETFD => (FD, OP) -> FD_FLAGS_RESULT;
    F_SETFD => (FD, OP, flags(&FD_FLAGS));
    F_GETFL => (FD, OP) -> OPEN_FLAGS_RESULT;
    F_SETFL => (FD, OP, OPEN_FLAGS);
    F_DUPFD | F_DUPFD_CLOEXEC => (FD, OP, LONG) -> FD;
    F_SETLK | F_SETLKW | F_OFD_SETLK | F_OFD_SETLKW => (FD, OP, LOCK);
    F_GETLK | F_OFD_GETLK => (FD, OP, HELD_LOCK);
    F_SETOWN => (FD, OP, TASK);
    F_SETPIPE_SZ => (FD, OP, LONG);
    F_GETOWN => (FD, OP) -> TASK;
    F_GETPIPE_SZ => (FD, OP);
    F_SETOWN_EX => (FD, OP, OWNER);
    F_GETOWN_EX => (FD, OP, out(OWNER));
    F_SETSIG => (FD, OP, SIGNAL);
    F_GETSIG => (FD, OP) -> SIGNAL_RESULT;
    F_SETLEASE => (FD, OP, value(show!(|p, v| p.choice(&LOCKS, v))));
    F_GETLEASE => (FD, OP) -> LEASE_RESULT;
    F_NOTIFY => (FD, OP, long_flags(&NOTIFY));
    F_ADD_SEALS => (FD, OP, long_flags(&SEALS));
    F_GET_SEALS => (FD, OP) -> SEALS_RESULT;
};

const OP: Arg = choice(&names!("F_???": F_DUPFD F_GETFD F_SETFD F_GETFL F_SETFL F_GETLK F_SETLK
    F_SETLKW F_SETOWN F_GETOWN F_SETSIG F_GETSIG F_GETLK64=12 F_SETLK64=13 F_SETLKW64=14 F_SETOWN_EX
    F_GETOWN_EX F_GETOWNER_UIDS F_OFD_GETLK F_OFD_SETLK F_OFD_SETLKW F_SETLEASE F_GETLEASE F_NOTIFY
    F_DUPFD_QUERY F_CREATED_QUERY F_CANCELLK F_DUPFD_CLOEXEC F_SETPIPE_SZ F_GETPIPE_SZ F_ADD_SEALS
    F_GET_SEALS));
const CLOSE: Names = names!("CLOSE_RANGE_???": CLOSE_RANGE_UNSHARE=2 CLOSE_RANGE_CLOEXEC=4);
const EVENTFD: Names = names!("EFD_???": EFD_SEMAPHORE EFD_CLOEXEC EFD_NONBLOCK);
const FLOCK: Names = names!("LOCK_???": LOCK_SH LOCK_EX LOCK_NB LOCK_UN LOCK_MAND LOCK_RW LOCK_READ
    LOCK_WRITE);
const FD_FLAGS: Names = names!("FD_???": FD_CLOEXEC);
const LOCKS: Names = names!("F_???": F_RDLCK F_WRLCK F_UNLCK F_EXLCK F_SHLCK);
const OWNERS: Names = names!("F_OWNER_???": F_OWNER_TID F_OWNER_PID F_OWNER_PGRP);
const NOTIFY: Names = names!("DN_???": DN_ACCESS DN_MODIFY DN_CREATE DN_DELETE DN_RENAME DN_ATTRIB
    DN_MULTISHOT);
const SEALS: Names = names!("F_SEAL_???": F_SEAL_SEAL F_SEAL_SHRINK F_SEAL_GROW F_SEAL_WRITE
    F_SEAL_FUTURE_WRITE);

pub const FD_PAIR: Arg = out(pointer_to(8, |p, s| {
    p.elements(s, (2, 4), show!(|p, fd| p.descriptor(fd.i32(0))));
}))
.needs(&[Need::stored_descriptors(0, 2)])
.public(Public::Numbers);

fn lock<'p, 'a>(p: &'p mut Printer<'a>, s: Bytes) -> &'p mut Printer<'a> {
    p.text("{l_type=").choice(&LOCKS, s.u16(0)).text(", l_whence=").choice(&WHENCE, s.u16(2));
    p.text(", l_start=").number(s.i64(8)).text(", l_len=").number(s.i64(16))
}

const LOCK: Arg = pointer_to(32, show!(|p, s| lock(p, s).text("}")));
const HELD_LOCK: Arg =
    out(pointer_to(32, show!(|p, s| lock(p, s).text(", l_pid=").task(s.i32(24)).text("}"))));
const OWNER: Arg = pointer_to(8, |p, s| {
    p.text("{type=").choice(&OWNERS, s.u32(0)).text(", pid=").task(s.i32(4)).text("}");
});

const FD_FLAGS_RESULT: Arg = value(show!(|p, v| p.flags_result("flags ", &FD_FLAGS, v)));
const SEALS_RESULT: Arg = value(show!(|p, v| p.flags_result("seals ", &SEALS, v)));
const LEASE_RESULT: Arg =
    value(show!(|p, v| p.hex(v).aside(|p| p.with_names(|p| p.choice(&LOCKS, v)))));
const OPEN_FLAGS_RESULT: Arg = value(show!(|p, v| p
    .hex(v)
    .aside(|p| p.text("flags ").with_names(|p| p.format(&OPEN_FLAGS, v)))));
