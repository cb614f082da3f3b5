//! OpenCL buffers, and the copies to, from and between them.

use std::ptr;
use std::sync::Arc;

use super::api::*;
use super::object::{Object, property};
use super::platform::Context;
use super::queue::QueueStream;
use super::status::{CL_INVALID_BUFFER_SIZE, CL_OUT_OF_RESOURCES};
use crate::{Buffer, Fault, FaultKind, HostRegion, Result};

/// The longest fill pattern that OpenCL allows. Short patterns fill slowly on some drivers.
static ZEROS: [u64; 16] = [0; 16];

/// What a [`Buffer`] of an OpenCL device holds.
pub(super) struct Memory {
    object: Object,
    context: Arc<Context>,
}

#[derive(Clone, Copy)]
pub(super) enum Direction {
    ToDevice,
    ToHost,
}

impl Memory {
    /// New memory, with a fill of zeros enqueued on `stream`.
    pub fn allocate(stream: &QueueStream, bytes: usize) -> Result<Self> {
        let context = stream.queue.context.clone();
        let api = context.api;
        let pattern_bytes = 1 << (bytes | size_of_val(&ZEROS)).trailing_zeros();
        let mut last_status = 0;
        // SAFETY: no host memory is lent, the pattern is static, and the fill spans the buffer.
        let object = unsafe {
            Object::create("clCreateBuffer", api.clReleaseMemObject, |status| {
                let (flags, host) = (CL_MEM_READ_WRITE, ptr::null_mut());
                let raw = (api.clCreateBuffer)(context.raw(), flags, bytes, host, status);
                last_status = *status;
                raw
            })
            .and_then(|object| {
                stream.enqueue("clEnqueueFillBuffer", |slot| {
                    last_status = (api.clEnqueueFillBuffer)(
                        slot.queue,
                        object.raw(),
                        ZEROS.as_ptr().cast(),
                        pattern_bytes,
                        0,
                        bytes,
                        slot.wait_count,
                        slot.waits,
                        slot.event,
                    );
                    last_status
                })?;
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
        Ok(Self { object, context })
    }

    /// Takes a caller's buffer.
    ///
    /// # Safety
    /// `raw` is a live buffer.
    pub unsafe fn adopt(context: &Arc<Context>, raw: Raw, bytes: usize) -> Result<Self> {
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
        let context = context.clone();
        Ok(Self { object, context })
    }

    /// The `cl_mem` of a buffer that belongs to `context`.
    pub fn raw_in(context: &Context, buffer: &Buffer) -> Result<Raw> {
        let memory: &Self = buffer.get()?;
        context.require_own("a buffer", memory.context.raw())?;
        Ok(memory.object.raw())
    }
}

/// Enqueues a copy between host rows and the start of a buffer.
///
/// # Safety
/// As for `Device::copy_in` or `Device::copy_out`.
pub(super) unsafe fn transfer(
    stream: &QueueStream,
    buffer: &Buffer,
    host: HostRegion,
    direction: Direction,
) -> Result<()> {
    let api = stream.queue.context.api;
    let memory = Memory::raw_in(&stream.queue.context, buffer)?;
    let (call, plain, rectangle) = match direction {
        Direction::ToDevice => (
            "clEnqueueWriteBuffer",
            api.clEnqueueWriteBuffer,
            api.clEnqueueWriteBufferRect,
        ),
        Direction::ToHost => (
            "clEnqueueReadBuffer",
            api.clEnqueueReadBuffer,
            api.clEnqueueReadBufferRect,
        ),
    };
    let (origin, extent) = ([0; 3], [host.row_bytes, host.rows, 1]);
    // SAFETY: D4 keeps the host rows valid until the copy is over.
    unsafe {
        stream.enqueue(call, |slot| {
            if host.rows == 1 || host.pitch == host.row_bytes {
                plain(
                    slot.queue,
                    memory,
                    CL_NON_BLOCKING,
                    0,
                    host.bytes(),
                    host.address.cast(),
                    slot.wait_count,
                    slot.waits,
                    slot.event,
                )
            } else {
                rectangle(
                    slot.queue,
                    memory,
                    CL_NON_BLOCKING,
                    origin.as_ptr(),
                    origin.as_ptr(),
                    extent.as_ptr(),
                    host.row_bytes,
                    0,
                    host.pitch,
                    0,
                    host.address.cast(),
                    slot.wait_count,
                    slot.waits,
                    slot.event,
                )
            }
        })
    }
}

/// Enqueues a copy between two buffers of the stream's context.
///
/// # Safety
/// As for `Device::copy_peer`.
pub(super) unsafe fn copy(
    stream: &QueueStream,
    from: &Buffer,
    to: &Buffer,
    bytes: usize,
) -> Result<()> {
    let context = &stream.queue.context;
    let (from, to) = (Memory::raw_in(context, from)?, Memory::raw_in(context, to)?);
    let copy = context.api.clEnqueueCopyBuffer;
    // SAFETY: both buffers are live, and the driver checks the range.
    unsafe {
        stream.enqueue("clEnqueueCopyBuffer", |slot| {
            let (count, waits) = (slot.wait_count, slot.waits);
            copy(slot.queue, from, to, 0, 0, bytes, count, waits, slot.event)
        })
    }
}
