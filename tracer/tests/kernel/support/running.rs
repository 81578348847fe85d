//! A process of the test's own, which does not outlive it.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};

use nix::sys::signal::Signal;

use super::eventually;

pub struct Running {
    pub child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        // A shell starts a job in the background with SIGINT ignored, and we may be one.
        // SAFETY: `signal` is async-signal-safe, and the default action runs no code of ours.
        unsafe { command.pre_exec(|| Ok(_ = libc::signal(libc::SIGINT, libc::SIG_DFL))) };
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { stdout: BufReader::new(child.stdout.take().unwrap()), child }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The next line of its output that contains `text`.
    pub fn line_with(&mut self, text: &str) -> String {
        let mut lines = (&mut self.stdout).lines().map(Result::unwrap);
        lines
            .find(|line| line.contains(text))
            .unwrap_or_else(|| panic!("the output ended without {text:?}"))
    }

    pub fn signal(&self, signal: Signal) {
        super::process::send(self.pid(), signal);
    }

    pub fn wait(&mut self) -> ExitStatus {
        eventually("a process to end", || self.child.try_wait().unwrap())
    }

    pub fn succeeds_at_the_end_of_its_input(mut self) -> bool {
        drop(self.child.stdin.take());
        self.wait().success()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
