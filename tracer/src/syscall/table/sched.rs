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
    getpriority(choice(&TARGETS), INT);
    setpriority(choice(&TARGETS), INT, INT);
    getcpu(out(UINT_PTR), out(UINT_PTR), PTR);
}

const POLICIES: Names = names!("SCHED_???": SCHED_OTHER=0 SCHED_FIFO SCHED_RR SCHED_BATCH
    SCHED_ISO=4 SCHED_IDLE SCHED_DEADLINE SCHED_EXT);
const TARGETS: Names = names!("PRIO_???": PRIO_PROCESS PRIO_PGRP PRIO_USER);

const POLICY_RESULT: Arg = value(show!(|p, policy| p.named_result(&POLICIES, policy)));

/// The size of libc's `cpu_set_t`.
const LARGEST_SET: u16 = 128;

const CPUS: Arg =
    value(|p, addr| cpus(p, addr, p.arg(1) as u32)).needs(&[Need::sized(1, LARGEST_SET)]);
const CPUS_OUT: Arg = out(value(|p, addr| cpus(p, addr, p.returned() as u32)))
    .needs(&[Need::sized(RETURN_VALUE, LARGEST_SET)]);

fn cpus(p: &mut Printer, addr: u64, len: u32) {
    if let Some(set) = p.fetch(addr, len.min(LARGEST_SET.into()) as usize) {
        p.text("[").join(" ", set.ones(), show!(|p, cpu| p.number(cpu)));
        p.text_if(len > LARGEST_SET.into(), " ...").text("]");
    }
}
