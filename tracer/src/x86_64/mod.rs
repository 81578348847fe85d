//! What is specific to x86-64, apart from the probes' own `x86_64.rs` and the rows of the table of calls.

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("the tracer runs on x86-64 Linux only");

pub mod calls;
pub mod registers;

pub mod unwind {
    pub use framehop::x86_64::{
        CacheX86_64 as UnwindCache, UnwindRegsX86_64 as UnwindRegisters, UnwinderX86_64 as Unwinder,
    };
}
