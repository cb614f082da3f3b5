//! The sequential run: every word's contents, one task at a time.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use taskweft::ErrorKind;

use super::record::{Ending, Record, is_device_fault};
use crate::kernels::race::{Mode, Operand, Program, WORDS, words_of};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Word {
    Good(u64),
    /// This or failed: a kernel that was reported as skipped may have run.
    Doubtful(u64),
    Failed,
}

impl Word {
    fn value(self) -> Option<u64> {
        match self {
            Self::Good(value) | Self::Doubtful(value) => Some(value),
            Self::Failed => None,
        }
    }
}

/// Why a task cannot be the next.
#[derive(Debug, thiserror::Error)]
pub enum Obstacle {
    #[error("saw {seen:016x} in word {word} of block {block}, which holds {held:016x}")]
    SawOther {
        block: u16,
        word: usize,
        seen: u64,
        held: u64,
    },
    #[error("changed word {word} of block {block}, whose old contents a later task saw")]
    StillSeen {
        block: u16,
        word: usize,
        held: Option<u64>,
    },
    #[error("ran, though block {block} had failed")]
    RanOnFailed { block: u16 },
    #[error("was skipped, though its data was good")]
    SkippedOnGood,
}

pub struct Model {
    words: Vec<[Word; WORDS]>,
    /// How often the tasks still to be applied saw each version.
    sightings: HashMap<Version, u32>,
}

/// A block, a word and a value. No word holds a value twice, but two words can come to hold the same.
type Version = (u16, usize, u64);

/// The versions that a task logged.
pub fn sightings(record: &Record) -> impl Iterator<Item = Version> {
    let program = &record.op.program;
    record.receipt().into_iter().flat_map(move |receipt| {
        program
            .sights()
            .map(move |(slot, word)| (program.operands[slot].block, word, receipt.seen[slot][word]))
    })
}

impl Model {
    pub fn new(blocks: usize) -> Self {
        Self {
            words: vec![[Word::Failed; WORDS]; blocks],
            sightings: HashMap::new(),
        }
    }

    fn word(&self, operand: Operand, word: usize) -> Word {
        self.words[usize::from(operand.block)][word]
    }

    /// The block and the contents of each word that the task relies on.
    fn needed(&self, record: &Record) -> impl Iterator<Item = (u16, Word)> {
        let operands = record.op.operands().map(|(_, operand)| operand);
        (operands.filter(|operand| operand.mode != Mode::Overwrite)).flat_map(move |operand| {
            words_of(operand.mask).map(move |word| (operand.block, self.word(operand, word)))
        })
    }

    /// Keeps what this task saw from being replaced before it is applied.
    pub fn expect(&mut self, record: &Record) {
        sightings(record).for_each(|value| *self.sightings.entry(value).or_default() += 1);
    }

    pub fn admits(&self, record: &Record) -> Result<(), Obstacle> {
        match record.ending {
            Ending::Ran(_) => self.admits_run(record),
            Ending::Omitted => Ok(()),
            Ending::Failed { first_cause, .. } if is_device_fault(first_cause) => Ok(()),
            Ending::Failed { kind, .. } => match kind {
                // A recorded task that was to panic looks the same if it was skipped.
                ErrorKind::Panicked if !record.op.recorded => self.admits_start(record),
                ErrorKind::Skipped
                    if self
                        .needed(record)
                        .all(|(_, word)| matches!(word, Word::Good(_))) =>
                {
                    Err(Obstacle::SkippedOnGood)
                }
                _ => Ok(()),
            },
        }
    }

    fn admits_start(&self, record: &Record) -> Result<(), Obstacle> {
        let failed = self.needed(record).find(|(_, word)| *word == Word::Failed);
        failed.map_or(Ok(()), |(block, _)| Err(Obstacle::RanOnFailed { block }))
    }

    fn admits_run(&self, record: &Record) -> Result<(), Obstacle> {
        let program = &record.op.program;
        if let Some(receipt) = record.receipt() {
            for (slot, word) in program.sights() {
                let (operand, seen) = (program.operands[slot], receipt.seen[slot][word]);
                if let Some(held) = self
                    .word(operand, word)
                    .value()
                    .filter(|&held| held != seen)
                {
                    let block = operand.block;
                    return Err(Obstacle::SawOther {
                        block,
                        word,
                        seen,
                        held,
                    });
                }
            }
        }
        for (_, operand) in record.op.operands() {
            let own = u32::from(operand.mode == Mode::Write && record.receipt().is_some());
            for word in words_of(operand.changed()) {
                let held = self.word(operand, word).value();
                if held.and_then(|held| self.sightings.get(&(operand.block, word, held)))
                    > Some(&own)
                {
                    let block = operand.block;
                    return Err(Obstacle::StillSeen { block, word, held });
                }
            }
        }
        self.admits_start(record)
    }

    /// Runs a task that the model [admits](Self::admits).
    pub fn apply(&mut self, record: &Record) {
        for value in sightings(record) {
            if let Entry::Occupied(mut entry) = self.sightings.entry(value) {
                *entry.get_mut() -= 1;
                if *entry.get() == 0 {
                    entry.remove();
                }
            }
        }
        // Or it would keep the room for the longest backlog that there ever was.
        if self.sightings.capacity() > 4 * self.sightings.len().max(1024) {
            self.sightings.shrink_to_fit();
        }
        match record.ending {
            Ending::Ran(_) => self.run(record),
            Ending::Omitted => {}
            Ending::Failed { kind, .. } => self.poison(record, kind),
        }
    }

    fn run(&mut self, record: &Record) {
        let program = &record.op.program;
        let mut receipt = record.receipt().copied().unwrap_or_default();
        for (slot, word) in program.sights() {
            receipt.seen[slot][word] = self.word(program.operands[slot], word).value().unwrap_or(0);
        }
        let result = program.result(&receipt);
        for (slot, operand) in record.op.operands() {
            for word in words_of(operand.changed()) {
                let contents = &mut self.words[usize::from(operand.block)][word];
                let made = Program::made(result, slot, word);
                *contents = Word::Good(operand.after(contents.value().unwrap_or(0), made));
            }
        }
    }

    fn poison(&mut self, record: &Record, kind: ErrorKind) {
        let may_have_run = record.op.kind.is_kernel() && kind != ErrorKind::Cancelled;
        for (_, operand) in record
            .op
            .operands()
            .filter(|(_, operand)| operand.mode != Mode::Read)
        {
            for word in words_of(operand.mask) {
                let contents = &mut self.words[usize::from(operand.block)][word];
                if kind == ErrorKind::Panicked || !operand.intact {
                    *contents = Word::Failed;
                } else if may_have_run {
                    *contents = contents.value().map_or(Word::Failed, Word::Doubtful);
                }
            }
        }
    }
}
