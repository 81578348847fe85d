//! Turns a call into text, as strace writes it.

use super::arg::{Flow, Format, HEX};
use super::errno::{Outcome, outcome, write_failure};
use super::printer::{Layout, Printer, Text};
use super::signature::Form;
use super::table;
use crate::record::{Name, Snippets, Sysno, Tid};

pub struct Call<'a> {
    pub nr: Sysno,
    pub args: [u64; 6],
    pub entry: Snippets<'a>,
    pub exit: Option<(i64, Snippets<'a>)>,
}

#[derive(Clone, Copy)]
pub struct Style {
    pub string_limit: u32,
    pub descriptors: bool,
}

/// The text of one call. Filling it again reuses its buffers.
#[derive(Default)]
pub struct Decoded {
    args: String,
    layout: Layout,
    result: String,
    /// The names to write after these ids.
    pub tasks: Vec<(Tid, Name)>,
}

/// `restart_syscall` takes no arguments, but strace shows it with the name of the call that it
/// resumes. These made-up arguments carry that call's number to its row in the table.
pub fn restart_args(interrupted: Option<Sysno>) -> [u64; 6] {
    let Some(Sysno::Native(number)) = interrupted else { return [0; 6] };
    [0, 1, number.into(), 0, 0, 0]
}

/// The threads and processes that a call's registers and result stand for.
pub fn task_ids(nr: Sysno, args: [u64; 6], ret: Option<i64>) -> impl Iterator<Item = Tid> {
    let form = form_of(nr, &args);
    let arguments = form.args.iter().zip(args);
    let result = ret.map(|ret| (&form.result, ret as u64));
    arguments
        .chain(result)
        .filter(|&(kind, id)| matches!(kind.format, Format::Task) && id as i32 > 0)
        .map(|(_, id)| id as Tid)
}

fn form_of(nr: Sysno, args: &[u64; 6]) -> &'static Form {
    table::find(nr).map_or(&UNKNOWN, |row| row.form_for(args))
}

const UNKNOWN: Form = Form { args: &[HEX; 6], result: HEX };

impl Decoded {
    pub fn fill(&mut self, call: &Call, style: Style) {
        let form = form_of(call.nr, &call.args);
        self.args.clear();
        self.layout.arg_starts.clear();
        self.layout.split = None;
        let mut printer = Printer::new(&mut self.args, &mut self.layout, call, style, &self.tasks);
        for (kind, &value) in form.args.iter().zip(&call.args) {
            printer.next_arg().write(kind, value);
        }

        self.result.clear();
        match call.exit.map(|(ret, _)| outcome(ret)) {
            None => self.result.push('?'),
            Some(Outcome::Value(value)) => {
                Printer::new(&mut self.result, &mut Layout::default(), call, style, &self.tasks)
                    .write(&form.result.flow(Flow::Out), value as u64);
            }
            Some(Outcome::Error(errno)) => write_failure(self.result.text("-1 "), errno),
            Some(Outcome::Restart(errno)) => write_failure(self.result.text("? "), errno),
        }
    }

    pub fn args(&self) -> impl Iterator<Item = &str> {
        self.layout.args(&self.args)
    }

    /// All between the parentheses. Without an exit, outputs are shown as addresses.
    pub fn arg_text(&self) -> &str {
        &self.args
    }

    /// What stands before `<unfinished ...>`.
    pub fn entry_text(&self) -> &str {
        &self.args[..self.split()]
    }

    /// What stands after `resumed>`.
    pub fn exit_text(&self) -> &str {
        &self.args[self.split()..]
    }

    /// All after `= `.
    pub fn result(&self) -> &str {
        &self.result
    }

    fn split(&self) -> usize {
        // An argument that was omitted after the split was noted can leave it past the end.
        self.layout.split.map_or(self.args.len(), |split| split.min(self.args.len()))
    }
}
