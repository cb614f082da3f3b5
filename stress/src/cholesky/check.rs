//! What a finished factor says about itself, tile by tile.

use std::iter::Sum;

use super::{Input, Operation, Position, Sizes, Tiling};

/// The matrix is not positive definite.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the matrix is not positive definite: the pivot of row {} is not positive", row + 1)]
pub struct NotPositiveDefinite {
    /// Counted from 0.
    pub row: usize,
}

impl Input {
    /// The largest element of the diagonal, which no element of a positive definite matrix exceeds.
    /// It fails if one of them is not positive.
    pub fn scale(&self) -> Result<f64, NotPositiveDefinite> {
        (0..self.order()).try_fold(0.0, |largest: f64, row| match self.at(row, row) {
            value if value > 0.0 => Ok(largest.max(value)),
            _ => Err(NotPositiveDefinite { row }),
        })
    }
}

/// What the factor's tile at `(index, index)` adds to the natural log of the matrix's determinant.
pub fn log_det(tiling: Tiling, index: usize, tile: &[f64]) -> Result<f64, NotPositiveDefinite> {
    let rows = tiling.span(index);
    let pivots = tile.iter().step_by(rows.len() + 1);
    let term = |(row, &pivot): (usize, &f64)| match pivot > 0.0 {
        true => Ok(2.0 * pivot.ln()),
        false => Err(NotPositiveDefinite { row }),
    };
    rows.zip(pivots).map(term).sum()
}

/// Sums of squares over some tiles, in units of the matrix's [scale](Input::scale) so that they
/// neither overflow nor vanish.
#[derive(Clone, Copy, Debug, Default)]
pub struct Squares {
    /// Of `A - L Lᵀ`.
    pub error: f64,
    /// Of `A`.
    pub matrix: f64,
}

impl Squares {
    /// Those of one tile and its mirror image. `left` and `right` are the factor's tiles in the rows
    /// `position.0` and `position.1`, up to the column `position.1`.
    pub fn of_tile(
        input: &Input,
        scale: f64,
        tiling: Tiling,
        position: Position,
        left: &[&[f64]],
        right: &[&[f64]],
    ) -> Self {
        let [rows, columns] = [position.0, position.1].map(|index| tiling.span(index).len());
        let copies = if position.0 == position.1 { 1.0 } else { 2.0 };
        let squares = |tile: &[f64]| copies * tile.iter().map(|x| (x / scale).powi(2)).sum::<f64>();
        let mut tile = vec![0.0; rows * columns];
        input.fill(tiling, position, &mut tile);
        let matrix = squares(&tile);
        for (a, b) in left.iter().zip(right) {
            let sizes = Sizes {
                rows,
                columns,
                depth: a.len() / rows,
            };
            Operation::Multiply
                .apply(sizes, &[a, b], &mut tile)
                .expect("a product has no pivot");
        }
        let error = squares(&tile);
        Self { error, matrix }
    }

    /// `‖A - L Lᵀ‖ / ‖A‖` in the Frobenius norm, once all tiles are summed.
    pub fn residual(self) -> f64 {
        (self.error / self.matrix).sqrt()
    }
}

impl Sum for Squares {
    fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
        terms.fold(Self::default(), |sum, term| Self {
            error: sum.error + term.error,
            matrix: sum.matrix + term.matrix,
        })
    }
}
