//! Turns the Records of format 1 into today's.

use rustc_hash::FxHashMap;
use tracer_record::{
    ActivitySummary, Area, CodeAddress, Fact, ModuleId, Nanos, Record, RecordBuf, RegionSummary,
    Resident, SourceFrame, SpanSummary, ThreadSummary,
};

use super::schema::{self as old, Purpose, Recalled};

#[derive(Default)]
pub struct Upgrade {
    /// Format 1 spells out a module's path in every frame.
    modules: FxHashMap<String, ModuleId>,
}

impl Upgrade {
    /// Converts a chunk, and returns how many Records it has read. After one that does not decode, no
    /// other can be found.
    pub fn convert(&mut self, mut chunk: &[u8], out: &mut RecordBuf) -> u64 {
        let (mut ts, mut count): (Nanos, u64) = (0, 0);
        while let Ok(((step, pid, tid, fact), rest)) = postcard::take_from_bytes(chunk) {
            chunk = rest;
            ts = ts.wrapping_add_signed(step);
            count += 1;
            let mut push = |fact: Fact<'_>| out.push(&Record { ts, pid, tid, fact });
            if let Some(fact) = self.fact(fact, &mut push) {
                push(fact);
            }
        }
        count
    }

    /// `define` takes the Records that must come before the one that is returned.
    fn fact<'a>(
        &mut self,
        fact: old::Fact<'a>,
        define: &mut impl FnMut(Fact<'_>),
    ) -> Option<Fact<'a>> {
        use old::Fact as Old;
        Some(match fact {
            Old::Begin(session) => Fact::Begin(Box::new(session.into())),
            Old::Finish(ending) => Fact::Finish(ending),
            Old::Tick => Fact::Tick,
            Old::Lost(count, vital) => Fact::Lost { count, vital },
            Old::Enter(nr, args, sp, memory) => Fact::Enter { nr, args, sp, memory },
            Old::Exit(nr, ret, memory) => Fact::Exit { nr, ret, memory },
            Old::Fork(child_pid, child_tid) => Fact::Fork { child_pid, child_tid },
            Old::Exec(old_tid, path, brk) => Fact::Exec { old_tid, path, brk },
            Old::Rename(name) => Fact::Rename(name),
            Old::End(status) => Fact::End { status },
            Old::Survey(brk) => Fact::Survey { brk },
            Old::Mapped(range, prot, backing) => Fact::Mapped(Area { range, prot, backing }),
            Old::Peeked(addr, word) => Fact::Peeked { addr, word },
            Old::Found(thread) => Fact::Found(Box::new((*thread).into())),
            Old::Released => Fact::Released,
            Old::SwitchOut(cpu, reason, next, clocks) => {
                Fact::SwitchOut { cpu, reason, next, clocks }
            }
            Old::SwitchIn(cpu) => Fact::SwitchIn { cpu },
            Old::Wake(by, cpu) => Fact::Wake { by, cpu },
            Old::SignalSent(info, by, ignored) => Fact::SignalSent { info, by, ignored },
            Old::Signal(info, sp, disposition) => Fact::Signal { info, sp, disposition },
            Old::Fault(addr, access, present, major) => {
                Fact::Fault { addr, access, present, major }
            }
            Old::FaultTotals(minor, major) => Fact::FaultTotals { minor, major },
            Old::Frames(id, frames) => {
                Fact::Stack { id, addresses: self.addresses(frames, define), is_cut: false }
            }
            Old::Backtrace(id) => Fact::AtStack { id },
            Old::Variable(addr, name) => Fact::Variable { addr, name },
            Old::Limits(limits) => Fact::Limits(Box::new((*limits).into())),
            Old::Resident(areas) => Fact::Resident(Box::new(Resident { areas })),
            Old::Recalled(recalled) => summary(*recalled),
            Old::Stack(..) | Old::Sighted(..) => return None,
            Old::OwnId(tid, own) => Fact::OwnId { tid, own },
        })
    }

    fn addresses(
        &mut self,
        frames: Vec<old::Frame>,
        define: &mut impl FnMut(Fact<'_>),
    ) -> Vec<CodeAddress> {
        let (mut addresses, mut names) = (Vec::new(), Vec::new());
        for old::Frame { module, offset, function, file, line, inlined } in frames {
            names.push(SourceFrame { function, file, line });
            if !inlined {
                let module = module.map_or(0, |path| self.module(path, define));
                let address = CodeAddress { module, offset };
                define(Fact::Symbol {
                    address,
                    frames: std::mem::take(&mut names),
                    inferred: None,
                });
                addresses.push(address);
            }
        }
        addresses
    }

    fn module(&mut self, path: String, define: &mut impl FnMut(Fact<'_>)) -> ModuleId {
        let id = self.modules.len() as ModuleId + 1;
        *self.modules.entry(path).or_insert_with_key(|path| {
            define(Fact::Module {
                id,
                path: path.as_bytes(),
                build_id: &[],
                dependencies: Vec::new(),
            });
            id
        })
    }
}

fn summary(recalled: Recalled) -> Fact<'static> {
    match recalled {
        Recalled::Window(start) => Fact::Window { start },
        Recalled::Thread { name, unnamed, calls, exit_word, arena, is_exiting } => {
            Fact::ThreadSummary(Box::new(ThreadSummary {
                name,
                unnamed,
                calls,
                exit_word: exit_word.map(|(word, _)| word),
                shares_exit_word: exit_word.is_some_and(|(_, is_its_own)| !is_its_own),
                arena,
                is_exiting,
            }))
        }
        Recalled::Image(image) => Fact::MemorySummary(Box::new(image.into())),
        Recalled::Region(old) => Fact::RegionSummary(Box::new(region(old))),
        Recalled::Doing(call, state) => {
            Fact::ActivitySummary(Box::new(ActivitySummary { call: call.map(Into::into), state }))
        }
    }
}

