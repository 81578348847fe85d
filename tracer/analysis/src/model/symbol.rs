//! The frames at one address, from what was read of it and what was inferred.

use std::rc::Rc;

use tracer_record::code_names::{closures_in, is_system_library};
use tracer_record::{Inferred, SourceFrame};

use super::author::Author;
use super::frame::Frame;

/// An address in a module.
pub struct Place<'a> {
    pub module: Option<&'a Rc<str>>,
    pub dependencies: &'a [String],
    pub offset: u64,
}

impl Place<'_> {
    /// Innermost first. `names` is as a [`Fact::Symbol`](tracer_record::Fact::Symbol) has them.
    pub fn frames(&self, names: &[SourceFrame], inferred: Option<&Inferred>) -> Vec<Rc<Frame>> {
        let Some((holder, inlined)) = names.split_last() else { return Vec::new() };
        let holder = self.holder(holder, inferred);
        let read = inlined.iter().cloned().map(Frame::named);
        let inferred =
            inferred.into_iter().flat_map(|it| &it.inlined).cloned().map(Frame::inferred);
        // The name of a function of the program's own says more than the nearest panic in it.
        let is_named_own = holder.function.is_some() && holder.author == Author::OwnCrate;
        let inferred = inferred.filter(|frame| frame.function.is_some() || !is_named_own);

        let function_start = holder.function_start;
        let mut frames = vec![Rc::new(holder)];
        for frame in inferred.chain(read).rev() {
            let is_enclosing = |outer: &&Rc<Frame>| {
                outer.author == Author::OwnCrate
                    && outer.function.is_some()
                    && !outer.is_anonymous()
            };
            let within = frames.iter().rfind(is_enclosing).filter(|_| frame.is_anonymous());
            let within = within.map(|outer| outer.name().into());
            frames.push(Rc::new(self.complete(Frame {
                inlined: true,
                function_start,
                within,
                ..frame
            })));
        }
        frames.reverse();
        frames
    }

    pub fn nameless(&self) -> Rc<Frame> {
        Rc::new(self.complete(Frame::default()))
    }

    fn holder(&self, name: &SourceFrame, inferred: Option<&Inferred>) -> Frame {
        if name.function.is_none() {
            // The nameless code of a library that came with the machine reads better as one function.
            let is_apart = !self.module.is_some_and(|module| is_system_library(module));
            let function_start = inferred.map(|it| it.function_start).filter(|_| is_apart);
            let labelled = inferred.and_then(|it| it.holder.clone()).map(Frame::inferred);
            let frame = labelled.unwrap_or_else(|| Frame::named(name.clone()));
            return self.complete(Frame { function_start, ..frame });
        }
        let holder = self.complete(Frame::named(name.clone()));
        if holder.is_own() || holder.line.is_some() {
            return holder;
        }
        // Under v0 mangling a symbol spells the closures that it was made for.
        let spelt = closures_in(holder.path()).map(String::from);
        let owner = inferred.and_then(|it| it.closure_of.as_ref());
        let closures = spelt.chain(owner.map(|owner| format!("{owner}::{{closure}}")));
        let mut closures = closures.map(|closure| {
            let name = SourceFrame { function: Some(closure), ..SourceFrame::default() };
            self.complete(Frame { inlined: true, is_inferred: true, ..Frame::named(name) })
        });
        let closure = closures.find(|frame| frame.author == Author::OwnCrate).map(Rc::new);
        drop(closures);
        Frame { closure, ..holder }
    }

    fn complete(&self, frame: Frame) -> Frame {
        Frame { module: self.module.cloned(), offset: self.offset, ..frame }
            .completed(self.dependencies)
    }
}
