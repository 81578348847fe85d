//! The pieces of a program's memory that were captured at one entry or exit.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use tracer_ebpf::capture::{
    AREA_END_KEY, CALLER_KEY, Details, SnippetHeader, descriptor_key, details_key, inode_key,
    task_key,
};
use zerocopy::{FromBytes, IntoBytes};

/// Snippets in the layout of [`tracer_ebpf::capture`]. A malformed tail reads as not captured.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snippets<'a>(#[serde(serialize_with = "super::as_bytes")] pub &'a [u8]);

impl<'a> Snippets<'a> {
    pub fn iter(self) -> impl Iterator<Item = (u64, &'a [u8])> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let (header, tail) = SnippetHeader::read_from_prefix(rest).ok()?;
            let (bytes, after) = tail.split_at_checked(header.len.into())?;
            rest = after;
            Some((header.key, bytes))
        })
    }

    /// The snippets that are of the program's memory, with their addresses.
    pub fn memory(self) -> impl Iterator<Item = (u64, &'a [u8])> {
        self.iter().filter(|&(key, _)| key < descriptor_key(0))
    }

    /// The paths of the descriptors that were named, but for the working directory.
    pub fn descriptors(self) -> impl Iterator<Item = &'a [u8]> {
        let keys = descriptor_key(0)..=descriptor_key(i32::MAX);
        self.iter().filter(move |(key, _)| keys.contains(key)).map(|(_, path)| path)
    }

    /// The longest captured run that starts at `addr`.
    pub fn from(self, addr: u64) -> Option<&'a [u8]> {
        self.memory()
            .filter_map(|(start, bytes)| {
                bytes.get(usize::try_from(addr.checked_sub(start)?).ok()?..)
            })
            .filter(|bytes| !bytes.is_empty())
            .max_by_key(|bytes| bytes.len())
    }

    pub fn read<T: FromBytes>(self, addr: u64) -> Option<T> {
        T::read_from_prefix(self.from(addr)?).ok().map(|(value, _)| value)
    }

    /// The string at `addr` without its NUL, if all of it was captured.
    pub fn string(self, addr: u64) -> Option<&'a [u8]> {
        let bytes = self.from(addr)?;
        bytes.iter().position(|&byte| byte == 0).map(|end| &bytes[..end])
    }

    /// What `fd` refers to, as its link in `/proc/PID/fd` would say.
    pub fn descriptor(self, fd: i32) -> Option<&'a [u8]> {
        self.keyed(descriptor_key(fd))
    }

    pub fn inode(self, fd: i32) -> Option<u64> {
        u64::read_from_bytes(self.keyed(inode_key(fd))?).ok()
    }

    pub fn details(self, fd: i32) -> Option<Details> {
        Details::read_from_bytes(self.keyed(details_key(fd))?).ok()
    }

    /// The name of a thread or process that the call mentions, as `/proc` had it.
    pub fn task_name(self, id: super::Tid) -> Option<&'a [u8]> {
        self.keyed(task_key(id))
    }

    /// The address of the instruction after the call.
    pub fn caller(self) -> Option<u64> {
        u64::read_from_bytes(self.keyed(CALLER_KEY)?).ok()
    }

    /// Where the area that the call has mapped ends.
    pub fn area_end(self) -> Option<u64> {
        u64::read_from_bytes(self.keyed(AREA_END_KEY)?).ok()
    }

    fn keyed(self, wanted: u64) -> Option<&'a [u8]> {
        self.iter().find(|&(key, _)| key == wanted).map(|(_, bytes)| bytes)
    }
}

/// An owned [`Snippets`]. Most calls' snippets fit without an allocation.
#[derive(Clone, Debug, Default)]
pub struct SnippetBuf(SmallVec<[u8; 64]>);

impl SnippetBuf {
    pub fn push(&mut self, key: u64, bytes: &[u8]) {
        let len = u16::try_from(bytes.len()).unwrap_or(u16::MAX);
        self.0.extend_from_slice(SnippetHeader { key, len }.as_bytes());
        self.0.extend_from_slice(&bytes[..len.into()]);
    }

    /// Memory of any length, in as many snippets as it takes.
    pub fn push_memory(&mut self, addr: u64, bytes: &[u8]) {
        const MAX_SNIPPET_BYTES: usize = u16::MAX as usize;
        for (index, part) in bytes.chunks(MAX_SNIPPET_BYTES).enumerate() {
            self.push(addr.wrapping_add((index * MAX_SNIPPET_BYTES) as u64), part);
        }
    }

    pub fn view(&self) -> Snippets<'_> {
        Snippets(&self.0)
    }
}

impl From<Snippets<'_>> for SnippetBuf {
    fn from(memory: Snippets<'_>) -> Self {
        Self(SmallVec::from_slice(memory.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_inside_a_snippet_and_nothing_beyond() {
        let mut buf = SnippetBuf::default();
        buf.push(0x1000, b"ab\0cdef");
        buf.push(descriptor_key(3), b"/etc/hosts");
        let memory = buf.view();
        assert_eq!(memory.string(0x1000), Some(&b"ab"[..]));
        assert_eq!(memory.string(0x1003), None);
        assert_eq!(memory.read::<[u8; 4]>(0x1003), Some(*b"cdef"));
        assert_eq!(memory.read::<u64>(0x1000), None);
        assert_eq!(memory.descriptor(3), Some(&b"/etc/hosts"[..]));
        assert_eq!(memory.descriptor(4), None);
    }

    #[test]
    fn a_cut_snippet_is_not_captured() {
        let mut buf = SnippetBuf::default();
        buf.push(0x1000, b"abcd");
        let whole = buf.view().0;
        assert_eq!(Snippets(&whole[..whole.len() - 1]).from(0x1000), None);
    }
}
