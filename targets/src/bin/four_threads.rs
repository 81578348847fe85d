//! Four named threads that sleep.
//!
//! Look for five tasks in one address space, and four stacks, each with its guard page and its owner's name.
//! Nothing is wrong with this program.

use targets::{args::Args, threads, truth};

fn main() {
    let mut args = Args::new("four_threads [MILLIS]");
    let millis = args.number("MILLIS", 1000, 0..=86_400_000);
    args.finish();

    let sleeper = move || {
        truth::thread();
        threads::sleep_ms(millis);
        truth::sched();
    };
    threads::join_all(
        (0..4).map(|index| threads::spawn(format!("worker-{index}"), sleeper)).collect(),
    );
    println!("4 threads slept {millis} ms each");
}
