//! Latency by endpoint and by peer.

use tracer_analysis::model::Snapshot;

use super::text::*;
use crate::requests::*;

const EXPLAINED: usize = 5;

pub fn page(snapshot: &Snapshot, room: usize) -> Vec<Line> {
    let requests = &snapshot.analyses.time.requests;
    let notes = caveat(snapshot).map(String::from).into_iter().chain(overdue(snapshot));
    let mut lines: Vec<_> = notes.map(|it| Line::from(clip(&it, room))).collect();
    if requests.endpoints.is_empty() && requests.peers.is_empty() {
        lines.push("No request has been seen yet.".into());
    }
    lines.extend(table(ENDPOINT_HEADERS, requests.endpoints.iter().map(endpoint_cells), room));
    lines.extend(table(PEER_HEADERS, requests.peers.iter().flat_map(peer_cells), room));
    for endpoint in requests.endpoints.iter().filter(|it| it.count > 0).take(EXPLAINED) {
        lines.push(rule(&endpoint.name, room));
        lines.extend(
            table(["<", "", "", "<"], step_cells(endpoint).into_iter(), room).into_iter().skip(1),
        );
    }
    lines
}
