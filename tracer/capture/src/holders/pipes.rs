//! A parent that waits for a child, or on a pipe to it, while the child waits for the parent to read its output.
//!
//! All of it is in `/proc`, so the child need not be traced.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use tracer_procfs as procfs;
use tracer_record::{FullPipe, Pid, Sysno, Tid};
use tracer_syscall::nr;

/// The most generations between the parent and the writer, such as a shell.
const MAX_GENERATIONS: usize = 4;

/// Whom a call waits for.
#[derive(Clone, Copy, PartialEq)]
pub enum Awaited {
    /// One child, by its id in the parent's pid namespace.
    Child(Pid),
    AnyChild,
    /// The child at the other end of this descriptor, if that is a pipe.
    AtPipe(i32),
}

impl Awaited {
    #[inline]
    pub fn of(nr: Sysno, args: [u64; 6]) -> Option<Self> {
        let id = match nr {
            nr::WAIT4 => args[0],
            nr::WAITID if args[0] as u32 == libc::P_PID => args[1],
            nr::WAITID => 0,
            nr::READ | nr::WRITE => return Some(Self::AtPipe(args[0] as i32)),
            _ => return None,
        };
        Some(if id as i32 > 0 { Self::Child(id as Pid) } else { Self::AnyChild })
    }

    fn resolve(self, pid: Pid, tid: Tid) -> Option<Pid> {
        match (self, &procfs::children(tid)[..]) {
            (_, []) if !matches!(self, Self::Child(_)) => None,
            (Self::AtPipe(fd), children) => {
                let pipe = anonymous_pipe(pid, fd)?;
                // If the process has both ends, one of its own threads may be the one that it waits for.
                let mut others = children.iter().copied().filter(|&it| !ends(it, pipe).is_empty());
                others.next().filter(|_| others.next().is_none() && ends(pid, pipe) == [fd])
            }
            (Self::AnyChild, &[only]) => Some(only),
            (Self::AnyChild, _) => None,
            // Another thread may have spawned it.
            (Self::Child(id), _) if procfs::parent(id) == Some(pid) => Some(id),
            (Self::Child(id), children) => {
                children.iter().copied().find(|&child| procfs::own_id(child) == Some(id))
            }
        }
    }
}

/// The pipe that blocks `awaited`, for which the thread `tid` of the process `pid` is waiting.
pub fn full_pipe(pid: Pid, tid: Tid, awaited: Awaited) -> Option<FullPipe> {
    let mut line = vec![awaited.resolve(pid, tid)?];
    let (writer, write_end) = loop {
        let last = *line.last()?;
        match procfs::blocked_call(last)? {
            (nr::WRITE | nr::WRITEV, [fd, ..]) => break (last, fd as i32),
            (nr @ (nr::WAIT4 | nr::WAITID), args) if line.len() < MAX_GENERATIONS => {
                line.push(Awaited::of(nr, args)?.resolve(last, last)?)
            }
            _ => return None,
        }
    };
    let pipe = anonymous_pipe(writer, write_end)?;
    let read_ends = read_ends(pid, pipe);
    // A thread that reads the very pipe is about to be woken.
    if read_ends.is_empty() || read_ends.iter().any(|&fd| awaited == Awaited::AtPipe(fd)) {
        return None;
    }

    let mut others = procfs::descendants(pid).into_iter().filter(|other| !line.contains(other));
    let may_help = |other| awaited == Awaited::AnyChild || !self::read_ends(other, pipe).is_empty();
    let writer_name = procfs::thread_name(writer);
    (!others.any(may_help)).then_some(FullPipe { writer, writer_name, write_end, read_ends })
}

/// The inode of the pipe at `fd`, unless it has a name, by which anybody could open it.
fn anonymous_pipe(pid: Pid, fd: i32) -> Option<u64> {
    let link = format!("/proc/{pid}/fd/{fd}");
    let is_anonymous = fs::read_link(&link).ok()?.is_relative();
    let file =
        fs::metadata(&link).ok().filter(|file| is_anonymous && file.file_type().is_fifo())?;
    Some(file.ino())
}

fn read_ends(pid: Pid, pipe: u64) -> Vec<i32> {
    // The link's own permissions say how the descriptor was opened.
    let is_for_reading = |fd: &i32| {
        fs::symlink_metadata(format!("/proc/{pid}/fd/{fd}"))
            .is_ok_and(|link| link.mode() & libc::S_IRUSR != 0)
    };
    ends(pid, pipe).into_iter().filter(is_for_reading).collect()
}

fn ends(pid: Pid, pipe: u64) -> Vec<i32> {
    let all = procfs::ids_in(&format!("/proc/{pid}/fd")).into_iter().map(|fd| fd as i32);
    all.filter(|&fd| anonymous_pipe(pid, fd) == Some(pipe)).collect()
}
