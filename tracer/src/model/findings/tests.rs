use zerocopy::IntoBytes;

use crate::model::story::{MAIN, Story};
use crate::record::{Fact, Limits, SwitchReason, Tid};
use crate::syscall::nr;

const SECOND: u64 = 1_000_000_000;
const WAIT: u64 = 128;
const WAIT_BITSET: u64 = 137;

fn kinds(story: &Story) -> Vec<&'static str> {
    story.snapshot().findings.iter().map(|finding| finding.kind).collect()
}

fn waits_in(story: &mut Story, tid: Tid, function: &str, addr: u64, value: u64) {
    story.by(tid).called_from(&[("libc.so.6", "syscall"), ("app", function)]).enter(
        nr::FUTEX,
        &[addr, WAIT_BITSET, value],
        &[],
    );
}

fn locks(story: &mut Story, tid: Tid, addr: u64) {
    waits_in(story, tid, "std::sys::sync::mutex::futex::Mutex::lock_contended", addr, 2);
}

#[test]
fn a_cycle_of_pthread_mutexes_is_proof() {
    let mut story = Story::new();
    story.call(nr::SET_TID_ADDRESS, &[0x10], MAIN.into());
    for (tid, holder) in [(101, 102), (102, 103), (103, 102)] {
        story.by(tid).called_from(&[("libc.so.6", "pthread_mutex_lock")]);
        story.enter(nr::FUTEX, &[u64::from(holder) << 12, WAIT, 2], [2u32, 0, holder].as_bytes());
    }
    let findings = story.after(SECOND).snapshot().findings;
    assert_eq!((findings.len(), &findings[0].tids), (1, &vec![102, 103]));
    assert!(findings[0].message.starts_with("deadlock"), "{findings:?}");
}

#[test]
fn a_deadlock_is_still_found_once_a_signal_has_ended_it() {
    let (mut story, block) = (Story::new(), 1 << 30);
    story.mmap(block, 1 << 20, 3, 0).clone3(101, block, 1 << 20);
    story.enter(nr::FUTEX, &[Story::exit_word(block + (1 << 20)), 265, 101], &[]);
    locks(&mut story, 101, 0x1000);
    story.after(SECOND / 2).exit(nr::FUTEX, -512).tell(Fact::End { status: libc::SIGINT });
    story.by(MAIN).exit(nr::FUTEX, 0).tell(Fact::End { status: libc::SIGINT });
    assert_eq!(kinds(&story), ["deadlock"]);
}

#[test]
fn a_slow_holder_is_no_deadlock() {
    let mut story = Story::new();
    story.enter(nr::EPOLL_WAIT, &[], &[]);
    [101, 102].into_iter().for_each(|tid| locks(&mut story, tid, 0x1000));
    assert!(kinds(story.after(60 * SECOND)).is_empty());
}

#[test]
fn long_waits_for_two_locks_are_suspect_while_others_run() {
    let mut story = Story::new();
    [101, 102].into_iter().for_each(|tid| locks(&mut story, tid, u64::from(tid) << 12));
    assert!(kinds(story.after(SECOND)).is_empty());
    assert!(
        story.after(2 * SECOND).snapshot().findings[0].message.starts_with("suspected deadlock")
    );
}

#[test]
fn nobody_left_to_notify_is_a_hang() {
    let mut story = Story::new();
    waits_in(&mut story, MAIN, "std::sys::sync::condvar::futex::Condvar::wait", 0x1000, 0);
    assert_eq!(kinds(story.after(2 * SECOND)), ["hang"]);
}

#[test]
fn waiting_for_a_cpu_is_oversubscription_only_among_many() {
    for (threads, expected) in [(2, None), (16, Some("oversubscription"))] {
        let mut story = Story::new();
        for tid in (MAIN..MAIN + threads).cycle().take(400) {
            story.by(tid).tell(Fact::SwitchIn { cpu: 0 }).after(SECOND / 250);
            story
                .tell(Fact::SwitchOut {
                    cpu: 0,
                    reason: SwitchReason::Preempted,
                    next: None,
                    clocks: None,
                })
                .after(SECOND / 250);
        }
        assert_eq!(kinds(&story).first().copied(), expected);
        assert!(kinds(story.tell(Fact::Lost { count: 1, vital: false })).is_empty());
    }
}

#[test]
fn time_that_is_all_on_a_cpu_clears_the_kernel() {
    assert_eq!(kinds(Story::new().tell(Fact::SwitchIn { cpu: 0 }).after(SECOND)), ["on-cpu"]);
    assert!(
        kinds(
            Story::new().tell(Fact::SwitchIn { cpu: 0 }).enter(nr::MADVISE, &[], &[]).after(SECOND)
        )
        .is_empty()
    );
}

#[test]
fn a_limit_is_near_when_few_more_threads_fit() {
    for (limit, expected) in [(12, &["thread-limit"][..]), (100, &[])] {
        let mut story = Story::new();
        story.tell(Fact::Limits(Box::new(Limits {
            cgroup_tasks: Some(limit),
            ..Limits::default()
        })));
        (101..110).for_each(|tid| _ = story.forks(tid));
        assert_eq!(kinds(&story), expected);
    }
}
