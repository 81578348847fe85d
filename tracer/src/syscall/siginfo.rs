//! A `siginfo_t` as text. Which of its fields mean anything depends on the signal and the code.

use std::borrow::Cow;

use linux_raw_sys::general::*;
use zerocopy::IntoBytes;

use super::errno::known_errno_name;
use super::name;
use super::names::{Names, names};
use super::printer::{Bytes, Text};
use crate::record::{SigInfo, Sysno};

const ANY: Names = names!("": SI_USER SI_KERNEL SI_QUEUE SI_TIMER SI_MESGQ SI_ASYNCIO SI_SIGIO
    SI_TKILL SI_DETHREAD SI_ASYNCNL);
const ILL: Names = names!("": ILL_ILLOPC ILL_ILLOPN ILL_ILLADR ILL_ILLTRP ILL_PRVOPC ILL_PRVREG
    ILL_COPROC ILL_BADSTK ILL_BADIADDR);
const FPE: Names = names!("": FPE_INTDIV FPE_INTOVF FPE_FLTDIV FPE_FLTOVF FPE_FLTUND FPE_FLTRES
    FPE_FLTINV FPE_FLTSUB FPE_FLTUNK FPE_CONDTRAP);
const SEGV: Names = names!("": SEGV_MAPERR SEGV_ACCERR SEGV_BNDERR SEGV_PKUERR SEGV_ACCADI
    SEGV_ADIDERR SEGV_ADIPERR SEGV_MTEAERR SEGV_MTESERR SEGV_CPERR);
const BUS: Names = names!("": BUS_ADRALN BUS_ADRERR BUS_OBJERR BUS_MCEERR_AR BUS_MCEERR_AO);
const TRAP: Names = names!("": TRAP_BRKPT TRAP_TRACE TRAP_BRANCH TRAP_HWBKPT TRAP_UNK TRAP_PERF);
const CHILD: Names =
    names!("": CLD_EXITED CLD_KILLED CLD_DUMPED CLD_TRAPPED CLD_STOPPED CLD_CONTINUED);
const POLL: Names = names!("": POLL_IN POLL_OUT POLL_MSG POLL_ERR POLL_PRI POLL_HUP);
const SYS: Names = names!("": SYS_SECCOMP SYS_USER_DISPATCH);
const AUDIT_ARCH: Names =
    names!("AUDIT_ARCH_???": AUDIT_ARCH_X86_64=0xc000_003e AUDIT_ARCH_I386=0x4000_0003);

fn known_code_name(info: &SigInfo) -> Option<&'static str> {
    let own = match info.signo() as u32 {
        SIGILL => &ILL,
        SIGFPE => &FPE,
        SIGSEGV => &SEGV,
        SIGBUS => &BUS,
        SIGTRAP => &TRAP,
        SIGCHLD => &CHILD,
        SIGIO => &POLL,
        SIGSYS => &SYS,
        _ => &ANY,
    };
    ANY.get(info.code() as u64).or_else(|| own.get(info.code() as u64))
}

pub fn signal_code_name(info: &SigInfo) -> Cow<'static, str> {
    known_code_name(info).map_or_else(|| format!("{:#x}", info.code()).into(), Cow::from)
}

/// `{si_signo=SIGSEGV, si_code=SEGV_MAPERR, si_addr=NULL}`
pub fn write_siginfo(out: &mut String, info: &SigInfo) {
    if info.signo() == 0 {
        return out.push_str("{}");
    }
    let fields = Bytes(info.0.as_bytes());
    out.text("{si_signo=").signal(info.signo()).text(", si_code=");
    match known_code_name(info) {
        Some(name) => out.text(name),
        None => out.hex(info.code() as u32),
    };
    match (fields.i32(4), known_errno_name(fields.i32(4))) {
        (0, _) => {}
        (_, Some(name)) => out.text(", si_errno=").text(name).end(),
        (errno, None) => out.text(", si_errno=").number(errno as u32).end(),
    }
    // The kernel's own codes are positive. The union of further fields begins at byte 16.
    if info.code() <= 0 {
        from_program(out, info.code(), fields.skip(16));
    } else {
        from_kernel(out, info, fields.skip(16));
    }
    out.push('}');
}

