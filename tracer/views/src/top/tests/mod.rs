//! Each screen, drawn from a recording. `INSTA_UPDATE=always cargo test` accepts a change.

mod script;

use std::time::Duration;

use insta::assert_snapshot;
use proptest::prelude::*;
use proptest::test_runner::TestRunner;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Color;
use script::{END, MILLI, Script};
use tracer_analysis::model::Trailing;
use tracer_record::{Fact, Record, RecordBuf, Sink, Source};
use tracer_recording::{FlightRecorder, Reader};

use super::*;
use crate::CallStyle;

const NAMES: [&[u8]; 5] = [b"worker-0", b"worker-1", b"worker-2", b"spin-0", b"spin-1"];
const HOSTILE: [&[u8]; 5] = [
    b"\x1b[2J\x1b[31m",
    b"two\nlines",
    b"bad\xff\xc2\x9b",
    "線程線程線".as_bytes(),
    "e\u{301}\u{202e}x".as_bytes(),
];
const LEFT: &str = "\x1b[D";

fn replay(script: Script, sink: &mut dyn Sink) {
    Reader::new(&script.recording()[..], "script".into()).unwrap().run(sink).unwrap();
}

struct Session {
    app: App,
    publisher: Publisher,
    records: RecordBuf,
    played: usize,
}

impl Session {
    fn of(script: Script) -> Self {
        let (link, mut records) = (Link::new(), RecordBuf::default());
        replay(script, &mut records);
        let publisher =
            Publisher::new(Feed::new(0, CallStyle::default()), link.clone(), Duration::MAX);
        let app = App::new(link, Origin::Launched, Arrangement::default(), true);
        let mut session = Self { app, publisher, records, played: 0 };
        session.play_to(1000 * MILLI).play_to(2200 * MILLI);
        session
    }

    fn new() -> Self {
        Self::of(Script::new(NAMES))
    }

    fn play_to(&mut self, until: Nanos) -> &mut Self {
        let mut records = self.records.records();
        for _ in 0..self.played {
            records.advance();
        }
        while let Some(record) =
            records.advance().map(Result::unwrap).filter(|record| record.ts <= until)
        {
            self.publisher.feed.record(record).unwrap();
            self.played += 1;
        }
        self.publisher.hurry();
        self.press("")
    }

    /// With a drawing before each key, as on a terminal.
    fn press(&mut self, keys: &str) -> &mut Self {
        for key in keys::parse(keys.as_bytes()) {
            self.draw(80, 24);
            self.app.press(key);
        }
        let controls = self.app.link.take_controls();
        self.publisher.update(controls.paused, controls.focus);
        self.app.catch_up();
        self
    }

    fn draw(&mut self, width: u16, height: u16) -> Buffer {
        let mut buffer = Buffer::empty(Rect::new(0, 0, width, height));
        screen::draw(&mut self.app, &mut buffer);
        buffer
    }

    fn text_at(&mut self, width: u16, height: u16) -> String {
        let buffer = self.draw(width, height);
        let line = |cells: &[ratatui::buffer::Cell]| {
            cells.iter().map(|cell| cell.symbol()).collect::<String>().trim_end().to_owned() + "\n"
        };
        buffer.content.chunks(width.into()).map(line).collect()
    }

    fn text(&mut self) -> String {
        self.text_at(80, 24)
    }

    fn names(&self) -> Vec<&str> {
        self.app.threads.rows.iter().map(|row| &*row.name).collect()
    }
}

#[test]
fn each_screen() {
    for (name, keys) in [
        ("threads", ""),
        ("groups", "g"),
        ("timeline", "2+++"),
        ("switches", "2j,,,++++++++++++"),
        ("cpus", "c+++++++"),
        ("detail", "j\r"),
        ("locks", "3"),
        ("memory", "4"),
        ("findings", "5"),
        ("help", "?"),
    ] {
        assert_snapshot!(name, Session::new().press(keys).text());
    }
    assert_snapshot!("wide", Session::new().text_at(120, 24));
}

#[test]
fn tasks_alone_and_by_future() {
    let mut session = Session::of(Script::new(NAMES).with_tasks());
    assert_snapshot!("tasks", session.press("8").text());
    assert_snapshot!("futures", session.press("g").text());
}

#[test]
fn output_and_hostile_names_are_text() {
    let mut session = Session::of(Script::new(HOSTILE));
    assert_snapshot!("hostile", session.text());
    session.app.link.print(b"\x1b[32mready\x1b[0m\r\n\x1b[2J\x1b]0;title\x07\n");
    assert_snapshot!("output", session.press("6").text_at(80, 8));
}

