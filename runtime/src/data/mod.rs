//! Data: what tasks read and write.

mod create;
mod datum;
mod frozen;
mod marks;
mod matrix;
mod memory;
mod parts;
mod retrieve;

use std::fmt;
use std::marker::PhantomData;

pub(crate) use create::make;
pub(crate) use datum::{Datum, ElementType, Form, Handle, flag, new_key};
pub use frozen::Frozen;
pub(crate) use marks::{Mark, Rect};
pub(crate) use matrix::Grid;
pub use matrix::Matrix;
pub(crate) use memory::HostMemory;

/// A handle to contents that a context orders the accesses to. Clones name the same contents.
///
/// The contents are dropped once the last handle is gone and the last task on them has finished.
pub struct Data<T: ?Sized> {
    pub(crate) datum: Handle,
    /// Invariant, because tasks write through it.
    _contents: PhantomData<fn(*mut T) -> *mut T>,
}

impl<T: ?Sized> Data<T> {
    /// The datum's view must be a `T`.
    fn wrap(datum: Datum) -> Self {
        let scheduler = datum.shared.scheduler.clone();
        Self {
            datum: Handle::new(&scheduler, datum),
            _contents: PhantomData,
        }
    }

    /// The extents, outermost first: none for a value, one for a slice, rows and columns for a matrix.
    /// They never change, so this waits for nothing.
    pub fn shape(&self) -> &[usize] {
        &self.datum.shape
    }
}

impl<T> Data<[T]> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.datum.len()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl<T: ?Sized> Clone for Data<T> {
    #[inline]
    fn clone(&self) -> Self {
        Self {
            datum: self.datum.clone(),
            _contents: PhantomData,
        }
    }
}

impl<T: ?Sized> fmt::Debug for Data<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Data")
            .field("element", &self.datum.element.name())
            .field("shape", &self.shape())
            .finish()
    }
}
