//! What a range of memory or a futex is for.

use std::fmt;

use serde::{Serialize, Serializer};

/// Hands the table of roles to the macro `$then`. Each line has a variant and the name that users see.
///
/// A role that one mmap call shows by itself also names its rule, which is a file in `memory/roles`.
/// Memory comes first, and ends with `Anon`. `Anon` and `Futex` are what the evidence does not decide.
macro_rules! with_roles {
    ($then:ident) => {
        $then! {
            Stack "stack";
            Guard "guard";
            AltStack "alt-stack";
            Arena "arena";
            Heap "heap";
            MallocBlock "malloc-block" by malloc_block;
            Allocator "allocator" by allocator;
            FiberStack "fiber-stack";
            SpawnStack "spawn-stack";
            Tls "tls";
            Code "code";
            File "file";
            Anon "anon";

            Join "join";
            Mutex "mutex";
            RwLock "rwlock";
            Condvar "condvar";
            Once "once";
            Barrier "barrier";
            Park "park";
            Channel "channel";
            ArenaLock "arena-lock";
            Futex "futex";
        }
    };
}
pub(super) use with_roles;

macro_rules! define_role {
    ($($variant:ident $name:literal $(by $rule:ident)?;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Role { $($variant,)* }

        impl Role {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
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
