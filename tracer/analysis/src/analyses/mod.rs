//! The analyses, one in each folder, and the one list of them.
//!
//! An analysis hears of what has happened through the hooks of [`Observer`], and reads the core. It owns
//! its state, its output and its rules. It never sees another's state. Its rules may read another's
//! output, as long as that makes no circle.

mod observer;

pub use observer::{Analysis, Context, Observer};
use prelude::*;
use serde::Serialize;

use crate::findings::Rule;
use crate::model::snapshot::ProcessSnapshot;

/// What nearly every analysis uses.
pub(crate) mod prelude {
    pub use std::rc::Rc;

    pub use slotmap::SecondaryMap;
    pub use tracer_record::{
        Fact, Nanos, Record, Sample, SampleKind, Session, Snippets, SwitchReason,
    };

    pub use super::{Analysis, Context, Observer};
    pub use crate::model::about::About;
    pub use crate::model::backtrace::Backtrace;
    pub use crate::model::calls::{CallEnd, Entry, OpenCall};
    pub use crate::model::part::Core;
    pub use crate::model::route::SummaryWriter;
    pub use crate::model::thread::{Process, ProcessKey, Thread, ThreadKey};
}

/// Each line is `folder: State { file: Kind, ... }`, where each file has a `RULE`. An analysis that only
/// has rules, and reads what the core has counted, leaves out `: State`.
macro_rules! analyses {
    ($($name:ident $(: $state:ident)? { $($file:ident: $kind:ident),* })*) => {
        $(pub mod $name;)*

        #[derive(Default)]
        pub(crate) struct Analyses { $($(pub $name: $name::$state,)?)* }

        /// What each analysis says of one process.
        #[derive(Clone, Debug, Default)]
        pub struct ProcessOutputs { $($(pub $name: <$name::$state as Analysis>::Process,)?)* }

        /// What each analysis says of the whole trace. Their fields are keys of the report's JSON.
        #[derive(Clone, Debug, Default, Serialize)]
        pub struct Reports { $($(#[serde(flatten)] pub $name: <$name::$state as Analysis>::Report,)?)* }

        impl Analyses {
            pub fn describe_process(&self, core: &Core, process: &Process, now: Nanos) -> ProcessOutputs {
                ProcessOutputs { $($($name: $name::$state::describe_process(&self.$name, core, process, now),)?)* }
            }

            pub fn report(&self, core: &Core, now: Nanos, processes: &mut [ProcessSnapshot], warnings: &mut Vec<String>) -> Reports {
                Reports { $($($name: {
                    let outputs = processes.iter_mut().map(|it| &mut it.analyses.$name).collect();
                    $name::$state::report(&self.$name, core, now, outputs, warnings)
                },)?)* }
            }
        }

        /// Calls one hook of every analysis. The calls are static, so a hook that is left empty costs nothing.
        macro_rules! each_analysis {
            ($all:expr, $hook:ident $args:tt) => {{
                $($(let _: &$crate::analyses::$name::$state = &$all.$name; $all.$name.$hook $args;)?)*
            }};
        }
        pub(crate) use each_analysis;

        /// What a finding is about. Its [rule](Self::rule) says all else that is known of it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Kind { $($($kind,)*)* }

        impl Kind {
            pub const ALL: &[Self] = &[$($(Self::$kind,)*)*];

            pub fn rule(self) -> &'static Rule {
                match self { $($(Self::$kind => &$name::$file::RULE,)*)* }
            }
        }
    };
}

// Findings that rank alike are listed in this order.
analyses! {
    address_space { stack_overflow: StackOverflow, arena_growth: ArenaGrowth }
    deadlocks { deadlock: Deadlock, hang: Hang }
    limits { thread_limit: ThreadLimit }
    tasks: Tasks { task_deadlock: TaskDeadlock, task_leak: TaskLeak, blocking_in_async: BlockingInAsync, long_poll: LongPoll }
    time: Time { forked_runtime: ForkedRuntime, pool_exhausted: PoolExhausted, stuck: Stuck, outage: Outage, connection_leak: ConnectionLeak, slow_peer: SlowPeer, delayed_ack: DelayedAck }
    panics: Panics { panic: Panic }
    signals { crash: Crash, periodic_signals: PeriodicSignals }
    spawns: Spawns { thread_leak: ThreadLeak, zombie_leak: ZombieLeak, thread_churn: ThreadChurn, unnamed_threads: UnnamedThreads }
    io: Io { descriptor_leak: DescriptorLeak, small_io: SmallIo, spinning: Spinning }
    repeats: Repeats { call_flood: CallFlood }
    heap: Heap {}
    growth: Growth { memory_growth: MemoryGrowth, memory_retained: MemoryRetained, unused_capacity: UnusedCapacity }
    scheduling: ForeignLoad { cpu_throttled: CpuThrottled, cpu_starved: CpuStarved, oversubscription: Oversubscription }
    contention { long_hold: LongHold, hot_lock: Contention, stop_the_world: StopTheWorld }
    hot_code: HotCode { false_sharing: FalseSharing }
    profile: Profile { on_cpu: OnCpu, page_faults: PageFaults }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    /// The code in a folder, with no white space, so that a path that is broken over lines is whole.
    fn source_in(folder: &Path) -> String {
        let read = |path: &Path| match path.is_dir() {
            true => source_in(path),
            false => fs::read_to_string(path).unwrap().split_whitespace().collect(),
        };
        folder.read_dir().unwrap().map(|entry| read(&entry.unwrap().path())).collect()
    }

    #[test]
    fn analyses_depend_on_each_other_in_no_circle() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/analyses");
        let entries = root.read_dir().unwrap().map(|entry| entry.unwrap());
        let folders = entries.filter(|entry| entry.path().is_dir());
        let names: Vec<_> = folders.map(|it| it.file_name().into_string().unwrap()).collect();
        let mut graph = petgraph::graphmap::DiGraphMap::<&str, ()>::new();
        for name in &names {
            let source = source_in(&root.join(name));
            for hidden in ["super::super", "analyses::{", "analyses::*"] {
                assert!(
                    !source.contains(hidden),
                    "{name} has `{hidden}`; write crate::analyses::NAME"
                );
            }
            for other in names.iter().filter(|other| *other != name) {
                let mut paths = ["analyses::", "analyses.", "super::"].into_iter();
                if paths.any(|path| source.contains(&format!("{path}{other}"))) {
                    graph.add_edge(name, other, ());
                }
            }
        }
        assert!(graph.contains_edge("io", "spawns"), "the search has found too little: {graph:?}");
        let components = petgraph::algo::kosaraju_scc(&graph);
        let circles: Vec<_> = components.iter().filter(|it| it.len() > 1).collect();
        assert!(circles.is_empty(), "{circles:?}");
    }
}
