//! What the kernel's ptrace check looks at in one thread, as far as `/proc` tells.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::MetadataExt;

use nix::errno::Errno;
use tracer_record::{Pid, Tid};

/// Indices into [`Credentials::uids`] and [`Credentials::gids`].
pub const REAL: usize = 0;
pub const EFFECTIVE: usize = 1;

#[derive(Clone, Copy, Debug)]
pub struct Credentials {
    /// The real, effective, saved and file system ids, as our own user namespace numbers them.
    pub uids: [u32; 4],
    pub gids: [u32; 4],
    /// Capabilities, which count only within `user_namespace`.
    pub permitted: u64,
    pub effective: u64,
    /// The owner of its files in `/proc`. That is its effective uid while it is dumpable, and
    /// otherwise root of the user namespace that its memory belongs to.
    pub proc_owner: u32,
    pub user_namespace: UserNamespace,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UserNamespace {
    Ours,
    /// The namespace is, or lies within, a child of ours that `owner` made. The kernel gives that user
    /// every capability over it. Whoever made the namespaces further in gets none from out here.
    Nested {
        owner: u32,
    },
    /// Looking takes the right to ptrace the thread, which the daemon itself lacks.
    Hidden,
}

impl Credentials {
    /// The credentials of each thread that has memory. One that is ending has none, nor has a kernel
    /// thread.
    pub fn of_process(pid: Pid) -> io::Result<Vec<Self>> {
        let mut threads = Vec::new();
        let Some(entries) = unless_gone(fs::read_dir(format!("/proc/{pid}/task")))? else {
            return Ok(threads);
        };
        for entry in entries {
            let Some(entry) = unless_gone(entry)? else { break };
            if let Some(tid) = entry.file_name().to_str().and_then(|name| name.parse().ok())
                && let Some(thread) = Self::of_thread(pid, tid)?
            {
                threads.push(thread);
            }
        }
        Ok(threads)
    }

    /// The thread's credentials, or `None` if it has no memory. Any other failure is an error, so that
    /// no thread goes unchecked.
    pub fn of_thread(pid: Pid, tid: Tid) -> io::Result<Option<Self>> {
        let dir = format!("/proc/{pid}/task/{tid}");
        // The thread may be changing while we read. It loses its dumpability before it takes new
        // ids, and it can never return from a user namespace. With the ids read first, they are
        // thus never paired with an earlier and more open state of the other two.
        let Some(status) = Status::read(&dir)? else { return Ok(None) };
        let proc_owner = fs::metadata(format!("{dir}/status")).map(|file| file.uid());
        let user_namespace = UserNamespace::of(&dir);
        // If it has ended meanwhile, those two answers mean nothing.
        if Status::read(&dir)?.is_none() {
            return Ok(None);
        }
        Ok(Some(Self {
            uids: status.ids("Uid:")?,
            gids: status.ids("Gid:")?,
            permitted: status.capabilities("CapPrm:")?,
            effective: status.capabilities("CapEff:")?,
            proc_owner: proc_owner?,
            user_namespace: user_namespace?,
        }))
    }
}

impl UserNamespace {
    fn of(thread_dir: &str) -> io::Result<Self> {
        let ours = fs::metadata("/proc/self/ns/user");
        let ours = match ours {
            // The kernel was built without user namespaces.
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::Ours),
            ours => ours?.ino(),
        };
        let mut namespace = match File::open(format!("{thread_dir}/ns/user")) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                return Ok(Self::Hidden);
            }
            opened => opened?,
        };
        let mut found = Self::Ours;
        while namespace.metadata()?.ino() != ours {
            found = Self::Nested { owner: owner_of(&namespace)? };
            namespace = parent_of(&namespace)?;
        }
        Ok(found)
    }
}

fn owner_of(namespace: &File) -> io::Result<u32> {
    let mut owner: libc::uid_t = 0;
    // SAFETY: the request writes one `uid_t`, and the pointer is to a live one.
    Errno::result(unsafe {
        libc::ioctl(namespace.as_raw_fd(), libc::NS_GET_OWNER_UID, &raw mut owner)
    })?;
    Ok(owner)
}

fn parent_of(namespace: &File) -> io::Result<File> {
    // SAFETY: the request takes no pointer, and a result that is not negative is a new descriptor.
    unsafe {
        let parent = Errno::result(libc::ioctl(namespace.as_raw_fd(), libc::NS_GET_PARENT))?;
        Ok(File::from_raw_fd(parent))
    }
}

/// The text of a thread's `status`. The kernel escapes a newline in the thread's name, so no line
/// is of the thread's own making.
struct Status(String);

impl Status {
    /// `None` if the thread is gone, or has no memory.
    fn read(thread_dir: &str) -> io::Result<Option<Self>> {
        let Some(bytes) = unless_gone(fs::read(format!("{thread_dir}/status")))? else {
            return Ok(None);
        };
        let status = Self(String::from_utf8_lossy(&bytes).into_owned());
        Ok(status.field("VmSize:").is_ok().then_some(status))
    }

    fn field(&self, key: &str) -> io::Result<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(key)).ok_or_else(|| malformed(key))
    }

    fn ids(&self, key: &str) -> io::Result<[u32; 4]> {
        let words = self.field(key)?.split_whitespace();
        let ids: Vec<u32> = words.map_while(|id| id.parse().ok()).collect();
        ids.try_into().map_err(|_| malformed(key))
    }

    fn capabilities(&self, key: &str) -> io::Result<u64> {
        u64::from_str_radix(self.field(key)?.trim(), 16).map_err(|_| malformed(key))
    }
}

fn malformed(key: &str) -> io::Error {
    io::Error::other(format!("its status in /proc has no line {key} of the usual form"))
}

fn unless_gone<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)) => Ok(None),
        outcome => outcome.map(Some),
    }
}
