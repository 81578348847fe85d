//! Makes each call's capture plan from its row of the table, and from what the model needs.
//!
//! No count or length that a program passes makes a call cost more than these bounds. What lies beyond
//! is cut with `...`, or is shown as an address.
//!
//! | Of one call | At most |
//! |---|---|
//! | A buffer, under `-s`, `-e read=` or `-e write=` | 1 MiB |
//! | A string, a struct, an array, or the entries of `getdents64` | 8 KiB |
//! | Under eBPF, all its memory | 16 KiB, and 64 more buffers |
//! | The control messages of one message | 4 KiB |
//! | Elements of an array under `--no-abbrev`; arguments and variables of `execve` | 1,024 |

use linux_raw_sys::general::*;
use serde::{Deserialize, Serialize};
use tracer_ebpf::capture::{MAX_BUFFER, WHOLE_STACK};
use tracer_ebpf::plan::{Head, MAX_HEAD, Plan, RETURN_VALUE, Shape, Step};
use tracer_record::Sysno;

use super::arg::{Amount, Arg, Flow, Format, Need, Time};
use super::dump::{self, Dumps};
use super::printer::MAX_ELEMENTS;
use super::signature::{Form, Signature};
use super::steps::{Steps, When, add};
use super::{Selection, fields, futex, mapping, nr, table};

pub const MAX_STRING_LIMIT: u32 = MAX_BUFFER;
/// A string or an array has to fit one snippet.
const LONGEST_SNIPPET: u32 = u16::MAX as u32;
/// The most samples a second. One takes about 10 us, so at this rate they take a tenth of every CPU.
pub const MAX_SAMPLE_RATE: u32 = 10_000;

/// How much of the stack it takes to name an allocator, and to name a lock's caller.
const MMAP_STACK: u32 = 768;
const FUTEX_STACK: u32 = 2048;
/// std writes a panic's message in one call if it fits in this many bytes.
const PANIC_BYTES: u32 = 512;

/// What a live trace captures. The options become this once, and it reaches a backend or a daemon as it is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CaptureSpec {
    pub calls: Selection,
    /// The most bytes of each string or buffer (`-s`), up to [`MAX_STRING_LIMIT`].
    pub string_limit: u32,
    /// Whether to capture the path of each descriptor (`-y`).
    pub descriptors: bool,
    /// Whether to capture the addresses of sockets and the numbers of devices (`-yy`).
    pub details: bool,
    /// Whether to name the threads and processes whose ids appear (`-Y`).
    pub names: bool,
    /// Whether to capture the address that each call was made from (`-i`).
    pub callers: bool,
    /// Whether to capture structs and arrays whole (`--no-abbrev`).
    pub unabridged: bool,
    /// The descriptors whose data is captured whole (`-e read=` and `-e write=`).
    pub dumps: Dumps,
    /// Whether to capture every call's stack (`-k`).
    pub stacks: bool,
    /// The samples for each second on a CPU (`--sample-rate`). With zero there is no profile.
    pub sample_rate: u32,
    /// Whether to leave system calls without a probe (`--light`).
    pub is_light: bool,
    /// Whether a busy thread's quick calls may be [added up](tracer_ebpf::call_fold) in the kernel.
    pub folds_calls: bool,
    /// Whether to look at what goes through sockets, in order to time and name requests.
    pub follows_requests: bool,
    /// `--faults`
    pub faults: bool,
    /// Whether new threads and processes are traced. Only ptrace can leave them out.
    pub follows_births: bool,
}

/// Every call, and nothing that has to be asked for.
impl Default for CaptureSpec {
    fn default() -> Self {
        Self {
            calls: Selection::all(),
            string_limit: 0,
            descriptors: false,
            details: false,
            names: false,
            callers: false,
            unabridged: false,
            dumps: Dumps::default(),
            stacks: false,
            sample_rate: 0,
            is_light: false,
            folds_calls: false,
            follows_requests: false,
            faults: false,
            follows_births: true,
        }
    }
}

impl CaptureSpec {
    /// Whether the operations of io_uring are wanted: as events, or for a report's totals.
    pub fn follows_rings(&self) -> bool {
        !self.is_light && (self.sample_rate > 0 || self.calls.has(nr::IO_URING_ENTER))
    }

