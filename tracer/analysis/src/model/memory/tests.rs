use std::collections::BTreeMap;

use proptest::prelude::*;
use tracer_record::{Fact, MALLOC_HEAP, SMALLEST_PAGE, SigInfo};
use tracer_syscall::nr;

use crate::model::role::Role;
use crate::model::story::{Line, MAIN, READ_WRITE, Story};

const BASE: u64 = 0x7f00_0000_0000;
const BLOCK: u64 = 0x10_1000;
const LIBC: [(&str, &str); 2] = [("/lib/libc.so.6", "mmap"), ("/lib/libc.so.6", "")];
const PROGRAM: [(&str, &str); 2] = [("/lib/libc.so.6", "mmap"), ("/app", "main")];

fn notes(lines: &[Line], name: &str) -> Vec<String> {
    lines.iter().filter(|line| line.0 == name).map(|line| line.2.clone()).collect()
}

fn roles(lines: &[Line], name: &str) -> Vec<Option<Role>> {
    lines.iter().filter(|line| line.0 == name).map(|line| line.1).collect()
}

fn guarded(story: &mut Story, base: u64, flags: i32) -> &mut Story {
    story.mmap(base, BLOCK, libc::PROT_NONE, flags).mprotect(
        base + SMALLEST_PAGE,
        BLOCK - SMALLEST_PAGE,
        READ_WRITE,
    )
}

fn fault_at(story: &mut Story, addr: u64) -> &mut Story {
    let info = SigInfo([libc::SIGSEGV as u64, 1, addr, 0, 0, 0]);
    story.tell(Fact::Signal { info, sp: addr, disposition: tracer_record::Disposition::Default })
}

#[test]
fn one_size_is_a_stack_a_fiber_a_malloc_block_or_nothing() {
    let mut story = Story::new();
    guarded(&mut story, BASE, libc::MAP_STACK).clone3(101, BASE, BLOCK).by(101).name("worker");
    guarded(&mut story, 2 * BASE / 3 / SMALLEST_PAGE * SMALLEST_PAGE, 0).sp =
        2 * BASE / 3 / SMALLEST_PAGE * SMALLEST_PAGE + BLOCK - 64;
    story.called_from(&LIBC).mmap(BASE - BLOCK, BLOCK, READ_WRITE, 0);
    story.called_from(&PROGRAM).mmap(BASE - 2 * BLOCK, BLOCK, READ_WRITE, 0);
    guarded(&mut story, BASE - 3 * BLOCK, libc::MAP_STACK);
    let expected = [Role::Stack, Role::FiberStack, Role::MallocBlock, Role::Anon, Role::Anon];
    assert_eq!(roles(&story.lines(), "mmap"), expected.map(Some));
}

#[test]
fn running_in_the_used_part_of_a_reservation_makes_no_fiber() {
    let (mut story, used) = (Story::new(), BASE + (4 << 20));
    story.mmap(BASE, MALLOC_HEAP, libc::PROT_NONE, 0).mprotect(used, BLOCK, READ_WRITE).sp =
        used + SMALLEST_PAGE;
    story.call(nr::BRK, &[0], 0);
    assert_eq!(roles(&story.lines(), "mprotect"), [Some(Role::Anon)]);
}

#[test]
fn a_cached_stack_changes_owner_with_no_mmap() {
    let mut story = Story::new();
    guarded(&mut story, BASE, libc::MAP_STACK)
        .clone3(101, BASE, BLOCK)
        .by(101)
        .name("first")
        .ends();
    story.by(MAIN).clone3(102, BASE, BLOCK).by(102).name("second");
    fault_at(&mut story, BASE + 8).ends().by(MAIN).munmap(BASE, BLOCK);
    let lines = story.lines();
    assert_eq!(notes(&lines, "mmap"), ["stack of first, 1 MiB + guard page"]);
    assert_eq!(notes(&lines, "SIGSEGV"), ["hit the guard page of second"]);
    assert_eq!(notes(&lines, "munmap"), ["frees cached stack, last used by second"]);
}

#[test]
fn a_starved_thread_still_names_its_stack() {
    let mut story = Story::new();
    guarded(&mut story, BASE, libc::MAP_STACK).after(500_000_000).clone3(101, BASE, BLOCK);
    story.after(900_000_000).by(101).name("late");
    assert_eq!(notes(&story.lines(), "mmap"), ["stack of late, 1 MiB + guard page"]);
}

#[test]
fn a_guard_made_by_madvise_is_a_guard() {
    let mut story = Story::new();
    story.mmap(BASE, BLOCK, READ_WRITE, libc::MAP_STACK).call(
        nr::MADVISE,
        &[BASE, SMALLEST_PAGE, 102],
        0,
    );
    story.clone3(101, BASE, BLOCK).by(101).name("worker").call(
        nr::MADVISE,
        &[BASE, BLOCK - 8 * SMALLEST_PAGE, 4],
        0,
    );
    let lines = fault_at(&mut story, BASE).lines();
    assert_eq!(roles(&lines, "madvise"), [Some(Role::Guard), Some(Role::Stack)]);
    assert_eq!(notes(&lines, "SIGSEGV"), ["hit the guard page of worker"]);
}

