//! A site's memory: a pool that reuses blocks in stream order, a budget, and eviction.
//!
//! A block that is given back keeps the stamps of its last uses, and its next owner depends on them. A
//! replica is evicted only once its contents are safely on the host, so a failed copy loses nothing.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use taskweft_scheduler::Stamps;
use taskweft_scheduler::sync::Mutex;

use super::replica::Replica;
use super::{Errand, Stall, State, Step};
use crate::base::error::{Error, ErrorKind};
use crate::base::log::Event;
use crate::core::device::port::Port;
use crate::core::device::work::{Block, Command};

/// Idle blocks may hold this much, or as much as the blocks in use, before they are freed.
const IDLE_BYTES: usize = 32 << 20;

/// A block, and what its next user must follow.
pub(super) type Grant = (Arc<Block>, Stamps);

#[derive(Default)]
pub(super) struct Pool {
    /// The bytes of all blocks, idle ones included.
    pub held: usize,
    pub peak: usize,
    idle_bytes: usize,
    /// By size, oldest first. No list is empty.
    idle: BTreeMap<usize, VecDeque<Grant>>,
    /// Members and when their replicas were last used, newest first. Stale entries are skipped.
    victims: Vec<(u64, usize)>,
}

impl Pool {
    fn take_idle(&mut self, bytes: usize) -> Option<Grant> {
        let list = self.idle.get_mut(&bytes)?;
        let grant = list.pop_front()?;
        if list.is_empty() {
            self.idle.remove(&bytes);
        }
        self.idle_bytes -= bytes;
        Some(grant)
    }

    /// The bytes that these blocks need beyond idle ones, and the idle bytes that they leave unused.
    fn shortfall(&self, wanted: &BTreeMap<usize, usize>) -> (usize, usize) {
        let (mut fresh, mut unused) = (0, self.idle_bytes);
        for (&bytes, &count) in wanted {
            let reused = count.min(self.idle.get(&bytes).map_or(0, VecDeque::len));
            fresh += (count - reused) * bytes;
            unused -= reused * bytes;
        }
        (fresh, unused)
    }
}

impl State {
    pub(super) fn give_back(&mut self, replica: Replica) {
        self.give_back_block(replica.site, (replica.block, replica.uses));
    }

    pub(super) fn give_back_block(&mut self, site: usize, grant: Grant) {
        if grant.0.adopted {
            return self.after.adopted.push(grant.0);
        }
        let pool = &mut self.sites[site].pool;
        pool.idle_bytes += grant.0.bytes;
        pool.idle.entry(grant.0.bytes).or_default().push_back(grant);
    }

    /// Frees the oldest idle block of this size, if nothing uses it any more (D5).
    fn free_idle(&mut self, site: usize, bytes: usize) -> bool {
        let oldest = self.sites[site]
            .pool
            .idle
            .get(&bytes)
            .and_then(VecDeque::front);
        if oldest.is_none_or(|(_, uses)| self.after(uses.iter()).is_err()) {
            return false;
        }
        let (port, pool) = (self.port(site), &mut self.sites[site].pool);
        pool.held -= bytes;
        if let (Some((block, _)), Some(reports)) = (pool.take_idle(bytes), self.reports.clone()) {
            self.board.post(site, Command::Free(port, block, reports));
        }
        true
    }

    /// Frees idle blocks, largest first, until they hold at most `keep` bytes.
    pub(super) fn trim(&mut self, site: usize, keep: usize) {
        if self.sites[site].pool.idle_bytes > keep {
            let sizes: Vec<usize> = self.sites[site].pool.idle.keys().rev().copied().collect();
            for bytes in sizes {
                while self.sites[site].pool.idle_bytes > keep && self.free_idle(site, bytes) {}
            }
        }
    }

    /// All of these blocks at once, in order, or none. The task's own replicas have the current tick.
    pub(super) fn reserve(
        &mut self,
        port: &Port,
        sizes: &[usize],
        errand: &mut Errand,
    ) -> Step<Vec<Grant>> {
        if sizes.is_empty() {
            return Ok(Vec::new());
        }
        let mut wanted: BTreeMap<usize, usize> = BTreeMap::new();
        sizes
            .iter()
            .for_each(|&bytes| *wanted.entry(bytes).or_default() += 1);
        let mut leaving = Vec::new();
        let made = self.make_room(port, &wanted, &mut leaving, errand);
        self.sites[port.index]
            .pool
            .victims
            .extend(leaving.into_iter().rev());
        let mut spare = made?;
        let grants = sizes
            .iter()
            .map(|&bytes| self.grant(port.index, bytes, &mut spare))
            .collect();
        let pool = &self.sites[port.index].pool;
        self.trim(port.index, IDLE_BYTES.max(pool.held - pool.idle_bytes));
        Ok(grants)
    }

