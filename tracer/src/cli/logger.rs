//! The tracer's own messages, on standard error.

use std::io::Write;
use std::sync::{Mutex, MutexGuard, PoisonError};

use log::{Level, LevelFilter, Log, Metadata, Record};
use tracer_capture::interrupt::watch_write;
use tracer_record::escape::Escaped;

/// How many diverted messages are repeated afterwards.
const MAX_HELD: usize = 100;

struct Stderr;

struct Diversion {
    show: Box<dyn Fn(&str) + Send>,
    held: Vec<String>,
}

fn diversion() -> MutexGuard<'static, Option<Diversion>> {
    static DIVERSION: Mutex<Option<Diversion>> = Mutex::new(None);
    DIVERSION.lock().unwrap_or_else(PoisonError::into_inner)
}

/// While this lives, messages keep off standard error, where they would spoil a screen.
pub struct Diverted(());

pub fn divert(show: impl Fn(&str) + Send + 'static) -> Diverted {
    *diversion() = Some(Diversion { show: Box::new(show), held: Vec::new() });
    Diverted(())
}

impl Drop for Diverted {
    fn drop(&mut self) {
        let Some(ended) = diversion().take() else { return };
        for line in &ended.held {
            print(line);
        }
    }
}

fn print(line: &str) {
    // With standard error gone there is nowhere to say so.
    let _ = watch_write(|| std::io::stderr().write_all(line.as_bytes()));
}

/// Escapes what would act on a terminal or start a new line, as a file's name may. Backslashes
/// stay as they are, since parts of a message have been escaped already.
pub fn plain(message: &str) -> String {
    let parts: Vec<_> =
        message.split('\\').map(|part| Escaped(part.as_bytes()).to_string()).collect();
    parts.join("\\")
}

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
            let line = format!("tracer: {origin}{}\n", plain(&record.args().to_string()));
            let mut diversion = diversion();
            let Some(Diversion { show, held }) = &mut *diversion else { return print(&line) };
            show(&line);
            if held.len() < MAX_HELD && !held.contains(&line) {
                held.push(line);
            }
        }
    }

    fn flush(&self) {}
}
