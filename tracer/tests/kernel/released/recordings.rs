//! A release's recordings open whole, and tell of the same events.

use std::collections::BTreeSet;

use super::{Binary, releases};
use crate::support::{Folder, Json, Trace, Value};

/// These fields explain an event, and a later release may explain it better.
const EXPLANATIONS: [&str; 5] = ["note", "role", "region", "owner", "kind"];

/// The keys of a trace's events, each with the type of its event.
fn keys(trace: &Trace) -> BTreeSet<(&str, &str)> {
    let mut keys = BTreeSet::new();
    for event in &trace.events {
        for key in event.as_object().unwrap().keys() {
            keys.insert((event["type"].text(), key.as_str()));
        }
    }
    keys
}

/// Each event as text, with only the fields that are among `keys` and state what happened. Later
/// releases may add fields and types of event, and the footer's count of lines then grows.
fn facts(trace: &Trace, keys: &BTreeSet<(&str, &str)>) -> Vec<String> {
    let mut facts = Vec::new();
    for event in &trace.events {
        let kind = event["type"].text();
        let mut fields = event.as_object().unwrap().clone();
        fields.retain(|key, value| {
            keys.contains(&(kind, key))
                && !EXPLANATIONS.contains(&key.as_str())
                && (kind, key.as_str()) != ("footer", "events")
                && !value.is_null()
        });
        if !fields.is_empty() {
            facts.push(Value::Object(fields).to_string());
        }
    }
    facts
}

#[test]
fn they_read_whole_with_the_same_events() {
    for release in releases() {
        let folder = Folder::new();
        for file in release.record_samples(&folder) {
            let theirs = release.events_of(&folder, &file);
            let ours = Binary::ours().events_of(&folder, &file);
            assert!(theirs.events.len() > 50, "{file}");
            assert_eq!(ours.footer()["complete"], true, "{file}: {}", ours.run.stderr);

            let keys = keys(&theirs);
            let (expected, seen) = (facts(&theirs, &keys), facts(&ours, &keys));
            for (expected, seen) in expected.iter().zip(&seen) {
                assert_eq!(expected, seen, "{file}, as {} and we read it", release.name);
            }
            assert_eq!(expected.len(), seen.len(), "{file}");
        }
    }
}
