//! `--dump-on` and `--dump-on-stall`, against a service that says where it has stalled.

use super::flight::report_on;
use super::metrics::get;
use super::*;

impl Daemon {
    fn with_service(options: &str) -> Self {
        let service = fixture("rare_stalls");
        let mut daemon = Self::start(&format!("--metrics 0 {options} {}", service.display()));
        daemon.process.line_with("ready");
        // A poll is timed only from when the daemon has read the binary and found the workers.
        let addr = daemon.logged("metrics are at http://").replace("/metrics", "");
        until("a census", || get(&addr, "/metrics", "text/plain").contains("tracer_tasks{"));
        daemon
    }

    fn begin_scene(&self, scene: &str) {
        writeln!(self.process.child.stdin.as_ref().unwrap(), "{scene}").unwrap();
    }

    /// Returns the service's own account of it.
    fn play(&mut self, scene: &str) -> Value {
        self.begin_scene(scene);
        serde_json::from_str(&self.process.line_with("truth")).unwrap()
    }

    /// Ends the service, at which any dump that is still to come is saved.
    fn all_dumps(&mut self) -> Vec<String> {
        self.process.child.stdin = None;
        self.logged("the workload has ended");
        let names = fs::read_dir(self.folder.path()).unwrap().map(|it| it.unwrap().file_name());
        names.map(|name| name.into_string().unwrap()).filter(|it| it.ends_with(".trec")).collect()
    }
}

/// Returns the finding.
fn assert_names<'a>(report: &'a Report, kind: &str, truth: &Value) -> &'a Value {
    let is_there = |finding: &&Value| {
        let frame = &finding["stack"][0];
        let function = frame["function"].as_str().unwrap_or_default();
        finding["kind"] == kind
            && function.contains(truth["function"].text())
            && frame["line"] == truth["line"]
    };
    let findings = &report.json["findings"];
    findings.list().iter().find(is_there).unwrap_or_else(|| panic!("{truth}: {findings}"))
}

#[test]
fn a_stall_is_saved_whole_and_once_and_its_report_names_the_line() {
    require!(ebpf);
    let mut daemon = Daemon::with_service("--dump-on-stall 400ms --dump-on blocking-in-async");
    let truth = daemon.play("sleep 700");
    let report = report_on(&daemon.own_dump());
    let cost = assert_names(&report, "blocking-in-async", &truth)["cost_ns"].int();
    assert!(cost > 600_000_000 && cost <= truth["took_ns"].int(), "{cost}");
    assert_eq!(daemon.all_dumps().len(), 1);
}

#[test]
fn a_light_daemon_saves_each_kind_of_stall_too() {
    require!(ebpf);
    let scenes = [("sleep", "blocking-in-async"), ("compute", "long-poll"), ("hold", "long-hold")];
    for (scene, kind) in scenes {
        let mut daemon = Daemon::with_service("--light --dump-on-stall 400ms");
        let truth = daemon.play(&format!("{scene} 700"));
        let [name] = &daemon.all_dumps()[..] else { panic!("{}", daemon.folder.read("log")) };
        assert_names(&report_on(&fs::read(daemon.path(name)).unwrap()), kind, &truth);
    }
}

#[test]
fn a_long_poll_a_poll_of_many_calls_and_a_wait_for_a_lock_are_saved() {
    require!(ebpf);
    let scenes = [("compute", "long-poll"), ("calls", "blocking-in-async"), ("hold", "long-hold")];
    for (scene, kind) in scenes {
        let mut daemon = Daemon::with_service("--dump-on-stall 300ms");
        let truth = daemon.play(&format!("{scene} 700"));
        let [name] = &daemon.all_dumps()[..] else { panic!("{}", daemon.folder.read("log")) };
        assert!(name.ends_with("-stall.trec"));
        assert_names(&report_on(&fs::read(daemon.path(name)).unwrap()), kind, &truth);
    }
}

