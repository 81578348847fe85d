//! The samples that a profile is made of.

use serde::{Deserialize, Serialize};

use super::Sysno;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sample {
    pub kind: SampleKind,
    /// The system call that the thread is in.
    pub call: Option<Sysno>,
    /// How many like it the sample stands for: periods of the timer, calls, switches or faults.
    pub weight: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SampleKind {
    /// The timer has found the thread running its own code.
    User,
    /// The timer has found the thread in the kernel: in a call, or else in a page fault.
    Kernel,
    /// The timer has fired while an interrupt handler had borrowed the thread's CPU.
    Interrupt,
    /// The sample is of the call whose `Exit` is the thread's next.
    Call,
    /// The sample is of the time away that begins with the thread's next `SwitchOut`, outside any
    /// traced call.
    OffCpu,
    /// The sample is of the sleep that the thread has been in for a while.
    Asleep,
    /// The thread has touched the page at this address, and the kernel has to bring it in.
    Touch(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemoryAccess {
    pub addr: u64,
    pub width: u8,
    pub is_write: bool,
    /// The loop around it moves the address only by fixed steps, or not at all.
    pub is_regular: bool,
}
