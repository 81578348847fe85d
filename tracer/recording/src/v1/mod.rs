//! Format 1, which has no tags and no lengths. Nothing outside this folder knows its types.

mod schema;
mod upgrade;

pub use upgrade::Upgrade;
