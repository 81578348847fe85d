//! Gives a census what takes the program's symbols.

use anyhow::Result;
use tracer_procfs::Maps;
use tracer_record::{Allocator, Backing, Fact, HeapCensus, HeapRoot, HeapSite, Record, Registers};
use tracer_symbols::{ProgramFile, Symbolizer};

use super::reading::is_allocator_or_loader;
use super::worker::Watched;
use crate::pipeline::Resolver;
use crate::remote;

const STACK_BYTES: usize = 256 << 10;
/// Of so many owners on stacks, the frame is looked for.
const MAX_FRAMES: usize = 4;

/// The binaries of the process whose paths are wanted, with their biases. The executable is the first of all.
fn binaries(
    at: &Record<'_>,
    symbolizer: &mut Symbolizer,
    is_wanted: impl Fn(usize, &[u8]) -> bool,
) -> Vec<(ProgramFile, u64)> {
    let maps = Maps::read(at.pid);
    let code =
        maps.areas().filter(|it| it.prot.executable()).filter_map(|area| match area.backing {
            Backing::File { path, .. } => Some((area.range.start, path)),
            _ => None,
        });
    let wanted = code.enumerate().filter(|&(index, (_, path))| is_wanted(index, path));
    wanted.filter_map(|(_, (start, _))| symbolizer.program_at(at, start)).collect()
}

pub fn executable(at: &Record<'_>, symbolizer: &mut Symbolizer) -> Option<ProgramFile> {
    binaries(at, symbolizer, |index, _| index == 0).pop().map(|(file, _)| file)
}

/// The addresses of functions whose first argument is a size, or for `calloc` as Rust calls it.
pub fn allocating_functions(
    at: &Record<'_>,
    symbolizer: &mut Symbolizer,
    allocator: Allocator,
) -> Vec<u64> {
    let names: &[&str] = match allocator {
        Allocator::Glibc => &["malloc", "calloc"],
        Allocator::Jemalloc => &["_rjem_malloc", "_rjem_mallocx", "malloc"],
        Allocator::Mimalloc => &["mi_malloc_aligned", "mi_zalloc_aligned", "mi_malloc", "malloc"],
    };
    let is_libc = |path: &[u8]| memchr::memmem::find(path, b"/libc").is_some();
    let is_its = |index, path: &[u8]| {
        index == 0
            || (is_allocator_or_loader(path) && is_libc(path) == (allocator == Allocator::Glibc))
    };
    let mut addresses = Vec::new();
    for (file, bias) in binaries(at, symbolizer, is_its) {
        let found = file
            .binary
            .symbols
            .functions_with("alloc")
            .into_iter()
            .filter(|(_, name)| names.contains(&name.as_str()));
        addresses.extend(found.map(|(address, _)| address.wrapping_add(bias)));
    }
    addresses
}

/// Passes the census on with the names of its statics, and then the frames that hold its owners.
pub fn tell(
    at: &Record<'_>,
    process: &Watched,
    mut census: Box<HeapCensus>,
    resolver: Resolver<'_>,
) -> Result<()> {
    let Resolver { symbolizer, sink, .. } = resolver;
    let mut on_stacks = Vec::new();
    for owner in &mut census.owners {
        match &mut owner.root {
            HeapRoot::Static { addr, name } => *name = symbolizer.variable_at(at, *addr),
            HeapRoot::ThreadLocal { offset, name, .. } => {
                *name = executable(at, symbolizer)
                    .and_then(|file| file.binary.symbols.thread_local(*offset))
            }
            &mut HeapRoot::Stack { tid, addr } => on_stacks.push((owner.id, tid, addr)),
            HeapRoot::Tasks { .. }
            | HeapRoot::Elsewhere
            | HeapRoot::Several
            | HeapRoot::Nothing => {}
        }
    }
    sink.record(&at.with(Fact::Heap(census)))?;
    for (owner, tid, addr) in on_stacks.into_iter().take(MAX_FRAMES) {
        let Some([sp, ip]) = remote::sleeping_at(tid) else { continue };
        let seen = process
            .known()
            .threads
            .get(&tid)
            .map(|it| it.1)
            .filter(|it| (it.sp, it.ip) == (sp, ip));
        let registers = seen.unwrap_or(Registers { ip, sp, ..Registers::default() });
        let (at, stack) =
            (Record { tid, ..at.with(Fact::Tick) }, remote::read(tid, sp, STACK_BYTES));
        let frames = symbolizer.live_frames(
            &at,
            registers,
            tracer_symbols::arch::saved(registers, None),
            &stack,
        );
        if let Some(callers @ 1..) = frames
            .iter()
            .position(|frame| frame.sp > addr)
            .filter(|_| remote::is_asleep_at(tid, sp))
        {
            let instructions: Vec<_> = frames[callers - 1..].iter().map(|frame| frame.pc).collect();
            let stack = symbolizer.define_stack(&at, &instructions, sink)?;
            sink.record(&at.with(Fact::HeapSite { owner, site: HeapSite::Holds, stack }))?;
        }
    }
    Ok(())
}
