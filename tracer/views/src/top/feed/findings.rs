//! Findings as they arise. A snapshot has only those that hold now, and one that passed while nobody
//! was looking is still worth knowing of.

use tracer_analysis::findings::Finding;
use tracer_record::Nanos;

const MAX_PAST: usize = 32;

#[derive(Clone)]
pub struct SeenFinding {
    pub finding: Finding,
    pub first_seen: Nanos,
    /// When the finding was seen to hold no longer.
    pub passed: Option<Nanos>,
}

#[derive(Default)]
pub struct FindingLog(Vec<SeenFinding>);

impl FindingLog {
    /// Returns the findings that hold, the gravest first, and then those that have passed, the latest
    /// first.
    pub fn update(&mut self, now: Nanos, findings: &[Finding]) -> Vec<SeenFinding> {
        let mut earlier = std::mem::take(&mut self.0);
        for finding in findings {
            let same = earlier.iter().position(|known| {
                (known.finding.kind, known.finding.pid) == (finding.kind, finding.pid)
            });
            let first_seen = same.map_or(now, |index| earlier.remove(index).first_seen);
            self.0.push(SeenFinding { finding: finding.clone(), first_seen, passed: None });
        }
        let past = earlier.into_iter().take(MAX_PAST);
        self.0
            .extend(past.map(|known| SeenFinding { passed: known.passed.or(Some(now)), ..known }));
        self.0.clone()
    }
}
