//! The status of files and file systems, cut to the fields that strace shows.

use linux_raw_sys::general::*;

use super::file::{AT, AT_FLAGS};
use super::prelude::*;
use super::time::date_comment;
use crate::abi::{Arch, HOST};

calls! {
    stat(PATH, STAT) [FILE STAT ANY_STAT];
    lstat(PATH, STAT) [FILE LSTAT ANY_STAT];
    fstat(FD, STAT) [DESC FSTAT ANY_STAT];
    newfstatat(DIRFD, PATH, STAT, AT_FLAGS) [DESC FILE FSTAT ANY_STAT];
    statx(DIRFD, PATH, STATX_FLAGS, flags(&FIELDS), STATX) [DESC FILE FSTAT ANY_STAT];
    statfs(PATH, STATFS) [FILE STATFS ANY_STATFS];
    fstatfs(FD, STATFS) [DESC FSTATFS ANY_STATFS];
}

const FILE_TYPES: Names = names!("": S_IFREG S_IFSOCK S_IFIFO S_IFLNK S_IFDIR S_IFBLK S_IFCHR);
const MODE_BITS: Names = names!("": S_ISUID S_ISGID S_ISVTX);
const SYNC: Names = names!("": AT_STATX_SYNC_AS_STAT AT_STATX_FORCE_SYNC AT_STATX_DONT_SYNC);
const FIELDS: Names = names!("STATX_???": STATX_ALL STATX_BASIC_STATS STATX_TYPE STATX_MODE
    STATX_NLINK STATX_UID STATX_GID STATX_ATIME STATX_MTIME STATX_CTIME STATX_INO STATX_SIZE
    STATX_BLOCKS STATX_BTIME STATX_MNT_ID STATX_DIOALIGN);
const ATTRIBUTES: Names = names!("STATX_ATTR_???": STATX_ATTR_COMPRESSED STATX_ATTR_IMMUTABLE
    STATX_ATTR_APPEND STATX_ATTR_NODUMP STATX_ATTR_ENCRYPTED STATX_ATTR_AUTOMOUNT
    STATX_ATTR_MOUNT_ROOT STATX_ATTR_VERITY STATX_ATTR_DAX);
const MOUNT_FLAGS: Names = names!("ST_???": ST_VALID=0x20 ST_RDONLY=1 ST_NOSUID=2 ST_NODEV=4
    ST_NOEXEC=8 ST_SYNCHRONOUS=0x10 ST_MANDLOCK=0x40 ST_NOATIME=0x400 ST_NODIRATIME=0x800
    ST_RELATIME=0x1000 ST_NOSYMFOLLOW=0x2000);
const FILE_SYSTEMS: Names = names!("": EXT2_SUPER_MAGIC XFS_SUPER_MAGIC BTRFS_SUPER_MAGIC
    F2FS_SUPER_MAGIC TMPFS_MAGIC RAMFS_MAGIC HUGETLBFS_MAGIC OVERLAYFS_SUPER_MAGIC SQUASHFS_MAGIC
    NFS_SUPER_MAGIC FUSE_SUPER_MAGIC V9FS_MAGIC MSDOS_SUPER_MAGIC ISOFS_SUPER_MAGIC PROC_SUPER_MAGIC
    SYSFS_MAGIC CGROUP_SUPER_MAGIC CGROUP2_SUPER_MAGIC DEVPTS_SUPER_MAGIC DEBUGFS_MAGIC
    TRACEFS_MAGIC SECURITYFS_MAGIC SELINUX_MAGIC BPF_FS_MAGIC NSFS_MAGIC PIPEFS_MAGIC SOCKFS_MAGIC
    ANON_INODE_FS_MAGIC);

/// `S_IFREG|S_ISUID|0755`
pub fn file_mode(p: &mut Printer, mode: u32) {
    let file_type = FILE_TYPES.get((mode & S_IFMT).into());
    if (file_type.is_none() && mode & S_IFMT != 0) || mode <= 0o777 {
        return p.octal(mode).end();
    }
    let set_bits = MODE_BITS.entries.iter().filter(|(bit, _)| u64::from(mode) & bit != 0);
    p.either(
        |p| p.octal(mode),
        |p| {
            for name in file_type.into_iter().chain(set_bits.map(|&(_, name)| name)) {
                p.text(name).text("|");
            }
            p.octal(mode & !(S_IFMT | S_ISUID | S_ISGID | S_ISVTX))
        },
    );
}

pub fn device(p: &mut Printer, number: u64) {
    p.symbolic(number, |p| {
        p.text("makedev(").hex(libc::major(number)).text(", ").hex(libc::minor(number)).text(")")
    });
}

