//! Where a datum's contents are, and which operations last touched them.

use std::collections::BTreeMap;
use std::sync::Arc;

use smallvec::SmallVec;
use taskweft_scheduler::Stamps;
use taskweft_scheduler::sync::Ordering;

use super::State;
use crate::base::error::{Error, Result};
use crate::core::data::{Datum, Rect, flag};
use crate::core::device::work::{Block, HostSide, Op};

/// A partition (zero for the whole) and a part's index in it.
pub(super) type Key = (u64, usize);

/// The members of one whole that the engine knows anything about.
pub(super) type Family = BTreeMap<Key, usize>;

/// A whole or a part. Members of different partitions that overlap are never both ahead of the host.
pub(super) struct Member {
    pub rect: Rect,
    pub host: HostSide,
    /// The host has the contents, or will when `host_filler` retires.
    pub host_valid: bool,
    /// The last copy to the host, even if a later write has made it stale.
    pub host_filler: Option<Arc<Op>>,
    pub writer: Option<Arc<Op>>,
    /// The kernels that read this version, and the copies that read it from the host.
    pub readers: Stamps,
    pub replicas: SmallVec<[Replica; 1]>,
    /// Why the contents are gone, until `refresh` has marked the datum.
    pub failure: Option<Error>,
}

/// The contents on one device. Only a pinned one stays when it is out of date.
pub(super) struct Replica {
    pub site: usize,
    pub block: Arc<Block>,
    pub valid: bool,
    pub pinned: bool,
    /// Every user depends on this, or it could see half a copy.
    pub filler: Option<Arc<Op>>,
    /// All that touched the block, its earlier owners' operations included.
    pub uses: Stamps,
    pub last_used: u64,
}

impl Member {
    pub fn on(&self, site: usize) -> Option<&Replica> {
        self.replicas.iter().find(|replica| replica.site == site)
    }

    pub fn on_mut(&mut self, site: usize) -> Option<&mut Replica> {
        self.replicas
            .iter_mut()
            .find(|replica| replica.site == site)
    }

    pub fn is_valid_on(&self, site: usize) -> bool {
        self.on(site).is_some_and(|replica| replica.valid)
    }

    /// Whether the host's contents are known to be there.
    pub fn is_home(&self) -> bool {
        self.host_valid
            && self
                .host_filler
                .as_ref()
                .is_none_or(|op| matches!(op.outcome.get(), Some(Ok(()))))
    }
}

pub(super) fn key_of(datum: &Datum) -> Key {
    datum
        .part
        .as_ref()
        .map_or((0, 0), |part| (part.partition, part.index))
}

fn family_of(datum: &Datum) -> Option<usize> {
    datum.whole().family.load(Ordering::Relaxed).checked_sub(1)
}

impl State {
    pub(super) fn find_member(&self, datum: &Datum) -> Option<usize> {
        self.families[family_of(datum)?]
            .get(&key_of(datum))
            .copied()
    }

    /// The members of other partitions that share any of this datum's contents.
    pub(super) fn overlapping(&self, datum: &Datum) -> SmallVec<[(Key, usize); 4]> {
        let Some(family) = family_of(datum).map(|family| &self.families[family]) else {
            return SmallVec::new();
        };
        let (partition, _) = key_of(datum);
        let others = family
            .range(..(partition, 0))
            .chain(family.range((partition + 1, 0)..));
        others
            .filter(|(_, id)| self.members[**id].rect.overlaps(datum.rect))
            .map(|(key, id)| (*key, *id))
            .collect()
    }

    /// The datum's member, made now if its contents are simply on the host.
    pub(super) fn member(&mut self, datum: &Datum) -> Result<usize> {
        if let Some(id) = self.find_member(datum) {
            return Ok(id);
        }
        let (size, rows) = (datum.element.size(), datum.rect.rows.1 - datum.rect.rows.0);
        let row_bytes = datum.bytes().checked_div(rows).unwrap_or(0);
        let pitch = datum.stride() * size;
        let (row_bytes, rows, pitch) = if rows == 1 || pitch == row_bytes {
            (datum.bytes(), 1, datum.bytes())
        } else {
            (row_bytes, rows, pitch)
        };
        let id = self.members.insert(Member {
            rect: datum.rect,
            host: HostSide {
                memory: datum.memory()?,
                offset: datum.offset(),
                row_bytes,
                rows,
                pitch,
            },
            host_valid: true,
            host_filler: None,
            writer: None,
            readers: Stamps::default(),
            replicas: SmallVec::new(),
            failure: None,
        });
        let family = family_of(datum).unwrap_or_else(|| self.families.insert(Family::new()));
        self.families[family].insert(key_of(datum), id);
        datum.whole().family.store(family + 1, Ordering::Relaxed);
        datum.whole().set_flag(flag::ON_DEVICE, true);
        Ok(id)
    }

