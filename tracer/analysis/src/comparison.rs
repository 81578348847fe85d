//! Two runs side by side.
//!
//! Rows are matched by names that survive a rebuild and address randomisation: never by an address,
//! an id or a line. One run of each cannot show how much a figure varies. So a change is taken for
//! noise if chance alone could have made it, as for a count of random events, or if it is within
//! the share by which such a figure usually differs between two runs of one program.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;
use serde_json::{Value, json};
use tracer_record::code_names::{file_name, short_name};
use tracer_record::escape::Escaped;

use crate::analyses::profile::FunctionRow;
use crate::model::Snapshot;
use crate::model::snapshot::{Distribution, LockSnapshot, ProcessSnapshot};

#[derive(Debug, Serialize)]
pub struct Comparison {
    /// The name of the baseline's file, if the caller gives it.
    pub baseline: String,
    pub syscalls: Vec<Row>,
    pub groups: Vec<Row>,
    pub locks: Vec<Row>,
    pub profile: Vec<Row>,
    pub memory: Vec<Row>,
    pub endpoints: Vec<Row>,
    pub peers: Vec<Row>,
    pub heap: Vec<Row>,
    /// What makes the baseline's figures less than they seem.
    pub warnings: Vec<String>,
}

/// The largest change comes first. A side on which it does not occur is `None`.
#[derive(Debug, Serialize)]
pub struct Row {
    pub name: String,
    pub before: Option<Value>,
    pub after: Option<Value>,
    /// Also true where it is `unknown`, since no change has been shown.
    pub within_noise: bool,
    /// One of the traces could not tell the figure.
    pub unknown: bool,
    /// The figure that is compared, before and after. `None` where it is not known.
    #[serde(skip)]
    pub figures: [Option<u64>; 2],
}

/// One kind of figure, of one run.
struct Side {
    entries: Vec<Entry>,
    /// The trace would have shown anything that occurred, so what has no entry is zero.
    is_whole: bool,
}

/// One side of a row.
struct Entry {
    name: String,
    figure: Option<u64>,
    fields: Value,
    /// Otherwise the larger of two with one name stands for both.
    is_additive: bool,
}

#[derive(Clone, Copy)]
struct Noise {
    /// What one random event adds to the figure.
    grain: u64,
    percent: u64,
}

const MILLISECOND: u64 = 1_000_000;
const OF_COUNTS: Noise = Noise { grain: 1, percent: 5 };
const OF_TIMES: Noise = Noise { grain: MILLISECOND, percent: 25 };
/// The kernel brings in pages, and counts them, several at a time.
const OF_BYTES: Noise = Noise { grain: 32 << 10, percent: 10 };

impl Noise {
    fn covers(self, before: u64, after: u64) -> bool {
        const DEVIATIONS: f64 = 3.0;
        let by_chance = DEVIATIONS * ((before as f64 + after as f64) * self.grain as f64).sqrt();
        let usual = before.max(after) as f64 * self.percent as f64 / 100.0;
        before.abs_diff(after) as f64 <= by_chance.max(usual)
    }
}

impl Comparison {
    pub fn with_file(self, baseline: Option<&Path>) -> Self {
        let name = baseline.and_then(Path::file_name).unwrap_or_default();
        Self { baseline: Escaped(name.as_encoded_bytes()).to_string(), ..self }
    }

    pub fn of(before: &Snapshot, after: &Snapshot) -> Self {
        let compare =
            |entries: fn(&Snapshot) -> Option<Side>, noise| match (entries(before), entries(after))
            {
                (Some(before), Some(after)) => rows(before, after, noise),
                _ => Vec::new(),
            };
        let slowest_rate = [before, after]
            .iter()
            .filter_map(|run| Some(run.analyses.profile.sampling.as_ref()?.rate))
            .min();
        let of_samples = Noise {
            grain: 1000 * MILLISECOND / u64::from(slowest_rate.unwrap_or(1).max(1)),
            ..OF_TIMES
        };

        let mut warnings: Vec<_> = before
            .warnings
            .iter()
            .filter(|warning| !after.warnings.contains(warning))
            .cloned()
            .collect();
        if before.backend != after.backend {
            warnings.push("it was traced by another backend, which changes every time".into());
        }
        if before.analyses.profile.functions.is_some() != after.analyses.profile.functions.is_some()
        {
            warnings
                .push("only one of the two has a profile, so functions are not compared".into());
        }
        // A function's figure must be made of the same kinds of time, and under the same name.
        let [was, is] = [before, after].map(|run| {
            let sampling = run.analyses.profile.sampling.as_ref()?;
            Some((sampling.cpu_ns.is_some(), sampling.blocked_ns.is_some(), run.names))
        });
        if was.zip(is).is_some_and(|(was, is)| was != is) {
            let lack = "one of the two lacks symbols, CPU samples or context switches";
            warnings.push(format!("{lack}, so functions are not compared"));
        }
        Self {
            baseline: String::new(),
            syscalls: compare(syscalls, OF_COUNTS),
            groups: compare(groups, OF_TIMES),
            locks: compare(locks, OF_TIMES),
            profile: if was == is { compare(functions, of_samples) } else { Vec::new() },
            memory: compare(memory, OF_BYTES),
            endpoints: compare(endpoints, OF_TIMES),
            peers: compare(peers, OF_TIMES),
            heap: compare(heap, OF_BYTES),
            warnings,
        }
    }
}

