use tracer_record::{Fact, Hold, Inspection, Release, ReleaseKind, TaskHold, Tid};
use tracer_syscall::nr;

use crate::model::snapshot::Party;
use crate::model::story::Story;

const WAIT_BITSET: u64 = 137;
const SECOND: u64 = 1_000_000_000;
const LOCK: &str = "std::sys::sync::mutex::futex::Mutex::lock_contended";
const CONDVAR: &str = "std::sys::sync::condvar::futex::Condvar::wait";
/// As in a binary without symbols.
const NAMELESS: &str = "app::f";
const A: u64 = 0x1000;
const B: u64 = 0x2000;

fn waits(story: &mut Story, tid: Tid, functions: &[&str], addr: u64, held: &[u64]) {
    let callers = functions.iter().map(|&function| ("app", function));
    let frames: Vec<_> = [("libc.so.6", "syscall")].into_iter().chain(callers).collect();
    story.by(tid).called_from(&frames).enter(nr::FUTEX, &[addr, WAIT_BITSET, 2], &[]);
    let holds = held.iter().map(|&addr| Hold { release: mutex(addr), stack: None }).collect();
    story.tell(Fact::Inspected(Box::new(Inspection { holds, ..Inspection::default() })));
}

fn mutex(addr: u64) -> Release {
    Release { kind: ReleaseKind::Mutex, addr }
}

fn cycles(story: &mut Story) -> Vec<Vec<Party>> {
    story.after(SECOND).snapshot().cycles.into_iter().map(|cycle| cycle.members).collect()
}

#[test]
fn a_cycle_stands_only_while_its_threads_stay_in_their_calls() {
    for function in [LOCK, NAMELESS] {
        let mut story = Story::new();
        waits(&mut story, 101, &[function], B, &[A]);
        waits(&mut story, 102, &[function], A, &[B]);
        waits(&mut story, 103, &[function], A, &[]);
        assert_eq!(cycles(&mut story), [[Party::Thread(101), Party::Thread(102)]]);
        story.by(102).exit(nr::FUTEX, 0).enter(nr::FUTEX, &[A, WAIT_BITSET, 2], &[]);
        assert!(cycles(&mut story).is_empty());
    }
}

#[test]
fn the_guard_that_a_condvar_was_given_holds_nothing() {
    for (functions, word) in [(&[CONDVAR][..], B), (&[NAMELESS], B), (&[LOCK, CONDVAR], A)] {
        let mut story = Story::new();
        waits(&mut story, 101, functions, word, &[A]);
        waits(&mut story, 102, &[LOCK], A, &[]);
        let threads = story.after(SECOND).snapshot().threads;
        let waits = threads.iter().filter_map(|thread| thread.wait.as_ref());
        assert_eq!(waits.filter(|wait| wait.blocked_by.is_empty()).count(), 2, "{functions:?}");
    }
}

#[test]
fn of_two_who_claim_one_mutex_neither_is_believed() {
    let mut story = Story::new();
    waits(&mut story, 101, &[LOCK], A, &[A]);
    assert_eq!(cycles(&mut story).len(), 1);
    waits(&mut story, 102, &[LOCK], B, &[A]);
    assert!(cycles(&mut story).is_empty());
}

#[test]
fn a_task_is_stuck_only_while_all_its_workers_are() {
    let mut story = Story::new();
    let task_holds = vec![TaskHold { release: mutex(A), task: 9, workers: 2 }];
    for tid in [101, 102] {
        assert!(cycles(&mut story).is_empty());
        waits(&mut story, tid, &[LOCK], A, &[]);
        story.tell(Fact::Inspected(Box::new(Inspection {
            task_holds: task_holds.clone(),
            ..Inspection::default()
        })));
    }
    assert_eq!(cycles(&mut story)[0].len(), 3);
}

#[test]
fn a_dump_keeps_what_was_learnt_before_its_window() {
    let mut story = Story::new();
    waits(&mut story, 101, &[LOCK], A, &[A]);
    let mut dump = crate::model::Model::new(crate::model::ModelOptions::report(0), ());
    story.after(SECOND).model.summarize(&mut dump).unwrap();
    assert_eq!(dump.snapshot().cycles[0].members, [Party::Thread(101)]);
}
