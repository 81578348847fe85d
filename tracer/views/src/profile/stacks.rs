//! Adds up the weight of each distinct stack.

use std::rc::Rc;

use anyhow::Result;
use rustc_hash::FxHashMap;
use tracer_analysis::model::{Activity, Backtrace, Event, View, WeighedStack};

use super::{Grouping, Weight, thread_name};

/// Past this many, a new stack's weight goes to [`Stacks::dropped`].
const MAX_STACKS: usize = 1 << 17;

#[derive(Default)]
pub struct Stacks {
    pub(super) weight: Weight,
    grouping: Grouping,
    /// The rows, in the order in which they were first seen.
    pub(super) rows: Vec<Row>,
    /// A row keeps its backtrace alive, so no other can have that address.
    index: FxHashMap<(String, *const Backtrace, Activity), usize>,
    /// The weight of the stacks for which there was no room.
    pub dropped: u64,
}

pub(super) struct Row {
    /// The thread's name, or the task or future that stands in its place.
    pub thread: String,
    pub stack: Rc<Backtrace>,
    /// What stands on top of the stack.
    pub leaf: Option<String>,
    pub amount: u64,
}

impl Stacks {
    pub fn new(weight: Weight, grouping: Grouping) -> Self {
        Self { weight, grouping, ..Self::default() }
    }

    /// Adds the stacks of a weight that no event has.
    pub fn add_totals(&mut self, stacks: Vec<WeighedStack>) {
        let row = |WeighedStack { root, leaf, stack, amount }| Row {
            thread: root,
            stack,
            leaf: Some(leaf),
            amount,
        };
        self.rows.extend(stacks.into_iter().map(row));
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }
}

impl View for Stacks {
    fn event(&mut self, event: &Event) -> Result<()> {
        let Some((who, stack, spent)) = self.weight.of(event) else { return Ok(()) };
        let root = self.grouping.root(who).unwrap_or_else(|| thread_name(who));
        let key = (root, Rc::as_ptr(stack), spent.activity);
        if let Some(&index) = self.index.get(&key) {
            self.rows[index].amount = self.rows[index].amount.saturating_add(spent.amount);
        } else if self.rows.len() < MAX_STACKS {
            self.rows.push(Row {
                thread: key.0.clone(),
                stack: stack.clone(),
                leaf: spent.activity.leaf(),
                amount: spent.amount,
            });
            self.index.insert(key, self.rows.len() - 1);
        } else {
            self.dropped = self.dropped.saturating_add(spent.amount);
        }
        Ok(())
    }
}
