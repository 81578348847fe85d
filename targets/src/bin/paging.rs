//! Causes one kind of page fault after another.
//!
//! Trace it with `--faults`. Look for minor faults at first touch and at a child's copy-on-write, a major fault on
//! a file page that is not cached, and two faults that raise SIGSEGV: a write to a read-only page, and one to no
//! mapping. The handler maps a fresh page there, so each of those two is followed by a minor fault.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::atomic::{AtomicPtr, Ordering::SeqCst};
use std::{env, fs, process, ptr};

use targets::mapping::{Mapping, READ_WRITE};
use targets::os::{self, check, page_size};
use targets::{args::Args, truth};

/// The page on which a SIGSEGV is about to be caused.
static DOOMED_PAGE: AtomicPtr<u8> = AtomicPtr::new(ptr::null_mut());

fn report(address: *mut u8, kind: &str, access: &str, cause: &str) {
    truth!("fault", { "pid": process::id(), "addr": address.addr(), "kind": kind, "access": access, "cause": cause });
}

fn write_each_page(pages: &mut Mapping, cause: &str) {
    let before = os::usage(libc::RUSAGE_SELF).ru_minflt;
    for byte in pages.bytes().iter_mut().step_by(page_size()) {
        // SAFETY: a reference is valid for a write.
        unsafe { ptr::write_volatile(byte, 1) };
    }
    let faults = os::usage(libc::RUSAGE_SELF).ru_minflt - before;
    pages
        .bytes()
        .iter_mut()
        .step_by(page_size())
        .for_each(|byte| report(byte, "minor", "write", cause));
    println!("{cause}: {faults} minor faults");
}

fn copy_on_write(pages: &mut Mapping) {
    // SAFETY: the process has one thread, so the child may do anything.
    let child = unsafe { libc::fork() };
    check(child >= 0, "fork");
    if child == 0 {
        write_each_page(pages, "copy-on-write");
        truth::faults();
        process::exit(0);
    }
    let mut status = 0;
    // SAFETY: `status` is valid for the write.
    check(unsafe { libc::waitpid(child, &mut status, 0) } == child, "waitpid");
    assert_eq!(status, 0, "the child failed");
}

fn read_uncached_file() -> io::Result<()> {
    // Unlike /tmp, /var/tmp is seldom a tmpfs, whose pages cannot be dropped.
    let directory = env::var_os("TMPDIR").unwrap_or("/var/tmp".into());
    let path = Path::new(&directory).join(format!("paging-{}", process::id()));
    let mut file =
        OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(&path)?;
    fs::remove_file(path)?;
    file.write_all(&vec![7; page_size()])?;
    file.sync_data()?;
    // SAFETY: the advice touches no memory of ours.
    unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED) };

    let page = Mapping::read_only(&file, page_size());
    let before = os::usage(libc::RUSAGE_SELF).ru_majflt;
    // SAFETY: the page is readable and the file is as long.
    assert_eq!(unsafe { page.as_ptr().read_volatile() }, 7);
    let kind = if os::usage(libc::RUSAGE_SELF).ru_majflt > before { "major" } else { "minor" };
    report(page.as_ptr(), kind, "read", "file");
    println!("file: a {kind} fault");
    Ok(())
}

/// Lets the faulting write succeed when it is retried. A SIGSEGV that was not planned kills the process.
extern "C" fn map_doomed_page(signal: libc::c_int) {
    let page = DOOMED_PAGE.swap(ptr::null_mut(), SeqCst);
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
    // SAFETY: nothing else uses the doomed page, and both calls are plain syscalls.
    unsafe {
        if page.is_null() {
            libc::signal(signal, libc::SIG_DFL);
        } else {
            libc::mmap(page.cast(), 1, READ_WRITE, flags, -1, 0);
        }
    }
}

/// # Safety
/// `page` must be the start of a page that nothing uses.
unsafe fn write_and_survive(page: *mut u8, kind: &str, cause: &str) {
    // Not the page's first byte, so that the address tells this fault from a first touch.
    let address = page.wrapping_add(64);
    DOOMED_PAGE.store(page, SeqCst);
    // SAFETY: the handler makes the page writable, and the caller vouches that it is free.
    unsafe { address.write_volatile(1) };
    assert!(DOOMED_PAGE.load(SeqCst).is_null(), "the write raised no SIGSEGV");
    report(address, kind, "write", cause);
    println!("{cause}: SIGSEGV");
}

fn forbidden_writes() {
    // SAFETY: the handler uses only an atomic and plain syscalls.
    unsafe { os::handle_signal(libc::SIGSEGV, map_doomed_page) };

    let mut read_only = Mapping::anonymous(page_size(), READ_WRITE);
    read_only.bytes()[0] = 1;
    read_only.protect(libc::PROT_READ);
    // SAFETY: the page is ours and is not borrowed.
    unsafe { write_and_survive(read_only.as_ptr(), "protection", "read-only") };

    let unmapped = Mapping::anonymous(page_size(), READ_WRITE).as_ptr();
    // SAFETY: the page was unmapped on the line above, and no other thread can have mapped it since.
    unsafe { write_and_survive(unmapped, "invalid", "unmapped") };
}

fn main() {
    let mut args = Args::new("paging [PAGES]");
    let count = args.number("PAGES", 16, 1..=1 << 20);
    args.finish();

    let mut pages = Mapping::anonymous(count * page_size(), READ_WRITE);
    pages.advise(libc::MADV_NOHUGEPAGE);
    write_each_page(&mut pages, "first-touch");
    copy_on_write(&mut pages);
    if let Err(error) = read_uncached_file() {
        eprintln!(
            "cannot use a temporary file: {error}; set TMPDIR to a writable directory on a disk"
        );
        process::exit(1);
    }
    forbidden_writes();
    truth::faults();
}
