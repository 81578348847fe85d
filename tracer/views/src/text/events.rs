//! The words for every kind of event but a call, which the timelines use too.

use std::borrow::Cow;
use std::fmt::Write as _;

use tracer_analysis::model::{About, Backtrace, Event, Site, Summary, What};
use tracer_record::escape::Escaped;
use tracer_record::units::Count;
use tracer_record::{Access, Ending, FoundState, RingOperation, SwitchReason, TaskStep};
use tracer_syscall::{self as syscall, Style};

pub fn write_task_or_fiber(note: &mut String, event: &Event) {
    let Some(who) = &event.who else { return };
    let comma = if note.is_empty() { "" } else { "; " };
    // Writing to a String cannot fail.
    let _ = match (who.task_id(), who.fiber) {
        _ if matches!(
            event.what,
            What::TaskStep { step: TaskStep::Poll | TaskStep::PollEnd, .. }
        ) =>
        {
            Ok(())
        }
        (Some(id), _) => write!(note, "{comma}task {id}"),
        (None, Some(stack)) => write!(note, "{comma}fiber {stack:#x}"),
        (None, None) => Ok(()),
    };
}

pub fn write_stack(lines: &mut String, backtrace: &Backtrace) {
    for frame in &backtrace.frames {
        let module = Escaped(frame.module.as_deref().unwrap_or_default().as_bytes());
        // Writing to a String cannot fail.
        let _ = writeln!(lines, " > {module}({}) [{:#x}]", Site(frame), frame.offset);
    }
    if backtrace.is_cut {
        lines.push_str(" > ... the outer callers could not be found\n");
    }
}

/// Every kind of event but a call, without its note.
pub fn write_other(line: &mut String, event: &Event) {
    write_other_as(line, event, Style::default());
}

pub fn write_other_as(line: &mut String, event: &Event, style: Style) {
    // Writing to a String cannot fail.
    let _ = match (&event.what, &event.about) {
        (What::Spawn, About::Spawn(spawn)) => {
            write!(line, "{} {}", if spawn.is_thread() { "spawn" } else { "fork" }, spawn.child)
        }
        (What::Found(FoundState::Blocked), _) => line.write_str("found blocked"),
        (What::Found(_), _) => line.write_str("found running"),
        (What::Rename { .. }, _) => line.write_str("renamed"),
        (What::Exec { path }, _) => write!(line, "exec {}", Escaped(path)),
        (&What::End { status }, _) if libc::WIFSIGNALED(status) => {
            let core = if libc::WCOREDUMP(status) { " (core dumped)" } else { "" };
            write!(line, "+++ killed by {}{core} +++", syscall::signal_name(libc::WTERMSIG(status)))
        }
        (&What::End { status }, _) => {
            write!(line, "+++ exited with {} +++", libc::WEXITSTATUS(status))
        }
        (What::Released, _) => line.write_str("+++ gained privileges, and is no longer traced +++"),
        (What::SwitchOut { cpu, reason, .. }, _) => {
            write!(line, "sched_switch out cpu={cpu} {}", reason_name(*reason))
        }
        (What::SwitchIn { cpu, .. }, _) => write!(line, "sched_switch in cpu={cpu}"),
        (What::Wake { by: Some(by), .. }, _) => write!(line, "sched_wakeup by {by}"),
        (What::Wake { .. }, _) => line.write_str("sched_wakeup"),
        (What::Ring(operation), _) => write_ring_operation(line, operation),
        (What::Signal { info, by, .. }, _) => {
            let parties = [by, &event.who].into_iter().flatten().filter(|_| style.names_tasks);
            let names: Vec<_> = parties.filter_map(|who| Some((who.tid, who.name()?))).collect();
            line.extend(["--- ", &syscall::signal_name(info.signo()), " "]);
            syscall::write_siginfo(line, info, style, &names);
            line.write_str(" ---")
        }
        (&What::Fault { addr, access, kind }, _) => {
            let _ = write!(line, "page_fault {addr:#x}");
            for word in
                [access.map(access_name), kind.map(|kind| kind.name())].into_iter().flatten()
            {
                line.extend([" ", word]);
            }
            Ok(())
        }
        (What::TaskStep { step, task, .. }, _) => write!(line, "{} {task}", step.name()),
        (&What::Lost { count }, _) => write!(line, "!!! lost {} !!!", Count(count, "event")),
        (&What::Finish(summary), _) => write!(line, "!!! {} !!!", incomplete(summary)),
        _ => Ok(()),
    };
}

fn write_ring_operation(line: &mut String, operation: &RingOperation) -> std::fmt::Result {
    let &RingOperation { fd, is_registered, user_data, is_submission, .. } = operation;
    let step = if is_submission { "submit" } else { "complete" };
    write!(line, "io_uring {step} {}", ring_operation_name(operation))?;
    if fd >= 0 {
        write!(line, " {}={fd}", if is_registered { "registered_file" } else { "fd" })?;
    }
    write!(line, " user_data={user_data:#x}")?;
    if !is_submission {
        line.push_str(" = ");
        syscall::write_result(line, operation.result.into());
    }
    Ok(())
}

pub fn ring_operation_name(operation: &RingOperation) -> Cow<'static, str> {
    let name = syscall::ring_operation_name(operation.opcode);
    name.map_or_else(|| format!("OP_{}", operation.opcode).into(), Cow::from)
}

/// What every text view says of a trace that is not complete.
pub fn incomplete(Summary { lost, ending }: Summary) -> String {
    let cut = if ending == Ending::Cut { ", and it is cut short or damaged" } else { "" };
    format!("the trace is incomplete: {} lost{cut}", Count(lost, "event"))
}

pub fn reason_name(reason: SwitchReason) -> &'static str {
    match reason {
        SwitchReason::Preempted => "preempted",
        SwitchReason::Blocked | SwitchReason::Uninterruptible => "blocked",
        SwitchReason::Exited => "exited",
        SwitchReason::Observed => "tracer",
    }
}

pub fn access_name(access: Access) -> &'static str {
    match access {
        Access::Read => "read",
        Access::Write => "write",
        Access::Execute => "execute",
    }
}
