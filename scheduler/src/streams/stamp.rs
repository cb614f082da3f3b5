//! Names for operations on streams.

use smallvec::SmallVec;

/// One operation: its stream and its sequence number there, counted from one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// The stream's index in its sync map.
    pub stream: usize,
    /// The position in the stream.
    pub sequence: u64,
}

/// A set of operations, as the last one on each stream. Its size is bounded by the streams.
#[derive(Clone, Debug, Default)]
pub struct Stamps(pub(super) SmallVec<[Stamp; 3]>);

impl Stamps {
    /// Adds an operation.
    pub fn add(&mut self, stamp: Stamp) {
        match self.0.iter_mut().find(|other| other.stream == stamp.stream) {
            Some(other) => other.sequence = other.sequence.max(stamp.sequence),
            None => self.0.push(stamp),
        }
    }

    /// The last operation on each stream.
    pub fn iter(&self) -> impl Iterator<Item = Stamp> + '_ {
        self.0.iter().copied()
    }

    /// The number of streams.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether it names no operation.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Extend<Stamp> for Stamps {
    fn extend<I: IntoIterator<Item = Stamp>>(&mut self, stamps: I) {
        stamps.into_iter().for_each(|stamp| self.add(stamp));
    }
}

impl FromIterator<Stamp> for Stamps {
    fn from_iter<I: IntoIterator<Item = Stamp>>(stamps: I) -> Self {
        let mut set = Self::default();
        set.extend(stamps);
        set
    }
}
