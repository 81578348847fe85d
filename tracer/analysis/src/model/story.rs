//! Short lists of Records for testing rules, told as a program would make its calls.

// Only tests use it, though some are in other crates.
#![allow(clippy::unwrap_used, clippy::new_without_default)]

use anyhow::Result;
use tracer_record::{
    Backend, CodeAddress, Ending, Fact, Name, Nanos, Record, RecordBuf, Session, Sink, SnippetBuf,
    Snippets, SourceFrame, Sysno, Tid,
};
use tracer_syscall::{self as syscall, nr};
use zerocopy::IntoBytes;

use super::{Event, Model, ModelOptions, Role, Snapshot, View, What};

pub const MAIN: Tid = 100;
pub const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;

/// A call or a signal as a view saw it: its name, role and note.
pub type Line = (String, Option<Role>, String);

#[derive(Default)]
pub struct Lines(pub Vec<Line>);

impl View for Lines {
    fn event(&mut self, event: &Event) -> Result<()> {
        let name = match &event.what {
            What::Call(call) => syscall::name(call.nr),
            What::Signal { info, .. } => syscall::signal_name(info.signo()),
            _ => return Ok(()),
        };
        let mut note = String::new();
        event.write_note(&mut note);
        self.0.push((name.into(), event.role(), note));
        Ok(())
    }
}

pub struct Story {
    pub model: Model<Lines>,
    pub records: RecordBuf,
    /// How many Records there have been.
    pub len: usize,
    pub ts: Nanos,
    /// The thread that acts, and where its stack pointer is.
    pub tid: Tid,
    pub sp: u64,
}

impl Story {
    pub fn new() -> Self {
        Self::sampled_at(0)
    }

    pub fn sampled_at(sample_rate: u32) -> Self {
        Self::traced_with(sample_rate, false)
    }

    /// As under `--light`.
    pub fn light() -> Self {
        Self::traced_with(1000, true)
    }

    fn traced_with(sample_rate: u32, is_light: bool) -> Self {
        let wants = ModelOptions { events: true, ..ModelOptions::report(0) };
        let mut story = Self {
            model: Model::new(wants, Lines::default()),
            records: RecordBuf::default(),
            len: 0,
            ts: 0,
            tid: MAIN,
            sp: 0,
        };
        let session = Session {
            backend: Backend::Ebpf,
            command: vec![b"app".to_vec()],
            attached: Vec::new(),
            started: 0,
            utc_offset: 0,
            kernel: String::new(),
            cpus: 2,
            sees_all_calls: !is_light,
            sees_switches: true,
            sees_wakes: true,
            sees_faults: false,
            string_limit: 32,
            machine: tracer_syscall::abi::host_machine(),
            sample_rate,
            sees_cpu_samples: sample_rate > 0,
            sees_kernel_samples: sample_rate > 0,
            sees_tasks: true,
            sees_polls: false,
            is_redacted: false,
            is_light,
            has_details: false,
            has_callers: false,
            is_unabridged: false,
            has_dumps: false,
            folds_calls: false,
            has_bursts: is_light,
            probes_panics: is_light,
        };
        story.tell(Fact::Begin(Box::new(session))).name("app").tell(Fact::Exec {
            old_tid: MAIN,
            path: b"/app",
            brk: 0x10_0000,
        });
        story
    }

    pub fn tell(&mut self, fact: Fact<'_>) -> &mut Self {
        self.ts += 1000;
        let record = Record { ts: self.ts, pid: MAIN, tid: self.tid, fact };
        self.records.push(&record);
        self.len += 1;
        self.model.record(&record).unwrap();
        self
    }

    pub fn by(&mut self, tid: Tid) -> &mut Self {
        self.tid = tid;
        self
    }

    pub fn after(&mut self, time: Nanos) -> &mut Self {
        self.ts += time;
        self.tell(Fact::Tick)
    }

