//! The arithmetic flags, each known or not, and the conditions that test them.

use iced_x86::ConditionCode;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flags {
    pub carry: Option<bool>,
    pub zero: Option<bool>,
    pub sign: Option<bool>,
    pub overflow: Option<bool>,
}

impl Flags {
    /// The flags that a result of `bits` bits decides by itself.
    pub fn of(result: u64, bits: u32) -> Self {
        let top_aligned = result << (64 - bits);
        Self {
            zero: Some(top_aligned == 0),
            sign: Some((top_aligned as i64) < 0),
            ..Self::default()
        }
    }

    pub fn with(self, carry: bool, overflow: bool) -> Self {
        Self { carry: Some(carry), overflow: Some(overflow), ..self }
    }

    /// Parity is only tested after comparing floats, and so is never known.
    pub fn holds(self, condition: ConditionCode) -> Option<bool> {
        use ConditionCode::*;
        let is_less = || Some(self.sign? != self.overflow?);
        Some(match condition {
            o => self.overflow?,
            no => !self.overflow?,
            b => self.carry?,
            ae => !self.carry?,
            e => self.zero?,
            ne => !self.zero?,
            be => self.carry? || self.zero?,
            a => !self.carry? && !self.zero?,
            s => self.sign?,
            ns => !self.sign?,
            l => is_less()?,
            ge => !is_less()?,
            le => self.zero? || is_less()?,
            g => !self.zero? && !is_less()?,
            p | np | None => return Option::None,
        })
    }
}
