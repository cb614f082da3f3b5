//! The memory that a module allocates. It is kept from call to call, since fresh pages cost a fault each.

use std::sync::Mutex;

use memmap2::MmapMut;
use taskweft_places::locking::lock;

use crate::blob::Blob;

/// IREE's code assumes that every buffer starts at a multiple of this.
pub(super) const ALIGNMENT: usize = Blob::ALIGNMENT;
/// The address of a buffer that has no memory, since IREE takes no null.
pub(super) const NOWHERE: *mut u8 = std::ptr::without_provenance_mut(ALIGNMENT);
/// Sizes are rounded up to one of so many classes in each doubling, so that a longer input seldom needs more.
const CLASSES: usize = 8;
/// The usual size of one. Blocks from this size on ask for such pages.
const HUGE_PAGE: usize = 2 << 20;
/// A request takes a block of at most so many times its size.
const MOST_OVERSIZE: usize = 8;
/// A block goes back to the system once so many calls have done without it.
const UNUSED_FOR_CALLS: u64 = 256;

/// The least memory with the alignment that IREE's code needs.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub(super) struct Line(pub [u8; ALIGNMENT]);

/// Initialised memory with the alignment that IREE's code needs.
pub(super) struct Block {
    address: *mut u8,
    capacity: usize,
    _owner: Box<dyn Send>,
}

// SAFETY: it owns its memory.
unsafe impl Send for Block {}

impl Block {
    fn new(bytes: usize) -> Option<Self> {
        let capacity =
            bytes.checked_next_multiple_of(((1 << bytes.ilog2()) / CLASSES).max(ALIGNMENT))?;
        let (address, _owner): (_, Box<dyn Send>) = if capacity < HUGE_PAGE {
            let mut lines = vec![Line([0; ALIGNMENT]); capacity / ALIGNMENT];
            (lines.as_mut_ptr().cast(), Box::new(lines))
        } else {
            let mut pages = MmapMut::map_anon(capacity).ok()?;
            // A call streams through its weights, and misses the TLB less often so. It is only a hint.
            #[cfg(target_os = "linux")]
            let _ = pages.advise(memmap2::Advice::HugePage);
            (pages.as_mut_ptr(), Box::new(pages))
        };
        Some(Self {
            address,
            capacity,
            _owner,
        })
    }

    pub fn address(&self) -> *mut u8 {
        self.address
    }
}

/// The blocks that nothing uses now.
#[derive(Default)]
pub(super) struct Spares(Mutex<Idle>);

#[derive(Default)]
struct Idle {
    /// Each with the number of calls so far when it came back.
    blocks: Vec<(Block, u64)>,
    calls: u64,
}

impl Spares {
    /// A block of at least this size, with unspecified contents.
    pub fn take(&self, bytes: usize) -> Result<Block, String> {
        let wanted = bytes.max(ALIGNMENT);
        let mut idle = lock(&self.0);
        let capacities = idle.blocks.iter().map(|(block, _)| block.capacity);
        let fits = wanted..=wanted.saturating_mul(MOST_OVERSIZE);
        // Of equals the last, which is the likeliest to be in a cache.
        let fitting = capacities
            .enumerate()
            .rev()
            .filter(|(_, own)| fits.contains(own));
        if let Some((index, _)) = fitting.min_by_key(|&(_, capacity)| capacity) {
            return Ok(idle.blocks.remove(index).0);
        }
        // The new block will do for most of what one of these did.
        let outgrown = wanted / MOST_OVERSIZE..wanted;
        let outgrown = (idle.blocks.iter()).rposition(|(own, _)| outgrown.contains(&own.capacity));
        let outgrown = outgrown.map(|index| idle.blocks.remove(index));
        drop(idle);
        drop(outgrown);
        Block::new(wanted).ok_or_else(|| format!("cannot allocate {bytes} bytes"))
    }

    /// An aligned copy.
    pub fn copy_of(&self, bytes: &[u8]) -> Result<Block, String> {
        let block = self.take(bytes.len())?;
        // SAFETY: the block is ours, and is large enough.
        unsafe { (block.address()).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(block)
    }

    pub fn give_back(&self, block: Block) {
        let mut idle = lock(&self.0);
        let now = idle.calls;
        idle.blocks.push((block, now));
    }

    /// Counts a call.
    pub fn age(&self) {
        let mut idle = lock(&self.0);
        idle.calls += 1;
        let now = idle.calls;
        (idle.blocks).retain(|(_, since)| now - since <= UNUSED_FOR_CALLS);
    }

    pub fn clear(&self) {
        lock(&self.0).blocks.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn held(spares: &Spares) -> Vec<usize> {
        let idle = lock(&spares.0);
        Vec::from_iter(idle.blocks.iter().map(|(block, _)| block.capacity))
    }

    fn call(spares: &Spares, sizes: &[usize]) {
        let blocks = Vec::from_iter(sizes.iter().map(|&bytes| spares.take(bytes).unwrap()));
        for (block, &bytes) in blocks.into_iter().zip(sizes) {
            assert!(block.capacity >= bytes && block.address().addr() % ALIGNMENT == 0);
            spares.give_back(block);
        }
        spares.age();
    }

    #[test]
    fn growing_calls_keep_no_history_and_a_rare_size_goes() {
        let spares = Spares::default();
        (1..=200).for_each(|length| call(&spares, &[0, length << 10, length << 12]));
        let grown = held(&spares);
        assert!(
            grown.len() == 3 && grown.iter().sum::<usize>() < 1250 << 10,
            "{grown:?}"
        );
        call(&spares, &[150 << 10, 700 << 10]);
        assert_eq!(held(&spares), grown);
        (0..UNUSED_FOR_CALLS).for_each(|_| call(&spares, &[4096]));
        assert_eq!(held(&spares), [4096]);
    }

    #[test]
    fn an_impossible_size_is_an_error() {
        for bytes in [usize::MAX, usize::MAX / 2] {
            let refusal = Spares::default().take(bytes).err();
            assert_eq!(refusal, Some(format!("cannot allocate {bytes} bytes")));
        }
    }
}
