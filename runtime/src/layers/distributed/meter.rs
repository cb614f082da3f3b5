//! Counts what a rank sends, and gives it the memory that it holds.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use taskweft_scheduler::sync::Mutex;

use super::spares::{Fit, Spares};
use crate::base::error::Result;
use crate::base::memory::HostMemory;
use crate::core::data::Datum;

/// What one rank has sent, and what it holds in host memory. It counts contents, not headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The bytes sent to other ranks.
    pub bytes_sent: u64,
    /// The bytes of its own data, of copies, and of its contributions to reductions.
    pub bytes_held: u64,
    /// The most that `bytes_held` has been.
    pub peak_bytes_held: u64,
}

#[derive(Default)]
pub(super) struct Meter {
    sent: AtomicU64,
    held: AtomicU64,
    peak: AtomicU64,
    /// Only while copies keep coming. With what is held, they stay within the peak.
    spares: Mutex<Option<Spares>>,
}

/// Memory that counts as held until its datum lets go of it.
struct Counted {
    memory: HostMemory,
    fit: Fit,
    is_copy: bool,
    meter: Arc<Meter>,
}

impl Drop for Counted {
    fn drop(&mut self) {
        let mut spares = self.meter.spares.lock();
        self.meter.held.fetch_sub(self.fit.0, Relaxed);
        if let Some(spares) = spares.as_mut().filter(|_| self.is_copy) {
            spares.put(self.fit, self.memory.clone());
        }
    }
}

impl Meter {
    pub fn usage(&self) -> Usage {
        Usage {
            bytes_sent: self.sent.load(Relaxed),
            bytes_held: self.held.load(Relaxed),
            peak_bytes_held: self.peak.load(Relaxed),
        }
    }

    pub fn note_sent(&self, bytes: usize) {
        self.sent.fetch_add(bytes as u64, Relaxed);
    }

    /// Gives a datum that was made from a shape its zeroed memory.
    pub fn allocate(self: &Arc<Self>, datum: &Datum) -> Result<()> {
        self.count(datum, datum.memory()?, false).map(drop)
    }

    /// Gives such a datum memory with any contents, for a copy to fill, and returns the address.
    pub fn allocate_copy(self: &Arc<Self>, datum: &Datum) -> Result<*mut u8> {
        let spare = self.spares.lock().get_or_insert_default().take(fit(datum));
        self.count(datum, spare.map_or_else(|| datum.memory(), Ok)?, true)
    }

    /// Frees the memory of earlier copies, and keeps no more until the next one comes.
    pub fn free_spares(&self) {
        let _freed_unlocked = self.spares.lock().take();
    }

    fn count(
        self: &Arc<Self>,
        datum: &Datum,
        memory: HostMemory,
        is_copy: bool,
    ) -> Result<*mut u8> {
        let address = NonNull::new(memory.address()?).expect("an allocation is not null");
        let fit @ (bytes, _) = fit(datum);
        {
            let mut spares = self.spares.lock();
            let held = self.held.fetch_add(bytes, Relaxed) + bytes;
            let peak = self.peak.fetch_max(held, Relaxed);
            if let Some(spares) = &mut *spares {
                spares.shrink_to(peak.saturating_sub(held));
            }
        }
        let counted = Counted {
            memory,
            fit,
            is_copy,
            meter: self.clone(),
        };
        datum.cold.lock().memory = Some(HostMemory::owned(address, counted));
        Ok(address.as_ptr())
    }
}

fn fit(datum: &Datum) -> Fit {
    (datum.bytes() as u64, datum.element.align())
}
