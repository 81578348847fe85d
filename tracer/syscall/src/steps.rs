//! The steps of a plan as it is being made, and how they are made to fit.
//!
//! A call such as `ioctl` has a step for each of its operations, and a plan has room for few. So steps
//! that copy from the same place become one, which copies the most that any of them would, whenever
//! any of them would. Of `TCGETS` (0x5401) and `TCSETS` (0x5402), that makes a step for 0x5400 to 0x5403.

use tracer_ebpf::plan::{MAX_STEPS, Plan, RETURN_VALUE, Shape, Step, UNCOUNTED};

/// A step's condition: the bits of `arg` under `mask` equal `value`.
#[derive(Clone, Copy, Default)]
pub struct When {
    pub arg: u8,
    pub mask: u32,
    pub value: u32,
}

impl When {
    pub const ALWAYS: Self = Self { arg: 0, mask: 0, value: 0 };
    /// Holds if the call has succeeded. This is right only for calls whose results fit an int.
    pub const SUCCEEDED: Self = Self { arg: RETURN_VALUE, mask: 1 << 31, value: 0 };

    pub fn then(self, step: Step) -> Step {
        Step { when_arg: self.arg, when_mask: self.mask, when_value: self.value, ..step }
    }

    /// The narrowest condition that holds whenever that of either step does.
    fn covering(a: &Step, b: &Step) -> Self {
        if a.when_arg != b.when_arg {
            return Self::ALWAYS;
        }
        let mask = a.when_mask & b.when_mask & !(a.when_value ^ b.when_value);
        Self { arg: a.when_arg, mask, value: a.when_value & mask }
    }
}

#[derive(Default)]
pub struct Steps {
    pub entry: Vec<Step>,
    pub exit: Vec<Step>,
}

impl Steps {
    pub fn store(self, plan: &mut Plan) {
        plan.entry_steps = store(self.entry, &mut plan.entry);
        plan.exit_steps = store(self.exit, &mut plan.exit);
    }
}

fn store(mut steps: Vec<Step>, slots: &mut [Step; MAX_STEPS]) -> u8 {
    while steps.len() > MAX_STEPS && merge_closest(&mut steps) {}
    debug_assert!(steps.len() <= MAX_STEPS, "these do not fit a plan: {steps:#?}");
    steps.truncate(MAX_STEPS);
    slots[..steps.len()].copy_from_slice(&steps);
    steps.len() as u8
}

/// Adds a step unless another covers it. Two whose conditions differ in one bit become one.
pub fn add(steps: &mut Vec<Step>, step: Step) {
    let same_copy = |other: &Step| When::ALWAYS.then(*other) == When::ALWAYS.then(step);
    if steps.iter().any(|other| *other == step || (same_copy(other) && other.when_mask == 0)) {
        return;
    }
    let twin = steps.iter().position(|other| {
        Step { when_value: step.when_value, ..*other } == step
            && (other.when_value ^ step.when_value).is_power_of_two()
    });
    match twin {
        Some(index) => {
            let twin = steps.remove(index);
            add(steps, When::covering(&twin, &step).then(step));
        }
        None => steps.push(step),
    }
}

/// Merges the two steps whose conditions have most in common. Says whether any could be.
fn merge_closest(steps: &mut Vec<Step>) -> bool {
    let pairs = (0..steps.len()).flat_map(|later| (0..later).map(move |earlier| (earlier, later)));
    let merges = pairs.filter_map(|(a, b)| Some((a, b, merged(&steps[a], &steps[b])?)));
    let Some((a, b, step)) = merges.max_by_key(|(.., step)| step.when_mask.count_ones()) else {
        return false;
    };
    steps[a] = step;
    steps.remove(b);
    true
}

fn merged(a: &Step, b: &Step) -> Option<Step> {
    let is_struct = |step: &Step| matches!(step.shape, Shape::Fixed | Shape::Loose);
    let place = |step: &Step| (step.arg, step.address_field, step.offset);
    let (is_same_place, limit) = (place(a) == place(b), a.limit.max(b.limit));
    let step = if is_same_place && is_struct(a) && is_struct(b) {
        Step { shape: Shape::Loose, size: a.size.max(b.size), count_arg: UNCOUNTED, ..*a }
    } else if When::ALWAYS.then(Step { limit, ..*a }) == When::ALWAYS.then(Step { limit, ..*b }) {
        Step { limit, ..*a }
    } else {
        return None;
    };
    Some(When::covering(a, b).then(step))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn structs_at_different_offsets_stay_apart() {
        let at = |offset| Step { size: 8, offset, ..Step::default() };
        assert!(merged(&at(0), &at(0)).is_some() && merged(&at(0), &at(40)).is_none());
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(64))]

        #[test]
        fn whatever_a_step_would_copy_is_still_copied(
            wanted in prop::collection::vec((0..4096u32, 1..200u32), 0..60),
        ) {
            let mut steps = Steps::default();
            for &(value, size) in &wanted {
                let when = When { arg: 1, mask: u32::MAX, value };
                add(&mut steps.entry, when.then(Step { size, ..Step::default() }));
            }
            let mut plan = Plan::default();
            steps.store(&mut plan);
            for (value, size) in wanted {
                let covers = |it: &Step| value & it.when_mask == it.when_value && it.size >= size;
                prop_assert!(plan.entry[..plan.entry_steps.into()].iter().any(covers));
            }
        }
    }
}
