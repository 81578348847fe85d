//! Finding things on the page, pointing at them and sharing them.

use std::fs;

use serde_json::json;

use crate::support::{Browser, Folder, Json, Recording, Run, eventually, target};

impl Browser {
    /// Replaces what the search box holds, and returns what the page says of it.
    fn search(&mut self, query: &str) -> String {
        self.eval("document.activeElement.blur()");
        self.press("/");
        self.eval("document.activeElement.select()");
        self.type_text(query);
        self.text("matches")
    }

    /// Some parts follow a change only once the view has come to rest.
    fn wait_for(&mut self, id: &str, holds: impl Fn(&str) -> bool) -> String {
        eventually(id, || Some(self.text(id)).filter(|text| holds(text)))
    }

    fn choose(&mut self, id: &str, value: &str) {
        let menu = format!("document.getElementById('{id}')");
        self.eval(&format!("({menu}.value = '{value}', {menu}.dispatchEvent(new Event('input')))"));
    }
}

fn search_pin_and_share_by_keyboard(open: fn(&[u8]) -> Browser) {
    let long = format!("/{}needle-c.txt", "folder/".repeat(100));
    let script = format!("cat /needle-a.txt /needle-b.txt 2>/dev/null; test -e {long}; :");
    let mut page = open(&Recording::of("sh", &["-c", &script]).export("html", ""));
    let whole = page.text("window");

    assert_eq!(page.search("no-such-thing"), "Nothing matches “no-such-thing”.");
    assert!(page.search("OPENAT").contains("matches in 2 lanes"));
    assert_eq!(page.search("openat needle"), "2 matches in 1 lane.");
    for (name, place) in [("a", "1 of 2"), ("b", "2 of 2"), ("a", "1 of 2")] {
        page.press("Enter");
        assert!(
            page.text("details").contains(&format!("\"/needle-{name}.txt\"")),
            "{}",
            page.text("details")
        );
        assert!(page.text("matches").starts_with(place));
    }
    let details = page.text("details");
    let tid = details.split(['[', ']']).nth(1).unwrap().to_owned();

    // The address follows a run of changes a moment after the last.
    let shared = page.eval("new Promise((done) => setTimeout(() => done(location.hash), 200))");
    let shared = shared.text();
    page.load(shared);
    assert_eq!(page.text("details"), details);
    assert!(shared.contains("q=openat+needle") && page.text("window") != whole, "{shared}");

    page.eval("document.getElementById('scroller').focus()");
    page.press("ArrowRight");
    assert_ne!(page.text("details"), details);
    page.press("ArrowLeft");
    assert_eq!(page.text("details"), details);
    page.press("Escape");
    assert_eq!(page.eval("new Promise((done) => requestAnimationFrame(done)).then(() => document.getElementById('details').hidden)"), true);

    assert_eq!(page.search(&format!("openat needle-a {}]", &tid[1..])), "1 match in 1 lane.");
    page.search("ENOENT needle-c.txt");
    page.press("Enter");
    assert!(page.text("details").contains("folder/needle-c.txt\""), "{}", page.text("details"));
    page.assert_quiet();
}

fn follow_a_finding_and_come_back(open: fn(&[u8]) -> Browser) {
    let mut page = open(&Recording::stored("sleep_under_lock").export("html", ""));
    let whole = page.text("window");
    page.press("w");
    let zoomed = page.text("window");
    assert_ne!(zoomed, whole);

    page.press("Tab");
    page.press("Enter");
    assert!(page.text("details").contains("refresh_cache"), "{}", page.text("details"));
    assert!(![&whole, &zoomed].contains(&&page.text("window")));
    page.press("ArrowDown");
    let details = page.text("details");
    assert!(
        details.contains("on a lock") && details.contains("Kept waiting by worker-0"),
        "{details}"
    );

    page.load("");
    for (table, row) in [("locks", "mutex"), ("slowest", "futex (mutex)")] {
        page.click(&format!("#{table} button"), row);
        assert!(
            page.text("details").contains("blocked on a lock"),
            "{table}: {}",
            page.text("details")
        );
        page.eval("history.back()");
        page.wait_for("window", |window| window == whole);
    }
    page.assert_quiet();
}

#[test]
fn chromium_can_search_pin_and_share() {
    require!(ebpf);
    require!(tool "chromium");
    search_pin_and_share_by_keyboard(Browser::open);
    follow_a_finding_and_come_back(Browser::open);
}

#[test]
fn so_can_firefox() {
    require!(ebpf);
    require!(tool "firefox-esr");
    search_pin_and_share_by_keyboard(Browser::open_in_firefox);
    follow_a_finding_and_come_back(Browser::open_in_firefox);
}

