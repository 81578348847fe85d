//! The machine as a whole: its name, its log, its modules, and starting it again.

use linux_raw_sys::general::*;

use super::prelude::*;
use super::stat::device;

calls! {
    sethostname(NAME, UINT);
    setdomainname(NAME, UINT);
    syslog(value(show!(|p, v| p.commented(&LOG_ACTIONS, v as i32))), LOG, LOG_LENGTH);
    init_module(PTR, ULONG, STRING);
    finit_module(FD, STRING, flags(&MODULE)) [DESC];
    delete_module(STRING, flags(&REMOVAL));
    reboot(choice(&MAGIC1), choice(&MAGIC2), choice(&REBOOT), RESTART_COMMAND);
    kexec_load(PTR, ULONG, SEGMENTS, KEXEC_FLAGS);
    kexec_file_load(FD, FD, ULONG, data::<2>(), long_flags(&KEXEC_FILE)) [DESC];
    acct(PATH) [FILE];
    uselib(PATH) [FILE];
    vhangup();
    personality(PERSONALITY) -> OLD_PERSONALITY;
    ustat(value(|p, number| device(p, (number as u32).into())), out(USAGE)) [ANY_STATFS];
    _sysctl(record(SYSCTL));
    lookup_dcookie(ULONG, DATA_OUT, ULONG);
    iopl(INT);
    ioperm(HEX, HEX, INT);
    modify_ldt(INT, LOCAL_SEGMENT, ULONG);
    set_thread_area(SEGMENT);
    get_thread_area(SEGMENT);
    uretprobe();
    uprobe();
}

const LOG_ACTIONS: Names = names!("SYSLOG_ACTION_???": SYSLOG_ACTION_CLOSE=0 SYSLOG_ACTION_OPEN=1 SYSLOG_ACTION_READ=2 SYSLOG_ACTION_READ_ALL=3 SYSLOG_ACTION_READ_CLEAR=4 SYSLOG_ACTION_CLEAR=5 SYSLOG_ACTION_CONSOLE_OFF=6 SYSLOG_ACTION_CONSOLE_ON=7 SYSLOG_ACTION_CONSOLE_LEVEL=8 SYSLOG_ACTION_SIZE_UNREAD=9 SYSLOG_ACTION_SIZE_BUFFER=10);
const LOG_LEVELS: Names = names!("LOGLEVEL_???": LOGLEVEL_EMERG=0 LOGLEVEL_ALERT=1 LOGLEVEL_CRIT=2 LOGLEVEL_ERR=3 LOGLEVEL_WARNING=4 LOGLEVEL_NOTICE=5 LOGLEVEL_INFO=6 LOGLEVEL_DEBUG=7);
const MODULE: Names = names!("MODULE_INIT_???" in libc: MODULE_INIT_IGNORE_MODVERSIONS
    MODULE_INIT_IGNORE_VERMAGIC MODULE_INIT_COMPRESSED_FILE=4);
const REMOVAL: Names = names!("O_???": O_NONBLOCK O_TRUNC);
const MAGIC1: Names = names!("LINUX_REBOOT_MAGIC_???": LINUX_REBOOT_MAGIC1);
const MAGIC2: Names = names!("LINUX_REBOOT_MAGIC_???": LINUX_REBOOT_MAGIC2 LINUX_REBOOT_MAGIC2A
    LINUX_REBOOT_MAGIC2B LINUX_REBOOT_MAGIC2C);
const REBOOT: Names = names!("LINUX_REBOOT_CMD_???":
    LINUX_REBOOT_CMD_RESTART LINUX_REBOOT_CMD_HALT LINUX_REBOOT_CMD_CAD_ON
    LINUX_REBOOT_CMD_CAD_OFF LINUX_REBOOT_CMD_POWER_OFF LINUX_REBOOT_CMD_RESTART2
    LINUX_REBOOT_CMD_SW_SUSPEND LINUX_REBOOT_CMD_KEXEC);
const KEXEC: Names = names!("KEXEC_???" in libc: KEXEC_ON_CRASH KEXEC_PRESERVE_CONTEXT);
const KEXEC_ARCHES: Names = names!("KEXEC_ARCH_???": KEXEC_ARCH_DEFAULT=0 KEXEC_ARCH_386=0x30000
    KEXEC_ARCH_68K=0x40000 KEXEC_ARCH_PARISC=0xf0000 KEXEC_ARCH_X86_64=0x3e0000
    KEXEC_ARCH_PPC=0x140000 KEXEC_ARCH_PPC64=0x150000 KEXEC_ARCH_IA_64=0x320000
    KEXEC_ARCH_ARM=0x280000 KEXEC_ARCH_S390=0x160000 KEXEC_ARCH_SH=0x2a0000
    KEXEC_ARCH_MIPS_LE=0xa0000 KEXEC_ARCH_MIPS=0x80000 KEXEC_ARCH_AARCH64=0xb70000
    KEXEC_ARCH_RISCV=0xf30000 KEXEC_ARCH_LOONGARCH=0x1020000);
