//! Which rectangles of a datum hold no good contents.

use crate::base::error::Error;
use taskweft_scheduler::device::Rect;

#[derive(Clone)]
pub(crate) enum Poison {
    Failed(Error),
    Unwritten,
}

#[derive(Default)]
pub(crate) struct PoisonMap(Vec<(Rect, Poison)>);

impl PoisonMap {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A failure says more than a gap, so it comes first.
    pub fn find(&self, rect: Rect) -> Option<Poison> {
        let poison = self
            .0
            .iter()
            .filter(|(poisoned, _)| poisoned.overlaps(rect))
            .map(|(_, poison)| poison);
        poison
            .min_by_key(|poison| matches!(poison, Poison::Unwritten))
            .cloned()
    }

    pub fn add(&mut self, rect: Rect, poison: Poison) {
        if !rect.is_empty() {
            self.0.push((rect, poison));
        }
    }

    /// Clears a rectangle, and returns the old poison for the caller to drop outside its lock. Unless it
    /// was `written`, only failures go.
    pub fn clear(&mut self, rect: Rect, written: bool) -> Vec<(Rect, Poison)> {
        let displaced: Vec<(Rect, Poison)> = self
            .0
            .extract_if(.., |(poisoned, poison)| {
                poisoned.overlaps(rect) && (written || matches!(poison, Poison::Failed(_)))
            })
            .collect();
        for (poisoned, poison) in &displaced {
            self.0
                .extend(poisoned.without(rect).map(|rest| (rest, poison.clone())));
        }
        displaced
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clearing_a_hole_leaves_every_other_cell_marked() {
        let mut poison = PoisonMap::default();
        poison.add(Rect::whole(5, 6), Poison::Unwritten);
        let hole = Rect {
            rows: (1, 3),
            cols: (2, 5),
        };
        poison.clear(hole, true);
        for (row, col) in (0..5).flat_map(|row| (0..6).map(move |col| (row, col))) {
            let cell = Rect {
                rows: (row, row + 1),
                cols: (col, col + 1),
            };
            assert_eq!(poison.find(cell).is_none(), hole.contains(cell), "{cell:?}");
        }
    }
}
