//! Births, new images and deaths.

use std::fs;
use std::os::unix::ffi::OsStrExt;

use nix::errno::Errno;
use tracer_procfs::{self as procfs, Maps};
use tracer_record::{Fact, Pid, Sysno, Tid};
use tracer_syscall::nr;

use super::event_loop::{EventLoop, TracedThread};
use super::stop::StoppedThread;
use super::{privilege, seccomp};

impl EventLoop {
    pub fn birth(&mut self, parent: &StoppedThread) {
        let Some((child, thread)) = parent.message().zip(self.threads.get(&parent.tid())) else {
            return;
        };
        if let Some(call) = thread.call.filter(|_| self.is_filtered()) {
            seccomp::restore_flags(parent, &call);
        }
        // Attaching may have found the child already.
        if !self.threads.contains_key(&child) {
            let pid = thread.pid;
            self.announce(
                (pid, parent.tid()),
                if is_thread_of(pid, child) { pid } else { child },
                child,
            );
        }
    }

    fn announce(&mut self, (pid, tid): (Pid, Tid), child_pid: Pid, child_tid: Tid) {
        self.emit(pid, tid, Fact::Fork { child_pid, child_tid });
        self.threads.insert(child_tid, TracedThread::of(child_pid));
        self.queue_early_stop(child_tid);
    }

    /// A child may stop before its parent reports the fork. That stop can be handled now.
    fn queue_early_stop(&mut self, child: Tid) {
        if let Some(report) = self.unannounced.remove(&child) {
            self.ready.push_back((child, report));
        }
    }

    /// A parent that is killed as it forks never tells of its child, which must not stay stopped.
    pub fn adopt_orphans(&mut self) {
        let is_forking = |thread: &TracedThread| {
            let forks =
                |nr| matches!(nr, nr::CLONE | nr::CLONE3 | nr::FORK | nr::VFORK | Sysno::Compat(_));
            !thread.ended && thread.call.is_some_and(|call| forks(call.nr))
        };
        if self.unannounced.is_empty() || self.threads.values().any(is_forking) {
            return;
        }
        for tid in self.unannounced.keys().copied().collect::<Vec<_>>() {
            match procfs::process_of(tid) {
                Some(pid) => {
                    self.merger.know(tid);
                    self.threads.insert(tid, TracedThread::of(pid));
                    self.queue_early_stop(tid);
                }
                None => drop(self.unannounced.remove(&tid)),
            }
        }
    }

    pub fn exec(&mut self, stopped: &StoppedThread) {
        self.tamperer.has_begun = true;
        let pid = stopped.tid();
        let old_tid = stopped.message().unwrap_or(pid);
        if old_tid != pid {
            self.end(pid, 0);
        }
        let call = self.threads.remove(&old_tid).and_then(|thread| thread.call);
        self.threads.insert(pid, TracedThread { call, ..TracedThread::of(pid) });

        if let Some(name) = procfs::thread_name(pid) {
            self.emit(pid, old_tid, Fact::Rename(name));
        }
        let path = fs::read_link(tracer_procfs::executable(pid)).unwrap_or_default();
        let path = path.as_os_str().as_bytes();
        self.emit(
            pid,
            pid,
            Fact::Exec { old_tid, path, brk: procfs::heap_start(pid).unwrap_or(0) },
        );
        for area in Maps::read(pid).areas() {
            self.emit(pid, pid, Fact::Mapped(area));
        }
        privilege::warn_if_withheld(pid, path);
    }

    /// Unlike its death, this stop comes before the thread wakes whoever is joining it.
    pub fn exit(&mut self, stopped: &StoppedThread) {
        if let Some(status) = stopped.message() {
            self.tell_peak_if_last(stopped.tid());
            self.end(stopped.tid(), status as i32);
        }
    }

    fn tell_peak_if_last(&mut self, tid: Tid) {
        let Some(pid) = self.threads.get(&tid).map(|thread| thread.pid) else { return };
        let is_other = |(&other, thread): (&Tid, &TracedThread)| {
            thread.pid == pid && other != tid && !thread.ended
        };
        if !self.threads.iter().any(is_other) {
            self.tell_peak(pid, tid);
        }
    }

    /// Call just before the process gives up its image, which takes the kernel's figure with it.
    pub fn tell_peak(&mut self, pid: Pid, tid: Tid) {
        if let Some(footprint) = procfs::footprint(tid) {
            self.emit(pid, tid, Fact::PeakResident { bytes: footprint.peak_resident_bytes });
        }
    }

    pub fn dead(&mut self, tid: Tid, status: i32) {
        self.end(tid, status);
        self.threads.remove(&tid);
        if self.is_launched(tid) {
            self.reaped.get_or_insert(status);
        }
    }

    fn end(&mut self, tid: Tid, status: i32) {
        self.tamperer.forget(tid);
        if let Some(thread) = self.threads.get_mut(&tid).filter(|thread| !thread.ended) {
            thread.ended = true;
            let pid = thread.pid;
            self.emit(pid, tid, Fact::End { status });
        }
    }
}

fn is_thread_of(pid: Pid, tid: Tid) -> bool {
    // SAFETY: takes no pointers, and signal 0 is never sent.
    Errno::result(unsafe { libc::syscall(libc::SYS_tgkill, pid, tid, 0) }) != Err(Errno::ESRCH)
}
