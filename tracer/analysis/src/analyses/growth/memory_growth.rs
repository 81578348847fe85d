//! The process's memory keeps growing, long after any warm-up.

use crate::analyses::heap::{HeapRow, OwnerRow};
use crate::findings::prelude::*;
use crate::model::snapshot::{Culprit, Rise};

pub const RULE: Rule = Rule {
    name: "memory-growth",
    severity: Severity::Fault,
    impact: Impact::Grows,
    one_for_each: Culprits::Process,
    needs: &[Need::LONG_RUN, Need::USAGE_SAMPLES, FAULT_SAMPLES],
    explains: &[
        (Link::SameProcess, &[Kind::ArenaGrowth]),
        (Link::SameFunction, &[Kind::PageFaults, Kind::OnCpu]),
    ],
    describe: || {
        format!(
            "An owner in the heap, or else anonymous memory, rises for {}, by {} and a tenth, or by {}. At most a note if the process computes flat out and exits",
            Span(MIN_RISE_TIME),
            Bytes(MIN_GAIN),
            Bytes(LARGE_GAIN)
        )
    },
    find,
};

const FAULT_SAMPLES: Need = Need {
    if_unmet: Unmet::Weakens,
    why_unmet: |run| {
        (run.visibility.stacks && !run.visibility.fault_samples).then_some("to name the code that grows through jemalloc or mimalloc takes eBPF, as root or through the daemon")
    },
};

const MIB: u64 = 1 << 20;
const MIN_RISE_TIME: Nanos = 500 * MILLISECOND;
/// Growth counts from 64 MiB, or from 8 MiB if that is a tenth of the process.
const MIN_GAIN: u64 = 8 * MIB;
const LARGE_GAIN: u64 = 64 * MIB;
/// A function with this share of the growth is taken for its one cause.
const ONE_CAUSE_PERCENT: u64 = 80;

fn matters(rise: &Rise) -> bool {
    let is_large = rise.gain() >= LARGE_GAIN || rise.gain() >= MIN_GAIN.max(rise.from / 10);
    is_large && rise.time() >= MIN_RISE_TIME
}

fn find(case: &Case<'_>) -> Vec<Finding> {
    let (leak, heap) = (&case.process.analyses.growth, case.process.analyses.heap.as_ref());
    let whole = leak.rise.filter(matters);
    // Censuses may be too few to show that an owner rises steadily, where the process is seen to.
    let keeps_pace = |gain: &Rise| whole.is_some_and(|it| gain.per_second() >= it.per_second() / 2);
    let rising = heap.iter().flat_map(|it| &it.owners);
    let rising = rising.filter_map(|it| Some((it, it.rise.or(it.late_gain.filter(keeps_pace))?)));
    // An owner may have levelled off since a census that was long ago.
    let end = case.process.began_ns.saturating_add(case.process.duration_ns);
    let is_recent = heap.is_some_and(|it| end.saturating_sub(it.ts) <= it.watched_ns / 3);
    let is_the_cause = |(_, rise): &(_, Rise)| {
        (is_recent && matters(rise))
            || whole.is_some_and(|it| rise.per_second() >= it.per_second() / 4)
    };
    let (mut finding, culprit) =
        match (rising.filter(is_the_cause).max_by_key(|(_, rise)| rise.gain()), whole) {
            (Some((owner, rise)), _) => {
                // Who has touched the new pages is the same only if nothing else has taken any.
                let toucher = leak
                    .culprit
                    .as_ref()
                    .filter(|it| percent(it.amount, it.total) >= ONE_CAUSE_PERCENT);
                // Without lines, what adds to it may have been inlined into a caller far out.
                let is_vague = |adder: &&Culprit| {
                    let mut callers = owner.allocator.iter().flat_map(|it| it.stack.iter().skip(1));
                    adder.stack.first().is_some_and(|site| {
                        site.line.is_none() && callers.any(|it| it.identity == site.identity)
                    })
                };
                let adder = owner.adder.as_ref().filter(|it| !is_vague(it));
                let culprit = adder.or(owner.allocator.as_ref()).or(toucher);
                (of_owner(case, owner, rise).blaming(culprit), culprit)
            }
            (None, Some(rise)) if !heap.is_some_and(|it| is_only_freed(it, rise)) => {
                (of_process(case, rise).blaming(leak.culprit.as_ref()), leak.culprit.as_ref())
            }
            _ => return Vec::new(),
        };
    let has_leaked = heap.is_some_and(|it| {
        it.owners.iter().any(|it| it.is_leaked && it.rise.as_ref().is_some_and(matters))
    });
    if is_batch_job(case) && !has_leaked {
        // A collection that a sort or a compiler fills looks the same as one that is never emptied. So there
        // is no verdict, and there is something to say only if one function can be named.
        if !culprit.is_some_and(|it| it.is_own && percent(it.amount, it.total) >= ONE_CAUSE_PERCENT)
        {
            return Vec::new();
        }
        finding.severity = Severity::Note;
        finding.evidence.push(
            "the process computed flat out and then exited, so this may be its working set".into(),
        );
    }
    vec![finding]
}

