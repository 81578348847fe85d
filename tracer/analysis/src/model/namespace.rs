//! A pthread mutex names its holder by the id that the holder has in its own pid namespace.
//!
//! `set_tid_address` and `clone` return such ids, and so show how they relate to ours.

use rustc_hash::FxHashMap;
use tracer_record::Tid;

#[derive(Default)]
pub enum Namespace {
    #[default]
    Unknown,
    Ours,
    /// Our id for each of theirs, and the reverse.
    Nested {
        ours: FxHashMap<Tid, Tid>,
        theirs: FxHashMap<Tid, Tid>,
    },
}

impl Namespace {
    pub fn learn(&mut self, tid: Tid, own: Tid) {
        match self {
            Self::Nested { ours, theirs } => {
                ours.insert(own, tid);
                // A thread that execs takes its leader's ids.
                if let Some(old) = theirs.insert(tid, own).filter(|&old| old != own) {
                    ours.remove(&old);
                }
            }
            _ if tid == own => *self = Self::Ours,
            _ => {
                *self = Self::Nested { ours: FxHashMap::default(), theirs: FxHashMap::default() };
                self.learn(tid, own);
            }
        }
    }

    pub fn forget(&mut self, tid: Tid) {
        if let Self::Nested { ours, theirs } = self
            && let Some(own) = theirs.remove(&tid).filter(|own| ours.get(own) == Some(&tid))
        {
            ours.remove(&own);
        }
    }

    pub fn translate(&self, own: Tid) -> Option<Tid> {
        match self {
            Self::Unknown => None,
            Self::Ours => Some(own),
            Self::Nested { ours, .. } => ours.get(&own).copied(),
        }
    }

    /// The pairs of ids from which another could [`learn`](Self::learn) as much. `any` is one of the threads.
    pub fn known_ids(&self, any: Tid) -> Vec<(Tid, Tid)> {
        match self {
            Self::Unknown => Vec::new(),
            Self::Ours => vec![(any, any)],
            Self::Nested { ours, .. } => ours.iter().map(|(&own, &tid)| (tid, own)).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_translated_or_left_out() {
        let mut namespace = Namespace::default();
        assert_eq!(namespace.translate(1), None);
        namespace.learn(700, 700);
        assert_eq!(namespace.translate(701), Some(701));
        namespace.learn(702, 2);
        assert_eq!([2, 3, 702].map(|own| namespace.translate(own)), [Some(702), None, None]);
        namespace.forget(702);
        assert_eq!(namespace.translate(2), None);
    }
}
