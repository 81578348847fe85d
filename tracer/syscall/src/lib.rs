//! The one table of system calls, which drives capture in both backends, decoding and redaction.
//!
//! A call's row lists a kind for each register. A kind says both what to copy out of the program and
//! how to write it, so the two cannot drift apart. [`abi`] has what differs between architectures.
//!
//! It may not do I/O, or know of any process: all that it is given are registers and copied bytes.

pub mod abi;
mod arg;
mod call_name;
mod decode;
pub mod descriptors;
mod dump;
mod errno;
pub mod fields;
pub mod futex;
pub mod mapping;
mod names;
mod numbers;
mod plan;
mod printer;
mod public;
mod selection;
mod siginfo;
mod signal;
mod signature;
mod steps;
mod style;
mod table;
#[cfg(test)]
mod tests;

pub use call_name::{name, number};
pub use decode::{Call, Decoded, restart_args, write_task_name};
pub use dump::{DescriptorSet, Dumps};
pub use errno::{Outcome, errno_name, outcome, parse_errno, write_result};
pub use numbers::nr;
pub use plan::{CaptureSpec, MAX_SAMPLE_RATE, MAX_STRING_LIMIT, is_vital};
pub use public::{CallEnd, RegisterFilter, public_result, public_token};
pub use selection::Selection;
pub use siginfo::{signal_code_name, write_siginfo};
pub use signal::{parse_signal, signal_name};
pub use style::{Constants, Descriptions, HexStrings, Notation, Style};
pub use table::ring_operation_name;

/// A call with this result is made again, unless a signal runs a handler first.
pub const ERESTARTNOHAND: i64 = 514;
