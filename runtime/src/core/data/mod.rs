//! A datum: its memory on the host, and which of its contents are poisoned.

mod datum;
mod memory;
mod poison;
mod rect;

pub(crate) use datum::{Datum, DatumRef, Form, Grid, Part, flag, gone, new_key};
pub(crate) use memory::HostMemory;
pub(crate) use poison::Poison;
pub(crate) use rect::Rect;
