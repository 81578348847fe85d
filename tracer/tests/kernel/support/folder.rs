//! A scratch folder, and command lines that run in it.

use std::path::Path;
use std::process::Command;

pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// `line` is split at spaces, and the word `tracer` in it means ours.
    pub fn command(&self, line: &str) -> Command {
        let ours = super::programs::tracer();
        let mut words = line
            .split_whitespace()
            .map(|word| if word == "tracer" { ours } else { Path::new(word) });
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(self.path()).env_remove("SUDO_UID").env_remove("SUDO_GID");
        command.env("TRACER_SOCKET", super::NO_DAEMON);
        command
    }

    /// Puts the tracer here as `./tracer`, for users who may not enter the folder that it was built in.
    pub fn add_tracer(&self) {
        if std::fs::hard_link(super::programs::tracer(), self.path().join("tracer")).is_err() {
            // A copy made here could still be open in another test's fork, and then could not be run.
            assert!(self.command("install -t . tracer").status().unwrap().success());
        }
    }

    /// Empty if there is no such file yet.
    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path().join(name)).unwrap_or_default()
    }
}
