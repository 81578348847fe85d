//! `-ff`: a view for each thread, such as a file of its own.

use std::collections::hash_map::Entry;

use anyhow::Result;
use rustc_hash::FxHashMap;
use tracer_analysis::model::{Event, View, What};
use tracer_record::Tid;

pub struct PerThread<F> {
    /// Makes a thread's view. It is called again if the id is seen after its thread's end.
    open: F,
    views: FxHashMap<Tid, Box<dyn View>>,
    /// What every view has to be told first.
    begin: Option<Event>,
}

impl<F: FnMut(Tid) -> Result<Box<dyn View>>> PerThread<F> {
    pub fn new(open: F) -> Self {
        Self { open, views: FxHashMap::default(), begin: None }
    }
}

impl<F: FnMut(Tid) -> Result<Box<dyn View>>> View for PerThread<F> {
    fn event(&mut self, event: &Event) -> Result<()> {
        let Some(who) = &event.who else {
            if let What::Begin(_) = event.what {
                self.begin = Some(event.clone());
            }
            return self.views.values_mut().try_for_each(|view| view.event(event));
        };
        let view = match self.views.entry(who.tid) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let view = entry.insert((self.open)(who.tid)?);
                self.begin.iter().try_for_each(|begin| view.event(begin))?;
                view
            }
        };
        view.event(event)?;
        // A program may run through more threads than we may have files open.
        let is_last = matches!(
            event.what,
            What::End { .. } | What::SwitchOut { reason: tracer_record::SwitchReason::Exited, .. }
        );
        if is_last {
            view.flush()?;
            self.views.remove(&who.tid);
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.views.values_mut().try_for_each(|view| view.flush())
    }
}
