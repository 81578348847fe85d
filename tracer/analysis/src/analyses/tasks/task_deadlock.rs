//! Async tasks that wait for each other, through locks, channels and join handles.

use tracer_record::WaitKind;

use super::CENSUS;
use super::{TaskCycle, TaskRow, TaskWaitRow};
use crate::findings::prelude::*;

pub const RULE: Rule = Rule {
    name: "task-deadlock",
    severity: Severity::Fault,
    impact: Impact::Stops,
    one_for_each: Culprits::Parties,
    needs: &[CENSUS],
    explains: &[(Link::SameProcess, &[Kind::TaskLeak, Kind::Hang, Kind::Stuck])],
    describe: || {
        "Tasks wait for each other, through tokio's locks, bounded channels and join handles".into()
    },
    find,
};

const NAMED: usize = 4;
const MAX_EVIDENCE: usize = 12;

fn find(case: &Case<'_>) -> Vec<Finding> {
    let cycles =
        case.snapshot.analyses.tasks.cycles.iter().filter(|cycle| cycle.pid == case.process.pid);
    cycles.map(|cycle| finding(case, cycle)).collect()
}

fn finding(case: &Case<'_>, TaskCycle { members, since, behind, .. }: &TaskCycle) -> Finding {
    let mut names: Vec<_> = members.iter().take(NAMED).map(TaskRow::label).collect();
    if members.len() > NAMED {
        names.push(format!("{} more", members.len() - NAMED));
    }
    let waits = || {
        members
            .iter()
            .flat_map(|member| member.waits.iter().flatten().map(move |wait| (member, wait)))
    };
    let (verdict, remedy) = if waits().any(|(_, wait)| wait.on == WaitKind::Send) {
        (
            if members.len() == 1 {
                "waits for room in a channel that only it could empty"
            } else {
                "wait for each other"
            },
            "in a ring of bounded channels, keep receiving while you send, or make one of them unbounded",
        )
    } else if members.len() == 1 {
        (
            "waits for what it holds itself",
            "drop the first guard before locking again, or pass the guard on",
        )
    } else if waits().any(|(_, wait)| wait.on == WaitKind::Task) {
        ("wait for each other", "drop the guard before awaiting the other task")
    } else {
        (
            "wait for each other",
            "take the locks in one order everywhere, or hold only one at a time",
        )
    };
    let line = |(member, wait): (&TaskRow, &TaskWaitRow)| {
        let holder =
            members.iter().find(|other| wait.addr.is_some_and(|lock| other.holds.contains(&lock)));
        let held = holder
            .map_or(String::new(), |holder| format!(", which {} holds", holder.short_label()));
        let room = if wait.on == WaitKind::Send { "room in a " } else { "" };
        format!("{} waits for {room}{wait}{held}", member.short_label())
    };
    let mut evidence: Vec<_> = waits().take(MAX_EVIDENCE).map(line).collect();
    if *behind > 0 {
        evidence.push(format!("stuck behind that for good: {}", Count(*behind, "other task")));
    }
    Finding {
        tasks: members.iter().map(|member| member.id).collect(),
        evidence,
        stack: waits().next().map(|(_, wait)| wait.awaits.to_vec()).unwrap_or_default(),
        proven: Some(true),
        ts: Some(*since),
        ..case.finding(Kind::TaskDeadlock, format!("{} {verdict}", names.join(" and ")), remedy)
    }
}
