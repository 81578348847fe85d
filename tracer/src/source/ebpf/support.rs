//! Whether the probes can run here, judged before any attempt so that the reason is clear.

use std::fmt;
use std::path::Path;

use crate::source::procfs;

pub const KERNEL_BTF: &str = "/sys/kernel/btf/vmlinux";
pub const OLDEST_KERNEL: (u32, u32) = (6, 1);

const CAP_SYS_ADMIN: u64 = 1 << 21;
const CAP_PERFMON: u64 = 1 << 38;
const CAP_BPF: u64 = 1 << 39;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unsupported {
    OldKernel(String),
    NoBtf,
    NoPrivilege,
    Lockdown,
}

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (major, minor) = OLDEST_KERNEL;
        match self {
            Self::OldKernel(release) => {
                write!(f, "eBPF needs Linux {major}.{minor} or later, and this is {release}")
            }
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
    kernel().and_then(|()| privilege()).and_then(|()| btf()).and_then(|()| lockdown())
}

pub fn kernel() -> Result<(), Unsupported> {
    let release = procfs::kernel_release();
    let mut numbers =
        release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().unwrap_or(0));
    let version = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
    if version >= OLDEST_KERNEL { Ok(()) } else { Err(Unsupported::OldKernel(release)) }
}

pub fn btf() -> Result<(), Unsupported> {
    let is_there = Path::new(KERNEL_BTF).metadata().is_ok_and(|file| file.len() > 0);
    is_there.then_some(()).ok_or(Unsupported::NoBtf)
}

pub fn privilege() -> Result<(), Unsupported> {
    let read =
        |file| std::fs::read_to_string(Path::new("/proc/self").join(file)).unwrap_or_default();
    let status = read("status");
    let effective = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
    let has = |wanted| effective.is_some_and(|effective| effective & wanted == wanted);
    // Capabilities in a nested user namespace do not reach the kernel's tracepoints.
    let uid_map = read("uid_map");
    let is_nested = !uid_map.is_empty() && !uid_map.split_whitespace().eq(["0", "0", "4294967295"]);
    let is_allowed = (has(CAP_SYS_ADMIN) || has(CAP_BPF | CAP_PERFMON)) && !is_nested;
    is_allowed.then_some(()).ok_or(Unsupported::NoPrivilege)
}

pub fn lockdown() -> Result<(), Unsupported> {
    let modes = std::fs::read_to_string("/sys/kernel/security/lockdown").unwrap_or_default();
    if modes.contains("[confidentiality]") { Err(Unsupported::Lockdown) } else { Ok(()) }
}
