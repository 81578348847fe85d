//! The tracer's own messages, on standard error.

use std::io::Write;

use log::{Level, LevelFilter, Log, Metadata, Record};

struct Stderr;

pub fn install() {
    // Only a second logger would be refused.
    let _ = log::set_logger(&Stderr);
    log::set_max_level(LevelFilter::Info);
}

pub fn set_verbosity(verbose: bool, quiet: bool) {
    log::set_max_level(if verbose {
        LevelFilter::Debug
    } else if quiet {
        LevelFilter::Warn
    } else {
        LevelFilter::Info
    });
}

impl Log for Stderr {
    /// aya's own messages are about relocations and the like, and its failures come back as errors.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        !metadata.target().starts_with("aya")
            || (metadata.level() <= Level::Warn && log::max_level() >= Level::Debug)
    }

    fn log(&self, record: &Record<'_>) {
        if self.enabled(record.metadata()) {
            let origin = if record.target().starts_with("probes") { "probes: " } else { "" };
            // With standard error gone there is nowhere to say so.
            let _ = std::io::stderr()
                .write_all(format!("tracer: {origin}{}\n", record.args()).as_bytes());
        }
    }

    fn flush(&self) {}
}
