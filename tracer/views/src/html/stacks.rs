//! All the page's stacks as one tree, in which a stack is its innermost node.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use serde::Serialize;
use tracer_analysis::model::{Activity, Backtrace, Frame, Site};

use crate::profile::CUT;

pub type NodeId = u32;

/// Once the tree is this large, it takes no new stack.
const MAX_NODES: usize = 400_000;
const MAX_REMEMBERED: usize = 1 << 16;

#[derive(Default, Serialize)]
pub struct Stacks {
    names: Vec<(String, FrameKind)>,
    /// Each node is its caller and an index into `names`. A caller comes before those that it calls.
    nodes: Vec<(Option<NodeId>, u32)>,
    #[serde(skip)]
    name_ids: FxHashMap<String, u32>,
    #[serde(skip)]
    node_ids: FxHashMap<(Option<NodeId>, u32), NodeId>,
    /// An entry keeps its backtrace alive, so no other can have that address.
    #[serde(skip)]
    remembered: FxHashMap<(*const Backtrace, Option<Activity>), Remembered>,
}

type Remembered = (Rc<Backtrace>, Option<NodeId>);

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
enum FrameKind {
    Own,
    Library,
    /// The frame is no function, but what the thread does in the kernel.
    Kernel,
}

impl FrameKind {
    fn of(frame: &Frame) -> Self {
        if frame.is_own() { Self::Own } else { Self::Library }
    }
}

impl Stacks {
    /// Adds a call's stack, with each frame's line.
    pub fn of_call(&mut self, stack: &Rc<Backtrace>) -> Option<NodeId> {
        self.add(stack, None, |frame| Site(frame).to_string())
    }

    /// Adds a sample's stack by function alone, so that a flame graph has each function once.
    pub fn of_sample(&mut self, stack: &Rc<Backtrace>, activity: Activity) -> Option<NodeId> {
        self.add(stack, Some(activity), Frame::title)
    }

    fn add(
        &mut self,
        stack: &Rc<Backtrace>,
        activity: Option<Activity>,
        name: fn(&Frame) -> String,
    ) -> Option<NodeId> {
        let key = (Rc::as_ptr(stack), activity);
        if let Some(&(_, node)) = self.remembered.get(&key) {
            return node;
        }
        if self.nodes.len() >= MAX_NODES {
            return None;
        }
        let cut = stack.is_cut.then(|| (CUT.to_owned(), FrameKind::Library));
        let frames = stack.frames.iter().rev().map(|frame| (name(frame), FrameKind::of(frame)));
        let leaf = activity.and_then(Activity::leaf).map(|leaf| (leaf, FrameKind::Kernel));
        let node = cut.into_iter().chain(frames).chain(leaf);
        let node = node.fold(None, |caller, name| Some(self.node(caller, name)));
        if self.remembered.len() >= MAX_REMEMBERED {
            self.remembered.clear();
        }
        self.remembered.insert(key, (stack.clone(), node));
        node
    }

    fn node(&mut self, caller: Option<NodeId>, (name, author): (String, FrameKind)) -> NodeId {
        let name = *self.name_ids.entry(name).or_insert_with_key(|name| {
            self.names.push((name.clone(), author));
            self.names.len() as u32 - 1
        });
        *self.node_ids.entry((caller, name)).or_insert_with(|| {
            self.nodes.push((caller, name));
            self.nodes.len() as NodeId - 1
        })
    }
}
