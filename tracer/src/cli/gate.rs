//! `--fail-on` and `--budget`, which make a report a check.

use anyhow::{Result, ensure};
use clap::Args;
use tracer_analysis::analyses::time::EndpointRow;
use tracer_analysis::findings::{Allowance, Diagnosis, Kinds};
use tracer_analysis::model::{Snapshot, ThreadFilter};
use tracer_record::Sysno;
use tracer_record::units::{Bytes, Span};
use tracer_syscall::{self as syscall, Selection};

use super::logger::plain;
use super::subject::nanos;
use super::{Usage, kind, values};

/// The exit status of a report whose check has failed.
pub const FAILED: u8 = 3;
const KEYS: &str = "calls, calls.NAME, threads, switches, peak-resident, lock-wait, cpu, duration, p99, p99.ENDPOINT or live-heap";

/// The kernel adds up resident pages in batches, and maps a file's pages in groups that depend on
/// address randomisation. So two runs of one program may differ by this much, however small it is.
const RESIDENT_NOISE: u64 = 1 << 20;

#[derive(Args)]
#[command(next_help_heading = "As a check")]
pub struct Gate {
    /// Exit with status 3 if there is a finding of one of these kinds, or with `any` if there is any fault
    #[arg(long, value_name = "KIND", value_delimiter = ',', value_parser = kind::parser(), ignore_case = true, hide_possible_values = true)]
    fail_on: Vec<Kinds>,
    #[arg(long = "budget", value_name = "KEY=LIMIT", value_parser = budget, help = format!(
        "Exit with status 3 if this is exceeded: {KEYS}. With --baseline a limit may be +10%; may be given several times"
    ))]
    budgets: Vec<Budget>,
}

#[derive(Clone, Debug, PartialEq)]
struct Budget {
    /// The budget as it was typed.
    text: String,
    key: Key,
    limit: Limit,
}

