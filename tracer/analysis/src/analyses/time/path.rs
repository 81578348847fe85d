//! The steps that have led up to a moment.
//!
//! A critical path is usually found by walking back from the end, which takes the whole trace in memory.
//! Here each thread and task carries the path that leads to its own present, and hands it to whoever it
//! wakes. So a path is a list that is shared from its newest piece back, and costs nothing to copy. Old
//! pieces are added up into a few [`Sum`]s, which bounds its size.

use std::rc::Rc;

use tracer_record::Tid;

use super::Leg;
use super::step::{Step, Wait};
use super::sum::Sum;
use crate::analyses::prelude::*;

/// The old pieces of a path become about this many sums. A path that is cut within a sum takes a share of
/// each of that sum's steps.
const SUMS: u64 = 6;

#[derive(Clone)]
pub struct Path {
    pub start: Nanos,
    pub end: Nanos,
    newest: Option<Rc<Link>>,
    len: usize,
}

struct Link {
    piece: Piece,
    earlier: Option<Rc<Link>>,
}

#[derive(Clone)]
pub struct Piece {
    pub from: Nanos,
    pub to: Nanos,
    pub by: Option<Party>,
    pub spent: Spent,
}

/// Whose time a piece is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Party {
    Thread(Tid),
    Task(tracer_record::Pid, tracer_record::TaskId),
}

#[derive(Clone)]
pub enum Spent {
    /// On a CPU, with the timer's sample that has come at the end of it.
    Running(Option<Rc<CpuSample>>),
    /// No switch was seen. Only samples can tell how much of it was on a CPU.
    Unseen(Option<Rc<CpuSample>>),
    Waiting(Rc<Wait>),
    Sum(Rc<Sum>),
}

pub struct CpuSample {
    pub step: Step,
    pub stack: Rc<Backtrace>,
    pub time: Nanos,
}

impl Path {
    pub fn beginning_at(ts: Nanos) -> Self {
        Self { start: ts, end: ts, newest: None, len: 0 }
    }

    /// The newest first.
    pub fn pieces(&self) -> impl Iterator<Item = &Piece> {
        std::iter::successors(self.newest.as_deref(), |link| link.earlier.as_deref())
            .map(|link| &link.piece)
    }

    /// Adds the time from its end until `to`.
    #[inline]
    pub fn extend(&mut self, to: Nanos, by: Option<Party>, spent: Spent) {
        if to <= self.end {
            return;
        }
        match self.newest.as_mut().and_then(Rc::get_mut) {
            Some(Link { piece, .. }) if piece.by == by && piece.spent.goes_on_as(&spent) => {
                (piece.to, piece.spent, self.end) = (to, spent, to);
            }
            _ => self.push(Piece { from: self.end, to, by, spent }),
        }
    }

    fn push(&mut self, piece: Piece) {
        (self.end, self.len) = (piece.to, self.len + 1);
        self.newest = Some(Rc::new(Link { piece, earlier: self.newest.take() }));
    }

    /// From `since` on, or from where `other` starts, this path becomes that one.
    pub fn follow(&mut self, other: &Self, since: Nanos) {
        match since.max(other.start) {
            since if since <= self.start && since == other.start => self.clone_from(other),
            since => self.follow_but(other, since, |_| None),
        }
    }

    /// The same, but that any wait for which `replace` has another is given that.
    pub fn follow_but(
        &mut self,
        other: &Self,
        since: Nanos,
        replace: impl Fn(&Wait) -> Option<Rc<Wait>>,
    ) {
        let since = since.max(other.start);
        self.cut(since);
        self.extend(since, None, Spent::Unseen(None));
        let since = self.end;
        let later: Vec<_> = other.pieces().take_while(|piece| piece.to > since).collect();
        for piece in later.into_iter().rev() {
            let spent = match &piece.spent {
                Spent::Waiting(wait) if let Some(other) = replace(wait) => Spent::Waiting(other),
                spent => spent.clone(),
            };
            self.push(Piece { from: piece.from.max(since), spent, ..*piece });
        }
    }

    /// Each piece as a leg of its own, in order of time. Neighbours that read alike are one.
    pub fn legs(&self) -> Vec<Leg> {
        let mut legs: Vec<Leg> = Vec::new();
        for piece in Vec::from_iter(self.pieces()).into_iter().rev() {
            for leg in Sum::of(piece.clone()).legs() {
                match legs.last_mut().filter(|last| {
                    (last.by, last.step.doing, &last.step.on)
                        == (leg.by, leg.step.doing, &leg.step.on)
                }) {
                    Some(last) => {
                        (last.to_ns, last.step.time_ns) = (leg.to_ns, leg.to_ns - last.from_ns)
                    }
                    None => legs.push(leg),
                }
            }
        }
        legs
    }

    /// Drops what comes after `ts`.
    fn cut(&mut self, ts: Nanos) {
        while let Some(link) = self.newest.take_if(|link| link.piece.to > ts) {
            (self.newest, self.end, self.len) =
                (link.earlier.clone(), link.piece.from, self.len - 1);
            if link.piece.from < ts {
                self.push(Piece { to: ts, ..link.piece.clone() });
            }
        }
    }

    /// Once it has twice `kept` pieces, all but that many are added up.
    #[inline]
    pub fn bound(&mut self, kept: usize) {
        if self.len >= 2 * kept {
            self.add_up_all_but(kept);
        }
    }

    fn add_up_all_but(&mut self, kept: usize) {
        let mut old: Vec<_> = self.pieces().cloned().collect();
        let recent: Vec<_> = old.drain(..kept).collect();
        let width = old[0].to.saturating_sub(self.start) / SUMS;
        *self = Self::beginning_at(self.start);
        while let Some(first) = old.pop() {
            let from = first.from;
            let fits = |next: &mut Piece| next.to - from <= width.max(1);
            let Some(second) = old.pop_if(fits) else {
                self.push(first);
                continue;
            };
            let mut sum = Sum::of(first);
            sum.add(&second);
            while let Some(next) = old.pop_if(fits) {
                sum.add(&next);
            }
            self.push(Piece { from, to: sum.to, by: None, spent: Spent::Sum(sum.into()) });
        }
        recent.into_iter().rev().for_each(|piece| self.push(piece));
    }

    /// The sum of its part from `since` on.
    pub fn sum(&self, since: Nanos) -> Sum {
        let pieces: Vec<_> = self.pieces().take_while(|piece| piece.to > since).collect();
        let mut sum = Sum::beginning_at(since);
        let lead = Piece { from: since, to: self.start, by: None, spent: Spent::Unseen(None) };
        for piece in std::iter::once(&lead).chain(pieces.into_iter().rev()) {
            if piece.to > since {
                sum.add(&Piece { from: piece.from.max(since), ..piece.clone() });
            }
        }
        sum
    }
}

impl Spent {
    #[inline]
    fn goes_on_as(&self, next: &Self) -> bool {
        match (self, next) {
            (Self::Running(None), Self::Running(_)) | (Self::Unseen(None), Self::Unseen(_)) => true,
            (Self::Waiting(one), Self::Waiting(other)) => Rc::ptr_eq(one, other),
            _ => false,
        }
    }
}

/// A long list is dropped link by link, since recursion could overflow the stack.
impl Drop for Link {
    fn drop(&mut self) {
        let mut earlier = self.earlier.take();
        while let Some(mut link) = earlier.and_then(Rc::into_inner) {
            earlier = link.earlier.take();
        }
    }
}
