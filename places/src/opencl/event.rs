//! OpenCL events: a caller's, and what can be asked of any.

use std::sync::Arc;
use std::task::Waker;

use super::api::*;
use super::object::{Object, property};
use super::platform::Context;
use super::status::check;
use crate::error::Result;
use crate::handle::Event;

/// What an [`Event`] of an OpenCL device holds. Its queue has been flushed.
pub(super) struct CallerEvent {
    pub object: Object,
    pub context: Arc<Context>,
}

pub(super) fn wrap(context: &Arc<Context>, object: Object) -> Event {
    let context = context.clone();
    Event::new(Arc::new(CallerEvent { object, context }))
}

/// Takes a caller's event, and flushes the queue that it came from.
///
/// # Safety
/// `raw` is a live event.
pub(super) unsafe fn adopt(context: &Arc<Context>, raw: Raw) -> Result<Event> {
    let api = context.api;
    // SAFETY: this function's contract, and these are the properties' types.
    let object = unsafe {
        let owner = property(api.clGetEventInfo, raw, CL_EVENT_CONTEXT)?;
        context.require_own("an event", owner)?;
        let queue: Raw = property(api.clGetEventInfo, raw, CL_EVENT_COMMAND_QUEUE)?;
        // A user event has no queue.
        if !queue.is_null() {
            check("clFlush", (api.clFlush)(queue))?;
        }
        Object::retain(raw, api.clRetainEvent, api.clReleaseEvent)?
    };
    Ok(wrap(context, object))
}

/// Positive while the command is pending, zero on success and negative on failure.
///
/// # Safety
/// The event is live.
pub(super) unsafe fn status(api: &Api, event: Raw) -> Result<i32> {
    // SAFETY: this function's contract, and the status is a `cl_int`.
    unsafe { property(api.clGetEventInfo, event, CL_EVENT_COMMAND_EXECUTION_STATUS) }
}

/// One of a complete command's times, in nanoseconds. Some drivers have none for a marker.
///
/// # Safety
/// The event is live.
pub(super) unsafe fn timestamp(api: &Api, event: Raw, name: u32) -> Option<u64> {
    // SAFETY: this function's contract, and a time is a `cl_ulong`.
    let time: Result<u64> = unsafe { property(api.clGetEventProfilingInfo, event, name) };
    time.ok().filter(|&time| time != 0)
}

/// Has the driver wake `waker` when the command is over. False if it refuses.
pub(super) fn wake_when_over(api: &Api, event: &Object, waker: &Arc<Waker>) -> bool {
    unsafe extern "system" fn wake(_event: Raw, _status: i32, waker: Raw) {
        // SAFETY: the driver calls once, with the reference that it was given below.
        unsafe { Arc::from_raw(waker.cast::<Waker>()) }.wake_by_ref();
    }
    // The callback owns all that it uses, since it may come after the device has gone.
    let waker = Arc::into_raw(waker.clone());
    // SAFETY: we hold a reference to the event.
    let status = unsafe {
        (api.clSetEventCallback)(event.raw(), CL_COMPLETE, wake, waker.cast_mut().cast())
    };
    if status != 0 {
        // SAFETY: the callback will not come, so the reference is still ours.
        drop(unsafe { Arc::from_raw(waker) });
    }
    status == 0
}
