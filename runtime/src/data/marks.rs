//! Which rectangles of a datum hold no good contents.

use crate::Error;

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

    fn is_empty(self) -> bool {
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
    fn without(self, hole: Self) -> impl Iterator<Item = Self> {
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

#[derive(Clone)]
pub(crate) enum Mark {
    Failed(Error),
    Unwritten,
}

#[derive(Default)]
pub(super) struct Marks(Vec<(Rect, Mark)>);

impl Marks {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A failure says more than a gap, so it comes first.
    pub fn find(&self, rect: Rect) -> Option<Mark> {
        let marks = self
            .0
            .iter()
            .filter(|(marked, _)| marked.overlaps(rect))
            .map(|(_, mark)| mark);
        marks
            .min_by_key(|mark| matches!(mark, Mark::Unwritten))
            .cloned()
    }

    pub fn add(&mut self, rect: Rect, mark: Mark) {
        if !rect.is_empty() {
            self.0.push((rect, mark));
        }
    }

    /// Unmarks a rectangle, and returns the old marks for the caller to drop outside its lock. Unless it
    /// was `written`, only failures go.
    pub fn clear(&mut self, rect: Rect, written: bool) -> Vec<(Rect, Mark)> {
        let displaced: Vec<(Rect, Mark)> = self
            .0
            .extract_if(.., |(marked, mark)| {
                marked.overlaps(rect) && (written || matches!(mark, Mark::Failed(_)))
            })
            .collect();
        for (marked, mark) in &displaced {
            self.0
                .extend(marked.without(rect).map(|rest| (rest, mark.clone())));
        }
        displaced
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clearing_a_hole_leaves_every_other_cell_marked() {
        let mut marks = Marks::default();
        marks.add(Rect::whole(5, 6), Mark::Unwritten);
        let hole = Rect {
            rows: (1, 3),
            cols: (2, 5),
        };
        marks.clear(hole, true);
        for (row, col) in (0..5).flat_map(|row| (0..6).map(move |col| (row, col))) {
            let cell = Rect {
                rows: (row, row + 1),
                cols: (col, col + 1),
            };
            assert_eq!(marks.find(cell).is_none(), hole.contains(cell), "{cell:?}");
        }
    }
}