fn region(old: old::Region) -> RegionSummary {
    let old::Region { purpose, block, guard, owner, is_in_use, spans } = old;
    let span = |old::Span { range, prot, is_guard, is_cached }| {
        let flags =
            u32::from(is_guard) * SpanSummary::GUARD + u32::from(is_cached) * SpanSummary::CACHED;
        SpanSummary { range, prot, flags }
    };
    let spans = spans.into_iter().map(span).collect();
    let of_kind = |kind: &str| RegionSummary {
        kind: kind.into(),
        block,
        guard,
        spans,
        owner,
        is_in_use,
        ..RegionSummary::default()
    };
    match purpose {
        Purpose::Anon => of_kind("anon"),
        Purpose::Pending(mmap) => RegionSummary { mmap: Some(mmap.into()), ..of_kind("anon") },
        Purpose::Stack { reused, tls } => RegionSummary { reused, tls, ..of_kind("stack") },
        Purpose::MainStack => of_kind("main-stack"),
        Purpose::AltStack { is_nested } => RegionSummary { is_nested, ..of_kind("alt-stack") },
        Purpose::FiberStack => of_kind("fiber-stack"),
        Purpose::SpawnStack => of_kind("spawn-stack"),
        Purpose::Arena { number, is_first_heap } => {
            RegionSummary { arena: Some((number, is_first_heap)), ..of_kind("arena") }
        }
        Purpose::Heap => of_kind("heap"),
        Purpose::MallocBlock => of_kind("malloc-block"),
        Purpose::Allocator { name } => RegionSummary { name, ..of_kind("allocator") },
        Purpose::Tls => of_kind("tls"),
        Purpose::File { path, inode, is_code } => {
            RegionSummary { name: path, inode, ..of_kind(if is_code { "code" } else { "file" }) }
        }
        Purpose::Vdso => of_kind("vdso"),
    }
}
