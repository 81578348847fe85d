//! A set of probes for each client that may be served at once.
//!
//! Each set has its own filter, plans, ring and count of losses, so one client's flood or stall
//! costs no other an event. A set that is not in use is attached to nothing.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::source::ebpf::Probes;
use crate::units::Count;

/// A client with a seat waits only for a set that is still being loaded or cleared.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Pool {
    pub ring_bytes: u32,
    idle: Mutex<Vec<Probes>>,
    returned: Condvar,
}

impl Pool {
    /// Returns with one set loaded, which shows that the rest can be. They follow in the background.
    pub fn load(size: usize, ring_bytes: u32) -> Result<Arc<Self>> {
        let idle = Mutex::new(vec![Probes::load(ring_bytes, true)?]);
        let pool = Arc::new(Self { ring_bytes, idle, returned: Condvar::new() });
        let filling = pool.clone();
        let fill = move || match (1..size).try_for_each(|_| filling.add_new()) {
            Ok(()) => {
                release_heap();
                log::info!("probes are loaded for {}", Count(size as u64, "client"));
            }
            Err(error) => log::error!("fewer clients than --max-clients can be served: {error:#}"),
        };
        std::thread::Builder::new().name("loader".into()).spawn(fill)?;
        Ok(pool)
    }

    pub fn take(&self) -> Result<Probes> {
        let idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = self.returned.wait_timeout_while(idle, PATIENCE, |idle| idle.is_empty());
        let (mut idle, _) = waited.unwrap_or_else(PoisonError::into_inner);
        idle.pop().context("no probes are free; the daemon's log says why")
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
        Probes::load(self.ring_bytes, true).map(|probes| self.add(probes))
    }

    fn add(&self, probes: Probes) {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner).push(probes);
        self.returned.notify_one();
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
