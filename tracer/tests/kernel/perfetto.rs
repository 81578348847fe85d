//! The Perfetto export, decoded with the schema in Perfetto's own Python package.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::process::Command;

use crate::support::{HOSTILE_NAMES, Json, Recording, Run, Trace, Tracer, Value, fixture, target};

/// Prints each packet as JSON, and fails on a field that the schema does not have.
const DECODE: &str = "
import json, sys
from google.protobuf.json_format import MessageToDict
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace
trace = Trace.FromString(open(sys.argv[1], 'rb').read())
size = trace.ByteSize()
trace.DiscardUnknownFields()
assert trace.ByteSize() == size, 'unknown fields'
for packet in trace.packet:
    print(json.dumps(MessageToDict(packet, preserving_proto_field_name=True)))
";
const NO_SCHEMA: &str = "python3 lacks Perfetto's schema: pip install perfetto protobuf";
/// No real tid is this high.
const STAND_INS: u64 = 1 << 22;

fn decode(file: &[u8]) -> Run {
    let path = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&path, file).unwrap();
    Run::of(Command::new("python3").args(["-c", DECODE]).arg(path.path()))
}

fn has_schema() -> bool {
    crate::support::has_tool("python3") && decode(b"").status.success()
}

/// Protobuf's JSON has 64-bit numbers as strings.
fn number(value: &Value) -> u64 {
    value.as_str().map_or_else(|| value.int(), |digits| digits.parse().unwrap())
}

struct Export {
    /// In order of time, as Perfetto takes them.
    packets: Vec<(u64, Value)>,
}

impl Export {
    /// Also checks what must hold of any export.
    fn of(recording: &Recording, options: &str) -> Self {
        let run = decode(&recording.export("perfetto", options));
        assert!(run.status.success(), "{}", run.stderr);
        let timed = |line| {
            let packet: Value = serde_json::from_str(line).unwrap();
            let times = [&packet["timestamp"], &packet["ftrace_events"]["event"][0]["timestamp"]];
            let ts = times.into_iter().find(|ts| !ts.is_null()).map_or(0, number);
            (ts, packet)
        };
        let mut export = Self { packets: run.stdout.lines().map(timed).collect() };
        export.packets.sort_by_key(|&(ts, _)| ts);
        export.slices_are_on_known_tracks_and_never_overlap();
        export.running();
        export
    }

    fn slices_are_on_known_tracks_and_never_overlap(&self) {
        let mut is_open = HashMap::new();
        for (_, packet) in &self.packets {
            if let Some(uuid) = packet["track_descriptor"].get("uuid") {
                is_open.entry(uuid).or_insert(false);
            }
            let Some(event) = packet.get("track_event") else { continue };
            let is_open =
                is_open.get_mut(&event["track_uuid"]).unwrap_or_else(|| panic!("{packet}"));
            if let Some(edge) = event["type"].text().strip_prefix("TYPE_SLICE_") {
                assert_eq!(*is_open, edge == "END", "{packet}");
                *is_open = !*is_open;
            }
        }
        assert!(!is_open.values().any(|&is_open| is_open));
    }

    fn all(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.packets.iter().filter_map(move |(_, packet)| packet.pointer(kind))
    }

    fn events(&self, category: &str) -> Vec<&Value> {
        self.all("/track_event").filter(|event| event["categories"][0] == category).collect()
    }

    /// Each thread's runs. A CPU passes from task to task with no gap, and never to the idle task.
    fn running(&self) -> BTreeMap<u64, Vec<(u64, u64)>> {
        let (mut on_cpu, mut runs) = (HashMap::new(), BTreeMap::<_, Vec<_>>::new());
        for (ts, packet) in &self.packets {
            let bundle = &packet["ftrace_events"];
            let Some(switch) = bundle["event"][0].get("sched_switch") else { continue };
            let (prev, next) = (switch["prev_pid"].int(), switch["next_pid"].int());
            assert!(prev != 0 && next != 0);
            let (tid, since) = on_cpu.insert(bundle["cpu"].int(), (next, *ts)).unwrap_or((prev, 0));
            assert_eq!(tid, prev, "{packet}");
            if prev < STAND_INS {
                runs.entry(prev).or_default().push((since, *ts));
            } else {
                assert!(since < *ts || since == 0, "one switch is written as two: {packet}");
            }
        }
        assert!(on_cpu.values().all(|&(tid, _)| tid > STAND_INS));
        runs
    }

    /// How many flows lead from an event of one category to one of the other.
    fn flows(&self, from: &str, to: &str) -> usize {
        let ids = |category, key| -> HashSet<_> {
            self.events(category).into_iter().filter_map(|event| event.get(key)).collect()
        };
        ids(from, "flow_ids").intersection(&ids(to, "terminating_flow_ids")).count()
    }

    fn counter(&self, name: &str) -> Vec<u64> {
        let track = self.all("/track_descriptor").find(|track| track["name"] == name).unwrap();
        let values = self.all("/track_event").filter(|event| event["track_uuid"] == track["uuid"]);
        values.map(|event| number(&event["counter_value"])).collect()
    }

