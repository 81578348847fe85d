//! Keeps the arrows from waiters to holders from closing a cycle where there was none.
//!
//! A hold is seen only as it ends, and may have begun later than we reckon: taking a free lock makes no
//! call. Threads that do wait for each other in a cycle stay there. So if one wait of a seeming cycle
//! ends, another of them cannot have been for that holder yet.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use rustc_hash::FxHashMap;
use tracer_record::Nanos;

use crate::timeline::LaneId;

/// A waiter, who kept it waiting, and when.
pub type Arrow = (LaneId, LaneId, Range<Nanos>);

/// Delays the start of the last arrow of each such cycle until the first has ended. The `unfinished`
/// waits never returned, although each stops with its own thread. Returns those and the rest together.
pub fn without_false_cycles(finished: &[Arrow], unfinished: &[Arrow]) -> Vec<Arrow> {
    let endless = |(waiter, holder, span): &Arrow| (*waiter, *holder, span.start..Nanos::MAX);
    let mut arrows: Vec<_> =
        unfinished.iter().map(endless).chain(finished.iter().cloned()).collect();
    delay_starts(&mut arrows);
    for ((.., span), (.., given)) in arrows.iter_mut().zip(unfinished) {
        *span = span.start.min(given.end)..given.end;
    }
    arrows
}

fn delay_starts(arrows: &mut [Arrow]) {
    let starts = arrows.iter().enumerate().map(|(index, (.., span))| Reverse((span.start, index)));
    let mut pending: BinaryHeap<_> = starts.collect();
    // For each waiter, the arrows that are under way, and some that have ended since.
    let mut open = FxHashMap::<LaneId, Vec<usize>>::default();
    while let Some(Reverse((now, index))) = pending.pop() {
        let (waiter, ..) = arrows[index];
        let cycle = cycle_closed_by(arrows, &open, index);
        let end = |&index: &usize| arrows[index].2.end;
        let ends = cycle.iter().map(end).min().zip(cycle.iter().copied().max_by_key(end));
        match ends.filter(|&(first_end, last)| now < first_end && first_end < end(&last)) {
            Some((first_end, last)) => {
                arrows[last].2.start = first_end;
                pending.push(Reverse((first_end, last)));
                if last != index {
                    open.entry(arrows[last].0).or_default().retain(|&other| other != last);
                    pending.push(Reverse((now, index)));
                }
            }
            None => {
                let own = open.entry(waiter).or_default();
                own.retain(|other| end(other) > now);
                own.push(index);
            }
        }
    }
}

/// The arrows that lead from this one back to its waiter as it begins, itself among them. Empty if none do.
fn cycle_closed_by(
    arrows: &[Arrow],
    open: &FxHashMap<LaneId, Vec<usize>>,
    index: usize,
) -> Vec<usize> {
    let (waiter, holder, Range { start: now, .. }) = arrows[index];
    let mut reached_by = FxHashMap::from_iter([(holder, index)]);
    let mut lanes = vec![holder];
    while let Some(lane) = lanes.pop() {
        if lane == waiter {
            let earlier = |&arrow: &usize| (arrow != index).then(|| reached_by[&arrows[arrow].0]);
            return std::iter::successors(Some(reached_by[&lane]), earlier).collect();
        }
        for &arrow in open.get(&lane).into_iter().flatten() {
            let (_, next, ref span) = arrows[arrow];
            if span.end > now && !reached_by.contains_key(&next) {
                reached_by.insert(next, arrow);
                lanes.push(next);
            }
        }
    }
    Vec::new()
}

#[cfg(test)]
mod tests {
    use super::*;

    type Given = (u64, u64, Range<Nanos>);

    fn spans(finished: &[Given], unfinished: &[Given]) -> Vec<Range<Nanos>> {
        let arrow = |(from, to, span): &Given| (LaneId(*from), LaneId(*to), span.clone());
        let [finished, unfinished] =
            [finished, unfinished].map(|all| all.iter().map(arrow).collect::<Vec<_>>());
        without_false_cycles(&finished, &unfinished).into_iter().map(|(.., span)| span).collect()
    }

    #[test]
    fn a_cycle_that_ends_is_broken_and_a_deadlock_or_a_chain_is_not() {
        assert_eq!(spans(&[(1, 2, 0..90), (2, 1, 10..50)], &[]), [50..90, 10..50]);
        assert_eq!(
            spans(&[(1, 2, 0..40), (2, 3, 5..60)], &[(3, 1, 9..80)]),
            [40..80, 0..40, 5..60]
        );
        assert_eq!(spans(&[], &[(1, 2, 0..90), (2, 1, 10..91)]), [0..90, 10..91]);
        assert_eq!(spans(&[(1, 2, 0..90), (2, 3, 10..50)], &[]), [0..90, 10..50]);
    }
}