    /// Whether more of this call's buffer is copied than `-s` asks for. The rest is to be dropped once it is read.
    pub fn copies_head(&self, nr: Sysno) -> bool {
        matches!(nr, nr::RECVFROM | nr::SENDTO | nr::WRITEV)
            && self.follows_requests
            && !self.is_light
            && self.dumps.is_empty()
            && self.string_limit < MAX_HEAD as u32
    }

    /// Whether a light trace looks at calls now and then.
    pub fn has_bursts(&self) -> bool {
        self.is_light && self.follows_requests && self.calls.has_every_call()
    }

    pub fn plan(&self, nr: Sysno) -> Plan {
        let selected = self.calls.has(nr);
        let row = table::find(nr);
        let mut plan =
            Plan { arg_count: row.map_or(6, |row| row.arg_count() as u8), ..Plan::default() };
        if is_vital(nr) {
            plan.flags |= Plan::VITAL;
        } else if !selected && !informs_model(nr) {
            plan.flags |= Plan::SKIP;
            return plan;
        }

        if self.sample_rate > 0 && returns_to_its_stack(nr) {
            plan.flags |= Plan::SAMPLED | budget_flag(nr);
        }

        if plan.has(Plan::SAMPLED) && matches!(nr, nr::MMAP | nr::MREMAP | nr::MPROTECT) {
            plan.flags |= Plan::SIZED;
        }

        if matches!(nr, nr::EXIT | nr::EXIT_GROUP) {
            plan.flags |= Plan::EXITS;
        }

        plan_abridgement(nr, &mut plan);
        if !self.follows_requests {
            plan.flags &= !Plan::RECEIVES;
        }

        let mut steps = Steps::default();
        add_model_steps(nr, &mut steps);
        if let Some(row) = row {
            self.add_row_with_head(nr, row, &mut steps);
            self.add_dumps(nr, row, &mut steps);
        }
        if self.callers && selected {
            steps.entry.push(Step { shape: Shape::Caller, ..Step::default() });
        }
        if self.stacks && selected {
            steps.entry.retain(|step| step.shape != Shape::Stack);
            steps.entry.push(stack(WHOLE_STACK));
        } else if is_getter(nr) && steps.entry.is_empty() {
            plan.flags |= Plan::GETTER;
        }
        steps.store(&mut plan);
        plan
    }

    fn add_row_with_head(&self, nr: Sysno, row: &Signature, steps: &mut Steps) {
        let limit = MAX_HEAD as u32;
        match (self.copies_head(nr), nr) {
            (false, _) => self.add_row(row, steps),
            (true, nr::WRITEV) => {
                self.add_row(row, steps);
                let first = Step {
                    shape: Shape::Iovecs,
                    arg: 1,
                    count_arg: 2,
                    size: 1,
                    limit,
                    ..Step::default()
                };
                steps.entry.push(first);
            }
            (true, _) => Self { string_limit: limit, ..self.clone() }.add_row(row, steps),
        }
    }

    fn add_row(&self, row: &Signature, steps: &mut Steps) {
        self.add_form(&row.form, When::ALWAYS, steps);
        for (values, form) in row.cases.forms {
            for &value in *values {
                self.add_form(
                    form,
                    When { arg: row.cases.arg, mask: row.cases.mask, value },
                    steps,
                );
            }
        }
    }

    /// The data of a descriptor that is to be dumped is wanted whole.
    fn add_dumps(&self, nr: Sysno, row: &Signature, steps: &mut Steps) {
        let Some(direction) = dump::direction(nr) else { return };
        let whole = Self { string_limit: MAX_STRING_LIMIT, ..Self::default() };
        for when in self.dumps.of(direction).conditions() {
            whole.add_form(&row.form, when, steps);
        }
    }

    fn add_form(&self, form: &Form, when: When, steps: &mut Steps) {
        let result = form.result.flow(Flow::Out);
        for (index, kind) in (0..).zip(form.args).chain([(RETURN_VALUE, &result)]) {
            for need in self.implied_need(kind).iter().chain(kind.needs) {
                if (need.shape.names_descriptors() && !self.descriptors)
                    || (need.is_unabridged && !self.unabridged)
                {
                    continue;
                }
                let (list, when) = match (need.time, kind.flow) {
                    (Time::Entry, _) | (Time::Usual, Flow::In) => (&mut steps.entry, when),
                    (_, Flow::Out) if when.mask == 0 => (&mut steps.exit, When::SUCCEEDED),
                    _ => (&mut steps.exit, when),
                };
                add(list, when.then(self.step(need, index)));
            }
        }
    }

