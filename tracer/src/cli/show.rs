//! Options for how lines are written.

use clap::{ArgAction, Args};
use tracer_views::{Clock, Dialect, Precision, TextOptions, Times};

use super::logger::plain;
use super::output::{Color, Output};
use super::select::Select;

/// Where strace begins a result.
const STRACE_COLUMN: u16 = 40;

#[derive(Args)]
#[command(next_help_heading = "How to show it")]
pub struct Show {
    /// Show the time of day; -tt with microseconds; -ttt as seconds since the epoch
    #[arg(short = 't', action = ArgAction::Count)]
    wall_clock: u8,
    /// The same, as time, unix or none, and s, ms, us or ns
    #[arg(long, alias = "timestamps", value_name = "FORMAT,PRECISION", value_parser = stamps)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "time", hide_short_help = true)]
    absolute_timestamps: Option<Stamps>,
    /// Show the time since the line before
    #[arg(short = 'r', long = "relative-timestamps", value_name = "PRECISION", value_parser = precision)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "us")]
    relative: Option<Precision>,
    /// Show how long each call took
    #[arg(short = 'T', long = "syscall-times", value_name = "PRECISION", value_parser = precision)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "us")]
    durations: Option<Precision>,
    /// Show each call's number
    #[arg(short = 'n', long)]
    syscall_number: bool,
    /// Begin results no further left than this column
    #[arg(short = 'a', long, value_name = "COLUMN")]
    columns: Option<u16>,
    /// When to use colour; auto honours NO_COLOR
    #[arg(long, value_name = "WHEN", default_value = "auto", num_args = 1)]
    color: Color,
}

#[derive(Clone, Copy)]
struct Stamps(Option<(Clock, Precision)>);

impl Show {
    pub fn text_options(&self, select: &Select, output: &Output, dialect: Dialect) -> TextOptions {
        let is_annotated = dialect == Dialect::Annotated;
        let by_count = match self.wall_clock {
            0 if self.relative.is_some() || !is_annotated => None,
            0 => Some((Clock::SinceStart, Precision::Micros)),
            1 => Some((Clock::TimeOfDay, Precision::Seconds)),
            2 => Some((Clock::TimeOfDay, Precision::Micros)),
            _ => Some((Clock::Epoch, Precision::Micros)),
        };
        let clock = self.absolute_timestamps.map_or(by_count, |Stamps(clock)| clock);
        TextOptions {
            dialect,
            style: select.style(),
            palette: self.color.palette(is_annotated && output.is_terminal()),
            times: Times { clock, since_previous: self.relative, durations: self.durations },
            stacks: select.stacks,
            numbers: self.syscall_number,
            callers: select.decoding.instruction_pointer,
            result_column: self
                .columns
                .unwrap_or(if is_annotated { 0 } else { STRACE_COLUMN })
                .into(),
            dumps: select.dumps(),
        }
    }
}

fn precision(text: &str) -> Result<Precision, String> {
    match text.to_ascii_lowercase().as_str() {
        "s" => Ok(Precision::Seconds),
        "ms" => Ok(Precision::Millis),
        "us" => Ok(Precision::Micros),
        "ns" => Ok(Precision::Nanos),
        _ => Err(format!("there is no precision '{}'; write s, ms, us or ns", plain(text))),
    }
}

/// Parses `unix,ms`, or `format:unix,precision:ms`.
fn stamps(text: &str) -> Result<Stamps, String> {
    let (mut clock, mut digits) = (Some(Clock::TimeOfDay), Precision::Seconds);
    for word in text.split(',').filter(|word| !word.is_empty()) {
        match word.trim_start_matches("format:").trim_start_matches("precision:") {
            "time" => clock = Some(Clock::TimeOfDay),
            "unix" => clock = Some(Clock::Epoch),
            "none" => clock = None,
            other => digits = precision(other)?,
        }
    }
    Ok(Stamps(clock.map(|clock| (clock, digits))))
}
