//! Opening, naming and changing files.

use linux_raw_sys::general::*;

use super::prelude::*;
use super::process::LARGEST_STRUCT;
use super::stat::{device, file_mode};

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
    getxattr(PATH, STRING, ATTRIBUTE_OUT, ULONG) [FILE];
    lgetxattr(PATH, STRING, ATTRIBUTE_OUT, ULONG) [FILE];
    fgetxattr(FD, STRING, ATTRIBUTE_OUT, ULONG) [DESC];
    setxattr(PATH, STRING, ATTRIBUTE, ULONG, flags(&XATTR)) [FILE];
    lsetxattr(PATH, STRING, ATTRIBUTE, ULONG, flags(&XATTR)) [FILE];
    fsetxattr(FD, STRING, ATTRIBUTE, ULONG, flags(&XATTR)) [DESC];
    listxattr(PATH, ATTRIBUTE_NAMES, ULONG) [FILE];
    llistxattr(PATH, ATTRIBUTE_NAMES, ULONG) [FILE];
    flistxattr(FD, ATTRIBUTE_NAMES, ULONG) [DESC];
    removexattr(PATH, STRING) [FILE];
    lremovexattr(PATH, STRING) [FILE];
    fremovexattr(FD, STRING) [DESC];
    inotify_init() -> FD [DESC];
    inotify_init1(flags(&INOTIFY)) -> FD [DESC];
    inotify_add_watch(FD, PATH, flags(&WATCH)) [DESC FILE];
    inotify_rm_watch(FD, INT) [DESC];
}

const ACCESS_MODES: Names = names!("": O_RDONLY O_WRONLY O_RDWR O_ACCMODE);
pub const OPEN: Names = names!("O_???": O_CREAT O_EXCL O_NOCTTY O_TRUNC O_APPEND O_NONBLOCK O_SYNC
    O_DSYNC __O_SYNC O_DIRECT O_LARGEFILE O_NOFOLLOW O_NOATIME O_CLOEXEC O_PATH O_TMPFILE
    __O_TMPFILE O_DIRECTORY FASYNC);
const RESOLVE: Names = names!("RESOLVE_???": RESOLVE_NO_XDEV RESOLVE_NO_MAGICLINKS
    RESOLVE_NO_SYMLINKS RESOLVE_BENEATH RESOLVE_IN_ROOT RESOLVE_CACHED);
pub const AT: Names = names!("AT_???": AT_SYMLINK_NOFOLLOW AT_REMOVEDIR AT_SYMLINK_FOLLOW
    AT_NO_AUTOMOUNT AT_EMPTY_PATH AT_RECURSIVE);
pub const AT_FLAGS: Arg = flags(&AT);
const ACCESS: Arg = flags(&names!("?_OK": F_OK R_OK W_OK X_OK));
const ACCESS_AT: Names = names!("AT_???": AT_SYMLINK_NOFOLLOW AT_EACCESS AT_EMPTY_PATH);
const RENAME: Names = names!("RENAME_??": RENAME_NOREPLACE RENAME_EXCHANGE RENAME_WHITEOUT);
const XATTR: Names = names!("XATTR_???": XATTR_CREATE XATTR_REPLACE);
const INOTIFY: Names = names!("IN_???": IN_NONBLOCK IN_CLOEXEC);
const WATCH: Names = names!("IN_???": IN_ACCESS IN_MODIFY IN_ATTRIB IN_CLOSE_WRITE IN_CLOSE_NOWRITE
    IN_OPEN IN_MOVED_FROM IN_MOVED_TO IN_CREATE IN_DELETE IN_DELETE_SELF IN_MOVE_SELF IN_UNMOUNT
    IN_Q_OVERFLOW IN_IGNORED IN_ONLYDIR IN_DONT_FOLLOW IN_EXCL_UNLINK IN_MASK_CREATE IN_MASK_ADD
    IN_ISDIR IN_ONESHOT);

pub const OPEN_FLAGS: Arg = value(|p, flags| open_flags(p, (flags as u32).into()));

fn open_flags(p: &mut Printer, flags: u64) {
    p.choice(&ACCESS_MODES, flags & 3).more_flags(&OPEN, flags & !3);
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

/// The entries are counted only if all of them fit one snippet.
const ENTRIES: Arg = out(value(|p, addr| {
    p.address(addr);
    let len = p.returned() as usize;
    if let Some(entries) = if len == 0 { Some(Bytes(&[])) } else { p.peek(addr, len) } {
        let next = |rest: &Bytes<'_>| usize::from(rest.u16(16)).max(1);
        let all = std::iter::successors(Some(entries), |rest| Some(rest.skip(next(rest))));
        let count = all.take_while(|rest| !rest.0.is_empty()).count();
        p.text(" /* ").number(count).text(" entries */");
    }
}))
.needs(&[Need::sized(RETURN_VALUE, tracer_ebpf::capture::MAX_SNIPPET as u16)]);

/// A value that is text has a NUL at its end, which is left out.
fn attribute(p: &mut Printer, addr: u64, len: u64) {
    let shown = p.peek(addr, len.min(p.limit() as u64) as usize);
    match shown.map(|value| value.0) {
        _ if len > XATTR_SIZE_MAX.into() => p.address(addr),
        Some([text @ .., 0]) => p.quoted(text),
        _ => p.data(addr, len),
    };
}

const ATTRIBUTE: Arg = value(|p, addr| attribute(p, addr, p.arg(3))).needs(&[Need::array(3, 1)]);
/// With a size of zero, these calls only say how much room they need.
const ATTRIBUTE_OUT: Arg = out(value(|p, addr| match (p.arg(3), p.returned()) {
    (0, 1..) => p.address(addr).end(),
    (_, len) => attribute(p, addr, len),
}))
.needs(DATA_OUT.needs);
const ATTRIBUTE_NAMES: Arg =
    out(value(show!(|p, addr| p.format_if(p.arg(2) != 0, &DATA_OUT, addr)))).needs(DATA_OUT.needs);
