//! The reading end of a BPF ring buffer.
//!
//! aya's reader publishes its position after every message, and every probe reads that position, so
//! the cache line would cross between CPUs once an event. This one takes a whole batch at a time.

use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use anyhow::{Context, Result};
use memmap2::{MmapOptions, MmapRaw};

use crate::record::PAGE;

const HEADER: usize = 8;
const BUSY: u32 = 1 << 31;

pub struct Ring {
    consumer: MmapRaw,
    /// The producer's page, then the data twice over, so that no message is split by the end.
    producer: MmapRaw,
    capacity: usize,
}

impl Ring {
    pub fn map(fd: BorrowedFd<'_>, capacity: usize) -> Result<Self> {
        let page = PAGE as usize;
        let consumer = MmapOptions::new().len(page).map_raw(&fd);
        let producer =
            MmapOptions::new().offset(PAGE).len(page + 2 * capacity).map_raw_read_only(&fd);
        let mapped =
            consumer.and_then(|consumer| Ok(Self { consumer, producer: producer?, capacity }));
        mapped.context("cannot map the ring buffer")
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    fn position(page: &MmapRaw) -> &AtomicU64 {
        // SAFETY: the page begins with the position, which the kernel accesses atomically too.
        unsafe { &*page.as_ptr().cast() }
    }

    /// Bytes that are reserved and not yet taken.
    pub fn backlog(&self) -> usize {
        let taken = Self::position(&self.consumer).load(Ordering::Relaxed);
        (Self::position(&self.producer).load(Ordering::Acquire) - taken) as usize
    }

    /// Moves finished messages to `out` until it has `enough` bytes, or meets one that is being written.
    pub fn take(&mut self, enough: usize, out: &mut Vec<u8>) {
        let (taken, backlog) =
            (Self::position(&self.consumer).load(Ordering::Relaxed), self.backlog());
        let start =
            self.producer.as_ptr().wrapping_add(PAGE as usize + taken as usize % self.capacity);
        let mut len = 0;
        while len < backlog.min(enough) {
            // SAFETY: a message begins here, before the producer, so its aligned header is mapped.
            let header = unsafe { &*start.add(len).cast::<AtomicU32>() }.load(Ordering::Acquire);
            if header & BUSY != 0 {
                break;
            }
            len += stride(header);
        }
        // SAFETY: these messages are finished, and the kernel leaves them alone until the store below.
        let bytes = unsafe { std::slice::from_raw_parts(start, len) };
        bytes.clone_into(out);
        Self::position(&self.consumer).store(taken + len as u64, Ordering::Release);
    }
}

/// The probes discard nothing, so a finished header is just the length.
fn stride(header: u32) -> usize {
    (HEADER + header as usize).next_multiple_of(8)
}

/// The messages in bytes from [`Ring::take`].
pub fn messages(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let header = u32::from_ne_bytes(*bytes.first_chunk()?);
        let message = bytes.get(HEADER..HEADER + header as usize)?;
        bytes = bytes.get(stride(header)..)?;
        Some(message)
    })
}
