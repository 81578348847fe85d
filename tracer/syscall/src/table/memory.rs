//! Mapping, protecting and locking memory.

use linux_raw_sys::general::*;

use super::prelude::*;
use crate::abi::Arch;

calls! {
    mmap(PTR, ULONG, PROT, MAP_FLAGS, FD, HEX) -> HEX [DESC MEMORY];
    munmap(PTR, ULONG) [MEMORY];
    mprotect(PTR, ULONG, PROT) [MEMORY];
    pkey_mprotect(PTR, ULONG, PROT, INT) [MEMORY];
    pkey_alloc(HEX, long_flags(&PKEY_RIGHTS));
    pkey_free(INT);
    mremap(PTR, ULONG, ULONG, long_flags(&REMAP), REMAP_TARGET) -> HEX [MEMORY];
    remap_file_pages(PTR, ULONG, PROT, ULONG, MAP_FLAGS) [MEMORY];
    brk(PTR) -> HEX [MEMORY];
    madvise(PTR, ULONG, choice(&ADVICE)) [MEMORY];
    process_madvise(FD, RANGES, ULONG, choice(&ADVICE), HEX32) [DESC];
    process_mrelease(FD, HEX32) [DESC];
    msync(PTR, ULONG, flags(&SYNC)) [MEMORY];
    mincore(PTR, ULONG, RESIDENCY) [MEMORY];
    mseal(PTR, ULONG, HEX) [MEMORY];
    mlock(PTR, ULONG) [MEMORY];
    mlock2(PTR, ULONG, flags(&LOCK)) [MEMORY];
    munlock(PTR, ULONG) [MEMORY];
    mlockall(flags(&LOCK_ALL)) [MEMORY];
    munlockall() [MEMORY];
    map_shadow_stack(PTR, ULONG, flags(&names!("SHADOW_STACK_???": SHADOW_STACK_SET_TOKEN))) -> HEX [MEMORY];
    memfd_secret(flags(&SECRET)) -> FD [DESC];
    memfd_create(MEMFD_NAME, MEMFD_FLAGS) -> FD [DESC];
    membarrier(choice(&BARRIER), flags(&BARRIER_FLAGS), BARRIER_CPU) -> BARRIERS;
    userfaultfd(flags(&USERFAULT)) -> FD [DESC];
}

const PROTECTIONS: Names = names!("PROT_???": PROT_NONE PROT_READ PROT_WRITE PROT_EXEC PROT_SEM
    PROT_GROWSDOWN PROT_GROWSUP PROT_BTI=0x10 PROT_MTE=0x20);
const PROT: Arg = value(|p, bits| {
    // The last two are arm64's.
    let count = PROTECTIONS.entries.len() - if p.abi().arch == Arch::Aarch64 { 0 } else { 2 };
    p.flags(&Names { entries: &PROTECTIONS.entries[..count], ..PROTECTIONS }, bits);
});
const MAP_KIND: Names = names!("MAP_???": MAP_FILE MAP_SHARED MAP_PRIVATE MAP_SHARED_VALIDATE
    MAP_DROPPABLE);
const MAP: Names = names!("MAP_???": MAP_FIXED MAP_ANONYMOUS MAP_32BIT=0x40 MAP_NORESERVE MAP_POPULATE
    MAP_NONBLOCK MAP_GROWSDOWN MAP_DENYWRITE MAP_EXECUTABLE MAP_LOCKED MAP_STACK MAP_HUGETLB
    MAP_SYNC MAP_FIXED_NOREPLACE);
const REMAP: Names = names!("MREMAP_???": MREMAP_MAYMOVE MREMAP_FIXED MREMAP_DONTUNMAP);
const ADVICE: Names = names!("MADV_???": MADV_NORMAL MADV_RANDOM MADV_SEQUENTIAL MADV_WILLNEED
    MADV_DONTNEED MADV_FREE MADV_REMOVE MADV_DONTFORK MADV_DOFORK MADV_MERGEABLE MADV_UNMERGEABLE
    MADV_HUGEPAGE MADV_NOHUGEPAGE MADV_DONTDUMP MADV_DODUMP MADV_WIPEONFORK MADV_KEEPONFORK
    MADV_COLD MADV_PAGEOUT MADV_POPULATE_READ MADV_POPULATE_WRITE MADV_DONTNEED_LOCKED
    MADV_COLLAPSE MADV_HWPOISON MADV_SOFT_OFFLINE MADV_GUARD_INSTALL MADV_GUARD_REMOVE);
