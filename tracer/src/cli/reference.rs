//! The manual's list of options, from the same definitions as `--help`.

use clap::{Arg, Command, CommandFactory};

use super::Cli;

/// What the list calls the command that has no verb.
const STREAM: &str = "plain `tracer`";

/// Such as "- `-o, --output FILE`: Write here".
fn entry(arg: &Arg) -> String {
    let short = arg.get_short().into_iter().chain(arg.get_all_short_aliases().unwrap_or_default());
    let long = arg.get_long().into_iter().chain(arg.get_all_aliases().unwrap_or_default());
    let names = short.map(|name| format!("-{name}")).chain(long.map(|name| format!("--{name}")));
    let mut usage = names.collect::<Vec<_>>().join(", ");
    let mut help = arg.get_help().map(ToString::to_string).unwrap_or_default();
    if arg.get_action().takes_values() {
        let choices: Vec<_> =
            arg.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect();
        let value = if choices.is_empty() || arg.is_hide_possible_values_set() {
            arg.get_value_names().unwrap()[0].to_string()
        } else {
            choices.join("|")
        };
        usage +=
            &if arg.is_require_equals_set() { format!("[={value}]") } else { format!(" {value}") };
        if let [default] = arg.get_default_values() {
            help += &format!(" [default: {}]", default.display());
        }
    }
    format!("- `{usage}`: {help}\n")
}

fn entries(command: &Command) -> Vec<String> {
    command.get_arguments().filter(|arg| !arg.is_positional()).map(entry).collect()
}

/// An option that several verbs share is listed once, under all their names.
#[test]
fn the_reference_has_every_option() {
    let root = Cli::command();
    let mut verbs = vec![(STREAM.to_owned(), entries(&root))];
    verbs.extend(root.get_subcommands().map(|it| (format!("`{}`", it.get_name()), entries(it))));

    let mut sections: Vec<(Vec<&str>, String)> = Vec::new();
    for entry in verbs.iter().flat_map(|(_, entries)| entries) {
        let takers = verbs.iter().filter(|(_, entries)| entries.contains(entry));
        let takers: Vec<_> = takers.map(|(verb, _)| verb.as_str()).collect();
        match sections.iter_mut().find(|(verbs, _)| *verbs == takers) {
            Some((_, list)) if list.contains(entry) => {}
            Some((_, list)) => *list += entry,
            None => sections.push((takers, entry.clone())),
        }
    }
    sections.sort_by_key(|(verbs, _)| std::cmp::Reverse(verbs.len()));
    let text: String = sections
        .iter()
        .map(|(verbs, list)| format!("### For {}\n\n{list}\n", verbs.join(", ")))
        .collect();
    crate::manual::assert_generated("options", &text);
}
