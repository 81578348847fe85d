//! Who a client is, and whether ptrace would let it attach to a process.
//!
//! The rules follow the kernel's `__ptrace_may_access`, `cap_ptrace_access_check` and Yama, in that
//! order. They refuse some things that the kernel allows, and allow nothing that those refuse.
//!
//! `/proc` is read by pid, so each check ends by asking a pidfd whether the process is still
//! there: if it is, the pid has meant that process throughout.

use std::io::ErrorKind;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, bail, ensure};
use nix::errno::Errno;
use nix::sys::socket::{getsockopt, sockopt};
use tracer_capture::ebpf::Confinement;
use tracer_capture::process::PidFd;
use tracer_procfs as procfs;
use tracer_record::Pid;

use super::credentials::{Credentials, EFFECTIVE, REAL, UserNamespace};

const CAP_SYS_PTRACE: u64 = 1 << 19;

pub struct Peer {
    /// The client's effective ids when it connected.
    pub uid: u32,
    gid: u32,
    process: PidFd,
    /// Whether the client is root, with `CAP_SYS_PTRACE` in the daemon's user namespace.
    pub is_privileged: bool,
}

impl Peer {
    pub fn of(socket: &UnixStream) -> Result<Self> {
        let credentials = getsockopt(socket, sockopt::PeerCredentials)?;
        let (pid, uid, gid) = (credentials.pid() as Pid, credentials.uid(), credentials.gid());
        let foreign = |kind| {
            format!(
                "the client is not in the daemon's {kind} namespace; run a daemon in the client's, or use --backend ptrace"
            )
        };
        ensure!(pid != 0, foreign("pid"));
        let process = match getsockopt(socket, sockopt::PeerPidfd) {
            Ok(fd) => PidFd::from_pidfd(pid, fd),
            // Before Linux 6.5 a socket gives no pidfd. The check of its uid below leaves only the same
            // user's processes to mistake it for.
            Err(Errno::ENOPROTOOPT) => PidFd::open(pid)?,
            Err(errno) => return Err(errno).context("the client has gone"),
        };
        const CHANGED: &str = "the client has gone, or changed its user, since it connected";
        let now = Credentials::of_thread(pid, pid).context("cannot look at the client")?;
        let now = now.context(CHANGED)?;
        ensure!(
            now.user_namespace != UserNamespace::Hidden,
            "it may not look at the client; give the daemon CAP_SYS_PTRACE"
        );
        // Its rights, its pids and its clock mean something else in any other namespace.
        ensure!(now.user_namespace == UserNamespace::Ours, foreign("user"));
        for kind in ["pid", "time"] {
            let namespace = |of: &str| std::fs::read_link(format!("/proc/{of}/ns/{kind}")).ok();
            ensure!(namespace(&pid.to_string()) == namespace("self"), foreign(kind));
        }
        let is_unchanged = now.uids[EFFECTIVE] == uid && now.gids[EFFECTIVE] == gid;
        ensure!(is_unchanged && !process.has_exited(), CHANGED);
        let is_privileged = uid == 0 && now.effective & CAP_SYS_PTRACE != 0;
        // The socket tells the effective ids, but ptrace goes by the real ones.
        ensure!(
            is_privileged || (now.uids[REAL] == uid && now.gids[REAL] == gid),
            "the client's real and effective ids differ; do not run it setuid or setgid"
        );
        Ok(Self { uid, gid, process, is_privileged })
    }

    pub fn confinement(&self) -> Option<Confinement> {
        (!self.is_privileged).then_some(Confinement { uid: self.uid, gid: self.gid })
    }

    pub fn may_trace(&self, target: &PidFd) -> Result<()> {
        let pid = target.pid;
        let threads = Credentials::of_process(pid)
            .with_context(|| format!("cannot look at process {pid}"))?;
        let outcome =
            check(self.confinement(), &threads, yama_scope()?, || self.is_ancestor_of(pid));
        ensure!(!target.has_exited(), "process {pid} has already exited");
        ensure!(!threads.is_empty(), "process {pid} is exiting, or is a kernel thread");
        outcome.with_context(|| format!("process {pid} may not be traced by uid {}", self.uid))
    }

