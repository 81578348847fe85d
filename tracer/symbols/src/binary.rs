//! One executable or library: its symbols, its unwind tables and, once they are needed, its lines.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tracer_record::code_names::{file_name, is_libc, is_system_library, mark_async};
use tracer_record::escape::Escaped;
use tracer_record::{Inferred, ModuleId, SourceFrame, Tid};
use tracer_syscall::abi::Platform;

use super::ProgramFile;
use super::cfi::Cfi;
use super::debug_file::{DebugFile, DebugFileQuery, DebugFiles};
use super::elf::{Elf, Section};
use super::inference::{Instructions, Landmarks, Outlines, Study};
use super::lines::Lines;
use super::locate::{self, FileRef, Opened, Version};
use super::symbol_table::SymbolTable;
use crate::arch::{CALL_BYTES, KEEPS_FRAME_POINTERS};

#[derive(Default)]
pub struct Binary {
    pub id: ModuleId,
    pub path: Vec<u8>,
    pub build_id: Vec<u8>,
    /// It has Rust in it, and is no library that came with the machine.
    pub landmarks: Option<Arc<Landmarks>>,
    outlines: Outlines,
    debug_files: DebugFiles,
    /// Whether its functions that have no unwind rules keep a frame pointer, as Go's do.
    pub keeps_frame_pointers: bool,
    /// The address of its first instruction, if it is a program or the dynamic linker.
    pub entry: u64,
    code_segments: Vec<(Range<u64>, u64)>,
    pub symbols: Arc<SymbolTable>,
    pub cfi: Cfi,
    /// The file's size and time when it was read, by which a rewrite is noticed.
    version: Option<Version>,
    line_source: Option<LineSource>,
    lines: OnceCell<Option<Lines>>,
    /// Its instructions, which only a [scan](super::scan) needs.
    text: OnceCell<Option<Section>>,
    bytes: usize,
}

enum LineSource {
    Itself,
    DebugFile(Vec<u8>, Version),
}

impl Binary {
    /// Reads the symbols and unwind tables of `opened`, which the thread `tid` has mapped.
    pub fn read(
        id: ModuleId,
        path: &[u8],
        opened: &Opened,
        tid: Tid,
        files: &DebugFiles,
    ) -> Result<Self> {
        let elf = Elf::parse(&opened.file)?;
        let mut binary = Self::of_elf(id, path, &elf)?;
        binary.version = Some(opened.version);
        binary.debug_files = files.clone();
        let is_system = is_system_library(&String::from_utf8_lossy(path));
        if elf.has(".debug_line") {
            binary.line_source = Some(LineSource::Itself);
        } else {
            let wanted = DebugFileQuery {
                path,
                build_id: &binary.build_id,
                link: elf.debug_link(),
                tid: Some(tid),
            };
            // The trace waits for a download, which is worth it only for the program's own names.
            let is_worth_a_download = !is_system && !elf.has(".symtab");
            match files
                .find(&wanted)
                .or_else(|| is_worth_a_download.then(|| files.download(&wanted))?)
            {
                Some(found) => binary.add_debug_file(&found)?,
                None => binary.add_mini_debug_info(&elf),
            }
        }
        binary.symbols_mut().sort();
        if !is_system
            && let Ok(Some(landmarks)) =
                Landmarks::read(&elf, file_name(&String::from_utf8_lossy(path)))
        {
            binary.find_functions(&elf, &landmarks);
            binary.bytes += landmarks.bytes();
            binary.landmarks = Some(Arc::new(landmarks));
        }
        ensure_unchanged(&opened.file, opened.version)?;
        Ok(binary)
    }

    /// The kernel gives every process the same vDSO, so ours will do for theirs.
    pub fn vdso(id: ModuleId, path: &[u8]) -> Result<Self> {
        let mut binary = Self::of_elf(id, path, &Elf::parse(&locate::own_vdso()?)?)?;
        binary.symbols_mut().sort();
        Ok(binary)
    }

    /// Reads a debug file alone, to name the addresses of a recording whose binary is not at hand.
    pub fn of_debug_file(
        id: ModuleId,
        path: &[u8],
        found: &DebugFile,
        files: &DebugFiles,
    ) -> Result<Self> {
        let elf = Elf::parse(&found.file)?;
        let mut binary = Self::unreadable(id, path);
        binary.symbols_mut().add_from(&elf)?;
        binary.symbols_mut().sort();
        binary.lines = binary
            .wants_lines()
            .then(|| Lines::read(&elf, None, [&found.path; 2], files).ok())
            .flatten()
            .into();
        Ok(binary)
    }

    /// Stands in for a file that could not be read, so that a frame can still say which it is in.
    pub fn unreadable(id: ModuleId, path: &[u8]) -> Self {
        Self { id, path: path.into(), ..Self::default() }
    }

    fn of_elf(id: ModuleId, path: &[u8], elf: &Elf<'_>) -> Result<Self> {
        let mut binary = Self {
            build_id: elf.build_id().unwrap_or_default(),
            entry: elf.entry,
            keeps_frame_pointers: KEEPS_FRAME_POINTERS || elf.has(".gopclntab"),
            code_segments: elf.code_segments.clone(),
            cfi: Cfi::read(elf)?,
            ..Self::unreadable(id, path)
        };
        binary.symbols_mut().add_from(elf)?;
        binary.bytes = elf.bytes_read();
        Ok(binary)
    }

