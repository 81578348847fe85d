//! A set of probes for each client that is being served.
//!
//! Each set has its own filter, plans, ring and count of losses, so one client's flood or stall
//! costs no other an event. A set that has not been used for a moment is attached to nothing.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use tracer_capture::ebpf::{Extras, Probes};

/// The kernel makes an attach that follows a detach wait for a grace period, which takes longer than
/// a short trace does. So a set stays attached this long, in case a script has another to run.
const LINGER: Duration = Duration::from_secs(1);
/// How long a spare set stays loaded. It takes tens of MiB of the kernel's memory on a large machine.
const UNLOAD_AFTER: Duration = Duration::from_secs(10);
/// How long a client waits for a set that is being cleared. That takes two grace periods, so on a busy
/// machine loading another may be quicker.
const MAX_WAIT_FOR_RESET: Duration = Duration::from_millis(300);

/// A client may ask for any of the probes. The light ones are loaded for the first who does.
const EVERYTHING: Extras = Extras { calls: true, faults: true, samples: true };

pub struct Pool {
    pub ring_bytes: u32,
    /// How many sets stay loaded however long they are idle.
    kept: usize,
    sets: Mutex<Sets>,
    changed: Condvar,
}

#[derive(Default)]
struct Sets {
    /// The idle sets, each with when it came back. The attached ones are last, and are taken first.
    idle: Vec<(Probes, Instant)>,
    /// How many are being cleared or detached, and will be idle in a moment.
    returning: usize,
}

impl Pool {
    /// Returns with the `kept` sets loaded. Any others are loaded when a client finds none idle.
    pub fn load(kept: usize, ring_bytes: u32) -> Result<Arc<Self>> {
        let (sets, changed) = Default::default();
        let pool = Arc::new(Self { ring_bytes, kept, sets, changed });
        for _ in 0..kept {
            let probes = pool.load_set()?;
            pool.lock().idle.push((probes, Instant::now()));
        }
        let resting = pool.clone();
        std::thread::Builder::new()
            .name("detacher".into())
            .spawn(move || resting.rest_idle_sets())?;
        Ok(pool)
    }

    pub fn take(&self) -> Result<Probes> {
        let is_worth_a_wait = |sets: &mut Sets| sets.idle.is_empty() && sets.returning > 0;
        let waited =
            self.changed.wait_timeout_while(self.lock(), MAX_WAIT_FOR_RESET, is_worth_a_wait);
        let idle = waited.unwrap_or_else(PoisonError::into_inner).0.idle.pop();
        idle.map_or_else(|| self.load_set(), |(probes, _)| Ok(probes))
    }

    /// A set that is lost, or may still hold something of its last client, is dropped.
    pub fn give_back(&self, used: Option<Probes>) {
        self.lock().returning += 1;
        self.finish_return(used.and_then(|mut probes| probes.reset().ok().map(|()| probes)));
    }

    fn load_set(&self) -> Result<Probes> {
        // Each load takes tens of MiB for a moment, so clients that come together take turns.
        static LOADING: Mutex<()> = Mutex::new(());
        let _turn = LOADING.lock();
        let loaded = Probes::load(self.ring_bytes, EVERYTHING);
        release_heap();
        loaded
    }

    fn finish_return(&self, probes: Option<Probes>) {
        let mut sets = self.lock();
        sets.returning -= 1;
        if let Some(probes) = probes {
            let index = if probes.is_attached() { sets.idle.len() } else { 0 };
            sets.idle.insert(index, (probes, Instant::now()));
        }
        self.changed.notify_all();
    }

    fn rest_idle_sets(&self) {
        loop {
            let mut sets = self.lock();
            let has_spares = sets.idle.len() > self.kept;
            let due = |(index, (probes, since)): (usize, &(Probes, Instant))| {
                let rest = if probes.is_attached() {
                    Some(LINGER)
                } else {
                    has_spares.then_some(UNLOAD_AFTER)
                };
                Some((*since + rest?, index))
            };
            let Some((due, index)) = sets.idle.iter().enumerate().filter_map(due).min() else {
                drop(self.changed.wait(sets));
                continue;
            };
            if let Some(rest) = due.checked_duration_since(Instant::now()) {
                drop(self.changed.wait_timeout(sets, rest));
                continue;
            }
            let (mut probes, _) = sets.idle.remove(index);
            sets.returning += 1;
            drop(sets);
            let was_attached = probes.is_attached();
            probes.detach();
            self.finish_return(was_attached.then_some(probes));
        }
    }

    fn lock(&self) -> MutexGuard<'_, Sets> {
        self.sets.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Gives freed memory back to the kernel. glibc would keep it, such as the kernel's parsed BTF, for as
/// long as we run.
pub fn release_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call has no preconditions.
    unsafe {
        libc::malloc_trim(0)
    };
}
