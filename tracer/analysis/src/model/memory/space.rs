//! A process's address space: which region each byte belongs to, and running totals by role.

use std::ops::Range;
use std::rc::Rc;

use rangemap::RangeMap;
use smallvec::SmallVec;
use tracer_record::{Nanos, Prot};
use tracer_syscall::abi::Platform;

use super::region::{Place, Region, covers, len};
use crate::model::role::Role;

/// A run of bytes that are alike.
#[derive(Clone, Debug)]
pub struct Span {
    pub region: Rc<Region>,
    pub prot: Prot,
    pub marks: Marks,
    /// Counts the mappings made before this one, which tells whether it was there at the peak.
    epoch: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    /// It was made a guard by `MADV_GUARD_INSTALL`, which leaves the protection as it was.
    pub guard: bool,
    /// The stack of a thread that has ended, which libc keeps for the next one.
    pub cached: bool,
    pub dont_fork: bool,
    pub grows_down: bool,
}

impl PartialEq for Span {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.region, &other.region)
            && (self.prot, self.marks, self.epoch) == (other.prot, other.marks, other.epoch)
    }
}

impl Eq for Span {}

impl Span {
    pub fn new(region: Rc<Region>, prot: Prot) -> Self {
        Self { region, prot, marks: Marks::default(), epoch: 0 }
    }

    pub fn marked(self, marks: Marks) -> Self {
        Self { marks, ..self }
    }

    pub fn is_closed(&self) -> bool {
        self.marks.guard || self.prot == Prot::NONE
    }

