//! One thread: its figures since it began, its stack, its peers, its histograms and its last events.

use tracer_analysis::model::snapshot::{Chain, Distribution, Extent, Peer, ThreadSnapshot};
use tracer_record::units::Bytes;

use super::text::*;
use super::{threads, timeline};
use crate::top::App;
use crate::top::feed::Activity;

const LABEL_WIDTH: usize = 15;
const FRAMES: usize = 8;
/// A histogram has a column for each power of two, from 256 ns to 17 s.
const POWERS: std::ops::RangeInclusive<u32> = 8..=34;
const AXIS: &str = "  ╷1 us     ╷1 ms     ╷1 s ";

pub fn field(label: &str, text: impl Into<Span>) -> Line {
    Line::from(vec![Span::styled(pad(label, LABEL_WIDTH), BOLD), text.into()])
}

/// As many of `items` as fit beside the label.
pub fn list(label: &str, items: impl Iterator<Item = String>, room: usize) -> Line {
    let joined = items.collect::<Vec<_>>().join(", ");
    let text = if joined.is_empty() { None } else { Some(joined) };
    field(label, clip(&or_unknown(text), room.saturating_sub(LABEL_WIDTH)))
}

pub fn peers(label: &str, peers: &[Peer], room: usize) -> Line {
    let describe = |peer: &Peer| match peer.wait_ns {
        Some(time) => format!("{peer} {} ×{}", duration(time), peer.count),
        None => format!("{peer} ×{}", peer.count),
    };
    list(label, peers.iter().map(describe), room)
}

pub fn chain(chain: &Chain, room: usize) -> Vec<Line> {
    wrap(&pad("slowest wait", LABEL_WIDTH), &chain.text, room, PLAIN)
}

pub fn page(app: &mut App, serial: u64, room: usize) -> Vec<Line> {
    let frame = &app.frame;
    let Some(index) = frame.snapshot.threads.iter().position(|thread| thread.serial == serial)
    else {
        return vec!["This thread is not among those that are kept for this moment.".into()];
    };
    let thread = &frame.snapshot.threads[index];
    let window = app.viewport.window(frame, room.saturating_sub(LABEL_WIDTH));
    let mut lane = field(&format!("{}/column", duration(window.step)), "");
    lane.extend(timeline::thread_cells(&[index], frame, window));
    let blocked_on = thread
        .blocked_on
        .iter()
        .map(|on| format!("{} {} ×{}", on.on, duration(on.time_ns), on.sleeps));
    let mut lines = vec![
        rule(&format!("{} of process {}", thread.label(), thread.pid), room),
        field("state", threads::state_of(thread, room.saturating_sub(LABEL_WIDTH))),
        lane,
        list("time", times(thread, Activity::of(thread, frame.now)), room),
        list("switches", switches(thread), room),
        list("stack", stack(thread), room),
        list("blocked on", blocked_on, room),
        peers("woken by", &thread.woken_by, room),
        peers("preempted by", &thread.preempted_by, room),
    ];
    let is_own = |chain: &&Chain| chain.links.first().is_some_and(|link| link.tid == thread.tid);
    lines.extend(
        frame.snapshot.chains.iter().find(is_own).into_iter().flat_map(|it| chain(it, room)),
    );
    for (depth, frame) in thread.latest_stack.iter().take(FRAMES).enumerate() {
        let label = if depth == 0 { "last seen in" } else { "" };
        lines.push(field(label, clip(&frame.text, room.saturating_sub(LABEL_WIDTH))));
    }
    let histograms = thread.histograms.titled().into_iter();
    let histograms: Vec<_> =
        histograms.filter_map(|(title, values)| Some(histogram(title, values?))).collect();
    if !histograms.is_empty() {
        let titles = format!("{AXIS} {:>7} {:>8} {:>8} {:>8}", "count", "p50", "p99", "max");
        lines.push(field("", Span::styled(titles, FAINT)));
        lines.extend(histograms);
    }
    lines.push(rule("last events, newest first", room));
    // Just after the selection has moved, the events may still be those of another thread.
    if let Some(events) = &app.events
        && events.serial == serial
    {
        lines.extend(events.lines.iter().map(|line| event(line, room)));
    }
    lines
}

fn times(thread: &ThreadSnapshot, life: Activity) -> impl Iterator<Item = String> {
    [
        ("running", thread.running_ns, Activity::RUNNING),
        ("runnable", thread.runnable_ns, Activity::RUNNABLE),
        ("blocked", thread.blocked_ns, Activity::BLOCKED),
    ]
    .into_iter()
    .filter_map(move |(word, time, share)| {
        Some(format!("{word} {} {:.0}%", duration(time?), life.percent(share)?))
    })
}

fn switches(thread: &ThreadSnapshot) -> impl Iterator<Item = String> {
    let counts = [
        (thread.voluntary, "voluntary"),
        (thread.involuntary, "involuntary"),
        (thread.migrations, "migrations"),
    ];
    let counts = counts.into_iter().filter_map(|(count, word)| Some(format!("{} {word}", count?)));
    counts.chain(thread.cpu.map(|cpu| format!("last on cpu {cpu}")))
}

fn stack(thread: &ThreadSnapshot) -> impl Iterator<Item = String> {
    let size = |extent: Extent| Bytes(extent.end.0.saturating_sub(extent.start.0));
    let stack = thread.stack.map(|stack| format!("{} at {}", size(stack), stack.start));
    let guard = thread.guard.map(|guard| format!("guard {} at {}", size(guard), guard.start));
    stack.into_iter().chain(guard)
}

pub fn histogram(title: &str, values: &Distribution) -> Line {
    let mut counts = vec![0; POWERS.count()];
    for bucket in &values.buckets {
        let power = (bucket.below_ns / 2).max(1).ilog2().clamp(*POWERS.start(), *POWERS.end());
        counts[(power - POWERS.start()) as usize] += bucket.count;
    }
    let [p50, p99, max] = [values.p50_ns, values.p99_ns, values.max_ns].map(duration);
    field(
        title,
        format!(
            "{} {:>7} {p50:>8} {p99:>8} {max:>8}",
            sparkline(&counts),
            figure(values.count as f64)
        ),
    )
}

/// The note is what a narrow screen keeps, since the arguments can be had from the trace.
fn event(line: &str, room: usize) -> Line {
    let Some((what, note)) = line.rsplit_once("  # ") else { return clip(line, room).into() };
    let note = format!("  # {note}");
    let what = clip(what, room.saturating_sub(width(&note)).max(room * 2 / 5));
    Line::from(vec![what.into(), Span::styled(note, PLAIN.green())])
}
