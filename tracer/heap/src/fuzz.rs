//! A process made of given words, for tests and fuzzers.

use zerocopy::IntoBytes;

use crate::{Area, AreaKind, Memo, Memory, Process, Thread, take_census};

/// It is aligned as every allocator's largest unit is.
pub const BASE: u64 = 0x7f00_0000_0000;
/// Its statics come last.
pub const STATIC_WORDS: usize = 512;

pub struct Words(pub Vec<u64>);

impl Memory for Words {
    fn read(&self, addr: u64, bytes: &mut [u8]) {
        bytes.copy_from_slice(&self.0.as_bytes()[(addr - BASE) as usize..][..bytes.len()]);
    }
}

impl Words {
    pub fn process(&self, kind: AreaKind) -> Process<'_> {
        let end = BASE + 8 * self.0.len() as u64;
        let statics = end - 8 * STATIC_WORDS as u64;
        Process {
            memory: self,
            areas: vec![
                Area { range: BASE..statics, kind },
                Area { range: statics..end, kind: AreaKind::Statics },
            ],
            resident: Vec::from_iter(Some(BASE..end)),
            threads: vec![Thread { tid: 1, sp: 0, is_asleep: true }],
            thread_local_bytes: 64,
            task_vtables: [(BASE, "task".into())].into_iter().collect(),
        }
    }
}

/// Each eight bytes set one word: to a pointer, to a small number, or to any bits.
pub fn census(bytes: &[u8]) {
    let mut words = Words(vec![0; (5 << 20) / 8]);
    let (len, mut at) = (words.0.len(), 0);
    for &[how, near, far, a, b, c, d, e] in bytes.as_chunks().0 {
        at = (at + usize::from(near) + (usize::from(far) << 12) * usize::from(how >> 7)) % len;
        let value = u64::from_le_bytes([a, b, c, d, e, 0, 0, 0]);
        words.0[at] = match how % 4 {
            0 => BASE + value % (8 * len as u64),
            1 => value % 4096,
            2 => value << (how % 64),
            _ => (BASE + value % (8 * len as u64)) | u64::from(e) << 48,
        };
    }
    for kind in [AreaKind::Break, AreaKind::Anonymous] {
        let (process, mut memo) = (words.process(kind), Memo::default());
        for census in [(); 2].map(|()| take_census(&process, &mut memo)).into_iter().flatten() {
            let owned: u64 = census.owners.iter().map(|owner| owner.bytes).sum();
            assert!(owned <= census.total(|arena| arena.live_bytes), "{census:?}");
        }
    }
}
