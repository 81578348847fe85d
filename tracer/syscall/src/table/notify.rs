//! Watching files: inotify and fanotify.

use linux_raw_sys::general::*;

use super::file::OPEN_FLAGS;
use super::prelude::*;

calls! {
    inotify_init() -> FD [DESC];
    inotify_init1(flags(&INOTIFY)) -> FD [DESC];
    inotify_add_watch(FD, PATH, flags(&WATCH)) [DESC FILE];
    inotify_rm_watch(FD, INT) [DESC];
    fanotify_init(GROUP_FLAGS, OPEN_FLAGS) -> FD [DESC];
    fanotify_mark(FD, flags(&MARK), long_flags(&EVENTS), MARKED_DIRECTORY, PATH) [DESC FILE];
}

const INOTIFY: Names = names!("IN_???": IN_NONBLOCK IN_CLOEXEC);
const WATCH: Names = names!("IN_???": IN_ACCESS IN_MODIFY IN_ATTRIB IN_CLOSE_WRITE IN_CLOSE_NOWRITE
    IN_OPEN IN_MOVED_FROM IN_MOVED_TO IN_CREATE IN_DELETE IN_DELETE_SELF IN_MOVE_SELF IN_UNMOUNT
    IN_Q_OVERFLOW IN_IGNORED IN_ONLYDIR IN_DONT_FOLLOW IN_EXCL_UNLINK IN_MASK_CREATE IN_MASK_ADD
    IN_ISDIR IN_ONESHOT);
const CLASSES: Names = names!("FAN_CLASS_???" in libc: FAN_CLASS_NOTIF FAN_CLASS_CONTENT
    FAN_CLASS_PRE_CONTENT);
const GROUP: Names = names!("FAN_???" in libc: FAN_CLOEXEC FAN_NONBLOCK FAN_UNLIMITED_QUEUE
    FAN_UNLIMITED_MARKS FAN_ENABLE_AUDIT FAN_REPORT_PIDFD FAN_REPORT_TID FAN_REPORT_FID
    FAN_REPORT_DIR_FID FAN_REPORT_NAME FAN_REPORT_TARGET_FID);
const MARK: Names = names!("FAN_MARK_???" in libc: FAN_MARK_ADD FAN_MARK_REMOVE
    FAN_MARK_DONT_FOLLOW FAN_MARK_ONLYDIR FAN_MARK_MOUNT FAN_MARK_IGNORED_MASK
    FAN_MARK_IGNORED_SURV_MODIFY FAN_MARK_FLUSH FAN_MARK_FILESYSTEM FAN_MARK_EVICTABLE
    FAN_MARK_IGNORE);
const EVENTS: Names = names!("FAN_???" in libc: FAN_ACCESS FAN_MODIFY FAN_ATTRIB FAN_CLOSE_WRITE
    FAN_CLOSE_NOWRITE FAN_OPEN FAN_MOVED_FROM FAN_MOVED_TO FAN_CREATE FAN_DELETE FAN_DELETE_SELF
    FAN_MOVE_SELF FAN_OPEN_EXEC FAN_Q_OVERFLOW FAN_FS_ERROR FAN_OPEN_PERM FAN_ACCESS_PERM
    FAN_OPEN_EXEC_PERM FAN_DIR_MODIFY=0x8_0000 FAN_ONDIR FAN_EVENT_ON_CHILD FAN_RENAME);

const GROUP_FLAGS: Arg = value(|p, value| {
    const CLASS: u32 = 0xc;
    p.choice(&CLASSES, value as u32 & CLASS);
    if value as u32 & !CLASS != 0 {
        p.text("|").flags(&GROUP, value as u32 & !CLASS);
    }
});

const MARKED_DIRECTORY: Arg = value(|p, fd| {
    match fd as i32 {
        -1 => p.numbered(&names!("" in libc: FAN_NOFD), -1),
        fd => p.directory(fd),
    };
})
.needs(DIRFD.needs);
