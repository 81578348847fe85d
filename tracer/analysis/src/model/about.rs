//! The thing that an event concerns, from which it gets its role and its note.

use std::rc::Rc;

use tracer_record::Sysno;

use super::locks::label::FutexLabel;
use super::memory::region::{Operation, Place};
use super::spawn::Spawn;

#[derive(Clone, Debug, Default)]
pub enum About {
    #[default]
    Nothing,
    Memory(Operation, Place),
    /// A wait, or the switch or wake-up that it causes.
    Wait(FutexLabel),
    Wake(FutexLabel),
    Spawn(Rc<Spawn>),
    /// A switch or wake-up in a call that is no futex wait.
    Call(Sysno),
}
