//! Makes room within a device's budget.
//!
//! A replica is evicted only once its contents are safely on the host, so a failed copy loses nothing.

use super::{Attempt, Stall, State, Step};
use crate::device::client::{Client, Event};
use crate::device::point::Points;
use crate::device::pool::Wanted;
use crate::device::residency::RegionRef;

/// What became of a victim.
enum Eviction {
    /// It is gone, or it is pinned.
    Settled,
    /// These bytes come free once the host has the contents.
    Leaving(usize),
    /// It is the backup of a host task's overwrite, which goes only if nothing else can.
    Spared,
}

impl<C: Client> State<C> {
    /// Frees and evicts until the blocks fit. The task's own replicas were last used now.
    pub(super) fn make_room(&mut self, wanted: &Wanted, attempt: &mut Attempt<C>) -> Step<C> {
        // The victims whose contents are on their way to the host, and what all that is busy waits for.
        let (mut leaving, mut leaving_bytes, mut blockers) = (Vec::new(), 0, Points::default());
        let (mut surveyed, mut backups) = (false, Vec::new());
        let step = loop {
            self.collect_blocks();
            let Err(excess) = self.pool.spare(wanted) else {
                break Ok(());
            };
            let is_retired = |point| {
                let retired = self.directory.is_retired(point);
                blockers.extend((!retired).then_some(point));
                retired
            };
            if self.pool.free_surplus(wanted, is_retired) {
                continue;
            }
            let (fresh, unused) = self.pool.shortfall(wanted);
            if unused + leaving_bytes >= excess {
                break Err(Stall::Memory(Box::new(blockers)));
            }
            let Some((owner, victim)) = self.pool.next_victim(self.now, &mut surveyed, &leaving)
            else {
                // To wait for the host task instead could be to wait for this one.
                if let Some(owner) = backups.pop() {
                    self.evict(&owner, true, attempt, &mut blockers);
                    continue;
                }
                let (kept, budget) = (
                    self.pool.held - unused - leaving_bytes,
                    self.settings.budget,
                );
                break Err(Stall::Fail(C::out_of_memory(format!(
                    "it needs {fresh} more bytes on {}, but {kept} of the budget of {budget} bytes are pinned or its own",
                    self.name
                ))));
            };
            match self.evict(&owner, false, attempt, &mut blockers) {
                Eviction::Settled => continue,
                Eviction::Leaving(bytes) => leaving_bytes += bytes,
                Eviction::Spared => backups.push(owner),
            }
            leaving.push(victim);
        };
        self.pool.defer(leaving);
        step
    }

    /// Gives the replica back if the host has its contents, and otherwise starts to bring them there.
    fn evict(
        &mut self,
        name: &RegionRef<C>,
        is_last_resort: bool,
        attempt: &mut Attempt<C>,
        blockers: &mut Points,
    ) -> Eviction {
        let mut regions = name.0.lock();
        let Some(region) = regions.get(name.1) else {
            return Eviction::Settled;
        };
        // A lost device must not pass for a safe place.
        region.note_losses(&self.directory);
        region.tidy(&self.directory);
        let Some(replica) = region.on(self.index).filter(|replica| !replica.pinned) else {
            return Eviction::Settled;
        };
        let bytes = replica.block.class.bytes;
        if region.host_unproven && !is_last_resort {
            return Eviction::Spared;
        }
        if region.is_on_host(&self.directory) {
            self.client.log(self.index, Event::Evicted);
            region.invalidate(&self.directory, |replica| replica.device == self.index);
            return Eviction::Settled;
        }
        if !region.is_valid_on(self.index) {
            // A backup goes when the newer version is proven, and is valid again if that fails.
            let newer = region.replicas.iter().filter(|replica| replica.is_valid());
            blockers.extend(newer.filter_map(|replica| replica.filler));
        }
        if let Err(Stall::On(point)) = self.download(region, name, attempt) {
            blockers.add(point);
        }
        blockers.extend(region.download.filter(|_| region.host_valid));
        Eviction::Leaving(bytes)
    }
}
