use super::*;

#[test]
fn a_client_outlives_the_daemon_with_what_it_has() {
    require!(ebpf);
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let mut daemon = Daemon::start("");
        assert!(!daemon.is_attached());
        let mut client = daemon.client(ALICE, "client");
        // A clean stop flushes, so only a kill needs the write to have arrived.
        eventually("the write to be traced", || {
            (signal == Signal::SIGTERM || daemon.folder.read("client").contains("\"write\""))
                .then_some(())
        });
        daemon.process.signal(signal);
        assert_eq!(daemon.process.wait().success(), signal == Signal::SIGTERM);
        assert_eq!(daemon.path("socket").exists(), signal == Signal::SIGKILL);

        assert_eq!(client.wait().code(), Some(1));
        assert!(daemon.folder.read("client.log").contains("has stopped or died"));
        let trace = daemon.written("client");
        assert!(trace.calls("write").len() == 1 && trace.footer()["complete"] == false);
        echo(&mut client, "the program runs on");
    }
}

#[test]
fn a_client_can_stop_although_the_daemon_is_stuck() {
    require!(ebpf);
    let daemon = Daemon::start("");
    let mut client = daemon.client(ALICE, "client");
    process::freeze(daemon.process.pid());
    client.signal(Signal::SIGTERM);
    client.wait();
    daemon.process.signal(Signal::SIGCONT);
    assert_eq!(daemon.written("client").footer()["complete"], false);
}

#[test]
fn a_stale_socket_is_replaced_and_nothing_else_is() {
    require!(ebpf);
    let folder = Folder::new();
    drop(std::os::unix::net::UnixListener::bind(folder.path().join("socket")).unwrap());
    // Another test's fork may hold it open for a moment.
    eventually("the socket to go stale", || {
        UnixStream::connect(folder.path().join("socket")).err()
    });
    let daemon = Daemon::start_in(folder, "");
    for (path, why) in [("socket", "already listening"), ("log", "not a socket")] {
        let run = Run::of(daemon.folder.command("tracer daemon --socket").arg(path));
        assert!(run.status.code() == Some(1) && run.stderr.contains(why), "{}", run.stderr);
        assert!(daemon.path(path).exists());
    }
    assert!(daemon.trace(0, "true").run.status.success());
}

#[test]
fn a_stop_ends_a_launched_workload_and_leaves_an_attached_one() {
    require!(ebpf);
    let mut daemon = Daemon::start(&format!("{} 0", target("deadlock").display()));
    let truth: Value = serde_json::from_str(&daemon.process.line_with("\"pid\"")).unwrap();
    drop(daemon);
    let status = fs::read_to_string(format!("/proc/{}/status", truth["pid"])).unwrap_or_default();
    assert!(status.is_empty() || status.contains("zombie"), "{status}");

    let mut cat = Running::start(&mut Command::new("cat"));
    drop(Daemon::start(&format!("-p {}", cat.pid())));
    echo(&mut cat, "still here");
}

#[test]
fn the_clients_of_a_stopped_daemon_say_so_and_leave() {
    require!(ebpf);
    let daemon = Daemon::start("");
    let mut tracing = daemon.client(ALICE, "client");
    process::freeze(daemon.process.pid());
    let arriving = ["-o out touch started", "dump -o out"].map(|args| {
        let args = args.replace("-o", "--socket socket -o");
        Run::of(&mut daemon.folder.command(&format!("tracer {args}")))
    });
    let status = tracing.wait();
    daemon.process.signal(Signal::SIGCONT);

    for run in arriving {
        let remedy = format!("kill -CONT {}", daemon.process.pid());
        assert!(run.status.code() == Some(1) && run.stderr.contains(&remedy), "{}", run.stderr);
    }
    assert!(!daemon.path("started").exists() && !daemon.path("out").exists());
    assert_eq!(status.code(), Some(1));
    assert_eq!(daemon.written("client").footer()["complete"], false);
    echo(&mut tracing, "the program runs on");
}

#[test]
fn a_signal_ends_a_client_that_gets_no_answer() {
    for (args, signal) in [
        ("--socket socket -o out touch started", Signal::SIGINT),
        ("--socket socket -o out touch started", Signal::SIGTERM),
        ("dump --socket socket -o out", Signal::SIGTERM),
    ] {
        let folder = Folder::new();
        let mute = std::os::unix::net::UnixListener::bind(folder.path().join("socket")).unwrap();
        let mut client = Running::start(&mut folder.command(&format!("tracer {args}")));
        let (mut connection, _) = mute.accept().unwrap();
        connection.read_exact(&mut [0]).unwrap();
        client.signal(signal);
        assert_eq!(client.wait().signal(), Some(signal as i32), "{args}");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1, "only the socket is there");
    }
}
