//! A page in headless Chromium, driven through its DevTools protocol on a pipe.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Json, eventually};

const FLAGS: &str = "--headless --remote-debugging-pipe --window-size=1400,2400 --disable-gpu \
    --disable-quic --no-first-run --disable-background-networking --disable-component-update \
    --disable-sync";

pub struct Browser {
    child: Child,
    replies: BufReader<ChildStdout>,
    session: Option<String>,
    sent: u64,
    events: Vec<Value>,
    dir: TempDir,
}

impl Browser {
    pub fn open(page: &[u8]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("page.html"), page).unwrap();
        // It reads descriptor 3 and writes descriptor 4.
        let mut child = Command::new("sh")
            .args(["-c", r#"exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#, "sh"])
            .args(FLAGS.split_whitespace())
            .arg("--host-resolver-rules=MAP * ~NOTFOUND")
            .arg(format!("--user-data-dir={}/profile", dir.path().display()))
            .args(nix::unistd::Uid::effective().is_root().then_some("--no-sandbox"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let replies = BufReader::new(child.stdout.take().unwrap());
        let mut browser = Self { child, replies, session: None, sent: 0, events: Vec::new(), dir };

        let mut target = browser.ask("Target.createTarget", json!({ "url": "about:blank" }));
        target["flatten"] = true.into();
        let attached = browser.ask("Target.attachToTarget", target);
        browser.session = Some(attached["sessionId"].text().into());
        for domain in ["Runtime", "Log", "Network", "Page"] {
            browser.ask(&format!("{domain}.enable"), json!({}));
        }
        browser.ask("Page.navigate", json!({ "url": browser.url() }));
        let has_loaded = "location.protocol == 'file:' && document.readyState == 'complete'";
        eventually("the page to load", || (browser.eval(has_loaded) == true).then_some(()));
        browser
    }

    fn url(&self) -> String {
        format!("file://{}/page.html", self.dir.path().display())
    }

    fn send(&mut self, method: &str, params: Value) -> std::io::Result<()> {
        self.sent += 1;
        let mut request = json!({ "id": self.sent, "method": method, "params": params });
        self.session.iter().for_each(|session| request["sessionId"] = session.as_str().into());
        self.child.stdin.as_ref().unwrap().write_all(format!("{request}\0").as_bytes())
    }

    pub fn ask(&mut self, method: &str, params: Value) -> Value {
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

    pub fn eval(&mut self, expression: &str) -> Value {
        let params =
            json!({ "expression": expression, "returnByValue": true, "awaitPromise": true });
        let mut reply = self.ask("Runtime.evaluate", params);
        assert!(reply["exceptionDetails"].is_null(), "{expression}: {reply}");
        reply["result"]["value"].take()
    }

    /// What an element reads as, once the page has drawn what it was asked to.
    pub fn text(&mut self, id: &str) -> String {
        let drawn =
            "new Promise(requestAnimationFrame).then(() => new Promise(requestAnimationFrame))";
        self.eval(&format!("{drawn}.then(() => document.getElementById('{id}').innerText)"))
            .text()
            .into()
    }

    /// Fails if the page has thrown, logged or asked for anything.
    pub fn assert_quiet(&self) {
        let of = |method: &'static str| {
            self.events.iter().filter(move |event| event["method"] == method)
        };
        let noise = ["Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded"];
        assert_eq!(noise.into_iter().flat_map(of).collect::<Vec<_>>(), Vec::<&Value>::new());
        let requests =
            of("Network.requestWillBeSent").map(|event| event["params"]["request"]["url"].text());
        assert_eq!(requests.collect::<Vec<_>>(), [self.url()]);
    }
}

impl Drop for Browser {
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
