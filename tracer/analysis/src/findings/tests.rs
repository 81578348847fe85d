use tracer_record::{
    Disposition, Ending, Fact, FoldedSwitches, Footprint, Limits, Sample, SampleKind, SigInfo,
    SwitchReason, Tid, Usage,
};
use tracer_syscall::{self as syscall, nr};
use zerocopy::IntoBytes;

use super::{Diagnosis, Finding};
use crate::model::story::{MAIN, Story};

const SECOND: u64 = 1_000_000_000;
const WAIT: u64 = 128;
const WAIT_BITSET: u64 = 137;

fn findings(story: &Story) -> Vec<Finding> {
    Diagnosis::of(story.snapshot()).findings
}

fn call(name: &str) -> tracer_record::Sysno {
    syscall::number(name)
}

fn kinds(story: &Story) -> Vec<&'static str> {
    findings(story).iter().map(|finding| finding.kind).collect()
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
    story.enter(call("epoll_wait"), &[], &[]);
    [101, 102].into_iter().for_each(|tid| locks(&mut story, tid, 0x1000));
    assert!(kinds(story.after(60 * SECOND)).is_empty());
}

#[test]
fn long_waits_for_two_locks_are_suspect_only_if_no_other_thread_can_be_their_holder() {
    for (nr, expected) in
        [(call("epoll_wait"), &["deadlock"][..]), (call("nanosleep"), &[]), (call("read"), &[])]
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
        findings(&story).into_iter().find(|finding| finding.kind == "contention").unwrap();
    assert_eq!(finding.tids, (385..401).rev().collect::<Vec<_>>());
    assert!(finding.evidence[1].ends_with("297 other threads waited less"), "{finding:?}");
    assert_eq!(finding.evidence.len(), 2, "{finding:?}");
}

#[test]
fn a_fault_is_a_crash_at_its_own_stack_even_when_a_handler_raises_it_again() {
    let mut story = Story::new();
    for (code, addr, function) in [(1, 8, "app::parse"), (libc::SI_TKILL as u64, 0, "app::handler")]
    {
        let info = SigInfo([libc::SIGSEGV as u64, code, addr, 0, 0, 0]);
        story.called_from(&[("app", function)]).tell(Fact::Signal {
            info,
            sp: 0,
            disposition: Disposition::Handled,
        });
    }
    let crash = findings(story.tell(Fact::End { status: libc::SIGSEGV })).remove(0);
    assert_eq!(
        (crash.kind, &crash.tids[..], &*crash.stack[0].text),
        ("crash", &[MAIN][..], "app::parse")
    );
    assert_eq!(crash.evidence, ["SEGV_MAPERR at address 0x8, where nothing is mapped"]);
}

#[test]
fn being_told_to_stop_is_no_crash() {
    for (signo, ending, is_crash) in [
        (libc::SIGTERM, Ending::Exited, false),
        (libc::SIGKILL, Ending::Stopped, false),
        (libc::SIGKILL, Ending::Exited, true),
        (libc::SIGUSR1, Ending::Exited, true),
    ] {
        let mut story = Story::new();
        story.tell(Fact::End { status: signo }).tell(Fact::Finish(ending));
        assert_eq!(kinds(&story) == ["crash"], is_crash, "{signo} {ending:?}");
    }
}

#[test]
fn nobody_left_to_notify_is_a_hang() {
    let mut story = Story::new();
    waits_in(&mut story, MAIN, "std::sys::sync::condvar::futex::Condvar::wait", 0x1000, 0);
    assert_eq!(kinds(story.after(2 * SECOND)), ["hang"]);
}

