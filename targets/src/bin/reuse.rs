//! Hands items one at a time to a new thread each, then to one thread over a channel.
//!
//! Look for about two context switches an item either way: sleeping and waking cost more than the thread does.
//! Only the first spawn maps a stack; the others take it from glibc's cache.

use std::sync::mpsc;

use targets::measure::{print_nanos_per_op, time_loops};
use targets::{args::Args, threads, truth};

fn thread_per_item(count: usize) {
    for item in 0..count {
        let worker = threads::spawn("one-item", move || {
            truth::thread();
            truth::sched();
            item + 1
        });
        assert_eq!(threads::join(worker), item + 1);
    }
}

fn channel_round_trips(count: usize) {
    let (requests, inbox) = mpsc::channel();
    let (outbox, replies) = mpsc::channel();
    let worker = threads::spawn("all-items", move || {
        truth::thread();
        for item in inbox {
            outbox.send(item + 1).expect("main awaits the reply");
        }
        truth::sched();
    });
    for item in 0..count {
        requests.send(item).expect("the worker is alive");
        assert_eq!(replies.recv(), Ok(item + 1));
    }
    drop(requests);
    threads::join(worker);
}

fn main() {
    let mut args = Args::new("reuse [COUNT] [spawn|channel]");
    let modes = args.one_or_all(&["spawn", "channel"]);
    let count = args.number("COUNT", 5000, 1..=1_000_000_000);
    args.finish();

    let total = time_loops(&modes, count, |mode| match mode {
        "spawn" => thread_per_item(count),
        _ => channel_round_trips(count),
    });
    truth::sched();
    print_nanos_per_op(total, count * modes.len());
}
