use crate::findings::testing::*;

#[test]
fn waiting_for_a_cpu_is_oversubscription_only_among_many() {
    for (threads, expected) in [(2, None), (16, Some("oversubscription"))] {
        let mut story = Story::new();
        for tid in (MAIN..MAIN + threads).cycle().take(400) {
            story.by(tid).tell(Fact::SwitchIn { cpu: 0 }).after(SECOND / 250);
            story.tell(switch_out(SwitchReason::Preempted)).after(SECOND / 250);
        }
        assert_eq!(kinds(&story).first().copied(), expected);
        assert!(kinds(story.tell(Fact::Lost { count: 1, vital: false })).is_empty());
    }
}

#[test]
fn time_that_was_folded_counts_as_cpu_time_that_the_process_wanted_and_got() {
    for (folded, is_starved) in [(0, true), (20 * SECOND / 1000, false)] {
        let mut story = Story::light();
        for _ in 0..100 {
            let reason = SwitchReason::Preempted;
            story.tell(switch_out(reason));
            story.after(SECOND / 200).tell(Fact::SwitchIn { cpu: 0 });
            let switches = FoldedSwitches { running: folded, ..FoldedSwitches::default() };
            story.tell(Fact::Folding { cpu: 0 }).after(folded).tell(Fact::Folded(switches.into()));
        }
        assert_eq!(kinds(&story).contains(&"cpu-starved"), is_starved);
    }
}

#[test]
fn a_quota_is_a_fault_only_if_it_often_stops_the_process() {
    for (stopped, expected) in [(50, &["cpu-throttled"][..]), (5, NONE)] {
        let mut story = Story::new();
        for (periods, throttled) in [(0, 0), (100, stopped)] {
            let (group, quota, period) = (b"/app".into(), 50 * MILLISECOND, 100 * MILLISECOND);
            let throttled_time = throttled * quota;
            let now = Throttling { group, quota, period, periods, throttled, throttled_time };
            story.after(periods * period).tell(Fact::Throttling(now.into()));
        }
        assert_eq!(faults(&story), expected);
    }
}