    /// Tells apart the functions that have no symbols: by their unwind entries, or where most have none,
    /// by the calls and the pointers that lead to them.
    fn find_functions(&mut self, elf: &Elf<'_>, landmarks: &Landmarks) {
        let symbols = Arc::make_mut(&mut self.symbols);
        let code_bytes = landmarks.text.end - landmarks.text.start;
        // What is left over in a binary with all its symbols is the padding between functions.
        if symbols.code_bytes() < code_bytes / 10 * 9 {
            symbols.add_unnamed(self.cfi.functions());
        }
        if symbols.code_bytes() >= code_bytes / 10 * 9 {
            return;
        }
        let Some(text) = elf.section_in_passing(".text") else { return };
        let pointers: Vec<_> = landmarks.indirect_references().map(|(_, to)| to).collect();
        let mut starts = landmarks.machine.function_starts(&text.bytes, text.address, &pointers);
        starts.retain(|&start| text.bytes_at(start, 1).is_some());
        starts.push(text.address.saturating_add(text.bytes.len() as u64));
        starts.sort_unstable();
        starts.dedup();
        let functions = starts.array_windows().map(|&[start, end]| start..end);
        let functions: Vec<_> =
            functions.filter(|it| symbols.function_extent(it.start).is_none()).collect();
        let keeps_one = |function: &&Range<u64>| {
            let code = text.bytes_at(function.start, function.end - function.start);
            landmarks.machine.keeps_frame_pointer(code.unwrap_or_default())
        };
        self.keeps_frame_pointers |=
            2 * functions.iter().filter(keeps_one).count() > functions.len();
        symbols.add_unnamed(functions.into_iter());
    }

    /// The crates in it that are someone else's.
    pub fn dependencies(&self) -> Vec<String> {
        self.landmarks.as_ref().map(|landmarks| landmarks.dependencies()).unwrap_or_default()
    }

    /// The table is shared only once it is complete, so this never copies it.
    fn symbols_mut(&mut self) -> &mut SymbolTable {
        Arc::make_mut(&mut self.symbols)
    }

    fn add_debug_file(&mut self, found: &DebugFile) -> Result<()> {
        let elf = Elf::parse(&found.file)?;
        self.symbols_mut().add_from(&elf)?;
        self.bytes += elf.bytes_read();
        if elf.has(".debug_line") && self.wants_lines() {
            self.line_source = Some(LineSource::DebugFile(
                found.path.clone(),
                Version::of(&found.file.metadata()?),
            ));
        }
        Ok(())
    }

    /// libc's lines tell a Rust programmer nothing, and take longer to read than a short trace runs.
    fn wants_lines(&self) -> bool {
        !is_libc(&String::from_utf8_lossy(&self.path))
    }

    /// Fedora and its relatives keep the names of a stripped binary's functions in it, compressed.
    fn add_mini_debug_info(&mut self, elf: &Elf<'_>) {
        let mut add = || -> Result<()> {
            let Some(file) = elf.mini_debug_info()? else { return Ok(()) };
            self.symbols_mut().add_from(&Elf::parse(&file)?)
        };
        if let Err(why) = add() {
            log::debug!("cannot read .gnu_debugdata: {why:#}");
        }
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        let lines = self.lines.get().and_then(Option::as_ref).map_or(0, Lines::bytes);
        self.bytes + lines + self.text().map_or(0, |text| text.bytes.len())
    }

