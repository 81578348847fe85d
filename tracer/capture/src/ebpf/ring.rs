//! The reading end of a BPF ring buffer.
//!
//! aya's reader publishes its position after every message, and every probe reads that position, so
//! the cache line would cross between CPUs once an event. This one takes a whole batch at a time.

use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use anyhow::{Context, Result};
use memmap2::{MmapOptions, MmapRaw};
use tracer_syscall::abi::host_page;

const HEADER: usize = 8;
const BUSY: u32 = 1 << 31;

pub struct Ring {
    consumer: MmapRaw,
    /// The producer's page, as long as the consumer's, then the data twice over, so that no message is split by the end.
    producer: MmapRaw,
    capacity: usize,
    taken: u64,
}

/// The first message that was not taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Head {
    At(u64),
    /// A probe is still writing it.
    Busy,
    None,
}

impl Ring {
    pub fn map(fd: BorrowedFd<'_>, capacity: usize) -> Result<Self> {
        let page = host_page() as usize;
        let consumer = MmapOptions::new().len(page).map_raw(&fd);
        let producer =
            MmapOptions::new().offset(host_page()).len(page + 2 * capacity).map_raw_read_only(&fd);
        let mapped = consumer
            .and_then(|consumer| Ok(Self { consumer, producer: producer?, capacity, taken: 0 }));
        mapped.context("cannot map the ring buffer")
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    fn position(page: &MmapRaw) -> &AtomicU64 {
        // SAFETY: the page begins with the position, which the kernel accesses atomically too.
        unsafe { &*page.as_ptr().cast() }
    }

    /// Every message that has its place, finished or not, lies before this position.
    pub fn end(&self) -> u64 {
        Self::position(&self.producer).load(Ordering::Acquire)
    }

    /// Where the first message that has not been taken lies.
    pub fn start(&self) -> u64 {
        self.taken
    }

    /// Moves messages that lie before `end` to `out`, while their time is at most `until`.
    /// `end` is at most a result of [`Self::end`].
    #[inline]
    pub fn take(&mut self, end: u64, until: u64, out: &mut Vec<u8>) -> Head {
        let offset = self.consumer.len() + (self.taken as usize & (self.capacity - 1));
        let start = self.producer.as_ptr().wrapping_add(offset);
        let mut len = 0;
        let head = loop {
            if self.taken + len as u64 >= end {
                break Head::None;
            }
            // SAFETY: a message begins here, before the producer, so its aligned header is mapped.
            let header = unsafe { &*start.add(len).cast::<AtomicU32>() }.load(Ordering::Acquire);
            if header & BUSY != 0 {
                break Head::Busy;
            }
            // SAFETY: the message is finished, and like all of the probes' begins with its time.
            let ts = unsafe { start.add(len + HEADER).cast::<u64>().read() };
            if ts > until {
                break Head::At(ts);
            }
            len += stride(header);
        };
        // SAFETY: these messages are finished, and the kernel leaves them alone until `release`.
        out.extend_from_slice(unsafe { std::slice::from_raw_parts(start, len) });
        self.taken += len as u64;
        head
    }

    /// Drops all messages unread, and says whether there were any.
    pub fn discard(&mut self) -> bool {
        let end = self.end();
        let were_any = std::mem::replace(&mut self.taken, end) != end;
        self.release();
        were_any
    }

    /// Lets the probes write over what has been taken.
    pub fn release(&self) {
        Self::position(&self.consumer).store(self.taken, Ordering::Release);
    }
}

#[cfg(test)]
impl Ring {
    /// A ring in plain memory, with room for `capacity` bytes once.
    pub fn mock(capacity: usize) -> Self {
        let map = |len| MmapOptions::new().len(len).map_anon().unwrap().into();
        Self { consumer: map(8), producer: map(8 + capacity), capacity, taken: 0 }
    }

    /// Does as a probe would, and returns what finishes the message.
    pub fn reserve(&self, ts: u64) -> impl FnOnce() + use<> {
        let offset = Self::position(&self.producer).fetch_add(16, Ordering::Relaxed) as usize;
        assert!(offset < self.capacity);
        let at = self.producer.as_mut_ptr().wrapping_add(8 + offset).cast::<[u64; 2]>();
        // SAFETY: the place is within the mapping, which a test keeps for as long as the closure.
        let write = move |header: u32| unsafe { at.write([header.into(), ts]) };
        write(8 | BUSY);
        move || write(8)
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
