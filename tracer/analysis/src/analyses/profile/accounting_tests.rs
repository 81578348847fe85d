use tracer_record::{
    Ending, Fact, FoldedSwitches, Record, Sample, SampleKind, Sink, SwitchReason, Sysno,
};
use tracer_syscall::nr;

use super::FunctionRow;
use crate::model::snapshot::Snapshot;
use crate::model::story::Story;
use crate::model::{Model, ModelOptions};

const MS: u64 = 1_000_000;

fn sample(
    story: &mut Story,
    functions: &[&str],
    kind: SampleKind,
    call: Option<Sysno>,
    weight: u32,
) {
    let frames: Vec<_> = functions.iter().map(|function| ("/app", *function)).collect();
    story.define_stack(&frames).tell(Fact::Sample {
        stack: 0,
        sample: Sample { kind, call, weight },
        sp: 0,
    });
}

fn leave(story: &mut Story, reason: SwitchReason) -> &mut Story {
    story.tell(Fact::SwitchOut { cpu: 0, reason, next: None, clocks: None })
}

fn row<'a>(snapshot: &'a Snapshot, name: &str) -> &'a FunctionRow {
    snapshot.analyses.profile.functions.iter().flatten().find(|row| row.name == name).unwrap()
}

fn millis(time: Option<u64>) -> u64 {
    time.unwrap() / MS
}

#[test]
fn cpu_time_is_self_own_and_total_and_recursion_counts_once() {
    let mut story = Story::sampled_at(1000);
    sample(
        &mut story,
        &["core::hash::sip", "app::walk", "app::walk", "app::main"],
        SampleKind::User,
        None,
        3,
    );
    sample(&mut story, &["app::main"], SampleKind::Kernel, Some(nr::MMAP), 1);
    let snapshot = story.snapshot();
    let times = |name| {
        [row(&snapshot, name).self_ns, row(&snapshot, name).own_ns, row(&snapshot, name).total_ns]
            .map(millis)
    };
    assert_eq!(
        [times("core::hash::sip"), times("app::walk"), times("app::main")],
        [[3, 0, 3], [0, 3, 3], [0, 1, 4]]
    );
    assert_eq!(millis(row(&snapshot, "[kernel: mmap]").self_ns), 1);
}

#[test]
fn a_sampled_call_stands_for_its_weight_and_idle_waits_are_kept_apart() {
    let mut story = Story::sampled_at(1000);
    for (call, function) in [(nr::OPENAT, "app::load"), (nr::EPOLL_WAIT, "app::serve")] {
        leave(story.enter(call, &[0], &[]), SwitchReason::Blocked).after(5 * MS);
        story.tell(Fact::Wake { by: None, cpu: 0 }).after(2 * MS).tell(Fact::SwitchIn { cpu: 0 });
        sample(&mut story, &[function], SampleKind::Call, Some(call), 4);
        story.exit(call, 0);
    }
    let snapshot = story.snapshot();
    let times = |name| {
        [
            row(&snapshot, name).blocked_ns,
            row(&snapshot, name).idle_ns,
            row(&snapshot, name).runnable_ns,
        ]
        .map(millis)
    };
    assert_eq!([times("app::load"), times("app::serve")], [[20, 0, 8], [0, 20, 8]]);
    assert_eq!(
        snapshot
            .analyses
            .profile
            .call_sites
            .unwrap()
            .iter()
            .map(|site| site.calls)
            .collect::<Vec<_>>(),
        [4, 4]
    );
    assert_eq!(
        snapshot
            .analyses
            .profile
            .slowest
            .unwrap()
            .iter()
            .map(|call| &call.name)
            .collect::<Vec<_>>(),
        ["openat"]
    );
}

#[test]
fn a_long_sleep_counts_once_however_often_it_is_sampled() {
    let mut story = Story::sampled_at(1000);
    sample(&mut story, &["app::touch"], SampleKind::OffCpu, None, 64);
    leave(&mut story, SwitchReason::Uninterruptible).after(200 * MS);
    sample(&mut story, &["app::touch"], SampleKind::Asleep, None, 1);
    story.after(1000 * MS);
    assert_eq!(millis(row(&story.snapshot(), "app::touch").blocked_ns), 1200);
    story.after(300 * MS).tell(Fact::SwitchIn { cpu: 0 });
    assert_eq!(millis(row(&story.snapshot(), "app::touch").blocked_ns), 1500);
}

