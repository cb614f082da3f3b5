//! Copies: to the host, from it, and between devices.

use std::ops::Range;
use std::task::{Poll, Waker};

use taskweft_places::{Event as CallerEvent, Wait};

use super::{Attempt, COPY_STREAMS, Draft, Engine, Stall, State, Step, after};
use crate::device::access::Access;
use crate::device::client::{Client, OperationKind};
use crate::device::directory::Directory;
use crate::device::point::{Point, Points};
use crate::device::pool::BlockRef;
use crate::device::residency::{Contents, Key, Region, RegionRef, Regions, Replica};
use crate::device::ring::{Effect, Work};
use crate::device::sync_map::reduce;

/// The access's region, made now if its contents are simply on the host.
#[inline(always)]
pub(super) fn region_of<'r, C: Client>(
    regions: &'r mut Regions<C>,
    access: &impl Access<C>,
) -> Result<&'r mut Region<C>, C::Error> {
    if regions.get(access.key()).is_none() {
        add_region(regions, access)?;
    }
    Ok(regions.get(access.key()).expect("it was just added"))
}

#[cold]
fn add_region<C: Client>(
    regions: &mut Regions<C>,
    access: &impl Access<C>,
) -> Result<(), C::Error> {
    regions.add(
        access.key(),
        access.rect(),
        access.host()?,
        access.argument(),
    );
    access.set_resident(true);
    Ok(())
}

/// Marks the datum if the region's contents have failed.
#[inline(always)]
pub(super) fn refresh<C: Client>(
    directory: &Directory<C::Error>,
    region: &mut Region<C>,
    access: &impl Access<C>,
) {
    region.note_losses(directory);
    if let Some(error) = region.failure.take() {
        access.poison(region.rect, error);
    }
}

/// Of the valid replicas, one that is complete is the best source, and one that is unproven the worst.
pub(super) fn best_source<'r, E: Clone>(
    directory: &Directory<E>,
    replicas: impl Iterator<Item = &'r Replica>,
) -> Option<&'r Replica> {
    let pending = |replica: &Replica| {
        replica
            .filler
            .is_some_and(|point| !directory.is_retired(point))
    };
    replicas
        .filter(|replica| replica.is_valid())
        .min_by_key(|replica| (replica.unproven.is_some(), pending(replica)))
}

/// Stalls until the host's memory has the contents (E4).
fn fetch<C: Client>(
    directory: &Directory<C::Error>,
    region: &Region<C>,
    name: impl FnOnce() -> RegionRef<C>,
    attempt: &mut Attempt<C>,
) -> Step<C> {
    after(directory, region.download)?;
    match best_source(directory, region.replicas.iter()).filter(|_| !region.host_valid) {
        Some(source) => {
            attempt.wanted.push((source.device, name()));
            Err(Stall::Fetch)
        }
        None => Ok(()),
    }
}

/// Ends a region's time on devices, as far as a reader or a writer on the host needs it.
fn settle<C: Client>(
    directory: &Directory<C::Error>,
    regions: &mut Regions<C>,
    key: Key,
    access: &impl Access<C>,
    fetches: bool,
    backs_up: bool,
    attempt: &mut Attempt<C>,
) -> Step<C> {
    let Some(region) = regions.get(key) else {
        return Ok(());
    };
    refresh(directory, region, access);
    // What the access does not cover must survive it.
    if fetches || (!access.rect().contains(region.rect) && !attempt.gave_up) {
        fetch(
            directory,
            region,
            || (access.residency().clone(), key),
            attempt,
        )?;
    }
    after(
        directory,
        region
            .download
            .into_iter()
            .chain(region.predecessors(access.writes())),
    )?;
    if access.writes() {
        region.note_host_write(directory, backs_up);
    }
    // Host tasks then take their fast path again.
    if regions.forget_if_idle(directory, key) {
        access.set_resident(false);
    }
    Ok(())
}

/// Settles the regions of other partitions that share contents with the access. Even an overwrite
/// fetches them, since nothing else would be left of them if it failed.
#[inline(never)]
pub(super) fn settle_overlaps<C: Client>(
    directory: &Directory<C::Error>,
    regions: &mut Regions<C>,
    access: &impl Access<C>,
    attempt: &mut Attempt<C>,
) -> Step<C> {
    let mut outcome = Ok(());
    for key in regions.overlapping(access.key(), access.rect()) {
        outcome = outcome.and(settle(
            directory, regions, key, access, true, false, attempt,
        ));
    }
    outcome
}