#[test]
fn clone_gives_only_the_top_and_claims_only_a_block_that_is_one_stack() {
    let flags = (libc::CLONE_VM | libc::CLONE_THREAD | libc::CLONE_SETTLS) as u64;
    let clone = |story: &mut Story, child, top: u64| {
        story
            .enter(nr::CLONE, &[flags, top - 0x1000, 0, 0, top - 0x500], &[])
            .forks(child)
            .exit(nr::CLONE, 0);
    };
    let mut story = Story::new();
    clone(guarded(&mut story, BASE, 0), 101, BASE + BLOCK);
    // Go's stacks lie in its heap.
    clone(story.mmap(BASE - MALLOC_HEAP, MALLOC_HEAP, READ_WRITE, 0), 102, BASE);
    assert_eq!(roles(&story.lines(), "mmap"), [Some(Role::Stack), Some(Role::Anon)]);
}

#[test]
fn every_form_of_arena_is_found_and_gos_heap_is_not() {
    let mut story = Story::new();
    let [trimmed, aligned, direct, further, gos] =
        [2, 6, 10, 14, 18].map(|index| BASE + index * MALLOC_HEAP);
    story
        .by(101)
        .mmap(trimmed - 8 * SMALLEST_PAGE, 2 * MALLOC_HEAP, 0, 0)
        .munmap(trimmed - 8 * SMALLEST_PAGE, 8 * SMALLEST_PAGE);
    story.munmap(trimmed + MALLOC_HEAP, MALLOC_HEAP - 8 * SMALLEST_PAGE).mprotect(
        trimmed,
        33 * SMALLEST_PAGE,
        READ_WRITE,
    );
    story
        .by(102)
        .mmap(aligned, 2 * MALLOC_HEAP, 0, 0)
        .munmap(aligned + MALLOC_HEAP, MALLOC_HEAP)
        .mprotect(aligned, 33 * SMALLEST_PAGE, READ_WRITE);
    story
        .by(103)
        .mmap(direct, MALLOC_HEAP, 0, 0)
        .mprotect(direct, 33 * SMALLEST_PAGE, READ_WRITE)
        .mprotect(direct + 33 * SMALLEST_PAGE, 33 * SMALLEST_PAGE, READ_WRITE);
    story.mmap(further, MALLOC_HEAP, 0, 0).mprotect(further, 887 * SMALLEST_PAGE, READ_WRITE);
    story.by(104).mmap(gos, MALLOC_HEAP, 0, 0).mmap(gos, 4 << 20, READ_WRITE, libc::MAP_FIXED);
    let memory = story.snapshot().memory.remove(0);
    assert_eq!(
        (memory.arenas, memory.arena_heaps, memory.end_by_role[&Role::Arena]),
        (3, 4, 4 * MALLOC_HEAP)
    );
    let arenas =
        ["malloc arena 1", "malloc arena 2", "malloc arena 3", "further heap of malloc arena 3"];
    let expected: Vec<_> = arenas
        .iter()
        .map(|arena| format!("{arena}, address space only"))
        .chain([String::new(), String::new()])
        .collect();
    assert_eq!(notes(&story.lines(), "mmap"), expected);
}

#[test]
fn an_unmap_counts_from_its_entry_and_a_map_from_its_exit() {
    let mut story = Story::new();
    story.called_from(&LIBC).mmap(BASE, BLOCK, READ_WRITE, 0).enter(
        nr::MUNMAP,
        &[BASE, BLOCK],
        &[],
    );
    guarded(story.by(101), BASE, libc::MAP_STACK)
        .by(MAIN)
        .exit(nr::MUNMAP, 0)
        .by(101)
        .clone3(102, BASE, BLOCK);
    assert_eq!(
        story.snapshot().memory[0].end_by_role,
        [(Role::Stack, BLOCK - SMALLEST_PAGE), (Role::Guard, SMALLEST_PAGE)].into()
    );
    assert_eq!(roles(&story.lines(), "munmap"), [Some(Role::MallocBlock)]);
}

#[test]
fn after_a_vital_loss_nothing_is_claimed() {
    for (vital, expected) in [(false, Some(Role::Guard)), (true, None)] {
        let mut story = Story::new();
        guarded(&mut story, BASE, libc::MAP_STACK)
            .clone3(101, BASE, BLOCK)
            .tell(Fact::Lost { count: 1, vital });
        assert_eq!(roles(&fault_at(story.by(101), BASE).lines(), "SIGSEGV"), [expected]);
    }
}

const PAGES: u64 = 48;

#[derive(Clone, Debug)]
enum Step {
    Map { malloc: bool, open: bool },
    Unmap,
    Protect { open: bool },
    Fence(bool),
    Remap { to: u64, pages: u64 },
    Spawn,
}

#[derive(Clone, Copy)]
struct Page {
    role: Role,
    /// Which mapping or stack it is part of, and that one's first and last page.
    region: (usize, u64, u64),
    open: bool,
    fenced: bool,
}

