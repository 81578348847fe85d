//! The command line: one file a verb, and the options that they share.

mod arbiter;
mod backend_choice;
mod coverage;
mod daemon;
mod decoding;
mod descriptors;
mod doctor;
mod draft;
mod dump;
mod export;
mod gate;
mod generate;
mod kind;
mod logger;
mod opened;
mod output;
mod pipe;
mod progress;
mod qualifier;
mod qualifiers;
mod record;
mod recording;
#[cfg(test)]
mod reference;
mod report;
mod running;
mod select;
mod show;
mod strace;
mod stream;
mod subject;
mod top;
mod unmatched;
mod values;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use clap::error::ContextValue;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tracer_capture::interrupt::Interrupted;
use tracer_capture::launch::CannotRun;
use tracer_capture::live::TracerExit;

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
    /// Write a trace for Perfetto or a browser, as JSON Lines or text, or as a profile
    Export(export::Export),
    /// Say what is wrong and where the time went, or compare with an earlier run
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
    let args: Vec<_> = std::env::args_os().collect();
    let is_strace = strace::is_our_name(&args);
    logger::install();
    descriptors::raise_limit();
    let outcome = if is_strace {
        parse::<stream::Stream>(strace::command(), args, 1).run_as_strace()
    } else {
        run(parse(Cli::command(), args, 2))
    };
    match outcome {
        Ok(TracerExit::Status(status)) => ExitCode::from(status),
        Ok(TracerExit::Signal(signo)) => die_by(signo),
        Err(error) => {
            report(&error);
            if let Some(&Interrupted(signo)) = error.downcast_ref() {
                die_by(signo)
            } else if is_strace {
                ExitCode::FAILURE
            } else if let Some(cannot_run) = error.downcast_ref::<CannotRun>() {
                ExitCode::from(cannot_run.status())
            } else {
                ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
            }
        }
    }
}

/// Parses the arguments, or exits with `status` on a mistake.
fn parse<T: FromArgMatches>(mut command: clap::Command, args: Vec<OsString>, status: i32) -> T {
    let parsed =
        strace::parse(&mut command, args).and_then(|matches| T::from_arg_matches(&matches));
    parsed.unwrap_or_else(|error| {
        let error = with_plain_quotes(error);
        // With standard error gone there is nowhere to say so.
        let _ = error.print();
        std::process::exit(if error.exit_code() == 0 { 0 } else { status })
    })
}

/// clap quotes a mistaken argument as it is, and a glob can make that any file's name.
fn with_plain_quotes(mut error: clap::Error) -> clap::Error {
    let context: Vec<_> = error.context().map(|(kind, value)| (kind, value.clone())).collect();
    for (kind, value) in context {
        if let ContextValue::String(quoted) = value
            && logger::plain(&quoted) != quoted
        {
            error.insert(kind, ContextValue::String(logger::plain(&quoted)));
            // Its tip would quote the argument again.
            error.remove(clap::error::ContextKind::Suggested);
        }
    }
    error
}

fn report(error: &anyhow::Error) {
    // Whoever closed the pipe has read all that they wanted.
    if output::is_broken_pipe(error) {
        return;
    }
    if let Some(shortage) = descriptors::explain_shortage(error) {
        log::error!("{shortage}");
    } else if error.is::<aya::programs::ProgramError>() {
        // The verifier's log is the one message whose line breaks are meant.
        for line in format!("{error:#}").lines() {
            log::error!("{line}");
        }
    } else {
        log::error!("{error:#}");
    }
}

fn run(cli: Cli) -> Result<TracerExit> {
    if let Some(generated) = cli.generate {
        return generated.write(Cli::command()).map(|()| TracerExit::Status(0));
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
