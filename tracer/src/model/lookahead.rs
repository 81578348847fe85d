//! Holds events back until their meaning has arrived.
//!
//! An mmap is a stack only once a clone points into it, and the thread's name comes later still.
//! Events leave in order, each when it awaits nothing or its patience is spent. Patience is in trace
//! time, so a replay decides exactly as the live run did.

use std::collections::VecDeque;

use super::event::Event;
use crate::record::Nanos;

/// For what may never come, such as the end of a blocking call.
pub const BRIEFLY: Nanos = 100_000_000;
/// For what is sure to come soon, unless its thread is starved of CPU.
pub const PATIENTLY: Nanos = 2_000_000_000;
const CAPACITY: usize = 1 << 17;

/// An event's place in the stream.
#[derive(Clone, Copy, Debug)]
pub struct Ticket(u64);

#[derive(Default)]
pub struct Lookahead {
    events: VecDeque<Event>,
    released: u64,
}

impl Lookahead {
    #[inline]
    pub fn push(&mut self, event: Event) -> Ticket {
        self.events.push_back(event);
        Ticket(self.released + self.events.len() as u64 - 1)
    }

    /// The event, if it is still held.
    #[inline]
    pub fn held(&mut self, ticket: Ticket) -> Option<&mut Event> {
        self.events.get_mut(ticket.0.checked_sub(self.released)? as usize)
    }

    #[inline]
    pub fn release<E>(
        &mut self,
        now: Nanos,
        mut emit: impl FnMut(&Event) -> Result<(), E>,
    ) -> Result<(), E> {
        while let Some(event) = self.events.front() {
            if now.saturating_sub(event.ts) < event.patience() && self.events.len() < CAPACITY {
                break;
            }
            emit(event)?;
            self.events.pop_front();
            self.released += 1;
        }
        Ok(())
    }
}
