//! The matrix to factor, which gives any of its tiles on demand.

use std::sync::Arc;

use super::{Position, Tiling};
use crate::matrix_market::SymmetricMatrix;

/// A symmetric matrix. Clones are cheap.
#[derive(Clone, Debug)]
pub enum Input {
    /// A positive definite matrix that takes no memory, and is the same on every machine.
    Generated {
        /// Its rows.
        order: usize,
    },
    /// A matrix from a file.
    Read(Arc<SymmetricMatrix>),
}

impl Input {
    /// Its rows.
    pub fn order(&self) -> usize {
        match self {
            Self::Generated { order } => *order,
            Self::Read(matrix) => matrix.order(),
        }
    }

    /// One element.
    pub fn at(&self, row: usize, column: usize) -> f64 {
        match self {
            // The diagonal outweighs the rest of its row, which makes the matrix positive definite.
            Self::Generated { order } if row == column => *order as f64,
            Self::Generated { .. } => noise(row.max(column), row.min(column)),
            Self::Read(matrix) => matrix.values()[column * matrix.order() + row],
        }
    }

    /// Writes a tile, column by column.
    pub fn fill(&self, tiling: Tiling, (row, column): Position, tile: &mut [f64]) {
        let rows = tiling.span(row);
        for (values, column) in tile.chunks_mut(rows.len()).zip(tiling.span(column)) {
            for (value, row) in values.iter_mut().zip(rows.clone()) {
                *value = self.at(row, column);
            }
        }
    }
}

/// A number in `[-1, 1)` that looks random.
fn noise(row: usize, column: usize) -> f64 {
    /// 2⁶⁴ divided by the golden ratio.
    const ODD: u64 = 0x9E37_79B9_7F4A_7C15;
    let mut bits = ((row as u64) << 32 | column as u64).wrapping_mul(ODD);
    for _ in 0..2 {
        bits = (bits ^ bits >> 32).wrapping_mul(ODD);
    }
    (bits as i64 >> 11) as f64 / (1u64 << 52) as f64
}