#[test]
fn functions_past_the_limit_are_dropped_and_counted() {
    let mut story = Story::sampled_at(1000);
    for index in 0..100_000 {
        sample(&mut story, &[&format!("f{index}")], SampleKind::User, None, 1);
    }
    let snapshot = story.snapshot();
    let sampling = snapshot.analyses.profile.sampling.unwrap();
    let listed = snapshot.analyses.profile.functions.unwrap().len() as u64;
    assert!(sampling.dropped > 0 && !snapshot.warnings.is_empty());
    assert_eq!(listed + sampling.unlisted_functions + sampling.dropped, 100_000);
}

#[test]
fn a_sleep_from_before_a_dumps_window_has_its_time_within_it() {
    let mut story = Story::sampled_at(1000);
    leave(story.enter(nr::OPENAT, &[0], &[]), SwitchReason::Blocked).after(200 * MS);
    sample(&mut story, &["app::load"], SampleKind::Asleep, Some(nr::OPENAT), 1);
    story.after(5000 * MS);
    let mut dump = Model::new(ModelOptions::report(0), ());
    story.model.summarize(&mut dump).unwrap();
    dump.record(&Record::global(story.ts + 300 * MS, Fact::Finish(Ending::Stopped))).unwrap();
    assert_eq!(millis(row(&dump.snapshot(), "app::load").blocked_ns), 300);
}

fn sleeps_in(story: &mut Story, call: Sysno, args: &[u64], time: u64) {
    story.called_from(&[("/libc.so.6", "syscall"), ("/app", "app::work")]).enter(call, args, &[]);
    leave(story, SwitchReason::Blocked).after(time).tell(Fact::SwitchIn { cpu: 0 });
    sample(story, &["app::work"], SampleKind::Call, Some(call), 1);
    story.exit(call, 0);
}

#[test]
fn a_cause_that_has_only_part_of_a_functions_blocked_time_is_given_with_its_share() {
    let mut story = Story::sampled_at(1000);
    sleeps_in(&mut story, nr::READ, &[0], 58 * MS);
    assert_eq!(row(&story.snapshot(), "app::work").most_blocked_on().unwrap(), "read");
    sleeps_in(&mut story, nr::OPENAT, &[0], 42 * MS);
    assert_eq!(row(&story.snapshot(), "app::work").most_blocked_on().unwrap(), "read (58%)");
}

#[test]
fn a_futex_of_unknown_purpose_is_blocked_time_only_where_it_is_always_like_a_mutex() {
    // A condvar's counter passes through the value of a contended mutex.
    for (values, expected) in [([2, 2, 2], [30, 0, 0]), ([0, 1, 2], [0, 0, 30])] {
        let mut story = Story::sampled_at(1000);
        for value in values {
            sleeps_in(&mut story, nr::FUTEX, &[0x1000, 137, value], 10 * MS);
        }
        let sums = story.snapshot().analyses.profile.sampling.unwrap();
        assert_eq!([sums.blocked_ns, sums.idle_ns, sums.undecided_ns].map(millis), expected);
    }
}

#[test]
fn in_a_light_trace_stacks_share_out_no_more_run_queue_time_than_there_was() {
    let mut story = Story::light();
    for _ in 0..10 {
        let folded = FoldedSwitches { queued: 4 * MS, sleeps: 999, ..FoldedSwitches::default() };
        story.tell(Fact::Folded(folded.into())).tell(Fact::SwitchIn { cpu: 0 });
        sample(&mut story, &["app::work"], SampleKind::OffCpu, None, 1000);
        leave(&mut story, SwitchReason::Preempted).after(MS / 20).tell(Fact::SwitchIn { cpu: 0 });
    }
    assert_eq!(millis(row(&story.snapshot(), "app::work").runnable_ns), 40);
}
