//! An untraced run and a traced one, side by side.
//!
//! A shared machine's speed drifts by more than most tools cost. Two short runs in a row meet nearly
//! the same speed, so comparing them cancels it. Whatever going first does to a run cancels too, since
//! the two take turns at it.

use anyhow::Result;

use super::tools::{Tool, UNTRACED};

pub struct Pair<T> {
    pub untraced: T,
    pub traced: T,
}

impl<T> Pair<T> {
    pub fn measure(
        round: usize,
        tool: &Tool,
        mut run: impl FnMut(&Tool) -> Result<T>,
    ) -> Result<Self> {
        if round.is_multiple_of(2) {
            let untraced = run(&UNTRACED)?;
            Ok(Self { untraced, traced: run(tool)? })
        } else {
            let traced = run(tool)?;
            Ok(Self { traced, untraced: run(&UNTRACED)? })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::tools::RECORD;

    #[test]
    fn the_two_runs_take_turns_to_go_first() {
        for (round, untraced_place, traced_place) in [(0, 1, 2), (1, 2, 1), (2, 1, 2)] {
            let mut place = 0;
            let run = |tool: &Tool| {
                place += 1;
                Ok((tool.key, place))
            };
            let pair = Pair::measure(round, &RECORD, run).unwrap();
            assert_eq!(pair.untraced, (UNTRACED.key, untraced_place));
            assert_eq!(pair.traced, (RECORD.key, traced_place));
        }
    }
}
