//! What the tests of each export format have in common.

use std::ffi::OsStr;

use super::{Trace, Tracer};

/// How the threads of the `hostile_names` fixture must read.
pub const HOSTILE_NAMES: [&str; 8] = [
    r"\x1b[2J\x1b[31mred",
    r"two\x0alines",
    r#"say "hi"\\"#,
    "a) S 1 (b",
    "</script><b>x",
    r"bad\xffbyte",
    r"cut-character-\xc3",
    r#"a"} 1\x0aup{b=""#,
];

pub struct Recording(pub Vec<u8>);

impl Recording {
    pub fn of(program: impl AsRef<OsStr>, args: &[&str]) -> Self {
        Self(Tracer::ebpf("--buffer-size 64M").record(program, args).output)
    }

    pub fn export(&self, format: &str, options: &str) -> Vec<u8> {
        Tracer::new(options).replay(&["export", "--format", format], &self.0).output
    }

    pub fn events(&self, options: &str) -> Trace {
        Trace::of(Tracer::new(options).replay(&["--format", "jsonl"], &self.0))
    }

    /// Without the end of its last chunk.
    pub fn cut(&self) -> Self {
        Self(self.0[..self.0.len() - 10].to_vec())
    }
}