impl<C: Client> Engine<C> {
    /// Makes the host's memory hold what a host task needs, with no device still using it. Unless the
    /// task is `eager`, whoever waits for it will tell the engine.
    pub fn poll_host<A: Access<C>>(
        &self,
        accesses: impl Iterator<Item = A> + Clone,
        attempt: &mut Attempt<C>,
        waker: &Waker,
        eager: bool,
    ) -> Poll<Result<(), C::Error>> {
        loop {
            match self.settle_all(accesses.clone(), attempt) {
                Ok(()) => return Poll::Ready(Ok(())),
                Err(Stall::Fail(error)) => return Poll::Ready(Err(error)),
                Err(stall) => std::task::ready!(self.resolve(stall, attempt, waker, eager)),
            }
        }
    }

    /// Every copy is started before any is waited for. It stalls on the last, which usually ends last,
    /// since each wake-up looks at them all.
    fn settle_all<A: Access<C>>(
        &self,
        accesses: impl Iterator<Item = A>,
        attempt: &mut Attempt<C>,
    ) -> Step<C> {
        let directory = &*self.directory;
        let failure = attempt.check(directory).err();
        let mut outcome = Ok(());
        for access in accesses.filter(A::is_resident) {
            if let Some(error) = &failure {
                if !access.insists() {
                    return Err(Stall::Fail(error.clone()));
                }
                access.poison(access.rect(), error.clone());
                attempt.gave_up = true;
            }
            let fetches = access.fetches() && !attempt.gave_up;
            let regions = &mut *access.residency().lock();
            let backs_up = !access.fetches();
            for key in regions.touched(access.key(), access.rect()) {
                outcome = settle(directory, regions, key, &access, fetches, backs_up, attempt)
                    .and(outcome);
            }
        }
        outcome
    }

    /// Ends a host task's overwrite. If it failed, what only a device had before counts again.
    pub fn end_overwrite(&self, access: &impl Access<C>, failed: bool) {
        if !access.is_resident() {
            return;
        }
        let mut regions = access.residency().lock();
        for key in regions.touched(access.key(), access.rect()) {
            if let Some(region) = regions.get(key) {
                region.end_host_write(&self.directory, failed);
            }
            if regions.forget_if_idle(&self.directory, key) {
                access.set_resident(false);
            }
        }
    }

    /// For a task that fails before it starts: ends when the operations that it follows have retired,
    /// and their own failures are marked.
    pub fn poll_predecessors<A: Access<C>>(
        &self,
        accesses: impl Iterator<Item = A>,
        waker: &Waker,
    ) -> Poll<()> {
        for access in accesses.filter(A::is_resident) {
            let mut regions = access.residency().lock();
            for key in regions.touched(access.key(), access.rect()) {
                let Some(region) = regions.get(key) else {
                    continue;
                };
                refresh(&self.directory, region, &access);
                if let Err(Stall::On(point)) =
                    after(&self.directory, region.predecessors(access.writes()))
                {
                    drop(regions);
                    self.wake_after(point, waker, true);
                    return Poll::Pending;
                }
            }
        }
        Poll::Ready(())
    }

    /// Starts the downloads that a stalled attempt wants. Ready if it should try again at once.
    pub(super) fn resolve(
        &self,
        stall: Stall<C::Error>,
        attempt: &mut Attempt<C>,
        waker: &Waker,
        eager: bool,
    ) -> Poll<()> {
        let mut outcome = if attempt.wanted.is_empty() {
            Err(stall)
        } else {
            Ok(())
        };
        // One look is enough: a failure is in its subscription before its region wants another download.
        if !attempt.wanted.is_empty() && attempt.failure().is_some() {
            attempt.wanted.clear();
        }
        for (device, name) in std::mem::take(&mut attempt.wanted) {
            outcome = outcome.and(self.download_from(device, &name, attempt));
        }
        let Err(Stall::On(point)) = outcome else {
            return Poll::Ready(());
        };
        self.wake_after(point, waker, eager);
        Poll::Pending
    }

