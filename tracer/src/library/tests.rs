use std::io::{Cursor, ErrorKind};

use super::*;

fn stored(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/recordings/{name}.trec", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn open(bytes: &[u8]) -> Result<Recording, Error> {
    Recording::from_reader(Cursor::new(bytes.to_vec()))
}

/// The recorded shell runs a program whose thread `deep` overflows its stack, and then exits with 3.
#[test]
fn events_and_findings_tell_what_the_program_did() {
    let events: Vec<_> = open(&stored("v2-launch")).unwrap().events().map(Result::unwrap).collect();
    let is_segv =
        |event: &&Event| matches!(&event.kind, EventKind::Signal { name } if name == "SIGSEGV");
    let segv = events.iter().find(is_segv).unwrap();
    assert_eq!((segv.thread.as_deref(), segv.role.as_deref()), (Some("deep"), Some("guard")));
    assert!(segv.json().starts_with(r#"{"type":"signal""#) && segv.json().ends_with('}'));
    assert!(
        events.iter().any(|event| event.kind == EventKind::Exit { status: Some(3), signal: None })
    );

    let report = open(&stored("v2-launch")).unwrap().report().unwrap();
    let finding = &report.findings[0];
    assert_eq!((&*finding.kind, finding.severity), ("stack-overflow", Severity::Fault));
    assert_eq!(finding.tids, [segv.tid.unwrap()]);
    assert!(report.complete && report.json().contains(r#""threads":["#));
}

#[test]
fn every_format_is_read_to_its_end() {
    for name in ["v1-launch", "v1-attach", "v1-dump", "v2-attach", "v2-dump", "aarch64"] {
        let events: Result<Vec<_>, _> = open(&stored(name)).unwrap().events().collect();
        assert!(!events.unwrap().is_empty(), "{name}");
        assert!(open(&stored(name)).unwrap().report().unwrap().complete, "{name}");
    }
}

#[test]
fn a_cut_recording_gives_what_it_has_and_then_says_so() {
    let bytes = stored("v2-launch");
    let cut = &bytes[..bytes.len() - 1];
    let mut events: Vec<_> = open(cut).unwrap().events().collect();
    assert!(matches!(events.pop(), Some(Err(Error::Incomplete))));
    assert!(!events.is_empty() && events.iter().all(Result::is_ok));
    assert!(!open(cut).unwrap().report().unwrap().complete);
}

#[test]
fn each_bad_input_has_its_error() {
    let newer = [&tracer_recording::MAGIC[..], &99u32.to_le_bytes()].concat();
    assert!(matches!(open(&newer), Err(Error::NewerFormat { version: 99 })));
    assert!(matches!(open(&newer[..5]), Err(Error::Incomplete)));
    assert!(matches!(open(b""), Err(Error::NotARecording)));
    let kind_of = |path| match Recording::open(path) {
        Err(Error::Io(error)) => error.kind(),
        other => panic!("{other:?}"),
    };
    assert_eq!(
        (kind_of("/no/such/file"), kind_of("/")),
        (ErrorKind::NotFound, ErrorKind::IsADirectory)
    );
}
