//! A program at rest, as the kernel and its own memory show it.

use std::collections::HashMap;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use zerocopy::IntoBytes;

pub const PAGE: u64 = 4096;
const WORDS_PER_PAGE: usize = PAGE as usize / 8;

/// A line of `/proc/PID/maps`.
pub struct Area {
    pub range: Range<u64>,
    pub permissions: String,
    offset: u64,
    pub name: String,
}

#[derive(Default)]
pub struct Snapshot {
    pub pid: u32,
    pub areas: Vec<Area>,
    /// Of the threads that are asleep.
    pub stack_pointers: HashMap<u64, u64>,
    /// Of the threads that have one. glibc keeps it in the thread's control block, and tells the kernel.
    pub robust_lists: HashMap<u64, u64>,
    /// Where each ELF file is loaded, from its first segment to the end of its bss.
    pub images: Vec<Range<u64>>,
    /// Words that hold their own address. The ABI says that a thread pointer points at such a word.
    pub self_pointers: Vec<u64>,
    /// The alt-stacks that are described by a signal frame which the kernel has written on them.
    pub alt_stacks: Vec<Range<u64>>,
    /// The first words of every writable page that can be read.
    page_heads: HashMap<u64, [u64; 3]>,
}

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}

impl Area {
    fn parse(line: &str) -> Self {
        let words: Vec<_> = line.split_whitespace().collect();
        let (start, end) = words[0].split_once('-').unwrap();
        Self {
            range: hex(start).unwrap()..hex(end).unwrap(),
            permissions: words[1].into(),
            offset: hex(words[2]).unwrap(),
            name: words.get(5).copied().unwrap_or_default().into(),
        }
    }

    pub fn is_file(&self) -> bool {
        self.name.starts_with('/')
    }

    pub fn is_executable(&self) -> bool {
        self.permissions.contains('x')
    }
}

impl Snapshot {
    pub fn of(pid: u32) -> Self {
        let mut snapshot = Self { pid, ..Self::default() };
        for task in fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten() {
            let tid = task.file_name().to_str().unwrap().parse().unwrap();
            if let Some(sp) = stack_pointer(pid, tid) {
                snapshot.stack_pointers.insert(tid, sp);
            }
            if let Some(head) = robust_list(tid) {
                snapshot.robust_lists.insert(tid, head);
            }
        }
        let memory = File::open(format!("/proc/{pid}/mem")).unwrap();
        for line in fs::read_to_string(format!("/proc/{pid}/maps")).unwrap().lines() {
            let area = Area::parse(line);
            if area.is_file()
                && area.offset == 0
                && let Some(image) = elf_image(&memory, area.range.start)
            {
                snapshot.images.push(image);
            }
            if area.permissions == "rw-p" {
                for page in area.range.clone().step_by(PAGE as usize) {
                    snapshot.scan(&memory, page);
                }
            }
            snapshot.areas.push(area);
        }
        snapshot
    }

    fn scan(&mut self, memory: &File, page: u64) {
        // Two words of the next page too, as a `stack_t` may lie across the boundary.
        let mut words = [0u64; WORDS_PER_PAGE + 2];
        if memory.read_at(words.as_mut_bytes(), page).is_err() {
            return;
        }
        self.page_heads.insert(page, [words[0], words[1], words[2]]);
        if words == [0; WORDS_PER_PAGE + 2] {
            return;
        }
        for index in 0..WORDS_PER_PAGE {
            let addr = page + 8 * index as u64;
            if words[index] == addr {
                self.self_pointers.push(addr);
            }
            // A signal frame has a `stack_t`: the base of the alt-stack, flags, and its size.
            let stack = words[index]..words[index].wrapping_add(words[index + 2]);
            if stack.contains(&addr) {
                self.alt_stacks.push(stack);
            }
        }
    }

    /// One of the first three words of a writable page.
    pub fn word(&self, addr: u64) -> Option<u64> {
        let words = self.page_heads.get(&(addr - addr % PAGE))?;
        Some(words[(addr % PAGE / 8) as usize])
    }

    pub fn areas_in(&self, range: &Range<u64>) -> Vec<&Area> {
        let overlaps = |area: &&Area| area.range.start < range.end && range.start < area.range.end;
        self.areas.iter().filter(overlaps).collect()
    }
}

fn stack_pointer(pid: u32, tid: u64) -> Option<u64> {
    let call = fs::read_to_string(format!("/proc/{pid}/task/{tid}/syscall")).ok()?;
    hex(call.split(' ').nth_back(1)?)
}

fn robust_list(tid: u64) -> Option<u64> {
    let (mut head, mut len) = (0u64, 0usize);
    // SAFETY: the kernel writes one word through each pointer, and both are to live locals.
    let result =
        unsafe { libc::syscall(libc::SYS_get_robust_list, tid, &raw mut head, &raw mut len) };
    (result == 0 && head != 0).then_some(head)
}

/// The addresses that an ELF file takes up when it is loaded, if its header is at `start`.
fn elf_image(memory: &File, start: u64) -> Option<Range<u64>> {
    let (mut header, mut segment) = ([0u64; 8], [0u64; 7]);
    memory.read_exact_at(header.as_mut_bytes(), start).ok()?;
    if !header.as_bytes().starts_with(b"\x7fELF") {
        return None;
    }
    let (e_phoff, e_phnum) = (header[4], header[7] & 0xffff);
    let (mut lowest, mut highest) = (u64::MAX, 0);
    for index in 0..e_phnum {
        let addr = start + e_phoff + index * size_of_val(&segment) as u64;
        memory.read_exact_at(segment.as_mut_bytes(), addr).ok()?;
        let (p_type, p_vaddr, p_memsz) = (segment[0] as u32, segment[2], segment[5]);
        if p_type == libc::PT_LOAD {
            lowest = lowest.min(p_vaddr - p_vaddr % PAGE);
            highest = highest.max(p_vaddr + p_memsz);
        }
    }
    Some(start..start + highest.checked_sub(lowest)?.next_multiple_of(PAGE))
}
