use proptest::prelude::*;

use super::path::{Party, Path, Spent};
use super::step::{On, Wait};
use super::{Doing, StepRow};
use crate::findings::testing::*;

const WORKER: Tid = 101;
const TICKER: Tid = 102;
const LOGGER: Tid = 103;
const RECV: &str = "std::sync::mpmc::list::Channel<T>::recv";

fn steps(story: &Story) -> Vec<StepRow> {
    story.snapshot().analyses.time.critical_path
}

fn with_threads(tids: &[Tid]) -> Story {
    let mut story = Story::new();
    for &tid in tids {
        story.by(MAIN).forks(tid).by(tid).tell(Fact::SwitchIn { cpu: 0 });
    }
    story
}

fn begins_sleep(story: &mut Story, tid: Tid, function: &str) {
    story.by(tid).called_from(&[("app", function)]).enter(nr::CLOCK_NANOSLEEP, &[], &[]);
    story.tell(switch_out(SwitchReason::Blocked));
}

fn returns(story: &mut Story, tid: Tid, nr: Sysno, by: Option<Tid>) {
    story.by(tid).tell(Fact::Wake { by, cpu: 0 }).tell(Fact::SwitchIn { cpu: 0 }).exit(nr, 0);
}

fn sleeps(story: &mut Story, tid: Tid, function: &str, time: Nanos) {
    begins_sleep(story, tid, function);
    returns(story.after(time), tid, nr::CLOCK_NANOSLEEP, None);
}

fn receives(story: &mut Story, tid: Tid) {
    waits_in(story, tid, RECV, 0x1000 * u64::from(tid), 1);
    story.tell(switch_out(SwitchReason::Blocked));
}

fn share_of(story: &Story, function: &str) -> f64 {
    let is_in = |step: &&StepRow| step.function.as_deref() == Some(function);
    steps(story).iter().filter(is_in).map(|step| step.time_ns).sum::<u64>() as f64 / story.ts as f64
}

#[test]
fn a_wait_for_a_reply_is_what_its_sender_did() {
    let mut story = with_threads(&[WORKER]);
    receives(&mut story, MAIN);
    (0..5).for_each(|_| sleeps(&mut story, WORKER, "app::poll_status", SECOND));
    returns(&mut story, MAIN, nr::FUTEX, Some(WORKER));
    let first = &steps(&story)[0];
    assert_eq!((first.doing, first.count), (Doing::Sleep, Some(5)));
    assert!(share_of(&story, "app::poll_status") > 0.99);
}

#[test]
fn a_ticker_and_the_thread_that_it_feeds_count_only_while_they_are_waited_for() {
    let mut story = with_threads(&[TICKER, LOGGER]);
    receives(&mut story, LOGGER);
    begins_sleep(&mut story, MAIN, "app::work");
    for _ in 0..9 {
        sleeps(&mut story, TICKER, "app::tick", SECOND);
        returns(&mut story, LOGGER, nr::FUTEX, Some(TICKER));
        receives(&mut story, LOGGER);
    }
    begins_sleep(&mut story, TICKER, "app::tick");
    returns(&mut story, MAIN, nr::CLOCK_NANOSLEEP, None);
    receives(&mut story, MAIN);
    returns(story.after(SECOND), TICKER, nr::CLOCK_NANOSLEEP, None);
    returns(&mut story, LOGGER, nr::FUTEX, Some(TICKER));
    returns(&mut story, MAIN, nr::FUTEX, Some(LOGGER));
    assert!((0.89..0.91).contains(&share_of(&story, "app::work")), "{:#?}", steps(&story));
}

#[test]
fn a_lock_with_no_known_holder_stops_the_main_thread_but_not_a_pools_worker() {
    for (waiter, other, expected) in [(MAIN, WORKER, &["stuck"][..]), (WORKER, MAIN, NONE)] {
        let mut story = Story::sampled_at(997);
        story.forks(WORKER).by(WORKER).tell(Fact::SwitchIn { cpu: 0 });
        begins_sleep(&mut story, other, "app::tick");
        locks(&mut story, waiter, 0x1000);
        story.tell(switch_out(SwitchReason::Blocked)).after(3 * SECOND).tell(Fact::Tick);
        assert_eq!(faults(&story), expected);
    }
}

proptest! {
    #[test]
    fn whoever_wakes_whom_the_steps_add_up_to_the_run(
        moves in prop::collection::vec((0..3u32, 0..3u32, 1..1000u64), 0..200),
    ) {
        let (mut story, mut is_asleep) = (with_threads(&[WORKER, TICKER]), [false; 3]);
        for (thread, other, millis) in moves {
            let waker = (!is_asleep[other as usize]).then_some(MAIN + other);
            match is_asleep[thread as usize] {
                true => returns(&mut story, MAIN + thread, nr::FUTEX, waker),
                false => receives(&mut story, MAIN + thread),
            }
            is_asleep[thread as usize] ^= true;
            story.after(millis * MILLISECOND);
        }
        let whole: Nanos = steps(&story).iter().map(|step| step.time_ns).sum();
        prop_assert!(whole.abs_diff(story.ts) <= 10_000, "{whole} of {}", story.ts);
    }

    #[test]
    fn adding_up_old_pieces_keeps_each_steps_time_and_bounds_the_path(
        pieces in prop::collection::vec((any::<bool>(), 1..10_000u64), 1..2000),
    ) {
        let (mut path, mut asleep) = (Path::beginning_at(0), 0);
        for (is_sleep, time) in pieces {
            let wait = Wait::plain(if is_sleep { Doing::Sleep } else { Doing::Pipe }, On::Nothing);
            path.extend(path.end + time, Some(Party::Thread(MAIN)), Spent::Waiting(wait));
            path.bound(32);
            asleep += if is_sleep { time } else { 0 };
        }
        let steps = path.sum(0).steps();
        let sleeps = steps.iter().filter(|step| step.doing == Doing::Sleep);
        prop_assert_eq!(sleeps.map(|step| step.time_ns).sum::<Nanos>(), asleep);
        prop_assert!(path.pieces().count() <= 64);
    }
}

#[test]
fn the_stack_of_a_preemption_is_not_that_of_the_next_sleep() {
    let mut story = Story::light();
    let sample = Sample { kind: SampleKind::OffCpu, call: None, weight: 1 };
    story.tell(Fact::SwitchIn { cpu: 0 }).define_stack(&[("app", "app::spin")]);
    story.tell(Fact::Sample { stack: 0, sample, sp: 0 }).tell(switch_out(SwitchReason::Preempted));
    story
        .after(MILLISECOND)
        .tell(Fact::SwitchIn { cpu: 0 })
        .tell(switch_out(SwitchReason::Blocked));
    story.after(SECOND).tell(Fact::Wake { by: None, cpu: 0 }).tell(Fact::SwitchIn { cpu: 0 });
    assert!(steps(&story)[0].time_ns >= SECOND && share_of(&story, "app::spin") < 0.01);
}
