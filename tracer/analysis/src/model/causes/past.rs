//! What one thread has done lately, to say of any recent stretch what it mostly went to.

use std::collections::VecDeque;
use std::rc::Rc;

use tracer_record::Nanos;

use super::link::{Action, Link};
use crate::model::backtrace::Backtrace;
use crate::model::thread::{Thread, Who};

const MAX_EPISODES: usize = 16;
const MAX_SAMPLES: usize = 8;

#[derive(Default)]
pub struct Past {
    /// Long calls, and long waits for a CPU. The oldest comes first.
    episodes: VecDeque<Link>,
    /// Its latest wait for a job that was too brief to be one of those.
    brief_wait: Option<Link>,
    /// The timer's.
    samples: VecDeque<(Nanos, Rc<Backtrace>)>,
}

impl Past {
    pub fn add_episode(&mut self, episode: Link) {
        if self.episodes.len() == MAX_EPISODES {
            self.episodes.pop_front();
        }
        self.episodes.push_back(episode);
    }

    pub fn set_brief_wait(&mut self, wait: Link) {
        self.brief_wait = Some(wait);
    }

    pub fn add_sample(&mut self, ts: Nanos, stack: &Rc<Backtrace>) {
        if self.samples.len() == MAX_SAMPLES {
            self.samples.pop_front();
        }
        self.samples.push_back((ts, stack.clone()));
    }

    /// What took most of the time from `since` until `now`.
    pub fn mostly(&self, thread: &Rc<Thread>, since: Nanos, now: Nanos) -> Link {
        let long = || self.episodes.iter().rev().take_while(|episode| episode.end() > since);
        let within = || long().chain(self.brief_wait.iter().filter(|wait| wait.end() > since));
        let time_like = |one: &Link| {
            let alike = within().filter(|other| other.action.is_like(&one.action));
            alike.map(|episode| episode.time_since(since)).fold(0, Nanos::saturating_add)
        };
        // Nothing is known of the time before the oldest episode, if older ones have been dropped.
        let is_cut = long().count() == MAX_EPISODES;
        let since = if is_cut { since.max(self.episodes[0].began) } else { since };
        let away = within().map(|episode| episode.time_since(since)).fold(0, Nanos::saturating_add);
        let computing = now.saturating_sub(since).saturating_sub(away);

        match within().max_by_key(|episode| (time_like(episode), episode.time_since(since))) {
            Some(longest) if time_like(longest) > computing => Link {
                began: longest.began.max(since),
                time: time_like(longest),
                because: longest.bounded_cause(),
                ..longest.clone()
            },
            _ => Link {
                who: Who::now(thread),
                began: since,
                time: computing,
                action: Action::Computing,
                stack: self.usual_stack(since),
                because: None,
                hold: None,
            },
        }
    }

    fn usual_stack(&self, since: Nanos) -> Option<Rc<Backtrace>> {
        let within =
            || self.samples.iter().rev().take_while(|(ts, _)| *ts > since).map(|(_, stack)| stack);
        let function =
            |stack: &Backtrace| stack.site_or_innermost().map(|frame| frame.function_key);
        within()
            .max_by_key(|one| within().filter(|other| function(other) == function(one)).count())
            .cloned()
    }
}
