//! The exported page, in a real browser.

mod pins;
mod viewer;

use serde_json::json;

use crate::support::{Browser, HOSTILE_NAMES, Json, Recording, Tracer, fixture, target};

impl Browser {
    /// `x` and `y` are from the timeline's corner. `modifiers` are the protocol's: 8 is Shift.
    fn mouse(&mut self, action: &str, (x, y): (f64, f64), modifiers: u8) {
        let corner = self.eval("canvas.scrollIntoView(), canvas.getBoundingClientRect().toJSON()");
        let [x, y] = [("x", x), ("y", y)].map(|(key, by)| corner[key].as_f64().unwrap() + by);
        let button = if action == "mouseMoved" && modifiers == 0 { "none" } else { "left" };
        let event =
            json!({ "type": action, "x": x, "y": y, "modifiers": modifiers, "button": button });
        self.ask("Input.dispatchMouseEvent", event);
    }

    /// The details shown at `x` in a thread's row, in a timeline that is not compact.
    fn point_at(&mut self, x: f64, row: usize) -> String {
        self.mouse("mouseMoved", (x, 32.0 + 34.0 * row as f64), 0);
        self.text("tip")
    }

    /// How many pixels of the timeline have the colour of this CSS variable.
    fn pixels(&mut self, color: &str) -> u64 {
        self.text("window");
        self.eval(&format!(
            "(() => {{
                const hex = getComputedStyle(canvas).getPropertyValue('--{color}').slice(1);
                const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext('2d');
                copy.drawImage(canvas, 0, 0);
                const rgba = new DataView(copy.getImageData(0, 0, canvas.width, canvas.height).data.buffer);
                let count = 0;
                for (let at = 0; at < rgba.byteLength; at += 4) count += rgba.getUint32(at) === parseInt(hex + 'ff', 16);
                return count;
            }})()"
        ))
        .int()
    }
}

#[test]
fn a_deadlock_is_told_drawn_and_explained_in_light_and_dark() {
    require!(ebpf);
    require!(tool "chromium");
    let run =
        Tracer::ebpf("").run(&["export", "--format", "html"], [target("deadlock"), "2".into()]);
    let mut page = Browser::open(&run.output);
    assert!(page.text("findings").starts_with("Show"), "{}", page.text("findings"));
    assert!(page.text("findings").contains("Deadlock"));
    assert!(page.text("locks").contains("mutex"));
    assert!(page.text("spaces").contains("alt-stack"));
    assert!(page.text("histograms").contains("median"));
    assert_eq!(page.text("limits"), "");

    let mut backgrounds = Vec::new();
    for scheme in ["light", "dark"] {
        let features = json!([{ "name": "prefers-color-scheme", "value": scheme }]);
        page.ask("Emulation.setEmulatedMedia", json!({ "features": features }));
        assert!(page.pixels("lock") > 2000, "{scheme}");
        backgrounds.push(page.eval("getComputedStyle(document.body).backgroundColor"));
    }
    assert_ne!(backgrounds[0], backgrounds[1]);

    let tips: Vec<_> = (0..4).map(|row| page.point_at(900.0, row)).collect();
    assert!(tips[0].contains("blocked: join") && tips[0].contains("futex(0x"), "{tips:?}");
    assert_eq!(tips.iter().filter(|tip| tip.contains("blocked on a lock: mutex")).count(), 2);

    assert_eq!(tips.iter().filter(|tip| tip.contains("Kept waiting by")).count(), 3, "{tips:?}");

    let whole = page.text("window");
    for (action, x) in [("mousePressed", 400.0), ("mouseMoved", 500.0), ("mouseReleased", 500.0)] {
        page.mouse(action, (x, 40.0), 8);
    }
    assert_ne!(page.text("window"), whole);
    page.eval("document.getElementById('zoom-all').click()");
    assert_eq!(page.text("window"), whole);
    page.assert_quiet();
}

#[test]
fn hostile_names_stay_text() {
    require!(ebpf);
    require!(tool "chromium");
    let argument = "<!--<script></script><img src=x onerror=console.log(1)>@@style@@";
    let recording = Recording::of(fixture("hostile_names"), &["0", argument]);
    let mut page = Browser::open(&recording.export("html", "--no-redact"));
    assert!(page.text("command").ends_with(argument));
    let tips: Vec<_> = (1..=HOSTILE_NAMES.len()).map(|row| page.point_at(20.0, row)).collect();
    for name in HOSTILE_NAMES {
        assert!(tips.iter().any(|tip| tip.starts_with(&format!("{name}["))), "{name}: {tips:?}");
    }
    assert_eq!(page.eval("document.querySelectorAll('script, img').length"), 2);
    page.assert_quiet();
}

#[test]
fn a_cut_trace_says_so_first() {
    require!(ebpf);
    require!(tool "chromium");
    let recording = Recording::of(target("hello_thread"), &[]).cut();
    let mut page = Browser::open(&recording.export("html", ""));
    assert!(page.text("findings").starts_with("The trace is incomplete"));
    page.assert_quiet();
}

#[test]
fn past_its_budget_the_page_says_so_and_still_counts_every_call() {
    require!(ebpf);
    require!(tool "chromium");
    let tracer = Tracer::ebpf("--buffer-size 256M -e trace=getppid");
    let subject = [target("syscall_overhead"), "520000".into(), "getppid".into()];
    let mut page = Browser::open(&tracer.run(&["export", "--format", "html"], subject).output);
    assert!(page.text("facts").contains(" 0 lost"));
    assert!(page.text("limits").starts_with("Coarsened"));
    assert!(page.point_at(20.0, 0).contains("520,000 calls"), "{}", page.text("tip"));
    page.assert_quiet();
}
