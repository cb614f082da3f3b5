//! An in-order command queue, and the operation being put together on it.
//!
//! Waits ride in the next command's wait list, and an operation's event is that of its last command.
//! So the usual operation is one driver call. A marker stands in only where there is no such command.

use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use smallvec::SmallVec;

use super::api::*;
use super::event::Recorded;
use super::object::Object;
use super::platform::{Context, Id};
use super::status::check;
use crate::{Event, Result};

/// The events of one operation's commands, in order.
pub(super) type Commands = SmallVec<[Object; 2]>;

/// A queue as its events know it.
pub(super) struct Queue {
    object: Object,
    pub context: Arc<Context>,
    /// Counts the commands enqueued.
    enqueued: AtomicU64,
    /// How many of them a flush is known to cover.
    flushed: AtomicU64,
}

impl Queue {
    /// Makes sure that the first `count` commands start.
    pub fn flush_through(&self, count: u64) -> Result<()> {
        if self.flushed.load(Ordering::Acquire) < count {
            let covered = self.enqueued.load(Ordering::Acquire);
            // SAFETY: we hold a reference to the queue.
            let status = unsafe { (self.context.api.clFlush)(self.object.raw()) };
            check("clFlush", status).map_err(|fault| self.context.note(fault))?;
            self.flushed.fetch_max(covered, Ordering::Release);
        }
        Ok(())
    }

    /// Blocks until the queue is idle.
    pub fn drain(&self) -> Result<()> {
        // SAFETY: we hold a reference to the queue.
        let status = unsafe { (self.context.api.clFinish)(self.object.raw()) };
        check("clFinish", status).map_err(|fault| self.context.note(fault))
    }
}

/// The arguments that every `clEnqueue*` call has.
pub(super) struct Slot {
    pub queue: Raw,
    pub wait_count: u32,
    pub waits: *const Raw,
    pub event: *mut Raw,
}

/// What a [`Stream`](crate::Stream) of an OpenCL device holds.
pub(super) struct QueueStream {
    pub queue: Arc<Queue>,
    pub device: Id,
    /// Never contended (D1).
    operation: Mutex<Operation>,
}

#[derive(Default)]
struct Operation {
    /// Waits that no command carries yet.
    waits: Vec<Event>,
    commands: Commands,
    /// Whether the caller's own commands may follow the last of `commands`.
    ends_raw: bool,
}

impl QueueStream {
    pub fn new(object: Object, context: Arc<Context>, device: Id) -> Self {
        let queue = Arc::new(Queue {
            object,
            context,
            enqueued: AtomicU64::new(0),
            flushed: AtomicU64::new(0),
        });
        Self {
            queue,
            device,
            operation: Mutex::default(),
        }
    }

    /// Enqueues one command behind the pending waits. If it is refused, they stay pending.
    ///
    /// # Safety
    /// `command` passes the slot to one `clEnqueue*` call and returns its status.
    pub unsafe fn enqueue(&self, call: &str, command: impl FnOnce(Slot) -> i32) -> Result<()> {
        // SAFETY: this function's contract.
        unsafe { self.enqueue_into(&mut self.lock(), call, command) }
    }

    /// Lets a caller enqueue behind the pending waits.
    pub fn enqueue_raw(&self, enqueue: impl FnOnce(Raw) -> Result<()>) -> Result<()> {
        let mut operation = self.lock();
        if !operation.waits.is_empty() {
            self.mark(&mut operation)?;
        }
        operation.ends_raw = true;
        drop(operation);
        enqueue(self.queue.object.raw())
    }

    pub fn wait(&self, event: &Event) -> Result<()> {
        let recorded: &Recorded = event.get()?;
        (self.queue.context).require_own("an event", recorded.context().raw())?;
        if !recorded.is_from(&self.queue) {
            // Unflushed commands need never start.
            recorded.flush()?;
            self.lock().waits.push(event.clone());
        }
        Ok(())
    }

    pub fn record(&self) -> Result<Recorded> {
        let mut operation = self.lock();
        if operation.commands.is_empty() || operation.ends_raw || !operation.waits.is_empty() {
            self.mark(&mut operation)?;
        }
        Ok(self.close(&mut operation))
    }

    pub fn flush(&self) -> Result<()> {
        (self.queue).flush_through(self.queue.enqueued.load(Ordering::Acquire))
    }

    /// Ends the operation on the host, with no further command.
    pub fn synchronize(&self) -> Result<()> {
        let mut operation = self.lock();
        let waits = std::mem::take(&mut operation.waits);
        let own = self.close(&mut operation);
        drop(operation);
        let mut outcome = Ok(());
        for event in &waits {
            outcome = outcome.and(event.get().and_then(Recorded::finish));
        }
        outcome.and(self.queue.drain()).and(own.finish())
    }

    fn lock(&self) -> MutexGuard<'_, Operation> {
        (self.operation.lock()).unwrap_or_else(PoisonError::into_inner)
    }

    fn close(&self, operation: &mut Operation) -> Recorded {
        operation.ends_raw = false;
        let position = self.queue.enqueued.load(Ordering::Acquire);
        let commands = std::mem::take(&mut operation.commands);
        Recorded::new(self.queue.clone(), position, commands)
    }

    fn mark(&self, operation: &mut Operation) -> Result<()> {
        let marker = self.queue.context.api.clEnqueueMarkerWithWaitList;
        // SAFETY: the slot's values are live for the call.
        unsafe {
            self.enqueue_into(operation, "clEnqueueMarkerWithWaitList", |slot| {
                marker(slot.queue, slot.wait_count, slot.waits, slot.event)
            })
        }
    }

    /// # Safety
    /// As for `enqueue`.
    unsafe fn enqueue_into(
        &self,
        operation: &mut Operation,
        call: &str,
        command: impl FnOnce(Slot) -> i32,
    ) -> Result<()> {
        let context = &self.queue.context;
        let waits: SmallVec<[Raw; 8]> = (operation.waits.iter())
            .filter_map(|event| event.get::<Recorded>().ok()?.last())
            .collect();
        let mut event = ptr::null_mut();
        let status = command(Slot {
            queue: self.queue.object.raw(),
            wait_count: waits.len() as u32,
            // An empty list has to be null.
            waits: if waits.is_empty() {
                ptr::null()
            } else {
                waits.as_ptr()
            },
            event: &mut event,
        });
        check(call, status).map_err(|fault| context.note(fault))?;
        // SAFETY: a successful enqueue hands over a reference to its event.
        let event = unsafe { Object::own(event, context.api.clReleaseEvent) };
        self.queue.enqueued.fetch_add(1, Ordering::Release);
        operation.commands.push(event);
        operation.waits.clear();
        operation.ends_raw = false;
        Ok(())
    }
}
