//! Counters by thread-name group, which never fall.
//!
//! A snapshot's sums can: a thread takes its past to another group when it is renamed, a loss makes
//! the wait that is under way unknown, and the scheduler's clocks correct ours. So only growth counts.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use tracer_analysis::model::Role;
use tracer_analysis::model::snapshot::{Group, Groups, ThreadSnapshot};

/// The first names to appear get series of their own, and the rest share [`Group::OTHER`].
const MAX_GROUPS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Measure {
    Switches,
    /// These two are in nanoseconds.
    Time,
    LockWait,
}

/// A value for each measure, group, and value of the measure's own label.
type Series = BTreeMap<(Measure, String, &'static str), u64>;

#[derive(Default)]
pub struct Counters {
    pub totals: Series,
    pub live_threads: BTreeMap<String, u64>,
    names: BTreeSet<String>,
    /// The sums beyond which there is growth.
    counted: Series,
    lost: u64,
    last_threads: HashMap<u64, ThreadSnapshot>,
}

impl Counters {
    pub fn update(&mut self, groups: &[Group], threads: Vec<ThreadSnapshot>, lost: u64) {
        for thread in &threads {
            let earlier = self.last_threads.remove(&thread.serial);
            if let Some(earlier) = earlier.filter(|earlier| earlier.name != thread.name) {
                self.move_past(&earlier, &thread.group());
            }
        }
        let mut sums = Series::new();
        for live in self.live_threads.values_mut() {
            *live = 0;
        }
        for group in groups {
            let label = self.label(&group.name);
            *self.live_threads.entry(label.clone()).or_default() += group.live;
            for (measure, kind, value) in values(group) {
                *sums.entry((measure, label.clone(), kind)).or_default() += value;
            }
        }
        // A correction is soon made up for. What a loss has taken may be hours, and is written off.
        let has_lost = std::mem::replace(&mut self.lost, lost) != lost;
        for (key, &sum) in &sums {
            let counted = self.counted.entry(key.clone()).or_default();
            *self.totals.entry(key.clone()).or_default() += sum.saturating_sub(*counted);
            *counted = sum.max(*counted);
        }
        if has_lost {
            self.counted = sums;
        }
        self.last_threads = threads.into_iter().map(|thread| (thread.serial, thread)).collect();
    }

    /// The sums of the next snapshot start from zero.
    pub fn open_window(&mut self) {
        self.counted.clear();
        self.last_threads.clear();
        self.lost = 0;
    }

    /// What a thread did under its old name is counted already, and is no growth of its new group.
    fn move_past(&mut self, earlier: &ThreadSnapshot, group: &str) {
        let (from, to) = (self.label(&earlier.group()), self.label(group));
        let mut alone = Groups::default();
        alone.add(earlier);
        for (measure, kind, value) in alone.ranked().iter().flat_map(values) {
            let old = self.counted.entry((measure, from.clone(), kind)).or_default();
            *old = old.saturating_sub(value);
            *self.counted.entry((measure, to.clone(), kind)).or_default() += value;
        }
    }

    fn label(&mut self, name: &str) -> String {
        if self.names.len() < MAX_GROUPS {
            self.names.insert(name.into());
        }
        self.names.get(name).map_or(Group::OTHER, String::as_str).into()
    }
}

fn values(group: &Group) -> impl Iterator<Item = (Measure, &'static str, u64)> {
    let lock_waits = Role::ALL[Role::MEMORY_ROLES..].iter().map(|role| {
        let blocked = group.blocked_on.iter().find(|blocked| blocked.on == role.name());
        (Measure::LockWait, role.name(), blocked.map(|blocked| blocked.time_ns))
    });
    [
        (Measure::Switches, "voluntary", group.voluntary),
        (Measure::Switches, "involuntary", group.involuntary),
        (Measure::Time, "running", group.running_ns),
        (Measure::Time, "runnable", group.runnable_ns),
        (Measure::Time, "blocked", group.blocked_ns),
    ]
    .into_iter()
    .chain(lock_waits)
    .filter_map(|(measure, kind, value)| Some((measure, kind, value?)))
}

#[cfg(test)]
mod tests {
    use tracer_analysis::model::{Model, ModelOptions};
    use tracer_record::{Fact, Name, Record, Sink};

    use super::*;

    struct Watch(Model<()>, Counters);

    impl Watch {
        fn new() -> Self {
            Self(
                Model::new(ModelOptions { statistics: true, ..ModelOptions::default() }, ()),
                Counters::default(),
            )
        }

        fn tell(&mut self, ts: u64, tid: u32, fact: Fact<'_>) {
            self.0.record(&Record { ts, pid: tid.min(1), tid, fact }).unwrap();
            let snapshot = self.0.snapshot();
            self.1.update(&snapshot.groups, snapshot.threads, snapshot.lost);
        }

        fn running(&self, group: &str) -> u64 {
            self.1.totals[&(Measure::Time, group.into(), "running")]
        }
    }

    #[test]
    fn neither_a_rename_nor_a_loss_moves_what_has_been_counted() {
        let mut watch = Watch::new();
        watch.tell(0, 1, Fact::Rename(Name::new(b"old")));
        watch.tell(0, 1, Fact::SwitchIn { cpu: 0 });
        watch.tell(100, 0, Fact::Tick);
        watch.tell(100, 1, Fact::Rename(Name::new(b"new")));
        watch.tell(130, 0, Fact::Tick);
        assert_eq!((watch.running("old"), watch.running("new")), (100, 30));
        watch.tell(130, 0, Fact::Lost { count: 1, vital: false });
        watch.tell(200, 1, Fact::SwitchIn { cpu: 0 });
        watch.tell(205, 0, Fact::Tick);
        assert_eq!((watch.running("old"), watch.running("new")), (100, 35));
    }

    #[test]
    fn a_new_window_carries_on_from_the_last() {
        let mut watch = Watch::new();
        watch.tell(0, 1, Fact::Rename(Name::new(b"busy")));
        watch.tell(0, 1, Fact::SwitchIn { cpu: 0 });
        watch.tell(100, 0, Fact::Tick);
        let start = watch.0.open_window();
        watch.1.open_window();
        watch.tell(start + 30, 0, Fact::Tick);
        assert_eq!(watch.running("busy"), 130);
    }

    #[test]
    fn names_past_the_limit_share_a_group() {
        let mut watch = Watch::new();
        for tid in 1..=100 {
            watch.tell(0, tid, Fact::Rename(Name::new(format!("{tid}x").as_bytes())));
        }
        let live = &watch.1.live_threads;
        assert_eq!((live.len(), live[Group::OTHER]), (MAX_GROUPS + 1, 100 - MAX_GROUPS as u64));
    }
}
