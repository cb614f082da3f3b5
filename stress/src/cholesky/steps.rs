//! The tile algorithm, apart from who runs it: how a matrix is cut, and the steps in their order.

use std::ops::Range;

/// A tile's row and column. Only tiles with `row >= column` exist.
pub type Position = (usize, usize);

/// The most rows of a default tile: three tiles of this size stay in a core's share of the cache.
const LARGEST_DEFAULT_TILE: usize = 288;
/// Default tiles are multiples of this, which every vector kernel's block divides.
const TILE_GRAIN: usize = 48;

/// A square matrix cut into square tiles. Those at the edges may be smaller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiling {
    order: usize,
    tile: usize,
}

impl Tiling {
    /// Tiles of `tile` rows, as far as the matrix has them.
    pub fn new(order: usize, tile: usize) -> Self {
        let tile = tile.min(order).max(1);
        Self { order, tile }
    }

    /// The largest tiles that leave each of `cores` several to work on.
    pub fn for_cores(order: usize, cores: usize) -> Self {
        let tile = order / (cores.max(1) * 64).isqrt();
        let tile = tile.clamp(2 * TILE_GRAIN, LARGEST_DEFAULT_TILE);
        Self::new(order, tile - tile % TILE_GRAIN)
    }

    /// The rows of the matrix.
    pub fn order(self) -> usize {
        self.order
    }

    /// The rows of a whole tile.
    pub fn tile(self) -> usize {
        self.tile
    }

    /// The tiles along one side.
    pub fn side(self) -> usize {
        self.order.div_ceil(self.tile)
    }

    /// The matrix's rows in one row of tiles, which are also its columns in that column.
    pub fn span(self, index: usize) -> Range<usize> {
        index * self.tile..self.order.min((index + 1) * self.tile)
    }

    /// The tiles on and below the diagonal, row by row.
    pub fn positions(self) -> impl Iterator<Item = Position> {
        (0..self.side()).flat_map(|row| (0..=row).map(move |column| (row, column)))
    }

    /// The floating-point operations of a factorisation, by the usual count.
    pub fn flops(self) -> f64 {
        (self.order as f64).powi(3) / 3.0
    }

    /// Steps that factor the matrix when run one by one.
    pub fn steps(self) -> impl Iterator<Item = Step> {
        let side = self.side();
        (0..side).flat_map(move |panel| {
            (panel..side)
                .flat_map(move |column| (column..side).map(move |row| Step { row, column, panel }))
        })
    }

    /// The sizes that a step works on.
    pub fn sizes(self, step: Step) -> Sizes {
        let [rows, columns, depth] =
            [step.row, step.column, step.panel].map(|index| self.span(index).len());
        Sizes {
            rows,
            columns,
            depth,
        }
    }
}

/// The target tile of a step has `rows` and `columns`, and its inputs have `depth` columns.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Sizes {
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
}

/// What a step does to its target `T`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// `T = L`, where `L Lᵀ = T`.
    Factor,
    /// `T = T L⁻ᵀ`, from the input `L`.
    Solve,
    /// `T -= A Aᵀ` in the lower triangle, from the input `A`.
    Square,
    /// `T -= A Bᵀ`, from the inputs `A` and `B`.
    Multiply,
}

impl Operation {
    /// Its name in errors and traces, and as a kernel.
    pub fn name(self) -> &'static str {
        match self {
            Self::Factor => "cholesky_factor",
            Self::Solve => "cholesky_solve",
            Self::Square => "cholesky_square",
            Self::Multiply => "cholesky_multiply",
        }
    }
}

/// The change that one column of tiles, the panel, makes to one tile.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    row: usize,
    column: usize,
    panel: usize,
}

impl Step {
    /// The tile that it changes.
    pub fn target(self) -> Position {
        (self.row, self.column)
    }

    /// What it does.
    pub fn operation(self) -> Operation {
        match (self.column == self.panel, self.row == self.column) {
            (true, true) => Operation::Factor,
            (true, false) => Operation::Solve,
            (false, true) => Operation::Square,
            (false, false) => Operation::Multiply,
        }
    }

    /// The tiles that it reads, in the order of [`Operation`].
    pub fn inputs(self) -> impl Iterator<Item = Position> {
        let rows = match self.operation() {
            Operation::Factor => [None, None],
            Operation::Solve | Operation::Square => [Some(self.column), None],
            Operation::Multiply => [Some(self.row), Some(self.column)],
        };
        rows.into_iter().flatten().map(move |row| (row, self.panel))
    }

    /// The critical path runs through each panel in turn, so the next is made ready while the rest of
    /// the matrix is still being updated from this one.
    pub fn priority(self) -> i32 {
        match self.operation() {
            Operation::Factor => 3,
            Operation::Solve => 2,
            Operation::Square | Operation::Multiply => i32::from(self.column == self.panel + 1),
        }
    }
}
