//! The uprobes of `--polls`, and those on panics in a light trace.
//!
//! A program may need hundreds. Through perf each would take a tenth of a second to detach, so they
//! are attached together, by a kind of link that aya does not have yet. The kernel wants to know of
//! that when the probe is loaded, so loading is done here too.

use std::collections::{HashSet, VecDeque};
use std::ffi::CString;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result};
use aya::maps::Map;
use aya_obj::generated::bpf_attach_type::BPF_TRACE_UPROBE_MULTI;
use aya_obj::generated::{BPF_F_UPROBE_MULTI_RETURN, bpf_attr, bpf_cmd, bpf_prog_type};
use nix::errno::Errno;
use tracer_ebpf::wire::TaskStep;
use tracer_emulator::Executable;
use tracer_record::Pid;

use super::support;

const PROGRAM: &str = "task_step";
/// The most links that are kept, of which each process has two. The oldest make way, since their
/// processes have most likely ended.
const MAX_LINKS: usize = 128;

pub struct Uprobes {
    program: OwnedFd,
    links: VecDeque<OwnedFd>,
}

impl Uprobes {
    /// The probe is to share the maps of `loaded`, which was made from `object`.
    pub fn load(object: &[u8], loaded: &aya::Ebpf) -> Result<Self> {
        let mut object = aya_obj::Object::parse(object)?;
        let maps = std::mem::take(&mut object.maps);
        let sections: HashSet<_> = object.functions.keys().map(|&(section, _)| section).collect();
        let with_fd = maps.iter().map(|(name, map)| (name.as_str(), fd_of(loaded.map(name)), map));
        object.relocate_maps(with_fd, &sections)?;
        object.relocate_calls(&sections)?;
        let program = object.programs.get(PROGRAM).context("there is no uprobe")?;
        let function = object.functions.get(&program.function_key()).context("it has no code")?;

        // SAFETY: zeros are valid for this union of plain structs.
        let mut attr: bpf_attr = unsafe { std::mem::zeroed() };
        attr.__bindgen_anon_3.prog_type = bpf_prog_type::BPF_PROG_TYPE_KPROBE as u32;
        attr.__bindgen_anon_3.expected_attach_type = BPF_TRACE_UPROBE_MULTI as u32;
        attr.__bindgen_anon_3.insns = function.instructions.as_ptr() as u64;
        attr.__bindgen_anon_3.insn_cnt = function.instructions.len() as u32;
        attr.__bindgen_anon_3.license = program.license.as_ptr() as u64;
        // SAFETY: the instructions and the licence outlive the call.
        let program = unsafe { bpf(bpf_cmd::BPF_PROG_LOAD, &attr) };
        Ok(Self {
            program: program.context("the kernel refused the probe for --polls")?,
            links: VecDeque::new(),
        })
    }

    pub fn is_attached(&self) -> bool {
        !self.links.is_empty()
    }

    /// Each site is an offset in the file at `path`, and a [`TaskStep`], as [`safe_sites`] gives them.
    pub fn attach(&mut self, pid: Pid, path: &Path, sites: &[(u64, u64)]) -> Result<()> {
        let path = CString::new(path.as_os_str().as_bytes())?;
        // A poll whose beginning is seen must have its end seen too, so the ends come first.
        for at_return in [true, false] {
            let is_due = |&(_, step): &(u64, u64)| is_at_return(step) == at_return;
            let (offsets, cookies): (Vec<_>, Vec<_>) = sites.iter().copied().filter(is_due).unzip();
            if offsets.is_empty() {
                continue;
            }
            // SAFETY: zeros are valid for this union of plain structs.
            let mut attr: bpf_attr = unsafe { std::mem::zeroed() };
            attr.link_create.__bindgen_anon_1.prog_fd = self.program.as_raw_fd() as u32;
            attr.link_create.attach_type = BPF_TRACE_UPROBE_MULTI as u32;
            // SAFETY: any bytes are valid for each member of these unions.
            let probes = unsafe { &mut attr.link_create.__bindgen_anon_3.uprobe_multi };
            probes.path = path.as_ptr() as u64;
            probes.offsets = offsets.as_ptr() as u64;
            probes.cookies = cookies.as_ptr() as u64;
            probes.cnt = offsets.len() as u32;
            let is_return_probe = at_return && has_safe_return_probes();
            probes.flags = if is_return_probe { BPF_F_UPROBE_MULTI_RETURN } else { 0 };
            probes.pid = pid;
            // SAFETY: the path and both arrays outlive the call, and the arrays have `cnt` words each.
            let link = unsafe { bpf(bpf_cmd::BPF_LINK_CREATE, &attr) };
            self.links.push_back(
                link.context("cannot attach uprobes; --polls takes Linux 6.6 with CONFIG_UPROBES")?,
            );
        }
        self.links.drain(..self.links.len().saturating_sub(MAX_LINKS));
        Ok(())
    }
}

/// Where to probe a function for a step. If a return probe could kill the program, plain ones go on
/// the function's exits instead.
pub fn safe_sites(executable: &Executable, (function, step): (u64, u64)) -> Vec<(u64, u64)> {
    #[cfg(target_arch = "x86_64")]
    if is_at_return(step) && !has_safe_return_probes() {
        let exits = super::returns::exits_of(executable, function);
        return exits.into_iter().map(|exit| (exit, step)).collect();
    }
    let _ = executable;
    vec![(function, step)]
}

fn is_at_return(step: u64) -> bool {
    matches!(step, TaskStep::POLL_END | TaskStep::SPAWNED)
}

/// From Linux 6.11 on x86-64, a return probe has the program make a system call, and a seccomp filter
/// that does not know that call kills it. 6.14 lets the call pass, as do 6.12.14 and 6.13.3. A vendor
/// may have brought the call to an older kernel, so only those versions are trusted.
fn has_safe_return_probes() -> bool {
    !cfg!(target_arch = "x86_64") || passes_seccomp(support::kernel_version())
}

fn passes_seccomp(version: (u32, u32, u32)) -> bool {
    ((6, 12, 14)..(6, 13, 0)).contains(&version) || version >= (6, 13, 3)
}

/// A map that the uprobe does not use need have none.
fn fd_of(map: Option<&Map>) -> RawFd {
    match map {
        Some(Map::Array(data) | Map::LruHashMap(data) | Map::RingBuf(data)) => {
            data.fd().as_fd().as_raw_fd()
        }
        _ => -1,
    }
}

/// # Safety
///
/// The command must return a descriptor, and all that `attr` points at must be live.
unsafe fn bpf(command: bpf_cmd, attr: &bpf_attr) -> nix::Result<OwnedFd> {
    // SAFETY: the caller vouches for the pointers, and a result that is not negative is a new descriptor.
    unsafe {
        let fd =
            Errno::result(libc::syscall(libc::SYS_bpf, command as u32, attr, size_of_val(attr)))?;
        Ok(OwnedFd::from_raw_fd(fd as RawFd))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_kernels_with_the_fix_get_return_probes() {
        assert!([(6, 12, 14), (6, 13, 3), (6, 14, 0), (7, 0, 0)].into_iter().all(passes_seccomp));
        assert!(
            ![(5, 14, 0), (6, 11, 11), (6, 12, 13), (6, 13, 2)].into_iter().any(passes_seccomp)
        );
    }
}
