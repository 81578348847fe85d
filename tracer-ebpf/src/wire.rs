//! The messages in the ring buffer: a [`Header`], the body that its kind names, and for some a tail.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes};

/// The kernel's state for a task that will never run again.
pub const TASK_DEAD: u32 = 0x80;
/// Bits of a sleeping task's state: no signal wakes it; but it is merely idle.
pub const TASK_UNINTERRUPTIBLE: u32 = 0x2;
pub const TASK_NOLOAD: u32 = 0x400;

/// A thread's user `ip`, `sp` and `fp`, and its link register or zero.
pub type Registers = [u64; 4];
/// How many registers a function must preserve, beside the frame pointer.
pub const OTHER_REGISTERS: usize =
    if cfg!(any(target_arch = "aarch64", bpf_target_arch = "aarch64")) { 10 } else { 5 };
/// The registers from which an instruction makes an address, as x86-64's `struct pt_regs` begins with
/// them. On arm64 no instruction is looked at.
pub const GENERAL_REGISTERS: usize =
    if cfg!(any(target_arch = "aarch64", bpf_target_arch = "aarch64")) { 0 } else { 15 };

#[repr(u16)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Immutable, KnownLayout, TryFromBytes)]
pub enum Kind {
    Enter,
    Exit,
    Getter,
    Stack,
    Switch,
    Wake,
    Fork,
    Exec,
    Area,
    Rename,
    End,
    Released,
    SignalSent,
    Signal,
    Fault,
    FaultTotals,
    Missed,
    Sample,
    InTask,
    TaskStep,
    RingOperation,
    Drawn,
    CallOver,
    Piece,
    /// Its body is a [`Fold`](crate::fold::Fold).
    Unfolded,
    /// Its body is an [`Area`], of code that the thread has just touched.
    Code,
    Peak,
    LateEnter,
    FoldedCalls,
    WholeCall,
    Arrival,
    Exchange,
    Panic,
}

#[repr(C)]
#[derive(Clone, Copy, Immutable, KnownLayout, TryFromBytes)]
pub struct Header {
    /// `CLOCK_MONOTONIC`.
    pub ts: u64,
    pub ids: Ids,
    /// The low bits of the drop counters, which place a loss in the stream.
    pub dropped: u32,
    pub vital_dropped: u16,
    pub kind: Kind,
}

pub trait Body {
    const KIND: Kind;
}

