//! The times that a line begins with, and a call's duration.

use std::fmt::Write as _;

use tracer_record::{Nanos, Session};

const SECOND: Nanos = 1_000_000_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Precision {
    Seconds,
    Millis,
    #[default]
    Micros,
    Nanos,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    SinceStart,
    TimeOfDay,
    Epoch,
}

/// The times that a line shows. Each is `None` if it is not shown.
#[derive(Clone, Copy, Debug, Default)]
pub struct Times {
    pub clock: Option<(Clock, Precision)>,
    pub since_previous: Option<Precision>,
    pub durations: Option<Precision>,
}

impl Times {
    pub const SINCE_START: Self = Self {
        clock: Some((Clock::SinceStart, Precision::Micros)),
        since_previous: None,
        durations: None,
    };
}

#[derive(Default)]
pub struct Stamper {
    /// The wall clock at time zero, and its zone.
    started: Nanos,
    utc_offset: i32,
    previous: Option<Nanos>,
}

impl Stamper {
    pub fn begin(&mut self, session: &Session) {
        self.started = session.started;
        self.utc_offset = session.utc_offset;
    }

    /// The seconds since the line before take at least `width` columns.
    pub fn write(&mut self, line: &mut String, ts: Nanos, times: Times, width: usize) {
        let gap = ts.saturating_sub(self.previous.replace(ts).unwrap_or(ts));
        let wall = self.started.saturating_add(ts);
        // Writing to a String cannot fail.
        match times.clock {
            Some((Clock::SinceStart, precision)) => write_seconds(line, ts, precision),
            Some((Clock::Epoch, precision)) => write_seconds(line, wall, precision),
            Some((Clock::TimeOfDay, precision)) => {
                let of_day =
                    ((wall / SECOND) as i64 + i64::from(self.utc_offset)).rem_euclid(86_400);
                let _ =
                    write!(line, "{:02}:{:02}:{:02}", of_day / 3600, of_day / 60 % 60, of_day % 60);
                write_fraction(line, wall, precision);
            }
            None => {}
        }
        if let Some(precision) = times.since_previous {
            let [open, close] = if times.clock.is_some() { [" (+", ")"] } else { ["", ""] };
            let _ = write!(line, "{open}{:width$}", gap / SECOND);
            write_fraction(line, gap, precision);
            line.push_str(close);
        }
    }
}

pub fn write_seconds(line: &mut String, time: Nanos, precision: Precision) {
    line.push_str(itoa::Buffer::new().format(time / SECOND));
    write_fraction(line, time, precision);
}

fn write_fraction(line: &mut String, time: Nanos, precision: Precision) {
    let digits = 3 * precision as usize;
    if digits > 0 {
        // The leading 1 keeps the zeros.
        line.extend([".", &itoa::Buffer::new().format(SECOND + time % SECOND)[1..=digits]]);
    }
}
