//! Explains a trace: the [`model`] makes annotated events and totals of Records, and [`findings`] say
//! what is wrong.
//!
//! It may not do I/O, read a clock, or know where Records come from. So a recording gives the same
//! answers on any machine, and a rule is tested with a short list of Records.
//!
//! # How the figures are made
//!
//! | Figure | Method |
//! |---|---|
//! | Running and runnable time | The scheduler's own clocks, read at each switch. Under ptrace, the times of switches |
//! | `on_cpu_ns`, blocked time, histograms | The times of switches and wake-ups. The wait after a preemption is run-queue wait |
//! | Time waited for a lock | From the futex call's entry to its exit. A wait that the kernel restarts is one wait |
//! | A lock's wakers | The threads whose futex call ended a wait, and not signals or exits |
//! | A contended lock's holder | Its waker, unless that only passed the lock on. A hold takes in a condvar wait only in a full trace, for a lock of std's or libc's |
//! | Address space | Followed call by call, short of any main stack that was touched with no call made on it. The peak may lie before `--since` |
//! | Resident memory by role | Samples of `pagemap`. An area that spans roles is shared out by size |
//! | A process's peak resident memory | The kernel's high-water mark at its exec or end. Where that is from before the trace, the largest sample |
//! | User and system time, fault counts | Samples of `/proc/PID/stat`, which divides time by where each timer tick falls |
//! | More threads | Each limit, less what was in use at the peak, over what a thread takes. `RLIMIT_NPROC` and `pids.max` count this process's threads only |
//!
//! # Bounds
//!
//! A snapshot lists the last 20,000 threads that ended, with earlier ones in their groups; the 4,096
//! largest processes that ended, and the regions of 256; and the 4,096 or more locks with most wait
//! time. A lock lists 16 waiters and wakers. A thread keeps 16 wakers and preemptors, whose counts are
//! lower bounds beyond that. Past 16,384 files and peers the rest are `(other)`. Past 65,536 functions
//! or 16,384 call sites a sample counts as `dropped`, and a report has the largest 5,000 and 1,000 of
//! those, and 16 slow calls.

pub mod analyses;
pub mod comparison;
pub mod findings;
pub mod model;
