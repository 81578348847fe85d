use crate::findings::testing::*;

#[test]
fn waiting_for_a_cpu_does_not_turn_a_leak_into_a_working_set() {
    let is_found = |running: u64, asleep: u64| {
        let (mut story, ms) = (Story::new(), SECOND / 1000);
        for bytes in (1..100).map(|mib| mib << 20) {
            let footprint = Footprint {
                anonymous_bytes: bytes,
                peak_resident_bytes: bytes,
                resident_bytes: bytes,
            };
            story.tell(Fact::SwitchIn { cpu: 0 }).after(running * ms);
            story.tell(Fact::Footprint(footprint));
            let reason = SwitchReason::Blocked;
            story.tell(switch_out(reason));
            story.after(asleep * ms).tell(Fact::Wake { by: None, cpu: 0 }).after(12 * ms);
        }
        kinds(story.tell(Fact::SwitchIn { cpu: 0 }).ends()).contains(&"memory-growth")
    };
    assert!(is_found(1, 7));
    assert!(!is_found(7, 1));
}

#[test]
fn growth_is_a_fault_unless_it_levels_off_or_may_be_the_working_set_of_a_batch_job() {
    let severity = |full_at: u64, exits: bool| {
        let mut story = Story::sampled_at(1000);
        story.mmap(1 << 30, 1 << 30, READ_WRITE, 0).tell(Fact::SwitchIn { cpu: 0 });
        story.define_stack(&[("/app", "app::remember")]);
        for bytes in (1..100).map(|mib: u64| mib.min(full_at) << 20) {
            let footprint = Footprint {
                anonymous_bytes: bytes,
                peak_resident_bytes: bytes,
                resident_bytes: bytes,
            };
            let sample =
                Sample { kind: SampleKind::Touch((1 << 30) + bytes), call: None, weight: 256 };
            story.tell(Fact::Sample { stack: 0, sample, sp: 0 });
            story.after(20 * MILLISECOND).tell(Fact::Footprint(footprint));
        }
        if exits {
            story.ends();
        }
        findings(&story).iter().find(|it| it.kind == Kind::MemoryGrowth).map(|it| it.severity)
    };
    assert_eq!(severity(100, false), Some(Severity::Fault));
    assert_eq!(severity(100, true), Some(Severity::Note));
    assert_eq!(severity(50, false), None);
}

#[test]
fn an_owner_that_rose_until_an_old_census_is_no_leak() {
    use tracer_record::{Allocator, HeapArena, HeapCensus, HeapOwner, HeapRoot};
    let is_found = |unwatched: Nanos| {
        let mut story = Story::new();
        for bytes in (1..20u64).map(|it| it << 22) {
            let arena = HeapArena {
                allocator: Allocator::Glibc,
                number: Some(0),
                resident_bytes: bytes,
                live_bytes: bytes,
                free_bytes: 0,
            };
            let owner = HeapOwner {
                id: 1,
                root: HeapRoot::Elsewhere,
                path: Vec::new(),
                is_shared: false,
                collection: None,
                blocks: 1,
                bytes,
                usual_block: (bytes, 1),
                has_let_go: false,
            };
            let census =
                HeapCensus { arenas: vec![arena], owners: vec![owner], ..HeapCensus::default() };
            story.after(100 * MILLISECOND).tell(Fact::Heap(census.into()));
        }
        faults(story.after(unwatched).tell(Fact::Tick)) == ["memory-growth"]
    };
    assert!(is_found(100 * MILLISECOND));
    assert!(!is_found(2 * SECOND));
}
