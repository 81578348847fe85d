//! The binaries that have been read. Each lives as long as some process has it mapped, and the
//! latest few for some seconds more, since a build runs the same compiler again and again.

use std::collections::VecDeque;
use std::fs::Metadata;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::{Rc, Weak};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use nix::time::{ClockId, clock_getres};
use rustc_hash::{FxHashMap, FxHashSet};
use tracer_record::escape::Escaped;
use tracer_record::{CodeAddress, ModuleId, Nanos, Tid, file_id};

use super::binary::Binary;
use super::code_map::{Code, VDSO};
use super::debug_file::DebugFiles;
use super::elf::Elf;
use super::locate::{self, FileRef, Opened, Version};

/// The most binaries, bytes and time for which those that no process has mapped are kept.
const MAX_UNMAPPED_BINARIES: usize = 64;
const MAX_UNMAPPED_BYTES: usize = 256 << 20;
const MAX_UNMAPPED_AGE: Nanos = 10_000_000_000;
/// How many files without symbols are named in a notice.
const MAX_NOTICES: usize = 3;

type Key = (Vec<u8>, u64, Option<Version>);

#[derive(Default)]
pub struct BinaryCache {
    /// The wall clock at the trace's time zero.
    pub trace_started: Nanos,
    pub debug_files: DebugFiles,
    known: FxHashMap<Key, Weak<Binary>>,
    /// When `known` reaches this size, the entries of binaries that are gone are swept out.
    sweep_at: usize,
    /// The binaries that are kept alive, the latest last, each with when it was last in use.
    recent: VecDeque<(Rc<Binary>, Nanos)>,
    now: Nanos,
    last_id: ModuleId,
    noticed: FxHashSet<Vec<u8>>,
}

/// An executable, with what it takes to read more of it.
pub struct ProgramFile {
    pub binary: Rc<Binary>,
    pub(super) file: FileRef,
    pub(super) tid: Tid,
}

impl ProgramFile {
    /// Reads more of the file. This fails if it is no longer the one whose symbols were read.
    pub fn read<T>(&self, read: impl FnOnce(&Elf<'_>) -> Result<T>) -> Result<T> {
        self.binary.read_again(self.tid, &self.file, read)
    }

    pub fn metadata(&self) -> Option<Metadata> {
        locate::open(self.tid, &self.file)?.file.metadata().ok()
    }
}

impl BinaryCache {
    pub fn program_at_path(&mut self, tid: Tid, path: &Path) -> Option<ProgramFile> {
        let metadata = path.metadata().ok()?;
        // The link to a process's executable need not lead anywhere that we can see.
        let real = if path.starts_with("/proc") { path.read_link() } else { path.canonicalize() };
        let path = real.ok()?.into_os_string().into_vec();
        let file = FileRef { path, inode: file_id(metadata.ino(), metadata.dev()), range: 0..0 };
        let opened = locate::open(tid, &file)?;
        let key = (file.path.clone(), file.inode, Some(opened.version));
        let read = |id, files: &_| Binary::read(id, &file.path, &opened, tid, files);
        let binary = self.shared(key, read).ok()?;
        self.keep(&binary);
        Some(ProgramFile { binary, file, tid })
    }

    /// The instruction at `pc`, in the terms of the binary that `code` maps.
    #[inline]
    pub fn locate<'a>(
        &mut self,
        tid: Tid,
        code: &'a Rc<Code>,
        pc: u64,
    ) -> Option<(&'a Rc<Code>, CodeAddress)> {
        let (binary, bias) = code.binary.get_or_init(|| {
            let binary = self.binary_for(tid, code);
            let start = binary.address_of(code.offset).unwrap_or(code.offset);
            (binary, code.file().range.start.wrapping_sub(start))
        });
        Some((code, CodeAddress { module: binary.id, offset: pc.wrapping_sub(*bias) }))
    }

