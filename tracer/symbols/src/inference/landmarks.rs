//! What a Rust binary's data still says once its symbols are gone.
//!
//! Each place that can panic has a `core::panic::Location`: a pointer to a path, its length, a line and
//! a column. Those are found by their shape. So are the few messages that only one function has.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::Result;
use memchr::memmem;
use rustc_hash::FxHashMap;
use tracer_record::source_path::{InstalledPackage, Origin, SourcePath};

use super::instructions::Machine;
use crate::elf::{Elf, Section};

const LONGEST_PATH: u64 = 1024;
const MAX_FILES: usize = 1 << 16;
const MAX_CRATES: usize = 4096;
/// A message is in a binary once for each codegen unit that has it.
const MAX_COPIES: usize = 256;
/// A format string begins with the length of its first piece, which takes at most this many bytes.
const LENGTH_BYTES: u64 = 3;

/// A text that gives away the function that refers to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message {
    PanicHook,
    AsyncFnResumed,
    OncePoisoned,
    TooManyReaders,
    TooManyPermits,
}

const MESSAGES: [(&str, Message); 5] = [
    ("thread caused non-unwinding panic. aborting.", Message::PanicHook),
    ("`async fn` resumed after completion", Message::AsyncFnResumed),
    ("Once instance has previously been poisoned", Message::OncePoisoned),
    ("too many active read locks on RwLock", Message::TooManyReaders),
    ("cannot add more than MAX_PERMITS permits", Message::TooManyPermits),
];

pub struct SourceFile {
    pub path: String,
    pub origin: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Location {
    /// An index of [`Landmarks::files`].
    pub file: u32,
    pub line: u32,
}

pub struct Landmarks {
    pub machine: Machine,
    pub text: Range<u64>,
    pub files: Vec<SourceFile>,
    installed: Option<InstalledPackage>,
    /// Each of these lists is sorted by its addresses.
    locations: Vec<(u64, Location)>,
    /// The slots of the global offset table that lead to the binary's own code.
    slots: Vec<(u64, u64)>,
    /// The same of its constants, which are mostly vtables.
    methods: Vec<(u64, u64)>,
    messages: Vec<(Range<u64>, Message)>,
}

impl Landmarks {
    /// Returns `None` for a binary that has no Rust in it. `name` is that of its file.
    pub fn read(elf: &Elf<'_>, name: &str) -> Result<Option<Self>> {
        let has =
            |section: &Section, text: &str| memmem::find(&section.bytes, text.as_bytes()).is_some();
        let is_by_rustc = || elf.section_in_passing(".comment").is_some_and(|it| has(&it, "rustc"));
        let strings = elf.section_in_passing(".rodata");
        let strings = strings.filter(|strings| has(strings, "core/src/") || is_by_rustc());
        let (Some(machine), Some(strings)) = (elf.machine(), strings) else { return Ok(None) };
        let [mut constants, mut table] =
            [".data.rel.ro", ".got"].map(|name| Words::of(elf.section_in_passing(name).as_ref()));
        elf.relative_relocations(|slot, value| {
            constants.set(slot, value);
            table.set(slot, value);
        })?;
        // A program that is loaded at a fixed address has its pointers among its other constants.
        let fixed = Words::of(Some(&strings).filter(|_| !elf.is_position_independent));

        let text = elf.extent_of(".text");
        let is_code = |(_, word): &(u64, u64)| text.contains(word);
        let mut landmarks = Self {
            machine,
            files: Vec::new(),
            installed: None,
            locations: Vec::new(),
            slots: table.placed().filter(is_code).collect(),
            methods: fixed.placed().chain(constants.placed()).filter(is_code).collect(),
            messages: Vec::new(),
            text,
        };
        landmarks.find_locations(&[&fixed, &constants], &strings);
        landmarks.find_messages(&[&fixed, &constants], &strings);
        landmarks.installed =
            InstalledPackage::find(landmarks.files.iter().map(|it| &*it.path), name);
        for file in &mut landmarks.files {
            if let Some(path) = landmarks.installed.as_ref().and_then(|it| it.shorten(&file.path)) {
                *file = SourceFile { path, origin: Origin::Own };
            }
        }
        Ok(Some(landmarks))
    }

    /// Rewrites a path of this binary's from elsewhere as [`Self::files`] has it.
    pub fn normalise(&self, path: &mut String) {
        if let Some(short) = self.installed.as_ref().and_then(|package| package.shorten(path)) {
            *path = short;
        }
    }

