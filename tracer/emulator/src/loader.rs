//! Does as much of the loader's work as it takes to run an executable's code in the emulator.

use anyhow::{Context, Result};
use object::LittleEndian as LE;
use object::elf::{PF_X, PT_LOAD, PT_TLS, Rela64, Sym64};
use object::pod::slice_from_all_bytes;
use object::read::elf::{ProgramHeader, Sym};
use tracer_symbols::{Binary, Elf, ProgramFile, demangle};

use crate::builtins::TLS_DESCRIPTOR;
use crate::cpu::{
    HAS_TLS_DESCRIPTORS, IMPORT_RELOCATIONS, RELATIVE_RELOCATION, TLS_RELOCATION, tls_start,
};
use crate::{Executable, Image};

const MAX_IMPORTS: usize = 1 << 14;
const LARGEST_TLS: u64 = 1 << 30;
const LONGEST_IMPORT: usize = 256;

pub fn load(file: &ProgramFile) -> Result<(Executable, Image)> {
    file.read(|elf| read(elf, &file.binary))
}

fn read(elf: &Elf<'_>, binary: &Binary) -> Result<(Executable, Image)> {
    let of_type = |wanted| elf.segments.iter().filter(move |segment| segment.p_type(LE) == wanted);
    let code = of_type(PT_LOAD).filter(|segment| segment.p_flags(LE) & PF_X != 0);
    let code = code.max_by_key(|segment| segment.p_filesz(LE)).context("it has no code")?;
    let mut executable = Executable {
        code_start: code.p_vaddr(LE),
        code: elf.bytes(code.file_range(LE))?,
        symbols: binary.symbols.clone(),
        landmarks: binary.landmarks.clone(),
        ..Executable::default()
    };
    let mut image = Image::default();
    let text = elf.extent_of(".text");
    for segment in of_type(PT_LOAD) {
        let (start, (offset, len)) = (segment.p_vaddr(LE), segment.file_range(LE));
        // Some linkers put constants in with the code, so all but the instructions themselves is data.
        let [before, after] = [text.start, text.end].map(|at| at.saturating_sub(start).min(len));
        for part in [0..before, after..len].into_iter().filter(|part| !part.is_empty()) {
            let bytes = elf.bytes((offset.saturating_add(part.start), part.end - part.start))?;
            image.segments.push((start.wrapping_add(part.start), bytes));
        }
        executable.end = executable.end.max(start.saturating_add(segment.p_memsz(LE)));
    }
    if let Some(tls) = of_type(PT_TLS).next() {
        let (start, alignment) = (tls.p_vaddr(LE), tls.p_align(LE).max(1));
        let end = start.checked_add(tls.p_memsz(LE));
        let end = end.and_then(|end| end.checked_next_multiple_of(alignment));
        executable.tls_image = start..start.saturating_add(tls.p_filesz(LE));
        let bytes = end.map(|end| end - start).filter(|&bytes| bytes.max(alignment) <= LARGEST_TLS);
        let bytes = bytes.context("its thread-locals are too large")? as i64;
        let start = tls_start(bytes, alignment as i64);
        executable.tls = start..start + bytes;
    }
    executable.needs_glibc =
        elf.section(".dynstr")?.is_some_and(|it| it.bytes.windows(6).any(|it| it == b"GLIBC_"));
    relocate(elf, &mut executable, &mut image)?;
    Ok((executable, image))
}

/// Each import is given a made-up address of its own, by which a call of it is recognised.
fn relocate(elf: &Elf<'_>, executable: &mut Executable, image: &mut Image) -> Result<()> {
    let [symbols, strings] = elf.symbols(".dynsym")?.unwrap_or_default();
    let symbols = slice_from_all_bytes::<Sym64<LE>>(&symbols).unwrap_or_default();
    let name = |index: u32| {
        let rest = strings.get(symbols.get(index as usize)?.st_name(LE) as usize..)?;
        let name = rest[..rest.len().min(LONGEST_IMPORT)].split(|&byte| byte == 0).next()?;
        Some(demangle(&String::from_utf8_lossy(name)))
    };
    for section in [".rela.dyn", ".rela.plt"] {
        let Some(section) = elf.section(section)? else { continue };
        for entry in slice_from_all_bytes::<Rela64<LE>>(&section.bytes).unwrap_or_default() {
            let slot = entry.r_offset.get(LE);
            match entry.r_type(LE, false) {
                RELATIVE_RELOCATION => image.set_word(slot, entry.r_addend.get(LE) as u64),
                // One with a symbol may be for another library's variable.
                TLS_RELOCATION
                    if entry.r_sym(LE, false) == 0 && executable.tls_slots.len() < MAX_IMPORTS =>
                {
                    executable.tls_slots.insert(slot, entry.r_addend.get(LE));
                    if HAS_TLS_DESCRIPTORS {
                        executable.imports.push((slot, TLS_DESCRIPTOR.into()));
                        image.set_word(slot, !slot);
                    }
                }
                kind if IMPORT_RELOCATIONS.contains(&kind)
                    && executable.imports.len() < MAX_IMPORTS =>
                {
                    executable
                        .imports
                        .extend(name(entry.r_sym(LE, false)).map(|name| (slot, name)));
                    image.set_word(slot, !slot);
                }
                _ => {}
            }
        }
    }
    Ok(())
}
