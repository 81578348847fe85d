//! `prctl` and `arch_prctl`. Operations for other architectures are written in hexadecimal.

use linux_raw_sys::prctl::*;

use super::capability::CAPABILITIES;
use super::filter::{INSTRUCTIONS, SECCOMP_PROGRAM};
use super::prelude::*;

calls! {
    prctl(OP, HEX, HEX, HEX, HEX) [CREDS] or OPERATIONS;
    arch_prctl(choice(&ARCH), HEX) or ARCH_OPERATIONS;
}

const ARCH_SET_GS: u32 = 0x1001;
const ARCH_SET_FS: u32 = 0x1002;
const ARCH_SET_CPUID: u32 = 0x1012;
const ARCH_GET_FS: u32 = 0x1003;
const ARCH_GET_GS: u32 = 0x1004;
const ARCH_GET_CPUID: u32 = 0x1011;
const ARCH: Names = names!("ARCH_???": ARCH_SET_GS ARCH_SET_FS ARCH_GET_FS
    ARCH_GET_GS ARCH_GET_CPUID ARCH_SET_CPUID ARCH_GET_XCOMP_SUPP=0x1021
    ARCH_GET_XCOMP_PERM=0x1022 ARCH_REQ_XCOMP_PERM=0x1023 ARCH_GET_XCOMP_GUEST_PERM=0x1024
    ARCH_REQ_XCOMP_GUEST_PERM=0x1025 ARCH_MAP_VDSO_X32=0x2001 ARCH_MAP_VDSO_32=0x2002
    ARCH_MAP_VDSO_64=0x2003 ARCH_SHSTK_ENABLE=0x5001 ARCH_SHSTK_DISABLE=0x5002
    ARCH_SHSTK_LOCK=0x5003 ARCH_SHSTK_UNLOCK=0x5004 ARCH_SHSTK_STATUS=0x5005);

const OPERATIONS: Cases = cases! {
    arg 0 & u32::MAX;
    PR_SET_NAME => (OP, NAME);
    PR_GET_NAME => (OP, NAME_OUT);
    PR_SET_VMA => (OP, AREA, UNUSED, UNUSED, UNUSED);
    PR_SET_PDEATHSIG => (OP, value(death_signal));
    PR_GET_PDEATHSIG => (OP, SIGNAL_OUT);
    PR_SET_DUMPABLE => (OP, value(show!(|p, v| p.choice(&DUMPABLE, v))));
    PR_GET_DUMPABLE => (OP) -> DUMPABLE_RESULT;
    PR_GET_KEEPCAPS | PR_GET_TIMING | PR_GET_SECCOMP | PR_GET_TIMERSLACK => (OP);
    PR_TASK_PERF_EVENTS_DISABLE | PR_TASK_PERF_EVENTS_ENABLE => (OP);
    PR_SET_KEEPCAPS | PR_SET_TIMING | PR_SET_CHILD_SUBREAPER => (OP, ULONG);
    PR_SET_TIMERSLACK => (OP, LONG);
    PR_GET_CHILD_SUBREAPER => (OP, out(UINT_PTR));
    PR_GET_TID_ADDRESS => (OP, out(PTR_PTR));
    PR_SET_NO_NEW_PRIVS | PR_SET_THP_DISABLE | PR_SET_IO_FLUSHER => (OP, ULONG, HEX, HEX, HEX);
    PR_CAPBSET_READ | PR_CAPBSET_DROP => (OP, CAPABILITY);
    PR_CAP_AMBIENT => (OP, AMBIENT_OP, AMBIENT_CAPABILITY, HEX, HEX);
    PR_SET_SECUREBITS => (OP, long_flags(&SECURE));
    PR_GET_SECUREBITS => (OP) -> SECURE_RESULT;
    PR_SET_SECCOMP => (OP, SECCOMP, UNUSED, UNUSED, UNUSED);
    PR_SET_PTRACER => (OP, value(ptracer));
};

const OP: Arg = choice(&names!("PR_???": PR_SET_NAME PR_GET_NAME PR_SET_VMA PR_SET_PDEATHSIG
    PR_GET_PDEATHSIG PR_GET_DUMPABLE PR_SET_DUMPABLE PR_GET_UNALIGN PR_SET_UNALIGN PR_GET_KEEPCAPS
    PR_SET_KEEPCAPS PR_GET_FPEMU PR_SET_FPEMU PR_GET_FPEXC PR_SET_FPEXC PR_GET_TIMING PR_SET_TIMING
    PR_GET_ENDIAN PR_SET_ENDIAN PR_GET_SECCOMP PR_SET_SECCOMP PR_CAPBSET_READ PR_CAPBSET_DROP
    PR_GET_TSC PR_SET_TSC PR_GET_SECUREBITS PR_SET_SECUREBITS PR_SET_TIMERSLACK PR_GET_TIMERSLACK
    PR_TASK_PERF_EVENTS_DISABLE PR_TASK_PERF_EVENTS_ENABLE PR_MCE_KILL PR_MCE_KILL_GET PR_SET_MM
    PR_SET_CHILD_SUBREAPER PR_GET_CHILD_SUBREAPER PR_SET_NO_NEW_PRIVS PR_GET_NO_NEW_PRIVS
    PR_GET_TID_ADDRESS PR_SET_THP_DISABLE PR_GET_THP_DISABLE PR_MPX_ENABLE_MANAGEMENT
    PR_MPX_DISABLE_MANAGEMENT PR_SET_FP_MODE PR_GET_FP_MODE PR_CAP_AMBIENT PR_SVE_SET_VL
    PR_SVE_GET_VL PR_GET_SPECULATION_CTRL PR_SET_SPECULATION_CTRL PR_PAC_RESET_KEYS
    PR_SET_TAGGED_ADDR_CTRL PR_GET_TAGGED_ADDR_CTRL PR_SET_IO_FLUSHER PR_GET_IO_FLUSHER
    PR_SET_SYSCALL_USER_DISPATCH PR_PAC_SET_ENABLED_KEYS PR_PAC_GET_ENABLED_KEYS PR_SCHED_CORE
    PR_SME_SET_VL PR_SME_GET_VL PR_SET_MDWE PR_GET_MDWE PR_SET_MEMORY_MERGE PR_GET_MEMORY_MERGE
    PR_FUTEX_HASH PR_GET_AUXV PR_SET_PTRACER));
