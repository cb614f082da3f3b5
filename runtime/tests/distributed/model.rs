//! Seeded programs, and what one thread makes of them with no runtime.

use std::collections::{BTreeMap, BTreeSet};

pub const DATA: usize = 10;

pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = (self.0.wrapping_mul(6364136223846793005)).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    Write,
    Overwrite,
    OnPlace,
    Fail,
    Reduce { max: bool, rank: usize },
}

pub enum Action {
    Task(Vec<usize>, usize, Effect, u64),
    Release(usize),
    Gather(usize),
    Wait,
}

/// Both sides of the size at which contents stop travelling in their offer.
pub fn len(datum: usize) -> usize {
    [1, 0, 512, 513, 3000][datum % 5]
}

pub fn owner(datum: usize, ranks: usize) -> usize {
    datum * 7 % ranks
}

pub fn program(seed: u64, ranks: usize) -> Vec<Action> {
    let mut random = Random(seed);
    let action = |_| {
        let (target, rank) = (random.below(DATA), random.below(4) % ranks);
        let effect = match random.below(50) {
            0 => return Action::Wait,
            1..=2 => return Action::Gather(target),
            3..=4 => return Action::Release(target),
            5 => Effect::Fail,
            6..=10 => Effect::OnPlace,
            11..=26 => Effect::Overwrite,
            draw @ 27..=36 => Effect::Reduce {
                max: draw > 34,
                rank,
            },
            _ => Effect::Write,
        };
        let inputs = (0..random.below(3)).map(|_| random.below(DATA));
        let inputs = inputs.filter(|input| *input != target).collect();
        Action::Task(inputs, target, effect, random.0)
    };
    let mut actions: Vec<Action> = (0..200).map(action).collect();
    actions.extend((0..DATA).map(Action::Gather).chain([Action::Wait]));
    actions
}

pub fn apply(effect: Effect, salt: u64, inputs: &[&[u64]], target: &mut [u64]) {
    let mix = |sum: u64, x: &u64| sum.wrapping_mul(31).wrapping_add(*x);
    let digest = inputs.iter().copied().flatten().fold(salt, mix);
    for (index, cell) in (0..).zip(target) {
        let value = mix(digest, &index);
        *cell = match effect {
            Effect::Overwrite => value,
            Effect::Reduce { max: true, .. } => value.max(*cell),
            Effect::Reduce { .. } => value.wrapping_add(*cell),
            _ => mix(*cell, &value),
        };
    }
}

/// What a program sees. A gather of failed data sees nothing.
#[derive(Debug, PartialEq)]
pub enum Sight {
    Gathered(Option<Vec<u64>>),
    Waited { failed: bool },
}

#[derive(Default)]
struct Datum {
    cells: Vec<u64>,
    failed: bool,
    seen_by: BTreeSet<usize>,
    /// For each other rank in an open reduction, whether its contribution has failed.
    contributions: BTreeMap<usize, bool>,
    max: bool,
}

pub struct Model {
    ranks: usize,
    data: Vec<Datum>,
    unreported: bool,
    pub sights: Vec<Sight>,
    /// One copy for each good version and each rank that needs it.
    pub bytes_sent: u64,
}

impl Model {
    pub fn of(actions: &[Action], ranks: usize) -> Self {
        let datum = |index| Datum {
            cells: vec![0; len(index)],
            ..Datum::default()
        };
        let mut model = Self {
            ranks,
            data: (0..DATA).map(datum).collect(),
            unreported: false,
            sights: Vec::new(),
            bytes_sent: 0,
        };
        actions.iter().for_each(|action| model.act(action));
        model
    }

    fn combine(&mut self, index: usize) {
        let datum = &mut self.data[index];
        for failed in std::mem::take(&mut datum.contributions).into_values() {
            self.bytes_sent += if failed { 0 } else { 8 * len(index) as u64 };
            datum.failed |= failed;
            self.unreported |= datum.failed;
        }
    }

    fn read(&mut self, index: usize, rank: usize) -> Option<Vec<u64>> {
        self.combine(index);
        let datum = &mut self.data[index];
        if rank != owner(index, self.ranks) && datum.seen_by.insert(rank) && !datum.failed {
            self.bytes_sent += 8 * len(index) as u64;
        }
        (!datum.failed).then(|| datum.cells.clone())
    }

    fn act(&mut self, action: &Action) {
        match *action {
            Action::Task(ref inputs, target, effect, salt) => {
                self.task(inputs, target, effect, salt)
            }
            Action::Release(index) => self.data[index].seen_by.clear(),
            Action::Gather(index) => {
                let mut copies: Vec<_> =
                    (0..self.ranks).map(|rank| self.read(index, rank)).collect();
                self.sights.push(Sight::Gathered(copies.swap_remove(0)));
            }
            Action::Wait => {
                let failed = std::mem::take(&mut self.unreported);
                self.sights.push(Sight::Waited { failed });
            }
        }
    }

    fn task(&mut self, inputs: &[usize], target: usize, effect: Effect, salt: u64) {
        let home = owner(target, self.ranks);
        let runner = match effect {
            Effect::Reduce { rank, .. } => rank,
            _ => home,
        };
        let inputs: Vec<_> = inputs
            .iter()
            .map(|input| self.read(*input, runner))
            .collect();
        match effect {
            Effect::Overwrite => {
                self.data[target].contributions.clear();
                self.data[target].failed = false;
            }
            Effect::Reduce { max, .. } if max == self.data[target].max => {}
            _ => self.combine(target),
        }
        let datum = &mut self.data[target];
        datum.seen_by.clear();
        datum.max = matches!(effect, Effect::Reduce { max: true, .. });
        let failed = match runner == home {
            true => &mut datum.failed,
            false => datum.contributions.entry(runner).or_default(),
        };
        *failed |= effect == Effect::Fail || inputs.contains(&None);
        self.unreported |= *failed;
        let inputs: Vec<&[u64]> = inputs.iter().flatten().map(Vec::as_slice).collect();
        apply(effect, salt, &inputs, &mut datum.cells);
    }
}
