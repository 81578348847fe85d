//! What a backend is told while it runs: how to see an executable's tasks, and which processes to add.
//!
//! Both are worked out by whoever takes the Records, which for a daemon's client is in another process.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use tracer_ebpf::tokio::ContextLayout;
use tracer_record::{Pid, Tid};

#[derive(Clone, Debug, PartialEq)]
pub enum Order {
    /// For the executable with this [key](tracer_ebpf::tokio::executable_key), or for a process's
    /// [library](tracer_ebpf::tokio::library_key). The default layout takes one away.
    Layout(u64, ContextLayout),
    /// Put uprobes in this process: each is an offset in the file, and the step that it stands for.
    Polls { pid: Pid, path: PathBuf, sites: Vec<(u64, u64)> },
    /// Put a uprobe in this process at this offset of the file, where panics begin, if the kernel lets us.
    Panics { pid: Pid, path: PathBuf, offset: u64 },
    /// Trace this process too, unless it is traced already or has gone.
    Adopt(Pid),
    /// Whether to tamper with the call at which the thread is held.
    Verdict { tid: Tid, is_chosen: bool },
}

/// Clones share one queue, which the backend empties.
#[derive(Clone, Debug, Default)]
pub struct Orders(Arc<Mutex<Vec<Order>>>);

impl Orders {
    pub fn give(&self, order: Order) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(order);
    }

    pub fn take(&self) -> Vec<Order> {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
