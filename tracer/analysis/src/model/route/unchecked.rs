//! The faults that a trace could not have shown, so that "none was found" is not read as "there is none".

use tracer_record::{Backend, Nanos};

use super::Parts;
use crate::model::snapshot::{Sampling, Snapshot};

/// A steady rise takes about this long to tell from warm-up.
const TOO_SHORT_FOR_LEAKS: Nanos = 1_000_000_000;

pub fn unchecked(parts: &Parts, snapshot: &Snapshot) -> Vec<String> {
    let Some(session) = &parts.trace.session else { return Vec::new() };
    let runtimes = &snapshot.asynchronous.runtimes;
    let lacks_names = snapshot.sampling.as_ref().is_some_and(Sampling::lacks_names);
    let has_no_footprint =
        snapshot.processes.iter().all(|process| process.peak_resident_bytes.is_none());
    let is_short = snapshot.duration_ns < TOO_SHORT_FOR_LEAKS;
    let is_sampled = session.sample_rate > 0;
    if snapshot.duration_ns == 0 {
        return vec!["anything that takes time: this stretch of the trace is empty".into()];
    }
    let gaps = [
        (
            is_short,
            "leaks of memory, descriptors, threads and tasks: they take a trace of a second or more",
        ),
        (
            has_no_footprint && !is_short,
            "memory growth and CPU quotas: the trace holds no samples of them",
        ),
        (
            !snapshot.complete,
            "whatever rests on counting threads and descriptors: the trace is incomplete",
        ),
        (
            session.is_light,
            "small reads and writes, spinning, most panics, and the code that leaks descriptors: --light sees few calls",
        ),
        (
            !session.sees_all_calls && !session.is_light,
            "descriptor leaks, small reads and writes, spinning and panics: -e left calls out",
        ),
        (!is_sampled, "the functions to blame, and hot ones: no stacks were sampled"),
        (
            is_sampled && !session.sees_cpu_samples,
            "hot functions: there are no samples of CPU time",
        ),
        (lacks_names, "the functions to blame, and the kinds of locks: the code has no symbols"),
        (
            is_sampled && !parts.sees_touches(),
            "the code that grows a process through jemalloc or mimalloc: sampling page faults takes eBPF, as root or through the daemon",
        ),
        (
            !session.sees_wakes || session.backend == Backend::Ptrace,
            "most waiting for a CPU: ptrace does not see it as it would be",
        ),
        (
            runtimes.iter().any(|runtime| runtime.hidden_because.is_some()),
            "faults of async tasks: they are not visible",
        ),
        (
            parts.descriptors.ring_submissions > 0 && parts.descriptors.ring_operations == 0,
            "what went through io_uring: that takes eBPF, a profile, and the kernel's tracepoints for it",
        ),
        (session.is_redacted, "the messages of panics: the trace is redacted"),
        (true, "whatever happens only at other times, or under another load"),
    ];
    gaps.into_iter().filter(|(applies, _)| *applies).map(|(_, gap)| gap.into()).collect()
}
