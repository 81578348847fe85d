//! `--thread`: which threads are meant.

use std::fmt;

use wildmatch::WildMatch;

use crate::record::Tid;

/// Globs for a thread's whole name, or for its tid. With none, every thread is meant.
#[derive(Clone, Debug, Default)]
pub struct ThreadFilter(Vec<WildMatch>);

impl ThreadFilter {
    pub fn new(globs: &[String]) -> Self {
        Self(globs.iter().map(|glob| WildMatch::new(glob)).collect())
    }

    /// A filter for each of its globs.
    pub fn each(&self) -> Vec<Self> {
        self.0.iter().map(|glob| Self(vec![glob.clone()])).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `name` is as it is shown, with any escapes.
    #[inline]
    pub fn matches(&self, name: Option<impl ToString>, tid: Tid) -> bool {
        let any = |text: String| self.0.iter().any(|glob| glob.matches(&text));
        self.is_empty() || name.is_some_and(|name| any(name.to_string())) || any(tid.to_string())
    }
}

impl fmt::Display for ThreadFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let globs: Vec<_> = self.0.iter().map(WildMatch::to_string).collect();
        f.write_str(&globs.join(", "))
    }
}
