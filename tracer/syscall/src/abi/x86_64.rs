//! x86-64. Its numbers are the ones that [`Sysno`] has.

use tracer_record::Sysno;

use super::{Abi, Arch};

pub const ABI: Abi = Abi {
    arch: Arch::X86_64,
    name: "x86_64",
    audit: 0xc000_003e,
    call: Sysno::Native,
    compat_call: Sysno::Compat,
    number,
    clone_child_tid: 3,
    clone_tls: 4,
    signal_frame_context: 0,
    signal_frame_mask: 296,
    epoll_event_bytes: 12,
    stat_bytes: 144,
    user_address_end: 1 << 47,
    // Thread-locals lie below the pointer. Above it are the descriptor, and padding to align it.
    descriptor_below: 0,
    block_above: 8 << 10,
    sets_tls_by_call: true,
};

fn number(nr: Sysno) -> Option<u32> {
    match nr {
        Sysno::Native(number) | Sysno::Compat(number) => Some(number),
        Sysno::Foreign(_) => None,
    }
}