    /// Prefers an idle block that is free now, then new memory within `spare`, and only then a wait.
    fn grant(&mut self, site: usize, bytes: usize, spare: &mut usize) -> Grant {
        let idle = self.sites[site]
            .pool
            .idle
            .get(&bytes)
            .and_then(VecDeque::front);
        let busy = idle
            .is_some_and(|(_, uses)| uses.iter().any(|stamp| !self.board.map.is_complete(stamp)));
        let pool = &mut self.sites[site].pool;
        if busy && bytes <= *spare {
            *spare -= bytes;
        } else if let Some(grant) = pool.take_idle(bytes) {
            return grant;
        }
        pool.held += bytes;
        pool.peak = pool.peak.max(pool.held);
        (
            Arc::new(Block {
                bytes,
                buffer: Mutex::default(),
                adopted: false,
            }),
            Stamps::default(),
        )
    }

    /// Frees and evicts until the blocks fit, and returns the budget that is left beyond them. `leaving`
    /// receives the victims whose contents are on their way to the host.
    fn make_room(
        &mut self,
        port: &Port,
        wanted: &BTreeMap<usize, usize>,
        leaving: &mut Vec<(u64, usize)>,
        errand: &mut Errand,
    ) -> Step<usize> {
        let site = port.index;
        let (mut leaving_bytes, mut surveyed) = (0, false);
        loop {
            let pool = &self.sites[site].pool;
            let (fresh, unused) = pool.shortfall(wanted);
            let total = pool.held.saturating_add(fresh);
            let Some(excess) = total.checked_sub(port.budget).filter(|&excess| excess > 0) else {
                return Ok(port.budget - total);
            };
            let surplus = pool
                .idle
                .iter()
                .filter(|(bytes, list)| list.len() > wanted.get(bytes).copied().unwrap_or(0));
            let surplus: Vec<usize> = surplus.map(|(&bytes, _)| bytes).collect();
            if surplus
                .into_iter()
                .rev()
                .any(|bytes| self.free_idle(site, bytes))
            {
                continue;
            }
            if unused + leaving_bytes >= excess {
                return Err(Stall::Queue);
            }
            if self.sites[site].pool.victims.is_empty() && !std::mem::replace(&mut surveyed, true) {
                self.survey_victims(site, leaving);
            }
            let Some((last_used, id)) = self.sites[site].pool.victims.pop() else {
                let (need, kept) = (fresh, total - fresh - unused - leaving_bytes);
                return Err(Stall::Fail(Error::new(
                    ErrorKind::OutOfMemory,
                    format!(
                        "it needs {need} more bytes on {}, but {kept} of the budget of {} bytes are pinned or its own",
                        port.info.name(),
                        port.budget
                    ),
                )));
            };
            if let Some(bytes) = self.evict(site, id, last_used, errand) {
                leaving_bytes += bytes;
                leaving.push((last_used, id));
            }
        }
    }

    fn survey_victims(&mut self, site: usize, leaving: &[(u64, usize)]) {
        let replicas = self
            .members
            .iter()
            .filter_map(|(id, member)| Some((member.on(site)?.last_used, id)));
        let mut victims: Vec<(u64, usize)> = replicas
            .filter(|victim| !leaving.contains(victim))
            .collect();
        victims.sort_unstable_by(|a, b| b.cmp(a));
        self.sites[site].pool.victims = victims;
    }

    /// Gives the replica back if the host has its contents. Otherwise returns the bytes that will be.
    fn evict(
        &mut self,
        site: usize,
        id: usize,
        last_used: u64,
        errand: &mut Errand,
    ) -> Option<usize> {
        let replica = self.members.get(id)?.on(site)?;
        if replica.last_used != last_used || replica.pinned || last_used == self.tick {
            return None;
        }
        // A failed copy or a lost device must not pass for a safe home, nor serve as the source.
        self.review(id);
        let member = &self.members[id];
        let bytes = member.on(site)?.block.bytes;
        if member.is_home() {
            self.port(site).log.emit(Event::Evicted);
            self.invalidate(id, |replica| replica.site == site);
            return None;
        }
        // If it cannot start yet, an operation in flight will wake the queue when it retires.
        let _ = self.write_back(id, errand);
        Some(bytes)
    }
}
