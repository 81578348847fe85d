//! Makes an orderly stream of what the probes send under `--light`.
//!
//! A [fold](tracer_ebpf::fold) is sent only once its thread's state has lasted, and is dated when that
//! state began. So messages are held, and passed on in order of time up to a horizon: the oldest state
//! of any thread that is still folding. A state that is older than [`MAX_FOLD_DELAY`] is taken from the
//! probes' table instead, and when the probes do send it, it is dropped.

use anyhow::Result;
use rustc_hash::FxHashMap;
use tracer_ebpf::fold::{Fold, LONG};
use tracer_ebpf::wire::{self, Header, Ids, Kind};
use tracer_record::{Fact, FoldedSwitches, Nanos, Raw, RawSink, RecordBuf, Registers, Tid};

use super::decode::{Decoder, header, raw_sample, split, sysno};

const MAX_FOLD_DELAY: Nanos = 50_000_000;
/// A sleep is drawn before its length is known. If one that happens to be long stood for as many as
/// a short one does, it would outweigh all else. So none stands for more time than this.
const MAX_WEIGHTED_SLEEP: Nanos = 250_000_000;

#[derive(Default)]
pub struct Unfolder {
    held: Vec<Held>,
    /// The table at the last look.
    folds: Vec<Fold>,
    /// The states that have been taken from it: by thread, when each began.
    taken: FxHashMap<Tid, u64>,
    off_cpu: FxHashMap<Tid, OffCpuSpan>,
}

/// Times here are the probes' own.
struct Held {
    ts: u64,
    ids: Ids,
    item: Item,
}

enum Item {
    /// A fold's totals. They are apart from its state, so that the stack and the call which the probes
    /// may have added lie between.
    Totals(Box<Fold>),
    Message(Vec<u8>),
    Survey(RecordBuf),
    State {
        fold: Box<Fold>,
        still_holds: bool,
    },
    /// A wake-up has ended a short sleep, after which the wait for a CPU was long.
    Wake {
        cpu: u16,
    },
}

impl Item {
    fn rank(&self) -> u8 {
        match self {
            Self::Totals(_) => 0,
            Self::Message(_) | Self::Survey(_) => 1,
            Self::State { .. } | Self::Wake { .. } => 2,
        }
    }
}

/// A thread's time away from the CPU, or its glimpsed call.
struct OffCpuSpan {
    since: u64,
    is_in_call: bool,
    /// If the absence was sent as it began: the weight that it was drawn with, or zero.
    weight: Option<u32>,
    /// The absence's sample, which waits for its length to be known.
    sample: Option<Vec<u8>>,
}

impl OffCpuSpan {
    fn new(since: u64, is_in_call: bool) -> Self {
        Self { since, is_in_call, weight: None, sample: None }
    }
}

impl Unfolder {
    pub fn hold(&mut self, message: &[u8]) -> Result<()> {
        let (Header { ts, ids, kind, .. }, body) = header(message)?;
        if self.taken.get(&ids.tid) == Some(&ts) {
            return Ok(());
        }
        match kind {
            Kind::Unfolded => self.hold_fold(split(body)?.0, false),
            _ => self.held.push(Held { ts, ids, item: Item::Message(message.into()) }),
        }
        Ok(())
    }

    pub fn hold_survey(&mut self, ts: u64, records: RecordBuf) {
        self.held.push(Held { ts, ids: Ids::default(), item: Item::Survey(records) });
    }

    fn hold_fold(&mut self, fold: Fold, still_holds: bool) {
        let state = Item::State { fold: fold.into(), still_holds };
        for item in [Item::Totals(fold.into()), state] {
            self.held.push(Held { ts: fold.since, ids: fold.ids, item });
        }
        if fold.is_asleep() && fold.woken > fold.since {
            let wake = Item::Wake { cpu: fold.cpu as u16 };
            self.held.push(Held { ts: fold.woken, ids: fold.ids, item: wake });
        }
    }

    /// `folds` were read after `now`, and every message from before that has been held. Returns the horizon.
    pub fn look(&mut self, now: u64, folds: Vec<Fold>) -> u64 {
        self.folds = folds;
        self.take_states_before(now.saturating_sub(MAX_FOLD_DELAY));
        let folding = self.folds.iter().filter(|fold| !self.taken.contains_key(&fold.ids.tid));
        folding.map(|fold| fold.since).fold(now, u64::min)
    }

