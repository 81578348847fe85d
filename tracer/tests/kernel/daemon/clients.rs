use super::*;

#[test]
fn sixteen_clients_each_get_only_their_own_events() {
    require!(ebpf);
    let daemon = Daemon::start("--max-clients 16 --buffer-size 1M");
    let names: Vec<_> = (0..16).map(|index| format!("client-{index:02}")).collect();
    let mut clients: Vec<_> =
        (ALICE..).zip(&names).map(|(uid, name)| daemon.client(uid, name)).collect();
    assert!(daemon.refusal(ALICE, "true").contains("limit of 16 clients"));
    for _ in 0..20 {
        clients.iter_mut().zip(&names).for_each(|(client, name)| echo(client, name));
    }
    for (client, name) in clients.iter_mut().zip(&names) {
        assert_eq!(finish(client), Some(0));
        let trace = daemon.written(name);
        assert_eq!(trace.footer()["complete"], true);
        let pid = &trace.calls("execve")[0]["pid"];
        assert!(trace.events.iter().all(|event| event["pid"].is_null() || event["pid"] == *pid));
        let writes = trace.calls("write");
        assert!(
            writes.len() == 21 && writes.iter().all(|call| call["args"][1].text().contains(name))
        );
    }
    eventually("the probes to be detached", || (!daemon.is_attached()).then_some(()));
}

#[test]
fn limits_are_refused_by_name_and_auto_then_falls_back() {
    require!(ebpf);
    let daemon = Daemon::start("--max-clients-per-user 1 --buffer-size 1M");
    assert!(daemon.refusal(ALICE, "--buffer-size 2M true").contains("is 1 MiB"));
    let _first = daemon.client(ALICE, "first");
    assert!(daemon.refusal(ALICE, "true").contains("1 client for each user"));
    assert!(daemon.trace(BOB, "--buffer-size 1M true").run.status.success());
    let run = Run::of(daemon.as_user(ALICE, "./tracer -o out true").env("TRACER_SOCKET", "socket"));
    assert!(run.status.success() && run.stderr.contains("using ptrace"), "{}", run.stderr);
}

#[test]
fn a_stalled_clients_loss_is_its_own_and_is_reported() {
    require!(ebpf);
    const CALLS: u64 = 500_000;
    let daemon = Daemon::start("--buffer-size 256K");
    daemon.install(&target("syscall_overhead"), "flood", 0o755);
    fs::write(daemon.path("script"), format!("cat; ./flood {CALLS} getppid")).unwrap();
    let line = "./tracer --socket socket --format jsonl -o stalled sh script";
    let mut stalled = Running::start(&mut daemon.as_user(ALICE, line));
    echo(&mut stalled, "ready");
    let mut calm = daemon.client(BOB, "calm");
    stalled.signal(Signal::SIGSTOP);
    stalled.child.stdin = None;
    stalled.line_with("ns/op");

    echo(&mut calm, "more");
    assert_eq!(finish(&mut calm), Some(0));
    assert_eq!(daemon.written("calm").footer()["complete"], true);
    stalled.signal(Signal::SIGCONT);
    assert_eq!(finish(&mut stalled), Some(0));
    let trace = daemon.written("stalled");
    let lost = trace.footer()["lost"].int();
    assert!(lost > 0 && lost + trace.calls("getppid").len() as u64 >= CALLS, "{}", trace.footer());
}

#[test]
fn a_dead_clients_probes_serve_the_next_with_nothing_left_over() {
    require!(ebpf);
    let daemon = Daemon::start("--max-clients 1 --buffer-size 1M");
    let flood = Running::start(&mut daemon.folder.command("dd if=/dev/zero of=/dev/null bs=1"));
    let socket = daemon.send(&request(flood.pid(), &json!({})));
    assert_eq!(answer(&socket), "accepted");
    assert!(daemon.is_attached());
    (&socket).read_exact(&mut [0; 10_000]).unwrap();
    drop(socket);
    eventually("the probes to be detached", || (!daemon.is_attached()).then_some(()));

    let trace = daemon.trace(ALICE, "sleep 0.1");
    assert_eq!(trace.footer()["complete"], true);
    assert!(trace.events.iter().all(|event| event["pid"] != flood.pid()));
}

