//! Makes each call's capture plan from its row of the table, and from what the model needs.

use linux_raw_sys::general::*;
use tracer_ebpf::capture::{MAX_SNIPPET, WHOLE_STACK};
use tracer_ebpf::plan::{MAX_STEPS, Plan, RETURN_VALUE, Shape, Step};

use super::arg::{Amount, Flow, Format, Need};
use super::signature::{Form, Signature};
use super::{Selection, futex, mapping, nr, table};
use crate::record::Sysno;

/// One byte more than the limit is captured, to tell whether a string ends there.
pub const MAX_STRING_LIMIT: u32 = MAX_SNIPPET - 1;
/// A sample takes about 10 us, so at this rate they take a tenth of every CPU.
pub const MAX_SAMPLE_RATE: u32 = 10_000;

/// How much of the stack it takes to name an allocator, and to name a lock's caller.
const MMAP_STACK: u16 = 768;
const FUTEX_STACK: u16 = 2048;
/// std writes a panic's message in one call if it fits in this many bytes.
const PANIC_BYTES: u16 = 512;

#[derive(Clone, Debug)]
pub struct Capture {
    pub calls: Selection,
    /// `-s`, at most [`MAX_STRING_LIMIT`].
    pub string_limit: u32,
    /// `-y`
    pub descriptors: bool,
    /// `-k`
    pub stacks: bool,
    /// `--sample-rate`. With zero there is no profile.
    pub sample_rate: u32,
    /// `--light`
    pub is_light: bool,
}

/// Every call, and nothing that has to be asked for.
impl Default for Capture {
    fn default() -> Self {
        Self {
            calls: Selection::all(),
            string_limit: 0,
            descriptors: false,
            stacks: false,
            sample_rate: 0,
            is_light: false,
        }
    }
}

/// A step's condition: the bits of `arg` under `mask` equal `value`.
#[derive(Clone, Copy, Default)]
struct When {
    arg: u8,
    mask: u32,
    value: u32,
}

impl When {
    const ALWAYS: Self = Self { arg: 0, mask: 0, value: 0 };
    /// Right only for calls whose results fit an int.
    const SUCCEEDED: Self = Self { arg: RETURN_VALUE, mask: 1 << 31, value: 0 };

    fn then(self, step: Step) -> Step {
        Step { when_arg: self.arg, when_mask: self.mask, when_value: self.value, ..step }
    }
}

#[derive(Default)]
struct Steps {
    entry: Vec<Step>,
    exit: Vec<Step>,
}

