//! What each backend needs of this machine. Settings only explain: whether one works is found by trying.

use anyhow::Result;
use tracer_procfs as procfs;

use super::ebpf::support;
use super::ptrace;

pub struct Diagnosis {
    pub checks: Vec<Check>,
    pub auto_takes_ebpf: bool,
    pub ebpf: bool,
    pub ptrace: bool,
}

pub struct Check {
    pub name: &'static str,
    pub health: Health,
    pub found: String,
}

/// The outcome of a check. Its text is the remedy.
#[derive(Debug, PartialEq, Eq)]
pub enum Health {
    Good,
    Untried,
    Limited(&'static str),
    Broken(&'static str),
}

use Health::{Broken, Good, Limited, Untried};

pub fn examine() -> Diagnosis {
    let is_allowed = support::check().is_ok();
    let scope = procfs::sysctl("kernel.yama.ptrace_scope");
    let (proc, probes, ptrace) = (proc(), probes(is_allowed), ptrace());
    let old = support::OldKernel::if_so().filter(|_| matches!(probes.health, Broken(_)));
    let works = |check: &Check| check.health == Good && proc.health == Good;
    Diagnosis {
        auto_takes_ebpf: is_allowed && old.is_none(),
        ebpf: works(&probes),
        ptrace: works(&ptrace),
        checks: vec![
            proc,
            kernel(old),
            btf(),
            capabilities(),
            lockdown(),
            probes,
            yama(scope, procfs::has_capabilities(CAP_SYS_PTRACE)),
            perf(),
            ptrace,
        ],
    }
}

const CAP_SYS_PTRACE: u64 = 1 << 19;

fn check(name: &'static str, (health, found): (Health, impl Into<String>)) -> Check {
    Check { name, health, found: found.into() }
}

fn proc() -> Check {
    let outcome = match procfs::is_of_our_namespace() {
        true => (Good, "belongs to this pid namespace"),
        false => {
            (Broken("unshare --mount-proc tracer ..."), "is missing, or of another pid namespace")
        }
    };
    check("/proc", outcome)
}

/// Checks the kernel's version, which is held against it only where the probes have failed.
fn kernel(old: Option<support::OldKernel>) -> Check {
    let outcome = match old {
        None => (Good, format!("Linux {}", procfs::kernel_release())),
        Some(why) => {
            let remedy = "boot a newer one (Debian: sudo apt-get install linux-image-amd64)";
            (Broken(remedy), why.to_string())
        }
    };
    check("kernel", outcome)
}

fn btf() -> Check {
    let remedy = "sudo mount -t sysfs sysfs /sys, or boot a kernel with CONFIG_DEBUG_INFO_BTF=y";
    let outcome = match support::btf() {
        Ok(()) => (Good, support::KERNEL_BTF.into()),
        Err(_) => (Broken(remedy), format!("there is no {}", support::KERNEL_BTF)),
    };
    check("BTF", outcome)
}

fn capabilities() -> Check {
    let outcome = match support::privilege() {
        Ok(()) => (Good, "enough for eBPF"),
        Err(_) if procfs::is_in_user_namespace() => (
            Broken("sudo tracer -p PID, outside the container"),
            "those of a user namespace do not count for eBPF",
        ),
        Err(_) => (
            Broken("sudo tracer ..., or docker run --cap-add BPF --cap-add PERFMON ..."),
            "eBPF needs CAP_BPF and CAP_PERFMON, or CAP_SYS_ADMIN",
        ),
    };
    check("capabilities", outcome)
}

fn lockdown() -> Check {
    let outcome = match (support::lockdown(), support::lockdown_mode()) {
        (Err(_), _) => (
            Broken("boot with lockdown=integrity"),
            "confidentiality, which keeps eBPF from reading memory".into(),
        ),
        (Ok(()), Some(mode)) => (Good, mode),
        (Ok(()), None) => (Untried, format!("unknown: there is no {}", support::LOCKDOWN)),
    };
    check("lockdown", outcome)
}

fn probes(is_allowed: bool) -> Check {
    let remedy = "tracer -v --backend ebpf true says more; seccomp or an LSM may forbid bpf()";
    let outcome = match is_allowed {
        true => tried(support::try_probes(), "load, attach and find this process", Broken(remedy)),
        false => (Untried, "not tried, for the reasons above".into()),
    };
    check("eBPF probes", outcome)
}

fn yama(scope: Option<u8>, is_exempt: bool) -> Check {
    let Some(scope) = scope else { return check("Yama", (Good, "not in this kernel")) };
    let remedy = "sudo sysctl kernel.yama.ptrace_scope=0";
    let (health, effect) = match scope {
        3.. => (Broken("set it lower in /etc/sysctl.d, and reboot"), ", which forbids ptrace"),
        2 if !is_exempt => (Broken(remedy), ", so ptrace needs root"),
        1 if !is_exempt => (Limited(remedy), ", so ptrace can launch but not attach"),
        _ => (Good, ""),
    };
    check("Yama", (health, format!("kernel.yama.ptrace_scope is {scope}{effect}")))
}

fn perf() -> Check {
    let paranoid: Option<i32> = procfs::sysctl("kernel.perf_event_paranoid");
    let level = paranoid.map_or("absent".into(), |level| level.to_string());
    let setting = format!("kernel.perf_event_paranoid is {level}");
    let remedy = match paranoid {
        Some(3..) => "sudo sysctl kernel.perf_event_paranoid=2",
        _ => "allow perf_event_open (docker run --cap-add PERFMON ...)",
    };
    let outcome = match ptrace::support::try_perf() {
        Ok(()) => (Good, setting),
        Err(error) => {
            (Limited(remedy), format!("{setting}; ptrace sees no switches or faults: {error:#}"))
        }
    };
    check("perf events", outcome)
}

fn ptrace() -> Check {
    let remedy = "see Yama above, leave any debugger, or docker run --cap-add SYS_PTRACE ...";
    check("ptrace", tried(ptrace::support::try_ptrace(), "takes hold of a child", Broken(remedy)))
}

fn tried(outcome: Result<()>, success: &str, failure: Health) -> (Health, String) {
    match outcome {
        Ok(()) => (Good, success.into()),
        // A verifier's log goes on for pages.
        Err(error) => (failure, format!("{error:#}").lines().take(1).collect()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn yama_binds_root_only_at_its_highest_scope() {
        let healths = |is_exempt| [0, 1, 2, 3].map(|scope| yama(Some(scope), is_exempt).health);
        assert!(matches!(healths(false), [Good, Limited(_), Broken(_), Broken(_)]));
        assert!(matches!(healths(true), [Good, Good, Good, Broken(_)]));
        assert_eq!(yama(None, false).health, Good);
    }
}
