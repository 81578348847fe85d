//! Healthy programs that we did not write, in which the report must find nothing false.

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::json::{flag, list, text};
use crate::{cargo, table};

/// These say where the CPU time goes, which is true of any program that works flat out.
const TRUE_OF_BUSY_PROGRAMS: [&str; 2] = ["on-cpu", "page-faults"];
const CLIENTS: usize = 8;

/// Prints what was found in each, and says whether none of it is false.
pub fn check(tracer: &Path, is_light: bool) -> Result<bool> {
    let scratch = cargo::target_dir().join("outsiders");
    if scratch.exists() {
        fs::remove_dir_all(&scratch)?;
    }
    fs::create_dir_all(&scratch)?;
    fs::write(scratch.join("data"), vec![7; 64 << 20])?;
    let report = || {
        let mut command = Command::new(tracer);
        command.current_dir(cargo::workspace()).env_remove("SUDO_UID").args(["report", "--json"]);
        command.args(is_light.then_some("--light"));
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        command
    };
    let (source, build) = (
        "targets/fixtures/standalone/timed_functions.rs",
        "cargo build --locked --release --package rayon-core --target-dir",
    );
    let reports = [
        (
            "ripgrep",
            report()
                .args(["rg", "--count", "--no-ignore", "fn\\s+\\w+_\\w+", "/usr/include", "tracer"])
                .output()?
                .stdout,
        ),
        (
            "rustc",
            report()
                .args(["rustc", "--edition=2024", "-O", source, "--out-dir"])
                .arg(&scratch)
                .output()?
                .stdout,
        ),
        ("cargo", report().args(build.split(' ')).arg(&scratch).output()?.stdout),
        (
            "b3sum, on rayon",
            report().arg("b3sum").args(vec![scratch.join("data"); 60]).output()?.stdout,
        ),
        ("mini-redis, on tokio, under load", server_under_load(report())?),
    ];

    let mut rows = vec![table::row(["Program that we did not write", "Found", "Nothing false"])];
    let mut holds = true;
    for (name, report) in reports {
        let report: Value = serde_json::from_slice(&report)
            .with_context(|| format!("there is no report of {name}; see .ci/install"))?;
        ensure!(
            flag(&report["complete"]) && report["status"].as_i64().is_none_or(|status| status == 0),
            "{name} has failed, or lost events"
        );
        let findings = list(&report["findings"]);
        let is_true = |finding: &&Value| TRUE_OF_BUSY_PROGRAMS.contains(&text(&finding["kind"]));
        let verdict = findings
            .iter()
            .find(|it| !is_true(it))
            .map(|finding| format!("NO: {}", finding["message"]));
        holds &= verdict.is_none();
        let kinds: Vec<_> = findings.iter().map(|finding| text(&finding["kind"])).collect();
        rows.push(table::row([name, &kinds.join(", "), verdict.as_deref().unwrap_or("yes")]));
    }
    table::print(&rows);
    fs::remove_dir_all(scratch)?;
    Ok(holds)
}

fn server_under_load(mut report: Command) -> Result<Vec<u8>> {
    let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
    let server = cargo::target_dir().join("mini-redis/bin/mini-redis-server");
    let tracer = report
        .args(["--duration", "3s"])
        .arg(server)
        .args(["--port", &port.to_string()])
        .spawn()?;
    let clients: Vec<_> =
        (0..CLIENTS).map(|_| std::thread::spawn(move || requests_until_closed(port))).collect();
    let report = tracer.wait_with_output()?.stdout;
    let requests: u64 = clients.into_iter().filter_map(|client| client.join().ok()).sum();
    ensure!(
        requests > 1000,
        "mini-redis has served only {requests} requests; .ci/install builds it"
    );
    Ok(report)
}

fn requests_until_closed(port: u16) -> u64 {
    const SET: &[u8] = b"*3\r\n$3\r\nSET\r\n$3\r\nkey\r\n$5\r\nvalue\r\n";
    let connect = |_| {
        std::thread::sleep(Duration::from_millis(50));
        TcpStream::connect((Ipv4Addr::LOCALHOST, port)).ok()
    };
    let Some(mut server) = (0..200).find_map(connect) else { return 0 };
    let mut requests = 0;
    while server.write_all(SET).is_ok() && server.read_exact(&mut [0; b"+OK\r\n".len()]).is_ok() {
        requests += 1;
    }
    requests
}
