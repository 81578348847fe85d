//! Makes each process's peak of resident memory from the kernel's two records of it.
//!
//! The one that lasts until the process's end includes its earlier images. The first of those is its
//! parent's, so that figure counts only once it has risen since an exec.

use rustc_hash::FxHashMap;
use tracer_ebpf::wire::Peak;
use tracer_record::Pid;
use tracer_syscall::abi::host_page;

/// A process whose end was lost stays in the table, so that is emptied when it reaches this size.
const MAX_PROCESSES: usize = 1 << 16;

/// The lasting figure of each process, as it was at its birth or its latest exec.
#[derive(Default)]
pub struct Peaks(FxHashMap<Pid, Option<u64>>);

impl Peaks {
    pub fn born(&mut self, pid: Pid) {
        self.remember(pid, None);
    }

    /// The bytes that the image which is ending had at its peak, if that can be told.
    pub fn of(
        &mut self,
        pid: Pid,
        Peak { since_birth, of_image, is_at_exec }: Peak,
    ) -> Option<u64> {
        let is_own = match self.0.get(&pid) {
            Some(Some(at_exec)) => since_birth > *at_exec,
            Some(None) => is_at_exec == 0,
            None => false,
        };
        if is_at_exec != 0 {
            self.remember(pid, Some(since_birth));
        }
        let pages = of_image.max(if is_own { since_birth } else { 0 });
        (pages > 0).then(|| pages.saturating_mul(host_page()))
    }

    fn remember(&mut self, pid: Pid, at_exec: Option<u64>) {
        if self.0.len() >= MAX_PROCESSES {
            self.0.clear();
        }
        self.0.insert(pid, at_exec);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_child_had_of_its_parent_is_not_its_peak() {
        let mut peaks = Peaks::default();
        peaks.born(7);
        let mut tell = |since_birth, of_image, is_at_exec| {
            peaks.of(7, Peak { since_birth, of_image, is_at_exec }).map(|it| it / host_page())
        };
        assert_eq!(tell(5000, 0, 1), None);
        assert_eq!(tell(5000, 0, 0), None);
        assert_eq!(tell(5000, 300, 0), Some(300));
        assert_eq!(tell(9000, 0, 1), Some(9000));
    }
}
