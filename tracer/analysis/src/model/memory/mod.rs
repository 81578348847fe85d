//! Memory: each address space, the calls that change it, and the rules that give it roles.

mod calls;
mod describe;
mod expectation;
mod image;
pub(super) mod note;
mod overflow;
pub(crate) mod region;
pub(super) mod roles;
mod space;
mod summary;
#[cfg(test)]
mod tests;
mod totals;

use std::rc::Rc;

pub use calls::{Effect, MemoryCall, is_memory_call};
pub use expectation::expected_role;
pub use image::Image;
use image::ThreadMemory;
use overflow::OverflowWatch;
use region::{Operation, Place, Purpose, Region};
use roles::{alt_stack, code, fiber, main_stack, stack};
use slotmap::SecondaryMap;
use totals::ProcessTotals;
use tracer_record::{Area, Backing, FoundThread, Nanos, Resident, Sysno};

use super::backtrace::Backtrace;
use super::part::Part;
use super::role::Role;
use super::snapshot::{Extent, ProcessSnapshot, ThreadSnapshot};
use super::spawn::CloneArgs;
use super::thread::{ImageKey, Process, ProcessKey, Thread, ThreadKey};

pub struct Memory {
    images: SecondaryMap<ImageKey, Image>,
    threads: SecondaryMap<ThreadKey, ThreadMemory>,
    overflows: SecondaryMap<ThreadKey, OverflowWatch>,
    totals: SecondaryMap<ProcessKey, ProcessTotals>,
    /// How many regions that are gone a snapshot still lists, for each process.
    max_past_regions: usize,
}

impl Memory {
    pub fn new(max_past_regions: usize) -> Self {
        Self {
            images: SecondaryMap::new(),
            threads: SecondaryMap::new(),
            overflows: SecondaryMap::new(),
            totals: SecondaryMap::new(),
            max_past_regions,
        }
    }

    pub fn add_image(&mut self, key: ImageKey, mut image: Image) {
        image.space.max_log = self.max_past_regions;
        self.images.insert(key, image);
    }

    #[inline]
    pub fn image(&self, key: ImageKey) -> &Image {
        &self.images[key]
    }

    #[inline]
    pub fn image_mut(&mut self, key: ImageKey) -> &mut Image {
        &mut self.images[key]
    }

    /// Each call shows which stack its thread is on, and whether it has survived an overflow.
    #[inline]
    pub fn call_entered(&mut self, ts: Nanos, thread: &Rc<Thread>, nr: Sysno, sp: u64) {
        if let Some(watch) = self.overflows.get_mut(thread.key)
            && watch.has_recovered(nr, sp, self.threads[thread.key].alt_stack.as_deref())
        {
            self.overflows.remove(thread.key);
        }
        self.stack_pointer_seen(ts, thread, sp);
    }

    #[inline]
    pub fn stack_pointer_seen(&mut self, ts: Nanos, thread: &Rc<Thread>, sp: u64) {
        let own = &mut self.threads[thread.key];
        if !own.known_stack.contains(&sp) {
            fiber::stack_pointer_seen(&mut self.images[thread.image()], ts, sp, thread, own);
        }
    }

    /// The start of the fiber's stack that `sp` is in.
    #[inline]
    pub fn fiber_at(&self, thread: &Thread, sp: u64) -> Option<u64> {
        if self.threads[thread.key].known_stack.contains(&sp) {
            return None;
        }
        let region = self.images[thread.image()].space.region_at(sp)?;
        matches!(region.purpose, Purpose::FiberStack { .. }).then(|| region.usable().start)
    }

    /// `result` is `None` for a failure. `entered` is what [`Image::enter`] returned.
    pub fn exit(&mut self, call: MemoryCall<'_>, result: Option<u64>, entered: Effect) -> Effect {
        let thread = call.thread;
        let own = &mut self.threads[thread.key];
        let effect = self.images[thread.image()].exit(call, result, entered, own);
        if matches!(effect, Some((Operation::Enable, _))) {
            let alt_stack = own.alt_stack.clone();
            self.count_footprint(thread, alt_stack.as_deref());
        }
        effect
    }

    /// Returns the child's stack, if the clone gave it a new one.
    pub fn cloned(
        &mut self,
        parent: &Thread,
        child: &Rc<Thread>,
        clone: &CloneArgs,
    ) -> Option<Rc<Region>> {
        let image = &mut self.images[child.image()];
        let given = stack::cloned(image, clone, child);
        self.threads[child.key].stack = if clone.copies_stack() {
            stack::inherited(image, &self.threads[parent.key], child)
        } else {
            given.clone()
        };
        self.count_footprint(child, given.as_deref());
        given
    }

    /// An exec leaves the thread nothing of its old image.
    pub fn forget_thread_regions(&mut self, thread: &Thread) {
        self.threads[thread.key] = ThreadMemory::default();
        self.overflows.remove(thread.key);
    }

    /// The thread ends by itself. When a whole process goes, its memory is left as it was, to be reported.
    pub fn thread_exited(&mut self, thread: &Thread) {
        let (image, own) = (&mut self.images[thread.image()], &mut self.threads[thread.key]);
        alt_stack::released(image, own);
        stack::vacated(image, own);
    }

