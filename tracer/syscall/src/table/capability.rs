//! Capabilities, and the security modules.

use linux_raw_sys::general::*;

use super::prelude::*;

calls! {
    capget(HEADER, out(SETS)) [CREDS];
    capset(HEADER, SETS) [CREDS];
    lsm_get_self_attr(ATTRIBUTE, PTR, UINT_PTR, flags(&names!("LSM_FLAG_???": LSM_FLAG_SINGLE=1)));
    lsm_set_self_attr(ATTRIBUTE, record(CONTEXT), UINT, HEX32);
    lsm_list_modules(MODULES, UINT_PTR, HEX32);
}

pub const CAPABILITIES: Names = names!("CAP_???": CAP_CHOWN CAP_DAC_OVERRIDE CAP_DAC_READ_SEARCH
    CAP_FOWNER CAP_FSETID CAP_KILL CAP_SETGID CAP_SETUID CAP_SETPCAP CAP_LINUX_IMMUTABLE
    CAP_NET_BIND_SERVICE CAP_NET_BROADCAST CAP_NET_ADMIN CAP_NET_RAW CAP_IPC_LOCK CAP_IPC_OWNER
    CAP_SYS_MODULE CAP_SYS_RAWIO CAP_SYS_CHROOT CAP_SYS_PTRACE CAP_SYS_PACCT CAP_SYS_ADMIN
    CAP_SYS_BOOT CAP_SYS_NICE CAP_SYS_RESOURCE CAP_SYS_TIME CAP_SYS_TTY_CONFIG CAP_MKNOD
    CAP_LEASE CAP_AUDIT_WRITE CAP_AUDIT_CONTROL CAP_SETFCAP CAP_MAC_OVERRIDE CAP_MAC_ADMIN
    CAP_SYSLOG CAP_WAKE_ALARM CAP_BLOCK_SUSPEND CAP_AUDIT_READ CAP_PERFMON CAP_BPF
    CAP_CHECKPOINT_RESTORE);
const VERSIONS: Names = names!("_LINUX_CAPABILITY_VERSION_???": _LINUX_CAPABILITY_VERSION_1
    _LINUX_CAPABILITY_VERSION_2 _LINUX_CAPABILITY_VERSION_3);
const ATTRIBUTE: Arg =
    choice(&names!("LSM_ATTR_???": LSM_ATTR_UNDEF=0 LSM_ATTR_CURRENT=100 LSM_ATTR_EXEC=101
    LSM_ATTR_FSCREATE=102 LSM_ATTR_KEYCREATE=103 LSM_ATTR_PREV=104 LSM_ATTR_SOCKCREATE=105));
const CONTEXT: Fields = fields! { id: u64, flags: u64 = HEX, len: u64, ctx_len: u64 };
const MODULES: Arg = out(value(show!(|p, addr| p.values((addr, p.returned(), 8), &ULONG))))
    .needs(&[Need::array(RETURN_VALUE, 8)]);

const HEADER: Arg = record(fields! { version: u32 = choice(&VERSIONS), pid: i32 = TASK });

/// The first version has one word of each set. The others have a second struct, with the high words.
const SETS: Arg = value(|p, addr| {
    let size = match p.peek_entry(p.arg(0), 8).map(|header| header.u32(0)) {
        Some(_LINUX_CAPABILITY_VERSION_2 | _LINUX_CAPABILITY_VERSION_3) => 24,
        Some(_) => 12,
        None => return p.address(addr).end(),
    };
    let Some(s) = p.fetch(addr, size) else { return };
    for (label, offset) in [("{effective=", 0), (", permitted=", 4), (", inheritable=", 8)] {
        set(p.text(label), u64::from(s.u32(offset + 12)) << 32 | u64::from(s.u32(offset)));
    }
    p.text("}");
})
.needs(&[Need::fixed(24)]);

fn set(p: &mut Printer, bits: u64) {
    if bits == 0 {
        return p.text("0").end();
    }
    p.symbolic(bits, |p| {
        let members = CAPABILITIES.entries.iter().filter(|(number, _)| bits >> number & 1 != 0);
        p.join("|", members, |p, (_, name)| p.text("1<<").text(name).end());
        match bits >> CAPABILITIES.entries.len() << CAPABILITIES.entries.len() {
            0 => p,
            unnamed => p.text_if(unnamed != bits, "|").hex(unnamed),
        }
    });
}
