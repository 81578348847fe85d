//! The threads, and how the scheduler treated them.

use std::cmp::Reverse;

use tracer_analysis::model::snapshot::{Blocked, Peer, ProcessSnapshot, ThreadSnapshot};
use tracer_record::units::{Count, Span, with_share};

use super::histogram::quantiles;
use super::{Page, known, span};

fn most_blocked_on(causes: &[Blocked], whole: Option<u64>) -> Option<String> {
    let most = causes.first()?;
    Some(with_share(&most.on, most.time_ns, whole?))
}

impl<'a> Page<'a> {
    /// The threads, with those that wanted most CPU first.
    fn busiest(&self) -> Vec<&'a ThreadSnapshot> {
        let mut threads: Vec<_> = self.snapshot().threads.iter().collect();
        threads.sort_by_key(|thread| {
            Reverse(
                thread
                    .running_ns
                    .zip(thread.runnable_ns)
                    .map(|(ran, waited)| ran.saturating_add(waited)),
            )
        });
        threads
    }

    pub(super) fn threads(&mut self) {
        let (groups, threads) = (&self.snapshot().groups, self.busiest());
        self.heading(format!(
            "Threads ({})",
            groups.iter().map(|group| group.threads).sum::<u64>()
        ));
        if self.report.by_name || threads.len() > self.room(super::ROWS) {
            let rows = groups.iter().map(|group| {
                let most = most_blocked_on(&group.blocked_on, group.blocked_ns);
                let [running, runnable, blocked] =
                    [group.running_ns, group.runnable_ns, group.blocked_ns].map(span);
                [
                    group.name.clone(),
                    group.threads.to_string(),
                    running,
                    runnable,
                    blocked,
                    known(most),
                    known(group.voluntary),
                    known(group.involuntary),
                ]
            });
            self.table(
                [
                    "<name",
                    "threads",
                    "running",
                    "runnable",
                    "blocked",
                    "<most on",
                    "voluntary",
                    "preempted",
                ],
                rows,
            );
            if self.report.by_name {
                return;
            }
            self.line("");
        }
        let rows = threads.iter().map(|thread| {
            let most = most_blocked_on(&thread.blocked_on, thread.blocked_ns);
            let [running, runnable, blocked] =
                [thread.running_ns, thread.runnable_ns, thread.blocked_ns].map(span);
            [
                thread.label(),
                running,
                runnable,
                blocked,
                known(most),
                known(thread.voluntary),
                known(thread.involuntary),
            ]
        });
        self.table(
            ["<thread", "running", "runnable", "blocked", "<most on", "voluntary", "preempted"],
            rows,
        );
        self.waits_at_the_end(&threads);
    }

    fn waits_at_the_end(&mut self, threads: &[&ThreadSnapshot]) {
        let mut waits: Vec<_> =
            threads.iter().filter_map(|thread| Some((thread, thread.wait.as_ref()?))).collect();
        waits.sort_by_key(|(_, wait)| (!wait.is_for_a_lock(), Reverse(wait.age_ns)));
        if !waits.is_empty() {
            self.line("");
            let age = |at_least, age| format!("{}{}", if at_least { ">= " } else { "" }, Span(age));
            let rows = waits.iter().map(|(thread, wait)| {
                [thread.label(), age(wait.at_least, wait.age_ns), wait.on.clone()]
            });
            self.table(["<still waiting", "for", "<on"], rows);
        }
    }

    pub(super) fn scheduler(&mut self) {
        let scheduler = &self.snapshot().scheduler;
        self.heading("Scheduler");
        let rows = self.busiest().into_iter().map(|thread| {
            let wait = thread.histograms.run_queue_wait.as_ref();
            let most =
                |peers: &[Peer]| known(peers.first().map(|peer| format!("{peer} x{}", peer.count)));
            let (p50, p99) = wait.map(|wait| (wait.p50_ns, wait.p99_ns)).unzip();
            [
                thread.label(),
                span(p50),
                span(p99),
                known(thread.migrations),
                cpu_list(&thread.cpus),
                most(&thread.woken_by),
                most(&thread.preempted_by),
            ]
        });
        self.table(
            ["<thread", "queue p50", "p99", "migrations", "<CPUs", "<woken by", "<preempted by"],
            rows,
        );
        self.line("");
        for (title, distribution) in scheduler.histograms.titled() {
            distribution.inspect(|distribution| self.histogram(title, distribution));
        }
        for (title, distribution) in [
            ("clone call", &scheduler.spawn_call),
            ("clone to first run", &scheduler.spawn_latency),
        ] {
            distribution.iter().for_each(|distribution| {
                self.item(format!("{title}: {}", quantiles(distribution)))
            });
        }
        self.snapshot()
            .processes
            .iter()
            .take(self.room(super::ROWS))
            .for_each(|process| self.runtime(process));
    }

    fn runtime(&mut self, process: &ProcessSnapshot) {
        if let Some(rate) = process.spawns_per_second.filter(|_| process.spawns >= 10) {
            let ProcessSnapshot { pid, spawns, reused_stacks, .. } = process;
            self.item(format!("process {pid} spawned {spawns} threads, {rate} a second, {reused_stacks} of them on cached stacks"));
        }
        if !process.pauses.is_empty() {
            self.line("");
            let rows = process.pauses.iter().map(|pause| {
                [
                    Span(pause.start_ns).to_string(),
                    Span(pause.duration_ns).to_string(),
                    format!("{}[{}]", pause.name, pause.tid),
                    Count(pause.stopped.into(), "thread").to_string(),
                ]
            });
            self.table(["pause at", "length", "<ran through it", "<stopped"], rows);
        }
    }
}

/// Lists CPUs as in `0-3,8`.
fn cpu_list(cpus: &[u16]) -> String {
    let runs = cpus.chunk_by(|a, b| b - a == 1).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => known(run.first()),
    });
    known(Some(runs.collect::<Vec<_>>().join(",")).filter(|list| !list.is_empty()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn cpus_are_listed_as_taskset_does() {
        assert_eq!([&[0, 1, 2, 5, 7, 8][..], &[]].map(super::cpu_list), ["0-2,5,7-8", "-"]);
    }
}