const DUMPABLE: Names =
    names!("SUID_DUMP_???": SUID_DUMP_DISABLE=0 SUID_DUMP_USER=1 SUID_DUMP_ROOT=2);
const AMBIENT: Names = names!("PR_CAP_AMBIENT_???": PR_CAP_AMBIENT_IS_SET PR_CAP_AMBIENT_RAISE
    PR_CAP_AMBIENT_LOWER PR_CAP_AMBIENT_CLEAR_ALL);
const SECURE: Names = names!("SECBIT_???": SECBIT_NOROOT=1 SECBIT_NOROOT_LOCKED=2
    SECBIT_NO_SETUID_FIXUP=4 SECBIT_NO_SETUID_FIXUP_LOCKED=8 SECBIT_KEEP_CAPS=16
    SECBIT_KEEP_CAPS_LOCKED=32 SECBIT_NO_CAP_AMBIENT_RAISE=64 SECBIT_NO_CAP_AMBIENT_RAISE_LOCKED=128);
const SECCOMP_MODES: Names = names!("SECCOMP_MODE_???": SECCOMP_MODE_DISABLED=0
    SECCOMP_MODE_STRICT=1 SECCOMP_MODE_FILTER=2);
const AREA_OPERATIONS: Names = names!("PR_SET_VMA_???": PR_SET_VMA_ANON_NAME);

/// The kernel's limits on the names of a thread and of a memory area, with the NUL.
const THREAD_NAME: u16 = 16;
const AREA_NAME: u16 = 80;

const NAME: Arg = value(|p, addr| {
    // The kernel reads no further, so a name that fills the field counts as cut.
    let most = usize::from(THREAD_NAME) - 1;
    let shown = p.limit().min(most);
    match p.peek(addr, most).filter(|name| !name.0.contains(&0)) {
        Some(name) => p.quoted(name.take(shown).0).text("..."),
        None => p.string(addr, shown),
    };
})
.needs(&[Need::string(Amount::Exactly(THREAD_NAME))]);
const NAME_OUT: Arg =
    out(value(show!(|p, addr| p.string(addr, p.limit().min(THREAD_NAME.into())))))
        .needs(NAME.needs);

const AREA: Arg = value(area_name)
    .needs(&[Need::string(Amount::Exactly(AREA_NAME)).of_arg(4)])
    .public(Public::StringAt(4));
const SECCOMP: Arg = value(seccomp).needs(&[Need::fixed(16).of_arg(2), INSTRUCTIONS.of_arg(2)]);
const SIGNAL_OUT: Arg = out(pointer_to(4, show!(|p, s| p.text("[").signal(s.i32(0)).text("]"))));
const AMBIENT_OP: Arg = value(show!(|p, v| p.choice(&AMBIENT, v)));
const CAPABILITY: Arg = value(show!(|p, v| p.choice(&CAPABILITIES, v)));
const AMBIENT_CAPABILITY: Arg = value(|p, v| {
    p.format(if matches!(p.arg(1), 1..=3) { &CAPABILITY } else { &HEX }, v);
});
const DUMPABLE_RESULT: Arg = value(show!(|p, v| p.named_result(&DUMPABLE, v)));
const SECURE_RESULT: Arg = value(show!(|p, v| p.flags_result("", &SECURE, v)));

fn remaining_in_hex(p: &mut Printer) {
    for value in [2, 3, 4].map(|index| p.arg(index)) {
        p.next_arg().hex(value);
    }
}

fn area_name(p: &mut Printer, operation: u64) {
    let [start, len, name] = [2, 3, 4].map(|index| p.arg(index));
    p.choice(&AREA_OPERATIONS, operation);
    match operation {
        0 => p
            .next_arg()
            .address(start)
            .next_arg()
            .number(len)
            .next_arg()
            .format(&STRING, name)
            .end(),
        _ => remaining_in_hex(p),
    }
}

fn seccomp(p: &mut Printer, mode: u64) {
    let program = p.arg(2);
    p.choice(&SECCOMP_MODES, mode);
    match mode {
        1 => {}
        2 => p.next_arg().format(&SECCOMP_PROGRAM, program).end(),
        _ => remaining_in_hex(p),
    }
}

fn death_signal(p: &mut Printer, signo: u64) {
    if signo > 128 {
        p.number(signo)
    } else {
        p.signal(signo as i32)
    };
}

fn ptracer(p: &mut Printer, pid: u64) {
    if pid as i32 == -1 {
        p.text("PR_SET_PTRACER_ANY")
    } else {
        p.task(pid as i32)
    };
}

const ARCH_OPERATIONS: Cases = cases! {
    arg 0 & u32::MAX;
    ARCH_GET_FS | ARCH_GET_GS => (choice(&ARCH), out(PTR_PTR));
    ARCH_SET_FS | ARCH_SET_GS | ARCH_SET_CPUID => (choice(&ARCH), HEX);
    ARCH_GET_CPUID => (choice(&ARCH));
};
