//! What `-e` takes: `trace=SET` and the other qualifiers of strace. Each has a long option too.

use tracer_capture::injection::Injection;
use tracer_syscall::{self as syscall, Descriptions, DescriptorSet, Selection};
use tracer_views::{SIGNALS, Statuses};

use super::logger::plain;
use super::strace;

/// The qualifiers that have a long option of the same name, with that option's help.
pub const LONG_OPTIONS: [(&str, &str); 10] = [
    ("trace", "Which calls to show"),
    ("signal", "Which signals to show"),
    ("status", "Only calls that end so: successful, failed or unfinished"),
    ("abbrev", "Which calls to cut short; the others are as under --no-abbrev"),
    ("raw", "Which calls to write in hexadecimal"),
    ("read", "Dump all that is read from these descriptors"),
    ("write", "Dump all that is written to these descriptors"),
    (
        "inject",
        "Tamper with calls: SET:error=E, retval=N, signal=S, delay_enter=T, delay_exit=T, when=N",
    ),
    ("fault", "Make calls fail: SET[:error=E][:when=N]"),
    ("decode-pids", "With comm, the same as -Y"),
];

#[derive(Clone)]
pub enum Qualifier {
    Trace(Box<Selection>),
    /// A set of signals, with bit N - 1 for signal N.
    Signal(u64),
    Status(Statuses),
    Abbrev(Box<Selection>),
    Verbose(Box<Selection>),
    Raw(Box<Selection>),
    Read(DescriptorSet),
    Write(DescriptorSet),
    Inject(Box<Injection>),
    DecodeFds(Descriptions),
    DecodePids(bool),
    /// Whether the lines for exits are left out.
    Quiet(bool),
}

impl Qualifier {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (name, set) = text.split_once('=').unwrap_or(("trace", text));
        Self::named(name, set)
    }

    pub fn named(name: &str, set: &str) -> Result<Self, String> {
        let calls = || set.parse().map(Box::new).map_err(|error| format!("{error}"));
        Ok(match name {
            "trace" | "t" => Self::Trace(calls()?),
            "signal" | "signals" | "s" => Self::Signal(signals(set)?),
            "status" => {
                let [successful, failed, ends @ ..] = members(
                    set,
                    ["successful", "failed", "unfinished", "unavailable", "detached"],
                )?;
                Self::Status(Statuses { successful, failed, unfinished: ends.contains(&true) })
            }
            "abbrev" | "a" => Self::Abbrev(calls()?),
            "verbose" | "v" => Self::Verbose(calls()?),
            "raw" | "x" => Self::Raw(calls()?),
            "read" | "reads" | "r" => Self::Read(set.parse()?),
            "write" | "writes" | "w" => Self::Write(set.parse()?),
            "inject" => Self::Inject(Injection::parse(set)?.into()),
            "fault" => Self::Inject(Injection::parse_fault(set)?.into()),
            "decode-fds" | "decode-fd" => {
                let [paths, devices, sockets, pidfds] =
                    members(set, ["path", "dev", "socket", "pidfd"])?;
                Self::DecodeFds(Descriptions { paths, devices, sockets, pidfds })
            }
            "decode-pids" | "decode-pid" if set.contains("pidns") => {
                return Err(strace::lacking("--decode-pids=pidns"));
            }
            "decode-pids" | "decode-pid" => Self::DecodePids(members(set, ["comm"])?[0]),
            "quiet" | "silent" | "silence" | "q" => {
                let kinds = ["exit", "attach", "path-resolution", "personality", "thread-execve"];
                Self::Quiet(members(&set.replace("exits", "exit"), kinds)?[0])
            }
            _ => return Err(strace::lacking(&format!("-e {}=", plain(name)))),
        })
    }
}

/// For each of `names`, whether it is in a set that is written `a,b`, `!a`, `all` or `none`.
fn members<const N: usize>(set: &str, names: [&str; N]) -> Result<[bool; N], String> {
    if let Some(excluded) = set.strip_prefix('!') {
        return Ok(members(excluded, names)?.map(|is_in| !is_in));
    }
    let set = set.to_ascii_lowercase();
    let is_known = |word: &&str| ["all", "none"].contains(word) || names.contains(word);
    match set.split(',').find(|word| !is_known(word)) {
        Some(word) => {
            Err(format!("there is no '{}'; write {}, all or none", plain(word), names.join(", ")))
        }
        None => Ok(names.map(|name| set.split(',').any(|word| word == name || word == "all"))),
    }
}

fn signals(text: &str) -> Result<u64, String> {
    if let Some(excluded) = text.strip_prefix('!') {
        return signals(excluded).map(|set| !set);
    }
    let bits =
        |name| match (name, syscall::parse_signal(name).filter(|signo| SIGNALS.contains(signo))) {
            ("all", _) => Ok(u64::MAX),
            ("none", _) => Ok(0),
            (_, signo) => signo
                .map(|signo| 1 << (signo - 1))
                .ok_or(format!("there is no signal '{}'; `kill -l` lists them", plain(name))),
        };
    text.split(',').try_fold(0, |set, name| Ok(set | bits(name)?))
}
