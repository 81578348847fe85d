//! A syscall and scheduler tracer that says what each event means.

mod escape;
mod record;
mod syscall;
