//! Mounting and swapping.

use linux_raw_sys::general::fsconfig_command::*;
use linux_raw_sys::general::*;

use super::prelude::*;

calls! {
    mount(PATH, PATH, FILE_SYSTEM, MOUNT_FLAGS, OPTIONS) [FILE];
    umount2(PATH, flags(&UNMOUNT)) [FILE];
    open_tree(DIRFD, PATH, flags(&OPEN_TREE)) -> FD [DESC FILE];
    open_tree_attr(DIRFD, PATH, flags(&OPEN_TREE), SETTINGS, ULONG) -> FD [DESC FILE];
    move_mount(DIRFD, PATH, DIRFD, PATH, flags(&MOVE)) [DESC FILE];
    mount_setattr(DIRFD, PATH, flags(&LOOKUP), SETTINGS, ULONG) [DESC FILE];
    fsopen(STRING, flags(&names!("FSOPEN_???": FSOPEN_CLOEXEC))) -> FD [DESC];
    fspick(DIRFD, PATH, flags(&PICK)) -> FD [DESC FILE];
    fsconfig(FD, OP, PTR, PTR, INT) [DESC FILE] or OPERATIONS;
    fsmount(FD, flags(&names!("FSMOUNT_???": FSMOUNT_CLOEXEC)), flags(&NEW_ATTRIBUTES)) -> FD [DESC];
    statmount(REQUEST, PTR, ULONG, HEX32);
    listmount(REQUEST, MOUNT_IDS, ULONG, flags(&names!("LISTMOUNT_???": LISTMOUNT_REVERSE)));
    swapon(PATH, SWAP_FLAGS) [FILE];
    swapoff(PATH) [FILE];
}

const OPERATIONS: Cases = cases! {
    arg 1 & u32::MAX;
    FSCONFIG_SET_FLAG => (FD, OP, WORD, PTR, INT);
    FSCONFIG_SET_STRING => (FD, OP, WORD, WORD, INT);
    FSCONFIG_SET_BINARY => (FD, OP, WORD, BINARY, INT);
    FSCONFIG_SET_PATH | FSCONFIG_SET_PATH_EMPTY => (FD, OP, WORD, PATH, DIRFD);
    FSCONFIG_SET_FD => (FD, OP, WORD, PTR, FD);
};

const OP: Arg = choice(&names!("FSCONFIG_???" in fsconfig_command: FSCONFIG_SET_FLAG
    FSCONFIG_SET_STRING FSCONFIG_SET_BINARY FSCONFIG_SET_PATH FSCONFIG_SET_PATH_EMPTY
    FSCONFIG_SET_FD FSCONFIG_CMD_CREATE FSCONFIG_CMD_RECONFIGURE FSCONFIG_CMD_CREATE_EXCL));
const MOUNT: Names = names!("MS_???": MS_RDONLY MS_NOSUID MS_NODEV MS_NOEXEC MS_SYNCHRONOUS MS_REMOUNT
    MS_MANDLOCK MS_DIRSYNC MS_NOSYMFOLLOW MS_NOATIME MS_NODIRATIME MS_BIND MS_MOVE MS_REC MS_SILENT
    MS_POSIXACL MS_UNBINDABLE MS_PRIVATE MS_SLAVE MS_SHARED MS_RELATIME MS_KERNMOUNT MS_I_VERSION
    MS_STRICTATIME MS_LAZYTIME MS_SUBMOUNT MS_NOREMOTELOCK MS_NOSEC MS_BORN MS_ACTIVE MS_NOUSER);
const PROPAGATION: Names = names!("MS_???": MS_UNBINDABLE MS_PRIVATE MS_SLAVE MS_SHARED);
const UNMOUNT: Names = names!("MNT_???": MNT_FORCE MNT_DETACH MNT_EXPIRE UMOUNT_NOFOLLOW);
const OPEN_TREE: Names = names!("OPEN_TREE_???": OPEN_TREE_CLONE OPEN_TREE_CLOEXEC AT_SYMLINK_NOFOLLOW
    AT_REMOVEDIR AT_SYMLINK_FOLLOW AT_NO_AUTOMOUNT AT_EMPTY_PATH AT_RECURSIVE);
const LOOKUP: Names =
    names!("AT_???": AT_SYMLINK_NOFOLLOW AT_NO_AUTOMOUNT AT_EMPTY_PATH AT_RECURSIVE);
const MOVE: Names = names!("MOVE_MOUNT_???": MOVE_MOUNT_F_SYMLINKS MOVE_MOUNT_F_AUTOMOUNTS
    MOVE_MOUNT_F_EMPTY_PATH MOVE_MOUNT_T_SYMLINKS MOVE_MOUNT_T_AUTOMOUNTS MOVE_MOUNT_T_EMPTY_PATH
    MOVE_MOUNT_SET_GROUP MOVE_MOUNT_BENEATH);
