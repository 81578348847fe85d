//! Who a process is, and what machine it runs on.

use linux_raw_sys::general::*;

use super::prelude::*;

calls! {
    getpid() -> TASK [PURE];
    getppid() -> TASK [PURE];
    gettid() -> TASK [PURE];
    getpgrp() -> TASK [PURE];
    getpgid(TASK) -> TASK;
    setpgid(TASK, TASK);
    getsid(TASK) -> TASK;
    setsid() -> TASK;
    getuid() [CREDS PURE];
    geteuid() [CREDS PURE];
    getgid() [CREDS PURE];
    getegid() [CREDS PURE];
    setuid(UID) [CREDS];
    setgid(UID) [CREDS];
    setfsuid(UID) [CREDS];
    setfsgid(UID) [CREDS];
    setreuid(UID, UID) [CREDS];
    setregid(UID, UID) [CREDS];
    setresuid(UID, UID, UID) [CREDS];
    setresgid(UID, UID, UID) [CREDS];
    getresuid(ID_OUT, ID_OUT, ID_OUT) [CREDS];
    getresgid(ID_OUT, ID_OUT, ID_OUT) [CREDS];
    getgroups(INT, GROUPS_OUT) [CREDS];
    setgroups(INT, GROUPS) [CREDS];
    uname(out(SYSTEM_NAMES));
    sysinfo(out(SYSTEM_FIGURES));
    getrandom(RANDOM_BYTES, ULONG, flags(&RANDOM));
}

const RANDOM: Names = names!("GRND_???": GRND_NONBLOCK GRND_RANDOM GRND_INSECURE);

const ID_OUT: Arg = out(pointer_to(4, show!(|p, s| p.text("[").id(s.u32(0)).text("]"))));

/// Writes a list of groups. The call's first argument says how many there is room for.
fn groups(p: &mut Printer, addr: u64, count: u64) {
    if count <= (p.arg(0) as u32).min(NGROUPS_MAX).into() {
        p.array((addr, count, 4), show!(|p, id| p.id(id.u32(0))));
    } else {
        p.address(addr);
    }
}

const GROUPS: Arg =
    value(|p, addr| groups(p, addr, (p.arg(0) as u32).into())).needs(&[Need::array(0, 4)]);
const GROUPS_OUT: Arg =
    out(value(|p, addr| groups(p, addr, p.returned()))).needs(&[Need::array(RETURN_VALUE, 4)]);

const SYSTEM_NAMES: Arg = abridged(130, 390, |p, s| {
    const FIELDS: Fields = fields! {
        sysname: [u8; 65] = CHARS, nodename: [u8; 65] = CHARS, release: [u8; 65] = CHARS,
        version: [u8; 65] = CHARS, machine: [u8; 65] = CHARS, domainname: [u8; 65] = CHARS,
    };
    p.text("{").members(FIELDS, s).text_if(s.0.len() == 130, ", ...").text("}");
});

const SYSTEM_FIGURES: Arg = pointer_to(112, |p, s| {
    p.text("{uptime=").number(s.u64(0)).text(", loads=");
    p.elements(s.skip(8), (3, 8), show!(|p, load| p.number(load.u64(0))));
    p.counts(
        s.skip(32),
        &["totalram", "freeram", "sharedram", "bufferram", "totalswap", "freeswap"],
    );
    p.text(", procs=").number(s.u16(80)).counts(s.skip(88), &["totalhigh", "freehigh"]);
    p.text(", mem_unit=").number(s.u32(104)).text("}");
});

const RANDOM_BYTES: Arg =
    out(value(show!(|p, addr| p.data_as(addr, p.returned(), Text::quoted_hex))))
        .needs(DATA_OUT.needs);
