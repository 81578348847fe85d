//! Extended attributes, and the flags of an inode.

use linux_raw_sys::general::*;

use super::file::AT_FLAGS;
use super::prelude::*;

calls! {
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
    getxattrat(DIRFD, PATH, AT_FLAGS, STRING, record(ARGUMENTS), ULONG) [DESC FILE];
    setxattrat(DIRFD, PATH, AT_FLAGS, STRING, record(ARGUMENTS), ULONG) [DESC FILE];
    listxattrat(DIRFD, PATH, AT_FLAGS, DATA_OUT, ULONG) [DESC FILE];
    removexattrat(DIRFD, PATH, AT_FLAGS, STRING) [DESC FILE];
    file_getattr(DIRFD, PATH, out(record(FILE_ATTRIBUTES)), ULONG, AT_FLAGS) [DESC FILE];
    file_setattr(DIRFD, PATH, record(FILE_ATTRIBUTES), ULONG, AT_FLAGS) [DESC FILE];
}

const XATTR: Names = names!("XATTR_???": XATTR_CREATE XATTR_REPLACE);
pub const INODE_FLAGS: Arg = long_flags(&names!("FS_XFLAG_???": FS_XFLAG_REALTIME
    FS_XFLAG_PREALLOC FS_XFLAG_IMMUTABLE FS_XFLAG_APPEND FS_XFLAG_SYNC FS_XFLAG_NOATIME
    FS_XFLAG_NODUMP FS_XFLAG_RTINHERIT FS_XFLAG_PROJINHERIT FS_XFLAG_NOSYMLINKS FS_XFLAG_EXTSIZE
    FS_XFLAG_EXTSZINHERIT FS_XFLAG_NODEFRAG FS_XFLAG_FILESTREAM FS_XFLAG_DAX FS_XFLAG_COWEXTSIZE
    FS_XFLAG_HASATTR));

const ARGUMENTS: Fields = fields! { value: u64 = PTR, size: u32, flags: u32 = flags(&XATTR) };
const FILE_ATTRIBUTES: Fields = fields! {
    fa_xflags: u64 = INODE_FLAGS, fa_extsize: u32, fa_nextents: u32, fa_projid: u32, fa_cowextsize: u32,
};

/// A value that is text has a NUL at its end, which is left out.
fn attribute(p: &mut Printer, addr: u64, len: u64) {
    let shown = p.peek(addr, len.min(p.limit() as u64) as usize);
    match shown.map(|value| value.0) {
        _ if len > XATTR_SIZE_MAX.into() => p.address(addr),
        Some([text @ .., 0]) => p.quoted(text),
        _ => p.data(addr, len),
    };
}

const ATTRIBUTE: Arg = value(|p, addr| attribute(p, addr, p.arg(3))).needs(&[Need::data(3)]);
/// With a size of zero, these calls only say how much room they need.
const ATTRIBUTE_OUT: Arg = out(value(|p, addr| match (p.arg(3), p.returned()) {
    (0, 1..) => p.address(addr).end(),
    (_, len) => attribute(p, addr, len),
}))
.needs(DATA_OUT.needs);
const ATTRIBUTE_NAMES: Arg =
    out(value(show!(|p, addr| p.format_if(p.arg(2) != 0, &DATA_OUT, addr)))).needs(DATA_OUT.needs);
