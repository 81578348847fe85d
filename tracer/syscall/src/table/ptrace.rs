//! Looking into another process: `ptrace`, its memory, and comparing what two processes share.

use linux_raw_sys::ptrace::*;
use tracer_record::SigInfo;

use super::io::{BUFFERS, BUFFERS_OUT, ranges};
use super::prelude::*;
use super::registers::{ARM64_REGISTERS, FLOAT_REGISTERS, REGISTERS};
use super::signal::{SIGINFO, sigset};
use crate::abi::Arch;
use crate::siginfo::{AUDIT_ARCH, call_number, error_number, siginfo};

calls! {
    ptrace(REQUEST, TASK, PTR, PTR) or REQUESTS;
    process_vm_readv(TASK, BUFFERS_OUT, ULONG, REMOTE, ULONG, ULONG);
    process_vm_writev(TASK, BUFFERS, ULONG, REMOTE, ULONG, ULONG);
    kcmp(TASK, TASK, choice(&COMPARISONS), FIRST_INDEX, SECOND_INDEX);
}

// Only x86-64 has these.
const PTRACE_GETREGS: u32 = 12;
const PTRACE_SETREGS: u32 = 13;
const PTRACE_GETFPREGS: u32 = 14;
const PTRACE_SETFPREGS: u32 = 15;
const PTRACE_SINGLEBLOCK: u32 = 33;

const REQUESTS: Cases = cases! {
    arg 0 & u32::MAX;
    PTRACE_TRACEME => (REQUEST);
    PTRACE_ATTACH | PTRACE_INTERRUPT | PTRACE_KILL | PTRACE_LISTEN => (REQUEST, TASK);
    PTRACE_PEEKTEXT | PTRACE_PEEKDATA => (REQUEST, TASK, PTR, out(PTR_PTR));
    PTRACE_POKETEXT | PTRACE_POKEDATA => (REQUEST, TASK, PTR, HEX);
    PTRACE_PEEKUSR => (REQUEST, TASK, USER_OFFSET, out(PTR_PTR));
    PTRACE_POKEUSR => (REQUEST, TASK, USER_OFFSET, HEX);
    PTRACE_CONT | PTRACE_DETACH | PTRACE_SYSCALL | PTRACE_SINGLESTEP | PTRACE_SINGLEBLOCK
        | PTRACE_SYSEMU | PTRACE_SYSEMU_SINGLESTEP => (REQUEST, TASK, PTR, SIGNAL);
    PTRACE_SEIZE | PTRACE_SETOPTIONS => (REQUEST, TASK, PTR, long_flags(&OPTIONS));
    PTRACE_GETREGS => (REQUEST, TASK, UNUSED, out(record(REGISTERS)));
    PTRACE_SETREGS => (REQUEST, TASK, UNUSED, record(REGISTERS));
    PTRACE_GETFPREGS => (REQUEST, TASK, UNUSED, out(record(FLOAT_REGISTERS)));
    PTRACE_SETFPREGS => (REQUEST, TASK, UNUSED, record(FLOAT_REGISTERS));
    PTRACE_GETREGSET | PTRACE_SETREGSET => (REQUEST, TASK, choice(&NOTES), REGISTER_SET);
    PTRACE_GETEVENTMSG => (REQUEST, TASK, PTR, out(ULONG_PTR));
    PTRACE_GETSIGINFO => (REQUEST, TASK, PTR, out(SIGINFO));
    PTRACE_SETSIGINFO => (REQUEST, TASK, PTR, SIGINFO);
    PTRACE_PEEKSIGINFO => (REQUEST, TASK, record(QUEUE_RANGE), QUEUED_SIGNALS);
    PTRACE_GETSIGMASK => (REQUEST, TASK, ULONG, out(sigset::<2>()));
    PTRACE_SETSIGMASK => (REQUEST, TASK, ULONG, sigset::<2>());
    PTRACE_SECCOMP_GET_FILTER | PTRACE_SECCOMP_GET_METADATA => (REQUEST, TASK, ULONG, PTR);
    PTRACE_GET_SYSCALL_INFO => (REQUEST, TASK, ULONG, CALL_INFO);
};

