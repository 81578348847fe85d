//! What concerns ptrace alone: its own stops, its seccomp filter, and users without privileges.

mod restart;
mod seccomp;
mod stops;
mod unprivileged;
