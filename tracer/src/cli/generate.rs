//! `--generate`: the man page and shell completions, from the same definitions as `--help`.

use std::io::Write;

use anyhow::Result;
use clap::ValueEnum;
use clap_complete::Shell;
use clap_mangen::Man;

#[derive(Clone, Copy, ValueEnum)]
pub enum Generated {
    Man,
    Bash,
    Zsh,
    Fish,
}

const EXIT_STATUS: &str = "The launched command's, and its signal if one killed it. \
    127 if it was not found, 126 if it cannot be executed, 3 for a check that has failed, \
    2 for a mistake in the arguments, and 1 for a failure of the tracer's own.";

impl Generated {
    pub fn write(self, mut command: clap::Command) -> Result<()> {
        let mut text = Vec::new();
        match self {
            Self::Man => man(command, &mut text)?,
            Self::Bash => clap_complete::generate(Shell::Bash, &mut command, "tracer", &mut text),
            Self::Zsh => clap_complete::generate(Shell::Zsh, &mut command, "tracer", &mut text),
            Self::Fish => clap_complete::generate(Shell::Fish, &mut command, "tracer", &mut text),
        }
        Ok(std::io::stdout().write_all(&text)?)
    }
}

/// One page, on which each verb lists only the options that streaming does not have.
fn man(command: clap::Command, out: &mut Vec<u8>) -> std::io::Result<()> {
    let page = Man::new(command.clone());
    page.render_title(out)?;
    page.render_name_section(out)?;
    writeln!(
        out,
        ".SH SYNOPSIS\n.nf\n{}\n.fi",
        super::USAGE.replace("  ", "").replace("\n ", "\n").replace('-', "\\-")
    )?;
    page.render_description_section(out)?;
    page.render_options_section(out)?;
    for verb in command.get_subcommands() {
        let about = verb.get_about().map(ToString::to_string).unwrap_or_default();
        writeln!(out, ".SH \"TRACER {}\"\n{about}.", verb.get_name().to_uppercase())?;
        let is_shared = |arg: &clap::Arg| {
            command
                .get_arguments()
                .any(|known| known.get_id() == arg.get_id() && known.get_help() == arg.get_help())
        };
        let own = verb
            .get_arguments()
            .filter(|arg| !is_shared(arg))
            .map(|arg| arg.clone().help_heading(None));
        let mut options = Vec::new();
        Man::new(clap::Command::new("verb").disable_help_flag(true).args(own.map(unrelated)))
            .render_options_section(&mut options)?;
        String::from_utf8_lossy(&options)
            .lines()
            .skip_while(|line| !line.starts_with(".TP"))
            .try_for_each(|line| writeln!(out, "{line}"))?;
    }
    writeln!(out, ".SH \"EXIT STATUS\"\n{EXIT_STATUS}")
}

/// Takes away an option's ties to options that are listed elsewhere.
fn unrelated(arg: clap::Arg) -> clap::Arg {
    let reset = clap::builder::Resettable::<clap::Id>::Reset;
    arg.conflicts_with(reset.clone()).requires(reset.clone()).overrides_with(reset)
}