#[test]
fn the_stall_that_a_dump_was_saved_for_comes_before_longer_ones() {
    require!(ebpf);
    let mut daemon = Daemon::with_service("--dump-on-stall 400ms");
    daemon.play("hold 1200");
    daemon.own_dump();
    let truth = daemon.play("sleep 600");
    let latest = daemon.all_dumps().into_iter().max().unwrap();
    let report = report_on(&fs::read(daemon.path(&latest)).unwrap());
    let finding = assert_names(&report, "blocking-in-async", &truth);
    assert!(finding["trigger"] == true && *finding == report.json["findings"][0], "{finding}");
    assert!(report.finding("long-hold")["trigger"].is_null());
}

#[test]
fn a_stall_that_never_ends_is_saved() {
    require!(ebpf);
    let mut daemon = Daemon::with_service("--dump-on-stall 100ms");
    daemon.begin_scene("sleep 600000");
    let report = report_on(&daemon.own_dump());
    assert!(report.finding("blocking-in-async")["message"].text().contains("rare_stalls::nap"));
}

#[test]
fn idle_pools_and_blocking_off_the_workers_save_nothing() {
    require!(ebpf);
    let mut daemon = Daemon::with_service(
        "--dump-on-stall 600ms --dump-on long-hold,blocking-in-async --findings-window 1s",
    );
    daemon.play("offload 1200");
    daemon.play("in-place 1200");
    assert!(daemon.all_dumps().is_empty(), "{}", daemon.folder.read("log"));
}

#[test]
fn findings_tasks_and_holders_are_in_the_metrics() {
    require!(ebpf);
    require!(tool "promtool");
    let mut daemon = Daemon::with_service("--findings-window 1s");
    let addr = daemon.logged("metrics are at http://").replace("/metrics", "");
    let value = |series: &str| {
        let text = get(&addr, "/metrics", "text/plain");
        text.lines().find_map(|line| line.strip_prefix(series)?.trim().parse::<f64>().ok())
    };
    let (nap, hold) = (daemon.play("sleep 600"), daemon.play("hold 600"));
    until("the three tasks", || value(r#"tracer_tasks{future="rare_stalls::serve"}"#) == Some(3.0));
    for kind in ["blocking-in-async", "long-hold"] {
        let series = format!(r#"tracer_new_findings_total{{kind="{kind}"}}"#);
        until(&series, || value(&series) >= Some(1.0));
    }
    until("the finding to lapse", || value(r#"tracer_findings{kind="long-hold"}"#) == Some(0.0));
    let stall = r#"{cause="sleep",function="rare_stalls::nap"}"#;
    assert_eq!(value(&format!("tracer_worker_stalls_total{stall}")), Some(1.0));
    let holder = r#"{lock="rare_stalls::CACHE",holder="rare_stalls::refresh_cache"}"#;
    for (series, truth) in [
        (format!("tracer_worker_stall_seconds_total{stall}"), nap),
        (format!("tracer_lock_caused_wait_seconds_total{holder}"), hold),
    ] {
        let (seconds, took) = (value(&series).unwrap_or(0.0), truth["took_ns"].int() as f64 / 1e9);
        assert!(seconds > 0.3 && seconds <= took, "{}", get(&addr, "/metrics", "text/plain"));
    }
    fs::write(daemon.path("metrics"), get(&addr, "/metrics", "text/plain")).unwrap();
    let mut check = daemon.folder.command("promtool check metrics");
    let run = Run::of(check.stdin(File::open(daemon.path("metrics")).unwrap()));
    assert!(run.status.success(), "{}{}", run.stdout, run.stderr);
    assert!(daemon.all_dumps().is_empty());
}

#[test]
fn a_trigger_that_could_never_fire_is_refused() {
    for (options, why) in [
        ("--dump-on any", "--dump-on needs a workload"),
        ("--dump-on-stall 1s", "--dump-on-stall needs a workload"),
        ("--dump-on long-pol true", "long-poll"),
        ("--dump-on-stall 0 true", "shortest"),
        ("--dump-on PANIC -e trace=none true", "--dump-on panic: it cannot be found"),
        ("--dump-on connection-leak --light true", "--light sees few calls"),
    ] {
        let line = format!("tracer daemon --socket socket {options}");
        let run = Run::of(&mut Folder::new().command(&line));
        assert!(run.status.code() == Some(2) && run.stderr.contains(why), "{}", run.stderr);
    }
}
