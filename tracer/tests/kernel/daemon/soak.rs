//! Ten minutes of the light daemon beside a loaded server. `cargo xtask test -- --ignored soak` runs it.

use super::metrics::get;
use super::*;

const MINUTES: usize = 10;
/// The flight recorder is small, so that it is full and turning over before the first reading.
const OPTIONS: &str = "--light --metrics 0 --flight-size 1M --dump-on-stall 5s";

#[test]
#[ignore = "it takes ten minutes"]
fn the_light_daemon_stays_flat_and_loses_nothing() {
    require!(ebpf);
    require!(tool "wrk");
    let server = target("axum_service");
    let mut daemon = Daemon::start(&format!("{OPTIONS} {} 0 3600", server.display()));
    let metrics = daemon.logged("metrics are at http://").replace("/metrics", "");
    let announcement = daemon.process.line_with("listening at ");
    let (_, url) = announcement.trim().split_once("listening at ").unwrap();

    let mut heap_kib = Vec::new();
    for _ in 0..MINUTES {
        let wrk = format!("wrk --threads 1 --connections 32 --duration 1m {url}/ok");
        let load = daemon.folder.command(&wrk).output().unwrap();
        assert!(load.status.success(), "{load:?}");
        heap_kib.push(process::anonymous_kib(daemon.process.pid()));
    }
    let text = get(&metrics, "/metrics", "text/plain");
    let totals: Vec<_> = text.lines().filter(|line| line.contains("events_total ")).collect();
    println!("heap by the minute, KiB: {heap_kib:?}\n{totals:#?}");
    assert!(totals.contains(&"tracer_lost_events_total 0"), "{text}");
    assert!(text.contains("\ntracer_workload_up 1\n"), "{text}");
    assert!(heap_kib[MINUTES - 1] <= heap_kib[1] + 4096);
}
