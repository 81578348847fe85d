//! System V's shared memory, semaphores and message queues, and POSIX's message queues.

use super::file::OPEN_FLAGS;
use super::memory::split_huge;
use super::prelude::*;
use super::time::{SIGEVENT, TIMESPEC};
use crate::abi::Arch;

calls! {
    shmget(KEY, ULONG, SEGMENT_FLAGS) [IPC];
    shmat(INT, PTR, flags(&ATTACH)) -> HEX [IPC MEMORY];
    shmdt(PTR) [IPC MEMORY];
    shmctl(INT, SHM_OP, SHM_ARGUMENT) [IPC];
    semget(KEY, INT, CREATION) [IPC];
    semop(INT, SEMAPHORE_CHANGES, UINT) [IPC];
    semtimedop(INT, SEMAPHORE_CHANGES, UINT, TIMESPEC) [IPC];
    semctl(INT, INT, SEM_OP, SEM_ARGUMENT) [IPC];
    msgget(KEY, CREATION) [IPC];
    msgsnd(INT, MESSAGE, ULONG, flags(&MESSAGE_FLAGS)) [IPC];
    msgrcv(INT, out(MESSAGE), ULONG, LONG, flags(&MESSAGE_FLAGS)) [IPC];
    msgctl(INT, MSG_OP, MSG_ARGUMENT) [IPC];
    mq_open(PATH, OPEN_FLAGS, QUEUE_MODE, NEW_QUEUE) -> FD [DESC];
    mq_unlink(PATH);
    mq_timedsend(FD, DATA, ULONG, UINT, TIMESPEC) [DESC];
    mq_timedreceive(FD, DATA_OUT, ULONG, out(UINT_PTR), TIMESPEC) [DESC];
    mq_notify(FD, SIGEVENT) [DESC];
    mq_getsetattr(FD, QUEUE, out(QUEUE)) [DESC];
}

const KEY: Arg = choice(&names!("" in libc: IPC_PRIVATE));
const CREATE: Names = names!("" in libc: IPC_CREAT IPC_EXCL IPC_NOWAIT);
const SEGMENT: Names = names!("" in libc: IPC_CREAT IPC_EXCL SHM_HUGETLB SHM_NORESERVE);
const ATTACH: Names = names!("SHM_???" in libc: SHM_RDONLY SHM_RND SHM_REMAP SHM_EXEC=0x8000);
const MESSAGE_FLAGS: Names = names!("MSG_???" in libc: MSG_NOERROR MSG_EXCEPT MSG_COPY=0x4000
    IPC_NOWAIT);
const SHM_OPS: Names = names!("SHM_???" in libc: IPC_RMID IPC_SET IPC_STAT IPC_INFO SHM_LOCK
    SHM_UNLOCK SHM_STAT=13 SHM_INFO=14 SHM_STAT_ANY=15);
const SEM_OPS: Names = names!("SEM_???" in libc: IPC_RMID IPC_SET IPC_STAT IPC_INFO GETPID GETVAL
    GETALL GETNCNT GETZCNT SETVAL SETALL SEM_STAT SEM_INFO SEM_STAT_ANY);
const MSG_OPS: Names = names!("MSG_???" in libc: IPC_RMID IPC_SET IPC_STAT IPC_INFO MSG_STAT
    MSG_INFO MSG_STAT_ANY=13);
/// A flag in an operation, which asks for the newer structs where there are older ones.
const IPC_64: u32 = 0x100;

const SHM_OP: Arg = value(|p, op| operation(p, &SHM_OPS, op as u32));
const SEM_OP: Arg = value(|p, op| operation(p, &SEM_OPS, op as u32));
const MSG_OP: Arg = value(|p, op| operation(p, &MSG_OPS, op as u32));

fn operation(p: &mut Printer, names: &Names, op: u32) {
    if op & IPC_64 != 0 {
        p.symbolic(IPC_64, |p| p.text("IPC_64")).text("|");
    }
    p.choice(names, op & !IPC_64);
}

const CREATION: Arg = value(|p, value| {
    let bits = value as u32;
    if bits & !0o777 != 0 {
        p.flags(&CREATE, bits & !0o777).text("|");
    }
    p.octal(bits & 0o777);
});

const SEGMENT_FLAGS: Arg = value(|p, value| {
    let (bits, huge) = split_huge(value);
    if bits & !0o777 != 0 {
        p.flags(&SEGMENT, bits & !0o777).text("|");
    }
    if huge != 0 {
        p.number(huge).text("<<").either(|p| p.text("26"), |p| p.text("SHM_HUGE_SHIFT")).text("|");
    }
    p.octal(bits & 0o777);
});

const PERMISSIONS: Arg = inline(|p, s| {
    p.text("{").members(OWNER, s);
    p.members(fields! { key: u32, _: [u32; 2], cuid: u32 = UID, cgid: u32 = UID }, s).text("}");
});
const OWNER: Fields =
    fields! { _: u32, uid: u32 = UID, gid: u32 = UID, _: [u32; 2], mode: u32 = MODE };

/// The structs that the operations of one of the three `ctl` calls take.
struct Structs {
    operations: Names,
    /// The fields that `IPC_SET` takes.
    settings: Fields,
    status: Fields,
    limits: Fields,
    usage: Fields,
}

