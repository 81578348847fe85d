//! CPU quotas on a cgroup above the program's own, as a pod has them.

use std::fs;
use std::path::Path;

use crate::members::Cgroup;
use crate::support::{Folder, Json, Report, Run, Running};

/// A group with a tenth of a CPU. The program is in a group below it, whose own quota is tighter but
/// is never reached, since a neighbour takes its share.
struct Pod {
    processes: Vec<Running>,
    groups: Vec<Cgroup>,
}

impl Pod {
    fn start(folder: &Folder) -> Option<Self> {
        let root = ["/sys/fs/cgroup/cpu", "/sys/fs/cgroup"].map(Path::new).into_iter();
        let root = root.into_iter().find(|it| it.join("cgroup.procs").exists())?;
        let pod =
            Cgroup(tempfile::Builder::new().prefix("tracer-test-").tempdir_in(root).ok()?.keep());
        let limit = |group: &Path, quota: &str| {
            let file = if group.join("cpu.max").exists() { "cpu.max" } else { "cpu.cfs_quota_us" };
            fs::write(group.join(file), quota).ok()
        };
        let _ = fs::write(pod.0.join("cgroup.subtree_control"), "+cpu");
        limit(&pod.0, "10000")?;
        let mut groups: Vec<_> = ["app", "sidecar"].map(|name| Cgroup(pod.0.join(name))).into();
        groups.iter().for_each(|group| fs::create_dir(&group.0).unwrap());
        limit(&groups[0].0, "9900")?;
        let spin = |group: &Cgroup| {
            // The program sees only its own group, as a container does.
            let mount = match root.ends_with("cpu") {
                true => "mount -t cgroup -o cpu none /sys/fs/cgroup",
                false => "mount -t cgroup2 none /sys/fs/cgroup",
            };
            let inner =
                format!("umount -R /sys/fs/cgroup; {mount}; echo ready; while :; do :; done");
            let script = format!(
                "echo $$ >{}/cgroup.procs; exec unshare -Cm sh -c '{inner}'",
                group.0.display()
            );
            let mut process = Running::start(folder.command("sh -c").arg(script));
            process.line_with("ready");
            process
        };
        let processes = vec![spin(&groups[0]), spin(&groups[1]), spin(&groups[1])];
        groups.push(pod);
        Some(Self { processes, groups })
    }
}

#[test]
fn a_parents_quota_is_found_from_outside_and_from_a_neighbouring_namespace() {
    require!(root);
    let folder = Folder::new();
    let pod = Pod::start(&folder);
    require!(pod.is_some(), "no cgroup with a CPU quota can be made");
    let pod = pod.unwrap();
    let message = |wrapper: &str| {
        let line = format!(
            "{wrapper} tracer report --json -o report --duration 1500ms -p {}",
            pod.processes[0].pid()
        );
        let run = Run::of(&mut folder.command(&line));
        assert!(run.status.success(), "{}", run.stderr);
        let report = Report::of(Run::that_wrote(&folder.path().join("report")));
        report.finding("cpu-throttled")["message"].text().to_owned()
    };
    assert!(message("").contains("quota of 10 ms"));

    // From a namespace of its own, the tracer still has the machine's mounts.
    let debugger = Cgroup(pod.groups[2].0.with_extension("debugger"));
    fs::create_dir(&debugger.0).unwrap();
    let enter = format!("echo $$ >{}/cgroup.procs; exec \"$@\"", debugger.0.display());
    fs::write(folder.path().join("enter"), enter).unwrap();
    assert!(message("sh enter unshare -C").contains("quota of 10 ms"));

    // With no such mounts, it has only the program's own, which do not show the pod.
    require!(pod.groups[0].0.join("cpu.stat.local").exists(), "it needs Linux 6.6");
    fs::write(folder.path().join("hide"), "umount -R /sys/fs/cgroup; exec \"$@\"").unwrap();
    assert!(message("sh enter unshare -Cm sh hide").contains("a cgroup above"));
}
