//! The limits that a process's cgroups put on it, in version 1 and in version 2.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::record::{Pid, Throttling};

/// Version 1 has a folder in here for each controller.
pub const ROOT: &str = "/sys/fs/cgroup";
const MICROSECOND: u64 = 1000;

pub fn task_limit(pid: Pid) -> Option<u64> {
    folders(pid, "pids").iter().filter_map(|folder| number(folder, "pids.max")).min()
}

pub fn throttling(pid: Pid) -> Option<Throttling> {
    let quotas = folders(pid, "cpu").into_iter().filter_map(|folder| read_throttling(&folder));
    quotas.min_by_key(|it| u128::from(it.quota) * 1000 / u128::from(it.period.max(1)))
}

fn folders(pid: Pid, controller: &str) -> Vec<PathBuf> {
    folders_in(&fs::read(format!("/proc/{pid}/cgroup")).unwrap_or_default(), controller)
}

/// The process's own group, and all above it. In a container that sees only its own part of the
/// tree, the last is the one that exists.
fn folders_in(memberships: &[u8], controller: &str) -> Vec<PathBuf> {
    let group_in = |wanted: &str| {
        memberships.split(|&byte| byte == b'\n').find_map(|line| {
            let mut fields = line.splitn(3, |&byte| byte == b':').skip(1);
            let mut controllers = fields.next()?.split(|&byte| byte == b',');
            let group = fields.next()?.strip_prefix(b"/")?;
            controllers
                .any(|name| name == wanted.as_bytes())
                .then(|| Path::new(OsStr::from_bytes(group)))
        })
    };
    let (root, group) = match group_in(controller) {
        Some(group) => (Path::new(ROOT).join(controller), Some(group)),
        None => (ROOT.into(), group_in("")),
    };
    // A group outside our cgroup namespace begins with `..`, and cannot be reached.
    let group = group.filter(|group| !group.starts_with(".."));
    group.into_iter().flat_map(Path::ancestors).map(|group| root.join(group)).collect()
}

fn number(folder: &Path, file: &str) -> Option<u64> {
    fs::read_to_string(folder.join(file)).ok()?.trim().parse().ok()
}

/// `None` for a group with no quota, which has `max` or -1 in its place.
fn read_throttling(folder: &Path) -> Option<Throttling> {
    let (quota, period): (u64, u64) = match fs::read_to_string(folder.join("cpu.max")) {
        Ok(both) => {
            let (quota, period) = both.trim().split_once(' ')?;
            (quota.parse().ok()?, period.parse().ok()?)
        }
        Err(_) => (number(folder, "cpu.cfs_quota_us")?, number(folder, "cpu.cfs_period_us")?),
    };
    let totals = fs::read_to_string(folder.join("cpu.stat")).ok()?;
    let total =
        |key| totals.lines().find_map(|line| line.strip_prefix(key)?.trim().parse::<u64>().ok());
    Some(Throttling {
        group: folder.as_os_str().as_bytes().to_vec(),
        quota: quota.saturating_mul(MICROSECOND),
        period: period.saturating_mul(MICROSECOND),
        periods: total("nr_periods ")?,
        throttled: total("nr_throttled ")?,
        throttled_time: total("throttled_time ")
            .or(total("throttled_usec ").map(|time| time.saturating_mul(MICROSECOND)))?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_controller_of_version_1_comes_before_the_unified_tree() {
        let hybrid = b"4:cpuset:/x\n3:cpu,cpuacct:/a/b\n0::/c\n";
        let paths =
            |list: &[&str]| list.iter().map(|path| Path::new(ROOT).join(path)).collect::<Vec<_>>();
        assert_eq!(folders_in(hybrid, "cpu"), paths(&["cpu/a/b", "cpu/a", "cpu"]));
        assert_eq!(folders_in(hybrid, "pids"), paths(&["c", ""]));
        assert_eq!(folders_in(b"0::/../other\n", "cpu"), paths(&[]));
    }

    #[test]
    fn both_versions_give_the_same_totals() {
        let read = |files: &[(&str, &str)]| {
            let folder = tempfile::tempdir().unwrap();
            for (name, text) in files {
                fs::write(folder.path().join(name), text).unwrap();
            }
            read_throttling(folder.path())
                .map(|it| (it.quota, it.period, it.periods, it.throttled, it.throttled_time))
        };
        let expected = Some((20_000_000, 100_000_000, 18, 15, 7000));
        let totals =
            ("cpu.stat", "usage_usec 1\nnr_periods 18\nnr_throttled 15\nthrottled_usec 7\n");
        assert_eq!(read(&[("cpu.max", "20000 100000\n"), totals]), expected);
        assert_eq!(read(&[("cpu.max", "max 100000\n"), totals]), None);

        let totals = ("cpu.stat", "nr_periods 18\nnr_throttled 15\nthrottled_time 7000\n");
        let period = ("cpu.cfs_period_us", "100000\n");
        assert_eq!(read(&[("cpu.cfs_quota_us", "20000\n"), period, totals]), expected);
        assert_eq!(read(&[("cpu.cfs_quota_us", "-1\n"), period, totals]), None);
    }
}
