//! The three calls of io_uring, and the names of its operations.

use linux_raw_sys::io_uring::io_uring_register_op::*;
use linux_raw_sys::io_uring::*;

use super::io::ranges;
use super::prelude::*;
use super::sched::CPUS_OF_RING;
use super::signal::SIGSET;
use super::time::TIMESPEC;

calls! {
    io_uring_setup(UINT, PARAMETERS) -> FD [DESC];
    io_uring_enter(FD, UINT, UINT, flags(&ENTER), WAIT_ARGUMENT, ULONG) [DESC SIGNAL];
    io_uring_register(FD, OP, PTR, UINT) [DESC MEMORY] or OPERATIONS;
}

const OPERATIONS: Cases = cases! {
    arg 1 & u32::MAX;
    IORING_REGISTER_BUFFERS => (FD, OP, BUFFERS, UINT);
    IORING_REGISTER_FILES | IORING_REGISTER_EVENTFD | IORING_REGISTER_EVENTFD_ASYNC
        => (FD, OP, FILES, UINT);
    IORING_REGISTER_FILES_UPDATE => (FD, OP, FILES_UPDATE, UINT);
    IORING_REGISTER_PROBE => (FD, OP, PROBE, UINT);
    IORING_REGISTER_RESTRICTIONS => (FD, OP, records(3, RESTRICTION), UINT);
    IORING_REGISTER_FILES2 | IORING_REGISTER_BUFFERS2 => (FD, OP, RESOURCES, UINT);
    IORING_REGISTER_FILES_UPDATE2 | IORING_REGISTER_BUFFERS_UPDATE => (FD, OP, UPDATE, UINT);
    IORING_REGISTER_IOWQ_AFF => (FD, OP, CPUS_OF_RING, UINT);
    IORING_REGISTER_IOWQ_MAX_WORKERS => (FD, OP, WORKERS, UINT);
    IORING_REGISTER_RING_FDS => (FD, OP, NEW_RINGS, UINT);
    IORING_UNREGISTER_RING_FDS => (FD, OP, records(3, OLD_RING), UINT);
    IORING_REGISTER_PBUF_RING | IORING_UNREGISTER_PBUF_RING => (FD, OP, record(BUFFER_RING), UINT);
};

const REGISTER: Names = names!("IORING_REGISTER_???" in io_uring_register_op:
    IORING_REGISTER_BUFFERS IORING_UNREGISTER_BUFFERS IORING_REGISTER_FILES
    IORING_UNREGISTER_FILES IORING_REGISTER_EVENTFD IORING_UNREGISTER_EVENTFD
    IORING_REGISTER_FILES_UPDATE IORING_REGISTER_EVENTFD_ASYNC IORING_REGISTER_PROBE
    IORING_REGISTER_PERSONALITY IORING_UNREGISTER_PERSONALITY IORING_REGISTER_RESTRICTIONS
    IORING_REGISTER_ENABLE_RINGS IORING_REGISTER_FILES2 IORING_REGISTER_FILES_UPDATE2
    IORING_REGISTER_BUFFERS2 IORING_REGISTER_BUFFERS_UPDATE IORING_REGISTER_IOWQ_AFF
    IORING_UNREGISTER_IOWQ_AFF IORING_REGISTER_IOWQ_MAX_WORKERS IORING_REGISTER_RING_FDS
    IORING_UNREGISTER_RING_FDS IORING_REGISTER_PBUF_RING IORING_UNREGISTER_PBUF_RING
    IORING_REGISTER_SYNC_CANCEL IORING_REGISTER_FILE_ALLOC_RANGE IORING_REGISTER_PBUF_STATUS
    IORING_REGISTER_NAPI IORING_UNREGISTER_NAPI IORING_REGISTER_CLOCK
    IORING_REGISTER_CLONE_BUFFERS IORING_REGISTER_SEND_MSG_RING IORING_REGISTER_ZCRX_IFQ
    IORING_REGISTER_RESIZE_RINGS IORING_REGISTER_MEM_REGION);
