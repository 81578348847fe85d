use crate::findings::Diagnosis;
use crate::model::snapshot::Doing;
use crate::model::story::{MAIN, Story};
use crate::record::{Fact, Sysno, Tid};
use crate::syscall::{self, nr};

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
        assert_eq!(findings.iter().filter(|finding| finding.kind == "long-hold").count(), expected);
    }
}
