//! A `siginfo_t` as text. Which of its fields mean anything depends on the signal and the code.

use std::borrow::Cow;

use linux_raw_sys::general::*;
use tracer_record::{Name, SigInfo, Snippets, Sysno, Tid};
use zerocopy::IntoBytes;

use super::errno::known_errno_name;
use super::names::{Names, names};
use super::numbers::native_name;
use super::printer::{Bytes, Layout, Printer, Text};
use super::{Call, Style};
use crate::abi::Abi;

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
pub(super) const AUDIT_ARCH: Names =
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
pub fn write_siginfo(out: &mut String, info: &SigInfo, style: Style, tasks: &[(Tid, Name)]) {
    let no_call = Call {
        nr: Sysno::Native(u32::MAX),
        args: [0; 6],
        entry: Snippets::default(),
        exit: None,
        tampering: Default::default(),
    };
    siginfo(&mut Printer::new(out, &mut Layout::default(), &no_call, style, tasks), info);
}

pub(super) fn siginfo(out: &mut Printer, info: &SigInfo) {
    if info.signo() == 0 {
        return out.text("{}").end();
    }
    let fields = Bytes(info.0.as_bytes());
    out.text("{si_signo=").signal(info.signo()).text(", si_code=");
    match known_code_name(info) {
        Some(name) => out.symbolic(info.code() as u32, |out| out.text(name)),
        None => out.hex(info.code() as u32),
    };
    if fields.u32(4) != 0 {
        error_number(out.text(", si_errno="), fields.u32(4));
    }
    // The kernel's own codes are positive. The union of further fields begins at byte 16.
    if info.code() <= 0 {
        from_program(out, info.code(), fields.skip(16));
    } else {
        from_kernel(out, info, fields.skip(16));
    }
    out.text("}");
}

pub(super) fn error_number(out: &mut Printer, errno: u32) {
    match known_errno_name(errno as i32) {
        Some(name) => out.either(|out| out.number(errno), |out| out.text(name)),
        None => out.number(errno),
    };
}

/// The number of a call, as seccomp and ptrace give it with its architecture.
pub(super) fn call_number(out: &mut Printer, number: u64, arch: u32) {
    let call = Abi::with_audit(arch).zip(number.try_into().ok()).map(|(abi, it)| (abi.call)(it));
    match if let Some(Sysno::Native(known)) = call { native_name(known) } else { None } {
        Some(name) => out.either(|out| out.number(number), |out| out.text("__NR_").text(name)),
        None => out.number(number),
    };
}

fn from_program(out: &mut Printer, code: i32, fields: Bytes) {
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

fn from_kernel(out: &mut Printer, info: &SigInfo, fields: Bytes) {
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
                    out.text(", si_addr_lsb=").hex(fields.at::<u16>(8));
                }
                _ => {}
            }
        }
        (SIGIO, POLL_IN..=POLL_HUP) => readiness(out, fields),
        (SIGIO, _) => {}
        (SIGSYS, _) => {
            out.text(", si_call_addr=").address(fields.u64(0)).text(", si_syscall=");
            call_number(out, fields.u32(8).into(), fields.u32(12));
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

fn sender<'p, 'a>(out: &'p mut Printer<'a>, fields: Bytes) -> &'p mut Printer<'a> {
    out.text(", si_pid=").task(fields.i32(0)).text(", si_uid=").id(fields.u32(4))
}

fn payload(out: &mut Printer, fields: Bytes) {
    out.text(", si_int=").number(fields.i32(8)).text(", si_ptr=").address(fields.u64(8));
}

fn readiness(out: &mut Printer, fields: Bytes) {
    out.text(", si_band=").number(fields.i64(0)).text(", si_fd=").descriptor(fields.i32(8));
}

/// A `clock_t`, which counts hundredths of a second.
pub(super) fn clock_ticks(out: &mut impl Text, ticks: u64) {
    out.number(ticks);
    if ticks != 0 && out.has_names() {
        out.text(" /* ").number(ticks / 100).text(".").text_if(ticks % 100 < 10, "0");
        out.number(ticks % 100).text(" s */");
    }
}
