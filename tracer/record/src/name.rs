//! A thread's name as the kernel keeps it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::escape::Escaped;

/// Up to 15 arbitrary bytes. `Display` escapes whatever is not printable text.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Name([u8; 16]);

impl Name {
    /// Takes `bytes` up to a NUL or the kernel's limit.
    pub fn new(bytes: &[u8]) -> Self {
        let mut name = [0; 16];
        for (to, &byte) in name[..15].iter_mut().zip(bytes.iter().take_while(|&&byte| byte != 0)) {
            *to = byte;
        }
        Self(name)
    }

    pub fn as_bytes(&self) -> &[u8] {
        let len = self.0.iter().position(|&byte| byte == 0).unwrap_or(self.0.len());
        &self.0[..len]
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Escaped(self.as_bytes()).fmt(f)
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{self}\"")
    }
}
