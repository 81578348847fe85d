//! Root runs these as nobody, from copies of the programs in a folder that is open to all.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;

use super::*;
use crate::support::{Value, target};

const NOBODY: u32 = 65534;

fn folder_with(program: &Path) -> Folder {
    let folder = Folder::new();
    fs::set_permissions(folder.path(), Permissions::from_mode(0o777)).unwrap();
    // A copy made here could still be open in another test's fork, and then could not be run.
    assert!(folder.command("cp -t . tracer").arg(program).status().unwrap().success());
    folder
}

/// Its standard error.
fn as_nobody(folder: &Folder, line: &str, expected: i32) -> String {
    let run = Run::of(folder.command(line).uid(NOBODY).gid(NOBODY));
    assert_eq!(run.status.code(), Some(expected), "{}", run.stderr);
    run.stderr
}

#[test]
fn an_ordinary_user_gets_the_names_and_roles_that_ebpf_gives() {
    require!(ebpf);
    let folder = folder_with(&target("hello_thread"));
    let messages =
        as_nobody(&folder, "./tracer --format jsonl -e %memory -o trace ./hello_thread", 0);
    assert!(messages.lines().count() == 1 && messages.contains("using ptrace"), "{messages}");
    let ebpf = "tracer --backend ebpf --format jsonl -e %memory -o ebpf ./hello_thread";
    assert!(folder.command(ebpf).output().unwrap().status.success());

    let [ours, ebpf] = ["trace", "ebpf"].map(|name| {
        let events = folder
            .read(name)
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect::<Vec<Value>>();
        let labels =
            events.iter().map(|event| ["thread", "name", "role"].map(|key| event[key].to_string()));
        labels.collect::<BTreeSet<_>>()
    });
    assert!(ours.iter().any(|[.., role]| role == "\"arena\""));
    assert_eq!(ours, ebpf);
}

#[test]
fn a_setuid_program_is_warned_of() {
    require!(root);
    let folder = folder_with(Path::new("/bin/true"));
    let line = "./tracer --backend ptrace -e none --seccomp-bpf -o trace ./true";
    assert_eq!(as_nobody(&folder, line, 0), "");
    fs::set_permissions(folder.path().join("true"), Permissions::from_mode(0o4755)).unwrap();
    assert!(as_nobody(&folder, line, 0).contains("true is setuid"));
}

#[test]
fn another_users_process_is_refused() {
    require!(root);
    let folder = folder_with(&fixture("delicate"));
    let (program, pid) = start(&mut folder.command("./delicate idle"));
    assert!(
        as_nobody(&folder, &format!("./tracer -p {pid}"), 1)
            .contains("belongs to another user (uid 0)")
    );
    assert!(ends_well(program));
}