    /// The kernel has listed an area, at an exec or in a survey. A main stack comes with its thread.
    pub fn listed(
        &mut self,
        ts: Nanos,
        image: ImageKey,
        area: &Area<'_>,
        main: Option<&Rc<Thread>>,
    ) {
        let image = &mut self.images[image];
        code::listed(image, ts, area, main);
        if let Some(main) = main.filter(|_| area.backing == Backing::Stack) {
            self.threads[main.key].stack = image.space.region_at(area.range.start).cloned();
        }
    }

    /// Gives a surveyed thread its stacks. Returns the one that libc's descriptor has shown.
    pub fn found(&mut self, thread: &Rc<Thread>, found: &FoundThread) -> Option<Rc<Region>> {
        let (image, own) = (&mut self.images[thread.image()], &mut self.threads[thread.key]);
        let stack =
            found.stack.as_ref().and_then(|stack| stack::found(image, stack, found.tls, thread));
        let main = own.stack.take().filter(|stack| matches!(stack.purpose, Purpose::MainStack));
        own.stack = stack.clone().or(main);
        let alt_stack =
            found.alt_stack.clone().and_then(|range| alt_stack::claim(image, range, thread));
        own.alt_stack = alt_stack.clone();
        self.count_footprint(thread, stack.as_deref());
        self.count_footprint(thread, alt_stack.as_deref());
        stack
    }

    /// In a light trace, a clone is all that tells of its stack's mapping.
    pub fn map_given_stack(&mut self, ts: Nanos, child: &Thread, clone: &CloneArgs) {
        stack::map_given(&mut self.images[child.image()], ts, clone);
    }

    /// The areas have been listed anew, which says nothing of whose stack each is.
    pub fn keep_stacks(&mut self, thread: &Rc<Thread>) {
        let (image, own) = (&mut self.images[thread.image()], &mut self.threads[thread.key]);
        stack::keep(image, own, thread);
        if let Some(alt_stack) = &own.alt_stack {
            image.space.claim(alt_stack);
        }
    }

    /// In a light trace, nothing else may have shown that a thread's stack has a guard.
    pub fn learn_guard_from_fault(&mut self, thread: &Rc<Thread>, addr: u64) {
        let (image, own) = (&mut self.images[thread.image()], &mut self.threads[thread.key]);
        stack::faulted(image, own, thread, addr);
    }

    /// What a signal for a fault at `addr` has hit. If that is a guard, the thread may have overflowed.
    pub fn fault_signalled(
        &mut self,
        ts: Nanos,
        thread: &Thread,
        addr: u64,
        sp: u64,
        backtrace: Option<&Backtrace>,
    ) -> Option<Place> {
        let image = &self.images[thread.image()];
        let place = image.place_of_fault(addr)?;
        if place.role() == Role::Guard
            && let Some(watch) = OverflowWatch::new(ts, addr, sp, place.region(), backtrace, image)
        {
            self.overflows.insert(thread.key, watch);
        }
        Some(place)
    }

    pub fn sample_resident(
        &mut self,
        ts: Nanos,
        process: &Process,
        sample: &Resident,
        threads: u32,
    ) {
        let image = &self.images[process.image.get()];
        if image.is_complete {
            self.totals[process.key].sample_resident(ts, sample, threads, &image.space);
        }
    }

    fn count_footprint(&mut self, thread: &Thread, region: Option<&Region>) {
        if let Some(region) = region {
            let space = &self.images[thread.image()].space;
            self.totals[thread.process.key].count_footprint(region, space);
        }
    }
}

impl Part for Memory {
    fn process_began(&mut self, process: &Process, _: Nanos) {
        self.totals.insert(process.key, ProcessTotals::default());
    }

    fn thread_began(&mut self, thread: &Rc<Thread>, _: Nanos) {
        self.threads.insert(thread.key, ThreadMemory::default());
    }

    fn thread_gone(&mut self, thread: &Thread) {
        self.threads.remove(thread.key);
        self.overflows.remove(thread.key);
    }

    fn process_gone(&mut self, process: &Process) {
        self.totals.remove(process.key);
    }

    fn image_gone(&mut self, image: ImageKey) {
        self.images.remove(image);
    }

    fn restart_totals(&mut self, _: Nanos) {
        self.overflows.clear();
        for totals in self.totals.values_mut() {
            *totals = ProcessTotals::default();
        }
    }

    fn describe_thread(&self, thread: &Thread, _: Nanos, out: &mut ThreadSnapshot) {
        if let Some(stack) = &self.threads[thread.key].stack {
            let reach = match stack.purpose {
                Purpose::MainStack => main_stack::reach(&self.images[thread.image()]),
                _ => None,
            };
            out.stack = Some(reach.unwrap_or(stack.usable()).into());
            out.guard = stack.guard.clone().map(Extent::from);
        }
        out.overflow = self.overflows.get(thread.key).map(|watch| watch.overflow.clone());
    }

    fn describe_process(&self, process: &Process, _: Nanos, out: &mut ProcessSnapshot) {
        let image = &self.images[process.image.get()];
        out.memory = describe::totals(process.pid, image);
        out.regions = describe::regions(process.pid, &image.space);
        self.totals[process.key].describe(&mut out.memory);
    }
}