    /// Starts a download, unless things have changed since it was wanted.
    pub(super) fn download_from(
        &self,
        device: usize,
        name: &RegionRef<C>,
        attempt: &mut Attempt<C>,
    ) -> Step<C> {
        let dispatcher = self.dispatcher(device);
        let mut state = dispatcher.lock();
        let step = match name.0.lock().get(name.1) {
            Some(region) => state.download(region, name, attempt),
            None => Ok(()),
        };
        dispatcher.note_busy(&state);
        self.send(dispatcher, state);
        step
    }

    /// Gives back the replicas of a whole that nobody will name again.
    pub fn forget(&self, whole: &impl Access<C>) {
        let mut regions = whole.residency().lock();
        whole.set_resident(false);
        regions.release(&self.directory);
        let contents = std::mem::take(&mut *regions);
        drop(regions);
        drop(contents);
    }

    /// Lets go of a part that nobody can name any more. Contents that only a device has stay there until
    /// they are evicted or asked for through the whole.
    pub fn forget_part(&self, part: &impl Access<C>) {
        let mut regions = part.residency().lock();
        let Some(region) = regions.get(part.key()) else {
            return;
        };
        refresh(&self.directory, region, part);
        region
            .replicas
            .iter_mut()
            .for_each(|replica| replica.pinned = false);
        let on_host = region.is_on_host(&self.directory) && !region.host_unproven;
        region.invalidate(&self.directory, |_| on_host);
        if regions.forget_if_idle(&self.directory, part.key()) {
            part.set_resident(false);
        }
    }
}

impl<C: Client> State<C> {
    fn upload_stream(&self) -> usize {
        self.settings.kernel_streams
    }

    fn download_stream(&self) -> usize {
        self.upload_stream() + 1
    }

    /// For copies that must wait for other work.
    fn chained_streams(&self) -> Range<usize> {
        self.download_stream() + 1..self.upload_stream() + COPY_STREAMS
    }

    /// A chained stream on which a copy waits for no kernel but those that it depends on, if there is one.
    fn clear_stream(&self, dependencies: &Points) -> Option<usize> {
        let clear = |&stream: &usize| {
            !self
                .map
                .is_behind_unrelated(&self.directory, stream, dependencies)
        };
        self.map.choose(
            self.chained_streams().filter(clear),
            dependencies,
            self.costs.wait_penalty(false),
        )
    }

    /// Starts to copy this device's replica to the host, if the host lacks the contents.
    pub(super) fn download(
        &mut self,
        region: &mut Region<C>,
        name: &RegionRef<C>,
        attempt: &mut Attempt<C>,
    ) -> Step<C> {
        if region.host_valid || !region.is_valid_on(self.index) {
            return Ok(());
        }
        after(&self.directory, region.download)?; // E4
        let (host, writer) = (
            region.host.clone(),
            self.directory.pending(&mut region.writer),
        );
        let Some(replica) = region.on(self.index) else {
            return Ok(());
        };
        // A block that may turn out to hold nothing must not replace what the host has.
        if let Some(first) = replica.unproven {
            after(&self.directory, [first].into_iter().chain(replica.filler))?;
        }
        let filler = self.directory.pending(&mut replica.filler);
        let mut dependencies: Points = filler.into_iter().collect();
        let stream = match filler {
            None => self.download_stream(),
            Some(filler) => self.clear_stream(&dependencies).ok_or(Stall::On(filler))?,
        };
        let (kind, bytes) = (OperationKind::Download, host.bytes());
        let (estimate, lesson) = self.costs.copy(kind, bytes);
        let mut command = self.new_command();
        command.work = Work::Download(BlockRef::new(&replica.block), host);
        command.inputs.extend(filler.into_iter().chain(writer));
        let point = self.append(Draft {
            kind,
            stream,
            dependencies: &mut dependencies,
            estimate,
            lesson,
            host_bytes: bytes,
            command,
        });
        let effect = Effect {
            region: name.clone(),
            proves: None,
        };
        Self::record(&mut self.rings, point).1.effects.push(effect);
        replica.uses.add(point);
        (region.host_valid, region.download) = (true, Some(point));
        attempt.downloads.push((point, self.subscribe(point)));
        Ok(())
    }

