//! A process's counters. Each gets its track with its first value that is not zero.

use std::io::{Result, Write};

use tracer_analysis::model::{Gauges, Role};
use tracer_record::Nanos;

use super::packets::{Packets, Track};
use super::proto::{CounterDescriptor, TrackDescriptor, UNIT_COUNT, UNIT_SIZE_BYTES};

#[derive(Default)]
pub struct Counters {
    threads: Counter,
    by_role: [Counter; Role::MEMORY_ROLES],
    /// After a loss the address space is not known, but Perfetto draws a counter's last value on
    /// without a gap. So this one is 1 for as long as `by_role` is out of date.
    stale: Counter,
    latest: Nanos,
}

#[derive(Default)]
struct Counter {
    track: Option<Track>,
    value: u64,
}

impl Counters {
    pub fn update(
        &mut self,
        packets: &mut Packets<impl Write>,
        process: Track,
        ts: Nanos,
        gauges: &Gauges,
    ) -> Result<()> {
        // Perfetto sorts by time, and must take the values in the order that they had.
        self.latest = self.latest.max(ts);
        let ts = self.latest;
        let mut set = |counter: &mut Counter, value, unit, name: [&str; 2]| -> Result<()> {
            if counter.value == value {
                return Ok(());
            }
            counter.value = value;
            let is_new = counter.track.is_none();
            let track = *counter.track.get_or_insert_with(|| packets.new_track());
            if is_new {
                let descriptor = TrackDescriptor {
                    name: name.concat(),
                    parent_uuid: process.0,
                    counter: Some(CounterDescriptor { unit }),
                    ..TrackDescriptor::default()
                };
                packets.describe(track, ts, descriptor)?;
            }
            packets.count(track, ts, value)
        };
        set(&mut self.threads, gauges.threads.into(), UNIT_COUNT, ["live threads", ""])?;
        let is_stale = gauges.by_role.is_none() && self.by_role.iter().any(|role| role.value > 0);
        set(&mut self.stale, is_stale.into(), UNIT_COUNT, ["address space is out of date", ""])?;
        if let Some(by_role) = &gauges.by_role {
            for ((counter, &bytes), role) in self.by_role.iter_mut().zip(by_role).zip(Role::ALL) {
                set(counter, bytes, UNIT_SIZE_BYTES, ["address space: ", role.name()])?;
            }
        }
        Ok(())
    }
}
