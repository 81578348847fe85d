//! The dumps that the daemon makes by itself. A crash loop must fill neither the disk nor its time.

use std::collections::VecDeque;
use std::io::BufWriter;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use crate::record::Pid;
use crate::recording::FlightRecorder;

const MAX_KEPT: usize = 8;
const SHORTEST_GAP: Duration = Duration::from_secs(10);

pub struct Dumps {
    dir: PathBuf,
    /// The name for the next one, if one is wanted.
    wanted: Option<String>,
    allowed_from: Instant,
    kept: VecDeque<PathBuf>,
}

impl Dumps {
    /// Fails now, rather than at the crash that was to be caught.
    pub fn new(dir: PathBuf) -> Result<Self> {
        tempfile::tempfile_in(&dir).with_context(|| {
            format!("cannot write to {} (choose another with --dump-dir)", dir.display())
        })?;
        Ok(Self { dir, wanted: None, allowed_from: Instant::now(), kept: VecDeque::new() })
    }

    pub fn request(&mut self, pid: Pid, tag: &str, why: &str) {
        if self.wanted.is_none() {
            log::warn!("process {pid}: {why}");
            let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
            self.wanted = Some(format!("{}-{pid}-{tag}.trec", time.replace([':', '-'], "")));
        }
    }

    pub fn save_if_due(&mut self, recorder: &FlightRecorder) {
        if self.wanted.is_some() && Instant::now() >= self.allowed_from {
            self.save(recorder);
        }
    }

    /// Does nothing unless one was requested.
    pub fn save(&mut self, recorder: &FlightRecorder) {
        let Some(path) = self.wanted.take().map(|name| self.dir.join(name)) else { return };
        let write = || -> Result<()> {
            let mut draft = NamedTempFile::new_in(&self.dir)?;
            recorder.save(BufWriter::new(&mut draft))?;
            Ok(draft.persist(&path).map(drop)?)
        };
        let outcome = write();
        self.allowed_from = Instant::now() + SHORTEST_GAP;
        if let Err(error) = outcome {
            return log::error!("cannot save {}: {error:#}", path.display());
        }
        log::info!("saved {}", path.display());
        self.kept.push_back(path);
        if self.kept.len() > MAX_KEPT {
            // Someone may have moved it away to keep it.
            let _ = self.kept.pop_front().map(std::fs::remove_file);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dumps_are_spaced_out_and_only_the_latest_are_kept() {
        let (dir, recorder) = (tempfile::tempdir().unwrap(), FlightRecorder::new(4096));
        let count = || dir.path().read_dir().unwrap().count();
        let mut dumps = Dumps::new(dir.path().into()).unwrap();
        for pid in [1, 2] {
            dumps.request(pid, "SIGSEGV", "");
            dumps.save_if_due(&recorder);
        }
        assert_eq!(count(), 1);
        for pid in 3..20 {
            dumps.save(&recorder);
            dumps.request(pid, "SIGSEGV", "");
        }
        assert_eq!(count(), MAX_KEPT);
    }
}
