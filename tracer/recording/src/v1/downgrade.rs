//! Writes today's Records in format 1, for a daemon's client that knows no other.
//!
//! What format 1 has no place for is left out.

use rustc_hash::FxHashMap;
use tracer_record::{
    CodeAddress, Fact, ModuleId, Nanos, Record, RegionSummary, Registers, Snippets, SourceFrame,
    SpanSummary, StackCopy, SwitchReason,
};

use super::schema::{self as old, Purpose, Recalled};

#[derive(Default)]
pub struct Downgrade {
    bytes: Vec<u8>,
    last: Nanos,
    /// Format 1 spells these out in every stack.
    modules: FxHashMap<ModuleId, String>,
    symbols: FxHashMap<CodeAddress, Vec<SourceFrame>>,
}

impl Downgrade {
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Begins another chunk.
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.last = 0;
    }

    /// Says whether it has become a Record of format 1.
    pub fn push(&mut self, record: &Record<'_>) -> bool {
        let Some(fact) = self.fact(record.fact.clone()) else { return false };
        let step = record.ts.wrapping_sub(self.last) as i64;
        self.last = record.ts;
        postcard::to_io(&(step, record.pid, record.tid, fact), &mut self.bytes).is_ok()
    }

    fn fact<'a>(&mut self, fact: Fact<'a>) -> Option<old::Fact<'a>> {
        use old::Fact as Old;
        Some(match fact {
            Fact::Begin(session) => Old::Begin((*session).into()),
            Fact::Finish(ending) => Old::Finish(ending),
            Fact::Tick => Old::Tick,
            Fact::Lost { count, vital } => Old::Lost(count, vital),
            Fact::Enter { nr, args, sp, memory } => Old::Enter(nr, args, sp, memory),
            Fact::Exit { nr, ret, memory } => Old::Exit(nr, ret, memory),
            Fact::Fork { child_pid, child_tid } => Old::Fork(child_pid, child_tid),
            Fact::Exec { old_tid, path, brk } => Old::Exec(old_tid, path, brk),
            Fact::Rename(name) => Old::Rename(name),
            Fact::End { status } => Old::End(status),
            Fact::Released => Old::Released,
            Fact::Survey { brk } => Old::Survey(brk),
            Fact::Mapped(area) => Old::Mapped(area.range, area.prot, area.backing),
            Fact::Peeked { addr, word } => Old::Peeked(addr, word),
            Fact::OwnId { tid, own } => Old::OwnId(tid, own),
            Fact::Found(thread) => Old::Found(Box::new((*thread).into())),
            Fact::Listed { thread, registers: Registers { ip, fp, .. } } => {
                Old::Sighted(Box::new((*thread).into()), ip, fp)
            }
            Fact::SwitchOut { cpu, reason: SwitchReason::Uninterruptible, next, clocks } => {
                Old::SwitchOut(cpu, SwitchReason::Blocked, next, clocks)
            }
            Fact::SwitchOut { cpu, reason, next, clocks } => {
                Old::SwitchOut(cpu, reason, next, clocks)
            }
            Fact::SwitchIn { cpu } => Old::SwitchIn(cpu),
            Fact::Wake { by, cpu } => Old::Wake(by, cpu),
            Fact::SignalSent { info, by, ignored } => Old::SignalSent(info, by, ignored),
            Fact::Signal { info, sp, disposition } => Old::Signal(info, sp, disposition),
            Fact::Fault { addr, access, present, major } => {
                Old::Fault(addr, access, present, major)
            }
            Fact::FaultTotals { minor, major } => Old::FaultTotals(minor, major),
            Fact::StackCopy(StackCopy { registers: Registers { ip, sp, fp, .. }, bytes }) => {
                Old::Stack(ip, sp, fp, Snippets(bytes))
            }
            Fact::Stack { id, addresses, .. } => {
                Old::Frames(id, addresses.iter().flat_map(|address| self.frames(address)).collect())
            }
            Fact::AtStack { id } => Old::Backtrace(id),
            Fact::Variable { addr, name } => Old::Variable(addr, name),
            Fact::Limits(limits) => Old::Limits(Box::new((*limits).into())),
            Fact::Resident(sample) => Old::Resident(sample.areas),
            Fact::Module { id, path, .. } => {
                self.modules.insert(id, String::from_utf8_lossy(path).into());
                return None;
            }
            Fact::Symbol { address, frames } => {
                self.symbols.insert(address, frames);
                return None;
            }
            other => Old::Recalled(Box::new(recalled(other)?)),
        })
    }

    fn frames(&self, address: &CodeAddress) -> Vec<old::Frame> {
        let mut names = self.symbols.get(address).cloned().unwrap_or_default();
        if names.is_empty() {
            names.push(SourceFrame::default());
        }
        let holder = names.len() - 1;
        let frame = |(index, SourceFrame { function, file, line })| old::Frame {
            module: self.modules.get(&address.module).cloned(),
            offset: address.offset,
            function,
            file,
            line,
            inlined: index < holder,
        };
        names.into_iter().enumerate().map(frame).collect()
    }
}

fn recalled(fact: Fact<'_>) -> Option<Recalled> {
    Some(match fact {
        Fact::Window { start } => Recalled::Window(start),
        Fact::ThreadSummary(thread) => Recalled::Thread {
            name: thread.name,
            unnamed: thread.unnamed,
            calls: thread.calls,
            exit_word: thread.exit_word.map(|word| (word, !thread.shares_exit_word)),
            arena: thread.arena,
            is_exiting: thread.is_exiting,
        },
        Fact::MemorySummary(memory) => Recalled::Image((*memory).into()),
        Fact::RegionSummary(summary) => Recalled::Region(region(*summary)),
        Fact::ActivitySummary(activity) => {
            Recalled::Doing(activity.call.map(Into::into), activity.state)
        }
        _ => return None,
    })
}

fn region(summary: RegionSummary) -> old::Region {
    let RegionSummary { block, guard, owner, is_in_use, name, inode, .. } = summary;
    let purpose = match (summary.kind.as_str(), summary.arena) {
        ("stack", _) => Purpose::Stack { reused: summary.reused, tls: summary.tls },
        ("main-stack", _) => Purpose::MainStack,
        ("alt-stack", _) => Purpose::AltStack { is_nested: summary.is_nested },
        ("fiber-stack", _) => Purpose::FiberStack,
        ("spawn-stack", _) => Purpose::SpawnStack,
        ("arena", Some((number, is_first_heap))) => Purpose::Arena { number, is_first_heap },
        ("heap", _) => Purpose::Heap,
        ("malloc-block", _) => Purpose::MallocBlock,
        ("allocator", _) => Purpose::Allocator { name },
        ("tls", _) => Purpose::Tls,
        (kind @ ("code" | "file"), _) => {
            Purpose::File { path: name, inode, is_code: kind == "code" }
        }
        ("vdso", _) => Purpose::Vdso,
        _ => summary.mmap.map_or(Purpose::Anon, |mmap| Purpose::Pending(mmap.into())),
    };
    let span = |SpanSummary { range, prot, flags }| old::Span {
        range,
        prot,
        is_guard: flags & SpanSummary::GUARD != 0,
        is_cached: flags & SpanSummary::CACHED != 0,
    };
    let spans = summary.spans.into_iter().map(span).collect();
    old::Region { purpose, block, guard, owner, is_in_use, spans }
}