const SEGMENTS: Structs = Structs {
    operations: SHM_OPS,
    settings: fields! { shm_perm: [u64; 6] = nested(OWNER), _: [u64; 8] },
    status: fields! {
        shm_perm: [u64; 6] = PERMISSIONS, shm_segsz: u64,
        // The fields are shown in another order than they lie in.
        rest: [u64; 7] = merged(|p, s| {
            p.members(fields! { shm_cpid: i32 = TASK, shm_lpid: i32 = TASK, shm_nattch: u64 }, s.skip(24));
            p.counts(s, &["shm_atime", "shm_dtime", "shm_ctime"]);
        }),
    },
    limits: fields! { shmmax: u64, shmmin: u64, shmmni: u64, shmseg: u64, shmall: u64 },
    usage: fields! {
        used_ids: i32, shm_tot: u64, shm_rss: u64, shm_swp: u64, swap_attempts: u64, swap_successes: u64,
    },
};
const SEMAPHORE_LIMITS: Fields = fields! {
    semmap: i32, semmni: i32, semmns: i32, semmnu: i32, semmsl: i32, semopm: i32, semume: i32,
    semusz: i32, semvmx: i32, semaem: i32,
};
const SEMAPHORES: Structs = Structs {
    operations: SEM_OPS,
    settings: fields! { sem_perm: [u64; 6] = nested(OWNER), _: [u64; 7] },
    status: fields! {
        sem_perm: [u64; 6] = PERMISSIONS, sem_otime: u64,
        rest: [u64; 4] = merged(|p, s| {
            // x86-64 has a spare word after each time.
            let [changed, count] = if p.abi().arch == Arch::X86_64 { [8, 24] } else { [0, 8] };
            p.text(", sem_ctime=").number(s.u64(changed)).text(", sem_nsems=").number(s.u64(count));
        }),
    },
    limits: SEMAPHORE_LIMITS,
    usage: SEMAPHORE_LIMITS,
};
const QUEUE_LIMITS: Fields = fields! {
    msgpool: i32, msgmap: i32, msgmax: i32, msgmnb: i32, msgmni: i32, msgssz: i32, msgtql: i32, msgseg: u16,
};
const QUEUES: Structs = Structs {
    operations: MSG_OPS,
    settings: fields! { msg_perm: [u64; 6] = nested(OWNER), _: [u64; 5], msg_qbytes: u64 },
    status: fields! {
        msg_perm: [u64; 6] = PERMISSIONS, msg_stime: u64, msg_rtime: u64, msg_ctime: u64, _: u64,
        msg_qnum: u64, msg_qbytes: u64, msg_lspid: i32 = TASK, msg_lrpid: i32 = TASK,
    },
    limits: QUEUE_LIMITS,
    usage: QUEUE_LIMITS,
};

const ANY_STRUCT: &[Need] = &[Need::loose(120), Need::loose(120).at_exit()];
const SHM_ARGUMENT: Arg = value(|p, addr| argument(p, &SEGMENTS, p.arg(1), addr)).needs(ANY_STRUCT);
const SEM_ARGUMENT: Arg =
    value(|p, addr| argument(p, &SEMAPHORES, p.arg(2), addr)).needs(ANY_STRUCT);
const MSG_ARGUMENT: Arg = value(|p, addr| argument(p, &QUEUES, p.arg(1), addr)).needs(ANY_STRUCT);

fn argument(p: &mut Printer, structs: &Structs, op: u64, addr: u64) {
    let kind = match structs.operations.get((op as u32 & !IPC_64).into()).unwrap_or_default() {
        "IPC_SET" => record(structs.settings),
        "IPC_INFO" => out(record(structs.limits)),
        name if name.ends_with("_INFO") => out(record(structs.usage)),
        name if name.contains("_STAT") => out(record(structs.status)),
        _ => PTR,
    };
    p.write(&kind, addr);
}

const SEMAPHORE_CHANGES: Arg = records(
    2,
    fields! {
        sem_num: u16, sem_op: i16, sem_flg: u16 = flags(&names!("SEM_???" in libc: SEM_UNDO
            IPC_NOWAIT)),
    },
);

const MESSAGE: Arg = value(|p, addr| {
    if let Some(kind) = p.fetch(addr, 8) {
        p.text("{mtype=").number(kind.i64(0)).text(", mtext=");
        p.data(addr.wrapping_add(8), p.arg(2)).text("}");
    }
})
.needs(&[Need::new(Shape::Array, Amount::Exactly(1), Amount::PastLimit(8))]);

const QUEUE: Arg = record(fields! {
    mq_flags: u64 = long_flags(&names!("O_???" in libc: O_NONBLOCK)), mq_maxmsg: i64, mq_msgsize: i64, mq_curmsgs: i64, _: [u64; 4],
});
const QUEUE_MODE: Arg =
    value(|p, mode| if creates(p) { p.format(&MODE, mode).end() } else { p.omit() });
const NEW_QUEUE: Arg = value(|p, addr| {
    const WISHES: Arg = record(fields! {
        mq_flags: u64 = HEX, mq_maxmsg: i64, mq_msgsize: i64, mq_curmsgs: i64, _: [u64; 4],
    });
    if creates(p) { p.format(&WISHES, addr).end() } else { p.omit() }
})
.needs(&[Need::fixed(64)]);

fn creates(p: &Printer) -> bool {
    p.arg(1) as i32 & libc::O_CREAT != 0
}
