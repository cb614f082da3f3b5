//! Counts the host memory of a `cpu` place's loaded functions inside its budget, each piece once.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::{Arc, Weak};

use taskweft_compilers::caller::Resident;
use taskweft_scheduler::device::{Intent, Request};

use super::step::poll_step;
use crate::base::claim::Claim;
use crate::base::error::Result;
use crate::core::engine::{Attempt, Dispatcher, Engine};
use crate::core::kernel::Reservation;
use crate::core::place::OpenPlace;

/// Counts those that the place does not count yet, all or none. It evicts data to make room.
pub(super) async fn count(
    engine: &Engine,
    place: &OpenPlace,
    residents: &[Resident],
) -> Result<Vec<Arc<Reservation>>> {
    let _turn = Claim::acquire(place.reserving.clone(), 1).await;
    place.unload_dropped();
    let counted = || place.reservations.lock();
    counted().retain(|_, own| own.strong_count() > 0);
    let known = |own: &Resident| (*own, counted().get(own).and_then(Weak::upgrade));
    let residents: HashMap<_, _> = residents.iter().map(known).collect();
    let missing = residents.iter().filter(|(_, known)| known.is_none());
    let bytes = missing.map(|(own, _)| own.bytes).sum();
    reserve(engine, &place.dispatcher, bytes).await?;
    let reservation = |(own, known): (Resident, Option<_>)| {
        known.unwrap_or_else(|| {
            let (dispatcher, bytes) = (place.dispatcher.clone(), own.bytes);
            let new = Arc::new(Reservation { dispatcher, bytes });
            counted().insert(own, Arc::downgrade(&new));
            new
        })
    };
    Ok(residents.into_iter().map(reservation).collect())
}

/// It goes ahead of all launches, of which some are waiting for it.
async fn reserve(engine: &Engine, dispatcher: &Dispatcher, bytes: usize) -> Result<()> {
    let (submission, mut attempt) = (engine.next_submission(), Attempt::default());
    poll_fn(|context| {
        let request = Request {
            intent: Intent::Reserve(bytes),
            accesses: &[],
            scratch: &[],
            after: &[],
            priority: i32::MAX,
            submission,
            attended: false,
        };
        let waker = context.waker();
        // SAFETY: it has no accesses and no launch.
        unsafe { poll_step(engine, dispatcher, &request, &mut attempt, waker, drop) }
    })
    .await
}