const REQUEST: Arg = value(show!(|p, request| p.choice(&NAMES, request)));
const NAMES: Names = names!("PTRACE_???": PTRACE_PEEKUSER=3 PTRACE_POKEUSER=6 PTRACE_TRACEME
    PTRACE_PEEKTEXT PTRACE_PEEKDATA PTRACE_POKETEXT PTRACE_POKEDATA PTRACE_CONT PTRACE_KILL
    PTRACE_SINGLESTEP PTRACE_ATTACH PTRACE_DETACH PTRACE_SYSCALL PTRACE_SETOPTIONS
    PTRACE_GETEVENTMSG PTRACE_GETSIGINFO PTRACE_SETSIGINFO PTRACE_GETREGSET PTRACE_SETREGSET
    PTRACE_SEIZE PTRACE_INTERRUPT PTRACE_LISTEN PTRACE_PEEKSIGINFO PTRACE_GETSIGMASK
    PTRACE_SETSIGMASK PTRACE_SECCOMP_GET_FILTER PTRACE_SECCOMP_GET_METADATA
    PTRACE_GET_SYSCALL_INFO PTRACE_SET_SYSCALL_INFO PTRACE_GET_RSEQ_CONFIGURATION
    PTRACE_SET_SYSCALL_USER_DISPATCH_CONFIG PTRACE_GET_SYSCALL_USER_DISPATCH_CONFIG
    PTRACE_GETREGS PTRACE_SETREGS PTRACE_GETFPREGS PTRACE_SETFPREGS PTRACE_GETFPXREGS=18
    PTRACE_SETFPXREGS=19 PTRACE_OLDSETOPTIONS=21 PTRACE_GET_THREAD_AREA=25 PTRACE_SET_THREAD_AREA=26
    PTRACE_ARCH_PRCTL=30 PTRACE_SYSEMU PTRACE_SYSEMU_SINGLESTEP PTRACE_SINGLEBLOCK);
const OPTIONS: Names = names!("PTRACE_O_???": PTRACE_O_TRACESYSGOOD PTRACE_O_TRACEFORK
    PTRACE_O_TRACEVFORK PTRACE_O_TRACECLONE PTRACE_O_TRACEEXEC PTRACE_O_TRACEVFORKDONE
    PTRACE_O_TRACEEXIT PTRACE_O_TRACESECCOMP PTRACE_O_EXITKILL PTRACE_O_SUSPEND_SECCOMP);
const NOTES: Names = names!("NT_???" in libc: NT_PRSTATUS NT_FPREGSET NT_PRPSINFO
    NT_X86_XSTATE=0x202 NT_ARM_TLS=0x401 NT_ARM_SYSTEM_CALL=0x404);
const STOPS: Names = names!("PTRACE_SYSCALL_INFO_???": PTRACE_SYSCALL_INFO_NONE
    PTRACE_SYSCALL_INFO_ENTRY PTRACE_SYSCALL_INFO_EXIT PTRACE_SYSCALL_INFO_SECCOMP);
const COMPARISONS: Names = names!("KCMP_???": KCMP_FILE=0 KCMP_VM=1 KCMP_FILES=2 KCMP_FS=3
    KCMP_SIGHAND=4 KCMP_IO=5 KCMP_SYSVSEM=6 KCMP_EPOLL_TFD=7);

/// An offset into `struct user`, which begins with the registers.
const USER_OFFSET: Arg = value(|p, offset| {
    let Some(register) = usize::try_from(offset / 8).ok().and_then(|index| REGISTERS.get(index))
    else {
        return p.address(offset).end();
    };
    p.symbolic(offset, |p| {
        p.text("8*").text(&register.name.to_uppercase());
        if offset % 8 == 0 { p } else { p.text("+").number(offset % 8) }
    });
});

const REGISTER_SET: Arg = value(|p, addr| {
    let Some([base, room]) = p.fetch(addr, 16).map(Bytes::words) else { return };
    let is_read = p.arg(0) as u32 == PTRACE_GETREGSET;
    let done = p.peek_exit(addr, 16).filter(|_| p.succeeded()).map(|iovec| iovec.u64(8));
    if is_read {
        p.turn_to_exit();
    }
    match if is_read { done } else { Some(room) } {
        Some(len) => registers(p.text("{iov_base="), base, len),
        None => p.text("{iov_base=").address(base).end(),
    }
    p.text(", iov_len=").number(room);
    if let Some(len) = done.filter(|&len| len != room) {
        p.text(" => ").number(len);
    }
    p.text("}");
})
.needs(&[
    Need::fixed(16),
    Need::fixed(16).at_exit(),
    Need::loose(512).behind_field(0),
    Need::loose(512).behind_field(0).at_exit(),
]);

