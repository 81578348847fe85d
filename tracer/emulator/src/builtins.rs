//! The few functions of libc and of the allocator that Rust code cannot do without.

use nix::time::{ClockId, clock_gettime};

use super::memory::Sandbox;
use super::run::Stop;

/// The most bytes that a builtin copies, fills or compares. No copy that matters is longer.
const MAX_COPY_BYTES: u64 = 256 << 10;

/// The name that we give to the function of a TLS descriptor, which has none.
pub const TLS_DESCRIPTOR: &str = "[tls descriptor]";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Builtin {
    Copy,
    Fill,
    Compare,
    Allocate,
    AllocateArray,
    Reallocate,
    Free,
    Time,
    Random,
    /// A function that returns zero, and whose effect is of no interest.
    Succeed,
}

impl Builtin {
    pub fn named(name: &str) -> Option<Self> {
        let name = name.strip_prefix("__rustc::").unwrap_or(name);
        // A static glibc has a variant of these for each kind of CPU: `__memmove_avx_unaligned`.
        let family = name.strip_prefix("__").and_then(|rest| rest.split('_').next());
        Some(match (name, family.unwrap_or(name)) {
            (_, "memcpy" | "memmove") => Self::Copy,
            (_, "memset") => Self::Fill,
            (_, "memcmp" | "bcmp") => Self::Compare,
            ("malloc" | "__rust_alloc" | "__rust_alloc_zeroed", _) => Self::Allocate,
            ("_rjem_malloc" | "_rjem_mallocx" | "mi_malloc_aligned", _) => Self::Allocate,
            ("calloc", _) => Self::AllocateArray,
            ("realloc" | "_rjem_realloc" | "_rjem_rallocx" | "mi_realloc_aligned", _) => {
                Self::Reallocate
            }
            ("free" | "__rust_dealloc" | "_rjem_sdallocx" | "mi_free", _) => Self::Free,
            ("clock_gettime" | "__clock_gettime", _) => Self::Time,
            ("getrandom", _) => Self::Random,
            ("__cxa_thread_atexit_impl" | "__rust_no_alloc_shim_is_unstable_v2", _) => {
                Self::Succeed
            }
            // Under `prefer-dynamic` this is outside the executable, like the function that it calls.
            ("std::sys::thread_local::destructors::linux_like::register", _) => Self::Succeed,
            _ => return None,
        })
    }

    /// Returns the result, and what it has cost in instructions.
    pub fn call(
        self,
        args: [Option<u64>; 3],
        memory: &mut Sandbox<'_>,
        is_clock_stopped: bool,
    ) -> Result<(Option<u64>, u64), Stop> {
        let arg = |index: usize| args[index].ok_or(Stop::Unknown);
        let len = || Some(arg(2)?).filter(|&len| len <= MAX_COPY_BYTES).ok_or(Stop::OutOfBudget);
        let result = match self {
            Self::Copy => {
                let bytes = memory.load_bytes(arg(1)?, len()? as usize)?;
                memory.store_bytes(arg(0)?, &bytes)?;
                return Ok((args[0], len()? / 8));
            }
            Self::Fill => {
                let byte = args[1].map(|byte| byte as u8);
                memory.store_bytes(arg(0)?, &vec![byte; len()? as usize])?;
                return Ok((args[0], len()? / 8));
            }
            Self::Compare => {
                let mut known = |addr: u64| -> Result<Option<Vec<u8>>, Stop> {
                    Ok(memory.load_bytes(addr, len()? as usize)?.into_iter().collect())
                };
                let both = known(arg(0)?)?.zip(known(arg(1)?)?);
                return Ok((both.map(|(a, b)| a.cmp(&b) as i64 as u64), len()? / 4));
            }
            Self::Allocate => memory.allocate(arg(0)?)?,
            Self::AllocateArray => memory.allocate(arg(0)?.saturating_mul(arg(1)?))?,
            Self::Reallocate => {
                // The old size is not given, so what follows the old block is copied too.
                let len =
                    Some(arg(1)?).filter(|&len| len <= MAX_COPY_BYTES).ok_or(Stop::OutOfBudget)?;
                let (bytes, block) =
                    (memory.load_bytes(arg(0)?, len as usize)?, memory.allocate(len)?);
                memory.store_bytes(block, &bytes)?;
                return Ok((Some(block), len / 8));
            }
            Self::Time if is_clock_stopped => {
                memory.store(arg(1)?, 16, Some(0))?;
                0
            }
            Self::Time => {
                let now = clock_gettime(ClockId::from_raw(arg(0)? as i32));
                let now = now.map_err(|_| Stop::Unknown)?;
                memory.store_word(arg(1)?, now.tv_sec() as u64)?;
                memory.store_word(arg(1)?.wrapping_add(8), now.tv_nsec() as u64)?;
                0
            }
            Self::Random => arg(1)?,
            Self::Free | Self::Succeed => 0,
        };
        Ok((Some(result), 1))
    }
}
