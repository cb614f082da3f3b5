//! A datum: its memory on the host, and which of its contents are poisoned.

mod datum;
mod device_use;
mod poison;
mod reorder;

pub(crate) use datum::{
    Datum, DatumRef, Form, Grid, Planes, Room, count, flag, gone, new_key, too_large,
};
pub(crate) use device_use::DeviceUse;
pub(crate) use poison::Poison;
pub(crate) use reorder::{Contribution, ReorderBuffer};
