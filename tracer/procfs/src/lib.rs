//! What `/proc` and the cgroup file system say of a process.
//!
//! A process may be gone at any moment, so nothing here is an error. The lines are parsed as bytes,
//! since a thread's name or a mapped path need not be UTF-8.
//!
//! It may not know that anything is being traced.

pub mod cgroup;

use std::fs;
use std::ops::{Range, RangeInclusive};
use std::str::FromStr;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::{SysconfVar, sysconf};
use tracer_record::{
    Area, Backing, Footprint, Limits, Name, Pid, Prot, Sysno, Tid, Usage, file_id,
};

/// Fields of [`stat`].
const PARENT: usize = 4;
const MINOR_FAULTS: usize = 10;
const MAJOR_FAULTS: usize = 12;
const USER_TICKS: usize = 14;
const SYSTEM_TICKS: usize = 15;
pub const THREADS: usize = 20;
pub const CPU: usize = 39;
const HEAP_START: usize = 47;

fn read(pid: Pid, file: &str) -> Vec<u8> {
    fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default()
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b'\n')
}

fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

fn parse<T: FromStr>(word: &[u8]) -> Option<T> {
    str::from_utf8(word).ok()?.parse().ok()
}

fn hex(word: &[u8]) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(word).ok()?, 16).ok()
}

/// The first word after `key` on the line that starts with it.
fn value<'a>(text: &'a [u8], key: &str) -> Option<&'a [u8]> {
    words(lines(text).find_map(|line| line.strip_prefix(key.as_bytes()))?).next()
}

pub fn sysctl<T: FromStr>(name: &str) -> Option<T> {
    fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/"))).ok()?.trim().parse().ok()
}

pub fn kernel_release() -> String {
    nix::sys::utsname::uname()
        .map(|names| names.release().display().to_string())
        .unwrap_or_default()
}

/// Whether `/proc` belongs to our pid namespace. If it does not, our ids name other processes there.
pub fn is_of_our_namespace() -> bool {
    let status = fs::read("/proc/self/status").unwrap_or_default();
    let ids = lines(&status).find_map(|line| line.strip_prefix(b"NSpid:"));
    !status.is_empty() && words(ids.unwrap_or_default()).count() <= 1
}

pub fn is_in_user_namespace() -> bool {
    let map = fs::read_to_string("/proc/self/uid_map");
    map.is_ok_and(|map| !map.split_whitespace().eq(["0", "0", "4294967295"]))
}

/// Whether every capability in the mask `wanted` is among our effective ones.
pub fn has_capabilities(wanted: u64) -> bool {
    let status = fs::read("/proc/self/status").unwrap_or_default();
    value(&status, "CapEff:").and_then(hex).is_some_and(|held| held & wanted == wanted)
}

pub fn online_cpus() -> u32 {
    sysconf(SysconfVar::_NPROCESSORS_ONLN).ok().flatten().map_or(1, |cpus| cpus as u32)
}

/// The CPUs that the machine has room for, and that are not running now.
pub fn offline_cpus() -> Vec<RangeInclusive<u32>> {
    cpu_ranges(&fs::read_to_string("/sys/devices/system/cpu/offline").unwrap_or_default())
}

/// The kernel writes a list of CPUs as `0-3,7`.
fn cpu_ranges(list: &str) -> Vec<RangeInclusive<u32>> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    list.trim().split(',').filter_map(range).collect()
}

/// The text after `key` in the process's `status`, such as `"TracerPid:"`.
pub fn status<T: FromStr>(id: Tid, key: &str) -> Option<T> {
    parse(value(&read(id, "status"), key)?)
}

/// The signals that the thread's process ignores, and those that it handles. Bit 0 is signal 1.
pub fn signal_sets(tid: Tid) -> Option<[u64; 2]> {
    let text = read(tid, "status");
    Some([hex(value(&text, "SigIgn:")?)?, hex(value(&text, "SigCgt:")?)?])
}

