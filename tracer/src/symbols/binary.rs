//! One ELF file: its symbols, its line tables and its unwind tables.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::fs::{File, Metadata, OpenOptions};
use std::ops::{Deref, Range};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Context, Result};
use cpp_demangle::DemangleOptions;
use framehop::ExplicitModuleSectionInfo;
use memmap2::Mmap;
use nix::sys::statfs::{BTRFS_SUPER_MAGIC, FsType, OVERLAYFS_SUPER_MAGIC, fstatfs};
use object::elf::PF_X;
use object::read::elf::{ElfFile64, ElfSegment64, ProgramHeader, Sym};
use object::{Endianness, Object, ObjectSection, ObjectSegment, ObjectSymbol, SymbolKind};

use super::modules::Module;
use super::unwindable::Unwindable;
use crate::escape::Escaped;
use crate::record::{Frame, PAGE, Pid, file_id};

type Elf<'a> = ElfFile64<'a, Endianness>;

pub struct Binary {
    pub slot: u32,
    path: String,
    file: File,
    opened_as: Metadata,
    bytes: Rc<Mmap>,
    /// Each executable segment's place in the file, and its address.
    segments: Vec<(Range<u64>, u64)>,
    functions: Symbols,
    variables: Symbols,
    has_lines: bool,
    unwindable: Unwindable,
    lines: OnceCell<Option<addr2line::Loader>>,
}

/// Addresses in order, each with its name's place in the file.
struct Symbols(Vec<(Range<u64>, Range<usize>)>);

/// Part of a mapped file.
#[derive(Clone, Default)]
pub struct Section(Option<Rc<Mmap>>, Range<usize>);

impl Deref for Section {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.0.as_ref().and_then(|file| file.get(self.1.clone())).unwrap_or_default()
    }
}

impl Binary {
    pub fn open(pid: Pid, module: &Module, slot: u32) -> Result<Self> {
        let name = Escaped(&module.path);
        let (file, opened_as) =
            find(pid, module).with_context(|| format!("{name} is gone, replaced or unreadable"))?;
        // SAFETY: the mapping is only read. Like the program's own, it fails if the file is cut short meanwhile.
        let bytes = Rc::new(unsafe { Mmap::map(&file) }?);
        let elf = Elf::parse(&bytes).with_context(|| format!("{name} is not a 64-bit ELF file"))?;
        let is_code = |segment: &ElfSegment64<'_, '_, _>| {
            segment.elf_program_header().p_flags(elf.endian()) & PF_X != 0
        };
        let segments = elf.segments().filter(is_code).map(|segment| {
            let (start, len) = segment.file_range();
            (start..start.saturating_add(len), segment.address())
        });
        Ok(Self {
            slot,
            path: String::from_utf8_lossy(&module.path).into(),
            segments: segments.collect(),
            functions: Symbols::of(&elf, SymbolKind::Text),
            variables: Symbols::of(&elf, SymbolKind::Data),
            has_lines: elf.section_by_name(".debug_line").is_some(),
            unwindable: Unwindable::default(),
            lines: OnceCell::new(),
            bytes: bytes.clone(),
            file,
            opened_as,
        })
    }

    /// Whether the file has been written to since, as by a build that runs what it has just linked.
    pub fn was_replaced(&self) -> bool {
        self.file.metadata().is_ok_and(|now| now.modified().ok() != self.opened_as.modified().ok())
    }

    #[inline]
    pub fn can_unwind(&self, address: u64) -> bool {
        self.unwindable.has(address, || self.unwind_sections())
    }

