//! Every call, a file to a subject. Each file has its rows first, then the kinds that they use.

mod descriptor;
mod file;
mod futex;
mod identity;
mod io;
mod ioctl;
mod memory;
mod message;
mod numa;
mod poll;
mod prctl;
mod process;
mod raw;
mod sched;
mod signal;
mod sockaddr;
mod socket;
mod sockopt;
mod stat;
mod time;

use std::sync::LazyLock;

use tracer_ebpf::plan::PLANNED_CALLS;

use super::signature::Signature;
use crate::record::Sysno;

const SUBJECTS: &[&[Signature]] = &[
    descriptor::CALLS,
    file::CALLS,
    futex::CALLS,
    identity::CALLS,
    io::CALLS,
    ioctl::CALLS,
    memory::CALLS,
    message::CALLS,
    numa::CALLS,
    poll::CALLS,
    prctl::CALLS,
    process::CALLS,
    raw::CALLS,
    sched::CALLS,
    signal::CALLS,
    socket::CALLS,
    sockopt::CALLS,
    stat::CALLS,
    time::CALLS,
];

pub fn rows() -> impl Iterator<Item = &'static Signature> {
    SUBJECTS.iter().copied().flatten()
}

pub fn find(nr: Sysno) -> Option<&'static Signature> {
    static BY_NUMBER: LazyLock<[Option<&Signature>; PLANNED_CALLS as usize]> =
        LazyLock::new(|| {
            let mut index = [None; _];
            for row in rows() {
                index[row.call as usize] = Some(row);
            }
            index
        });
    match nr {
        Sysno::Native(number) => *BY_NUMBER.get(number as usize)?,
        Sysno::Compat(_) | Sysno::Foreign(_) => None,
    }
}

/// What the files of the table are written with.
mod prelude {
    pub(super) use tracer_ebpf::plan::{RETURN_VALUE, STACK_POINTER, Shape};

    pub(super) use crate::syscall::arg::*;
    pub(super) use crate::syscall::names::{Names, names};
    pub(super) use crate::syscall::printer::{Bytes, Printer, Text};
    pub(super) use crate::syscall::signature::{Cases, calls, cases};
}
