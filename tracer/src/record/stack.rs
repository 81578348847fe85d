//! A thread's user stack, before and after it is unwound.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct StackSample<'a> {
    pub ip: u64,
    pub sp: u64,
    /// The frame pointer register, whatever the code uses it for.
    pub fp: u64,
    /// Memory from `sp` up.
    #[serde(serialize_with = "super::as_bytes")]
    pub bytes: &'a [u8],
}

/// One function on a stack. An inlined function has a frame of its own, with its caller's `offset`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    /// The path of the binary or library.
    pub module: Option<String>,
    /// The address as the module's own symbols count it, or the plain address if there is no module.
    pub offset: u64,
    /// Demangled, without a hash.
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub inlined: bool,
}
