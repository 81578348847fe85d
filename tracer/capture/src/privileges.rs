//! For the threads that interpret a traced program's code.

use anyhow::{Context, Result};
use nix::errno::Errno;

/// Starts a thread that has no capabilities, whatever the tracer has. It can read only the memory
/// whose file it is handed.
pub fn spawn_without_capabilities(
    name: &str,
    work: impl FnOnce() + Send + 'static,
) -> Result<std::thread::JoinHandle<()>> {
    let run = || match drop_capabilities() {
        Ok(()) => work(),
        Err(errno) => {
            log::warn!("the program's memory is not examined, since capset failed: {errno}")
        }
    };
    std::thread::Builder::new().name(name.into()).spawn(run).context("cannot start a thread")
}

/// Drops the capabilities of the calling thread alone.
fn drop_capabilities() -> nix::Result<()> {
    const VERSION_3: u32 = 0x2008_0522;
    let (mut header, no_capabilities) = ([VERSION_3, 0], [0u32; 6]);
    // SAFETY: the pointers are to live arrays, of the sizes that this version of the call takes.
    let result =
        unsafe { libc::syscall(libc::SYS_capset, &raw mut header, &raw const no_capabilities) };
    Errno::result(result).map(drop)
}