    pub fn take_states_before(&mut self, limit: u64) {
        let before = std::mem::take(&mut self.taken);
        for index in 0..self.folds.len() {
            let fold = self.folds[index];
            let (tid, since) = (fold.ids.tid, fold.since);
            if since >= limit {
                continue;
            }
            let is_it = |held: &Held| {
                (held.ids.tid, held.ts) == (tid, since) && matches!(held.item, Item::Totals(_))
            };
            if before.get(&tid) != Some(&since) && !self.held.iter().any(is_it) {
                self.hold_fold(fold, true);
            }
            self.taken.insert(tid, since);
        }
    }

    /// Passes on what is older than `horizon`.
    pub fn release(
        &mut self,
        horizon: u64,
        decoder: &mut Decoder,
        sink: &mut dyn RawSink,
    ) -> Result<()> {
        self.held.sort_by_key(|held| (held.ts, held.item.rank()));
        let later = self.held.split_off(self.held.partition_point(|held| held.ts < horizon));
        let mut out = Output { decoder, sink };
        for Held { ts, ids, item } in std::mem::replace(&mut self.held, later) {
            match item {
                Item::Survey(records) => records.replay_raw(out.sink)?,
                Item::Totals(fold) => out.totals(&fold)?,
                Item::Message(message) => self.pass_message(ts, ids, message, &mut out)?,
                Item::State { fold, still_holds } => {
                    self.pass_state(&fold, still_holds, &mut out)?
                }
                Item::Wake { cpu } => out.emit(ts, ids, Fact::Wake { by: None, cpu })?,
            }
        }
        Ok(())
    }

    fn pass_message(
        &mut self,
        ts: u64,
        ids: Ids,
        message: Vec<u8>,
        out: &mut Output<'_>,
    ) -> Result<()> {
        let (Header { kind, .. }, body) = header(&message)?;
        match (kind, self.off_cpu.get_mut(&ids.tid)) {
            (Kind::Enter, _) => drop(self.off_cpu.insert(ids.tid, OffCpuSpan::new(ts, true))),
            (Kind::Drawn, Some(span)) => {
                span.weight = Some(split::<wire::Drawn>(body)?.0.weight as u32);
            }
            (Kind::Sample, Some(span)) if span.weight.is_some() && span.since == ts => {
                span.sample = Some(message);
                return Ok(());
            }
            (Kind::CallOver | Kind::End, _) => drop(self.off_cpu.remove(&ids.tid)),
            (Kind::Switch, _) => return self.pass_switch(ts, ids, &split(body)?.0, out),
            _ => {}
        }
        out.decoder.decode(&message, out.sink)
    }

    fn pass_state(&mut self, fold: &Fold, still_holds: bool, out: &mut Output<'_>) -> Result<()> {
        let &Fold { since, ids, number, args, registers, saved, .. } = fold;
        if fold.state == Fold::RUNNING {
            let arrival = wire::Switch {
                next: ids,
                cpu: fold.cpu as u16,
                next_part: wire::Switch::SENT,
                ..wire::Switch::default()
            };
            return self.pass_switch(since, Ids::default(), &arrival, out);
        }

        let has_call = self.off_cpu.get(&ids.tid).is_some_and(|span| span.since == since);
        if fold.is_asleep()
            && !has_call
            && number.nr != u32::MAX
            && let Some(args) = out.decoder.own_args(number, args)
        {
            let (nr, registers @ Registers { sp, .. }) = (sysno(number), registers.into());
            if still_holds {
                out.emit_raw(since, ids, Raw::AsleepIn { nr, args, registers, saved })?;
            } else {
                out.emit(since, ids, Fact::Enter { nr, args, sp, memory: Default::default() })?;
            }
            self.off_cpu.insert(ids.tid, OffCpuSpan::new(since, true));
        }
        self.pass_switch(since, ids, &departure(fold), out)
    }

    fn pass_switch(
        &mut self,
        ts: u64,
        ids: Ids,
        switch: &wire::Switch,
        out: &mut Output<'_>,
    ) -> Result<()> {
        out.decoder.switch(ts, ids, switch, out.sink)?;
        if switch.prev_part == wire::Switch::SENT && switch.prev_state != wire::TASK_DEAD {
            self.off_cpu.entry(ids.tid).or_insert(OffCpuSpan::new(ts, false));
        }
        if switch.next_part != wire::Switch::SENT {
            return Ok(());
        }
        // A thread that we have not seen leave may have been found in a call.
        let span = self.off_cpu.remove(&switch.next.tid).unwrap_or(OffCpuSpan::new(0, true));
        if !span.is_in_call {
            return Ok(());
        }
        let length = ts.saturating_sub(span.since);
        let most = (MAX_WEIGHTED_SLEEP / length.max(1)).clamp(1, u32::MAX.into()) as u32;
        let weight = span.weight.unwrap_or(1).min(most);
        if let Some(message) = &span.sample {
            let (sample, stack) = split(header(message)?.1)?;
            out.emit_raw(ts, switch.next, raw_sample(wire::Sample { weight, ..sample }, stack))?;
        }
        // Every long sleep is sent, so it stands for itself alone.
        let weight = if length >= LONG { 1 } else { weight };
        out.emit(ts, switch.next, Fact::CallOver { has_slept: true, weight })
    }
}

