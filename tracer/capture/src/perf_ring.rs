//! The ring through which the kernel hands over a perf event's records.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, Ordering};

use byteorder::NativeEndian;
use linux_perf_event_reader::{
    Endianness, PerfEventAttr, PerfEventHeader, RawData, RawEventRecord, RecordParseInfo,
    RecordType, SampleRecord,
};
use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::{perf_event_attr, perf_event_mmap_page};
use tracer_record::Registers;
use tracer_syscall::abi::host_page;

use crate::ptrace::arch;

pub struct PerfRing {
    map: MmapRaw,
    layout: RecordParseInfo,
}

impl PerfRing {
    /// `bytes` must be a power of two, and at least a page.
    pub fn map(event: &OwnedFd, bytes: usize, layout: RecordParseInfo) -> io::Result<Self> {
        Ok(Self {
            map: MmapOptions::new().len(host_page() as usize + bytes).map_raw(event)?,
            layout,
        })
    }

    pub fn drain(&mut self, mut take: impl FnMut(&RawEventRecord<'_>)) {
        let control = self.map.as_mut_ptr().cast::<perf_event_mmap_page>();
        // SAFETY: the map begins with this page, and the kernel accesses these two words atomically.
        let (head, tail) = unsafe {
            (
                AtomicU64::from_ptr(&raw mut (*control).data_head),
                AtomicU64::from_ptr(&raw mut (*control).data_tail),
            )
        };
        let (end, at) = (head.load(Ordering::Acquire), tail.load(Ordering::Relaxed));
        let page = host_page() as usize;
        let size = self.map.len() - page;
        let (start, unread) = (at as usize & (size - 1), ((end - at) as usize).min(size));
        let before_wrap = unread.min(size - start);
        // SAFETY: both ranges lie in the map's data pages, and the kernel leaves unread records alone.
        let mut records = unsafe {
            let data = self.map.as_ptr().add(page);
            RawData::Split(
                std::slice::from_raw_parts(data.add(start), before_wrap),
                std::slice::from_raw_parts(data, unread - before_wrap),
            )
        };
        while let Ok(record) = self.next_record(&mut records) {
            take(&record);
        }
        tail.store(end, Ordering::Release);
    }

    fn next_record<'a>(&self, records: &mut RawData<'a>) -> io::Result<RawEventRecord<'a>> {
        let header = records.split_off_prefix(PerfEventHeader::STRUCT_SIZE)?;
        let header = PerfEventHeader::parse::<_, NativeEndian>(&*header.as_slice())?;
        let len = usize::from(header.size).saturating_sub(PerfEventHeader::STRUCT_SIZE);
        let body = records.split_off_prefix(len)?;
        Ok(RawEventRecord::new(RecordType(header.type_), header.misc, body, self.layout))
    }
}

/// The registers of a sample, and its stack from the stack pointer up.
pub fn stack_of(sample: &SampleRecord<'_>) -> Option<(Registers, Vec<u8>)> {
    let (registers, (room, filled)) = sample.user_regs.as_ref().zip(sample.user_stack)?;
    let stack = room.get(0..room.len().min(filled as usize))?.as_slice().into_owned();
    Some((arch::sampled(|number| registers.get(number).unwrap_or(0)), stack))
}

/// How the records of an event with these attributes are laid out.
pub fn layout_of(mut attributes: perf_event_attr) -> io::Result<RecordParseInfo> {
    attributes.size = size_of::<perf_event_attr>() as u32;
    // SAFETY: the struct is plain integers, which the kernel's headers lay out with no padding.
    let bytes = unsafe {
        std::slice::from_raw_parts((&raw const attributes).cast(), size_of::<perf_event_attr>())
    };
    let (attributes, _) = PerfEventAttr::parse::<_, NativeEndian>(bytes)?;
    Ok(RecordParseInfo::new(&attributes, Endianness::NATIVE))
}
