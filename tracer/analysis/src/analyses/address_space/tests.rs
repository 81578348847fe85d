use crate::findings::testing::*;

#[test]
fn only_a_fault_in_the_guard_is_a_stack_overflow() {
    let (base, size) = (1 << 30, 1 << 20);
    for (addr, expected) in [(base + 8, "stack-overflow"), (8, "crash")] {
        let mut story = Story::new();
        story.mmap(base, size, 0, libc::MAP_STACK).mprotect(base + 4096, size - 4096, READ_WRITE);
        let info = SigInfo([libc::SIGSEGV as u64, 2, addr, 0, 0, 0]);
        story.clone3(101, base, size).by(101);
        story.tell(Fact::Signal { info, sp: base + 4096, disposition: Disposition::Default });
        assert_eq!(faults(story.tell(Fact::End { status: libc::SIGSEGV })), [expected]);
    }
}

#[test]
fn an_arena_for_each_thread_of_a_small_pool_is_no_growth() {
    for (threads, is_found) in [(40, true), (8, false)] {
        let mut story = Story::new();
        (101..101 + threads).for_each(|tid| _ = story.forks(tid));
        for tid in 101..109 {
            let heap = u64::from(tid) * MALLOC_HEAP;
            story.by(tid).mmap(heap, MALLOC_HEAP, 0, libc::MAP_NORESERVE);
            story.mprotect(heap, 33 * 4096, READ_WRITE);
        }
        assert_eq!(kinds(&story).contains(&"arena-growth"), is_found);
    }
}
