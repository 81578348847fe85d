//! Seizes a launched command, or every thread of running processes.

use anyhow::{Result, anyhow};
use nix::errno::Errno;
use nix::sys::ptrace::{self, Options};
use nix::unistd::{geteuid, gettid};
use tracer_procfs as procfs;
use tracer_record::{FoundState, FoundThread, Nanos, Pid, Tid};

use super::calls::CallInProgress;
use super::event_loop::{EventLoop, TracedThread};
use super::restart::{self, BeforeAttach};
use super::stop::{Report, Stop, Waited, interrupt, wait};
use crate::survey::{ListedThread, survey};
use crate::{Tracees, remote};

/// How long to wait for threads to stop. One in a vfork or in a disk wait cannot stop yet, and is
/// described without its registers.
const MAX_WAIT_FOR_STOPS: Nanos = 500_000_000;

impl EventLoop {
    /// `others` were not named by the user, so one that refuses is only left out.
    pub fn attach(&mut self, others: Vec<Pid>) -> Result<()> {
        let mut pids = self.request.tracees.pids().to_vec();
        for pid in others {
            match self.seize_new(&[pid]) {
                Ok(_) => pids.push(pid),
                Err(why) => log::warn!("{why:#}"),
            }
        }
        self.await_stops();
        // A thread that was in `clone` when we seized it may bear a child that is not traced.
        // So the list is complete only if it has nothing new once all that we hold have stopped.
        loop {
            match self.seize_new(&pids) {
                Ok(true) => self.await_stops(),
                Ok(false) => break,
                Err(refusal) => {
                    // The threads that were seized before it have been interrupted all the same.
                    self.await_stops();
                    self.let_go();
                    return Err(refusal);
                }
            }
        }
        self.now = self.request.clock.now();
        self.merger.watch(&self.request, self.threads.keys().copied());
        if let Tracees::Attached(_) = self.request.tracees {
            for pid in pids {
                self.survey(pid);
            }
        }
        Ok(())
    }

    fn seize_new(&mut self, pids: &[Pid]) -> Result<bool> {
        let known = self.threads.len();
        for &pid in pids {
            for tid in procfs::ids_in(&format!("/proc/{pid}/task")) {
                if self.threads.contains_key(&tid) {
                    continue;
                }
                let before = BeforeAttach::read(tid);
                if self.seize(tid).map_err(|errno| refusal(pid, tid, errno))? {
                    self.threads.insert(tid, TracedThread::of(pid));
                    self.yet_to_stop.insert(tid, before);
                }
            }
        }
        Ok(self.threads.len() > known)
    }

    /// Seizes a thread. Returns false if it has already exited.
    fn seize(&self, tid: Tid) -> nix::Result<bool> {
        let mut options = Options::PTRACE_O_TRACESYSGOOD
            | Options::PTRACE_O_TRACEEXEC
            | Options::PTRACE_O_TRACEEXIT;
        let births = Options::PTRACE_O_TRACECLONE
            | Options::PTRACE_O_TRACEFORK
            | Options::PTRACE_O_TRACEVFORK;
        // A child inherits a seccomp filter, whose calls would fail without a tracer.
        options.set(births, self.request.capture.follows_births || self.is_filtered());
        options
            .set(Options::PTRACE_O_TRACESECCOMP | Options::PTRACE_O_EXITKILL, self.is_filtered());
        let thread = nix::unistd::Pid::from_raw(tid as i32);
        match ptrace::seize(thread, options) {
            Ok(()) => interrupt(tid),
            // It was born to a thread that we already hold.
            Err(_) if tracer_of(tid) == Some(gettid().as_raw() as Tid) => {}
            Err(_) if matches!(procfs::stat(tid, 3), None | Some('Z' | 'X')) => return Ok(false),
            Err(errno) => return Err(errno),
        }
        Ok(true)
    }

    fn await_stops(&mut self) {
        let deadline = self.request.clock.now() + MAX_WAIT_FOR_STOPS;
        while !self.yet_to_stop.is_empty() && self.request.clock.now() < deadline {
            match wait(true) {
                Waited::Report(tid, report) => self.enqueue(tid, report),
                Waited::Nothing => {}
                Waited::NoTracees => return,
            }
        }
    }

