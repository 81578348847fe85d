//! Reads parts of an ELF file into memory, within a budget.

use std::cell::Cell;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use lzma_rust2::XzReader;
use object::elf::{
    self, CompressionHeader64, FileHeader64, ProgramHeader64, Rela64, SectionHeader64,
};
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader, SectionHeader};
use object::{CompressedData, CompressionFormat, LittleEndian as LE, ReadCache};
use tracer_record::units::Bytes;

use super::inference::Machine;
use super::locate;

/// The most that is read of one file, once it is expanded.
const MAX_BYTES: u64 = 2 << 30;

pub type Header = FileHeader64<LE>;
/// A section's bytes, as gimli reads them.
pub type Reader = gimli::EndianRcSlice<gimli::LittleEndian>;

pub struct Elf<'a> {
    file: &'a File,
    sections: Vec<SectionHeader64<LE>>,
    section_names: Rc<[u8]>,
    /// Each executable segment's place in the file, and its address.
    pub code_segments: Vec<(Range<u64>, u64)>,
    pub segments: Vec<ProgramHeader64<LE>>,
    pub entry: u64,
    pub is_position_independent: bool,
    machine: u16,
    budget: Cell<u64>,
}

pub struct Section {
    pub address: u64,
    pub bytes: Rc<[u8]>,
}

/// What a `.gnu_debugaltlink` says of the file that has the rest of the debug information.
pub struct AlternateLink {
    pub path: Vec<u8>,
    pub build_id: Vec<u8>,
}

impl Section {
    pub fn bytes_at(&self, address: u64, len: u64) -> Option<&[u8]> {
        let start = usize::try_from(address.checked_sub(self.address)?).ok()?;
        self.bytes.get(start..)?.get(..usize::try_from(len).ok()?)
    }
}

impl<'a> Elf<'a> {
    pub fn parse(file: &'a File) -> Result<Self> {
        let cache = ReadCache::new(file);
        let header = Header::parse(&cache).ok().context("it is no 64-bit ELF file")?;
        let count = header.shnum(LE, &cache)?.max(header.phnum(LE, &cache)?);
        ensure!(count <= u16::MAX.into(), "it claims {count} sections or segments");
        let segments = header.program_headers(LE, &cache)?;
        let code = segments.iter().filter(|segment| segment.p_flags(LE) & elf::PF_X != 0);
        let code_segments = code.map(|segment| {
            let (start, len) = segment.file_range(LE);
            (start..start.saturating_add(len), segment.p_vaddr(LE))
        });
        let mut elf = Self {
            file,
            sections: header.section_headers(LE, &cache)?.to_vec(),
            section_names: Rc::default(),
            code_segments: code_segments.collect(),
            segments: segments.to_vec(),
            entry: header.e_entry(LE),
            is_position_independent: header.e_type(LE) == elf::ET_DYN,
            machine: header.e_machine(LE),
            budget: MAX_BYTES.into(),
        };
        if let Ok(index) = header.shstrndx(LE, &cache) {
            elf.section_names = elf.read_at_index(index)?;
        }
        Ok(elf)
    }

    pub fn alternate_link(&self) -> Option<AlternateLink> {
        let section = self.section_in_passing(".gnu_debugaltlink")?;
        let (path, rest) = section.bytes.split_at(memchr::memchr(0, &section.bytes)?);
        Some(AlternateLink { path: path.into(), build_id: rest[1..].into() })
            .filter(|it| !it.build_id.is_empty())
    }

    pub fn machine(&self) -> Option<Machine> {
        match self.machine {
            elf::EM_X86_64 => Some(Machine::X86_64),
            elf::EM_AARCH64 => Some(Machine::Aarch64),
            _ => None,
        }
    }

    /// Gives `set` the place and the value of each pointer that the loader writes, for a file that is
    /// loaded at its own addresses. Those of the packed kind, RELR, are in place already.
    pub fn relative_relocations(&self, mut set: impl FnMut(u64, u64)) -> Result<()> {
        let Some(section) = self.section_in_passing(".rela.dyn") else { return Ok(()) };
        let entries = object::pod::slice_from_all_bytes::<Rela64<LE>>(&section.bytes);
        for entry in entries.ok().context("its relocations are cut short")? {
            if [elf::R_X86_64_RELATIVE, elf::R_AARCH64_RELATIVE].contains(&entry.r_type(LE, false))
            {
                set(entry.r_offset.get(LE), entry.r_addend.get(LE) as u64);
            }
        }
        Ok(())
    }

    /// The addresses of the section `name`.
    pub fn extent_of(&self, name: &str) -> Range<u64> {
        self.header(name)
            .map_or(0..0, |it| it.sh_addr(LE)..it.sh_addr(LE).saturating_add(it.sh_size(LE)))
    }

    /// The room that its thread-locals take in each thread.
    pub fn thread_local_bytes(&self) -> u64 {
        let segment = self.segments.iter().find(|it| it.p_type.get(LE) == object::elf::PT_TLS);
        segment
            .and_then(|it| it.p_memsz.get(LE).checked_next_multiple_of(it.p_align.get(LE).max(1)))
            .unwrap_or(0)
    }

