//! Drops that pass the exit gate.

use std::ops::Deref;

use crate::exit::Call;

/// A value whose drop calls the driver.
pub(super) struct Gated<T> {
    value: T,
    /// It comes last, to cover the value's drop.
    dropping: Option<Call>,
}

impl<T> Gated<T> {
    pub fn new(value: T) -> Self {
        let dropping = None;
        Self { value, dropping }
    }
}

impl<T> Deref for Gated<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> Drop for Gated<T> {
    fn drop(&mut self) {
        self.dropping = Call::start();
    }
}
