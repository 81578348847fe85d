//! Futexes, and the per-thread lists and areas that libc registers beside them.

use linux_raw_sys::general::*;

use super::prelude::*;
use super::time::{CLOCK, TIMESPEC};
use crate::futex::{COMMAND_MASK, ROBUST_LIST32, ROBUST_UNLOCK};

calls! {
    futex(PTR, OP, UINT, PTR, PTR, HEX32) [FUTEX] or OPERATIONS;
    futex_waitv(WAITERS, UINT, HEX32, TIMESPEC, CLOCK) [FUTEX];
    futex_wake(PTR, BITSET, INT, flags(&WORD)) [FUTEX];
    futex_wait(PTR, ULONG, BITSET, flags(&WORD), TIMESPEC, CLOCK) [FUTEX];
    futex_requeue(PAIR_OF_WAITERS, HEX32, INT, INT) [FUTEX];
    set_robust_list(PTR, ULONG) [FUTEX];
    get_robust_list(TASK, out(PTR_PTR), out(ULONG_PTR)) [FUTEX];
    set_tid_address(HEX) -> TASK;
    rseq(HEX, HEX, HEX, HEX);
}

const OPERATIONS: Cases = cases! {
    arg 1 & COMMAND_MASK;
    FUTEX_WAIT => (PTR, OP, UINT, TIMESPEC);
    FUTEX_WAKE | FUTEX_FD => (PTR, OP, UINT);
    FUTEX_WAIT_BITSET => (PTR, OP, UINT, TIMESPEC, UNUSED, BITSET);
    FUTEX_WAKE_BITSET => (PTR, OP, UINT, UNUSED, UNUSED, BITSET);
    FUTEX_REQUEUE => (PTR, OP, UINT, UINT, PTR);
    FUTEX_CMP_REQUEUE | FUTEX_CMP_REQUEUE_PI => (PTR, OP, UINT, UINT, PTR, UINT);
    FUTEX_WAKE_OP => (PTR, OP, UINT, UINT, PTR, WAKE_OP);
    FUTEX_LOCK_PI | FUTEX_LOCK_PI2 => (PTR, OP, UNUSED, TIMESPEC);
    FUTEX_UNLOCK_PI | FUTEX_TRYLOCK_PI => (PTR, OP);
    FUTEX_WAIT_REQUEUE_PI => (PTR, OP, UINT, TIMESPEC, PTR);
};

const COMMANDS: Names = names!("FUTEX_???": FUTEX_WAIT FUTEX_WAKE FUTEX_FD FUTEX_REQUEUE
    FUTEX_CMP_REQUEUE FUTEX_WAKE_OP FUTEX_LOCK_PI FUTEX_UNLOCK_PI FUTEX_TRYLOCK_PI FUTEX_WAIT_BITSET
    FUTEX_WAKE_BITSET FUTEX_WAIT_REQUEUE_PI FUTEX_CMP_REQUEUE_PI FUTEX_LOCK_PI2);
const CHANGES: Names = names!("FUTEX_OP_???": FUTEX_OP_SET FUTEX_OP_ADD FUTEX_OP_OR FUTEX_OP_ANDN
    FUTEX_OP_XOR);
const TESTS: Names = names!("FUTEX_OP_CMP_???": FUTEX_OP_CMP_EQ FUTEX_OP_CMP_NE FUTEX_OP_CMP_LT
    FUTEX_OP_CMP_LE FUTEX_OP_CMP_GT FUTEX_OP_CMP_GE);
const WORD: Names = names!("FUTEX_???": FUTEX_32 FUTEX_PRIVATE_FLAG);
const BITSET: Arg = choice(&names!("": FUTEX_BITSET_MATCH_ANY));

const OP: Arg = value(|p, value| {
    let op = value as u32;
    let command = op & COMMAND_MASK;
    let realtime = op & FUTEX_CLOCK_REALTIME != 0;
    let takes_clock = matches!(command, FUTEX_WAIT | FUTEX_WAIT_BITSET | FUTEX_WAIT_REQUEUE_PI);
    match COMMANDS.get(command.into()).filter(|_| takes_clock || !realtime) {
        Some(name) => p.symbolic(op, |p| {
            p.text(name)
                .text_if(op & FUTEX_PRIVATE_FLAG != 0, "_PRIVATE")
                .text_if(realtime, "|FUTEX_CLOCK_REALTIME")
                .text_if(op & ROBUST_UNLOCK != 0, "|FUTEX_ROBUST_UNLOCK")
                .text_if(op & ROBUST_LIST32 != 0, "|FUTEX_ROBUST_LIST32")
        }),
        None => p.unnamed(&COMMANDS, op.into()),
    };
});

const WAKE_OP: Arg = value(|p, op| {
    let field = |p: &mut Printer, names: &Names, value: u64, shift: &str| {
        match names.get(value) {
            Some(name) => p.text(name).text(shift),
            None => p.hex(value).text(shift).comment(names.unknown),
        };
    };
    p.text_if(op >> 31 & 1 != 0, "FUTEX_OP_OPARG_SHIFT<<28|");
    field(p, &CHANGES, op >> 28 & 7, "<<28");
    p.text("|").hex(op >> 12 & 0xfff).text("<<12|");
    field(p, &TESTS, op >> 24 & 0xf, "<<24");
    p.text("|").hex(op & 0xfff);
});

const WAITER: Fields = fields! {
    val: u64 = HEX, uaddr: u64 = PTR, flags: u32 = flags(&WORD), __reserved: u32 = HEX => UnlessZero,
};
const WAITERS: Arg = records(1, WAITER).public(Public::Numbers);
const PAIR_OF_WAITERS: Arg = value(show!(|p, addr| p.records(addr, 2, WAITER)))
    .needs(&[Need::fixed(48)])
    .public(Public::Numbers);
