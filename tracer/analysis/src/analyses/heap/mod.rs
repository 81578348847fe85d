//! Each process's heap by its latest census, and how its owners have changed from census to census.
//!
//! A daemon's windows do not apply here, since a leak may take hours to show.

mod output;
mod words;

pub use output::*;
use rustc_hash::FxHashMap;
use tracer_record::{HeapCensus, HeapOwner, HeapSite};

use crate::analyses::prelude::*;
use crate::model::WeighedStack;
use crate::model::blame::Blame;
use crate::model::snapshot::{Culprit, Rise};
use crate::model::trend::Trend;

/// Past this many, a census is forgotten for each new one.
const MAX_KEPT: usize = 24;
/// An owner is forgotten once this many censuses in a row have not had it.
const MAX_ABSENCES: u32 = 3;
const MIN_GAIN: u64 = 1 << 20;
/// A function is named if it has this share of an owner's samples.
const MIN_PERCENT_OF_SAMPLES: u64 = 40;

#[derive(Default)]
pub struct Heap {
    processes: SecondaryMap<ProcessKey, History>,
    /// The stacks of the owners of processes that have gone.
    past_stacks: Vec<WeighedStack>,
}

#[derive(Default)]
struct History {
    /// Spread over the whole trace, with the latest last.
    censuses: Vec<(Nanos, Rc<HeapCensus>)>,
    owners: FxHashMap<u64, OwnerHistory>,
}

#[derive(Default)]
struct OwnerHistory {
    /// Over its whole life, and since the totals began.
    bytes: [Trend; 2],
    first_bytes: u64,
    absences: u32,
    /// In how many censuses it was seen, and in how many it had let go of some blocks.
    sightings: u32,
    times_let_go: u32,
    /// Since when most of its buffer has been unused.
    roomy_since: Option<Nanos>,
    adders: Blame,
    allocators: Blame,
    holder: Option<Rc<Backtrace>>,
    name_of_thread: Option<String>,
}

impl History {
    fn add(&mut self, cx: &Context<'_>, census: &HeapCensus) {
        self.owners.values_mut().for_each(|it| it.absences += 1);
        for owner in census.owners.iter().take(u8::MAX.into()) {
            let known = self.owners.entry(owner.id).or_insert_with(|| OwnerHistory {
                first_bytes: owner.bytes,
                ..OwnerHistory::default()
            });
            known.bytes.iter_mut().for_each(|trend| trend.set(cx.ts, owner.bytes));
            (known.absences, known.sightings) = (0, known.sightings.saturating_add(1));
            known.times_let_go = known.times_let_go.saturating_add(owner.has_let_go.into());
            let is_roomy = owner.collection.is_some_and(|it| it.len < it.capacity / 4);
            known.roomy_since = is_roomy.then(|| known.roomy_since.unwrap_or(cx.ts));
            let thread = words::thread_of(&owner.root).and_then(|tid| cx.core.threads.get(tid));
            known.name_of_thread = thread.map(|it| it.to_string()).or(known.name_of_thread.take());
        }
        self.owners.retain(|_, it| it.absences < MAX_ABSENCES);
        if self.censuses.len() >= MAX_KEPT {
            // The one whose neighbours are closest together tells least.
            let gap = |&at: &usize| self.censuses[at + 1].0.saturating_sub(self.censuses[at - 1].0);
            self.censuses.remove((1..MAX_KEPT - 1).min_by_key(gap).unwrap_or(0));
        }
        self.censuses.push((cx.ts, Rc::new(census.clone())));
    }

    fn late_gain(&self, now: Nanos, owner: &HeapOwner, start: u64) -> Option<Rise> {
        let &(began, ref earlier) = self.censuses.get((self.censuses.len() - 1) / 2)?;
        let from = earlier.owners.iter().find(|it| it.id == owner.id)?.bytes;
        (from < owner.bytes && began < now).then_some(Rise {
            start,
            from,
            to: owner.bytes,
            began,
            ended: now,
        })
    }

