//! The process opens descriptors, and does not close them.

use crate::findings::prelude::*;
use crate::model::snapshot::Rise;

pub const RULE: Rule = Rule {
    name: "descriptor-leak",
    severity: Severity::Fault,
    impact: Impact::Grows,
    one_for_each: Culprits::Process,
    needs: &[Need::NO_LOSS, Need::NO_CALL_FILTER, Need::LONG_RUN, OPENERS],
    explains: &[],
    describe: || {
        format!(
            "Idle descriptors rise by {MIN_GAIN} over {}, or by {LARGE_GAIN}, or run out. Not connections to live clients",
            Span(MIN_RISE_TIME)
        )
    },
    find,
};

const OPENERS: Need = Need {
    if_unmet: Unmet::Weakens,
    why_unmet: |run| {
        (!run.visibility.call_boundaries && !run.visibility.bursts)
            .then_some("--light does not see the code that opens them")
    },
};

/// A rise counts from 500 descriptors, or from 50 if it has lasted 300 ms.
const MIN_GAIN: u64 = 50;
const MIN_RISE_TIME: u64 = 300 * MILLISECOND;
const LARGE_GAIN: u64 = 500;

fn find(case: &Case<'_>) -> Vec<Finding> {
    let used = &case.process.analyses.io.descriptors;
    let limit = case.process.limits.as_ref().and_then(|limits| limits.descriptors.as_ref());
    let matters = |rise: &Rise| {
        rise.gain() >= LARGE_GAIN || (rise.gain() >= MIN_GAIN && rise.time() >= MIN_RISE_TIME)
    };
    let rise = used.leak.rise.filter(|rise| matters(rise) && used.kept < rise.gain() / 2);
    // Once they have run out they rise no further. If clients have them all, nothing has leaked.
    let is_held = used.leak.culprit.as_ref().is_none_or(|culprit| culprit.total >= used.peak / 2);
    let message = match rise {
        Some(rise) => format!(
            "open descriptors pile up by {} a second, from {} to {}",
            rise.per_second(),
            rise.start,
            rise.to
        ),
        None if used.refusals > 0 && is_held => {
            format!("descriptors have run out, with {} open", used.peak)
        }
        None => return Vec::new(),
    };

    let mut evidence = Vec::new();
    match limit {
        _ if used.refusals > 0 => evidence.push("calls have failed with EMFILE".into()),
        Some(limit) => {
            let left = limit.time_left_ns.map(Span);
            evidence.extend(left.map(|left| {
                format!("at this rate the limit of {} is reached in {left}", limit.value)
            }));
        }
        None => {}
    }
    evidence.extend(used.example.iter().map(|name| format!("one of the newest is {name}")));
    if let Some(opener) =
        used.leak.culprit.as_ref().filter(|opener| opener.is_named && !opener.is_own)
        && let Some(waker) = &case.process.analyses.spawns.waker
    {
        evidence.push(format!(
            "{} is a library's; the function that most often hands work to other threads is {}",
            opener.name, waker.name
        ));
    }
    let remedy = "drop each file or socket once it is done with; look for a collection that keeps them, mem::forget or into_raw_fd";
    let finding = Finding {
        evidence,
        ts: rise.map(|rise| rise.ended),
        ..case.finding(Kind::DescriptorLeak, message, remedy)
    };
    vec![finding.blaming(used.leak.culprit.as_ref())]
}
