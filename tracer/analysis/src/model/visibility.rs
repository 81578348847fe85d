//! What a trace can show. Code asks for the one thing that it relies on, and never for the backend or
//! the option that provides it.

use tracer_record::{Backend, Nanos, Sample, SampleKind, Session, Sysno};

use super::Role;

#[derive(Clone, Copy, Debug)]
pub struct Visibility {
    /// A call that is seen has its true entry, its arguments' memory and its result. Otherwise calls
    /// are inferred from a thread's registers, and only where it sleeps or wakes another.
    pub call_boundaries: bool,
    /// No call is left out.
    pub every_call: bool,
    /// Calls are not seen in general, but some are in brief bursts.
    pub bursts: bool,
    /// Calls are not seen in general, but a probe tells of the executable's panics.
    pub probed_panics: bool,
    /// Memory is seen as it is mapped and unmapped, rather than in a map that is read now and then.
    pub mappings: bool,
    /// Each switch that happens is a Record. Otherwise frequent ones are added up in the kernel.
    pub every_switch: bool,
    /// Waits for a CPU are seen, and are as they would be without the tracer.
    pub run_queue: bool,
    /// Stacks are sampled at all.
    pub stacks: bool,
    /// A timer samples the threads that are on a CPU.
    pub cpu_samples: bool,
    /// The time that one of those stands for.
    pub sample_period: Nanos,
    pub fault_samples: bool,
    /// The timer's samples come with the addresses that their instructions have reached.
    pub sampled_addresses: bool,
    /// The program's own data has not been taken out.
    pub buffers: bool,
}

impl Visibility {
    /// The most that a trace with these options could show.
    pub fn at_best(has_every_call: bool, is_light: bool) -> Self {
        Self {
            call_boundaries: !is_light,
            every_call: has_every_call && !is_light,
            bursts: has_every_call && is_light,
            probed_panics: is_light,
            mappings: !is_light,
            every_switch: !is_light,
            run_queue: true,
            stacks: true,
            cpu_samples: true,
            sample_period: 0,
            fault_samples: true,
            sampled_addresses: true,
            buffers: true,
        }
    }

    /// Whether growth in memory of this role is told by page faults, rather than by the calls that map it.
    pub(crate) fn growth_by_faults(self, role: Role) -> bool {
        self.fault_samples && (!self.mappings || matches!(role, Role::Allocator | Role::Anon))
    }

    /// The call that a sample has found a thread in, and the time that it stands for, if only bursts see calls.
    pub(crate) fn time_in_unseen_call(self, sample: Sample) -> Option<(Sysno, Nanos)> {
        let call = sample.call.filter(|_| self.bursts && sample.kind == SampleKind::Kernel)?;
        Some((call, self.sample_period.saturating_mul(sample.weight.into())))
    }

    pub fn of(session: &Session) -> Self {
        let is_ebpf = session.backend == Backend::Ebpf;
        Self {
            run_queue: session.sees_wakes && is_ebpf,
            stacks: session.sample_rate > 0,
            cpu_samples: session.sample_rate > 0 && session.sees_cpu_samples,
            sample_period: 1_000_000_000u64.checked_div(session.sample_rate.into()).unwrap_or(0),
            // The probes sample page faults whenever they sample the kernel.
            fault_samples: session.sees_kernel_samples && is_ebpf,
            sampled_addresses: is_ebpf
                && session.sample_rate > 0
                && session.sees_cpu_samples
                && session.machine.arch == "x86_64",
            buffers: !session.is_redacted,
            bursts: session.has_bursts,
            probed_panics: session.probes_panics,
            ..Self::at_best(session.sees_all_calls, session.is_light)
        }
    }
}

impl Default for Visibility {
    fn default() -> Self {
        Self::at_best(true, false)
    }
}