#[derive(Clone, Debug, PartialEq)]
enum Key {
    Calls(Option<String>),
    Threads,
    Switches,
    PeakResident,
    LiveHeap,
    LockWait,
    Cpu,
    Duration,
    /// Of the slowest endpoint that matches this glob.
    P99(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Limit {
    Absolute(u64),
    /// A limit in percent above the baseline's figure.
    Relative(f64),
}

impl Gate {
    pub fn check(&self, has_baseline: bool) -> Result<()> {
        for Budget { text, limit, .. } in &self.budgets {
            ensure!(
                has_baseline || matches!(limit, Limit::Absolute(_)),
                Usage(format!(
                    "--budget {text} is relative; give --baseline a recording to compare with"
                ))
            );
        }
        Ok(())
    }

    /// Why the check fails. Empty if it passes, or none was asked for.
    pub fn failures(
        &self,
        diagnosis: &Diagnosis,
        allowed: &[Allowance],
        baseline: Option<&Snapshot>,
    ) -> Vec<String> {
        let mut failures = Vec::new();
        let is_asked = !self.fail_on.is_empty() || !self.budgets.is_empty();
        if is_asked && !diagnosis.snapshot.complete {
            failures.push(format!(
                "the trace is incomplete, with {} events lost, so it cannot pass a check; try a larger --buffer-size",
                diagnosis.snapshot.lost
            ));
        }
        if is_asked && (diagnosis.snapshot.events == 0 || diagnosis.snapshot.threads.is_empty()) {
            failures.push("there is nothing to check; widen --since, --until or --thread".into());
        }
        for kind in &self.fail_on {
            if let Some(why) = kind.hidden_because(&diagnosis.snapshot, allowed) {
                failures.push(format!("--fail-on {kind}: it cannot be checked, since {why}"));
            }
        }
        let forbidden = diagnosis
            .findings
            .iter()
            .filter(|finding| self.fail_on.iter().any(|kind| kind.includes(finding)));
        failures.extend(
            forbidden.map(|finding| format!("--fail-on: [{}] {}", finding.kind, finding.message)),
        );
        for budget in &self.budgets {
            if let Err(why) = budget.hold(&diagnosis.snapshot, baseline) {
                failures.push(format!("--budget {}: {why}", budget.text));
            }
        }
        failures
    }
}

impl Budget {
    fn hold(&self, run: &Snapshot, baseline: Option<&Snapshot>) -> Result<(), String> {
        let key = &self.key;
        let figure = key.figure(run).map_err(|why| format!("it is not known, since {why}"))?;
        let (limit, origin) = match self.limit {
            Limit::Absolute(limit) => (limit, String::new()),
            Limit::Relative(percent) => {
                let baseline = baseline
                    .filter(|baseline| baseline.complete)
                    .ok_or("the baseline is incomplete; record it again")?;
                let before = key
                    .figure(baseline)
                    .map_err(|why| format!("it is not known of the baseline, since {why}"))?;
                let limit = (before as f64 * (100.0 + percent) / 100.0) as u64;
                let is_imprecise = matches!(key, Key::PeakResident) && percent >= 0.0;
                (
                    if is_imprecise {
                        limit.max(before.saturating_add(RESIDENT_NOISE))
                    } else {
                        limit
                    },
                    format!("; the baseline has {}", key.show(before)),
                )
            }
        };
        if figure > limit {
            return Err(format!(
                "{} is over the limit of {}{origin}",
                key.show(figure),
                key.show(limit)
            ));
        }
        Ok(())
    }
}

impl Key {
    fn figure(&self, run: &Snapshot) -> Result<u64, &'static str> {
        let (groups, processes) = (run.groups.iter(), run.processes.iter());
        let no_switches = "context switches were not seen";
        match self {
            Self::Calls(_) if !run.visibility.call_boundaries => Err("--light sees few calls"),
            Self::Calls(name) => {
                let rows = run
                    .syscalls
                    .iter()
                    .filter(|row| name.as_ref().is_none_or(|name| *name == row.name));
                let calls = sum(rows.map(|row| Some(row.calls)));
                calls
                    .filter(|&calls| run.visibility.every_call || (name.is_some() && calls > 0))
                    .ok_or("-e has left calls out")
            }
            Self::Threads => processes
                .map(|process| process.peak_threads.into())
                .max()
                .ok_or("no process was seen"),
            Self::Switches => sum(groups.flat_map(|group| [group.voluntary, group.involuntary]))
                .ok_or(no_switches),
            Self::Cpu => sum(groups.map(|group| group.running_ns)).ok_or(no_switches),
            Self::PeakResident => processes
                .filter_map(|process| process.peak_resident_bytes)
                .max()
                .ok_or("no process was measured"),
            Self::LiveHeap => {
                let heaps = run.analyses.heap.rows.iter();
                let live =
                    heaps.map(|it| it.live_bytes.ok_or(it.unknown_because.unwrap_or_default()));
                live.collect::<Result<Vec<_>, _>>()?
                    .into_iter()
                    .max()
                    .ok_or("no census of a heap was taken")
            }
            Self::LockWait if run.locks.iter().any(|lock| lock.lacks_symbols) => {
                Err("without symbols a lock cannot be told from an idle wait")
            }
            Self::LockWait => {
                let contended = run.lock_roles.iter().filter(|row| row.role.is_contention());
                let in_all = contended.map(|row| row.wait_ns).fold(0, u64::saturating_add);
                let of_pools =
                    run.locks.iter().filter(|lock| lock.contention && !lock.keeps_from_work());
                Ok(of_pools.map(|lock| lock.wait_ns).fold(in_all, u64::saturating_sub))
            }
            Self::Duration => Ok(run.duration_ns),
            Self::P99(glob) => {
                let filter = ThreadFilter::default().of_endpoints(std::slice::from_ref(glob));
                let endpoints = run.analyses.time.requests.endpoints.iter();
                // A request that is still open has taken at least that long.
                let p99 = |it: &EndpointRow| {
                    let has_many_open = it.open > (it.count + it.open) / 100;
                    it.latency
                        .as_ref()
                        .map(|it| it.p99_ns)
                        .max(it.oldest_open_ns.filter(|_| has_many_open))
                };
                endpoints
                    .filter(|it| filter.matches_endpoint(&it.name))
                    .filter_map(p99)
                    .max()
                    .ok_or("no such request was seen")
            }
        }
    }

    fn show(&self, figure: u64) -> String {
        match self {
            Self::Calls(_) | Self::Threads | Self::Switches => figure.to_string(),
            Self::PeakResident | Self::LiveHeap => Bytes(figure).to_string(),
            Self::LockWait | Self::Cpu | Self::Duration | Self::P99(_) => Span(figure).to_string(),
        }
    }

    fn parse(text: &str) -> Result<Self, String> {
        if let Some((_, glob)) =
            text.split_once('.').filter(|(key, _)| key.eq_ignore_ascii_case("p99"))
        {
            return Ok(Self::P99(glob.into()));
        }
        let text = &text.to_lowercase();
        if let Some(name) = text.strip_prefix("calls.") {
            name.parse::<Selection>().map_err(|unknown| unknown.to_string())?;
            let is_one_call = matches!(syscall::number(name), Sysno::Native(_));
            return is_one_call
                .then(|| Self::Calls(Some(name.into())))
                .ok_or("name one call, as in calls.write".into());
        }
        Ok(match text.replace('_', "-").as_str() {
            "calls" => Self::Calls(None),
            "threads" => Self::Threads,
            "switches" => Self::Switches,
            "peak-resident" => Self::PeakResident,
            "live-heap" => Self::LiveHeap,
            "lock-wait" => Self::LockWait,
            "cpu" => Self::Cpu,
            "duration" => Self::Duration,
            "p99" => Self::P99("*".into()),
            _ => return Err(format!("there is no key '{}'; give {KEYS}", plain(text))),
        })
    }

    fn parse_limit(&self, text: &str) -> Result<Limit, String> {
        if let Some(percent) = text.strip_suffix('%') {
            let percent = percent
                .trim()
                .parse()
                .ok()
                .filter(|it: &f64| it.is_finite() && percent.starts_with(['+', '-']));
            return percent
                .map(Limit::Relative)
                .ok_or("write a change from the baseline with its sign, such as +10%".into());
        }
        if text.starts_with('+') {
            return Err("a change from the baseline is in percent, such as +10%".into());
        }
        Ok(Limit::Absolute(match self {
            Self::Calls(_) | Self::Threads | Self::Switches => values::count(text)?,
            Self::PeakResident | Self::LiveHeap => {
                values::bytes(text).ok_or("write a size such as 64M or 1.5GiB")?
            }
            Self::LockWait | Self::Cpu | Self::Duration | Self::P99(_) => {
                nanos(values::duration(text)?)
            }
        }))
    }
}

/// The sum of `values`, which is unknown if any of them is.
fn sum(mut values: impl Iterator<Item = Option<u64>>) -> Option<u64> {
    values.try_fold(0, |sum: u64, value| Some(sum.saturating_add(value?)))
}

fn budget(text: &str) -> Result<Budget, String> {
    let (key, limit) =
        text.split_once('=').ok_or("write KEY=LIMIT, such as calls.write=1000 or cpu=+10%")?;
    let key = Key::parse(key.trim())?;
    Ok(Budget { text: plain(text), limit: key.parse_limit(limit.trim())?, key })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_may_be_typed_in_any_usual_way() {
        let limit = |text| budget(text).map(|budget| budget.limit);
        for text in ["calls=12000", "calls = 12_000", "CALLS=12,000", "calls.write=12k"] {
            assert_eq!(limit(text), Ok(Limit::Absolute(12_000)), "{text}");
        }
        for text in ["peak-resident=1.5G", "peak_resident=1536 MiB", "peak-resident=1610612736"] {
            assert_eq!(limit(text), Ok(Limit::Absolute(3 << 29)), "{text}");
        }
        assert_eq!(limit("cpu=1.5"), limit("lock-wait=1500ms"));
        assert_eq!(limit("cpu=+7.5%"), Ok(Limit::Relative(7.5)));
        for text in [
            "cpu",
            "cpu=10%",
            "calls=+5",
            "calls=1,5",
            "calls.wirte=1",
            "calls.%file=1",
            "ram=1",
            "cpu=+inf%",
        ] {
            assert!(limit(text).is_err(), "{text}");
        }
    }
}
