//! `tracer top`: the live view of threads.
//!
//! Two threads share the work. The one that owns the model runs a [`Feed`], which makes plain
//! frames. The other keeps the latest frame and the user's choices (`state`), and draws them
//! (`screen`). They meet only in a [`Link`], so drawing costs no events and keys wait for no model.
//!
//! A lane keeps at least its last 8,192 changes of state, or fewer past 16 threads, down to 64, and
//! older time is averaged. Lanes and events trail the table by up to 100 ms, or 2 s after a spawn,
//! while their meaning arrives. CPU lanes show traced threads only, and the last 1,000 ended threads
//! are listed. With thousands of threads, frames come less often.

mod batch;
mod feed;
mod keys;
mod link;
mod pane;
mod screen;
mod state;
mod terminal;
#[cfg(test)]
mod tests;

pub use batch::Batch;
pub use feed::{Feed, Publisher};
pub use link::{Link, Origin, Stage};
pub use state::{App, Arrangement, Grouping, Order};
pub use terminal::{Display, Keyboard};
use tracer_record::Nanos;

pub const SECOND: Nanos = 1_000_000_000;
