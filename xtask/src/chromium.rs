//! Headless Chromium, for pictures of a page and for timing one.

use std::path::Path;
use std::process::{Command, Stdio};

const FLAGS: &str = "--headless --disable-gpu --hide-scrollbars --disable-quic --no-first-run \
    --disable-background-networking --disable-component-update --disable-sync";

/// `address` is a file in `folder`, with any `#` part.
pub fn command(folder: &Path, address: &str, (width, height): (u32, u32)) -> Command {
    let mut chromium = Command::new("chromium");
    chromium
        .args(FLAGS.split_whitespace())
        .args(nix::unistd::Uid::effective().is_root().then_some("--no-sandbox"))
        .arg(format!("--user-data-dir={}/chromium", folder.display()))
        .arg(format!("--window-size={width},{height}"))
        .arg(format!("file://{}/{address}", folder.display()))
        .stderr(Stdio::null());
    chromium
}
