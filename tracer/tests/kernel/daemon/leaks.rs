//! The probes read kernel memory on an ordinary user's behalf. Nothing else of it may reach them.

use tracer_ebpf::capture::{descriptor_key, inode_key};

use super::*;
use crate::support::c_program;

/// What the daemon sends Alice for `tracer record -y ARGS`.
fn sent(daemon: &Daemon, args: &str) -> Vec<u8> {
    let line = format!("./tracer record --socket socket -y -o trace {args}");
    let run = Run::of(&mut daemon.as_user(ALICE, &line));
    assert!(run.status.success(), "{}", run.stderr);
    crate::support::Recording(fs::read(daemon.path("trace")).unwrap()).expanded()
}

/// The bytes of each snippet with this key. A view would stop at the first NUL.
fn captured(records: &[u8], key: u64) -> Vec<&[u8]> {
    let key = key.to_ne_bytes();
    let starts = (0..records.len()).filter(|&at| records[at] == key[0]);
    let snippets = starts.filter_map(|at| {
        let (len, rest) = records[at..].strip_prefix(&key)?.split_first_chunk()?;
        rest.get(..u16::from_ne_bytes(*len).into())
    });
    snippets.collect()
}

#[test]
fn the_working_directory_comes_with_its_path_and_nothing_more() {
    require!(ebpf);
    let daemon = Daemon::start("");
    let records = sent(&daemon, "-e openat cat /dev/null");
    let folder = daemon.folder.path().as_os_str().as_encoded_bytes();
    assert!(captured(&records, descriptor_key(libc::AT_FDCWD)).contains(&folder));
    // It is no open file, so what lies where a file has its inode is something else of the kernel's.
    for inode in captured(&records, inode_key(libc::AT_FDCWD)) {
        assert_eq!(inode, [0; 8]);
    }
}

fn has_two_cpus() -> bool {
    std::thread::available_parallelism().is_ok_and(|cpus| cpus.get() >= 2)
}

/// What `-y` calls the descriptor at each call of `moving_file`, within the daemon's folder.
fn names_seen(daemon: &Daemon) -> Vec<Option<String>> {
    let trace = daemon.trace(ALICE, "-y -e lseek ./moving_file swap 1000");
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
    let folder = format!("{}/", daemon.folder.path().display());
    // The long name cut to the length of the short one tells nothing new, but shows that a name
    // was read in the midst of a rename. The reverse is as likely, and would be the leak.
    let mut torn = 0;
    let mut runs = 0;
    while torn < 20 && runs < 3 {
        let records = sent(&daemon, "-e lseek ./moving_file rename 50000");
        let paths = captured(&records, descriptor_key(100));
        assert!(!paths.is_empty());
        for path in paths {
            let name = path.strip_prefix(folder.as_bytes()).unwrap();
            // A rename takes the name out of the kernel's table for a moment, as a deletion does.
            let name = name.strip_suffix(b" (deleted)").unwrap_or(name);
            let is_its_own = name == b"s" || name.iter().all(|&byte| byte == b'l');
            assert!(is_its_own, "{}", name.escape_ascii());
            torn += usize::from(name == b"l");
        }
        runs += 1;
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
        let names = names_seen(&daemon);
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
