//! Looks at each worker every few milliseconds, for a poll that has not ended since the last look.

use std::time::Duration;

use rustc_hash::FxHashMap;
use tracer_record::{Nanos, Tid};

use super::watched::{Post, Seen};
use crate::clock::thread_cpu_time;
use crate::runtimes::tokio::Progress;

const MIN_PAUSE: Duration = Duration::from_millis(5);
const MAX_PAUSE: Duration = Duration::from_millis(50);

pub fn run(post: &Post) {
    // With when each thread's present poll was first seen.
    let mut known: FxHashMap<(u64, Tid), (Progress, Nanos)> = FxHashMap::default();
    let (mut rest, mut spent) = (MIN_PAUSE, thread_cpu_time());
    while post.rest(rest) {
        let mut before = std::mem::take(&mut known);
        for process in post.processes() {
            let threads = process.threads().clone();
            for (tid, thread) in threads {
                let key = (process.serial, tid);
                let (mut progress, mut since) = before.remove(&key).unwrap_or_default();
                // We may be preempted at any point, and a length must never be more than the truth.
                let earlier = post.clock.now();
                match progress.look(&process.memory, &process.program, thread) {
                    Some(id) => {
                        let length = earlier.saturating_sub(since);
                        post.report(&process, Seen::StillPolling { tid, id, length });
                    }
                    None => since = post.clock.now(),
                }
                known.insert(key, (progress, since));
            }
        }
        // Waking up costs more than a look at a few workers, so it counts too.
        let since = std::mem::replace(&mut spent, thread_cpu_time());
        let factor = post.pace.rest_factor(post.clock.now());
        rest = (spent.saturating_sub(since) * factor).clamp(MIN_PAUSE, MAX_PAUSE);
    }
}