    /// Every report goes through here, since a thread's first stop may come at any time.
    pub fn enqueue(&mut self, tid: Tid, report: Report) {
        if let Some(before) = self.yet_to_stop.remove(&tid)
            && let Report::Stopped(stop) = &report
        {
            self.restart_after_attach(stop.thread(), before);
        }
        self.ready.push_back((tid, report));
    }

    fn survey(&mut self, pid: Pid) {
        let reports: rustc_hash::FxHashMap<Tid, &Report> =
            self.ready.iter().map(|(tid, report)| (*tid, report)).collect();
        let mut sightings = Vec::new();
        for (&tid, thread) in self.threads.iter_mut().filter(|(_, thread)| thread.pid == pid) {
            let sighting = match reports.get(&tid) {
                Some(Report::Dead(_)) => {
                    // It was never found, so it is not to be seen ending.
                    thread.ended = true;
                    continue;
                }
                Some(Report::Stopped(stop)) => sighting(tid, Some(stop)),
                None => sighting(tid, None),
            };
            thread.interrupted = sighting
                .thread
                .call
                .zip(sighting.thread.sp)
                .map(|((nr, args), sp)| CallInProgress::new(nr, args, sp, self.plans.of(nr)));
            sightings.push(sighting);
        }
        sightings.sort_by_key(|sighting| (sighting.tid != pid, sighting.tid));
        survey(self.now, pid, sightings, &self.request.capture, &mut self.merger.own);
    }
}

fn sighting(tid: Tid, stop: Option<&Stop>) -> ListedThread {
    let cpu = stop.and_then(|stop| stop.thread().cpu());
    let registers = cpu.map(|cpu| cpu.registers());
    let call = stop.and_then(|stop| restart::pending_call(stop.thread()));
    let is_blocked = call.is_some() || matches!(stop, None | Some(Stop::Group(_)));
    let thread = FoundThread {
        name: procfs::thread_name(tid).unwrap_or_default(),
        state: if is_blocked { FoundState::Blocked } else { FoundState::Runnable },
        sp: registers.map(|registers| registers.sp),
        tls: cpu.map(|cpu| cpu.thread_pointer()).filter(|&tls| tls != 0),
        exit_word: exit_word(tid),
        stack: None,
        alt_stack: None,
        call,
        memory: Vec::new(),
    };
    ListedThread { tid, thread, registers: registers.unwrap_or_default() }
}

/// The kernel does not tell which word it clears when a thread ends. glibc's holds the tid, just
/// below the robust list, whose address the kernel does tell.
fn exit_word(tid: Tid) -> Option<u64> {
    let (mut head, mut len) = (0u64, 0usize);
    // SAFETY: both pointers are to live locals of the sizes that the kernel writes.
    unsafe { libc::syscall(libc::SYS_get_robust_list, tid, &raw mut head, &raw mut len) };
    let word = head.checked_sub(16)?;
    (remote::read(tid, word, 4) == procfs::own_id(tid)?.to_ne_bytes()).then_some(word)
}

fn tracer_of(tid: Tid) -> Option<Tid> {
    procfs::status(tid, "TracerPid:").filter(|&tracer| tracer != 0)
}

fn refusal(pid: Pid, tid: Tid, errno: Errno) -> anyhow::Error {
    let owner: Option<u32> = procfs::status(tid, "Uid:");
    let is_root = geteuid().is_root();
    let cause = if let Some(tracer) = tracer_of(tid).and_then(procfs::process_of) {
        let name = procfs::thread_name(tracer).unwrap_or_default();
        format!(
            "it is already being ptraced by {name}[{tracer}]; detach that, or use `--backend ebpf`"
        )
    } else if let Some(owner) = owner.filter(|&owner| owner != geteuid().as_raw() && !is_root) {
        format!("it belongs to another user (uid {owner}); run the tracer with sudo")
    } else if let Some(scope @ 1..) =
        procfs::sysctl::<u8>("kernel.yama.ptrace_scope").filter(|&scope| !is_root || scope > 2)
    {
        format!("Yama forbids it (kernel.yama.ptrace_scope is {scope}); use sudo, or set that to 0")
    } else if is_root {
        format!(
            "{}; it may be a kernel thread, or a container may lack CAP_SYS_PTRACE",
            errno.desc()
        )
    } else {
        format!(
            "{}; it has privileges or is not dumpable, so run the tracer with sudo",
            errno.desc()
        )
    };
    anyhow!("cannot ptrace process {pid}: {cause}")
}
