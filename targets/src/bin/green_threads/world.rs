//! Stop-the-world pauses: one worker runs while all the others are parked.

use std::sync::Condvar;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use targets::{os, truth};

use crate::sync::OsMutex;

#[derive(Default)]
struct State {
    parked: usize,
    finished_pauses: usize,
}

#[derive(Default)]
pub struct World {
    stopping: AtomicBool,
    state: OsMutex<State>,
    one_more_parked: Condvar,
    resumed: Condvar,
}

impl World {
    pub fn is_stopping(&self) -> bool {
        self.stopping.load(SeqCst)
    }

    pub fn pauses(&self) -> usize {
        self.state.lock().finished_pauses
    }

    /// Returns whether the caller was first to ask, in which case it must call [`pause`](Self::pause).
    pub fn request_stop(&self) -> bool {
        !self.stopping.swap(true, SeqCst)
    }

    /// Runs `alone` once `others` workers have parked, then lets them go.
    pub fn pause(&self, others: usize, alone: impl FnOnce()) {
        let requested_ns = os::monotonic_ns();
        drop(self.one_more_parked.wait_while(self.state.lock(), |state| state.parked < others));
        let start_ns = os::monotonic_ns();
        alone();
        let end_ns = os::monotonic_ns();

        let mut state = self.state.lock();
        state.parked = 0;
        state.finished_pauses += 1;
        self.stopping.store(false, SeqCst);
        drop(state);
        self.resumed.notify_all();
        truth!("pause", { "tid": os::tid(), "requested_ns": requested_ns, "start_ns": start_ns, "end_ns": end_ns });
    }

    pub fn park_if_stopping(&self) {
        // A pause cannot end before this worker has parked for it, so the answer holds without the lock.
        if !self.is_stopping() {
            return;
        }
        let mut state = self.state.lock();
        state.parked += 1;
        let pause = state.finished_pauses;
        self.one_more_parked.notify_one();
        drop(self.resumed.wait_while(state, |state| state.finished_pauses == pause));
    }
}