macro_rules! plain {
    ($($(#[$doc:meta])* $name:ident { $($(#[$note:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[repr(C)]
        #[derive(Clone, Copy, Default, FromBytes, Immutable, IntoBytes, KnownLayout)]
        pub struct $name { $($(#[$note])* pub $field: $type,)* }
    )*};
}

macro_rules! bodies {
    ($($(#[$doc:meta])* $name:ident $fields:tt)*) => {$(
        plain! { $(#[$doc])* $name $fields }
        impl Body for $name {
            const KIND: Kind = Kind::$name;
        }
    )*};
}

plain! {
    /// As the tracer's pid namespace numbers them. Zero for a task that it cannot see.
    Ids { tid: u32, pid: u32, }

    Number { nr: u32, compat: u32, }

    /// What `adopt` writes for each thread that it finds. It does not pass through the ring.
    Found {
        ids: Ids,
        name: [u8; 16],
        state: u32,
        /// The CPU that it is running on, or `u32::MAX`.
        cpu: u32,
        exiting: u64,
        /// `nr` is `u32::MAX` outside a call.
        number: Number,
        args: [u64; 6],
        registers: Registers,
        tls: u64,
        exit_word: u64,
        alt_stack: u64,
        alt_stack_size: u64,
    }
}

bodies! {
    /// The tail is captured memory.
    Enter { number: Number, args: [u64; 6], sp: u64, }
    /// The tail is captured memory.
    Exit { number: Number, ret: i64, }
    /// More captured memory, for the thread's next entry or exit. The first `len` bytes of the tail count.
    Piece { addr: u64, len: u64, }
    /// A whole call. The header has the time of its exit.
    Getter { nr: u32, duration: u32, ret: i64, sp: u64, }
    /// A call that was to be folded has begun this long before, and is sent after all.
    LateEnter { ago: u64, number: Number, args: [u64; 6], sp: u64, }
    /// `results` is the sum of those that are no errors. `fd` is -1 for calls that move no bytes.
    FoldedCalls { nr: u32, fd: i32, calls: u32, errors: u32, results: u64, time: u64, shortest: u32, longest: u32, }
    /// A call that has ended, and of which nothing else is sent. The first `len` bytes of the tail are its
    /// [head](crate::plan::Head).
    WholeCall {
        nr: u32,
        len: u16,
        /// The thread has slept since its last call ended. Only a burst tells.
        has_slept: u16,
        args: [u64; 6],
        ret: i64,
        took: u64,
        arrival: Arrival,
    }
    /// A read of a socket that has ended `ago`, in this async task or with zero in the one that was last sent.
    /// Unless its `ret` is negative, `answer` is the next call, which was on the same socket and ends now.
    /// The tail is their heads.
    Exchange { task: u64, ago: u64, read: WholeCall, answer: WholeCall, }
    /// Of the TCP socket that the thread's call has read: how long before the call began the data came, and
    /// how many segments the socket has ever sent again.
    Arrival { micros: u32, retransmissions: u32, }
    /// The first `len` bytes of the tail are the stack.
    Stack {
        registers: Registers,
        saved: [u64; OTHER_REGISTERS],
        len: u64,
    }

    /// The header names the task that leaves the CPU.
    Switch {
        next: Ids,
        running: u64,
        /// `u64::MAX` where the kernel does not count it.
        runnable: u64,
        /// Only for a task that is not traced.
        next_name: [u8; 16],
        cpu: u16,
        /// [`Switch::UNTRACED`] and the like.
        prev_part: u8,
        next_part: u8,
        /// Zero for a preemption.
        prev_state: u32,
        /// Of a traced thread that goes to sleep. Otherwise zeros.
        registers: Registers,
    }
    Wake { by: u32, cpu: u32, }

    Fork { child: Ids, }
    /// The tail is the path.
    Exec { brk: u64, }
    /// The tail is the path of the file, if there is one.
    Area { start: u64, end: u64, flags: u64, offset: u64, inode: u64, special: u64, }
    Rename { name: [u8; 16], }
    End { status: i64, }
    Released {}
    /// In pages. `since_birth` covers the process's earlier images, and is brought up to date at each
    /// exec and at its end. `of_image` is of the present one, or zero if that is gone.
    Peak { since_birth: u64, of_image: u64, is_at_exec: u64, }

    SignalSent { info: [u64; 6], by: u32, ignored: u32, }
    Signal { info: [u64; 6], sp: u64, handler: u64, }
    Fault { addr: u64, error_code: u64, minor: u64, major: u64, }
    FaultTotals { minor: u64, major: u64, }

    /// The kernel has skipped this many probe runs during the time slice that the thread is ending.
    Missed { count: u64, vital: u64, }
    /// The tail is the stack from `start`, which is a little below `sp`.
    Sample { registers: Registers, start: u64, number: Number, kind: u32,
        weight: u32,
        /// What was touched.
        addr: u64,
        /// Only for [`Sample::USER`].
        general: [u64; GENERAL_REGISTERS], }
    /// The thread's next messages are of this async task, or with zero of none.
    InTask { id: u64, thread_pointer: u64, sp: u64, is_async: u32, has_just_entered: u32, }
    /// The header names the thread that submitted it.
    RingOperation {
        took: u64,
        user_data: u64,
        fd: i32,
        result: i32,
        opcode: u32,
        is_registered: u16,
        is_submission: u16,
    }
    /// From a uprobe. The end of a poll has no `id` or `vtable`.
    TaskStep { step: u64, id: u64, vtable: u64, }

    /// Under `--light`: the thread is about to run a panic's hook. `location` is likely to point at its `Location`.
    Panic { ip: u64, location: u64, }
    /// Under `--light`: the sleep that the thread is beginning stands for this many at its place.
    Drawn { weight: u64, }
    /// Under `--light`: the call that has just woken or spawned a thread will not be heard of again.
    CallOver {}
}

/// The part that each of its two tasks has in a switch.
impl Switch {
    pub const UNTRACED: u8 = 0;
    pub const SENT: u8 = 1;
    /// It is traced, but this switch goes into its [fold](crate::fold).
    pub const FOLDED: u8 = 2;
}

impl Arrival {
    #[inline(always)]
    pub fn matters(self) -> bool {
        self.micros >= 20 || self.retransmissions != 0
    }
}

impl Fault {
    pub const UNKNOWN_CAUSE: u64 = u64::MAX;
}

impl Sample {
    /// The timer has found the thread in its own code, in the kernel, or under an interrupt handler.
    pub const USER: u32 = 0;
    pub const KERNEL: u32 = 1;
    pub const INTERRUPT: u32 = 2;
    /// The thread's next message is the exit of its call, or a switch.
    pub const CALL: u32 = 3;
    pub const OFF_CPU: u32 = 4;
    /// A page fault.
    pub const TOUCH: u32 = 5;
}

/// Each uprobe has one of these as its cookie.
impl TaskStep {
    pub const POLL: u64 = 0;
    pub const POLL_END: u64 = 1;
    pub const WAKE: u64 = 2;
    /// The new task is an argument, or the result.
    pub const SPAWN: u64 = 3;
    pub const SPAWNED: u64 = 4;
}

impl Panic {
    /// That of its uprobe, which no [`TaskStep`] has.
    pub const COOKIE: u64 = 5;
}
