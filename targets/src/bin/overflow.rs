//! Thread `deep` recurses until it overflows its 64 KiB stack. With `main`, the main thread does.
//!
//! Look for the SIGSEGV in the guard page of `deep`, then the SIGABRT that Rust's handler raises. The main thread
//! has no guard page: its fault lies in no mapping, just past the stack's rlimit.

use std::thread::Builder;

use targets::{KIB, args::Args, threads, truth, work};

fn overflow() {
    truth::thread();
    work::recurse(0);
}

fn main() {
    let mut args = Args::new("overflow [main]");
    let on_main = args.word(&["main"]).is_some();
    args.finish();

    if on_main {
        require_stack_limit();
        overflow();
    } else {
        threads::join(threads::spawn_with(
            Builder::new().name("deep".into()).stack_size(64 * KIB),
            overflow,
        ));
    }
}

/// An unlimited stack would take all the machine's memory before it overflowed.
fn require_stack_limit() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is valid for the write.
    targets::os::check(
        unsafe { libc::getrlimit(libc::RLIMIT_STACK, &mut limit) } == 0,
        "getrlimit",
    );
    if limit.rlim_cur == libc::RLIM_INFINITY {
        eprintln!("the main thread's stack is unlimited; set a limit with `ulimit -s 8192`");
        std::process::exit(1);
    }
}
