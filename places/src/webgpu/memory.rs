//! wgpu's buffers. A raw buffer is the address of a [`Memory`].

use std::sync::Arc;

use wgpu::BufferUsages;

use super::context::Context;
use super::gated::Gated;
use crate::error::{Fault, FaultKind, Result, invalid};
use crate::exit::Call;
use crate::handle::{Buffer, RawBuffer};
use crate::locking::lock;

pub(super) const USAGE: BufferUsages = BufferUsages::STORAGE
    .union(BufferUsages::COPY_SRC)
    .union(BufferUsages::COPY_DST);

/// A binding must hold its type's padding, and one element of an array that the data has none of.
const GRAIN: usize = 256;

pub(super) struct Memory {
    pub buffer: Gated<wgpu::Buffer>,
    pub id: u64,
    context: Arc<Context>,
    is_adopted: bool,
}

impl Memory {
    /// # Safety
    /// `raw` is a buffer of a wgpu device, and outlives the result (D3).
    pub unsafe fn of<'a>(raw: RawBuffer) -> &'a Self {
        // SAFETY: `wrap` made it of this type, and the caller promises that it is alive.
        unsafe { &*raw.0.cast() }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        let _call = Call::start();
        // A kept bind group holds no memory of a buffer that is destroyed.
        if self.is_adopted {
            lock(&self.context.groups).forget(self.id);
        } else {
            self.buffer.destroy();
        }
    }
}

fn wrap(context: &Arc<Context>, buffer: wgpu::Buffer, is_adopted: bool) -> Buffer {
    let memory = Arc::new(Memory {
        buffer: Gated::new(buffer),
        id: context.new_id(),
        context: context.clone(),
        is_adopted,
    });
    Buffer::new(RawBuffer(Arc::as_ptr(&memory).cast_mut().cast()), memory)
}

pub(super) fn allocate(context: &Arc<Context>, bytes: usize) -> Result<Buffer> {
    let most = context.limits.max_buffer_size.min(isize::MAX as u64) as usize & !3;
    let buffer = if bytes <= most {
        context.buffer(bytes.next_multiple_of(GRAIN).min(most), USAGE, false)
    } else {
        let message = format!("the device's limit `max_buffer_size` is {most}");
        Err(Fault::new(FaultKind::OutOfMemory, message))
    };
    let buffer = buffer
        .map_err(|why| Fault::new(why.kind, format!("cannot allocate {bytes} bytes: {why}")))?;
    Ok(wrap(context, buffer, false))
}

pub(super) fn adopt(context: &Arc<Context>, buffer: &wgpu::Buffer, bytes: usize) -> Result<Buffer> {
    let size = buffer.size();
    if !buffer.usage().contains(USAGE) {
        return Err(invalid(
            "the buffer needs the usages STORAGE, COPY_SRC and COPY_DST",
        ));
    } else if size & !3 < bytes as u64 {
        return Err(invalid(format!(
            "cannot use {bytes} bytes, in whole words, of a buffer of {size}"
        )));
    }
    // A command that is never submitted shows whether the buffer is this device's.
    context.attempt(FaultKind::Invalid, || {
        let mut encoder = context.device.create_command_encoder(&Default::default());
        encoder.clear_buffer(buffer, 0, Some(4));
        encoder.finish();
    })?;
    Ok(wrap(context, buffer.clone(), true))
}
