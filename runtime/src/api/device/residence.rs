//! Moves data to a place ahead of need, and keeps it there.

use super::builder::DeviceTaskBuilder;
use super::place::Place;
use crate::api::access::Read;
use crate::api::data::{Data, Frozen};
use crate::core::access::{AccessMode, DeviceAccess, UntypedAccess};
use crate::core::device::{Action, Residence};
use crate::core::task::{Task, TaskSpec};

#[track_caller]
fn keep<T: ?Sized>(
    data: &Data<T>,
    place: &Place,
    name: &'static str,
    residence: Residence,
) -> Task<()> {
    let how = if matches!(residence, Residence::Unpin) {
        // It commutes, because as a reader it could overtake the pin before it.
        AccessMode::LOOK.commuting()
    } else {
        AccessMode::READ
    };
    let spec = TaskSpec::new(&data.datum.shared, UntypedAccess(data.datum.clone(), how));
    DeviceTaskBuilder::new(spec, [place])
        .name(name)
        .submit(Action::Keep(residence))
}

impl<T: ?Sized> Data<T>
where
    Read<T>: DeviceAccess,
{
    /// Copies the contents to a place, as a reader in the order, unless they are there already.
    #[track_caller]
    pub fn prefetch(&self, place: &Place) -> Task<()> {
        keep(self, place, "prefetch", Residence::Prefetch)
    }

    /// [Prefetches](Data::prefetch), and keeps the memory on the place from being evicted.
    #[track_caller]
    pub fn pin(&self, place: &Place) -> Task<()> {
        keep(self, place, "pin", Residence::Pin)
    }

    /// Undoes [`Data::pin`].
    #[track_caller]
    pub fn unpin(&self, place: &Place) -> Task<()> {
        keep(self, place, "unpin", Residence::Unpin)
    }
}

impl<T: ?Sized> Frozen<T> {
    /// The same contents as ordinary data, to prefetch or pin them. A task that writes it is refused.
    pub fn as_data(&self) -> &Data<T> {
        &self.0
    }
}
