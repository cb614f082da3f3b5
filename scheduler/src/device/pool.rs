//! A device's memory: blocks that are reused in stream order, within a budget.
//!
//! A block that is given back keeps the points of its last uses, and its next owner depends on them. A
//! request takes the smallest idle block that is large enough. Where buffers are addresses, what it does
//! not need is split off, and idle neighbours merge again.

use std::collections::BTreeMap;

use smallvec::SmallVec;
use taskweft_places::Buffer;

use super::block::{Block, Grant, Size};
use super::directory::Directory;
use super::point::{Point, Points};
use super::sync_map::reduce;

/// Once sizes are seen to vary, new segments are rounded up to one of so many classes in each doubling.
const CLASSES: usize = 8;
/// A request takes a block of at most so many times its size, if that can be split and if it cannot. The
/// segment then stays for as long as the request's owner does.
const MOST_SPLIT: usize = 8;
const MOST_UNSPLIT: usize = 2;
/// Splits keep the alignment that GPU drivers give.
const SPLIT_ALIGN: usize = 256;
/// Idle blocks of the wrong sizes may take the pool to this many halves of the most that was ever alive.
const GROWTH_HALVES: usize = 5;
/// The busy blocks that are compared, to find one that is worth waiting for.
const MOST_COMPARED: usize = 64;

/// Alignment, bytes, and then oldest first.
type IdleKey = (usize, usize, u64);

/// One block that a task lacks.
#[derive(Clone, Copy)]
pub(crate) struct Want {
    pub size: Size,
    /// The task's kernel is its first user, rather than a copy that could run ahead.
    pub is_for_kernel: bool,
}

/// How a task takes its blocks.
pub(crate) struct Terms<'a, E> {
    pub directory: &'a Directory<E>,
    /// What its kernel follows anyway.
    pub follows: &'a Points,
    /// The most that the pool may hold.
    pub limit: usize,
    /// Only segments of just the sizes asked for will do.
    pub exact: bool,
}

/// Why a task has no blocks yet.
pub(crate) enum Shortage {
    /// The driver must give these first: what was asked for, and its bytes. They count as held already.
    Allocate(Vec<(Size, usize)>),
    /// An idle block that is of no use will be free to go when this operation has retired.
    Await(Point),
    /// So many bytes over the limit, of which `coming` are idle but in use by the `blockers`.
    Over {
        excess: usize,
        coming: usize,
        blockers: Box<Points>,
    },
}

pub(crate) struct Pool {
    splits: bool,
    streams: usize,
    /// The bytes of all segments, idle ones included, and those that are reserved outside them.
    pub held: usize,
    pub peak: usize,
    /// Those that are reserved outside them.
    pub outside: usize,
    /// The bytes that the blocks' owners asked for, now and at most since the pool was last trimmed.
    alive: usize,
    most_alive: usize,
    /// The size of the last idle block that was a little too small.
    outgrown: usize,
    /// Numbers segments, and blocks as they become idle.
    clock: u64,
    idle: BTreeMap<IdleKey, Grant>,
    /// The idle blocks that are not whole, by segment and offset.
    fragments: BTreeMap<(Option<u64>, usize), IdleKey>,
    /// Adopted blocks that have lost their owner but not yet their last use.
    orphans: Vec<Grant>,
    /// Blocks that nothing uses any more, and that no longer count as held.
    pub to_free: Vec<Block>,
}

fn is_free<E: Clone>(directory: &Directory<E>, grant: &Grant) -> bool {
    grant.uses.iter().all(|point| directory.is_retired(point))
}

/// The operations of these sets that have not retired and that no other follows.
fn frontier<'a, E: Clone>(
    directory: &Directory<E>,
    sets: impl IntoIterator<Item = &'a Points>,
) -> Points {
    let mut all = Points::default();
    sets.into_iter().for_each(|set| all.add_all(set));
    reduce(directory, &mut all);
    all
}

impl Pool {
    /// For a device with so many kernel streams.
    pub fn new(splits: bool, streams: usize) -> Self {
        Self {
            splits,
            streams,
            held: 0,
            peak: 0,
            outside: 0,
            alive: 0,
            most_alive: 0,
            outgrown: 0,
            clock: 0,
            idle: BTreeMap::new(),
            fragments: BTreeMap::new(),
            orphans: Vec::new(),
            to_free: Vec::new(),
        }
    }

