//! What the targets share: arguments, small tools, and the truth that they report of themselves.

pub mod args;
pub mod blocked;
pub mod crowd;
pub mod mapping;
pub mod measure;
pub mod os;
pub mod threads;
pub mod truth;
pub mod work;

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
