//! An inspection of a blocked thread, as it is kept with the call that it is true of.

use std::rc::Rc;
use std::sync::Arc;

use tracer_record::{Hold, Inspection, StackId};

use super::backtrace::Backtrace;
use super::snapshot::{Doing, Inspected};

pub struct KeptInspection {
    record: Inspection,
    stack: Option<Rc<Backtrace>>,
    /// One for each hold.
    hold_stacks: Vec<Option<Rc<Backtrace>>>,
    /// Every snapshot shares it.
    pub described: Arc<Inspected>,
}

impl KeptInspection {
    pub fn new(
        record: &Inspection,
        doing: Doing,
        backtrace: impl Fn(StackId) -> Option<Rc<Backtrace>>,
    ) -> Self {
        let stack = record.stack.and_then(&backtrace);
        let hold_stacks: Vec<_> = record.holds.iter().map(|hold| backtrace(hold.stack?)).collect();
        let own_frames = |stack: &Option<Rc<Backtrace>>| {
            stack.as_ref().map(|stack| stack.describe_culprit()).unwrap_or_default()
        };
        let holds = record.holds.iter().zip(&hold_stacks);
        let is_above_rayon = |held: &Rc<Backtrace>| {
            let frames = stack.as_ref().map_or(&[][..], |stack| &stack.frames);
            let inner = &frames[..frames.len().saturating_sub(held.frames.len())];
            inner.iter().any(|frame| frame.path().contains("rayon_core::"))
        };
        let described = Inspected {
            is_in_stolen_work: hold_stacks.iter().flatten().any(is_above_rayon),
            stack: own_frames(&stack),
            site: stack.as_ref().and_then(|stack| Some(stack.site()?.describe())),
            doing,
            holds: holds.map(|(hold, stack)| (hold.release, own_frames(stack))).collect(),
            task_holds: record.task_holds.clone(),
            gap: record.gap,
            is_rwlock_writer: record.is_rwlock_writer,
            is_forked: record.is_forked,
            pipe: record.pipe.clone(),
            file_lock: record.file_lock.clone(),
        };
        Self { record: record.clone(), stack, hold_stacks, described: Arc::new(described) }
    }

    /// The Record again, with the ids that its stacks have now.
    pub fn summarize(
        &self,
        id_of: impl Fn(Option<&Rc<Backtrace>>) -> Option<StackId>,
    ) -> Inspection {
        let holds = self.record.holds.iter().zip(&self.hold_stacks);
        Inspection {
            stack: id_of(self.stack.as_ref()),
            holds: holds
                .map(|(hold, stack)| Hold { stack: id_of(stack.as_ref()), ..*hold })
                .collect(),
            ..self.record.clone()
        }
    }
}