fn from_program(out: &mut String, code: i32, fields: Bytes) {
    match code {
        libc::SI_USER | libc::SI_TKILL => sender(out, fields).end(),
        libc::SI_TIMER => {
            out.text(", si_timerid=").hex(fields.u32(0));
            payload(out.text(", si_overrun=").number(fields.i32(4)), fields);
        }
        libc::SI_SIGIO => readiness(out, fields),
        _ if fields.u64(8) == 0 => sender(out, fields).end(),
        _ => payload(sender(out, fields), fields),
    }
}

fn from_kernel(out: &mut String, info: &SigInfo, fields: Bytes) {
    match (info.signo() as u32, info.code() as u32) {
        (SIGCHLD, code) => {
            sender(out, fields).text(", si_status=");
            if code == CLD_EXITED {
                out.number(fields.i32(8))
            } else {
                out.signal(fields.i32(8))
            };
            clock_ticks(out.text(", si_utime="), fields.u64(16));
            clock_ticks(out.text(", si_stime="), fields.u64(24));
        }
        (signal @ (SIGILL | SIGFPE | SIGSEGV | SIGBUS | SIGTRAP), code) => {
            out.text(", si_addr=").address(fields.u64(0));
            match (signal, code) {
                (SIGSEGV, SEGV_BNDERR) => {
                    out.text(", si_lower=").address(fields.u64(16));
                    out.text(", si_upper=").address(fields.u64(24));
                }
                (SIGSEGV, SEGV_PKUERR) => out.text(", si_pkey=").number(fields.u32(16)).end(),
                (SIGBUS, BUS_MCEERR_AR | BUS_MCEERR_AO) => {
                    out.text(", si_addr_lsb=").hex(fields.at::<i16>(8) as u32);
                }
                _ => {}
            }
        }
        (SIGIO, POLL_IN..=POLL_HUP) => readiness(out, fields),
        (SIGIO, _) => {}
        (SIGSYS, _) => {
            out.text(", si_call_addr=").address(fields.u64(0)).text(", si_syscall=");
            let call = name(Sysno::Native(fields.u32(8)));
            match (AUDIT_ARCH.get(fields.u32(12).into()), call) {
                (Some("AUDIT_ARCH_X86_64"), Cow::Borrowed(call)) => out.text("__NR_").text(call),
                _ => out.number(fields.u32(8)),
            };
            out.text(", si_arch=").choice(&AUDIT_ARCH, fields.u32(12));
        }
        _ => {
            if fields.u64(0) != 0 {
                sender(out, fields);
            }
            if fields.u64(8) != 0 {
                payload(out, fields);
            }
        }
    }
}

fn sender<'a>(out: &'a mut String, fields: Bytes) -> &'a mut String {
    out.text(", si_pid=").number(fields.i32(0)).text(", si_uid=").id(fields.u32(4))
}

fn payload(out: &mut String, fields: Bytes) {
    out.text(", si_int=").number(fields.i32(8)).text(", si_ptr=").address(fields.u64(8));
}

fn readiness(out: &mut String, fields: Bytes) {
    out.text(", si_band=").number(fields.i64(0)).text(", si_fd=").number(fields.i32(8));
}

/// A `clock_t`, which counts hundredths of a second.
pub(super) fn clock_ticks(out: &mut impl Text, ticks: u64) {
    out.number(ticks);
    if ticks != 0 {
        out.text(" /* ").number(ticks / 100).text(".").text_if(ticks % 100 < 10, "0");
        out.number(ticks % 100).text(" s */");
    }
}