const SYNC: Names = names!("MS_???": MS_SYNC MS_ASYNC MS_INVALIDATE);
const LOCK: Names = names!("MLOCK_???": MLOCK_ONFAULT);
const LOCK_ALL: Names = names!("MCL_???": MCL_CURRENT MCL_FUTURE MCL_ONFAULT);
const PKEY_RIGHTS: Names = names!("PKEY_???": PKEY_DISABLE_ACCESS PKEY_DISABLE_WRITE
    PKEY_DISABLE_EXECUTE=4);
const MEMFD: Names = names!("MFD_???": MFD_CLOEXEC MFD_ALLOW_SEALING MFD_HUGETLB MFD_NOEXEC_SEAL
    MFD_EXEC);
const SECRET: Names = names!("": O_CLOEXEC);
const BARRIER: Names = names!("MEMBARRIER_CMD_???": MEMBARRIER_CMD_QUERY=0 MEMBARRIER_CMD_GLOBAL=1
    MEMBARRIER_CMD_GLOBAL_EXPEDITED=2 MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED=4
    MEMBARRIER_CMD_PRIVATE_EXPEDITED=8 MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED=16
    MEMBARRIER_CMD_PRIVATE_EXPEDITED_SYNC_CORE=32
    MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_SYNC_CORE=64 MEMBARRIER_CMD_PRIVATE_EXPEDITED_RSEQ=128
    MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_RSEQ=256 MEMBARRIER_CMD_GET_REGISTRATIONS=512);
const BARRIER_FLAGS: Names = names!("MEMBARRIER_CMD_FLAG_???": MEMBARRIER_CMD_FLAG_CPU=1);
const USERFAULT: Names = names!("UFFD_???": UFFD_USER_MODE_ONLY O_NONBLOCK O_CLOEXEC);

/// Takes out the field that gives the log of a huge page's size.
pub fn split_huge(value: u64) -> (u32, u32) {
    (value as u32 & !(MAP_HUGE_MASK << MAP_HUGE_SHIFT), value as u32 >> MAP_HUGE_SHIFT)
}

const MAP_FLAGS: Arg = value(|p, value| {
    let (bits, huge) = split_huge(value);
    p.symbolic(value as u32, |p| {
        p.choice(&MAP_KIND, bits & MAP_TYPE).more_flags(&MAP, bits & !MAP_TYPE);
        if huge == 0 { p } else { p.text("|").number(huge).text("<<MAP_HUGE_SHIFT") }
    });
});

const MEMFD_FLAGS: Arg = value(|p, value| {
    let (bits, huge) = split_huge(value);
    if huge == 0 {
        return p.flags(&MEMFD, bits).end();
    }
    p.symbolic(value as u32, |p| {
        if bits != 0 {
            p.flags(&MEMFD, bits).text("|");
        }
        p.number(huge).text("<<MFD_HUGE_SHIFT")
    });
});

const MEMFD_NAME: Arg =
    value(show!(|p, addr| p.string(addr, p.limit().min(250)))).needs(STRING.needs);

const RANGES: Arg = value(|p, addr| super::io::ranges(p, addr, p.arg(2)))
    .needs(&[Need::array(2, 16)])
    .public(Public::Numbers);

const REMAP_TARGET: Arg = value(|p, addr| {
    let fixed = u64::from(MREMAP_MAYMOVE | MREMAP_FIXED);
    if p.arg(3) & fixed == fixed { p.address(addr).end() } else { p.omit() }
});

const BARRIER_CPU: Arg =
    value(|p, cpu| if p.arg(1) & 1 != 0 { p.number(cpu as i32).end() } else { p.omit() });

const RESIDENCY: Arg = out_always(value(|p, addr| {
    let pages = p.arg(1).div_ceil(p.platform().page);
    if pages > 0 && !p.succeeded() {
        return p.address(addr).end();
    }
    p.array((addr, pages, 1), show!(|p, page| p.number(page.at::<u8>(0) & 1)));
}))
.needs(&[Need::array(1, 1)]);

const BARRIERS: Arg = value(|p, supported| match (p.arg(0) as u32, supported) {
    (0, 1..) => p.hex(supported).aside(|p| p.flags(&BARRIER, supported)).end(),
    _ => p.number(supported).end(),
});