/// The columns after `key` in the thread's `status`.
fn status_ids(tid: Tid, key: &str) -> Vec<u32> {
    let text = read(tid, "status");
    let line = lines(&text).find_map(|line| line.strip_prefix(key.as_bytes()));
    words(line.unwrap_or_default()).filter_map(parse).collect()
}

/// The thread's effective user or group id, as `key` is `"Uid:"` or `"Gid:"`.
pub fn effective_id(tid: Tid, key: &str) -> Option<u32> {
    status_ids(tid, key).get(1).copied()
}

/// The thread's id as it sees it, in its own pid namespace.
pub fn own_id(tid: Tid) -> Option<Tid> {
    status_ids(tid, "NSpid:").pop()
}

pub fn process_of(id: Tid) -> Option<Pid> {
    status(id, "Tgid:")
}

pub fn thread_name(tid: Tid) -> Option<Name> {
    read(tid, "comm").strip_suffix(b"\n").map(Name::new)
}

/// The link that leads to a process's executable, even once that is deleted.
pub fn executable(pid: Pid) -> std::path::PathBuf {
    format!("/proc/{pid}/exe").into()
}

pub fn command_line(pid: Pid) -> Vec<Vec<u8>> {
    let text = read(pid, "cmdline");
    text.strip_suffix(&[0]).unwrap_or(&text).split(|&byte| byte == 0).map(<[u8]>::to_vec).collect()
}

/// The field of `stat` that `man proc_pid_stat` gives this number, from 3 up.
pub fn stat<T: FromStr>(id: Tid, field: usize) -> Option<T> {
    stat_field(&read(id, "stat"), field)
}

/// The second field is the thread's name in brackets, which may hold anything.
fn stat_field<T: FromStr>(text: &[u8], field: usize) -> Option<T> {
    parse(words(text.rsplit(|&byte| byte == b')').next()?).nth(field - 3)?)
}

/// Where the heap would begin if it is empty.
pub fn heap_start(pid: Pid) -> Option<u64> {
    stat(pid, HEAP_START).filter(|&start| start != 0)
}

/// The numbered entries of a folder in `/proc`.
pub fn ids_in(dir: &str) -> Vec<Tid> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

pub fn parent(pid: Pid) -> Option<Pid> {
    stat(pid, PARENT)
}

/// The parent of a process that has ended and has not been waited for.
pub fn parent_of_zombie(pid: Pid) -> Option<Pid> {
    const STATE: usize = 3;
    let text = read(pid, "stat");
    stat_field(&text, PARENT).filter(|_| stat_field(&text, STATE) == Some('Z'))
}

/// The child processes that this thread has forked.
pub fn children(tid: Tid) -> Vec<Pid> {
    words(&read(tid, &format!("task/{tid}/children"))).filter_map(parse).collect()
}

/// Whether the process was made by `fork`, and has not called `exec`.
pub fn is_forked(pid: Pid) -> bool {
    const FLAGS: usize = 9;
    stat::<u32>(pid, FLAGS).is_some_and(|flags| flags & libc::PF_FORKNOEXEC as u32 != 0)
}

/// How many times the thread has been given a CPU.
pub fn runs(pid: Pid, tid: Tid) -> Option<u64> {
    let text = fs::read_to_string(format!("/proc/{pid}/task/{tid}/schedstat")).ok()?;
    text.split_whitespace().nth(2)?.parse().ok()
}

pub fn is_asleep(pid: Pid, tid: Tid) -> bool {
    let text = fs::read(format!("/proc/{pid}/task/{tid}/stat")).unwrap_or_default();
    text.rsplit(|&byte| byte == b')').next().is_some_and(|rest| rest.starts_with(b" S"))
}

