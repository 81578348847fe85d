//! Turns a call into text, as strace writes it.

use tracer_record::{Name, Snippets, Sysno, Tampering, Tid};

use super::arg::{Flow, HEX};
use super::errno::{Outcome, outcome, write_failure};
use super::printer::{Layout, Printer, Text};
use super::signature::Form;
use super::{Style, table};

pub struct Call<'a> {
    pub nr: Sysno,
    pub args: [u64; 6],
    pub entry: Snippets<'a>,
    pub exit: Option<(i64, Snippets<'a>)>,
    pub tampering: Tampering,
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

/// What `-Y` writes after an id.
pub fn write_task_name(out: &mut String, name: &[u8]) {
    out.task_name(name);
}

impl Call<'_> {
    /// Decodes the call for the paths and ids that it mentions, and not for its text.
    fn layout(&self) -> Layout {
        let mut decoded = Decoded::default();
        decoded.fill(self, Style { string_limit: 32, ..Style::default() });
        decoded.layout
    }

    /// The threads and processes that its arguments and its result stand for.
    pub fn task_ids(&self) -> Vec<Tid> {
        let mut ids = self.layout().tasks;
        ids.sort_unstable();
        ids.dedup();
        ids
    }

    /// For `-P`: whether the call was given one of these paths, or a descriptor of one.
    pub fn touches(&self, paths: &[Vec<u8>]) -> bool {
        let is_listed = |path: &[u8]| paths.iter().any(|listed| listed == path);
        let string = |addr| self.entry.string(addr).or_else(|| self.exit?.1.string(addr));
        let mut of_descriptors = self.entry.descriptors();
        of_descriptors.any(|path| is_listed(path.strip_suffix(b" (deleted)").unwrap_or(path)))
            || self.layout().paths.into_iter().filter_map(string).any(is_listed)
    }
}

fn form_of(nr: Sysno, args: &[u64; 6]) -> &'static Form {
    table::find(nr).map_or(&UNKNOWN, |row| row.form_for(args))
}

const UNKNOWN: Form = Form { args: &[HEX; 6], result: HEX };

impl Decoded {
    pub fn fill(&mut self, call: &Call, style: Style) {
        let form = match table::find(call.nr).filter(|_| style.is_raw) {
            Some(row) => &Form { args: &UNKNOWN.args[..row.arg_count()], ..UNKNOWN },
            None => form_of(call.nr, &call.args),
        };
        self.args.clear();
        self.layout.clear();
        let mut printer = Printer::new(&mut self.args, &mut self.layout, call, style, &self.tasks);
        for (kind, &value) in form.args.iter().zip(&call.args) {
            printer.next_arg().write(kind, value);
        }

        self.result.clear();
        match call.exit.map(|(ret, _)| outcome(ret)) {
            None => self.result.push('?'),
            Some(Outcome::Value(value)) => {
                let mut layout = Layout::default();
                Printer::new(&mut self.result, &mut layout, call, style, &self.tasks)
                    .write(&form.result.flow(Flow::Out), value as u64);
                self.layout.tasks.append(&mut layout.tasks);
            }
            Some(Outcome::Error(errno)) => write_failure(self.result.text("-1 "), errno),
            Some(Outcome::Restart(errno)) => write_failure(self.result.text("? "), errno),
        }
        self.result.text_if(call.tampering.is_injected, " (INJECTED)");
        self.result.text_if(call.tampering.is_delayed, " (DELAYED)");
    }

    pub fn args(&self) -> impl Iterator<Item = &str> {
        self.layout.args(&self.args)
    }

    /// The text between the parentheses. Without an exit, outputs are shown as addresses.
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

    /// The text after `= `.
    pub fn result(&self) -> &str {
        &self.result
    }

    fn split(&self) -> usize {
        // An argument that was omitted after the split was noted can leave it past the end.
        self.layout.split.map_or(self.args.len(), |split| split.min(self.args.len()))
    }
}
