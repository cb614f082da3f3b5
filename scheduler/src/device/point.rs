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

/// A set of operations, as the last one on each stream, in the order of the streams.
///
/// What an operation follows, directly or not, is such a set too: its vector clock.
#[derive(Clone, Debug, Default)]
pub(crate) struct Points(SmallVec<[Point; 8]>);

impl Points {
    /// Short work gathers on one stream, so that case is kept small.
    #[inline(always)]
    pub fn add(&mut self, point: Point) {
        match self.0.last_mut() {
            Some(last) if last.stream == point.stream => {
                last.number = last.number.max(point.number)
            }
            Some(_) => self.insert(point),
            None => self.0.push(point),
        }
    }

    #[inline(never)]
    fn insert(&mut self, point: Point) {
        match self.0.iter().position(|own| own.stream >= point.stream) {
            Some(index) if self.0[index].stream == point.stream => {
                self.0[index].number = self.0[index].number.max(point.number);
            }
            Some(index) => self.0.insert(index, point),
            None => self.0.push(point),
        }
    }

    /// Whether it has this operation or a later one of that stream.
    #[inline]
    pub fn covers(&self, point: Point) -> bool {
        let next = self.0.get(self.0.partition_point(|own| *own < point));
        next.is_some_and(|own| own.stream == point.stream)
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Point> + Clone + '_ {
        self.0.iter().copied()
    }

    /// Its operation, if it has just one.
    #[inline]
    pub fn only(&self) -> Option<Point> {
        <[Point; 1]>::try_from(&self.0[..])
            .ok()
            .map(|[point]| point)
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn retain(&mut self, mut keep: impl FnMut(Point) -> bool) {
        match self.only() {
            Some(point) if keep(point) => {}
            Some(_) => self.0.clear(),
            None => self.0.retain(|point| keep(*point)),
        }
    }

    /// Replaces the contents, keeping the memory.
    #[inline(always)]
    pub fn reset(&mut self, points: impl IntoIterator<Item = Point>) {
        self.0.clear();
        self.extend(points);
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
