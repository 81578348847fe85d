//! The part of a call that may be shown to anyone: the registers that it uses, and the memory that
//! its row of the table marks as [`Public`].

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use tracer_ebpf::capture::{AREA_END_KEY, CALLER_KEY, descriptor_key, details_key, inode_key};
use tracer_record::{SnippetBuf, Snippets, Sysno, Tampering};

use super::arg::{Arg, Flow, Format, Public};
use super::errno::{Outcome, outcome};
use super::{Call, Decoded, Style, futex, nr, table};
use crate::abi::Abi;

/// Clears the registers that a call does not use, since they hold whatever the program last computed.
///
/// Which registers count depends on the others, as `open`'s mode does on its flags, and an int uses
/// only half of one. The decoder knows all that. So a register, or its upper half, is kept only if
/// the text of the call would differ without it.
#[derive(Default)]
pub struct RegisterFilter {
    whole: Decoded,
    trial: Decoded,
}

impl RegisterFilter {
    pub fn used(&mut self, nr: Sysno, mut args: [u64; 6]) -> [u64; 6] {
        let Some(row) = table::find(nr) else { return [0; 6] };
        // The decoder shows every register of an operation that it does not know.
        if !row.cases.forms.is_empty() && row.case_for(&args).is_none() {
            args[usize::from(row.cases.arg) + 1..].fill(0);
        }
        let decode = |decoded: &mut Decoded, args| {
            let (entry, tampering) = (Snippets::default(), Tampering::default());
            let call = Call { nr, args, entry, exit: Some((0, entry)), tampering };
            decoded.fill(&call, Style::default());
        };
        decode(&mut self.whole, args);
        for index in 0..args.len() {
            for mask in [u64::from(u32::MAX), 0] {
                let mut trial = args;
                trial[index] &= mask;
                if trial == args {
                    continue;
                }
                decode(&mut self.trial, trial);
                if self.trial.arg_text() != self.whole.arg_text() {
                    break;
                }
                args = trial;
            }
        }
        args
    }
}

/// What a call has returned. `rt_sigreturn` returns whatever the interrupted code had in that register.
pub fn public_result(nr: Sysno, ret: i64) -> i64 {
    match outcome(ret) {
        Outcome::Value(_) if nr == nr::RT_SIGRETURN => 0,
        _ => ret,
    }
}

/// A word by which a program recognises an event or an operation. One that is neither a small number
/// nor an address may hold leftover bytes. It becomes another word, which is as good for matching.
pub fn public_token(token: u64) -> u64 {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    if matches!(token >> 48, 0 | 0xffff) { token } else { HASHER.hash_one(token) }
}

/// The entry or the exit of a call, whose public memory is to be kept.
pub struct CallEnd<'a> {
    pub abi: &'a Abi,
    pub nr: Sysno,
    pub args: [u64; 6],
    pub memory: Snippets<'a>,
    /// At an exit: the result, and what was kept of the entry.
    pub exit: Option<(i64, Snippets<'a>)>,
}

impl CallEnd<'_> {
    pub fn public_memory(&self) -> SnippetBuf {
        let mut kept = SnippetBuf::default();
        for (key, bytes) in self.memory.iter().filter(|&(key, _)| is_from_the_kernel(key)) {
            kept.push(key, bytes);
        }
        let Some(row) = table::find(self.nr) else { return kept };
        let succeeded = matches!(self.exit.map(|(ret, _)| outcome(ret)), Some(Outcome::Value(_)));
        for (kind, &value) in row.form_for(&self.args).args.iter().zip(&self.args) {
            // Until the kernel has filled an output in, it holds whatever was there before.
            if kind.flow != Flow::Out || succeeded {
                self.keep(kind, value, &mut kept);
            }
        }
        kept
    }

    /// Keeps the bytes around a futex word, which tell which kind of lock it is. They are also the data
    /// that it guards.
    pub fn keep_lock_words(&self, kept: &mut SnippetBuf) {
        let word = self.args[0];
        let is_near = |key| key == word || key == word.wrapping_sub(futex::BYTES_BELOW.into());
        if self.nr == nr::FUTEX && self.exit.is_none() {
            for (key, bytes) in self.memory.memory().filter(|&(key, _)| is_near(key)) {
                kept.push(key, bytes);
            }
        }
    }

    fn keep(&self, kind: &Arg, value: u64, kept: &mut SnippetBuf) -> Option<()> {
        let addr = match kind.public {
            Public::Nothing => return None,
            Public::StringAt(arg) => self.args[usize::from(arg)],
            _ => value,
        };
        let captured = self.memory.memory().filter(|&(key, _)| key == addr);
        let (_, captured) = captured.max_by_key(|(_, bytes)| bytes.len())?;
        let mut bytes = captured.to_vec();
        // A step that serves several operations copies as much as the largest needs.
        match kind.format {
            Format::Struct(size, _) => bytes.truncate(size.into()),
            Format::Boxed(size, _) => bytes.truncate(size.into()),
            _ => {}
        }
        match kind.public {
            Public::Nothing => return None,
            Public::String | Public::StringAt(_) => {
                bytes.truncate(memchr::memchr(0, &bytes).map_or(bytes.len(), |nul| nul + 1));
            }
            Public::Numbers => {}
            Public::FirstBytes(len) => bytes.truncate(len.into()),
            Public::NumbersIfAny => self.exit.filter(|&(ret, _)| ret > 0).map(drop)?,
            Public::Padded { size, hole: (from, to) } => {
                for element in bytes.chunks_mut(size.into()) {
                    clear(element, from.into(), to.into());
                }
            }
            Public::PollEntries => {
                // Only a call that has succeeded has set `revents`.
                if self.exit.is_none_or(|(ret, _)| ret < 0) {
                    bytes.chunks_mut(8).for_each(|entry| clear(entry, 6, 8));
                }
            }
            Public::EpollEvents => {
                let size = usize::from(self.abi.epoll_event_bytes);
                bytes.truncate(bytes.len() / size * size);
                for event in bytes.chunks_exact_mut(size) {
                    clear(event, 4, size - 8);
                    let token = event.last_chunk_mut()?;
                    *token = public_token(u64::from_ne_bytes(*token)).to_ne_bytes();
                }
            }
            Public::SocketAddress { length_arg } => {
                if let Some((_, entry)) = self.exit.filter(|_| kind.flow == Flow::Out) {
                    // The kernel reports the whole length of an address that did not fit.
                    let room: u32 = entry.read(self.args[usize::from(length_arg)])?;
                    bytes.truncate(room as usize);
                }
                clear_around_address(&mut bytes)?;
            }
        }
        kept.push(addr, &bytes);
        Some(())
    }
}

