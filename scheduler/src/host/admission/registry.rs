//! What admission keeps under its lock: the open and sealed wait groups, and the tally of the oldest (L5).

use std::collections::{HashMap, VecDeque};
use std::ptr;
use std::sync::Arc;

use crate::host::node::WaitGroup;
use crate::sync::{MODELLED, Ordering};

/// A count of free permits looks at this many sealed groups, and tallies the rest.
pub(super) const UNTALLIED: usize = if MODELLED { 1 } else { 128 };

#[derive(Default)]
pub(super) struct Registry {
    pub closed: bool,
    /// Permits that the last count found free and no shard has reserved yet.
    pub available: i64,
    /// All the permits ever reserved, less what was taken back.
    pub reserved: u64,
    pub generation: u64,
    pub open: Vec<Option<Arc<WaitGroup>>>,
    pub sealed: VecDeque<(u64, Arc<WaitGroup>)>,
    /// How many sealed groups the last sweep left.
    pub swept: usize,
    pub spare: Vec<Arc<WaitGroup>>,
    pub tally: Tally,
}

/// The counts of the first so many sealed groups, by address, and their sum (L5).
#[derive(Default)]
pub(super) struct Tally {
    counts: HashMap<usize, i64>,
    pub sum: i64,
}

impl Tally {
    fn add(&mut self, group: &WaitGroup) {
        group.is_watched.store(true, Ordering::Relaxed);
        group.threshold.store(i64::MAX, Ordering::Relaxed);
        // L4.
        let count = group.count.fetch_add(0, Ordering::AcqRel);
        self.counts.insert(ptr::from_ref(group).addr(), count);
        self.sum += count;
    }

    /// False if the group is not tallied.
    pub fn update(&mut self, group: &WaitGroup) -> bool {
        let Some(count) = self.counts.get_mut(&ptr::from_ref(group).addr()) else {
            return false;
        };
        let now = group.count.load(Ordering::Acquire);
        self.sum += now - std::mem::replace(count, now);
        true
    }

    fn remove(&mut self, group: &WaitGroup) {
        if let Some(count) = self.counts.remove(&ptr::from_ref(group).addr()) {
            self.sum -= count;
            group.stop_watching();
        }
    }
}

impl Registry {
    pub fn live(&self) -> impl Iterator<Item = &Arc<WaitGroup>> {
        self.live_from(0)
    }

    pub fn untallied(&self) -> impl Iterator<Item = &Arc<WaitGroup>> {
        self.live_from(self.tally.counts.len())
    }

    fn live_from(&self, first_sealed: usize) -> impl Iterator<Item = &Arc<WaitGroup>> {
        let sealed = self.sealed.range(first_sealed..).map(|(_, group)| group);
        self.open.iter().flatten().chain(sealed)
    }

    pub fn tally_the_oldest(&mut self) {
        for index in self.tally.counts.len()..self.sealed.len().saturating_sub(UNTALLIED) {
            self.tally.add(&self.sealed[index].1);
        }
    }

    /// Recycles the oldest groups that have drained. Returns the last generation that has.
    pub fn drained_through(&mut self) -> u64 {
        while let Some((generation, oldest)) = self.sealed.front() {
            if oldest.count.load(Ordering::Acquire) != 0 {
                return generation - 1;
            }
            self.tally.remove(oldest);
            (self.spare).extend(self.sealed.pop_front().map(|(_, group)| group));
        }
        self.generation
    }

    /// Recycles every group that has drained.
    pub fn sweep(&mut self) {
        let (spare, tally) = (&mut self.spare, &mut self.tally);
        self.sealed.retain(|(_, group)| {
            let drained = group.count.load(Ordering::Acquire) == 0;
            if drained {
                tally.remove(group);
                spare.push(group.clone());
            }
            !drained
        });
        self.swept = self.sealed.len();
    }
}
