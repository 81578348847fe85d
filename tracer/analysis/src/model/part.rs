//! The core's parts: the one list of them, and what they have in common.

use std::rc::Rc;

use tracer_record::Nanos;
use tracer_syscall::abi::Platform;

use super::calls::Calls;
use super::causes::Causes;
use super::descriptors::Descriptors;
use super::faults::Faults;
use super::locks::Locks;
use super::memory::Memory;
use super::process_tree::ProcessTree;
use super::processes::Processes;
use super::resident::Resident;
use super::sched::Scheduler;
use super::signals::Signals;
use super::snapshot::{ProcessSnapshot, Snapshot, ThreadSnapshot};
use super::stacks::Stacks;
use super::thread::{ImageKey, Process, Thread};
use super::threads::Threads;
use super::{ModelOptions, Visibility};

/// How many regions that are gone a report still lists, for each process.
const MAX_PAST_REGIONS: usize = 50_000;

macro_rules! parts {
    (|$wants:ident| $($name:ident: $part:ty = $new:expr,)*) => {
        /// What is known of the traced program at the present moment. Only the router changes it.
        pub struct Core {
            pub(crate) wants: ModelOptions,
            pub(crate) visibility: Visibility,
            pub(crate) platform: Platform,
            pub(crate) stacks: Stacks,
            $(pub(crate) $name: $part,)*
        }

        impl Core {
            pub(super) fn new($wants: ModelOptions) -> Self {
                let (visibility, platform, stacks) = Default::default();
                Self { $($name: $new,)* wants: $wants, visibility, platform, stacks }
            }

            pub(super) fn parts(&self) -> impl DoubleEndedIterator<Item = &dyn Part> {
                [$(&self.$name as &dyn Part,)*].into_iter()
            }

            pub(super) fn parts_mut(&mut self) -> impl Iterator<Item = &mut dyn Part> {
                [$(&mut self.$name as &mut dyn Part,)*].into_iter()
            }
        }
    };
}

parts! { |wants|
    threads: Threads = Threads::new(wants.threads.clone()),
    processes: Processes = Processes::default(),
    process_tree: ProcessTree = ProcessTree::default(),
    signals: Signals = Signals::default(),
    calls: Calls = Calls::new(wants.statistics, wants.since),
    descriptors: Descriptors = Descriptors::default(),
    // A thread leaves about four regions: its stack, its alt-stack and some blocks.
    memory: Memory = Memory::new(if wants.statistics { MAX_PAST_REGIONS.min(4 * wants.ended_threads) } else { 0 }),
    resident: Resident = Resident::default(),
    faults: Faults = Faults::default(),
    sched: Scheduler = Scheduler::new(wants.statistics, wants.since),
    locks: Locks = Locks::new(wants.statistics),
    causes: Causes = Causes::default(),
}

/// A part owns one kind of state, for every thread and process, and knows of no other part.
///
/// The router drives it. It calls these methods on every part when a thread or a process comes or
/// goes, so a part can index its tables by their keys without checking. For a snapshot it has every
/// part fill in its own fields, and none reads another's. All else goes through the part's own methods.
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
