//! Finds a one-by-one order that explains the records, as they arrive.
//!
//! A task may be the next if (1) no other's submission returned before its own began, (2) what it saw
//! is what the model holds, and (3) no other saw a value that it replaces. Any such task will do, so
//! nothing is ever undone. Take a valid order and move the task to its front: an earlier conflicting
//! task would have changed what it saw, against (2), or seen what it replaces, against (3). That leaves
//! tasks that change a word without seeing it, or that fail and log nothing. A
//! [lease](super::block::Lease) keeps their submissions apart, so (1) orders them.
//!
//! The tasks of one replay arrive as neighbours, and keep their order.
//!
//! Only tasks whose submissions overlap are held at once, so memory does not grow with the run.

use std::collections::BTreeMap;

use super::model::{Model, Obstacle, sightings};
use super::record::{Kind, Record};

const SHOWN: usize = 4;

pub struct Checker {
    model: Model,
    /// By the start of their submission, and then by arrival.
    waiting: BTreeMap<(u64, u64), Box<Record>>,
    arrivals: u64,
    /// Those that meet (1).
    #[allow(clippy::vec_box)] // Records are large, and move often.
    candidates: Vec<Box<Record>>,
    checked: u64,
}

impl Checker {
    pub fn new(blocks: usize) -> Self {
        Self {
            model: Model::new(blocks),
            waiting: BTreeMap::new(),
            arrivals: 0,
            candidates: Vec::new(),
            checked: 0,
        }
    }

    /// The tasks that have their place in the order.
    pub fn checked(&self) -> u64 {
        self.checked
    }

    pub fn add(&mut self, record: Record) {
        self.model.expect(&record);
        self.arrivals += 1;
        (self.waiting).insert((record.time.start, self.arrivals), Box::new(record));
    }

    /// Orders what it can, given every record that starts before `horizon`.
    pub fn advance(&mut self, horizon: u64) -> Result<(), String> {
        loop {
            self.nominate(horizon);
            let before = self.candidates.len();
            let mut stalled_replay = None;
            self.candidates.retain(|record| {
                let replay = record.op.recorded.then(|| record.time.clone());
                let in_turn = replay.is_none() || replay != stalled_replay;
                // A task that has yet to arrive might have to come first.
                let next =
                    in_turn && record.time.end < horizon && self.model.admits(record).is_ok();
                if next {
                    self.model.apply(record);
                    self.checked += u64::from(record.op.kind != Kind::Upkeep);
                } else {
                    stalled_replay = replay;
                }
                !next
            });
            if self.candidates.len() == before {
                let settled = |record: &Record| record.time.end < horizon;
                let stuck = before > 0 && self.candidates.iter().all(|record| settled(record));
                return if stuck { Err(self.impasse()) } else { Ok(()) };
            }
        }
    }

    fn nominate(&mut self, horizon: u64) {
        let ends = self.candidates.iter().map(|record| record.time.end);
        let mut latest_start = ends.fold(horizon, u64::min);
        while let Some(first) = self.waiting.first_entry() {
            if first.get().time.start > latest_start {
                break;
            }
            latest_start = latest_start.min(first.get().time.end);
            self.candidates.push(first.remove());
        }
    }

    fn impasse(&mut self) -> String {
        self.candidates.sort_by_key(|record| record.time.end);
        let mut text = format!(
            "no one-by-one order gives these results: after {} tasks, none of {} can be the next",
            self.checked,
            self.candidates.len()
        );
        for record in self.candidates.iter().take(SHOWN) {
            let Err(obstacle) = self.model.admits(record) else {
                continue;
            };
            text += &format!("\n  {record} {obstacle}");
            if let Obstacle::StillSeen {
                block,
                word,
                held: Some(held),
            } = obstacle
            {
                let mut later = self.waiting.values();
                let witness =
                    later.find(|later| sightings(later).any(|seen| seen == (block, word, held)));
                text.extend(witness.map(|witness| format!(": {witness}")));
            }
        }
        text
    }
}
