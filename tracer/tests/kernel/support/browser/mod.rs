//! A page in a real, headless browser, used as a person would use it.

mod chromium;
mod firefox;

use serde_json::Value;
use tempfile::TempDir;

use super::{Json, eventually};
use chromium::Chromium;
use firefox::Firefox;

/// What differs between browsers.
trait Driver {
    fn navigate(&mut self, url: &str);
    /// Waits for the result if it is a promise.
    fn eval(&mut self, expression: &str) -> Value;
    /// A character, or a key's name such as `ArrowLeft`.
    fn press(&mut self, key: &str);
    /// At a place in the window.
    fn click(&mut self, x: f64, y: f64);
    /// What the page has thrown, logged or asked for, other than `url`.
    fn noise(&mut self, url: &str) -> Vec<Value>;
    /// Sends a command of the browser's own protocol.
    fn ask(&mut self, method: &str, params: Value) -> Value;
}

pub struct Browser {
    driver: Box<dyn Driver>,
    dir: TempDir,
}

impl Browser {
    pub fn open(page: &[u8]) -> Self {
        Self::start(page, |dir| Box::new(Chromium::start(dir.path())))
    }

    pub fn open_in_firefox(page: &[u8]) -> Self {
        Self::start(page, |dir| Box::new(Firefox::start(dir.path())))
    }

    fn start(page: &[u8], driver: impl FnOnce(&TempDir) -> Box<dyn Driver>) -> Self {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("page.html"), page).unwrap();
        let mut browser = Self { driver: driver(&dir), dir };
        browser.load("");
        browser
    }

    /// Shows another page, which is far quicker than starting another browser.
    pub fn replace(&mut self, page: &[u8]) {
        std::fs::write(self.dir.path().join("page.html"), page).unwrap();
        self.load("");
    }

    fn url(&self) -> String {
        format!("file://{}/page.html", self.dir.path().display())
    }

    /// Loads the page afresh, with `hash` at the end of its address.
    pub fn load(&mut self, hash: &str) {
        for (url, protocol) in [("about:blank".into(), "about:"), (self.url() + hash, "file:")] {
            self.driver.navigate(&url);
            let has_loaded =
                format!("location.protocol == '{protocol}' && document.readyState == 'complete'");
            eventually("the page to load", || (self.eval(&has_loaded) == true).then_some(()));
        }
    }

    pub fn ask(&mut self, method: &str, params: Value) -> Value {
        self.driver.ask(method, params)
    }

    pub fn eval(&mut self, expression: &str) -> Value {
        self.driver.eval(expression)
    }

    /// What an element reads as, once the page has drawn what it was asked to.
    pub fn text(&mut self, id: &str) -> String {
        let frame = "new Promise((done) => requestAnimationFrame(done))";
        let read = format!("document.getElementById('{id}').innerText");
        self.eval(&format!("{frame}.then(() => {frame}).then(() => {read})")).text().into()
    }

    pub fn press(&mut self, key: &str) {
        self.driver.press(key);
    }

    pub fn type_text(&mut self, text: &str) {
        text.chars().for_each(|letter| self.press(&letter.to_string()));
    }

    /// Clicks the first element that fits `selector` and has `text`.
    pub fn click(&mut self, selector: &str, text: &str) {
        let all = format!("[...document.querySelectorAll('{selector}')]");
        let place = self.eval(&format!(
            "[{all}.find((it) => it.innerText.includes('{text}'))].map((it) => \
             (it.scrollIntoView({{ block: 'center' }}), it.getBoundingClientRect().toJSON()))[0]"
        ));
        let middle =
            |from, size| place[from].as_f64().unwrap() + place[size].as_f64().unwrap() / 2.0;
        self.driver.click(middle("x", "width"), middle("y", "height"));
    }

    /// Fails if the page has thrown, logged or asked for anything.
    pub fn assert_quiet(&mut self) {
        let url = self.url();
        assert_eq!(self.driver.noise(&url), Vec::<Value>::new());
    }
}