/// The call that the thread is asleep in, with its arguments.
pub fn blocked_call(tid: Tid) -> Option<(Sysno, [u64; 6])> {
    let text = fs::read_to_string(format!("/proc/{tid}/syscall")).ok()?;
    let mut fields = text.split_whitespace();
    let number = fields.next()?.parse().ok()?;
    let args = fields.map(|field| u64::from_str_radix(field.trim_start_matches("0x"), 16).ok());
    Some((
        (tracer_syscall::abi::HOST.call)(number),
        args.take(6).collect::<Option<Vec<_>>>()?.try_into().ok()?,
    ))
}

/// Opens the process's memory. The file stays usable when the thread ends, until the process execs.
pub fn memory(pid: Pid, tid: Tid) -> std::io::Result<fs::File> {
    let open = |id| fs::File::open(format!("/proc/{id}/mem"));
    open(tid).or_else(|_| open(pid))
}

pub fn descendants(root: Pid) -> Vec<Pid> {
    let parents: Vec<(Pid, Pid)> =
        ids_in("/proc").into_iter().filter_map(|pid| Some((pid, parent(pid)?))).collect();
    let (mut family, mut next) = (vec![root], 0);
    while let Some(&ancestor) = family.get(next) {
        family.extend(
            parents
                .iter()
                .filter(|&&(pid, parent)| parent == ancestor && pid != root)
                .map(|&(pid, _)| pid),
        );
        next += 1;
    }
    family.split_off(1)
}

/// The text of a `maps` file.
pub struct Maps(Vec<u8>);

impl Maps {
    /// Reads the maps through any live thread, since the leader's are empty once it has exited.
    pub fn read(tid: Tid) -> Self {
        Self(read(tid, "maps"))
    }

    pub fn areas(&self) -> impl Iterator<Item = Area<'_>> {
        lines(&self.0).filter_map(area)
    }
}

fn address_range(word: &[u8]) -> Option<Range<u64>> {
    let mut ends = word.splitn(2, |&byte| byte == b'-').map(hex);
    Some(ends.next()??..ends.next()??)
}

fn area(line: &[u8]) -> Option<Area<'_>> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let range = address_range(fields.next()?)?;
    let bits = fields
        .next()?
        .iter()
        .zip([1, 2, 4])
        .filter(|&(&flag, _)| flag != b'-')
        .map(|(_, bit)| bit)
        .sum();
    let offset = hex(fields.next()?)?;
    let mut device = fields.next()?.split(|&byte| byte == b':').map(hex);
    let device = libc::makedev(device.next()?? as u32, device.next()?? as u32);
    let inode = file_id(parse(fields.next()?)?, device);
    let backing = match fields.next().unwrap_or_default().trim_ascii_start() {
        b"[vsyscall]" => return None,
        b"[heap]" => Backing::Heap,
        b"[stack]" => Backing::Stack,
        b"[vdso]" | b"[vvar]" | b"[vvar_vclock]" => Backing::Vdso,
        b"/dev/zero (deleted)" | b"/anon_hugepage (deleted)" => Backing::Anon,
        [b'[', b'a', b'n', b'o', b'n', b':', name @ .., b']'] => Backing::Named(name),
        [] | [b'[', ..] => Backing::Anon,
        path => Backing::File { path, inode, offset },
    };
    Some(Area { range, prot: Prot::from_bits(bits), backing })
}

/// What all threads of the process have used, the ended ones too.
pub fn usage(pid: Pid) -> Option<Usage> {
    let text = read(pid, "stat");
    let field = |number| stat_field::<u64>(&text, number);
    let ticks_per_second = sysconf(SysconfVar::CLK_TCK).ok()?? as u64;
    let nanos = |ticks: u64| ticks.saturating_mul(1_000_000_000 / ticks_per_second);
    Some(Usage {
        user: nanos(field(USER_TICKS)?),
        system: nanos(field(SYSTEM_TICKS)?),
        minor_faults: field(MINOR_FAULTS)?,
        major_faults: field(MAJOR_FAULTS)?,
    })
}

