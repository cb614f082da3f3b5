//! A device's memory: blocks that are reused in stream order, within a budget.
//!
//! A block that is given back keeps the points of its last uses, and its next owner depends on them.

use std::collections::{BTreeMap, VecDeque};
use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};

use slab::Slab;
use taskweft_places::Buffer;

use super::point::{Point, Points};

/// Idle blocks may hold this much, or as much as the blocks in use, before they are freed.
const IDLE_BYTES: usize = 32 << 20;
/// Every back end gives this much unasked, so lesser alignments share their blocks.
const LEAST_ALIGN: usize = 64;

/// Blocks of one class can stand in for each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Class {
    pub bytes: usize,
    pub align: usize,
}

impl Class {
    pub fn new(bytes: usize, align: usize) -> Self {
        Self {
            bytes,
            align: align.max(LEAST_ALIGN),
        }
    }
}

/// Device memory that counts against the budget when it is planned, and is allocated when its first
/// operation is sent.
pub(crate) struct Block {
    pub class: Class,
    pub buffer: OnceLock<Buffer>,
    /// The caller's memory, which is outside the budget and is never reused.
    pub adopted: bool,
    /// Its index in its pool.
    pub slot: usize,
}

/// An operation's name for a block, which costs no count.
#[derive(Clone, Copy)]
pub(crate) struct BlockRef(NonNull<Block>);

// SAFETY: a block is `Sync`, and only the unsafe `get` follows the pointer.
unsafe impl Send for BlockRef {}

impl BlockRef {
    #[inline]
    pub fn new(block: &Arc<Block>) -> Self {
        Self(NonNull::from(&**block))
    }

    /// # Safety
    /// The operation that holds this has not retired (E7).
    #[inline]
    pub unsafe fn get(&self) -> &Block {
        // SAFETY: the caller's promise.
        unsafe { self.0.as_ref() }
    }
}

/// A block, and what its next user must follow.
pub(crate) struct Grant {
    pub block: Arc<Block>,
    pub uses: Points,
}

/// How many blocks of each class a task lacks.
pub(crate) type Wanted = BTreeMap<Class, usize>;

struct Slot<O> {
    owner: Option<O>,
    last_used: u64,
}

/// All blocks of one device. `O` names a block's owner.
pub(crate) struct Pool<O> {
    budget: usize,
    /// The bytes of all blocks, idle ones included.
    pub held: usize,
    pub peak: usize,
    idle_bytes: usize,
    slots: Slab<Slot<O>>,
    /// Oldest first. No list is empty.
    idle: BTreeMap<Class, VecDeque<Grant>>,
    /// Adopted blocks that have lost their owner but not yet their last use.
    orphans: Vec<Grant>,
    /// Blocks that nothing uses any more, for the sender to free.
    pub to_free: Vec<Arc<Block>>,
    /// When slots were last used, newest first. Stale entries are skipped.
    victims: Vec<(u64, usize)>,
}

impl<O: Clone> Pool<O> {
    pub fn new(budget: usize) -> Self {
        Self {
            budget,
            held: 0,
            peak: 0,
            idle_bytes: 0,
            slots: Slab::new(),
            idle: BTreeMap::new(),
            orphans: Vec::new(),
            to_free: Vec::new(),
            victims: Vec::new(),
        }
    }

    /// A new block, with the caller's buffer or none yet.
    pub fn add(&mut self, class: Class, adopted: Option<Buffer>) -> Grant {
        if adopted.is_none() {
            self.held += class.bytes;
            self.peak = self.peak.max(self.held);
        }
        let slot = self.slots.insert(Slot {
            owner: None,
            last_used: 0,
        });
        let block = Block {
            class,
            adopted: adopted.is_some(),
            buffer: adopted.map_or_else(OnceLock::new, OnceLock::from),
            slot,
        };
        Grant {
            block: Arc::new(block),
            uses: Points::default(),
        }
    }

    pub fn set_owner(&mut self, block: &Block, owner: O, now: u64) {
        self.slots[block.slot] = Slot {
            owner: Some(owner),
            last_used: now,
        };
    }

    #[inline]
    pub fn touch(&mut self, block: &Block, now: u64) {
        self.slots[block.slot].last_used = now;
    }

    pub fn owners(&self) -> impl Iterator<Item = &O> {
        self.slots
            .iter()
            .filter_map(|(_, slot)| slot.owner.as_ref())
    }

    pub fn give_back(&mut self, grant: Grant) {
        self.slots[grant.block.slot].owner = None;
        if grant.block.adopted {
            return self.orphans.push(grant);
        }
        self.idle_bytes += grant.block.class.bytes;
        self.idle
            .entry(grant.block.class)
            .or_default()
            .push_back(grant);
    }

    fn take_idle(&mut self, class: Class) -> Option<Grant> {
        let list = self.idle.get_mut(&class)?;
        let grant = list.pop_front()?;
        if list.is_empty() {
            self.idle.remove(&class);
        }
        self.idle_bytes -= class.bytes;
        Some(grant)
    }

