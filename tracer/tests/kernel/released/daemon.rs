//! A release's client works with this tree's daemon, and the other way round. Metrics keep their names.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use nix::sys::signal::Signal;

use super::{Binary, releases};
use crate::support::{Folder, Json, Report, Run, Running, Trace, Value, eventually, target, until};

struct Daemon {
    process: Running,
    folder: Folder,
}

impl Daemon {
    /// `options` may end with a workload.
    fn start(binary: &Binary, options: &str) -> Self {
        let folder = Folder::new();
        let line = format!("daemon --socket socket --max-clients 1 {options}");
        let log = File::create(folder.path().join("log")).unwrap();
        let process = Running::start(binary.command(&folder, &line).stderr(log));
        let mut daemon = Self { process, folder };
        daemon.logged("listening at");
        daemon
    }

    /// The rest of the first line of its log that has `text`, once there is one.
    fn logged(&mut self, text: &str) -> String {
        eventually(text, || {
            let has_exited = self.process.child.try_wait().unwrap().is_some();
            let log = self.folder.read("log");
            assert!(!has_exited, "{log}");
            Some(log.split_once(text)?.1.split_once('\n')?.0.to_owned())
        })
    }
}

/// A daemon that is killed leaves its workload running.
impl Drop for Daemon {
    fn drop(&mut self) {
        if self.process.child.try_wait().unwrap().is_none() {
            self.process.signal(Signal::SIGTERM);
            self.process.wait();
        }
    }
}

/// Calls `check` with a client and a daemon, of which one is a release and the other is ours.
fn each_mixed_pair(check: impl Fn(&Binary, &Binary)) {
    let ours = Binary::ours();
    for release in releases() {
        for (client, daemon) in [(&release, &ours), (&ours, &release)] {
            eprintln!("the client of {}, and the daemon of {}", client.name, daemon.name);
            check(client, daemon);
        }
    }
}

/// What the threads of a running `four_threads` say of themselves.
fn four_truths(program: &mut Running) -> Vec<Value> {
    (0..4).map(|_| program.line_with("stack_start").parse().unwrap()).collect()
}

fn assert_has_each_thread(report: &Report, truths: &[Value]) {
    assert_eq!(truths.len(), 4);
    for truth in truths {
        let threads = report.json["threads"].list();
        let thread = threads.iter().find(|thread| thread["tid"] == truth["tid"]);
        let thread = thread.unwrap_or_else(|| panic!("{truth} is not in {threads:#?}"));
        assert_eq!(thread["name"], truth["name"]);
        assert_eq!(thread["stack"].range(""), truth.range("stack_"));
    }
}

#[test]
fn a_launch() {
    require!(ebpf);
    each_mixed_pair(|client, daemon| {
        let daemon = Daemon::start(daemon, "");
        let line = format!("record --socket socket -o saved {} 5", target("locks").display());
        let truths = client.run(&daemon.folder, &line).truth("lock");
        let trace = client.events_of(&daemon.folder, "saved");
        assert_eq!(trace.footer()["complete"], true);
        assert_eq!((trace.calls("execve").len(), trace.calls("exit_group").len()), (1, 1));
        assert!(!trace.of_type("switch").is_empty() && !truths.is_empty());
        // The client can name a lock only if the daemon has passed on the waiter's registers and stack.
        for truth in &truths {
            let site = format!("locks.rs:{}", truth["line"]);
            let is_its_wait = |call: &&Value| {
                call["tid"] == truth["tid"]
                    && call["role"] == truth["role"]
                    && call["note"].text().contains(&site)
            };
            assert!(trace.calls("futex").iter().any(is_its_wait), "{truth}");
        }
    });
}

#[test]
fn an_attach_finds_the_threads() {
    require!(ebpf);
    each_mixed_pair(|client, daemon| {
        let daemon = Daemon::start(daemon, "");
        let mut four_threads = Command::new(target("four_threads"));
        let mut program = Running::start(four_threads.arg("600000").env("TRUTH", "1"));
        let truths = four_truths(&mut program);
        let line = format!("report --json --socket socket --duration 300ms -p {}", program.pid());
        let report = Report::of(client.run(&daemon.folder, &format!("{line} -o -")));
        assert_eq!(report.json["complete"], true, "{}", report.json["warnings"]);
        assert_has_each_thread(&report, &truths);
    });
}