const OP: Arg = choice(&REGISTER);
const OPCODES: Names = names!("IORING_OP_???" in io_uring_op: IORING_OP_NOP IORING_OP_READV
    IORING_OP_WRITEV IORING_OP_FSYNC IORING_OP_READ_FIXED IORING_OP_WRITE_FIXED
    IORING_OP_POLL_ADD IORING_OP_POLL_REMOVE IORING_OP_SYNC_FILE_RANGE IORING_OP_SENDMSG
    IORING_OP_RECVMSG IORING_OP_TIMEOUT IORING_OP_TIMEOUT_REMOVE IORING_OP_ACCEPT
    IORING_OP_ASYNC_CANCEL IORING_OP_LINK_TIMEOUT IORING_OP_CONNECT IORING_OP_FALLOCATE
    IORING_OP_OPENAT IORING_OP_CLOSE IORING_OP_FILES_UPDATE IORING_OP_STATX IORING_OP_READ
    IORING_OP_WRITE IORING_OP_FADVISE IORING_OP_MADVISE IORING_OP_SEND IORING_OP_RECV
    IORING_OP_OPENAT2 IORING_OP_EPOLL_CTL IORING_OP_SPLICE IORING_OP_PROVIDE_BUFFERS
    IORING_OP_REMOVE_BUFFERS IORING_OP_TEE IORING_OP_SHUTDOWN IORING_OP_RENAMEAT
    IORING_OP_UNLINKAT IORING_OP_MKDIRAT IORING_OP_SYMLINKAT IORING_OP_LINKAT IORING_OP_MSG_RING
    IORING_OP_FSETXATTR IORING_OP_SETXATTR IORING_OP_FGETXATTR IORING_OP_GETXATTR
    IORING_OP_SOCKET IORING_OP_URING_CMD IORING_OP_SEND_ZC IORING_OP_SENDMSG_ZC
    IORING_OP_READ_MULTISHOT IORING_OP_WAITID IORING_OP_FUTEX_WAIT IORING_OP_FUTEX_WAKE
    IORING_OP_FUTEX_WAITV IORING_OP_FIXED_FD_INSTALL IORING_OP_FTRUNCATE IORING_OP_BIND
    IORING_OP_LISTEN IORING_OP_RECV_ZC IORING_OP_EPOLL_WAIT IORING_OP_READV_FIXED
    IORING_OP_WRITEV_FIXED IORING_OP_PIPE);
const SETUP: Names = names!("IORING_SETUP_???": IORING_SETUP_IOPOLL IORING_SETUP_SQPOLL
    IORING_SETUP_SQ_AFF IORING_SETUP_CQSIZE IORING_SETUP_CLAMP IORING_SETUP_ATTACH_WQ
    IORING_SETUP_R_DISABLED IORING_SETUP_SUBMIT_ALL IORING_SETUP_COOP_TASKRUN
    IORING_SETUP_TASKRUN_FLAG IORING_SETUP_SQE128 IORING_SETUP_CQE32 IORING_SETUP_SINGLE_ISSUER
    IORING_SETUP_DEFER_TASKRUN IORING_SETUP_NO_MMAP IORING_SETUP_REGISTERED_FD_ONLY
    IORING_SETUP_NO_SQARRAY IORING_SETUP_HYBRID_IOPOLL);
const FEATURES: Names = names!("IORING_FEAT_???": IORING_FEAT_SINGLE_MMAP IORING_FEAT_NODROP
    IORING_FEAT_SUBMIT_STABLE IORING_FEAT_RW_CUR_POS IORING_FEAT_CUR_PERSONALITY
    IORING_FEAT_FAST_POLL IORING_FEAT_POLL_32BITS IORING_FEAT_SQPOLL_NONFIXED IORING_FEAT_EXT_ARG
    IORING_FEAT_NATIVE_WORKERS IORING_FEAT_RSRC_TAGS IORING_FEAT_CQE_SKIP IORING_FEAT_LINKED_FILE
    IORING_FEAT_REG_REG_RING IORING_FEAT_RECVSEND_BUNDLE IORING_FEAT_MIN_TIMEOUT
    IORING_FEAT_RW_ATTR IORING_FEAT_NO_IOWAIT);
const ENTER: Names = names!("IORING_ENTER_???": IORING_ENTER_GETEVENTS IORING_ENTER_SQ_WAKEUP
    IORING_ENTER_SQ_WAIT IORING_ENTER_EXT_ARG IORING_ENTER_REGISTERED_RING IORING_ENTER_ABS_TIMER
    IORING_ENTER_EXT_ARG_REG IORING_ENTER_NO_IOWAIT);
const RESTRICTIONS: Names = names!("IORING_RESTRICTION_???" in io_uring_register_restriction_op:
    IORING_RESTRICTION_REGISTER_OP IORING_RESTRICTION_SQE_OP IORING_RESTRICTION_SQE_FLAGS_ALLOWED
    IORING_RESTRICTION_SQE_FLAGS_REQUIRED);