    /// Takes a segment that [`Shortage::Allocate`] asked for.
    pub fn add(&mut self, buffer: Buffer, asked: Size, bytes: usize) -> Grant {
        self.clock += 1;
        self.peak = self.peak.max(self.held);
        self.alive += asked.bytes;
        let block = Block::new(buffer, Some(self.clock), bytes, asked);
        Grant {
            block,
            uses: Points::default(),
        }
    }

    pub fn give_back(&mut self, mut grant: Grant) {
        if grant.block.is_adopted() {
            return self.orphans.push(grant);
        }
        self.alive -= grant.block.asked.bytes;
        let Block {
            segment,
            offset,
            bytes,
            ..
        } = grant.block;
        let before = (self
            .fragments
            .range((segment, 0)..(segment, offset))
            .next_back())
        .filter(|((_, start), (_, length, _))| start + length == offset);
        let after = self.fragments.get(&(segment, offset + bytes));
        for key in [before.map(|(_, &key)| key), after.copied()]
            .into_iter()
            .flatten()
        {
            let neighbour = self.take_idle(key);
            grant.block.offset = grant.block.offset.min(neighbour.block.offset);
            grant.block.bytes += neighbour.block.bytes;
            grant.uses.add_all(&neighbour.uses);
        }
        self.make_idle(grant);
    }

    fn make_idle(&mut self, grant: Grant) {
        self.clock += 1;
        let block = &grant.block;
        let key = (block.align, block.bytes, self.clock);
        if !block.is_whole() {
            self.fragments.insert((block.segment, block.offset), key);
        }
        self.idle.insert(key, grant);
    }

    fn take_idle(&mut self, key: IdleKey) -> Grant {
        let grant = self.idle.remove(&key).expect("it was just found");
        self.fragments
            .remove(&(grant.block.segment, grant.block.offset));
        grant
    }

    /// Gives an idle block an owner, and splits off what that does not need.
    fn lend(&mut self, key: IdleKey, size: Size) -> Grant {
        let mut grant = self.take_idle(key);
        let kept = size
            .bytes
            .next_multiple_of(grant.block.align.max(SPLIT_ALIGN));
        if self.splits && grant.block.bytes > kept + kept / CLASSES {
            let mut block = grant.block.clone();
            (block.offset, block.bytes) = (block.offset + kept, block.bytes - kept);
            self.make_idle(Grant {
                block,
                uses: grant.uses.clone(),
            });
            grant.block.bytes = kept;
        }
        grant.block.asked = size;
        self.alive += size.bytes;
        grant
    }

    /// The idle block for a request, and whether the task would rather have new memory.
    ///
    /// A block costs nothing if the task follows its last uses anyway. Otherwise taking it orders the task
    /// behind unrelated work. That is accepted once the busy blocks show a queue, rather than work that
    /// runs side by side, since more memory would only make that queue longer.
    fn find<E: Clone>(&self, want: Want, terms: &Terms<'_, E>) -> Option<(IdleKey, bool)> {
        let (Size { bytes, align }, directory) = (want.size, terms.directory);
        let most = match (terms.exact, self.splits) {
            (true, _) => bytes,
            (false, true) => bytes.saturating_mul(MOST_SPLIT),
            (false, false) => bytes.saturating_mul(MOST_UNSPLIT),
        };
        let least_from = |align: usize| Some(self.idle.range((align, 0, 0)..).next()?.0.0);
        let aligns = std::iter::successors(least_from(align), |align| least_from(align + 1));
        let fitting =
            aligns.flat_map(|align| self.idle.range((align, bytes, 0)..=(align, most, u64::MAX)));
        let fitting = fitting.filter(|(_, grant)| !terms.exact || grant.block.is_whole());
        let mut busy: SmallVec<[(IdleKey, &Points); 8]> = SmallVec::new();
        for (&key, grant) in fitting.take(self.streams + 1) {
            let is_followed = || {
                let last = frontier(directory, [terms.follows, &grant.uses]);
                last.iter().all(|point| terms.follows.covers(point))
            };
            if is_free(directory, grant) || (want.is_for_kernel && is_followed()) {
                return Some((key, false));
            }
            busy.push((key, &grant.uses));
        }
        let last = frontier(directory, busy.iter().map(|&(_, uses)| uses));
        let is_queued =
            |(_, uses): &&(IdleKey, &Points)| !last.iter().any(|point| uses.covers(point));
        match busy.iter().find(is_queued) {
            Some(&(key, _)) => Some((key, false)),
            None => Some((busy.first()?.0, busy.len() <= self.streams)),
        }
    }

