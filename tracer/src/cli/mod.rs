//! The command line: one file a verb, and the options that they share.

mod daemon;
mod doctor;
mod dump;
mod export;
mod generate;
mod how;
mod logger;
mod opened;
mod output;
mod progress;
mod record;
mod recording;
mod report;
mod select;
mod show;
mod strace;
mod stream;
mod subject;
mod top;
mod values;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::source::launch::CannotRun;
use crate::source::live::Verdict;

const USAGE: &str = "tracer [OPTIONS] [--] CMD [ARG]...
       tracer [OPTIONS] -p PID
       tracer [OPTIONS] --from FILE
       tracer VERB [OPTIONS] ...";

/// Traces system calls and context switches, and says what each one means.
///
/// With no verb, streams annotated events. `tracer -- top` traces the program called top.
#[derive(Parser)]
#[command(version, override_usage = USAGE, args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
#[command(
    args_override_self = true,
    disable_help_subcommand = true,
    subcommand_help_heading = "Verbs",
    arg_required_else_help = true
)]
struct Cli {
    #[command(subcommand)]
    verb: Option<Verb>,
    /// Print the man page, or completions for a shell
    #[arg(long, value_name = "KIND", exclusive = true)]
    generate: Option<generate::Generated>,
    #[command(flatten)]
    stream: stream::Stream,
}

#[derive(Subcommand)]
enum Verb {
    /// Write a recording, to be studied later or elsewhere
    Record(record::Record),
    /// Write a trace for Perfetto or a browser, or as JSON Lines or text
    Export(export::Export),
    /// Say what is wrong, then sum up threads, scheduling, locks and memory
    Report(report::Report),
    /// Watch threads as they run, wait and switch
    Top(top::Top),
    /// Keep the probes loaded: tracing without sudo, a flight recorder and metrics
    Daemon(daemon::Daemon),
    /// Save what the daemon's flight recorder holds
    Dump(dump::Dump),
    /// Say what works on this machine, and how to mend what does not
    Doctor,
}

/// A mistake in the arguments that only shows once they are put together.
#[derive(Debug)]
struct Usage(String);

impl std::fmt::Display for Usage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

/// Runs the `tracer` command with this process's arguments.
pub fn main() -> ExitCode {
    let cli =
        Cli::try_parse().unwrap_or_else(|error| strace::explain(error, &mut Cli::command()).exit());
    logger::install();
    match run(cli) {
        Ok(Verdict::Status(status)) => ExitCode::from(status),
        Ok(Verdict::Signal(signo)) => die_by(signo),
        Err(error) => {
            // Whoever closed the pipe has read all that they wanted.
            if !output::is_broken_pipe(&error) {
                log::error!("{error:#}");
            }
            ExitCode::from(
                error
                    .downcast_ref::<CannotRun>()
                    .map_or(if error.is::<Usage>() { 2 } else { 1 }, CannotRun::status),
            )
        }
    }
}

fn run(cli: Cli) -> Result<Verdict> {
    if let Some(generated) = cli.generate {
        return generated.write(Cli::command()).map(|()| Verdict::Status(0));
    }
    match cli.verb {
        None => cli.stream.run(),
        Some(Verb::Doctor) => doctor::run(),
        Some(Verb::Record(verb)) => verb.run(),
        Some(Verb::Export(verb)) => verb.run(),
        Some(Verb::Report(verb)) => verb.run(),
        Some(Verb::Top(verb)) => verb.run(),
        Some(Verb::Daemon(verb)) => verb.run(),
        Some(Verb::Dump(verb)) => verb.run(),
    }
}

/// Ends as the command did, so that a shell reports the same.
fn die_by(signo: i32) -> ExitCode {
    // SAFETY: plain calls on this process, with pointers only to a live local.
    unsafe {
        // A core of ours would only overwrite the command's.
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        libc::signal(signo, libc::SIG_DFL);
        let none: libc::sigset_t = std::mem::zeroed();
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const none, std::ptr::null_mut());
        libc::raise(signo);
    }
    ExitCode::from(128u8.wrapping_add(signo as u8))
}
