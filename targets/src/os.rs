//! What libc and the kernel say of the calling thread and its process.

use std::ffi::CStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::{mem, process, ptr};

/// Ends the program with `errno`'s message unless `succeeded`.
pub fn check(succeeded: bool, call: &str) {
    if !succeeded {
        eprintln!("{call}: {}", io::Error::last_os_error());
        process::exit(1);
    }
}

pub fn tid() -> i32 {
    // SAFETY: gettid has no precondition.
    unsafe { libc::gettid() }
}

pub fn page_size() -> usize {
    // SAFETY: sysconf has no precondition.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// The thread's name as the kernel holds it: 15 bytes at most, and inherited if none was set.
pub fn thread_name() -> String {
    let mut name = [0u8; 16];
    // SAFETY: PR_GET_NAME writes at most 16 bytes.
    check(unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) } == 0, "prctl");
    CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned()
}

/// Installs a signal handler that runs on the alt-stack and restarts the call that it interrupts.
///
/// # Safety
/// `handler` must be async-signal-safe.
pub unsafe fn handle_signal(signal: libc::c_int, handler: extern "C" fn(libc::c_int)) {
    // SAFETY: all zeros is a valid `sigaction` with an empty mask, and the caller vouches for the handler.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = handler as usize;
        action.sa_flags = libc::SA_ONSTACK | libc::SA_RESTART;
        check(libc::sigaction(signal, &action, ptr::null_mut()) == 0, "sigaction");
    }
}

pub fn clock_ns(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for the write.
    check(unsafe { libc::clock_gettime(clock, &mut time) } == 0, "clock_gettime");
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub fn monotonic_ns() -> u64 {
    clock_ns(libc::CLOCK_MONOTONIC)
}

/// `getrusage` of `RUSAGE_SELF`, `RUSAGE_THREAD` or `RUSAGE_CHILDREN`.
pub fn usage(who: libc::c_int) -> libc::rusage {
    // SAFETY: all zeros is a valid `rusage`, and it is valid for the write.
    unsafe {
        let mut usage = mem::zeroed();
        check(libc::getrusage(who, &mut usage) == 0, "getrusage");
        usage
    }
}

/// Nanoseconds that the thread has spent running and waiting for a CPU, if the kernel counts them.
pub fn schedstat() -> Option<(u64, u64)> {
    // Reading this clock makes the kernel account for the time since the last tick.
    clock_ns(libc::CLOCK_THREAD_CPUTIME_ID);
    let text = fs::read_to_string("/proc/thread-self/schedstat").ok()?;
    let mut fields = text.split(' ').map(|field| field.parse().ok());
    Some((fields.next()??, fields.next()??))
}

/// The thread's usable stack, and the guard below it. The main thread has no guard.
pub fn stack_and_guard() -> (Range<usize>, Option<Range<usize>>) {
    let (mut start, mut size, mut guard) = (ptr::null_mut(), 0, 0);
    // SAFETY: `attr` is read and destroyed only after pthread_getattr_np has filled it.
    unsafe {
        let mut attr = mem::zeroed();
        assert_eq!(
            libc::pthread_getattr_np(libc::pthread_self(), &mut attr),
            0,
            "pthread_getattr_np"
        );
        libc::pthread_attr_getstack(&attr, &mut start, &mut size);
        libc::pthread_attr_getguardsize(&attr, &mut guard);
        libc::pthread_attr_destroy(&mut attr);
    }
    // On arm64 glibc reports the guard that was asked for, and makes one of at least this size.
    if cfg!(all(target_arch = "aarch64", target_env = "gnu")) && guard > 0 {
        guard = guard.max(64 << 10);
    }
    let start = start.addr();
    (start..start + size, (guard > 0).then(|| start - guard..start))
}

pub fn alt_stack() -> Option<Range<usize>> {
    let mut stack = libc::stack_t { ss_sp: ptr::null_mut(), ss_flags: 0, ss_size: 0 };
    // SAFETY: with no new stack, sigaltstack only writes `stack`.
    check(unsafe { libc::sigaltstack(ptr::null(), &mut stack) } == 0, "sigaltstack");
    let start = stack.ss_sp.addr();
    (stack.ss_flags & libc::SS_DISABLE == 0).then(|| start..start + stack.ss_size)
}

/// The process's memory in bytes, from /proc.
pub struct Memory {
    pub vm_size: usize,
    pub vm_peak: usize,
    pub vm_rss: usize,
    pub mappings: usize,
    pub threads: usize,
}

impl Memory {
    /// # Panics
    /// Without /proc.
    pub fn now() -> Self {
        // The maps are streamed, since a buffer for them all would itself be a new mapping.
        let maps = File::open("/proc/self/maps").expect("/proc is mounted");
        let mappings = BufReader::new(maps).split(b'\n').map_while(Result::ok).count();
        let status = fs::read("/proc/self/status").expect("/proc is mounted");
        let status = String::from_utf8_lossy(&status);
        let field = |key: &str| -> usize {
            let value = status
                .lines()
                .find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok());
            value.unwrap_or_else(|| panic!("no {key} in /proc/self/status"))
        };
        Self {
            vm_size: field("VmSize:") * crate::KIB,
            vm_peak: field("VmPeak:") * crate::KIB,
            vm_rss: field("VmRSS:") * crate::KIB,
            mappings,
            threads: field("Threads:"),
        }
    }
}