    fn has_the_calls_of(&self, trace: &Trace) {
        let mut ours: Vec<_> = (self.events("syscall").into_iter())
            .map(|slice| (slice["name"].text(), detail(slice, "role"), detail(slice, "note")))
            .collect();
        let mut theirs: Vec<_> = (trace.of_type("syscall").into_iter())
            .map(|call| (call["name"].text(), call["role"].as_str(), call["note"].as_str()))
            .collect();
        ours.sort_unstable();
        theirs.sort_unstable();
        assert!(!ours.is_empty());
        assert_eq!(ours, theirs);
    }
}

fn detail<'a>(event: &'a Value, name: &str) -> Option<&'a str> {
    let details = event["debug_annotations"].as_array()?;
    details.iter().find(|detail| detail["name"] == name)?["string_value"].as_str()
}

#[test]
fn calls_runs_flows_and_counters_agree_with_the_events() {
    require!(ebpf);
    require!(has_schema(), NO_SCHEMA);
    let recording = Recording::of(target("oversub"), &["8", "20"]);
    let (export, trace) = (Export::of(&recording, ""), recording.events(""));
    export.has_the_calls_of(&trace);
    assert!(export.events("incomplete").is_empty());

    let runs = export.running();
    for spawn in trace.of_type("spawn") {
        let switches =
            trace.of_type("switch").into_iter().filter(|switch| switch["tid"] == spawn["child"]);
        let times: Vec<_> = switches.map(|switch| switch["ts"].int()).collect();
        // The last switch of all can come after the trace has ended.
        let whole: Vec<_> = times.chunks_exact(2).map(|run| (run[0], run[1])).collect();
        let exported = &runs[&spawn["child"].int()];
        assert!(exported.starts_with(&whole) && exported.len() == times.len().div_ceil(2));
        let mut wakings = export
            .all("/ftrace_events/event/0")
            .filter(|event| event["sched_waking"]["pid"] == spawn["child"]);
        assert_eq!(wakings.next().unwrap()["pid"], spawn["tid"]);
    }
    assert_eq!((trace.of_type("spawn").len(), export.flows("spawn", "spawn")), (8, 8));
    let joins = trace.calls("futex").into_iter().filter(|call| call["role"] == "join");
    assert_eq!(export.flows("syscall", "join"), joins.count());
    assert_eq!(export.flows("wake", "wake") * 2, export.events("wake").len());
    assert!(export.flows("wake", "wake") > 0);

    let threads = export.counter("live threads");
    assert_eq!((threads[0], threads.len(), threads.last()), (1, 18, Some(&0)));
    assert!(export.counter("address space: stack").into_iter().max() > Some(2 << 20));
}

#[test]
fn a_window_opens_with_the_calls_and_counters_of_that_moment() {
    require!(ebpf);
    require!(has_schema(), NO_SCHEMA);
    let recording = Recording::of(target("deadlock"), &["2"]);
    let whole = recording.events("");
    // A fatal signal shows when the first thread ends, and by then the wait of that thread is over.
    let locked = whole.calls("futex").into_iter().filter(|call| call["role"] == "mutex");
    let deadlocked = locked.map(|call| call["ts"].int()).max().unwrap();
    let start = deadlocked.midpoint(whole.of_type("signal")[0]["ts"].int());
    let since = format!("--since {start}ns");
    let export = Export::of(&recording, &since);
    export.has_the_calls_of(&recording.events(&since));
    assert_eq!(export.packets[0].0, start);
    let waits =
        export.events("syscall").into_iter().filter(|slice| detail(slice, "role") == Some("mutex"));
    assert_eq!(
        waits.map(|slice| detail(slice, "began")).collect::<Vec<_>>(),
        [Some("before this slice"); 2]
    );
    assert_eq!(export.counter("live threads")[0], 4);
    assert_eq!(export.events("signal")[0]["name"], "SIGALRM");
}

#[test]
fn calls_that_never_return_end_with_the_trace_and_filters_keep_states() {
    require!(ebpf);
    require!(has_schema(), NO_SCHEMA);
    let recording = Recording::of(target("four_threads"), &["400"]);
    let last_spawn = recording.events("").of_type("spawn")[3]["ts"].int();
    let until = format!("--until {}ns", last_spawn + 300_000_000);
    let export = Export::of(&recording, &until);
    export.has_the_calls_of(&recording.events(&until));
    assert!(export.events("syscall").iter().any(|slice| detail(slice, "result") == Some("?")));

    let filtered = Export::of(&recording, "--role stack -qq");
    filtered.has_the_calls_of(&recording.events("--role stack -qq"));
    assert_eq!(filtered.running(), Export::of(&recording, "").running());
}

