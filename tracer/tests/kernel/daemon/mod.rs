//! Each test has a daemon of its own, in a folder that is open to all. Root runs the clients as other users.

mod access;
mod clients;
mod credentials;
mod flight;
mod incidents;
mod leaks;
mod lifetime;
mod memory;
mod metrics;
mod production;
mod soak;
mod stalls;
mod tasks;

use std::fs::{self, File, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::json;
use tracer_capture::protocol::RELEASE;
use tracer_syscall::CaptureSpec;

use crate::support::{
    Folder, Json, Report, Run, Running, Trace, Value, eventually, fixture, process, target, until,
};

const ALICE: u32 = 60_001;
const BOB: u32 = 60_002;

struct Daemon {
    process: Running,
    folder: Folder,
}

impl Daemon {
    /// `options` may end with a workload. It has room for two clients unless they say otherwise.
    fn start(options: &str) -> Self {
        Self::start_in(open_folder(), options)
    }

    fn start_in(folder: Folder, options: &str) -> Self {
        Self::start_under("", folder, options)
    }

    /// In a mount namespace of its own, for [`Self::bind_mount`].
    fn start_with_own_mounts() -> Self {
        Self::start_under("unshare --mount", open_folder(), "")
    }

    /// Makes the daemon, and nothing else, see `source` at `target`.
    fn bind_mount(&self, source: &Path, target: &str) {
        let namespace = |pid: u32| fs::read_link(format!("/proc/{pid}/ns/mnt")).unwrap();
        assert_ne!(namespace(self.process.pid()), namespace(std::process::id()));
        let line = format!("nsenter --mount --target {} mount --bind", self.process.pid());
        assert!(self.folder.command(&line).arg(source).arg(target).status().unwrap().success());
    }

    fn start_under(wrapper: &str, folder: Folder, options: &str) -> Self {
        let line = format!("{wrapper} tracer daemon --socket socket --max-clients 2 {options}");
        let mut command = folder.command(&line);
        command.env("TRUTH", "1").stderr(File::create(folder.path().join("log")).unwrap());
        let mut daemon = Self { process: Running::start(&mut command), folder };
        daemon.folder.add_tracer();
        daemon.logged("listening at");
        daemon
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn install(&self, program: &Path, name: &str, mode: u32) {
        // A copy made here could still be open in another test's fork, and then could not be run.
        let mut install = self.folder.command(&format!("install -m {mode:o}"));
        assert!(install.arg(program).arg(name).status().unwrap().success());
    }

    /// The rest of the first line of its log that has `text`, once there is one.
    fn logged(&mut self, text: &str) -> String {
        eventually(text, || {
            let has_exited = self.process.child.try_wait().unwrap().is_some();
            let log = self.folder.read("log");
            let rest = log.split_once(text).and_then(|(_, rest)| rest.split_once('\n'));
            assert!(rest.is_some() || !has_exited, "{log}");
            rest.map(|(line, _)| line.to_owned())
        })
    }

    fn as_user(&self, uid: u32, line: &str) -> Command {
        let mut command = self.folder.command(line);
        command.uid(uid).gid(uid);
        command
    }

    /// Runs `tracer ARGS` through this daemon, and returns its trace, complete or not.
    fn trace(&self, uid: u32, args: &str) -> Trace {
        let output = tempfile::Builder::new().make_in(self.folder.path(), |_| Ok(())).unwrap();
        let line = format!(
            "./tracer --socket socket --format jsonl -o {} {args}",
            output.path().display()
        );
        let run = Run::of(&mut self.as_user(uid, &line));
        Trace::of(Run { output: fs::read(output.path()).unwrap_or_default(), ..run })
    }

    /// Why `tracer ARGS` fails.
    fn refusal(&self, uid: u32, args: &str) -> String {
        let Trace { run, events } = self.trace(uid, args);
        assert!(run.status.code() == Some(1) && events.is_empty(), "{}", run.stderr);
        run.stderr
    }

    /// A client that is tracing `cat`, which ends when its input is closed.
    fn client(&self, uid: u32, output: &str) -> Running {
        let line = format!("./tracer --socket socket --format jsonl -o {output} cat");
        let errors = File::create(self.path(&format!("{output}.log"))).unwrap();
        let mut client = Running::start(self.as_user(uid, &line).stderr(errors));
        echo(&mut client, output);
        client
    }

    fn written(&self, output: &str) -> Trace {
        let run = Run::of(self.folder.command("cat").arg(output));
        Trace::of(Run { output: run.stdout.clone().into(), ..run })
    }

    fn descriptors(&self) -> Vec<String> {
        let entries = fs::read_dir(format!("/proc/{}/fd", self.process.pid())).unwrap().flatten();
        let links = entries.filter_map(|entry| fs::read_link(entry.path()).ok());
        links.map(|link| link.display().to_string()).collect()
    }

    fn is_attached(&self) -> bool {
        self.descriptors().iter().any(|link| link.contains("bpf_link") || link.contains("bpf-link"))
    }

    /// Sends `bytes` as a client of our own making.
    fn send(&self, bytes: &[u8]) -> UnixStream {
        let mut socket = UnixStream::connect(self.path("socket")).unwrap();
        // It may have been refused unheard, which its answer then says.
        let _ = socket.write_all(bytes);
        socket
    }
}

/// A daemon that is killed leaves its workload running.
impl Drop for Daemon {
    fn drop(&mut self) {
        if self.process.child.try_wait().unwrap().is_none() {
            self.process.signal(Signal::SIGTERM);
            self.process.wait();
        }
    }
}

fn open_folder() -> Folder {
    let folder = Folder::new();
    fs::set_permissions(folder.path(), Permissions::from_mode(0o777)).unwrap();
    folder
}

/// Returns once `cat` has passed on `word`.
fn echo(cat: &mut Running, word: &str) {
    cat.child.stdin.as_ref().unwrap().write_all(format!("{word}\n").as_bytes()).unwrap();
    cat.line_with(word);
}

fn finish(client: &mut Running) -> Option<i32> {
    client.child.stdin = None;
    client.wait().code()
}

/// A message with any header and body, as no client would write it.
fn message(release: u32, len: usize, body: &[u8]) -> Vec<u8> {
    [b"\x89TRCD\r\n\x1a", &release.to_le_bytes()[..], &(len as u32).to_le_bytes(), body].concat()
}

/// `changes` replace fields of a plain request, or of what it asks to be captured.
fn request(pid: u32, changes: &Value) -> Vec<u8> {
    let mut trace = json!({"pids": [pid], "launched": false, "clock_zero": 0, "task_layouts": [],
        "awaits_more": false, "capture": CaptureSpec { string_limit: 32, ..CaptureSpec::default() }});
    for (key, value) in changes.as_object().unwrap() {
        let owner = if trace.get(key).is_some() { &mut trace } else { &mut trace["capture"] };
        owner[key] = value.clone();
    }
    let body = json!({ "trace": trace }).to_string();
    message(RELEASE, body.len(), body.as_bytes())
}

fn answer(mut socket: &UnixStream) -> Value {
    let mut header = [0; 16];
    socket.read_exact(&mut header).unwrap();
    let len = u32::from_le_bytes(*header.last_chunk().unwrap());
    serde_json::from_reader(socket.take(len.into())).unwrap()
}
