//! What the core announces to the analyses, and what it asks of them.

use std::fmt::Debug;
use std::ops::RangeInclusive;

use serde::Serialize;
use tracer_record::{Clocks, FoldedCalls, FoldedSwitches, Name};
use tracer_syscall::descriptors::Change;

use super::prelude::*;
use crate::model::events::Events;
use crate::model::{FiberSighting, State};

/// What a hook is given besides its subject.
pub struct Context<'a> {
    pub ts: Nanos,
    pub core: &'a Core,
    /// The events on their way to the view, for an analysis that adds some.
    pub events: &'a mut Events,
}

/// The hooks. Unless one says otherwise, the core has already taken in what it announces.
///
/// They run for every model, so a costly one should first ask `cx.core.wants` whether anyone will look.
#[expect(unused_variables, reason = "an analysis has no use for most of these")]
pub trait Observer {
    fn trace_began(&mut self, cx: &mut Context<'_>, session: &Session) {}
    /// All totals start again from `cx.ts`, where the window of `--since`, a dump or a daemon opens.
    fn totals_restarted(&mut self, cx: &mut Context<'_>) {}
    /// A live source ticks every 50 ms.
    fn ticked(&mut self, cx: &mut Context<'_>) {}
    /// A Record that has no hook of its own: of tasks, io_uring, or what was read of a process.
    fn recorded(&mut self, cx: &mut Context<'_>, record: &Record<'_>) {}

    /// This comes before any other hook of the process, so a table can be indexed by its key from now on.
    fn process_began(&mut self, cx: &mut Context<'_>, process: &Process, parent: Option<&Process>) {
    }
    /// This comes after all its threads have gone, and after it has been described for the last time.
    fn process_gone(&mut self, cx: &mut Context<'_>, process: &Process) {}
    /// Records of the process have been lost.
    fn process_in_doubt(&mut self, cx: &mut Context<'_>, process: &Process) {}
    fn exec_done(&mut self, cx: &mut Context<'_>, thread: &Rc<Thread>) {}

    /// This comes before any other hook of the thread.
    fn thread_began(&mut self, cx: &mut Context<'_>, thread: &Rc<Thread>) {}
    /// The thread has been seen to start another in its own process.
    fn thread_spawned(&mut self, cx: &mut Context<'_>, parent: &Rc<Thread>) {}
    /// The thread has been seen to start another, in its own process or in a new one.
    fn child_started(&mut self, cx: &mut Context<'_>, parent: &Rc<Thread>, child: &Rc<Thread>) {}
    /// A survey has found the thread, so it is older than it seems.
    fn thread_found(&mut self, cx: &mut Context<'_>, thread: &Rc<Thread>) {}
    fn thread_ended(&mut self, cx: &mut Context<'_>, thread: &Rc<Thread>) {}
    /// No Record can be of the thread any more. The core forgets it after this hook.
    fn thread_gone(&mut self, cx: &mut Context<'_>, thread: &Rc<Thread>) {}
    /// The thread may have made calls unseen. With `switches_too`, it may also have left its CPU.
    fn thread_in_doubt(&mut self, cx: &mut Context<'_>, thread: &Rc<Thread>, switches_too: bool) {}

    /// The core opens the call after this hook. A plain stream of events, for which nothing is added up,
    /// skips this hook and the next four.
    #[inline]
    fn call_entered(&mut self, cx: &mut Context<'_>, thread: &Rc<Thread>, entry: &Entry<'_>) {}
    /// The core has opened the call, and knows what it is about.
    #[inline]
    fn call_opened(&mut self, cx: &mut Context<'_>, thread: &Rc<Thread>, call: &OpenCall) {}
    /// The call that has just returned has changed the process's descriptors. The core takes that in after this hook.
    fn descriptors_change(
        &mut self,
        cx: &mut Context<'_>,
        thread: &Rc<Thread>,
        call: &OpenCall,
        change: &Change<'_>,
    ) {
    }
    /// The process is closing these descriptors. The core takes that in after this hook.
    fn descriptors_close(
        &mut self,
        cx: &mut Context<'_>,
        process: &Process,
        range: &RangeInclusive<i32>,
    ) {
    }
    /// A call was really made and has returned. `exit` is the memory that was copied as it did. In a light
    /// trace, only the calls of bursts come here, and they are neither entered nor ended.
    #[inline]
    fn call_returned(
        &mut self,
        cx: &mut Context<'_>,
        thread: &Rc<Thread>,
        call: &OpenCall,
        result: i64,
        exit: Snippets<'_>,
    ) {
    }
    /// The thread's call is over in any way, or the trace is. There is no `call` if it is not
    /// sure to be in one. The core closes the call after this hook.
    #[inline]
    fn call_ended(
        &mut self,
        cx: &mut Context<'_>,
        thread: &Rc<Thread>,
        call: Option<&OpenCall>,
        end: CallEnd<'_>,
    ) {
    }

    /// The kernel has added up some of the thread's calls, of which no other hook hears.
    fn calls_folded(&mut self, cx: &mut Context<'_>, thread: &Rc<Thread>, calls: &FoldedCalls) {}
    /// A light trace begins to look at calls, or ends doing so.
    fn burst_changed(&mut self, cx: &mut Context<'_>, is_on: bool) {}
    /// In a burst, the thread has slept since its last call.
    fn slept_unseen(&mut self, cx: &mut Context<'_>, thread: &Rc<Thread>) {}

    /// Since `cx.ts`, which may be some time ago, the thread has been in this state. Only for statistics.
    #[inline]
    fn state_changed(&mut self, cx: &mut Context<'_>, thread: &Rc<Thread>, state: &State) {}
    /// A traced thread has left this CPU. `taker` is the untraced task that has preempted it.
    #[inline]
    fn cpu_vacated(&mut self, cx: &mut Context<'_>, cpu: u16, taker: Option<Name>) {}
    #[inline]
    fn switched_out(
        &mut self,
        cx: &mut Context<'_>,
        thread: &Rc<Thread>,
        reason: SwitchReason,
        clocks: Option<Clocks>,
    ) {
    }
    #[inline]
    fn switched_in(&mut self, cx: &mut Context<'_>, thread: &Rc<Thread>, cpu: u16) {}
    /// The kernel has added up some of the thread's switches, which the core takes in after this hook.
    fn switches_folded(
        &mut self,
        cx: &mut Context<'_>,
        thread: &Rc<Thread>,
        switches: &FoldedSwitches,
    ) {
    }

    fn sampled(
        &mut self,
        cx: &mut Context<'_>,
        thread: &Rc<Thread>,
        stack: &Rc<Backtrace>,
        sample: Sample,
    ) {
    }
    /// The thread is on the fiber whose stack starts at this address.
    fn fiber_seen(
        &mut self,
        cx: &mut Context<'_>,
        thread: &Rc<Thread>,
        stack: u64,
        how: FiberSighting,
    ) {
    }

    /// A flight recorder's dump begins with Records from which a new model can carry on. These two write
    /// what an analysis needs for that: one for all the threads of a process, before their open calls
    /// are written, and one for each thread, after its call.
    fn summarize_process(&self, threads: &[Rc<Thread>], out: &mut SummaryWriter<'_>) {}
    fn summarize_thread(&self, core: &Core, thread: &Thread, out: &mut SummaryWriter<'_>) {}
}

/// An analysis returns its outputs, and is shown no other's, so a snapshot cannot depend on their order.
pub trait Analysis: Observer + Default {
    /// What it says of one process, for its rules. This outlives the process, and is not in the JSON.
    type Process: Clone + Debug + Default;
    /// What it adds to the report: a struct whose fields become keys of the JSON, or `()`.
    type Report: Clone + Debug + Default + Serialize;

    fn describe_process(&self, core: &Core, process: &Process, now: Nanos) -> Self::Process;

    /// `processes` has what it has said of each, in the report's order. Totals over threads are to be of
    /// those that `--thread` selects. A warning says what makes the figures less than they seem.
    #[expect(unused_variables, reason = "most analyses add nothing to the report")]
    fn report(
        &self,
        core: &Core,
        now: Nanos,
        processes: Vec<&mut Self::Process>,
        warnings: &mut Vec<String>,
    ) -> Self::Report {
        Self::Report::default()
    }
}
