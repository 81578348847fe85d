//! What a cell of the timeline says when it is pointed at. Equal ones are kept once.

use std::rc::Rc;

use rustc_hash::FxHashSet;
use serde::{Serialize, Serializer};

use super::stacks::NodeId;

const MAX_TEXT_BYTES: usize = 320;
const MAX_NOTE_BYTES: usize = 160;
/// What a detail takes beyond its bytes.
const OVERHEAD_BYTES: usize = 40;
pub const MAX_BYTES: usize = MAX_TEXT_BYTES + MAX_NOTE_BYTES + OVERHEAD_BYTES;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Detail {
    pub text: String,
    /// What the event means.
    pub note: String,
    pub stack: Option<NodeId>,
}

impl Detail {
    fn size(&self) -> usize {
        self.text.len() + self.note.len() + OVERHEAD_BYTES
    }
}

impl From<String> for Detail {
    fn from(text: String) -> Self {
        Self { text, ..Self::default() }
    }
}

impl Serialize for Detail {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (&self.text, &self.note, self.stack).serialize(serializer)
    }
}

#[derive(Default)]
pub struct Details {
    pub all: FxHashSet<Rc<Detail>>,
    pub bytes: usize,
}

impl Details {
    pub fn share(&mut self, mut detail: Detail) -> Rc<Detail> {
        clip(&mut detail.text, MAX_TEXT_BYTES);
        clip(&mut detail.note, MAX_NOTE_BYTES);
        if let Some(shared) = self.all.get(&detail) {
            return shared.clone();
        }
        self.bytes += detail.size();
        detail.text.shrink_to_fit();
        detail.note.shrink_to_fit();
        let detail = Rc::new(detail);
        self.all.insert(detail.clone());
        detail
    }

    pub fn drop_unused(&mut self) {
        self.all.retain(|detail| Rc::strong_count(detail) > 1);
        self.bytes = self.all.iter().map(|detail| detail.size()).sum();
    }
}

/// Cuts out the middle, since a path ends in its file's name and a call in its result.
pub fn clip(text: &mut String, bytes: usize) {
    if text.len() > bytes {
        let head = text.floor_char_boundary(bytes / 3);
        let tail = text.ceil_char_boundary(text.len() - (bytes - head - '…'.len_utf8()));
        text.replace_range(head..tail, "…");
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(128))]

        #[test]
        fn a_path_that_is_cut_fits_and_keeps_its_files_name(folder in ".{0,200}", room in 40..200usize) {
            let mut path = format!("/{folder}/cache.db");
            clip(&mut path, room);
            prop_assert!(path.len() <= room && path.starts_with('/') && path.ends_with("/cache.db"));
        }
    }
}
