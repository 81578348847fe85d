//! Sending, masking, handling and waiting for signals.

use linux_raw_sys::general::*;
use tracer_record::{SigInfo, Sysno};

use super::prelude::*;
use super::time::TIMESPEC;
use crate::abi::HOST;
use crate::name;
use crate::siginfo::siginfo;
use crate::signal::known_signal_name;

calls! {
    rt_sigaction(SIGNAL, ACTION, out(ACTION), ULONG) [SIGNAL];
    rt_sigprocmask(choice(&HOW), sigset::<3>(), out(sigset::<3>()), ULONG) [SIGNAL];
    rt_sigpending(PENDING, ULONG) [SIGNAL];
    rt_sigsuspend(sigset::<1>(), ULONG) [SIGNAL];
    rt_sigtimedwait(sigset::<3>(), out(SIGINFO), TIMESPEC, ULONG) -> SIGNAL_RESULT [SIGNAL];
    rt_sigreturn(FRAME) [SIGNAL];
    rt_sigqueueinfo(TASK, SIGNAL, SIGINFO) [PROCESS SIGNAL];
    rt_tgsigqueueinfo(TASK, TASK, SIGNAL, SIGINFO) [PROCESS SIGNAL];
    sigaltstack(STACK, out(STACK)) [SIGNAL];
    signalfd(FD, sigset::<2>(), ULONG) -> FD [DESC SIGNAL];
    signalfd4(FD, sigset::<2>(), ULONG, flags(&SIGNALFD)) -> FD [DESC SIGNAL];
    kill(TASK, SIGNAL) [PROCESS SIGNAL];
    tkill(TASK, SIGNAL) [PROCESS SIGNAL];
    tgkill(TASK, TASK, SIGNAL) [PROCESS SIGNAL];
    pidfd_send_signal(FD, SIGNAL, SIGINFO, HEX32) [DESC PROCESS SIGNAL];
    pause() [SIGNAL];
    restart_syscall(RESUMING);
}

const HOW: Names = names!("SIG_???": SIG_BLOCK SIG_UNBLOCK SIG_SETMASK);
const HANDLERS: Names = names!("": SIG_DFL=0 SIG_IGN=1 SIG_ERR=0xffff_ffff_ffff_ffff);
const ACTION_FLAGS: Names = names!("SA_???": SA_RESTORER SA_ONSTACK SA_RESTART
    SA_INTERRUPT=0x2000_0000 SA_NODEFER SA_RESETHAND SA_SIGINFO SA_NOCLDSTOP SA_NOCLDWAIT);
const STACK_FLAGS: Names = names!("SS_???": SS_ONSTACK SS_DISABLE SS_AUTODISARM);
const SIGNALFD: Names = names!("SFD_???": SFD_CLOEXEC=0o2000000 SFD_NONBLOCK=0o4000);

pub const SIGINFO: Arg = pointer_to(48, |p, s| siginfo(p, &SigInfo(s.words())));
pub const SIGSET: Arg = pointer_to(8, |p, s| mask(p, s.u64(0))).public(Public::Numbers);

/// A signal set whose size is argument `SIZE`. The kernel takes only its own size.
pub const fn sigset<const SIZE: usize>() -> Arg {
    value(show!(|p, addr| p.format_if(p.arg(SIZE) == 8, &SIGSET, addr)))
        .needs(const { &[Need::fixed(8)] })
        .public(Public::Numbers)
}

/// `[HUP INT]`, or `~[KILL STOP]` for a set that holds most signals.
fn mask(p: &mut Printer, set: u64) {
    mask_of_width(p, set, u64::BITS);
}

fn mask_of_width(p: &mut Printer, set: u64, width: u32) {
    let most = set.count_ones() >= width * 2 / 3;
    let listed = (1..=width as i32).filter(|signo| (set >> (signo - 1) & 1 != 0) != most);
    p.text_if(most, "~").text("[");
    let named = listed.filter_map(|signo| Some((signo, known_signal_name(signo)?)));
    p.join(" ", named, |p, (signo, name)| {
        p.either(|p| p.number(signo as u64), |p| p.text(&name[3..]));
    });
    p.text("]");
}

const PENDING: Arg = out(value(|p, addr| match p.arg(1) {
    len @ 1..=8 => {
        if let Some(bytes) = p.fetch(addr, len as usize) {
            let set = bytes.0.iter().rev().fold(0, |set, &byte| set << 8 | u64::from(byte));
            mask_of_width(p, set, len.next_multiple_of(4) as u32 * 8);
        }
    }
    _ => p.address(addr).end(),
}))
.needs(&[Need::sized(1, 8)]);

const ACTION: Arg = pointer_to(32, |p, s| {
    let [handler, flags, restorer, blocked] = s.words();
    mask(p.text("{sa_handler=").choice(&HANDLERS, handler).text(", sa_mask="), blocked);
    p.text(", sa_flags=").flags(&ACTION_FLAGS, flags);
    if flags & u64::from(SA_RESTORER) != 0 {
        p.text(", sa_restorer=").address(restorer);
    }
    p.text("}");
})
.public(Public::Padded { size: 32, hole: (16, 24) });

const STACK: Arg = pointer_to(24, |p, s| {
    p.text("{ss_sp=").address(s.u64(0)).text(", ss_flags=").flags(&STACK_FLAGS, s.u32(8));
    p.text(", ss_size=").number(s.u64(16)).text("}");
})
.public(Public::Padded { size: 24, hole: (12, 16) });

pub const SIGNAL_RESULT: Arg = value(|p, signo| {
    p.number(signo);
    if signo != 0 && p.has_names() {
        p.aside(|p| p.with_names(|p| p.signal(signo as i32)));
    }
});

/// `rt_sigreturn`'s one input is the signal frame. What is captured of it ends with the mask.
const FRAME: Arg = value(|p, _| {
    let offset = usize::from(p.abi().signal_frame_mask);
    match p.only_snippet().filter(|frame| frame.0.len() >= offset + 8) {
        Some(frame) => {
            mask(p.text("{mask="), frame.u64(frame.0.len() - 8));
            p.text("}");
        }
        None => p.omit(),
    }
})
.needs(&[Need::fixed(HOST.signal_frame_mask + 8)
    .skipping(HOST.signal_frame_context)
    .of_arg(STACK_POINTER)]);

/// See [`restart_args`](crate::restart_args).
const RESUMING: Arg = value(|p, _| {
    let interrupted = (p.arg(1) != 0).then(|| name(Sysno::Native(p.arg(2) as u32)));
    p.text("<... resuming interrupted ")
        .text(interrupted.as_deref().unwrap_or("system call"))
        .text(" ...>");
});
