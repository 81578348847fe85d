//! Finds the command as a shell would, so that a mistake is reported before anything starts.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};
use tracer_record::escape::Escaped;

#[derive(Debug)]
pub struct CannotRun {
    name: String,
    errno: Errno,
    exists: bool,
}

impl CannotRun {
    /// The error for a file that is there, and yet cannot be executed.
    pub(super) fn new(name: &OsStr, errno: Errno) -> Self {
        Self { name: Escaped(name.as_bytes()).to_string(), errno, exists: true }
    }

    /// The status that a shell gives.
    pub fn status(&self) -> u8 {
        if self.errno == Errno::ENOENT { 127 } else { 126 }
    }
}

impl fmt::Display for CannotRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reason = match self.errno {
            Errno::ENOENT if self.exists => {
                "its interpreter was not found; check its #! line, or `ldd` on it"
            }
            Errno::ENOENT if self.name.contains('/') => "no such file; check the path",
            Errno::ENOENT => {
                "command not found; check the name and PATH, or give a path such as ./NAME"
            }
            Errno::EACCES => {
                "permission denied, it is not executable by its user; see `chmod +x`, and -u under sudo"
            }
            Errno::EISDIR => "it is a directory; name a program",
            Errno::ENOEXEC => "it is not executable on this machine; a script needs a #! line",
            errno => errno.desc(),
        };
        write!(f, "cannot run '{}': {reason}", self.name)
    }
}

impl std::error::Error for CannotRun {}

pub(super) fn resolve(name: &OsStr, search_path: Option<&[u8]>) -> Result<PathBuf, CannotRun> {
    let candidates = match name.as_bytes() {
        [] => vec![],
        bytes if bytes.contains(&b'/') => vec![name.into()],
        _ => {
            let dirs =
                std::env::split_paths(OsStr::from_bytes(search_path.unwrap_or(b"/bin:/usr/bin")));
            dirs.map(|dir| dir.join(name)).filter(|path| !path.is_dir()).collect()
        }
    };
    let mut errno = Errno::ENOENT;
    for path in candidates {
        match executable(&path) {
            Ok(()) => return Ok(path),
            Err(Errno::ENOENT | Errno::ENOTDIR) => {}
            // A folder on PATH that we may not search says nothing of the command.
            Err(_) if path != name && !path.exists() => {}
            Err(other) => errno = other,
        }
    }
    Err(CannotRun { exists: false, ..CannotRun::new(name, errno) })
}

fn executable(path: &Path) -> nix::Result<()> {
    if path.is_dir() { Err(Errno::EISDIR) } else { access(path, AccessFlags::X_OK) }
}
