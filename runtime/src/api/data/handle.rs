//! The typed handle to a datum.

use std::fmt;
use std::marker::PhantomData;

use crate::core::data::DatumRef;

/// A handle to contents that a context orders the accesses to. Clones name the same contents.
///
/// The contents are dropped once the last handle is gone and the last task on them has finished.
pub struct Data<T: ?Sized> {
    pub(crate) datum: DatumRef,
    /// Invariant, because tasks write through it.
    _contents: PhantomData<fn(*mut T) -> *mut T>,
}

impl<T: ?Sized> Data<T> {
    /// The datum's view must be a `T`.
    pub(crate) fn wrap(datum: DatumRef) -> Self {
        Self {
            datum,
            _contents: PhantomData,
        }
    }

    /// The extents, outermost first: none for a value, one for a slice, rows and columns for a matrix,
    /// and planes before those for a volume. They never change, so this waits for nothing.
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
