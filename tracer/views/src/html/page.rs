//! Writes the page: its fixed parts, and the trace as JSON, whose types `web/data.js` repeats.

use std::io::{self, Write};
use std::rc::Rc;

use anyhow::Result;
use rustc_hash::FxHashMap;
use serde::ser::SerializeSeq;
use serde::{Serialize, Serializer};
use tracer_analysis::model::Snapshot;
use tracer_analysis::model::snapshot::Party;
use tracer_record::{Nanos, Pid, TaskId};

use super::arrows::{Arrow, without_false_cycles};
use super::counters::Point;
use super::detail::Detail;
use super::row::Row;
use super::samples::Source;
use super::stacks::{NodeId, Stacks};
use super::{Html, Outline};
use crate::timeline::LaneId;

const FRAME: &str = include_str!("web/page.html");
const STYLE: &str = include_str!("web/page.css");
/// The modules are joined into one script, without their imports. So each comes after those
/// that it imports, and no two have a top-level name in common.
const MODULES: &[&str] = &[
    include_str!("web/data.js"),
    include_str!("web/dom.js"),
    include_str!("web/state.js"),
    include_str!("web/search.js"),
    include_str!("web/viewer.js"),
    include_str!("web/draw.js"),
    include_str!("web/explain.js"),
    include_str!("web/controls.js"),
    include_str!("web/counters.js"),
    include_str!("web/time.js"),
    include_str!("web/requests.js"),
    include_str!("web/timeline.js"),
    include_str!("web/flame.js"),
    include_str!("web/memory.js"),
    include_str!("web/worst.js"),
    include_str!("web/summary.js"),
    include_str!("web/tables.js"),
    include_str!("web/heap.js"),
    include_str!("web/main.js"),
];

/// The lane, task, stack, weight, start, end and amount.
type SampleRow = (usize, Option<TaskId>, NodeId, u8, Nanos, Nanos, u64);

/// A lane is given as an index into `threads`.
#[derive(Serialize)]
struct Data<'a> {
    summary: serde_json::Value,
    details: Vec<&'a Detail>,
    stacks: &'a Stacks,
    losses: Cells<'a>,
    threads: Vec<Thread<'a>>,
    /// Each end is a lane and a time.
    flows: Vec<[(usize, Nanos); 2]>,
    /// The waiter, who kept it waiting, the start and the end.
    waits: Vec<(usize, usize, Nanos, Nanos)>,
    samples: Vec<SampleRow>,
    counters: &'a [Point],
}

#[derive(Serialize)]
struct Thread<'a> {
    label: &'a str,
    ids: (Pid, u64),
    #[serde(rename = "isJob")]
    is_job: bool,
    rows: [Cells<'a>; 3],
}

/// A flat list. For each cell: the gap before it, its length, its kind, the index of its detail and
/// its count; then, if that is more than one, the time of each kind.
struct Cells<'a> {
    row: &'a Row,
    /// The index of each detail in [`Data::details`], by the detail's address.
    indexes: &'a FxHashMap<*const Detail, u64>,
}

impl Serialize for Cells<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut list = serializer.serialize_seq(None)?;
        let mut previous_end = 0;
        for cell in &self.row.0 {
            let gap = cell.span.start - previous_end;
            let length = cell.span.end - cell.span.start;
            let detail = self.indexes[&Rc::as_ptr(&cell.detail)];
            for number in [gap, length, cell.kind.into(), detail, cell.count()] {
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
    pub fn write(&self, outline: &Outline, mut out: impl Write) -> Result<()> {
        for part in FRAME.split("@@") {
            match part {
                "style" => out.write_all(STYLE.as_bytes())?,
                "data" => self.write_data(outline, InScript(&mut out))?,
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

    fn write_data(&self, outline: &Outline, out: impl Write) -> io::Result<()> {
        let sheet = &self.sheet;
        let indexes = sheet.details.all.iter().map(Rc::as_ptr).zip(0..).collect();
        let threads = sheet.threads.values().map(|thread| Thread {
            label: &thread.label,
            ids: thread.ids,
            is_job: thread.is_job,
            rows: thread.rows.each_ref().map(|row| Cells { row, indexes: &indexes }),
        });
        let places: FxHashMap<_, usize> = sheet.threads.keys().zip(0..).collect();
        let place = |lane: LaneId| places.get(&lane).copied();
        let flows = sheet.flows.iter().filter_map(|&[(from, woken), (to, polled)]| {
            Some([(place(from)?, woken), (place(to)?, polled)])
        });
        let unfinished = self.unfinished_waits(&outline.diagnosis.snapshot);
        let waits = without_false_cycles(&sheet.waits, &unfinished);
        let waits = waits.into_iter().filter_map(|(waiter, other, span)| {
            Some((place(waiter)?, place(other)?, span.start, span.end))
        });
        let samples = self.samples.all.iter().filter_map(|sample| {
            let Source { lane, task, stack, weight } = sample.source;
            Some((place(lane)?, task, stack, weight, sample.start, sample.end, sample.amount))
        });
        let data = Data {
            summary: self.summary(outline),
            details: sheet.details.all.iter().map(|detail| &**detail).collect(),
            stacks: &self.stacks,
            losses: Cells { row: &sheet.losses, indexes: &indexes },
            threads: threads.collect(),
            flows: flows.collect(),
            waits: waits.collect(),
            samples: samples.collect(),
            counters: &self.counters.points,
        };
        Ok(serde_json::to_writer(out, &data)?)
    }

    /// The arrows of the waits that never ended, such as those of a deadlock. Their calls never
    /// returned, so only the snapshot knows the holders.
    fn unfinished_waits(&self, snapshot: &Snapshot) -> Vec<Arrow> {
        let lanes = self.sheet.threads.iter();
        let by_id: FxHashMap<_, _> = lanes.map(|(&lane, it)| ((it.ids, it.is_job), lane)).collect();
        let mut waits = Vec::new();
        for thread in &snapshot.threads {
            let Some(wait) = &thread.wait else { continue };
            let others = wait.blocked_by.iter().filter_map(|blocker| match blocker.party {
                Party::Thread(tid) => by_id.get(&((thread.pid, tid.into()), false)),
                Party::Task(id) => by_id.get(&((thread.pid, id), true)),
            });
            let span = wait.began_ns..wait.began_ns.saturating_add(wait.age_ns);
            waits.extend(others.map(|&other| (LaneId(thread.serial), other, span.clone())));
        }
        waits
    }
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
