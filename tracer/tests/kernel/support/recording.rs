//! A recording, made live or stored, and the views of it.

use std::ffi::OsStr;
use std::path::PathBuf;

use super::{Report, Trace, Tracer};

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

    /// A recording of a program of `planted`, such as `one_hot_lock` or `one_hot_lock-healthy`.
    pub fn stored(name: &str) -> Self {
        let bytes = std::fs::read(super::listed(Self::stored_path(name)));
        Self(bytes.unwrap_or_else(|_| panic!("no {name}; `cargo xtask verify --store` records it")))
    }

    pub fn stored_path(name: &str) -> PathBuf {
        super::workspace().join(format!("tracer/tests/recordings/planted/{name}.trec"))
    }

    pub fn report(&self, options: &str) -> Report {
        Report::unfiltered(Tracer::new(options).replay(&["report", "--json"], &self.0))
    }

    /// All its Records as they are stored, but not compressed. This shows what no view prints.
    pub fn expanded(&self) -> Vec<u8> {
        const FILE_HEADER: usize = 12;
        const CHUNK_HEADER: usize = 28;
        let (mut rest, mut all) = (&self.0[FILE_HEADER..], Vec::new());
        while let Some((header, after)) = rest.split_at_checked(CHUNK_HEADER) {
            let (stored, after) =
                after.split_at(u32::from_le_bytes(header[16..20].try_into().unwrap()) as usize);
            all.extend(zstd::decode_all(stored).unwrap());
            rest = after;
        }
        all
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
