//! Options that name processes which are running already. The daemon has them too.

use std::path::PathBuf;

use clap::Args;
use clap::builder::{PathBufValueParser, TypedValueParser};
use tracer_capture::live::Target;
use tracer_capture::members::find_cgroup;
use tracer_record::Pid;

use super::values::{Pids, pids};

#[derive(Args)]
pub struct Running {
    /// Attach to running processes: 1,2 or "1 2"
    #[arg(short = 'p', long = "attach", value_name = "PID", value_parser = pids, conflicts_with = "command")]
    pids: Vec<Pids>,
    /// With -p, also attach to the descendants that they have already
    #[arg(long, requires = "pids", conflicts_with_all = ["command", "cgroup"])]
    children: bool,
    /// Attach to every process of a service or container, now and later: /system.slice/NAME.service
    #[arg(
        long,
        value_name = "PATH",
        value_parser = PathBufValueParser::new().try_map(|path| find_cgroup(&path)),
        conflicts_with_all = ["command", "pids"]
    )]
    cgroup: Option<PathBuf>,
}

impl Running {
    pub fn ids(&self) -> Vec<Pid> {
        self.pids.iter().flat_map(|pids| pids.0.clone()).collect()
    }

    pub fn target(&self) -> Option<Target> {
        let pids = self.ids();
        let attach =
            (!pids.is_empty()).then_some(Target::Attach { pids, with_children: self.children });
        attach.or(self.cgroup.clone().map(Target::Cgroup))
    }
}