    /// The memory that a kind needs by its format alone.
    fn implied_need(&self, kind: &Arg) -> Option<Need> {
        Some(match kind.format {
            Format::Struct(size, _) => Need::fixed(size),
            Format::Boxed(size, _) => Need::fixed(size.into()),
            Format::Abridged { short, whole, .. } => {
                Need::fixed(if self.unabridged { whole } else { short })
            }
            Format::Record(fields) => Need::fixed(fields::size(fields) as u16),
            Format::Records(count, fields) => Need::array(count, fields::size(fields) as u16),
            _ => return None,
        })
    }

    fn step(&self, need: &Need, index: u8) -> Step {
        Step {
            shape: need.shape,
            arg: need.arg.unwrap_or(index),
            count_arg: need.count_arg,
            size: self.amount(need.size),
            limit: self.amount(need.limit),
            address_field: need.address_field,
            count_field: need.count_field,
            offset: need.offset,
            with_details: need.shape == Shape::Netlink
                || (self.details && need.shape.names_descriptors()),
            ..Step::default()
        }
    }

    fn amount(&self, amount: Amount) -> u32 {
        let limit = self.string_limit.min(MAX_STRING_LIMIT);
        // Even with a limit of zero, a bad pointer must be told from a good one.
        let elements =
            if self.unabridged { MAX_ELEMENTS } else { limit.clamp(1, 4 * MAX_ELEMENTS) };
        match amount {
            Amount::Exactly(bytes) => bytes.into(),
            Amount::Limit(least) => limit.max(least.into()),
            Amount::PerElement(each) => (elements * u32::from(each)).min(LONGEST_SNIPPET),
            Amount::PastLimit(more) => (limit + u32::from(more)).min(LONGEST_SNIPPET),
        }
    }
}

/// What becomes of a call where not every one is sent: in a busy thread, and in a light trace's bursts.
fn plan_abridgement(nr: Sysno, plan: &mut Plan) {
    use nr::*;
    const TRANSFER: u16 = Plan::FOLDABLE | Plan::TRANSFERS;
    let (flags, head, arg) = match nr {
        RECVFROM => (TRANSFER | Plan::ON_SOCKET | Plan::RECEIVES, Head::Buffer, 1),
        SENDTO => (TRANSFER | Plan::ON_SOCKET, Head::Buffer, 1),
        READ | WRITE => (TRANSFER, Head::Buffer, 1),
        READV | WRITEV => (TRANSFER, Head::Iovec, 1),
        PREAD64 | PWRITE64 | PREADV | PWRITEV => (TRANSFER, Head::Nothing, 0),
        RECVMSG => (Plan::RECEIVES, Head::Nothing, 0),
        EPOLL_WAIT | EPOLL_PWAIT | EPOLL_PWAIT2 => {
            (Plan::FOLDABLE | Plan::IF_EMPTY, Head::Nothing, 0)
        }
        LSEEK | SCHED_YIELD | CLOCK_GETTIME | GETRANDOM => (Plan::FOLDABLE, Head::Nothing, 0),
        _ if is_getter(nr) => (Plan::FOLDABLE, Head::Nothing, 0),
        OPEN | STAT | LSTAT | ACCESS | READLINK => (0, Head::Path, 0),
        OPENAT | STATX | NEWFSTATAT | FACCESSAT | READLINKAT => (0, Head::Path, 1),
        CONNECT | ACCEPT | ACCEPT4 => (0, Head::Address, 1),
        SOCKET | CLOSE | GETDENTS64 | FSTAT | POLL | PPOLL | WAIT4 | SENDMSG | SENDMMSG => {
            (0, Head::Nothing, 0)
        }
        _ => return,
    };
    (plan.flags, plan.head, plan.head_arg) = (plan.flags | flags | Plan::IN_BURSTS, head, arg);
}

fn stack(limit: u32) -> Step {
    Step { shape: Shape::Stack, limit, ..Step::default() }
}