fn departure(fold: &Fold) -> wire::Switch {
    let is_preempted = fold.state == Fold::PREEMPTED;
    let was_next_traced = is_preempted && fold.next_name == [0; 16];
    wire::Switch {
        next: if is_preempted { fold.next } else { Ids::default() },
        running: fold.running,
        runnable: fold.runnable,
        next_name: fold.next_name,
        cpu: fold.cpu as u16,
        prev_part: wire::Switch::SENT,
        next_part: if was_next_traced { wire::Switch::FOLDED } else { wire::Switch::UNTRACED },
        prev_state: fold.state,
        registers: if is_preempted { [0; 4] } else { fold.registers },
    }
}

struct Output<'a> {
    decoder: &'a mut Decoder,
    sink: &'a mut dyn RawSink,
}

impl Output<'_> {
    fn emit(&mut self, ts: u64, ids: Ids, fact: Fact<'_>) -> Result<()> {
        self.sink.record(&self.decoder.record(ts, ids, fact))
    }

    fn emit_raw(&mut self, ts: u64, ids: Ids, raw: Raw<'_>) -> Result<()> {
        self.sink.raw(&self.decoder.record(ts, ids, raw))
    }

    fn totals(&mut self, fold: &Fold) -> Result<()> {
        let totals = &fold.totals;
        let switches = FoldedSwitches {
            running: totals.running,
            queued: totals.queued,
            blocked: totals.blocked,
            sleeps: totals.sleeps.into(),
            preemptions: totals.preemptions.into(),
            migrations: totals.migrations,
        };
        self.emit(fold.since, fold.ids, Fact::Folded(switches.into()))?;
        if fold.state == Fold::RUNNING || fold.task == Fold::NO_RUNTIME {
            return Ok(());
        }
        let task = Fact::InTask { id: fold.task, is_async: fold.is_async != 0 };
        self.emit(fold.since, fold.ids, task)
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::IntoBytes;

    use super::*;

    const NOW: u64 = 10 * MAX_FOLD_DELAY;

    fn asleep(tid: Tid, since: u64) -> Fold {
        Fold { since, owner: tid, state: 1, ids: Ids { tid, ..Ids::default() }, ..Fold::default() }
    }

    fn sent(fold: Fold) -> Vec<u8> {
        let (no_drops, kind) = ([0; 6], Kind::Unfolded as u16);
        [fold.since.as_bytes(), fold.ids.as_bytes(), &no_drops, kind.as_bytes(), fold.as_bytes()]
            .concat()
    }

    fn states(unfolder: &Unfolder) -> usize {
        unfolder.held.iter().filter(|held| matches!(held.item, Item::State { .. })).count()
    }

    #[test]
    fn the_horizon_is_the_oldest_state_that_may_yet_be_sent() {
        let mut unfolder = Unfolder::default();
        assert_eq!(unfolder.look(NOW, Vec::new()), NOW);
        assert_eq!(unfolder.look(NOW, vec![asleep(1, NOW - 5), asleep(2, NOW - 9)]), NOW - 9);
        assert_eq!(
            unfolder.look(NOW, vec![asleep(1, NOW - 5), asleep(2, MAX_FOLD_DELAY)]),
            NOW - 5
        );
    }

    #[test]
    fn a_long_sleep_is_held_once_whether_it_is_first_taken_or_first_sent() {
        let fold = asleep(1, MAX_FOLD_DELAY);
        for is_sent_first in [false, true] {
            let mut unfolder = Unfolder::default();
            if is_sent_first {
                unfolder.hold(&sent(fold)).unwrap();
            }
            unfolder.look(NOW, vec![fold]);
            unfolder.look(NOW + 1, vec![fold]);
            if !is_sent_first {
                unfolder.hold(&sent(fold)).unwrap();
            }
            assert_eq!(states(&unfolder), 1);
        }
    }
}
