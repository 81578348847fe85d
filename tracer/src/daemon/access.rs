//! Who a client is, and whether ptrace would let it attach to a process.
//!
//! `/proc` is read by pid, so each judgement ends by asking a pidfd whether the process is still
//! there: if it is, the pid has meant that process throughout.

use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, bail, ensure};
use nix::errno::Errno;
use nix::sys::socket::{getsockopt, sockopt};

use crate::record::{Pid, Tid};
use crate::source::ebpf::Confinement;
use crate::source::process::Process;
use crate::source::procfs;

const CAP_SYS_PTRACE: u64 = 1 << 19;

pub struct Peer {
    /// Effective, when it connected.
    pub uid: u32,
    gid: u32,
    process: Process,
    /// Root, with `CAP_SYS_PTRACE`.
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
            Ok(fd) => Process::from_pidfd(pid, fd),
            // Before Linux 6.5. The check of its uid below leaves only the same user's processes to mistake it for.
            Err(Errno::ENOPROTOOPT) => Process::open(pid)?,
            Err(errno) => return Err(errno).context("the client has gone"),
        };
        // Its pids, its rights and its clock mean something else in any other.
        for kind in ["pid", "user", "time"] {
            let namespace = |of: &str| std::fs::read_link(format!("/proc/{of}/ns/{kind}")).ok();
            ensure!(namespace(&pid.to_string()) == namespace("self"), foreign(kind));
        }
        let now = Credentials::of(pid).filter(|now| now.uids[1] == uid && !process.has_exited());
        let now = now.context("the client has gone, or changed its user, since it connected")?;
        let is_privileged = uid == 0 && now.effective & CAP_SYS_PTRACE != 0;
        Ok(Self { uid, gid, process, is_privileged })
    }

    pub fn confinement(&self) -> Option<Confinement> {
        (!self.is_privileged).then_some(Confinement { uid: self.uid, gid: self.gid })
    }

    pub fn may_trace(&self, target: &Process) -> Result<()> {
        let pid = target.pid;
        let threads = procfs::ids_in(&format!("/proc/{pid}/task"));
        let threads: Vec<_> = threads.into_iter().filter_map(Credentials::of).collect();
        let scope = procfs::sysctl("kernel.yama.ptrace_scope").unwrap_or(0);
        let verdict = judge(self.confinement(), &threads, scope, || self.is_ancestor_of(pid));
        ensure!(!threads.is_empty() && !target.has_exited(), "process {pid} has already exited");
        verdict.with_context(|| format!("process {pid} may not be traced by uid {}", self.uid))
    }

    fn is_ancestor_of(&self, pid: Pid) -> bool {
        /// Reused pids could make the chain a loop.
        const DEEPEST: usize = 4096;
        let chain = std::iter::successors(Some(pid), |&pid| procfs::status(pid, "PPid:"));
        chain.take(DEEPEST).any(|pid| pid == self.process.pid) && !self.process.has_exited()
    }
}

/// One thread's. The ids are the real, effective, saved and file system ones.
#[derive(Clone, Copy)]
struct Credentials {
    uids: [u32; 4],
    gids: [u32; 4],
    permitted: u64,
    effective: u64,
    /// Of its files in `/proc`, which are root's unless it is dumpable.
    owner: u32,
}

impl Credentials {
    /// `None` for a thread that has given up its memory, as an ending one has.
    fn of(tid: Tid) -> Option<Self> {
        let path = format!("/proc/{tid}/status");
        let owner = std::fs::metadata(&path).ok()?.uid();
        let status = std::fs::read(&path).ok()?;
        // The kernel escapes a newline in the thread's name, so no line is of the thread's making.
        let status = String::from_utf8_lossy(&status);
        let field = |key| status.lines().find_map(|line| line.strip_prefix(key));
        let ids = |key| {
            let ids = field(key)?.split_whitespace().map(|id| id.parse().ok());
            ids.collect::<Option<Vec<u32>>>()?.try_into().ok()
        };
        let set = |key| u64::from_str_radix(field(key)?.trim(), 16).ok();
        field("VmSize:")?;
        let (permitted, effective) = (set("CapPrm:")?, set("CapEff:")?);
        Some(Self { uids: ids("Uid:")?, gids: ids("Gid:")?, permitted, effective, owner })
    }
}

fn judge(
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
        ensure!(thread.owner == uid, "it is not dumpable; use sudo");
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
    const OWN: Credentials =
        Credentials { uids: [7; 4], gids: [8; 4], permitted: 0, effective: 0, owner: 7 };

    #[test]
    fn one_thread_with_more_than_the_client_has_is_enough_to_refuse() {
        assert!(judge(CLIENT, &[OWN, OWN], 0, || false).is_ok());
        for (other, why) in [
            (Credentials { uids: [7, 7, 0, 7], ..OWN }, "setuid"),
            (Credentials { gids: [8, 5, 8, 8], ..OWN }, "setgid"),
            (Credentials { permitted: 1 << 13, ..OWN }, "capabilities"),
            (Credentials { owner: 0, ..OWN }, "not dumpable"),
        ] {
            let refusal = judge(CLIENT, &[OWN, other], 0, || true).unwrap_err();
            assert!(refusal.to_string().contains(why), "{refusal}");
            assert!(judge(None, &[OWN, other], 0, || false).is_ok());
        }
    }

    #[test]
    fn yama_narrows_who_may_attach() {
        let allowed = |client, is_descendant| {
            [0, 1, 2, 3].map(|scope| judge(client, &[OWN], scope, || is_descendant).is_ok())
        };
        assert_eq!(allowed(CLIENT, false), [true, false, false, false]);
        assert_eq!(allowed(CLIENT, true), [true, true, false, false]);
        assert_eq!(allowed(None, false), [true, true, true, false]);
    }
}
