//! A set of probes for each client that may be served at once.
//!
//! Each set has its own filter, plans, ring and count of losses, so one client's flood or stall
//! costs no other an event. A set that has not been used for a moment is attached to nothing.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::source::ebpf::{Extras, Probes};
use crate::units::Count;

/// A client with a seat waits only for a set that is still being loaded or cleared.
const PATIENCE: Duration = Duration::from_secs(30);
/// The kernel makes an attach that follows a detach wait for a grace period, which takes longer than
/// a short trace does. So a set stays attached this long, in case a script has another to run.
const LINGER: Duration = Duration::from_secs(1);

/// A client may ask for any of the probes. The light ones are loaded for the first who does.
const EVERYTHING: Extras = Extras { calls: true, faults: true, samples: true };

/// Each with when it came back. The attached ones are last, and are taken first.
type Idle = Vec<(Probes, Instant)>;

pub struct Pool {
    pub ring_bytes: u32,
    idle: Mutex<Idle>,
    /// Sets that are loaded only once a client finds none idle.
    deferred: AtomicUsize,
    returned: Condvar,
}

impl Pool {
    /// Returns with the first of the `ready` sets loaded, which shows that the rest can be. Those
    /// follow in the background, and the others when they are needed.
    pub fn load(size: usize, ready: usize, ring_bytes: u32) -> Result<Arc<Self>> {
        let deferred = AtomicUsize::new(size - ready);
        let (idle, returned) = Default::default();
        let pool = Arc::new(Self { ring_bytes, idle, deferred, returned });
        if ready > 0 {
            pool.add_new()?;
        }
        let filling = pool.clone();
        let fill = move || match (1..ready).try_for_each(|_| filling.add_new()) {
            Ok(()) => {
                release_heap();
                log::info!("probes are loaded for {}", Count(ready as u64, "client"));
            }
            Err(error) => log::error!("fewer clients than --max-clients can be served: {error:#}"),
        };
        std::thread::Builder::new().name("loader".into()).spawn(fill)?;
        let resting = pool.clone();
        std::thread::Builder::new().name("detacher".into()).spawn(move || resting.detach_idle())?;
        Ok(pool)
    }

    pub fn take(&self) -> Result<Probes> {
        let claim = |left: usize| left.checked_sub(1);
        if self.lock().is_empty()
            && self.deferred.fetch_update(Ordering::Relaxed, Ordering::Relaxed, claim).is_ok()
        {
            let loaded = Probes::load(self.ring_bytes, EVERYTHING);
            release_heap();
            return loaded.inspect_err(|_| _ = self.deferred.fetch_add(1, Ordering::Relaxed));
        }
        let waited =
            self.returned.wait_timeout_while(self.lock(), PATIENCE, |idle| idle.is_empty());
        let (mut idle, _) = waited.unwrap_or_else(PoisonError::into_inner);
        idle.pop()
            .map(|(probes, _)| probes)
            .context("no probes are free; the daemon's log says why")
    }

    /// A set that is lost, or may still hold something of its last client, is replaced.
    pub fn give_back(&self, used: Option<Probes>) {
        let cleared = used.and_then(|mut probes| probes.reset().ok().map(|()| probes));
        match cleared {
            Some(probes) => self.add(probes),
            None => self.add_new().unwrap_or_else(|error| log::error!("{error:#}")),
        }
    }

    fn add_new(&self) -> Result<()> {
        Probes::load(self.ring_bytes, EVERYTHING).map(|probes| self.add(probes))
    }

    fn add(&self, probes: Probes) {
        let mut idle = self.lock();
        let index = if probes.is_attached() { idle.len() } else { 0 };
        idle.insert(index, (probes, Instant::now()));
        self.returned.notify_all();
    }

    fn detach_idle(&self) {
        loop {
            let mut idle = self.lock();
            let Some(oldest) = idle.iter().position(|(probes, _)| probes.is_attached()) else {
                drop(self.returned.wait(idle));
                continue;
            };
            if let Some(rest) = LINGER.checked_sub(idle[oldest].1.elapsed()) {
                drop(self.returned.wait_timeout(idle, rest));
                continue;
            }
            let (mut probes, _) = idle.remove(oldest);
            drop(idle);
            probes.detach();
            self.add(probes);
        }
    }

    fn lock(&self) -> MutexGuard<'_, Idle> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Each load parses the kernel's BTF, and glibc would keep that memory for as long as we run.
fn release_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call has no preconditions.
    unsafe {
        libc::malloc_trim(0)
    };
}
