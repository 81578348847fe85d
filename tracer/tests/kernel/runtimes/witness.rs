//! What each role requires of a region, judged from a snapshot and from the program's own word.

use std::ops::Range;

use super::snapshot::{Area, PAGE, Snapshot};
use crate::support::{Json, Report, Value};

/// Each region that the report has at the end must have evidence for its role.
pub fn assert_roles_are_true(report: &Report, snapshot: &Snapshot) {
    let witness = Witness { report, snapshot };
    let is_there = |region: &&Value| region["pid"] == snapshot.pid && region["current"] == true;
    let regions: Vec<_> = report.json["regions"].list().iter().filter(is_there).collect();
    assert!(regions.len() > 5);
    let unfounded: Vec<_> = regions.iter().filter(|region| !witness.confirms(region)).collect();
    assert!(unfounded.is_empty(), "{unfounded:#?}");

    // The witness is of use only if it refuses a false role. Stacks and arenas are plain writable
    // memory, as an alt-stack, TLS and a bss are.
    for region in regions.iter().filter(|it| it["role"] == "stack" || it["role"] == "arena") {
        for false_role in ["alt-stack", "tls", "code", "file", "guard"] {
            let mut forged = (*region).clone();
            forged["role"] = false_role.into();
            assert!(!witness.confirms(&forged), "it would pass as {false_role}: {region}");
        }
    }
}

struct Witness<'a> {
    report: &'a Report,
    snapshot: &'a Snapshot,
}

fn is_anonymous(area: &Area) -> bool {
    area.name.is_empty() || area.name.starts_with("[anon") || area.name.starts_with("/dev/zero")
}

impl Witness<'_> {
    /// No program here has fibers.
    fn confirms(&self, region: &Value) -> bool {
        let range = region.range("");
        let owner = region["owner"].as_u64();
        let areas = self.snapshot.areas_in(&range);
        let Some(first) = areas.first().filter(|area| area.range.contains(&range.start)) else {
            return false;
        };
        let is_writable = first.permissions == "rw-p";
        match region["role"].text() {
            // A goroutine makes calls on a stack of its own, so the main thread may be elsewhere.
            "stack" if region["owner"] == self.snapshot.pid => first.name == "[stack]",
            "stack" => is_writable && self.is_stack(&range, owner),
            // One that madvise made does not show, but cannot be read even by a debugger.
            "guard" if is_writable => self.snapshot.word(range.start).is_none(),
            "guard" => areas.iter().all(|area| area.permissions == "---p"),
            "alt-stack" => self.is_alt_stack(&range, owner),
            "tls" => is_writable && self.is_tls(&range, owner),
            // A heap's header has its arena, the heap before it, and the size in use.
            "arena" => self
                .snapshot
                .word(range.start + 16)
                .is_some_and(|size| size % PAGE == 0 && (PAGE..=64 << 20).contains(&size)),
            // A chunk's header has its size, and a flag for being a mapping. Once `brk` has run into another
            // mapping, glibc maps room for ordinary chunks too, and the first of those has no chunk before it.
            "malloc-block" => self.snapshot.word(range.start + 8).is_some_and(|size| {
                let len = range.end - range.start;
                let is_first_of_many = size & 15 == 1 && (32..len).contains(&size);
                (size & 2 != 0 && size.abs_diff(len) <= 16) || is_first_of_many
            }),
            // musl maps an inaccessible page over the start of the heap.
            "heap" => areas.iter().any(|area| area.name == "[heap]"),
            "code" => self.is_code(&range, &areas),
            "file" => areas.iter().all(|area| area.is_file() && !area.is_executable()),
            "anon" | "allocator" => is_anonymous(first),
            _ => false,
        }
    }

    fn has_control_block(&self, range: &Range<u64>) -> bool {
        self.snapshot.self_pointers.iter().any(|addr| range.contains(addr))
    }

    /// A spawned thread runs on its stack. If it has ended, its control block is still at the top.
    fn is_stack(&self, range: &Range<u64>, owner: Option<u64>) -> bool {
        match owner.and_then(|tid| self.snapshot.stack_pointers.get(&tid)) {
            Some(sp) => range.contains(sp),
            None => self.has_control_block(range),
        }
    }

    /// A Rust program says where its alt-stacks are. For Go, the kernel's signal frames do.
    fn is_alt_stack(&self, range: &Range<u64>, owner: Option<u64>) -> bool {
        let is_it =
            |stack: &Range<u64>| stack.start == range.start && stack.end.abs_diff(range.end) < PAGE;
        let mut truths =
            ["thread", "main"].into_iter().flat_map(|kind| self.report.run.truth(kind));
        match truths.find(|truth| Some(truth["tid"].int()) == owner) {
            Some(truth) => is_it(&truth.range("alt_stack_")),
            None => self.snapshot.alt_stacks.iter().any(is_it),
        }
    }

    /// Only the main thread's TLS is a region of its own. That of any other is part of its stack.
    fn is_tls(&self, range: &Range<u64>, owner: Option<u64>) -> bool {
        let main = u64::from(self.snapshot.pid);
        let robust_list = self.snapshot.robust_lists.get(&main);
        let has_a_thread_on_it = self.snapshot.stack_pointers.values().any(|sp| range.contains(sp));
        owner == Some(main)
            && self.has_control_block(range)
            && robust_list.is_none_or(|head| range.contains(head))
            && !has_a_thread_on_it
    }

    /// Code is the vDSO with its data, or lies within a loaded ELF file that has an executable part.
    fn is_code(&self, range: &Range<u64>, areas: &[&Area]) -> bool {
        let is_the_kernels = |area: &&Area| {
            ["[vdso]", "[vvar", "[vsyscall]"].iter().any(|name| area.name.starts_with(name))
        };
        let holds_it = |image: &Range<u64>| {
            image.start <= range.start
                && range.end <= image.end
                && self.snapshot.areas_in(image).iter().any(|area| area.is_executable())
        };
        // V8 maps a part of its own executable a second time.
        let is_executable_file = |area: &&Area| area.is_file() && area.is_executable();
        areas.iter().all(is_the_kernels)
            || areas.iter().all(is_executable_file)
            || self.snapshot.images.iter().any(holds_it)
    }
}
