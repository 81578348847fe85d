//! pprof's `profile.proto`, gzipped. The messages have its names and field numbers.

use std::io::Write;

use anyhow::Result;
use flate2::write::GzEncoder;
use prost::Message;
use rustc_hash::FxHashMap;
use tracer_analysis::model::Frame;
use tracer_record::Nanos;
use tracer_record::escape::Escaped;

use super::{CUT, Stacks};

#[derive(Message)]
struct Profile {
    #[prost(message, required, tag = "1")]
    sample_type: ValueType,
    #[prost(message, repeated, tag = "2")]
    sample: Vec<Sample>,
    #[prost(message, repeated, tag = "4")]
    location: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    function: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    string_table: Vec<String>,
    #[prost(uint64, tag = "10")]
    duration_nanos: u64,
    #[prost(uint64, repeated, tag = "13")]
    comment: Vec<u64>,
}

#[derive(Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    r#type: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    /// Innermost first.
    #[prost(uint64, repeated, tag = "1")]
    location_id: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    value: Vec<u64>,
    #[prost(message, optional, tag = "3")]
    label: Option<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(uint64, tag = "1")]
    key: u64,
    #[prost(uint64, tag = "2")]
    str: u64,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(message, required, tag = "4")]
    line: Line,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function_id: u64,
    #[prost(uint32, tag = "2")]
    line: u32,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    filename: u64,
}

/// Gives each distinct string, function and location one entry.
#[derive(Default)]
struct Builder {
    profile: Profile,
    strings: FxHashMap<String, u64>,
    functions: FxHashMap<(u64, u64), u64>,
    locations: FxHashMap<(u64, u32), u64>,
}

impl Builder {
    fn string(&mut self, text: &str) -> u64 {
        let table = &mut self.profile.string_table;
        *self.strings.entry(text.into()).or_insert_with(|| {
            table.push(text.into());
            table.len() as u64 - 1
        })
    }

    fn location(&mut self, name: &str, file: &str, line: u32) -> u64 {
        let (name, filename) = (self.string(name), self.string(file));
        let Profile { function: functions, location: locations, .. } = &mut self.profile;
        let function_id = *self.functions.entry((name, filename)).or_insert_with(|| {
            let id = functions.len() as u64 + 1;
            functions.push(Function { id, name, filename });
            id
        });
        *self.locations.entry((function_id, line)).or_insert_with(|| {
            let id = locations.len() as u64 + 1;
            locations.push(Location { id, line: Line { function_id, line } });
            id
        })
    }

    fn label_frame(&mut self, name: &str) -> u64 {
        self.location(name, "", 0)
    }

    fn frame(&mut self, frame: &Frame) -> u64 {
        let file = Escaped(frame.file.as_deref().unwrap_or_default().as_bytes()).to_string();
        self.location(&frame.title(), &file, frame.line.unwrap_or(0))
    }
}

pub fn write_pprof(
    stacks: &Stacks,
    duration: Nanos,
    warnings: &[String],
    out: impl Write,
) -> Result<()> {
    let mut builder = Builder::default();
    // The format wants the first string to be empty.
    builder.string("");
    for row in &stacks.rows {
        let mut location_id: Vec<_> =
            row.leaf.iter().map(|leaf| builder.label_frame(leaf)).collect();
        location_id.extend(row.stack.frames.iter().map(|frame| builder.frame(frame)));
        location_id.extend(row.stack.is_cut.then(|| builder.label_frame(CUT)));
        let label = Some(Label { key: builder.string("thread"), str: builder.string(&row.thread) });
        builder.profile.sample.push(Sample { location_id, value: vec![row.amount], label });
    }
    if stacks.dropped > 0 {
        let location_id = vec![builder.label_frame("[dropped]")];
        builder.profile.sample.push(Sample {
            location_id,
            value: vec![stacks.dropped],
            label: None,
        });
    }
    let sample_type = ValueType {
        r#type: builder.string(stacks.weight.name()),
        unit: builder.string(stacks.weight.unit()),
    };
    let comment =
        warnings.iter().map(|warning| builder.string(&format!("warning: {warning}"))).collect();
    let profile = Profile { sample_type, comment, duration_nanos: duration, ..builder.profile };
    let mut gzip = GzEncoder::new(out, flate2::Compression::default());
    gzip.write_all(&profile.encode_to_vec())?;
    gzip.finish()?;
    Ok(())
}
