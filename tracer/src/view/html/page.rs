//! Writes the page: its fixed parts, and the trace as JSON, whose types `web/data.js` repeats.

use std::io::{self, Write};
use std::rc::Rc;

use anyhow::Result;
use rustc_hash::FxHashMap;
use serde::ser::SerializeSeq;
use serde::{Serialize, Serializer};
use serde_json::json;

use super::Html;
use super::row::Row;
use crate::findings::{Diagnosis, Finding};
use crate::model::Snapshot;
use crate::model::snapshot::{FunctionRow, MemorySnapshot};
use crate::record::{Nanos, Pid};

const FRAME: &str = include_str!("web/page.html");
const STYLE: &str = include_str!("web/page.css");
/// The modules are joined into one script, without their imports. So each comes after those
/// that it imports, and no two have a top-level name in common.
const MODULES: [&str; 8] = [
    include_str!("web/data.js"),
    include_str!("web/dom.js"),
    include_str!("web/draw.js"),
    include_str!("web/explain.js"),
    include_str!("web/timeline.js"),
    include_str!("web/memory.js"),
    include_str!("web/summary.js"),
    include_str!("web/main.js"),
];

const MAX_FUNCTIONS: usize = 15;
const MAX_FUTURES: usize = 40;
const MAX_LOCKS: usize = 100;
const MAX_PROCESSES: usize = 12;
const MAX_REGIONS: usize = 5000;

#[derive(Serialize)]
struct Data<'a> {
    summary: serde_json::Value,
    texts: Vec<&'a str>,
    losses: Cells<'a>,
    threads: Vec<Thread<'a>>,
    /// Each end is an index into `threads`, and a time.
    flows: Vec<[(usize, Nanos); 2]>,
}

#[derive(Serialize)]
struct Thread<'a> {
    label: &'a str,
    ids: (Pid, u64),
    #[serde(rename = "isJob")]
    is_job: bool,
    rows: [Cells<'a>; 3],
}

/// A flat list. For each cell: the gap before it, its length, its kind, the index of its text and
/// its count; then, if that is more than one, the time of each kind.
struct Cells<'a> {
    row: &'a Row,
    /// Where each text is in [`Data::texts`], by its address.
    indexes: &'a FxHashMap<*const str, u64>,
}

impl Serialize for Cells<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut list = serializer.serialize_seq(None)?;
        let mut previous_end = 0;
        for cell in &self.row.0 {
            let gap = cell.span.start - previous_end;
            let length = cell.span.end - cell.span.start;
            let text = self.indexes[&Rc::as_ptr(&cell.text)];
            for number in [gap, length, cell.kind.into(), text, cell.count()] {
                list.serialize_element(&number)?;
            }
            if let Some(merged) = &cell.merged {
                for time in &merged.time_by_kind {
                    list.serialize_element(time)?;
                }
            }
            previous_end = cell.span.end;
        }
        list.end()
    }
}

impl Html {
    pub fn write(&self, diagnosis: &Diagnosis, mut out: impl Write) -> Result<()> {
        for part in FRAME.split("@@") {
            match part {
                "style" => out.write_all(STYLE.as_bytes())?,
                "data" => self.write_data(diagnosis, InScript(&mut out))?,
                "script" => {
                    let lines = MODULES.iter().flat_map(|module| module.lines());
                    for line in lines.filter(|line| !line.starts_with("import ")) {
                        writeln!(out, "{line}")?;
                    }
                }
                fixed => out.write_all(fixed.as_bytes())?,
            }
        }
        Ok(())
    }

    fn write_data(&self, diagnosis: &Diagnosis, out: impl Write) -> io::Result<()> {
        let texts = &self.sheet.texts.all;
        let indexes = texts.iter().map(Rc::as_ptr).zip(0..).collect();
        let threads = self.sheet.threads.values().map(|thread| Thread {
            label: &thread.label,
            ids: thread.ids,
            is_job: thread.is_job,
            rows: thread.rows.each_ref().map(|row| Cells { row, indexes: &indexes }),
        });
        let places: FxHashMap<_, _> = self.sheet.threads.keys().zip(0..).collect();
        let flows = self.sheet.flows.iter().filter_map(|[(from, woken), (to, polled)]| {
            Some([(*places.get(from)?, *woken), (*places.get(to)?, *polled)])
        });
        let data = Data {
            summary: self.summary(diagnosis),
            texts: texts.iter().map(|text| &**text).collect(),
            losses: Cells { row: &self.sheet.losses, indexes: &indexes },
            threads: threads.collect(),
            flows: flows.collect(),
        };
        Ok(serde_json::to_writer(out, &data)?)
    }

    fn summary(&self, Diagnosis { snapshot, findings }: &Diagnosis) -> serde_json::Value {
        let locks = snapshot.locks.iter().take(MAX_LOCKS);
        let futures = &snapshot.asynchronous.futures;
        let spaces = snapshot.memory.iter().take(MAX_PROCESSES);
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
            "warnings": snapshot.warnings,
            "unchecked": snapshot.unchecked,
            "findings": findings.iter().map(with_stack_as_text).collect::<Vec<_>>(),
            "profile": snapshot.profile.as_deref().map(costliest),
            "resolution": self.sheet.resolution,
            "threadsLeftOut": self.sheet.threads_left_out,
            "jobsLeftOut": self.sheet.jobs_left_out,
            "flowsLeftOut": self.sheet.flows_left_out,
            "futures": futures.iter().take(MAX_FUTURES).map(|row| (row.title(), row)).collect::<Vec<_>>(),
            "futuresLeftOut": futures.len().saturating_sub(MAX_FUTURES),
            "spaces": spaces.map(|memory| space(snapshot, memory)).collect::<Vec<_>>(),
            "spacesLeftOut": snapshot.memory.len().saturating_sub(MAX_PROCESSES),
            "locks": locks.map(|lock| (lock.title(), lock)).collect::<Vec<_>>(),
            "locksLeftOut": snapshot.locks.len().saturating_sub(MAX_LOCKS),
            "histograms": snapshot.scheduler.histograms.titled(),
        })
    }
}

fn costliest(functions: &[FunctionRow]) -> Vec<&FunctionRow> {
    let mut rows =
        FunctionRow::ranked(functions, |row| row.own_ns.max(row.self_ns).max(row.blocked_ns));
    rows.truncate(MAX_FUNCTIONS);
    rows
}

fn with_stack_as_text(finding: &Finding) -> serde_json::Value {
    let mut json = json!(finding);
    json["stack"] = finding.stack.iter().map(|frame| frame.text.as_str()).collect();
    json
}

fn space(snapshot: &Snapshot, memory: &MemorySnapshot) -> serde_json::Value {
    // Those that are still mapped come first, so they are the last to be left out.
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
    let left_out = regions.len().saturating_sub(MAX_REGIONS);
    regions.truncate(MAX_REGIONS);
    let leader = snapshot.threads.iter().rfind(|thread| thread.tid == memory.pid);
    json!({
        "name": leader.map_or_else(|| format!("process {}", memory.pid), |thread| thread.label()),
        "totals": memory,
        "regions": regions,
        "regionsLeftOut": left_out,
    })
}

/// The JSON goes inside a `<script>`, which a `</script>` in a thread's name would end. In JSON a `<`
/// can only be in a string, so this writer can replace each with its escape.
struct InScript<W>(W);

impl<W: Write> Write for InScript<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for (index, part) in bytes.split(|&byte| byte == b'<').enumerate() {
            if index > 0 {
                self.0.write_all(br"\u003c")?;
            }
            self.0.write_all(part)?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
