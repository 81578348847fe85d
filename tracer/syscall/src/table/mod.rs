//! Every call, a file to a subject. Each file has its rows first, then the kinds that they use.
//!
//! To add a call, give it a row in the file for its subject, with a kind for each argument. `cargo
//! xtask test --test kernel parity` then holds it against the installed strace, with seeded arguments.
//! Calls are written as strace 6.1 writes them, and constants that are newer than it are named too.

mod aio;
mod bpf;
mod capability;
mod control;
mod descriptor;
mod endpoint;
mod file;
mod filter;
mod futex;
mod handle;
mod identity;
mod interface;
mod io;
mod io_uring;
mod ioctl;
mod ipc;
mod keys;
mod landlock;
mod memory;
mod message;
mod mount;
mod netlink;
mod notify;
mod numa;
mod obsolete;
mod perf;
mod poll;
mod prctl;
mod process;
mod ptrace;
mod quota;
mod registers;
mod routing;
mod sched;
mod signal;
mod sockaddr;
mod socket;
mod sockopt;
mod stat;
mod system;
mod terminal;
mod time;
mod xattr;

use std::sync::LazyLock;

pub use io_uring::ring_operation_name;
pub use socket::NETLINK_PROTOCOLS;
use tracer_ebpf::plan::PLANNED_CALLS;
use tracer_record::Sysno;

use super::signature::Signature;

const SUBJECTS: &[&[Signature]] = &[
    aio::CALLS,
    bpf::CALLS,
    capability::CALLS,
    descriptor::CALLS,
    file::CALLS,
    filter::CALLS,
    futex::CALLS,
    handle::CALLS,
    identity::CALLS,
    io::CALLS,
    io_uring::CALLS,
    ioctl::CALLS,
    ipc::CALLS,
    keys::CALLS,
    landlock::CALLS,
    memory::CALLS,
    message::CALLS,
    mount::CALLS,
    notify::CALLS,
    numa::CALLS,
    obsolete::CALLS,
    perf::CALLS,
    poll::CALLS,
    prctl::CALLS,
    process::CALLS,
    ptrace::CALLS,
    quota::CALLS,
    sched::CALLS,
    signal::CALLS,
    socket::CALLS,
    sockopt::CALLS,
    stat::CALLS,
    system::CALLS,
    time::CALLS,
    xattr::CALLS,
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
    pub(super) use tracer_ebpf::plan::{RETURN_VALUE, STACK_POINTER, Shape, UNCOUNTED};

    pub(super) use crate::arg::*;
    pub(super) use crate::fields::Shown::{If, Unabridged, UnlessZero};
    pub(super) use crate::fields::{Fields, fields};
    pub(super) use crate::names::{Names, names};
    pub(super) use crate::printer::{Bytes, LARGEST_STRUCT, Printer, Text};
    pub(super) use crate::signature::{Cases, calls, cases};
}
