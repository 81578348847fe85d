//! What the page shows around its timeline, as JSON whose types `web/data.js` repeats.

use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use tracer_analysis::analyses::heap::HeapRow;
use tracer_analysis::analyses::profile::{FunctionRow, SlowCall};
use tracer_analysis::analyses::tasks::{FutureRow, TaskCycle, TaskRow};
use tracer_analysis::analyses::time::{EndpointRow, Leg, Party, SlowRequest, StepRow, TimeReport};
use tracer_analysis::comparison::Comparison;
use tracer_analysis::findings::{Diagnosis, Finding};
use tracer_analysis::model::snapshot::{LockSnapshot, MemorySnapshot, ProcessSnapshot};
use tracer_analysis::model::{Role, Snapshot};

use super::Html;
use super::counters::MIN_PEAK_DURATION;
use super::worst::Worst;
use crate::changes::sections;
use crate::heap::{arena_cells, owner_cells};
use crate::requests::{caveat, endpoint_cells, overdue, peer_cells, step_cells};

const MAX_FUNCTIONS: usize = 15;
const MAX_FUTURES: usize = 40;
const MAX_STEPS: usize = 40;
const MAX_LOCKS: usize = 100;
const MAX_SPACES: usize = 12;
const MAX_PROCESSES: usize = 2000;
const MAX_REGIONS: usize = 5000;
/// The most changes that are listed for each kind of figure.
const MAX_CHANGES: usize = 25;

/// What is known only once the trace has ended.
pub struct Outline {
    pub diagnosis: Diagnosis,
    pub comparison: Option<Comparison>,
    /// What the export has left out, in words.
    pub filters: Vec<String>,
    pub is_redacted: bool,
}

impl Html {
    pub(super) fn summary(&self, outline: &Outline) -> Value {
        let Outline { diagnosis, comparison, filters, is_redacted } = outline;
        let Diagnosis { snapshot, findings, answers } = diagnosis;
        let Snapshot { locks, memory, processes, .. } = snapshot;
        let futures = &snapshot.analyses.tasks.futures;
        json!({
            "command": snapshot.command,
            "backend": snapshot.backend,
            "exit": snapshot.exit.to_string(),
            "start": self.span.start,
            "end": self.span.end,
            "events": snapshot.events,
            "lost": snapshot.lost,
            "complete": snapshot.complete,
            "threads": snapshot.groups.iter().map(|group| group.threads).sum::<u64>(),
            "cpus": snapshot.scheduler.cpu_count,
            "filters": filters,
            "isRedacted": is_redacted,
            "warnings": snapshot.warnings,
            "unchecked": snapshot.unchecked,
            "findings": findings.iter().map(|it| finding(snapshot, it)).collect::<Value>(),
            "answers": answers.iter().map(|answer| answer.message.as_str()).collect::<Value>(),
            "time": account_of_time(&snapshot.analyses.time),
            "requests": requests(snapshot),
            "heaps": some(&snapshot.analyses.heap.rows, MAX_SPACES, heap),
            "stuckTasks": stuck_tasks(snapshot, findings),
            "changes": comparison.as_ref().map(changes),
            "profile": snapshot.analyses.profile.functions.as_deref().map(costliest),
            "slowest": snapshot.analyses.profile.slowest.iter().flatten().map(slow_call).collect::<Value>(),
            "limits": {
                "resolution": self.sheet.resolution,
                "threads": self.sheet.threads_left_out,
                "jobs": self.sheet.jobs_left_out,
                "flows": self.sheet.flows_left_out,
                "sampleResolution": self.samples.resolution,
                "hasDroppedSamples": self.samples.has_dropped,
            },
            "futures": some(futures, MAX_FUTURES, |row| future(snapshot, row)),
            "spaces": some(memory, MAX_SPACES, |memory| self.space(snapshot, memory)),
            "locks": some(locks, MAX_LOCKS, lock),
            "processes": some(processes, MAX_PROCESSES, process),
            "histograms": histograms(snapshot),
        })
    }

