//! The limit on open files. A trace takes a descriptor for each probe, map and perf event.

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// Raises our soft limit to the hard one. A launched command gets back the limit that we were started
/// with.
pub fn raise_limit() {
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        // If this is refused, the soft limit may still be enough.
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    }
}

/// Code that reads `/proc` takes any failure to mean that the process has gone, or that we lack a
/// capability. So a lack of descriptors has to be found out first, or it would be reported as that.
///
/// Holding a command and watching for signals take eight before `/proc` is read again, so the
/// margin is well above that.
pub fn check_spare() -> Result<()> {
    const PIPES: usize = 12;
    let spares: std::io::Result<Vec<_>> = (0..PIPES).map(|_| std::io::pipe()).collect();
    spares.map(drop).context("cannot open files")
}

/// What to say in place of `error` if descriptors ran out. That can happen at any step, and the
/// advice that goes with the step would then be wrong.
pub fn explain_shortage(error: &anyhow::Error) -> Option<String> {
    // Some libraries keep the system's error only as text.
    let is_due_to = |errno: Errno| format!("{error:#}").contains(errno.desc());
    if is_due_to(Errno::ENFILE) {
        return Some("the system has run out of open files; raise the sysctl fs.file-max".into());
    }
    let (limit, _) = getrlimit(Resource::RLIMIT_NOFILE).ok()?;
    is_due_to(Errno::EMFILE).then(|| {
        format!(
            "the limit of {limit} open files is too low for this trace; raise it with `ulimit -n`"
        )
    })
}
