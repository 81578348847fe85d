//! Calls that ask the kernel what they have asked it many times before.
//!
//! A program that walks a tree makes as many calls as one that lists one folder over and over. What tells
//! them apart is that only the second repeats itself.

pub mod call_flood;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};
use tracer_record::{FoldedCalls, Sysno, Target};
use tracer_syscall::descriptors::Question;

use crate::analyses::prelude::*;
use crate::model::blame::Blame;
use crate::model::recent_share::{RecentShare, calls_in};
use crate::model::snapshot::Culprit;

/// A question counts as a repeat once it has been asked this often.
const USUAL_TIMES: u8 = 8;
/// Past this many questions, all are forgotten.
const MAX_QUESTIONS: usize = 1 << 17;

#[derive(Default)]
pub struct Repeats(SecondaryMap<ProcessKey, Asked>);

#[derive(Default)]
struct Asked {
    /// By a hash of each question.
    times: FxHashMap<u64, u8>,
    repeated: FxHashMap<Sysno, RepeatedCalls>,
    shares: FxHashMap<Sysno, RecentShare>,
    bursts: u8,
    blame: Blame,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct RepeatedCalls {
    pub calls: u64,
    /// How many different questions they are.
    pub questions: u64,
    pub time_ns: Nanos,
}

#[derive(Clone, Debug, Default)]
pub struct ProcessRepeats {
    /// Most time first.
    pub calls: Vec<(Sysno, RepeatedCalls)>,
    pub culprit: Option<Culprit>,
}

impl Asked {
    /// Adds the repeats among calls that have taken `time` unseen, and returns their part of it.
    fn extrapolate(&mut self, call: Sysno, time: Nanos) -> Option<Nanos> {
        let (sum, time) = (self.repeated.get_mut(&call)?, self.shares.get(&call)?.of(time));
        sum.calls = sum.calls.saturating_add(calls_in(time, sum.calls, sum.time_ns));
        sum.time_ns = sum.time_ns.saturating_add(time);
        Some(time)
    }
}

impl Observer for Repeats {
    fn process_began(&mut self, _: &mut Context<'_>, process: &Process, _: Option<&Process>) {
        self.0.insert(process.key, Asked::default());
    }

    fn process_gone(&mut self, _: &mut Context<'_>, process: &Process) {
        self.0.remove(process.key);
    }

    fn totals_restarted(&mut self, _: &mut Context<'_>) {
        self.0.values_mut().for_each(|asked| *asked = Asked::default());
    }

    fn burst_changed(&mut self, _: &mut Context<'_>, is_on: bool) {
        self.0
            .values_mut()
            .for_each(|asked| asked.bursts = asked.bursts.wrapping_add(is_on.into()));
    }

    fn calls_folded(&mut self, _: &mut Context<'_>, thread: &Rc<Thread>, folded: &FoldedCalls) {
        self.0[thread.process.key].extrapolate(folded.nr, folded.time);
    }

    fn sampled(
        &mut self,
        cx: &mut Context<'_>,
        thread: &Rc<Thread>,
        stack: &Rc<Backtrace>,
        sample: Sample,
    ) {
        let asked = &mut self.0[thread.process.key];
        if let Some((call, time)) = cx.core.visibility.time_in_unseen_call(sample)
            && let Some(time) = asked.extrapolate(call, time)
        {
            asked.blame.add(stack, time);
        }
    }

    #[inline]
    fn call_returned(
        &mut self,
        cx: &mut Context<'_>,
        thread: &Rc<Thread>,
        call: &OpenCall,
        _: i64,
        _: Snippets<'_>,
    ) {
        let Some(question) = Question::of(call.nr, call.args, call.entry.view()) else { return };
        let (fd, path) = match question {
            Question::Process => (libc::AT_FDCWD, &[][..]),
            Question::Descriptor(fd) => (fd, &[][..]),
            Question::Path(fd, path) => (fd, path),
        };
        let file = cx.core.descriptors.get(&thread.process, fd).and_then(|it| it.target.as_deref());
        // A descriptor of unknown name may be another file each time.
        if fd != libc::AT_FDCWD && !path.starts_with(b"/") && !matches!(file, Some(Target::File(_)))
        {
            return;
        }
        let asked = &mut self.0[thread.process.key];
        if asked.times.len() >= MAX_QUESTIONS {
            asked.times.clear();
        }
        let times = asked.times.entry(FxBuildHasher.hash_one((call.nr, file, path))).or_default();
        let share = asked.shares.entry(call.nr).or_default();
        share.see();
        // Bursts are so brief that a question which two of them have seen is asked all the time.
        let (before, burst) = (*times, asked.bursts % USUAL_TIMES + 1);
        *times = match before {
            _ if !cx.core.visibility.bursts => before.saturating_add(1),
            0 => burst,
            _ if before == burst => burst,
            _ => before.max(USUAL_TIMES).saturating_add(1),
        };
        if *times > USUAL_TIMES {
            share.count(1);
            let (sum, time) =
                (asked.repeated.entry(call.nr).or_default(), cx.ts.saturating_sub(call.entered));
            sum.calls += 1;
            sum.questions += u64::from(*times == USUAL_TIMES + 1);
            sum.time_ns = sum.time_ns.saturating_add(time);
            if let Some((stack, weight)) = &call.sample {
                asked.blame.add(stack, time.saturating_mul(*weight));
            }
        }
    }
}

impl Analysis for Repeats {
    type Process = ProcessRepeats;
    type Report = ();

    fn describe_process(&self, _: &Core, process: &Process, _: Nanos) -> ProcessRepeats {
        let asked = &self.0[process.key];
        let mut calls: Vec<_> = asked.repeated.iter().map(|(&call, &sum)| (call, sum)).collect();
        calls.sort_by_key(|&(call, sum)| (Reverse(sum.time_ns), call));
        ProcessRepeats { calls, culprit: asked.blame.first() }
    }
}