    #[cold]
    fn binary_for(&mut self, tid: Tid, code: &Code) -> Rc<Binary> {
        let path = &code.file().path;
        let read = if path == VDSO {
            self.shared((path.clone(), 0, None), |id, _| Binary::vdso(id, path))
        } else {
            self.open(tid, code).and_then(|opened| {
                let key = (path.clone(), code.file().inode, Some(opened.version));
                self.shared(key, |id, files| Binary::read(id, path, &opened, tid, files))
            })
        };
        let binary = read.unwrap_or_else(|why| {
            self.notice(path, &why);
            let key = (path.clone(), 0, None);
            self.known.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
                let id = self.new_id();
                self.add(key, Binary::unreadable(id, path))
            })
        });
        self.keep(&binary);
        binary
    }

    /// We run behind the program, so a file may have been rewritten since it was mapped.
    fn open(&self, tid: Tid, code: &Code) -> Result<Opened> {
        let opened =
            locate::open(tid, code.file()).context("it is gone, replaced or unreadable")?;
        let nanos = |time: Duration| time.as_nanos() as i128;
        let mut mapped = i128::from(self.trace_started) + i128::from(code.mapped_at);
        if !opened.is_in_use {
            // A file's time may lag by a tick. While the program runs, what it sees is what we read.
            mapped -=
                clock_getres(ClockId::CLOCK_REALTIME_COARSE).map_or(0, |tick| nanos(tick.into()));
        }
        // A time that is still to come was not set by a write.
        let now = SystemTime::UNIX_EPOCH.elapsed().map_or(0, nanos);
        let is_rewritten = (mapped..=now).contains(&opened.version.modified);
        ensure!(!is_rewritten, "it may have been rewritten since the program loaded it");
        Ok(opened)
    }

    fn shared(
        &mut self,
        key: Key,
        read: impl FnOnce(ModuleId, &DebugFiles) -> Result<Binary>,
    ) -> Result<Rc<Binary>> {
        if let Some(binary) = self.known.get(&key).and_then(Weak::upgrade) {
            return Ok(binary);
        }
        let binary = read(self.new_id(), &self.debug_files)?;
        Ok(self.add(key, binary))
    }

    pub fn new_id(&mut self) -> ModuleId {
        self.last_id = self.last_id.wrapping_add(1).max(1);
        self.last_id
    }

    fn add(&mut self, key: Key, binary: Binary) -> Rc<Binary> {
        if self.known.len() >= self.sweep_at {
            self.known.retain(|_, binary| binary.strong_count() > 0);
            self.sweep_at = 2 * self.known.len() + MAX_UNMAPPED_BINARIES;
        }
        let binary = Rc::new(binary);
        self.known.insert(key, Rc::downgrade(&binary));
        binary
    }

    fn keep(&mut self, binary: &Rc<Binary>) {
        self.recent.retain(|(kept, _)| !Rc::ptr_eq(kept, binary));
        self.recent.push_back((binary.clone(), self.now));
        let mut bytes: usize = self.recent.iter().map(|(kept, _)| kept.bytes()).sum();
        while (self.recent.len() > MAX_UNMAPPED_BINARIES || bytes > MAX_UNMAPPED_BYTES)
            && let Some((oldest, _)) = self.recent.pop_front()
        {
            bytes -= oldest.bytes();
        }
    }

    pub fn has(&self, id: ModuleId) -> bool {
        self.known.values().filter_map(Weak::upgrade).any(|binary| binary.id == id)
    }

    /// Drops the binaries that no process has had mapped for a while, and returns their ids.
    pub fn expire(&mut self, now: Nanos) -> Vec<ModuleId> {
        let mut expired = Vec::new();
        self.now = now;
        self.recent.retain_mut(|(binary, last_used)| {
            if Rc::strong_count(binary) > 1 {
                *last_used = now;
            }
            let is_kept = now.saturating_sub(*last_used) < MAX_UNMAPPED_AGE;
            expired.extend((!is_kept).then_some(binary.id));
            is_kept
        });
        expired
    }

    fn notice(&mut self, path: &[u8], why: &anyhow::Error) {
        if self.noticed.len() <= MAX_NOTICES && self.noticed.insert(path.into()) {
            if self.noticed.len() <= MAX_NOTICES {
                log::info!("{} has no names in stacks: {why:#}", Escaped(path));
                return;
            }
            log::info!("more files have no names in stacks; -v lists them");
        }
        log::debug!("{} has no names in stacks: {why:#}", Escaped(path));
    }
}
