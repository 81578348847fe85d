//! The folder of automatic dumps, in which only the latest stay.
//!
//! It may be anyone's working directory, and a daemon that is restarted must take up where the last
//! left off. So a file counts as ours only by what it is: a recording, of this user's, whose name has
//! exactly the form that we give. To keep a dump, rename it.

use std::fs::{self, DirEntry, File};
use std::io::{Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use nix::unistd::Uid;
use tracer_analysis::findings::Kind;
use tracer_record::Pid;
use tracer_recording as recording;
use tracer_syscall as syscall;

const MAX_KEPT: usize = 8;
pub const STALL: &str = "stall";
pub const SLOW: &str = "slow";
const DRAFT_PREFIX: &str = ".tracer-dump-draft-";
/// A draft of this age was left by a daemon that was killed as it wrote.
const ABANDONED_DRAFT_AGE: Duration = Duration::from_secs(60);

pub struct DumpDir {
    dir: PathBuf,
    /// The time in the latest name.
    named: SystemTime,
}

struct KeptDump {
    written: SystemTime,
    name: String,
    is_fatal: bool,
}

impl DumpDir {
    /// Checks that the folder can be written to, so as to fail now rather than at the crash that was to
    /// be caught.
    pub fn open(dir: PathBuf) -> Result<Self> {
        tempfile::tempfile_in(&dir).with_context(|| {
            format!("cannot write to {} (choose another with --dump-dir)", dir.display())
        })?;
        Ok(Self { dir, named: SystemTime::UNIX_EPOCH })
    }

    /// A name such as `20260131T120000Z-4242-stall.trec`. No two have the same second.
    pub fn new_name(&mut self, pid: Pid, reason: &str) -> String {
        self.named = SystemTime::now().max(self.named + Duration::from_secs(1));
        let time = humantime::format_rfc3339_seconds(self.named).to_string();
        format!("{}-{pid}-{reason}.trec", time.replace([':', '-'], ""))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.join(name)
    }

    /// Replaces a dump of the same name, and no other file.
    pub fn save(&self, name: &str, recording: &[u8]) -> Result<()> {
        let mut draft = tempfile::Builder::new().prefix(DRAFT_PREFIX).tempfile_in(&self.dir)?;
        draft.write_all(recording)?;
        let mut others = self.kept();
        match others.iter().position(|kept| kept.name == name) {
            Some(index) => {
                draft.persist(self.path(name))?;
                others.remove(index);
            }
            None => drop(draft.persist_noclobber(self.path(name))?),
        }
        self.remove_oldest(others, reason_in(name).is_some_and(is_fatal));
        Ok(())
    }

    /// A run of stalls is not to push out the dump of a crash, nor a crash loop every stall. So of
    /// those two sorts, the one that has more than half of the places gives way.
    fn remove_oldest(&self, mut others: Vec<KeptDump>, is_newest_fatal: bool) {
        while others.len() >= MAX_KEPT {
            let fatal = others.iter().filter(|kept| kept.is_fatal).count();
            let has_too_many_fatal = fatal + usize::from(is_newest_fatal) > MAX_KEPT / 2;
            let oldest = others.iter().position(|kept| kept.is_fatal == has_too_many_fatal);
            let path = self.path(&others.remove(oldest.unwrap_or(0)).name);
            if let Err(error) = fs::remove_file(&path) {
                log::warn!("cannot remove {}: {error}", path.display());
            }
        }
    }

    /// The dumps in the folder, the oldest first. Abandoned drafts are removed on the way.
    fn kept(&self) -> Vec<KeptDump> {
        let mut kept = Vec::new();
        for entry in fs::read_dir(&self.dir).into_iter().flatten().flatten() {
            let Ok(name) = entry.file_name().into_string() else { continue };
            if name.starts_with(DRAFT_PREFIX) {
                let age = own_recording_written(&entry).and_then(|time| time.elapsed().ok());
                if age > Some(ABANDONED_DRAFT_AGE) {
                    let _ = fs::remove_file(entry.path());
                }
            } else if let Some(reason) = reason_in(&name)
                && let Some(written) = own_recording_written(&entry)
            {
                kept.push(KeptDump { written, is_fatal: is_fatal(reason), name });
            }
        }
        kept.sort_by(|a, b| (a.written, &a.name).cmp(&(b.written, &b.name)));
        kept
    }
}

/// The reason in a dump's name, if [`DumpDir::new_name`] could have given that name.
fn reason_in(name: &str) -> Option<&str> {
    let (time, rest) = name.strip_suffix(".trec")?.split_once('-')?;
    let (pid, reason) = rest.split_once('-')?;
    let is_time = time.replace(|c: char| c.is_ascii_digit(), "0") == "00000000T000000Z";
    let is_pid = !pid.is_empty() && pid.bytes().all(|byte| byte.is_ascii_digit());
    let is_reason = [STALL, SLOW].contains(&reason)
        || Kind::ALL.iter().any(|kind| kind.name() == reason)
        || (1..libc::SIGRTMIN()).any(|signo| syscall::signal_name(signo) == reason);
    (is_time && is_pid && is_reason).then_some(reason)
}

fn is_fatal(reason: &str) -> bool {
    reason.starts_with("SIG") || Kind::named(reason).is_some_and(Kind::is_deadlock)
}

/// When the file was written, if it is a plain file of this user's with a recording in it.
fn own_recording_written(entry: &DirEntry) -> Option<SystemTime> {
    let is_own = |file: &fs::Metadata| file.is_file() && file.uid() == Uid::effective().as_raw();
    let metadata = entry.metadata().ok().filter(is_own)?;
    // Someone may have put a link or a pipe in its place since.
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let mut file = File::options().read(true).custom_flags(flags).open(entry.path()).ok()?;
    let mut magic = [0; recording::MAGIC.len()];
    file.read_exact(&mut magic).ok()?;
    metadata.modified().ok().filter(|_| magic == recording::MAGIC)
}

#[cfg(test)]
mod tests {
    use tracer_recording::MAGIC;

    use super::*;

    #[test]
    fn the_latest_stay_across_restarts_with_the_crashes_and_all_that_is_not_ours() {
        let dir = tempfile::tempdir().unwrap();
        let path = |name: &str| dir.path().join(name);
        let recordings =
            ["now.trec", "20200101T000000Z-1-stall.keep.trec", "20200101T000000Z-1-mine.trec"];
        for name in recordings {
            fs::write(path(name), MAGIC).unwrap();
        }
        let (text, link) = ("20200101T000000Z-2-stall.trec", "20200101T000000Z-3-stall.trec");
        fs::write(path(text), "notes of someone's").unwrap();
        std::os::unix::fs::symlink("now.trec", path(link)).unwrap();
        let draft = path(&format!("{DRAFT_PREFIX}abc"));
        fs::write(&draft, MAGIC).unwrap();
        File::open(&draft).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();

        let save = |name: &str| DumpDir::open(dir.path().into()).unwrap().save(name, &MAGIC);
        assert!(save(text).is_err());
        let reason = |pid| if pid == 100 { "SIGSEGV" } else { "long-poll" };
        let mut namer = DumpDir::open(dir.path().into()).unwrap();
        let names: Vec<_> = (100..120).map(|pid| namer.new_name(pid, reason(pid))).collect();
        for name in &names {
            save(name).unwrap();
        }
        let mut expected: Vec<_> = recordings.into_iter().chain([text, link, &names[0]]).collect();
        expected.extend(names.iter().rev().take(MAX_KEPT - 1).map(String::as_str));
        assert!(expected.iter().all(|name| path(name).exists()));
        assert_eq!(dir.path().read_dir().unwrap().count(), expected.len());
    }
}
