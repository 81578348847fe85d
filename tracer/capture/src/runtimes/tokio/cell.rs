//! A copy of one task's memory.

use tracer_ebpf::tokio::{COMPLETE, NOTIFIED, ONE_REFERENCE, RUNNING, TASK_ALIGNMENT};
use tracer_emulator::Memory;
use tracer_record::{TaskId, TaskState};

use super::lists::is_pointer;
use super::program::{Program, Vtable};

const HEADER_BYTES: usize = 32;
/// The trailer begins with the task's neighbours in its list.
const LINK_BYTES: u64 = 16;
/// The largest cell that is read. tokio moves a future of over 16 KiB into an allocation of its own,
/// and once did so only in debug builds.
const MAX_CELL_BYTES: u64 = 1 << 20;
/// A count of references above this is a pointer, which an allocator leaves in the first word of what
/// is freed.
const MAX_REFERENCES: u64 = 1 << 24;

pub struct Cell {
    pub addr: u64,
    pub vtable: Vtable,
    pub(super) bytes: Vec<u8>,
}

impl Cell {
    /// Reads the cell at `addr`, if a task that belongs to some runtime is there. `likely_size` saves a
    /// second read.
    pub fn read(
        memory: &impl Memory,
        (program, bias): (&Program, u64),
        addr: u64,
        likely_size: usize,
    ) -> Option<Self> {
        if addr == 0 || !addr.is_multiple_of(TASK_ALIGNMENT) {
            return None;
        }
        let copy = |len: usize| {
            let mut bytes = vec![0; len];
            memory.read(addr, &mut bytes).then_some(bytes)
        };
        let mut bytes = copy(likely_size.max(HEADER_BYTES)).or_else(|| copy(HEADER_BYTES))?;
        let pointer = word(&bytes, 16);
        let mut vtable = *program.vtables.get(&pointer.wrapping_sub(bias))?;
        let size =
            vtable.trailer_offset.checked_add(LINK_BYTES).filter(|&size| size <= MAX_CELL_BYTES)?;
        if bytes.len() < size as usize {
            bytes = copy(size as usize)?;
        }
        bytes.truncate(size as usize);
        let (references, owner) = (word(&bytes, 0) / ONE_REFERENCE, word(&bytes, 24));
        let is_task = (1..MAX_REFERENCES).contains(&references) && word(&bytes, 16) == pointer;
        if !is_task || owner == 0 {
            return None;
        }
        if vtable.may_be_boxed && word(&bytes, 0) & COMPLETE == 0 {
            let words =
                (vtable.stage_offset..vtable.trailer_offset).step_by(8).map(|at| word(&bytes, at));
            vtable.future = program.future_in_box(memory, bias, words).unwrap_or(vtable.future);
        }
        Some(Self { addr, vtable, bytes })
    }

    pub fn id(&self) -> TaskId {
        word(&self.bytes, self.vtable.id_offset)
    }

    pub(super) fn state_word(&self) -> u64 {
        word(&self.bytes, 0)
    }

    /// The task's state, or `None` once it has finished.
    pub fn state(&self) -> Option<TaskState> {
        match self.state_word() {
            state if state & COMPLETE != 0 => None,
            state if state & RUNNING != 0 => Some(TaskState::Running),
            state if state & NOTIFIED != 0 => Some(TaskState::Scheduled),
            _ => Some(TaskState::Idle),
        }
    }

    /// The word at `offset` in the cell, or zero past its end.
    pub(super) fn word(&self, offset: u64) -> u64 {
        word(&self.bytes, offset)
    }

    /// The offset of `addr`, if that lies in the cell.
    pub(super) fn offset_of(&self, addr: u64) -> Option<u64> {
        addr.checked_sub(self.addr).filter(|&offset| offset < self.vtable.trailer_offset)
    }

    /// The words of its future that may be pointers.
    pub fn pointers(&self) -> impl Iterator<Item = u64> {
        let offsets = (self.vtable.stage_offset..self.vtable.trailer_offset).step_by(8);
        offsets.map(|offset| self.word(offset)).filter(|&word| is_pointer(word))
    }

    /// The address of the waker of whoever joins it.
    pub fn join_waker(&self) -> u64 {
        self.addr + self.vtable.trailer_offset + LINK_BYTES
    }

    pub(super) fn scheduler(&self) -> u64 {
        word(&self.bytes, self.vtable.scheduler_offset)
    }

    /// The tasks before and after it in its list.
    pub(super) fn links(&self) -> [u64; 2] {
        [0, 8].map(|offset| word(&self.bytes, self.vtable.trailer_offset + offset))
    }

    /// The id and the future, which change only when the task is polled or woken.
    pub fn core(&self) -> &[u8] {
        &self.bytes[self.vtable.id_offset as usize..self.vtable.trailer_offset as usize]
    }
}

fn word(bytes: &[u8], offset: u64) -> u64 {
    let word = bytes.get(offset as usize..).and_then(<[u8]>::first_chunk);
    word.map_or(0, |word| u64::from_le_bytes(*word))
}