    fn space(&self, snapshot: &Snapshot, memory: &MemorySnapshot) -> Value {
        // The regions that are still mapped come first, so they are the last to be left out.
        let mut regions = Vec::new();
        let mut places = FxHashMap::default();
        for region in snapshot.regions.iter().filter(|region| region.pid == memory.pid) {
            let (start, bytes) = (region.start, region.end.0.saturating_sub(region.start.0));
            // A stack that libc hands from thread to thread is one place, however many have had it.
            let at = *places.entry((start, bytes, region.role)).or_insert(regions.len());
            if at == regions.len() {
                regions.push((start, bytes, region.role, &region.name, region.current, 0u64));
            }
            regions[at].5 += 1;
        }
        let leader = snapshot.threads.iter().rfind(|thread| thread.tid == memory.pid);
        let process = self.counters.process(memory.pid);
        let fullest = process.and_then(|process| process.fullest);
        json!({
            "name": leader.map_or_else(|| format!("process {}", memory.pid), |thread| thread.label()),
            "totals": memory,
            "lasting": MIN_PEAK_DURATION,
            "peak": process.and_then(|process| process.peak()).map(by_role),
            "fullest": fullest.map(|moment| (moment.threads, by_role(moment.by_role))),
            "regions": some(&regions, MAX_REGIONS, |region| json!(region)),
        })
    }
}

fn step(step: &StepRow) -> Value {
    json!({ "text": step.to_string(), "doing": step.doing, "time": step.time_ns })
}

fn leg(leg: &Leg) -> Value {
    let (pid, id) = match leg.by {
        Party::Thread(tid) => (None, tid.into()),
        Party::Task(pid, id) => (Some(pid), id),
    };
    json!({ "start": leg.from_ns, "end": leg.to_ns, "taskOf": pid, "id": id, "step": step(&leg.step) })
}

fn requests(snapshot: &Snapshot) -> Value {
    let slow = |it: &SlowRequest| {
        let legs: Value = it.legs.iter().map(leg).collect();
        json!({ "start": it.from_ns, "end": it.from_ns + it.latency_ns, "legs": legs })
    };
    let endpoint = |it: &EndpointRow| {
        let slowest: Value = it.slowest.iter().map(slow).collect();
        json!({ "name": it.name, "cells": endpoint_cells(it), "steps": step_cells(it), "slowest": slowest })
    };
    let all = &snapshot.analyses.time.requests;
    json!({
        "notes": caveat(snapshot).map(String::from).into_iter().chain(overdue(snapshot)).collect::<Value>(),
        "endpoints": some(&all.endpoints, MAX_STEPS, endpoint),
        "peers": some(&all.peers, MAX_STEPS, |it| json!(peer_cells(it))),
    })
}

fn heap(heap: &HeapRow) -> Value {
    json!({
        "pid": heap.pid,
        "summary": crate::heap::summary(heap),
        "owners": heap.owners.iter().map(|it| json!(owner_cells(it))).collect::<Value>(),
        "arenas": arena_cells(heap).map(|it| json!(it)).collect::<Value>(),
    })
}

fn account_of_time(time: &TimeReport) -> Value {
    json!({
        "path": some(&time.critical_path, MAX_STEPS, step),
        "legs": time.legs.iter().map(leg).collect::<Value>(),
        "awaits": some(&time.awaits, MAX_STEPS, |it| json!({ "step": step(&it.step), "tasks": it.tasks, "future": it.future })),
        "phases": time.phases.iter().map(|it| {
            json!({ "start": it.from_ns, "end": it.to_ns, "cpus": it.parallelism, "step": step(&it.step) })
        }).collect::<Value>(),
    })
}

/// The first `most` rows of a list, and how many that leaves out.
fn some<T>(all: &[T], most: usize, describe: impl Fn(&T) -> Value) -> Value {
    let rows: Value = all.iter().take(most).map(describe).collect();
    json!({ "rows": rows, "leftOut": all.len().saturating_sub(most) })
}

fn by_role(bytes: [u64; Role::MEMORY_ROLES]) -> Value {
    Role::ALL.iter().map(|role| role.name()).zip(bytes).filter(|&(_, bytes)| bytes > 0).collect()
}

