//! Tells a matrix that is symmetric up to rounding from one that is not.

use super::MatrixError;

/// How far two mirrored entries may differ, relative to the largest entry of the matrix.
const MATRIX_TOLERANCE: f64 = 1e-13;
/// And relative to their own row and column, so that huge entries elsewhere hide no real difference.
const LOCAL_TOLERANCE: f64 = 1e-8;

/// An entry, counted from 0, and its mirror image.
#[derive(Clone, Copy)]
pub(super) struct Pair {
    pub row: usize,
    pub column: usize,
    pub value: f64,
    pub mirrored: f64,
    pub line: u64,
}

impl Pair {
    fn gap(&self) -> f64 {
        (self.value - self.mirrored).abs()
    }

    fn check(&self, tolerance: f64) -> Result<(), MatrixError> {
        if self.gap() <= tolerance {
            return Ok(());
        }
        let (row, column) = (self.row + 1, self.column + 1);
        let cause = format!(
            "the matrix is not symmetric: \
             entry ({row}, {column}) is {:?}, but ({column}, {row}) is {:?}",
            self.value, self.mirrored
        );
        Err(MatrixError::at(self.line, cause))
    }
}

/// Sees every value and every pair, in any order.
#[derive(Default)]
pub(super) struct Symmetry {
    largest: f64,
    worst: Option<Pair>,
}

impl Symmetry {
    pub fn add_value(&mut self, value: f64) {
        self.largest = self.largest.max(value.abs());
    }

    pub fn add_pair(
        &mut self,
        pair: Pair,
        diagonal: impl Fn(usize) -> f64,
    ) -> Result<(), MatrixError> {
        if pair.value == pair.mirrored {
            return Ok(());
        }
        if self.worst.is_none_or(|worst| worst.gap() < pair.gap()) {
            self.worst = Some(pair);
        }
        let [a, b] = [pair.row, pair.column].map(|index| diagonal(index).abs().sqrt());
        pair.check(LOCAL_TOLERANCE * (a * b).max(pair.value.abs()))
    }

    pub fn finish(self) -> Result<(), MatrixError> {
        (self.worst).map_or(Ok(()), |pair| pair.check(MATRIX_TOLERANCE * self.largest))
    }
}
