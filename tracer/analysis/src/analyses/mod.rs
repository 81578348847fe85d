//! The analyses, one in each folder.

use crate::findings::Rule;

/// Declares each folder, and makes a [`Kind`] of the `RULE` in each file that is named after it.
macro_rules! analyses {
    ($($name:ident { $($file:ident: $kind:ident),* })*) => {
        $(pub mod $name;)*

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
    tasks { task_deadlock: TaskDeadlock, task_leak: TaskLeak, blocking_in_async: BlockingInAsync, long_poll: LongPoll }
    panics { panic: Panic }
    signals { crash: Crash, periodic_signals: PeriodicSignals }
    spawns { thread_leak: ThreadLeak, thread_churn: ThreadChurn, unnamed_threads: UnnamedThreads }
    io { descriptor_leak: DescriptorLeak, small_io: SmallIo, spinning: Spinning }
    growth { memory_growth: MemoryGrowth }
    scheduling { cpu_throttled: CpuThrottled, cpu_starved: CpuStarved, oversubscription: Oversubscription }
    contention { long_hold: LongHold, hot_lock: Contention, stop_the_world: StopTheWorld }
    profile { on_cpu: OnCpu, page_faults: PageFaults }
}
