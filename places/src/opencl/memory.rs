//! OpenCL buffers.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::api::*;
use super::object::{Object, property};
use super::platform::Context;
use super::queue::Queue;
use super::recorder::{Recorder, Slot};
use super::status::{CL_INVALID_BUFFER_SIZE, CL_OUT_OF_RESOURCES};
use crate::error::{Fault, FaultKind, Result};
use crate::handle::{Buffer, RawBuffer};

/// What a [`Buffer`] of an OpenCL device holds.
pub(super) struct Memory {
    object: Object,
    pub context: Arc<Context>,
}

impl Drop for Memory {
    fn drop(&mut self) {
        // Before the release, so that no buffer with the same handle can come ahead of the count.
        (self.context.buffers_released).fetch_add(1, Ordering::Release);
    }
}

fn wrap(context: &Arc<Context>, object: Object) -> Buffer {
    let context = context.clone();
    let memory = Memory { object, context };
    Buffer::new(RawBuffer(memory.object.raw()), Arc::new(memory))
}

/// New memory, with a fill of zeros ahead of the queue's next operation.
pub(super) fn allocate(queue: &Queue, bytes: usize) -> Result<Buffer> {
    let (context, api) = (&queue.context, queue.context.api);
    let mut last_status = 0;
    // SAFETY: no host memory is lent, and the fill spans the buffer.
    let object = unsafe {
        Object::create("clCreateBuffer", api.clReleaseMemObject, |status| {
            let (flags, host) = (CL_MEM_READ_WRITE, ptr::null_mut());
            let raw = (api.clCreateBuffer)(context.raw(), flags, bytes, host, status);
            last_status = *status;
            raw
        })
        .and_then(|object| {
            let mut recorder = Recorder::new(queue, false);
            recorder.enqueue("clEnqueueFillBuffer", |slot| {
                last_status = fill(api, slot, object.raw(), 0, bytes, 0);
                last_status
            })?;
            recorder.leave_to_next_operation();
            Ok(object)
        })
    };
    let object = object.map_err(|fault| {
        // Drivers allocate lazily, so the fill may be the call that finds no room.
        let kind = match last_status {
            CL_INVALID_BUFFER_SIZE | CL_OUT_OF_RESOURCES => FaultKind::OutOfMemory,
            _ => fault.kind,
        };
        Fault::new(kind, format!("cannot allocate {bytes} bytes: {fault}"))
    })?;
    Ok(wrap(context, object))
}

/// Takes a caller's buffer.
///
/// # Safety
/// `raw` is a live buffer.
pub(super) unsafe fn adopt(context: &Arc<Context>, raw: Raw, bytes: usize) -> Result<Buffer> {
    let api = context.api;
    // SAFETY: this function's contract, and these are the properties' types.
    let (owner, size): (Raw, usize) = unsafe {
        (
            property(api.clGetMemObjectInfo, raw, CL_MEM_CONTEXT)?,
            property(api.clGetMemObjectInfo, raw, CL_MEM_SIZE)?,
        )
    };
    context.require_own("a buffer", owner)?;
    if size < bytes {
        let message = format!("cannot use {bytes} bytes of a buffer of {size}");
        return Err(Fault::new(FaultKind::Invalid, message));
    }
    // SAFETY: this function's contract.
    let object = unsafe { Object::retain(raw, api.clRetainMemObject, api.clReleaseMemObject) }?;
    Ok(wrap(context, object))
}

/// Calls `clEnqueueFillBuffer` with the longest pattern that fits. Short ones fill slowly on some drivers.
///
/// # Safety
/// The slot and the buffer are live.
pub(super) unsafe fn fill(
    api: &Api,
    slot: Slot,
    buffer: Raw,
    offset: usize,
    bytes: usize,
    value: u8,
) -> i32 {
    #[repr(align(128))]
    struct Pattern([u8; 128]);
    let pattern = Pattern([value; 128]);
    let pattern_bytes = 1 << (offset | bytes | size_of::<Pattern>()).trailing_zeros();
    // SAFETY: this function's contract, and the driver copies the pattern.
    unsafe {
        (api.clEnqueueFillBuffer)(
            slot.queue,
            buffer,
            pattern.0.as_ptr().cast(),
            pattern_bytes,
            offset,
            bytes,
            slot.wait_count,
            slot.waits,
            slot.event,
        )
    }
}
