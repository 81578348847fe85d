//! Finds the files of a traced process, which may be in a container, deleted or replaced.

use std::ffi::OsStr;
use std::fs::{File, Metadata, OpenOptions};
use std::io::{self, Write};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::statfs::{BTRFS_SUPER_MAGIC, FsType, OVERLAYFS_SUPER_MAGIC, fstatfs};
use tracer_procfs::Maps;
use tracer_record::{Backing, Tid, file_id};

const MAX_CHROOT_DEPTH: usize = 16;

/// A file as a process has mapped it.
#[derive(Clone)]
pub struct FileRef {
    pub path: Vec<u8>,
    /// A [`file_id`].
    pub inode: u64,
    pub range: Range<u64>,
}

/// Tells one content of a file from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Version {
    pub len: u64,
    /// Nanoseconds since the epoch.
    pub modified: i128,
}

pub struct Opened {
    pub file: File,
    pub version: Version,
    /// Whether the file was reached through the thread, which is therefore still there.
    pub is_in_use: bool,
}

impl Version {
    pub fn of(metadata: &Metadata) -> Self {
        let modified =
            i128::from(metadata.mtime()) * 1_000_000_000 + i128::from(metadata.mtime_nsec());
        Self { len: metadata.len(), modified }
    }
}

/// Opens a mapped file. This looks through the thread's own root first, and trusts a path only if it
/// still leads to the same file.
pub fn open(tid: Tid, wanted: &FileRef) -> Option<Opened> {
    let Range { start, end } = wanted.range;
    let candidates = [
        (under_root_of(tid, &wanted.path), true),
        // These two lead to a file even once it is deleted.
        (format!("/proc/{tid}/exe").into(), true),
        (format!("/proc/{tid}/map_files/{start:x}-{end:x}").into(), true),
    ];
    // The probes give a path from the root of all mounts. In a chroot, ours is some way down it.
    let tails = memchr::memchr_iter(b'/', &wanted.path).take(MAX_CHROOT_DEPTH);
    let ours = tails.map(|at| (PathBuf::from(OsStr::from_bytes(&wanted.path[at..])), false));
    candidates.into_iter().chain(ours).find_map(|(path, is_in_use)| {
        let (file, metadata) =
            open_regular(&path, |found| found.ino() as u32 == wanted.inode as u32)?;
        let is_it =
            file_id(metadata.ino(), metadata.dev()) == wanted.inode || hides_its_device(&file);
        is_it.then(|| Opened { file, version: Version::of(&metadata), is_in_use })
    })
}

/// Opens the candidates for a file that a binary refers to by its path alone. Its content must show
/// that it belongs. It is looked for under the root of `tid`, and then under ours.
pub fn open_by_path(tid: Option<Tid>, path: &[u8]) -> impl Iterator<Item = File> + use<> {
    let theirs = tid.filter(|_| path.starts_with(b"/")).map(|tid| under_root_of(tid, path));
    let candidates = theirs.into_iter().chain([PathBuf::from(OsStr::from_bytes(path))]);
    candidates.filter_map(|path| Some(open_regular(&path, |_| true)?.0))
}

pub fn file_in_memory() -> io::Result<File> {
    Ok(memfd_create(c"tracer", MFdFlags::MFD_CLOEXEC)?.into())
}

/// A copy of this process's vDSO, which is a whole ELF file.
pub fn own_vdso() -> Result<File> {
    let maps = Maps::read(std::process::id());
    let vdso = maps.areas().find(|area| area.backing == Backing::Vdso && area.prot.executable());
    let Range { start, end } = vdso.context("we have no vDSO")?.range;
    // SAFETY: the kernel keeps these pages mapped, readable and unchanged for as long as we run.
    let image = unsafe { std::slice::from_raw_parts(start as *const u8, (end - start) as usize) };
    let mut file = file_in_memory()?;
    file.write_all(image)?;
    Ok(file)
}

fn under_root_of(tid: Tid, path: &[u8]) -> PathBuf {
    OsStr::from_bytes(&[format!("/proc/{tid}/root/").as_bytes(), path].concat()).into()
}

/// Merely opening a device or a FIFO can act or block. So the path is first pinned without opening
/// it, and only a regular file is then opened through that handle.
fn open_regular(path: &Path, is_wanted: impl Fn(&Metadata) -> bool) -> Option<(File, Metadata)> {
    let pinned = OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(path).ok()?;
    let metadata = pinned.metadata().ok().filter(|found| found.is_file() && is_wanted(found))?;
    // The flag keeps a lease on the file from holding us up.
    let mut options = OpenOptions::new();
    options.read(true).custom_flags(libc::O_NONBLOCK);
    Some((options.open(format!("/proc/self/fd/{}", pinned.as_raw_fd())).ok()?, metadata))
}

/// Whether `stat` gives the device of a layer or a subvolume, and so only the inode number can agree.
fn hides_its_device(file: &File) -> bool {
    const BCACHEFS: FsType = FsType(0xca45_1a4e);
    fstatfs(file).is_ok_and(|found| {
        [OVERLAYFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC, BCACHEFS].contains(&found.filesystem_type())
    })
}
