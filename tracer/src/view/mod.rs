//! Ways to show a trace. Each takes the model's events or snapshots, and knows no source.

mod filter;
mod html;
mod jsonl;
mod perfetto;
pub mod profile;
pub mod report;
mod style;
mod summary;
mod text;
mod timeline;
pub mod top;

use std::ops::RangeInclusive;

pub use filter::{Filter, Filtered};
pub use html::Html;
pub use jsonl::Jsonl;
pub use perfetto::Perfetto;
pub use style::Palette;
pub use summary::CallSummary;
pub use text::{Clock, Text, TextOptions};
pub use timeline::Timeline;

use crate::model::{Event, What};
use crate::syscall::Style;

pub const SIGNALS: RangeInclusive<i32> = 1..=64;

/// How calls are written.
#[derive(Clone, Copy, Debug, Default)]
pub struct CallStyle {
    /// `None` for as much as was captured.
    pub string_limit: Option<u32>,
    pub descriptors: bool,
}

impl CallStyle {
    pub const DEFAULT_STRING_LIMIT: u32 = 32;

    /// A view calls this with every event, since the first says how much was captured.
    #[inline]
    fn follow(&mut self, event: &Event) {
        if let What::Begin(session) = &event.what {
            self.string_limit =
                Some(self.string_limit.unwrap_or(u32::MAX).min(session.string_limit));
        }
    }

    fn for_decoder(self) -> Style {
        Style {
            string_limit: self.string_limit.unwrap_or(Self::DEFAULT_STRING_LIMIT),
            descriptors: self.descriptors,
        }
    }
}
