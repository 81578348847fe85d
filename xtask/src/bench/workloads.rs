//! The programs that are traced, and what one run of each costs.

use std::fs;
use std::time::Duration;

use anyhow::Result;

use super::Lab;
use super::server::Server;
use super::tools::Tool;

#[derive(Clone, Copy)]
pub struct Workload {
    /// For `--workloads`.
    pub key: &'static str,
    pub name: &'static str,
    kind: Kind,
}

#[derive(Clone, Copy)]
enum Kind {
    /// A command with `N` for its number of operations, and that number.
    Loop(&'static str, u64),
    /// One search of a tree is one operation.
    Search,
    /// One request is one operation.
    Server,
}

/// Each takes about a quarter of a second, so that both runs of a pair meet the machine in one state.
pub const ALL: [Workload; 7] = [
    Workload::new("getppid", "getppid", Kind::Loop("syscall_overhead N getppid", 500_000)),
    Workload::new("mmap", "mmap loop", Kind::Loop("syscall_overhead N mmap", 40_000)),
    Workload::new("spawn", "spawn + join", Kind::Loop("reuse N spawn", 4000)),
    Workload::new("channel", "channel", Kind::Loop("reuse N channel", 16_000)),
    Workload::new("ripgrep", "ripgrep", Kind::Search),
    Workload::new("echo", "tokio_echo", Kind::Loop("tokio_echo N", 20_000)),
    Workload::new("axum", "axum", Kind::Server),
];

const SEARCH: &str = r"rg --stats -c --no-ignore -i needle\w+stack tree";
const FILES: usize = 5000;
const LOAD: Duration = Duration::from_millis(350);

/// Of one operation, in nanoseconds.
pub struct Cost {
    /// By the workload's own clock, or wrk's, so that a tool's start-up does not count.
    pub time: f64,
    pub program_cpu: Option<f64>,
    pub tool_cpu: f64,
    /// Only a server has one.
    pub p99: Option<f64>,
    pub has_lost: bool,
}

impl Workload {
    const fn new(key: &'static str, name: &'static str, kind: Kind) -> Self {
        Self { key, name, kind }
    }

    /// Ends with one run, which brings the program and its input into memory.
    pub fn prepare(&self, lab: &Lab) -> Result<()> {
        if matches!(self.kind, Kind::Search) {
            plant_tree(lab)?;
        }
        self.measure(lab, &super::tools::UNTRACED, 1).map(drop)
    }

    /// A loop does `divisor` times less than its usual work.
    pub fn measure(&self, lab: &Lab, tool: &Tool, divisor: u64) -> Result<Cost> {
        match self.kind {
            Kind::Loop(line, count) => {
                let count = count / divisor;
                run_to_end(lab, tool, &line.replace(" N", &format!(" {count}")), count as f64)
            }
            Kind::Search => run_to_end(lab, tool, SEARCH, 1.0),
            Kind::Server => serve(lab, tool),
        }
    }
}

fn run_to_end(lab: &Lab, tool: &Tool, program: &str, operations: f64) -> Result<Cost> {
    let ended = tool.run(lab, program)?;
    Ok(Cost {
        time: ended.outcome.nanos()?,
        program_cpu: ended.program_cpu.map(|cpu| nanos(cpu) / operations),
        tool_cpu: nanos(ended.tool_cpu) / operations,
        p99: None,
        has_lost: ended.has_lost,
    })
}

fn serve(lab: &Lab, tool: &Tool) -> Result<Cost> {
    let server = Server::start(lab, tool)?;
    let load = server.load(lab, LOAD)?;
    Ok(Cost {
        time: nanos(load.elapsed) / load.requests,
        program_cpu: Some(nanos(load.server_cpu) / load.requests),
        tool_cpu: nanos(load.tool_cpu) / load.requests,
        p99: Some(nanos(load.p99)),
        has_lost: server.stop(lab)?.has_lost,
    })
}

fn nanos(time: Duration) -> f64 {
    time.as_nanos() as f64
}

/// Files of 1 to 32 KiB, which is about the shape of a source tree.
fn plant_tree(lab: &Lab) -> Result<()> {
    let line =
        "fn haystack(straw: &Bale, needle_count: usize) -> Option<Pin> { straw.find(needle) }\n";
    for index in 0..FILES {
        let dir = lab.scratch.join(format!("tree/{}/{}", index % 10, index / 10 % 25));
        fs::create_dir_all(&dir)?;
        let needle = if index == 0 { "needle_in_haystack" } else { "" };
        fs::write(
            dir.join(format!("{index}.rs")),
            line.repeat((1024 << (index % 6)) / line.len()) + needle,
        )?;
    }
    // Writing it back later would take a CPU from some run.
    nix::unistd::sync();
    Ok(())
}