/// The pages in all the process's areas, and in its data and stacks alone. `None` once it has no
/// memory.
pub fn mapped_sizes(tid: Tid) -> Option<(u64, u64)> {
    let text = read(tid, "statm");
    let field = |index| parse::<u64>(words(&text).nth(index)?);
    field(0).filter(|&all| all > 0).zip(field(5))
}

pub fn footprint(pid: Pid) -> Option<Footprint> {
    let text = read(pid, "status");
    let bytes = |key| Some(parse::<u64>(value(&text, key)?)? * 1024);
    Some(Footprint {
        anonymous_bytes: bytes("RssAnon:")? + bytes("VmSwap:").unwrap_or(0),
        peak_resident_bytes: bytes("VmHWM:")?,
        resident_bytes: bytes("VmRSS:")?,
    })
}

pub fn limits(pid: Pid) -> Option<Limits> {
    let rlimits = Some(read(pid, "limits")).filter(|text| !text.is_empty())?;
    let rlimit = |name| value(&rlimits, name).and_then(parse);
    let affinity = sched_getaffinity(nix::unistd::Pid::from_raw(pid as i32)).ok();
    let load = fs::read("/proc/loadavg").unwrap_or_default();
    Some(Limits {
        stack_bytes: rlimit("Max stack size"),
        address_space_bytes: rlimit("Max address space"),
        user_tasks: rlimit("Max processes").filter(|_| status(pid, "Uid:") != Some(0)),
        open_files: rlimit("Max open files"),
        cgroup_tasks: cgroup::task_limit(pid),
        threads_max: sysctl("kernel.threads-max"),
        pid_max: sysctl("kernel.pid_max"),
        max_map_count: sysctl("vm.max_map_count"),
        commit_bytes: uncommitted(),
        system_tasks: words(&load)
            .nth(3)
            .and_then(|tasks| parse(tasks.rsplit(|&byte| byte == b'/').next()?)),
        cpus: affinity.map(|set| {
            (0..CpuSet::count()).filter(|&cpu| set.is_set(cpu) == Ok(true)).count() as u32
        }),
    })
}

fn uncommitted() -> Option<u64> {
    const STRICT: u8 = 2;
    sysctl::<u8>("vm.overcommit_memory").filter(|&mode| mode == STRICT)?;
    let memory = fs::read("/proc/meminfo").ok()?;
    let kib = |key| parse::<u64>(value(&memory, key)?);
    Some(kib("CommitLimit:")?.saturating_sub(kib("Committed_AS:")?) * 1024)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_its_spaces_and_bytes() {
        let found = area(b"7f00-8f00 r-xp 00002000 fe:00 42          /a b/\xff.so").unwrap();
        let inode = file_id(42, libc::makedev(0xfe, 0));
        let backing = Backing::File { path: b"/a b/\xff.so", inode, offset: 0x2000 };
        assert_eq!(found, Area { range: 0x7f00..0x8f00, prot: Prot::from_bits(5), backing });
        assert_eq!(area(b"1000-2000 rw-p 00000000 00:00 0 ").unwrap().backing, Backing::Anon);
        assert_eq!(
            area(b"1000-2000 rw-p 00000000 00:00 0   [anon:gc]").unwrap().backing,
            Backing::Named(b"gc")
        );
    }

    #[test]
    fn a_list_of_cpus_has_ranges_and_single_ones() {
        assert_eq!(cpu_ranges("2-5,7\n"), [2..=5, 7..=7]);
        assert_eq!(cpu_ranges("\n"), []);
    }

    #[test]
    fn finds_this_process() {
        let (pid, local) = (std::process::id(), Box::new(0));
        assert_eq!(process_of(nix::unistd::gettid().as_raw() as Tid), Some(pid));
        assert!(
            Maps::read(pid).areas().any(|area| area.range.contains(&(&raw const *local as u64)))
        );
    }
}
