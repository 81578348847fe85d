//! Chromium, driven through its DevTools protocol on a pipe.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use super::Driver;
use crate::support::Json;

const FLAGS: &str = "--headless --remote-debugging-pipe --window-size=1400,2400 --disable-gpu \
    --disable-quic --no-first-run --disable-background-networking --disable-component-update \
    --disable-sync";

pub struct Chromium {
    child: Child,
    replies: BufReader<ChildStdout>,
    session: Option<String>,
    sent: u64,
    events: Vec<Value>,
}

impl Chromium {
    pub fn start(dir: &Path) -> Self {
        // It reads descriptor 3 and writes descriptor 4.
        let mut child = Command::new("sh")
            .args(["-c", r#"exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#, "sh"])
            .args(FLAGS.split_whitespace())
            .arg("--host-resolver-rules=MAP * ~NOTFOUND")
            .arg(format!("--user-data-dir={}/profile", dir.display()))
            .args(nix::unistd::Uid::effective().is_root().then_some("--no-sandbox"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let replies = BufReader::new(child.stdout.take().unwrap());
        let mut browser = Self { child, replies, session: None, sent: 0, events: Vec::new() };

        let mut target = browser.ask("Target.createTarget", json!({ "url": "about:blank" }));
        target["flatten"] = true.into();
        let attached = browser.ask("Target.attachToTarget", target);
        browser.session = Some(attached["sessionId"].text().into());
        for domain in ["Runtime", "Log", "Network", "Page"] {
            browser.ask(&format!("{domain}.enable"), json!({}));
        }
        browser
    }

    fn send(&mut self, method: &str, params: Value) -> std::io::Result<()> {
        self.sent += 1;
        let mut request = json!({ "id": self.sent, "method": method, "params": params });
        self.session.iter().for_each(|session| request["sessionId"] = session.as_str().into());
        self.child.stdin.as_ref().unwrap().write_all(format!("{request}\0").as_bytes())
    }
}

impl Driver for Chromium {
    fn ask(&mut self, method: &str, params: Value) -> Value {
        self.send(method, params).unwrap();
        loop {
            let mut bytes = Vec::new();
            self.replies.read_until(0, &mut bytes).unwrap();
            assert_eq!(bytes.pop(), Some(0), "Chromium ended during {method}");
            let mut message: Value = serde_json::from_slice(&bytes).unwrap();
            if message["id"] == self.sent {
                assert!(message["error"].is_null(), "{method}: {message}");
                return message["result"].take();
            }
            self.events.push(message);
        }
    }

    fn eval(&mut self, expression: &str) -> Value {
        let params =
            json!({ "expression": expression, "returnByValue": true, "awaitPromise": true });
        let mut reply = self.ask("Runtime.evaluate", params);
        assert!(reply["exceptionDetails"].is_null(), "{expression}: {reply}");
        reply["result"]["value"].take()
    }

    fn navigate(&mut self, url: &str) {
        self.ask("Page.navigate", json!({ "url": url }));
    }

    fn press(&mut self, key: &str) {
        let text = match key {
            "Enter" => "\r",
            _ if key.chars().count() == 1 => key,
            _ => "",
        };
        // Chromium moves the focus only for a Tab that has its code.
        let code = if key == "Tab" { 9 } else { 0 };
        for action in ["keyDown", "keyUp"] {
            let event =
                json!({ "type": action, "key": key, "text": text, "windowsVirtualKeyCode": code });
            self.ask("Input.dispatchKeyEvent", event);
        }
    }

    fn click(&mut self, x: f64, y: f64) {
        for action in ["mousePressed", "mouseReleased"] {
            let event =
                json!({ "type": action, "x": x, "y": y, "button": "left", "clickCount": 1 });
            self.ask("Input.dispatchMouseEvent", event);
        }
    }

    fn noise(&mut self, url: &str) -> Vec<Value> {
        let is_noise = |event: &&Value| match event["method"].as_str().unwrap_or_default() {
            "Runtime.exceptionThrown" | "Runtime.consoleAPICalled" | "Log.entryAdded" => true,
            "Network.requestWillBeSent" => event["params"]["request"]["url"] != url,
            _ => false,
        };
        self.events.iter().filter(is_noise).cloned().collect()
    }
}

impl Drop for Chromium {
    fn drop(&mut self) {
        self.session = None;
        if self.send("Browser.close", json!({})).is_err() {
            let _ = self.child.kill();
        }
        // It must not block on a full pipe, and has ended once it closes it.
        let _ = std::io::copy(&mut self.replies, &mut std::io::sink());
        let _ = self.child.wait();
    }
}
