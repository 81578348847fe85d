//! Entry points for the fuzzers in `tracer/fuzz`. None may panic, whatever the bytes.

use std::io::sink;

use tracer_analysis::findings::Diagnosis;
use tracer_analysis::model::{Model, ModelOptions, Trailing};
use tracer_capture::holders;
use tracer_capture::protocol::{self, Ask};
use tracer_emulator::{Executable, Image, Loaded};
pub use tracer_heap::fuzz::census as heaps;
use tracer_record::{Decoder, Ending, Fact, Record, Sink, Snippets, Source, Sysno};
use tracer_recording::{FlightRecorder, Reader};
use tracer_symbols::LiveFrame;
use tracer_symbols::arch::CALLEE_SAVED;
use tracer_syscall::{
    Call, Constants, Decoded, Descriptions, DescriptorSet, Dumps, MAX_STRING_LIMIT, Notation, Style,
};
use tracer_views::report::Report;
use tracer_views::{
    CallStyle, CallSummary, Clock, Filter, Html, Jsonl, Outline, Palette, Perfetto, Precision,
    Table, Text, TextOptions, Timeline, Times,
};
use zerocopy::FromBytes;

use crate::daemon;

pub fn recording(bytes: &[u8]) {
    if let Ok(mut reader) = Reader::new(bytes, String::new()) {
        assert!(reader.run(&mut ()).is_ok());
    }
}

/// What a chunk holds once its checksums have passed, through the model and every view.
pub fn records(bytes: &[u8]) {
    let style =
        CallStyle { descriptors: Descriptions::ALL, names_tasks: true, ..CallStyle::default() };
    let (palette, filter) = (Palette::default(), Filter { faults: true, ..Filter::default() });
    let times = Times {
        clock: Some((Clock::TimeOfDay, Precision::Micros)),
        since_previous: Some(Precision::Nanos),
        durations: Some(Precision::Micros),
    };
    let options = TextOptions {
        style: style.clone(),
        times,
        stacks: true,
        callers: true,
        ..TextOptions::default()
    };
    let summary = CallSummary::new(sink(), Table::default());
    let streams = (Text::new(sink(), options), (Jsonl::new(sink(), style.clone(), true), summary));
    let timelines = (
        Timeline::new(Html::new(style.clone()), filter.clone(), 0),
        Timeline::new(Perfetto::new(sink(), style, true), filter, 0),
    );
    let mut model = Model::new(
        ModelOptions { gauges: true, thread_names: true, ..ModelOptions::report(0) }
            .with_timeline(),
        (timelines, streams),
    );
    let mut records = Decoder::new(bytes);
    while let Some(record) = records.advance() {
        if let Ok(record) = record
            && !matches!(record.fact, Fact::Finish(_))
        {
            assert!(model.record(record).is_ok());
        }
    }
    assert!(model.record(&Record::global(0, Fact::Finish(Ending::Cut))).is_ok());
    assert!(model.summarize(&mut FlightRecorder::<Trailing>::new(1 << 20)).is_ok());
    let diagnosis = Diagnosis::of(model.snapshot());
    let outline = Outline { diagnosis, comparison: None, filters: Vec::new(), is_redacted: false };
    assert!(model.view.0.0.painter().write(&outline, sink()).is_ok());
    let diagnosis = outline.diagnosis;
    let (report, mut page) = (
        Report {
            diagnosis: &diagnosis,
            only: &[],
            brief_with: None,
            comparison: None,
            by_name: false,
            all_rows: true,
            width: Some(80),
            palette,
        },
        Vec::new(),
    );
    assert!(report.write_json(sink()).is_ok() && report.write_text(&mut page).is_ok());
    assert!(!page.contains(&0x1b), "text from a recording acts on the terminal");
}

/// A number, six arguments and a result, and then captured memory.
pub fn decoders(bytes: &[u8]) {
    let Ok(([number, a, b, c, d, e, f, ret], memory)) = <[u64; 8]>::read_from_prefix(bytes) else {
        return;
    };
    let (nr, memory, mut decoded) =
        (Sysno::Native(number as u32 % 512), Snippets(memory), Decoded::default());
    // The number's other bits choose the style.
    let has = |bit: u32| number >> bit & 1 != 0;
    let style = Style {
        string_limit: if has(32) { MAX_STRING_LIMIT } else { 32 },
        descriptors: Descriptions::ALL,
        names_tasks: true,
        notation: Notation {
            constants: if has(33) { Constants::Both } else { Constants::Names },
            ..Notation::default()
        },
        is_unabridged: has(34),
        ..Style::default()
    };
    let all: DescriptorSet = "all".parse().unwrap_or_default();
    let dumps = Dumps { reads: all.clone(), writes: all };
    for exit in [None, Some((ret as i64, memory))] {
        let call = Call {
            nr,
            args: [a, b, c, d, e, f],
            entry: memory,
            exit,
            tampering: Default::default(),
        };
        decoded.fill(&call, style);
        let mut text = [decoded.arg_text(), decoded.result()].concat();
        dumps.write(&mut text, &call);
        assert!(text.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\n')));
    }
}

/// Six saved registers, and then bytes that serve as a function, its table of landing pads and its stack.
pub fn cleanups(bytes: &[u8]) {
    const START: u64 = 0x1000;
    let Ok((saved, rest)) = <[u16; CALLEE_SAVED.len()]>::read_from_prefix(bytes) else { return };
    let image = Image { segments: vec![(START, rest.into())] };
    let executable = Executable { code_start: START, code: rest.into(), ..Executable::default() };
    let mut code = Loaded::new(executable.into(), 0, &image);
    let frame = LiveFrame {
        pc: START + 1,
        resumes_at: START + 2,
        pushed_argument_bytes: 0,
        function: START,
        exception_table: Some(START),
        sp: START,
        saved: saved.map(|value| (value != 0).then_some(value.into())),
        is_in_system_library: false,
    };
    holders::releases(&mut code, &image, &[frame; 2], Some(START));
    holders::releases_ahead(&mut code, &image, &[frame; 2], None);
}

pub fn protocol(bytes: &[u8]) {
    for ask in [protocol::read(bytes), protocol::decode(bytes)] {
        if let Ok(Ask::Trace(trace)) = ask {
            let _ = daemon::request(&trace, 1 << 20)
                .map(|request| request.capture.plan(Sysno::Native(0)));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    #[test]
    fn what_the_fuzzers_found_stays_mended() {
        let targets = [
            ("recording", super::recording as fn(&[u8])),
            ("records", super::records),
            ("decoders", super::decoders),
            ("protocol", super::protocol),
            ("cleanups", super::cleanups),
        ];
        let mut inputs = 0;
        for (name, target) in targets {
            let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fuzzed").join(name);
            for input in std::fs::read_dir(dir).into_iter().flatten() {
                target(&std::fs::read(input.unwrap().path()).unwrap());
                inputs += 1;
            }
        }
        assert!(inputs > 0);
    }
}
