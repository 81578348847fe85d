//! Eight workers take requests from a queue and look each up in a cache. Both are behind a mutex.
//!
//! The queue's lock is waited for often and briefly; the cache's is held across a slow fetch. Look for the cache's
//! lock at the top of the ranking by wait time. The kernel cuts all eight names to `request-pool-wo`.

use std::ops::Range;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use targets::truth::range_of;
use targets::{args::Args, threads, truth, work};

const WORKERS: usize = 8;
/// The queue is refilled, under its lock, once in this many requests.
const BATCH: usize = 200;
const REFILL: Duration = Duration::from_micros(50);
/// The cache misses, and fetches under its lock, once in this many requests.
const REQUESTS_PER_MISS: usize = 800;
const FETCH: Duration = Duration::from_millis(60);

static QUEUE: Mutex<Range<usize>> = Mutex::new(0..0);
/// The newest page of requests that has been fetched.
static CACHE: Mutex<Option<usize>> = Mutex::new(None);

#[inline(never)]
fn next_request(waited: &mut Duration) -> Option<usize> {
    let asked = Instant::now();
    truth::lock("QUEUE", "mutex", Some(range_of(&QUEUE)));
    let mut queue = QUEUE.lock().expect("no holder panics");
    *waited += asked.elapsed();

    let request = queue.next()?;
    work::spin_for(Duration::from_micros(1));
    if request.is_multiple_of(BATCH) {
        thread::sleep(REFILL);
    }
    Some(request)
}

#[inline(never)]
fn look_up(request: usize, waited: &mut Duration) {
    let asked = Instant::now();
    truth::lock("CACHE", "mutex", Some(range_of(&CACHE)));
    let mut cache = CACHE.lock().expect("no holder panics");
    *waited += asked.elapsed();

    let page = Some(request / REQUESTS_PER_MISS);
    if *cache < page {
        thread::sleep(FETCH);
        *cache = page;
    }
}

/// Returns the time spent waiting for the queue and for the cache.
fn serve() -> [Duration; 2] {
    let [mut for_queue, mut for_cache] = [Duration::ZERO; 2];
    while let Some(request) = next_request(&mut for_queue) {
        look_up(request, &mut for_cache);
        work::spin_for(Duration::from_micros(2));
    }
    truth::sched();
    [for_queue, for_cache]
}

fn main() {
    let mut args = Args::new("pool [REQUESTS]");
    let requests = args.number("REQUESTS", 24_000, 1..=1_000_000_000);
    args.finish();

    *QUEUE.lock().expect("no holder panics") = 0..requests;
    let workers =
        (0..WORKERS).map(|index| threads::spawn(format!("request-pool-worker-{index}"), serve));
    let waits = threads::join_all(workers.collect());

    println!("{WORKERS} workers served {requests} requests");
    for (index, name) in ["QUEUE", "CACHE"].into_iter().enumerate() {
        let waited: Duration = waits.iter().map(|wait| wait[index]).sum();
        truth!("lock_wait", { "name": name, "wait_ns": waited.as_nanos() });
        println!("they waited {waited:.1?} for {name}");
    }
}
