//! The one list of waiters.

use std::collections::{BTreeMap, VecDeque};
use std::task::Waker;

/// No change moves more waiters than this within a list.
const MOST_MOVED: usize = 256;

/// Waiters in order of key, and in order of arrival among equal keys.
///
/// It has no lock: keep it under the lock of what is awaited. Near either end a change takes constant
/// time, and it keeps its memory, so a steady state allocates nothing. A change in the middle of a long
/// list makes it a tree, until it is short again.
#[derive(Debug)]
pub struct WaitQueue<K: Ord, T = Waker> {
    /// Empty while there is a tree.
    list: VecDeque<(K, T)>,
    tree: Option<Box<Tree<K, T>>>,
}

#[derive(Debug)]
struct Tree<K, T> {
    waiters: BTreeMap<(K, usize), T>,
    arrivals: usize,
}

impl<K: Ord, T> Default for WaitQueue<K, T> {
    fn default() -> Self {
        Self {
            list: VecDeque::new(),
            tree: None,
        }
    }
}

impl<K: Ord + Copy, T> WaitQueue<K, T> {
    /// Adds a waiter behind all whose keys are at most `key`.
    #[inline]
    pub fn push(&mut self, key: K, waiter: T) {
        if self.tree.is_none() && self.list.back().is_none_or(|(last, _)| *last <= key) {
            self.list.push_back((key, waiter));
        } else {
            self.insert(key, waiter);
        }
    }

    fn insert(&mut self, key: K, waiter: T) {
        let index = self.list.partition_point(|(other, _)| *other <= key);
        match self.tree_for_change_at(index) {
            Some(tree) => {
                tree.waiters.insert((key, tree.arrivals), waiter);
                tree.arrivals += 1;
            }
            None => self.list.insert(index, (key, waiter)),
        }
    }

    /// `None` if the list is to take the change.
    fn tree_for_change_at(&mut self, index: usize) -> Option<&mut Tree<K, T>> {
        if index.min(self.list.len() - index) > MOST_MOVED {
            let (arrivals, list) = (self.list.len(), self.list.drain(..).enumerate());
            let waiters = list.map(|(arrival, (key, waiter))| ((key, arrival), waiter));
            let waiters = waiters.collect();
            self.tree = Some(Box::new(Tree { waiters, arrivals }));
        }
        self.tree.as_deref_mut()
    }

    /// Takes the earliest waiter with this key, or the first of all.
    #[cold]
    fn take_from_tree(&mut self, key: Option<K>) -> Option<(K, T)> {
        let waiters = &mut self.tree.as_mut()?.waiters;
        let (&found, _) = match key {
            Some(key) => waiters.range((key, 0)..=(key, usize::MAX)).next(),
            None => waiters.first_key_value(),
        }?;
        let waiter = waiters.remove(&found)?;
        if let Some(short) = self.tree.take_if(|tree| tree.waiters.len() <= MOST_MOVED) {
            let waiters = short.waiters.into_iter();
            (self.list).extend(waiters.map(|((key, _), waiter)| (key, waiter)));
        }
        Some((found.0, waiter))
    }

    /// The first waiter.
    #[inline]
    pub fn first(&self) -> Option<(&K, &T)> {
        match &self.tree {
            None => self.list.front().map(|(key, waiter)| (key, waiter)),
            Some(tree) => (tree.waiters.first_key_value()).map(|((key, _), waiter)| (key, waiter)),
        }
    }

    /// Takes the first waiter.
    #[inline]
    pub fn pop_first(&mut self) -> Option<(K, T)> {
        match self.tree {
            None => self.list.pop_front(),
            Some(_) => self.take_from_tree(None),
        }
    }

    /// Takes the first waiter, if its key is at most `key`.
    #[inline]
    pub fn pop_through(&mut self, key: &K) -> Option<T> {
        self.first().filter(|(first, _)| *first <= key)?;
        self.pop_first().map(|(_, waiter)| waiter)
    }

    /// Takes the earliest waiter with exactly this key.
    pub fn remove(&mut self, key: &K) -> Option<T> {
        self.with_key(key).next()?;
        let index = self.list.partition_point(|(other, _)| other < key);
        let removed = match self.tree_for_change_at(index) {
            Some(_) => self.take_from_tree(Some(*key)),
            None => self.list.remove(index),
        };
        removed.map(|(_, waiter)| waiter)
    }

    /// The waiters, first to last.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&K, &T)> {
        let in_tree = self.tree.iter().flat_map(|tree| &tree.waiters);
        (self.list.iter().map(|(key, waiter)| (key, waiter)))
            .chain(in_tree.map(|((key, _), waiter)| (key, waiter)))
    }

    /// The waiters with exactly this key, first to last.
    pub fn with_key(&self, key: &K) -> impl DoubleEndedIterator<Item = &T> {
        let first = self.list.partition_point(|(other, _)| other < key);
        let end = self.list.partition_point(|(other, _)| other <= key);
        let in_list = self.list.range(first..end);
        let in_tree =
            (self.tree.iter()).flat_map(|tree| tree.waiters.range((*key, 0)..=(*key, usize::MAX)));
        (in_list.map(|(_, waiter)| waiter)).chain(in_tree.map(|(_, waiter)| waiter))
    }

    /// The number of waiters.
    #[inline]
    pub fn len(&self) -> usize {
        (self.tree.as_ref()).map_or(self.list.len(), |tree| tree.waiters.len())
    }

    /// Whether nobody waits.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The number of waiters that it can hold without allocating.
    pub fn capacity(&self) -> usize {
        self.list.capacity()
    }
}

#[cfg(test)]
mod tests {
    use super::{MOST_MOVED, WaitQueue};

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

    /// The slot of each waiter that is in the list.
    fn slots(queue: &WaitQueue<usize, usize>) -> std::collections::HashMap<usize, usize> {
        let slot = |(_, waiter): &(usize, usize)| (*waiter, std::ptr::from_ref(waiter).addr());
        queue.list.iter().map(slot).collect()
    }

    #[test]
    fn changes_in_any_order_keep_the_order_and_move_few_waiters() {
        const COUNT: usize = 5 * MOST_MOVED;
        let (mut queue, mut sorted) = (WaitQueue::default(), Vec::new());
        queue.list.reserve(COUNT);
        for step in 0..2 * COUNT {
            let (key, before) = (step * 389 % (COUNT / 2), slots(&queue));
            if step < COUNT {
                queue.push(key, step);
                sorted.insert(
                    sorted.partition_point(|&own| own < (key, step)),
                    (key, step),
                );
            } else if step % 5 == 0 {
                assert_eq!(queue.pop_first(), Some(sorted.remove(0)));
            } else {
                let found = sorted.iter().position(|&(own, _)| own == key);
                assert_eq!(queue.remove(&key), found.map(|at| sorted.remove(at).1));
            }
            let has_moved = |(own, slot): &(_, _)| before.get(own).is_some_and(|old| old != slot);
            assert!(slots(&queue).into_iter().filter(has_moved).count() <= MOST_MOVED);
            assert_eq!(queue.len(), sorted.len());
            if step % 64 == 0 {
                let waiters = queue.iter().map(|(&key, &waiter)| (key, waiter));
                assert_eq!(Vec::from_iter(waiters), sorted);
            }
        }
        assert!(queue.tree.is_none());
    }
}