    /// The address of an executable mapping that begins at this offset in the file.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let is_mapped_there = |(range, _): &&(Range<u64>, u64)| {
            (range.start & !(PAGE - 1)..range.end).contains(&offset)
        };
        let (range, address) = self.segments.iter().find(is_mapped_there)?;
        Some(address.wrapping_add(offset).wrapping_sub(range.start))
    }

    pub fn unwind_sections(&self) -> ExplicitModuleSectionInfo<Section> {
        let elf = Elf::parse(&self.bytes).ok();
        let section = |name| elf.as_ref()?.section_by_name(name);
        let addresses = |name| {
            section(name)
                .map(|section| section.address()..section.address().saturating_add(section.size()))
        };
        let bytes = |name| {
            section(name)?.file_range().map(|(start, len)| {
                Section(
                    Some(self.bytes.clone()),
                    start as usize..start.saturating_add(len) as usize,
                )
            })
        };
        ExplicitModuleSectionInfo {
            text_svma: addresses(".text"),
            got_svma: addresses(".got"),
            eh_frame_svma: addresses(".eh_frame"),
            eh_frame: bytes(".eh_frame"),
            eh_frame_hdr_svma: addresses(".eh_frame_hdr"),
            eh_frame_hdr: bytes(".eh_frame_hdr"),
            ..Default::default()
        }
    }

    pub fn variable(&self, address: u64) -> Option<String> {
        self.variables.at(address, &self.bytes)
    }

    /// The functions that were inlined at `address`, and then the one that holds it.
    pub fn frames(&self, address: u64, with_lines: bool) -> Vec<Frame> {
        let bare = Frame { module: Some(self.path.clone()), offset: address, ..Frame::default() };
        let mut frames = Vec::new();
        let mut found = (with_lines && self.has_lines)
            .then(|| self.lines()?.find_frames(address).ok())
            .flatten();
        while let Some(frame) = found.as_mut().and_then(|found| found.next().ok().flatten()) {
            let function =
                frame.function.and_then(|function| Some(demangle(&function.raw_name().ok()?)));
            let (file, line) = frame
                .location
                .map_or((None, None), |place| (place.file.map(String::from), place.line));
            frames.push(Frame { function, file, line, inlined: true, ..bare.clone() });
        }
        let holder = frames.pop().unwrap_or(bare);
        // Line tables alone give a function without its path.
        let function = self.functions.at(address, &self.bytes).or(holder.function.clone());
        frames.push(Frame { function, inlined: false, ..holder });
        frames
    }

    fn lines(&self) -> Option<&addr2line::Loader> {
        self.lines
            .get_or_init(|| {
                addr2line::Loader::new(format!("/proc/self/fd/{}", self.file.as_raw_fd())).ok()
            })
            .as_ref()
    }
}

/// Looks through the program's own root first, and trusts a path only if it is still the same file.
fn find(pid: Pid, module: &Module) -> Option<(File, Metadata)> {
    let under_its_root = [format!("/proc/{pid}/root").as_bytes(), &module.path].concat();
    let paths = [&under_its_root, &module.path].map(|path| PathBuf::from(OsStr::from_bytes(path)));
    let even_if_deleted = [
        format!("/proc/{pid}/exe"),
        format!("/proc/{pid}/map_files/{:x}-{:x}", module.range.start, module.range.end),
    ];
    let may_be_it =
        |metadata: &Metadata| metadata.is_file() && metadata.ino() as u32 == module.inode as u32;
    paths.into_iter().chain(even_if_deleted.map(PathBuf::from)).find_map(|path| {
        path.metadata().ok().filter(may_be_it)?;
        let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
        let metadata = file.metadata().ok().filter(may_be_it)?;
        let is_it =
            file_id(metadata.ino(), metadata.dev()) == module.inode || hides_its_device(&file);
        is_it.then_some((file, metadata))
    })
}

/// Whether `stat` gives the device of a layer or a subvolume, and so only the inode number can agree.
fn hides_its_device(file: &File) -> bool {
    const BCACHEFS: FsType = FsType(0xca45_1a4e);
    fstatfs(file).is_ok_and(|found| {
        [OVERLAYFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC, BCACHEFS].contains(&found.filesystem_type())
    })
}

impl Symbols {
    fn of(elf: &Elf<'_>, kind: SymbolKind) -> Self {
        let mut symbols = Vec::new();
        for symbol in elf.symbols().chain(elf.dynamic_symbols()) {
            if symbol.kind() == kind
                && symbol.size() > 0
                && !symbol.elf_symbol().is_undefined(elf.endian())
                && let Ok(name) = symbol.name_bytes()
            {
                let at = name.as_ptr().addr() - elf.data().as_ptr().addr();
                symbols.push((
                    symbol.address()..symbol.address().saturating_add(symbol.size()),
                    at..at + name.len(),
                ));
            }
        }
        // Of aliases keep the shortest, which is the public one: `malloc` for `__libc_malloc`.
        symbols.sort_unstable_by_key(|(range, name)| (range.start, name.len(), name.start));
        symbols.dedup_by_key(|(range, _)| range.start);
        Self(symbols)
    }

    /// The nearest symbol would lie in a stripped library, so it must contain the address.
    fn at(&self, address: u64, file: &[u8]) -> Option<String> {
        // Most futex words are on the heap, and are asked about at every wait.
        self.0.last().filter(|(last, _)| address < last.end)?;
        let (range, name) =
            self.0[..self.0.partition_point(|(range, _)| range.start <= address)].last()?;
        range.contains(&address).then(|| demangle(&String::from_utf8_lossy(&file[name.clone()])))
    }
}

fn demangle(symbol: &str) -> String {
    if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        return format!("{rust:#}");
    }
    let options = DemangleOptions::new().no_params().no_return_type();
    // Any short C name, such as `f`, is also the mangling of some type.
    let cpp = symbol.starts_with("_Z").then(|| cpp_demangle::Symbol::new(symbol).ok()).flatten();
    cpp.and_then(|cpp| cpp.demangle_with_options(&options).ok()).unwrap_or_else(|| symbol.into())
}