/// The bytes of a `struct stat` up to the end of its size.
const SHORT_STAT: u16 = 56;
const STAT: Arg = out(value(|p, addr| {
    // A recording may have been made without `--no-abbrev`.
    let whole = p.peek(addr, p.abi().stat_bytes.into()).filter(|_| !p.is_abbreviated());
    let Some(s) = whole.or_else(|| p.fetch(addr, SHORT_STAT.into())) else { return };
    // From the size on, the two have their fields in the same places.
    let (mode, links, owner, rdev, block_size) = match p.abi().arch {
        Arch::X86_64 => (s.u32(24), s.u64(16), 28, s.u64(40), s.u64(56)),
        Arch::Aarch64 => (s.u32(16), s.u32(20).into(), 24, s.u64(32), s.u32(56).into()),
    };
    let is_whole = whole.is_some();
    p.text("{");
    if is_whole {
        device(p.text("st_dev="), s.u64(0));
        p.counts(s.skip(8), &["st_ino"]).text(", ");
    }
    file_mode(p.text("st_mode="), mode);
    if is_whole {
        p.text(", st_nlink=").number(links).text(", st_uid=").id(s.u32(owner));
        p.text(", st_gid=").id(s.u32(owner + 4)).text(", st_blksize=").number(block_size);
        p.counts(s.skip(64), &["st_blocks"]);
    }
    match mode & S_IFMT {
        S_IFCHR | S_IFBLK => device(p.text(", st_rdev="), rdev),
        _ => p.text(", st_size=").number(s.u64(48)).end(),
    }
    if !is_whole {
        return p.text(", ...}").end();
    }
    for (name, offset) in [(", st_atime", 72), (", st_mtime", 88), (", st_ctime", 104)] {
        let (seconds, nanos) = (s.i64(offset), s.u64(offset + 8));
        date_comment(p.text(name).text("=").number(seconds), seconds, nanos);
        p.text(name).text("_nsec=").number(nanos);
    }
    p.text("}");
})
.needs(&[Need::fixed(SHORT_STAT), Need::fixed(HOST.stat_bytes).unabridged()]))
.public(Public::Numbers);

const STATX_FLAGS: Arg = value(|p, value| {
    let flags = value as u32;
    p.symbolic(flags, |p| {
        p.flags(&SYNC, flags & AT_STATX_SYNC_TYPE).more_flags(&AT, flags & !AT_STATX_SYNC_TYPE)
    });
});

fn has(p: &Printer, bits: u32) -> bool {
    p.field("stx_mask") as u32 & bits != 0
}

const TIME: Arg = inline(|p, s| {
    p.record(fields! { tv_sec: i64, tv_nsec: u32 }, s);
    date_comment(p, s.i64(0), s.u32(8).into());
});
const WHOLE_STATX: Fields = fields! {
    stx_mask: u32 = flags(&FIELDS), stx_blksize: u32, stx_attributes: u64 = long_flags(&ATTRIBUTES),
    stx_nlink: u32 => If(|p| has(p, STATX_NLINK)),
    stx_uid: u32 = UID => If(|p| has(p, STATX_UID)),
    stx_gid: u32 = UID => If(|p| has(p, STATX_GID)),
    stx_mode: u16 = value(|p, mode| file_mode(p, mode as u32)) => If(|p| has(p, STATX_TYPE | STATX_MODE)),
    stx_ino: u64 => If(|p| has(p, STATX_INO)),
    stx_size: u64 => If(|p| has(p, STATX_SIZE)),
    stx_blocks: u64 => If(|p| has(p, STATX_BLOCKS)),
    stx_attributes_mask: u64 = long_flags(&ATTRIBUTES),
    stx_atime: [u64; 2] = TIME => If(|p| has(p, STATX_ATIME)),
    stx_btime: [u64; 2] = TIME => If(|p| has(p, STATX_BTIME)),
    stx_ctime: [u64; 2] = TIME => If(|p| has(p, STATX_CTIME)),
    stx_mtime: [u64; 2] = TIME => If(|p| has(p, STATX_MTIME)),
    stx_rdev_major: u32, stx_rdev_minor: u32, stx_dev_major: u32, stx_dev_minor: u32,
    stx_mnt_id: u64 = HEX => If(|p| has(p, STATX_MNT_ID)),
    stx_dio_mem_align: u32 => If(|p| has(p, STATX_DIOALIGN)),
    stx_dio_offset_align: u32 => If(|p| has(p, STATX_DIOALIGN)),
};

const STATX: Arg = out(abridged(48, 160, |p, s| {
    if s.0.len() > 48 {
        return p.record(WHOLE_STATX, s).end();
    }
    let filled = s.u32(0);
    p.text("{stx_mask=").flags(&FIELDS, filled);
    p.text(", stx_attributes=").flags(&ATTRIBUTES, s.u64(8));
    if filled & (STATX_TYPE | STATX_MODE) != 0 {
        file_mode(p.text(", stx_mode="), s.u16(28).into());
    }
    if filled & STATX_SIZE != 0 {
        p.text(", stx_size=").number(s.u64(40));
    }
    p.text(", ...}");
}))
.public(Public::Numbers);

const STATFS: Arg = out(pointer_to(88, |p, s| {
    const VALID: u64 = 0x20;
    p.text("{f_type=").choice(&FILE_SYSTEMS, s.u64(0));
    p.counts(s.skip(8), &["f_bsize", "f_blocks", "f_bfree", "f_bavail", "f_files", "f_ffree"]);
    p.text(", f_fsid={val=")
        .elements(s.skip(56), (2, 4), show!(|p, half| p.hex(half.u32(0))))
        .text("}");
    p.counts(s.skip(64), &["f_namelen", "f_frsize"]);
    if s.u64(80) & VALID != 0 {
        p.text(", f_flags=").flags(&MOUNT_FLAGS, s.u64(80));
    }
    p.text("}");
}))
.public(Public::Numbers);