    pub fn role(&self) -> Role {
        if self.is_closed() && self.region.is_a_stack() { Role::Guard } else { self.region.role() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub by_role: [u64; Role::MEMORY_ROLES],
    pub bytes: u64,
    /// The part of the stacks and guards that no thread is using.
    pub cached: u64,
}

impl Totals {
    fn add(&mut self, range: &Range<u64>, span: &Span) {
        self.add_wrapping(len(range), span);
    }

    fn subtract(&mut self, range: &Range<u64>, span: &Span) {
        self.add_wrapping(len(range).wrapping_neg(), span);
    }

    fn add_wrapping(&mut self, bytes: u64, span: &Span) {
        let of_role = &mut self.by_role[span.role() as usize];
        *of_role = of_role.wrapping_add(bytes);
        self.bytes = self.bytes.wrapping_add(bytes);
        if span.marks.cached {
            self.cached = self.cached.wrapping_add(bytes);
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Peak {
    pub totals: Totals,
    pub at: Nanos,
    epoch: u64,
}

#[derive(Debug, Default)]
pub struct AddressSpace {
    pub platform: Platform,
    spans: RangeMap<u64, Span>,
    pub totals: Totals,
    pub peak: Peak,
    epoch: u64,
    /// The regions that were given a role, gone or not, while there is room. Only a report has any.
    pub log: Vec<Rc<Region>>,
    pub max_log: usize,
}

type Pieces = SmallVec<[(Range<u64>, Span); 4]>;

impl AddressSpace {
    pub fn at(&self, addr: u64) -> Option<(&Range<u64>, &Span)> {
        self.spans.get_key_value(&addr)
    }

    pub fn region_at(&self, addr: u64) -> Option<&Rc<Region>> {
        self.at(addr).map(|(_, span)| &span.region)
    }

    pub fn spans(&self) -> impl Iterator<Item = (&Range<u64>, &Span)> {
        self.spans.iter()
    }

    /// The spans that overlap `range`, cut to it.
    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = (Range<u64>, &Span)> {
        let Range { start, end } = range;
        let overlapping =
            (start < end).then(|| self.spans.overlapping(range)).into_iter().flatten();
        overlapping.map(move |(found, span)| (found.start.max(start)..found.end.min(end), span))
    }

    /// What `range` is part of, if all of it that is mapped belongs to one region.
    pub fn place(&self, range: Range<u64>) -> Option<Place> {
        let mut spans = self.within(range.clone()).map(|(_, span)| span);
        let first = spans.next()?;
        let mut closed = first.is_closed();
        for span in spans {
            closed &= span.is_closed();
            if !Rc::ptr_eq(&span.region, &first.region) {
                return None;
            }
        }
        Some(Place { region: first.region.clone(), range, closed, cached: first.marks.cached })
    }

    pub fn place_of(&self, addr: u64) -> Option<Place> {
        self.place(addr..addr.saturating_add(1))
    }

    /// The unbroken run of spans around `addr` for which `alike` holds.
    pub fn run(&self, addr: u64, alike: impl Fn(&Span) -> bool) -> Option<Range<u64>> {
        let matching = |addr| self.at(addr).filter(|(_, span)| alike(span)).map(|(range, _)| range);
        let mut run = matching(addr)?.clone();
        while let Some(below) = run.start.checked_sub(1).and_then(matching) {
            run.start = below.start;
        }
        while let Some(above) = matching(run.end) {
            run.end = above.end;
        }
        Some(run)
    }

    /// All that is left of the region at `addr`, as far as it is unbroken.
    pub fn remains(&self, addr: u64) -> Option<Range<u64>> {
        let region = self.region_at(addr)?;
        self.run(addr, |span| Rc::ptr_eq(&span.region, region))
    }

    /// The inaccessible low end of `block`, unless all of it is so.
    pub fn guard_of(&self, block: &Range<u64>) -> Option<Range<u64>> {
        let closed = self.within(block.clone()).take_while(|(_, span)| span.is_closed());
        closed.last().map(|(last, _)| block.start..last.end).filter(|guard| guard.end < block.end)
    }

    pub fn map(&mut self, ts: Nanos, range: Range<u64>, prot: Prot, region: Rc<Region>) {
        self.epoch += 1;
        self.unmap(range.clone());
        self.insert(range, Span { epoch: self.epoch, ..Span::new(region, prot) });
        if self.totals.bytes > self.peak.totals.bytes {
            self.peak = Peak { totals: self.totals, at: ts, epoch: self.epoch };
        }
    }

    /// Maps more at the edge of a span, as part of it. The heap and the main stack grow so.
    pub fn grow(&mut self, ts: Nanos, range: Range<u64>, like: &Span) {
        self.map(ts, range.clone(), Prot::READ_WRITE, like.region.clone());
        self.edit(range, |span| {
            // Left with an epoch each, the steps would never merge.
            span.epoch = like.epoch;
            span.marks.grows_down = like.marks.grows_down;
        });
    }

    pub fn unmap(&mut self, range: Range<u64>) {
        let mut totals = self.totals;
        for (piece, span) in self.within(range.clone()) {
            totals.subtract(&piece, span);
        }
        if totals != self.totals {
            self.totals = totals;
            self.spans.remove(range);
        }
    }

    /// Changes the mapped part of `range`.
    pub fn edit(&mut self, range: Range<u64>, mut change: impl FnMut(&mut Span)) {
        let pieces: Pieces =
            self.within(range).map(|(piece, span)| (piece, span.clone())).collect();
        for (piece, before) in pieces {
            let mut after = before.clone();
            change(&mut after);
            if after == before {
                continue;
            }
            // The peak often comes between a mapping and the evidence of what it is.
            let is_first_meaning = before.region.is_provisional() && !after.region.is_provisional();
            if is_first_meaning && before.epoch <= self.peak.epoch {
                self.peak.totals.subtract(&piece, &before);
                self.peak.totals.add(&piece, &after);
            }
            self.totals.subtract(&piece, &before);
            self.insert(piece, after);
        }
    }

    /// Gives a region its block. A provisional region of which nothing else is left has become it.
    pub fn claim(&mut self, region: &Rc<Region>) {
        let mut block = region.block.clone();
        // What is left of a mapping's last page goes with a stack that fills the rest of it.
        if region.role() == Role::Stack
            && self.remains(block.end).is_some_and(|rest| {
                rest.start < block.end && rest.end == self.platform.page_up(block.end)
            })
        {
            block.end = self.platform.page_up(block.end);
        }
        if let Some(earlier) =
            self.region_at(block.start).filter(|earlier| earlier.is_provisional())
            && self.remains(block.start).is_some_and(|remains| covers(&block, &remains))
        {
            earlier.became.get_or_init(|| region.clone());
        }
        self.edit(block, |span| {
            span.region = region.clone();
            span.marks.cached = false;
        });
        self.note(region);
    }

    pub fn note(&mut self, region: &Rc<Region>) {
        if self.log.len() < self.max_log
            && !matches!(region.role(), Role::Anon | Role::File | Role::Code)
        {
            self.log.push(region.clone());
        }
    }

    /// Credits to `role` bytes that were unmapped, still anonymous, after the last mapping at `addr`.
    pub fn explain_peak(&mut self, addr: u64, bytes: u64, role: Role) {
        let was_the_peak = self.at(addr).is_some_and(|(_, span)| span.epoch == self.peak.epoch);
        let by_role = &mut self.peak.totals.by_role;
        if was_the_peak && by_role[Role::Anon as usize] >= bytes {
            by_role[Role::Anon as usize] -= bytes;
            by_role[role as usize] += bytes;
        }
    }

    /// Forgets every mapping, but not the peak.
    pub fn clear(&mut self) {
        self.spans.clear();
        self.totals = Totals::default();
    }

    /// A child's peak starts from what it inherits.
    pub fn forked(&self, ts: Nanos) -> Self {
        let mut child = Self { spans: self.spans.clone(), log: Vec::new(), ..*self };
        for (range, _) in self.spans().filter(|(_, span)| span.marks.dont_fork) {
            child.unmap(range.clone());
        }
        child.peak = Peak { totals: child.totals, at: ts, epoch: self.epoch };
        child
    }

    fn insert(&mut self, range: Range<u64>, span: Span) {
        if !range.is_empty() {
            self.totals.add(&range, &span);
            self.spans.insert(range, span);
        }
    }
}
