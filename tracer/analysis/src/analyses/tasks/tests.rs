//! The rules for tasks, each on its fault and on what only looks like it.

use crate::findings::testing::*;
use crate::model::{Model, ModelOptions};

const POLL: (&str, &str) = ("/app", "tokio::runtime::task::raw::poll");
const HANDLER: (&str, &str) = ("/app", "app::handler");

impl Story {
    fn with_tokio() -> Self {
        let mut story = Self::sampled_at(1000);
        story.tell(Fact::Runtime(Box::new(Runtime {
            name: "tokio".into(),
            hidden_because: None,
            no_census_because: None,
        })));
        for (id, name) in (0..).zip(["app::first", "app::second"]) {
            story.tell(Fact::Future(Box::new(FutureKind {
                id,
                name: name.into(),
                place: None,
                is_blocking: false,
            })));
        }
        story
    }

    fn task_waits(
        &mut self,
        (id, future): (TaskId, u32),
        waits: &[(WaitKind, u64)],
        holds: &[u64],
    ) -> &mut Self {
        let waits = Some(
            waits
                .iter()
                .map(|&(kind, target)| TaskWait { kind, target: Some(target), stack: None })
                .collect(),
        );
        self.tell(Fact::TaskFound(Box::new(FoundTask {
            id,
            future,
            state: TaskState::Idle,
            waits,
            holds: holds.into(),
            ..FoundTask::default()
        })))
    }

    fn census(&mut self) -> &mut Self {
        self.tell(Fact::Census(Census { took: 1, is_whole: true, workers: 2 }))
            .after(150 * MILLISECOND)
    }

    fn sleeps_in(&mut self, nr: Sysno, time: Nanos, frames: &[(&str, &str)]) -> &mut Self {
        self.enter(nr, &[0], &[]).tell(switch_out(SwitchReason::Blocked));
        self.after(time).tell(Fact::SwitchIn { cpu: 0 }).define_stack(frames);
        self.tell(Fact::Sample {
            stack: 0,
            sample: Sample { kind: SampleKind::Call, call: Some(nr), weight: 1 },
            sp: 0,
        })
        .exit(nr, 0)
    }

    /// The watch sees one poll last for this many milliseconds.
    fn polls_for(&mut self, length: u64, is_on_cpu: bool) -> &mut Self {
        self.tell(Fact::InTask { id: 7, is_async: true }).define_stack(&[HANDLER, POLL]);
        for so_far in 1..=length {
            self.after(MILLISECOND);
            if is_on_cpu {
                self.tell(Fact::Sample {
                    stack: 0,
                    sample: Sample { kind: SampleKind::User, call: None, weight: 1 },
                    sp: 0,
                });
            }
            if so_far % 5 == 0 {
                self.tell(Fact::StillPolling { id: 7, length: so_far * MILLISECOND });
            }
        }
        self
    }

    fn blamed_tasks(&self) -> Vec<(&'static str, Vec<TaskId>)> {
        let findings = Diagnosis::of(self.snapshot()).findings.into_iter();
        findings
            .filter(|finding| !finding.tasks.is_empty())
            .map(|Finding { kind, tasks, .. }| (kind.name(), tasks))
            .collect()
    }
}

#[test]
fn only_a_sleep_on_a_worker_in_the_tasks_own_code_blocks() {
    let blamed = |is_async, frames: &[_]| {
        let mut story = Story::with_tokio();
        story
            .tell(Fact::InTask { id: 7, is_async })
            .sleeps_in(nr::CLOCK_NANOSLEEP, 30 * MILLISECOND, frames)
            .blamed_tasks()
    };
    let block_on = ("/app", "tokio::runtime::handle::Handle::block_on");
    assert_eq!(blamed(true, &[HANDLER, POLL, block_on]), [("blocking-in-async", vec![7])]);
    assert_eq!(blamed(false, &[HANDLER, POLL]), []);
    assert_eq!(blamed(true, &[HANDLER, block_on, POLL]), []);
    assert_eq!(blamed(true, &[("/app", "tokio::runtime::time::Driver::park"), HANDLER, POLL]), []);
}

#[test]
fn a_lookup_of_a_name_is_told_by_its_stack() {
    let mut story = Story::with_tokio();
    story.tell(Fact::InTask { id: 7, is_async: true }).sleeps_in(
        nr::POLL,
        60 * MILLISECOND,
        &[("/lib/libc.so.6", "getaddrinfo"), HANDLER, POLL],
    );
    assert!(
        Diagnosis::of(story.snapshot()).findings[0]
            .message
            .starts_with("app::handler looks up a name")
    );
}

#[test]
fn brief_sleeps_count_only_where_they_are_a_good_part_of_the_run() {
    let blamed = |rest| {
        let mut story = Story::with_tokio();
        for _ in 0..100 {
            story
                .tell(Fact::InTask { id: 7, is_async: true })
                .sleeps_in(nr::ACCEPT, MILLISECOND, &[HANDLER, POLL])
                .after(rest);
        }
        story.blamed_tasks().len()
    };
    assert_eq!([blamed(MILLISECOND), blamed(100 * MILLISECOND)], [1, 0]);
}

