//! The axum server under a tool, with wrk as its load.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};

use super::Lab;
use super::process::{Process, cpu_time};
use super::tools::{Ended, Session, Tool};

/// wrk calls `done` once, so the script costs the requests nothing.
const SCRIPT: &str = r#"
done = function(run, latency)
  local e = run.errors
  local errors = e.connect + e.read + e.write + e.status + e.timeout
  print(string.format("result %d %d %d %d", run.requests, run.duration, latency:percentile(99), errors))
end"#;

/// Long enough for the server to grow its heap, and for a tool to read the server's binary.
const WARM_UP: Duration = Duration::from_millis(550);

pub struct Server {
    pub session: Session,
    url: String,
}

/// One spell of load.
pub struct Load {
    pub requests: f64,
    pub elapsed: Duration,
    pub p99: Duration,
    pub server_cpu: Duration,
    pub tool_cpu: Duration,
}

impl Server {
    /// Returns once it has served its first requests.
    pub fn start(lab: &Lab, tool: &Tool) -> Result<Self> {
        fs::write(lab.scratch.join("result.lua"), SCRIPT)?;
        let mut session = tool.start(lab, "axum_service 0 3600")?;
        let url = session.process.line_after("listening at ")? + "/ok";
        let server = Self { session, url };
        server.load(lab, WARM_UP)?;
        Ok(server)
    }

    /// wrk takes only whole seconds, so it is interrupted, which it notices at the next tenth of one.
    pub fn load(&self, lab: &Lab, length: Duration) -> Result<Load> {
        let server_before = cpu_time(self.session.program)?;
        let tool_before = self.session.tool_cpu()?;
        let line = format!("wrk --threads 1 --connections 32 -d 1h -s result.lua {}", self.url);
        let mut wrk = Process::start(lab, &lab.words(&line))?;
        sleep(length);
        kill(wrk.pid, Signal::SIGINT)?;
        let result = wrk.line_after("result ").context("wrk gave no result")?;
        wrk.wait()?;

        let numbers = result.split(' ').map(str::parse).collect::<Result<Vec<u64>, _>>()?;
        let [requests, micros, p99_micros, errors] = numbers[..].try_into()?;
        ensure!(requests > 0 && errors == 0, "wrk had {requests} answers and {errors} errors");
        Ok(Load {
            requests: requests as f64,
            elapsed: Duration::from_micros(micros),
            p99: Duration::from_micros(p99_micros),
            server_cpu: cpu_time(self.session.program)? - server_before,
            tool_cpu: self.session.tool_cpu()? - tool_before,
        })
    }

    pub fn stop(self, lab: &Lab) -> Result<Ended> {
        kill(self.session.program, Signal::SIGTERM)?;
        self.session.wait(lab)
    }
}
