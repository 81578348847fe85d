//! Memory straight from `mmap`. A failed call ends the program.

use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::{ptr, slice};

use libc::{MAP_ANONYMOUS, MAP_PRIVATE, PROT_READ, PROT_WRITE, c_int};

use crate::os::check;

pub const READ_WRITE: c_int = PROT_READ | PROT_WRITE;

/// A private mapping, unmapped when dropped.
pub struct Mapping {
    start: *mut u8,
    len: usize,
}

// SAFETY: a mapping owns its pages, which belong to no thread.
unsafe impl Send for Mapping {}

impl Mapping {
    pub fn anonymous(len: usize, protection: c_int) -> Self {
        Self::map(len, protection, MAP_ANONYMOUS, -1)
    }

    pub fn read_only(file: &File, len: usize) -> Self {
        Self::map(len, PROT_READ, 0, file.as_raw_fd())
    }

    /// Writable memory whose address is a multiple of its length: maps twice as much and trims both ends.
    pub fn aligned(len: usize) -> Self {
        let mut head = Self::anonymous(2 * len, READ_WRITE);
        let start = head.range().start;
        let mut middle = head.split_off(start.next_multiple_of(len) - start);
        drop(head);
        drop(middle.split_off(len));
        middle
    }

    fn map(len: usize, protection: c_int, flags: c_int, fd: c_int) -> Self {
        // SAFETY: without MAP_FIXED the kernel picks addresses that are not in use.
        let start =
            unsafe { libc::mmap(ptr::null_mut(), len, protection, MAP_PRIVATE | flags, fd, 0) };
        check(start != libc::MAP_FAILED, "mmap");
        Self { start: start.cast(), len }
    }

    /// Gives the pages from `offset` on to a new owner, with no syscall.
    fn split_off(&mut self, offset: usize) -> Self {
        assert!(offset <= self.len && offset.is_multiple_of(crate::os::page_size()));
        let tail = Self { start: self.start.wrapping_add(offset), len: self.len - offset };
        self.len = offset;
        tail
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.start
    }

    pub fn range(&self) -> Range<usize> {
        self.start.addr()..self.start.addr() + self.len
    }

    /// The mapping's bytes. An access that its protection forbids raises SIGSEGV.
    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the pages are mapped, initialised by the kernel, and borrowed with `self`.
        unsafe { slice::from_raw_parts_mut(self.start, self.len) }
    }

    pub fn protect(&mut self, protection: c_int) {
        self.protect_from(0, protection);
    }

    /// Protects the pages from `offset` to the end.
    pub fn protect_from(&mut self, offset: usize, protection: c_int) {
        assert!(offset <= self.len);
        // SAFETY: the pages are ours and nothing borrows them.
        check(
            unsafe { libc::mprotect(self.start.add(offset).cast(), self.len - offset, protection) }
                == 0,
            "mprotect",
        );
    }

    /// Advice is a hint, so a kernel that lacks it is no error.
    pub fn advise(&mut self, advice: c_int) {
        // SAFETY: the pages are ours and nothing borrows them.
        unsafe { libc::madvise(self.start.cast(), self.len, advice) };
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.len > 0 {
            // SAFETY: the pages are ours and nothing borrows them.
            check(unsafe { libc::munmap(self.start.cast(), self.len) } == 0, "munmap");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::MIB;

    #[test]
    fn an_aligned_mapping_is_aligned_and_writable_to_its_end() {
        let mut mapping = Mapping::aligned(2 * MIB);
        mapping.bytes().fill(1);
        assert_eq!(mapping.range().start % (2 * MIB), 0);
        assert_eq!(mapping.range().len(), 2 * MIB);
    }
}
