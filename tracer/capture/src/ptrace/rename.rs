//! ptrace has no event for a new name, so we look for one after the calls that can set it:
//! `prctl`, and a write to a `comm` file, which is how one thread names another.

use tracer_procfs as procfs;
use tracer_record::{Fact, Name, Pid, Sysno, Tid};
use tracer_syscall::nr;

use super::calls::CallInProgress;
use super::event_loop::EventLoop;
use crate::remote;

/// The calls that open a file, and which argument holds the flags. The path comes just before.
pub const OPENS: [(Sysno, usize); 2] = [(nr::OPEN, 1), (nr::OPENAT, 2)];
/// A length that no path to a `comm` file reaches.
const LONGEST_PATH: usize = 48;

/// A thread has opened this thread's `comm` for writing.
pub struct Renaming {
    target: Tid,
    name: Option<Name>,
    /// The thread may never write, so it is watched for only so many calls.
    calls_left: u8,
}

/// The path of a call that opens a file for writing.
fn opened_for_writing(call: &CallInProgress) -> Option<u64> {
    let &(_, flags) = OPENS.iter().find(|&&(nr, _)| nr == call.nr)?;
    (call.args[flags] as i32 & libc::O_ACCMODE != libc::O_RDONLY).then(|| call.args[flags - 1])
}

impl EventLoop {
    pub fn notice_rename(&mut self, pid: Pid, tid: Tid, call: &CallInProgress, ret: i64) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        if call.nr == nr::PRCTL && call.args[0] as i32 == libc::PR_SET_NAME && ret == 0 {
            let name = Name::new(&remote::read(tid, call.args[1], size_of::<Name>()));
            self.emit(pid, tid, Fact::Rename(name));
        } else if let Some(path) = opened_for_writing(call).filter(|_| ret >= 0) {
            if let Some(renaming) = self.renaming(pid, tid, path, ret) {
                self.threads.entry(tid).and_modify(|thread| thread.renaming = Some(renaming));
            }
        } else if let Some(Renaming { target, name, calls_left }) = thread.renaming.take() {
            let new = procfs::thread_name(target).filter(|&new| Some(new) != name);
            if new.is_none() && calls_left > 0 {
                thread.renaming = Some(Renaming { target, name, calls_left: calls_left - 1 });
            }
            let is_alive = self.threads.get(&target).is_some_and(|target| !target.ended);
            if let Some(new) = new.filter(|_| is_alive) {
                self.emit(pid, target, Fact::Rename(new));
            }
        }
    }

    fn renaming(&self, pid: Pid, tid: Tid, path: u64, fd: i64) -> Option<Renaming> {
        let path = remote::read(tid, path, LONGEST_PATH);
        path.split(|&byte| byte == 0).next().filter(|path| path.ends_with(b"comm"))?;
        let link = std::fs::read_link(format!("/proc/{tid}/fd/{fd}")).ok()?;
        let id: Tid = link.parent()?.file_name()?.to_str()?.parse().ok()?;
        // The id is in the program's pid namespace, which need not be ours.
        let is_sibling = |tid: &Tid| self.threads.get(tid).is_some_and(|thread| thread.pid == pid);
        let is_meant = |tid: &Tid| is_sibling(tid) && procfs::own_id(*tid) == Some(id);
        let target = std::iter::once(id).chain(self.threads.keys().copied()).find(is_meant)?;
        Some(Renaming { target, name: procfs::thread_name(target), calls_left: 16 })
    }
}
