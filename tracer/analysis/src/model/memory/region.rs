//! A stretch of address space with one purpose, over one span of time.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::rc::Rc;

use tracer_record::Nanos;

use crate::model::hold::{LONG_HOLD, SHORT_HOLD};
use crate::model::role::Role;
use crate::model::thread::Thread;

/// How the kernel's name for a segment of System V shared memory begins.
pub const SYSTEM_V_PATH: &[u8] = b"/SYSV";

/// Regions do not change. New evidence, or a new owner, makes a new one.
#[derive(Debug)]
pub struct Region {
    pub purpose: Purpose,
    /// All of it as it was made, with its guard.
    pub block: Range<u64>,
    /// The inaccessible low end of a stack.
    pub guard: Option<Range<u64>>,
    pub owner: Option<Rc<Thread>>,
    /// What it turned out to be. Events from before the evidence follow this to their role.
    pub(super) became: OnceCell<Rc<Region>>,
}

#[derive(Debug)]
pub enum Purpose {
    /// Nothing is known yet. `None` for memory that was there before we looked.
    Anon(Option<Origin>),
    /// `tls` is where the stack proper ends, and thread-local storage and the descriptor begin.
    Stack {
        reused: Option<bool>,
        tls: Option<u64>,
    },
    MainStack,
    /// One that was carved out of other memory goes back to its `host` afterwards.
    AltStack {
        host: Option<Rc<Region>>,
    },
    FiberStack {
        seen_on: RefCell<Vec<Rc<Thread>>>,
    },
    SpawnStack,
    /// A heap of a glibc arena. Arenas pass from thread to thread unseen, so the owner is only its creator.
    Arena {
        number: u32,
        is_first_heap: bool,
    },
    Heap,
    /// By the [`Rule`](super::roles::Rule) for `role`. `name` may be empty.
    Recognised {
        role: Role,
        name: Rc<[u8]>,
    },
    Tls,
    File {
        path: Rc<[u8]>,
        inode: u64,
        is_code: bool,
    },
    Vdso,
}

impl Purpose {
    /// What memory is once mremap has moved it. A role that rests on its address is gone.
    pub(super) fn moved(&self) -> Self {
        match self {
            Self::Recognised { role, name } => Self::Recognised { role: *role, name: name.clone() },
            Self::File { path, inode, is_code } => {
                Self::File { path: path.clone(), inode: *inode, is_code: *is_code }
            }
            _ => Self::Anon(None),
        }
    }
}

/// The mmap that made an anonymous region.
#[derive(Debug)]
pub struct Origin {
    pub creator: Rc<Thread>,
    /// How many calls the creator had made by then.
    pub at_call: u64,
    /// As asked for. libc's smallest stacks are no whole number of pages.
    pub bytes: u64,
    pub map_stack: bool,
    pub inaccessible: bool,
    /// A library other than libc asked for it.
    pub foreign: bool,
}

impl Region {
    pub(super) fn new(purpose: Purpose, block: Range<u64>, owner: Option<&Rc<Thread>>) -> Rc<Self> {
        Self::guarded(purpose, block, None, owner)
    }

    pub(super) fn guarded(
        purpose: Purpose,
        block: Range<u64>,
        guard: Option<Range<u64>>,
        owner: Option<&Rc<Thread>>,
    ) -> Rc<Self> {
        Rc::new(Self { purpose, block, guard, owner: owner.cloned(), became: OnceCell::new() })
    }

    pub fn role(&self) -> Role {
        match self.purpose {
            Purpose::Anon(_) => Role::Anon,
            Purpose::Stack { .. } | Purpose::MainStack => Role::Stack,
            Purpose::AltStack { .. } => Role::AltStack,
            Purpose::FiberStack { .. } => Role::FiberStack,
            Purpose::SpawnStack => Role::SpawnStack,
            Purpose::Arena { .. } => Role::Arena,
            Purpose::Heap => Role::Heap,
            Purpose::Recognised { role, .. } => role,
            Purpose::Tls => Role::Tls,
            Purpose::File { is_code: true, .. } | Purpose::Vdso => Role::Code,
            Purpose::File { .. } => Role::File,
        }
    }

