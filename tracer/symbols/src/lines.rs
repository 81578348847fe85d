//! Source lines and inlined functions, from DWARF.
//!
//! Under `split-debuginfo` a binary keeps its line tables, and the rest is in a package beside it
//! (`.dwp`) or in one file for each unit (`.dwo`). Without that rest nobody can tell which inlined
//! function a line belongs to, so then no line is given.
//!
//! Distributions move what several debug files have in common into one more, with `dwz`.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use addr2line::{Context, Location, LookupContinuation, LookupResult, SplitDwarfLoad};
use anyhow::{Context as _, Result};
use gimli::{AttributeValue, Dwarf, DwarfPackage, Reader as _, SectionId, UnitOffset};
use rustc_hash::FxHashMap;
use tracer_record::code_names::mark_async;
use tracer_record::escape::Escaped;
use tracer_record::source_path::{Origin, SourcePath};
use tracer_record::{SourceFrame, Tid};

use super::async_names::{AsyncNames, crate_of};
use super::debug_file::DebugFiles;
use super::elf::{Elf, Reader};
use super::locate;
use super::symbol_table::demangle;

pub struct Lines {
    dwarf: Arc<Dwarf<Reader>>,
    context: Context<Reader>,
    /// By the root of each crate that has been asked about.
    async_names: RefCell<FxHashMap<String, AsyncNames>>,
    package: Option<DwarfPackage<Reader>>,
    /// The thread through whose root split units are looked for.
    tid: Option<Tid>,
    bytes: Cell<usize>,
}

impl Lines {
    /// `elf` is the file at `source`, which has the lines of the binary at `path`.
    pub fn read(
        elf: &Elf<'_>,
        tid: Option<Tid>,
        [path, source]: [&[u8]; 2],
        files: &DebugFiles,
    ) -> Result<Self> {
        let load = |elf: &Elf<'_>| Dwarf::load(|id| elf.reader(is_needed(id).then(|| id.name())));
        let (mut dwarf, mut bytes) = (load(elf)?, elf.bytes_read());
        if let Some(link) = elf.alternate_link() {
            let file = files.find_alternate(tid, source, &link);
            let file = file.with_context(|| {
                format!("{}, which has a part of them, is missing", Escaped(&link.path))
            })?;
            let alternate = Elf::parse(&file)?;
            dwarf.set_sup(load(&alternate)?);
            bytes += alternate.bytes_read();
        }
        #[expect(clippy::arc_with_non_send_sync, reason = "addr2line shares it in no other way")]
        let dwarf = Arc::new(dwarf);
        let (context, async_names) = (Context::from_arc_dwarf(dwarf.clone())?, RefCell::default());
        let mut lines =
            Self { dwarf, context, async_names, package: None, tid, bytes: bytes.into() };
        let package_path = [path.strip_suffix(b" (deleted)").unwrap_or(path), b".dwp"].concat();
        lines.package = locate::open_by_path(tid, &package_path).find_map(|file| {
            let elf = Elf::parse(&file).ok()?;
            let package = DwarfPackage::load(|id| split_section(&elf, id), elf.reader(None).ok()?);
            lines.count(&elf);
            package.ok()
        });
        Ok(lines)
    }

    pub fn bytes(&self) -> usize {
        self.bytes.get()
    }

    fn count(&self, elf: &Elf<'_>) {
        self.bytes.set(self.bytes.get() + elf.bytes_read());
    }

    /// The functions and lines at `address`, innermost first. The list is empty where nothing is known.
    pub fn frames(&self, address: u64) -> Vec<SourceFrame> {
        let mut lookup = self.context.find_frames(address);
        let found = loop {
            match lookup {
                LookupResult::Output(found) => break found,
                LookupResult::Load { load, continuation } => {
                    lookup = continuation.resume(self.split_unit(&load).map(Arc::new));
                }
            }
        };
        let Ok(mut found) = found else { return Vec::new() };
        let mut frames = Vec::new();
        while let Ok(Some(frame)) = found.next() {
            let name = frame.function.as_ref().and_then(|function| function.raw_name().ok());
            let name =
                name.map(|name| self.readable(address, frame.dw_die_offset, demangle(&name)));
            let in_full = || {
                self.async_name(
                    address,
                    name.as_ref()?,
                    frame.location.as_ref()?,
                    frame.dw_die_offset,
                )
            };
            frames.push(SourceFrame {
                function: in_full().or(name),
                file: frame
                    .location
                    .as_ref()
                    .and_then(|place| place.file)
                    .map(|file| self.path_of(address, file)),
                line: frame.location.and_then(|place| place.line),
            });
        }
        if matches!(frames[..], [SourceFrame { function: None, .. }]) && self.is_split(address) {
            frames.clear();
        }
        frames
    }

