//! The end of one operation on an OpenCL queue.

use std::sync::Arc;

use smallvec::smallvec;

use super::api::*;
use super::object::{Object, property};
use super::platform::Context;
use super::queue::{Commands, Queue};
use super::status::{check, fault};
use crate::{Fault, FaultKind, Result};

/// What an [`Event`](crate::Event) of an OpenCL device holds.
pub(super) struct Recorded {
    /// All are kept, since a command need not fail when the one before it did.
    commands: Commands,
    origin: Origin,
}

enum Origin {
    /// One of our queues, after this many commands.
    Queue(Arc<Queue>, u64),
    Caller(Arc<Context>),
}

impl Recorded {
    pub fn new(queue: Arc<Queue>, position: u64, commands: Commands) -> Self {
        let origin = Origin::Queue(queue, position);
        Self { commands, origin }
    }

    /// Takes a caller's event, and flushes the queue that it came from.
    ///
    /// # Safety
    /// `raw` is a live event.
    pub unsafe fn adopt(context: &Arc<Context>, raw: Raw) -> Result<Self> {
        let api = context.api;
        // SAFETY: this function's contract, and these are the properties' types.
        let event = unsafe {
            let owner = property(api.clGetEventInfo, raw, CL_EVENT_CONTEXT)?;
            context.require_own("an event", owner)?;
            let queue: Raw = property(api.clGetEventInfo, raw, CL_EVENT_COMMAND_QUEUE)?;
            // A user event has no queue.
            if !queue.is_null() {
                check("clFlush", (api.clFlush)(queue))?;
            }
            Object::retain(raw, api.clRetainEvent, api.clReleaseEvent)?
        };
        Ok(Self {
            commands: smallvec![event],
            origin: Origin::Caller(context.clone()),
        })
    }

    pub fn context(&self) -> &Context {
        match &self.origin {
            Origin::Queue(queue, _) => &queue.context,
            Origin::Caller(context) => context,
        }
    }

    pub fn is_from(&self, other: &Arc<Queue>) -> bool {
        matches!(&self.origin, Origin::Queue(queue, _) if Arc::ptr_eq(queue, other))
    }

    /// The event that covers the whole operation.
    pub fn last(&self) -> Option<Raw> {
        self.commands.last().map(Object::raw)
    }

    /// Makes sure that the operation starts.
    pub fn flush(&self) -> Result<()> {
        match &self.origin {
            Origin::Queue(queue, position) => queue.flush_through(*position),
            Origin::Caller(_) => Ok(()),
        }
    }

    pub fn is_complete(&self) -> bool {
        // `finish` reports a failed flush.
        let _ = self.flush();
        let is_over = |command| !matches!(self.status(command), Ok(1..));
        self.commands.iter().rev().all(is_over)
    }

    /// Waits for every command, the last first, so that the thread sleeps at most once.
    pub fn finish(&self) -> Result<()> {
        let context = self.context();
        // The wait flushes too, and reports what a failure here means for the operation.
        let _ = self.flush();
        let mut outcome = Ok(());
        for command in self.commands.iter().rev() {
            // SAFETY: we hold a reference to the event.
            let waited = unsafe { (context.api.clWaitForEvents)(1, &command.raw()) };
            outcome = match self.status(command) {
                Ok(status @ ..0) => Err(fault("a command", status)),
                status => check("clWaitForEvents", waited).and(status).and(outcome),
            };
        }
        if let Err(cause) = outcome {
            // The standard promises nothing about a context in which a command failed.
            let message = format!("the OpenCL context is lost: {cause}");
            context.note(Fault::new(FaultKind::Lost, message));
            if let Origin::Queue(queue, _) = &self.origin {
                // A failed wait does not show that the operation has let go of host memory.
                let _ = queue.drain();
            }
        }
        context.check()
    }

    /// Positive while the command is pending, zero on success and negative on failure.
    fn status(&self, command: &Object) -> Result<i32> {
        let query = self.context().api.clGetEventInfo;
        // SAFETY: we hold a reference to the event, and the status is a `cl_int`.
        unsafe { property(query, command.raw(), CL_EVENT_COMMAND_EXECUTION_STATUS) }
    }
}
