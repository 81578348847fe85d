//! What to copy out of a traced program at each system call. The syscall table makes the plans.

use zerocopy::{Immutable, IntoBytes};

/// Calls with a number below this have a plan of their own.
pub const PLANNED_CALLS: u32 = 512;
/// The most steps at one entry, and at one exit.
pub const MAX_STEPS: usize = 16;
/// In [`Step::arg`], stands for the call's return value.
pub const RETURN_VALUE: u8 = 6;
/// In [`Step::arg`], stands for the stack pointer.
pub const STACK_POINTER: u8 = 7;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Immutable, IntoBytes)]
pub struct Plan {
    pub flags: u8,
    /// Registers past this many hold leftovers, and are reported as zero.
    pub arg_count: u8,
    pub entry_steps: u8,
    pub exit_steps: u8,
    pub entry: [Step; MAX_STEPS],
    pub exit: [Step; MAX_STEPS],
}

impl Plan {
    /// Neither a view nor the model wants this call.
    pub const SKIP: u8 = 1 << 0;
    /// It has no arguments and never blocks, so its exit can stand for its entry too.
    pub const GETTER: u8 = 1 << 1;
    /// The model's roles cannot be trusted once such a call is lost.
    pub const VITAL: u8 = 1 << 2;
    /// It may get a whole stack at its exit, as the [budget](crate::budget) allows.
    pub const SAMPLED: u8 = 1 << 3;
    /// It spawns, opens or grows something, so its site is wanted even among a flood of other calls.
    pub const NOTABLE: u8 = 1 << 4;
    /// Its second argument is a length of memory.
    pub const SIZED: u8 = 1 << 5;
    /// It ends its thread.
    pub const EXITS: u8 = 1 << 6;

    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }
}

/// One copy. `arg` names the argument that holds the address.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Immutable, IntoBytes)]
pub struct Step {
    pub shape: Shape,
    pub arg: u8,
    /// The argument that holds a count, for the shapes that have one.
    pub count_arg: u8,
    /// The step runs only if the low half of this argument, under `when_mask`, equals `when_value`.
    pub when_arg: u8,
    pub when_mask: u32,
    pub when_value: u32,
    pub size: u16,
    pub limit: u16,
}

#[repr(u8)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Immutable, IntoBytes)]
pub enum Shape {
    /// `size` bytes.
    #[default]
    Fixed,
    /// The `size` bytes just below the address.
    Before,
    /// A string with its NUL, or its first `limit` bytes.
    String,
    /// `count_arg` elements of `size` bytes, and at most `limit` bytes.
    Array,
    /// `count_arg` bits in whole words, and at most `limit` bytes.
    Bits,
    /// The `socklen_t` that `count_arg` points to, and that many bytes, at most `limit`.
    Socklen,
    /// `size` bytes from the pointer that lies `limit` bytes into the struct.
    Indirect,
    /// A list of pointers with its NULL, and `limit` bytes of each of the first `size` strings.
    Strings,
    /// `count_arg` iovecs, at most `size`, and `limit` bytes of each buffer.
    Iovecs,
    /// A `msghdr` with its name and control data, and its iovecs as for [`Shape::Iovecs`].
    Message,
    /// What a descriptor refers to: the one in `arg`, or with a `size`, the one `limit` bytes into a struct.
    Descriptor,
    /// `limit` bytes of the caller's stack. Of several such steps, the largest counts.
    Stack,
    /// Where the mapped area that holds the address ends. Only at an exit.
    Area,
    /// If the `count_arg` bytes begin as the message of a Rust panic does: `limit` of them, and the stack.
    Panic,
}
