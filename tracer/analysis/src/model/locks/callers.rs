//! Tells a primitive by the function that waits.
//!
//! Only the innermost function that is not mere plumbing decides. An outer one may be running the
//! program's own code, into which another primitive was inlined: `Once::call` does.

use std::rc::Rc;

use tracer_record::SMALLEST_PAGE;
use tracer_record::code_names::file_name;
use tracer_syscall::futex::{Command, Wait};

use crate::model::backtrace::Backtrace;
use crate::model::frame::Frame;
use crate::model::role::Role;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Primitive {
    pub role: Role,
    pub word: Word,
    /// It is an ordinary mutex of glibc's, which notes its owner beside the word.
    pub has_owner: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Word {
    /// The wait is for the lock at this address.
    InLockAt(u64),
    /// The futex is the waiting thread's own, and says nothing of which lock this is.
    Waiters,
}

/// Rust functions, by the last two parts of their paths.
const STD: [(&str, &str, Role); 13] = [
    ("Mutex", "lock_contended", Role::Mutex),
    ("RwLock", "read_contended", Role::RwLock),
    ("RwLock", "write_contended", Role::RwLock),
    ("Condvar", "wait", Role::Condvar),
    ("Condvar", "wait_", Role::Condvar),
    ("Once", "call", Role::Once),
    ("Once", "wait", Role::Once),
    ("Barrier", "wait", Role::Barrier),
    ("Parker", "park", Role::Park),
    ("Thread", "park", Role::Park),
    ("thread", "park", Role::Park),
    ("functions", "park", Role::Park),
    ("Context", "wait_until", Role::Channel),
];

/// The functions that park through parking_lot_core, by how their paths begin.
const PARKING_LOT: [(&str, Role); 7] = [
    ("parking_lot::raw_mutex::", Role::Mutex),
    ("parking_lot::raw_rwlock::", Role::RwLock),
    ("parking_lot::condvar::", Role::Condvar),
    // From 0.13 on, a condvar is lock_api's wrapper around a raw one.
    ("parking_lot::raw_condvar::", Role::Condvar),
    ("lock_api::condvar::", Role::Condvar),
    ("parking_lot::once::", Role::Once),
    ("dashmap::lock::", Role::RwLock),
];

/// Where runtimes put an idle thread to sleep on a condvar, whose own function is often inlined.
const IDLE: [&str; 9] = [
    "rayon_core::registry::WorkerThread",
    "rayon_core::registry::ThreadBuilder",
    "crossbeam_utils::sync::parker::",
    "rayon_core::sleep::",
    "rayon_core::latch::",
    "tokio::runtime::park::",
    "tokio::runtime::scheduler::multi_thread::park::",
    "tokio::runtime::blocking::pool::",
    "tokio::loom::std::parking_lot::Condvar",
];

/// libc's functions, by how their names begin after any underscores.
const LIBC: [(&str, Role); 10] = [
    ("pthread_mutex_", Role::Mutex),
    ("pthread_rwlock_", Role::RwLock),
    ("pthread_cond_", Role::Condvar),
    ("pthread_barrier_wait", Role::Barrier),
    ("pthread_once", Role::Once),
    ("pthread_join", Role::Join),
    ("pthread_timedjoin", Role::Join),
    ("pthread_clockjoin", Role::Join),
    ("mtx_", Role::Mutex),
    ("cnd_", Role::Condvar),
];

const MALLOC: [&str; 8] =
    ["malloc", "calloc", "realloc", "free", "cfree", "int_free", "libc_malloc", "libc_free"];

fn name(frame: &Frame) -> &str {
    frame.path()
}

/// `sp` is the waiter's stack pointer.
pub fn classify(backtrace: &Backtrace, wait: &Wait, sp: u64) -> Option<Primitive> {
    let frames = backtrace.library_frames();
    let is_rust = |frame: &Rc<Frame>| {
        name(frame).contains("::") || frame.file.as_ref().is_some_and(|file| file.ends_with(".rs"))
    };
    let rust = frames.iter().position(is_rust).unwrap_or(frames.len());
    let (c_frames, rust_frames) = frames.split_at(rust);
    if c_frames.iter().all(|frame| name(frame) == "syscall") {
        let outer = &backtrace.frames[rust..];
        parking_lot(outer, wait)
            .or_else(|| standard(rust_frames, wait))
            .or_else(|| idle(outer, wait))
    } else {
        pthread(c_frames, wait, sp)
    }
}

pub fn is_within_condvar(backtrace: &Backtrace) -> bool {
    backtrace.library_frames().iter().any(|frame| name(frame).contains("Condvar"))
}

fn primitive(role: Role, word: Word) -> Primitive {
    Primitive { role, word, has_owner: false }
}

fn standard(frames: &[Rc<Frame>], wait: &Wait) -> Option<Primitive> {
    let is_passed_over = |frame: &&Rc<Frame>| {
        std_role(name(frame)).is_none() && (frame.inlined || name(frame).ends_with("::futex_wait"))
    };
    let mut outer = frames.iter().skip_while(is_passed_over);
    let function = name(outer.next()?);
    let inner = std_role(function)?;
    // Link-time optimisation can inline the program's own waits into any of these.
    let fits = match inner {
        Role::Mutex => wait.value == 2,
        // Its state, and a bit that says that threads wait. Releases of std have numbered them differently.
        Role::Once => (3..=7).contains(&wait.value),
        Role::Park | Role::Channel => wait.value == u32::MAX,
        _ => true,
    };
    let role = match inner {
        Role::Condvar if outer.any(|frame| std_role(name(frame)) == Some(Role::Barrier)) => {
            Role::Barrier
        }
        Role::Park if outer.any(|frame| is_in_a_channel(frame)) => Role::Channel,
        _ => inner,
    };
    let word = match role {
        Role::Park | Role::Channel => Word::Waiters,
        // Readers wait on a RwLock's first word, and writers on its second.
        Role::RwLock if function.ends_with("write_contended") => {
            Word::InLockAt(wait.addr.wrapping_sub(4))
        }
        _ => Word::InLockAt(wait.addr),
    };
    fits.then_some(primitive(role, word))
}

/// A lock's slow path is never inlined, so a wait that one of these makes itself is its condvar's.
/// Link-time optimisation likewise inlines the parking of a thread into its channel.
fn idle(frames: &[Rc<Frame>], wait: &Wait) -> Option<Primitive> {
    let is_passed_over =
        |frame: &&Rc<Frame>| frame.inlined || name(frame).ends_with("::futex_wait");
    let frame = frames.iter().find(|frame| !is_passed_over(frame))?;
    let function = name(frame).trim_start_matches('<');
    if wait.command != Command::WaitBitset {
        None
    } else if wait.value == u32::MAX && is_in_a_channel(frame) {
        Some(primitive(Role::Channel, Word::Waiters))
    } else {
        let is_idle = IDLE.iter().any(|path| function.starts_with(path));
        is_idle.then_some(primitive(Role::Condvar, Word::InLockAt(wait.addr)))
    }
}

fn is_in_a_channel(frame: &Frame) -> bool {
    let is_in_file = frame.file.as_ref().is_some_and(|file| file.contains("/sync/mpmc/"));
    is_in_file || ["::mpmc::", "crossbeam_channel::"].iter().any(|path| name(frame).contains(path))
}

/// One binary mixes manglings, so `a::Mutex<T>::lock` and `<a::Mutex<T>>::lock` must both match.
fn std_role(function: &str) -> Option<Role> {
    let (path, method) = function
        .trim_start_matches('<')
        .strip_prefix("std::")?
        .split("::<")
        .next()?
        .rsplit_once("::")?;
    let owner = path.split('<').next()?.trim_end_matches('>').rsplit("::").next()?;
    let is_method = |wanted: &str| {
        method
            .strip_prefix(wanted)
            .is_some_and(|rest| rest.is_empty() || rest == "_timeout" || wanted.ends_with('_'))
    };
    STD.iter()
        .find(|&&(wanted_owner, wanted, _)| owner == wanted_owner && is_method(wanted))
        .map(|&(.., role)| role)
}

fn parking_lot(frames: &[Rc<Frame>], wait: &Wait) -> Option<Primitive> {
    let names = frames
        .iter()
        .filter(|frame| !frame.inlined || (frame.is_inferred && frame.function.is_some()))
        .map(|frame| name(frame).trim_start_matches('<'));
    let mut outside_core = names
        .skip_while(|name| name.starts_with("parking_lot_core::") && !name.contains("word_lock"));
    let function = outside_core.next()?;
    let &(_, role) = PARKING_LOT.iter().find(|(prefix, _)| function.starts_with(prefix))?;
    let word = match wait.parking_key() {
        // A rwlock has a second queue, whose key is one more than its own address.
        Some(key) if role == Role::RwLock => Word::InLockAt(key & !1),
        Some(key) => Word::InLockAt(key),
        None => Word::Waiters,
    };
    Some(primitive(role, word))
}

fn pthread(frames: &[Rc<Frame>], wait: &Wait, sp: u64) -> Option<Primitive> {
    let is_glibc = frames.iter().any(|frame| {
        frame.module.as_deref().map(file_name) == Some("libc.so.6")
            || ["lll_lock_wait", "futex_abstimed_wait"]
                .iter()
                .any(|part| name(frame).contains(part))
    });
    let mut names =
        frames.iter().map(|frame| name(frame).trim_start_matches("__GI_").trim_start_matches('_'));
    let at = |addr| Word::InLockAt(addr);
    if names.clone().any(|name| name == "lll_lock_wait_private") {
        return names
            .any(|name| MALLOC.contains(&name))
            .then_some(primitive(Role::ArenaLock, at(wait.addr)));
    }
    let role = names.find_map(|name| {
        LIBC.iter().find(|(prefix, _)| name.starts_with(prefix)).map(|&(_, role)| role)
    })?;
    // glibc waits with a bitset in all but its ordinary locks, and musl never does.
    let has_bitset = wait.command == Command::WaitBitset;
    let is_on_own_stack = wait.addr.wrapping_sub(sp) < SMALLEST_PAGE;
    match role {
        Role::Mutex => Some(Primitive { has_owner: is_glibc, ..primitive(role, at(wait.addr)) }),
        Role::RwLock if has_bitset => Some(primitive(role, at(glibc_rwlock(wait)))),
        // Its two groups of waiters have two words, side by side.
        Role::Condvar if has_bitset => Some(primitive(role, at(wait.addr & !7))),
        // musl's waiter sleeps on a word of its own. glibc's plain wait is for a lock, taken again on the way out.
        Role::Condvar => (is_on_own_stack && !is_glibc).then_some(primitive(role, Word::Waiters)),
        _ => Some(primitive(role, at(wait.addr))),
    }
}

/// The lock is aligned to 8 bytes. Threads wait at 0 on its count of readers, at 8 for the other
/// side's phase to end, and at 12 for another writer. Only the first word ever holds more than 3.
fn glibc_rwlock(wait: &Wait) -> u64 {
    let offset = match (wait.addr % 8, wait.value) {
        (4, _) => 12,
        (_, ..=3) => 8,
        _ => 0,
    };
    wait.addr.wrapping_sub(offset)
}

#[cfg(test)]
mod tests {
    use tracer_record::SourceFrame;

    use super::*;

    fn role(value: u32, functions: &[&str]) -> Option<Role> {
        let frame = |name: &&str| {
            let name = SourceFrame { function: Some((*name).into()), ..SourceFrame::default() };
            Rc::new(Frame::named(name).completed(&[]))
        };
        let wait = Wait {
            addr: 1 << 20,
            command: Command::WaitBitset,
            value,
            is_private: true,
            ..Wait::default()
        };
        let backtrace = Backtrace::new(functions.iter().map(frame).collect(), false);
        classify(&backtrace, &wait, 0).map(|primitive| primitive.role)
    }

    #[test]
    fn both_manglings_match() {
        assert_eq!(
            role(
                2,
                &["syscall", "<std::sys::sync::mutex::futex::Mutex>::lock_contended", "app::f"]
            ),
            Some(Role::Mutex)
        );
        assert_eq!(
            role(2, &["syscall", "std::sys::sync::mutex::futex::Mutex::lock_contended", "app::f"]),
            Some(Role::Mutex)
        );
    }

    #[test]
    fn an_outer_frame_refines_the_inner_one() {
        let condvar = "<std::sys::sync::condvar::futex::Condvar>::wait";
        assert_eq!(
            role(0, &["syscall", condvar, "<std::sync::barrier::Barrier>::wait"]),
            Some(Role::Barrier)
        );
        let park = "<std::thread::thread::Thread>::park";
        assert_eq!(
            role(u32::MAX, &["syscall", park, "std::sync::mpmc::list::Channel<T>::recv"]),
            Some(Role::Channel)
        );
        assert_eq!(
            role(u32::MAX, &["syscall", park, "app::f", "std::sync::mpmc::list::Channel<T>::recv"]),
            Some(Role::Park)
        );
    }

    #[test]
    fn a_wait_inlined_under_another_primitive_gets_no_role() {
        let once = "<std::sys::sync::once::futex::Once>::call";
        assert_eq!(
            role(5, &["syscall", "std::sync::once::Once::call_once::{{closure}}", once]),
            None
        );
        assert_eq!(role(0, &["syscall", once]), None);
        assert_eq!(role(2, &["syscall", "app::Mutex::lock_contended"]), None);
    }
}
