//! Who owns which tile.

use crate::base::error::{Error, Result};

/// Deals tiles out over a grid of ranks, which repeats down and across.
///
/// ```
/// let layout = taskweft::distributed::BlockCyclic::new(2, 3)?;
/// assert_eq!([layout.owner(0, 2), layout.owner(1, 0), layout.owner(2, 4)], [2, 3, 1]);
/// # Ok::<(), taskweft::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockCyclic {
    rows: usize,
    cols: usize,
}

impl BlockCyclic {
    /// A grid of `rows` by `cols` ranks, numbered row by row. It fails if that is none, or too many.
    pub fn new(rows: usize, cols: usize) -> Result<Self> {
        match rows.checked_mul(cols) {
            Some(1..) => Ok(Self { rows, cols }),
            _ => Err(Error::invalid(format!(
                "there is no grid of {rows} by {cols} ranks"
            ))),
        }
    }

    /// The squarest grid of this many ranks, with no fewer rows than columns. It fails for none.
    pub fn squarest(ranks: usize) -> Result<Self> {
        let cols = (1..=ranks.isqrt()).rfind(|cols| ranks.is_multiple_of(*cols));
        let cols = cols.unwrap_or(1);
        Self::new(ranks / cols, cols)
    }

    /// The rank that owns the tile in this row and column of tiles.
    pub fn owner(self, row: usize, col: usize) -> usize {
        row % self.rows * self.cols + col % self.cols
    }
}
