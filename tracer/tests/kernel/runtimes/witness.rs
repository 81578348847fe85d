//! A program at rest, as the kernel and its own memory show it, against which any role can be checked.

use std::collections::HashMap;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use zerocopy::IntoBytes;

use crate::support::{Json, Report, Value};

const PAGE: u64 = 4096;

pub struct Witness {
    pid: u32,
    /// Each with its permissions and its name.
    areas: Vec<(Range<u64>, String, String)>,
    /// Of the threads that are asleep.
    stack_pointers: HashMap<u64, u64>,
    /// The first words of every writable page.
    heads: HashMap<u64, [u64; 3]>,
}

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}

impl Witness {
    pub fn of(pid: u32) -> Self {
        let area = |line: &str| {
            let words: Vec<_> = line.split_whitespace().collect();
            let (start, end) = words[0].split_once('-').unwrap();
            let name = words.get(5).copied().unwrap_or_default();
            (hex(start).unwrap()..hex(end).unwrap(), words[1].into(), name.into())
        };
        let stack_pointer = |task: fs::DirEntry| {
            let call = fs::read_to_string(task.path().join("syscall")).ok()?;
            Some((task.file_name().to_str()?.parse().ok()?, hex(call.split(' ').nth_back(1)?)?))
        };
        let tasks = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
        let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
        let areas: Vec<(Range<u64>, String, String)> = maps.lines().map(area).collect();
        let memory = File::open(format!("/proc/{pid}/mem")).unwrap();
        let head = |page| {
            let mut words = [0u64; 3];
            memory.read_exact_at(words.as_mut_bytes(), page).ok().map(|()| (page, words))
        };
        let writable = areas.iter().filter(|(_, permissions, _)| permissions == "rw-p");
        let heads = writable
            .flat_map(|(area, ..)| area.clone().step_by(PAGE as usize))
            .filter_map(head)
            .collect();
        Self { pid, heads, areas, stack_pointers: tasks.filter_map(stack_pointer).collect() }
    }

    fn word(&self, addr: u64) -> Option<u64> {
        self.heads.get(&(addr - addr % PAGE)).map(|words| words[(addr % PAGE / 8) as usize])
    }

    pub fn bears_out_all(&self, report: &Report) {
        let is_there = |region: &&Value| region["pid"] == self.pid && region["current"] == true;
        let mut regions: Vec<_> = report.json["regions"].list().iter().filter(is_there).collect();
        assert!(regions.len() > 5);
        regions.retain(|region| !self.bears_out(region));
        assert!(regions.is_empty(), "{regions:#?}");
    }

    /// Whether a region of a report can have its role. No program here has fibers.
    fn bears_out(&self, region: &Value) -> bool {
        let range = region.range("");
        let area = self.areas.iter().find(|(area, ..)| area.contains(&range.start));
        let Some((_, permissions, name)) = area else { return false };
        let is_anonymous = name.is_empty() || name.starts_with("[anon");
        let sp = region["owner"].as_u64().and_then(|tid| self.stack_pointers.get(&tid));
        match region["role"].text() {
            // A goroutine makes calls on a stack of its own, so the main thread may be elsewhere.
            "stack" if region["owner"] == self.pid => name == "[stack]",
            "stack" => permissions == "rw-p" && sp.is_none_or(|sp| range.contains(sp)),
            // One that madvise made does not show, but cannot be read even by a debugger.
            "guard" => permissions == "---p" || self.word(range.start).is_none(),
            "alt-stack" | "tls" => permissions == "rw-p",
            // A heap's header has its arena, the heap before it, and the size in use.
            "arena" => self
                .word(range.start + 16)
                .is_some_and(|size| size % PAGE == 0 && (PAGE..=64 << 20).contains(&size)),
            // A chunk's header has its size, and a flag for being a mapping.
            "malloc-block" => self
                .word(range.start + 8)
                .is_some_and(|size| size & 2 != 0 && size.abs_diff(range.end - range.start) <= 16),
            "heap" => name == "[heap]" || permissions == "---p",
            "code" | "file" => name.starts_with(['/', '[']) || permissions == "rw-p",
            "anon" | "allocator" => is_anonymous || name.starts_with("/dev/zero"),
            _ => false,
        }
    }
}