#[test]
fn a_thread_that_execs_goes_on_under_its_leaders_tid() {
    require!(ebpf);
    require!(has_schema(), NO_SCHEMA);
    let script = "import os, threading, time
threading.Thread(target=os.execv, args=('/bin/true', ['true'])).start()
time.sleep(600)";
    let recording = Recording::of("python3", &["-c", script]);
    let (export, trace) =
        (Export::of(&recording, "-e trace=%process"), recording.events("-e trace=%process"));
    export.has_the_calls_of(&trace);
    let pid = trace.of_type("exec").last().unwrap()["pid"].int();
    let leaders = export
        .all("/track_descriptor")
        .filter(|track| track["thread"].get("tid").map(number) == Some(pid));
    let names: HashMap<_, _> =
        leaders.map(|track| (&track["uuid"], track["thread"]["thread_name"].text())).collect();
    assert!(names.len() == 2 && names.values().any(|&name| name == "true"), "{names:?}");
    assert_eq!(export.all("/process_tree/processes/0/cmdline/0").last().unwrap(), "true");
}

#[test]
fn samples_have_their_stacks() {
    require!(ebpf);
    require!(has_schema(), NO_SCHEMA);
    let recording = Recording::of(crate::support::rust_program("timed_functions", "-O"), &["10"]);
    let export = Export::of(&recording, "");
    let interned = |table: &str| -> HashMap<u64, &Value> {
        let entries =
            export.all("/interned_data").filter_map(|data| data.get(table)).flat_map(Json::list);
        entries.map(|entry| (number(&entry["iid"]), entry)).collect()
    };
    let (stacks, frames, names) =
        (interned("callstacks"), interned("frames"), interned("function_names"));
    let innermost = |sample: &Value| {
        let frame = stacks[&number(&sample["callstack_iid"])]["frame_ids"].list().last().unwrap();
        names[&number(&frames[&number(frame)]["function_name_id"])]["str"].text()
    };
    // Protobuf's JSON has bytes in Base64. This is `timed_functions::hash_password`.
    let is_hot = |sample: &&Value| innermost(sample) == "dGltZWRfZnVuY3Rpb25zOjpoYXNoX3Bhc3N3b3Jk";
    assert!(
        export.all("/perf_sample").filter(is_hot).count() * 3 > export.all("/perf_sample").count()
    );
}

#[test]
fn hostile_names_are_escaped_text() {
    require!(ebpf);
    require!(has_schema(), NO_SCHEMA);
    let export = Export::of(&Recording::of(fixture("hostile_names"), &[]), "");
    for place in
        ["/track_descriptor/thread/thread_name", "/ftrace_events/event/0/sched_switch/prev_comm"]
    {
        let names: HashSet<_> = export.all(place).map(Json::text).collect();
        assert!(HOSTILE_NAMES.iter().all(|name| names.contains(name)), "{names:?}");
    }
}

#[test]
fn loss_and_damage_are_marked() {
    require!(ebpf);
    require!(has_schema(), NO_SCHEMA);
    let lossy =
        Recording(Tracer::ebpf("--buffer-size 4K").record(target("reuse"), &["300"]).output);
    let (export, trace) = (Export::of(&lossy, ""), lossy.events(""));
    export.has_the_calls_of(&trace);
    assert!(!export.events("lost").is_empty());
    assert_eq!(export.events("lost").len(), trace.of_type("lost").len());

    let cut = Export::of(&Recording::of(target("hello_thread"), &[]).cut(), "");
    for export in [export, cut] {
        assert_eq!(export.events("incomplete").len(), 1);
        assert_eq!(export.all("/ftrace_events/lost_events").collect::<Vec<_>>(), [true]);
    }
}

#[test]
fn the_stops_of_ptrace_are_not_the_programs_sleeps() {
    require!(root);
    require!(has_schema(), NO_SCHEMA);
    let recording =
        Recording(Tracer::new("--backend ptrace").record(target("hello_thread"), &[]).output);
    let (export, trace) = (Export::of(&recording, ""), recording.events(""));
    export.has_the_calls_of(&trace);
    let switches = export.all("/ftrace_events/event/0/sched_switch");
    let ours = switches.filter(|switch| switch["prev_pid"].int() < STAND_INS);
    let states: Vec<_> = ours.map(|switch| number(&switch["prev_state"])).collect();
    let count = |state| states.iter().filter(|&&other| other == state).count();
    let reasons = |reason: &str| {
        trace.of_type("switch").iter().filter(|switch| switch["reason"] == reason).count()
    };
    let (sleeping, traced) = (1, 8);
    assert!(count(sleeping) <= reasons("blocked") && count(traced) > reasons("tracer") / 2);
    assert_eq!(export.flows("spawn", "spawn"), 1);
}

#[test]
fn a_dump_begins_where_its_window_does() {
    require!(has_schema(), NO_SCHEMA);
    let dump = Recording(include_bytes!("../recordings/v1-dump.trec").into());

    let export = Export::of(&dump, "");
    let (earliest, _) =
        export.packets.iter().find(|(_, packet)| packet["track_event"].is_object()).unwrap();
    let report = Tracer::new("").replay(&["report", "--json"], &dump.0);
    let window = crate::support::Report::of(report).json["duration_ns"].int();
    assert!(export.packets.last().unwrap().0 - earliest <= window, "it begins at {earliest}");
}
