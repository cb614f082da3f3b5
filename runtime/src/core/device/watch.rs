//! Learns of completion: one thread per stream waits on its events, in order.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use taskweft_places::Program;
use taskweft_scheduler::Stamp;
use taskweft_scheduler::sync::{Condvar, MODELLED, Mutex};

use super::port::{Port, operation_id};
use super::work::{EventSlot, Op};
use crate::base::error::{ErrorKind, Result};
use crate::base::log::{Event, OperationKind};
use crate::core::data::HostMemory;
use crate::core::shared::Shared;

/// With this many short operations ahead, a watcher naps for so long instead of waking for each. A
/// wake-up costs more than such an operation, and the device has enough to do meanwhile.
const NAP_BEHIND: usize = 8;
const NAP: Duration = Duration::from_micros(50);

/// The times between completions, for kernels that waited for no other stream.
#[derive(Clone, Copy, Default)]
pub(crate) struct Timing {
    pub kernels: u32,
    pub total: Duration,
}

/// What must outlive an operation (D3). Its blocks are freed only after it retires.
#[derive(Default)]
pub(crate) struct Held {
    pub memory: Option<HostMemory>,
    pub program: Option<Arc<dyn Program>>,
}

pub(crate) struct Watched {
    pub op: Arc<Op>,
    pub kind: OperationKind,
    pub event: EventSlot,
    /// Its stream waits for another just before it.
    pub waits: bool,
    /// How sending it went.
    pub outcome: Result<()>,
    pub _held: Held,
}

#[derive(Default)]
pub(crate) struct Watchlist {
    queue: Mutex<Queue>,
    bell: Condvar,
}

#[derive(Default)]
struct Queue {
    sent: VecDeque<Watched>,
    asleep: bool,
    stopped: bool,
}

impl Watchlist {
    pub fn push(&self, watched: Watched) {
        let mut queue = self.queue.lock();
        queue.sent.push_back(watched);
        if std::mem::take(&mut queue.asleep) {
            drop(queue);
            self.bell.notify_one();
        }
    }

    pub fn stop(&self) {
        self.queue.lock().stopped = true;
        self.bell.notify_one();
    }

    /// Swaps all that was sent into the empty `batch`. False once stopped.
    fn take(&self, batch: &mut VecDeque<Watched>) -> bool {
        let mut queue = self.queue.lock();
        while queue.sent.is_empty() {
            if queue.stopped {
                return false;
            }
            queue.asleep = true;
            queue = self.bell.wait(queue);
        }
        std::mem::swap(&mut queue.sent, batch);
        true
    }
}

pub(crate) fn start_watchers(shared: &Arc<Shared>, port: &Arc<Port>) -> Result<()> {
    port.announce_streams();
    (0..port.lanes.len()).try_for_each(|lane| {
        let (owner, port) = (shared.clone(), port.clone());
        shared
            .threads
            .spawn(format!("weft-watch-{}-{lane}", port.index), move || {
                watch(&owner, &port, lane)
            })
    })
}

fn watch(shared: &Shared, port: &Port, lane: usize) {
    let mut batch: VecDeque<Watched> = VecDeque::new();
    let mut finished: Vec<(Stamp, Result<()>)> = Vec::new();
    let mut timing = Timing::default();
    let is_over = |watched: &Watched| {
        let event = watched.event.get();
        event.is_some_and(|event| port.device.is_complete(event))
    };
    while port.lanes[lane].watchlist.take(&mut batch) {
        // The timeline wants each completion as it happens.
        let may_nap = !MODELLED && !port.log.records();
        let mut last = Instant::now();
        while let Some(watched) = batch.pop_front() {
            let is_sample = watched.kind == OperationKind::Launch && !watched.waits;
            finished.push(finish(port, watched));
            let now = Instant::now();
            let took = now - std::mem::replace(&mut last, now);
            if is_sample && !MODELLED {
                timing.kernels += 1;
                timing.total += took;
            }
            // Completions are told in batches, but none waits behind an unfinished operation.
            if batch.front().is_none_or(|next| !is_over(next)) {
                let is_brisk = finished.len() > 1 || took < NAP;
                shared
                    .engine
                    .complete(&mut finished, std::mem::take(&mut timing));
                if may_nap && is_brisk && batch.len() >= NAP_BEHIND {
                    std::thread::sleep(NAP);
                }
            }
        }
    }
}

/// Waits for the operation, and lets go of what it held.
fn finish(port: &Port, watched: Watched) -> (Stamp, Result<()>) {
    let ran = watched
        .event
        .get()
        .map_or(Ok(()), |event| port.device.finish(event));
    port.log
        .emit(Event::Completed(operation_id(watched.op.stamp)));
    let ran = ran.map_err(|fault| port.error(fault, watched.kind.doing()));
    let raised = watched
        .op
        .raised
        .lock()
        .as_ref()
        .map_or(Ok(()), |error| Err(error.text_only()));
    let lost = matches!(&ran, Err(error) if error.kind() == ErrorKind::DeviceLost);
    (
        watched.op.stamp,
        if lost {
            ran
        } else {
            watched.outcome.and(raised).and(ran)
        },
    )
}
