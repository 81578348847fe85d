use super::*;
use crate::support::Tracer;

pub fn report_on(recording: &[u8]) -> Report {
    Report::of(Tracer::new("").replay(&["report", "--json"], recording))
}

fn events_of(recording: &[u8]) -> Trace {
    Trace::of(Tracer::new("").replay(&["--format", "jsonl"], recording))
}

impl Daemon {
    pub fn dump(&self) -> Vec<u8> {
        let run = Run::of(&mut self.folder.command("tracer dump --socket socket -o dump.trec"));
        assert!(run.status.success(), "{}", run.stderr);
        fs::read(self.path("dump.trec")).unwrap()
    }

    /// The first that it saves by itself.
    pub fn own_dump(&mut self) -> Vec<u8> {
        let name = self.logged("saved ");
        fs::read(self.path(&name)).unwrap()
    }

    /// Once the window has moved past the birth of every thread, and past the end of the input.
    fn late_dump(&self) -> Vec<u8> {
        let is_late = |trace: Trace| {
            // A daemon that has yet to catch up has none of these either.
            let early = ["execve", "clone3", "mprotect", "read"];
            early.iter().all(|name| trace.calls(name).is_empty())
                && !trace.calls("write").is_empty()
        };
        eventually("the window to move", || {
            Some(self.dump()).filter(|dump| is_late(events_of(dump)))
        })
    }

    /// Its workload runs `program` and, once its input is closed, enough else to move the window.
    fn with_noise_after(program: &Path, args: &str) -> Self {
        let folder = Folder::new();
        let script =
            format!("{} {args} & cat; while :; do echo >/dev/null; done", program.display());
        fs::write(folder.path().join("script"), script).unwrap();
        Self::start_in(folder, "--flight-size 4K sh script")
    }
}

#[test]
fn threads_born_before_the_window_have_their_names_stacks_and_joins() {
    require!(ebpf);
    let mut daemon = Daemon::with_noise_after(&target("four_threads"), "60000");
    let truths: Vec<Value> = (0..4)
        .map(|_| serde_json::from_str(&daemon.process.line_with("stack_start")).unwrap())
        .collect();
    daemon.process.child.stdin = None;
    let report = report_on(&daemon.late_dump()).json;
    let thread =
        |tid: &Value| report["threads"].list().iter().find(|thread| thread["tid"] == *tid).unwrap();
    let region = |pid: &Value, addr: &Value| {
        let has = |region: &&Value| region["pid"] == *pid && region.range("").contains(&addr.int());
        report["regions"].list().iter().find(has).unwrap()
    };
    let is_whole = report["lost"] == 0
        && report["memory"].list().iter().all(|memory| memory["complete"] == true);
    assert!(is_whole, "{}", report["warnings"]);
    for truth in &truths {
        let (pid, tid) = (&truth["pid"], &truth["tid"]);
        assert_eq!(thread(tid)["name"], truth["name"]);
        assert_eq!(thread(tid)["stack"].range(""), truth.range("stack_"));
        for (key, role) in
            [("guard_start", "guard"), ("alt_stack_start", "alt-stack"), ("heap", "arena")]
        {
            let found = region(pid, &truth[key]);
            assert!(found["role"] == role && found["owner"] == *tid, "{key}: {found}");
        }
    }
    assert_eq!(thread(&truths[0]["pid"])["wait"]["role"], "join");
}

#[test]
fn a_deadlock_is_saved_and_is_still_found_when_it_is_older_than_the_window() {
    require!(ebpf);
    let mut daemon = Daemon::with_noise_after(&target("deadlock"), "0");
    let first = report_on(&daemon.own_dump());
    daemon.process.child.stdin = None;
    let late = report_on(&daemon.late_dump());
    assert_eq!(late.finding("deadlock")["tids"], first.finding("deadlock")["tids"]);
    let tid = &late.finding("deadlock")["tids"][0];
    let stuck = late.json["threads"].list().iter().find(|thread| thread["tid"] == *tid).unwrap();
    assert!(
        stuck["wait"]["role"] == "mutex" && stuck["wait"]["site"].text().contains("deadlock.rs")
    );
    assert!(stuck["wait"]["age_ns"].int() > late.json["duration_ns"].int());
    assert_eq!(stuck["blocked_ns"], late.json["duration_ns"]);
}

#[test]
fn a_crash_is_saved_and_can_be_dumped_afterwards_by_root_alone() {
    require!(ebpf);
    let mut daemon = Daemon::start(&target("overflow").display().to_string());
    assert!(daemon.logged("saved ").ends_with("SIGABRT.trec"));
    daemon.logged("ended by SIGABRT");
    for dump in [daemon.own_dump(), daemon.dump()] {
        assert!(report_on(&dump).finding("stack-overflow")["message"].text().contains("deep"));
    }
    let run = Run::of(&mut daemon.as_user(ALICE, "./tracer dump --socket socket -o stolen"));
    assert!(run.stderr.contains("only root") && !daemon.path("stolen").exists(), "{}", run.stderr);
}

#[test]
fn with_no_workload_there_is_nothing_to_dump() {
    require!(ebpf);
    let daemon = Daemon::start("");
    let run = Run::of(&mut daemon.folder.command("tracer dump --socket socket -o none"));
    assert!(run.status.code() == Some(1) && run.stderr.contains("no workload"), "{}", run.stderr);
}

#[test]
fn a_deadlock_of_tasks_is_saved_and_is_still_found_when_it_is_older_than_the_window() {
    require!(ebpf);
    let mut daemon = Daemon::with_noise_after(
        Path::new("env"),
        &format!("STAY=1 {} cycles", fixture("tokio_tasks").display()),
    );
    assert!(report_on(&daemon.own_dump()).kinds_of_finding().contains(&"task-deadlock"));
    daemon.process.child.stdin = None;
    eventually("all four in a late dump", || {
        let late = report_on(&daemon.late_dump());
        (late.kinds_of_finding().iter().filter(|&&kind| kind == "task-deadlock").count() == 4)
            .then_some(())
    });
}
