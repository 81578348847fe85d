//! Options for how events are written.

use clap::{ArgAction, Args};

use super::output::{Color, Output};
use super::select::Select;
use crate::view::{Clock, TextOptions};

#[derive(Args)]
#[command(next_help_heading = "How to show it")]
pub struct Show {
    /// Show the time of day; -tt with microseconds; -ttt as seconds since the epoch
    #[arg(short = 't', action = ArgAction::Count)]
    wall_clock: u8,
    /// Show the time since the line before
    #[arg(short = 'r', long = "relative-timestamps", conflicts_with = "wall_clock")]
    relative: bool,
    /// Show how long each call took
    #[arg(short = 'T', long = "syscall-times")]
    durations: bool,
    /// Name the traced threads whose ids a call takes or returns
    #[arg(short = 'Y')]
    pub thread_names: bool,
    /// When to use colour; auto honours NO_COLOR
    #[arg(long, value_name = "WHEN", default_value = "auto", num_args = 1)]
    color: Color,
}

impl Show {
    pub fn text_options(&self, select: &Select, output: &Output) -> TextOptions {
        let clock = match self.wall_clock {
            0 if self.relative => Clock::SincePrevious,
            0 => Clock::SinceStart,
            count @ (1 | 2) => Clock::TimeOfDay { micros: count == 2 },
            _ => Clock::Epoch,
        };
        TextOptions {
            style: select.style(),
            palette: output.palette(self.color),
            clock,
            durations: self.durations,
            stacks: select.stacks,
        }
    }
}
