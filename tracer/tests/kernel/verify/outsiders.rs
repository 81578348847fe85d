//! Healthy programs that we did not write, in which the report must find nothing but `on-cpu`.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};

use nix::sys::signal::Signal;

use crate::score;
use crate::support::{Folder, Json, Report, Run, Running, built, eventually, workspace};

fn assert_nothing_false(report: &Report) {
    let (command, findings) = (&report.json["command"][0], &report.json["findings"]);
    assert_eq!(report.json["complete"], true, "{command} lost events");
    // Any program that works flat out has this one, which says where its time goes.
    assert!(report.kinds_of_finding().iter().all(|&kind| kind == "on-cpu"), "{findings:#}");
    print!("{:?} ", report.kinds_of_finding());
}

/// `line` runs in a scratch folder, and `WORKSPACE` in it stands for ours.
fn check(folder: &Folder, line: &str) {
    require!(ebpf);
    let mut command = score::tracer().command(&["report", "--json"], "report".as_ref());
    let words =
        line.split(' ').map(|word| word.replace("WORKSPACE", workspace().to_str().unwrap()));
    let run = Run::of(command.current_dir(folder.path()).args(words));
    assert!(run.status.success(), "{}: {}", run.status, run.stderr);
    assert_nothing_false(&Report::unfiltered(Run::that_wrote(&folder.path().join("report"))));
}

#[test]
#[ignore = "cargo xtask verify runs it"]
fn ripgrep() {
    check(&Folder::new(), r"rg --count --no-ignore fn\s+\w+_\w+ /usr/include WORKSPACE/tracer");
}

#[test]
#[ignore = "cargo xtask verify runs it"]
fn rustc() {
    let source = "WORKSPACE/targets/fixtures/standalone/timed_functions.rs";
    check(&Folder::new(), &format!("rustc --edition=2024 -O {source}"));
}

#[test]
#[ignore = "cargo xtask verify runs it"]
fn cargo() {
    let build = "cargo build --locked --release --package rayon-core --target-dir .";
    check(&Folder::new(), &format!("{build} --manifest-path WORKSPACE/Cargo.toml"));
}

#[test]
#[ignore = "cargo xtask verify runs it"]
fn b3sum_on_rayon() {
    let folder = Folder::new();
    std::fs::write(folder.path().join("data"), vec![7; 64 << 20]).unwrap();
    check(&folder, &format!("b3sum{}", " data".repeat(60)));
}

#[test]
#[ignore = "cargo xtask verify runs it"]
fn mini_redis_on_tokio_under_load() {
    const CLIENTS: usize = 8;
    const REQUESTS_EACH: usize = 8000;
    const SET: &[u8] = b"*3\r\n$3\r\nSET\r\n$3\r\nkey\r\n$5\r\nvalue\r\n";
    require!(ebpf);
    let server = built().join("mini-redis/bin/mini-redis-server");
    require!(server.exists(), "mini-redis is missing; .ci/install builds it");
    let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut command = score::tracer().command(&["report", "--json"], file.path());
    let mut tracer = Running::start(command.arg(server).arg(format!("--port={}", address.port())));
    let client = || {
        let mut server = eventually("the server", || TcpStream::connect(address).ok());
        for _ in 0..REQUESTS_EACH {
            let mut answer = [0; 5];
            server.write_all(SET).and_then(|()| server.read_exact(&mut answer)).unwrap();
            assert_eq!(&answer, b"+OK\r\n");
        }
    };
    std::thread::scope(|scope| (0..CLIENTS).for_each(|_| drop(scope.spawn(client))));
    tracer.signal(Signal::SIGTERM);
    tracer.wait();
    let report = Report::unfiltered(Run::that_wrote(file.path()));
    assert_eq!(report.json["runtimes"].list().len(), 1);
    assert_nothing_false(&report);
}
