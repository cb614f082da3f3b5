//! Device memory, and views into it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::abi::Address;
use super::context::{Binding, Context, bound_call};
use super::invalid;
use super::stream::GpuStream;
use crate::{Fault, Result};

#[derive(Debug)]
struct Allocation {
    context: Arc<Context>,
    address: Address,
    adopted: bool,
    freed: AtomicBool,
}

impl Allocation {
    fn free(&self) -> Result<()> {
        if self.adopted || self.freed.swap(true, Ordering::Relaxed) {
            return Ok(());
        }
        let binding = self.context.bind_even_if_lost()?;
        // SAFETY: it is ours and freed once. By D5 nothing uses it, which is all that this call
        // asks of stream-ordered memory.
        unsafe { bound_call!(&binding, free(self.address)) }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let _ = self.free();
    }
}

/// A range of one allocation.
#[derive(Debug)]
pub(super) struct GpuBuffer {
    allocation: Arc<Allocation>,
    address: Address,
    bytes: usize,
}

impl GpuBuffer {
    /// New memory, zeroed in the stream's order.
    pub fn allocate(binding: &Binding<'_>, stream: &GpuStream, bytes: usize) -> Result<Self> {
        let mut address = 0;
        // SAFETY: the pointer is to a local, and the stream is of the bound device.
        unsafe {
            if binding.context.has_ordered_memory {
                bound_call!(binding, allocate_ordered(&mut address, bytes, stream.raw()))
            } else {
                bound_call!(binding, allocate(&mut address, bytes))
            }
        }
        .map_err(|fault| Fault::new(fault.kind, format!("{fault}, asked for {bytes} bytes")))?;
        let buffer = Self::new(&stream.context, address, bytes, false);
        // SAFETY: the range is the new allocation.
        if let Err(fault) = unsafe { bound_call!(binding, fill(address, 0, bytes, stream.raw())) } {
            // Stream-ordered memory may be freed only once its stream has reached the allocation.
            if binding.context.has_ordered_memory {
                stream.synchronize()?;
            }
            return Err(fault);
        }
        Ok(buffer)
    }

    pub fn adopt(context: &Arc<Context>, address: Address, bytes: usize) -> Self {
        Self::new(context, address, bytes, true)
    }

    fn new(context: &Arc<Context>, address: Address, bytes: usize, adopted: bool) -> Self {
        let allocation = Arc::new(Allocation {
            context: Arc::clone(context),
            address,
            adopted,
            freed: AtomicBool::new(false),
        });
        Self {
            allocation,
            address,
            bytes,
        }
    }

    pub fn context(&self) -> &Context {
        &self.allocation.context
    }

    /// Its address, if it holds that many bytes.
    pub fn address(&self, bytes: usize) -> Result<Address> {
        if self.allocation.freed.load(Ordering::Relaxed) {
            return Err(invalid("the buffer was freed"));
        }
        if bytes > self.bytes {
            let held = self.bytes;
            return Err(invalid(format!(
                "{bytes} bytes do not fit a buffer of {held}"
            )));
        }
        Ok(self.address)
    }

    pub fn view(&self, offset: usize) -> Result<Self> {
        Ok(Self {
            address: self.address(offset)? + offset,
            bytes: self.bytes - offset,
            allocation: Arc::clone(&self.allocation),
        })
    }

    /// Frees the memory now, unless a view shares it. Then the last one to drop does.
    pub fn free(&self) -> Result<()> {
        match Arc::strong_count(&self.allocation) {
            1 => self.allocation.free(),
            _ => Ok(()),
        }
    }
}
