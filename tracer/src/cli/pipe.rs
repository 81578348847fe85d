//! `-o '|COMMAND'`: a shell command that reads the output.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use tracer_capture::launch::Identity;

use super::Usage;

/// The command that reads the output. Dropping this waits for it, so the pipe must have been closed by
/// then.
pub struct Reader(Child);

impl Reader {
    /// Starts the command, and returns the pipe to it too.
    pub fn start(command: &OsStr) -> Result<(File, Self)> {
        ensure!(!command.is_empty(), Usage("-o '|' names no command; write -o '|less'".into()));
        let mut shell = Command::new("/bin/sh");
        shell.arg("-c").arg(command).stdin(Stdio::piped());
        if let Some(user) = Identity::behind_sudo() {
            shell.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        }
        let mut child = shell.spawn().context("cannot start the command of -o")?;
        let pipe = child.stdin.take().context("the command of -o has no input")?;
        Ok((OwnedFd::from(pipe).into(), Self(child)))
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        if let Ok(status) = self.0.wait()
            && !status.success()
        {
            log::warn!("the command of -o has ended with {status}");
        }
    }
}
