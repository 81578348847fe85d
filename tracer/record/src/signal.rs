//! What the kernel tells of a signal.

use serde::{Deserialize, Serialize};

use super::Pid;

/// The first 48 bytes of a `siginfo_t`, which are all that the kernel fills in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SigInfo(pub [u64; 6]);

impl SigInfo {
    pub fn signo(&self) -> i32 {
        self.0[0] as i32
    }

    pub fn code(&self) -> i32 {
        self.0[1] as i32
    }

    /// The address that a hardware fault was about.
    pub fn fault_addr(&self) -> Option<u64> {
        let is_fault = match self.signo() {
            libc::SIGSEGV | libc::SIGBUS | libc::SIGILL | libc::SIGFPE => true,
            // Where x86-64 has an illegal instruction for a trap, arm64 has a breakpoint.
            libc::SIGTRAP => self.code() == libc::TRAP_BRKPT,
            _ => false,
        };
        (is_fault && self.code() > 0 && self.code() != libc::SI_KERNEL).then_some(self.0[2])
    }

    /// The process that sent it, in the receiver's pid namespace.
    pub fn sender(&self) -> Option<Pid> {
        matches!(self.code(), libc::SI_USER | libc::SI_TKILL | libc::SI_QUEUE)
            .then_some(self.0[2] as Pid)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Disposition {
    Default,
    Ignored,
    Handled,
    Unknown,
}