#[test]
fn probes_that_are_still_attached_take_on_each_clients_own_options() {
    require!(ebpf);
    let daemon = Daemon::start("--max-clients 1");
    for (uid, options) in [(ALICE, ""), (BOB, "--faults"), (ALICE, "")] {
        let trace = daemon.trace(uid, &format!("{options} true"));
        assert_eq!(trace.of_type("fault").is_empty(), options.is_empty());
        assert!(trace.calls("execve").len() == 1 && trace.footer()["complete"] == true);
    }
    eventually("the probes to be detached", || (!daemon.is_attached()).then_some(()));
}

fn bad_requests() -> [(Vec<u8>, &'static str); 9] {
    let own = std::process::id();
    [
        (b"GET / HTTP/1.1\r\n\r\n".into(), "not in the tracer's protocol"),
        (message(1, 0, b""), "restart the daemon"),
        (message(RELEASE, 1 << 30, b""), "past the limit"),
        (message(RELEASE, 3, b"\xff{["), "malformed"),
        (request(own, &json!({"pids": vec![own; 65]})), "from 1 to 64"),
        (request(own, &json!({"string_limit": 1 << 30})), "-s is at most"),
        (request(own, &json!({"calls": "nonesuch"})), "nonesuch"),
        (request(own, &json!({"clock_zero": u64::MAX})), "future"),
        (request(u32::MAX, &json!({})), "no process"),
    ]
}

#[test]
fn ten_thousand_bad_connections_cost_a_client_nothing_and_leave_nothing() {
    require!(ebpf);
    let daemon = Daemon::start("");
    let mut client = daemon.client(ALICE, "client");
    let pester = |connections: usize| {
        let requests = bad_requests();
        // All of a round are sent before any answer is read, since each wait costs a turn on a busy CPU.
        for _ in 0..connections / 10 {
            for (socket, why) in requests.each_ref().map(|(bytes, why)| (daemon.send(bytes), why)) {
                let refusal = answer(&socket);
                assert!(refusal["refused"].text().contains(why), "{refusal}");
            }
        }
        (0..connections / 10).for_each(|_| drop(daemon.send(b"\x89TR")));
        // Connections are taken in order, so those are done with once this one is heard.
        eventually("a hearing", || {
            answer(&daemon.send(&message(1, 0, b""))).to_string().contains("release").then_some(())
        });
        process::anonymous_kib(daemon.process.pid())
    };
    let (descriptors, warm_kib) = (daemon.descriptors().len(), pester(1000));
    let kib = pester(10_000);
    assert!(kib < warm_kib + 1024, "{warm_kib} KiB became {kib}");
    eventually("descriptors to close", || {
        (daemon.descriptors().len() <= descriptors).then_some(())
    });
    assert_eq!(finish(&mut client), Some(0));
    assert_eq!(daemon.written("client").footer()["complete"], true);
}

#[test]
fn one_users_silent_connections_keep_no_other_out() {
    require!(ebpf);
    let daemon = Daemon::start("");
    let silent: Vec<_> = (0..100).map(|_| daemon.send(b"")).collect();
    assert!(answer(&silent[99])["refused"].text().contains("too many connections"));
    assert!(daemon.trace(ALICE, "true").run.status.success());
    assert!(answer(&silent[0])["refused"].text().contains("no request came"));
}

#[test]
fn by_default_one_user_gets_half_of_the_seats() {
    require!(ebpf);
    let daemon = Daemon::start("--max-clients 4 --buffer-size 1M");
    let _hers = ["first", "second"].map(|name| daemon.client(ALICE, name));
    assert!(daemon.refusal(ALICE, "true").contains("2 clients for each user"));
    assert!(daemon.trace(BOB, "true").run.status.success());
}

#[test]
fn a_client_without_privileges_gets_a_profile() {
    require!(root);
    let daemon = Daemon::start("");
    daemon.install(&crate::support::rust_program("timed_functions", "-O"), "app", 0o755);
    let run = Run::of(
        &mut daemon.as_user(ALICE, "./tracer report --json --socket socket -o report ./app"),
    );
    let report: Value = serde_json::from_str(&daemon.folder.read("report")).expect(&run.stderr);
    crate::profile::check_shares(&report, &run);
}

#[test]
fn a_client_gets_details_long_buffers_and_callers() {
    require!(ebpf);
    let daemon = Daemon::start("--max-clients 1");
    let trace =
        daemon.trace(ALICE, "-yy -i -s 30000 dd if=/dev/zero of=/dev/null bs=30000 count=1");
    let write = trace.calls("write")[0];
    assert_eq!(write["args"][0], "1</dev/null<char 1:3>>");
    assert_eq!(write["args"][1].text(), format!("\"{}\"", "\\0".repeat(30_000)));
    assert!(write["ip"].is_string(), "{write}");
}
