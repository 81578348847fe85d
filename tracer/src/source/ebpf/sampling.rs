//! The perf events that take samples: a timer, and page faults.
//!
//! Each runs on every CPU, whatever task is there. A timer that followed the traced threads would have
//! to be set anew at each of their context switches, which costs a virtual machine microseconds.

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result};
use nix::errno::Errno;
use perf_event_open_sys::bindings::perf_event_attr;
use perf_event_open_sys::ioctls;

use crate::source::perf_event;

/// The program runs whenever `event` fires on any CPU, until the events are closed.
pub fn attach(program: BorrowedFd<'_>, event: perf_event_attr) -> Result<Vec<OwnedFd>> {
    let cpus =
        aya::util::online_cpus().map_err(|(_, error)| error).context("cannot list the CPUs")?;
    let start = |cpu: u32| -> nix::Result<OwnedFd> {
        let event = perf_event::open(event, -1, cpu as i32)?;
        // SAFETY: both descriptors are open, and the request takes no pointer.
        Errno::result(unsafe { ioctls::SET_BPF(event.as_raw_fd(), program.as_raw_fd() as u32) })?;
        Ok(event)
    };
    cpus.into_iter().map(start).collect::<nix::Result<_>>().context("perf refuses an event")
}