#[test]
fn waiting_for_a_cpu_is_oversubscription_only_among_many() {
    for (threads, expected) in [(2, Some("on-cpu")), (16, Some("oversubscription"))] {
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
fn only_time_in_the_programs_own_code_clears_the_kernel() {
    let message = |system, minor_faults| {
        let mut story = Story::new();
        let usage = Usage { user: SECOND - system, system, minor_faults, major_faults: 0 };
        story.tell(Fact::SwitchIn { cpu: 0 }).after(SECOND).tell(Fact::Usage(usage));
        findings(&story).pop().map(|finding| finding.message).unwrap_or_default()
    };
    assert!(message(SECOND / 100, 100).starts_with("the kernel is not the cause"));
    assert!(message(SECOND / 10 * 8, 400_000).starts_with("400000 page faults took"));
    assert_eq!(message(SECOND / 10 * 8, 100), "");

    let mut unmeasured = Story::new();
    unmeasured.tell(Fact::SwitchIn { cpu: 0 }).after(SECOND);
    assert!(findings(&unmeasured)[0].message.ends_with("or in its page faults"));
    let mut in_a_call = Story::new();
    in_a_call.tell(Fact::SwitchIn { cpu: 0 }).enter(nr::MADVISE, &[], &[]).after(SECOND);
    assert!(kinds(&in_a_call).is_empty());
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

#[test]
fn a_function_is_hot_only_if_it_dominates_a_busy_process() {
    let kinds_with = |functions: &[&str], seconds: u64| {
        let mut story = Story::sampled_at(1000);
        for function in functions {
            let sample = Sample { kind: SampleKind::User, call: None, weight: 400 };
            story.define_stack(&[("/app", function)]).tell(Fact::Sample {
                stack: 0,
                sample,
                sp: 0,
            });
        }
        kinds(story.after(seconds * SECOND))
    };
    assert_eq!(kinds_with(&["app::hash", "app::hash", "app::parse"], 2), ["on-cpu"]);
    assert_eq!(kinds_with(&["app::hash", "app::hash", "app::parse"], 10), [""; 0]);
    assert_eq!(kinds_with(&["app::hash", "app::render", "app::parse"], 1), [""; 0]);
}

#[test]
fn waiting_for_a_cpu_does_not_turn_a_leak_into_a_working_set() {
    let is_found = |running: u64, asleep: u64| {
        let (mut story, ms) = (Story::new(), SECOND / 1000);
        for bytes in (1..100).map(|mib| mib << 20) {
            let footprint = Footprint {
                anonymous_bytes: bytes,
                peak_resident_bytes: bytes,
                resident_bytes: bytes,
            };
            story.tell(Fact::SwitchIn { cpu: 0 }).after(running * ms);
            story.tell(Fact::Footprint(footprint));
            let reason = SwitchReason::Blocked;
            story.tell(Fact::SwitchOut { cpu: 0, reason, next: None, clocks: None });
            story.after(asleep * ms).tell(Fact::Wake { by: None, cpu: 0 }).after(12 * ms);
        }
        kinds(story.tell(Fact::SwitchIn { cpu: 0 }).ends()).contains(&"memory-growth")
    };
    assert!(is_found(1, 7));
    assert!(!is_found(7, 1));
}

/// A story with no switches has its thread on a CPU throughout, which is not what these are about.
fn faults(story: &Story) -> Vec<&'static str> {
    kinds(story).into_iter().filter(|&kind| kind != "on-cpu").collect()
}

#[test]
fn small_writes_count_only_where_a_buffer_could_have_merged_them() {
    let kinds_with = |bytes: u64, between: &dyn Fn(&mut Story)| {
        let mut story = Story::new();
        for _ in 0..6000 {
            story.enter(nr::WRITE, &[1, 0, bytes], &[]).after(5000).exit(nr::WRITE, bytes as i64);
            between(&mut story);
        }
        faults(&story)
    };
    assert_eq!(kinds_with(8, &|_| {}), ["small-io"]);
    assert_eq!(kinds_with(4096, &|_| {}), [""; 0]);
    assert_eq!(kinds_with(8, &|story| _ = story.call(nr::READ, &[1, 0, 4096], 8)), [""; 0]);
    assert_eq!(kinds_with(8, &|story| _ = story.call(nr::LSEEK, &[1], 0)), [""; 0]);
    assert_eq!(kinds_with(8, &|story| _ = story.after(SECOND / 100)), [""; 0]);
}

#[test]
fn polls_between_pieces_of_real_work_are_no_spinning() {
    for (work, expected) in [(1000, &["spinning"][..]), (100_000, &[])] {
        let mut story = Story::new();
        for _ in 0..30_000 {
            story.call(nr::EPOLL_WAIT, &[3], 0).after(work);
        }
        assert_eq!(faults(&story), expected);
    }
}

#[test]
fn descriptors_that_have_run_out_are_a_leak_though_they_rise_no_more() {
    let mut story = Story::new();
    for fd in 3..64 {
        story.call(nr::OPENAT, &[], fd);
    }
    assert_eq!(faults(story.after(10 * SECOND)), [""; 0]);
    story.call(nr::OPENAT, &[], -libc::EMFILE as u64);
    assert_eq!(faults(&story), ["descriptor-leak"]);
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
    findings(&story).into_iter().find(|finding| finding.kind == "contention").unwrap()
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
        let Diagnosis { snapshot, findings } = Diagnosis::of(story.snapshot());
        let of_cap =
            snapshot.warnings.iter().filter(|it| it.contains("70 findings of the kind long-hold"));
        assert_eq!((findings.len(), of_cap.count()), (listed, warnings));
    }
}

#[test]
fn time_that_was_folded_counts_as_cpu_time_that_the_process_wanted_and_got() {
    for (folded, is_starved) in [(0, true), (20 * SECOND / 1000, false)] {
        let mut story = Story::light();
        for _ in 0..100 {
            let reason = SwitchReason::Preempted;
            story.tell(Fact::SwitchOut { cpu: 0, reason, next: None, clocks: None });
            story.after(SECOND / 200).tell(Fact::SwitchIn { cpu: 0 });
            let switches = FoldedSwitches { running: folded, ..FoldedSwitches::default() };
            story.tell(Fact::Folding { cpu: 0 }).after(folded).tell(Fact::Folded(switches.into()));
        }
        assert_eq!(kinds(&story).contains(&"cpu-starved"), is_starved);
    }
}
