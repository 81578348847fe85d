//! Every JSON field that a release writes is still written, with the same type.

use std::collections::BTreeSet;

use super::{Binary, releases};
use crate::support::{Folder, Json, Value, backends, target};

/// Such as `report.threads[].wait.age_ns: integer`.
type Fields = BTreeSet<String>;

fn add_fields(fields: &mut Fields, path: &str, value: &Value) {
    let kind = match value {
        // What is not known may be absent or null, so a null promises nothing.
        Value::Null => return,
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "float",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(items) => {
            for item in items {
                add_fields(fields, &format!("{path}[]"), item);
            }
            "array"
        }
        Value::Object(members) => {
            for (key, member) in members {
                // Which roles have pages in one sample is a result, and no field. The address space's
                // `by_role` has the same keys.
                let key = if path.ends_with("resident.by_role") { "ROLE" } else { key };
                add_fields(fields, &format!("{path}.{key}"), member);
            }
            "object"
        }
    };
    fields.insert(format!("{path}: {kind}"));
}

/// Of the JSON Lines and the reports that `reader` makes of these recordings.
fn fields_from(reader: &Binary, folder: &Folder, recordings: &[String]) -> Fields {
    let mut fields = Fields::new();
    for recording in recordings {
        for event in &reader.events_of(folder, recording).events {
            add_fields(&mut fields, event["type"].text(), event);
        }
        add_fields(&mut fields, "report", &reader.report_on(folder, recording).json);
    }
    fields
}

fn assert_none_is_missing(release: &Binary, theirs: &Fields, ours: &Fields) {
    let missing: Vec<_> = theirs.difference(ours).collect();
    assert!(missing.is_empty(), "{} writes these, and we do not: {missing:#?}", release.name);
}

#[test]
fn from_its_recordings() {
    for release in releases() {
        let folder = Folder::new();
        let recordings = release.record_samples(&folder);
        let theirs = fields_from(&release, &folder, &recordings);
        assert!(theirs.len() > 250, "{theirs:#?}");
        let ours = fields_from(&Binary::ours(), &folder, &recordings);
        assert_none_is_missing(&release, &theirs, &ours);
    }
}

/// A field could outlive its source: be read from an old recording, and be missing from a new one.
/// Here each binary makes its own, so only what does not depend on the scheduler can be compared.
#[test]
fn from_a_recording_of_our_own() {
    const PREFIXES: [&str; 11] = [
        "header",
        "footer",
        "syscall",
        "spawn",
        "exec",
        "exit",
        "rename",
        "report.regions",
        "report.limits",
        "report.syscalls",
        "report.findings",
    ];
    let program = target("overflow");
    for release in releases() {
        for backend in backends() {
            let [mut theirs, ours] = [&release, &Binary::ours()].map(|binary| {
                let folder = Folder::new();
                let line = format!("record --backend {backend} -k -o saved");
                binary.command(&folder, &line).arg(&program).output().unwrap();
                fields_from(binary, &folder, &["saved".into()])
            });
            theirs.retain(|field| PREFIXES.iter().any(|prefix| field.starts_with(prefix)));
            // Whether the abort finds the main thread already in its join is up to the scheduler too.
            theirs.remove("syscall.restart: string");
            assert!(theirs.len() > 50, "{theirs:#?}");
            assert_none_is_missing(&release, &theirs, &ours);
        }
    }
}