    fn find_locations(&mut self, data: &[&Words], strings: &Section) {
        let mut files = FxHashMap::default();
        for words in data {
            for ((at, _), &[path, len, place]) in words.placed().zip(words.words.array_windows()) {
                let (line, column) = (place as u32, (place >> 32) as u32);
                if !(1..1 << 24).contains(&line) || column >= 1 << 16 || len > LONGEST_PATH {
                    continue;
                }
                let path = strings.bytes_at(path, len).filter(|path| path.ends_with(b".rs"));
                let Some(Ok(path)) = path.map(str::from_utf8) else { continue };
                if self.files.len() < MAX_FILES {
                    let file = *files.entry(path).or_insert_with(|| {
                        let origin = SourcePath::of(path).origin;
                        self.files.push(SourceFile { path: path.into(), origin });
                        self.files.len() as u32 - 1
                    });
                    self.locations.push((at, Location { file, line }));
                }
            }
        }
        self.locations.sort_unstable_by_key(|&(at, _)| at);
    }

    /// Up to Rust 1.92, code refers to a format string through a list of its pieces.
    fn find_messages(&mut self, data: &[&Words], strings: &Section) {
        let mut texts = Vec::new();
        for (text, message) in MESSAGES {
            let found = memmem::find_iter(&strings.bytes, text).take(MAX_COPIES);
            texts.extend(found.map(|at| (strings.address.wrapping_add(at as u64), message)));
        }
        texts.sort_unstable_by_key(|&(at, _)| at);
        let lists = data.iter().flat_map(|words| words.placed());
        let lists = lists.filter_map(|(at, word)| Some((at..at + 1, *lookup(&texts, word)?)));
        let direct = |&(at, message): &(u64, _)| {
            (at.saturating_sub(LENGTH_BYTES)..at.saturating_add(1), message)
        };
        self.messages = texts.iter().map(direct).chain(lists).collect();
        self.messages.sort_unstable_by_key(|(range, _)| range.start);
    }

    pub fn location_at(&self, address: u64) -> Option<Location> {
        lookup(&self.locations, address).copied()
    }

    pub fn message_at(&self, address: u64) -> Option<Message> {
        let after = self.messages.partition_point(|(range, _)| range.start <= address);
        let (range, message) = self.messages[..after].last()?;
        range.contains(&address).then_some(*message)
    }

    /// The addresses by which code may refer to `message`.
    pub fn places_of(&self, message: Message) -> impl Iterator<Item = u64> {
        self.messages.iter().filter(move |it| it.1 == message).flat_map(|it| it.0.clone())
    }

    /// The file and the line that the `Location` at `address` has, if there is one.
    pub fn place_at(&self, address: u64) -> Option<String> {
        let location = self.location_at(address)?;
        Some(format!("{}:{}", self.file(location).path, location.line))
    }

    pub fn function_in_slot(&self, slot: u64) -> Option<u64> {
        lookup(&self.slots, slot).copied()
    }

    /// Each address by which code may refer to a function through data, and that function.
    pub fn indirect_references(&self) -> impl Iterator<Item = (u64, u64)> {
        /// A vtable has a destructor, a size and an alignment before its first method.
        const FIRST_METHOD: u64 = 24;
        let vtables =
            self.methods.iter().map(|&(at, method)| (at.wrapping_sub(FIRST_METHOD), method));
        self.slots.iter().copied().chain(vtables)
    }

    /// Whether any file of someone else's has `part` in its path.
    pub fn has_foreign_file(&self, part: &str) -> bool {
        self.files.iter().any(|file| file.origin != Origin::Own && file.path.contains(part))
    }

    pub fn file(&self, location: Location) -> &SourceFile {
        &self.files[location.file as usize]
    }

    /// The crates that are someone else's. Those that cannot panic are missing.
    pub fn dependencies(&self) -> Vec<String> {
        let foreign = self.files.iter().filter(|file| file.origin == Origin::Dependency);
        let crates: BTreeSet<_> =
            foreign.filter_map(|file| SourcePath::of(&file.path).crate_name()).collect();
        crates.into_iter().take(MAX_CRATES).collect()
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        let paths: usize = self.files.iter().map(|file| file.path.len()).sum();
        paths + 16 * (self.locations.len() + self.slots.len() + self.methods.len())
    }
}

fn lookup<T>(sorted: &[(u64, T)], address: u64) -> Option<&T> {
    sorted.binary_search_by_key(&address, |&(at, _)| at).ok().map(|index| &sorted[index].1)
}

/// The aligned words of a section.
#[derive(Default)]
struct Words {
    address: u64,
    words: Vec<u64>,
}

impl Words {
    fn of(section: Option<&Section>) -> Self {
        let Some(Section { address, bytes }) = section else { return Self::default() };
        let skipped = address.wrapping_neg() % 8;
        let (words, _) = bytes.get(skipped as usize..).unwrap_or_default().as_chunks();
        let words = words.iter().copied().map(u64::from_le_bytes).collect();
        Self { address: address.wrapping_add(skipped), words }
    }

    fn set(&mut self, address: u64, value: u64) {
        if let Some(word) = self.words.get_mut((address.wrapping_sub(self.address) / 8) as usize) {
            *word = value;
        }
    }

    /// Each word, after its address.
    fn placed(&self) -> impl Iterator<Item = (u64, u64)> {
        (0..).map(|index| self.address.wrapping_add(8 * index)).zip(self.words.iter().copied())
    }
}
