//! Firefox, driven through its Marionette protocol on loopback.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use super::Driver;
use crate::support::eventually;

/// Any free port, and no name that resolves.
const PREFERENCES: &str =
    r#"user_pref("marionette.port", 0); user_pref("network.dns.disabled", true);"#;
const COLLECT_ERRORS: &str = "void (window.errors = [], window.addEventListener('error', (error) => window.errors.push(error.message)))";

pub struct Firefox {
    child: Child,
    socket: BufReader<TcpStream>,
}

impl Firefox {
    pub fn start(dir: &Path) -> Self {
        let profile = dir.join("profile");
        fs::create_dir(&profile).unwrap();
        fs::write(profile.join("user.js"), PREFERENCES).unwrap();
        let child = Command::new("firefox-esr")
            .args([
                "--headless",
                "--marionette",
                "--no-remote",
                "--width=1400",
                "--height=1200",
                "--profile",
            ])
            .arg(&profile)
            .env("HOME", dir)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let port =
            || fs::read_to_string(profile.join("MarionetteActivePort")).ok()?.trim().parse().ok();
        let socket =
            TcpStream::connect((Ipv4Addr::LOCALHOST, eventually("Firefox to listen", port)))
                .unwrap();
        let mut firefox = Self { child, socket: BufReader::new(socket) };
        let _greeting = firefox.receive();
        firefox.ask("WebDriver:NewSession", json!({}));
        firefox
    }

    /// Each message is its length, a colon, and JSON.
    fn receive(&mut self) -> Value {
        let mut length = Vec::new();
        self.socket.read_until(b':', &mut length).unwrap();
        assert_eq!(length.pop(), Some(b':'), "Firefox has ended");
        let mut message = vec![0; str::from_utf8(&length).unwrap().parse().unwrap()];
        self.socket.read_exact(&mut message).unwrap();
        serde_json::from_slice(&message).unwrap()
    }

    fn send(&mut self, method: &str, params: Value) -> std::io::Result<()> {
        let command = json!([0, 1, method, params]).to_string();
        self.socket.get_mut().write_all(format!("{}:{command}", command.len()).as_bytes())
    }

    fn perform(&mut self, device: &str, actions: Value) {
        let source = json!({ "type": device, "id": device, "actions": actions });
        self.ask("WebDriver:PerformActions", json!({ "actions": [source] }));
    }
}

impl Driver for Firefox {
    fn ask(&mut self, method: &str, params: Value) -> Value {
        self.send(method, params).unwrap();
        let mut reply = self.receive();
        assert!(reply[2].is_null(), "{method}: {reply}");
        reply[3].take()
    }

    fn navigate(&mut self, url: &str) {
        self.ask("WebDriver:Navigate", json!({ "url": url }));
        self.eval(COLLECT_ERRORS);
    }

    fn eval(&mut self, expression: &str) -> Value {
        let params = json!({ "script": format!("return {expression}"), "args": [] });
        self.ask("WebDriver:ExecuteScript", params)["value"].take()
    }

    fn press(&mut self, key: &str) {
        let value = match key {
            "Tab" => "\u{e004}",
            "Enter" => "\u{e007}",
            "Escape" => "\u{e00c}",
            "ArrowLeft" => "\u{e012}",
            "ArrowUp" => "\u{e013}",
            "ArrowRight" => "\u{e014}",
            "ArrowDown" => "\u{e015}",
            letter => letter,
        };
        self.perform(
            "key",
            json!([{ "type": "keyDown", "value": value }, { "type": "keyUp", "value": value }]),
        );
    }

    fn click(&mut self, x: f64, y: f64) {
        let actions = json!([
            { "type": "pointerMove", "x": x.round() as i64, "y": y.round() as i64 },
            { "type": "pointerDown", "button": 0 },
            { "type": "pointerUp", "button": 0 },
        ]);
        self.perform("pointer", actions);
    }

    fn noise(&mut self, _: &str) -> Vec<Value> {
        let requests = "performance.getEntriesByType('resource').map((it) => it.name)";
        serde_json::from_value(self.eval(&format!("[...window.errors, ...{requests}]"))).unwrap()
    }
}

impl Drop for Firefox {
    fn drop(&mut self) {
        if self.send("Marionette:Quit", json!({ "flags": ["eForceQuit"] })).is_err() {
            let _ = self.child.kill();
        }
        let _ = self.child.wait();
    }
}
