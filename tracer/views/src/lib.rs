//! Every output: text, JSON Lines, the report, `top`, the page, Perfetto and profiles.
//!
//! A view draws the events, snapshots and findings that it is given. It may not derive a fact of its
//! own, or know where the trace comes from.

mod changes;
mod filter;
mod heap;
mod html;
mod jsonl;
mod perfetto;
pub mod profile;
pub mod report;
mod requests;
mod style;
mod summary;
mod text;
mod timeline;
pub mod top;

use std::ops::RangeInclusive;

pub use filter::{Filter, Filtered, Statuses};
pub use html::{Html, Outline};
pub use jsonl::Jsonl;
pub use perfetto::Perfetto;
pub use style::Palette;
pub use summary::{CallSummary, Column, Table};
pub use text::{Clock, Dialect, PerThread, Precision, Text, TextOptions, Times};
pub use timeline::Timeline;
use tracer_analysis::model::{Event, What};
use tracer_record::Sysno;
use tracer_syscall::abi::Platform;
use tracer_syscall::{Descriptions, Notation, Selection, Style};

pub const SIGNALS: RangeInclusive<i32> = 1..=64;

/// How calls are written.
#[derive(Clone, Debug, Default)]
pub struct CallStyle {
    /// The most bytes of a string to show, or `None` for as much as was captured.
    pub string_limit: Option<u32>,
    pub descriptors: Descriptions,
    pub names_tasks: bool,
    pub notation: Notation,
    /// The calls that are written with every field, with no struct, and in hexadecimal.
    pub unabridged: Option<Selection>,
    pub terse: Option<Selection>,
    pub raw: Option<Selection>,
    /// The platform of the trace, once that has begun.
    pub platform: Platform,
}

impl CallStyle {
    pub const DEFAULT_STRING_LIMIT: u32 = 32;

    /// A view calls this with every event, since the first says how much was captured.
    #[inline]
    fn follow(&mut self, event: &Event) {
        if let What::Begin(session) = &event.what {
            self.string_limit =
                Some(self.string_limit.unwrap_or(u32::MAX).min(session.string_limit));
            self.platform = Platform::of_or_host(&session.machine);
        }
    }

    #[inline]
    fn for_call(&self, nr: Sysno) -> Style {
        let is_in = |calls: &Option<Selection>| calls.as_ref().is_some_and(|calls| calls.has(nr));
        Style {
            is_unabridged: is_in(&self.unabridged),
            is_terse: is_in(&self.terse),
            is_raw: is_in(&self.raw),
            ..self.for_any()
        }
    }

    fn for_any(&self) -> Style {
        Style {
            string_limit: self.string_limit.unwrap_or(Self::DEFAULT_STRING_LIMIT),
            descriptors: self.descriptors,
            names_tasks: self.names_tasks,
            notation: self.notation,
            platform: self.platform,
            ..Style::default()
        }
    }
}
