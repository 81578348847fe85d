//! The limits that a process's cgroups put on it, in version 1 and in version 2.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use tracer_record::{Pid, Throttling};

/// Version 1 has a folder in here for each controller.
pub const ROOT: &str = "/sys/fs/cgroup";
const MICROSECOND: u64 = 1000;

pub fn task_limit(pid: Pid) -> Option<u64> {
    let folders = folders(pid, &memberships(pid), "pids");
    folders.iter().filter_map(|folder| number(folder, "pids.max")).min()
}

/// The groups that may have a CPU quota over one process. They are looked for again when it moves.
#[derive(Default)]
pub struct CpuGroups {
    memberships: Vec<u8>,
    folders: Vec<PathBuf>,
}

impl CpuGroups {
    /// Reads every quota over the process. Any of them may be the one that runs out, since other
    /// processes draw on those of the parent groups.
    pub fn throttling(&mut self, pid: Pid) -> Vec<Throttling> {
        let memberships = memberships(pid);
        if memberships != self.memberships {
            *self = Self { folders: folders(pid, &memberships, "cpu"), memberships };
        }
        let quotas = self.folders.iter().filter_map(|folder| read_throttling(folder));
        quotas.chain(self.folders.first().and_then(|own| stopped_by_any_quota(own))).collect()
    }
}

fn memberships(pid: Pid) -> Vec<u8> {
    fs::read(format!("/proc/{pid}/cgroup")).unwrap_or_default()
}

/// The process's own group, and all above it that can be reached: through our mounts, or where those
/// show only another part of the tree, as in a neighbouring container, through the process's own.
fn folders(pid: Pid, memberships: &[u8], controller: &str) -> Vec<PathBuf> {
    let Some((group, is_unified)) = group_of(memberships, controller) else { return Vec::new() };
    let views = [("self".into(), "/".into()), (pid.to_string(), format!("/proc/{pid}/root"))];
    let found = views.into_iter().find_map(|(viewer, its_root): (String, String)| {
        let table = fs::read(format!("/proc/{viewer}/mountinfo")).ok()?;
        mounts(&table, (!is_unified).then_some(controller)).find_map(|(shown, point)| {
            let top = Path::new(&its_root).join(point.strip_prefix("/").ok()?);
            let mut found = candidates(&top, shown, group);
            found.retain(|folder| folder.is_dir());
            let own = found.iter().find(|folder| found.len() == 1 || has_member(folder, pid))?;
            Some(
                own.ancestors().take_while(|it| it.starts_with(&top)).map(Path::to_owned).collect(),
            )
        })
    });
    found.unwrap_or_default()
}

/// The process's group for `controller`, and whether that group is in the unified tree. A controller of
/// version 1 takes precedence.
fn group_of<'a>(memberships: &'a [u8], controller: &str) -> Option<(&'a Path, bool)> {
    let group_in = |wanted: &str| {
        memberships.split(|&byte| byte == b'\n').find_map(|line| {
            let mut fields = line.splitn(3, |&byte| byte == b':').skip(1);
            let (controllers, group) = (fields.next()?, fields.next()?);
            lists(controllers, wanted).then(|| (as_path(group), wanted.is_empty()))
        })
    };
    group_in(controller).or_else(|| group_in(""))
}

/// The mounts of a controller of version 1, or else of the unified tree: the group that each shows
/// at its top, and where it is mounted.
fn mounts<'a>(
    table: &'a [u8],
    controller: Option<&str>,
) -> impl Iterator<Item = (&'a Path, &'a Path)> {
    table.split(|&byte| byte == b'\n').filter_map(move |line| {
        let fields: Vec<_> = line.split(|&byte| byte == b' ').collect();
        let [_, _, _, shown, point, .., kind, _, options] = fields[..] else { return None };
        let is_wanted = match controller {
            Some(controller) => kind == b"cgroup" && lists(options, controller),
            None => kind == b"cgroup2",
        };
        is_wanted.then(|| (as_path(shown), as_path(point)))
    })
}

