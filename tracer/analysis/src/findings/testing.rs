//! What the tests of rules have in common.

pub use tracer_record::*;
pub use tracer_syscall::nr;
pub use zerocopy::IntoBytes;

pub use super::prelude::MILLISECOND;
pub use super::{Diagnosis, Finding, Kind, Severity};
pub use crate::model::story::{MAIN, READ_WRITE, Story};

pub const SECOND: u64 = 1_000_000_000;
pub const NONE: &[&str] = &[];
pub const WAIT: u64 = 128;
pub const WAKE: u64 = 129;
pub const WAIT_BITSET: u64 = 137;
pub const CONDVAR: &str = "std::sys::sync::condvar::futex::Condvar::wait";

pub fn findings(story: &Story) -> Vec<Finding> {
    Diagnosis::of(story.snapshot()).findings
}

pub fn kinds(story: &Story) -> Vec<&'static str> {
    findings(story).iter().map(|finding| finding.kind.name()).collect()
}

pub fn faults(story: &Story) -> Vec<&'static str> {
    findings(story).iter().filter(|it| it.is_fault()).map(|it| it.kind.name()).collect()
}

pub fn switch_out(reason: SwitchReason) -> Fact<'static> {
    Fact::SwitchOut { cpu: 0, reason, next: None, clocks: None }
}

pub fn waits_in(story: &mut Story, tid: Tid, function: &str, addr: u64, value: u64) {
    story.by(tid).called_from(&[("libc.so.6", "syscall"), ("app", function)]).enter(
        nr::FUTEX,
        &[addr, WAIT_BITSET, value],
        &[],
    );
}

pub fn locks(story: &mut Story, tid: Tid, addr: u64) {
    waits_in(story, tid, "std::sys::sync::mutex::futex::Mutex::lock_contended", addr, 2);
}
