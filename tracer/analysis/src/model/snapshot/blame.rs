//! Amounts that samples have put down to a function, as findings need them.

use tracer_record::Nanos;

use super::FrameSnapshot;

/// A function that samples have found behind `amount` out of `total`.
#[derive(Clone, Debug)]
pub struct Culprit {
    pub name: String,
    /// Whether `name` is a function's. Otherwise it is that of a module.
    pub is_named: bool,
    /// Whether it is the program's own. Otherwise it is a library's, with no own code on the stack.
    pub is_own: bool,
    pub amount: u64,
    pub total: u64,
    /// The stack of one of its samples.
    pub stack: Vec<FrameSnapshot>,
}

#[derive(Clone, Debug, Default)]
pub struct Leak {
    pub rise: Option<Rise>,
    /// Who has gained most during the rise, or with none, who holds most.
    pub culprit: Option<Culprit>,
}

/// A level has risen steadily `from` one figure `to` another, after some warm-up from `start`.
#[derive(Clone, Copy, Debug)]
pub struct Rise {
    pub start: u64,
    pub from: u64,
    pub to: u64,
    pub began: Nanos,
    pub ended: Nanos,
}

impl Rise {
    pub fn gain(self) -> u64 {
        self.to - self.from
    }

    pub fn time(self) -> Nanos {
        self.ended.saturating_sub(self.began)
    }

    pub fn per_second(self) -> u64 {
        scaled(self.gain(), 1_000_000_000, self.time())
    }

    /// How long it takes to gain this much more.
    pub fn time_for(self, more: u64) -> Nanos {
        scaled(more, self.time(), self.gain())
    }
}

fn scaled(value: u64, numerator: u64, denominator: u64) -> u64 {
    (u128::from(value) * u128::from(numerator) / u128::from(denominator.max(1)))
        .try_into()
        .unwrap_or(u64::MAX)
}
