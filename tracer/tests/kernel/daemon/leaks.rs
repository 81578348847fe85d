//! The probes read kernel memory on an ordinary user's behalf. Nothing else of it may reach them.

use tracer_ebpf::capture::{descriptor_key, inode_key};

use super::*;
use crate::support::c_program;

/// Every zstd frame in a recording, expanded. This shows what no view prints.
fn expanded(recording: &[u8]) -> Vec<u8> {
    let frames = (0..recording.len()).filter_map(|start| {
        let rest = &recording[start..];
        let len = zstd::zstd_safe::find_frame_compressed_size(rest).ok()?;
        zstd::decode_all(&rest[..len]).ok()
    });
    frames.flatten().collect()
}

#[test]
fn the_working_directory_comes_with_its_path_and_nothing_more() {
    require!(ebpf);
    let daemon = Daemon::start("");
    let line = "./tracer record --socket socket -y -e openat -o trace cat /dev/null";
    assert!(daemon.as_user(ALICE, line).output().unwrap().status.success());
    let records = expanded(&fs::read(daemon.path("trace")).unwrap());
    let captured = |key: u64| {
        let starts = (0..records.len()).filter(|&at| records[at..].starts_with(&key.to_ne_bytes()));
        let snippets = starts.map(|at| {
            let len = u16::from_ne_bytes([records[at + 8], records[at + 9]]);
            &records[at + 10..][..len.into()]
        });
        snippets.collect::<Vec<_>>()
    };
    let folder = daemon.folder.path().as_os_str().as_encoded_bytes();
    assert!(captured(descriptor_key(libc::AT_FDCWD)).contains(&folder));
    // It is no open file, so what lies where a file has its inode is something else of the kernel's.
    for inode in captured(inode_key(libc::AT_FDCWD)) {
        assert_eq!(inode, [0; 8]);
    }
}

fn has_two_cpus() -> bool {
    std::thread::available_parallelism().is_ok_and(|cpus| cpus.get() >= 2)
}

/// What `-y` calls the descriptor at each call of `moving_file`, within the daemon's folder.
fn names_seen(daemon: &Daemon, mode: &str, calls: u32) -> Vec<Option<String>> {
    let trace = daemon.trace(ALICE, &format!("-y -e lseek ./moving_file {mode} {calls}"));
    assert!(trace.run.status.success(), "{}", trace.run.stderr);
    let folder = format!("100<{}/", daemon.folder.path().display());
    let name = |call: &&Value| match call["args"][0].text() {
        "100" => None,
        named => {
            let name = named.strip_prefix(&folder).and_then(|rest| rest.strip_suffix('>'));
            Some(name.unwrap_or_else(|| panic!("{named} is not in the folder")).to_owned())
        }
    };
    trace.calls("lseek").iter().map(name).collect()
}

#[test]
fn a_name_that_changes_as_it_is_read_does_not_run_on_into_other_memory() {
    require!(ebpf);
    require!(has_two_cpus(), "it needs two CPUs");
    let daemon = Daemon::start("");
    daemon.install(&c_program("moving_file", "cc"), "moving_file", 0o755);
    let mut names: Vec<String> = Vec::new();
    until("both names to be seen", || {
        names.extend(names_seen(&daemon, "rename", 50_000).into_iter().flatten());
        names.contains(&"s".into()) && names.contains(&"l".repeat(250))
    });
    for name in &names {
        // A rename takes the name out of the kernel's table for a moment, as a deletion does. And
        // the long name may be cut to the length of the short one, which tells nothing new.
        let name = name.trim_end_matches(" (deleted)");
        assert!(name == "s" || name.bytes().all(|byte| byte == b'l'), "{name}");
    }
}

/// Once closed, a file's memory may become another user's file, and the path that was read with it.
#[test]
fn a_descriptor_that_is_closed_as_its_path_is_read_gets_no_name() {
    require!(ebpf);
    require!(has_two_cpus(), "it needs two CPUs");
    let daemon = Daemon::start("");
    daemon.install(&c_program("moving_file", "cc"), "moving_file", 0o755);
    let paths = ["a", "b"].map(|name| format!("{}{name}", "d/".repeat(200)));
    // The descriptor is valid throughout, so nothing else can leave it without a name.
    until("a path to be withheld", || {
        let names = names_seen(&daemon, "swap", 1000);
        assert!(names.iter().flatten().all(|name| paths.contains(name)));
        names.contains(&None) && names.iter().any(Option::is_some)
    });
}

/// A process can exec between the daemon's check and the probes' mark. To hold that moment still,
/// the daemon's `/proc` shows a harmless process in the place of the privileged one.
#[test]
fn a_process_that_gains_privileges_after_the_check_is_never_marked() {
    require!(ebpf);
    let daemon = Daemon::start_with_own_mounts();
    let start = |line| {
        let mut cat = Running::start(&mut daemon.as_user(ALICE, line));
        echo(&mut cat, "ready");
        cat
    };
    let harmless = start("cat");
    for (mode, is_marked) in [(0o755, true), (0o4755, false), (0o2755, false)] {
        daemon.install(Path::new("/bin/cat"), "copy", mode);
        let program = start("./copy");
        let before = PathBuf::from(format!("/proc/{}", harmless.pid()));
        daemon.bind_mount(&before, &format!("/proc/{}", program.pid()));
        let run = daemon.trace(ALICE, &format!("--duration 0 -p {}", program.pid())).run;
        assert_eq!(run.status.success(), is_marked, "{mode:o}: {}", run.stderr);
        assert!(is_marked || run.stderr.contains("the probes"), "{}", run.stderr);
    }
}
