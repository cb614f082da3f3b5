//! The operations on one core, by faer. A tile is packed column by column.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{LltError, cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::linalg::{matmul::matmul, triangular_solve::solve_lower_triangular_in_place};
use faer::{Accum, MatMut, MatRef, Par};

use super::{Operation, Sizes};

/// The row of a tile, from 0, whose pivot is not positive.
#[derive(Clone, Copy, Debug)]
pub struct BadPivot(pub usize);

impl Operation {
    /// Changes `target` on this thread. It panics if the tiles do not have these sizes.
    pub fn apply(
        self,
        sizes: Sizes,
        inputs: &[&[f64]],
        target: &mut [f64],
    ) -> Result<(), BadPivot> {
        let target = MatMut::from_column_major_slice_mut(target, sizes.rows, sizes.columns);
        let input = |index: usize, rows: usize| {
            MatRef::from_column_major_slice(inputs[index], rows, sizes.depth)
        };
        match self {
            Self::Factor => factor(target)?,
            Self::Solve => {
                let lower = input(0, sizes.columns);
                solve_lower_triangular_in_place(lower, target.transpose_mut(), Par::Seq);
            }
            Self::Square => {
                let a = input(0, sizes.rows);
                let (lower, whole) = (BlockStructure::TriangularLower, BlockStructure::Rectangular);
                let b = a.transpose();
                triangular::matmul(
                    target,
                    lower,
                    Accum::Add,
                    a,
                    whole,
                    b,
                    whole,
                    -1.0,
                    Par::Seq,
                );
            }
            Self::Multiply => {
                let (a, b) = (input(0, sizes.rows), input(1, sizes.columns));
                matmul(target, Accum::Add, a, b.transpose(), -1.0, Par::Seq);
            }
        }
        Ok(())
    }
}

/// Leaves zeros above the diagonal, so that the result multiplies like any other tile.
fn factor(mut tile: MatMut<'_, f64>) -> Result<(), BadPivot> {
    let needs = cholesky_in_place_scratch::<f64>(tile.nrows(), Par::Seq, Default::default());
    cholesky_in_place(
        tile.as_mut(),
        Default::default(),
        Par::Seq,
        MemStack::new(&mut MemBuffer::new(needs)),
        Default::default(),
    )
    .map_err(|LltError::NonPositivePivot { index }| BadPivot(index))?;
    for column in 1..tile.ncols() {
        tile.as_mut()
            .col_mut(column)
            .subrows_mut(0, column)
            .fill(0.0);
    }
    Ok(())
}
