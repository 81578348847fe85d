//! The probes that the kernel may preempt, each in two forms. The tracer loads one of them.
//!
//! A BTF tracepoint is the cheaper. But since Linux 7.0 its program runs with preemption on, and
//! while one task is preempted there, all others on that CPU skip it (see `misses`). perf runs a
//! tracepoint's programs with preemption off, so that form loses nothing.

use aya_ebpf::macros::{btf_tracepoint, tracepoint};
use aya_ebpf::programs::{BtfTracePointContext, TracePointContext};

use crate::{exec, lifecycle, syscalls};

/// If a program returns zero, perf hides the event from everyone else who is recording it.
const PASS_ON: u32 = 1;

macro_rules! in_both_forms {
    ($($tracepoint:literal: $btf:ident, $perf:ident => $probe:path;)*) => {$(
        #[btf_tracepoint(function = $tracepoint)]
        fn $btf(_: BtfTracePointContext) -> u32 {
            $probe();
            0
        }

        #[tracepoint]
        fn $perf(_: TracePointContext) -> u32 {
            $probe();
            PASS_ON
        }
    )*};
}

in_both_forms! {
    "sys_enter": sys_enter, perf_sys_enter => syscalls::enter;
    "sys_exit": sys_exit, perf_sys_exit => syscalls::exit;
    "sched_process_exec": sched_process_exec, perf_sched_process_exec => exec::executed;
    "sched_process_exit": sched_process_exit, perf_sched_process_exit => lifecycle::ending;
}
