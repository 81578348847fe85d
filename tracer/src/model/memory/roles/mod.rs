//! One rule a file. A role comes from a relation between events, never from a size: the same
//! 1,052,672 bytes can be a thread's stack, a fiber's, or a malloc block.

pub mod allocator;
pub mod alt_stack;
pub mod arena;
pub mod fiber;
pub mod image;
pub mod main_stack;
pub mod malloc_block;
pub mod stack;
pub mod tls;
