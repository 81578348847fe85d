//! Starts a command as it would start untraced, but held before its `execve` until we are watching.

mod family;
mod identity;
mod inherited;
mod resolve;

use std::ffi::{CString, OsString};
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
pub use family::Family;
pub use identity::Identity;
pub use inherited::Inherited;
use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::unistd::{ForkResult, fork, pipe2};
pub use resolve::CannotRun;
use tracer_record::Pid;

use super::process::PidFd;
use super::ptrace::seccomp::Filter;

pub struct Command {
    pub argv: Vec<OsString>,
    /// `NAME=VALUE` sets a variable, and `NAME` removes it.
    pub env_changes: Vec<OsString>,
    pub identity: Option<Identity>,
    /// Where its standard input, output and error go, if not where ours do.
    pub stdio: Option<[RawFd; 3]>,
    /// Only the ptrace backend may trace a command that has one.
    pub seccomp: Option<Filter>,
}

/// A command that is held before its `execve`. If this is dropped before it is released, the child
/// exits without having run anything.
pub struct Child {
    pub family: Arc<Family>,
    /// The file that it is to run.
    pub program: PathBuf,
    name: OsString,
    gate: File,
    failure: File,
}

impl Command {
    /// A command that is to run as `user`, or else as the one who ran sudo.
    pub fn new(argv: Vec<OsString>, user: Option<&str>) -> Result<Self> {
        let identity = user.map(Identity::named).transpose()?.or_else(Identity::behind_sudo);
        Ok(Self { argv, env_changes: Vec::new(), identity, stdio: None, seccomp: None })
    }

    pub fn spawn_held(&self) -> Result<Child> {
        let name = self.argv.first().context("there is no command to run")?;
        let env = self.environment();
        let search_path = env.iter().find_map(|entry| entry.as_bytes().strip_prefix(b"PATH="));
        let program = resolve::resolve(name, search_path)?;
        let path = CString::new(program.as_os_str().as_bytes())?;
        let (argv, envp) = (CStrings::new(&self.argv)?, CStrings::new(&env)?);
        let (gate_out, gate_in) = pipe2(OFlag::O_CLOEXEC)?;
        let (failure_out, failure_in) = pipe2(OFlag::O_CLOEXEC)?;
        // SAFETY: the child only makes system calls, with no allocation and no lock.
        match unsafe { fork() }.context("cannot start the command")? {
            ForkResult::Child => {
                drop(gate_in);
                let errno = self.become_command(&path, &argv, &envp, gate_out.into()) as i32;
                // If nobody is left to read this, nobody needs it.
                let _ = File::from(failure_in).write(&errno.to_ne_bytes());
                // SAFETY: ends the process at once, without running the parent's exit handlers.
                unsafe { libc::_exit(126) }
            }
            ForkResult::Parent { child } => {
                let root =
                    PidFd::open(child.as_raw() as u32).context("cannot watch the command")?;
                Ok(Child {
                    family: Arc::new(Family::new(root, self.seccomp.is_some())),
                    program,
                    name: name.clone(),
                    gate: gate_in.into(),
                    failure: failure_out.into(),
                })
            }
        }
    }

    /// Runs in the child, and returns only on failure. Everything is done before the wait, so that none
    /// of it is traced.
    fn become_command(
        &self,
        path: &CString,
        argv: &CStrings,
        envp: &CStrings,
        mut gate: File,
    ) -> Errno {
        Inherited::get().restore();
        for (to, from) in (0..).zip(self.stdio.into_iter().flatten()) {
            // SAFETY: only replaces a standard descriptor of this child.
            unsafe { libc::dup2(from, to) };
        }
        if let Some(Err(errno)) = self.identity.as_ref().map(Identity::assume) {
            return errno;
        }
        if gate.read_exact(&mut [0]).is_err() {
            return Errno::ECANCELED;
        }
        // Its calls would fail if it were installed before the tracer is there.
        if let Some(Err(errno)) = self.seccomp.as_ref().map(Filter::install) {
            return errno;
        }
        // SAFETY: all three are terminated, and outlive the call.
        unsafe { libc::execve(path.as_ptr(), argv.pointers.as_ptr(), envp.pointers.as_ptr()) };
        Errno::last()
    }

    fn environment(&self) -> Vec<OsString> {
        let name_of = |entry: &OsString| {
            entry.as_bytes().split(|&byte| byte == b'=').next().map(<[u8]>::to_vec)
        };
        let mut env: Vec<OsString> =
            std::env::vars_os().map(|(name, value)| [name, value].join("=".as_ref())).collect();
        for change in &self.env_changes {
            env.retain(|entry| name_of(entry) != name_of(change));
            if change.as_bytes().contains(&b'=') {
                env.push(change.clone());
            }
        }
        env
    }
}

impl Child {
    pub fn pid(&self) -> Pid {
        self.family.root.pid
    }

    pub fn has_exited(&self) -> bool {
        self.family.root.has_exited()
    }

    /// Lets it run, and returns once its `execve` has succeeded.
    pub fn release(&mut self) -> Result<()> {
        // A child that has already failed has left its reason in the other pipe.
        let _ = self.gate.write_all(&[0]);
        let mut errno = [0; 4];
        match self.failure.read_exact(&mut errno) {
            Ok(()) => {
                Err(CannotRun::new(&self.name, Errno::from_raw(i32::from_ne_bytes(errno))).into())
            }
            Err(_) => Ok(()),
        }
    }

    /// Its wait status, if it has exited and has not been reaped before.
    pub fn reap(&self) -> Option<i32> {
        let mut status = 0;
        // SAFETY: the pointer is to a live local. nix cannot represent death by a real-time signal.
        let reaped = unsafe { libc::waitpid(self.pid() as i32, &mut status, libc::WNOHANG) };
        (reaped > 0).then_some(status)
    }
}

/// A null-terminated array of C strings, made before the fork.
struct CStrings {
    _strings: Vec<CString>,
    pointers: Vec<*const libc::c_char>,
}

impl CStrings {
    fn new(items: &[OsString]) -> Result<Self> {
        let strings = items
            .iter()
            .map(|item| CString::new(item.as_bytes()))
            .collect::<Result<Vec<_>, _>>()?;
        let pointers =
            strings.iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect();
        Ok(Self { _strings: strings, pointers })
    }
}
