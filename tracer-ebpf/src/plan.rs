//! What to copy out of a traced program at each system call. The syscall table makes the plans.

use core::mem::offset_of;

use zerocopy::{Immutable, IntoBytes};

/// Calls with a number below this have a plan of their own.
pub const PLANNED_CALLS: u32 = 512;
/// The most steps at one entry, and at one exit.
pub const MAX_STEPS: usize = 16;
/// In [`Step::arg`], stands for the call's return value.
pub const RETURN_VALUE: u8 = 6;
/// In [`Step::arg`], stands for the stack pointer.
pub const STACK_POINTER: u8 = 7;
/// In [`Step::count_arg`], says that only the step's own limit bounds it.
pub const UNCOUNTED: u8 = 8;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Immutable, IntoBytes)]
pub struct Plan {
    pub flags: u16,
    /// Registers past this many hold leftovers, and are reported as zero.
    pub arg_count: u8,
    pub entry_steps: u8,
    pub exit_steps: u8,
    /// The one thing that is copied where the call is sent [whole](crate::wire::WholeCall), and its argument.
    pub head: Head,
    pub head_arg: u16,
    pub entry: [Step; MAX_STEPS],
    pub exit: [Step; MAX_STEPS],
}

impl Plan {
    /// Neither a view nor the model wants this call.
    pub const SKIP: u16 = 1 << 0;
    /// It has no arguments and never blocks, so its exit can stand for its entry too.
    pub const GETTER: u16 = 1 << 1;
    /// The model's roles cannot be trusted once such a call is lost.
    pub const VITAL: u16 = 1 << 2;
    /// It may get a whole stack at its exit, as the [budget](crate::budget) allows.
    pub const SAMPLED: u16 = 1 << 3;
    /// It opens or grows something, so its site is wanted even among a flood of other calls.
    pub const NOTABLE: u16 = 1 << 4;
    /// Its second argument is a length of memory.
    pub const SIZED: u16 = 1 << 5;
    /// It ends its thread.
    pub const EXITS: u16 = 1 << 6;
    /// It makes a thread or a process.
    pub const SPAWNS: u16 = 1 << 7;
    /// It may be [added up](crate::call_fold) in a thread that makes many calls.
    pub const FOLDABLE: u16 = 1 << 8;
    /// But only if it returns zero.
    pub const IF_EMPTY: u16 = 1 << 9;
    /// It moves bytes through the descriptor in its first argument.
    pub const TRANSFERS: u16 = 1 << 10;
    /// That is a socket, and its fifth argument may point to an address.
    pub const ON_SOCKET: u16 = 1 << 11;
    /// It reads a socket, so it matters how long the data has lain there.
    pub const RECEIVES: u16 = 1 << 12;
    /// A burst of a light trace sends it.
    pub const IN_BURSTS: u16 = 1 << 13;

    /// Those of the entry, and then those of the exit.
    #[inline(always)]
    pub fn steps(&self) -> &[Step; 2 * MAX_STEPS] {
        const {
            assert!(
                offset_of!(Self, exit) == offset_of!(Self, entry) + size_of::<[Step; MAX_STEPS]>()
            )
        };
        // SAFETY: the two arrays adjoin within `self`, from which the pointer is derived.
        unsafe { &*(&raw const *self).byte_add(offset_of!(Self, entry)).cast() }
    }

    pub fn has(&self, flag: u16) -> bool {
        self.flags & flag != 0
    }
}

/// The most of a socket's bytes that is looked at in one call, to name a request.
pub const MAX_HEAD: usize = 1024;

#[repr(u8)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Immutable, IntoBytes)]
pub enum Head {
    #[default]
    Nothing,
    /// The first of the bytes that were moved.
    Buffer,
    /// The same, from the first of some iovecs.
    Iovec,
    Path,
    Address,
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
    pub limit: u32,
    pub size: u32,
    /// If set, `arg` points to a struct, and these of its fields hold the address and a 32-bit count.
    pub address_field: Offset,
    pub count_field: Offset,
    pub offset: u8,
    /// Whether a descriptor's [details](crate::capture::Details) are wanted too.
    pub with_details: bool,
}

/// The offset of a field, or by default none.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Immutable, IntoBytes)]
pub struct Offset(u8);

impl Offset {
    pub const NONE: Self = Self(0);

    pub const fn of(bytes: u8) -> Self {
        Self(bytes + 1)
    }

    #[inline(always)]
    pub fn get(self) -> Option<u64> {
        u64::from(self.0).checked_sub(1)
    }
}

#[repr(u8)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Immutable, IntoBytes)]
pub enum Shape {
    /// `size` bytes, after the first `offset`.
    #[default]
    Fixed,
    /// The same, where the struct may be shorter, so that some of the bytes may be anything.
    Loose,
    /// The `size` bytes just below the address.
    Before,
    /// A string with its NUL, or its first `limit` bytes.
    String,
    /// As many elements of `size` bytes as the count says, and at most `limit` bytes.
    Array,
    /// As many bits in whole words, and at most `limit` bytes.
    Bits,
    /// The `socklen_t` that `count_arg` points to, and that many bytes, at most `limit`.
    Socklen,
    /// A list of pointers with its NULL, and `limit` bytes of each of the first `size` strings.
    Strings,
    /// `limit` bytes from wherever each of the first `size` words points, if it does. With an
    /// `offset`, the same from the pointer that lies that far into each of those.
    Pointees,
    /// At most `size` iovecs, and `limit` bytes of each buffer.
    Iovecs,
    /// At most `size` `mmsghdr`s, or one `msghdr`: each with its name, its control data and its iovecs.
    Messages,
    /// What the descriptor in `arg` refers to.
    Descriptor,
    /// The same for those that lie `offset` bytes into at most `limit` elements of `size` bytes.
    Descriptors,
    /// The same for the members of an `fd_set` that are below `limit`.
    DescriptorSet,
    /// The same for at most `limit` that a list of control messages begins by passing.
    Rights,
    /// If argument 0 is a netlink socket: its details, and `limit` bytes of the buffer, or with a
    /// `size` of the first iovec's.
    Netlink,
    /// `limit` bytes of the caller's stack. Of several such steps, the largest counts.
    Stack,
    /// The address of the instruction after the call.
    Caller,
    /// Where the mapped area that holds the address ends. Only at an exit.
    Area,
    /// If the bytes begin as the message of a Rust panic does: `limit` of them, and the stack.
    Panic,
}

impl Shape {
    #[inline(always)]
    pub fn names_descriptors(self) -> bool {
        matches!(self, Self::Descriptor | Self::Descriptors | Self::DescriptorSet | Self::Rights)
    }
}
