//! What the daemon saves and exports of requests and heaps.

use super::flight::report_on;
use super::*;
use crate::requests::{ask, send};
use crate::support::fixture;

fn serving(options: &str) -> (Daemon, String) {
    let mut daemon = Daemon::start(&format!("{options} {} async", fixture("servers").display()));
    let address = daemon.process.line_with("127.0.0.1").split(' ').next().unwrap().to_owned();
    (daemon, address)
}

#[test]
fn a_request_that_stays_open_is_saved_and_comes_first() {
    require!(ebpf);
    let (mut daemon, address) = serving("--dump-on-slow 300ms");
    let _poll = send(&address, "/poll");
    let text = crate::support::Tracer::new("").replay(&["report"], &daemon.own_dump()).output;
    let text = String::from_utf8(text).unwrap();
    assert!(text.contains("Open requests\n  GET /poll has 1 open"), "{text}");
}

#[test]
fn an_outage_is_saved_unasked() {
    require!(ebpf);
    let (mut daemon, address) = serving("");
    ask(&address, |_| "/".into(), 20);
    let _freezer = send(&address, "/freeze");
    std::thread::sleep(std::time::Duration::from_millis(100));
    let _waiting = [(); 4].map(|()| send(&address, "/"));
    report_on(&daemon.own_dump()).finding("outage");
}

#[test]
fn a_killed_process_leaves_its_last_census() {
    require!(ebpf);
    let mut daemon = Daemon::start(&format!("{} full", fixture("heaps").display()));
    daemon.process.line_with("truth");
    let has_census =
        |dump: &[u8]| report_on(dump).json["heap"][0]["live_bytes"].as_u64() >= Some(64 << 20);
    let dump = eventually("a census", || Some(daemon.dump()).filter(|dump| has_census(dump)));
    crate::support::process::send(
        report_on(&dump).json["heap"][0]["pid"].int() as u32,
        Signal::SIGKILL,
    );
    assert!(has_census(&daemon.own_dump()));
}