/// Whether censuses have covered the rise, and show that it is of memory that the program has freed.
fn is_only_freed(heap: &HeapRow, rise: Rise) -> bool {
    heap.watched_ns >= rise.time() / 2
        && heap.live_gain < rise.gain() / 4
        && heap.free_bytes >= Some(rise.gain() / 2)
}

/// Whether the process has computed for most of its life, and has exited.
fn is_batch_job(case: &Case<'_>) -> bool {
    // On a busy machine even a program that mostly sleeps is mostly in the run queue, so that time is left out.
    let unhindered = case.process.duration_ns.saturating_sub(case.sum(|thread| thread.runnable_ns));
    case.process.exit.status.is_some() && case.cpu_time() > unhindered / 2
}

fn of_owner(case: &Case<'_>, owner: &OwnerRow, rise: Rise) -> Finding {
    let (pace, sizes) =
        (Bytes(rise.per_second()), format!("from {} to {}", Bytes(rise.start), Bytes(owner.bytes)));
    let (message, remedy) = match (owner.is_leaked, owner.lets_go) {
        (true, _) => (
            format!("memory that nothing points to grows by {pace} a second, {sizes}"),
            "look for mem::forget, Box::leak or into_raw, or for a cycle of Rc or Arc, which a Weak would break",
        ),
        (_, true) => (
            format!("memory that is held by {} grows by {pace} a second, {sizes}", owner.root),
            "it takes in more than it gives up: bound it, so that whoever fills it has to wait",
        ),
        (_, false) => (
            format!("memory that is held by {} grows by {pace} a second, {sizes}", owner.root),
            "bound this collection, or remove what is done with",
        ),
    };
    let fate = if owner.lets_go {
        "though it lets go of some blocks"
    } else {
        "and was not seen to let go of any block"
    };
    let mut evidence = vec![
        format!("it is {}", owner.path),
        format!("it has kept rising for the last {}, {fate}", Span(rise.time())),
    ];
    let allocator = owner
        .allocator
        .as_ref()
        .filter(|it| owner.adder.as_ref().is_some_and(|adder| adder.name != it.name));
    evidence.extend(allocator.map(|it| format!("its blocks are allocated in {}", it.name)));
    Finding { evidence, ts: Some(rise.ended), ..case.finding(Kind::MemoryGrowth, message, remedy) }
}

fn of_process(case: &Case<'_>, rise: Rise) -> Finding {
    let message = format!(
        "memory grows by {} a second, from {} to {}",
        Bytes(rise.per_second()),
        Bytes(rise.start),
        Bytes(rise.to)
    );
    let evidence = vec![
        format!("it has kept rising for the last {}; if that is warm-up, the trace has not seen it end", Span(rise.time())),
        "no one owner in the heap was seen to grow with it, so this is the code that made the process take more".into(),
    ];
    let remedy = "bound the collection or queue that grows, or free what is done with; `tracer export --weight memory -o memory.svg` draws all that takes memory";
    Finding { evidence, ts: Some(rise.ended), ..case.finding(Kind::MemoryGrowth, message, remedy) }
}
