//! What the page pins, and says of it, against what each program is known to do.

use serde_json::json;

use crate::support::{Browser, Json, Recording, Tracer, c_program, fixture};

/// A planted fault, the heading of its finding, and what the details must have once its button is pressed.
/// With nothing there, nothing may be pinned.
const PINS: [(&str, &str, &[&str]); 24] = [
    ("endless_recursion", "Stack overflow", &["SIG"]),
    ("null_pointer", "Crash", &["SIGSEGV"]),
    ("caught_panic", "Panic", &["write(2"]),
    ("crossed_locks", "Deadlock", &["blocked on a lock", "Kept waiting by", "transfer"]),
    (
        "crossed_async_locks",
        "Task deadlock",
        &["task ", "mutex 0x", "Kept waiting by task", "move_stock"],
    ),
    ("sender_kept", "Hang", &["blocked", "futex("]),
    ("forgotten_tasks", "Task leak", &[]),
    ("forgotten_threads", "Thread leak", &[]),
    ("forgotten_files", "Descriptor leak", &[]),
    ("unbounded_cache", "Memory growth", &[]),
    ("sleep_in_task", "Blocking in async", &["clock_nanosleep(", "back_off"]),
    ("computing_in_task", "Long poll", &["Sampled on a CPU", "render_page"]),
    ("sleep_under_lock", "Long hold", &["clock_nanosleep(", "refresh_cache"]),
    ("one_hot_lock", "Contention", &["blocked on a lock", "futex(", "append_entry"]),
    ("thread_for_each_job", "Oversubscription", &["runnable"]),
    ("collector_stops_all", "Stop the world", &["collect_garbage"]),
    ("unbuffered_writes", "Small io", &["write(", "write_rows"]),
    ("yield_loop", "Spinning", &["sched_yield(", "wait_until_ready"]),
    ("fresh_buffer_each_time", "Page faults", &["Sampled on a CPU", "fill_buffer"]),
    ("thread_for_each_request", "Thread churn", &["clone"]),
    ("noisy_neighbours", "Cpu starved", &["runnable"]),
    ("hot_function", "On cpu", &["Sampled on a CPU", "hash_password"]),
    ("signal_on_a_timer", "Periodic signals", &["SIG"]),
    ("nameless_threads", "Unnamed threads", &[]),
];

fn card(heading: &str) -> String {
    let cards = "[...document.querySelectorAll('.finding')]";
    format!("{cards}.find((it) => it.querySelector('h3').innerText.startsWith('{heading}'))")
}

impl Browser {
    fn has_finding(&mut self, heading: &str) -> bool {
        self.eval(&format!("Boolean({})", card(heading))) == true
    }

    /// Presses the button of the finding with this heading, and returns the details if any are shown.
    fn pinned_by(&mut self, heading: &str) -> Option<String> {
        self.eval(&format!("{}.querySelector('button').click()", card(heading)));
        let details = self.text("details");
        (self.eval("document.getElementById('details').hidden") == false).then_some(details)
    }
}

#[test]
fn each_kind_of_finding_pins_its_own_event() {
    require!(tool "chromium");
    let (mut page, mut wrong) = (Browser::open(b""), Vec::new());
    for (program, heading, parts) in PINS {
        page.replace(&Recording::stored(program).export("html", ""));
        if !page.has_finding(heading) {
            wrong.push((program, Some(page.text("findings"))));
            continue;
        }
        let details = page.pinned_by(heading);
        let is_right = match &details {
            Some(details) => !parts.is_empty() && parts.iter().all(|part| details.contains(part)),
            None => parts.is_empty(),
        };
        if !is_right {
            wrong.push((program, details));
        }
        page.assert_quiet();
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_pinned_call_has_no_stack_but_its_own() {
    require!(ebpf);
    require!(tool "chromium");
    let mut page =
        Browser::open(&Recording::of(c_program("alternating_calls", "cc"), &[]).export("html", ""));
    // Each of the two calls is made by a function of its own. The page's scripts are out of reach,
    // so this walks along the lane with the arrow key.
    page.load("#pin=0");
    let shown = page.eval(
        "(async () => {
            const pairs = [];
            for (let step = 0; step < 500; step++) {
                document.getElementById('scroller').dispatchEvent(new KeyboardEvent('keydown', { key: 'ArrowRight', bubbles: true }));
                await new Promise(requestAnimationFrame);
                const text = document.getElementById('details').innerText;
                pairs.push([/p(read|write)64\\(9/.exec(text)?.[1] ?? null, /by_(read|write)|between_calls/.exec(text)?.[0] ?? null]);
            }
            return pairs.filter(([call]) => call);
        })()",
    );
    assert!(shown.list().len() > 100, "{shown}");
    let with_stacks: Vec<_> = shown.list().iter().filter(|pair| !pair[1].is_null()).collect();
    assert!(!with_stacks.is_empty());
    assert!(with_stacks.iter().all(|pair| pair[1] == format!("by_{}", pair[0].text())), "{shown}");
}

/// Each is a waiter, who keeps it waiting, a start and an end.
fn arrows(page: &[u8]) -> Vec<[u64; 4]> {
    let (_, data) =
        str::from_utf8(page).unwrap().split_once(r#"type="application/json">"#).unwrap();
    let data: serde_json::Value =
        serde_json::from_str(data.split_once("</script>").unwrap().0).unwrap();
    serde_json::from_value(data["waits"].clone()).unwrap()
}

fn has_cycle(arrows: &[[u64; 4]]) -> bool {
    arrows.iter().any(|&[waiter, holder, now, _]| {
        let next = |&lane: &u64| {
            let is_its =
                |&&[from, _, start, end]: &&[u64; 4]| from == lane && (start..end).contains(&now);
            arrows.iter().find(is_its).map(|arrow| arrow[1])
        };
        std::iter::successors(Some(holder), next).take(8).any(|lane| lane == waiter)
    })
}

#[test]
fn arrows_close_a_cycle_only_in_a_deadlock() {
    let of = |program| arrows(&Recording::stored(program).export("html", ""));
    let contended = of("one_hot_lock");
    assert!(!contended.is_empty() && !has_cycle(&contended));
    assert!(has_cycle(&of("crossed_locks")));
}

#[test]
fn no_histogram_denies_the_waits_of_a_deadlock() {
    require!(ebpf);
    require!(tool "chromium");
    let run = Tracer::ebpf("--duration 2s")
        .run(&["export", "--format", "html"], [fixture("lock_scenes"), "twice".into()]);
    let mut page = Browser::open(&run.output);
    assert!(page.text("findings").contains("Deadlock"));
    let cards = "[...document.querySelectorAll('#histograms .card')]";
    assert_eq!(
        page.eval(&format!(
            "{cards}.filter((it) => !it.querySelector('table')).map((it) => it.innerText)"
        )),
        json!([])
    );
}
