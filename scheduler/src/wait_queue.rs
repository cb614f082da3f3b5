//! The one list of waiters.

use std::collections::VecDeque;
use std::task::Waker;

/// Waiters in order of key, and in order of arrival among equal keys.
///
/// It has no lock: keep it under the lock of what is awaited. Pushing at the back and popping take
/// constant time, and it keeps its memory, so a steady state allocates nothing.
#[derive(Debug)]
pub struct WaitQueue<K: Ord, T = Waker>(VecDeque<(K, T)>);

impl<K: Ord, T> Default for WaitQueue<K, T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<K: Ord, T> WaitQueue<K, T> {
    /// Adds a waiter behind all whose keys are at most `key`.
    #[inline]
    pub fn push(&mut self, key: K, waiter: T) {
        if self.0.back().is_none_or(|(last, _)| *last <= key) {
            self.0.push_back((key, waiter));
        } else {
            let index = self.0.partition_point(|(other, _)| *other <= key);
            self.0.insert(index, (key, waiter));
        }
    }

    /// The first waiter.
    #[inline]
    pub fn first(&self) -> Option<(&K, &T)> {
        self.0.front().map(|(key, waiter)| (key, waiter))
    }

    /// Takes the first waiter.
    #[inline]
    pub fn pop_first(&mut self) -> Option<(K, T)> {
        self.0.pop_front()
    }

    /// Takes the first waiter, if its key is at most `key`.
    #[inline]
    pub fn pop_through(&mut self, key: &K) -> Option<T> {
        self.first().filter(|(first, _)| *first <= key)?;
        self.pop_first().map(|(_, waiter)| waiter)
    }

    /// Takes the earliest waiter with exactly this key.
    pub fn remove(&mut self, key: &K) -> Option<T> {
        let index = self.0.partition_point(|(other, _)| other < key);
        self.0.get(index).filter(|(found, _)| found == key)?;
        self.0.remove(index).map(|(_, waiter)| waiter)
    }

    /// The waiters, first to last.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&K, &T)> + ExactSizeIterator {
        self.0.iter().map(|(key, waiter)| (key, waiter))
    }

    /// The waiters with exactly this key, first to last.
    pub fn with_key<'a>(&'a self, key: &'a K) -> impl Iterator<Item = &'a T> {
        let first = self.0.partition_point(|(other, _)| other < key);
        let equal = self
            .0
            .range(first..)
            .take_while(move |(other, _)| other == key);
        equal.map(|(_, waiter)| waiter)
    }

    /// The number of waiters.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether nobody waits.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The number of waiters that it can hold without allocating.
    pub fn capacity(&self) -> usize {
        self.0.capacity()
    }
}

#[cfg(test)]
mod tests {
    use super::WaitQueue;

    fn queue(entries: &[(u32, char)]) -> WaitQueue<u32, char> {
        let mut queue = WaitQueue::default();
        for &(key, waiter) in entries {
            queue.push(key, waiter);
        }
        queue
    }

    fn waiters(queue: &WaitQueue<u32, char>) -> String {
        queue.iter().map(|(_, waiter)| waiter).collect()
    }

    #[test]
    fn waiters_are_in_order_of_key_and_then_of_arrival() {
        let mut queue = queue(&[(2, 'c'), (3, 'e'), (1, 'a'), (2, 'd'), (3, 'f'), (1, 'b')]);
        assert_eq!((waiters(&queue).as_str(), queue.len()), ("abcdef", 6));
        assert_eq!(queue.first(), Some((&1, &'a')));
        assert_eq!(queue.pop_first(), Some((1, 'a')));
    }

    #[test]
    fn popping_through_a_key_includes_it_and_stops_there() {
        let mut queue = queue(&[(1, 'a'), (2, 'b'), (3, 'c')]);
        let popped: String = std::iter::from_fn(|| queue.pop_through(&2)).collect();
        assert_eq!((popped.as_str(), waiters(&queue).as_str()), ("ab", "c"));
    }

    #[test]
    fn removal_takes_the_earliest_of_its_key_and_no_other() {
        let mut queue = queue(&[(1, 'a'), (3, 'b'), (3, 'c')]);
        assert_eq!([0, 2, 4].map(|key| queue.remove(&key)), [None; 3]);
        assert_eq!(queue.remove(&3), Some('b'));
        assert_eq!(waiters(&queue), "ac");
    }

    #[test]
    fn a_steady_state_keeps_its_memory() {
        let mut queue = queue(&[(0, 'a'), (0, 'a')]);
        let capacity = queue.capacity();
        for key in 0..1000 {
            while queue.pop_through(&key).is_some() {}
            assert!(queue.is_empty());
            assert_eq!(queue.capacity(), capacity);
            queue.push(key, 'a');
        }
    }
}
