//! Many idle threads at once, to see what they cost.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread::{self, Builder};

use crate::os::Memory;
use crate::{threads, truth};

/// Long enough for a sampler outside to see the peak.
const PEAK_MS: usize = 300;

#[derive(Default)]
struct Crowd {
    arrived: AtomicUsize,
    dismissed: AtomicBool,
}

/// Parks `count` threads, holds them there, and joins them. Returns the process's memory at that peak.
pub fn measure(count: usize, builder: impl Fn(usize) -> Builder) -> Memory {
    let crowd = Arc::new(Crowd::default());
    let spawn = |index| {
        let crowd = Arc::clone(&crowd);
        threads::spawn_with(builder(index), move || {
            truth::thread();
            crowd.arrived.fetch_add(1, SeqCst);
            while !crowd.dismissed.load(SeqCst) {
                thread::park();
            }
        })
    };
    let parked: Vec<_> = (0..count).map(spawn).collect();
    while crowd.arrived.load(SeqCst) < count {
        threads::sleep_ms(5);
    }

    let peak = Memory::now();
    truth::memory(&peak);
    threads::sleep_ms(PEAK_MS);

    crowd.dismissed.store(true, SeqCst);
    parked.iter().for_each(|handle| handle.thread().unpark());
    threads::join_all(parked);
    peak
}
