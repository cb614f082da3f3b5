//! A set of small numbers that threads share, so that a search passes over what is not in use.
//!
//! All its operations are relaxed. Its users order them.

use crate::sync::{AtomicU64, Ordering::Relaxed};

pub(super) struct Bits(Box<[Word]>);

struct Word {
    bits: AtomicU64,
    /// A copy that loom does not see. A stale hint is like an earlier look, and would multiply the schedules.
    #[cfg(loom)]
    latest: std::sync::atomic::AtomicU64,
}

impl Word {
    fn new(bits: u64) -> Self {
        Self {
            bits: AtomicU64::new(bits),
            #[cfg(loom)]
            latest: bits.into(),
        }
    }

    #[inline]
    fn load(&self) -> u64 {
        self.bits.load(Relaxed)
    }

    #[inline]
    fn hint(&self) -> u64 {
        #[cfg(loom)]
        return self.latest.load(Relaxed);
        #[cfg(not(loom))]
        self.load()
    }
}

fn bit(number: usize) -> u64 {
    1 << (number % 64)
}

impl Bits {
    /// It can hold the numbers below `end`, and starts with those below `members`.
    pub fn new(members: usize, end: usize) -> Self {
        let word = |word: usize| (64 * word..members).take(64).map(bit).sum();
        Self((0..end.div_ceil(64)).map(word).map(Word::new).collect())
    }

    #[inline]
    pub fn contains(&self, number: usize) -> bool {
        self.0[number / 64].load() & bit(number) != 0
    }

    pub fn insert(&self, number: usize) {
        let word = &self.0[number / 64];
        word.bits.fetch_or(bit(number), Relaxed);
        #[cfg(loom)]
        word.latest.fetch_or(bit(number), Relaxed);
    }

    pub fn remove(&self, number: usize) {
        let word = &self.0[number / 64];
        word.bits.fetch_and(!bit(number), Relaxed);
        #[cfg(loom)]
        word.latest.fetch_and(!bit(number), Relaxed);
    }

    /// All members, for a look that an order rests on.
    pub fn all(&self) -> impl Iterator<Item = usize> {
        self.read_from(0, Word::load)
    }

    /// All members as a hint, starting at any number and wrapping around.
    #[inline]
    pub fn from(&self, first: usize) -> impl Iterator<Item = usize> {
        self.read_from(first, Word::hint)
    }

    #[inline]
    fn read_from(&self, first: usize, read: impl Fn(&Word) -> u64) -> impl Iterator<Item = usize> {
        let words = self.0.len();
        let (start, above) = (
            if words > 1 { first / 64 % words } else { 0 },
            !0 << (first % 64),
        );
        // The first word comes again at the end, for its members below `first`.
        let rest = (start + 1..words).chain(0..start).map(|index| (index, !0));
        let again = (above != !0).then_some((start, !above));
        let mut parts = [(start, above)].into_iter().chain(rest).chain(again);
        let (mut base, mut left) = (0, 0u64);
        std::iter::from_fn(move || {
            while left == 0 {
                let (index, mask) = parts.next()?;
                (base, left) = (64 * index, read(self.0.get(index)?) & mask);
            }
            let offset = left.trailing_zeros();
            left &= left - 1;
            Some(base + offset as usize)
        })
    }
}

#[cfg(all(test, not(any(loom, shuttle))))]
mod tests {
    use super::*;

    #[test]
    fn members_come_in_a_cycle_from_any_number() {
        let bits = Bits::new(3, 200);
        [63, 64, 130, 199].into_iter().for_each(|n| bits.insert(n));
        bits.remove(1);
        let members = [0, 2, 63, 64, 130, 199];
        for first in 0..256 {
            let mut expected = members;
            expected.rotate_left(members.partition_point(|&member| member < first));
            assert!(bits.from(first).eq(expected));
        }
    }
}
