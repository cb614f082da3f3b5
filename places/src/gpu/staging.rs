//! Copies between the host and a device, through pinned memory.
//!
//! A copy is cut into pieces. A piece normally has a pinned block of its own: an upload fills it at
//! once, and a download is emptied by whoever learns that the copy is over. When the pool has no
//! block, the piece is *relayed* instead: it uses the stream's one reserve block, which a host
//! function fills or empties in the stream's order. So the enqueuing thread never waits for the
//! device, and no stream waits for another's staging.
//!
//! - **S1.** A piece stays in the ledger from its enqueuing until its stream is known to be past it.
//! - **S2.** Nothing learns of completion from a host function. After a fault it may run late or
//!   never, so `abandon` bars it from memory.

use std::collections::{BTreeMap, VecDeque};
use std::ptr;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use super::abi::*;
use super::context::{Binding, bound_call};
use super::driver::Vendor;
use super::lock;
use super::pinned::{Block, PinnedPool, SLAB_BYTES};
use crate::{HostRegion, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Direction {
    Upload,
    Download,
}

/// A range of a region's packed bytes.
#[derive(Clone, Copy, Debug)]
struct Piece {
    direction: Direction,
    region: HostRegion,
    offset: usize,
    bytes: usize,
}

impl Piece {
    /// Gathers an upload into the block, or scatters a download from it.
    ///
    /// # Safety
    /// D4 holds for the region, the piece fits the block, and the device is not using the block.
    unsafe fn exchange(&self, block: &Block) {
        let HostRegion {
            address,
            row_bytes,
            pitch,
            ..
        } = self.region;
        let mut done = 0;
        while done < self.bytes {
            let (at, left) = (self.offset + done, self.bytes - done);
            let (row, column) = (at / row_bytes, at % row_bytes);
            let run = if pitch == row_bytes {
                left
            } else {
                left.min(row_bytes - column)
            };
            // SAFETY: the run lies within the region's rows, and within the block.
            unsafe {
                let (host, pinned) = (address.add(row * pitch + column), block.start().add(done));
                match self.direction {
                    Direction::Upload => ptr::copy_nonoverlapping(host, pinned, run),
                    Direction::Download => ptr::copy_nonoverlapping(pinned, host, run),
                }
            }
            done += run;
        }
    }

    /// Enqueues the copy between the block and the buffer that starts at `device`.
    ///
    /// # Safety
    /// The piece fits both, and both stay alive until the stream is past the copy.
    unsafe fn enqueue(
        &self,
        binding: &Binding<'_>,
        stream: RawStream,
        block: &Block,
        device: Address,
    ) -> Result<()> {
        let (pinned, device, bytes) = (block.start().cast(), device + self.offset, self.bytes);
        // SAFETY: the caller's promise.
        unsafe {
            match self.direction {
                Direction::Upload => bound_call!(binding, upload(device, pinned, bytes, stream)),
                Direction::Download => {
                    bound_call!(binding, download(pinned, device, bytes, stream))
                }
            }
        }
    }
}

/// A stream's reserve block, or `None` once it is abandoned (S2).
type Reserve = Arc<Mutex<Option<Arc<Block>>>>;

/// The relays whose host function has not run, by the number that it is given. It may never run (S2),
/// so it cannot own its relay.
static RELAYS: Mutex<BTreeMap<usize, Relay>> = Mutex::new(BTreeMap::new());
static RELAYS_MADE: AtomicUsize = AtomicUsize::new(1);

/// The work of one host function.
struct Relay {
    piece: Piece,
    reserve: Reserve,
}

impl Relay {
    fn enqueue(self, binding: &Binding<'_>, stream: RawStream) -> Result<()> {
        let number = RELAYS_MADE.fetch_add(1, Ordering::Relaxed);
        lock(&RELAYS).insert(number, self);
        let relay = ptr::without_provenance_mut(number);
        // SAFETY: each function takes such a number, and the stream is alive.
        unsafe {
            match binding.context.driver.vendor {
                Vendor::Cuda => bound_call!(binding, host_function(stream, Self::run, relay)),
                // HIP's host function is marked beta, and missing from 5.2.
                Vendor::Hip => {
                    bound_call!(
                        binding,
                        stream_callback(stream, Self::run_if_well, relay, 0)
                    )
                }
            }
        }
    }

    unsafe extern "C" fn run(relay: *mut c_void) {
        // SAFETY: the caller's promise, which is that of `run_if_well`.
        unsafe { Self::run_if_well(ptr::null_mut(), SUCCESS, relay) }
    }

    /// # Safety
    /// `relay` is the number from `enqueue`, and its stream has reached this point.
    unsafe extern "C" fn run_if_well(_: RawStream, status: Status, relay: *mut c_void) {
        let Some(relay) = lock(&RELAYS).remove(&relay.addr()) else {
            return;
        };
        // The block is only borrowed, so dropping the relay can never call the driver.
        if let (SUCCESS, Some(block)) = (status, &*lock(&relay.reserve)) {
            // SAFETY: the stream is stalled on this function, and D4 holds until `abandon` (S2).
            unsafe { relay.piece.exchange(block) }
        }
    }
}

/// An enqueued piece. A relayed one has no block.
#[derive(Debug)]
struct Entry {
    number: u64,
    piece: Piece,
    block: Option<Block>,
}

/// The staged copies of one stream.
#[derive(Debug)]
pub(super) struct Staging {
    pool: Arc<PinnedPool>,
    ledger: Mutex<VecDeque<Entry>>,
    enqueued: AtomicU64,
    /// Held while downloads land, so that nobody returns ahead of a piece that another has taken.
    landing: Mutex<()>,
    reserve: OnceLock<(Arc<Block>, Reserve)>,
}

impl Staging {
    pub fn new(pool: &Arc<PinnedPool>) -> Self {
        Self {
            pool: Arc::clone(pool),
            ledger: Mutex::default(),
            enqueued: AtomicU64::new(0),
            landing: Mutex::default(),
            reserve: OnceLock::new(),
        }
    }

    /// Enqueues a copy between a region and the buffer that starts at `device`.
    ///
    /// # Safety
    /// D1 and D4 hold, the buffer is large enough, and `stream` is the one that owns this staging.
    pub unsafe fn copy(
        &self,
        binding: &Binding<'_>,
        stream: RawStream,
        direction: Direction,
        region: HostRegion,
        device: Address,
    ) -> Result<()> {
        for offset in (0..region.bytes()).step_by(SLAB_BYTES) {
            let bytes = SLAB_BYTES.min(region.bytes() - offset);
            let piece = Piece {
                direction,
                region,
                offset,
                bytes,
            };
            let Some(block) = self.pool.take(binding, bytes) else {
                // SAFETY: the caller's promise.
                let outcome = unsafe { self.relay(binding, stream, piece, device) };
                // Even after a failure, the first half of the relay may be in the stream.
                self.enter(piece, None);
                outcome?;
                continue;
            };
            // SAFETY: the block is fresh and large enough, and S1 keeps it alive.
            unsafe {
                if direction == Direction::Upload {
                    piece.exchange(&block);
                }
                piece.enqueue(binding, stream, &block, device)?;
            }
            self.enter(piece, Some(block));
        }
        Ok(())
    }

    /// # Safety
    /// As for `copy`.
    unsafe fn relay(
        &self,
        binding: &Binding<'_>,
        stream: RawStream,
        piece: Piece,
        device: Address,
    ) -> Result<()> {
        let (block, reserve) = match self.reserve.get() {
            Some(reserve) => reserve,
            None => {
                let block = Arc::new(self.pool.take_reserve(binding)?);
                let shared = Arc::new(Mutex::new(Some(Arc::clone(&block))));
                self.reserve.get_or_init(|| (block, shared))
            }
        };
        let relay = Relay {
            piece,
            reserve: Arc::clone(reserve),
        };
        // SAFETY: the block holds any piece, and lives as long as the stream, which runs in order.
        let copy = || unsafe { piece.enqueue(binding, stream, block, device) };
        match piece.direction {
            Direction::Upload => relay.enqueue(binding, stream).and_then(|()| copy()),
            Direction::Download => copy().and_then(|()| relay.enqueue(binding, stream)),
        }
    }

    fn enter(&self, piece: Piece, block: Option<Block>) {
        let mut ledger = lock(&self.ledger);
        let number = self.enqueued.fetch_add(1, Ordering::Release) + 1;
        ledger.push_back(Entry {
            number,
            piece,
            block,
        });
    }

    /// The number of pieces that the stream has been given.
    pub fn mark(&self) -> u64 {
        self.enqueued.load(Ordering::Acquire)
    }

    pub fn is_settled(&self) -> bool {
        lock(&self.ledger).is_empty()
    }

    /// Lands the downloads up to a mark, and gives their blocks back.
    ///
    /// # Safety
    /// The stream is past the mark.
    pub unsafe fn settle(&self, mark: u64) {
        let _landing = lock(&self.landing);
        let next = || {
            let mut ledger = lock(&self.ledger);
            let due = ledger.front()?.number <= mark;
            due.then(|| ledger.pop_front())?
        };
        while let Some(Entry { piece, block, .. }) = next() {
            if let (Direction::Download, Some(block)) = (piece.direction, &block) {
                // SAFETY: the copy is over. Its `finish` or `synchronize` has not returned, since
                // either would have taken the entry, so D4 holds.
                unsafe { piece.exchange(block) }
            }
        }
    }

    /// Makes sure that no piece touches host memory any more. The stream is idle or lost.
    pub fn abandon(&self) {
        let _landing = lock(&self.landing);
        lock(&self.ledger).clear();
        if let Some((_, reserve)) = self.reserve.get() {
            *lock(reserve) = None;
            lock(&RELAYS).retain(|_, relay| !Arc::ptr_eq(&relay.reserve, reserve));
        }
    }
}