#[test]
fn an_attach_follows_the_calls() {
    require!(ebpf);
    each_mixed_pair(|client, daemon| {
        let daemon = Daemon::start(daemon, "");
        let mut cat = Running::start(&mut Command::new("cat"));
        let line = format!("--socket socket --format jsonl -o trace -p {}", cat.pid());
        let mut tracer = Running::start(&mut client.command(&daemon.folder, &line));
        until("the client to attach", || daemon.folder.read("trace").contains("\"found\""));
        cat.child.stdin.as_ref().unwrap().write_all(b"word\n").unwrap();
        cat.line_with("word");
        assert!(cat.succeeds_at_the_end_of_its_input() && tracer.wait().success());
        let trace = Trace::of(Run::that_wrote(&daemon.folder.path().join("trace")));
        assert_eq!(trace.footer()["complete"], true);
        assert_eq!(trace.calls("exit_group").len(), 1);
        let is_the_echo = |call: &&Value| call["ret"] == "word\n".len();
        assert!(trace.of_type("syscall").iter().any(is_the_echo), "{:#?}", trace.events);
    });
}

#[test]
fn a_dump_opens_in_the_client_that_asked_for_it() {
    require!(ebpf);
    each_mixed_pair(|client, daemon| {
        // The noise pushes the births of the threads out of the window, so that the dump has to
        // open with the daemon's summary of them.
        let folder = Folder::new();
        let script = folder.path().join("script");
        let program = target("four_threads");
        let noise = "cat; while :; do echo >/dev/null; done";
        std::fs::write(&script, format!("{} 600000 & {noise}", program.display())).unwrap();
        let mut daemon =
            Daemon::start(daemon, &format!("--flight-size 4K sh {}", script.display()));
        let truths = four_truths(&mut daemon.process);
        daemon.process.child.stdin = None;
        until("the window to move", || {
            client.run(&daemon.folder, "dump --socket socket -o saved");
            let trace = client.events_of(&daemon.folder, "saved");
            // A call that the program is still asleep in has no result.
            let is_its_finished_call =
                |call: &&Value| call["pid"] == truths[0]["pid"] && !call["ret"].is_null();
            !trace.calls("write").is_empty()
                && !trace.of_type("syscall").iter().any(is_its_finished_call)
        });
        for reader in [client, &Binary::ours()] {
            assert_has_each_thread(&reader.report_on(&daemon.folder, "saved"), &truths);
        }
    });
}

/// The lines that give each metric's type, and each series with the names of its labels.
fn scrape(addr: &str) -> BTreeSet<String> {
    let (mut socket, mut response) = (TcpStream::connect(addr).unwrap(), String::new());
    write!(socket, "GET /metrics HTTP/1.0\r\nAccept: text/plain\r\n\r\n").unwrap();
    socket.read_to_string(&mut response).unwrap();
    let mut shapes = BTreeSet::new();
    for line in response.split_once("\r\n\r\n").unwrap().1.lines() {
        if line.starts_with("# TYPE") {
            shapes.insert(line.to_owned());
        } else if !line.starts_with('#') {
            let series = line.rsplit_once(' ').unwrap().0;
            let (name, labels) = series.split_once('{').unwrap_or((series, ""));
            let labels = labels.split("\",").filter_map(|label| Some(label.split_once('=')?.0));
            shapes.insert(format!("{name} {:?}", labels.collect::<BTreeSet<_>>()));
        }
    }
    shapes
}

/// Once its workload has waited for a lock, by when every other metric has a series too.
fn metrics_of(binary: &Binary) -> BTreeSet<String> {
    let folder = Folder::new();
    let script = folder.path().join("script");
    std::fs::write(&script, format!("{} 5; cat", target("locks").display())).unwrap();
    let mut daemon = Daemon::start(binary, &format!("--metrics 0 sh {}", script.display()));
    let addr = daemon.logged("metrics are at http://").replace("/metrics", "");
    eventually("a series of lock waits", || {
        let shapes = scrape(&addr);
        shapes.iter().any(|shape| shape.starts_with("tracer_lock_wait")).then_some(shapes)
    })
}

#[test]
fn metrics_keep_their_names_types_and_labels() {
    require!(ebpf);
    for release in releases() {
        let (theirs, ours) = (metrics_of(&release), metrics_of(&Binary::ours()));
        assert!(theirs.len() > 20, "{theirs:#?}");
        let missing: Vec<_> = theirs.difference(&ours).collect();
        assert!(missing.is_empty(), "{} has these, and we do not: {missing:#?}", release.name);
    }
}
