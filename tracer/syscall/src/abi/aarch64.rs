//! arm64. x86-64 has each of its calls under the same name, so they are translated by that.
//!
//! Pages are of 4, 16 or 64 KiB. What users can notice of the differences, and why:
//!
//! - A page fault has no kind of access. There is no tracepoint for faults, and the perf event gives
//!   only the address.
//! - The main thread's `tls` is known only once it has left a CPU, since a program sets its thread
//!   pointer with no call.
//! - Attaching with ptrace can give `EINTR` to a call that blocks at that very moment. The result
//!   overwrites the first argument, so that is read from `/proc` beforehand.
//! - A stack that the program carves out of a larger block stays `anon` before glibc 2.38, which uses
//!   `clone`. Only `clone3` says where a stack begins.
//! - Just after a `fork`, eBPF may show a string as its address. A CPU that does not mark pages as
//!   accessed by itself faults on the first read, which a probe may not do.

use std::sync::LazyLock;

use syscalls::{aarch64, arm};
use tracer_record::Sysno;

use super::{Abi, Arch};
use crate::call_name;

pub const ABI: Abi = Abi {
    arch: Arch::Aarch64,
    name: "aarch64",
    audit: 0xc000_00b7,
    call,
    compat_call,
    number,
    clone_child_tid: 4,
    clone_tls: 3,
    // The context lies past a `siginfo_t`. The kernel leaves that unwritten for a plain handler, so its
    // page may be absent.
    signal_frame_context: 128,
    signal_frame_mask: 40,
    epoll_event_bytes: 16,
    stat_bytes: 128,
    user_address_end: 1 << 48,
    // Here the descriptor lies below the pointer, and thread-locals, which may be large, above it.
    descriptor_below: 2 << 10,
    block_above: 128 << 10,
    sets_tls_by_call: false,
};

/// From this number on, a call has the same number on every architecture.
const FIRST_COMMON: u32 = 424;
/// The last of arm64's own numbers. Those from here to [`FIRST_COMMON`] are for 32-bit machines.
const LAST_OWN: u32 = 294;

static OWN: LazyLock<Vec<Option<Sysno>>> = LazyLock::new(|| {
    let translate = |call: aarch64::Sysno| match call.name() {
        "fstatat" => call_name::number("newfstatat"),
        "sync_file_range2" => call_name::number("sync_file_range"),
        name => call_name::number(name),
    };
    (0..=LAST_OWN).map(|number| aarch64::Sysno::new(number as usize).map(translate)).collect()
});

fn call(number: u32) -> Sysno {
    match OWN.get(number as usize) {
        Some(&Some(known)) => known,
        _ if number >= FIRST_COMMON => Sysno::Native(number),
        _ => call_name::number(&format!("syscall_{number:#x}")),
    }
}

fn compat_call(number: u32) -> Sysno {
    match arm::Sysno::new(number as usize) {
        Some(call) => call_name::number(&format!("{}@32", call.name())),
        None => Sysno::Compat(number.max(FIRST_COMMON)),
    }
}

fn number(nr: Sysno) -> Option<u32> {
    match nr {
        Sysno::Native(number @ FIRST_COMMON..) => Some(number),
        Sysno::Native(_) => OWN.iter().position(|&own| own == Some(nr)).map(|number| number as u32),
        Sysno::Compat(_) => call_name::name(nr)
            .trim_end_matches("@32")
            .parse::<arm::Sysno>()
            .ok()
            .map(|it| it as u32),
        Sysno::Foreign(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::nr;

    #[test]
    fn each_call_has_a_row_and_its_number_comes_back() {
        for own in (0..=LAST_OWN).filter(|&own| OWN[own as usize].is_some()) {
            assert!(matches!(call(own), Sysno::Native(_)), "{}", call_name::name(call(own)));
            assert_eq!(number(call(own)), Some(own));
        }
        assert_eq!([56, 98, 435].map(call), [nr::OPENAT, nr::FUTEX, nr::CLONE3]);
        assert_eq!((call_name::name(call(300)), number(nr::OPEN)), ("syscall_0x12c".into(), None));
    }
}
