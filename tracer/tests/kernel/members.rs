//! `--children` and `--cgroup`: exactly the processes that belong are traced, whenever they come.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sys::signal::Signal;

use crate::support::{
    Folder, Json, Run, Running, Trace, backends, eventually, process, until,
    yama_restricts_attaching,
};

/// A group of the test's own. Its processes must be dropped before it is.
pub struct Cgroup(pub PathBuf);

impl Cgroup {
    pub fn new() -> Option<Self> {
        let roots = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified", "/sys/fs/cgroup/pids"];
        let root = roots.map(Path::new).into_iter().find(|it| it.join("cgroup.procs").exists())?;
        let group = tempfile::Builder::new().prefix("tracer-test-").tempdir_in(root).ok()?;
        Some(Self(group.keep()))
    }

    fn below(&self) -> Self {
        fs::create_dir(self.0.join("below")).unwrap();
        Self(self.0.join("below"))
    }

    pub fn admit(&self, process: &Running) {
        fs::write(self.0.join("cgroup.procs"), process.pid().to_string()).unwrap();
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

fn cat() -> Running {
    Running::start(&mut Command::new("cat"))
}

/// Has a `cat` write `word` until the trace in the file `out` shows that.
pub fn echo_until_traced(cat: &mut Running, word: &str, folder: &Folder) {
    until(word, || {
        writeln!(cat.child.stdin.as_ref().unwrap(), "{word}").unwrap();
        cat.line_with(word);
        folder.read("out").contains(word)
    });
}

pub fn pids_at_the_end(mut tracer: Running, folder: &Folder) -> BTreeSet<u32> {
    tracer.signal(Signal::SIGINT);
    tracer.wait();
    let trace = Trace::of(Run::that_wrote(&folder.path().join("out")));
    assert_eq!(trace.footer()["complete"], true);
    trace.of_type("syscall").iter().map(|call| call["pid"].int() as u32).collect()
}

#[test]
fn children_are_all_the_descendants_and_no_sibling() {
    require!(nix::unistd::geteuid().is_root() || !yama_restricts_attaching(), "Yama forbids it");
    let mut shell = Running::start(Command::new("sh").args(["-c", "sh -c 'cat; :'; :"]));
    let child_of = |pid: u32| {
        let children = format!("/proc/{pid}/task/{pid}/children");
        eventually("a child", || fs::read_to_string(&children).unwrap().trim().parse::<u32>().ok())
    };
    let child = child_of(shell.pid());
    let (family, _sibling) = (BTreeSet::from([shell.pid(), child, child_of(child)]), cat());
    until("both shells to wait", || [shell.pid(), child].map(process::states) == ["S", "S"]);
    for backend in backends() {
        let folder = Folder::new();
        let line = format!("tracer --backend {backend} --format jsonl -o out --children -p");
        let tracer = Running::start(folder.command(&line).arg(shell.pid().to_string()));
        echo_until_traced(&mut shell, "grandchild", &folder);
        assert_eq!(pids_at_the_end(tracer, &folder), family, "{backend}");
    }
    assert!(shell.succeeds_at_the_end_of_its_input());
}

#[test]
fn a_cgroup_is_followed_through_a_restart_and_into_the_groups_below() {
    require!(ebpf);
    let group = Cgroup::new();
    require!(group.is_some(), "no cgroup can be made");
    let (group, folder) = (group.unwrap(), Folder::new());
    let below = group.below();
    let (mut first, mut second, mut outsider) = (cat(), cat(), cat());
    let members = BTreeSet::from([first.pid(), second.pid()]);
    group.admit(&first);
    let tracer =
        Running::start(folder.command("tracer --format jsonl -o out --cgroup").arg(&group.0));
    echo_until_traced(&mut first, "first", &folder);
    assert!(first.succeeds_at_the_end_of_its_input());

    writeln!(outsider.child.stdin.as_ref().unwrap(), "outsider").unwrap();
    outsider.line_with("outsider");
    below.admit(&second);
    echo_until_traced(&mut second, "second", &folder);
    assert_eq!(pids_at_the_end(tracer, &folder), members);
}

#[test]
fn ptrace_takes_the_members_that_a_cgroup_has_at_the_start() {
    let group = Cgroup::new();
    require!(group.is_some(), "making a cgroup takes root");
    let (group, folder) = (group.unwrap(), Folder::new());
    let mut cats = [cat(), cat()];
    for cat in &cats {
        group.admit(cat);
    }
    let line = "tracer --backend ptrace --format jsonl -o out --cgroup";
    let tracer = Running::start(folder.command(line).arg(&group.0));
    for (cat, word) in cats.iter_mut().zip(["first", "second"]) {
        echo_until_traced(cat, word, &folder);
    }
    assert_eq!(pids_at_the_end(tracer, &folder), cats.iter().map(Running::pid).collect());
}

#[test]
fn a_subject_that_is_not_there_is_refused() {
    for (options, why) in
        [("--cgroup /no/such.service", "no such cgroup"), ("--children true", "--children")]
    {
        let run = Run::of(&mut Folder::new().command(&format!("tracer {options}")));
        assert!(run.status.code() == Some(2) && run.stderr.contains(why), "{}", run.stderr);
    }
}
