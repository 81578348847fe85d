//! Capture from outside the thread, through `process_vm_readv` and `/proc`.

use std::io::IoSliceMut;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use tracer_ebpf::budget::SAMPLE_STACK;
use tracer_ebpf::capture::{
    self, AREA_END_KEY, CALLER_KEY, MAX_BUFFER, Tracee, descriptor_key, details_key, inode_key,
};
use tracer_ebpf::plan::Step;
use tracer_emulator::Memory;
use tracer_procfs::Maps;
use tracer_record::{SMALLEST_PAGE, SnippetBuf, Tid, file_id};
use zerocopy::{FromBytes, IntoBytes};

use super::details;

pub struct Remote {
    tid: Tid,
    args: [u64; 8],
    pub memory: SnippetBuf,
    pub stack_wanted: u32,
}

impl Remote {
    /// Carries out `steps` on a thread that is stopped or blocked in a call.
    pub fn capture(
        tid: Tid,
        [a, b, c, d, e, f]: [u64; 6],
        ret: i64,
        sp: u64,
        steps: &[Step],
    ) -> Self {
        let mut remote = Self {
            tid,
            args: [a, b, c, d, e, f, ret as u64, sp],
            memory: SnippetBuf::default(),
            stack_wanted: 0,
        };
        capture::run_all(&mut remote, steps);
        remote
    }

    fn is_full(&self) -> bool {
        self.memory.view().0.len() >= MAX_BUFFER as usize
    }

    fn keep(&mut self, key: u64, bytes: &[u8]) {
        if !self.is_full() {
            self.memory.push(key, bytes);
        }
    }
}

/// As many of `len` bytes at `addr` as can be read.
pub fn read(tid: Tid, addr: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    let from = [RemoteIoVec { base: addr as usize, len }];
    let got = process_vm_readv(
        nix::unistd::Pid::from_raw(tid as i32),
        &mut [IoSliceMut::new(&mut bytes)],
        &from,
    );
    bytes.truncate(got.unwrap_or(0));
    bytes
}

impl Tracee for Remote {
    fn arg(&self, index: u8) -> u64 {
        self.args.get(usize::from(index)).copied().unwrap_or(0)
    }

    fn peek<T: FromBytes>(&mut self, addr: u64) -> Option<T> {
        T::read_from_bytes(&read(self.tid, addr, size_of::<T>())).ok()
    }

    fn copy(&mut self, addr: u64, len: u32) {
        if !self.is_full() {
            self.memory.push_memory(addr, &read(self.tid, addr, len as usize));
        }
    }

    fn copy_string(&mut self, addr: u64, limit: u32) {
        // Most strings are far shorter than a large limit.
        let mut bytes = read(self.tid, addr, SMALLEST_PAGE.min(limit.into()) as usize);
        if u64::from(limit) > SMALLEST_PAGE && !bytes.contains(&0) {
            bytes = read(self.tid, addr, limit as usize);
        }
        match bytes.iter().position(|&byte| byte == 0) {
            Some(end) => self.keep(addr, &bytes[..=end]),
            None if bytes.len() == limit as usize => self.keep(addr, &bytes),
            None => {}
        }
    }

    fn name_descriptor(&mut self, fd: i32) {
        let link = match fd {
            libc::AT_FDCWD => format!("/proc/{}/cwd", self.tid),
            _ => format!("/proc/{}/fd/{fd}", self.tid),
        };
        if let (Ok(target), Ok(metadata)) = (std::fs::read_link(&link), std::fs::metadata(&link)) {
            self.keep(inode_key(fd), &file_id(metadata.ino(), metadata.dev()).to_ne_bytes());
            self.keep(descriptor_key(fd), target.as_os_str().as_bytes());
        }
    }

    fn describe_descriptor(&mut self, fd: i32) -> u16 {
        let Some(details) = details::describe(self.tid, fd) else { return 0 };
        self.keep(details_key(fd), details.as_bytes());
        details.family
    }

    fn note_caller(&mut self) {
        if let Some([_, ip]) = sleeping_at(self.tid) {
            self.keep(CALLER_KEY, &ip.to_ne_bytes());
        }
    }

    fn want_stack(&mut self, bytes: u32) {
        self.stack_wanted = self.stack_wanted.max(bytes);
    }

    fn want_area(&mut self, addr: u64) {
        if let Some(area) = Maps::read(self.tid).areas().find(|area| area.range.contains(&addr)) {
            self.keep(AREA_END_KEY, &area.range.end.to_ne_bytes());
        }
    }

    fn repeat(&mut self, times: u32, mut body: impl FnMut(&mut Self, u32) -> bool) {
        for index in 0..times {
            if !body(self, index) {
                break;
            }
        }
    }
}

/// The memory that a thread sees.
pub struct ThreadMemory(pub Tid);

impl Memory for ThreadMemory {
    fn read(&self, addr: u64, bytes: &mut [u8]) -> bool {
        let found = read(self.0, addr, bytes.len());
        bytes[..found.len()].copy_from_slice(&found);
        found.len() == bytes.len()
    }
}

/// The thread's stack, if it is still asleep at `sp`. It may not be, since we run behind it.
pub fn stack_of_sleeper(tid: Tid, sp: u64) -> Option<Vec<u8>> {
    let bytes = read(tid, sp, SAMPLE_STACK as usize);
    is_asleep_at(tid, sp).then_some(bytes)
}

pub fn is_asleep_at(tid: Tid, sp: u64) -> bool {
    sleeping_at(tid).is_some_and(|[now, _]| now == sp)
}

/// The stack pointer and the instruction pointer of a thread that is not running.
pub fn sleeping_at(tid: Tid) -> Option<[u64; 2]> {
    // The file ends with those two, or says "running".
    let state = std::fs::read_to_string(format!("/proc/{tid}/syscall")).ok()?;
    let mut words = state.split_whitespace().rev();
    let mut previous = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
    let (ip, sp) = (previous()?, previous()?);
    Some([sp, ip])
}