fn rows(before: Side, after: Side, noise: Noise) -> Vec<Row> {
    let if_absent = [&before, &after].map(|side| side.is_whole.then_some(0));
    let mut sides = BTreeMap::<String, [Option<Entry>; 2]>::new();
    for (side, entries) in [before.entries, after.entries].into_iter().enumerate() {
        for entry in entries {
            match &mut sides.entry(entry.name.clone()).or_default()[side] {
                Some(same) => same.add(&entry),
                none => *none = Some(entry),
            }
        }
    }
    let row = |(name, sides): (String, [Option<Entry>; 2])| {
        let figures =
            [0, 1].map(|side| sides[side].as_ref().map_or(if_absent[side], |entry| entry.figure));
        let within_noise =
            figures[0].zip(figures[1]).is_none_or(|(before, after)| noise.covers(before, after));
        let [before, after] = sides.map(|side| side.map(|entry| entry.fields));
        Row { name, before, after, within_noise, unknown: figures.contains(&None), figures }
    };
    let mut rows: Vec<_> = sides.into_iter().map(row).collect();
    rows.sort_by_key(|row| {
        (
            row.within_noise,
            row.unknown,
            std::cmp::Reverse(row.figures[0].unwrap_or(0).abs_diff(row.figures[1].unwrap_or(0))),
        )
    });
    rows
}

impl Entry {
    fn new(name: impl Into<String>, figure: Option<u64>, fields: impl Serialize) -> Self {
        Self { name: name.into(), figure, fields: json!(fields), is_additive: true }
    }

    /// Two of one name, such as the shards of a map, are one row. It has the first's fields, with the totals of both.
    fn add(&mut self, other: &Self) {
        if !self.is_additive {
            if other.figure > self.figure {
                (self.figure, self.fields) = (other.figure, other.fields.clone());
            }
            return;
        }
        self.figure = self.figure.zip(other.figure).map(|(a, b)| a.saturating_add(b));
        for key in [
            "bytes",
            "waits",
            "wait_ns",
            "self_ns",
            "own_ns",
            "total_ns",
            "blocked_ns",
            "idle_ns",
            "undecided_ns",
            "runnable_ns",
        ] {
            if let Some((a, b)) = self.fields[key].as_u64().zip(other.fields[key].as_u64()) {
                self.fields[key] = a.saturating_add(b).into();
            }
        }
    }
}

fn syscalls(run: &Snapshot) -> Option<Side> {
    let entries = run.syscalls.iter().map(|row| Entry::new(&row.name, Some(row.calls), row));
    Some(Side { entries: entries.collect(), is_whole: run.visibility.every_call && run.complete })
}

fn groups(run: &Snapshot) -> Option<Side> {
    let entries = run.groups.iter().map(|group| Entry::new(&group.name, group.running_ns, group));
    Some(Side { entries: entries.collect(), is_whole: run.complete })
}

fn locks(run: &Snapshot) -> Option<Side> {
    let contended = run.locks.iter().filter(|lock| lock.keeps_from_work());
    let entries = contended.map(|lock| Entry::new(lock_name(lock), Some(lock.wait_ns), lock));
    Some(Side { entries: entries.collect(), is_whole: run.complete && !run.has_hidden_locks() })
}

/// Names a lock by its variable, or if it has none, by the function that waits for it most.
fn lock_name(lock: &LockSnapshot) -> String {
    match (&lock.variable, &lock.site) {
        (Some(variable), _) => format!("{} {variable}", lock.role),
        (None, Some(site)) => {
            let file = site.source.as_ref().filter(|_| site.short.starts_with('~'));
            let place =
                file.map(|file| format!("~{file}")).or(site.function.as_deref().map(short_name));
            format!("{} in {}", lock.role, place.as_ref().unwrap_or(&site.short))
        }
        (None, None) => lock.role.to_string(),
    }
}