    /// The bytes that these blocks need beyond idle ones, and the idle bytes that they leave unused.
    pub fn shortfall(&self, wanted: &Wanted) -> (usize, usize) {
        let (mut fresh, mut unused) = (0usize, self.idle_bytes);
        for (class, &count) in wanted {
            let reused = count.min(self.idle.get(class).map_or(0, VecDeque::len));
            fresh = fresh.saturating_add((count - reused).saturating_mul(class.bytes));
            unused -= reused * class.bytes;
        }
        (fresh, unused)
    }

    /// The budget that is left beyond these blocks, or else the excess.
    pub fn spare(&self, wanted: &Wanted) -> Result<usize, usize> {
        let total = self.held.saturating_add(self.shortfall(wanted).0);
        self.budget
            .checked_sub(total)
            .ok_or_else(|| total - self.budget)
    }

    /// Prefers an idle block that is free now, then new memory within `spare`, and only then a wait.
    pub fn grant(
        &mut self,
        class: Class,
        spare: &mut usize,
        is_retired: impl Fn(Point) -> bool,
    ) -> Grant {
        let oldest = self.idle.get(&class).and_then(VecDeque::front);
        let busy = oldest.is_some_and(|grant| !grant.uses.iter().all(is_retired));
        if busy && class.bytes <= *spare {
            *spare -= class.bytes;
        } else if let Some(grant) = self.take_idle(class) {
            return grant;
        }
        self.add(class, None)
    }

    /// Frees the oldest idle block of this class, if nothing uses it any more (E7).
    fn free_oldest(&mut self, class: Class, is_retired: impl FnMut(Point) -> bool) -> bool {
        let oldest = self.idle.get(&class).and_then(VecDeque::front);
        let unused = oldest.is_some_and(|grant| grant.uses.iter().all(is_retired));
        let Some(grant) = unused.then(|| self.take_idle(class)).flatten() else {
            return false;
        };
        self.held -= class.bytes;
        self.slots.remove(grant.block.slot);
        self.to_free.push(grant.block);
        true
    }

    /// Frees one idle block that is not wanted, the largest that it can.
    pub fn free_surplus(
        &mut self,
        wanted: &Wanted,
        mut is_retired: impl FnMut(Point) -> bool,
    ) -> bool {
        let surplus: Vec<Class> = (self.idle.iter().rev())
            .filter(|(class, list)| list.len() > wanted.get(class).copied().unwrap_or(0))
            .map(|(&class, _)| class)
            .collect();
        surplus
            .into_iter()
            .any(|class| self.free_oldest(class, &mut is_retired))
    }

    /// Frees idle blocks, largest first, until they hold at most `keep` bytes or the usual share.
    pub fn trim(&mut self, keep: Option<usize>, is_retired: impl Fn(Point) -> bool) {
        let keep = keep.unwrap_or(IDLE_BYTES.max(self.held - self.idle_bytes));
        if self.idle_bytes > keep {
            let classes: Vec<Class> = self.idle.keys().rev().copied().collect();
            for class in classes {
                while self.idle_bytes > keep && self.free_oldest(class, &is_retired) {}
            }
        }
    }

    pub fn has_orphans(&self) -> bool {
        !self.orphans.is_empty()
    }

    /// Lets go of the adopted blocks that nothing uses any more (E7).
    #[inline]
    pub fn release_orphans(&mut self, is_retired: impl Fn(Point) -> bool) {
        for grant in self
            .orphans
            .extract_if(.., |grant| grant.uses.iter().all(&is_retired))
        {
            self.slots.remove(grant.block.slot);
            self.to_free.push(grant.block);
        }
    }

    /// The owner of the block that was used longest ago, and before `now`. A search surveys the blocks
    /// at most once, and passes over those that it has `deferred`.
    pub fn next_victim(
        &mut self,
        now: u64,
        surveyed: &mut bool,
        deferred: &[(u64, usize)],
    ) -> Option<(O, (u64, usize))> {
        loop {
            if self.victims.is_empty() && !std::mem::replace(surveyed, true) {
                let all = self
                    .slots
                    .iter()
                    .map(|(index, slot)| (slot.last_used, index));
                self.victims = all.filter(|victim| !deferred.contains(victim)).collect();
                self.victims.sort_unstable_by(|a, b| b.cmp(a));
            }
            let victim @ (last_used, index) = self.victims.pop()?;
            let slot = self
                .slots
                .get(index)
                .filter(|slot| slot.last_used == last_used);
            if let Some(owner) = slot
                .filter(|_| last_used != now)
                .and_then(|slot| slot.owner.clone())
            {
                return Some((owner, victim));
            }
        }
    }

    /// Makes victims that could not leave yet the first to be tried again.
    pub fn defer(&mut self, deferred: Vec<(u64, usize)>) {
        self.victims.extend(deferred.into_iter().rev());
    }
}