    /// Only the program's own crates are searched, since all their units have to be read.
    fn async_name(
        &self,
        address: u64,
        name: &str,
        place: &Location<'_>,
        entry: Option<UnitOffset>,
    ) -> Option<String> {
        let file = place.file.filter(|&file| {
            name.starts_with("{async_") && SourcePath::of(file).origin == Origin::Own
        })?;
        let root = crate_of(self.context.find_dwarf_and_unit(address).skip_all_loads()?.unit)?;
        let mut crates = self.async_names.borrow_mut();
        let names = crates
            .entry(root)
            .or_insert_with_key(|root| AsyncNames::read(&self.dwarf, &self.context, root));
        // Nothing need be dropped at a function's last await, so its first line is surer than this one.
        let first = entry.and_then(|entry| self.first_line(address, entry, file));
        first
            .into_iter()
            .chain(place.line)
            .find_map(|line| names.at(name, file, line))
            .map(String::from)
    }

    /// The lowest line in `file` at which a piece of this inlined function begins.
    fn first_line(&self, address: u64, entry: UnitOffset, file: &str) -> Option<u32> {
        const MAX_PIECES: usize = 16;
        let unit = self.context.find_dwarf_and_unit(address).skip_all_loads()?;
        let mut ranges = unit.die_ranges(&unit.entry(entry).ok()?).ok()?;
        let line_at = |range: gimli::Range| {
            let mut frames = self.context.find_frames(range.begin).skip_all_loads().ok()?;
            let own = std::iter::from_fn(|| frames.next().ok()?)
                .find(|it| it.dw_die_offset == Some(entry))?;
            own.location.filter(|it| it.file == Some(file))?.line.filter(|&line| line > 0)
        };
        std::iter::from_fn(|| ranges.next().ok()?).take(MAX_PIECES).filter_map(line_at).min()
    }

    /// A workspace may be built in a folder that has a version in its name, as distributions
    /// do. Its files are then given from that folder on, as they are in its panics, so that
    /// they are not taken for a dependency's.
    fn path_of(&self, address: u64, file: &str) -> String {
        let in_workspace = || {
            let unit = self.context.find_dwarf_and_unit(address).skip_all_loads()?;
            let (folder, root) = (unit.comp_dir.as_ref()?.to_string().ok()?, unit.name.as_ref()?);
            // Cargo names a crate's root by a relative path only in the workspace.
            let is_workspace = !root.to_slice().ok()?.starts_with(b"/");
            file.strip_prefix(&*folder)?.strip_prefix('/').filter(|_| is_workspace)
        };
        let seems_foreign = SourcePath::of(file).origin == Origin::Dependency;
        seems_foreign.then(in_workspace).flatten().unwrap_or(file).into()
    }

    /// A closure's symbol may be that of an async function, which only its entry's own name tells.
    fn readable(&self, address: u64, entry: Option<UnitOffset>, symbol: String) -> String {
        if !symbol.contains("closure") {
            return symbol;
        }
        let name = || {
            let unit = self.context.find_dwarf_and_unit(address).skip_all_loads()?;
            let mut entry = unit.entry(entry?).ok()?;
            if let Some(AttributeValue::UnitRef(origin)) =
                entry.attr_value(gimli::DW_AT_abstract_origin)
            {
                entry = unit.entry(origin).ok()?;
            }
            let name = unit.attr_string(entry.attr_value(gimli::DW_AT_name)?).ok()?;
            Some(name.to_string_lossy().ok()?.into_owned())
        };
        mark_async(symbol, &name().unwrap_or_default())
    }

    /// Whether the unit that has `address` is only the skeleton of one that is elsewhere.
    fn is_split(&self, address: u64) -> bool {
        let unit = self.context.find_dwarf_and_unit(address).skip_all_loads();
        unit.is_none_or(|unit| unit.dwo_id.is_some())
    }

    /// Both kinds of file name a unit by a hash of its content, so one of another build is never used.
    fn split_unit(&self, load: &SplitDwarfLoad<Reader>) -> Option<Dwarf<Reader>> {
        if let Some(package) = &self.package
            && let Ok(Some(unit)) = package.find_cu(load.dwo_id, &load.parent)
        {
            return Some(unit);
        }
        let mut path = load.path.as_ref()?.to_slice().ok()?.into_owned();
        if let Some(folder) = load.comp_dir.as_ref().filter(|_| !path.starts_with(b"/")) {
            path = [&*folder.to_slice().ok()?, b"/", &path].concat();
        }
        locate::open_by_path(self.tid, &path).find_map(|file| {
            let elf = Elf::parse(&file).ok()?;
            let mut dwarf = Dwarf::load(|id| split_section(&elf, id)).ok()?;
            let unit = dwarf.unit(dwarf.units().next().ok()??).ok()?;
            if unit.dwo_id != Some(load.dwo_id) {
                return None;
            }
            dwarf.make_dwo(&load.parent);
            self.count(&elf);
            Some(dwarf)
        })
    }
}

fn split_section(elf: &Elf<'_>, id: SectionId) -> Result<Reader> {
    elf.reader(id.dwo_name())
}

/// Whether a section is needed for lines. The others describe variables and macros, and are much of the
/// bulk.
fn is_needed(id: SectionId) -> bool {
    use SectionId::*;
    !matches!(id, DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugNames | DebugTypes)
}
