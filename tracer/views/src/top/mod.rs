//! `tracer top`: the live view of threads.
//!
//! Two threads share the work. The one that owns the model runs a [`Feed`], which makes plain
//! frames. The other keeps the latest frame and the user's choices (`state`), and draws them
//! (`screen`). They meet only in a [`Link`], so drawing costs no events and keys wait for no model.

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
pub use link::{Link, Stage, Subject};
pub use state::{App, Arrangement, Grouping, Order};
pub use terminal::{Display, Keyboard};
use tracer_record::Nanos;

pub const SECOND: Nanos = 1_000_000_000;