    fn is_ancestor_of(&self, pid: Pid) -> bool {
        /// The most ancestors that are looked at, since reused pids could make the chain a loop.
        const MAX_ANCESTORS: usize = 4096;
        let chain = std::iter::successors(Some(pid), |&pid| procfs::status(pid, "PPid:"));
        chain.take(MAX_ANCESTORS).any(|pid| pid == self.process.pid) && !self.process.has_exited()
    }
}

/// A kernel without Yama restricts as little as scope 0 does.
fn yama_scope() -> Result<u8> {
    const UNREADABLE: &str = "cannot read kernel.yama.ptrace_scope";
    match std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope") {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(0),
        text => text.context(UNREADABLE)?.trim().parse().context(UNREADABLE),
    }
}

/// Applies ptrace's rules to a process's threads. `client` is `None` for a privileged client.
fn check(
    client: Option<Confinement>,
    threads: &[Credentials],
    yama_scope: u8,
    is_descendant: impl FnOnce() -> bool,
) -> Result<()> {
    ensure!(yama_scope < 3, "kernel.yama.ptrace_scope is 3, which allows nobody");
    let Some(Confinement { uid, gid }) = client else { return Ok(()) };
    // Whether a process of root's is dumpable cannot be told from outside.
    ensure!(uid != 0, "root needs CAP_SYS_PTRACE");
    for thread in threads {
        ensure!(thread.uids == [uid; 4], "it belongs to another user, or is setuid; use sudo");
        ensure!(thread.gids == [gid; 4], "it belongs to another group, or is setgid; use sudo");
        ensure!(thread.permitted == 0, "it has capabilities; use sudo");
        // A thread that is not dumpable passes this only if the client is root of its memory's user
        // namespace. That is the thread's own or one around it, so the next check covers it too.
        ensure!(thread.proc_owner == uid, "it is not dumpable; use sudo");
        match thread.user_namespace {
            UserNamespace::Ours => {}
            UserNamespace::Nested { owner } => ensure!(
                owner == uid,
                "it is in a user namespace that belongs to uid {owner}; use sudo"
            ),
            UserNamespace::Hidden => {
                bail!("its user namespace cannot be seen; give the daemon CAP_SYS_PTRACE")
            }
        }
    }
    match yama_scope {
        0 => Ok(()),
        1 if is_descendant() => Ok(()),
        1 => bail!(
            "kernel.yama.ptrace_scope is 1, which allows only a command that the tracer launches; use sudo"
        ),
        _ => bail!("kernel.yama.ptrace_scope is 2, which allows only root; use sudo"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLIENT: Option<Confinement> = Some(Confinement { uid: 7, gid: 8 });
    const OWN: Credentials = Credentials {
        uids: [7; 4],
        gids: [8; 4],
        permitted: 0,
        effective: 0,
        proc_owner: 7,
        user_namespace: UserNamespace::Ours,
    };

    #[test]
    fn one_thread_with_more_than_the_client_has_is_enough_to_refuse() {
        assert!(check(CLIENT, &[OWN, OWN], 0, || false).is_ok());
        for (other, why) in [
            (Credentials { uids: [7, 7, 0, 7], ..OWN }, "setuid"),
            (Credentials { gids: [8, 5, 8, 8], ..OWN }, "setgid"),
            (Credentials { permitted: 1 << 13, ..OWN }, "capabilities"),
            (Credentials { proc_owner: 0, ..OWN }, "not dumpable"),
            (
                Credentials { user_namespace: UserNamespace::Nested { owner: 0 }, ..OWN },
                "belongs to uid 0",
            ),
            (Credentials { user_namespace: UserNamespace::Hidden, ..OWN }, "cannot be seen"),
        ] {
            let refusal = check(CLIENT, &[OWN, other], 0, || true).unwrap_err();
            assert!(refusal.to_string().contains(why), "{refusal}");
            assert!(check(None, &[OWN, other], 0, || false).is_ok());
        }
    }

    #[test]
    fn yama_narrows_who_may_attach() {
        let allowed = |client, is_descendant| {
            [0, 1, 2, 3].map(|scope| check(client, &[OWN], scope, || is_descendant).is_ok())
        };
        assert_eq!(allowed(CLIENT, false), [true, false, false, false]);
        assert_eq!(allowed(CLIENT, true), [true, true, false, false]);
        assert_eq!(allowed(None, false), [true, true, true, false]);
    }
}
