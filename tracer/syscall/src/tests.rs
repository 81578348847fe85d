use proptest::prelude::*;
use tracer_ebpf::capture::{self, Details, Tracee, descriptor_key};
use tracer_ebpf::plan::{PLANNED_CALLS, Plan, Shape, Step};
use tracer_record::{SnippetBuf, Sysno};
use zerocopy::{FromBytes, IntoBytes};

use super::numbers::Native;
use super::*;

const BASE: u64 = 0x1000;

/// A program whose memory is `image`, from [`BASE`] on.
struct Program<'a> {
    image: &'a [u8],
    args: [u64; 8],
    captured: SnippetBuf,
}

impl<'a> Program<'a> {
    fn capture(
        image: &'a [u8],
        [a, b, c, d, e, f]: [u64; 6],
        ret: i64,
        steps: &[Step],
    ) -> SnippetBuf {
        let args = [a, b, c, d, e, f, ret as u64, BASE];
        let mut program = Self { image, args, captured: SnippetBuf::default() };
        capture::run_all(&mut program, steps);
        program.captured
    }

    fn from(&self, addr: u64) -> &'a [u8] {
        self.image.get(addr.wrapping_sub(BASE) as usize..).unwrap_or_default()
    }
}

impl Tracee for Program<'_> {
    fn arg(&self, index: u8) -> u64 {
        self.args[usize::from(index)]
    }

    fn peek<T: FromBytes>(&mut self, addr: u64) -> Option<T> {
        T::read_from_prefix(self.from(addr)).ok().map(|(value, _)| value)
    }

    fn copy(&mut self, addr: u64, len: u32) {
        let bytes = self.from(addr);
        self.captured.push_memory(addr, &bytes[..bytes.len().min(len as usize)]);
    }

    fn copy_string(&mut self, addr: u64, limit: u32) {
        let end = self.from(addr).iter().position(|&byte| byte == 0);
        self.copy(addr, end.map_or(limit, |end| limit.min(end as u32 + 1)));
    }

    fn name_descriptor(&mut self, fd: i32) {
        self.captured.push(descriptor_key(fd), b"/a<b>\x1b");
    }

    fn describe_descriptor(&mut self, fd: i32) -> u16 {
        // Whatever the image begins with, but a netlink socket where that makes a difference.
        let Some(mut details) = self.peek::<Details>(BASE) else { return 0 };
        if fd % 2 == 0 {
            (details.family, details.protocol) = (capture::AF_NETLINK, 0);
        }
        self.captured.push(capture::details_key(fd), details.as_bytes());
        details.family
    }

    fn note_caller(&mut self) {}

    fn want_stack(&mut self, _: u32) {}

    fn want_area(&mut self, _: u64) {}

    fn repeat(&mut self, times: u32, mut body: impl FnMut(&mut Self, u32) -> bool) {
        (0..times).all(|index| body(self, index));
    }
}

fn capture_of(calls: &str) -> CaptureSpec {
    CaptureSpec { calls: calls.parse().unwrap(), string_limit: 32, ..CaptureSpec::default() }
}

fn decode(
    capture: &CaptureSpec,
    nr: Sysno,
    args: [u64; 6],
    ret: Option<i64>,
    image: &[u8],
) -> Decoded {
    let plan = capture.plan(nr);
    let entry = Program::capture(image, args, 0, &plan.entry[..plan.entry_steps.into()]);
    let exit =
        Program::capture(image, args, ret.unwrap_or(0), &plan.exit[..plan.exit_steps.into()]);
    let exit = ret.map(|ret| (ret, exit.view()));
    let call = Call { nr, args, entry: entry.view(), exit, tampering: Default::default() };
    let mut decoded = Decoded::default();
    let style = Style {
        string_limit: capture.string_limit,
        descriptors: if capture.descriptors { Descriptions::ALL } else { Descriptions::default() },
        is_unabridged: capture.unabridged,
        ..Style::default()
    };
    decoded.fill(&call, style);
    decoded
}

fn native(call: Native) -> Sysno {
    Sysno::Native(call as u32)
}

#[test]
fn every_call_has_one_row() {
    for call in Native::iter() {
        assert_eq!(table::rows().filter(|row| row.call == call).count(), 1, "{}", call.name());
    }
}

#[test]
fn every_plan_fits_with_every_option() {
    let capture = CaptureSpec {
        details: true,
        callers: true,
        unabridged: true,
        dumps: Dumps { reads: "0,5,9".parse().unwrap(), writes: "1,6,8".parse().unwrap() },
        string_limit: MAX_STRING_LIMIT,
        descriptors: true,
        stacks: true,
        ..capture_of("all")
    };
    for number in 0..=PLANNED_CALLS {
        let plan = capture.plan(Sysno::Native(number));
        assert!(
            plan.entry.iter().any(|step| step.shape == Shape::Stack) && !plan.has(Plan::GETTER)
        );
    }
}

