//! What a range of memory or a futex is for.

use std::fmt;

use serde::{Serialize, Serializer};

macro_rules! roles {
    ($($variant:ident $name:literal)*) => {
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

// Memory comes first, and ends with `Anon`. `Anon` and `Futex` are what the evidence does not decide.
roles! {
    Stack "stack"
    Guard "guard"
    AltStack "alt-stack"
    Arena "arena"
    Heap "heap"
    MallocBlock "malloc-block"
    Allocator "allocator"
    FiberStack "fiber-stack"
    SpawnStack "spawn-stack"
    Tls "tls"
    Code "code"
    File "file"
    Anon "anon"

    Join "join"
    Mutex "mutex"
    RwLock "rwlock"
    Condvar "condvar"
    Once "once"
    Barrier "barrier"
    Park "park"
    Channel "channel"
    ArenaLock "arena-lock"
    Futex "futex"
}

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
