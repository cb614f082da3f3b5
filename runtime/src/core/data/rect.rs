//! Rectangles of elements.

/// Half-open ranges of rows and columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rect {
    pub rows: (usize, usize),
    pub cols: (usize, usize),
}

impl Rect {
    /// Empty data still fails and recovers, so a whole has at least one cell.
    pub fn whole(rows: usize, cols: usize) -> Self {
        Self {
            rows: (0, rows.max(1)),
            cols: (0, cols.max(1)),
        }
    }

    pub fn is_empty(self) -> bool {
        self.rows.0 >= self.rows.1 || self.cols.0 >= self.cols.1
    }

    fn intersection(self, other: Self) -> Self {
        let common = |a: (usize, usize), b: (usize, usize)| (a.0.max(b.0), a.1.min(b.1));
        Self {
            rows: common(self.rows, other.rows),
            cols: common(self.cols, other.cols),
        }
    }

    pub fn overlaps(self, other: Self) -> bool {
        !self.intersection(other).is_empty()
    }

    pub fn contains(self, other: Self) -> bool {
        self.intersection(other) == other
    }

    /// What is left around an overlapping hole.
    pub fn without(self, hole: Self) -> impl Iterator<Item = Self> {
        let hole = self.intersection(hole);
        [
            Self {
                rows: (self.rows.0, hole.rows.0),
                ..self
            },
            Self {
                rows: (hole.rows.1, self.rows.1),
                ..self
            },
            Self {
                cols: (self.cols.0, hole.cols.0),
                ..hole
            },
            Self {
                cols: (hole.cols.1, self.cols.1),
                ..hole
            },
        ]
        .into_iter()
        .filter(|rect| !rect.is_empty())
    }
}
