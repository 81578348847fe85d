//! `tracer top`: the live view of threads, on a screen or as plain tables.

mod live;
mod replay;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use tracer_capture::live::TracerExit;
use tracer_record::escape::Escaped;
use tracer_views::top::{
    self, App, Arrangement, Batch, Display, Feed, Grouping, Keyboard, Link, Order, Publisher,
};

use super::kind::Allow;
use super::logger;
use super::output::{Access, Color, Output, Standard};
use super::select::{Select, Threads};
use super::subject::{self, Needs, Subject};

const SCREEN_INTERVAL: Duration = Duration::from_millis(250);
const BATCH_INTERVAL: Duration = Duration::from_secs(1);
/// How long a key press may wait while there is nothing else to do.
const IDLE_POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Args)]
pub struct Top {
    /// Print a plain table at each interval, as is done when there is no terminal
    #[arg(long)]
    batch: bool,
    /// Write those tables here
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The time between updates [default: 250ms, or 1s for --batch]
    #[arg(long, value_name = "TIME", value_parser = interval)]
    interval: Option<Duration>,
    /// The order of the rows
    #[arg(long, value_name = "ORDER", default_value = "activity")]
    sort: Order,
    /// One row for all threads of a name or process
    #[arg(long, value_name = "WHAT", default_value = "none")]
    group_by: Grouping,
    #[command(flatten)]
    allow: Allow,
    #[command(flatten)]
    threads: Threads,
    /// When to use colour on the screen; auto honours NO_COLOR
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    color: Color,
    #[command(flatten)]
    subject: Subject,
    #[command(flatten)]
    select: Select,
}

impl Top {
    pub fn run(self) -> Result<TracerExit> {
        self.subject.check()?;
        self.select.warn_of_filters();
        let wants_screen = !self.batch && self.output.is_none();
        match wants_screen.then(Keyboard::open).transpose()?.flatten() {
            None => self.print_tables(),
            Some(keyboard) if self.subject.is_replay() => replay::run(self, keyboard),
            Some(keyboard) => live::run(&self, keyboard),
        }
    }

    fn print_tables(&self) -> Result<TracerExit> {
        let Self { subject, select, .. } = self;
        let input = subject.input();
        let mut output =
            Output::open(self.output.as_deref(), Standard::Out, Access::Private, input.as_deref())?;
        let interval = subject::nanos(self.interval.unwrap_or(BATCH_INTERVAL));
        let mut batch = Batch::new(output.writer(), self.feed(), self.arrangement(), interval);
        let opened = subject.open(select, self.needs().keeping_clear(&output))?;
        output.publish_if_new()?;
        let exit = opened.drain(&mut batch, |_, _| ())?;
        output.publish().map(|()| exit)
    }

    fn needs(&self) -> Needs {
        Needs::summing_up(self.threads.filter())
    }

    fn feed(&self) -> Feed {
        Feed::new(self.subject.since(), self.select.style()).allowing(self.allow.allowed.clone())
    }

    fn publisher(&self, link: &Arc<Link>) -> Publisher {
        Publisher::new(self.feed(), link.clone(), self.interval.unwrap_or(SCREEN_INTERVAL))
    }

    fn arrangement(&self) -> Arrangement {
        Arrangement {
            order: self.sort,
            grouping: self.group_by,
            threads: self.threads.filter(),
            filter: String::new(),
        }
    }

    /// Has the screen up while `work` runs. The tracer's messages go to it, and are repeated after it.
    fn on_screen<T>(
        &self,
        keyboard: Keyboard,
        origin: top::Origin,
        link: &Arc<Link>,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let pane = link.clone();
        let _diverted = logger::divert(move |line| {
            pane.print(line.as_bytes());
            pane.notify(Escaped(line.trim_end().as_bytes()).to_string());
        });
        let app =
            App::new(link.clone(), origin, self.arrangement(), self.color.palette(true).enabled);
        let display = Display::start(keyboard, app)?;
        let outcome = work();
        display.close().and(outcome)
    }
}

fn interval(text: &str) -> Result<Duration, String> {
    let interval = super::values::duration(text)?;
    if interval < Duration::from_millis(50) {
        return Err("the shortest interval is 50ms".into());
    }
    Ok(interval)
}