#[test]
fn the_flame_graph_follows_the_weight_the_lanes_and_the_time() {
    require!(tool "chromium");
    let recording = Recording::stored("sleep_under_lock");
    let mut page = Browser::open(&recording.export("html", ""));
    page.choose("weight", "blocked");
    assert!(
        page.text("flame").contains("refresh_cache")
            && page.text("flame").contains("[blocked: mutex]")
    );
    let folded = String::from_utf8(recording.export("folded", "--weight blocked")).unwrap();
    let total: f64 =
        folded.lines().map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum();
    assert!(
        page.text("flame-facts").starts_with(&format!("{} s", (total / 1e8).round() / 10.0)),
        "{total}"
    );

    page.search("worker-1[");
    page.eval("document.activeElement.blur()");
    page.click("#flame button", "[blocked: mutex]");
    assert!(!page.text("flame").contains("refresh_cache"), "{}", page.text("flame"));
    page.load("#weight=blocked&from=0&to=1000");
    assert!(!page.text("flame").contains("refresh_cache"));
    page.assert_quiet();
}

#[test]
fn a_task_leads_to_its_stall_and_its_stack() {
    require!(tool "chromium");
    let mut page = Browser::open(&Recording::stored("sleep_in_task").export("html", ""));
    assert!(!page.text("findings").contains('`'));
    page.click("#futures button", "");
    assert!(page.text("window").contains("1 task"), "{}", page.text("window"));
    page.choose("weight", "blocked");
    page.wait_for("flame", |flame| flame.contains("back_off"));
    page.assert_quiet();
}

#[test]
fn filters_stacks_processes_and_a_baseline_are_shown() {
    require!(ebpf);
    require!(tool "chromium");
    let folder = Folder::new();
    fs::write(folder.path().join("old.trec"), Recording::of("sh", &["-c", "sh -c :"]).0).unwrap();
    let line = "tracer export --no-redact -o page.html -k -e trace=chdir,mmap -Z --baseline old.trec sh -c";
    let script = "sh -c 'sleep 0.01; :'; for _ in $(seq 200); do cd /nonesuch; done 2>/dev/null; :";
    assert!(Run::of(folder.command(line).arg(script)).status.success());
    let mut page = Browser::open(folder.read("page.html").as_bytes());

    let filters = page.text("filters");
    assert!(
        filters.contains("only chdir, mmap") && filters.contains("only failed ones"),
        "{filters}"
    );
    assert!(page.text("changes").contains("calls of chdir\t0\t200"), "{}", page.text("changes"));
    let indents = page.eval("[...document.querySelectorAll('.process')].map((it) => [it.innerText.slice(0, 5), it.style.paddingLeft])");
    assert_eq!(indents.list()[1..3], [json!(["sh -c", "1.2em"]), json!(["sleep", "2.4em"])]);
    page.search("nonesuch");
    page.press("Enter");
    assert!(page.text("details").contains("chdir(\"/nonesuch\")"), "{}", page.text("details"));
    assert!(page.eval("document.querySelectorAll('#details .stack li').length").int() > 1);
    page.assert_quiet();
}

#[test]
fn a_narrow_screen_cuts_nothing_and_live_stacks_have_a_column() {
    require!(ebpf);
    require!(tool "chromium");
    let recording = Recording::of(target("cost"), &["300"]);
    let mut page = Browser::open(&recording.export("html", ""));
    let spaces = page.text("spaces");
    assert!(spaces.contains("with 301 threads") && spaces.contains("\nstack\t600 MiB"), "{spaces}");
    let anon = spaces.lines().find(|line| line.starts_with("anon\t")).unwrap_or_default();
    assert!(!anon.contains("MiB"), "{anon}");

    let phone = json!({ "width": 400, "height": 800, "deviceScaleFactor": 1, "mobile": false });
    page.ask("Emulation.setDeviceMetricsOverride", phone);
    page.text("window");
    let too_wide = "[...document.querySelectorAll('body *')].filter((it) => it.getBoundingClientRect().right > innerWidth)";
    assert_eq!(page.eval(&format!("{too_wide}.map((it) => it.outerHTML.slice(0, 80))")), json!([]));

    page.ask("Emulation.setTouchEmulationEnabled", json!({ "enabled": true }));
    let corner = page.eval("(canvas.scrollIntoView(), canvas.getBoundingClientRect().toJSON())");
    let point = json!([{ "x": 200, "y": corner["y"].as_f64().unwrap() + 30.0 }]);
    for (action, points) in [("touchStart", point), ("touchEnd", json!([]))] {
        page.ask("Input.dispatchTouchEvent", json!({ "type": action, "touchPoints": points }));
    }
    page.wait_for("details", |details| details.contains("cost["));
    page.assert_quiet();
}
