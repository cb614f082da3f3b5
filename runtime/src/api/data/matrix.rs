//! The view that a task gets of a matrix or of one of its tiles.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

use crate::core::data::Grid;

/// A row-major matrix, or a tile of one. Like a slice, it only exists behind a reference.
///
/// ```
/// # let ctx = taskweft::Context::new()?;
/// let matrix = ctx.matrix(2, 3, vec![1, 2, 3, 4, 5, 6])?;
/// let corner = ctx.task(matrix.read()).run(|matrix| matrix[(1, 2)] + matrix.row(0)[0]);
/// assert_eq!(corner.wait()?, 7);
/// # Ok::<(), taskweft::Error>(())
/// ```
#[repr(C)]
pub struct Matrix<T> {
    grid: Grid,
    _elements: PhantomData<T>,
    /// Safe code cannot move or swap what has no size, so a view stays with its datum.
    _unsized: [()],
}

impl<T> Matrix<T> {
    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.grid.rows
    }

    /// The number of columns.
    pub fn cols(&self) -> usize {
        self.grid.cols
    }

    /// The elements from the start of one row to the start of the next. What lies between two rows of
    /// a tile belongs to other tiles.
    pub fn stride(&self) -> usize {
        self.grid.stride
    }

    /// The first element, for libraries that take a pointer and a stride.
    pub fn as_ptr(&self) -> *const T {
        self.grid.first.cast()
    }

    /// The first element, for writing.
    pub fn as_mut_ptr(&mut self) -> *mut T {
        self.grid.first.cast()
    }

    /// All the elements, unless there are gaps between the rows. A matrix that takes no memory has none,
    /// and may have too many rows to visit.
    pub(super) fn as_contiguous(&self) -> Option<&[T]> {
        let len = self.rows() * self.cols();
        // SAFETY: the slice has the bytes of the rows and no others (V2).
        (self.stride() == self.cols() || len == 0 || size_of::<T>() == 0)
            .then(|| unsafe { std::slice::from_raw_parts(self.as_ptr(), len) })
    }

    #[track_caller]
    fn raw_row(&self, row: usize) -> *mut [T] {
        assert!(
            row < self.rows(),
            "row {row} is outside a matrix of {} rows",
            self.rows()
        );
        let first = self
            .grid
            .first
            .cast::<T>()
            .wrapping_add(row * self.stride());
        std::ptr::slice_from_raw_parts_mut(first, self.cols())
    }

    /// One row. It panics if there is no such row.
    #[track_caller]
    pub fn row(&self, row: usize) -> &[T] {
        // SAFETY: the row lies in the datum, which this view's holder may read (V2).
        unsafe { &*self.raw_row(row) }
    }

    /// One row, for writing. It panics if there is no such row.
    #[track_caller]
    pub fn row_mut(&mut self, row: usize) -> &mut [T] {
        // SAFETY: the row lies in the datum, which this view's holder has to itself (V2).
        unsafe { &mut *self.raw_row(row) }
    }

    /// The rows, from the top.
    pub fn iter_rows(&self) -> impl ExactSizeIterator<Item = &[T]> {
        (0..self.rows()).map(|row| self.row(row))
    }

    /// The rows, for writing.
    pub fn iter_rows_mut(&mut self) -> impl ExactSizeIterator<Item = &mut [T]> {
        // SAFETY: as in `row_mut`, and rows do not overlap.
        (0..self.rows()).map(|row| unsafe { &mut *self.raw_row(row) })
    }
}

impl<T> Index<(usize, usize)> for Matrix<T> {
    type Output = T;

    #[track_caller]
    fn index(&self, (row, col): (usize, usize)) -> &T {
        &self.row(row)[col]
    }
}

impl<T> IndexMut<(usize, usize)> for Matrix<T> {
    #[track_caller]
    fn index_mut(&mut self, (row, col): (usize, usize)) -> &mut T {
        &mut self.row_mut(row)[col]
    }
}

impl<T: fmt::Debug> fmt::Debug for Matrix<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter_rows()).finish()
    }
}
