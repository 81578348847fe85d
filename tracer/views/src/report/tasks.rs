//! Async tasks by their futures, and fibers by their stacks.

use tracer_analysis::analyses::tasks::{FutureRow, RuntimeRow, TaskRow};
use tracer_record::TaskState;
use tracer_record::units::{Count, Span};

use super::{Page, Section, known, span};

const MAX_RUNTIMES: usize = 4;

impl Page<'_> {
    pub(super) fn tasks(&mut self) {
        let all = &self.snapshot().analyses.tasks;
        let is_asked_for = self.report.only.contains(&Section::Tasks);
        let visible: Vec<_> =
            all.runtimes.iter().filter(|runtime| runtime.hidden_because.is_none()).collect();
        if is_asked_for && visible.is_empty() && all.fibers.is_empty() {
            self.heading("Tasks");
            self.item("No async task or fiber was seen.");
        }
        let room = self.room(MAX_RUNTIMES);
        for runtime in visible.iter().take(room) {
            self.futures(runtime);
        }
        self.say_more(visible.len(), room);
        if (is_asked_for || !self.snapshot().chosen_tasks.is_empty()) && !all.tasks.is_empty() {
            self.live_tasks(&all.tasks);
        }
        if !all.fibers.is_empty() {
            self.heading("Fibers, by their stacks");
            let rows = all.fibers.iter().map(|fiber| {
                [
                    fiber.fiber.to_string(),
                    fiber.samples.to_string(),
                    known(fiber.calls),
                    fiber.moves.to_string(),
                    fiber.threads.join(", "),
                ]
            });
            self.table(["<fiber", "samples", "calls", "moves", "<seen on"], rows);
        }
    }

    fn futures(&mut self, runtime: &RuntimeRow) {
        let snapshot = self.snapshot();
        let process = if snapshot.processes.len() > 1 {
            format!(" of process {}", runtime.pid)
        } else {
            String::new()
        };
        let live = runtime.live.map_or("no census".into(), |live| format!("{live} live"));
        self.heading(format!(
            "Tasks{process}, by future: {live}, on {} of {}",
            Count(runtime.workers, "worker"),
            runtime.name
        ));
        let futures =
            || snapshot.analyses.tasks.futures.iter().filter(|future| future.pid == runtime.pid);
        // Each worker starts as a task, and is seen as one for a call or two.
        let is_trifle =
            |future: &&FutureRow| future.name.is_none() && future.seen <= runtime.workers;
        let rows = futures().filter(|future| !is_trifle(future)).map(|future| {
            [
                known(future.live),
                future.seen.to_string(),
                span(future.oldest_ns),
                span(future.figures.cpu_ns),
                span(future.figures.blocked_ns),
                waiting(future),
                future.title(),
            ]
        });
        self.table(["live", "seen", "oldest", "CPU", "blocked", "<waiting for", "<future"], rows);

        if let Some(poll_time) = &runtime.poll_time {
            self.heading("Polls");
            let rows = futures().filter_map(|future| {
                let (polls, waits) = (future.poll_time.as_ref()?, future.wake_to_poll.as_ref());
                Some([
                    polls.count.to_string(),
                    Span(polls.p99_ns).to_string(),
                    Span(polls.max_ns).to_string(),
                    span(waits.map(|waits| waits.p99_ns)),
                    future.title(),
                    known(future.spawned_at.as_ref()),
                ])
            });
            self.table(["polls", "p99", "longest", "queued p99", "<future", "<spawned in"], rows);
            self.histogram("poll time", poll_time);
        }
        if let Some(wake_to_poll) = &runtime.wake_to_poll {
            self.histogram("wake to poll", wake_to_poll);
        }
    }

    fn live_tasks(&mut self, tasks: &[TaskRow]) {
        self.heading("Live tasks");
        let room = self.room(super::ROWS);
        for task in tasks.iter().take(room) {
            let at_least = if task.at_least { "at least " } else { "" };
            // tokio calls a task idle whenever it is not ready to run, even if it is stuck.
            let state = match task.state {
                TaskState::Idle if task.waits.is_none() => "waiting for something unknown",
                TaskState::Idle => "waiting",
                TaskState::Scheduled | TaskState::Running => task.state.name(),
            };
            self.item(format!("{}, {at_least}{} old, {state}", task.label(), Span(task.age_ns)));
            for wait in task.waits.iter().flatten() {
                self.item(format!("    waits for {wait}"));
                for frame in wait.awaits.iter().skip(1) {
                    self.item(format!("      > {}", frame.text));
                }
            }
            for lock in &task.holds {
                self.item(format!("    holds {lock}"));
            }
        }
        self.say_more(tasks.len(), room);
    }
}

/// What a future's tasks wait for, as in `socket (98), timer (2)`.
fn waiting(future: &FutureRow) -> String {
    let mut sums: Vec<(&str, u64)> = Vec::new();
    for group in &future.waiting {
        match sums.iter_mut().find(|(on, _)| *on == group.on) {
            Some((_, tasks)) => *tasks += group.tasks,
            None => sums.push((&group.on, group.tasks)),
        }
    }
    match sums.as_slice() {
        [] => "-".into(),
        [(only, _)] => only.to_string(),
        _ => {
            sums.iter().map(|(on, tasks)| format!("{on} ({tasks})")).collect::<Vec<_>>().join(", ")
        }
    }
}