    /// A block for each request, in their order, or none at all. It uses those in `fresh` first.
    pub fn reserve<E: Clone>(
        &mut self,
        wanted: &[Want],
        terms: &Terms<'_, E>,
        fresh: &mut Vec<Grant>,
    ) -> Result<Vec<Grant>, Shortage> {
        let (is_first_round, mut missing, mut optional) =
            (fresh.is_empty(), Vec::new(), Vec::new());
        let (mut grants, mut are_fresh) = (Vec::new(), Vec::new());
        for &want in wanted {
            // They were allocated in this order, and are kept last first.
            if let Some(index) = fresh.iter().rposition(|own| own.block.asked == want.size) {
                grants.push(fresh.remove(index));
                are_fresh.push(true);
            } else if let Some((key, prefers_new)) = self.find(want, terms) {
                grants.push(self.lend(key, want.size));
                are_fresh.push(false);
                optional.extend((prefers_new && is_first_round).then_some(want.size));
            } else {
                missing.push(want.size);
            }
        }
        let shortage = self.shortage(&missing, &optional, terms);
        self.most_alive = self.most_alive.max(self.alive);
        let Some(shortage) = shortage else {
            return Ok(grants);
        };
        for (grant, is_fresh) in grants.into_iter().zip(are_fresh).rev() {
            match is_fresh {
                true => fresh.push(grant),
                false => self.give_back(grant),
            }
        }
        Err(shortage)
    }

    /// Frees idle segments until so many more bytes are within the limit.
    fn fit<E: Clone>(
        &mut self,
        bytes: usize,
        limit: usize,
        directory: &Directory<E>,
    ) -> Result<(), Shortage> {
        let over = |pool: &Self| pool.held.saturating_add(bytes).saturating_sub(limit);
        let (coming, blockers) = self.free_idle(directory, over(self));
        match over(self) {
            0 => Ok(()),
            excess => Err(Shortage::Over {
                excess,
                coming,
                blockers: blockers.into(),
            }),
        }
    }

    /// Counts memory that is in no segment.
    pub fn reserve_outside<E: Clone>(
        &mut self,
        bytes: usize,
        limit: usize,
        directory: &Directory<E>,
    ) -> Result<(), Shortage> {
        self.fit(bytes, limit, directory)?;
        self.outside += bytes;
        self.held += bytes;
        self.alive += bytes;
        self.peak = self.peak.max(self.held);
        Ok(())
    }

    pub fn unreserve_outside(&mut self, bytes: usize) {
        self.outside -= bytes;
        self.held -= bytes;
        self.alive -= bytes;
    }

    fn shortage<E: Clone>(
        &mut self,
        missing: &[Size],
        optional: &[Size],
        terms: &Terms<'_, E>,
    ) -> Option<Shortage> {
        let needed = (missing.iter()).fold(0, |sum: usize, size| sum.saturating_add(size.bytes));
        let class = |pool: &mut Self, &size: &Size| {
            (
                size,
                if terms.exact {
                    size.bytes
                } else {
                    pool.class_of(size)
                },
            )
        };
        let mut sizes = Vec::from_iter(missing.iter().map(|size| class(self, size)));
        if needed > 0 {
            let over = |pool: &Self, limit| pool.held.saturating_add(needed).saturating_sub(limit);
            if let Err(shortage) = self.fit(needed, terms.limit, terms.directory) {
                return Some(shortage);
            }
            let usual =
                (self.most_alive.max(self.alive + needed) / 2).saturating_mul(GROWTH_HALVES);
            self.free_idle(terms.directory, over(self, usual));
            if over(self, usual) > 0
                && let Some(point) = self.queued_use(terms)
            {
                return Some(Shortage::Await(point));
            }
        }
        let mut room = terms.limit.saturating_sub(self.held + needed);
        let mut affords = |bytes: usize| room.checked_sub(bytes).map(|left| room = left).is_some();
        for (size, bytes) in &mut sizes {
            if !affords(*bytes - size.bytes) {
                *bytes = size.bytes;
            }
        }
        let optional = optional.iter().filter(|size| affords(size.bytes));
        sizes.extend(optional.map(|&size| (size, size.bytes)));
        self.held += sizes.iter().map(|(_, bytes)| bytes).sum::<usize>();
        (!sizes.is_empty()).then_some(Shortage::Allocate(sizes))
    }