#[test]
fn a_poll_is_long_only_by_its_time_on_a_cpu() {
    assert_eq!(Story::with_tokio().polls_for(60, true).blamed_tasks(), [("long-poll", vec![7])]);
    assert_eq!(Story::with_tokio().polls_for(60, false).blamed_tasks(), []);
    let mut story = Story::with_tokio();
    for _ in 0..100 {
        story.polls_for(10, true);
    }
    assert_eq!(story.blamed_tasks(), []);
}

fn two_locks_in_two_orders() -> Story {
    let mut story = Story::with_tokio();
    story
        .task_waits((1, 0), &[(WaitKind::Mutex, 0xb0)], &[0xa0])
        .task_waits((2, 0), &[(WaitKind::Mutex, 0xa0)], &[0xb0])
        .census();
    story
}

#[test]
fn a_cycle_takes_two_censuses_and_outlasts_its_tasks_and_a_dump() {
    let mut story = two_locks_in_two_orders();
    assert_eq!(story.blamed_tasks(), []);
    assert_eq!(story.census().blamed_tasks(), [("task-deadlock", vec![1, 2])]);

    let mut dump = Model::new(ModelOptions::report(0), ());
    story.model.summarize(&mut dump).unwrap();
    assert_eq!(Diagnosis::of(dump.snapshot()).findings[0].tasks, [1, 2]);

    story.tell(Fact::TaskGone { id: 1 }).tell(Fact::TaskGone { id: 2 }).census();
    assert_eq!(story.blamed_tasks().len(), 1);
}

#[test]
fn a_cycle_that_a_task_moves_out_of_is_none() {
    let mut story = two_locks_in_two_orders();
    story
        .census()
        .task_waits((2, 0), &[(WaitKind::Mutex, 0xa0), (WaitKind::Timer, 0)], &[0xb0])
        .census()
        .census();
    assert_eq!(story.blamed_tasks(), []);
}

#[test]
fn tasks_leak_if_they_pile_up_steadily_and_neither_end_nor_serve_a_connection() {
    let leaks = |on, with_sockets: bool, lifetime: u64, rounds: u64| {
        let mut story = Story::with_tokio();
        for round in 0..10 {
            for id in (1..=40).map(|id| 100 * round + id).filter(|_| round < rounds) {
                story.task_waits((id, 0), &[(on, 0)], &[]);
                if with_sockets {
                    story.task_waits((id + 50, 1), &[(WaitKind::Socket, 0)], &[]);
                }
                if let Some(id) = id.checked_sub(100 * lifetime) {
                    story.tell(Fact::TaskGone { id });
                }
            }
            story.census();
        }
        story.blamed_tasks().len()
    };
    assert_eq!(leaks(WaitKind::Channel, false, 99, 10), 1);
    assert_eq!(leaks(WaitKind::Socket, false, 99, 10), 0);
    assert_eq!(leaks(WaitKind::Channel, true, 99, 10), 0);
    assert_eq!(leaks(WaitKind::Timer, false, 6, 10), 0);
    assert_eq!(leaks(WaitKind::Channel, false, 99, 3), 0);
}

#[test]
fn a_loss_leaves_a_thread_with_no_task() {
    let mut story = Story::with_tokio();
    story.tell(Fact::InTask { id: 7, is_async: true });
    story.model.record(&Record::global(story.ts, Fact::Lost { count: 1, vital: false })).unwrap();
    assert_eq!(
        story.sleeps_in(nr::CLOCK_NANOSLEEP, 30 * MILLISECOND, &[HANDLER, POLL]).blamed_tasks(),
        []
    );
}

#[test]
fn tasks_whose_deadline_is_past_the_end_are_no_leak_unless_it_is_as_good_as_never() {
    const HOUR: Nanos = 3_600_000 * MILLISECOND;
    let is_leak = |timeout_of: fn(TaskId) -> Option<Nanos>| {
        let mut story = Story::with_tokio();
        for id in 1..=200 {
            let waits = Some(vec![TaskWait { kind: WaitKind::Timer, target: None, stack: None }]);
            let (state, holds, timeout) = (TaskState::Idle, Vec::new(), timeout_of(id));
            let task =
                FoundTask { id, future: 0, state, waits, holds, timeout, ..FoundTask::default() };
            story.tell(Fact::TaskFound(Box::new(task)));
            if id % 20 == 0 {
                story.census();
            }
        }
        story.blamed_tasks().iter().any(|&(kind, _)| kind == "task-leak")
    };
    assert!(!is_leak(|_| Some(HOUR)));
    assert!(is_leak(|_| None));
    assert!(is_leak(|_| Some(1000 * HOUR)));
    assert!(is_leak(|id| (id % 2 == 0).then_some(HOUR)));
}

#[test]
fn a_wait_that_is_not_known_is_not_called_idle() {
    let mut story = Story::with_tokio();
    let (state, holds) = (TaskState::Idle, Vec::new());
    let task = FoundTask {
        id: 1,
        future: 0,
        state,
        waits: None,
        holds,
        timeout: None,
        ..FoundTask::default()
    };
    let all = story.tell(Fact::TaskFound(Box::new(task))).census().snapshot().analyses.tasks;
    assert_eq!([&all.tasks[0].doing(), &all.futures[0].waiting[0].on], ["unknown"; 2]);
}
