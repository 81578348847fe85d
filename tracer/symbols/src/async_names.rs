//! Names the async functions that were inlined, of which line tables say only `{async_fn#0}`.
//!
//! The code that drops such a function's future is named for its type, and has lines all over its body.

use std::ops::RangeInclusive;

use addr2line::{Context, Location};
use gimli::{AttributeValue, DebuggingInformationEntry, Dwarf, Reader as _, UnitRef};
use rustc_hash::FxHashMap;

use super::elf::Reader;

/// The async functions and blocks of one crate: by file, the lines of each name.
#[derive(Default)]
pub struct AsyncNames(FxHashMap<String, FxHashMap<String, RangeInclusive<u32>>>);

/// rustc names each unit by its crate's root, and then by itself.
pub fn crate_of(unit: &gimli::Unit<Reader>) -> Option<String> {
    let name = unit.name.as_ref()?.to_string().ok()?;
    Some(name.split_once("/@/")?.0.into())
}

impl AsyncNames {
    pub fn read(dwarf: &Dwarf<Reader>, context: &Context<Reader>, root: &str) -> Self {
        let (mut names, mut headers) = (Self::default(), dwarf.units());
        while let Ok(Some(header)) = headers.next() {
            if let Ok(unit) = dwarf.unit(header)
                && crate_of(&unit).is_some_and(|it| it == root)
            {
                // What has been read until an error stands.
                let _ = names.read_unit(unit.unit_ref(dwarf), context);
            }
        }
        names
    }

    fn read_unit(
        &mut self,
        unit: UnitRef<'_, Reader>,
        context: &Context<Reader>,
    ) -> gimli::Result<()> {
        // The droppers that the entry is, or lies in: the depth, name and future of each.
        let mut open: Vec<(isize, String, String)> = Vec::new();
        let mut entries = unit.entries();
        while let Some(entry) = entries.next_dfs()? {
            open.retain(|(depth, ..)| *depth < entry.depth());
            open.extend(
                dropped_future(unit, entry).map(|(name, future)| (entry.depth(), name, future)),
            );
            for (_, dropper, future) in open.iter().filter(|(depth, ..)| depth + 1 >= entry.depth())
            {
                let mut ranges = unit.die_ranges(entry)?;
                while let Some(range) = ranges.next()? {
                    let mut frames = context.find_frames(range.begin).skip_all_loads()?;
                    while let Some(frame) = frames.next()? {
                        let name =
                            frame.dw_die_offset.and_then(|it| name_of(unit, &unit.entry(it).ok()?));
                        if let Some(Location { file: Some(file), line: Some(line), .. }) =
                            frame.location
                            && name.as_ref() == Some(dropper)
                        {
                            self.add(file, future, line);
                        }
                    }
                }
            }
        }
        Ok(())
    }

    fn add(&mut self, file: &str, future: &str, line: u32) {
        if line > 0 {
            let lines =
                self.0.entry(file.into()).or_default().entry(future.into()).or_insert(line..=line);
            *lines = line.min(*lines.start())..=line.max(*lines.end());
        }
    }

    /// The full name of the function that is `anonymous` at this line.
    pub fn at(&self, anonymous: &str, file: &str, line: u32) -> Option<&str> {
        let last = anonymous.split_inclusive('}').next()?;
        let around = self
            .0
            .get(file)?
            .iter()
            .filter(|(name, lines)| name.ends_with(last) && lines.contains(&line));
        around
            .min_by_key(|(name, lines)| (lines.end() - lines.start(), *name))
            .map(|(name, _)| name.as_str())
    }
}

fn name_of(unit: UnitRef<'_, Reader>, entry: &DebuggingInformationEntry<Reader>) -> Option<String> {
    let name = match entry.attr_value(gimli::DW_AT_abstract_origin) {
        Some(AttributeValue::UnitRef(origin)) => {
            unit.entry(origin).ok()?.attr_value(gimli::DW_AT_name)
        }
        _ => entry.attr_value(gimli::DW_AT_name),
    };
    Some(unit.attr_string(name?).ok()?.to_string().ok()?.into_owned())
}

/// For `drop_in_place<svc::pay::{async_fn_env#0}<T>>`, that name and `svc::pay::{async_fn#0}`.
fn dropped_future(
    unit: UnitRef<'_, Reader>,
    entry: &DebuggingInformationEntry<Reader>,
) -> Option<(String, String)> {
    let name = name_of(unit, entry)?;
    let path = name.strip_prefix("drop_in_place<")?.split(['<', '>']).next()?;
    let (parent, last) = path.rsplit_once("::")?;
    let future =
        last.starts_with("{async_").then(|| format!("{parent}::{}", last.replace("_env#", "#")))?;
    Some((name, future))
}