    /// Forgets a member that says nothing any more, so that host tasks take their fast path again.
    pub(super) fn drop_if_idle(&mut self, whole: &Datum, key: Key, id: usize) {
        let member = &self.members[id];
        let busy = member.writer.is_some()
            || member.host_filler.is_some()
            || self.after(member.readers.iter()).is_err();
        if let Some(family) = family_of(whole).filter(|_| !busy && member.replicas.is_empty()) {
            self.members.remove(id);
            self.families[family].remove(&key);
            if self.families[family].is_empty() {
                self.forget(whole);
            }
        }
    }

    pub(super) fn forget(&mut self, whole: &Datum) {
        let Some(family) = family_of(whole) else {
            return;
        };
        for id in self.families.remove(family).into_values() {
            self.members
                .remove(id)
                .replicas
                .into_iter()
                .for_each(|replica| self.give_back(replica));
        }
        whole.family.store(0, Ordering::Relaxed);
        whole.set_flag(flag::ON_DEVICE, false);
    }

    /// Outdates the replicas that `stale` picks, and gives back those that are not pinned.
    pub(super) fn invalidate(&mut self, id: usize, stale: impl Fn(&Replica) -> bool) {
        let mut index = 0;
        while let Some(replica) = self.members[id].replicas.get_mut(index) {
            if stale(replica) {
                (replica.valid, replica.filler) = (false, None);
            }
            if replica.valid || replica.pinned {
                index += 1;
            } else {
                let replica = self.members[id].replicas.swap_remove(index);
                self.give_back(replica);
            }
        }
    }

    /// Lets go of a part that nobody can name any more. Contents that only a device has stay there
    /// until they are evicted or asked for through the whole.
    pub(super) fn forget_part(&mut self, part: &Datum) {
        let Some(id) = self.find_member(part) else {
            return;
        };
        self.refresh(id, part.whole());
        let member = &mut self.members[id];
        for replica in &mut member.replicas {
            replica.pinned = false;
        }
        let home = member.is_home();
        self.invalidate(id, |_| home);
        self.drop_if_idle(part.whole(), key_of(part), id);
    }

    /// Reviews the member, and marks the datum if its contents are gone.
    pub(super) fn refresh(&mut self, id: usize, whole: &Datum) {
        self.review(id);
        let member = &mut self.members[id];
        if let Some(error) = member.failure.take() {
            whole.add_failure(member.rect, error);
        }
    }

    /// Draws the conclusions from the member's retired operations and from lost devices.
    pub(super) fn review(&mut self, id: usize) {
        let member = &mut self.members[id];
        let retired = |op: &mut Arc<Op>| op.outcome.get().is_some();
        let failure_of = |op: Option<Arc<Op>>| op?.failure().cloned();
        let mut trouble: Option<Error> = failure_of(member.host_filler.take_if(retired));
        member.host_valid &= trouble.is_none();
        let spoilt = failure_of(member.writer.take_if(retired));
        for replica in member.replicas.iter_mut().filter(|replica| replica.valid) {
            let failure = failure_of(replica.filler.take_if(retired))
                .or_else(|| self.sites[replica.site].lost.clone());
            replica.valid = failure.is_none() && spoilt.is_none();
            trouble = failure.or(trouble);
        }
        let nowhere = !member.host_valid && !member.replicas.iter().any(|replica| replica.valid);
        if let Some(error) = spoilt.or(trouble.filter(|_| nowhere)) {
            member
                .failure
                .get_or_insert_with(|| error.first_cause().clone());
            // What the host has is old but initialised, and the mark keeps tasks from relying on it.
            member.host_valid = true;
        }
        self.invalidate(id, |replica| !replica.valid);
    }
}
