//! Attaching through perf, for kernels that preempt the programs on a BTF tracepoint.
//!
//! The probes' `hooks` module says why that loses events, and why perf's tracepoints do not.
//!
//! Where perf events are not allowed, as under some seccomp profiles, we say so and use BTF
//! tracepoints all the same. Only the skips that fell in a traced thread's time slices then count as
//! lost. A process loses its regions only if one of its own vital calls may have been skipped, and is
//! then surveyed again.

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result};
use nix::errno::Errno;
use perf_event_open_sys::bindings::{PERF_TYPE_TRACEPOINT, perf_event_attr};
use perf_event_open_sys::ioctls;

use super::support;
use crate::perf_event;

/// The first release in which a tracepoint's programs run with preemption on.
const PREEMPTS_SINCE: (u32, u32) = (7, 0);
/// Ids are given out in order at boot. The lowest are ftrace's own, which do more than sit on a tracepoint.
const ORDINARY_TRACEPOINT_IDS: std::ops::Range<u32> = 64..256;

pub fn kernel_preempts_probes() -> bool {
    let build = nix::sys::utsname::uname().map(|names| names.version().display().to_string());
    let command_line = std::fs::read_to_string("/proc/cmdline").unwrap_or_default();
    let (major, minor, _) = support::kernel_version();
    preempts((major, minor), &build.unwrap_or_default(), &command_line)
}

fn preempts(version: (u32, u32), build: &str, command_line: &str) -> bool {
    // What follows `--` is for init.
    let options = command_line.split_whitespace().take_while(|&option| option != "--");
    let mode = options.filter_map(|option| option.strip_prefix("preempt=")).last();
    let is_turned_off =
        build.contains("PREEMPT_DYNAMIC") && matches!(mode, Some("none" | "voluntary"));
    version >= PREEMPTS_SINCE && build.contains("PREEMPT") && !is_turned_off
}

/// A perf event on some tracepoint, from which the probes can find the ids of all others.
pub fn any_tracepoint() -> Result<OwnedFd> {
    for id in ORDINARY_TRACEPOINT_IDS {
        match open(id) {
            Ok(event) => return Ok(event),
            Err(Errno::ENOENT | Errno::EINVAL) => {}
            Err(errno) => return Err(errno).context("cannot open a perf event"),
        }
    }
    anyhow::bail!("perf has no tracepoints")
}

/// The program runs on every CPU and for every task, until the event is closed.
pub fn attach(program: BorrowedFd<'_>, tracepoint_id: u32) -> nix::Result<OwnedFd> {
    let event = open(tracepoint_id)?;
    // SAFETY: both descriptors are open, and the request takes no pointer.
    Errno::result(unsafe { ioctls::SET_BPF(event.as_raw_fd(), program.as_raw_fd() as u32) })?;
    Ok(event)
}

/// The event stays disabled: it need count nothing, and an attached program runs all the same.
fn open(id: u32) -> nix::Result<OwnedFd> {
    let mut attributes =
        perf_event_attr { type_: PERF_TYPE_TRACEPOINT, config: id.into(), ..Default::default() };
    attributes.set_disabled(1);
    perf_event::open(attributes, 0, -1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_new_kernel_with_preemption_on_preempts_probes() {
        const DYNAMIC: &str = "#1 SMP PREEMPT_DYNAMIC Debian";
        assert!(preempts((7, 2), DYNAMIC, "quiet"));
        assert!(preempts((7, 2), DYNAMIC, "preempt=none preempt=full -- preempt=none"));
        assert!(preempts((7, 0), "#1 SMP PREEMPT_RT", "preempt=none"));
        assert!(!preempts((7, 2), DYNAMIC, "preempt=none"));
        assert!(!preempts((7, 2), "#1 SMP", ""));
        assert!(!preempts((6, 12), DYNAMIC, "preempt=full"));
    }
}
