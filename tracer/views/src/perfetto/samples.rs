//! CPU samples, in the form that Perfetto's own profiler writes. Each stack is spelt out only once.

use std::io::{Result, Write};

use rustc_hash::FxHashMap;
use tracer_analysis::model::{Activity, Backtrace, Who};
use tracer_record::Nanos;

use super::packets::Packets;
use super::proto::{self, Callstack, InternedData, InternedString, Mapping, PerfSample};
use crate::profile::frame_names;

/// Past this many stacks, the tables start again.
const MAX_STACKS: usize = 1 << 16;
/// Every frame must have a mapping. Ours are named already, so they share one.
const MAPPING: u64 = 1;

#[derive(Default)]
pub struct Samples {
    frames: FxHashMap<String, u64>,
    stacks: FxHashMap<Vec<u64>, u64>,
}

impl Samples {
    pub fn write(
        &mut self,
        packets: &mut Packets<impl Write>,
        ts: Nanos,
        who: &Who,
        stack: &Backtrace,
        activity: Activity,
    ) -> Result<()> {
        if self.stacks.len() >= MAX_STACKS {
            *self = Self::default();
        }
        let is_first = self.stacks.is_empty();
        let mut new = InternedData {
            mappings: is_first.then_some(Mapping { iid: MAPPING }),
            ..InternedData::default()
        };
        let frame_ids: Vec<_> =
            frame_names(stack, activity.leaf()).map(|name| self.frame(name, &mut new)).collect();
        let next = self.stacks.len() as u64 + 1;
        let callstack_iid = *self.stacks.entry(frame_ids).or_insert_with_key(|frame_ids| {
            new.callstacks = Some(Callstack { iid: next, frame_ids: frame_ids.clone() });
            next
        });
        let cpu_mode =
            if activity == Activity::User { proto::MODE_USER } else { proto::MODE_KERNEL };
        packets.sample(
            ts,
            PerfSample { pid: who.thread.pid, tid: who.tid, callstack_iid, cpu_mode },
            new,
            is_first,
        )
    }

    fn frame(&mut self, name: String, new: &mut InternedData) -> u64 {
        let iid = self.frames.len() as u64 + 1;
        *self.frames.entry(name).or_insert_with_key(|name| {
            new.function_names.push(InternedString { iid, str: name.clone() });
            new.frames.push(proto::Frame {
                iid,
                function_name_id: iid,
                mapping_id: MAPPING,
                rel_pc: iid,
            });
            iid
        })
    }
}
