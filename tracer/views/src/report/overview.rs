//! A few lines on where the time went.

use tracer_analysis::analyses::io::IoRow;
use tracer_analysis::analyses::profile::FunctionRow;
use tracer_analysis::model::snapshot::Snapshot;
use tracer_record::Nanos;
use tracer_record::units::{Bytes, Count, Share, Span};

use super::{Page, Section};

const MAX_NAMED: usize = 3;

/// A total, and what has had most of it.
struct Line {
    title: &'static str,
    total: String,
    parts: Vec<String>,
}

impl Page<'_> {
    pub(super) fn overview(&mut self) {
        let snapshot = self.snapshot();
        self.heading("Where the time went");
        self.answers();
        self.heading("In all threads");
        let lines = [on_cpu, blocked, undecided, queued, calls, io, memory]
            .into_iter()
            .filter_map(|line| line(snapshot));
        for Line { title, total, parts } in lines {
            let mut parts = parts.into_iter();
            self.item(format!("{title:<9} {total:>9}  {}", parts.next().unwrap_or_default()));
            for part in parts {
                self.item(format!("{:21}{part}", ""));
            }
        }
        if let Some(hint) =
            snapshot.analyses.profile.sampling.as_ref().and_then(|sampling| sampling.hint())
        {
            self.item(hint);
        }
        if snapshot.processes.len() > 1 {
            self.section(Section::Processes);
        }
    }
}

fn sum(values: impl Iterator<Item = Option<u64>>) -> Option<u64> {
    values.flatten().reduce(u64::saturating_add)
}

/// The functions that have had most of some kind of time. Those with under a hundredth are left out.
fn largest(
    snapshot: &Snapshot,
    time: fn(&FunctionRow) -> Option<Nanos>,
    whole: Nanos,
) -> impl Iterator<Item = (&FunctionRow, Share)> {
    let ranked = FunctionRow::ranked(
        snapshot.analyses.profile.functions.as_deref().unwrap_or_default(),
        time,
    );
    let timed = ranked.into_iter().filter_map(move |row| Some((row, time(row)?)));
    timed
        .take(MAX_NAMED)
        .filter(move |&(_, time)| time >= whole / 100)
        .map(move |(row, time)| (row, Share(time, whole)))
}

fn on_cpu(snapshot: &Snapshot) -> Option<Line> {
    let sampled = snapshot.analyses.profile.sampling.as_ref().and_then(|sampling| sampling.cpu_ns);
    let total = sum(snapshot.groups.iter().map(|group| group.running_ns)).or(sampled)?;
    let parts = largest(snapshot, |row| row.own_ns, sampled.unwrap_or(0))
        .map(|(row, share)| format!("{share} {}", row.name));
    Some(Line { title: "on a CPU", total: Span(total).to_string(), parts: parts.collect() })
}

/// The line on blocked time, which leaves out waits for work.
fn blocked(snapshot: &Snapshot) -> Option<Line> {
    let total = snapshot.analyses.profile.sampling.as_ref()?.blocked_ns.filter(|&time| time > 0)?;
    let parts = largest(snapshot, |row| row.blocked_ns, total).map(|(row, share)| {
        format!("{share} {}, on {}", row.name, row.most_blocked_on().as_deref().unwrap_or("?"))
    });
    Some(Line { title: "blocked", total: Span(total).to_string(), parts: parts.collect() })
}

fn undecided(snapshot: &Snapshot) -> Option<Line> {
    let sampling = snapshot.analyses.profile.sampling.as_ref()?;
    // A moment of such sleep, as at the end of a process, says nothing of where the time went.
    let total = sampling.undecided_ns.filter(|&time| time > snapshot.duration_ns / 100)?;
    let what = "asleep on futexes of unknown purpose: idle, or waiting for locks".into();
    let functions = largest(snapshot, |row| row.undecided_ns, total)
        .map(|(row, share)| format!("{share} {}", row.name));
    let parts = std::iter::once(what).chain(functions).collect();
    Some(Line { title: "unknown", total: Span(total).to_string(), parts })
}

fn queued(snapshot: &Snapshot) -> Option<Line> {
    let total = sum(snapshot.groups.iter().map(|group| group.runnable_ns))?;
    let waits = snapshot.scheduler.histograms.run_queue_wait.iter();
    let parts = waits.map(|wait| {
        format!("waiting for a CPU; p99 {}, the longest {}", Span(wait.p99_ns), Span(wait.max_ns))
    });
    Some(Line { title: "queued", total: Span(total).to_string(), parts: parts.collect() })
}

fn calls(snapshot: &Snapshot) -> Option<Line> {
    let mut rows: Vec<_> = snapshot.syscalls.iter().collect();
    rows.sort_by_key(|row| std::cmp::Reverse(row.calls));
    let total = sum(rows.iter().map(|row| Some(row.calls)))?;
    let named: Vec<_> =
        rows.iter().take(MAX_NAMED).map(|row| format!("{} {}", row.calls, row.name)).collect();
    Some(Line { title: "calls", total: total.to_string(), parts: vec![named.join(", ")] })
}

fn io(snapshot: &Snapshot) -> Option<Line> {
    let bytes = |row: &IoRow| row.totals.read_bytes.saturating_add(row.totals.written_bytes);
    let busiest = snapshot
        .analyses
        .io
        .rows
        .iter()
        .filter(|row| row.name != IoRow::OTHER)
        .max_by_key(|row| bytes(row))?;
    let total = sum(snapshot.analyses.io.rows.iter().map(|row| Some(bytes(row))))?;
    let part = format!("read and written; {} of it {}", Bytes(bytes(busiest)), busiest.name);
    Some(Line { title: "I/O", total: Bytes(total).to_string(), parts: vec![part] })
}

fn memory(snapshot: &Snapshot) -> Option<Line> {
    let largest = snapshot.processes.iter().max_by_key(|process| process.peak_resident_bytes)?;
    let whose = match &largest.name {
        Some(name) if snapshot.processes.len() > 1 => format!(" of {name}"),
        _ => String::new(),
    };
    let part = format!(
        "resident at the peak{whose}, with up to {}",
        Count(largest.peak_threads.into(), "thread")
    );
    Some(Line {
        title: "memory",
        total: Bytes(largest.peak_resident_bytes?).to_string(),
        parts: vec![part],
    })
}
