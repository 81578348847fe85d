//! What all parts of the model have in common.

use std::rc::Rc;

use tracer_record::Nanos;

use super::snapshot::{ProcessSnapshot, Snapshot, ThreadSnapshot};
use super::thread::{ImageKey, Process, Thread};

/// A part owns one kind of state, for every thread and process, and knows of no other part.
///
/// The router drives it. It calls these methods on every part when a thread or a process comes or
/// goes, so a part can index its tables by their keys without checking. For a snapshot it has every
/// part fill in its own fields. All else goes through methods of the part's own.
#[expect(unused_variables, reason = "a part has no use for most of these")]
pub trait Part {
    fn process_began(&mut self, process: &Process, ts: Nanos) {}

    /// Comes after its process's beginning.
    fn thread_began(&mut self, thread: &Rc<Thread>, ts: Nanos) {}

    /// No Record can be of it any more.
    fn thread_gone(&mut self, thread: &Thread) {}

    /// Comes after all its threads have gone.
    fn process_gone(&mut self, process: &Process) {}

    /// No process has this address space any more.
    fn image_gone(&mut self, image: ImageKey) {}

    /// All totals start again from `since`, where the window of `--since` or of a dump opens.
    fn restart_totals(&mut self, since: Nanos) {}

    fn describe_thread(&self, thread: &Thread, now: Nanos, out: &mut ThreadSnapshot) {}

    fn describe_process(&self, process: &Process, now: Nanos, out: &mut ProcessSnapshot) {}

    /// Totals over threads are of those that are [selected](Thread::is_selected).
    fn describe_trace(&self, now: Nanos, out: &mut Snapshot) {}
}