    /// The bytes of a new segment. Data that stays is spared the rounding, so a budget holds what it says.
    fn class_of(&mut self, Size { bytes, align }: Size) -> usize {
        let near = bytes - bytes / CLASSES..bytes;
        if let Some((&(_, outgrown, _), _)) = self
            .idle
            .range((align, near.start, 0)..(align, bytes, 0))
            .next()
        {
            self.outgrown = outgrown;
        }
        let step = ((1 << bytes.ilog2()) / CLASSES).max(1);
        let rounded = bytes.checked_next_multiple_of(step);
        rounded
            .filter(|_| near.contains(&self.outgrown))
            .unwrap_or(bytes)
    }

    /// The last use of an idle segment that the task, or the use of another, follows. Waiting for that
    /// holds back only work that would have queued.
    fn queued_use<E: Clone>(&self, terms: &Terms<'_, E>) -> Option<Point> {
        let whole = self
            .idle
            .values()
            .rev()
            .filter(|grant| grant.block.is_whole());
        let uses = whole.take(MOST_COMPARED).map(|grant| &grant.uses);
        let mut last = frontier(terms.directory, uses.clone().chain([terms.follows]));
        last.retain(|point| !terms.follows.covers(point));
        let queued = uses.filter(|uses| !last.iter().any(|point| uses.covers(point)));
        let pending = queued
            .flat_map(Points::iter)
            .filter(|&point| !terms.directory.is_retired(point));
        pending.min_by_key(|point| point.number)
    }

    fn free(&mut self, key: IdleKey) {
        let block = self.take_idle(key).block;
        self.held -= block.bytes;
        self.to_free.push(block);
    }

    /// Frees idle segments that nothing uses any more (E7), largest first, until it has so many bytes.
    /// Returns the bytes of those that it passed over, and what uses them.
    fn free_idle<E: Clone>(&mut self, directory: &Directory<E>, bytes: usize) -> (usize, Points) {
        let (mut keys, mut freed, mut coming, mut blockers) = (Vec::new(), 0, 0, Points::default());
        for (&key, grant) in self
            .idle
            .iter()
            .rev()
            .filter(|(_, grant)| grant.block.is_whole())
        {
            if freed >= bytes {
                break;
            } else if is_free(directory, grant) {
                keys.push(key);
                freed += grant.block.bytes;
            } else {
                coming += grant.block.bytes;
                blockers.add_all(&grant.uses);
            }
        }
        keys.into_iter().for_each(|key| self.free(key));
        blockers.retain(|point| !directory.is_retired(point));
        (coming, blockers)
    }

    pub fn has_idle_segment(&self) -> bool {
        self.idle.len() > self.fragments.len()
    }

    /// The blocks that are idle now became so no later than this.
    pub fn now(&self) -> u64 {
        self.clock
    }

    /// Frees the segments that have been idle since then, and that nothing uses any more (E7).
    pub fn trim<E: Clone>(&mut self, directory: &Directory<E>, since: u64) {
        let is_old = |(key, grant): &(&IdleKey, &Grant)| {
            key.2 <= since && grant.block.is_whole() && is_free(directory, grant)
        };
        for key in Vec::from_iter(self.idle.iter().filter(is_old).map(|(&key, _)| key)) {
            self.free(key);
            self.most_alive = self.alive;
        }
    }

    pub fn has_orphans(&self) -> bool {
        !self.orphans.is_empty()
    }

    /// Lets go of the adopted blocks that nothing uses any more (E7).
    #[inline]
    pub fn release_orphans<E: Clone>(&mut self, directory: &Directory<E>) {
        let unused = self
            .orphans
            .extract_if(.., |grant| is_free(directory, grant));
        self.to_free.extend(unused.map(|grant| grant.block));
    }
}
