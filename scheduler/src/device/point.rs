//! Names for operations on streams.

use smallvec::SmallVec;

/// One stream of one engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamId(u32);

impl StreamId {
    #[inline]
    pub(crate) fn new(device: usize, index: usize) -> Self {
        Self((device << 16 | index) as u32)
    }

    /// Its device's index in the engine.
    #[inline]
    pub fn device(self) -> usize {
        (self.0 >> 16) as usize
    }

    /// Its index in that device. Those for kernels come first.
    #[inline]
    pub fn index(self) -> usize {
        (self.0 & 0xffff) as usize
    }

    /// Its operation of this number.
    #[inline]
    pub fn at(self, number: u64) -> Point {
        Point {
            stream: self,
            number,
        }
    }
}

/// One operation, as a point on its stream's timeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Point {
    /// Where it runs.
    pub stream: StreamId,
    /// Counted from one.
    pub number: u64,
}

/// An operation that made what another relies on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Input {
    pub point: Point,
    /// If it is a command list, the access through which it wrote.
    pub output: u32,
    /// If the other is one, the access through which that reads.
    pub access: u32,
}

impl Input {
    #[inline(always)]
    pub fn new(point: Point, output: u32) -> Self {
        Self {
            point,
            output,
            access: 0,
        }
    }
}

/// A set of operations, as the last one on each stream, in the order of the streams.
///
/// What an operation follows, directly or not, is such a set too: its vector clock.
#[derive(Clone, Debug)]
pub(crate) struct Points {
    /// Short work gathers on one stream, so the last is kept apart. Its number is zero if there is none.
    last: Point,
    others: SmallVec<[Point; 7]>,
}

impl Default for Points {
    #[inline]
    fn default() -> Self {
        Self {
            last: StreamId::new(0, 0).at(0),
            others: SmallVec::new(),
        }
    }
}

impl PartialEq for Points {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl Points {
    #[inline(always)]
    pub fn add(&mut self, point: Point) {
        if self.last.stream == point.stream {
            self.last.number = self.last.number.max(point.number);
        } else {
            self.insert(point);
        }
    }

    #[inline(never)]
    fn insert(&mut self, point: Point) {
        if self.is_empty() {
            self.last = point;
        } else if self.last < point {
            self.others.push(std::mem::replace(&mut self.last, point));
        } else {
            let index = self.others.partition_point(|own| own.stream < point.stream);
            match self.others.get_mut(index) {
                Some(own) if own.stream == point.stream => {
                    own.number = own.number.max(point.number)
                }
                _ => self.others.insert(index, point),
            }
        }
    }

    #[inline(always)]
    pub fn add_all(&mut self, other: &Self) {
        if !other.is_empty() {
            self.add(other.last);
            other.others.iter().for_each(|&point| self.add(point));
        }
    }

    /// Whether it has this operation or a later one of that stream.
    #[inline]
    pub fn covers(&self, point: Point) -> bool {
        let next = self
            .others
            .get(self.others.partition_point(|own| *own < point));
        let next = next.unwrap_or(&self.last);
        next.stream == point.stream && next.number >= point.number
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Point> + Clone + '_ {
        self.others
            .iter()
            .copied()
            .chain((!self.is_empty()).then_some(self.last))
    }

    /// Its operation, if it has just one.
    #[inline]
    pub fn only(&self) -> Option<Point> {
        (self.len() == 1).then_some(self.last)
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.others.len() + usize::from(!self.is_empty())
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.last.number == 0
    }

    #[inline]
    pub fn retain(&mut self, mut keep: impl FnMut(Point) -> bool) {
        if !self.others.is_empty() {
            self.others.retain(|point| keep(*point));
        }
        if !self.is_empty() && !keep(self.last) {
            self.last = self.others.pop().unwrap_or(self.last.stream.at(0));
        }
    }

    /// Leaves this operation alone, or none, and keeps the memory.
    #[inline(always)]
    pub fn reset(&mut self, point: Option<Point>) {
        self.last = point.unwrap_or(self.last.stream.at(0));
        if !self.others.is_empty() {
            self.others.clear();
        }
    }
}

impl Extend<Point> for Points {
    #[inline(always)]
    fn extend<I: IntoIterator<Item = Point>>(&mut self, points: I) {
        for point in points {
            self.add(point);
        }
    }
}

impl FromIterator<Point> for Points {
    #[inline]
    fn from_iter<I: IntoIterator<Item = Point>>(points: I) -> Self {
        let mut set = Self::default();
        set.extend(points);
        set
    }
}

/// Operations of which any one may let a device go on, as the first one on each stream.
///
/// To wait for a later one instead could be to wait for the device itself.
#[derive(Default)]
pub(crate) struct Earliest(SmallVec<[Point; 4]>);

impl Earliest {
    pub fn add(&mut self, point: Point) {
        match self.0.iter_mut().find(|own| own.stream == point.stream) {
            Some(own) => own.number = own.number.min(point.number),
            None => self.0.push(point),
        }
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Point> + '_ {
        self.0.iter().copied()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_set_keeps_the_last_operation_of_each_stream_in_order() {
        let at = |stream: usize, number| StreamId::new(stream / 2, stream % 2).at(number);
        let added = [
            at(2, 5),
            at(0, 3),
            at(3, 1),
            at(2, 4),
            at(1, 9),
            at(0, 7),
            at(3, 2),
        ];
        let mut set: Points = added.into_iter().collect();
        assert!(set.iter().eq([at(0, 7), at(1, 9), at(2, 5), at(3, 2)]));
        assert!(added.into_iter().all(|point| set.covers(point)));
        assert!(
            ![at(0, 8), at(2, 6), at(3, 3), at(4, 1)]
                .into_iter()
                .any(|point| set.covers(point))
        );

        set.retain(|point| point.number == 9);
        assert_eq!(set.only(), Some(at(1, 9)));
        set.retain(|_| false);
        assert!(set.is_empty() && !set.covers(at(1, 1)) && set.iter().next().is_none());
    }
}