    fn describe_owner(&self, now: Nanos, owner: &HeapOwner) -> Option<OwnerRow> {
        let known = self.owners.get(&owner.id)?;
        let rise =
            known.bytes.iter().find_map(|trend| trend.rise(now)).filter(|_| known.sightings >= 3);
        // A bounded collection is caught with a block or two more in one census than in another.
        let jitter = if owner.blocks > 64 { 4 * (owner.bytes / owner.blocks) } else { 0 };
        let rise = rise.filter(|rise| rise.gain() > jitter);
        let clearest = |blame: &Blame| {
            blame.first().filter(|it| it.amount * 100 >= it.total * MIN_PERCENT_OF_SAMPLES)
        };
        // Other code asks for blocks of the same size too, so that means something only for an owner that has taken many.
        let has_grown = owner.bytes.saturating_sub(known.first_bytes) >= MIN_GAIN;
        let (adder, allocator) =
            (clearest(&known.adders), clearest(&known.allocators).filter(|_| has_grown));
        let holder = known.holder.as_ref().and_then(|it| it.culprit(1, 1)).filter(|it| it.is_own);
        let stack_of = |culprit: &Option<Culprit>| {
            culprit.as_ref().map(|it| it.stack.clone()).unwrap_or_default()
        };
        Some(OwnerRow {
            root: words::root(&owner.root, known.name_of_thread.as_deref(), holder.as_ref()),
            path: words::path(owner),
            shared: owner.is_shared,
            blocks: owner.blocks,
            bytes: owner.bytes,
            bytes_per_second: (known.sightings >= 3).then(|| rise.map_or(0, |it| it.per_second())),
            stack: stack_of(&adder),
            allocated_in: stack_of(&allocator),
            is_leaked: owner.root == tracer_record::HeapRoot::Nothing,
            lets_go: 4 * known.times_let_go > known.sightings,
            collection: owner.collection,
            roomy_for: known.roomy_since.map(|since| now.saturating_sub(since)),
            rise,
            late_gain: self.late_gain(now, owner, known.first_bytes),
            adder,
            allocator,
            holder,
        })
    }

    fn describe(&self, process: &Process) -> Option<HeapRow> {
        let (&(now, ref census), first) = self.censuses.last().zip(self.censuses.first())?;
        let mut row = HeapRow::new(process.pid, now, census);
        if row.unknown_because.is_none() {
            row.owners =
                census.owners.iter().filter_map(|owner| self.describe_owner(now, owner)).collect();
            let late = || {
                self.censuses
                    .iter()
                    .rev()
                    .take_while(|it| now.saturating_sub(it.0) <= now.saturating_sub(first.0) / 3)
            };
            row.lasting_free_bytes = late()
                .map(|it| it.1.total(|it| it.free_bytes))
                .min()
                .filter(|_| self.censuses.len() >= 2);
            row.live_gain =
                census.total(|it| it.live_bytes).saturating_sub(first.1.total(|it| it.live_bytes));
            row.watched_ns = now.saturating_sub(first.0);
        }
        Some(row)
    }

    fn stacks(&self, process: &Process) -> Vec<WeighedStack> {
        let Some((row, (_, census))) = self.describe(process).zip(self.censuses.last()) else {
            return Vec::new();
        };
        let no_stack = || Rc::new(Backtrace::new(Vec::new(), false));
        let weighed = |(row, owner): (&OwnerRow, &HeapOwner)| {
            let known = self.owners.get(&owner.id);
            let stack = known.and_then(|it| {
                it.adders.first_stack().or(it.allocators.first_stack()).or(it.holder.as_ref())
            });
            let stack = stack.cloned().unwrap_or_else(no_stack);
            WeighedStack {
                root: row.root.clone(),
                leaf: format!("[{}]", row.path),
                stack,
                amount: row.bytes,
            }
        };
        let owned = row.owners.iter().map(|it| it.bytes).fold(0, u64::saturating_add);
        let rest = row.live_bytes.unwrap_or(0).saturating_sub(owned);
        let rest = WeighedStack {
            root: "smaller owners".into(),
            leaf: "[blocks and their headers]".into(),
            stack: no_stack(),
            amount: rest,
        };
        row.owners
            .iter()
            .zip(&census.owners)
            .map(weighed)
            .chain([rest])
            .filter(|it| it.amount > 0)
            .collect()
    }
}