    pub fn name(&mut self, name: &str) -> &mut Self {
        self.tell(Fact::Rename(Name::new(name.as_bytes())))
    }

    /// `pointee` is what the first argument points to.
    pub fn enter(&mut self, nr: Sysno, given: &[u64], pointee: &[u8]) -> &mut Self {
        let (mut args, mut memory) = ([0; 6], SnippetBuf::default());
        args[..given.len()].copy_from_slice(given);
        memory.push(args[0], pointee);
        self.tell(Fact::Enter { nr, args, sp: self.sp, memory: memory.view() })
    }

    pub fn exit(&mut self, nr: Sysno, ret: i64) -> &mut Self {
        self.tell(Fact::Exit { nr, ret, memory: Snippets::default() })
    }

    pub fn call(&mut self, nr: Sysno, args: &[u64], ret: u64) -> &mut Self {
        self.enter(nr, args, &[]).exit(nr, ret as i64)
    }

    /// The next call comes from these `(module, function)` frames.
    pub fn called_from(&mut self, frames: &[(&str, &str)]) -> &mut Self {
        self.define_stack(frames).tell(Fact::AtStack { id: 0 })
    }

    /// Gives these frames the id 0.
    pub fn define_stack(&mut self, frames: &[(&str, &str)]) -> &mut Self {
        let mut addresses = Vec::new();
        for (offset, &(path, function)) in (0..).zip(frames) {
            let module = 1 + frames.iter().position(|frame| frame.0 == path).unwrap() as u32;
            let address = CodeAddress { module, offset };
            let frames =
                vec![SourceFrame { function: Some(function.into()), ..SourceFrame::default() }];
            self.tell(Fact::Module {
                id: module,
                path: path.as_bytes(),
                build_id: &[],
                dependencies: Vec::new(),
            });
            self.tell(Fact::Symbol { address, frames, inferred: None });
            addresses.push(address);
        }
        self.tell(Fact::Stack { id: 0, addresses, is_cut: false })
    }

    pub fn mmap(&mut self, addr: u64, len: u64, prot: i32, flags: i32) -> &mut Self {
        self.call(
            nr::MMAP,
            &[
                0,
                len,
                prot as u64,
                (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | flags) as u64,
                u64::MAX,
            ],
            addr,
        )
    }

    pub fn mprotect(&mut self, addr: u64, len: u64, prot: i32) -> &mut Self {
        self.call(nr::MPROTECT, &[addr, len, prot as u64], 0)
    }

    pub fn munmap(&mut self, addr: u64, len: u64) -> &mut Self {
        self.call(nr::MUNMAP, &[addr, len], 0)
    }

    /// As glibc does it: the descriptor, with the exit word in it, tops the block.
    pub fn clone3(&mut self, child: Tid, base: u64, len: u64) -> &mut Self {
        let flags =
            libc::CLONE_VM | libc::CLONE_THREAD | libc::CLONE_SETTLS | libc::CLONE_CHILD_CLEARTID;
        let args = [
            flags as u64,
            0,
            Self::exit_word(base + len),
            0,
            0,
            base,
            len - 0x10c0,
            base + len - 0x940,
        ];
        self.enter(nr::CLONE3, &[0x10, 88], args.as_bytes())
            .forks(child)
            .exit(nr::CLONE3, child.into())
    }

    pub fn forks(&mut self, child_tid: Tid) -> &mut Self {
        self.tell(Fact::Fork { child_pid: MAIN, child_tid })
    }

    pub fn exit_word(block_end: u64) -> u64 {
        block_end - 0x670
    }

    pub fn ends(&mut self) -> &mut Self {
        self.enter(nr::EXIT, &[0], &[]).tell(Fact::End { status: 0 })
    }

    pub fn snapshot(&self) -> Snapshot {
        self.model.snapshot()
    }

    pub fn lines(&mut self) -> Vec<Line> {
        self.tell(Fact::Finish(Ending::Exited)).model.view.0.clone()
    }
}