    pub fn has(&self, name: &str) -> bool {
        self.header(name).is_some()
    }

    pub fn section(&self, name: &str) -> Result<Option<Section>> {
        let Some(header) = self.header(name) else { return Ok(None) };
        Ok(Some(Section { address: header.sh_addr(LE), bytes: self.read(header)? }))
    }

    /// A reader of the section `name`, which is empty if there is no such section.
    pub fn reader(&self, name: Option<&str>) -> Result<Reader> {
        let section = name.map(|name| self.section(name)).transpose()?.flatten();
        Ok(Reader::new(
            section.map(|section| section.bytes).unwrap_or_default(),
            gimli::LittleEndian,
        ))
    }

    /// A table of symbols, and the strings that it refers to.
    pub fn symbols(&self, name: &str) -> Result<Option<[Rc<[u8]>; 2]>> {
        let Some(header) = self.header(name) else { return Ok(None) };
        Ok(Some([self.read(header)?, self.read_at_index(header.sh_link(LE))?]))
    }

    pub fn build_id(&self) -> Option<Vec<u8>> {
        let section = self.section(".note.gnu.build-id").ok()??;
        let note = NoteIterator::<Header>::new(LE, 4, &section.bytes).ok()?.next().ok()??;
        Some(note.desc().iter().copied().take(64).collect())
    }

    /// The name and CRC-32 of the file that has its debug information.
    pub fn debug_link(&self) -> Option<(Vec<u8>, u32)> {
        let section = self.section(".gnu_debuglink").ok()??;
        let (name, crc) = section.bytes.split_last_chunk()?;
        Some((name.split(|&byte| byte == 0).next()?.into(), u32::from_le_bytes(*crc)))
    }

    /// The ELF file that `.gnu_debugdata` holds, expanded.
    pub fn mini_debug_info(&self) -> Result<Option<File>> {
        const MAX_EXPANDED: u64 = 256 << 20;
        let Some(section) = self.section(".gnu_debugdata")? else { return Ok(None) };
        let mut file = locate::file_in_memory()?;
        std::io::copy(&mut XzReader::new(&section.bytes[..], false).take(MAX_EXPANDED), &mut file)?;
        Ok(Some(file))
    }

    /// A section that is looked at and not kept, and so does not count as memory in use.
    pub fn section_in_passing(&self, name: &str) -> Option<Section> {
        let budget = self.budget.get();
        let section = self.section(name);
        self.budget.set(budget);
        section.ok()?
    }

    fn header(&self, name: &str) -> Option<&SectionHeader64<LE>> {
        self.sections.iter().find(|header| {
            let stored = self.section_names.get(header.sh_name(LE) as usize..).unwrap_or_default();
            let is_named =
                stored.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.starts_with(&[0]));
            is_named && header.sh_type(LE) != elf::SHT_NOBITS
        })
    }

    fn read_at_index(&self, index: u32) -> Result<Rc<[u8]>> {
        self.read(self.sections.get(index as usize).context("a section is missing")?)
    }

    /// Reads straight into a buffer of either kind, since a copy would double the peak of memory.
    fn read_range<B>(&self, (offset, len): (u64, u64), as_mut: fn(&mut B) -> &mut [u8]) -> Result<B>
    where
        B: FromIterator<u8>,
    {
        let file_len = self.file.metadata()?.len();
        ensure!(offset.saturating_add(len) <= file_len, "it is cut short");
        self.spend(len)?;
        let mut bytes: B = std::iter::repeat_n(0, len as usize).collect();
        self.file.read_exact_at(as_mut(&mut bytes), offset)?;
        Ok(bytes)
    }

    /// `range` is an offset in the file, and a length.
    pub fn bytes(&self, range: (u64, u64)) -> Result<Vec<u8>> {
        self.read_range(range, Vec::as_mut_slice)
    }

    fn read(&self, header: &SectionHeader64<LE>) -> Result<Rc<[u8]>> {
        let bytes =
            self.read_range::<Rc<[u8]>>(header.file_range(LE).unwrap_or_default(), Rc::make_mut)?;
        if header.sh_flags(LE) & u64::from(elf::SHF_COMPRESSED) == 0 {
            return Ok(bytes);
        }
        let parsed = object::pod::from_bytes::<CompressionHeader64<LE>>(&bytes);
        let (compression, data) = parsed.ok().context("a compressed section is cut short")?;
        let format = match compression.ch_type.get(LE) {
            elf::ELFCOMPRESS_ZLIB => CompressionFormat::Zlib,
            elf::ELFCOMPRESS_ZSTD => CompressionFormat::Zstandard,
            _ => CompressionFormat::Unknown,
        };
        let uncompressed_size = compression.ch_size.get(LE);
        self.spend(uncompressed_size)?;
        Ok(CompressedData { format, data, uncompressed_size }.decompress()?.into())
    }

    fn spend(&self, bytes: u64) -> Result<()> {
        let left = self.budget.get().checked_sub(bytes);
        self.budget.set(left.with_context(|| format!("its tables exceed {}", Bytes(MAX_BYTES)))?);
        Ok(())
    }

    pub fn bytes_read(&self) -> usize {
        (MAX_BYTES - self.budget.get()) as usize
    }
}
