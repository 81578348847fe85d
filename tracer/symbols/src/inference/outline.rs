//! One function, as far as inference looks at it: what it calls, and where it can panic.

use std::cmp::Reverse;
use std::ops::Range;

use rustc_hash::FxHashMap;
use tracer_record::source_path::Origin;

use super::instructions::{Effect, Instruction, Target};
use super::landmarks::{Landmarks, Location, Message};

pub struct Outline {
    pub extent: Range<u64>,
    /// In the order of the code. Calls through the global offset table have their targets.
    pub instructions: Vec<Instruction>,
    /// Each place at which it can panic, in the order of the code.
    pub panics: Vec<Panic>,
    messages: Vec<Message>,
}

#[derive(Clone, Copy)]
pub struct Panic {
    /// The instruction that decides on it. The code that raises it lies out of the way, at the end.
    pub at: u64,
    pub location: Location,
    pub origin: Origin,
}

impl Outline {
    pub fn of(landmarks: &Landmarks, code: &[u8], extent: Range<u64>) -> Self {
        let mut instructions = landmarks.machine.decode(code, extent.start);
        let (mut branches, mut messages) = (Vec::new(), Vec::new());
        for Instruction { bytes, effect } in &mut instructions {
            match effect {
                Effect::Call { target, .. } => {
                    if let Target::Slot(slot) = *target {
                        *target = landmarks.function_in_slot(slot).map_or(*target, Target::Direct);
                    }
                }
                Effect::Branch(to) | Effect::Jump(to) => branches.push((*to, bytes.start)),
                Effect::Address(address) => messages.extend(landmarks.message_at(*address)),
                Effect::End | Effect::Trap | Effect::Atomic { .. } | Effect::SpinHint => {}
            }
        }
        branches.sort_unstable();
        let panics = find_panics(landmarks, &instructions, &branches, extent.start);
        Self { extent, instructions, panics, messages }
    }

    pub fn len(&self) -> u64 {
        self.extent.end - self.extent.start
    }

    pub fn mentions(&self, message: Message) -> bool {
        self.messages.contains(&message)
    }

    pub fn has(&self, effect: Effect) -> bool {
        self.instructions.iter().any(|instruction| instruction.effect == effect)
    }

    /// The index of the first instruction that ends after `address`.
    pub fn index_from(&self, address: u64) -> usize {
        self.instructions.partition_point(|instruction| instruction.bytes.end <= address)
    }

    /// The functions that it calls, or ends by jumping to, in the order of its code.
    pub fn callees(&self) -> impl Iterator<Item = u64> {
        self.instructions.iter().filter_map(|instruction| match instruction.effect {
            Effect::Call { target: Target::Direct(to), .. } => Some(to),
            Effect::Jump(to) | Effect::Branch(to) if !self.extent.contains(&to) => Some(to),
            _ => None,
        })
    }

    pub fn can_return(&self) -> bool {
        self.instructions.iter().any(|instruction| match instruction.effect {
            Effect::Jump(to) | Effect::Branch(to) => !self.extent.contains(&to),
            effect => effect == Effect::End,
        })
    }

    /// Whose function it is. Code is inlined into its callers, and so into the program from its
    /// dependencies, and into those from std.
    pub fn origin(&self) -> Option<Origin> {
        self.panics.iter().map(|panic| panic.origin).max()
    }

    fn panics_of_its_origin(&self) -> impl Iterator<Item = &Panic> {
        let origin = self.origin();
        self.panics.iter().filter(move |panic| Some(panic.origin) == origin)
    }

    /// The file that most of its author's panics are in.
    pub fn main_file(&self) -> Option<u32> {
        let mut counts = FxHashMap::default();
        for (order, panic) in self.panics_of_its_origin().enumerate() {
            counts.entry(panic.location.file).or_insert((0, Reverse(order))).0 += 1;
        }
        counts.into_iter().max_by_key(|&(_, count)| count).map(|(file, _)| file)
    }

    pub fn nearest(&self, address: u64, is_wanted: impl Fn(&Panic) -> bool) -> Option<Panic> {
        let wanted = self.panics.iter().copied().filter(is_wanted);
        wanted.min_by_key(|panic| panic.at.abs_diff(address))
    }

    /// A panic of the program's own code that seems to be inlined at `address`, from another file than
    /// `main_file`. Only such code is worth a guess.
    pub fn own_code_at(&self, address: u64, main_file: Option<u32>) -> Option<Panic> {
        let is_own = |panic: &Panic| panic.origin == Origin::Own;
        let nearest =
            self.nearest(address, is_own).filter(|it| Some(it.location.file) != main_file)?;
        // The function's own file is the better guess, except between two panics of the other.
        let (before, after) =
            self.panics.split_at(self.panics.partition_point(|it| it.at < address));
        let neighbours = [before.iter().rfind(|it| is_own(it)), after.iter().find(|it| is_own(it))];
        let is_within = neighbours
            .iter()
            .all(|it| it.is_some_and(|it| it.location.file == nearest.location.file));
        (main_file.is_none() || is_within).then_some(nearest)
    }

    /// The first and the last line of `file` at which it can panic.
    pub fn lines_in(&self, file: u32) -> Option<(u32, u32)> {
        let in_file = self.panics.iter().filter(|panic| panic.location.file == file);
        let lines = in_file.map(|panic| panic.location.line);
        lines.clone().min().zip(lines.max())
    }
}

/// `branches` has where each branch leads and where it is, sorted.
fn find_panics(
    landmarks: &Landmarks,
    instructions: &[Instruction],
    branches: &[(u64, u64)],
    start: u64,
) -> Vec<Panic> {
    /// Many checks may share one panic. More than these add nothing, and could take long.
    const MAX_DECIDERS: usize = 16;
    let (mut panics, mut block_start) = (Vec::new(), start);
    for Instruction { bytes, effect } in instructions {
        let Effect::Address(address) = *effect else {
            block_start = bytes.end;
            continue;
        };
        let Some(location) = landmarks.location_at(address) else { continue };
        let origin = landmarks.file(location).origin;
        let into_block = &branches[branches.partition_point(|&(to, _)| to < block_start)..];
        let deciders = into_block.iter().take_while(|&&(to, _)| to <= bytes.start);
        let known = panics.len();
        panics.extend(deciders.take(MAX_DECIDERS).map(|&(_, at)| Panic { at, location, origin }));
        if panics.len() == known {
            panics.push(Panic { at: bytes.start, location, origin });
        }
    }
    panics.sort_by_key(|panic| panic.at);
    panics
}
