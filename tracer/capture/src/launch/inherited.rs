//! What the tracer was started with. Rust's runtime changes some of it before `main`: it ignores
//! SIGPIPE and opens `/dev/null` on closed standard descriptors. We raise the limit on
//! open files. The command must see none of this.

use std::sync::OnceLock;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

static AT_START: OnceLock<Inherited> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn capture() {
        Inherited::get();
    }
    capture
};

const SIGNALS: std::ops::RangeInclusive<i32> = 1..=64;

#[derive(Clone, Copy, Debug)]
pub struct Inherited {
    ignored: u64,
    blocked: u64,
    closed: [bool; 3],
    /// The soft limit and the hard one.
    open_files: Option<(u64, u64)>,
}

impl Inherited {
    pub fn get() -> &'static Self {
        AT_START.get_or_init(|| Self {
            ignored: SIGNALS
                .filter(|&signo| swap_handler(signo, None) == libc::SIG_IGN)
                .map(bit)
                .sum(),
            blocked: swap_mask(None),
            open_files: getrlimit(Resource::RLIMIT_NOFILE).ok(),
            // SAFETY: F_GETFD changes nothing.
            closed: [0, 1, 2].map(|fd| unsafe { libc::fcntl(fd, libc::F_GETFD) } < 0),
        })
    }

    pub fn ignores(&self, signo: i32) -> bool {
        self.ignored & bit(signo) != 0
    }

    pub fn was_closed(&self, fd: usize) -> bool {
        self.closed[fd]
    }

    /// Puts all of it back, in a child between `fork` and `execve`.
    pub(super) fn restore(&self) {
        for signo in SIGNALS {
            swap_handler(
                signo,
                Some(if self.ignores(signo) { libc::SIG_IGN } else { libc::SIG_DFL }),
            );
        }
        swap_mask(Some(self.blocked));
        if let Some((soft, hard)) = self.open_files {
            // Lowering a soft limit cannot fail.
            let _ = setrlimit(Resource::RLIMIT_NOFILE, soft, hard);
        }
        for fd in (0..3).filter(|&fd| self.was_closed(fd)) {
            // SAFETY: the child never uses its standard streams.
            unsafe { libc::close(fd as i32) };
        }
    }
}

fn bit(signo: i32) -> u64 {
    1 << (signo - 1)
}

// These two go straight to the kernel, because libc hides the signals that it uses itself.

fn swap_handler(signo: i32, handler: Option<usize>) -> usize {
    let new = handler.map(|handler| [handler, 0, 0, 0]);
    let mut old = [0usize; 4];
    // SAFETY: the kernel's `sigaction` is four words with the handler first, and a null one only queries.
    unsafe { libc::syscall(libc::SYS_rt_sigaction, signo, pointer(&new), &raw mut old, 8) };
    old[0]
}

fn swap_mask(mask: Option<u64>) -> u64 {
    let mut old = 0u64;
    // SAFETY: the kernel's signal set is one word, and a null one only queries.
    unsafe {
        libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, pointer(&mask), &raw mut old, 8)
    };
    old
}

fn pointer<T>(value: &Option<T>) -> *const T {
    value.as_ref().map_or(std::ptr::null(), std::ptr::from_ref)
}
