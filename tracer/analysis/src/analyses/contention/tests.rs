use crate::findings::testing::*;

#[test]
fn contention_names_those_who_waited_longest_and_no_waker_that_only_ties() {
    let mut story = Story::new();
    for (round, tid) in (101..401).enumerate() {
        locks(&mut story, tid, 0x1000);
        story.after(u64::from(tid) * 100_000);
        let waker = 90 + round as Tid % 2;
        story.by(waker).enter(nr::FUTEX, &[0x1000, 129, 1], &[]);
        story.by(tid).tell(Fact::Wake { by: Some(waker), cpu: 0 }).exit(nr::FUTEX, 0);
        story.by(waker).exit(nr::FUTEX, 1);
    }
    let finding =
        findings(&story).into_iter().find(|finding| finding.kind.name() == "contention").unwrap();
    assert_eq!(finding.tids, (385..401).rev().collect::<Vec<_>>());
    assert!(finding.evidence[1].ends_with("297 other threads waited less"), "{finding:?}");
    assert_eq!(finding.evidence.len(), 2, "{finding:?}");
}

/// Each of `stacks`, innermost first, waits for one mutex as often as the others.
fn contention_in(stacks: &[&[&str]]) -> Finding {
    let mut story = Story::new();
    for stack in stacks.iter().cycle().take(200) {
        let functions =
            ["std::sys::sync::mutex::futex::Mutex::lock_contended"].iter().chain(*stack);
        let frames: Vec<_> = functions.map(|&function| ("app", function)).collect();
        story.called_from(&frames).enter(nr::FUTEX, &[0x1000, WAIT_BITSET, 2], &[]);
        story.after(SECOND / 100).exit(nr::FUTEX, 0);
    }
    findings(&story).into_iter().find(|finding| finding.kind.name() == "contention").unwrap()
}

#[test]
fn a_librarys_lock_is_not_put_on_a_function_that_only_calls_the_library() {
    let spawn = "tokio::runtime::blocking::pool::Spawner::spawn_task";
    let run = "tokio::runtime::blocking::pool::Inner::run";
    let callers = ["app::a", "app::b", "app::c"].map(|caller| [spawn, caller]);
    let pool = contention_in(&[&callers[0], &callers[1], &callers[2], &[run], &[run]]);
    assert!(pool.message.ends_with(&format!("of tokio, which it takes in {run}")), "{pool:?}");
    assert!(pool.remedy.contains("fewer and larger jobs") && pool.stack.is_empty(), "{pool:?}");
    assert!(pool.evidence.iter().any(|line| line.contains("20% in app::a")), "{pool:?}");

    // The program's closure has been inlined into the library that runs it.
    for runner in ["rayon::iter::plumbing::helper", "tokio::runtime::task::core::Core<T,S>::poll"] {
        let own = contention_in(&[&[runner, "app::a"]]);
        assert!(
            own.message.ends_with("mostly in app::a") && own.remedy.contains("shards"),
            "{own:?}"
        );
    }
    let spread = contention_in(&[&["app::a"], &["app::b"], &["app::c"], &["app::d"], &["app::e"]]);
    assert!(spread.message.contains("20% of the time in app::"), "{spread:?}");
}

#[test]
fn every_long_hold_is_a_finding_or_is_counted_in_a_warning() {
    for (holds, listed, warnings) in [(10, 10, 0), (70, 64, 1)] {
        let mut story = Story::new();
        for index in 0..holds {
            // Each lock is held in two functions.
            let addr = 0x1000 + index / 2 * 64;
            locks(&mut story, 101, addr);
            story.by(MAIN).called_from(&[("app", &format!("app::f{index}"))]);
            story.enter(nr::NANOSLEEP, &[], &[]).after(SECOND / 10).exit(nr::NANOSLEEP, 0);
            story.call(nr::FUTEX, &[addr, 129, 1], 1).by(101).exit(nr::FUTEX, 0);
        }
        let Diagnosis { snapshot, findings, .. } = Diagnosis::of(story.snapshot());
        let of_cap =
            snapshot.warnings.iter().filter(|it| it.contains("70 findings of the kind long-hold"));
        assert_eq!((findings.len(), of_cap.count()), (listed, warnings));
    }
}

#[test]
fn many_waits_are_contention_only_if_they_are_a_good_part_of_the_run() {
    for (pause, expected) in [(0, &["contention"][..]), (50 * MILLISECOND, NONE)] {
        let mut story = Story::new();
        for _ in 0..200 {
            locks(&mut story, MAIN, 0x1000);
            story.after(2 * MILLISECOND).exit(nr::FUTEX, 0).after(pause);
        }
        assert_eq!(faults(&story), expected);
    }
}

#[test]
fn threads_that_a_collector_has_waited_for_are_paused_and_a_pool_that_is_given_work_is_not() {
    for (is_asked, expected) in [(true, &["stop-the-world"][..]), (false, NONE)] {
        let (mut story, gate, collectors_word) = (Story::new(), 0x1000, 0x2000);
        for _ in 0..5 {
            waits_in(&mut story, 101, CONDVAR, gate, 0);
            if is_asked {
                // The last thread to stop tells the collector so.
                waits_in(&mut story, MAIN, CONDVAR, collectors_word, 0);
                story.by(102).enter(nr::FUTEX, &[collectors_word, WAKE, 1], &[]);
                story.by(MAIN).tell(Fact::Wake { by: Some(102), cpu: 0 }).exit(nr::FUTEX, 0);
                story.by(102).exit(nr::FUTEX, 1);
            }
            waits_in(&mut story, 102, CONDVAR, gate, 0);
            for tid in [101, 102] {
                story.by(tid).tell(switch_out(SwitchReason::Blocked));
            }
            story.by(MAIN).after(10 * MILLISECOND).call(
                nr::FUTEX,
                &[gate, WAKE, i32::MAX as u64],
                2,
            );
            story.by(101).exit(nr::FUTEX, 0).by(102).exit(nr::FUTEX, 0).after(20 * MILLISECOND);
        }
        assert_eq!(faults(&story), expected);
    }
}
