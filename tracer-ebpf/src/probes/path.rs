//! The name of an open file. `bpf_d_path` is not allowed in a tracepoint, so this walks the dentries.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::{
    bpf_probe_read_kernel, bpf_probe_read_kernel_str, bpf_snprintf,
};
use tracer_ebpf::capture;

use crate::kernel::{offset, opaque, read, repeat, volatile};

const PATH_MAX: u64 = 4096;
const NAME_MAX: u64 = 255;
const MAX_DEPTH: u32 = 256;
const MAX_PSEUDO_NAME: u32 = 288;

const DELETED: [u8; 10] = *b" (deleted)";

const PIPEFS_MAGIC: u64 = 0x5049_5045;
pub const SOCKFS_MAGIC: u64 = 0x534f_434b;
pub const ANON_INODE_FS_MAGIC: u64 = 0x0904_1934;
pub const PID_FS_MAGIC: u64 = 0x5049_4446;

/// A path is found leaf first, so it grows towards the front of `text[..PATH_MAX]`.
#[repr(C)]
pub struct PathWalk {
    dentry: u64,
    mount: u64,
    start: u64,
    reached_root: u64,
    text: [u8; (PATH_MAX + NAME_MAX + 1) as usize],
}

#[inline(always)]
pub fn file_id(file: u64) -> u64 {
    capture::file_id(inode_number(file), read(super_block(file) + offset!(sb_device)))
}

#[inline(always)]
fn super_block(file: u64) -> u64 {
    read(read::<u64>(file + offset!(file_inode)) + offset!(inode_sb))
}

/// The magic number of the file system that it is on.
#[inline(always)]
pub fn file_system(file: u64) -> u64 {
    read(super_block(file) + offset!(sb_magic))
}

/// `name` ends with its NUL.
#[inline(always)]
pub fn is_named(file: u64, name: [u8; 8]) -> bool {
    let dentry: u64 = read(file + offset!(file_dentry));
    read::<u64>(read(dentry + offset!(dentry_name))) == u64::from_ne_bytes(name)
}

#[inline(always)]
pub fn inode_number(file: u64) -> u64 {
    read(read::<u64>(file + offset!(file_inode)) + offset!(inode_number))
}

/// Where a file is. It never changes while the file is open.
#[derive(Clone, Copy, PartialEq)]
pub struct FilePlace {
    dentry: u64,
    mount: u64,
}

impl FilePlace {
    #[inline(always)]
    pub fn of(file: u64) -> Self {
        Self { dentry: read(file + offset!(file_dentry)), mount: read(file + offset!(file_mount)) }
    }
}

impl PathWalk {
    /// Writes the name of `file` to `out`, which has room for a path. Returns its length, or zero.
    #[inline(always)]
    pub fn name(&mut self, file: u64, place: FilePlace, out: *mut u8) -> u64 {
        self.dentry = place.dentry;
        self.mount = place.mount - offset!(mount_vfsmount);
        if self.dentry == self.parent() && !self.at_mount_root() {
            return self.pseudo_name(file, out);
        }
        let is_deleted =
            read::<u64>(self.dentry + offset!(dentry_hashed)) == 0 && self.dentry != self.parent();
        self.start = PATH_MAX;
        self.reached_root = 0;
        repeat(MAX_DEPTH, |_| self.climb());
        if volatile(&self.start) == PATH_MAX {
            self.prepend(0, 0);
        }
        let start = opaque(volatile(&self.start)) % PATH_MAX;
        let len = opaque(PATH_MAX - start) % PATH_MAX;
        if volatile(&self.reached_root) == 0 {
            return 0;
        }
        // SAFETY: the source is within `text`, and the caller has room for twice `PATH_MAX` bytes.
        unsafe {
            bpf_probe_read_kernel(
                out.cast(),
                len as u32,
                self.text.as_ptr().add(start as usize).cast(),
            );
            out.add(len as usize).cast::<[u8; DELETED.len()]>().write(DELETED);
        };
        if is_deleted { len + DELETED.len() as u64 } else { len }
    }

    #[inline(always)]
    fn parent(&self) -> u64 {
        read(self.dentry + offset!(dentry_parent))
    }

    #[inline(always)]
    fn at_mount_root(&self) -> bool {
        self.dentry == read::<u64>(self.mount + offset!(mount_root))
    }

    #[inline(always)]
    fn climb(&mut self) -> bool {
        if self.at_mount_root() {
            let parent: u64 = read(self.mount + offset!(mount_parent));
            if parent == self.mount {
                self.reached_root = 1;
                return false;
            }
            self.dentry = read(self.mount + offset!(mount_point));
            self.mount = parent;
            return true;
        }
        let len: u32 = read(self.dentry + offset!(dentry_name_len));
        let fits = self.prepend(read(self.dentry + offset!(dentry_name)), len.into());
        self.dentry = self.parent();
        fits
    }

    #[inline(always)]
    fn prepend(&mut self, name: u64, len: u64) -> bool {
        let len = opaque(len) & NAME_MAX;
        let start = opaque(volatile(&self.start).wrapping_sub(len + 1));
        if start >= PATH_MAX {
            return false;
        }
        self.start = start;
        // SAFETY: `text` has room for `NAME_MAX` bytes and two more after any `start` below `PATH_MAX`.
        unsafe {
            let slash = self.text.as_mut_ptr().add(start as usize);
            // A rename may have parted the name from its length. Read as a string, it cannot run on
            // into other kernel memory. The NUL lands on the next component's slash.
            let with_nul = bpf_probe_read_kernel_str(
                slash.add(1).cast(),
                len as u32 + 1,
                name as *const c_void,
            );
            *slash = b'/';
            *slash.add(len as usize + 1) = b'/';
            with_nul as u64 == len + 1
        }
    }

    /// Pipes, sockets and the like are in no directory. These are the names that `/proc` gives them.
    #[inline(always)]
    fn pseudo_name(&self, file: u64, out: *mut u8) -> u64 {
        static PIPE: [u8; 12] = *b"pipe:[%llu]\0";
        static SOCKET: [u8; 14] = *b"socket:[%llu]\0";
        static ANON: [u8; 14] = *b"anon_inode:%s\0";
        static PIDFD: [u8; 19] = *b"anon_inode:[pidfd]\0";
        static MEMFD: [u8; 14] = *b"/%s (deleted)\0";
        let name: u64 = read(self.dentry + offset!(dentry_name));
        let (format, value) = match file_system(file) {
            PIPEFS_MAGIC => (PIPE.as_ptr(), inode_number(file)),
            SOCKFS_MAGIC => (SOCKET.as_ptr(), inode_number(file)),
            ANON_INODE_FS_MAGIC => (ANON.as_ptr(), name),
            PID_FS_MAGIC => (PIDFD.as_ptr(), 0),
            _ => (MEMFD.as_ptr(), name),
        };
        let mut values = [value];
        // SAFETY: each format takes at most the one value, and `out` has room for more than this.
        let with_nul = unsafe {
            bpf_snprintf(out.cast(), MAX_PSEUDO_NAME, format.cast(), values.as_mut_ptr(), 8)
        };
        (with_nul - 1).clamp(0, i64::from(MAX_PSEUDO_NAME) - 1) as u64
    }
}
