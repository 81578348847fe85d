//! Live async tasks, or their futures, and all that is known of the selected one.

use std::cmp::Reverse;

use rustc_hash::FxHashSet;
use tracer_analysis::analyses::tasks::{AsyncSnapshot, FutureRow, TaskFigures, TaskRow};
use tracer_analysis::model::ThreadFilter;
use tracer_record::units::Count;
use tracer_record::{Nanos, Pid, TaskId};

use super::Room;
use super::detail::{field, histogram, list};
use super::text::*;
use crate::top::feed::Frame;
use crate::top::state::Tasks;

const DETAIL_LINES: usize = 7;

#[derive(Clone, Copy)]
enum Item<'a> {
    Task(&'a TaskRow),
    Future(&'a FutureRow),
}

impl<'a> Item<'a> {
    fn figures(self) -> (&'a TaskFigures, Option<Nanos>) {
        match self {
            Self::Task(task) => (&task.figures, Some(task.age_ns)),
            Self::Future(future) => (&future.figures, future.oldest_ns),
        }
    }

    fn is_among(self, blamed: &FxHashSet<(Pid, TaskId)>) -> bool {
        match self {
            Self::Task(task) => blamed.contains(&(task.pid, task.id)),
            Self::Future(future) => future.ids.iter().any(|&id| blamed.contains(&(future.pid, id))),
        }
    }
}

pub fn lines(frame: &Frame, filter: &ThreadFilter, state: &mut Tasks, room: Room) -> Vec<Line> {
    let all = &frame.snapshot.analyses.tasks;
    let mut items: Vec<_> = if state.is_grouped {
        all.futures.iter().map(Item::Future).collect()
    } else {
        all.tasks.iter().filter(|task| filter.matches_task(Some(task.id))).map(Item::Task).collect()
    };
    if items.is_empty() {
        return wrap("", &why_none(all), room.width, PLAIN);
    }
    let blamed = frame
        .current_findings()
        .flat_map(|finding| finding.tasks.iter().map(|&id| (finding.pid, id)))
        .collect();
    items.sort_by_cached_key(|item| {
        let (figures, age) = item.figures();
        Reverse((item.is_among(&blamed), state.order.figure(figures, age)))
    });
    if state.is_reversed {
        items.reverse();
    }

    let has_polls = all.futures.iter().any(|future| future.figures.polls.is_some());
    let row = |[mark, id, doing, age, cpu, blocked, calls, polls, queued, future]: [&str; 10]| {
        let polled = if has_polls { format!(" {polls:>5} {queued:>7}") } else { String::new() };
        let doing = pad(doing, 10);
        pad(
            &format!(
                "{mark:1}{id:>7} {doing} {age:>7} {cpu:>7} {blocked:>7} {calls:>5}{polled}  {future}"
            ),
            room.width,
        )
    };
    let (first, age) = if state.is_grouped { ("LIVE", "OLDEST") } else { ("ID", "AGE") };
    let titles =
        row(["", first, "WAITS FOR", age, "CPU", "BLOCKED", "CALLS", "POLLS", "QUEUED", "FUTURE"]);
    let mut lines = vec![totals(all, room.width), Line::styled(titles, BOLD.underlined())];
    for index in state.scroll.list(items.len(), room.less(lines.len() + DETAIL_LINES).height.max(1))
    {
        let item = items[index];
        let (id, doing, future) = match item {
            Item::Task(task) => {
                (task.id.to_string(), task.doing(), or_unknown(task.future.as_ref()))
            }
            Item::Future(future) => (
                or_unknown(future.live),
                or_unknown(future.waiting.first().map(|group| &group.on)),
                future.title(),
            ),
        };
        let (figures, age) = item.figures();
        let [age, cpu, blocked, queued] =
            [age, figures.cpu_ns, figures.blocked_ns, figures.scheduled_ns]
                .map(|time| or_unknown(time.map(duration)));
        let [calls, polls] = [figures.calls, figures.polls]
            .map(|count| or_unknown(count.map(|count| figure(count as f64))));
        let (mark, style) = if item.is_among(&blamed) { ("!", ALARM) } else { ("", PLAIN) };
        let text = row([mark, &id, &doing, &age, &cpu, &blocked, &calls, &polls, &queued, &future]);
        lines.push(Line::styled(text, if index == state.scroll.index { INVERSE } else { style }));
    }
    lines.extend(match items[state.scroll.index] {
        Item::Task(task) => task_detail(frame, task, room.width),
        Item::Future(future) => future_detail(future, room.width),
    });
    lines
}

fn why_none(all: &AsyncSnapshot) -> String {
    match all.runtimes.first() {
        None => "No tokio runtime has been seen.".into(),
        Some(runtime) => {
            match runtime.hidden_because.as_ref().or(runtime.no_census_because.as_ref()) {
                Some(why) => format!("Tasks cannot be listed: {why}."),
                None => "No task is live. g shows the futures of those that have ended.".into(),
            }
        }
    }
}

fn totals(all: &AsyncSnapshot, room: usize) -> Line {
    let parts =
        all.runtimes.iter().filter(|runtime| runtime.hidden_because.is_none()).map(|runtime| {
            let unlisted = match runtime.unlisted_tasks {
                0 => String::new(),
                count => format!(" ({count} only under g)"),
            };
            let figures = format!(
                " {} live{unlisted}, {}",
                or_unknown(runtime.live),
                Count(runtime.workers, "worker")
            );
            vec![Span::styled(format!("{}:", runtime.name), BOLD), figures.into()]
        });
    as_many_as_fit(parts, room)
}

fn task_detail(frame: &Frame, task: &TaskRow, room: usize) -> Vec<Line> {
    let mut lines = vec![rule(&task.label(), room)];
    let findings = frame
        .current_findings()
        .filter(|finding| finding.pid == task.pid && finding.tasks.contains(&task.id));
    lines.extend(findings.map(|finding| {
        field(if finding.is_fault() { "finding" } else { "note" }, finding.message.clone())
    }));
    lines.extend(task.place.iter().map(|place| field("written at", place.to_string())));
    if !task.holds.is_empty() {
        lines.push(list("holds", task.holds.iter().map(ToString::to_string), room));
    }
    for wait in task.waits.iter().flatten() {
        lines.push(field("waits for", wait.to_string()));
        lines.extend(
            wait.awaits.iter().skip(1).map(|frame| field("awaited by", frame.text.clone())),
        );
    }
    lines
}

fn future_detail(future: &FutureRow, room: usize) -> Vec<Line> {
    let mut lines = vec![rule(&future.title(), room), field("tasks seen", future.seen.to_string())];
    lines.extend(future.spawned_at.iter().map(|site| field("spawned in", site.to_string())));
    lines.extend(future.poll_time.iter().map(|times| histogram("poll time", times)));
    lines.extend(future.wake_to_poll.iter().map(|times| histogram("wake to poll", times)));
    for group in &future.waiting {
        let site =
            group.awaits.first().map_or(String::new(), |frame| format!(" in {}", frame.text));
        lines.push(field(&Count(group.tasks, "task").to_string(), format!("{}{site}", group.on)));
    }
    lines
}
