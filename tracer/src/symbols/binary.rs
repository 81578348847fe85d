//! One executable or library: its symbols, its unwind tables and, once they are needed, its lines.

use std::cell::OnceCell;
use std::ops::Range;

use anyhow::{Context, Result, ensure};

use super::cfi::Cfi;
use super::elf::Elf;
use super::lines::Lines;
use super::locate::{self, FileRef, Opened, Version};
use super::symbol_table::SymbolTable;
use crate::escape::Escaped;
use crate::record::{ModuleId, SourceFrame, Tid};
use crate::syscall::mapping::page_down;

#[derive(Default)]
pub struct Binary {
    pub id: ModuleId,
    pub path: Vec<u8>,
    pub build_id: Vec<u8>,
    code_segments: Vec<(Range<u64>, u64)>,
    symbols: SymbolTable,
    pub cfi: Cfi,
    /// The file as it was read, if it has line tables that could be read from it later.
    with_lines: Option<Version>,
    lines: OnceCell<Option<Lines>>,
    bytes: usize,
}

impl Binary {
    pub fn read(id: ModuleId, path: &[u8], opened: &Opened) -> Result<Self> {
        let elf = Elf::parse(&opened.file)?;
        let binary = Self {
            id,
            path: path.into(),
            build_id: elf.build_id().unwrap_or_default(),
            code_segments: elf.code_segments.clone(),
            symbols: SymbolTable::read(&elf)?,
            cfi: Cfi::read(&elf)?,
            with_lines: elf.has(".debug_line").then_some(opened.version),
            lines: OnceCell::new(),
            bytes: elf.bytes_read(),
        };
        ensure_unchanged(opened, opened.version)?;
        Ok(binary)
    }

    /// Stands in for a file that could not be read, so that a frame can still say which it is in.
    pub fn unreadable(id: ModuleId, path: &[u8]) -> Self {
        Self { id, path: path.into(), ..Self::default() }
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        self.bytes + self.lines.get().and_then(Option::as_ref).map_or(0, Lines::bytes)
    }

    /// The address of an executable mapping that begins at this offset in the file.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let mut segments = self.code_segments.iter();
        let (range, address) =
            segments.find(|(range, _)| (page_down(range.start)..range.end).contains(&offset))?;
        Some(address.wrapping_add(offset).wrapping_sub(range.start))
    }

    pub fn variable(&self, address: u64) -> Option<String> {
        self.symbols.variable(address)
    }

    /// Reads the line tables, unless that has been tried. `tid` is a thread that has `file` mapped.
    pub fn load_lines(&self, tid: Tid, file: &FileRef) {
        let Some(version) = self.with_lines else { return };
        let read = || -> Result<Lines> {
            let opened = locate::open(tid, file).context("it is gone")?;
            let lines = Lines::read(&Elf::parse(&opened.file)?, tid, &self.path)?;
            ensure_unchanged(&opened, version).map(|()| lines)
        };
        self.lines.get_or_init(|| match read() {
            Ok(lines) => Some(lines),
            Err(why) => {
                log::info!("{} has no lines in stacks: {why:#}", Escaped(&self.path));
                None
            }
        });
    }

    /// The functions that were inlined at `address`, and then the one that holds it.
    pub fn frames(&self, address: u64, with_lines: bool) -> Vec<SourceFrame> {
        let lines = self.lines.get().and_then(Option::as_ref).filter(|_| with_lines);
        let mut frames = lines.map(|lines| lines.frames(address)).unwrap_or_default();
        let mut holder = frames.pop().unwrap_or_default();
        // Line tables alone give a function without its path.
        if let Some(function) = self.symbols.function(address) {
            holder.function = Some(function);
        }
        frames.push(holder);
        frames
    }
}

fn ensure_unchanged(opened: &Opened, version: Version) -> Result<()> {
    ensure!(Version::of(&opened.file.metadata()?) == version, "it has been rewritten");
    Ok(())
}
