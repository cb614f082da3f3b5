//! The lock around the sync map, and the outboxes that carry its decisions to the drivers.
//!
//! - **S1.** Choosing waits, updating the row and appending to the outbox are one step under the
//!   lock. A row therefore never claims a wait that is not ahead of the stream's next operation.
//! - **S2.** One thread at a time sends a device's outbox, in order and outside the lock.
//! - **S3.** An order that waits for another device's unsent event stops its outbox. Whoever sends
//!   that event looks at every outbox afterwards. So a record always precedes its waits.

use std::collections::VecDeque;

use super::{Stamp, Stamps, SyncMap};
use crate::sync::{Mutex, MutexGuard};

/// Orders sent between two looks at the lock. Their completion is not watched until then.
const BATCH: usize = 32;

/// One operation to send: its waits, its command and its event.
#[derive(Debug)]
pub struct Order<C> {
    /// The operation. Sequence number zero marks a command that is on no stream.
    pub stamp: Stamp,
    /// The operations whose events the stream waits for first.
    pub waits: Stamps,
    /// What to run.
    pub command: C,
}

#[derive(Debug)]
struct Outbox<C> {
    orders: VecDeque<Order<C>>,
    /// The empty buffer of the next batch, or `None` while a thread is sending.
    batch: Option<Vec<Order<C>>>,
    held: bool,
}

#[derive(Debug)]
struct Route {
    device: usize,
    sent: u64,
}

/// The sync map with its outboxes.
#[derive(Debug)]
pub struct Board<C> {
    /// The order of the operations.
    pub map: SyncMap,
    outboxes: Vec<Outbox<C>>,
    routes: Vec<Route>,
}

impl<C> Default for Board<C> {
    fn default() -> Self {
        Self {
            map: SyncMap::default(),
            outboxes: Vec::new(),
            routes: Vec::new(),
        }
    }
}

impl<C> Board<C> {
    /// Adds a device and returns its index.
    pub fn add_device(&mut self) -> usize {
        self.outboxes.push(Outbox {
            orders: VecDeque::new(),
            batch: Some(Vec::new()),
            held: false,
        });
        self.outboxes.len() - 1
    }

    /// Adds a stream to a device and returns its index.
    pub fn add_stream(&mut self, device: usize) -> usize {
        self.routes.push(Route { device, sent: 0 });
        self.map.add_stream()
    }

    /// Stops or resumes the sending of a device's orders.
    pub fn set_held(&mut self, device: usize, held: bool) {
        self.outboxes[device].held = held;
    }

    /// Whether the device is held.
    pub fn is_held(&self, device: usize) -> bool {
        self.outboxes[device].held
    }

    /// Whether nothing is left to send, or being sent.
    pub fn is_quiet(&self) -> bool {
        self.outboxes
            .iter()
            .all(|outbox| outbox.orders.is_empty() && outbox.batch.is_some())
    }

    /// Appends an operation after its reduced dependencies (S1). `command` learns its waits.
    pub fn issue(
        &mut self,
        stream: usize,
        reduced: &Stamps,
        cost: f64,
        command: impl FnOnce(&Stamps) -> C,
    ) {
        let (stamp, waits) = self.map.append(stream, reduced, cost);
        let command = command(&waits);
        self.outboxes[self.routes[stream].device]
            .orders
            .push_back(Order {
                stamp,
                waits,
                command,
            });
    }

    /// Appends a command that keeps its place in the outbox but is on no stream.
    pub fn post(&mut self, device: usize, command: C) {
        let stamp = Stamp {
            stream: 0,
            sequence: 0,
        };
        self.outboxes[device].orders.push_back(Order {
            stamp,
            waits: Stamps::default(),
            command,
        });
    }

    fn claim(&mut self) -> Option<(usize, Vec<Order<C>>)> {
        let routes = &self.routes;
        self.outboxes
            .iter_mut()
            .enumerate()
            .filter(|(_, outbox)| !outbox.held)
            .find_map(|(device, outbox)| {
                let recorded = |wait: Stamp| {
                    let route = &routes[wait.stream];
                    route.device == device || route.sent >= wait.sequence
                };
                let ready = outbox
                    .orders
                    .iter()
                    .take(BATCH)
                    .take_while(|order| order.waits.iter().all(recorded))
                    .count();
                let mut batch = outbox.batch.take_if(|_| ready > 0)?;
                batch.extend(outbox.orders.drain(..ready));
                Some((device, batch))
            })
    }
}

/// Carries orders to the drivers.
pub trait Wire<S> {
    /// What an order carries.
    type Command;

    /// The board within the locked state.
    fn board(state: &mut S) -> &mut Board<Self::Command>;

    /// Tells the device, under no lock, and empties the batch. It must not unwind.
    fn send(&self, batch: &mut Vec<Order<Self::Command>>);
}

/// One lock over a [`Board`] and whatever the caller must change in the same step.
#[derive(Debug, Default)]
pub struct Dispatcher<S>(Mutex<S>);

impl<S> Dispatcher<S> {
    /// Locks the state. After appending or releasing a hold, pass the guard to [`Dispatcher::drain`].
    pub fn lock(&self) -> MutexGuard<'_, S> {
        self.0.lock()
    }

    /// Sends all that can be sent and that no other thread is sending (S2, S3).
    pub fn drain<'a, W: Wire<S>>(
        &'a self,
        mut state: MutexGuard<'a, S>,
        wire: &W,
    ) -> MutexGuard<'a, S> {
        while let Some((device, mut batch)) = W::board(&mut state).claim() {
            drop(state);
            let mut sent = Stamps::default();
            batch
                .iter()
                .filter(|order| order.stamp.sequence > 0)
                .for_each(|order| sent.add(order.stamp));
            wire.send(&mut batch);
            state = self.lock();
            let board = W::board(&mut state);
            sent.iter()
                .for_each(|stamp| board.routes[stamp.stream].sent = stamp.sequence);
            board.outboxes[device].batch = Some(batch);
        }
        state
    }
}
