//! A made-up recording: three workers queue for one mutex, two spinners share a CPU, and the main
//! thread joins.

use tracer_record::{
    Backend, Census, CodeAddress, Ending, Fact, FoundTask, FutureKind, Name, Nanos, NextThread,
    Record, Runtime, Session, Sink, Snippets, SourceFrame, SwitchReason, Sysno, TaskState,
    TaskWait, Tid, WaitKind,
};
use tracer_recording::Writer;
use tracer_syscall::nr;

pub const MILLI: Nanos = 1_000_000;
pub const END: Nanos = 2400 * MILLI;
const MAIN: Tid = 100;
const WORKERS: [Tid; 3] = [101, 102, 103];
const SPINNERS: [Tid; 2] = [104, 105];
const STACK_BLOCK: u64 = (2 << 20) + 4096;
const LOCK: u64 = 0x5000_1000;

pub struct Script {
    records: Vec<Record<'static>>,
    now: Nanos,
}

impl Script {
    pub fn new(names: [&[u8]; 5]) -> Self {
        let mut script = Self { records: Vec::new(), now: 0 };
        script.begin();
        WORKERS
            .into_iter()
            .chain(SPINNERS)
            .zip(names)
            .for_each(|(tid, name)| script.spawn(tid, name));
        script.sleep(MAIN, 0, exit_word(WORKERS[0]), libc::FUTEX_WAIT_BITSET);
        script.convoy();
        script.spin();
        (0..=END)
            .step_by(50 * MILLI as usize)
            .for_each(|ts| script.add(Record::global(ts, Fact::Tick)));
        script
    }

    /// Two that are deadlocked, and one that serves a connection.
    pub fn with_tasks(mut self) -> Self {
        self.now = 500 * MILLI;
        let runtime =
            Runtime { name: "tokio 1.47.1".into(), hidden_because: None, no_census_because: None };
        self.tell(MAIN, Fact::Runtime(Box::new(runtime)));
        for (id, name) in (0..).zip(["server::transfer", "server::serve"]) {
            let place = Some(("src/main.rs".into(), 10 + id));
            self.tell(
                MAIN,
                Fact::Future(Box::new(FutureKind {
                    id,
                    name: name.into(),
                    place,
                    is_blocking: false,
                })),
            );
        }
        for (id, future, kind, target, holds) in [
            (3, 1, WaitKind::Socket, None, vec![]),
            (4, 0, WaitKind::Mutex, Some(0xa0), vec![0xb0]),
            (5, 0, WaitKind::Mutex, Some(0xb0), vec![0xa0]),
        ] {
            let waits = Some(vec![TaskWait { kind, target, stack: Some(1) }]);
            self.tell(
                MAIN,
                Fact::TaskFound(Box::new(FoundTask {
                    id,
                    future,
                    state: TaskState::Idle,
                    waits,
                    holds,
                    ..FoundTask::default()
                })),
            );
        }
        for _ in 0..2 {
            self.tell(MAIN, Fact::Census(Census { took: MILLI, is_whole: true, workers: 2 }));
        }
        self
    }

    pub fn add(&mut self, record: Record<'static>) {
        self.records.push(record);
    }

    pub fn recording(mut self) -> Vec<u8> {
        self.records.retain(|record| record.ts <= END);
        self.records.sort_by_key(|record| record.ts);
        self.add(Record::global(END, Fact::Finish(Ending::Stopped)));
        let mut bytes = Vec::new();
        let mut writer = Writer::new(&mut bytes).unwrap();
        self.records.iter().for_each(|record| writer.record(record).unwrap());
        bytes
    }

    fn tell(&mut self, tid: Tid, fact: Fact<'static>) {
        self.add(Record { ts: self.now, pid: MAIN, tid, fact });
        self.now += 2000;
    }

    fn enter(&mut self, tid: Tid, nr: Sysno, given: &[u64]) {
        let args = std::array::from_fn(|index| given.get(index).copied().unwrap_or(0));
        self.tell(tid, Fact::Enter { nr, args, sp: 0, memory: Snippets::default() });
    }

    fn exit(&mut self, tid: Tid, nr: Sysno, ret: u64) {
        self.tell(tid, Fact::Exit { nr, ret: ret as i64, memory: Snippets::default() });
    }

    fn leave(&mut self, tid: Tid, cpu: u16, rival: Option<Tid>) {
        let reason = if rival.is_some() { SwitchReason::Preempted } else { SwitchReason::Blocked };
        let next = rival.map(|tid| NextThread { tid, name: None });
        self.tell(tid, Fact::SwitchOut { cpu, reason, next, clocks: None });
    }

    fn sleep(&mut self, tid: Tid, cpu: u16, word: u64, operation: i32) {
        self.enter(tid, nr::FUTEX, &[word, operation as u64, 2, 0, 0, u32::MAX.into()]);
        self.leave(tid, cpu, None);
    }

