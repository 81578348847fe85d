//! Decides what a wait is for. The strongest evidence comes first: a known address, then a word that
//! only a mutex has, then the function that waits, and last the bare arguments.

use std::rc::Rc;

use tracer_record::code_names::file_name;
use tracer_syscall::futex::{Command, Wait};

use super::callers::{self, Primitive, Word};
use super::futexes::Futexes;
use super::label::{
    Evidence, FutexLabel, MUTEX_OR_CONDVAR, PARK_OR_RWLOCK, PROBABLY_A_MUTEX, RWLOCK_OR_CONDVAR,
};
use crate::model::backtrace::Backtrace;
use crate::model::memory::Image;
use crate::model::memory::region::Purpose;
use crate::model::memory::roles::arena;
use crate::model::namespace::Namespace;
use crate::model::role::Role;
use crate::model::thread::Thread;

/// A plain mutex of musl's that is held and has waiters.
const MUSL_CONTENDED: u32 = 1 << 31 | libc::EBUSY as u32;

/// The entry of a call that waits.
pub struct NewWait {
    pub wait: Wait,
    pub other_words: Vec<u64>,
    pub sp: u64,
    pub was_found: bool,
    pub backtrace: Option<Rc<Backtrace>>,
}

pub fn label(new: &NewWait, futexes: &Futexes, image: &Image, namespace: &Namespace) -> FutexLabel {
    let (wait, backtrace) = (&new.wait, new.backtrace.as_deref());
    let with = |role, evidence| FutexLabel::new(wait.addr, role, evidence);
    let mut label = if let Some(thread) = joined_thread(wait, futexes, image) {
        FutexLabel { target: Some(thread.clone()), ..with(Role::Join, Evidence::Address) }
    } else if arena::is_lock(image, wait.addr) {
        with(Role::ArenaLock, Evidence::Address)
    } else if let Some((role, evidence)) = musl_internal_lock(wait, backtrace, futexes, image) {
        with(role, evidence)
    } else if wait.command == Command::LockPi || wait.owner_in_word().is_some() {
        let holder = wait.owner_in_word().and_then(|own| namespace.translate(own));
        FutexLabel { holder, ..with(Role::Mutex, Evidence::Word) }
    } else if let Some(primitive) =
        backtrace.and_then(|stack| callers::classify(stack, wait, new.sp))
    {
        by_caller(primitive, wait, backtrace, image, namespace)
    } else {
        let is_no_mutex = backtrace.is_some_and(|stack| futexes.waits_for_no_mutex(stack));
        with(Role::Futex, guess(wait, is_no_mutex).map_or(Evidence::None, Evidence::Arguments))
    };
    if label.role == Role::Join {
        label.lock.site = backtrace.and_then(Backtrace::caller_hash);
    }
    // A word that lies within a lock's static lies in the same variable as the lock does.
    label.variable = futexes.variable(label.lock.addr).or(futexes.variable(wait.addr)).cloned();
    if let Some(Purpose::File { inode, .. }) = image.purpose_at(label.lock.addr) {
        label.lock.file = *inode;
    }
    label.backtrace = new.backtrace.clone();
    label
}

fn by_caller(
    Primitive { role, word, has_owner }: Primitive,
    wait: &Wait,
    backtrace: Option<&Backtrace>,
    image: &Image,
    namespace: &Namespace,
) -> FutexLabel {
    let mut label = FutexLabel::new(wait.addr, role, Evidence::Caller);
    match word {
        Word::InLockAt(addr) => label.lock.addr = addr,
        Word::Waiters => label.lock.site = backtrace.and_then(Backtrace::caller_hash),
    }
    if has_owner {
        label.holder = wait.glibc_owner().and_then(|own| namespace.translate(own));
    }
    // musl's joiner waits in the other thread's descriptor.
    if role == Role::Join
        && let Some(region) = image.space.region_at(wait.addr)
        && matches!(region.purpose, Purpose::Stack { .. })
    {
        label.target = region.owner.clone();
    }
    label
}

/// The thread whose exit wakes this wait.
fn joined_thread<'a>(
    wait: &Wait,
    futexes: &'a Futexes,
    image: &'a Image,
) -> Option<&'a Rc<Thread>> {
    // The kernel's wake is never private. A thread of musl's wakes its joiner itself.
    let is_musls = wait.command == Command::Wait && matches!(wait.value, 1 | 2);
    if wait.is_private && !is_musls {
        return None;
    }
    if let Some(known) = futexes.exit_word(wait.addr) {
        return known;
    }
    // ptrace cannot ask a running thread for its exit word. But nothing else in a glibc descriptor
    // is waited for in this way.
    let stack = image.space.region_at(wait.addr)?;
    let Purpose::Stack { tls: Some(tls), reused: None } = stack.purpose else { return None };
    if wait.command == Command::WaitBitset && wait.addr >= tls {
        stack.owner.as_ref()
    } else {
        None
    }
}

/// musl's own locks, malloc's among them, hold the sign bit and the number of threads that want them.
/// Its rwlocks look the same, so the word must be libc's own, or the function that waits be known.
fn musl_internal_lock(
    wait: &Wait,
    backtrace: Option<&Backtrace>,
    futexes: &Futexes,
    image: &Image,
) -> Option<(Role, Evidence)> {
    let is_congested = matches!(wait.value, 0x8000_0001..=0x8000_ffff);
    if wait.command != Command::Wait || !wait.is_private || !is_congested {
        return None;
    }
    if futexes.variable(wait.addr).is_some_and(|name| &**name == "__malloc_lock") {
        return Some((Role::ArenaLock, Evidence::Address));
    }
    let leaf = backtrace?.frames.iter().find(|frame| !frame.inlined)?;
    if leaf.function.as_deref() == Some("__lock") {
        return Some((Role::Mutex, Evidence::Caller));
    }
    let is_musl = |path: &str| {
        ["ld-musl-", "libc.musl-"].iter().any(|name| file_name(path).starts_with(name))
    };
    let Some(Purpose::File { path, .. }) = image.purpose_at(wait.addr) else { return None };
    // The file is called libc.so where the loader's name is only a link to it.
    let path = String::from_utf8_lossy(path);
    let is_libcs = is_musl(&path) || (file_name(&path) == "libc.so" && path.contains("musl"));
    is_libcs.then_some((Role::Mutex, Evidence::Address))
}

/// What the arguments alone allow. They never decide: a condvar's counter passes through every value.
/// `is_no_mutex` says that the same code has waited on a value that no mutex has.
fn guess(wait: &Wait, is_no_mutex: bool) -> Option<&'static str> {
    let is_plain = wait.command == Command::Wait;
    let is_like_rusts = wait.command == Command::WaitBitset && wait.is_private && !wait.is_realtime;
    match (wait.value, wait.is_timed) {
        (2, false) if (is_like_rusts && !is_no_mutex) || is_plain => Some(MUTEX_OR_CONDVAR),
        (MUSL_CONTENDED, _) if is_plain => Some(PROBABLY_A_MUTEX),
        _ if !is_like_rusts => None,
        (u32::MAX, _) => Some(PARK_OR_RWLOCK),
        (0x4000_0000.., false) => Some(RWLOCK_OR_CONDVAR),
        (5..=7, false) => Some("once or condvar"),
        (_, false) => Some("condvar, barrier or rwlock"),
        (_, true) => Some("probably a condvar"),
    }
}
