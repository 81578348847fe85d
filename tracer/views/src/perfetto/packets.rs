//! Writes packets, and numbers the tracks that they are on.

use std::io::{Result, Write};
use std::ops::Range;

use tracer_analysis::model::Who;
use tracer_record::{Nanos, Pid, Tid};

use super::proto::{
    self, DebugAnnotation, FtraceEventBundle, InternedData, PerfSample, Process, ProcessDescriptor,
    ProcessTree, ThreadDescriptor, TracePacket, TrackDescriptor, TrackEvent,
};
use crate::timeline::LaneId;

pub struct Packets<W> {
    out: W,
    buffer: Vec<u8>,
    tracks: u64,
}

/// Perfetto takes a second track with the same tid or pid for a new thread or process.
#[derive(Clone, Copy)]
pub struct Track(pub u64);

impl Track {
    /// A thread's track is odd, so that it cannot clash with the even ones of [`Packets::new_track`].
    /// A thread that execs takes its process's pid as its tid. A track has one tid, so the thread then
    /// needs a second track, which bit 1 tells apart.
    pub fn of(who: &Who) -> Self {
        let is_leader = who.tid == who.thread.pid;
        Self(LaneId::of(who).0 << 2 | u64::from(is_leader) << 1 | 1)
    }

    pub fn of_job(lane: LaneId) -> Self {
        Self(lane.0 << 2 | 1)
    }
}

impl TrackEvent {
    pub fn new(category: &str, name: impl Into<String>) -> Self {
        Self { categories: category.into(), name: name.into(), ..Self::default() }
    }

    /// Adds an annotation, unless its value is empty.
    pub fn with(mut self, name: &str, value: impl Into<String>) -> Self {
        let string_value: String = value.into();
        if !string_value.is_empty() {
            self.debug_annotations.push(DebugAnnotation { name: name.into(), string_value });
        }
        self
    }
}

impl<W: Write> Packets<W> {
    pub fn new(out: W) -> Self {
        Self { out, buffer: Vec::new(), tracks: 0 }
    }

    fn write(&mut self, packet: TracePacket) -> Result<()> {
        let packet = TracePacket { trusted_packet_sequence_id: 1, ..packet };
        self.buffer.clear();
        prost::encoding::message::encode(proto::TRACE_PACKET, &packet, &mut self.buffer);
        self.out.write_all(&self.buffer)
    }

    pub fn ftrace(&mut self, bundle: FtraceEventBundle) -> Result<()> {
        self.write(TracePacket { ftrace_events: Some(bundle), ..TracePacket::default() })
    }

    /// `new` is what the sample refers to for the first time. With `starts_again`, nothing earlier is.
    pub fn sample(
        &mut self,
        ts: Nanos,
        sample: PerfSample,
        new: InternedData,
        starts_again: bool,
    ) -> Result<()> {
        let cleared = if starts_again { proto::SEQ_INCREMENTAL_STATE_CLEARED } else { 0 };
        self.write(TracePacket {
            timestamp: Some(ts),
            sequence_flags: cleared | proto::SEQ_NEEDS_INCREMENTAL_STATE,
            interned_data: Some(new),
            perf_sample: Some(sample),
            ..TracePacket::default()
        })
    }

    pub fn new_track(&mut self) -> Track {
        self.tracks += 2;
        Track(self.tracks)
    }

    pub fn describe(&mut self, track: Track, ts: Nanos, descriptor: TrackDescriptor) -> Result<()> {
        let track_descriptor = Some(TrackDescriptor { uuid: track.0, ..descriptor });
        self.write(TracePacket { timestamp: Some(ts), track_descriptor, ..TracePacket::default() })
    }

    pub fn name_process(&mut self, track: Track, ts: Nanos, pid: Pid, name: String) -> Result<()> {
        let process = Some(ProcessDescriptor { pid, process_name: name });
        self.describe(track, ts, TrackDescriptor { process, ..TrackDescriptor::default() })
    }

    /// Perfetto keeps the first name that a descriptor gives a process, so a later one has to come
    /// as a process tree.
    pub fn rename_process(&mut self, ts: Nanos, pid: Pid, name: String) -> Result<()> {
        let process_tree = Some(ProcessTree { processes: Process { pid, cmdline: name } });
        self.write(TracePacket { timestamp: Some(ts), process_tree, ..TracePacket::default() })
    }

    pub fn name_thread(
        &mut self,
        track: Track,
        ts: Nanos,
        (pid, tid): (Pid, Tid),
        name: String,
    ) -> Result<()> {
        let thread = Some(ThreadDescriptor { pid, tid, thread_name: name });
        self.describe(track, ts, TrackDescriptor { thread, ..TrackDescriptor::default() })
    }

    fn event(&mut self, r#type: u32, track: Track, ts: Nanos, event: TrackEvent) -> Result<()> {
        let track_event = Some(TrackEvent { r#type, track_uuid: track.0, ..event });
        self.write(TracePacket { timestamp: Some(ts), track_event, ..TracePacket::default() })
    }

    pub fn slice(&mut self, track: Track, span: Range<Nanos>, event: TrackEvent) -> Result<()> {
        self.event(proto::TYPE_SLICE_BEGIN, track, span.start, event)?;
        self.event(proto::TYPE_SLICE_END, track, span.end, TrackEvent::default())
    }

    pub fn instant(&mut self, track: Track, ts: Nanos, event: TrackEvent) -> Result<()> {
        self.event(proto::TYPE_INSTANT, track, ts, event)
    }

    pub fn count(&mut self, track: Track, ts: Nanos, value: u64) -> Result<()> {
        let event = TrackEvent { counter_value: Some(value), ..TrackEvent::default() };
        self.event(proto::TYPE_COUNTER, track, ts, event)
    }
}
