use tracer_record::{Fact, SwitchReason, Sysno, Tid};
use tracer_syscall::{self as syscall, nr};

use crate::findings::Diagnosis;
use crate::model::snapshot::Doing;
use crate::model::story::{MAIN, Story};

const MILLISECOND: u64 = 1_000_000;
const LOCK: u64 = 0x1000;
const WAITERS: [Tid; 3] = [101, 102, 103];

fn release(story: &mut Story, holder: Tid, next: Tid) {
    story.by(holder).call(nr::FUTEX, &[LOCK, 129, 1], 1);
    story.by(next).tell(Fact::Wake { by: Some(holder), cpu: 0 }).exit(nr::FUTEX, 0);
}

/// The main thread spends 80 ms in `call`, and then each waiter passes the lock to the next.
fn held_through(call: Sysno) -> Story {
    let mut story = Story::new();
    for tid in WAITERS {
        let frames = [
            ("libc.so.6", "syscall"),
            ("app", "std::sys::sync::mutex::futex::Mutex::lock_contended"),
        ];
        story.by(tid).called_from(&frames).enter(nr::FUTEX, &[LOCK, 137, 2], &[]);
    }
    story.by(MAIN).called_from(&[("app", "app::refresh")]).enter(call, &[], &[]);
    story.after(80 * MILLISECOND).exit(call, 0);
    for (holder, next) in [MAIN, 101, 102].into_iter().zip(WAITERS) {
        release(&mut story, holder, next);
    }
    story
}

#[test]
fn the_holder_is_blamed_and_not_those_who_passed_the_lock_on() {
    let snapshot = held_through(nr::NANOSLEEP).snapshot();
    let [holder] = &snapshot.locks[0].holders[..] else { panic!("{:?}", snapshot.locks) };
    assert_eq!(
        (holder.tid, &holder.doing, &*holder.stack[0].text),
        (MAIN, &Doing::Sleeping, "app::refresh")
    );
    assert_eq!(holder.caused_ns / MILLISECOND, 3 * 80);
}

#[test]
fn the_last_in_the_queue_has_waited_for_the_holder_and_not_for_its_waker() {
    let chains = held_through(syscall::number("fsync")).snapshot().chains;
    assert_eq!(chains.len(), 1);
    assert!(
        chains[0].text.ends_with("whose holder app[100] waited 80 ms in fsync (app::refresh)"),
        "{chains:?}"
    );
}

#[test]
fn waiting_for_work_with_the_lock_held_is_no_fault() {
    for (call, expected) in [(nr::NANOSLEEP, 1), (nr::ACCEPT4, 0)] {
        let findings = Diagnosis::of(held_through(call).snapshot()).findings;
        assert_eq!(
            findings.iter().filter(|finding| finding.kind.name() == "long-hold").count(),
            expected
        );
    }
}

fn waits_in(story: &mut Story, tid: Tid, function: &str, addr: u64, value: u64) {
    story.by(tid).called_from(&[("libc.so.6", "syscall"), ("app", function), ("app", "app::run")]);
    story.enter(nr::FUTEX, &[addr, 137, value], &[]);
}

fn waits_for_the_lock(story: &mut Story, tid: Tid) {
    waits_in(story, tid, "std::sys::sync::mutex::futex::Mutex::lock_contended", LOCK, 2);
}

fn falls_asleep(story: &mut Story) -> &mut Story {
    story.tell(Fact::SwitchOut { cpu: 0, reason: SwitchReason::Blocked, next: None, clocks: None })
}

#[test]
fn a_condvars_waiter_holds_only_a_lock_that_nobody_can_have_released() {
    for is_let_go in [true, false] {
        let mut story = Story::new();
        for tid in [101, 102] {
            waits_for_the_lock(&mut story, tid);
            falls_asleep(&mut story);
        }
        // The waiter that this wakes gets no CPU before the lock is taken again.
        if is_let_go {
            story.by(MAIN).call(nr::FUTEX, &[LOCK, 129, 1], 1);
        }
        waits_in(&mut story, MAIN, "std::sys::sync::condvar::futex::Condvar::wait", 0x2000, 0);
        story.after(80 * MILLISECOND).exit(nr::FUTEX, 0);
        release(&mut story, MAIN, 102);
        let snapshot = story.snapshot();
        let holders = snapshot.locks.iter().flat_map(|lock| &lock.holders);
        let longest = holders.max_by_key(|holder| holder.longest_ns).unwrap();
        assert_eq!(longest.longest_ns / MILLISECOND, if is_let_go { 0 } else { 80 });
        assert_eq!(longest.doing.to_string() == "waiting for condvar", !is_let_go);
    }
}

#[test]
fn the_wait_for_a_cpu_after_a_sleep_is_no_part_of_the_sleep() {
    for (asleep, queued, words) in [(70, 30, "slept 70 ms"), (10, 90, "waited 90 ms for a CPU")] {
        let mut story = Story::new();
        waits_for_the_lock(&mut story, 101);
        falls_asleep(story.by(MAIN).enter(nr::NANOSLEEP, &[], &[])).after(asleep * MILLISECOND);
        story.tell(Fact::Wake { by: None, cpu: 0 }).after(queued * MILLISECOND);
        story.tell(Fact::SwitchIn { cpu: 0 }).exit(nr::NANOSLEEP, 0);
        release(&mut story, MAIN, 101);
        let chains = story.snapshot().chains;
        assert!(chains[0].text.ends_with(words), "{chains:?}");
    }
}

#[test]
fn holds_from_the_copies_of_an_unrolled_loop_are_one_row() {
    let mut story = Story::new();
    for copy in 0..4 {
        waits_for_the_lock(&mut story, 101);
        // A frame's address is its depth.
        let mut frames = vec![("app", "std::thread::sleep"); copy];
        frames.push(("app", "app::refresh"));
        story.by(MAIN).called_from(&frames).enter(nr::NANOSLEEP, &[], &[]);
        story.after(30 * MILLISECOND).exit(nr::NANOSLEEP, 0);
        release(&mut story, MAIN, 101);
    }
    let diagnosis = Diagnosis::of(story.snapshot());
    let holds: Vec<_> = diagnosis.snapshot.locks[0].holders.iter().map(|it| it.holds).collect();
    assert_eq!((&holds[..], diagnosis.findings[0].kind.name()), (&[4][..], "long-hold"));
}
