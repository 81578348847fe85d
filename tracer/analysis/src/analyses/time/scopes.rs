//! The end of a `thread::scope` is a plain park, so only stacks show which threads it waits for.

use super::Time;
use super::actor::ActorKey;
use super::threads::Track;
use crate::analyses::prelude::*;
use crate::model::frame::Frame;

fn is_scope(frame: &Rc<Frame>) -> bool {
    frame.path().starts_with("std::thread::scoped::scope")
        || frame.file.as_ref().is_some_and(|file| file.ends_with("std/src/thread/scoped.rs"))
}

/// Whether a thread that parks with this stack waits for the threads of its scope.
pub fn is_end_of_scope(stack: &Backtrace) -> bool {
    stack.library_frames().iter().any(is_scope)
}

impl Time {
    /// `stack` is of the call that `thread` is in, which may be a spawn.
    #[inline]
    pub(super) fn note_scoped_spawn(&mut self, core: &Core, thread: &Thread, stack: &Backtrace) {
        if let Some(About::Spawn(spawn)) = core.calls.current(thread).map(|call| &call.about)
            && spawn.is_thread()
            && stack.frames.iter().any(is_scope)
            && let Some(child) = self.threads.get_mut(spawn.child.thread.key)
        {
            child.scope_owner = Some(thread.key);
        }
    }

    /// While one thread of a scope is at work, its owner is not held up by another that waits.
    pub(super) fn last_active_in_scope(&self, owner: &Thread) -> Option<ActorKey> {
        let is_in_it = |it: &&Track| it.scope_owner == Some(owner.key) && !it.thread.has_ended();
        let active =
            |it: &&Track| (it.open_sleep().map_or(Nanos::MAX, |it| it.began), it.thread.serial);
        self.threads.values().filter(is_in_it).max_by_key(active).map(|it| it.own)
    }
}
