//! How calls and threads differ between x86-64 and arm64.
//!
//! An [`Abi`] says how to read a trace. Every build has both, since a recording may be from either.

mod aarch64;
mod x86_64;

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("the tracer runs on Linux, on x86-64 or arm64");

use std::ops::Range;
use std::sync::LazyLock;

#[cfg(target_arch = "aarch64")]
pub use aarch64::ABI as HOST;
use tracer_record::{Machine, SMALLEST_PAGE, Sysno};
#[cfg(target_arch = "x86_64")]
pub use x86_64::ABI as HOST;

const ALL: [&Abi; 2] = [&x86_64::ABI, &aarch64::ABI];
const LARGEST_PAGE: u64 = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arch {
    X86_64,
    Aarch64,
}

#[derive(Debug)]
pub struct Abi {
    pub arch: Arch,
    /// The architecture's name, as `uname -m` has it.
    pub name: &'static str,
    /// Its `AUDIT_ARCH_` constant. A call with any other is a 32-bit one.
    pub audit: u32,
    /// These translate a number of this architecture's 64-bit table and of its 32-bit one into a call,
    /// and a call back into its number.
    pub call: fn(u32) -> Sysno,
    pub compat_call: fn(u32) -> Sysno,
    pub number: fn(Sysno) -> Option<u32>,
    /// Which of `clone`'s arguments are the child's tid and the thread pointer.
    pub clone_child_tid: usize,
    pub clone_tls: usize,
    /// How far above the stack pointer `rt_sigreturn` finds its `ucontext_t`, and how far into that the mask.
    pub signal_frame_context: u8,
    pub signal_frame_mask: u16,
    pub epoll_event_bytes: u16,
    pub stat_bytes: u16,
    pub user_address_end: u64,
    /// How far below the thread pointer libc's descriptor of a thread may begin.
    pub descriptor_below: u64,
    /// How far above the thread pointer the block of a thread's stack may end.
    pub block_above: u64,
    /// Whether a program tells the kernel its thread pointer, or sets it by itself.
    pub sets_tls_by_call: bool,
}

impl Abi {
    pub fn with_audit(audit: u32) -> Option<&'static Self> {
        ALL.into_iter().find(|abi| abi.audit == audit)
    }

    /// Translates a call as ptrace and seccomp report it.
    pub fn audited_call(&self, audit: u32, number: u64, args: [u64; 6]) -> (Sysno, [u64; 6]) {
        if audit == self.audit {
            ((self.call)(number as u32), args)
        } else {
            ((self.compat_call)(number as u32), args.map(|arg| u64::from(arg as u32)))
        }
    }
}

/// The kind of machine that a trace was taken on. The default is this machine.
#[derive(Clone, Copy, Debug)]
pub struct Platform {
    pub abi: &'static Abi,
    pub page: u64,
}

impl Default for Platform {
    fn default() -> Self {
        Self { abi: &HOST, page: host_page() }
    }
}

impl Platform {
    /// The platform of `machine`, unless this build does not know its architecture or page size.
    pub fn of(machine: &Machine) -> Option<Self> {
        let (abi, page) =
            (ALL.into_iter().find(|abi| abi.name == machine.arch)?, machine.page_size);
        (page.is_power_of_two() && (SMALLEST_PAGE..=LARGEST_PAGE).contains(&page))
            .then_some(Self { abi, page })
    }

    /// The platform of `machine`. One that this build does not know is read as this machine's own.
    pub fn of_or_host(machine: &Machine) -> Self {
        Self::of(machine).unwrap_or_default()
    }

    pub fn page_down(self, addr: u64) -> u64 {
        addr & !(self.page - 1)
    }

    pub fn page_up(self, addr: u64) -> u64 {
        self.page_down(addr.saturating_add(self.page - 1))
    }

    /// The range that `len` bytes at `addr` cover, since the kernel rounds every length up to whole
    /// pages.
    pub fn pages(self, addr: u64, len: u64) -> Range<u64> {
        addr..self.page_up(addr.saturating_add(len)).max(addr)
    }

    /// The size of a huge page, which is what one page of a page table maps.
    pub fn huge_page(self) -> u64 {
        self.page / 8 * self.page
    }
}

pub fn host_machine() -> Machine {
    Machine { arch: HOST.name.into(), page_size: host_page(), clock: "CLOCK_MONOTONIC".into() }
}

pub fn host_page() -> u64 {
    // SAFETY: the call takes no pointers.
    static PAGE: LazyLock<u64> = LazyLock::new(|| unsafe { libc::getauxval(libc::AT_PAGESZ) });
    *PAGE
}