/// The time that each function is held to account for, on a CPU or blocked.
fn functions(run: &Snapshot) -> Option<Side> {
    let time =
        |row: &FunctionRow| row.own_ns.unwrap_or(0).saturating_add(row.blocked_ns.unwrap_or(0));
    let rows = run.analyses.profile.functions.as_ref()?.iter().filter(|row| time(row) > 0);
    // Lines and offsets shift from build to build, so code without symbols is compared by its file.
    let name = |row: &FunctionRow| match (row.offset, &row.source, &row.module) {
        (Some(_), Some(file), _) => format!("~{file}"),
        (Some(_), None, Some(module)) if !row.inferred => format!("[{}]", file_name(module)),
        _ => row.name.clone(),
    };
    let entries = rows.map(|row| Entry::new(name(row), Some(time(row)), row));
    Some(Side { entries: entries.collect(), is_whole: run.complete })
}

fn latency_entry(name: &str, latency: Option<&Distribution>) -> Entry {
    Entry { is_additive: false, ..Entry::new(name, latency.map(|it| it.p99_ns), latency) }
}

/// The p99 of each. One that has had no request in one of the runs is not known there.
fn endpoints(run: &Snapshot) -> Option<Side> {
    let rows = run.analyses.time.requests.endpoints.iter();
    Some(Side {
        entries: rows.map(|it| latency_entry(&it.name, it.latency.as_ref())).collect(),
        is_whole: false,
    })
}

fn peers(run: &Snapshot) -> Option<Side> {
    let rows = run.analyses.time.requests.peers.iter();
    Some(Side {
        entries: rows.map(|it| latency_entry(&it.name, it.latency.as_ref())).collect(),
        is_whole: false,
    })
}

/// The live bytes of all heaps, and of each root. One that is not listed may only be too small for that.
fn heap(run: &Snapshot) -> Option<Side> {
    let heaps = &run.analyses.heap.rows;
    let entry = |name: &str, bytes: Option<u64>| Entry::new(name, bytes, json!({ "bytes": bytes }));
    let owners = heaps.iter().flat_map(|it| &it.owners).map(|it| entry(&it.root, Some(it.bytes)));
    Some(Side {
        entries: heaps.iter().map(|it| entry("all heaps", it.live_bytes)).chain(owners).collect(),
        is_whole: false,
    })
}

/// The peak resident memory of the largest process of each name.
fn memory(run: &Snapshot) -> Option<Side> {
    let mut processes: Vec<_> = run.processes.iter().collect();
    processes
        .sort_by_key(|process| (&process.name, std::cmp::Reverse(process.peak_resident_bytes)));
    processes.dedup_by_key(|process| process.name.clone());
    let entry = |process: &ProcessSnapshot| {
        let mut entry = Entry::new(
            process.name.as_deref().unwrap_or("?"),
            process.peak_resident_bytes,
            &process.memory,
        );
        entry.fields["peak_resident_bytes"] = process.peak_resident_bytes.into();
        entry
    };
    Some(Side { entries: processes.into_iter().map(entry).collect(), is_whole: run.complete })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::snapshot::SyscallRow;

    #[test]
    fn a_change_is_noise_unless_it_is_both_unlikely_and_large() {
        let run = |counts: &[(&str, u64)]| Snapshot {
            syscalls: counts
                .iter()
                .map(|&(name, calls)| SyscallRow {
                    name: name.into(),
                    calls,
                    ..SyscallRow::default()
                })
                .collect(),
            complete: true,
            ..Snapshot::default()
        };
        let before = run(&[("few", 3), ("many", 100_000), ("doubled", 500), ("gone", 40)]);
        let after = run(&[("few", 7), ("many", 103_000), ("doubled", 1000), ("new", 2000)]);
        let rows = Comparison::of(&before, &after).syscalls;
        let verdicts: Vec<_> =
            rows.iter().map(|row| (row.name.as_str(), row.within_noise)).collect();
        assert_eq!(
            verdicts,
            [("new", false), ("doubled", false), ("gone", false), ("many", true), ("few", true)]
        );
        assert!(rows[0].before.is_none() && rows[0].after.as_ref().unwrap()["calls"] == 2000);

        // As under `-e trace=doubled`, and under `--light`.
        for (counts, changes) in [(&[("doubled", 1000)][..], 1), (&[], 0)] {
            let partial = Snapshot {
                visibility: crate::model::Visibility::at_best(false, false),
                ..run(counts)
            };
            for (before, after) in [(&before, &partial), (&partial, &before)] {
                let rows = Comparison::of(before, after).syscalls;
                assert_eq!(rows.iter().filter(|row| !row.within_noise).count(), changes);
                assert_eq!(rows.iter().filter(|row| row.unknown).count(), 4 - changes);
            }
        }
    }
}
