//! `-e` and its long forms, as one list.

use clap::{Arg, ArgAction, ArgMatches, Args, Command, Error, FromArgMatches};

use super::qualifier::{LONG_OPTIONS, Qualifier};

const HELP: &str = "`trace=SET` or just `SET`: names, /REGEX, !SET, all, none, or classes such as %file, \
    %desc, %network, %memory, %process, %signal, %futex, %sched and %fault. Also `signal=`, `status=`, \
    `inject=`, `fault=`, `read=`, `write=`, `raw=`, `abbrev=`, `verbose=` and `decode-fds=`";

/// The qualifiers in order, of which the last of each kind counts, as in strace. A long option
/// overrules `-e`.
#[derive(Default)]
pub struct Qualifiers(Vec<Qualifier>);

impl Qualifiers {
    pub fn all(&self) -> &[Qualifier] {
        &self.0
    }
}

/// The value of the last qualifier of one kind.
macro_rules! last {
    ($qualifiers:expr, $kind:ident) => {
        $qualifiers.all().iter().rev().find_map(|qualifier| match qualifier {
            $crate::cli::qualifier::Qualifier::$kind(value) => Some(value.clone()),
            _ => None,
        })
    };
}
pub(super) use last;

fn long_option(name: &'static str, help: &'static str) -> Arg {
    let parse = move |set: &str| Qualifier::named(name, set);
    let option = Arg::new(name).long(name).value_name("SET").help(help).value_parser(parse);
    option.action(ArgAction::Append).hide_short_help(true)
}

impl Args for Qualifiers {
    fn augment_args(command: Command) -> Command {
        let short = Arg::new("qualifier").short('e').value_name("EXPR").help(HELP);
        let descriptors =
            long_option("decode-fds", "What -y and -yy show: path, dev, socket, pidfd");
        command
            .arg(short.value_parser(Qualifier::parse).action(ArgAction::Append))
            .args(LONG_OPTIONS.map(|(name, help)| long_option(name, help)))
            .arg(descriptors.num_args(0..=1).require_equals(true).default_missing_value("path"))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Qualifiers {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let ids = ["qualifier", "decode-fds"].into_iter().chain(LONG_OPTIONS.map(|(name, _)| name));
        Ok(Self(ids.filter_map(|id| matches.get_many(id)).flatten().cloned().collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