/// The same rules, a page at a time.
fn naive(pages: &mut BTreeMap<u64, Page>, id: usize, step: &Step, first: u64, count: u64) {
    let range = first..first + count;
    let fresh = |role, open, first, count| Page {
        role,
        region: (id, first, first + count),
        open,
        fenced: false,
    };
    match *step {
        Step::Map { malloc, open } => {
            let role = if malloc && open { Role::MallocBlock } else { Role::Anon };
            pages.extend(range.map(|page| (page, fresh(role, open, first, count))));
        }
        Step::Unmap => pages.retain(|page, _| !range.contains(page)),
        Step::Protect { open } => pages.range_mut(range).for_each(|(_, page)| page.open = open),
        Step::Fence(fenced) => pages.range_mut(range).for_each(|(_, page)| page.fenced = fenced),
        Step::Remap { to, pages: new } => {
            let old: Vec<_> = range.filter_map(|page| pages.remove(&page)).collect();
            for index in 0..new {
                let source = old[index.min(count - 1) as usize];
                let role = if source.role == Role::MallocBlock { source.role } else { Role::Anon };
                let fenced = source.fenced && index < count;
                pages.insert(to + index, Page { fenced, ..fresh(role, source.open, to, new) });
            }
        }
        Step::Spawn => pages.range_mut(range).for_each(|(_, page)| {
            (page.role, page.region) = (Role::Stack, (id, first, first + count))
        }),
    }
}

fn step() -> impl Strategy<Value = (Step, u64, u64)> {
    let step = prop_oneof![
        3 => any::<(bool, bool)>().prop_map(|(malloc, open)| Step::Map { malloc, open }),
        1 => Just(Step::Unmap),
        2 => any::<bool>().prop_map(|open| Step::Protect { open }),
        1 => any::<bool>().prop_map(Step::Fence),
        1 => (0..PAGES, 1..12u64).prop_map(|(to, pages)| Step::Remap { to, pages }),
        2 => Just(Step::Spawn),
    ];
    (step, 0..PAGES, 1..12u64)
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(256))]

    #[test]
    fn the_address_space_agrees_with_a_page_by_page_one(steps in prop::collection::vec(step(), 1..40)) {
        let (mut story, mut pages, mut peak) = (Story::new(), BTreeMap::new(), 0);
        for (id, (step, first, count)) in steps.into_iter().enumerate() {
            let (addr, len) = (BASE + first * SMALLEST_PAGE, count * SMALLEST_PAGE);
            let prot = |open| if open { READ_WRITE } else { libc::PROT_NONE };
            let is_mapped = (first..first + count).all(|page| pages.contains_key(&page));
            let has_neighbour = |page: u64| pages.get(&page).is_some_and(|next: &Page| next.region == pages[&(first + count - 1)].region);
            match step {
                // The kernel ignores the last page's spare bytes.
                Step::Map { malloc, open } => story.called_from(if malloc { &LIBC } else { &PROGRAM }).mmap(addr, len - 1, prot(open), 0),
                Step::Unmap => story.munmap(addr, len - 1),
                Step::Protect { open } => story.mprotect(addr, len, prot(open)),
                Step::Fence(fenced) => story.call(nr::MADVISE, &[addr, len, if fenced { 102 } else { 103 }], 0),
                Step::Remap { to, pages } if is_mapped => story.call(nr::MREMAP, &[addr, len, pages * SMALLEST_PAGE, 1], BASE + to * SMALLEST_PAGE),
                // With more of its mapping just above or below, a stack would rightly be taken to include that.
                Step::Spawn if is_mapped && count > 2 && !has_neighbour(first + count) && !has_neighbour(first.wrapping_sub(1)) => story.clone3(101 + id as u32, addr, len),
                Step::Remap { .. } | Step::Spawn => continue,
            };
            naive(&mut pages, id, &step, first, count);
            peak = peak.max(pages.len() as u64 * SMALLEST_PAGE);

            let role = |page: &Page| if page.role == Role::Stack && (page.fenced || !page.open) { Role::Guard } else { page.role };
            let expected: BTreeMap<u64, Role> = pages.iter().map(|(index, page)| (BASE + index * SMALLEST_PAGE, role(page))).collect();
            let snapshot = story.snapshot();
            let current = snapshot.regions.iter().filter(|region| region.current);
            let found: BTreeMap<_, _> = current.flat_map(|region| (region.start.0..region.end.0).step_by(SMALLEST_PAGE as usize).map(|page| (page, region.role))).collect();
            prop_assert_eq!(&found, &expected);
            let mut by_role = BTreeMap::new();
            expected.values().for_each(|&role| *by_role.entry(role).or_default() += SMALLEST_PAGE);
            let memory = &snapshot.memory[0];
            prop_assert_eq!(&memory.end_by_role, &by_role);
            prop_assert_eq!((memory.peak_bytes, memory.by_role.values().try_fold(0u64, |sum, &bytes| sum.checked_add(bytes))), (peak, Some(peak)));
        }
    }
}
