//! `--thread`, `--task` and `--endpoint`: which threads, async tasks and requests are meant.

use std::fmt;

use tracer_record::{TaskId, Tid};
use wildmatch::WildMatch;

#[derive(Clone, Debug, Default)]
pub struct ThreadFilter {
    /// For a thread's whole name, or for its tid. With none, every thread is meant.
    globs: Vec<WildMatch>,
    /// With none, every task is meant, and so is what happens outside them.
    tasks: Vec<TaskId>,
    /// With any, only what is done while such a request is open is meant.
    endpoints: Vec<WildMatch>,
}

impl ThreadFilter {
    pub fn new(globs: &[String]) -> Self {
        Self { globs: globs.iter().map(|glob| WildMatch::new(glob)).collect(), ..Self::default() }
    }

    pub fn of_tasks(self, tasks: &[TaskId]) -> Self {
        Self { tasks: tasks.to_vec(), ..self }
    }

    /// Whether only some of what a thread does is meant.
    pub fn chooses_work(&self) -> bool {
        !self.tasks.is_empty() || !self.endpoints.is_empty()
    }

    pub fn of_endpoints(self, globs: &[String]) -> Self {
        Self { endpoints: globs.iter().map(|glob| WildMatch::new(glob)).collect(), ..self }
    }

    pub fn endpoints(&self) -> &[WildMatch] {
        &self.endpoints
    }

    pub fn chooses_endpoints(&self) -> bool {
        !self.endpoints.is_empty()
    }

    /// A glob may leave out the method, as in `/item/*`.
    pub fn matches_endpoint(&self, name: &str) -> bool {
        let route = name.split_once(' ').map_or(name, |(_, route)| route);
        self.endpoints.is_empty()
            || self.endpoints.iter().any(|glob| glob.matches(name) || glob.matches(route))
    }

    pub fn tasks(&self) -> &[TaskId] {
        &self.tasks
    }

    #[inline]
    pub fn matches_task(&self, id: Option<TaskId>) -> bool {
        self.tasks.is_empty() || id.is_some_and(|id| self.tasks.contains(&id))
    }

    /// A filter for each of its globs.
    pub fn each(&self) -> Vec<Self> {
        self.globs
            .iter()
            .map(|glob| Self { globs: vec![glob.clone()], ..Self::default() })
            .collect()
    }

    pub fn is_empty(&self) -> bool {
        self.globs.is_empty()
    }

    /// `name` is as it is shown, with any escapes.
    #[inline]
    pub fn matches(&self, name: Option<impl ToString>, tid: Tid) -> bool {
        let any = |text: String| self.globs.iter().any(|glob| glob.matches(&text));
        self.is_empty() || name.is_some_and(|name| any(name.to_string())) || any(tid.to_string())
    }
}

impl fmt::Display for ThreadFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let globs: Vec<_> = self.globs.iter().map(WildMatch::to_string).collect();
        f.write_str(&globs.join(", "))
    }
}
