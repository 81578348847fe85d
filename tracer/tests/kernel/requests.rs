//! Endpoints and peers, against what the clients have counted and timed.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::support::{Folder, Json, Report, Run, Running, Tracer, Value, fixture, until};

pub fn send(address: &str, path: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.write_all(format!("GET {path} HTTP/1.1\r\n\r\n").as_bytes()).unwrap();
    stream
}

/// Makes requests one after another on one connection, and returns the median of their times.
pub fn ask(address: &str, path: impl Fn(usize) -> String, count: usize) -> u64 {
    let mut stream = TcpStream::connect(address).unwrap();
    let once = |index| {
        let began = Instant::now();
        stream.write_all(format!("GET {} HTTP/1.1\r\n\r\n", path(index)).as_bytes()).unwrap();
        stream.read_exact(&mut [0; 40]).unwrap();
        began.elapsed().as_nanos() as u64
    };
    let mut times: Vec<_> = (0..count).map(once).collect();
    times.sort_unstable();
    times[count / 2]
}

/// What `verb` writes of a server while `load` runs, which is given its address and its peer's.
fn serve(tracer: &Tracer, verb: &[&str], kind: &str, load: impl FnOnce(&str, &str)) -> Run {
    let folder = Folder::new();
    let output = folder.path().join("output");
    let mut command = tracer.command(verb, &output);
    let mut running =
        Running::start(command.args(["--duration", "2m", "--"]).arg(fixture("servers")).arg(kind));
    let line = running.line_with("127.0.0.1");
    let (address, peer) = line.split_once(' ').unwrap();
    load(address, peer);
    sleep(Duration::from_millis(200));
    running.signal(Signal::SIGTERM);
    running.wait();
    Run::that_wrote(&output)
}

fn row<'a>(report: &'a Report, table: &str, name: &str) -> &'a Value {
    let rows = report.json[table].list();
    rows.iter().find(|row| row["name"] == name).unwrap_or_else(|| panic!("no {name} in {rows:#?}"))
}

#[test]
fn counts_and_times_are_the_clients_and_the_slow_peer_is_named() {
    require!(ebpf);
    for kind in ["async", "threads"] {
        let (mut median, mut peer_name) = (0, String::new());
        let run = serve(&Tracer::ebpf(""), &["report", "--json"], kind, |address, peer| {
            median = ask(address, |index| format!("/item/{index}?token=hush"), 60);
            ask(address, |_| "/pay".into(), 100);
            ask(address, |_| "/fail".into(), 7);
            ask(address, |_| "/".into(), 20_000);
            peer_name = format!("tcp to {peer}");
        });
        assert!(!String::from_utf8_lossy(&run.output).contains("hush"));
        let report = Report::of(run);
        for (name, count, errors) in [
            ("GET /item/*", 60, 0),
            ("GET /pay", 100, 0),
            ("GET /fail", 7, 7),
            ("GET /", 20_000, 0),
        ] {
            let endpoint = row(&report, "endpoints", name);
            assert_eq!(
                [&endpoint["count"], &endpoint["errors"]],
                [count, errors],
                "{kind}: {name}"
            );
        }
        // The client's time includes its own wait for a CPU, and the server's includes the sleep.
        let item = row(&report, "endpoints", "GET /item/*");
        assert!(
            (9_700_000..median + median / 20).contains(&item["latency"]["p50_ns"].int()),
            "{median}: {item:#}"
        );
        assert!(["timer", "sleep"].contains(&item["steps"][0]["doing"].text()), "{item:#}");
        assert_eq!(row(&report, "endpoints", "GET /pay")["slow_steps"][0]["on"], *peer_name);
        assert_eq!(
            [
                &row(&report, "peers", &peer_name)["count"],
                &row(&report, "peers", &peer_name)["connects"]["count"]
            ],
            [100; 2]
        );
        assert!(report.finding("slow-peer")["stack"].to_string().contains("fetch_tax"), "{kind}");
    }
}

#[test]
fn quick_turns_of_mixed_routes_have_exact_counts_and_bytes() {
    require!(ebpf);
    for kind in ["async", "threads"] {
        let path = |index: usize| ["/", "/fail", "/"][index % 3].to_owned();
        let run = serve(&Tracer::ebpf(""), &["report", "--json"], kind, |address, _| {
            ask(address, path, 30_000);
        });
        let report = Report::of(run);
        for (name, count, errors) in [("GET /", 20_000, 0), ("GET /fail", 10_000, 10_000)] {
            let endpoint = row(&report, "endpoints", name);
            assert_eq!([&endpoint["count"], &endpoint["errors"]], [count, errors], "{kind}");
        }
        assert_eq!(row(&report, "syscalls", "sendto")["calls"], 30_000, "{kind}");
    }
}

#[test]
fn a_request_counts_from_its_arrival_though_it_is_read_later() {
    require!(ebpf);
    const SERVER: &str = "
import os, select, socket, time
listener = socket.create_server(('127.0.0.1', 0))
if os.fork() == 0:
    client = socket.create_connection(listener.getsockname())
    for _ in range(20):
        client.send(b'GET /late HTTP/1.1\\r\\n\\r\\n')
        client.recv(100)
    os._exit(0)
served, _ = listener.accept()
while select.select([served], [], []) and not time.sleep(0.002) and served.recv(100):
    served.send(b'HTTP/1.1 200 OK\\r\\n\\r\\n')
";
    let report = Tracer::ebpf("").report("python3", &["-c", SERVER]);
    let [served, asked] = [row(&report, "endpoints", "GET /late"), &report.json["peers"][0]];
    let as_client_saw_it = asked["latency"]["max_ns"].int();
    assert!(
        (1_900_000..=as_client_saw_it).contains(&served["latency"]["p50_ns"].int()),
        "{served:#}"
    );
}

