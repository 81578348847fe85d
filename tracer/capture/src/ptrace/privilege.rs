//! Warns of an exec that ptrace has robbed of its privileges.
//!
//! Unless the tracer has privileges itself, the kernel ignores a traced program's setuid and setgid
//! bits and its file capabilities. The program may then fail in ways that it does not untraced.

use std::ffi::CString;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;

use nix::sys::statvfs::{FsFlags, statvfs};
use tracer_procfs as procfs;
use tracer_record::Pid;
use tracer_record::escape::Escaped;

/// Call at the stop that follows an exec of the file at `path`.
pub fn warn_if_withheld(pid: Pid, path: &[u8]) {
    let executable = format!("/proc/{pid}/exe");
    let file = match fs::metadata(&executable) {
        Ok(file) => file,
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            let name = procfs::thread_name(pid).unwrap_or_default();
            return log::warn!(
                "{name} is not readable, so under ptrace its memory is hidden, and it runs without \
                 any privilege that it has; trace it as root"
            );
        }
        Err(_) => return,
    };
    let lacks_id = |bit, key, id| {
        file.mode() & bit != 0 && procfs::effective_id(pid, key).is_some_and(|held| held != id)
    };
    let privilege = if lacks_id(libc::S_ISUID, "Uid:", file.uid()) {
        "is setuid"
    } else if lacks_id(libc::S_ISGID, "Gid:", file.gid()) {
        "is setgid"
    } else if lacks_capabilities(pid, &executable) {
        "has file capabilities"
    } else {
        return;
    };
    // On such a mount it would have gone without anyway.
    if statvfs(&*executable).is_ok_and(|mount| mount.flags().contains(FsFlags::ST_NOSUID)) {
        return;
    }
    log::warn!(
        "{} {privilege}, but under ptrace it runs without that privilege; trace it as root",
        Escaped(path)
    );
}

/// Whether the process has less than the formula in capabilities(7) gives it.
fn lacks_capabilities(pid: Pid, executable: &str) -> bool {
    let Some(file) = FileCapabilities::of(executable) else { return false };
    let set = |key| u64::from_str_radix(&procfs::status::<String>(pid, key)?, 16).ok();
    let [Some(bounding), Some(inheritable), Some(permitted)] =
        ["CapBnd:", "CapInh:", "CapPrm:"].map(set)
    else {
        return false;
    };
    let due = (file.permitted & bounding) | (file.inheritable & inheritable);
    due & !permitted != 0
}

struct FileCapabilities {
    permitted: u64,
    inheritable: u64,
}

impl FileCapabilities {
    /// The kernel hands out `vfs_cap_data` for capabilities that count in our user namespace. Those
    /// for another come in a longer form, which does not fit here and so reads as none.
    fn of(path: &str) -> Option<Self> {
        let path = CString::new(path).ok()?;
        let mut words = [0u32; 5];
        // SAFETY: both strings are terminated, and the kernel writes no more than the size given.
        let len = unsafe {
            let name = c"security.capability".as_ptr();
            libc::getxattr(path.as_ptr(), name, words.as_mut_ptr().cast(), size_of_val(&words))
        };
        let [_version, permitted_low, inheritable_low, permitted_high, inheritable_high] = words;
        let join = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
        (len > 0).then(|| Self {
            permitted: join(permitted_high, permitted_low),
            inheritable: join(inheritable_high, inheritable_low),
        })
    }
}
