//! Landlock's rules.

use linux_raw_sys::landlock::*;

use super::prelude::*;

calls! {
    landlock_create_ruleset(RULESET, ULONG, flags(&CREATE)) -> CREATED [DESC];
    landlock_add_rule(FD, choice(&RULES), RULE, HEX32) [DESC];
    landlock_restrict_self(FD, HEX32) [DESC];
}

const CREATE: Names = names!("LANDLOCK_CREATE_RULESET_???": LANDLOCK_CREATE_RULESET_VERSION);
const RULES: Names = names!("LANDLOCK_RULE_???" in landlock_rule_type: LANDLOCK_RULE_PATH_BENEATH
    LANDLOCK_RULE_NET_PORT);
const FILES: Arg = long_flags(&names!("LANDLOCK_ACCESS_FS_???": LANDLOCK_ACCESS_FS_EXECUTE
    LANDLOCK_ACCESS_FS_WRITE_FILE LANDLOCK_ACCESS_FS_READ_FILE LANDLOCK_ACCESS_FS_READ_DIR
    LANDLOCK_ACCESS_FS_REMOVE_DIR LANDLOCK_ACCESS_FS_REMOVE_FILE LANDLOCK_ACCESS_FS_MAKE_CHAR
    LANDLOCK_ACCESS_FS_MAKE_DIR LANDLOCK_ACCESS_FS_MAKE_REG LANDLOCK_ACCESS_FS_MAKE_SOCK
    LANDLOCK_ACCESS_FS_MAKE_FIFO LANDLOCK_ACCESS_FS_MAKE_BLOCK LANDLOCK_ACCESS_FS_MAKE_SYM
    LANDLOCK_ACCESS_FS_REFER LANDLOCK_ACCESS_FS_TRUNCATE LANDLOCK_ACCESS_FS_IOCTL_DEV));
const NETWORK: Arg = long_flags(&names!("LANDLOCK_ACCESS_NET_???": LANDLOCK_ACCESS_NET_BIND_TCP
    LANDLOCK_ACCESS_NET_CONNECT_TCP));

const RULESET: Arg = value(|p, addr| {
    match p.peek(addr, 8).filter(|_| p.arg(1) >= 8) {
        Some(s) => {
            let has_more = p.arg(1) > 8;
            p.text("{handled_access_fs=")
                .format(&FILES, s.u64(0))
                .text_if(has_more, ", ...")
                .text("}")
        }
        None => p.address(addr),
    };
})
.needs(&[Need::fixed(8)]);

/// With a flag, the call only answers a question.
const CREATED: Arg =
    value(show!(|p, v| p.format(if p.arg(2) as u32 == 0 { &FD } else { &ULONG }, v)))
        .needs(FD.needs);

const RULE: Arg = value(|p, addr| {
    const PATH_BENEATH: Arg = record(fields! { allowed_access: u64 = FILES, parent_fd: i32 = FD });
    const PORT: Arg = record(fields! { allowed_access: u64 = NETWORK, port: u64 });
    match RULES.get((p.arg(1) as u32).into()) {
        Some("LANDLOCK_RULE_PATH_BENEATH") => p.format(&PATH_BENEATH, addr),
        Some("LANDLOCK_RULE_NET_PORT") => p.format(&PORT, addr),
        _ => p.address(addr),
    };
})
.needs(&[Need::loose(16), Need::stored_descriptors(8, 1)]);
