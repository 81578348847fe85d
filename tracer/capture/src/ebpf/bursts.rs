//! When a light trace looks at calls.
//!
//! While any probe is on system calls, every process on the machine pays for it. So bursts have a tenth
//! of the time at most, and a budget of calls.

use anyhow::Result;
use tracer_record::Nanos;

use super::probes::Probes;

const FIRST_AFTER: Nanos = 300_000_000;
const CALLS: u64 = 1000;
/// A burst that sees few calls, or waits for the answers to requests, ends after this long.
const LONGEST: Nanos = 1_000_000_000;
const REST_PER_LENGTH: u64 = 9;
const REST_PER_CALL: Nanos = 2_000_000;
/// A short trace would else have only one.
const EARLY_BURSTS: u32 = 3;
const EARLY_SPEEDUP: u64 = 8;

#[derive(Default)]
pub struct Bursts {
    next: Option<Nanos>,
    count: u32,
    current: Option<Burst>,
}

/// When it began, and the probes' counts then.
struct Burst {
    began: Nanos,
    calls: u64,
    open_turns: u64,
}

impl Bursts {
    /// Whether the one that is on may have its calls at any moment, and should then end at once.
    pub fn is_young(&self, now: Nanos) -> bool {
        self.current.as_ref().is_some_and(|burst| now - burst.began < LONGEST / 50)
    }

    /// Begins or ends one if that is due, and then says whether one is on.
    pub fn adjust(&mut self, probes: &mut Probes, now: Nanos) -> Result<Option<bool>> {
        let Some(burst) = &self.current else {
            if now < *self.next.get_or_insert(now + FIRST_AFTER) {
                return Ok(None);
            }
            let state = probes.state()?;
            let (calls, open_turns) = (state.burst_calls, state.open_turns);
            self.current = Some(Burst { began: now, calls, open_turns });
            return probes.begin_burst(CALLS).map(|()| Some(true));
        };
        let (state, length) = (probes.state()?, now - burst.began);
        let calls = state.burst_calls - burst.calls;
        if length < LONGEST && (calls < CALLS || state.open_turns != burst.open_turns) {
            return Ok(None);
        }
        probes.end_burst();
        self.count += 1;
        let rest = (length * REST_PER_LENGTH).max(calls * REST_PER_CALL);
        let is_early = self.count < EARLY_BURSTS && length < LONGEST;
        (self.current, self.next) =
            (None, Some(now + rest / if is_early { EARLY_SPEEDUP } else { 1 }));
        Ok(Some(false))
    }
}
