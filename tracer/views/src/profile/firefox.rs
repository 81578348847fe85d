//! The Firefox Profiler's format, which keeps the time of every sample.

use std::io::Write;

use anyhow::Result;
use fxprof_processed_profile::{
    CategoryColor, CategoryHandle, CpuDelta, Frame, FrameFlags, FrameInfo, ProcessHandle, Profile,
    ReferenceTimestamp, SamplingInterval, ThreadHandle, Timestamp, WeightType,
};
use rustc_hash::FxHashMap;
use tracer_analysis::model::{Activity, Event, View, What, Who};
use tracer_record::{Nanos, Pid};

use super::{Grouping, Weight, frame_names, thread_name};

/// The whole profile is in memory until it is written, and a browser can load little more.
const MAX_SAMPLES: u64 = 2_000_000;
const MILLISECOND: Nanos = 1_000_000;

pub struct Firefox {
    weight: Weight,
    grouping: Grouping,
    profile: Profile,
    running: CategoryHandle,
    in_kernel: CategoryHandle,
    waiting: CategoryHandle,
    processes: FxHashMap<Pid, ProcessHandle>,
    threads: FxHashMap<u64, Lane>,
    samples: u64,
}

struct Lane {
    thread: ThreadHandle,
    /// A weight is a whole number of milliseconds. What is left over goes to the thread's next sample,
    /// so that short sleeps get their share on average.
    left_over: u64,
}

impl Firefox {
    pub fn new(weight: Weight, grouping: Grouping) -> Self {
        let mut profile = Profile::new(
            "",
            ReferenceTimestamp::from_millis_since_unix_epoch(0.0),
            SamplingInterval::from_millis(1),
        );
        let running = profile.add_category("User", CategoryColor::Yellow);
        let in_kernel = profile.add_category("Kernel", CategoryColor::Orange);
        let waiting = profile.add_category("Waiting", CategoryColor::Blue);
        Self {
            weight,
            grouping,
            profile,
            running,
            in_kernel,
            waiting,
            processes: FxHashMap::default(),
            threads: FxHashMap::default(),
            samples: 0,
        }
    }

    /// The samples for which there was no room.
    pub fn dropped(&self) -> u64 {
        self.samples.saturating_sub(MAX_SAMPLES)
    }

    pub fn is_empty(&self) -> bool {
        self.samples == 0
    }

    pub fn write(&mut self, command: &str, warnings: &[String], out: impl Write) -> Result<()> {
        let warnings = warnings.iter().map(|warning| format!(" (warning: {warning})"));
        self.profile
            .set_product(&std::iter::once(command.to_owned()).chain(warnings).collect::<String>());
        Ok(serde_json::to_writer(out, &self.profile).map_err(std::io::Error::from)?)
    }

    fn lane(&mut self, who: &Who, time: Timestamp) -> &mut Lane {
        let Self { profile, processes, threads, weight, .. } = self;
        let (pid, name) = (who.thread.pid, thread_name(who));
        let lane = threads.entry(who.thread.serial).or_insert_with(|| {
            let process =
                *processes.entry(pid).or_insert_with(|| profile.add_process(&name, pid, time));
            let thread = profile.add_thread(process, who.tid, time, who.tid == pid);
            profile.set_thread_samples_weight_type(
                thread,
                if *weight == Weight::Memory { WeightType::Bytes } else { WeightType::TracingMs },
            );
            Lane { thread, left_over: 0 }
        });
        profile.set_thread_name(lane.thread, &name);
        lane
    }
}

impl View for Firefox {
    fn event(&mut self, event: &Event) -> Result<()> {
        if let What::Begin(session) = &event.what {
            self.profile.set_reference_timestamp(ReferenceTimestamp::from_millis_since_unix_epoch(
                (session.started / MILLISECOND) as f64,
            ));
        }
        let Some((who, stack, spent)) = self.weight.of(event) else { return Ok(()) };
        self.samples += 1;
        if self.samples > MAX_SAMPLES {
            return Ok(());
        }
        let time = Timestamp::from_nanos_since_reference(event.ts);
        let unit = if self.weight == Weight::Memory { 1 } else { MILLISECOND };
        let lane = self.lane(who, time);
        let (thread, amount) = (lane.thread, lane.left_over.saturating_add(spent.amount));
        lane.left_over = amount % unit;

        let category = match spent.activity {
            Activity::User | Activity::Growth => self.running,
            Activity::Kernel(_) | Activity::Interrupt => self.in_kernel,
            Activity::Blocked(_) | Activity::Idle(_) | Activity::Undecided | Activity::Queued => {
                self.waiting
            }
        };
        let frame = |name: String| FrameInfo {
            frame: Frame::Label(self.profile.intern_string(&name)),
            category_pair: category.into(),
            flags: FrameFlags::empty(),
        };
        let names =
            self.grouping.root(who).into_iter().chain(frame_names(stack, spent.activity.leaf()));
        let frames: Vec<_> = names.map(frame).collect();
        let stack = self.profile.intern_stack_frames(thread, frames.into_iter());
        let cpu = CpuDelta::from_nanos(if spent.activity.is_on_cpu() { spent.amount } else { 0 });
        self.profile.add_sample(
            thread,
            time,
            stack,
            cpu,
            (amount / unit).try_into().unwrap_or(i32::MAX),
        );
        Ok(())
    }
}
