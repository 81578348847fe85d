//! The functions and variables of a binary, by address.

use std::ops::Range;

use anyhow::Result;
use cpp_demangle::DemangleOptions;
use object::LittleEndian as LE;
use object::elf::{STT_FUNC, STT_GNU_IFUNC, STT_OBJECT, STT_TLS, Sym64};
use object::read::elf::Sym;

use super::elf::Elf;

/// Longer names are cut. A hostile table could otherwise give every symbol the whole of its strings.
const MAX_NAME_BYTES: usize = 4096;

#[derive(Clone, Default)]
pub struct SymbolTable {
    /// Functions and variables are each sorted by address.
    functions: Vec<Symbol>,
    variables: Vec<Symbol>,
    /// By their offsets.
    thread_locals: Vec<Symbol>,
    /// The string table of each symbol table that has been added.
    strings: Vec<Box<[u8]>>,
    /// The functions that no symbol names, sorted too.
    unnamed: Vec<Range<u64>>,
}

#[derive(Clone)]
struct Symbol {
    range: Range<u64>,
    /// The index of the string table that has the symbol's name, and the name's offset in it.
    strings: u8,
    name_at: u32,
}

impl SymbolTable {
    /// Adds the symbols of one file. Call [`Self::sort`] after the last.
    pub(super) fn add_from(&mut self, elf: &Elf<'_>) -> Result<()> {
        for section in [".symtab", ".dynsym"] {
            let Some([symbols, strings]) = elf.symbols(section)? else { continue };
            for symbol in
                object::pod::slice_from_all_bytes::<Sym64<LE>>(&symbols).unwrap_or_default()
            {
                self.add(symbol);
            }
            self.strings.push(strings[..].into());
        }
        Ok(())
    }

    pub fn sort(&mut self) {
        for symbols in [&mut self.functions, &mut self.variables, &mut self.thread_locals] {
            let name_len = |symbol: &Symbol| name(&self.strings, symbol).len();
            // Of aliases keep the shortest, which is the public one: `malloc` for `__libc_malloc`.
            symbols.sort_by(|a, b| {
                a.range.start.cmp(&b.range.start).then_with(|| name_len(a).cmp(&name_len(b)))
            });
            symbols.dedup_by_key(|symbol| symbol.range.start);
        }
    }

    /// Adds those of `functions` that begin outside all that are known. The table must be sorted.
    pub(super) fn add_unnamed(&mut self, functions: impl Iterator<Item = Range<u64>>) {
        let is_new = |it: &Range<u64>| !it.is_empty() && self.function_extent(it.start).is_none();
        let mut new: Vec<_> = functions.filter(is_new).collect();
        self.unnamed.append(&mut new);
        self.unnamed.sort_unstable_by_key(|function| function.start);
    }

    /// How many bytes of code are in known functions.
    pub(super) fn code_bytes(&self) -> u64 {
        let all = self.functions.iter().map(|symbol| &symbol.range).chain(&self.unnamed);
        all.map(|range| range.end - range.start).fold(0, u64::saturating_add)
    }

    fn add(&mut self, symbol: &Sym64<LE>) {
        let (start, size) = (symbol.st_value(LE), symbol.st_size(LE));
        let list = match symbol.st_type() {
            _ if size == 0 || symbol.is_undefined(LE) => return,
            STT_FUNC | STT_GNU_IFUNC => &mut self.functions,
            STT_OBJECT => &mut self.variables,
            STT_TLS => &mut self.thread_locals,
            _ => return,
        };
        let range = start..start.saturating_add(size);
        list.push(Symbol { range, strings: self.strings.len() as u8, name_at: symbol.st_name(LE) });
    }

    pub fn function(&self, address: u64) -> Option<String> {
        self.find(&self.functions, address)
    }

    pub fn variable(&self, address: u64) -> Option<String> {
        // Most futex words are on the heap, past every variable, and are asked about at every wait.
        if address >= self.variables.last()?.range.end {
            return None;
        }
        self.find(&self.variables, address)
    }

    pub fn thread_local(&self, offset: u64) -> Option<String> {
        self.find(&self.thread_locals, offset)
    }

    /// The addresses and names of the functions that have `part` in their mangled names.
    pub fn functions_with(&self, part: &str) -> Vec<(u64, String)> {
        let finder = memchr::memmem::Finder::new(part);
        if self.strings.iter().all(|strings| finder.find(strings).is_none()) {
            return Vec::new();
        }
        let has_part = |symbol: &&Symbol| finder.find(name(&self.strings, symbol)).is_some();
        let starts = self.functions.iter().filter(has_part).map(|symbol| symbol.range.start);
        starts.filter_map(|start| Some((start, self.function(start)?))).collect()
    }

    pub fn function_extent(&self, address: u64) -> Option<Range<u64>> {
        let unnamed = || {
            let before = &self.unnamed[..self.unnamed.partition_point(|it| it.start <= address)];
            before.last().filter(|function| function.contains(&address))
        };
        containing(&self.functions, address).map(|symbol| &symbol.range).or_else(unnamed).cloned()
    }

    /// The extent of the function at `address`. Where no symbol has that address, it is the gap between
    /// two that do, if that is short.
    pub fn function_or_gap(&self, address: u64) -> Option<Range<u64>> {
        const MAX_GAP_BYTES: u64 = 8 << 10;
        self.function_extent(address).or_else(|| {
            let next = self.functions.partition_point(|symbol| symbol.range.start <= address);
            let gap =
                self.functions[..next].last()?.range.end..self.functions.get(next)?.range.start;
            (gap.end - gap.start <= MAX_GAP_BYTES).then_some(gap)
        })
    }

    fn find(&self, symbols: &[Symbol], address: u64) -> Option<String> {
        let name = String::from_utf8_lossy(name(&self.strings, containing(symbols, address)?));
        // A debug file spells out the version of a symbol: `pthread_cond_wait@@GLIBC_2.3.2`.
        Some(demangle(name.split('@').next().unwrap_or_default()))
    }
}

/// The symbol that contains `address`. The nearest one will not do, since in a stripped library it is
/// often another function's.
fn containing(symbols: &[Symbol], address: u64) -> Option<&Symbol> {
    let symbol =
        symbols[..symbols.partition_point(|symbol| symbol.range.start <= address)].last()?;
    symbol.range.contains(&address).then_some(symbol)
}

fn name<'a>(strings: &'a [Box<[u8]>], symbol: &Symbol) -> &'a [u8] {
    let rest =
        strings[usize::from(symbol.strings)].get(symbol.name_at as usize..).unwrap_or_default();
    let len = rest.iter().take(MAX_NAME_BYTES).take_while(|&&byte| byte != 0).count();
    &rest[..len]
}

pub fn demangle(symbol: &str) -> String {
    if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        return format!("{rust:#}");
    }
    // Any short C name, such as `f`, is also the C++ mangling of some type.
    if symbol.starts_with("_Z")
        && let Ok(cpp) = cpp_demangle::Symbol::new(symbol)
        && let Ok(name) =
            cpp.demangle_with_options(&DemangleOptions::new().no_params().no_return_type())
    {
        return name;
    }
    symbol.into()
}
