//! Copies to, from and between OpenCL buffers.

use super::api::*;
use super::recorder::Recorder;
use crate::command::{HostRegion, Rows};
use crate::error::Result;

#[derive(Clone, Copy)]
pub(super) enum Direction {
    Upload,
    Download,
}

/// Enqueues a copy between host memory and a buffer.
///
/// # Safety
/// As for `Device::submit`.
pub(super) unsafe fn transfer(
    recorder: &mut Recorder<'_>,
    direction: Direction,
    device: Rows,
    host: HostRegion,
) -> Result<()> {
    let api = recorder.queue.context.api;
    let (call, plain, rectangle) = match direction {
        Direction::Upload => (
            "clEnqueueWriteBuffer",
            api.clEnqueueWriteBuffer,
            api.clEnqueueWriteBufferRect,
        ),
        Direction::Download => (
            "clEnqueueReadBuffer",
            api.clEnqueueReadBuffer,
            api.clEnqueueReadBufferRect,
        ),
    };
    let extent = [host.row_bytes, host.rows, 1];
    // SAFETY: D4 keeps the host rows valid until the copy is over.
    unsafe {
        recorder.enqueue(call, |slot| {
            if is_packed(extent, [device.pitch, host.pitch]) {
                plain(
                    slot.queue,
                    device.buffer.0,
                    CL_NON_BLOCKING,
                    device.offset,
                    host.bytes(),
                    host.address.cast(),
                    slot.wait_count,
                    slot.waits,
                    slot.event,
                )
            } else {
                rectangle(
                    slot.queue,
                    device.buffer.0,
                    CL_NON_BLOCKING,
                    origin(device).as_ptr(),
                    [0; 3].as_ptr(),
                    extent.as_ptr(),
                    device.pitch,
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

/// Enqueues a copy between two buffers of the queue's context.
///
/// # Safety
/// As for `Device::submit`.
pub(super) unsafe fn between(
    recorder: &mut Recorder<'_>,
    from: Rows,
    to: Rows,
    row_bytes: usize,
    rows: usize,
) -> Result<()> {
    let api = recorder.queue.context.api;
    let extent = [row_bytes, rows, 1];
    // SAFETY: both buffers are live (D3).
    unsafe {
        recorder.enqueue("clEnqueueCopyBuffer", |slot| {
            if is_packed(extent, [from.pitch, to.pitch]) {
                (api.clEnqueueCopyBuffer)(
                    slot.queue,
                    from.buffer.0,
                    to.buffer.0,
                    from.offset,
                    to.offset,
                    row_bytes * rows,
                    slot.wait_count,
                    slot.waits,
                    slot.event,
                )
            } else {
                (api.clEnqueueCopyBufferRect)(
                    slot.queue,
                    from.buffer.0,
                    to.buffer.0,
                    origin(from).as_ptr(),
                    origin(to).as_ptr(),
                    extent.as_ptr(),
                    from.pitch,
                    0,
                    to.pitch,
                    0,
                    slot.wait_count,
                    slot.waits,
                    slot.event,
                )
            }
        })
    }
}

fn is_packed([row_bytes, rows, _]: [usize; 3], pitches: [usize; 2]) -> bool {
    rows == 1 || pitches == [row_bytes; 2]
}

/// The offset as a column and a row.
fn origin(rows: Rows) -> [usize; 3] {
    let row = rows.offset.checked_div(rows.pitch).unwrap_or(0);
    [rows.offset - row * rows.pitch, row, 0]
}
