//! How much of each area of a process is resident.
//!
//! `smaps` has the answer, but the kernel holds the process's `mmap_lock` while it walks a whole area
//! for it. At 4 GiB that stalls the program's malloc and page faults for tens of milliseconds.
//! `pagemap` takes the lock for one table of pages at a time, so we count the pages ourselves.
//!
//! These samples take at most 1% of the time, with one more whenever the number of threads settles at
//! a new height. What the kernel counts in the largest areas past 64 GiB is shared out by size.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use tracer_procfs::{self as procfs, Maps};
use tracer_record::{Pid, Resident, Tid};
use tracer_syscall::abi::host_page;
use zerocopy::IntoBytes;

/// Reading this many entries takes about 70 ms. The largest areas past that are not read.
const MAX_PAGES: u64 = 16 << 20;
const PAGES_PER_READ: usize = 8192;
/// A reader that takes the lock again at once gets ahead of a writer that is still waking up, until the
/// kernel steps in after 4 ms. So after each burst of reads there is a pause, in which a writer gets its turn.
const BURST: Duration = Duration::from_micros(400);
const PAUSE: Duration = Duration::from_micros(100);

const PRESENT: u64 = 1 << 63;
const OF_A_FILE_OR_SHARED: u64 = 1 << 61;
const EXCLUSIVE: u64 = 1 << 56;

#[derive(Clone, Copy, Default)]
struct Pages {
    /// The pages that the kernel is sure to count as resident.
    counted: u64,
    /// Anonymous pages that others have too. They count if a fork shares them, but not if they are the zero page.
    doubtful: u64,
}

pub fn sample(pid: Pid) -> Option<Resident> {
    // The leader has no memory once it has exited, but any other thread will do.
    of_thread(pid)
        .or_else(|| procfs::ids_in(&format!("/proc/{pid}/task")).into_iter().find_map(of_thread))
}

fn of_thread(tid: Tid) -> Option<Resident> {
    let pagemap = File::open(format!("/proc/{tid}/pagemap")).ok()?;
    let maps = Maps::read(tid);
    let open = maps.areas().filter(|area| area.prot.readable());
    let mut areas: Vec<_> = open.map(|area| area.range).collect();
    let (page, len) = (host_page(), |range: &Range<u64>| range.end.saturating_sub(range.start));
    areas.sort_by_key(len);

    let (mut pages, mut entries, mut read) = (Vec::new(), vec![0; PAGES_PER_READ], 0);
    let mut burst_began = Instant::now();
    for range in &areas {
        read += len(range) / page;
        if read > MAX_PAGES {
            break;
        }
        let numbers = range.start / page..range.end / page;
        let mut found = Pages::default();
        each_present(&pagemap, numbers, &mut entries, &mut burst_began, |_, entry| {
            match entry & (OF_A_FILE_OR_SHARED | EXCLUSIVE) {
                0 => found.doubtful += 1,
                _ => found.counted += 1,
            }
        })?;
        pages.push(found);
    }
    let unread: Vec<_> = areas[pages.len()..].iter().map(|range| len(range) / page).collect();
    let shares = share_out(procfs::footprint(tid)?.resident_bytes / page, &pages, &unread);
    let with_bytes =
        areas.iter().zip(shares).map(|(range, pages)| (range.start, len(range), pages * page));
    let mut areas: Vec<_> = with_bytes.filter(|&(_, _, bytes)| bytes > 0).collect();
    areas.sort_unstable();
    (!areas.is_empty()).then_some(Resident { areas })
}

/// The parts of these areas that are resident and the process's own, which are in order. Returns `None` if the process has gone, or if they are too large.
pub fn ranges(tid: Tid, areas: impl Iterator<Item = Range<u64>>) -> Option<Vec<Range<u64>>> {
    let pagemap = File::open(format!("/proc/{tid}/pagemap")).ok()?;
    let (page, mut entries, mut burst_began) =
        (host_page(), vec![0; PAGES_PER_READ], Instant::now());
    let (mut ranges, mut pages_left) = (Vec::<Range<u64>>::new(), 16 * MAX_PAGES);
    for area in areas {
        pages_left = pages_left.checked_sub((area.end - area.start) / page)?;
        each_present(
            &pagemap,
            area.start / page..area.end / page,
            &mut entries,
            &mut burst_began,
            |number, entry| match ranges.last_mut().filter(|last| last.end == number * page) {
                // A file's page has not been written to. The huge page of zeros passes for one too.
                _ if entry & OF_A_FILE_OR_SHARED != 0 => {}
                Some(last) => last.end += page,
                None => ranges.push(number * page..(number + 1) * page),
            },
        )?;
    }
    Some(ranges)
}

/// Gives `see` the number and the entry of each of these pages that is present. Returns `None` if the process has gone.
fn each_present(
    pagemap: &File,
    numbers: Range<u64>,
    entries: &mut [u64],
    burst_began: &mut Instant,
    mut see: impl FnMut(u64, u64),
) -> Option<()> {
    for first in numbers.clone().step_by(entries.len()) {
        if burst_began.elapsed() > BURST {
            std::thread::sleep(PAUSE);
            *burst_began = Instant::now();
        }
        let len = entries.len().min((numbers.end - first) as usize);
        pagemap.read_exact_at(entries[..len].as_mut_bytes(), first * 8).ok()?;
        (first..)
            .zip(&entries[..len])
            .filter(|(_, entry)| *entry & PRESENT != 0)
            .for_each(|(number, &entry)| see(number, entry));
    }
    Some(())
}

/// The resident pages of each area that was read, and then of each that was not. What the kernel's
/// `total` leaves goes first to the doubtful pages, and then to the unread areas by their sizes.
fn share_out(total: u64, read: &[Pages], unread: &[u64]) -> Vec<u64> {
    let part = |of: u64, share: u64, all: u64| {
        (u128::from(of.min(all)) * u128::from(share) / u128::from(all.max(1))) as u64
    };
    let left = total.saturating_sub(read.iter().map(|pages| pages.counted).sum());
    let doubtful = read.iter().map(|pages| pages.doubtful).sum();
    let (for_unread, all_unread) = (left.saturating_sub(doubtful), unread.iter().sum());
    let read = read.iter().map(|pages| pages.counted + part(left, pages.doubtful, doubtful));
    read.chain(unread.iter().map(|&size| part(for_unread, size, all_unread))).collect()
}

#[cfg(test)]
mod tests {
    use memmap2::MmapOptions;

    use super::*;

    #[test]
    fn the_kernels_total_decides_what_was_not_counted() {
        let read = [Pages { counted: 10, doubtful: 0 }, Pages { counted: 5, doubtful: 100 }];
        assert_eq!(share_out(15, &read, &[]), [10, 5]);
        assert_eq!(share_out(115, &read, &[]), [10, 105]);
        assert_eq!(share_out(155, &read, &[1000, 3000]), [10, 105, 10, 30]);
    }

    #[test]
    fn an_area_has_the_pages_that_were_written() {
        let (page, file) = (host_page() as usize, tempfile::tempfile().unwrap());
        file.set_len(100 * page as u64).unwrap();
        // SAFETY: nothing else has the file.
        let mut area = unsafe { MmapOptions::new().map_copy(&file) }.unwrap();
        (0..40).for_each(|index| area[index * page] = 1);
        let expected = (area.as_ptr() as u64, 100 * page as u64, 40 * page as u64);
        assert!(sample(std::process::id()).unwrap().areas.contains(&expected));
    }
}
