//! A handle on a process that stays true when its pid is reused.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tracer_procfs as procfs;
use tracer_record::Pid;

#[derive(Debug)]
pub struct PidFd {
    pub pid: Pid,
    fd: OwnedFd,
}

impl PidFd {
    pub fn open(pid: Pid) -> io::Result<Self> {
        // SAFETY: the call takes no pointers, and a result that is not negative is a new descriptor.
        unsafe {
            match libc::syscall(libc::SYS_pidfd_open, pid, 0) {
                fd @ 0.. => Ok(Self { pid, fd: OwnedFd::from_raw_fd(fd as i32) }),
                _ => Err(io::Error::last_os_error()),
            }
        }
    }

    pub fn from_pidfd(pid: Pid, fd: OwnedFd) -> Self {
        Self { pid, fd }
    }

    /// The process that a user means by `id`, which may be that of one of its threads.
    pub fn to_attach(id: Pid) -> Result<Self> {
        let opened = procfs::process_of(id).map(Self::open);
        let process = match opened {
            Some(Ok(process)) => process,
            Some(Err(error)) if error.raw_os_error() != Some(libc::ESRCH) => {
                return Err(error).with_context(|| format!("cannot attach to {id}"));
            }
            _ => bail!("cannot attach to {id}: there is no such process; check the pid with `ps`"),
        };
        ensure!(!process.has_exited(), "cannot attach to {id}: it has already exited");
        ensure!(process.pid != std::process::id(), "cannot attach to {id}: that is the tracer");
        Ok(process)
    }

    /// A descriptor of our own for one of the process's. It takes the right to ptrace it.
    pub fn copy_descriptor(&self, fd: i32) -> io::Result<OwnedFd> {
        // SAFETY: the call takes no pointers.
        let copy = unsafe { libc::syscall(libc::SYS_pidfd_getfd, self.fd.as_raw_fd(), fd, 0) };
        let copy = nix::errno::Errno::result(copy)?;
        // SAFETY: the kernel has just made this descriptor for us.
        Ok(unsafe { OwnedFd::from_raw_fd(copy as i32) })
    }

    pub fn has_exited(&self) -> bool {
        self.wait_for_exit(Duration::ZERO)
    }

    pub fn wait_for_exit(&self, patience: Duration) -> bool {
        let timeout = PollTimeout::try_from(patience).unwrap_or(PollTimeout::MAX);
        poll(&mut [PollFd::new(self.as_fd(), PollFlags::POLLIN)], timeout) == Ok(1)
    }

    /// A process that is gone needs no signal, so failure is not reported.
    pub fn signal(&self, signo: i32) {
        // SAFETY: a null `siginfo` is allowed.
        unsafe {
            libc::syscall(libc::SYS_pidfd_send_signal, self.fd.as_raw_fd(), signo, 0usize, 0)
        };
    }
}

impl AsFd for PidFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
