//! Opening, naming and changing files.

use linux_raw_sys::general::*;

use super::prelude::*;
use super::stat::{device, file_mode};
use crate::abi::Arch;
use crate::nr;

calls! {
    open(PATH, OPEN_FLAGS, creation_mode::<1>()) -> FD [DESC FILE];
    openat(DIRFD, PATH, OPEN_FLAGS, creation_mode::<2>()) -> FD [DESC FILE];
    openat2(DIRFD, PATH, OPEN_HOW, ULONG) -> FD [DESC FILE];
    creat(PATH, MODE) -> FD [DESC FILE];
    access(PATH, ACCESS) [FILE];
    faccessat(DIRFD, PATH, ACCESS) [DESC FILE];
    faccessat2(DIRFD, PATH, ACCESS, flags(&ACCESS_AT)) [DESC FILE];
    getcwd(DIRECTORY_OUT, ULONG) [FILE];
    chdir(PATH) [FILE];
    fchdir(FD) [DESC];
    chroot(PATH) [FILE];
    pivot_root(PATH, PATH) [FILE];
    mkdir(PATH, MODE) [FILE];
    mkdirat(DIRFD, PATH, MODE) [DESC FILE];
    rmdir(PATH) [FILE];
    getdents(FD, ENTRIES, UINT) [DESC];
    getdents64(FD, ENTRIES, UINT) [DESC];
    mknod(PATH, NODE_MODE, node_device::<1>()) [FILE];
    mknodat(DIRFD, PATH, NODE_MODE, node_device::<2>()) [DESC FILE];
    rename(PATH, PATH) [FILE];
    renameat(DIRFD, PATH, DIRFD, PATH) [DESC FILE];
    renameat2(DIRFD, PATH, DIRFD, PATH, flags(&RENAME)) [DESC FILE];
    link(PATH, PATH) [FILE];
    linkat(DIRFD, PATH, DIRFD, PATH, AT_FLAGS) [DESC FILE];
    symlink(PATH, PATH) [FILE];
    symlinkat(PATH, DIRFD, PATH) [DESC FILE];
    readlink(PATH, DATA_OUT, ULONG) [FILE];
    readlinkat(DIRFD, PATH, DATA_OUT, ULONG) [DESC FILE];
    unlink(PATH) [FILE];
    unlinkat(DIRFD, PATH, AT_FLAGS) [DESC FILE];
    truncate(PATH, ULONG) [FILE];
    ftruncate(FD, ULONG) [DESC];
    chmod(PATH, MODE) [FILE];
    fchmod(FD, MODE) [DESC];
    fchmodat(DIRFD, PATH, MODE) [DESC FILE];
    fchmodat2(DIRFD, PATH, MODE, AT_FLAGS) [DESC FILE];
    chown(PATH, UID, UID) [FILE];
    lchown(PATH, UID, UID) [FILE];
    fchown(FD, UID, UID) [DESC];
    fchownat(DIRFD, PATH, UID, UID, AT_FLAGS) [DESC FILE];
    umask(MODE) -> MODE;
}

const ACCESS_MODES: Names = names!("": O_RDONLY O_WRONLY O_RDWR O_ACCMODE);
const X86_64_OPEN: Names = names!("O_???": O_CREAT O_EXCL O_NOCTTY O_TRUNC O_APPEND O_NONBLOCK O_SYNC
    O_DSYNC __O_SYNC O_DIRECT=0x4000 O_LARGEFILE=0x8000 O_NOFOLLOW=0x2_0000 O_NOATIME O_CLOEXEC O_PATH
    O_TMPFILE=0x41_0000 __O_TMPFILE O_DIRECTORY=0x1_0000 FASYNC);
const ARM64_OPEN: Names = names!("O_???": O_CREAT O_EXCL O_NOCTTY O_TRUNC O_APPEND O_NONBLOCK O_SYNC
    O_DSYNC __O_SYNC O_DIRECT=0x1_0000 O_LARGEFILE=0x2_0000 O_NOFOLLOW=0x8000 O_NOATIME O_CLOEXEC O_PATH
    O_TMPFILE=0x40_4000 __O_TMPFILE O_DIRECTORY=0x4000 FASYNC);

fn open_names(p: &Printer) -> &'static Names {
    match p.abi().arch {
        Arch::X86_64 => &X86_64_OPEN,
        Arch::Aarch64 => &ARM64_OPEN,
    }
}

/// The flags of `open`, with no access mode.
pub const DESCRIPTOR_FLAGS: Arg = value(show!(|p, bits| p.flags(open_names(p), bits as u32)));
const RESOLVE: Names = names!("RESOLVE_???": RESOLVE_NO_XDEV RESOLVE_NO_MAGICLINKS
    RESOLVE_NO_SYMLINKS RESOLVE_BENEATH RESOLVE_IN_ROOT RESOLVE_CACHED);