const KEXEC_FILE: Names = names!("KEXEC_FILE_???" in libc: KEXEC_FILE_UNLOAD KEXEC_FILE_ON_CRASH
    KEXEC_FILE_NO_INITRAMFS);
const PERSONALITIES: Names = names!("PER_???": PER_LINUX=0 PER_BSD=6 PER_LINUX32=8 PER_OSF4=15
    PER_HPUX=16 PER_RISCOS=12);
const QUIRKS: Names = names!("": UNAME26=0x20000 ADDR_NO_RANDOMIZE=0x40000 FDPIC_FUNCPTRS=0x80000
    MMAP_PAGE_ZERO=0x100000 ADDR_COMPAT_LAYOUT=0x200000 READ_IMPLIES_EXEC=0x400000
    ADDR_LIMIT_32BIT=0x800000 SHORT_INODE=0x1000000 WHOLE_SECONDS=0x2000000
    STICKY_TIMEOUTS=0x4000000 ADDR_LIMIT_3GB=0x8000000);

const NAME: Arg = value(|p, addr| {
    const LONGEST: u64 = 64;
    if p.count(1) > LONGEST {
        p.address(addr)
    } else {
        p.data(addr, p.count(1))
    };
})
.needs(&[Need::data(1)]);

/// The name of the action, or `None` if it takes neither a buffer nor a length.
fn log_action(p: &Printer) -> Option<&'static str> {
    let action = LOG_ACTIONS.get((p.arg(0) as u32).into()).unwrap_or("");
    (action.is_empty() || action.contains("_READ") || action.ends_with("_LEVEL")).then_some(action)
}

const LOG: Arg = value(|p, addr| match log_action(p) {
    Some(action) if action.contains("_READ") => p.write(&DATA_OUT, addr),
    Some(_) => p.address(addr).end(),
    None => p.omit(),
})
.needs(&[Need::data(RETURN_VALUE).at_exit()]);
const LOG_LENGTH: Arg = value(|p, len| match log_action(p) {
    Some("SYSLOG_ACTION_CONSOLE_LEVEL") => p.commented(&LOG_LEVELS, len as i32).end(),
    Some(_) => p.number(len as i32).end(),
    None => p.omit(),
});

const RESTART_COMMAND: Arg = value(|p, addr| match REBOOT.get((p.arg(2) as u32).into()) {
    Some("LINUX_REBOOT_CMD_RESTART2") => p.string(addr, p.limit().min(255)).end(),
    _ => p.omit(),
})
.needs(STRING.needs);

const SEGMENTS: Arg = value(|p, addr| {
    const MOST: u64 = 16;
    const FIELDS: Fields = fields! { buf: u64 = PTR, bufsz: u64, mem: u64 = PTR, memsz: u64 };
    if p.arg(1) > MOST {
        p.address(addr)
    } else {
        p.records(addr, p.arg(1), FIELDS)
    };
})
.needs(&[Need::array(1, 32)]);
const KEXEC_FLAGS: Arg = value(|p, value| {
    const ARCH: u64 = 0xffff_0000;
    p.choice(&KEXEC_ARCHES, value & ARCH);
    if value & !ARCH != 0 {
        p.text("|").flags(&KEXEC, value & !ARCH);
    }
});

const PERSONALITY: Arg = value(|p, value| match value as u32 {
    u32::MAX => p.hex(u32::MAX).end(),
    bits => p.choice(&PERSONALITIES, bits & 0xff).more_flags(&QUIRKS, bits & !0xff).end(),
});
const OLD_PERSONALITY: Arg = value(show!(|p, v| p.hex(v).aside(|p| p.format(&PERSONALITY, v))));

const USAGE: Arg = record(fields! { f_tfree: u32, f_tinode: u64 });
const SYSCTL: Fields = fields! {
    name: u64 = PTR, nlen: i32, oldval: u64 = PTR, oldlenp: u64 = PTR, newval: u64 = PTR, newlen: u64,
};

const SEGMENT: Arg = pointer_to(16, |p, s| {
    p.text("{entry_number=").id(s.u32(0));
    for (label, word) in [(", base_addr=", s.u32(4)), (", limit=", s.u32(8))] {
        p.text(label).padded_hex(word);
    }
    let mut bits = s.u32(12);
    for name in
        "seg_32bit contents read_exec_only limit_in_pages seg_not_present useable lm".split(' ')
    {
        let width = if name == "contents" { 2 } else { 1 };
        p.text(", ").text(name).text("=").number(bits % (1 << width));
        bits >>= width;
    }
    p.text("}");
});
const LOCAL_SEGMENT: Arg =
    value(show!(|p, addr| p.format_if(p.arg(2) == 16, &SEGMENT, addr))).needs(&[Need::fixed(16)]);
