//! Makes up tasks.
//!
//! A task that fails must leave the robust blocks as they were, because other threads' tasks on them
//! are ordered by what they saw. So it changes them only where it fails before it starts.

use std::ops::Range;

use fastrand::Rng;

use super::block::{Block, Lease, View};
use super::layout::{FOR_DEVICE, FOR_HOST, FRAGILE, FROZEN, ROBUST};
use super::record::{Fate, Kind, Op};
use super::world::World;
use crate::kernels::race::{Mishap, Mode, OPERANDS, Operand, Program, words_of};

/// A task that is ready to be submitted.
pub struct Draft<'a> {
    pub op: Op,
    /// One for each operand.
    pub views: Vec<&'a View>,
    _leases: Vec<Lease<'a>>,
}

/// What the caller has decided about a task.
#[derive(Clone, Copy)]
pub struct Brief {
    pub kind: Kind,
    pub fate: Fate,
    /// Whether it may name fragile blocks, and so be skipped or panic.
    pub exposed: bool,
    /// A recorded task would write the same values again if it saw none, so it only reads and writes.
    pub recorded: bool,
}

pub fn one_in(rng: &mut Rng, chances: u32) -> bool {
    rng.u32(..chances) == 0
}

impl Brief {
    pub fn random(rng: &mut Rng, world: &World, fate: Fate) -> Self {
        let exposed = world.faults && one_in(rng, 5);
        let kind = match rng.u32(..32) {
            0 if fate == Fate::Spared => Kind::Copy,
            1..8 => Kind::Device,
            8..16 if exposed && world.unreliable.is_some() => Kind::Unreliable,
            _ => Kind::Host,
        };
        Self {
            kind,
            fate,
            exposed,
            recorded: false,
        }
    }

    pub fn sure_to_run(kind: Kind) -> Self {
        Self {
            kind,
            fate: Fate::Spared,
            exposed: false,
            recorded: false,
        }
    }
}

/// The position of an operand's list among a task's accesses.
fn rank(view: &View, mode: Mode) -> u8 {
    match (view, mode) {
        (View::Slice(_), Mode::Read) => 0,
        (View::Slice(_), Mode::Reduce) => 5,
        (View::Slice(_), _) => 1,
        (View::Grid(_), Mode::Read) => 2,
        (View::Grid(_), _) => 3,
        (View::Frozen(_), _) => 4,
    }
}

pub struct Artist<'a, 'r> {
    pub rng: &'r mut Rng,
    pub world: &'a World,
    /// The submitter's own blocks.
    pub own: &'a [Block],
    pub brief: Brief,
}

