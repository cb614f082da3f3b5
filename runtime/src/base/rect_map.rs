//! Values by rectangle, with a search that looks only near the rectangle that it is given.
//!
//! Rectangles whose sides round up to the same powers of two share a level, which is cut into bands of
//! that height. Unless they overlap, only a few of a level then start near any one cell.

use std::collections::BTreeMap;
use std::iter::from_fn;

use taskweft_scheduler::device::Rect;

/// Names one entry of a [`RectMap`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RectKey {
    /// The bits of the height and of the width.
    level: (u8, u8),
    band: usize,
    col: usize,
    /// Tells entries apart.
    pub id: u64,
}

pub(crate) struct RectMap<T>(BTreeMap<RectKey, (Rect, T)>);

/// The bits that the offset of any cell in the range fits in.
fn bits((start, end): (usize, usize)) -> u8 {
    (usize::BITS - (end - start - 1).leading_zeros()) as u8
}

/// The first and the last start from which a range of so many bits can reach this one.
fn reach((start, end): (usize, usize), bits: u8) -> (usize, usize) {
    let longest_offset = !usize::MAX.unbounded_shl(bits.into());
    (start.saturating_sub(longest_offset), end - 1)
}

fn band(row: usize, bits: u8) -> usize {
    row.unbounded_shr(bits.into())
}

fn first_at(level: (u8, u8), band: usize, col: usize) -> RectKey {
    RectKey {
        level,
        band,
        col,
        id: 0,
    }
}

impl<T> Default for RectMap<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> RectMap<T> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The rectangle is not empty, and no other entry that starts at its corner has this `id`.
    pub fn insert(&mut self, rect: Rect, id: u64, value: T) -> RectKey {
        let level = (bits(rect.rows), bits(rect.cols));
        let key = RectKey {
            id,
            ..first_at(level, band(rect.rows.0, level.0), rect.cols.0)
        };
        self.0.insert(key, (rect, value));
        key
    }

    pub fn get(&self, key: RectKey) -> &(Rect, T) {
        &self.0[&key]
    }

    pub fn remove(&mut self, key: RectKey) -> Option<(Rect, T)> {
        self.0.remove(&key)
    }

    /// The entries that share a cell with the rectangle, in no useful order.
    pub fn overlapping(&self, rect: Rect) -> impl Iterator<Item = RectKey> {
        (self.visits(rect)).filter_map(move |(key, own)| own.overlaps(rect).then_some(key))
    }

    /// Every entry that a search looks at. From each it leaps to the next that could overlap.
    fn visits(&self, rect: Rect) -> impl Iterator<Item = (RectKey, Rect)> {
        let mut from = (!rect.is_empty()).then_some(first_at((0, 0), 0, 0));
        from_fn(move || {
            let (&key, &(own, _)) = self.0.range(from?..).next()?;
            let (level, (top, bottom)) = (key.level, reach(rect.rows, key.level.0));
            let (first, last) = (band(top, level.0), band(bottom, level.0));
            let (left, right) = reach(rect.cols, level.1);
            from = Some(if key.band < first {
                first_at(level, first, left)
            } else if key.band > last {
                first_at((level.0, level.1 + 1), 0, 0)
            } else if key.col < left {
                first_at(level, key.band, left)
            } else if key.col > right {
                first_at(level, key.band + 1, left)
            } else {
                RectKey {
                    id: key.id + 1,
                    ..key
                }
            });
            Some((key, own))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rect(rows: (usize, usize), cols: (usize, usize)) -> Rect {
        Rect { rows, cols }
    }

    fn map(rects: &[Rect]) -> RectMap<()> {
        let mut map = RectMap::default();
        for (id, &rect) in (0..).zip(rects) {
            map.insert(rect, id, ());
        }
        map
    }

    #[test]
    fn a_search_finds_what_a_scan_does() {
        let edges = [0, 1, 2, 3, 5, 8, 9, 17, usize::MAX / 2 + 2, usize::MAX];
        let ranges = || {
            let pairs = edges
                .iter()
                .flat_map(|&start| edges.map(|end| (start, end)));
            pairs.filter(|(start, end)| start < end)
        };
        let all = ranges().flat_map(|rows| ranges().map(move |cols| rect(rows, cols)));
        let all = Vec::from_iter(all);
        let stored = Vec::from_iter(all.iter().copied().step_by(17));
        let map = map(&stored);
        for &wanted in &all {
            let mut found = Vec::from_iter(map.overlapping(wanted).map(|key| key.id as usize));
            found.sort_unstable();
            let scanned = (0..stored.len()).filter(|&id| stored[id].overlaps(wanted));
            assert_eq!(found, Vec::from_iter(scanned), "{wanted:?}");
        }
        assert_eq!(map.overlapping(rect((0, 0), (0, 9))).count(), 0);
    }

    #[test]
    fn a_search_among_tiles_looks_at_a_few_however_many_there_are() {
        for (down, across) in [(1, 10_000), (10_000, 1), (100, 100)] {
            for (height, width) in [(1, 1), (3, 5), (64, 1)] {
                let tile = |n: usize| {
                    let (row, col) = (n / across * height, n % across * width);
                    rect((row, row + height), (col, col + width))
                };
                let tiles = Vec::from_iter((0..down * across).map(tile));
                let map = map(&tiles);
                let most = tiles.iter().step_by(7).map(|&own| map.visits(own).count());
                assert!(most.max() < Some(20));
            }
        }
    }
}
