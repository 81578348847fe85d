//! Whether the probes can run here, judged before any attempt so that the reason is clear.

use std::fmt;
use std::path::Path;

use tracer_procfs as procfs;
use tracer_record::SMALLEST_PAGE;

use super::Probes;

pub const KERNEL_BTF: &str = "/sys/kernel/btf/vmlinux";
pub const LOCKDOWN: &str = "/sys/kernel/security/lockdown";
/// Every kernel from this one on has what the probes need. An older one may, from its vendor.
pub const OLDEST_KERNEL: (u32, u32, u32) = (6, 1, 0);

const CAP_SYS_ADMIN: u64 = 1 << 21;
const CAP_PERFMON: u64 = 1 << 38;
const CAP_BPF: u64 = 1 << 39;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unsupported {
    NoBtf,
    NoPrivilege,
    Lockdown,
}

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoBtf => write!(
                f,
                "eBPF needs the kernel's BTF at {KERNEL_BTF}; boot one with CONFIG_DEBUG_INFO_BTF=y"
            ),
            Self::NoPrivilege => write!(
                f,
                "eBPF needs root, or CAP_BPF and CAP_PERFMON; use sudo or `tracer daemon`"
            ),
            Self::Lockdown => write!(
                f,
                "kernel lockdown keeps eBPF from reading memory; boot with lockdown=integrity"
            ),
        }
    }
}

impl std::error::Error for Unsupported {}

pub fn check() -> Result<(), Unsupported> {
    privilege().and_then(|()| btf()).and_then(|()| lockdown())
}

/// The major, minor and patch numbers of the running kernel.
pub fn kernel_version() -> (u32, u32, u32) {
    let release = procfs::kernel_release();
    let mut numbers = release.split('.').map(|part| {
        part.split(|c: char| !c.is_ascii_digit()).next().and_then(|it| it.parse().ok()).unwrap_or(0)
    });
    let mut next = || numbers.next().unwrap_or(0);
    (next(), next(), next())
}

/// The probes have not loaded, on a kernel that is too old to be expected to take them.
#[derive(Debug)]
pub struct OldKernel(String);

impl OldKernel {
    pub fn if_so() -> Option<Self> {
        (kernel_version() < OLDEST_KERNEL).then(|| Self(procfs::kernel_release()))
    }
}

impl fmt::Display for OldKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (major, minor, _) = OLDEST_KERNEL;
        write!(f, "eBPF needs what Linux {major}.{minor} has, and this {} lacks some of it", self.0)
    }
}

pub fn btf() -> Result<(), Unsupported> {
    let is_there = Path::new(KERNEL_BTF).metadata().is_ok_and(|file| file.len() > 0);
    is_there.then_some(()).ok_or(Unsupported::NoBtf)
}

pub fn privilege() -> Result<(), Unsupported> {
    let has = procfs::has_capabilities;
    // Capabilities in a nested user namespace do not reach the kernel's tracepoints.
    let is_allowed =
        (has(CAP_SYS_ADMIN) || has(CAP_BPF | CAP_PERFMON)) && !procfs::is_in_user_namespace();
    is_allowed.then_some(()).ok_or(Unsupported::NoPrivilege)
}

pub fn lockdown() -> Result<(), Unsupported> {
    match lockdown_mode().as_deref() {
        Some("confidentiality") => Err(Unsupported::Lockdown),
        _ => Ok(()),
    }
}

pub fn lockdown_mode() -> Option<String> {
    Some(std::fs::read_to_string(LOCKDOWN).ok()?.split(['[', ']']).nth(1)?.into())
}

/// Does all that the start of a trace does.
pub fn try_probes() -> anyhow::Result<()> {
    let everything = super::programs::Extras { calls: true, faults: true, samples: true };
    let mut probes = Probes::load(SMALLEST_PAGE as u32, everything)?;
    let pid = std::process::id();
    probes.attach()?;
    let is_found = probes.list_threads(Some(pid))?.iter().any(|found| found.ids.pid == pid);
    anyhow::ensure!(is_found, "the probes load, but cannot find this process");
    Ok(())
}
