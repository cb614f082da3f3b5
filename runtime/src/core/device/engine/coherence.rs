//! Copies: to the host, from it, and between devices.

use std::sync::Arc;

use smallvec::smallvec;
use taskweft_scheduler::Stamps;

use super::flight::{Plan, Sources};
use super::replica::key_of;
use super::{Errand, Stall, State, Step};
use crate::base::error::Error;
use crate::core::access::DataAccess;
use crate::core::data::Datum;
use crate::core::device::port::Port;
use crate::core::device::work::{EventSlot, Op, Work};

/// Only for estimates: about what a PCIe link moves.
pub(super) const BYTES_PER_SECOND: f64 = 1e10;

/// Closing is the contents' last chance, so a failed copy is tried once more.
const EVACUATIONS: u8 = 2;

fn stamps_of(op: &Option<Arc<Op>>) -> Option<taskweft_scheduler::Stamp> {
    op.as_ref().map(|op| op.stamp)
}

impl State {
    /// A stream on which a copy waits for no kernel but those that it depends on, if there is one.
    fn copy_stream(&self, port: &Port, express: usize, dependencies: &Stamps) -> Option<usize> {
        if dependencies.is_empty() {
            return Some(express);
        }
        let kernels = || {
            self.sites
                .iter()
                .filter_map(|site| site.port.as_ref())
                .flat_map(|port| port.kernel_streams())
        };
        let map = &self.board.map;
        let clear = port
            .chained_streams()
            .filter(|&stream| !map.is_behind_unrelated(stream, dependencies, kernels()));
        map.choose(clear, dependencies).map(|(stream, _)| stream)
    }

    /// Starts to copy contents that the host lacks back to it.
    pub(super) fn write_back(&mut self, id: usize, errand: &mut Errand) -> Step {
        let member = &self.members[id];
        // A replica that is complete is the best source, and one that a copy has yet to fill the worst.
        let is_copy = |filler: &Arc<Op>| Some(filler.stamp) != stamps_of(&member.writer);
        let Some(replica) = member
            .replicas
            .iter()
            .filter(|replica| replica.valid && !member.host_valid)
            .min_by_key(|replica| replica.filler.as_ref().map(is_copy))
        else {
            return Ok(());
        };
        self.after(stamps_of(&member.host_filler))?; // E4
        let (site, port) = (replica.site, self.port(replica.site));
        let dependencies = self
            .board
            .map
            .reduce(&stamps_of(&replica.filler).into_iter().collect());
        let Some(stream) = self.copy_stream(&port, port.stream_out(), &dependencies) else {
            return self.after(dependencies.iter());
        };
        let op = self.issue(Plan {
            stream,
            dependencies: &dependencies,
            sources: replica
                .filler
                .iter()
                .chain(&member.writer)
                .cloned()
                .collect(),
            after: &[],
            cost: replica.block.bytes as f64 / BYTES_PER_SECOND,
            label: None,
            work: Work::CopyOut(replica.block.clone(), member.host.clone()),
        });
        let member = &mut self.members[id];
        member
            .on_mut(site)
            .into_iter()
            .for_each(|replica| replica.uses.add(op.stamp));
        (member.host_valid, member.host_filler) = (true, Some(op.clone()));
        errand.copies.push(op);
        Ok(())
    }

    /// Ends a member's time on devices, as far as a reader or a writer on the host needs it.
    fn settle(
        &mut self,
        id: usize,
        whole: &Datum,
        fetch: bool,
        writes: bool,
        errand: &mut Errand,
    ) -> Step {
        self.refresh(id, whole);
        if fetch {
            self.write_back(id, errand)?;
        }
        let member = &self.members[id];
        self.after(
            stamps_of(&member.host_filler)
                .into_iter()
                .chain(stamps_of(&member.writer)),
        )?;
        if writes {
            self.after(member.readers.iter())?;
            self.invalidate(id, |_| true);
            self.members[id].host_valid = true;
        }
        Ok(())
    }

    /// Settles the members of other partitions that share contents with the claim.
    pub(super) fn settle_overlaps(
        &mut self,
        claim: DataAccess<'_>,
        fetch: bool,
        errand: &mut Errand,
    ) -> Step {
        let (datum, whole) = (claim.datum, claim.datum.whole());
        let mut outcome = Ok(());
        for (key, id) in self.overlapping(datum) {
            let fetch = fetch || !datum.rect.contains(self.members[id].rect);
            let settled = self.settle(id, whole, fetch, claim.writes(), errand);
            if settled.is_ok() {
                self.drop_if_idle(whole, key, id);
            }
            outcome = outcome.and(settled);
        }
        outcome
    }

