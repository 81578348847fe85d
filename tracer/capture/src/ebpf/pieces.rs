//! Joins the pieces of memory that the probes send ahead of a call's entry or exit.

use rustc_hash::FxHashMap;
use tracer_ebpf::capture::MAX_BUFFER;
use tracer_record::{SnippetBuf, Snippets, Tid};

/// By thread: runs of memory, each with its address.
#[derive(Default)]
pub struct Pieces(FxHashMap<Tid, Vec<(u64, Vec<u8>)>>);

impl Pieces {
    pub fn add(&mut self, tid: Tid, addr: u64, bytes: &[u8]) {
        if bytes.is_empty() {
            return;
        }
        let runs = self.0.entry(tid).or_default();
        match runs.last_mut() {
            Some((start, run))
                if start.wrapping_add(run.len() as u64) == addr
                    && run.len() < MAX_BUFFER as usize =>
            {
                run.extend_from_slice(bytes)
            }
            _ => runs.push((addr, bytes.into())),
        }
    }

    /// `memory` with the thread's pieces, if it has any.
    #[inline]
    pub fn join(&mut self, tid: Tid, memory: Snippets<'_>) -> Option<SnippetBuf> {
        if self.0.is_empty() {
            return None;
        }
        let runs = self.0.remove(&tid)?;
        let mut joined = SnippetBuf::from(memory);
        for (addr, run) in runs {
            joined.push_memory(addr, &run);
        }
        Some(joined)
    }

    /// Drops all pieces, since after a loss they may belong to a message that is gone.
    pub fn clear(&mut self) {
        self.0.clear();
    }
}
