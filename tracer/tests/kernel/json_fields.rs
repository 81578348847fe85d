//! Scripts are written against the JSON, so each field keeps its name and its type.
//!
//! The snapshot lists all that the stored recordings bring out. A line may be added to it, but none may go
//! or change without an upgrade step in the changelog.

use std::collections::BTreeSet;
use std::path::Path;

use crate::support::{Json, Recording, Value};

/// Adds a line such as `report.threads[].wait.age_ns: integer` for `value`, and for all that is in it.
fn add_fields(fields: &mut BTreeSet<String>, path: &str, value: &Value) {
    let kind = match value {
        // What is not known may be absent or null, so a null promises nothing.
        Value::Null => return,
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "float",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(items) => {
            let path = format!("{path}[]");
            return items.iter().for_each(|item| add_fields(fields, &path, item));
        }
        Value::Object(members) => {
            for (key, member) in members {
                // These keys are results, and no fields.
                let key = if path.ends_with("by_role") { "ROLE" } else { key };
                add_fields(fields, &format!("{path}.{key}"), member);
            }
            return;
        }
    };
    fields.insert(format!("{path}: {kind}"));
}

fn recordings_in(folder: &Path) -> impl Iterator<Item = Recording> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths
        .filter(|path| path.extension().is_some_and(|it| it == "trec"))
        .filter(|path| !path.to_string_lossy().ends_with("-healthy.trec"))
        .map(|path| Recording(std::fs::read(path).unwrap()))
}

#[test]
fn each_keeps_its_name_and_its_type() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/recordings");
    let mut fields = BTreeSet::new();
    for recording in recordings_in(&folder) {
        for event in &recording.events("--faults -k -y").events {
            add_fields(&mut fields, event["type"].text(), event);
        }
    }
    for recording in recordings_in(&folder).chain(recordings_in(&folder.join("planted"))) {
        add_fields(&mut fields, "report", &recording.report("--all").json);
    }
    let list = Vec::from_iter(fields).join("\n");
    insta::with_settings!({ snapshot_path => &folder, prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!("json-fields", list);
    });
}