    /// Stalls while this device's replica is a backup, which may yet be all that is left of the contents.
    fn spare_backup(&self, region: &Region<C>) -> Step<C> {
        let is_own_backup = |replica: &Replica| {
            replica.device == self.index && matches!(replica.contents, Contents::Backup(_))
        };
        if !region.replicas.iter().any(is_own_backup) {
            return Ok(());
        }
        let newer = region.replicas.iter().filter(|replica| replica.is_valid());
        let proofs = newer.flat_map(|replica| replica.unproven.into_iter().chain(replica.filler));
        after(&self.directory, proofs)
    }

    /// A valid replica that this device can copy from directly.
    fn peer_of<'r>(&self, region: &'r Region<C>) -> Option<&'r Replica> {
        let near = |replica: &&Replica| self.directory.share_domain(self.index, replica.device);
        best_source(&self.directory, region.replicas.iter().filter(near))
    }

    /// Stalls until the contents are where a copy to this device can be planned from, and all that the
    /// access follows in other domains has retired (E3, E4).
    #[inline(never)]
    pub(super) fn make_reachable(
        &self,
        region: &Region<C>,
        access: &impl Access<C>,
        attempt: &mut Attempt<C>,
    ) -> Step<C> {
        self.spare_backup(region)?;
        if access.fetches() && access.bytes() > 0 && self.peer_of(region).is_none() {
            fetch(
                &self.directory,
                region,
                || (access.residency().clone(), access.key()),
                attempt,
            )?;
        }
        let foreign = |point: &Point| {
            !self
                .directory
                .share_domain(self.index, point.stream.device())
        };
        after(
            &self.directory,
            region.predecessors(access.writes()).filter(foreign),
        )
    }

    /// Fills this device's replica, which is out of date, from a peer or from the host.
    #[inline(never)]
    pub(super) fn fill(
        &mut self,
        region: &mut Region<C>,
        access: &impl Access<C>,
        after: &[CallerEvent],
    ) {
        let peer = self
            .peer_of(region)
            .filter(|_| !region.is_on_host(&self.directory));
        let peer = peer.map(|peer| (peer.device, BlockRef::new(&peer.block), peer.filler));
        let host = region.host.clone();
        let Some(target) = region.on(self.index) else {
            return;
        };
        let (block, bytes) = (BlockRef::new(&target.block), host.bytes());
        let mut dependencies = target.uses.clone();
        let mut command = self.new_command();
        let (kind, input) = match peer {
            Some((_, source, filler)) => {
                command.work = Work::PeerCopy(source, block);
                (
                    OperationKind::PeerCopy,
                    filler.filter(|&point| !self.directory.is_retired(point)),
                )
            }
            None => {
                command.work = Work::Upload(host, block);
                (OperationKind::Upload, None)
            }
        };
        dependencies.extend(input);
        command.inputs.extend(input);
        reduce(&self.directory, &mut dependencies);
        // The caller's own work may still be using the caller's own buffer.
        if target.block.adopted {
            command.waits.extend(after.iter().cloned().map(Wait::Event));
        }
        let stream = match (command.waits.is_empty(), dependencies.is_empty()) {
            (true, true) => Some(self.upload_stream()),
            (true, false) => self.clear_stream(&dependencies),
            (false, _) => None,
        };
        let any = || {
            self.map.choose(
                self.chained_streams(),
                &dependencies,
                self.costs.wait_penalty(false),
            )
        };
        let stream = stream.or_else(any).unwrap_or(self.upload_stream());
        let (estimate, lesson) = self.costs.copy(kind, bytes);
        let point = self.append(Draft {
            kind,
            stream,
            dependencies: &mut dependencies,
            estimate,
            lesson,
            host_bytes: if peer.is_some() { 0 } else { bytes },
            command,
        });
        let effect = Effect {
            region: (access.residency().clone(), access.key()),
            proves: Some(point),
        };
        Self::record(&mut self.rings, point).1.effects.push(effect);
        target.uses.reset(Some(point));
        (target.contents, target.filler, target.unproven) =
            (Contents::Valid, Some(point), Some(point));
        match peer.and_then(|(device, ..)| region.on(device)) {
            Some(peer) => peer.uses.add(point),
            None => region.readers.add(point),
        }
    }
}
