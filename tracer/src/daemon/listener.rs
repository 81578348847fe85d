//! The socket's file: made with the right mode from the first moment, and removed at the end.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::{FileTypeExt, MetadataExt, lchown};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::stat::{Mode, umask};

pub struct SocketFile {
    path: PathBuf,
    identity: Option<(u64, u64)>,
}

/// Listens at `path`. This must come before any other thread starts, since it changes the umask for a
/// moment.
pub fn bind(path: &Path, group: Option<u32>) -> Result<(UnixListener, SocketFile)> {
    let failure = || format!("cannot listen at {} (choose another with --socket)", path.display());
    remove_if_stale(path).with_context(failure)?;
    let own = umask(Mode::from_bits_truncate(0o022));
    let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
    umask(Mode::from_bits_truncate(if group.is_some() { 0o117 } else { 0o111 }));
    let listener = folder.and_then(|()| UnixListener::bind(path));
    umask(own);
    let listener = listener.with_context(failure)?;
    let file = SocketFile { path: path.into(), identity: identity(path) };
    if group.is_some() {
        lchown(path, None, group).context("cannot give the socket to the --group")?;
    }
    listener.set_nonblocking(true)?;
    Ok((listener, file))
}

fn remove_if_stale(path: &Path) -> Result<()> {
    let Ok(found) = fs::symlink_metadata(path) else { return Ok(()) };
    ensure!(found.file_type().is_socket(), "it exists, and is not a socket");
    match UnixStream::connect(path) {
        Ok(_) => bail!("a daemon is already listening there"),
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => Ok(fs::remove_file(path)?),
        Err(error) => Err(error.into()),
    }
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    fs::symlink_metadata(path).ok().map(|found| (found.dev(), found.ino()))
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        // If ours was deleted, what is there now may be another daemon's.
        if identity(&self.path) == self.identity
            && let Err(error) = fs::remove_file(&self.path)
        {
            log::warn!("cannot remove {}: {error}", self.path.display());
        }
    }
}
