//! The rows of the tables of endpoints and peers, for the report, `top` and the page.

use tracer_analysis::analyses::time::{EndpointRow, PeerRow, StepRow};
use tracer_analysis::model::Snapshot;
use tracer_analysis::model::snapshot::Distribution;
use tracer_record::units::{Share, Span};

pub const ENDPOINT_HEADERS: [&str; 7] =
    ["count", "errors", "open", "p50", "p99", "longest", "<endpoint"];
pub const PEER_HEADERS: [&str; 7] = ["count", "errors", "open", "p50", "p99", "longest", "<peer"];
/// How many steps of a request are listed.
const STEPS: usize = 3;

fn cells(
    [count, errors, open]: [u64; 3],
    latency: Option<&Distribution>,
    name: String,
) -> [String; 7] {
    let time = |pick: fn(&Distribution) -> u64| {
        latency.map_or("-".into(), |it| Span(pick(it)).to_string())
    };
    let [count, errors, open] = [count, errors, open].map(|it| it.to_string());
    [count, errors, open, time(|it| it.p50_ns), time(|it| it.p99_ns), time(|it| it.max_ns), name]
}

pub fn endpoint_cells(it: &EndpointRow) -> [String; 7] {
    let unparsed = if it.protocol.is_none() { ", by turns" } else { "" };
    let mut name = format!("{} on {}{unparsed}", it.name, it.listener);
    name.extend((it.abandoned > 0).then(|| format!("; {} given up", it.abandoned)));
    cells([it.count, it.errors, it.open], it.latency.as_ref(), name)
}

/// The peer, and then its commands if it has several.
pub fn peer_cells(it: &PeerRow) -> Vec<[String; 7]> {
    let mut name = it.name.clone();
    name.extend(it.function.iter().map(|function| format!(", from {function}")));
    let connects = it.connects.iter().filter(|it| it.count > 1);
    name.extend(connects.map(|it| format!("; {} connects of {}", it.count, Span(it.p50_ns))));
    name.extend((it.retransmissions > 0).then(|| format!("; {} sent again", it.retransmissions)));
    let commands =
        it.commands.iter().take(if it.commands.len() > 1 { STEPS } else { 0 }).map(|command| {
            let mut row = cells(
                [command.latency.count, 0, 0],
                Some(&command.latency),
                format!("  {}", command.name),
            );
            row[1..3].fill(String::new());
            row
        });
    let whole = cells([it.count, it.errors, it.open], it.latency.as_ref(), name);
    std::iter::once(whole).chain(commands).collect()
}

/// Which requests, the time of one of them, its share of that request, and the step.
pub fn step_cells(it: &EndpointRow) -> Vec<[String; 4]> {
    let rows = |title: &str, steps: &[StepRow]| {
        let whole = steps.iter().map(|step| step.time_ns).sum();
        let row = |(index, step): (usize, &StepRow)| {
            let title = if index == 0 { title } else { "" };
            [
                title.into(),
                Span(step.time_ns).to_string(),
                Share(step.time_ns, whole).to_string(),
                step.to_string(),
            ]
        };
        steps
            .iter()
            .take(STEPS)
            .filter(|step| step.time_ns >= whole / 50)
            .enumerate()
            .map(row)
            .collect::<Vec<_>>()
    };
    let slow_steps = if it.count > 1 { &it.slow_steps[..] } else { &[] };
    [rows("typical", &it.typical_steps), rows("slowest 1%", slow_steps)].concat()
}

/// The requests that have been open for longer than their like usually takes, the oldest first.
pub fn overdue(snapshot: &Snapshot) -> Vec<String> {
    const NOTICEABLE: u64 = 100_000_000;
    let endpoints = snapshot.analyses.time.requests.endpoints.iter();
    let mut open: Vec<_> = endpoints.filter_map(|it| Some((it.oldest_open_ns?, it))).collect();
    open.retain(|(age, it)| {
        *age >= NOTICEABLE && it.latency.as_ref().is_none_or(|it| *age > it.p50_ns)
    });
    open.sort_by_key(|&(age, _)| std::cmp::Reverse(age));
    let line = |(age, it): (u64, &EndpointRow)| {
        let step =
            it.open_step.as_ref().map(|step| format!(", most of it {step}")).unwrap_or_default();
        format!("{} has {} open, the oldest for {}{step}", it.name, it.open, Span(age))
    };
    open.into_iter().map(line).collect()
}

/// Why the tables have less than all requests, if they have.
pub fn caveat(snapshot: &Snapshot) -> Option<&'static str> {
    match snapshot.visibility {
        it if it.bursts => {
            Some("--light sees requests only in brief bursts, so the counts are of a sample.")
        }
        it if !it.every_call => Some("Requests cannot be followed, since calls were left out."),
        _ => None,
    }
}
