//! What `-e inject=` has done to a call.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tampering {
    /// The call was not made, and its result is ours.
    pub is_injected: bool,
    pub is_delayed: bool,
    /// The signal that was sent as the call began, or zero.
    pub signal: u8,
}

impl Tampering {
    pub fn is_any(self) -> bool {
        self != Self::default()
    }
}