    /// The address of an executable mapping that begins at this offset in the file.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let mut segments = self.code_segments.iter();
        let (range, address) = segments.find(|(range, _)| {
            (Platform::default().page_down(range.start)..range.end).contains(&offset)
        })?;
        Some(address.wrapping_add(offset).wrapping_sub(range.start))
    }

    pub fn variable(&self, address: u64) -> Option<String> {
        self.symbols.variable(address)
    }

    pub fn function(&self, address: u64) -> Option<String> {
        self.symbols.function(address)
    }

    pub fn function_extent(&self, address: u64) -> Option<Range<u64>> {
        self.symbols.function_extent(address)
    }

    /// Reads the line tables, unless that has been tried. `tid` is a thread that has `file` mapped.
    pub fn load_lines(&self, tid: Tid, file: &FileRef) {
        let Some(place) = &self.line_source else { return };
        let read = || -> Result<Lines> {
            let read = |elf: &Elf<'_>, source| {
                Lines::read(elf, Some(tid), [&self.path, source], &self.debug_files)
            };
            match place {
                LineSource::Itself => self.read_again(tid, file, |elf| read(elf, &self.path)),
                LineSource::DebugFile(path, version) => {
                    let file = locate::open_by_path(Some(tid), path)
                        .find(|file| ensure_unchanged(file, *version).is_ok());
                    read(&Elf::parse(&file.context("its debug file is gone")?)?, path)
                }
            }
        };
        self.lines.get_or_init(|| match read() {
            Ok(lines) => Some(lines),
            Err(why) => {
                log::info!("{} has no lines in stacks: {why:#}", Escaped(&self.path));
                None
            }
        });
    }

    /// Reads the binary's instructions, unless that has been tried.
    pub fn load_text(&self, tid: Tid, file: &FileRef) {
        self.text
            .get_or_init(|| self.read_again(tid, file, |elf| elf.section(".text")).ok().flatten());
    }

    /// Where in the file the instruction at `address` is.
    pub fn offset_of(&self, address: u64) -> Option<u64> {
        self.code_segments.iter().find_map(|(range, start)| {
            let offset = range.start.checked_add(address.checked_sub(*start)?)?;
            range.contains(&offset).then_some(offset)
        })
    }

    pub(super) fn read_again<T>(
        &self,
        tid: Tid,
        file: &FileRef,
        read: impl FnOnce(&Elf<'_>) -> Result<T>,
    ) -> Result<T> {
        let (version, opened) = self.version.zip(locate::open(tid, file)).context("it is gone")?;
        let more = read(&Elf::parse(&opened.file)?)?;
        ensure_unchanged(&opened.file, version).map(|()| more)
    }

    fn text(&self) -> Option<&Section> {
        self.text.get()?.as_ref()
    }

    pub fn code(&self, range: &Range<u64>) -> Option<&[u8]> {
        self.text()?.bytes_at(range.start, range.end.checked_sub(range.start)?)
    }

    pub fn code_before(&self, address: u64) -> Option<[u8; CALL_BYTES]> {
        self.code(&(address.checked_sub(CALL_BYTES as u64)?..address))?.try_into().ok()
    }

    /// The functions that were inlined at `address`, and then the one that holds it.
    pub fn frames(&self, address: u64, with_lines: bool) -> Vec<SourceFrame> {
        let lines = self.lines.get().and_then(Option::as_ref).filter(|_| with_lines);
        let mut frames = lines.map(|lines| lines.frames(address)).unwrap_or_default();
        let mut holder = frames.pop().unwrap_or_default();
        // Line tables alone give a function without its path.
        if let Some(function) = self.symbols.function(address) {
            holder.function =
                Some(mark_async(function, holder.function.as_deref().unwrap_or_default()));
        }
        frames.push(holder);
        if let Some(landmarks) = &self.landmarks {
            frames.iter_mut().flat_map(|it| &mut it.file).for_each(|it| landmarks.normalise(it));
        }
        frames
    }

    /// What the code at `address` adds to its `frames`. `tid` is a thread that has `file` mapped.
    pub fn infer(
        &self,
        address: u64,
        frames: &[SourceFrame],
        tid: Tid,
        file: &FileRef,
    ) -> Option<Box<Inferred>> {
        let holder = frames.last()?;
        let code = &CodeInFile { binary: self, tid, file, opened: OnceCell::new() };
        let landmarks = self.landmarks.as_deref().filter(|_| holder.line.is_none());
        let (symbols, outlines) = (&*self.symbols, &self.outlines);
        let inferred = landmarks
            .and_then(|landmarks| Study { landmarks, symbols, outlines, code }.infer(address));
        if holder.function.is_some() {
            let adds = |it: &Inferred| !it.inlined.is_empty() || it.closure_of.is_some();
            return inferred.filter(adds).map(Box::new);
        }
        let by_unwind_entry = || {
            Some(Inferred {
                function_start: self.cfi.rule(address)?.function,
                ..Inferred::default()
            })
        };
        inferred.or_else(by_unwind_entry).map(Box::new)
    }
}

/// A binary's code, whose file is opened only if some of it has to be read.
struct CodeInFile<'a> {
    binary: &'a Binary,
    tid: Tid,
    file: &'a FileRef,
    opened: OnceCell<Option<Opened>>,
}

impl ProgramFile {
    /// The offset in the file of [`Study::panic_hook`].
    pub fn panic_hook(&self) -> Option<u64> {
        let Self { binary, file, tid } = self;
        let code = &CodeInFile { binary, tid: *tid, file, opened: OnceCell::new() };
        let (landmarks, outlines) = (binary.landmarks.as_deref()?, &binary.outlines);
        binary
            .offset_of(Study { landmarks, symbols: &binary.symbols, outlines, code }.panic_hook()?)
    }
}

impl Instructions for CodeInFile<'_> {
    fn read(&self, range: Range<u64>) -> Option<Cow<'_, [u8]>> {
        let is_same = |opened: &Opened| Some(opened.version) == self.binary.version;
        let opened = self.opened.get_or_init(|| locate::open(self.tid, self.file).filter(is_same));
        let mut code = vec![0; usize::try_from(range.end - range.start).ok()?];
        opened.as_ref()?.file.read_exact_at(&mut code, self.binary.offset_of(range.start)?).ok()?;
        Some(Cow::Owned(code))
    }
}

fn ensure_unchanged(file: &File, version: Version) -> Result<()> {
    ensure!(Version::of(&file.metadata()?) == version, "it has been rewritten");
    Ok(())
}