/// Where `group` may be in a mount that has the group `shown` at `top`. The kernel writes both as seen
/// from our cgroup namespace, with `..` for each level above its root, whose names it keeps from us.
fn candidates(top: &Path, shown: &Path, group: &Path) -> Vec<PathBuf> {
    let split = |path: &Path| {
        let is_up = |part: &Component<'_>| *part == Component::ParentDir;
        let parts = || path.components().skip(1);
        (parts().take_while(is_up).count(), parts().skip_while(is_up).collect::<PathBuf>())
    };
    let ((mount_levels, shown), (group_levels, group)) = (split(shown), split(group));
    let (Some(unnamed), Ok(rest)) =
        (mount_levels.checked_sub(group_levels), group.strip_prefix(&shown))
    else {
        return Vec::new();
    };
    let subgroups = |folder: &PathBuf| {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())).map(|it| it.path())
    };
    let level = (0..unnamed)
        .fold(vec![top.to_owned()], |level, _| level.iter().flat_map(subgroups).collect());
    level.iter().map(|folder| folder.join(rest).components().collect()).collect()
}

fn has_member(folder: &Path, pid: Pid) -> bool {
    let members = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
    members.lines().any(|member| member.parse() == Ok(pid))
}

fn lists(names: &[u8], wanted: &str) -> bool {
    names.split(|&byte| byte == b',').any(|name| name == wanted.as_bytes())
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

fn number(folder: &Path, file: &str) -> Option<u64> {
    fs::read_to_string(folder.join(file)).ok()?.trim().parse().ok()
}

/// Reads a group's quota and totals. A group with no quota has `max` or -1 in its place, and gives
/// `None`.
fn read_throttling(folder: &Path) -> Option<Throttling> {
    let (quota, period): (u64, u64) = match fs::read_to_string(folder.join("cpu.max")) {
        Ok(both) => {
            let (quota, period) = both.trim().split_once(' ')?;
            (quota.parse().ok()?, period.parse().ok()?)
        }
        Err(_) => (number(folder, "cpu.cfs_quota_us")?, number(folder, "cpu.cfs_period_us")?),
    };
    let totals = fs::read_to_string(folder.join("cpu.stat")).ok()?;
    Some(Throttling {
        group: folder.as_os_str().as_bytes().to_vec(),
        quota: quota.saturating_mul(MICROSECOND),
        period: period.saturating_mul(MICROSECOND),
        periods: total(&totals, "nr_periods ")?,
        throttled: total(&totals, "nr_throttled ")?,
        throttled_time: throttled_time(&totals)?,
    })
}

/// A container sees no group above its own, such as its pod's. Since Linux 6.6 it can still see how
/// long those have stopped it.
fn stopped_by_any_quota(folder: &Path) -> Option<Throttling> {
    let totals = fs::read_to_string(folder.join("cpu.stat.local")).ok()?;
    Some(Throttling {
        group: folder.as_os_str().as_bytes().to_vec(),
        throttled_time: throttled_time(&totals)?,
        ..Throttling::default()
    })
}

fn throttled_time(totals: &str) -> Option<u64> {
    let in_micros =
        || total(totals, "throttled_usec ").map(|time| time.saturating_mul(MICROSECOND));
    total(totals, "throttled_time ").or_else(in_micros)
}

fn total(totals: &str, key: &str) -> Option<u64> {
    totals.lines().find_map(|line| line.strip_prefix(key)?.trim().parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_controller_of_version_1_comes_before_the_unified_tree() {
        let hybrid = b"4:cpuset:/x\n3:cpu,cpuacct:/a/b\n0::/c\n";
        assert_eq!(group_of(hybrid, "cpu"), Some((Path::new("/a/b"), false)));
        assert_eq!(group_of(hybrid, "pids"), Some((Path::new("/c"), true)));
    }

    #[test]
    fn a_group_outside_our_namespace_is_found_below_a_mount_that_shows_it() {
        let top = tempfile::tempdir().unwrap();
        fs::create_dir_all(top.path().join("pod/app")).unwrap();
        let found = |shown, group| candidates(top.path(), Path::new(shown), Path::new(group));
        assert_eq!(found("/", "/pod/app"), [top.path().join("pod/app")]);
        assert_eq!(found("/../..", "/../app"), [top.path().join("pod/app")]);
        assert_eq!(found("/../app", "/../app"), [top.path()]);
        assert!(found("/", "/../app").is_empty() && found("/other", "/pod").is_empty());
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
