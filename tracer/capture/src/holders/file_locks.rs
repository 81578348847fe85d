//! Who holds the lock on a file that a thread waits for, by `/proc/locks`.

use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;

use tracer_procfs as procfs;
use tracer_record::{FileLock, Pid, Tid};

pub fn awaited(tid: Tid, fd: i32) -> Option<FileLock> {
    let link = format!("/proc/{tid}/fd/{fd}");
    let (path, inode) = (fs::read_link(&link).ok()?, fs::metadata(&link).ok()?.ino());
    let holder = holder(&fs::read_to_string("/proc/locks").unwrap_or_default(), inode);
    let holder_name = holder.and_then(procfs::thread_name);
    Some(FileLock { path: path.into_os_string().into_vec(), holder, holder_name })
}

/// Each lock is followed by the requests that wait for it, under the same number and with an arrow. Devices
/// are not compared, since `stat` may give another than the kernel has.
fn holder(locks: &str, inode: u64) -> Option<Pid> {
    let lines: Vec<Vec<_>> = locks.lines().map(|line| line.split_whitespace().collect()).collect();
    let file = format!(":{inode}");
    let (held, _) = lines.array_windows().find_map(|[held, waiter]| {
        let is_it = matches!(waiter[..], [_, "->", _, _, _, _, id, ..] if id.ends_with(&file));
        is_it.then_some((held, waiter))
    })?;
    held.get(4)?.parse().ok().filter(|&pid| pid > 0)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_holder_is_of_the_lock_that_has_a_waiter() {
        let locks = "1: POSIX ADVISORY READ 5 fe:00:77 0 9\n2: FLOCK ADVISORY WRITE 6 fe:00:77 0 EOF\n\
                     2: -> FLOCK ADVISORY WRITE 7 fe:00:77 0 EOF\n3: OFDLCK ADVISORY WRITE -1 fe:00:8 0 EOF\n\
                     3: -> OFDLCK ADVISORY WRITE -1 fe:00:8 0 EOF\n";
        assert_eq!([77, 7, 8].map(|inode| super::holder(locks, inode)), [Some(6), None, None]);
    }
}
