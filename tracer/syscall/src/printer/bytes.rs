//! The fields of a captured struct.

use zerocopy::FromBytes;

/// A field past the end reads as zero, as it does for the kernel when a struct is short.
#[derive(Clone, Copy)]
pub struct Bytes<'a>(pub &'a [u8]);

impl<'a> Bytes<'a> {
    pub fn skip(self, offset: usize) -> Self {
        Self(self.0.get(offset..).unwrap_or_default())
    }

    pub fn take(self, len: usize) -> Self {
        Self(&self.0[..len.min(self.0.len())])
    }

    pub fn at<T: FromBytes>(self, offset: usize) -> T {
        T::read_from_prefix(self.skip(offset).0)
            .map_or_else(|_| T::new_zeroed(), |(field, _)| field)
    }

    /// The leading 64-bit fields.
    pub fn words<const N: usize>(self) -> [u64; N] {
        std::array::from_fn(|index| self.u64(index * 8))
    }

    /// The bytes as one number, with the least significant first.
    pub fn uint(self) -> u64 {
        self.0.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
    }

    /// The first `len` bytes, with zeros for any that are missing.
    pub fn padded(self, len: usize) -> Vec<u8> {
        let mut bytes = self.take(len).0.to_vec();
        bytes.resize(len, 0);
        bytes
    }

    pub fn u16(self, offset: usize) -> u16 {
        self.at(offset)
    }

    pub fn u32(self, offset: usize) -> u32 {
        self.at(offset)
    }

    pub fn i32(self, offset: usize) -> i32 {
        self.at(offset)
    }

    pub fn u64(self, offset: usize) -> u64 {
        self.at(offset)
    }

    pub fn i64(self, offset: usize) -> i64 {
        self.at(offset)
    }

    /// The positions of the bits that are set.
    pub fn ones(self) -> impl Iterator<Item = usize> + use<'a> {
        (0..self.0.len() * 8).filter(move |bit| self.0[bit / 8] >> (bit % 8) & 1 != 0)
    }

    pub fn is_zero(self) -> bool {
        self.0.iter().all(|&byte| byte == 0)
    }

    pub fn until_nul(self) -> &'a [u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}
