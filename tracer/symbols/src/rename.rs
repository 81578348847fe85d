//! Gives a recording the names that it was made without, from debug files that are at hand now.

use anyhow::Result;
use rustc_hash::FxHashMap;
use tracer_record::{Fact, ModuleId, Record, Sink};

use super::binary::Binary;
use super::debug_file::{DebugFileQuery, DebugFiles};

pub struct Renamer {
    files: DebugFiles,
    /// The modules for which a file has been found.
    modules: FxHashMap<ModuleId, Binary>,
}

impl Renamer {
    pub fn new(files: DebugFiles) -> Self {
        Self { files, modules: FxHashMap::default() }
    }

    pub fn before<'a, S: Sink>(&'a mut self, sink: S) -> impl Sink + use<'a, S> {
        Renaming { renamer: self, sink }
    }

    fn read(&self, id: ModuleId, path: &[u8], build_id: &[u8]) -> Option<Binary> {
        let wanted = DebugFileQuery { path, build_id, link: None, tid: None };
        let found = self.files.find(&wanted).or_else(|| self.files.download(&wanted))?;
        Binary::of_debug_file(id, path, &found, &self.files).ok()
    }
}

struct Renaming<'a, S> {
    renamer: &'a mut Renamer,
    sink: S,
}

impl<S: Sink> Sink for Renaming<'_, S> {
    #[inline]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        let renamer = &mut *self.renamer;
        match &record.fact {
            _ if !renamer.files.has_any() => {}
            &Fact::Module { id, path, build_id, .. } if !renamer.modules.contains_key(&id) => {
                let binary = renamer.read(id, path, build_id);
                renamer.modules.extend(binary.map(|binary| (id, binary)));
            }
            Fact::Symbol { address, frames, inferred }
                if frames.iter().all(|frame| frame.line.is_none()) =>
            {
                let better = renamer
                    .modules
                    .get(&address.module)
                    .map(|binary| binary.frames(address.offset, true));
                if let Some(frames) =
                    better.filter(|frames| frames.iter().any(|frame| frame.function.is_some()))
                {
                    // Symbols alone do not say what was inlined.
                    let has_lines = frames.iter().any(|frame| frame.line.is_some());
                    let inferred = inferred.clone().filter(|_| !has_lines);
                    return self.sink.record(&Record {
                        fact: Fact::Symbol { address: *address, frames, inferred },
                        ..*record
                    });
                }
            }
            _ => {}
        }
        self.sink.record(record)
    }
}