#[test]
fn the_model_gets_its_calls_whatever_is_selected() {
    let none = capture_of("none");
    assert_eq!(none.plan(nr::MMAP).flags, Plan::VITAL);
    assert_eq!([none.plan(nr::FUTEX).flags, none.plan(nr::PRLIMIT64).flags], [Plan::SKIP, 0]);
    assert_eq!(none.plan(nr::GETTID).flags, Plan::SKIP);
    assert_eq!(none.plan(Sysno::Compat(Native::mmap as u32)).flags, Plan::SKIP);
    assert!(capture_of("all").plan(nr::GETTID).has(Plan::GETTER));
    assert_eq!(none.plan(nr::MPROTECT).entry_steps, 0);
}

#[test]
fn only_a_futex_wait_costs_a_stack() {
    let plan = capture_of("all").plan(nr::FUTEX);
    let wants_stack = |op: u32| {
        plan.entry
            .iter()
            .any(|step| step.shape == Shape::Stack && op & step.when_mask == step.when_value)
    };
    let waits: Vec<u32> = (0..16).filter(|op| wants_stack(op | 128)).collect();
    assert_eq!(waits, [0, 6, 9, 11, 13]);
}

#[test]
fn a_call_splits_where_its_outputs_begin() {
    let all = capture_of("all");
    let read = decode(&all, native(Native::read), [3, BASE, 9, 0, 0, 0], Some(2), b"a,b");
    assert_eq!((read.entry_text(), read.exit_text(), read.result()), ("3, ", "\"a,\", 9", "2"));
    assert_eq!(read.args().collect::<Vec<_>>(), ["3", "\"a,\"", "9"]);
    let unfinished = decode(&all, native(Native::read), [3, BASE, 9, 0, 0, 0], None, b"a,b");
    assert_eq!((unfinished.arg_text(), unfinished.result()), ("3, 0x1000, 9", "?"));
}

#[test]
fn an_input_is_found_at_the_exit_or_shown_as_an_address() {
    let mut late = SnippetBuf::default();
    late.push(BASE, b"/late\0");
    let mut decoded = Decoded::default();
    for (exit, text) in [(late.view(), "\"/late\""), (Default::default(), "0x1000")] {
        let (nr, entry) = (native(Native::chdir), Default::default());
        let call = Call {
            nr,
            args: [BASE; 6],
            entry,
            exit: Some((0, exit)),
            tampering: Default::default(),
        };
        decoded.fill(&call, Style { string_limit: 32, ..Style::default() });
        assert_eq!(decoded.arg_text(), text);
    }
}

#[test]
fn odd_numbers_have_names() {
    assert_eq!(name(Sysno::Native(9999)), "syscall_0x270f");
    assert_eq!(name(Sysno::Compat(20)), "getpid@32");
    assert_eq!(
        (signal_name(34), parse_signal("rt_2"), parse_signal("65")),
        ("SIGRT_2".into(), Some(34), None)
    );
    assert_eq!(
        (outcome(-512), outcome(-515), outcome(-4096)),
        (Outcome::Restart(512), Outcome::Error(515), Outcome::Value(-4096))
    );
}

#[test]
fn a_selection_reads_as_in_strace() {
    let select = |text: &str| text.parse::<Selection>().unwrap();
    let memory = select("%memory,?nonesuch,process");
    assert!(memory.has(nr::BRK) && memory.has(nr::CLONE3) && !memory.has(nr::FUTEX));
    assert!(!memory.switches() && !memory.has(Sysno::Native(9999)));
    let others = select("!getpid,futex");
    assert!(others.has(nr::SET_ROBUST_LIST) && others.switches() && !others.faults());
    assert!(!others.has(nr::FUTEX) && !others.has(Sysno::Compat(20)));
    assert!(select("%fault,all").faults() && !select("!%sched").switches());

    let error = |text: &str| text.parse::<Selection>().unwrap_err().to_string();
    assert_eq!(error("mmpa"), "unknown system call 'mmpa'; did you mean 'mmap'?");
    assert_eq!(error("%memroy"), "unknown class '%memroy'; did you mean '%memory'?");
    assert!(error("").contains("%file"));
}

/// Small numbers select operations, and addresses in the image make decoders follow pointers.
fn word() -> impl Strategy<Value = u64> {
    prop_oneof![
        0..16u64,
        0..200u64,
        (0..96u64).prop_map(|index| BASE + index * 8),
        any::<u64>(),
        Just(u64::MAX)
    ]
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(96))]

    #[test]
    fn any_call_decodes_to_printable_ascii(
        args in prop::array::uniform6(word()),
        ret in prop::option::of(prop_oneof![word().prop_map(|word| word as i64), -520..0i64]),
        image in prop::collection::vec(word(), 96),
        string_limit in 0..40u32,
        unabridged: bool,
    ) {
        let capture = CaptureSpec { string_limit, descriptors: true, details: true, unabridged, ..capture_of("all") };
        for row in table::rows() {
            let operations = row.cases.forms.iter().map(|(values, _)| values[0].into());
            for operation in operations.chain([args[usize::from(row.cases.arg)]]) {
                let mut args = args;
                args[usize::from(row.cases.arg)] = operation;
                let decoded = decode(&capture, native(row.call), args, ret, image.as_bytes());
                let text = [decoded.entry_text(), decoded.exit_text()].concat();
                prop_assert_eq!(&text, &decoded.args().collect::<Vec<_>>().join(", "));
                prop_assert!(text.bytes().chain(decoded.result().bytes()).all(|byte| (b' '..=b'~').contains(&byte)));
            }
        }
    }
}
