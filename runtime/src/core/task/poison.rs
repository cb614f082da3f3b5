//! What a task's outcome does to the data that it still has access to.

use taskweft_scheduler::{JobContext, RawAccess};

use crate::base::error::Error;
use crate::core::access::data_accesses;
use crate::core::data::{DeviceUse, Poison, flag};

/// Makes the overwritten data good.
pub(crate) fn clear_poison(job: &JobContext<'_>) {
    // SAFETY: the accesses of a task that is being polled are granted.
    for access in unsafe { data_accesses(job.accesses()) }.filter(|access| access.clears_poison()) {
        access.datum.set_poison(None);
    }
}

/// Whether cancelling may stop a task that has started. It would poison data that is to stay intact.
pub(crate) fn may_stop_midway(job: &JobContext<'_>) -> bool {
    // SAFETY: the accesses of a task that is being polled are granted.
    unsafe { data_accesses(job.accesses()) }.all(|own| own.poisons(true) == own.poisons(false))
}

/// Tells the engine how a host task's overwrites went.
pub(super) fn end_overwrites(failed: bool, job: &JobContext<'_>) {
    // SAFETY: the accesses of a task that is being polled are granted.
    for access in unsafe { data_accesses(job.accesses()) } {
        if access.writes() && !access.fetches() {
            let engine = &access.datum.shared.engine;
            engine.end_overwrite(&DeviceUse::from(access), failed);
        }
    }
}

pub(super) fn poison_written(cause: &Error, started: bool, job: &JobContext<'_>) {
    // SAFETY: the accesses of a task that is being polled are granted.
    unsafe { poison_accesses(cause, started, job.accesses()) }
}

/// # Safety
/// The accesses are those of a task of this crate, and are as good as granted.
pub(crate) unsafe fn poison_accesses(cause: &Error, started: bool, raw_accesses: &[RawAccess]) {
    // SAFETY: the caller's promise.
    for access in unsafe { data_accesses(raw_accesses) }.filter(|access| access.poisons(started)) {
        let datum = access.datum;
        if datum.whole().flags() & (flag::FROZEN | flag::GONE) == 0 {
            // Contents that had failed already keep their first cause.
            let earlier = datum
                .poison()
                .filter(|poison| access.needs() && matches!(poison, Poison::Failed(_)));
            datum.set_poison(earlier.or_else(|| Some(Poison::Failed(cause.clone()))));
        }
    }
}