impl<'a> Artist<'a, '_> {
    pub fn draw(mut self) -> Draft<'a> {
        let (seed, mishap) = (self.rng.u64(..), self.mishap());
        let count = match self.brief.kind {
            Kind::Copy => 1,
            _ => self.rng.usize(1..=OPERANDS),
        };
        // A kernel that is sent ahead of a failure may still run.
        let fails_late =
            mishap == Mishap::Panic || (self.brief.exposed && self.brief.kind.is_kernel());
        let mut chosen: Vec<(Operand, &View)> = Vec::new();
        let mut leases = Vec::new();
        for _ in 0..count {
            let block = self.block();
            let (mut operand, view) = self.operand(block, fails_late);
            let clashes = |(other, _): &(Operand, &View)| {
                let both_read = (other.mode, operand.mode) == (Mode::Read, Mode::Read);
                other.block == operand.block && other.mask & operand.mask != 0 && !both_read
            };
            if chosen.iter().any(clashes) {
                continue;
            }
            let fragile = FRAGILE.contains(&block.id.into());
            let unlogged = match fragile {
                true => operand.mask,
                false => operand.changed() & !operand.seen(),
            };
            if unlogged != 0 {
                match block.lease(unlogged) {
                    Some(lease) => leases.push(lease),
                    None if fragile => continue,
                    None => operand.mode = Mode::Write,
                }
            }
            chosen.push((operand, view));
        }
        chosen.sort_by_key(|(operand, view)| rank(view, operand.mode));
        let operand = |slot: usize| chosen.get(slot).map(|(operand, _)| *operand);
        let program = Program {
            seed,
            operands: std::array::from_fn(|slot| operand(slot).unwrap_or_default()),
            passes: self.passes(mishap),
            mishap,
            has_journal: false,
        };
        let Brief {
            kind,
            fate,
            recorded,
            ..
        } = self.brief;
        let mut op = Op {
            kind,
            fate,
            recorded,
            program,
        };
        // Every lease may have been taken, which leaves nothing to copy or to blame a fault on.
        if chosen.is_empty() {
            op.kind = Kind::Host;
        }
        Draft {
            op,
            views: chosen.into_iter().map(|(_, view)| view).collect(),
            _leases: leases,
        }
    }

    fn runs_rust(&self) -> bool {
        self.world.runs_rust(self.brief.kind)
    }

    fn mishap(&mut self) -> Mishap {
        match self.rng.u32(..256) {
            _ if self.brief.kind == Kind::Copy => Mishap::None,
            0..2 => Mishap::Yield,
            2 if self.world.faults => Mishap::Sleep,
            3..8 if self.brief.exposed && self.runs_rust() => Mishap::Panic,
            _ => Mishap::None,
        }
    }

    /// WGSL cannot yield or sleep, so it looks at its data for longer. Lavapipe ends an item's loops
    /// after 65,535 iterations in all, and a pass takes 24.
    fn passes(&mut self, mishap: Mishap) -> u32 {
        match (self.runs_rust(), mishap) {
            (true, _) => 1,
            (false, Mishap::None) => self.rng.u32(1..64),
            (false, _) => self.rng.u32(1..1024),
        }
    }

    fn block(&mut self) -> &'a Block {
        let Brief { kind, exposed, .. } = self.brief;
        let among: Range<usize> = match self.rng.u32(..32) {
            _ if kind == Kind::Unreliable => FRAGILE,
            12.. if exposed => FRAGILE,
            0..3 if !self.own.is_empty() => return &self.own[self.rng.usize(..self.own.len())],
            3 => FROZEN..FROZEN + 1,
            4 => ROBUST,
            _ if kind == Kind::Device => FOR_DEVICE,
            _ => FOR_HOST,
        };
        &self.world.blocks[self.rng.usize(among)]
    }

    fn operand(&mut self, block: &'a Block, fails_late: bool) -> (Operand, &'a View) {
        let fragile = FRAGILE.contains(&block.id.into());
        let views = if self.rng.bool() {
            1
        } else {
            block.views.len()
        };
        let (mask, view) = &block.views[self.rng.usize(..views)];
        let only_reads = matches!(view, View::Frozen(_))
            || self.brief.kind == Kind::Copy
            || (fails_late && !fragile);
        let mode = match self.rng.u32(..16) {
            _ if only_reads => Mode::Read,
            0..6 => Mode::Read,
            6..9 => Mode::Write,
            _ if self.brief.recorded => Mode::Write,
            // Commuters that fail in any order would make the outcomes of the others uncertain.
            _ if fragile => Mode::Overwrite,
            9..11 => Mode::Overwrite,
            11..14 if matches!(view, View::Slice(_)) => Mode::Reduce,
            _ => Mode::Commute,
        };
        let nth = self.rng.usize(..mask.count_ones() as usize);
        let may_fail = self.brief.exposed || self.brief.fate != Fate::Spared;
        let operand = Operand {
            block: block.id,
            mask: *mask,
            mode,
            target: words_of(*mask).nth(nth).unwrap_or(0) as u8,
            intact: (may_fail && !fragile) || one_in(self.rng, 4),
        };
        (operand, view)
    }
}
