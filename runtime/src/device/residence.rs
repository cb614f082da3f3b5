//! Moves data to a place ahead of need, and keeps it there.

use std::panic::Location;

use super::engine::Intent;
use super::job::Body;
use super::{DeviceTaskBuilder, Place};
use crate::access::{Read, Use};
use crate::task::{Submission, Untyped};
use crate::{Data, DeviceAccess, Frozen, Task};

impl DeviceAccess for Untyped {}

#[track_caller]
fn keep<T: ?Sized>(data: &Data<T>, place: &Place, name: &'static str, intent: Intent) -> Task<()> {
    let how = if matches!(intent, Intent::Unpin) {
        // A turn, because as a reader it could overtake the pin before it.
        Use::LOOK.as_turn()
    } else {
        Use::READ
    };
    let submission = Submission::new(
        &data.datum.shared,
        Untyped(data.datum.clone(), how),
        Location::caller(),
    );
    DeviceTaskBuilder::new(submission, [place])
        .name(name)
        .with_body(Body::Keep(intent))
        .submit()
}

impl<T: ?Sized> Data<T>
where
    Read<T>: DeviceAccess,
{
    /// Copies the contents to a place, as a reader in the order, unless they are there already.
    #[track_caller]
    pub fn prefetch(&self, place: &Place) -> Task<()> {
        keep(self, place, "prefetch", Intent::Prefetch)
    }

    /// [Prefetches](Data::prefetch), and keeps the memory on the place from being evicted.
    #[track_caller]
    pub fn pin(&self, place: &Place) -> Task<()> {
        keep(self, place, "pin", Intent::Pin)
    }

    /// Undoes [`Data::pin`].
    #[track_caller]
    pub fn unpin(&self, place: &Place) -> Task<()> {
        keep(self, place, "unpin", Intent::Unpin)
    }
}

impl<T: ?Sized> Frozen<T> {
    /// The same contents as ordinary data, to prefetch or pin them. A task that writes it is refused.
    pub fn as_data(&self) -> &Data<T> {
        &self.0
    }
}
