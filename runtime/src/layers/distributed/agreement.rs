//! Checks that the ranks take the same steps (M3), and counts them in at a wait.

use std::collections::{HashMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::OnceLock;

use taskweft_scheduler::Signal;
use taskweft_scheduler::sync::Mutex;

use crate::base::error::{Error, Result};

/// The steps that a rank may be ahead of the rank before it. It bounds the digests, and the short
/// contents, that wait for a slow rank.
const LEAD: usize = 16384;
/// The low bits of a digest hold the kind of its step.
const KIND_BITS: u64 = 7;

#[derive(Clone, Copy)]
pub(super) enum LaneCall {
    Data,
    Task,
    Release,
    Gather,
    Wait,
    End,
    Run,
    Close,
}

/// In the order of [`LaneCall`].
const DEEDS: [&str; 8] = [
    "makes data",
    "submits a task",
    "releases copies",
    "gathers",
    "waits",
    "leaves the lane",
    "runs lanes",
    "closes the cluster",
];

pub(super) fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl LaneCall {
    /// The digest of all the steps up to this one.
    pub fn after(self, digest: u64, details: impl Hash) -> u64 {
        hash((digest, details)) & !KIND_BITS | self as u64
    }
}

/// The steps of a lane, or of the cluster itself, that are not yet compared.
#[derive(Default)]
struct Sequence {
    title: String,
    compared: u64,
    ours: VecDeque<u64>,
    theirs: VecDeque<u64>,
    unsent: Vec<u64>,
}

#[derive(Default)]
struct Arrivals {
    count: usize,
    /// That of the lowest rank.
    failure: Option<(usize, Error)>,
}

pub(super) struct Agreement {
    pub rank: usize,
    pub ranks: usize,
    sequences: Mutex<HashMap<u64, Sequence>>,
    /// By the digest of the wait.
    arrivals: Mutex<HashMap<u64, Arrivals>>,
    broken: OnceLock<Error>,
    changed: Signal,
}

impl Agreement {
    pub fn new(rank: usize, ranks: usize) -> Self {
        Self {
            rank,
            ranks,
            sequences: Mutex::default(),
            arrivals: Mutex::default(),
            broken: OnceLock::new(),
            changed: Signal::default(),
        }
    }

    /// Fails once the cluster is broken.
    pub fn check(&self) -> Result<()> {
        self.broken.get().cloned().map_or(Ok(()), Err)
    }

    /// Breaks the cluster for good. The first cause stays.
    pub fn fail(&self, cause: Error) {
        let _ = self.broken.set(cause);
        self.changed.notify();
    }

    /// The key of the sequence that errors call by this title.
    pub fn open(&self, title: String) -> u64 {
        let key = hash(&title);
        self.sequences.lock().entry(key).or_default().title = title;
        key
    }

    pub fn record(&self, key: u64, digest: u64) {
        if self.ranks > 1 {
            self.extend(key, |sequence| {
                sequence.ours.push_back(digest);
                sequence.unsent.push(digest);
            });
        }
    }

    /// Takes digests from the rank before this one.
    pub fn receive(&self, key: u64, digests: Vec<u64>) {
        self.extend(key, |sequence| sequence.theirs.extend(digests));
        self.changed.notify();
    }

    fn extend(&self, key: u64, add: impl FnOnce(&mut Sequence)) {
        let mut sequences = self.sequences.lock();
        let sequence = sequences.entry(key).or_default();
        add(sequence);
        let outcome = self.compare(sequence);
        drop(sequences);
        if let Err(difference) = outcome {
            self.fail(difference);
        }
    }

    fn compare(&self, sequence: &mut Sequence) -> Result<()> {
        let common = sequence.ours.len().min(sequence.theirs.len());
        let theirs = sequence.theirs.drain(..common);
        for (ours, theirs) in sequence.ours.drain(..common).zip(theirs) {
            sequence.compared += 1;
            if ours == theirs {
                continue;
            }
            let (rank, other) = (self.rank, (self.rank + self.ranks - 1) % self.ranks);
            let how = match [ours, theirs].map(|digest| DEEDS[(digest & KIND_BITS) as usize]) {
                [a, b] if a == b => format!("rank {rank} {a} unlike rank {other}"),
                [a, b] => format!("rank {rank} {a} but rank {other} {b}"),
            };
            return Err(Error::invalid(format!(
                "the ranks' programs differ: at step {} of {}, {how}",
                sequence.compared, sequence.title
            )));
        }
        Ok(())
    }

    /// The digests that the next rank has yet to hear, by sequence.
    pub fn take_unsent(&self) -> Vec<(u64, Vec<u64>)> {
        let mut sequences = self.sequences.lock();
        let waiting = sequences.iter_mut().filter(|(_, s)| !s.unsent.is_empty());
        waiting
            .map(|(key, sequence)| (*key, std::mem::take(&mut sequence.unsent)))
            .collect()
    }

    /// Ends once this rank may take another step.
    pub async fn within_lead(&self, key: u64) -> Result<()> {
        let near = || self.sequences.lock()[&key].ours.len() < LEAD;
        self.until(|| near().then_some(())).await
    }

    pub fn arrive(&self, digest: u64, rank: usize, failure: Option<Error>) {
        let mut all = self.arrivals.lock();
        let arrivals = all.entry(digest).or_default();
        arrivals.count += 1;
        let failures = [arrivals.failure.take(), failure.map(|error| (rank, error))];
        arrivals.failure = failures.into_iter().flatten().min_by_key(|(rank, _)| *rank);
        drop(all);
        self.changed.notify();
    }

    /// Ends once the other ranks have arrived, with a failure of theirs if there is one.
    pub async fn others(&self, digest: u64) -> Result<()> {
        let count = || self.arrivals.lock().get(&digest).map_or(0, |a| a.count);
        self.until(|| (count() + 1 == self.ranks).then_some(()))
            .await?;
        let arrivals = self.arrivals.lock().remove(&digest).unwrap_or_default();
        arrivals.failure.map_or(Ok(()), |(_, error)| Err(error))
    }

    async fn until(&self, check: impl Fn() -> Option<()>) -> Result<()> {
        let settled = || match self.check() {
            Ok(()) => check().map(Ok),
            broken => Some(broken),
        };
        self.changed.until(settled).await
    }
}
