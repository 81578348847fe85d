//! What dumps and what does not, over more time than a test on a real kernel could wait.

use tracer_analysis::model::story::{MAIN, Story};
use tracer_record::{Runtime, Sample, SampleKind, Source, SwitchReason, Sysno, Tid};
use tracer_recording::Reader;
use tracer_syscall::nr;

use super::*;
use crate::daemon::seats::Seats;

const MILLISECOND: Nanos = 1_000_000;
const WINDOW: Nanos = 30_000 * MILLISECOND;
const LOCK: u64 = 0x1000;
const WAITER: Tid = 101;

/// Each dump's reason, and its report.
fn dumps_of(story: &Story, kinds: &[&'static str], stall: Option<u64>) -> Vec<(String, Diagnosis)> {
    let kinds = kinds.iter().map(|name| Kinds::One(Kind::named(name).unwrap())).collect();
    let stall = stall.map(|time| time * MILLISECOND);
    dumps_with(
        story,
        Watch { kinds, allowed: Vec::new(), stall, slow_request: None, window: WINDOW },
    )
}

fn dumps_with(story: &Story, watch: Watch) -> Vec<(String, Diagnosis)> {
    let dir = tempfile::tempdir().unwrap();
    let dump_dir = DumpDir::open(dir.path().into()).unwrap();
    let mut monitor = Monitor::new(watch, 16 << 20, dump_dir, Metrics::new(Seats::new(1, 1)));
    // Reviews are to come at the same moments of a story, however slow this machine is.
    monitor.cpu_time = Duration::default;
    story.records.replay(&mut monitor).unwrap();

    let mut paths: Vec<_> = dir.path().read_dir().unwrap().map(|it| it.unwrap().path()).collect();
    paths.sort();
    let read = |path: &std::path::PathBuf| {
        let (bytes, mut model) =
            (std::fs::read(path).unwrap(), Model::new(ModelOptions::report(0), ()));
        Reader::new(&bytes[..], String::new()).unwrap().run(&mut model).unwrap();
        let name = path.file_stem().unwrap().to_str().unwrap();
        (name.splitn(3, '-').last().unwrap().into(), Diagnosis::of(model.snapshot()))
    };
    paths.iter().map(read).collect()
}

fn reasons(dumps: &[(String, Diagnosis)]) -> Vec<&str> {
    dumps.iter().map(|(reason, _)| reason.as_str()).collect()
}

/// In milliseconds.
fn longest_wait(dump: &Diagnosis) -> u64 {
    dump.snapshot.locks[0].longest_ns / MILLISECOND
}

fn passes(story: &mut Story, milliseconds: u64) {
    for _ in 0..milliseconds / 100 {
        story.after(100 * MILLISECOND);
    }
}

fn an_hour_passes(story: &mut Story) {
    for _ in 0..360 {
        story.after(10_000 * MILLISECOND);
    }
}

fn waits_for_the_lock(story: &mut Story, tid: Tid) {
    let lock = ("app", "std::sys::sync::mutex::futex::Mutex::lock_contended");
    story.by(tid).called_from(&[("libc.so.6", "syscall"), lock, ("app", "app::serve")]);
    story.enter(nr::FUTEX, &[LOCK, 137, 2], &[]);
}

fn hands_over(story: &mut Story, to: Tid) {
    story.by(MAIN).call(nr::FUTEX, &[LOCK, 129, 1], 1);
    story.by(to).tell(Fact::Wake { by: Some(MAIN), cpu: 0 }).exit(nr::FUTEX, 0);
}

/// The main thread spends this long in `call`, with the lock held.
fn holds(story: &mut Story, call: Sysno, milliseconds: u64) {
    waits_for_the_lock(story, WAITER);
    story.by(MAIN).called_from(&[("app", "app::refresh")]).enter(call, &[], &[]);
    passes(story, milliseconds);
    story.exit(call, 0);
    hands_over(story, WAITER);
}

#[test]
fn each_stall_dumps_once_though_a_longer_one_came_before() {
    let mut story = Story::new();
    for length in [2000, 600, 400] {
        holds(&mut story, nr::NANOSLEEP, length);
        passes(&mut story, 11_000);
    }
    an_hour_passes(&mut story);
    holds(&mut story, nr::NANOSLEEP, 500);
    an_hour_passes(&mut story);
    assert_eq!(reasons(&dumps_of(&story, &[], Some(500))), ["stall"; 3]);
    assert!(dumps_of(&story, &[], None).is_empty());
}

#[test]
fn a_stall_that_goes_on_is_dumped_meanwhile_and_made_whole_when_it_ends() {
    let mut story = Story::new();
    waits_for_the_lock(&mut story, WAITER);
    story.tell(Fact::Inspected(Box::default()));
    passes(&mut story, 40_000);
    waits_for_the_lock(&mut story, WAITER + 1);
    passes(&mut story, 40_000);
    let dumps = dumps_of(&story, &[], Some(500));
    assert!(dumps.len() == 1 && longest_wait(&dumps[0].1) < 5000);

    hands_over(&mut story, WAITER);
    hands_over(&mut story, WAITER + 1);
    passes(&mut story, 40_000);
    let dumps = dumps_of(&story, &["long-hold"], Some(500));
    assert_eq!((dumps.len(), longest_wait(&dumps[0].1)), (1, 80_000));
}

/// Until then the holder may turn out to be a pool's worker that waits for a job.
#[test]
fn a_wait_that_goes_on_is_judged_only_once_it_has_been_inspected() {
    let mut story = Story::new();
    waits_for_the_lock(&mut story, WAITER);
    passes(&mut story, 5000);
    assert!(dumps_of(&story, &[], Some(500)).is_empty());
    story.by(WAITER).tell(Fact::Inspected(Box::default()));
    passes(&mut story, 4500);
    assert_eq!(reasons(&dumps_of(&story, &[], Some(500))), ["stall"]);
}

#[test]
fn a_run_of_stalls_dumps_at_a_bounded_rate() {
    let mut story = Story::new();
    for _ in 0..20 {
        holds(&mut story, nr::NANOSLEEP, 600);
        passes(&mut story, 1400);
    }
    assert_eq!(dumps_of(&story, &[], Some(500)).len(), 4);
}

#[test]
fn a_pool_that_waits_for_work_has_not_stalled() {
    let mut story = Story::new();
    holds(&mut story, nr::ACCEPT4, 700);
    passes(&mut story, 5000);
    assert!(dumps_of(&story, &["long-hold"], Some(500)).is_empty());
}

#[test]
fn a_wait_is_a_stall_though_its_release_and_its_result_were_not_seen() {
    let mut story = Story::new();
    waits_for_the_lock(&mut story, WAITER);
    passes(&mut story, 700);
    story.exit(nr::FUTEX, -i64::from(libc::ENOSYS));
    passes(&mut story, 5000);
    assert_eq!(reasons(&dumps_of(&story, &[], Some(500))), ["stall"]);
}

#[test]
fn a_finding_dumps_when_it_appears_after_hours_and_not_while_it_stays_true() {
    let mut story = Story::new();
    for _ in 0..2 {
        an_hour_passes(&mut story);
        for turn in 0..4000 {
            waits_for_the_lock(&mut story, WAITER);
            story.ts += 30 * MILLISECOND;
            hands_over(&mut story, WAITER);
            if turn % 5 == 0 {
                story.after(0);
            }
        }
    }
    let dumps = dumps_of(&story, &["contention"], None);
    assert_eq!(reasons(&dumps), ["contention"; 2]);
    for (_, dump) in dumps {
        assert!(dump.findings.iter().any(|finding| finding.kind.name() == "contention"));
    }
}

#[test]
fn one_long_hold_is_named_beside_very_many_brief_ones() {
    let mut story = Story::new();
    for _ in 0..2000 {
        waits_for_the_lock(&mut story, WAITER);
        story.ts += 9 * MILLISECOND;
        hands_over(&mut story, WAITER);
    }
    holds(&mut story, nr::NANOSLEEP, 700);
    passes(&mut story, 5000);
    let dumps = dumps_of(&story, &[], Some(500));
    let hold =
        dumps[0].1.findings.iter().find(|finding| finding.kind.name() == "long-hold").unwrap();
    assert_eq!(hold.stack[0].text, "app::refresh");
}

#[test]
fn a_blocked_worker_is_one_event_across_windows_and_for_both_options() {
    let mut story = Story::sampled_at(99);
    let runtime = Runtime { name: "tokio".into(), hidden_because: None, no_census_because: None };
    story.tell(Fact::Runtime(Box::new(runtime)));
    passes(&mut story, 29_000);
    story.tell(Fact::InTask { id: 7, is_async: true }).enter(nr::NANOSLEEP, &[0], &[]);
    story.tell(Fact::SwitchOut { cpu: 0, reason: SwitchReason::Blocked, next: None, clocks: None });
    story.define_stack(&[("/app", "app::handler"), ("/app", "tokio::runtime::task::raw::poll")]);
    let sample = Sample { kind: SampleKind::Asleep, call: Some(nr::NANOSLEEP), weight: 1 };
    story.tell(Fact::Sample { stack: 0, sample, sp: 0 });
    passes(&mut story, 100_000);
    story.tell(Fact::SwitchIn { cpu: 0 }).exit(nr::NANOSLEEP, 0);
    passes(&mut story, 40_000);
    let dumps = dumps_of(&story, &["blocking-in-async"], Some(20_000));
    assert_eq!(reasons(&dumps), ["blocking-in-async"]);
    assert_eq!(dumps[0].1.snapshot.analyses.tasks.stalls[0].total_ns / (1000 * MILLISECOND), 100);
}

#[test]
fn a_crash_dumps_once_though_it_is_a_finding_too() {
    let mut story = Story::new();
    passes(&mut story, 1200);
    story.tell(Fact::End { status: libc::SIGSEGV });
    passes(&mut story, 40_000);
    assert_eq!(reasons(&dumps_of(&story, &["crash"], None)), ["SIGSEGV"]);
}

#[test]
fn the_stall_that_a_dump_was_saved_for_is_its_first_finding() {
    // The last is below the threshold of `long-hold`.
    for (length, threshold) in [(300, 200), (30, 20)] {
        let mut story = Story::new();
        for function in ["app::one", "app::two", "app::three", "app::four"] {
            let is_last = function == "app::four";
            passes(&mut story, if is_last { 20_000 } else { 0 });
            waits_for_the_lock(&mut story, WAITER);
            story.by(MAIN).called_from(&[("app", function)]).enter(nr::NANOSLEEP, &[], &[]);
            story.after(if is_last { length } else { 600 } * MILLISECOND).exit(nr::NANOSLEEP, 0);
            hands_over(&mut story, WAITER);
        }
        passes(&mut story, 5000);
        let (_, last) = dumps_of(&story, &[], Some(threshold)).pop().unwrap();
        let marks: Vec<_> = last.findings.iter().map(|finding| finding.is_trigger).collect();
        assert_eq!(marks, [true, false, false, false]);
        assert_eq!(last.findings[0].stack[0].text, "app::four");
    }
}

#[test]
fn so_is_one_that_no_hold_explains() {
    let mut story = Story::new();
    waits_for_the_lock(&mut story, WAITER);
    passes(&mut story, 700);
    story.exit(nr::FUTEX, 0);
    passes(&mut story, 5000);
    let (_, dump) = dumps_of(&story, &[], Some(500)).remove(0);
    let first = &dump.findings[0];
    assert!(first.is_trigger && first.message.ends_with("mostly in app::serve"), "{first:?}");
}

#[test]
fn what_is_allowed_dumps_neither_as_a_fault_nor_as_a_stall() {
    let mut story = Story::new();
    passes(&mut story, 6000);
    holds(&mut story, nr::NANOSLEEP, 600);
    passes(&mut story, 11_000);
    for (allowance, expected) in [("long-hold:refresh", 0), ("long-hold:save", 1)] {
        let (kinds, allowed) = (vec![Kinds::AnyFault], vec![allowance.parse().unwrap()]);
        let watch = Watch {
            kinds,
            allowed,
            stall: Some(500 * MILLISECOND),
            slow_request: None,
            window: WINDOW,
        };
        assert_eq!(dumps_with(&story, watch).len(), expected, "{allowance}");
    }
}
