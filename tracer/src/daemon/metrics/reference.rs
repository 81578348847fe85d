//! The manual's table of metrics, from what a scrape returns.

use prometheus_client::encoding::prometheus_text;
use prometheus_client::registry::Registry;

use super::*;
use crate::daemon::new_findings::NewFindings;

/// Scrapes a daemon in which every metric has a series, since a series is what shows the labels.
fn scrape() -> String {
    let mut reading = Reading { findings: NewFindings::default().counts(), ..Reading::default() };
    reading.present.run_queue[0] = 1;
    reading.address_space.insert(Role::Stack, 1);
    reading.counters.live_threads.insert("any".into(), 1);
    reading
        .counters
        .totals
        .extend(BY_GROUP.map(|(measure, ..)| ((measure, "any".into(), "any"), 1)));
    reading.code.add_one_series_to_each();
    reading.requests.add_one_series_to_each();
    for family in [&mut reading.heap.bytes, &mut reading.heap.owners] {
        family.update([(["any"], 1)].into_iter());
    }
    let metrics = Metrics::new(Seats::new(1, 1));
    *metrics.workload.lock().unwrap() = Some(reading);

    let mut registry = Registry::default();
    registry.register_collector(Box::new(metrics));
    let mut text = String::new();
    prometheus_text::encode(&mut text, &registry).unwrap();
    text
}

#[test]
fn the_reference_has_every_metric() {
    let mut list = String::new();
    for family in scrape().split("# HELP ").skip(1) {
        let [help, kind, series, ..] = family.lines().collect::<Vec<_>>()[..] else {
            panic!("this metric has no series: {family}");
        };
        let (name, help) = help.split_once(' ').unwrap();
        let kind = kind.rsplit(' ').next().unwrap();
        let pairs = series.split(['{', ',']).filter_map(|pair| pair.split_once('='));
        let labels: Vec<_> = pairs.map(|(label, _)| label).filter(|&label| label != "le").collect();
        let labels =
            if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
        list += &format!("- `{name}{labels}` ({kind}): {help}\n");
    }
    crate::manual::assert_generated("metrics", &list);
}
