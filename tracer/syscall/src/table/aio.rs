//! The kernel's older interface for asynchronous I/O.

use super::io::{PER_CALL, ranges};
use super::poll::{POLL, SIZED_SIGSET};
use super::prelude::*;
use super::sched::IO_PRIORITY;
use super::time::TIMESPEC;

calls! {
    io_setup(UINT, out(PTR_PTR)) [MEMORY];
    io_destroy(PTR) [MEMORY];
    io_submit(PTR, LONG, REQUESTS);
    io_cancel(PTR, CANCELLED, out(record(EVENT)));
    io_getevents(PTR, LONG, LONG, EVENTS, TIMESPEC);
    io_pgetevents(PTR, LONG, LONG, EVENTS, TIMESPEC, SIZED_SIGSET);
}

const COMMANDS: Names = names!("IOCB_CMD_???": IOCB_CMD_PREAD=0 IOCB_CMD_PWRITE=1
    IOCB_CMD_FSYNC=2 IOCB_CMD_FDSYNC=3 IOCB_CMD_POLL=5 IOCB_CMD_NOOP=6 IOCB_CMD_PREADV=7
    IOCB_CMD_PWRITEV=8);
const FLAGS: Names = names!("IOCB_FLAG_???": IOCB_FLAG_RESFD=1 IOCB_FLAG_IOPRIO=2);
const HAS_RESULT_FD: u64 = 1;
const HAS_PRIORITY: u64 = 2;

const REQUEST_SIZE: u16 = 64;
const REQUEST: Fields = fields! {
    aio_data: u64 = HEX,
    aio_key: u32 => UnlessZero,
    aio_rw_flags: u32 = flags(&PER_CALL) => UnlessZero,
    aio_lio_opcode: u16 = numbered(&COMMANDS),
    aio_reqprio: i16 = value(priority)
        => If(|p| p.field("aio_reqprio") != 0 || p.field("aio_flags") & HAS_PRIORITY != 0),
    aio_fildes: i32 = FD,
    aio_buf: u64 = value(buffer) => If(|p| is_transfer(p) || command(p) == "IOCB_CMD_POLL"),
    aio_nbytes: u64 => If(|p| is_transfer(p) && !is_vectored(p)),
    aio_offset: i64 => If(is_transfer),
    _: u64,
    aio_flags: u32 = flags(&FLAGS) => If(|p| is_transfer(p) && p.field("aio_flags") != 0),
    aio_resfd: i32 = value(show!(|p, fd| p.format(if has_result_fd(p) { &FD } else { &HEX32 }, fd)))
        => If(|p| is_transfer(p) && (has_result_fd(p) || p.field("aio_resfd") != 0)),
};

const EVENT: Fields = fields! { data: u64 = HEX, obj: u64 = PTR, res: i64, res2: i64 };
const EVENTS: Arg = out(records(RETURN_VALUE, EVENT));

/// What identifies a request ends with its descriptor.
const CANCELLED: Arg =
    pointer_to(REQUEST_SIZE, |p, s| p.text("{").first_members(6, REQUEST, s).text("}").end());

const REQUESTS: Arg = value(|p, addr| {
    let Ok(count) = u64::try_from(p.arg(1) as i64) else { return p.address(addr).end() };
    p.values((addr, count, 8), &record(REQUEST));
})
.needs(&[
    Need::array(1, 8),
    Need {
        size: Amount::PerElement(1),
        offset: 24,
        ..Need::pointees(0, Amount::Limit(REQUEST_SIZE)).counted_by(1)
    },
]);

fn command(p: &Printer) -> &'static str {
    COMMANDS.get(p.field("aio_lio_opcode")).unwrap_or_default()
}

fn has_result_fd(p: &Printer) -> bool {
    p.field("aio_flags") & HAS_RESULT_FD != 0
}

fn is_transfer(p: &Printer) -> bool {
    command(p).contains("_PREAD") || command(p).contains("_PWRITE")
}

/// Whether a request's buffer is a list of iovecs. With no list, the count is all that there is to
/// show.
fn is_vectored(p: &Printer) -> bool {
    command(p).ends_with('V') && p.field("aio_buf") != 0
}

fn priority(p: &mut Printer, priority: u64) {
    let is_class = p.field("aio_flags") & HAS_PRIORITY != 0;
    p.format(if is_class { &IO_PRIORITY } else { &SHORT }, priority);
}

fn buffer(p: &mut Printer, addr: u64) {
    let len = p.field("aio_nbytes");
    match command(p) {
        _ if is_vectored(p) => ranges(p, addr, len),
        "IOCB_CMD_PWRITE" => p.data(addr, len).end(),
        "IOCB_CMD_POLL" => p.flags(&POLL, addr).end(),
        _ => p.hex(addr).end(),
    }
}