/// What the model needs of a call, beyond what it takes to print it.
fn add_model_steps(nr: Sysno, Steps { entry, exit }: &mut Steps) {
    match nr {
        nr::MMAP => {
            let flags = |mask, value| When { arg: 3, mask, value };
            let file = Step { shape: Shape::Descriptor, arg: 4, ..Step::default() };
            let plain = flags(MAP_ANONYMOUS | MAP_STACK | MAP_FIXED, MAP_ANONYMOUS);
            entry.extend([flags(MAP_ANONYMOUS, 0).then(file), plain.then(stack(MMAP_STACK))]);
        }
        nr::FUTEX => {
            let operation = |value| When { arg: 1, mask: futex::COMMAND_MASK, value };
            for lock in [FUTEX_WAIT, FUTEX_LOCK_PI, FUTEX_LOCK_PI2] {
                add(
                    entry,
                    operation(lock)
                        .then(Step { size: futex::BYTES_FROM.into(), ..Step::default() }),
                );
                add(entry, operation(lock).then(stack(FUTEX_STACK)));
            }
            let below =
                Step { shape: Shape::Before, size: futex::BYTES_BELOW.into(), ..Step::default() };
            add(entry, operation(FUTEX_WAIT).then(below));
            for wait in [FUTEX_WAIT_BITSET, FUTEX_WAIT_REQUEUE_PI] {
                add(entry, operation(wait).then(stack(FUTEX_STACK)));
            }
        }
        nr::FUTEX_WAIT | nr::FUTEX_WAITV => entry.push(stack(FUTEX_STACK)),
        // The first of its two `struct futex_waitv` has the word that is woken.
        nr::FUTEX_REQUEUE => entry.push(Step { size: 16, ..Step::default() }),
        nr::PROCESS_MADVISE => {
            let limit = 16 * u32::from(mapping::MAX_RANGES);
            entry.push(Step {
                shape: Shape::Array,
                arg: 1,
                count_arg: 2,
                size: 16,
                limit,
                ..Step::default()
            });
        }
        nr::WRITE => {
            let to_stderr = When { arg: 0, mask: u32::MAX, value: 2 };
            let message = Step {
                shape: Shape::Panic,
                arg: 1,
                count_arg: 2,
                limit: PANIC_BYTES,
                ..Step::default()
            };
            entry.push(to_stderr.then(message));
        }
        nr::SHMAT => exit.push(Step { shape: Shape::Area, arg: RETURN_VALUE, ..Step::default() }),
        _ => {}
    }
}

/// Whether the model's roles cannot be trusted once such a call is lost.
pub fn is_vital(nr: Sysno) -> bool {
    use nr::*;
    matches!(nr, MMAP | MUNMAP | MPROTECT | PKEY_MPROTECT | MREMAP | MADVISE | BRK | SHMAT | SHMDT)
        || matches!(nr, CLONE | CLONE3 | FORK | VFORK | EXECVE | EXECVEAT | EXIT | EXIT_GROUP)
        || matches!(nr, PROCESS_MADVISE | SIGALTSTACK | PRCTL | ARCH_PRCTL | SET_TID_ADDRESS)
}

fn returns_to_its_stack(nr: Sysno) -> bool {
    !matches!(nr, nr::EXECVE | nr::EXECVEAT | nr::EXIT | nr::EXIT_GROUP | nr::RT_SIGRETURN)
}

fn budget_flag(nr: Sysno) -> u16 {
    use nr::*;
    match nr {
        CLONE | CLONE3 | FORK | VFORK => Plan::SPAWNS,
        MMAP | MREMAP | MPROTECT | BRK => Plan::NOTABLE,
        OPEN | OPENAT | SOCKET | SOCKETPAIR | ACCEPT | ACCEPT4 | PIPE2 => Plan::NOTABLE,
        _ => 0,
    }
}

fn informs_model(nr: Sysno) -> bool {
    matches!(nr, nr::PRLIMIT64 | nr::SETRLIMIT | nr::RT_SIGRETURN)
}

fn is_getter(nr: Sysno) -> bool {
    use nr::*;
    matches!(nr, GETPID | GETPPID | GETTID | GETPGRP | GETUID | GETEUID | GETGID | GETEGID)
}
