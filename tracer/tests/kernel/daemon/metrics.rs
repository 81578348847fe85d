use std::net::TcpStream;

use super::*;
use crate::support::rust_program;

pub fn get(addr: &str, path: &str, accept: &str) -> String {
    let (mut socket, mut response) = (TcpStream::connect(addr).unwrap(), String::new());
    write!(socket, "GET {path} HTTP/1.0\r\nAccept: {accept}\r\n\r\n").unwrap();
    socket.read_to_string(&mut response).unwrap();
    response.split_once("\r\n\r\n").unwrap().1.into()
}

/// With its address. Its workload is eight threads with hostile names, and their main thread.
/// The windows are short, so that the counters have to carry on across several.
fn watched() -> (Daemon, String) {
    let mut daemon = Daemon::start(&format!(
        "--metrics 0 --findings-window 1s {} 300000",
        fixture("hostile_names").display()
    ));
    let addr = daemon.logged("metrics are at http://").replace("/metrics", "");
    assert!(addr.starts_with("127.0.0.1:"));
    // A group that threads were in before they named themselves stays, with none.
    let has_one = |line: &&str| line.starts_with("tracer_threads{") && line.ends_with("} 1");
    until("every thread", || get(&addr, "/metrics", "*/*").lines().filter(has_one).count() == 9);
    (daemon, addr)
}

#[test]
fn promtool_passes_them_and_clients_are_not_in_them() {
    require!(ebpf);
    require!(tool "promtool");
    let (daemon, addr) = watched();
    let _client = daemon.client(ALICE, "client");
    let text = get(&addr, "/metrics", "text/plain");
    assert!(text.contains("\ntracer_clients 1\n") && !text.contains("\"cat\""), "{text}");
    fs::write(daemon.path("metrics"), &text).unwrap();
    let mut check = daemon.folder.command("promtool check metrics");
    let run = Run::of(check.stdin(File::open(daemon.path("metrics")).unwrap()));
    assert!(run.status.success(), "{}{}\n{text}", run.stdout, run.stderr);
    assert!(get(&addr, "/metrics", "application/openmetrics-text").ends_with("# EOF\n"));
    assert!(!get(&addr, "/other", "*/*").contains("tracer_"));
}

#[test]
fn prometheus_scrapes_them_and_agrees_with_the_kernel() {
    require!(ebpf);
    require!(tool "prometheus");
    let (mut daemon, addr) = watched();
    let truth: Value = serde_json::from_str(&daemon.process.line_with("[116,119,111,10,")).unwrap();
    let kernels = |key: &str| {
        let status = fs::read(format!("/proc/{}/status", truth["tid"])).unwrap();
        let status = String::from_utf8_lossy(&status);
        status.split_once(key).unwrap().1.split_whitespace().next().unwrap().parse::<u64>().unwrap()
    };
    // Held still, so that the kernel's counters and ours are of the same moment.
    let pid = nix::unistd::Pid::from_raw(kernels("\nTgid:") as i32);
    nix::sys::signal::kill(pid, Signal::SIGSTOP).unwrap();

    let config = json!({"scrape_configs": [{"job_name": "tracer", "scrape_interval": "1s",
        "static_configs": [{"targets": [addr]}]}]});
    fs::write(daemon.path("prometheus.yml"), config.to_string()).unwrap();
    let line = "prometheus --config.file prometheus.yml --storage.tsdb.path data --web.listen-address 127.0.0.1:0";
    let log = File::create(daemon.path("prometheus.log")).unwrap();
    let _prometheus = Running::start(daemon.folder.command(line).stderr(log));
    let server = eventually("Prometheus to listen", || {
        let log = daemon.folder.read("prometheus.log");
        Some(log.split_once("\"Listening on\" address=")?.1.split_once('\n')?.0.to_owned())
    });
    let query = |expression: &str| {
        let escaped: String = expression.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let reply = get(&server, &format!("/api/v1/query?query={escaped}"), "*/*");
        serde_json::from_str::<Value>(&reply).ok()?["data"]["result"][0]["value"][1]
            .as_str()?
            .parse::<u64>()
            .ok()
    };
    let switches = r#"tracer_context_switches_total{group="two\\x0alines",kind="voluntary"}"#;
    eventually("the kernel's count of switches", || {
        (query(switches) == Some(kernels("\nvoluntary_ctxt_switches:"))).then_some(())
    });
    assert_eq!(query("sum(tracer_threads)"), Some(9));
    assert_eq!(query("sum(tracer_address_space_bytes)"), Some(kernels("\nVmSize:") * 1024));
    assert_eq!(query("tracer_lost_events_total"), Some(0));
    assert_eq!(query("count(up)"), Some(1));
}

#[test]
fn threads_and_processes_that_end_during_a_loss_leave_them() {
    require!(ebpf);
    let program = rust_program("unseen_ends", "-O");
    for mode in ["", "--light"] {
        let options = format!("{mode} --metrics 0 --buffer-size 64K {}", program.display());
        let mut daemon = Daemon::start(&options);
        let addr = daemon.logged("metrics are at http://").replace("/metrics", "");
        let sum = |name: &str| -> u64 {
            let text = get(&addr, "/metrics", "*/*");
            let lines = text.lines().filter(|line| line.starts_with(name));
            lines.map(|line| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap()).sum()
        };
        daemon.process.line_with("ready");
        until("all five threads", || sum("tracer_threads{") == 5);
        process::freeze(daemon.process.pid());
        writeln!(daemon.process.child.stdin.as_ref().unwrap()).unwrap();
        daemon.process.line_with("done");
        daemon.process.signal(Signal::SIGCONT);
        until("the loss", || sum("tracer_lost_events_total") > 0);
        until("only the main thread", || sum("tracer_threads{") == 1);
    }
}
