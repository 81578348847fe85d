//! The `.partial` file that an output is written to until it is whole.
//!
//! A failure drops the draft, which removes it. But a signal that kills the tracer runs no
//! destructor, nor does an `exit` from another thread. So each draft is also listed where a signal
//! handler and an exit handler can find it, to remove it and say so.

use std::ffi::CString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;
use std::sync::Once;
use std::sync::atomic::{AtomicPtr, Ordering};

use anyhow::{Context, Result};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction};
use tempfile::TempPath;
use tracer_capture::interrupt::say_without_blocking;
use tracer_capture::launch::Inherited;
use tracer_record::escape::Escaped;

/// There are two drafts at most, for `-o` and `--record`. Entries are never freed, since a handler
/// on another thread may be reading one.
static CLEANUPS: [AtomicPtr<Cleanup>; 2] = [const { AtomicPtr::new(null_mut()) }; 2];

/// What to do about one draft at a sudden end, prepared beforehand as a handler cannot allocate.
struct Cleanup {
    remove: Option<CString>,
    message: String,
}

pub struct Draft {
    file: TempPath,
    pub destination: PathBuf,
    cleanup_slot: CleanupSlot,
}

/// A slot of [`CLEANUPS`], which is cleared when this is dropped.
struct CleanupSlot(Option<&'static AtomicPtr<Cleanup>>);

impl Draft {
    pub fn new(file: TempPath, destination: PathBuf) -> io::Result<Self> {
        install_handlers();
        let free = CLEANUPS.iter().find(|slot| slot.load(Ordering::Relaxed).is_null());
        let cleanup_slot = CleanupSlot(free);
        cleanup_slot.set(Cleanup {
            remove: Some(CString::new(file.as_os_str().as_bytes())?),
            message: format!("tracer: interrupted, so {} was not written\n", escaped(&destination)),
        });
        Ok(Self { file, destination, cleanup_slot })
    }

    /// Keeps the draft if a signal ends the tracer, as suits the recording of a live run, which cannot
    /// be made again.
    pub fn keep_if_interrupted(&self) {
        let message = format!("tracer: interrupted; {}\n", kept_in(&self.file));
        self.cleanup_slot.set(Cleanup { remove: None, message });
    }

    pub fn keep(self) {
        if let Ok(kept) = self.file.keep() {
            log::warn!("{}", kept_in(&kept));
        }
    }

    pub fn replace_destination(self) -> Result<()> {
        let outcome = self.file.persist(&self.destination);
        outcome.with_context(|| format!("cannot replace {}", self.destination.display()))
    }

    pub fn create_destination(self) -> Result<()> {
        let outcome = self.file.persist_noclobber(&self.destination);
        outcome.with_context(|| format!("cannot create {}", self.destination.display()))
    }
}

fn escaped(path: &Path) -> Escaped<'_> {
    Escaped(path.as_os_str().as_bytes())
}

fn kept_in(path: &Path) -> String {
    format!("the existing file is untouched, and what was recorded is in {}", escaped(path))
}

impl CleanupSlot {
    fn set(&self, cleanup: Cleanup) {
        if let Some(slot) = self.0 {
            slot.store(Box::into_raw(Box::new(cleanup)), Ordering::Release);
        }
    }
}

impl Drop for CleanupSlot {
    fn drop(&mut self) {
        if let Some(slot) = self.0 {
            slot.store(null_mut(), Ordering::Release);
        }
    }
}

/// A live trace blocks these signals and ends in good order, so the handler never runs during one.
fn install_handlers() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        let signals = [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM];
        let all: SigSet = signals.into_iter().collect();
        let action = SigAction::new(SigHandler::Handler(clean_up_and_die), SaFlags::empty(), all);
        for signal in signals {
            if !Inherited::get().ignores(signal as i32) {
                // SAFETY: the handler makes only async-signal-safe calls. With a valid signal, this
                // cannot fail.
                let _ = unsafe { sigaction(signal, &action) };
            }
        }
        // SAFETY: the function is static, and needs nothing that is torn down before it runs.
        unsafe { libc::atexit(clean_up) };
    });
}

extern "C" fn clean_up() {
    for slot in &CLEANUPS {
        // SAFETY: a slot is null or points to a leaked `Cleanup`, which is never changed.
        let Some(cleanup) = (unsafe { slot.swap(null_mut(), Ordering::Acquire).as_ref() }) else {
            continue;
        };
        if let Some(path) = &cleanup.remove {
            // SAFETY: the path is terminated.
            if unsafe { libc::unlink(path.as_ptr()) } != 0 {
                // The draft has just been put in place.
                continue;
            }
        }
        say_without_blocking(cleanup.message.as_bytes());
    }
}

extern "C" fn clean_up_and_die(signo: i32) {
    clean_up();
    // SAFETY: the default action runs no code of ours.
    unsafe { libc::signal(signo, libc::SIG_DFL) };
    // The signal is blocked while its handler runs, and kills us as that returns.
    let _ = Signal::try_from(signo).and_then(raise);
}