fn costliest(functions: &[FunctionRow]) -> Vec<FunctionRow> {
    let rows =
        FunctionRow::ranked(functions, |row| row.own_ns.max(row.self_ns).max(row.blocked_ns));
    let with_share =
        |row: &FunctionRow| FunctionRow { blocked_on: row.most_blocked_on(), ..row.clone() };
    rows.into_iter().take(MAX_FUNCTIONS).map(with_share).collect()
}

/// A histogram has only the waits that have ended, and whose kind is known. So an empty one says
/// nothing of whether there were any, and is left out.
fn histograms(snapshot: &Snapshot) -> Value {
    let titled = snapshot.scheduler.histograms.titled().into_iter();
    titled.filter_map(|(title, distribution)| Some(json!((title, distribution?)))).collect()
}

/// A deadlocked task has no event, so only the census can put its wait on the timeline.
fn stuck_tasks(snapshot: &Snapshot, findings: &[Finding]) -> Value {
    let mut rows = Vec::new();
    for TaskCycle { pid, since, members, .. } in &snapshot.analyses.tasks.cycles {
        let is_blamed = |task: &&TaskRow| {
            findings.iter().any(|finding| finding.pid == *pid && finding.tasks.contains(&task.id))
        };
        for task in members.iter().filter(is_blamed) {
            let waits = task.waits.as_deref().unwrap_or_default();
            let is_in_the_way = |other: &&TaskRow| {
                let holds = |addr| other.holds.contains(&addr);
                waits.iter().any(|wait| wait.task == Some(other.id) || wait.addr.is_some_and(holds))
            };
            rows.push(json!({
                "pid": pid,
                "id": task.id,
                "label": task.label(),
                "since": since,
                "on": waits.iter().map(ToString::to_string).collect::<Vec<_>>().join(" or "),
                "others": members.iter().filter(is_in_the_way).map(|other| other.id).collect::<Value>(),
            }));
        }
    }
    rows.into()
}

fn finding(snapshot: &Snapshot, finding: &Finding) -> Value {
    let mut json = json!(finding);
    json["worst"] = json!(Worst::of(finding, snapshot));
    json["stack"] = finding.stack.iter().map(|frame| frame.text.as_str()).collect();
    json
}

fn lock(lock: &LockSnapshot) -> Value {
    let mut json = json!(lock);
    json["title"] = lock.title().into();
    json["site"] = json!(lock.site.as_ref().map(|site| &site.short));
    json["longest"] = json!({ "tid": lock.longest_wait.0, "ts": lock.longest_wait.1 });
    json
}

fn slow_call(call: &SlowCall) -> Value {
    let mut json = json!(call);
    json["site"] = json!(call.site.as_ref().map(|site| &site.short));
    json
}

fn future(snapshot: &Snapshot, row: &FutureRow) -> Value {
    let stalls = snapshot.analyses.tasks.stalls.iter().filter(|stall| stall.pid == row.pid);
    let worst = stalls.map(|stall| &stall.worst).filter(|worst| worst.future == row.name);
    let mut json = json!(row);
    json["title"] = row.title().into();
    json["worst"] = json!(worst.max_by_key(|worst| worst.length_ns));
    json
}

fn process(process: &ProcessSnapshot) -> Value {
    let ProcessSnapshot { pid, parent, name, argv, .. } = process;
    json!({
        "pid": pid,
        "parent": parent,
        "command": argv.as_ref().map(|argv| argv.join(" ")).or(name.clone()),
        "start": process.began_ns,
        "length": process.duration_ns,
        "running": process.running_ns,
        "resident": process.peak_resident_bytes,
        "threads": process.peak_threads,
        "exit": process.exit.to_string(),
    })
}

fn changes(comparison: &Comparison) -> Value {
    let (mut rows, mut changed, mut noisy) = (Vec::new(), 0, 0);
    for section in sections(comparison) {
        let changes = || section.rows.iter().filter(|row| !row.within_noise);
        rows.extend(changes().take(MAX_CHANGES).map(|row| section.cells(row)));
        changed += changes().count();
        noisy += section.rows.len() - changes().count() - section.unknown();
    }
    json!({ "baseline": comparison.baseline, "leftOut": changed - rows.len(), "rows": rows, "noisy": noisy, "warnings": comparison.warnings })
}