/// Whether the snippet is something that the kernel told of a descriptor or a mapping.
fn is_from_the_kernel(key: u64) -> bool {
    let fd = key as i32;
    [descriptor_key(fd), inode_key(fd), details_key(fd), AREA_END_KEY, CALLER_KEY].contains(&key)
}

/// Clears what follows a socket address, since a program passes a larger struct and need not have
/// cleared the rest. Returns `None` for a family whose addresses we cannot tell from that rest.
fn clear_around_address(address: &mut [u8]) -> Option<()> {
    let (family, rest) = address.split_first_chunk()?;
    let end = match (u16::from_ne_bytes(*family).into(), rest) {
        (libc::AF_INET, _) => 8,
        (libc::AF_INET6, _) => 28,
        (libc::AF_NETLINK, _) => {
            clear(address, 2, 4);
            12
        }
        (libc::AF_UNIX, []) => 2,
        // An abstract name begins with a NUL, and a path ends with one.
        (libc::AF_UNIX, [_, name @ ..]) => 3 + memchr::memchr(0, name).unwrap_or(name.len()),
        _ => return None,
    };
    clear(address, end, usize::MAX);
    Some(())
}

fn clear(bytes: &mut [u8], from: usize, to: usize) {
    let to = to.min(bytes.len());
    bytes[from.min(to)..to].fill(0);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::abi::HOST;

    const MARK: u64 = u64::from_ne_bytes(*b"LEFTOVER");

    #[test]
    fn registers_that_a_call_does_not_use_are_cleared() {
        let used = |nr, args| RegisterFilter::default().used(nr, args);
        let int = |value: u64| MARK << 32 | value;
        assert_eq!(
            used(nr::FUTEX, [0x7f00_0000_1000, int(129), int(1), MARK, MARK, MARK]),
            [0x7f00_0000_1000, 129, 1, 0, 0, 0]
        );
        assert_eq!(used(nr::OPENAT, [int(3), 0x1000, 0, MARK, 0, 0]), [3, 0x1000, 0, 0, 0, 0]);
        assert_eq!(used(nr::OPENAT, [3, 0x1000, 0o100, 0o600, 0, 0])[3], 0o600);
        assert_eq!(
            used(crate::number("ioctl"), [3, 0xae80, MARK, 0, 0, 0]),
            [3, 0xae80, 0, 0, 0, 0]
        );
        assert_eq!(used(nr::ARCH_PRCTL, [0x1002, 0x7f00, 0, 0, 0, 0])[1], 0x7f00);
        assert_eq!(used(Sysno::Native(9999), [MARK; 6]), [0; 6]);
        assert_eq!(used(Sysno::Compat(4), [MARK; 6]), [0; 6]);
    }

    #[test]
    fn an_address_that_did_not_fit_ends_with_its_buffer() {
        let (mut entry, mut exit) = (SnippetBuf::default(), SnippetBuf::default());
        entry.push(0x2000, &6u32.to_ne_bytes());
        exit.push(0x1000, b"\x01\0/runLEFTOVER");
        let args = [3, 0x1000, 0x2000, 0, 0, 0];
        let (memory, exit) = (exit.view(), Some((0, entry.view())));
        let kept = CallEnd { abi: &HOST, nr: nr::GETSOCKNAME, args, memory, exit }.public_memory();
        assert_eq!(kept.view().from(0x1000), Some(&b"\x01\0/run"[..]));
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(64))]

        #[test]
        fn nothing_past_the_end_of_an_address_is_kept(family in 0..50u16, len in 0..128usize) {
            let address = [&family.to_ne_bytes()[..], b"/a\0bcd", &[0; 20], &[b'X'; 100]].concat();
            let mut memory = SnippetBuf::default();
            memory.push(0x1000, &address[..len]);
            let args = [3, 0x1000, len as u64, 0, 0, 0];
            let call = CallEnd { abi: &HOST, nr: nr::BIND, args, memory: memory.view(), exit: None };
            prop_assert!(!call.public_memory().view().from(0x1000).unwrap_or_default().contains(&b'X'));
        }
    }
}