const ENTRY_FLAGS: Names = names!("IOSQE_???": IOSQE_FIXED_FILE=1 IOSQE_IO_DRAIN=2
    IOSQE_IO_LINK=4 IOSQE_IO_HARDLINK=8 IOSQE_ASYNC=16 IOSQE_BUFFER_SELECT=32
    IOSQE_CQE_SKIP_SUCCESS=64);
const SUPPORT: Names = names!("IO_URING_OP_???": IO_URING_OP_SUPPORTED);
const SPARSE: Names = names!("IORING_RSRC_REGISTER_???": IORING_RSRC_REGISTER_SPARSE);
const WORKER_KINDS: Names = names!("IO_WQ_???" in io_wq_type: IO_WQ_BOUND IO_WQ_UNBOUND);

/// `READ` for `IORING_OP_READ`.
pub fn ring_operation_name(opcode: u8) -> Option<&'static str> {
    OPCODES.get(opcode.into())?.strip_prefix("IORING_OP_")
}

const ASKED: Fields = fields! {
    _: [u32; 2], flags: u32 = flags(&SETUP), sq_thread_cpu: u32 = HEX, sq_thread_idle: u32, _: u32,
    wq_fd: i32 = FD => If(|p| p.field("flags") as u32 & IORING_SETUP_ATTACH_WQ != 0),
    resv: [u32; 3] = inline(show!(|p, s| p.elements(s, (3, 4), show!(|p, it| p.hex(it.uint())))))
        => UnlessZero,
};
const GIVEN: Fields = fields! {
    sq_entries: u32, cq_entries: u32, _: [u32; 3], features: u32 = flags(&FEATURES), _: [u32; 4],
    sq_off: [u64; 5] = nested(fields! {
        head: u32, tail: u32, ring_mask: u32, ring_entries: u32, flags: u32, dropped: u32, array: u32,
        resv1: u32 = HEX => UnlessZero, resv2: u64 = HEX => UnlessZero,
    }),
    cq_off: [u64; 5] = nested(fields! {
        head: u32, tail: u32, ring_mask: u32, ring_entries: u32, overflow: u32, cqes: u32, flags: u32,
        resv1: u32 = HEX => UnlessZero, resv2: u64 = HEX => UnlessZero,
    }),
};
const PARAMETERS_SIZE: u16 = size_of::<io_uring_params>() as u16;

const PARAMETERS: Arg = value(|p, addr| {
    let Some(asked) = p.fetch(addr, PARAMETERS_SIZE.into()) else { return };
    p.text("{").members(ASKED, asked).turn_to_exit();
    if let Some(given) = p.peek(addr, PARAMETERS_SIZE.into()).filter(|_| p.succeeded()) {
        p.members(GIVEN, given);
    }
    p.text("}");
})
.needs(&[
    Need::fixed(PARAMETERS_SIZE),
    Need::fixed(PARAMETERS_SIZE).at_exit(),
    Need::stored_descriptors(24, 1),
]);

/// A signal mask, or a struct that has a timeout too.
const WAIT_ARGUMENT: Arg = value(|p, addr| {
    const EXTENDED: Arg =
        record(fields! { sigmask: u64 = PTR, sigmask_sz: u32, _: u32, ts: u64 = TIMESPEC });
    match p.arg(5) {
        8 => p.format(&SIGSET, addr),
        24 if p.arg(3) as u32 & IORING_ENTER_EXT_ARG != 0 => p.format(&EXTENDED, addr),
        _ => p.address(addr),
    };
})
.needs(&[Need::sized(5, 24), Need::fixed(16).behind_field(16)]);

const BUFFERS: Arg = value(|p, addr| ranges(p, addr, p.count(3))).needs(&[Need::array(3, 16)]);
const FILES: Arg = value(show!(|p, addr| p.values((addr, p.count(3), 4), &FD)))
    .needs(&[Need::array(3, 4), Need::descriptors(3, 4, 0)]);

const FILE_OR_GAP: Arg = value(|p, fd| {
    match fd as i32 {
        IORING_REGISTER_FILES_SKIP => {
            p.numbered(&names!("": IORING_REGISTER_FILES_SKIP), fd as i32)
        }
        fd => p.descriptor(fd),
    };
});
const FILES_UPDATE: Arg = record(fields! {
    offset: u32, resv: u32 = HEX => UnlessZero,
    fds: u64 = value(show!(|p, addr| p.values((addr, p.count(3), 4), &FILE_OR_GAP))),
})
.needs(&[Need::array(3, 4).behind_field(8)]);