    fn begin(&mut self) {
        let session = Session {
            command: vec![b"/opt/server".to_vec(), b"--port=80".to_vec()],
            backend: Backend::Ebpf,
            cpus: 2,
            sees_faults: false,
            sees_all_calls: true,
            sees_switches: true,
            sees_wakes: true,
            attached: Vec::new(),
            kernel: String::new(),
            started: 0,
            string_limit: 32,
            utc_offset: 0,
            machine: tracer_syscall::abi::host_machine(),
            sample_rate: 0,
            sees_cpu_samples: false,
            sees_kernel_samples: false,
            sees_tasks: true,
            sees_polls: false,
            is_redacted: false,
            is_light: false,
            has_details: false,
            has_callers: false,
            is_unabridged: false,
            has_dumps: false,
            folds_calls: false,
            has_bursts: false,
            probes_panics: false,
        };
        self.add(Record::global(0, Fact::Begin(Box::new(session))));
        self.tell(MAIN, Fact::SwitchIn { cpu: 0 });
        self.tell(MAIN, Fact::Rename(Name::new(b"server")));
        self.tell(MAIN, Fact::Exec { old_tid: MAIN, path: b"/opt/server", brk: 0x6000_0000 });
        let functions = [
            ("std::sys::sync::mutex::futex::Mutex::lock_contended", "futex.rs"),
            ("server::look_up", "cache.rs"),
        ];
        let mut addresses = Vec::new();
        for (offset, (function, file)) in (0..).zip(functions) {
            let frame = SourceFrame {
                function: Some(function.into()),
                file: Some(file.into()),
                line: Some(41),
            };
            let address = CodeAddress { module: 0, offset };
            self.add(Record::global(
                0,
                Fact::Symbol { address, frames: vec![frame], inferred: None },
            ));
            addresses.push(address);
        }
        self.tell(MAIN, Fact::Stack { id: 1, addresses, is_cut: false });
        self.tell(MAIN, Fact::Variable { addr: LOCK, name: "server::CACHE" });
    }

    fn spawn(&mut self, tid: Tid, name: &[u8]) {
        let (base, top) = (stack(tid), stack(tid) + STACK_BLOCK);
        let mapping = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_STACK;
        self.enter(MAIN, nr::MMAP, &[0, STACK_BLOCK, 0, mapping as u64, u64::MAX]);
        self.exit(MAIN, nr::MMAP, base);
        self.enter(MAIN, nr::MPROTECT, &[base + 4096, 2 << 20, 3]);
        self.exit(MAIN, nr::MPROTECT, 0);
        let flags =
            libc::CLONE_VM | libc::CLONE_THREAD | libc::CLONE_SETTLS | libc::CLONE_CHILD_CLEARTID;
        self.enter(MAIN, nr::CLONE, &[flags as u64, top - 0x10c0, 0, exit_word(tid), top - 0x940]);
        self.tell(MAIN, Fact::Fork { child_pid: MAIN, child_tid: tid });
        self.tell(tid, Fact::Wake { by: Some(MAIN), cpu: 0 });
        self.tell(tid, Fact::Rename(Name::new(name)));
        self.exit(MAIN, nr::CLONE, tid.into());
    }

    fn wait_for_lock(&mut self, tid: Tid) {
        self.tell(tid, Fact::AtStack { id: 1 });
        self.sleep(tid, 0, LOCK, libc::FUTEX_WAIT_BITSET | libc::FUTEX_PRIVATE_FLAG);
    }

    /// Each holds the lock for 20 ms, and wakes the next.
    fn convoy(&mut self) {
        for tid in WORKERS {
            self.tell(tid, Fact::SwitchIn { cpu: 0 });
            self.wait_for_lock(tid);
        }
        self.tell(WORKERS[0], Fact::Wake { by: None, cpu: 0 });
        for turn in 0..END / (20 * MILLI) {
            let [tid, next] = [turn, turn + 1].map(|turn| WORKERS[turn as usize % 3]);
            self.tell(tid, Fact::SwitchIn { cpu: 0 });
            self.exit(tid, nr::FUTEX, 0);
            self.now = (turn + 1) * 20 * MILLI + MILLI;
            self.enter(
                tid,
                nr::FUTEX,
                &[LOCK, (libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG) as u64, 1],
            );
            self.tell(next, Fact::Wake { by: Some(tid), cpu: 0 });
            self.exit(tid, nr::FUTEX, 1);
            self.wait_for_lock(tid);
        }
    }

    /// The first has 3 ms of each 4.
    fn spin(&mut self) {
        for round in 0..END / (4 * MILLI) {
            for (index, from, to) in [(0, 1, 4), (1, 4, 5)] {
                self.now = (4 * round + from) * MILLI;
                self.tell(SPINNERS[index], Fact::SwitchIn { cpu: 1 });
                self.now = (4 * round + to) * MILLI - 1;
                self.leave(SPINNERS[index], 1, Some(SPINNERS[1 - index]));
            }
        }
    }
}

fn stack(tid: Tid) -> u64 {
    0x7f00_0000_0000 + u64::from(tid - MAIN) * (4 << 20)
}

fn exit_word(tid: Tid) -> u64 {
    stack(tid) + STACK_BLOCK - 0x670
}
