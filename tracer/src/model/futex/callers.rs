//! Tells a primitive by the function that waits.
//!
//! Only the innermost function that is not mere plumbing decides. An outer one may be running the
//! program's own code, into which another primitive was inlined: `Once::call` does.

use super::operation::Wait;
use crate::model::backtrace::file_name;
use crate::model::{Backtrace, Role};
use crate::record::{Frame, PAGE};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Primitive {
    pub role: Role,
    /// The futex is the waiting thread's own, and says nothing of which lock this is.
    pub word_is_the_waiters: bool,
    pub has_owner: bool,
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

const PARKING_LOT: [(&str, Role); 4] = [
    ("parking_lot::raw_mutex::", Role::Mutex),
    ("parking_lot::raw_rwlock::", Role::RwLock),
    ("parking_lot::condvar::", Role::Condvar),
    ("parking_lot::once::", Role::Once),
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
    frame.function.as_deref().unwrap_or_default()
}

pub fn classify(backtrace: &Backtrace, wait: &Wait) -> Option<Primitive> {
    let frames = backtrace.library_frames();
    let is_rust = |frame: &Frame| {
        name(frame).contains("::") || frame.file.as_ref().is_some_and(|file| file.ends_with(".rs"))
    };
    let rust = frames.iter().position(is_rust).unwrap_or(frames.len());
    let (c_frames, rust_frames) = frames.split_at(rust);
    if c_frames.iter().all(|frame| name(frame) == "syscall") {
        parking_lot(rust_frames).or_else(|| standard(rust_frames, wait))
    } else {
        pthread(c_frames, wait)
    }
}

fn primitive(role: Role) -> Primitive {
    Primitive {
        role,
        word_is_the_waiters: matches!(role, Role::Park | Role::Channel),
        has_owner: false,
    }
}

fn standard(frames: &[Frame], wait: &Wait) -> Option<Primitive> {
    let is_passed_over = |frame: &&Frame| {
        std_role(name(frame)).is_none() && (frame.inlined || name(frame).ends_with("::futex_wait"))
    };
    let mut outer = frames.iter().skip_while(is_passed_over);
    let inner = std_role(name(outer.next()?))?;
    // Link-time optimisation can inline the program's own waits into any of these.
    let fits = match inner {
        Role::Mutex => wait.value == 2,
        Role::Once => (3..=5).contains(&wait.value),
        Role::Park | Role::Channel => wait.value == u32::MAX,
        _ => true,
    };
    let role = match inner {
        Role::Condvar if outer.any(|frame| std_role(name(frame)) == Some(Role::Barrier)) => {
            Role::Barrier
        }
        Role::Park if outer.any(is_in_a_channel) => Role::Channel,
        _ => inner,
    };
    fits.then(|| primitive(role))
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

fn parking_lot(frames: &[Frame]) -> Option<Primitive> {
    let names = frames
        .iter()
        .filter(|frame| !frame.inlined)
        .map(|frame| name(frame).trim_start_matches('<'));
    let mut outside_core = names
        .skip_while(|name| name.starts_with("parking_lot_core::") && !name.contains("word_lock"));
    let function = outside_core.next()?;
    let &(_, role) = PARKING_LOT.iter().find(|(prefix, _)| function.starts_with(prefix))?;
    Some(Primitive { word_is_the_waiters: true, ..primitive(role) })
}

fn pthread(frames: &[Frame], wait: &Wait) -> Option<Primitive> {
    let is_glibc = frames.iter().any(|frame| {
        frame.module.as_deref().map(file_name) == Some("libc.so.6")
            || name(frame).contains("lll_lock_wait")
    });
    let mut names =
        frames.iter().map(|frame| name(frame).trim_start_matches("__GI_").trim_start_matches('_'));
    if names.clone().any(|name| name == "lll_lock_wait_private") {
        return names.any(|name| MALLOC.contains(&name)).then(|| primitive(Role::ArenaLock));
    }
    let role = names.find_map(|name| {
        LIBC.iter().find(|(prefix, _)| name.starts_with(prefix)).map(|&(_, role)| role)
    })?;
    let is_on_own_stack = wait.addr.wrapping_sub(wait.sp) < PAGE;
    match role {
        Role::Mutex => Some(Primitive { has_owner: is_glibc, ..primitive(role) }),
        Role::Condvar if wait.command == libc::FUTEX_WAIT_BITSET => Some(primitive(role)),
        // musl's waiter sleeps on a word of its own. glibc's plain wait is for a lock, taken again on the way out.
        Role::Condvar => (is_on_own_stack && !is_glibc)
            .then_some(Primitive { word_is_the_waiters: true, ..primitive(role) }),
        _ => Some(primitive(role)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn role(value: u32, functions: &[&str]) -> Option<Role> {
        let frame = |name: &&str| Frame { function: Some((*name).into()), ..Frame::default() };
        let command = libc::FUTEX_WAIT_BITSET;
        let wait = Wait {
            addr: 1 << 20,
            command,
            value,
            is_private: true,
            is_realtime: false,
            is_timed: false,
            sp: 0,
            owner: None,
        };
        classify(&Backtrace::new(functions.iter().map(frame).collect()), &wait)
            .map(|primitive| primitive.role)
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
