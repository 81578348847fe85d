//! The one table of system calls: it drives capture in both backends, and decoding.