#[test]
fn a_recording_has_requests_in_every_view() {
    for tracer in Tracer::each("") {
        let recording = serve(&tracer, &["record"], "async", |address, _| {
            ask(address, |index| format!("/item/{index}"), 20);
            ask(address, |_| "/fail".into(), 5);
        });
        let replay = |verb: &[&str]| Tracer::new("").replay(verb, &recording.output);
        for verb in
            [&["report"][..], &["export", "--format", "html"], &["export", "--format", "perfetto"]]
        {
            assert!(
                String::from_utf8_lossy(&replay(verb).output).contains("GET /item/*"),
                "{verb:?}"
            );
        }
        let chosen = Report::of(replay(&["report", "--json", "--endpoint", "/fail"]));
        assert!(
            chosen.json["endpoints"].list().len() == 1
                && row(&chosen, "syscalls", "recvfrom")["calls"] == 5,
            "{}",
            chosen.json["syscalls"]
        );
        for (budget, status) in [("p99.GET /item/*=5ms", 3), ("p99=1min", 0), ("p99./none=1min", 3)]
        {
            assert_eq!(
                replay(&["report", "--budget", budget]).status.code(),
                Some(status),
                "{budget}"
            );
        }
    }
}

#[test]
fn answers_in_pieces_and_a_frozen_server_are_found() {
    require!(ebpf);
    let split = serve(&Tracer::ebpf(""), &["report", "--json"], "async", |address, _| {
        _ = ask(address, |_| "/split".into(), 20)
    });
    assert_eq!(Report::of(split).kinds_of_finding(), ["delayed-ack"]);
    let frozen = serve(&Tracer::ebpf(""), &["report", "--json"], "async", |address, _| {
        ask(address, |_| "/".into(), 20);
        let _freezer = send(address, "/freeze");
        sleep(Duration::from_millis(100));
        scope(|threads| {
            (0..4).for_each(|_| drop(threads.spawn(|| ask(address, |_| "/".into(), 1))))
        });
    });
    assert!(
        Report::of(frozen).finding("outage")["message"]
            .text()
            .starts_with("no request was answered for 2.")
    );
}

#[test]
fn long_polls_websockets_and_idle_connections_are_healthy() {
    require!(ebpf);
    let mut kept = Vec::new();
    let run = serve(&Tracer::ebpf(""), &["report", "--json"], "async", |address, _| {
        for path in ["/", "/poll", "/chat"].into_iter().cycle().take(600) {
            kept.push(send(address, path));
        }
        for _ in 0..6 {
            sleep(Duration::from_millis(500));
            kept.iter_mut().skip(2).step_by(3).for_each(|chat| chat.write_all(b"hello").unwrap());
        }
    });
    let report = Report::of(run);
    assert_eq!(report.kinds_of_finding(), [""; 0]);
    assert_eq!(
        [
            &row(&report, "endpoints", "GET /poll")["open"],
            &row(&report, "endpoints", "GET /chat")["count"]
        ],
        [200; 2]
    );
}

fn commands(report: &Report, protocol: &str) -> Vec<(String, u64)> {
    let peer = report.json["peers"].list().iter().find(|it| it["protocol"] == protocol).unwrap();
    peer["commands"]
        .list()
        .iter()
        .map(|it| (it["name"].text().into(), it["latency"]["count"].int()))
        .collect()
}

#[test]
fn redis_commands_are_named_without_their_values() {
    require!(tool "redis-server");
    let folder = Folder::new();
    let _server = Running::start(&mut folder.command("redis-server --port 0 --unixsocket socket"));
    let socket = folder.path().join("socket");
    until("redis", || socket.exists());
    let report = Tracer::new("")
        .report("redis-cli", &["-s", socket.to_str().unwrap(), "-r", "30", "set", "k", "v"]);
    assert_eq!(commands(&report, "redis"), [("SET".into(), 30)]);
}

#[test]
fn postgres_queries_are_named_by_their_verbs() {
    require!(root);
    let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let programs = versions.map(|it| it.path().join("bin")).find(|it| it.join("initdb").exists());
    require!(programs.is_some(), "PostgreSQL is not installed");
    let (programs, folder) = (programs.unwrap(), Folder::new());
    let path = folder.path().to_str().unwrap();
    assert!(Command::new("chown").args(["nobody", path]).status().unwrap().success());
    let as_nobody = |program: &str, args: &str| {
        let mut command = folder.command("setpriv --reuid nobody");
        command.arg(programs.join(program)).args(args.split(' ')).stderr(Stdio::null());
        command
    };
    assert!(Run::of(&mut as_nobody("initdb", "--no-sync -U tester data")).status.success());
    let mut server = Running::start(&mut as_nobody(
        "postgres",
        &format!("-D data -k {path} -c listen_addresses="),
    ));
    until("PostgreSQL", || {
        Run::of(&mut as_nobody("pg_isready", &format!("-h {path} -U tester"))).status.success()
    });
    let args =
        ["-h", path, "-U", "tester", "postgres", "-c", "select pg_sleep(0.1)", "-c", "select 1"];
    let report = Tracer::new("").report(programs.join("psql"), &args);
    server.signal(Signal::SIGQUIT);
    server.wait();
    assert!(
        commands(&report, "postgresql").contains(&("SELECT".into(), 2)),
        "{:#}",
        report.json["peers"]
    );
    assert!(report.json["peers"][0]["latency"]["max_ns"].int() >= 100_000_000);
}
