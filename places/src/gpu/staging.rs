//! Copies between the host and a device, through pinned memory.
//!
//! A piece of a copy normally has a pinned block of its own: an upload fills it at once, and a
//! download *lands* from it once the copy is over. When the pool has no block, the piece goes through
//! the stream's reserve instead. So the submitting thread never waits for the device, and no stream
//! waits for another's staging.
//!
//! - **H1.** A piece keeps its block, and its place in the queue, until its stream is known to be past
//!   it and it has landed. No operation is passed while it has a piece in the queue.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, TryLockError};

use super::abi::RawStream;
use super::context::Binding;
use super::copy::End;
use super::lock;
use super::piece::Piece;
use super::pinned::{PinnedBlock, PinnedPool};
use super::reserve::Reserve;
use crate::command::HostRegion;
use crate::device::{Progress, SMALL_COPY};
use crate::error::Result;

#[derive(Debug)]
struct Staged {
    /// Its operation.
    number: u64,
    piece: Piece,
    block: PinnedBlock,
    /// It is part of a download that only `land` may move.
    is_large_download: bool,
}

/// The staged copies of one stream.
#[derive(Debug)]
pub(super) struct Staging {
    pool: Arc<PinnedPool>,
    /// In the stream's order. Never held while bytes move.
    queue: Mutex<VecDeque<Staged>>,
    /// Held by whoever takes pieces from the queue.
    landing: Mutex<()>,
    reserve: OnceLock<Reserve>,
}

impl Staging {
    pub fn new(pool: &Arc<PinnedPool>) -> Self {
        Self {
            pool: Arc::clone(pool),
            queue: Mutex::default(),
            landing: Mutex::default(),
            reserve: OnceLock::new(),
        }
    }

    /// Enqueues a copy as the operation of this number.
    ///
    /// # Safety
    /// As for `Device::submit`, and `stream` is the one that owns this staging.
    pub unsafe fn copy(
        &self,
        binding: &Binding<'_>,
        (stream, number): (RawStream, u64),
        is_download: bool,
        host: HostRegion,
        device: End,
    ) -> Result<()> {
        for piece in Piece::cut(is_download, host, device) {
            let Some(block) = self.pool.take(binding, piece.bytes()) else {
                // SAFETY: the caller's promise, and the stream calls `abandon` when it drops.
                unsafe { self.reserve(binding)?.copy(binding, stream, piece) }?;
                continue;
            };
            // SAFETY: the block is fresh and large enough, and H1 keeps it alive.
            let enqueued = unsafe {
                if !is_download {
                    piece.exchange(block.start());
                }
                piece.enqueue(binding, stream, block.start())
            };
            // After a failure some rows may be in the stream, so the block stays. None of it lands.
            let is_download = is_download && enqueued.is_ok();
            let mut staged = Staged {
                number,
                piece,
                block,
                is_large_download: is_download && host.bytes() > SMALL_COPY,
            };
            staged.piece.is_download = is_download;
            lock(&self.queue).push_back(staged);
            enqueued?;
        }
        Ok(())
    }

    fn reserve(&self, binding: &Binding<'_>) -> Result<&Reserve> {
        if let Some(reserve) = self.reserve.get() {
            return Ok(reserve);
        }
        let block = self.pool.take_reserve(binding)?;
        Ok(self.reserve.get_or_init(|| Reserve::new(block)))
    }

    /// Lands small downloads and gives blocks back, and says how far that went. It never waits.
    ///
    /// # Safety
    /// The device is past the operation `reached`.
    pub unsafe fn retire(&self, reached: u64) -> Progress {
        if let Some(landing) = self.try_landing() {
            let due = |staged: &Staged| staged.number <= reached && !staged.is_large_download;
            // SAFETY: the caller's promise.
            unsafe { self.take_while(&landing, due) };
        }
        match lock(&self.queue).front() {
            Some(staged) if staged.number <= reached => Progress {
                completed: staged.number - 1,
                must_land: staged.is_large_download,
            },
            _ => Progress {
                completed: reached,
                must_land: false,
            },
        }
    }

    /// Lands downloads of any size, and gives blocks back.
    ///
    /// # Safety
    /// The device is past the operation `reached`.
    pub unsafe fn land(&self, reached: u64) {
        // SAFETY: the caller's promise.
        unsafe { self.take_while(&lock(&self.landing), |staged| staged.number <= reached) }
    }

    /// # Safety
    /// The device is past every piece that is `due`.
    unsafe fn take_while(&self, _landing: &MutexGuard<'_, ()>, due: impl Fn(&Staged) -> bool) {
        let next = || {
            let queue = lock(&self.queue);
            let staged = queue.front().filter(|staged| due(staged))?;
            Some((staged.piece, staged.block.start()))
        };
        while let Some((piece, block)) = next() {
            if piece.is_download {
                // SAFETY: the copy is over, and only the holder of `landing` takes the piece from the
                // queue. So the block is alive, and D4 holds (H1).
                unsafe { piece.exchange(block) }
            }
            lock(&self.queue).pop_front();
        }
    }

    fn try_landing(&self) -> Option<MutexGuard<'_, ()>> {
        match self.landing.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    /// Makes sure that no piece touches host memory any more, for a stream that is idle or lost.
    /// False, with nothing done, while another thread is in `land`.
    pub fn abandon(&self) -> bool {
        let Some(_landing) = self.try_landing() else {
            return false;
        };
        lock(&self.queue).clear();
        if let Some(reserve) = self.reserve.get() {
            reserve.abandon();
        }
        true
    }
}