#[test]
fn the_last_state_has_figures_for_the_whole_trace() {
    let mut session = Session::new();
    session.app.link.set_stage(Stage::Over("trace stopped".into()));
    assert_snapshot!("over", session.play_to(END).text());
}

fn lossy() -> Script {
    let mut script = Script::new(NAMES);
    script.add(Record::global(1500 * MILLI, Fact::Lost { count: 77, vital: false }));
    script
}

#[test]
fn loss_is_in_the_header_and_leaves_lanes_unknown() {
    assert_snapshot!("loss", Session::of(lossy()).text());
}

#[test]
fn batch_prints_each_interval_and_the_whole() {
    let mut out = Vec::new();
    let feed = Feed::new(0, CallStyle::default());
    replay(lossy(), &mut Batch::new(&mut out, feed, Arrangement::default(), SECOND));
    assert_snapshot!("batch", String::from_utf8(out).unwrap());
}

#[test]
fn a_saved_window_begins_where_it_does_and_knows_its_sleepers() {
    let (mut recorder, mut saved) = (FlightRecorder::<Trailing>::new(4096), Vec::new());
    replay(Script::new(NAMES), &mut recorder);
    recorder.save(&mut saved).unwrap();
    let mut feed = Feed::new(0, CallStyle::default());
    Reader::new(&saved[..], "saved".into()).unwrap().run(&mut feed).unwrap();
    let timeline = feed.frame().timeline;
    assert!((1..END).contains(&timeline.start), "{}", timeline.start);
    assert_eq!(timeline.threads[0].shares(&(timeline.start..END)), [0, 0, 0, END - timeline.start]);
}

#[test]
fn rows_are_sorted_filtered_and_grouped() {
    assert_eq!(Session::new().press("s").names()[0], "spin-0");
    assert_eq!(Session::new().press("ss").names()[..2], ["spin-1", "spin-0"]);
    assert_eq!(Session::new().press("sr").names()[0], "server");
    assert_eq!(Session::new().press("/SPIN\r").names(), ["spin-0", "spin-1"]);
    assert_eq!(Session::new().press("/*-1\r").names(), ["worker-1", "spin-1"]);
    assert_eq!(Session::new().press("/join\r").names(), ["server"]);
    assert_eq!(Session::new().press("/q\r\x1b").names().len(), 6);
    assert_eq!(Session::new().press("gg").names(), ["server[100]"]);
    assert_eq!(Session::new().press("gjj\r").names(), ["spin-0", "spin-1"]);
}

#[test]
fn a_pause_holds_the_frame_and_its_events() {
    let mut session = Session::new();
    let before = session.press("j ").press("\r").text();
    assert_eq!(session.press("\r").play_to(2350 * MILLI).press("\r").text(), before);
    assert!(session.press(" ").text().contains("2.3 s  live"));
    assert!(session.press("\r").press(LEFT).text().contains("PAUSED"));
}

#[test]
fn no_color_changes_nothing_else() {
    let mut session = Session::new();
    let is_plain = |buffer: Buffer| {
        buffer.content.iter().all(|cell| (cell.fg, cell.bg) == (Color::Reset, Color::Reset))
    };
    let text = session.text();
    assert!(!is_plain(session.draw(80, 24)));
    session.app.has_color = false;
    assert!(is_plain(session.draw(80, 24)));
    assert_eq!(session.text(), text);
}

#[test]
fn any_keys_at_any_size_draw_only_text() {
    let keys = "12345678?\t\r\x1b jkhlHL,.+-fpcsSrga/[]<>".chars().map(String::from);
    let keys: Vec<_> =
        keys.chain(["\x1b[F", "\x1b[H", "\x1b[5~", "\x1b[6~"].map(String::from)).collect();
    let size = prop_oneof![(0..4u16, 0..8u16), (1..130u16, 1..30u16)];
    let steps = prop::collection::vec((prop::sample::select(keys), size), 40);

    let check = |steps: Vec<(String, (u16, u16))>| {
        let mut session = Session::of(Script::new(HOSTILE).with_tasks());
        for (key, (width, height)) in steps {
            let buffer = session.press(&key).draw(width, height);
            prop_assert!(
                buffer.content.iter().all(|cell| !cell.symbol().contains(char::is_control))
            );
        }
        Ok(())
    };
    TestRunner::new(ProptestConfig::with_cases(24)).run(&steps, check).unwrap();
}
