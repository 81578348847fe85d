//! What a release promised still holds. The truth is the released binary itself, which
//! `.ci/build-released` builds from each commit in `.ci/released`.

mod daemon;
mod fields;
mod options;
mod recordings;

use std::path::PathBuf;
use std::process::Command;

use crate::support::{self, Folder, Report, Run, Trace, built, fixture, target};

/// A build of the tracer: a release's, or this tree's.
struct Binary {
    name: &'static str,
    path: PathBuf,
}

/// Those that have been built. If any has not, the test counts as skipped.
fn releases() -> Vec<Binary> {
    let commits = include_str!("../../../../.ci/released").lines();
    let mut releases = Vec::new();
    for commit in commits.filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let path = built().join("released").join(commit).join("tracer");
        if path.exists() {
            releases.push(Binary { name: commit, path });
        } else {
            support::skip(&format!("release {commit} has not been built"));
        }
    }
    releases
}

impl Binary {
    fn ours() -> Self {
        Self { name: "this tree", path: support::tracer().get_program().into() }
    }

    /// `args` are split at spaces.
    fn command(&self, folder: &Folder, args: &str) -> Command {
        let mut command = support::tracer_at(&self.path);
        command.args(args.split_whitespace()).current_dir(folder.path()).env("TRUTH", "1");
        command
    }

    /// Runs it, and fails unless it succeeds. The run's `output` is its standard output.
    fn run(&self, folder: &Folder, args: &str) -> Run {
        let run = Run::of(&mut self.command(folder, args));
        assert!(run.status.success(), "{}: {args}: {}", self.name, run.stderr);
        Run { output: run.stdout.clone().into(), ..run }
    }

    fn events_of(&self, folder: &Folder, recording: &str) -> Trace {
        Trace::of(self.run(folder, &format!("--format jsonl --faults -k -y --from {recording}")))
    }

    fn report_on(&self, folder: &Folder, recording: &str) -> Report {
        Report::of(self.run(folder, &format!("report --json --faults --from {recording}")))
    }

    /// Records programs that between them have every kind of event and fill every part of a report.
    /// Returns the names of the files.
    fn record_samples(&self, folder: &Folder) -> Vec<String> {
        let programs = [
            (target("hello_thread"), "", "-k -y"),
            (target("locks"), "5", ""),
            (target("deadlock"), "1", ""),
            (target("overflow"), "", ""),
            (target("paging"), "", "--faults"),
            (target("cost"), "20", ""),
            (target("green_threads"), "2 6 4", ""),
            (fixture("on_mimalloc"), "", ""),
            (fixture("real_calls"), "", "-y"),
        ];
        let mut files = Vec::new();
        for backend in support::backends() {
            for (program, args, options) in &programs {
                if *backend == "ptrace" && *options == "--faults" {
                    continue;
                }
                let file = format!("{}-{backend}.trec", program.file_name().unwrap().display());
                let line = format!("record --backend {backend} {options} -o {file}");
                // Some of them die of a signal, and the tracer then does too.
                let mut record = self.command(folder, &line);
                let run = Run::of(record.arg(program).args(args.split_whitespace()));
                assert!(folder.path().join(&file).exists(), "{line}: {}", run.stderr);
                files.push(file);
            }
        }
        files
    }
}