impl Heap {
    pub(crate) fn live_stacks(&self, core: &Core) -> Vec<WeighedStack> {
        let live =
            core.processes.iter().flat_map(|process| self.processes[process.key].stacks(process));
        self.past_stacks.iter().cloned().chain(live).collect()
    }
}

impl Observer for Heap {
    fn process_began(&mut self, _: &mut Context<'_>, process: &Process, _: Option<&Process>) {
        self.processes.insert(process.key, History::default());
    }

    fn process_gone(&mut self, _: &mut Context<'_>, process: &Process) {
        const MAX_PAST_STACKS: usize = 4096;
        if let Some(history) =
            self.processes.remove(process.key).filter(|_| self.past_stacks.len() < MAX_PAST_STACKS)
        {
            self.past_stacks.extend(history.stacks(process));
        }
    }

    fn exec_done(&mut self, _: &mut Context<'_>, thread: &Rc<Thread>) {
        self.processes[thread.process.key] = History::default();
    }

    fn totals_restarted(&mut self, _: &mut Context<'_>) {
        self.past_stacks.clear();
        let owners = self.processes.values_mut().flat_map(|it| it.owners.values_mut());
        owners.for_each(|owner| owner.bytes[1] = Trend::default());
    }

    fn recorded(&mut self, cx: &mut Context<'_>, record: &Record<'_>) {
        let Some(process) = cx.core.processes.get(record.pid) else { return };
        let history = &mut self.processes[process.key];
        match &record.fact {
            Fact::Heap(census) => history.add(cx, census),
            &Fact::HeapSite { owner, site, stack } => {
                let Some((known, stack)) =
                    history.owners.get_mut(&owner).zip(cx.core.stacks.get(stack))
                else {
                    return;
                };
                match site {
                    HeapSite::Adds => known.adders.add(&stack, 1),
                    HeapSite::Allocates => known.allocators.add(&stack, 1),
                    HeapSite::Holds => known.holder = Some(stack),
                }
            }
            _ => {}
        }
    }

    fn summarize_process(&self, threads: &[Rc<Thread>], out: &mut SummaryWriter<'_>) {
        let history = &self.processes[threads[0].process.key];
        for (ts, census) in &history.censuses {
            out.write_at(*ts, &threads[0], Fact::Heap(Box::new(HeapCensus::clone(census))));
        }
        for owner in history.censuses.last().into_iter().flat_map(|(_, census)| &census.owners) {
            let Some(known) = history.owners.get(&owner.id) else { continue };
            let stacks =
                [known.adders.first_stack(), known.allocators.first_stack(), known.holder.as_ref()];
            for (site, stack) in
                [HeapSite::Adds, HeapSite::Allocates, HeapSite::Holds].into_iter().zip(stacks)
            {
                if let Some(stack) = out.id_of(stack) {
                    out.write(&threads[0], Fact::HeapSite { owner: owner.id, site, stack });
                }
            }
        }
    }
}

impl Analysis for Heap {
    type Process = Option<HeapRow>;
    type Report = HeapReport;

    fn describe_process(&self, _: &Core, process: &Process, _: Nanos) -> Option<HeapRow> {
        self.processes[process.key].describe(process)
    }

    fn report(
        &self,
        _: &Core,
        _: Nanos,
        processes: Vec<&mut Option<HeapRow>>,
        _: &mut Vec<String>,
    ) -> HeapReport {
        let mut rows: Vec<_> = processes.into_iter().filter_map(|it| it.clone()).collect();
        rows.sort_by_key(|row| std::cmp::Reverse(row.resident_bytes));
        HeapReport { rows }
    }
}