    pub fn is_a_stack(&self) -> bool {
        matches!(self.role(), Role::Stack | Role::AltStack | Role::FiberStack)
    }

    /// Whether later evidence may give it another purpose. libc maps more than malloc's blocks.
    pub(super) fn is_provisional(&self) -> bool {
        matches!(self.role(), Role::Anon | Role::MallocBlock | Role::File)
    }

    pub(super) fn is_system_v(&self) -> bool {
        matches!(&self.purpose, Purpose::File { path, .. } if path.starts_with(SYSTEM_V_PATH))
    }

    /// The block without its guard.
    pub fn usable(&self) -> Range<u64> {
        self.guard.as_ref().map_or(self.block.start, |guard| guard.end)..self.block.end
    }

    /// Itself, with all the evidence so far.
    pub fn settled(&self) -> &Self {
        self.became.get().map_or(self, |later| later.settled())
    }

    /// How long an event about it is worth holding for more evidence.
    pub(in crate::model) fn hold_time(&self) -> Nanos {
        /// From a stack's mmap to its clone, or an arena's to its mprotect, there are fewer calls than this.
        const CALLS_TO_SETTLE: u64 = 8;
        let region = self.settled();
        match &region.purpose {
            Purpose::Anon(Some(Origin { creator, at_call, map_stack, inaccessible, .. })) => {
                let is_under_way =
                    !creator.has_ended() && creator.calls() - at_call < CALLS_TO_SETTLE;
                if is_under_way && (*map_stack || *inaccessible) { LONG_HOLD } else { SHORT_HOLD }
            }
            Purpose::File { is_code: false, .. } => SHORT_HOLD,
            _ => region.owner.as_ref().map_or(0, |owner| owner.hold_time()),
        }
    }
}

/// What a call did to a [`Place`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Map,
    /// A fixed mapping over part of a region that goes on being what it was.
    MapOver,
    Unmap,
    /// Makes inaccessible memory accessible, and the reverse.
    Open,
    Close,
    Protect,
    Discard,
    Advise,
    Remap {
        from_bytes: u64,
    },
    Break {
        change: i64,
    },
    /// Installs an alt-stack, and removes it.
    Enable,
    Disable,
    /// The call only points into the place.
    Mention,
}

/// The part of a region that an event is about.
#[derive(Clone, Debug)]
pub struct Place {
    pub(super) region: Rc<Region>,
    pub range: Range<u64>,
    /// All of the range was inaccessible.
    pub(super) closed: bool,
    /// It is the stack of a thread that has ended, kept for the next one.
    pub cached: bool,
}

impl Place {
    pub fn region(&self) -> &Region {
        self.region.settled()
    }

    pub fn role(&self) -> Role {
        let region = self.region();
        let in_guard = region.guard.as_ref().is_some_and(|guard| covers(guard, &self.range));
        // A stack is closed before it is opened, so being closed counts only once it is known to be a stack.
        match region.purpose {
            _ if in_guard || (self.closed && self.region.is_a_stack()) => Role::Guard,
            Purpose::Stack { tls: Some(tls), .. } if self.range.start >= tls => Role::Tls,
            _ => region.role(),
        }
    }

    /// The extent of whatever has this place's role.
    pub fn extent(&self) -> Range<u64> {
        let region = self.region();
        match (self.role(), &region.purpose) {
            (Role::Guard, _) => region
                .guard
                .clone()
                .filter(|guard| covers(guard, &self.range))
                .unwrap_or(self.range.clone()),
            (Role::Tls, &Purpose::Stack { tls: Some(tls), .. }) => tls..region.block.end,
            _ => region.usable(),
        }
    }
}

pub fn covers(outer: &Range<u64>, inner: &Range<u64>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

pub fn len(range: &Range<u64>) -> u64 {
    range.end.saturating_sub(range.start)
}
