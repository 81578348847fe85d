//! Latency by endpoint and by peer, and what requests have spent their time on.

use super::Page;
use crate::requests::*;

/// How many endpoints have their steps listed.
const EXPLAINED: usize = 5;

impl Page<'_> {
    pub(super) fn open_requests(&mut self) {
        let lines = overdue(self.snapshot());
        if !lines.is_empty() {
            self.heading("Open requests");
            lines.iter().take(self.room(EXPLAINED)).for_each(|line| self.item(line));
        }
    }

    pub(super) fn requests(&mut self) {
        let requests = &self.snapshot().analyses.time.requests;
        self.heading("Requests, from their arrival to the first bytes of their answers");
        caveat(self.snapshot()).into_iter().for_each(|caveat| self.item(caveat));
        if requests.endpoints.is_empty() {
            self.item("None was seen to be served.");
        } else {
            self.table(ENDPOINT_HEADERS, requests.endpoints.iter().map(endpoint_cells));
        }
        for endpoint in
            requests.endpoints.iter().filter(|it| it.count > 0).take(self.room(EXPLAINED))
        {
            self.heading(&endpoint.name);
            self.whole_table(
                ["<request", "time", "share", "<step"],
                step_cells(endpoint).into_iter(),
            );
        }
        if !requests.peers.is_empty() {
            self.heading("Peers, from each request to the first bytes of its answer");
            self.table(PEER_HEADERS, requests.peers.iter().flat_map(peer_cells));
        }
    }
}
