use super::*;

fn row<'a>(report: &'a Report, name: &str) -> &'a Value {
    let rows = report.json["io"].list();
    rows.iter().find(|row| row["name"] == name).unwrap_or_else(|| panic!("no {name} in {rows:#?}"))
}

#[test]
fn a_file_has_its_bytes_and_calls_through_a_copied_descriptor() {
    let folder = Folder::new();
    let path = folder.path().join("copy").display().to_string();
    for tracer in Tracer::each("") {
        // dd moves both files to descriptors 0 and 1.
        let report = tracer.report(
            "dd",
            &["if=/dev/zero", &format!("of={path}"), "bs=1000", "count=37", "conv=fsync"],
        );
        let (from, to) = (row(&report, "/dev/zero"), row(&report, &path));
        assert_eq!([&from["reads"], &from["read_bytes"], &from["writes"]], [37, 37_000, 0]);
        assert_eq!([&to["writes"], &to["syncs"], &to["reads"]], [37, 1, 0]);
        assert_eq!(to["written_bytes"], std::fs::metadata(&path).unwrap().len());
        assert!(to["write_ns"].int() > 0 && to["kind"] == "file");
    }
}

#[test]
fn all_connections_with_one_peer_are_one_row() {
    for tracer in Tracer::each("") {
        let report = tracer.report(planted(), &["forgotten_connections", "healthy"]);
        let sockets: Vec<_> =
            report.json["io"].list().iter().filter(|row| row["kind"] == "socket").collect();
        let client = sockets.iter().find(|row| row["writes"] != 0).unwrap();
        let address = client["name"].text().strip_prefix("tcp to ").unwrap();
        let server = row(&report, &format!("tcp {address} with 127.0.0.1"));
        assert_eq!((sockets.len(), &server["read_bytes"]), (2, &client["written_bytes"]));
        assert_eq!(client["written_bytes"], 5 * client["writes"].int());
    }
}

#[test]
fn what_was_open_before_the_trace_is_named_too() {
    require!(root);
    let folder = Folder::new();
    let path = folder.path().join("log");
    let script =
        format!("exec 5>{}; echo ready; while sleep 0.02; do echo line >&5; done", path.display());
    let mut program = Running::start(Command::new("sh").args(["-c", &script]));
    program.line_with("ready");
    for tracer in Tracer::each("--duration 1s") {
        let report =
            Report::of(tracer.run(&["report", "--json"], ["-p", &program.pid().to_string()]));
        let log = row(&report, path.to_str().unwrap());
        assert_eq!(log["written_bytes"], 5 * log["writes"].int());
    }
}

#[test]
fn the_operations_of_an_io_uring_count_or_are_said_to_be_missing() {
    require!(ebpf);
    let folder = Folder::new();
    let path = folder.path().join("file").display().to_string();
    let report = Tracer::ebpf("").report(c_program("ring_io", "cc"), &[&path]);
    require!(!report.run.truth("ring").is_empty(), "io_uring is turned off");
    let (truth, file) = (&report.run.truth("ring")[0], row(&report, &path));
    for key in ["writes", "written_bytes", "syncs", "reads", "read_bytes"] {
        assert_eq!(file[key], truth[key], "{key}");
    }
    assert_eq!(file["ring_operations"], 7);

    let blind = Tracer::ptrace("").report(c_program("ring_io", "cc"), &[&path]);
    assert!(blind.json["unchecked"].to_string().contains("io_uring"));
    assert!(!report.json["unchecked"].to_string().contains("io_uring"));
}
