//! The kernel's figures for each process's resident memory.

use slotmap::SecondaryMap;
use tracer_record::{Footprint, Nanos};

use super::part::Part;
use super::snapshot::ProcessSnapshot;
use super::thread::{Process, ProcessKey};

#[derive(Default)]
pub struct Resident(SecondaryMap<ProcessKey, Peak>);

/// The most that a process has had resident during the trace.
#[derive(Clone, Copy, Default)]
struct Peak {
    bytes: Option<u64>,
    /// The kernel's high-water mark covers all of an image's life. It counts only where it rises above this.
    earlier: Earlier,
    latest_mark: Option<u64>,
    latest_anonymous: Option<u64>,
    /// Until its first exec, a child has its parent's memory.
    has_own_image: bool,
}

#[derive(Clone, Copy, Default)]
enum Earlier {
    #[default]
    Nothing,
    /// The next mark will tell.
    Unknown,
    Mark(u64),
}

impl Peak {
    fn note(&mut self, mark: u64, resident: Option<u64>) {
        if let Earlier::Unknown = self.earlier {
            self.earlier = Earlier::Mark(mark);
        }
        let is_from_before = matches!(self.earlier, Earlier::Mark(earlier) if mark <= earlier);
        self.bytes = self.bytes.max(if is_from_before { resident } else { Some(mark) });
        self.latest_mark = Some(mark);
    }
}

impl Resident {
    pub fn measured(&mut self, process: &Process, footprint: Footprint) {
        let Footprint { anonymous_bytes, peak_resident_bytes, resident_bytes } = footprint;
        let resident = if resident_bytes > 0 { resident_bytes } else { anonymous_bytes };
        self.0[process.key].note(peak_resident_bytes, Some(resident));
        self.0[process.key].latest_anonymous = Some(anonymous_bytes);
    }

    pub fn peaked(&mut self, process: &Process, bytes: u64) {
        self.0[process.key].note(bytes, None);
    }

    /// The process was running before the trace began.
    pub fn found(&mut self, process: &Process) {
        self.0[process.key] =
            Peak { earlier: Earlier::Unknown, has_own_image: true, ..Peak::default() };
    }

    pub fn anonymous_bytes(&self, process: &Process) -> Option<u64> {
        self.0.get(process.key)?.latest_anonymous
    }

    pub fn exec(&mut self, process: &Process) {
        let Peak { bytes, has_own_image, .. } = self.0[process.key];
        self.0[process.key] =
            Peak { bytes: bytes.filter(|_| has_own_image), has_own_image: true, ..Peak::default() };
    }
}

impl Part for Resident {
    fn process_began(&mut self, process: &Process, _: Nanos) {
        self.0.insert(process.key, Peak::default());
    }

    fn process_gone(&mut self, process: &Process) {
        self.0.remove(process.key);
    }

    fn restart_totals(&mut self, _: Nanos) {
        for peak in self.0.values_mut() {
            let earlier = peak.latest_mark.map_or(Earlier::Unknown, Earlier::Mark);
            *peak = Peak { bytes: None, earlier, latest_anonymous: None, ..*peak };
        }
    }

    fn describe_process(&self, process: &Process, _: Nanos, out: &mut ProcessSnapshot) {
        out.peak_resident_bytes = self.0[process.key].bytes;
    }
}