/// Descriptors or iovecs, according to the operation.
const DATA_OF_RESOURCES: Arg = value(|p, addr| {
    let (count, operation) = (p.field("nr"), p.arg(1) as u32);
    if operation == IORING_REGISTER_FILES2 as u32 {
        p.values((addr, count, 4), &FD);
    } else if operation == IORING_REGISTER_FILES_UPDATE2 as u32 {
        p.values((addr, count, 4), &FILE_OR_GAP);
    } else {
        ranges(p, addr, count);
    }
});
const TAGS: Arg = value(show!(|p, addr| p.values((addr, p.field("nr"), 8), &HEX)));

/// What a struct points to that has its count, its data and its tags at these offsets.
const fn resources(count: u8, data: u8, tags: u8) -> [Need; 4] {
    [
        Need::sized(3, LARGEST_STRUCT),
        Need::array(UNCOUNTED, 4).behind_field(data).counted_by_field(count),
        Need::array(UNCOUNTED, 16).behind_field(data).counted_by_field(count),
        Need::array(UNCOUNTED, 8).behind_field(tags).counted_by_field(count),
    ]
}

const RESOURCES: Arg = value(|p, addr| {
    const FIELDS: Fields = fields! {
        nr: u32, flags: u32 = flags(&SPARSE), resv2: u64 = HEX => UnlessZero,
        data: u64 = DATA_OF_RESOURCES, tags: u64 = TAGS,
    };
    p.extensible(FIELDS, addr, p.count(3), 32);
})
.needs(&resources(0, 16, 24));
const UPDATE: Arg = value(|p, addr| {
    const FIELDS: Fields = fields! {
        offset: u32, resv: u32 = HEX => UnlessZero, data: u64 = DATA_OF_RESOURCES, tags: u64 = TAGS,
        nr: u32, resv2: u32 = HEX => UnlessZero,
    };
    p.extensible(FIELDS, addr, p.count(3), 32);
})
.needs(&resources(24, 8, 16));

const PROBE: Arg = value(|p, addr| {
    const HEAD: Fields = fields! {
        last_op: u8 = numbered(&OPCODES), ops_len: u8, resv: u16 = HEX => UnlessZero,
        resv2: [u32; 3] = HEX => UnlessZero,
    };
    const OPERATION: Fields = fields! {
        op: u8 = numbered(&OPCODES), resv: u8 = HEX => UnlessZero, flags: u16 = flags(&SUPPORT),
        resv2: u32 = HEX => UnlessZero,
    };
    // The struct is passed in empty, and comes back filled.
    let Some(head) = p.turn_to_exit().fetch(addr, 16) else { return };
    let count = p.count(3).min(head.at::<u8>(1).into());
    p.text("{").members(HEAD, head).text(", ops=");
    p.records(addr.wrapping_add(16), count, OPERATION).text("}");
})
.needs(&[Need::loose(16 + 256 * 8).at_exit()]);

const RESTRICTION: Fields = fields! {
    opcode: u16 = choice(&RESTRICTIONS),
    subject: u8 = merged(|p, s| {
        match p.field("opcode") {
            0 => p.text(", register_op=").choice(&REGISTER, s.uint()),
            1 => p.text(", sqe_op=").choice(&OPCODES, s.uint()),
            2 | 3 => p.text(", sqe_flags=").flags(&ENTRY_FLAGS, s.uint()),
            _ => p.text(" /* op: ").hex(s.uint()).text(" */"),
        };
    }),
    resv: u8 = HEX => UnlessZero,
    resv2: [u32; 3] = HEX => UnlessZero,
};

const WORKERS: Arg = value(|p, addr| {
    let write = |p: &mut Printer| {
        let mut kinds = 0..;
        p.array((addr, p.count(3), 4), |p, most| {
            p.text("[")
                .numbered(&WORKER_KINDS, kinds.next().unwrap_or(0))
                .text("]=")
                .number(most.u32(0));
        });
    };
    write(p);
    if p.peek(addr, 4).is_some() && p.turn_to_exit().succeeded() {
        write(p.text(" => "));
    }
})
.needs(&[Need::array(3, 4), Need::array(3, 4).at_exit()]);

const NEW_RINGS: Arg =
    records(3, fields! { offset: u32 = UID, resv: u32 = HEX => UnlessZero, data: u64 = FD });
const OLD_RING: Fields =
    fields! { offset: u32, resv: u32 = HEX => UnlessZero, data: u64 = HEX => UnlessZero };
const BUFFER_RING: Fields = fields! {
    ring_addr: u64 = PTR, ring_entries: u32, bgid: u16, pad: u16 = HEX => UnlessZero,
    resv: [u64; 3] = HEX => UnlessZero,
};
