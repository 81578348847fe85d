use super::*;

const SECRET: &str = "hunter2";

/// All its Records as they are stored, but not compressed.
fn expanded(recording: &[u8]) -> String {
    const FILE_HEADER: usize = 12;
    const CHUNK_HEADER: usize = 28;
    let (mut rest, mut all) = (&recording[FILE_HEADER..], Vec::new());
    while let Some((header, after)) = rest.split_at_checked(CHUNK_HEADER) {
        let (stored, after) =
            after.split_at(u32::from_le_bytes(header[16..20].try_into().unwrap()) as usize);
        all.extend(zstd::decode_all(stored).unwrap());
        rest = after;
    }
    String::from_utf8_lossy(&all).into_owned()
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
