//! The sync map and its outboxes, against a driver that works out the order for itself.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::rig::Value;
use crate::sync::Mutex;
use crate::sync::explore::{explore, race, spawn};
use crate::{Board, Dispatcher, Order, Stamp, Stamps, SyncMap, Wire};

/// Operations, as stream and sequence number.
type Past = BTreeSet<(usize, u64)>;

/// Each order carries all its dependencies, before any reduction.
struct Driver {
    /// By stream, its device.
    devices: Vec<usize>,
    /// By device. Only S2 keeps two senders from racing on it.
    batches: Vec<Value>,
    /// By stream, for each recorded operation, all that is over when it is.
    recorded: Mutex<Vec<Vec<Past>>>,
}

impl Wire<Board<Stamps>> for Driver {
    type Command = Stamps;

    fn board(state: &mut Board<Stamps>) -> &mut Board<Stamps> {
        state
    }

    fn send(&self, batch: &mut Vec<Order<Stamps>>) {
        self.batches[self.devices[batch[0].stamp.stream]].bump();
        let key = |stamp: Stamp| (stamp.stream, stamp.sequence);
        for order in batch.drain(..) {
            let mut recorded = self.recorded.lock();
            let own = &recorded[order.stamp.stream];
            assert_eq!(own.len() as u64 + 1, order.stamp.sequence, "out of order");
            let mut past = own.last().cloned().unwrap_or_default();
            for wait in order.waits.iter() {
                assert!(!past.contains(&key(wait)), "a needless wait");
                let event = recorded[wait.stream].get(wait.sequence as usize - 1);
                past.extend(event.expect("a wait came before its record"));
            }
            for dependency in order.command.iter() {
                assert!(past.contains(&key(dependency)), "an unordered dependency");
            }
            past.insert(key(order.stamp));
            recorded[order.stamp.stream].push(past);
        }
    }
}

struct Streams {
    dispatcher: Dispatcher<Board<Stamps>>,
    driver: Driver,
}

impl Streams {
    /// One stream for each entry, on the device that it names.
    fn new(devices: &[usize]) -> Arc<Self> {
        let dispatcher: Dispatcher<Board<Stamps>> = Dispatcher::default();
        let mut board = dispatcher.lock();
        let batches = (0..=*devices.iter().max().unwrap()).map(|_| {
            board.add_device();
            Value::default()
        });
        let driver = Driver {
            batches: batches.collect(),
            devices: devices.to_vec(),
            recorded: Mutex::new(vec![Vec::new(); devices.len()]),
        };
        for &device in devices {
            board.add_stream(device);
        }
        drop(board);
        Arc::new(Self { dispatcher, driver })
    }

    /// Adds an operation that depends on whatever is last on each of the streams `after`.
    fn submit(&self, stream: usize, after: &[usize]) {
        self.submit_after(stream, |map| {
            let tails = after.iter().map(|&other| map.tail(other));
            tails.filter(|tail| tail.sequence > 0).collect()
        });
    }

    fn submit_after(&self, stream: usize, after: impl FnOnce(&SyncMap) -> Stamps) {
        let mut board = self.dispatcher.lock();
        let dependencies = after(&board.map);
        let reduced = board.map.reduce(&dependencies);
        board.issue(stream, &reduced, 1.0, |_| dependencies);
        drop(self.dispatcher.drain(board, &self.driver));
    }

    fn hold(&self, device: usize, held: bool) {
        let mut board = self.dispatcher.lock();
        board.set_held(device, held);
        drop(self.dispatcher.drain(board, &self.driver));
    }

    fn assert_sent(&self, operations: usize) {
        assert!(self.dispatcher.lock().is_quiet(), "orders were stranded");
        let sent: usize = self.driver.recorded.lock().iter().map(Vec::len).sum();
        assert_eq!(sent, operations);
    }
}

/// Whoever comes second finds the producer in the row and skips the wait, which is right only if the
/// first one's wait is ahead of it.
#[test]
fn the_sync_map_under_two_submitters() {
    explore(5, || {
        let streams = Streams::new(&[0, 0, 0]);
        streams.submit(0, &[]);
        let other = streams.clone();
        race(
            move || (other.submit(1, &[0]), other.submit(0, &[1, 2])),
            || (streams.submit(1, &[0]), streams.submit(2, &[0, 1])),
        );
        streams.assert_sent(5);
    });
}

#[test]
fn one_wait_covers_what_its_producer_waited_for() {
    explore(5, || {
        let streams = Streams::new(&[0, 0, 0]);
        streams.submit(0, &[]);
        let other = streams.clone();
        race(
            move || (other.submit(1, &[0]), other.submit(0, &[])),
            || (streams.submit(2, &[1]), streams.submit(2, &[0])),
        );
        streams.assert_sent(5);
    });
}

#[test]
fn one_wait_does_not_cover_its_producers_later_waits() {
    explore(5, || {
        let streams = Streams::new(&[0, 0, 0]);
        streams.submit(0, &[]);
        streams.submit(1, &[]);
        let first = |stream| {
            let sequence = 1;
            streams.submit_after(2, |_| [Stamp { stream, sequence }].into_iter().collect());
        };
        let other = streams.clone();
        race(move || other.submit(1, &[0]), || [1, 0].map(first));
        streams.assert_sent(5);
    });
}

#[test]
fn across_two_devices_a_record_precedes_its_waits() {
    explore(5, || {
        let streams = Streams::new(&[0, 1]);
        let other = streams.clone();
        race(
            move || (other.submit(0, &[1]), other.submit(0, &[1])),
            || (streams.submit(1, &[0]), streams.submit(1, &[0])),
        );
        streams.assert_sent(4);
    });
}

#[test]
fn releasing_a_held_device_resumes_those_behind_it() {
    explore(3, || {
        let streams = Streams::new(&[0, 1]);
        streams.hold(0, true);
        streams.submit(0, &[]);
        let (releaser, other) = (streams.clone(), streams.clone());
        let release = spawn(move || releaser.hold(0, false));
        race(move || other.submit(1, &[0]), || streams.submit(0, &[1]));
        release.join().unwrap();
        streams.assert_sent(3);
    });
}
