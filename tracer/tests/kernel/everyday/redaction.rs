use super::*;

const SECRET: &str = "hunter2";

/// All its Records as they are stored, but not compressed.
fn expanded(recording: &[u8]) -> String {
    String::from_utf8_lossy(&expanded_bytes(recording)).into_owned()
}

fn expanded_bytes(recording: &[u8]) -> Vec<u8> {
    crate::support::Recording(recording.into()).expanded()
}

#[test]
fn no_byte_of_a_buffer_an_argument_or_the_environment_is_left() {
    let script = format!(
        "echo {SECRET} | cat; env | sort; /bin/echo {SECRET} >&2; sleep 0.2; {} caught_panic",
        planted().display()
    );
    for tracer in Tracer::each("-s 4000") {
        let tracer = tracer.env("PASSWORD", SECRET);
        let plain = tracer.record("sh", &["-c", &script]).output;
        assert!(
            expanded(&plain).contains(SECRET) && expanded(&plain).contains("the port is no number")
        );

        let later = Tracer::new("").replay(&["record", "--redact"], &plain);
        for run in [tracer.run(&["record", "--redact"], ["sh", "-c", &script]), later] {
            let left = expanded(&run.output);
            assert!(
                !left.contains(SECRET)
                    && !left.contains("the port is no number")
                    && left.contains("/bin/echo")
            );
            assert!(run.stderr.contains("What is left"), "{}", run.stderr);
            assert_blames(
                &Report::of(Tracer::new("").replay(&["report", "--json"], &run.output)),
                "panic",
                "parse_port",
            );
        }
        for format in ["text", "jsonl", "perfetto", "folded", "svg", "firefox"] {
            let run = Tracer::new("").replay(&["export", "--redact", "--format", format], &plain);
            assert!(
                run.status.success() && !String::from_utf8_lossy(&run.output).contains(SECRET),
                "{format}"
            );
        }
    }
}

#[test]
fn a_redacted_deadlock_is_still_proven() {
    for tracer in Tracer::each("--redact") {
        let recording = tracer.record(planted(), &["crossed_locks"]).output;
        let report = Report::of(Tracer::new("").replay(&["report", "--json"], &recording));
        assert_eq!(report.finding("deadlock")["proven"], true);
    }
}

const MARKER: &str = "Zq7Xw4Kj";

/// Whether any four bytes of the marker are there: as they lie in memory, or as a register is stored.
fn has_marker(bytes: &[u8]) -> bool {
    let word = u64::from_le_bytes(MARKER.as_bytes().try_into().unwrap());
    let in_groups_of_7 = |word: u64| (0..9).map(move |group| (word >> (7 * group)) as u8 | 0x80);
    let (whole, upper): (Vec<u8>, Vec<u8>) =
        (in_groups_of_7(word).collect(), in_groups_of_7(word << 32).skip(5).collect());
    let mut needles = MARKER.as_bytes().windows(4).chain([&whole[..5], &upper[..3]]);
    needles.any(|needle| memchr::memmem::find(bytes, needle).is_some())
}

fn assert_clean_and_useful(recording: &[u8]) {
    let left = expanded_bytes(recording);
    assert!(!has_marker(&left), "{}", Tracer::new("").replay(&[], recording).output.escape_ascii());
    let report = Report::of(Tracer::new("").replay(&["report", "--json"], recording)).json;
    let names: Vec<_> = report["threads"].list().iter().map(|it| it["name"].text()).collect();
    assert!(names.contains(&"leftovers") && names.contains(&"kept name"), "{names:?}");
    assert!(report["command"][0].text().ends_with("leftovers"), "{}", report["command"]);
}

#[test]
fn nor_of_a_title_an_unused_register_or_the_slack_of_a_struct() {
    let program = c_program("leftovers", "cc");
    for tracer in Tracer::each("-yy -Y --no-abbrev") {
        let plain = tracer.record(&program, &[MARKER]).output;
        assert!(has_marker(&expanded_bytes(&plain)));
        let redacted = Tracer::new("").replay(&["record", "--redact"], &plain).output;
        assert_clean_and_useful(&redacted);
        let text = String::from_utf8(Tracer::new("").replay(&[], &redacted).output).unwrap();
        assert!(text.contains("/dev/null/kept") && text.contains("127.0.0.1"), "{text}");
    }
}

#[test]
fn nor_when_the_title_was_written_before_the_trace() {
    require!(root);
    let mut program =
        Running::start(Command::new(c_program("leftovers", "cc")).args([MARKER, "linger"]));
    program.line_with("ready");
    let mut tracers = Tracer::each("--duration 300ms --redact");
    tracers.extend(
        crate::support::has_ebpf().then(|| Tracer::ebpf("--light --duration 300ms --redact")),
    );
    for tracer in tracers {
        assert_clean_and_useful(
            &tracer.run(&["record"], ["-p", &program.pid().to_string()]).output,
        );
    }
}

#[test]
fn a_page_has_no_data_unless_that_is_asked_for() {
    require!(tool "chromium");
    let script =
        format!("echo {MARKER} | cat; {} {MARKER}", c_program("leftovers", "cc").display());
    let plain =
        Tracer::new("--no-abbrev").env("PASSWORD", MARKER).record("sh", &["-c", &script]).output;
    for (options, is_redacted) in [("", true), ("--no-redact", false)] {
        let page = Tracer::new(options).replay(&["export", "--format", "html"], &plain).output;
        assert_eq!(has_marker(&page), !is_redacted, "{options}");
        let mut page = crate::support::Browser::open(&page);
        assert_eq!(page.eval("document.body.innerText.includes('--no-redact')"), is_redacted);
    }
}