    /// Every copy is started before any is waited for.
    pub(super) fn bring_home<'a>(
        &mut self,
        claims: impl Iterator<Item = DataAccess<'a>>,
        errand: &mut Errand,
    ) -> Step {
        let failure = errand.check().err();
        let mut outcome = Ok(());
        for claim in claims {
            let (datum, whole) = (claim.datum, claim.datum.whole());
            if let Some(error) = &failure {
                if !claim.insists() {
                    return Err(Stall::Fail(error.clone()));
                }
                whole.add_failure(datum.rect, error.clone());
                errand.gave_up = true;
            }
            let fetch = claim.fetches() && !errand.gave_up;
            outcome = outcome.and(self.settle_overlaps(claim, fetch, errand));
            if let Some(id) = self.find_member(datum) {
                let settled = self.settle(id, whole, fetch, claim.writes(), errand);
                if settled.is_ok() {
                    self.drop_if_idle(whole, key_of(datum), id);
                }
                outcome = outcome.and(settled);
            }
        }
        outcome
    }

    /// A valid replica that a site can copy from directly.
    fn peer_of(&self, id: usize, port: &Port) -> Option<usize> {
        let mut sites = self.members[id]
            .replicas
            .iter()
            .filter(|replica| replica.valid)
            .map(|replica| replica.site);
        sites.find(|&site| self.port(site).shares_domain(port))
    }

    /// Stalls until the contents are where a copy to the site can be planned from (E3, E4).
    pub(super) fn make_reachable(&mut self, id: usize, port: &Port, errand: &mut Errand) -> Step {
        if self.members[id].host.bytes() == 0 || self.peer_of(id, port).is_some() {
            return Ok(());
        }
        self.write_back(id, errand)?;
        self.after(stamps_of(&self.members[id].host_filler))
    }

    /// Fills the site's replica, which exists and is out of date, from a peer or from the host.
    pub(super) fn fill(&mut self, id: usize, port: &Port, after: &[EventSlot]) {
        let member = &self.members[id];
        let Some(target) = member.on(port.index) else {
            return;
        };
        let peer = self
            .peer_of(id, port)
            .filter(|_| !member.is_home())
            .and_then(|site| member.on(site));
        let mut dependencies = target.uses.clone();
        let (sources, work): (Sources, Work) = match peer {
            Some(peer) => {
                dependencies.extend(stamps_of(&peer.filler));
                (
                    peer.filler.iter().cloned().collect(),
                    Work::CopyPeer(peer.block.clone(), target.block.clone()),
                )
            }
            None => (
                smallvec![],
                Work::CopyIn(member.host.clone(), target.block.clone()),
            ),
        };
        let dependencies = self.board.map.reduce(&dependencies);
        // The caller's own work may still be using the caller's own buffer.
        let after = if target.block.adopted { after } else { &[] };
        let stream = (self
            .copy_stream(port, port.stream_in(), &dependencies)
            .filter(|_| after.is_empty()))
        .or_else(|| {
            self.board
                .map
                .choose(port.chained_streams(), &dependencies)
                .map(|(stream, _)| stream)
        })
        .unwrap_or(port.stream_in());
        let (peer, cost) = (
            peer.map(|peer| peer.site),
            target.block.bytes as f64 / BYTES_PER_SECOND,
        );
        let op = self.issue(Plan {
            stream,
            dependencies: &dependencies,
            sources,
            after,
            cost,
            label: None,
            work,
        });
        let member = &mut self.members[id];
        match peer.and_then(|site| member.on_mut(site)) {
            Some(peer) => peer.uses.add(op.stamp),
            None => member.readers.add(op.stamp),
        }
        if let Some(target) = member.on_mut(port.index) {
            target.uses = [op.stamp].into_iter().collect();
            (target.valid, target.filler) = (true, Some(op));
        }
    }

    /// Writes everything back, and then frees every block.
    pub(super) fn evacuate(&mut self, errand: &mut Errand) -> Step {
        let ids: Vec<usize> = self.members.iter().map(|(id, _)| id).collect();
        let tails = |state: &Self| {
            (0..state.flights.len())
                .map(|stream| state.board.map.tail(stream))
                .collect::<Vec<_>>()
        };
        // With nothing in flight, no write-back can stall.
        self.after(tails(self))?;
        ids.iter().for_each(|&id| self.review(id));
        while self.evacuations < EVACUATIONS {
            self.evacuations += 1;
            errand.copies.clear();
            ids.iter().try_for_each(|&id| self.write_back(id, errand))?;
            self.after(tails(self))?;
        }
        let failure = errand.copies.iter().find_map(|op| op.failure());
        for id in ids {
            let member = &mut self.members[id];
            if !member.host_valid {
                member.failure = Some(failure.cloned().unwrap_or_else(Error::closed));
                member.host_valid = true;
            }
            std::mem::take(&mut member.replicas)
                .into_iter()
                .for_each(|replica| self.give_back(replica));
        }
        (0..self.sites.len()).for_each(|site| self.trim(site, 0));
        Ok(())
    }
}
