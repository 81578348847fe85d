//! Names for compiled-at-run-time code, from the `/tmp/perf-PID.map` that a runtime writes on request.

use std::collections::BTreeMap;
use std::io::Read;
use std::os::unix::fs::MetadataExt;

use tracer_procfs as procfs;
use tracer_record::{ModuleId, Nanos, Tid};

use super::locate;

/// The file grows as code is compiled, and its new lines are read at most this often.
const MIN_READ_INTERVAL: Nanos = 20_000_000;
const MAX_BYTES: u64 = 64 << 20;

pub struct PerfMap {
    pub id: ModuleId,
    pub path: Vec<u8>,
    /// Each function's start, end and name.
    functions: BTreeMap<u64, (u64, String)>,
    bytes_read: u64,
    next_read: Nanos,
}

impl PerfMap {
    /// `own_pid` is the process's id in its own pid namespace.
    pub fn new(id: ModuleId, own_pid: Tid) -> Self {
        let path = format!("/tmp/perf-{own_pid}.map").into();
        Self { id, path, functions: BTreeMap::new(), bytes_read: 0, next_read: 0 }
    }

    pub fn function(&self, address: u64) -> Option<&str> {
        let (_, (end, name)) = self.functions.range(..=address).next_back()?;
        (address < *end).then_some(name)
    }

    pub fn catch_up(&mut self, now: Nanos, tid: Tid) {
        if now < self.next_read {
            return;
        }
        self.next_read = now.saturating_add(MIN_READ_INTERVAL);
        let Some(text) = self.new_text(tid) else { return };
        // The last line may be only half written.
        for line in text.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n"))
        {
            self.bytes_read += line.len() as u64;
            self.functions.extend(parse(String::from_utf8_lossy(line).trim_end()));
        }
    }

    /// Anyone may write to `/tmp`, so the file must be the process's own user's.
    fn new_text(&self, tid: Tid) -> Option<Vec<u8>> {
        let user = procfs::effective_id(tid, "Uid:")?;
        let mut file = locate::open_by_path(Some(tid), &self.path).next()?;
        if file.metadata().ok()?.uid() != user {
            return None;
        }
        std::io::Seek::seek(&mut file, std::io::SeekFrom::Start(self.bytes_read)).ok()?;
        let mut text = Vec::new();
        file.take(MAX_BYTES - self.bytes_read).read_to_end(&mut text).ok()?;
        Some(text)
    }
}

/// Parses a line of the form `START SIZE name`, whose numbers are in hexadecimal.
fn parse(line: &str) -> Option<(u64, (u64, String))> {
    let mut fields = line.splitn(3, ' ');
    let mut number = || u64::from_str_radix(fields.next()?.trim_start_matches("0x"), 16).ok();
    let (start, size) = (number()?, number()?);
    Some((start, (start.checked_add(size)?, fields.next()?.into())))
}
