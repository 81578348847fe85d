use crate::findings::testing::*;

#[test]
fn a_cycle_of_pthread_mutexes_is_proof() {
    let mut story = Story::new();
    story.call(nr::SET_TID_ADDRESS, &[0x10], MAIN.into());
    for (tid, holder) in [(101, 102), (102, 103), (103, 102)] {
        story.by(tid).called_from(&[("libc.so.6", "pthread_mutex_lock")]);
        story.enter(nr::FUTEX, &[u64::from(holder) << 12, WAIT, 2], [2u32, 0, holder].as_bytes());
    }
    let findings = findings(story.after(SECOND));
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
fn long_waits_for_two_locks_are_suspect_only_if_no_other_thread_can_be_their_holder() {
    for (nr, expected) in
        [(nr::EPOLL_WAIT, &["deadlock"][..]), (nr::NANOSLEEP, &[]), (nr::READ, &[])]
    {
        let mut story = Story::new();
        story.enter(nr, &[], &[]);
        for tid in [101, 102] {
            locks(&mut story, tid, u64::from(tid) << 12);
        }
        assert!(kinds(story.after(SECOND)).is_empty());
        assert_eq!(kinds(story.after(2 * SECOND)), expected);
    }
}

#[test]
fn a_pool_that_shares_its_receiver_behind_a_mutex_is_idle() {
    let in_worker =
        |function| [("libc.so.6", "syscall"), ("app", function), ("app", "app::worker")];
    let mut story = Story::new();
    story.called_from(&in_worker("std::sync::mpmc::context::Context::wait_until"));
    story.enter(nr::FUTEX, &[0x2000, WAIT_BITSET, u32::MAX.into()], &[]);
    story.by(101).called_from(&in_worker("std::sys::sync::mutex::futex::Mutex::lock_contended"));
    story.enter(nr::FUTEX, &[0x1000, WAIT_BITSET, 2], &[]);
    // Nobody is left to send it work, but no lock is to blame.
    assert_eq!(kinds(story.after(5 * SECOND)), ["hang"]);
}

#[test]
fn nobody_left_to_notify_is_a_hang() {
    let mut story = Story::new();
    waits_in(&mut story, MAIN, CONDVAR, 0x1000, 0);
    assert_eq!(kinds(story.after(2 * SECOND)), ["hang"]);
}

#[test]
fn a_condvar_that_an_awake_thread_may_yet_notify_is_no_hang() {
    let mut story = Story::new();
    waits_in(&mut story, MAIN, CONDVAR, 0x1000, 0);
    story.by(101).enter(nr::EPOLL_WAIT, &[], &[]);
    assert_eq!(kinds(story.after(60 * SECOND)), NONE);
}
