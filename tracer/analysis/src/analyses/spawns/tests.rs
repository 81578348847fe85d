use crate::findings::testing::*;

#[test]
fn threads_that_pile_up_asleep_leak_unless_each_reads_from_a_client() {
    for (call, is_leak) in [(nr::FUTEX, true), (nr::RECVFROM, false)] {
        let mut story = Story::new();
        for tid in 101..201 {
            story.by(MAIN).forks(tid).by(tid).enter(call, &[0x1000, WAIT], &[]);
            story.tell(switch_out(SwitchReason::Blocked)).after(10 * MILLISECOND);
        }
        assert_eq!(faults(&story).contains(&"thread-leak"), is_leak);
    }
}

#[test]
fn brief_threads_are_churn_only_where_they_come_fast() {
    for (gap, expected) in [(MILLISECOND, &["thread-churn"][..]), (100 * MILLISECOND, NONE)] {
        let mut story = Story::new();
        for tid in 101..401 {
            story.by(MAIN).forks(tid).by(tid).ends().after(gap);
        }
        assert_eq!(faults(&story), expected);
    }
}

#[test]
fn many_threads_need_names() {
    for are_named in [false, true] {
        let mut story = Story::new();
        for tid in 101..141 {
            story.by(MAIN).forks(tid);
            if are_named {
                story.by(tid).name("worker");
            }
        }
        assert_eq!(kinds(&story).contains(&"unnamed-threads"), !are_named);
    }
}

#[test]
fn a_fast_leak_differs_from_a_pool_by_the_work_between_spawns_or_by_never_ending() {
    let is_leak = |works: bool, threads_end: bool| {
        let mut story = Story::new();
        for tid in 101..2101 {
            story.by(MAIN).call(if works { nr::ACCEPT } else { nr::RT_SIGPROCMASK }, &[], 0);
            story.forks(tid).by(tid).enter(nr::FUTEX, &[0x1000, WAIT], &[]);
            story.tell(switch_out(SwitchReason::Blocked)).ts += MILLISECOND / 5;
        }
        for tid in (101..2101).filter(|_| threads_end) {
            story.by(tid).tell(Fact::SwitchIn { cpu: 0 }).exit(nr::FUTEX, 0).ends();
        }
        faults(&story).contains(&"thread-leak")
    };
    assert_eq!(
        [is_leak(true, true), is_leak(false, false), is_leak(false, true)],
        [true, true, false]
    );
}

#[test]
fn a_leak_is_found_however_long_its_process_takes_to_end() {
    let mut story = Story::new();
    for tid in 101..201 {
        story.by(MAIN).forks(tid).by(tid).enter(nr::FUTEX, &[0x1000, WAIT], &[]);
        story.tell(switch_out(SwitchReason::Blocked)).after(10 * MILLISECOND);
    }
    for tid in 101..201 {
        story.by(tid).tell(Fact::End { status: 0 }).after(10 * MILLISECOND);
    }
    assert!(faults(&story).contains(&"thread-leak"));
}
