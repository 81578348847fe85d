//! Draws each cycle: who waits for what, and who holds that, where.

use std::collections::{HashMap, HashSet};

use tracer_record::{TaskId, Tid};

use super::{Present, Sleeper, deadlock_of, first_lines, names};
use crate::findings::prelude::*;
use crate::model::Role;
use crate::model::snapshot::{Blocker, Party, Relation, ThreadCycle};

pub fn find(case: &Case<'_>, present: &Present<'_>) -> Vec<Finding> {
    let mut cycles =
        case.snapshot.cycles.iter().filter(|cycle| cycle.pid == case.process.pid).peekable();
    if cycles.peek().is_none() {
        return Vec::new();
    }
    let by_tid = present.sleepers.iter().map(|&sleeper| (sleeper.thread.tid, sleeper)).collect();
    let is_idle = |sleeper: &&Sleeper<'_>| {
        matches!(sleeper.wait.role, Some(Role::Park | Role::Channel | Role::Condvar))
            && sleeper.wait.blocked_by.is_empty()
    };
    let scene = Scene { case, by_tid, idle: present.sleepers.iter().filter(is_idle).count() };
    cycles.map(|cycle| scene.finding(cycle)).collect()
}

struct Scene<'a> {
    case: &'a Case<'a>,
    by_tid: HashMap<Tid, Sleeper<'a>>,
    idle: usize,
}

impl Scene<'_> {
    fn finding(&self, cycle: &ThreadCycle) -> Finding {
        let (mut threads, mut tasks) = (Vec::new(), Vec::new());
        for &party in &cycle.members {
            match party {
                Party::Thread(tid) => threads.extend(self.by_tid.get(&tid).copied()),
                Party::Task(id) => tasks.push(id),
            }
        }
        let members: HashSet<_> = cycle.members.iter().collect();
        let mut steps = Vec::new();
        for &sleeper in &threads {
            let within =
                sleeper.wait.blocked_by.iter().filter(|blocker| members.contains(&blocker.party));
            steps.extend(within.map(|blocker| (sleeper, blocker)));
        }
        let has = |relation| steps.iter().any(|(_, blocker)| blocker.relation == relation);

        let who = names(threads.iter().map(|sleeper| sleeper.thread.label()));
        let each_other = format!("{who} wait for each other in a cycle");
        let (what, remedy) = match &threads[..] {
            _ if !tasks.is_empty() => (
                format!(
                    "{} holds a lock across an await, and every worker that could poll it is blocked: {who}",
                    names(tasks.iter().map(|&id| self.task_label(id)))
                ),
                "drop the guard before the await, or use a lock that is made for async code, such as tokio::sync::Mutex",
            ),
            _ if steps.iter().all(|(_, blocker)| blocker.relation == Relation::Sender) => (
                if threads.len() == 1 {
                    format!("{who} waits on a channel whose other end it has itself")
                } else {
                    each_other
                },
                "in a ring of bounded channels, keep receiving while you send, or make one of them unbounded",
            ),
            [only] if only.wait.role == Some(Role::Once) => (
                format!("{who} waits for an initialiser that it is running itself"),
                "an initialiser must not use the value that it makes, however indirectly",
            ),
            [only] if only.wait.inspected.as_ref().is_some_and(|it| it.is_in_stolen_work) => (
                format!(
                    "{who} waits for a lock that it holds itself, in a job that rayon has given it meanwhile"
                ),
                "hold no lock across a parallel iterator or a join: compute first, and lock only to store the result",
            ),
            [_] => (
                format!("{who} waits for a lock that it holds itself"),
                "drop the first guard before locking again, or pass it on; a guard that is made in the head of a `match` or `if let` lives to its end",
            ),
            _ if has(Relation::Sender) => {
                (each_other, "drop the guard before waiting on the channel")
            }
            _ if has(Relation::Joined) => (
                each_other,
                "drop the guard before joining the thread, and let no two threads join each other",
            ),
            [_, _] if has(Relation::Writer) => (
                each_other,
                "a waiting writer keeps new readers out, so never take a read lock twice in one thread: pass the first guard on",
            ),
            _ => (each_other, "take the locks in one order everywhere, or hold only one at a time"),
        };

        let mut evidence =
            first_lines(steps.iter().map(|&(sleeper, blocker)| self.step(sleeper, blocker)));
        evidence.extend(tasks.iter().filter_map(|&id| self.task_wait(id)));
        evidence.extend(self.others(cycle));
        Finding {
            evidence,
            tasks,
            ..deadlock_of(self.case, !has(Relation::Sender), &threads, &what, remedy)
        }
    }

    fn step(&self, sleeper: Sleeper<'_>, blocker: &Blocker) -> String {
        let who = match blocker.party {
            Party::Thread(tid) if tid == sleeper.thread.tid => "it".into(),
            Party::Thread(tid) => {
                self.by_tid.get(&tid).map_or_else(String::new, |it| it.thread.label())
            }
            Party::Task(id) => self.task_label(id),
        };
        let place =
            blocker.stack.first().map_or(String::new(), |frame| format!(" in {}", frame.text));
        let how = match blocker.relation {
            Relation::Holder => format!(", which {who} holds{place}"),
            Relation::Reader => format!(", which {who} holds for reading{place}"),
            Relation::Writer => format!(", behind the writer {who}"),
            Relation::Sender => format!(", whose other end {who} has{place}"),
            Relation::Joined => String::new(),
        };
        sleeper.waiting() + &how
    }

    fn task(&self, id: TaskId) -> Option<&crate::analyses::tasks::TaskRow> {
        let tasks = &self.case.snapshot.analyses.tasks.tasks;
        tasks.iter().find(|task| task.pid == self.case.process.pid && task.id == id)
    }

    fn task_label(&self, id: TaskId) -> String {
        self.task(id).map_or_else(|| format!("task {id}"), |task| task.label())
    }

    fn task_wait(&self, id: TaskId) -> Option<String> {
        let wait = self.task(id)?.waits.as_ref()?.first()?;
        Some(format!("task {id} is suspended on a {wait}"))
    }

    /// They are counted and not named, since none of them is to blame.
    fn others(&self, cycle: &ThreadCycle) -> Vec<String> {
        let line = |(count, state): (usize, &str)| {
            let verb = if count == 1 { "is" } else { "are" };
            (count > 0).then(|| format!("{} {verb} {state}", Count(count as u64, "other thread")))
        };
        [(cycle.behind, "stuck behind them"), (self.idle, "merely idle")]
            .into_iter()
            .filter_map(line)
            .collect()
    }
}