pub const AT: Names = names!("AT_???": AT_SYMLINK_NOFOLLOW AT_REMOVEDIR AT_SYMLINK_FOLLOW
    AT_NO_AUTOMOUNT AT_EMPTY_PATH AT_RECURSIVE);
pub const AT_FLAGS: Arg = flags(&AT);
const ACCESS: Arg = flags(&names!("?_OK": F_OK R_OK W_OK X_OK));
const ACCESS_AT: Names = names!("AT_???": AT_SYMLINK_NOFOLLOW AT_EACCESS AT_EMPTY_PATH);
const RENAME: Names = names!("RENAME_??": RENAME_NOREPLACE RENAME_EXCHANGE RENAME_WHITEOUT);

pub const OPEN_FLAGS: Arg = value(|p, flags| open_flags(p, (flags as u32).into()));

fn open_flags(p: &mut Printer, flags: u64) {
    let names = open_names(p);
    p.symbolic(flags, |p| p.choice(&ACCESS_MODES, flags & 3).more_flags(names, flags & !3));
}

fn creates(flags: u64) -> bool {
    flags as u32 & (O_CREAT | __O_TMPFILE) != 0
}

/// A mode that counts only if the flags in argument `FLAGS` create a file.
const fn creation_mode<const FLAGS: usize>() -> Arg {
    value(|p, mode| if creates(p.arg(FLAGS)) { p.format(&MODE, mode).end() } else { p.omit() })
}

const OPEN_HOW: Arg = value(|p, addr| {
    const KNOWN: usize = 24;
    let size = p.arg(3).min(LARGEST_STRUCT.into()) as usize;
    let Some(s) = p.peek(addr, size).filter(|_| size >= KNOWN) else {
        return p.address(addr).end();
    };
    let [flags, mode, resolve] = s.words();
    open_flags(p.text("{flags="), flags);
    if creates(flags) || mode != 0 {
        p.text(", mode=").octal(mode);
    }
    p.text(", resolve=").flags(&RESOLVE, resolve).unknown_tail(", ", s, KNOWN).text("}");
})
.needs(&[Need::sized(3, LARGEST_STRUCT)]);

const NODE_MODE: Arg = value(|p, mode| file_mode(p, (mode as u16).into()));

/// A device number that counts only if the mode in argument `NODE` is a device's.
const fn node_device<const NODE: usize>() -> Arg {
    value(|p, number| match p.arg(NODE) as u32 & S_IFMT {
        S_IFCHR | S_IFBLK => device(p, (number as u32).into()),
        _ => p.omit(),
    })
}

const DIRECTORY_OUT: Arg = out(PATH);

const ENTRY_TYPES: Names = names!("DT_???": DT_UNKNOWN DT_FIFO DT_CHR DT_DIR DT_BLK DT_REG DT_LNK
    DT_SOCK);

/// The entries are counted, or under `--no-abbrev` shown, only if all of them were captured.
const ENTRIES: Arg = out(value(|p, addr| {
    let len = p.returned() as usize;
    let Some(all) = (if len == 0 { Some(Bytes(&[])) } else { p.peek(addr, len) }) else {
        return p.address(addr).end();
    };
    let length = |rest: Bytes<'_>| usize::from(rest.u16(16)).max(1);
    let rests = std::iter::successors(Some(all), |&rest| Some(rest.skip(length(rest))));
    let entries = rests.take_while(|rest| !rest.0.is_empty()).map(|rest| rest.take(length(rest)));
    if p.is_abbreviated() {
        p.address(addr).text(" /* ").number(entries.count()).text(" entries */");
    } else {
        p.text("[").join(", ", entries, entry).text("]");
    }
}))
.needs(&[Need::sized(RETURN_VALUE, 8192), Need::sized(RETURN_VALUE, u16::MAX).unabridged()]);

/// The older call has the type after the name, in an entry's last byte.
fn entry(p: &mut Printer, s: Bytes) {
    p.text("{").members(fields! { d_ino: u64, d_off: u64, d_reclen: u16 }, s);
    if p.is_call(nr::GETDENTS) {
        p.text(", d_name=").quoted(s.skip(18).until_nul());
        p.text(", d_type=").choice(&ENTRY_TYPES, s.0.last().copied().unwrap_or(0));
    } else {
        p.text(", d_type=").choice(&ENTRY_TYPES, s.at::<u8>(18));
        p.text(", d_name=").quoted(s.skip(19).until_nul());
    }
    p.text("}");
}