fn registers(p: &mut Printer, addr: u64, len: u64) {
    let fields = match (NOTES.get((p.arg(2) as u32).into()), p.abi().arch) {
        (Some("NT_PRSTATUS"), Arch::X86_64) => REGISTERS,
        (Some("NT_PRSTATUS"), Arch::Aarch64) => ARM64_REGISTERS,
        (Some("NT_FPREGSET"), Arch::X86_64) => FLOAT_REGISTERS,
        _ => return p.address(addr).end(),
    };
    let known = crate::fields::size(fields) as u64;
    match p.peek(addr, len.min(known) as usize).filter(|_| len != 0 && len.is_multiple_of(8)) {
        Some(bytes) => p.text("{").members(fields, bytes).text_if(len > known, ", ...").text("}"),
        None => p.address(addr),
    };
}

const QUEUE_RANGE: Fields = fields! {
    off: u64, flags: u32 = flags(&names!("PTRACE_PEEKSIGINFO_???": PTRACE_PEEKSIGINFO_SHARED)), nr: i32,
};
const QUEUED_SIGNALS: Arg = out(value(|p, addr| {
    p.array((addr, p.returned(), 128), |p, s| siginfo(p, &SigInfo(s.words())));
}))
.needs(&[Need::array(RETURN_VALUE, 128)]);

/// The kernel writes as much as there is room for. A field that it has cut short is left out.
const CALL_INFO: Arg = out(value(|p, addr| {
    let len = p.returned().min(p.arg(2)) as usize;
    let Some(s) = p.peek(addr, len.min(88)).filter(|_| len > 0) else {
        return p.address(addr).end();
    };
    let (stop, arch) = (s.at::<u8>(0).into(), s.u32(4));
    p.text("{op=").choice(&STOPS, stop);
    if len >= 8 {
        p.text(", arch=").choice(&AUDIT_ARCH, arch);
    }
    let words = s.take(len / 8 * 8);
    p.members(fields! { _: u64, instruction_pointer: u64 = PTR, stack_pointer: u64 = PTR }, words);
    match stop {
        _ if len < 32 => {}
        PTRACE_SYSCALL_INFO_EXIT => exit_info(p, s.skip(24)),
        PTRACE_SYSCALL_INFO_ENTRY | PTRACE_SYSCALL_INFO_SECCOMP => {
            p.text(if stop == PTRACE_SYSCALL_INFO_ENTRY {
                ", entry={nr="
            } else {
                ", seccomp={nr="
            });
            call_number(p, s.u64(24), arch);
            p.members(fields! { args: [u64; 6] = HEX }, words.skip(32));
            p.members(fields! { ret_data: u32 }, s.skip(80)).text("}");
        }
        _ => {}
    }
    p.text("}");
}))
.needs(&[Need::sized(2, 88)]);

fn exit_info(p: &mut Printer, s: Bytes) {
    p.text(", exit={rval=");
    if s.at::<u8>(8) == 0 {
        p.number(s.i64(0));
    } else {
        negated_error(p, s.i64(0));
    }
    p.members(fields! { is_error: u8 }, s.skip(8)).text("}");
}

/// `-ENOENT`
pub fn negated_error(p: &mut Printer, value: i64) {
    match value {
        -4095..0 => p.either(
            |p| p.number(value),
            |p| {
                error_number(p.text("-"), -value as u32);
                p
            },
        ),
        _ => p.number(value),
    };
}

const REMOTE: Arg = value(|p, addr| ranges(p, addr, p.arg(4))).needs(&[Need::array(4, 16)]);

fn comparison(p: &Printer) -> Option<&'static str> {
    COMPARISONS.get((p.arg(2) as u32).into())
}

const FIRST_INDEX: Arg = value(|p, index| match comparison(p) {
    Some("KCMP_FILE" | "KCMP_EPOLL_TFD") => p.number(index as i32).end(),
    Some(_) => p.omit(),
    None => p.hex(index).end(),
});
const SECOND_INDEX: Arg = value(|p, index| match comparison(p) {
    Some("KCMP_EPOLL_TFD") => {
        p.format(&record(fields! { efd: i32, tfd: i32, toff: u32 }), index).end()
    }
    _ => p.format(&FIRST_INDEX, index).end(),
})
.needs(&[Need::fixed(12)]);
