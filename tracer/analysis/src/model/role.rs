//! What a range of memory or a futex is for.
//!
//! A role comes from a relation between events, or from who made the call. A size can bear that out
//! but decides nothing alone: 1,052,672 bytes can be a thread's stack, a fiber's, or a malloc block. A
//! cached stack passes to the next thread that is cloned onto it, and arenas pass between threads,
//! with no call. In totals, a spawned thread's TLS counts as part of its stack.
//!
//! A lock is known by its own address and the library that it lies in, so a rwlock's readers and
//! writers share one, as do all who wait for one of parking_lot's. Joins, parks and channels have no
//! such address, and go by their call site. A wait's label carries to the switch that it causes, to
//! the wake-up, and by address to the waker's call. A wake that finds no recent waiter gets no role
//! unless the word is a static, since a freed lock's address may have been reused.

use std::fmt;

use serde::{Serialize, Serializer};

/// Hands the table of roles to the macro `$then`. Each entry has the evidence for the role, which
/// the manual shows, and then a variant and the name that users see.
///
/// A role that one mmap call shows by itself also names its rule, which is a file in `memory/roles`.
/// Memory comes first, and ends with `Anon`. `Anon` and `Futex` are what the evidence does not decide.
macro_rules! with_roles {
    ($then:ident) => {
        $then! {
            /// A clone points into it, or it is the main thread's
            Stack "stack";
            /// The inaccessible part of a stack, or the gap past `RLIMIT_STACK`
            Guard "guard";
            /// `sigaltstack` names it
            AltStack "alt-stack";
            /// libc reserves it, aligns it, and opens it from its base. Its owner is only its creator
            Arena "arena";
            /// `brk` makes it
            Heap "heap";
            /// libc itself maps it, readable and writable
            MallocBlock "malloc-block" by malloc_block;
            /// jemalloc, mimalloc or tcmalloc maps it, or `PR_SET_VMA` names it
            Allocator "allocator" by allocator;
            /// It has a guard, no clone points into it, and a thread runs on it
            FiberStack "fiber-stack";
            /// A `vfork`-style clone points into it
            SpawnStack "spawn-stack";
            /// The thread pointer points into it
            Tls "tls";
            /// A segment of an executable file, its bss, or the vDSO
            Code "code";
            /// Any other mapped file, or System V shared memory
            File "file";
            /// Memory that no evidence explains
            Anon "anon";

            /// The futex is the word that the kernel clears when a thread ends
            Join "join";
            /// The waiter is in a mutex of std, parking_lot or pthreads
            Mutex "mutex";
            /// The waiter is in a read-write lock
            RwLock "rwlock";
            /// The waiter is in a condition variable, as idle tokio and rayon workers are
            Condvar "condvar";
            /// The waiter is in a `Once`
            Once "once";
            /// The waiter is in a barrier
            Barrier "barrier";
            /// The waiter has parked
            Park "park";
            /// The waiter is in a channel
            Channel "channel";
            /// The futex is malloc's lock, or malloc is the waiter
            ArenaLock "arena-lock";
            /// A wait that no evidence explains
            Futex "futex";
        }
    };
}
pub(super) use with_roles;

macro_rules! define_role {
    ($(#[doc = $evidence:literal] $variant:ident $name:literal $(by $rule:ident)?;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Role { $(#[doc = $evidence] $variant,)* }

        impl Role {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// What shows that memory or a futex has this role, in Markdown.
            pub fn evidence(self) -> &'static str {
                match self { $(Self::$variant => $evidence.trim_start(),)* }
            }
        }
    };
}
with_roles!(define_role);

impl Role {
    pub const MEMORY_ROLES: usize = Self::Anon as usize + 1;

    /// Whether a wait means that another thread is in the way, rather than that there is nothing to do.
    pub fn is_contention(self) -> bool {
        matches!(self, Self::Mutex | Self::RwLock | Self::Once | Self::ArenaLock)
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl Serialize for Role {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
