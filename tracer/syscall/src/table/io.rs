//! Reading, writing and moving bytes through descriptors.

use linux_raw_sys::general::*;

use super::prelude::*;

calls! {
    read(FD, DATA_OUT, ULONG) [DESC];
    write(FD, DATA, ULONG) [DESC];
    pread64(FD, DATA_OUT, ULONG, LONG) [DESC];
    pwrite64(FD, DATA, ULONG, LONG) [DESC];
    readv(FD, BUFFERS_OUT, ULONG) [DESC];
    writev(FD, BUFFERS, ULONG) [DESC];
    preadv(FD, BUFFERS_OUT, ULONG, LONG) [DESC];
    pwritev(FD, BUFFERS, ULONG, LONG) [DESC];
    preadv2(FD, BUFFERS_OUT, ULONG, LONG, UNUSED, flags(&PER_CALL)) [DESC];
    pwritev2(FD, BUFFERS, ULONG, LONG, UNUSED, flags(&PER_CALL)) [DESC];
    lseek(FD, LONG, choice(&WHENCE)) [DESC];
    sendfile(FD, FD, MOVING_OFFSET, ULONG) -> SENT [DESC NETWORK];
    copy_file_range(FD, LONG_PTR, FD, LONG_PTR, ULONG, UINT) [DESC];
    splice(FD, LONG_PTR, FD, LONG_PTR, ULONG, flags(&SPLICE)) [DESC];
    tee(FD, FD, ULONG, flags(&SPLICE)) [DESC];
    vmsplice(FD, BUFFERS, ULONG, flags(&SPLICE)) [DESC];
    fallocate(FD, flags(&ALLOCATE), LONG, LONG) [DESC];
    fadvise64(FD, LONG, ULONG, choice(&ADVICE)) [DESC];
    readahead(FD, LONG, ULONG) [DESC];
    cachestat(FD, record(PAGE_RANGE), out(record(CACHED_PAGES)), HEX32) [DESC];
    sync();
    syncfs(FD) [DESC];
    fsync(FD) [DESC];
    fdatasync(FD) [DESC];
    sync_file_range(FD, LONG, LONG, flags(&SYNC_RANGE)) [DESC];
}

pub const WHENCE: Names = names!("SEEK_???": SEEK_SET SEEK_CUR SEEK_END SEEK_DATA SEEK_HOLE);
pub const PER_CALL: Names = names!("RWF_???": RWF_HIPRI RWF_DSYNC RWF_SYNC RWF_NOWAIT RWF_APPEND);
const SPLICE: Names = names!("SPLICE_F_???": SPLICE_F_MOVE SPLICE_F_NONBLOCK SPLICE_F_MORE
    SPLICE_F_GIFT);
const ALLOCATE: Names = names!("FALLOC_FL_???": FALLOC_FL_KEEP_SIZE FALLOC_FL_PUNCH_HOLE
    FALLOC_FL_NO_HIDE_STALE FALLOC_FL_COLLAPSE_RANGE FALLOC_FL_ZERO_RANGE FALLOC_FL_INSERT_RANGE
    FALLOC_FL_UNSHARE_RANGE);
const ADVICE: Names = names!("POSIX_FADV_???": POSIX_FADV_NORMAL POSIX_FADV_RANDOM
    POSIX_FADV_SEQUENTIAL POSIX_FADV_WILLNEED POSIX_FADV_DONTNEED POSIX_FADV_NOREUSE);
const SYNC_RANGE: Names = names!("SYNC_FILE_RANGE_???": SYNC_FILE_RANGE_WAIT_BEFORE=1
    SYNC_FILE_RANGE_WRITE=2 SYNC_FILE_RANGE_WAIT_AFTER=4);

pub const BUFFERS: Arg =
    value(|p, addr| buffers(p, addr, p.arg(2), u64::MAX)).needs(&[Need::iovecs(2)]);
pub const BUFFERS_OUT: Arg = out_always(value(|p, addr| {
    if p.succeeded() { buffers(p, addr, p.arg(2), p.returned()) } else { ranges(p, addr, p.arg(2)) }
}))
.needs(BUFFERS.needs);

const PAGE_RANGE: Fields = fields! { off: u64 = HEX, len: u64 };
const CACHED_PAGES: Fields = fields! {
    nr_cache: u64, nr_dirty: u64, nr_writeback: u64, nr_evicted: u64, nr_recently_evicted: u64,
};

/// An array of iovecs without their data.
pub fn ranges(p: &mut Printer, addr: u64, count: u64) {
    p.array((addr, count, 16), |p, iovec| {
        let [base, len] = iovec.words();
        p.text("{iov_base=").address(base).text(", iov_len=").number(len).text("}");
    });
}

/// An array of iovecs, of which only the first `filled` bytes hold data.
pub fn buffers(p: &mut Printer, addr: u64, count: u64, filled: u64) {
    buffers_as(p, (addr, count), filled, |p, base, len| p.data(base, len).end());
}

pub fn buffers_as(
    p: &mut Printer,
    (addr, count): (u64, u64),
    mut filled: u64,
    write: fn(&mut Printer, u64, u64),
) {
    p.array((addr, count, 16), |p, iovec| {
        let [base, len] = iovec.words();
        write(p.text("{iov_base="), base, len.min(filled));
        p.text(", iov_len=").number(len).text("}");
        if filled != u64::MAX {
            filled = filled.saturating_sub(len);
        }
    });
}

/// `[0] => [4096]`
const MOVING_OFFSET: Arg = value(|p, addr| {
    p.format(&ULONG_PTR, addr);
    if p.peek(addr, 8).is_some() && p.turn_to_exit().succeeded() && p.returned() != 0 {
        p.text(" => ").format(&ULONG_PTR, addr);
    }
})
.needs(&[Need::fixed(8)]);
const SENT: Arg = ULONG.needs(&[Need::fixed(8).of_arg(2)]);