impl Capture {
    pub fn plan(&self, nr: Sysno) -> Plan {
        let selected = self.calls.has(nr);
        let row = table::find(nr);
        let mut plan = Plan { arg_count: row.map_or(6, arg_count), ..Plan::default() };
        if is_vital(nr) {
            plan.flags |= Plan::VITAL;
        } else if !selected && !informs_model(nr) {
            plan.flags |= Plan::SKIP;
            return plan;
        }

        if self.sample_rate > 0 && returns_to_its_stack(nr) {
            plan.flags |=
                if is_notable(nr) { Plan::SAMPLED | Plan::NOTABLE } else { Plan::SAMPLED };
        }

        if plan.has(Plan::SAMPLED) && matches!(nr, nr::MMAP | nr::MREMAP | nr::MPROTECT) {
            plan.flags |= Plan::SIZED;
        }

        if matches!(nr, nr::EXIT | nr::EXIT_GROUP) {
            plan.flags |= Plan::EXITS;
        }

        let mut steps = Steps::default();
        add_model_steps(nr, &mut steps);
        if let Some(row) = row {
            self.add_row(row, &mut steps);
        }
        if self.stacks && selected {
            steps.entry.retain(|step| step.shape != Shape::Stack);
            steps.entry.push(stack(WHOLE_STACK as u16));
        } else if is_getter(nr) {
            plan.flags |= Plan::GETTER;
        }
        plan.entry_steps = store(&steps.entry, &mut plan.entry);
        plan.exit_steps = store(&steps.exit, &mut plan.exit);
        plan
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

    fn add_form(&self, form: &Form, when: When, steps: &mut Steps) {
        let result = form.result.flow(Flow::Out);
        for (index, kind) in (0..).zip(form.args).chain([(RETURN_VALUE, &result)]) {
            let pointee = match kind.format {
                Format::Struct(size, _) => Some(Need::fixed(size)),
                _ => None,
            };
            for need in pointee.iter().chain(kind.needs) {
                let (list, when) = match kind.flow {
                    _ if need.shape == Shape::Descriptor && !self.descriptors => continue,
                    _ if need.early => (&mut steps.entry, when),
                    Flow::In => (&mut steps.entry, when),
                    Flow::Out if when.mask == 0 => (&mut steps.exit, When::SUCCEEDED),
                    Flow::Out | Flow::OutAlways => (&mut steps.exit, when),
                };
                add(list, when.then(self.step(need, index)));
            }
        }
    }

    fn step(&self, need: &Need, index: u8) -> Step {
        Step {
            shape: need.shape,
            arg: need.arg.unwrap_or(index),
            count_arg: need.count_arg,
            size: self.amount(need.size),
            limit: self.amount(need.limit),
            ..Step::default()
        }
    }

    fn amount(&self, amount: Amount) -> u16 {
        let limit = self.string_limit.min(MAX_STRING_LIMIT);
        match amount {
            Amount::Exactly(bytes) => bytes,
            // Even with a limit of zero, a bad pointer must be told from a good one.
            Amount::PerLimit(each) => (limit.max(1) * u32::from(each)).min(MAX_SNIPPET) as u16,
            Amount::PastLimit => limit as u16 + 1,
        }
    }
}

fn arg_count(row: &Signature) -> u8 {
    let forms = row.cases.forms.iter().map(|(_, form)| form);
    forms.fold(row.form.args.len(), |most, form| most.max(form.args.len())) as u8
}

/// Adds a step unless another covers it. Two whose conditions differ in one bit become one.
fn add(steps: &mut Vec<Step>, step: Step) {
    let same_copy = |other: &Step| When::ALWAYS.then(*other) == When::ALWAYS.then(step);
    if steps.iter().any(|other| *other == step || (same_copy(other) && other.when_mask == 0)) {
        return;
    }
    let twin = steps.iter().position(|other| {
        Step { when_value: step.when_value, ..*other } == step
            && (other.when_value ^ step.when_value).is_power_of_two()
    });
    match twin {
        Some(index) => {
            let bit = steps.remove(index).when_value ^ step.when_value;
            let (when_mask, when_value) = (step.when_mask & !bit, step.when_value & !bit);
            add(steps, Step { when_mask, when_value, ..step });
        }
        None => steps.push(step),
    }
}

fn store(steps: &[Step], slots: &mut [Step; MAX_STEPS]) -> u8 {
    slots[..steps.len()].copy_from_slice(steps);
    steps.len() as u8
}

fn stack(limit: u16) -> Step {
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
                    operation(lock).then(Step { size: futex::BYTES_FROM, ..Step::default() }),
                );
                add(entry, operation(lock).then(stack(FUTEX_STACK)));
            }
            let below = Step { shape: Shape::Before, size: futex::BYTES_BELOW, ..Step::default() };
            add(entry, operation(FUTEX_WAIT).then(below));
            for wait in [FUTEX_WAIT_BITSET, FUTEX_WAIT_REQUEUE_PI] {
                add(entry, operation(wait).then(stack(FUTEX_STACK)));
            }
        }
        nr::FUTEX_WAIT | nr::FUTEX_WAITV => entry.push(stack(FUTEX_STACK)),
        // The first of its two `struct futex_waitv` has the word that is woken.
        nr::FUTEX_REQUEUE => entry.push(Step { size: 16, ..Step::default() }),
        nr::PROCESS_MADVISE => {
            let limit = 16 * mapping::MAX_RANGES;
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

/// It spawns, opens, or grows memory.
fn is_notable(nr: Sysno) -> bool {
    use nr::*;
    matches!(nr, CLONE | CLONE3 | FORK | VFORK | MMAP | MREMAP | MPROTECT | BRK)
        || matches!(nr, OPEN | OPENAT | SOCKET | SOCKETPAIR | ACCEPT | ACCEPT4 | PIPE2)
}

fn informs_model(nr: Sysno) -> bool {
    matches!(nr, nr::PRLIMIT64 | nr::SETRLIMIT | nr::RT_SIGRETURN)
}

fn is_getter(nr: Sysno) -> bool {
    use nr::*;
    matches!(nr, GETPID | GETPPID | GETTID | GETPGRP | GETUID | GETEUID | GETGID | GETEGID)
}
