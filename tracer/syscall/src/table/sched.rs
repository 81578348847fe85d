//! Scheduling policy, priority and affinity.

use linux_raw_sys::general::*;

use super::prelude::*;
use super::time::TIMESPEC;

calls! {
    sched_yield() [SCHED];
    sched_setaffinity(TASK, UINT, CPUS) [SCHED];
    sched_getaffinity(TASK, UINT, CPUS_OUT) [SCHED];
    sched_setscheduler(TASK, choice(&POLICIES), INT_PTR) [SCHED];
    sched_getscheduler(TASK) -> POLICY_RESULT [SCHED];
    sched_setparam(TASK, INT_PTR) [SCHED];
    sched_getparam(TASK, out(INT_PTR)) [SCHED];
    sched_get_priority_max(choice(&POLICIES)) [SCHED];
    sched_get_priority_min(choice(&POLICIES)) [SCHED];
    sched_rr_get_interval(TASK, out(TIMESPEC)) [SCHED];
    sched_setattr(TASK, NEW_ATTRIBUTES, UINT) [SCHED];
    sched_getattr(TASK, OLD_ATTRIBUTES, UINT, UINT) [SCHED];
    getpriority(choice(&TARGETS), TARGET);
    setpriority(choice(&TARGETS), TARGET, INT);
    ioprio_get(choice(&IO_TARGETS), INT) -> IO_PRIORITY_RESULT;
    ioprio_set(choice(&IO_TARGETS), INT, IO_PRIORITY);
    getcpu(out(UINT_PTR), out(UINT_PTR), PTR);
}

const POLICIES: Names = names!("SCHED_???": SCHED_OTHER=0 SCHED_FIFO SCHED_RR SCHED_BATCH
    SCHED_ISO=4 SCHED_IDLE SCHED_DEADLINE SCHED_EXT);
const TARGETS: Names = names!("PRIO_???": PRIO_PROCESS PRIO_PGRP PRIO_USER);

const FLAGS: Names = names!("SCHED_FLAG_???": SCHED_FLAG_RESET_ON_FORK SCHED_FLAG_RECLAIM
    SCHED_FLAG_DL_OVERRUN SCHED_FLAG_KEEP_POLICY SCHED_FLAG_KEEP_PARAMS SCHED_FLAG_UTIL_CLAMP_MIN
    SCHED_FLAG_UTIL_CLAMP_MAX);
const IO_TARGETS: Names = names!("IOPRIO_WHO_???": IOPRIO_WHO_PROCESS=1 IOPRIO_WHO_PGRP=2
    IOPRIO_WHO_USER=3);
const IO_CLASSES: Names = names!("IOPRIO_CLASS_???": IOPRIO_CLASS_NONE=0 IOPRIO_CLASS_RT=1
    IOPRIO_CLASS_BE=2 IOPRIO_CLASS_IDLE=3);

const TARGET: Arg =
    value(show!(|p, id| p.format(if p.arg(0) as u32 == PRIO_USER { &INT } else { &TASK }, id)));

pub const IO_PRIORITY: Arg = value(|p, priority| {
    p.either(
        |p| p.number(priority as i32),
        |p| {
            p.text("IOPRIO_PRIO_VALUE(").choice(&IO_CLASSES, priority as u32 >> 13);
            p.text(", ").number(priority & 0x1fff).text(")")
        },
    );
});
const IO_PRIORITY_RESULT: Arg = value(|p, priority| {
    if p.number(priority).has_names() {
        p.aside(|p| p.with_names(|p| p.format(&IO_PRIORITY, priority)));
    }
});

const ATTRIBUTES: Fields = fields! {
    size: u32, sched_policy: u32 = choice(&POLICIES), sched_flags: u64 = long_flags(&FLAGS),
    sched_nice: i32, sched_priority: u32, sched_runtime: u64, sched_deadline: u64, sched_period: u64,
    sched_util_min: u32, sched_util_max: u32,
};
/// The sizes of the first `struct sched_attr`, and of the latest that we can name the fields of.
const LEAST: u32 = 48;
const KNOWN: u32 = 56;

fn attributes(p: &mut Printer, addr: u64, size: u32) {
    if let Some(s) = p.fetch(addr, if size >= KNOWN { KNOWN } else { LEAST } as usize) {
        p.text("{").members(ATTRIBUTES, s).text_if(size > KNOWN, ", ...").text("}");
    }
}

/// A kernel that finds the size wrong writes its own there.
const NEW_ATTRIBUTES: Arg = value(|p, addr| {
    let Some(size) = p.fetch(addr, 4).map(|head| head.u32(0)) else { return };
    match size {
        1..LEAST => p.text("{size=").number(size).text("}").end(),
        _ => attributes(p, addr, size),
    }
    if let Some(wanted) = p.peek_exit(addr, 4).map(|head| head.u32(0)).filter(|&it| it != size) {
        p.text(" => {size=").number(wanted).text("}");
    }
})
.needs(&[Need::fixed(KNOWN as u16), Need::fixed(4).at_exit()]);
const OLD_ATTRIBUTES: Arg = out(value(|p, addr| attributes(p, addr, (p.arg(2) as u32).min(KNOWN))))
    .needs(&[Need::sized(2, KNOWN as u16)]);

const POLICY_RESULT: Arg = value(show!(|p, policy| p.named_result(&POLICIES, policy)));

/// The size of libc's `cpu_set_t`.
const LARGEST_SET: u16 = 128;

const CPUS: Arg =
    value(|p, addr| cpus(p, addr, p.arg(1) as u32)).needs(&[Need::sized(1, LARGEST_SET)]);
pub const CPUS_OF_RING: Arg =
    value(|p, addr| cpus(p, addr, p.arg(3) as u32)).needs(&[Need::sized(3, LARGEST_SET)]);
const CPUS_OUT: Arg = out(value(|p, addr| cpus(p, addr, p.returned() as u32)))
    .needs(&[Need::sized(RETURN_VALUE, LARGEST_SET)])
    .public(Public::Numbers);

fn cpus(p: &mut Printer, addr: u64, len: u32) {
    if let Some(set) = p.fetch(addr, len.min(LARGEST_SET.into()) as usize) {
        p.text("[").join(" ", set.ones(), show!(|p, cpu| p.number(cpu)));
        p.text_if(len > LARGEST_SET.into(), " ...").text("]");
    }
}
