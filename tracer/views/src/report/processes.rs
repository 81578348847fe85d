//! The tree of processes.

use std::cmp::Reverse;

use tracer_analysis::model::snapshot::ProcessSnapshot;
use tracer_record::code_names::file_name;
use tracer_record::units::{Bytes, Span};

use super::{Page, ROWS, known, span};

/// The start of a command says what it is. A compiler's goes on for kilobytes.
const COMMAND_WIDTH: usize = 64;
const DEEPEST_INDENT: usize = 12;

impl Page<'_> {
    pub(super) fn processes(&mut self) {
        let tree = Tree::of(&self.snapshot().processes);
        let shown = tree.longest(self.room(ROWS));
        let count = tree.processes.len();
        self.heading(if shown.len() < count {
            format!("Processes ({count}), those that took longest")
        } else {
            format!("Processes ({count})")
        });

        let width = self.room(COMMAND_WIDTH);
        let cells = |&(process, depth): &(&ProcessSnapshot, usize)| {
            let status = process
                .exit
                .signal
                .clone()
                .or(process.exit.status.map(|status| status.to_string()));
            [
                process.pid.to_string(),
                Span(process.began_ns).to_string(),
                Span(process.duration_ns).to_string(),
                span(process.alone_ns),
                span(process.running_ns),
                known(process.peak_resident_bytes.map(Bytes)),
                known(status),
                "  ".repeat(depth.min(DEEPEST_INDENT)) + &command(process, width),
            ]
        };
        self.whole_table(
            ["pid", "began", "took", "alone", "CPU", "peak", "status", "<command"],
            shown.iter().map(cells),
        );
        self.say_more(count, shown.len());
        if count > 1 {
            self.item("alone: its parent had no other child then, so in a build everything waited for it.");
        }
    }
}

fn command(process: &ProcessSnapshot, width: usize) -> String {
    let Some([program, arguments @ ..]) = process.argv.as_deref() else {
        return process.name.clone().unwrap_or_else(|| "?".into());
    };
    // A path that was not captured whole lacks its end, which is what names the program.
    let program =
        process.name.as_deref().filter(|_| program.ends_with("...")).unwrap_or(file_name(program));
    let line = std::iter::once(program)
        .chain(arguments.iter().map(String::as_str))
        .collect::<Vec<_>>()
        .join(" ");
    shortened(line, width)
}

pub(super) fn shortened(line: String, width: usize) -> String {
    match line.char_indices().nth(width) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line,
    }
}

struct Tree<'a> {
    /// The processes in order of birth, so a parent comes before its children.
    processes: Vec<&'a ProcessSnapshot>,
    parents: Vec<Option<usize>>,
}

impl<'a> Tree<'a> {
    fn of(all: &'a [ProcessSnapshot]) -> Self {
        let mut processes: Vec<_> = all.iter().collect();
        processes.sort_by_key(|process| (process.began_ns, process.pid));
        // Pids are reused, so the parent is the latest to have had that one.
        let parent_of = |index: usize| {
            processes[..index]
                .iter()
                .rposition(|earlier| Some(earlier.pid) == processes[index].parent)
        };
        let parents = (0..processes.len()).map(parent_of).collect();
        Self { processes, parents }
    }

    /// The processes that took longest and their ancestors, each with its depth and after its parent.
    fn longest(&self, room: usize) -> Vec<(&'a ProcessSnapshot, usize)> {
        let mut by_time: Vec<_> = (0..self.processes.len()).collect();
        by_time.sort_by_key(|&index| Reverse(self.processes[index].duration_ns));
        let mut is_shown = vec![false; by_time.len()];
        let mut left = room;
        for index in by_time {
            let line = std::iter::successors(Some(index), |&index| self.parents[index]);
            let missing: Vec<_> = line.take_while(|&index| !is_shown[index]).collect();
            let Some(fewer) = left.checked_sub(missing.len()) else { continue };
            left = fewer;
            for index in missing {
                is_shown[index] = true;
            }
        }

        let children = |parent, depth| {
            let is_shown = &is_shown;
            (0..is_shown.len())
                .rev()
                .filter(move |&index| is_shown[index] && self.parents[index] == parent)
                .map(move |index| (index, depth))
        };
        let mut pending: Vec<_> = children(None, 0).collect();
        let mut rows = Vec::new();
        while let Some((index, depth)) = pending.pop() {
            rows.push((self.processes[index], depth));
            pending.extend(children(Some(index), depth + 1));
        }
        rows
    }
}
