//! OpenCL buffers.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::api::*;
use super::object::{Object, property};
use super::platform::Context;
use super::recorder::Slot;
use super::status::{CL_INVALID_BUFFER_SIZE, CL_OUT_OF_RESOURCES};
use crate::command::Pattern;
use crate::error::{Fault, FaultKind, Result, invalid};
use crate::handle::{Buffer, RawBuffer};
use crate::launch::Argument;

/// What a [`Buffer`] of an OpenCL device holds.
pub(super) struct Memory {
    object: Object,
    pub context: Arc<Context>,
}

impl Drop for Memory {
    fn drop(&mut self) {
        // Before the release, so that no buffer with the same handle can come ahead of the count.
        (self.context.buffers_released).fetch_add(1, Ordering::Release);
        self.context.recorded.forget(self.object.raw());
    }
}

fn wrap(context: &Arc<Context>, object: Object) -> Buffer {
    let context = context.clone();
    let memory = Memory { object, context };
    Buffer::new(RawBuffer(memory.object.raw()), Arc::new(memory))
}

/// New memory. A driver may find room for it only at its first use.
pub(super) fn allocate(context: &Arc<Context>, bytes: usize) -> Result<Buffer> {
    let (api, mut last_status) = (context.api, 0);
    // SAFETY: no host memory is lent.
    let object = unsafe {
        Object::create("clCreateBuffer", api.clReleaseMemObject, |status| {
            let (flags, host) = (CL_MEM_READ_WRITE, ptr::null_mut());
            let raw = (api.clCreateBuffer)(context.raw(), flags, bytes, host, status);
            last_status = *status;
            raw
        })
    };
    let object = object.map_err(|fault| {
        let kind = match last_status {
            CL_INVALID_BUFFER_SIZE | CL_OUT_OF_RESOURCES => FaultKind::OutOfMemory,
            _ => fault.kind,
        };
        Fault::new(kind, format!("cannot allocate {bytes} bytes: {fault}"))
    })?;
    Ok(wrap(context, object))
}

/// A buffer for an argument that starts inside a larger one. The driver keeps it for the commands that use it.
///
/// # Safety
/// The argument's buffer is live.
pub(super) unsafe fn sub_buffer(api: &Api, argument: &Argument) -> Result<Object> {
    let (parent, region) = (argument.buffer.0, [argument.offset, argument.bytes]);
    // SAFETY: this function's contract, and `cl_buffer_region` is two sizes.
    unsafe {
        Object::create("clCreateSubBuffer", api.clReleaseMemObject, |status| {
            let (kind, region) = (
                CL_BUFFER_CREATE_TYPE_REGION,
                region.as_ptr().cast_mut().cast(),
            );
            (api.clCreateSubBuffer)(parent, 0, kind, region, status)
        })
    }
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
        return Err(invalid(message));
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
    value: Pattern,
) -> i32 {
    #[repr(align(128))]
    struct Repeated([[u8; 4]; 32]);
    let pattern = Repeated([value.word(); 32]);
    let pattern_bytes = 1 << (offset | bytes | size_of::<Repeated>()).trailing_zeros();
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
