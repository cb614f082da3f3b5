//! One line of the `coordinate` format.

/// A listed value. Its indices count from 0, and fit because the dense matrix fits in memory.
pub(super) struct Entry {
    pub row: u32,
    pub column: u32,
    pub value: f64,
    pub line: u64,
}

impl Entry {
    /// The column and row of it or its mirror image, whichever is in the lower triangle.
    pub fn lower(&self) -> (u32, u32) {
        (self.row.min(self.column), self.row.max(self.column))
    }
}