const PICK: Names = names!("FSPICK_???": FSPICK_CLOEXEC FSPICK_SYMLINK_NOFOLLOW
    FSPICK_NO_AUTOMOUNT FSPICK_EMPTY_PATH);
const ATTRIBUTES: Names = names!("MOUNT_ATTR_???": MOUNT_ATTR_RDONLY MOUNT_ATTR_NOSUID MOUNT_ATTR_NODEV
    MOUNT_ATTR_NOEXEC MOUNT_ATTR__ATIME MOUNT_ATTR_NOATIME MOUNT_ATTR_STRICTATIME MOUNT_ATTR_NODIRATIME
    MOUNT_ATTR_IDMAP MOUNT_ATTR_NOSYMFOLLOW);
const NEW_ATTRIBUTES: Names = names!("MOUNT_ATTR_???": MOUNT_ATTR_RDONLY MOUNT_ATTR_NOSUID MOUNT_ATTR_NODEV
    MOUNT_ATTR_NOEXEC MOUNT_ATTR_NOATIME MOUNT_ATTR_STRICTATIME MOUNT_ATTR_NODIRATIME
    MOUNT_ATTR_NOSYMFOLLOW);
const SWAP: Names = names!("SWAP_FLAG_???": SWAP_FLAG_PREFER=0x8000 SWAP_FLAG_DISCARD=0x1_0000
    SWAP_FLAG_DISCARD_ONCE=0x2_0000 SWAP_FLAG_DISCARD_PAGES=0x4_0000);

/// Old programs put a magic number in the high half.
fn mount_flags(p: &Printer) -> (bool, u64) {
    let has_magic = p.arg(3) as u32 & MS_MGC_MSK == MS_MGC_VAL;
    (has_magic, if has_magic { p.arg(3) & !u64::from(MS_MGC_MSK) } else { p.arg(3) })
}

const MOUNT_FLAGS: Arg = value(|p, whole| {
    match mount_flags(p) {
        (true, bits) => p.symbolic(whole, |p| p.text("MS_MGC_VAL").more_flags(&MOUNT, bits)),
        (false, bits) => p.flags(&MOUNT, bits),
    };
});

/// With any of these flags, the kernel reads neither the type nor the options.
const CHANGES_A_MOUNT: u32 = MS_BIND | MS_MOVE | MS_SHARED | MS_PRIVATE | MS_SLAVE | MS_UNBINDABLE;
const FILE_SYSTEM: Arg = value(|p, addr| {
    p.format_if(mount_flags(p).1 as u32 & (CHANGES_A_MOUNT | MS_REMOUNT) == 0, &STRING, addr);
})
.needs(STRING.needs);
const OPTIONS: Arg = value(|p, addr| {
    let bits = mount_flags(p).1 as u32;
    p.format_if(bits & MS_REMOUNT != 0 || bits & CHANGES_A_MOUNT == 0, &STRING, addr);
})
.needs(STRING.needs);

const SETTINGS: Arg = value(|p, addr| {
    const FIELDS: Fields = fields! {
        attr_set: u64 = long_flags(&ATTRIBUTES), attr_clr: u64 = long_flags(&ATTRIBUTES),
        propagation: u64 = value(|p, kind| if kind == 0 { p.text("0").end() } else { p.choice(&PROPAGATION, kind).end() }),
        userns_fd: u64 = value(|p, fd| {
            let maps_ids = (p.field("attr_set") | p.field("attr_clr")) & u64::from(MOUNT_ATTR_IDMAP) != 0;
            p.format(if maps_ids && i32::try_from(fd).is_ok() { &FD } else { &ULONG }, fd);
        }),
    };
    p.extensible(FIELDS, addr, p.arg(4), 32);
})
.needs(&[Need::sized(4, LARGEST_STRUCT), Need::stored_descriptors(24, 1)]);

/// The kernel takes no more of a key or a value. One may be a password, so `-s` bounds it too.
const WORD: Arg = value(show!(|p, addr| p.string(addr, p.limit().min(256)))).needs(STRING.needs);
const BINARY: Arg = value(|p, addr| {
    match p.count(4) {
        len @ ..=0x10_0000 => p.data_as(addr, len, Text::quoted_hex),
        _ => p.address(addr),
    };
})
.needs(&[Need::data(4)]);

const REQUEST: Arg = record(fields! { size: u32, _: u32, mnt_id: u64 = HEX, param: u64 = HEX });
const MOUNT_IDS: Arg = out(value(show!(|p, addr| p.values((addr, p.returned(), 8), &HEX))))
    .needs(&[Need::array(RETURN_VALUE, 8)]);

/// The low bits are a priority.
const SWAP_FLAGS: Arg = value(|p, value| {
    let (bits, priority) = (value as u32 & !0x7fff, value & 0x7fff);
    if bits != 0 {
        p.flags(&SWAP, bits).text("|");
    }
    p.number(priority);
});
